//! Gated pods with volumes, beside the stock scheduler and volume controllers.

use std::{fs, time::Duration};

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{
    ControlPlane, Launch, OptIn, Sandbox, Scenario, Setup, condition, process, run_scenarios, scenarios, text,
};
use serde_json::{Value, json};

use super::{
    BLIND, STOCK, add_to_rack, allocated, gates, gpu_pod, in_one_rack, node_of, rack_of, running,
    stock_components,
};
use crate::commands::{ask, claimant};

const STORAGE: &str = "storage.k8s.io/v1";

pub fn scenarios() -> Vec<Scenario<&'static str>> {
    scenarios![
        a_group_waits_for_enough_local_volumes,
        a_pod_waits_for_its_claim_to_exist_and_bind,
        a_slow_volume_extends_the_deadline
    ]
}

fn class(s: &Sandbox, provisioner: &str) -> Value {
    object(STORAGE, "StorageClass", &s.name)
        .with(json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}))
}

fn request(class: &str) -> Value {
    json!({"spec": {"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}})
}

fn scratch(s: &Sandbox) -> Value {
    json!({"spec": {"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": request(&s.name)}}]}})
}

fn using(claim: &str) -> Value {
    json!({"spec": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}})
}

/// It has the name of its node.
fn local_volume(node: &str, class: &str) -> Value {
    let here =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let spec = json!({"storageClassName": class, "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"],
                      "local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}});
    object("v1", "PersistentVolume", node).with(json!({"spec": spec}))
}

async fn a_group_waits_for_enough_local_volumes(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    s.create(class(s, "kubernetes.io/no-provisioner")).await?;
    let mut nodes = Vec::new();
    for (rack, index) in [("a", 0), ("b", 0), ("b", 1)] {
        nodes.push(add_to_rack(s, rack, index, 2).await?);
    }
    s.create_all(nodes[..2].iter().map(|node| local_volume(node, &s.name))).await?;
    s.create_all(["x", "y"].map(|name| gpu_pod(s, name, STOCK).with(in_one_rack(2)).with(scratch(s))))
        .await?;
    s.waiting("y", "UnsuitableNode", &["room for 2 pods", "has room for 1"]).await?;
    s.create(local_volume(&nodes[2], &s.name)).await?;
    let pods = [running(s, "x").await?, running(s, "y").await?];
    assert_eq!(pods.each_ref().map(rack_of), ["b", "b"]);
    assert_ne!(node_of(&pods[0]), node_of(&pods[1]));
    Ok(())
}

async fn a_pod_waits_for_its_claim_to_exist_and_bind(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    add_to_rack(s, "a", 0, 1).await?;
    let node = add_to_rack(s, "b", 0, 4).await?;
    s.create(class(s, "disk.example.com").with(json!({"volumeBindingMode": "Immediate"}))).await?;
    s.create(gpu_pod(s, "p", STOCK).with(using("data"))).await?;
    s.waiting("p", "WaitingForVolume", &["PersistentVolumeClaim data does not exist"]).await?;
    let claim = s.create(object("v1", "PersistentVolumeClaim", "data").with(request(&s.name))).await?;
    s.waiting("p", "WaitingForVolume", &["PersistentVolumeClaim data is not bound"]).await?;
    provision(s, &claim, &node).await?;
    assert_eq!(node_of(&running(s, "p").await?), node);
    Ok(())
}

/// Does a provisioner's part.
async fn provision(s: &Sandbox, claim: &Value, node: &str) -> Result<()> {
    let reference = json!({"namespace": s.name, "name": name_of(claim), "uid": claim["metadata"]["uid"]});
    s.create(local_volume(node, &s.name).with(json!({"spec": {"claimRef": reference}}))).await.map(drop)
}

async fn a_slow_volume_extends_the_deadline(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    let node = add_to_rack(s, "a", 0, 1).await?;
    s.create(class(s, "disk.example.com")).await?;
    s.create(gpu_pod(s, "p", STOCK).with(scratch(s))).await?;
    let claims = s.collection("v1", "persistentvolumeclaims");
    let is_selected =
        |claim: &Value| claim["metadata"]["annotations"]["volume.kubernetes.io/selected-node"] == node;
    let claim = claims.until("p-scratch", "to be selected", is_selected).await?;
    // Longer than --placement-timeout.
    tokio::time::sleep(Duration::from_secs(17)).await;
    assert_eq!(
        (text(&condition(&s.pods().get("p").await?)["reason"]), allocated(s).await?),
        ("Allocated", 1)
    );
    provision(s, &claim, &node).await?;
    running(s, "p").await.map(drop)
}

#[tokio::test]
async fn a_role_without_storage_leaves_only_the_pods_that_need_it_unchecked() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let _stock = stock_components(&plane).await?;
    let launch = Launch::placing(&plane).await?;
    let roles = plane.api.collection("rbac.authorization.k8s.io/v1", "clusterroles");
    let rules = roles.get("claimant-pod-webhooks").await?["rules"].clone();
    let older = claimant_e2e::items(&rules).iter().filter(|rule| rule["apiGroups"][0] != "storage.k8s.io");
    roles.patch("claimant-pod-webhooks", json!({"rules": Vec::from_iter(older)})).await?;
    let controller = launch.start().await?;
    let readiness = async |is_named: bool| {
        let page = controller.get("/readyz").await?;
        ensure!(
            page.status == 200 && page.body.contains("cannot watch storageclasses") == is_named,
            "{}",
            page.body
        );
        ensure!(is_named || page.body == "ok\n", "{}", page.body);
        Ok(())
    };
    plane.api.until("/readyz to name the right", async || readiness(true).await).await?;

    for scheduler in [STOCK, BLIND] {
        run_scenarios(&plane.api, &scheduler, gates::without_the_right_to_csinodes()).await?;
    }
    let s = &Sandbox::new(&plane.api, "older").await?;
    s.opt_in(OptIn::Place).await?;
    add_to_rack(s, "a", 0, 4).await?;
    let in_b = json!({"allowedTopologies": [{"matchLabelExpressions": [{"key": "rack", "values": ["b"]}]}]});
    s.create(class(s, "disk.example.com").with(in_b)).await?;
    s.create_all([gpu_pod(s, "plain", STOCK), gpu_pod(s, "unchecked", STOCK).with(scratch(s))]).await?;
    running(s, "plain").await?;
    s.waiting("unchecked", "LeftToScheduler", &["StorageClass"]).await?;

    roles.patch("claimant-pod-webhooks", json!({"rules": rules})).await?;
    plane.api.until("the right to be noticed", async || readiness(false).await).await?;
    s.create(gpu_pod(s, "checked", STOCK).with(scratch(s))).await?;
    s.waiting("checked", "UnsuitableNode", &["VolumeBindingConflict"]).await?;
    the_commands_agree(&plane, s).await
}

/// `explain` and `simulate` read the same in the cluster and in its dump.
async fn the_commands_agree(plane: &ControlPlane, s: &Sandbox) -> Result<()> {
    let heavy = json!({"handler": "vm", "overhead": {"podFixed": {"cpu": "100"}}});
    s.create(object("node.k8s.io/v1", "RuntimeClass", "heavy").with(heavy)).await?;
    let draft = json!({"metadata": {"namespace": s.name}, "spec": {"runtimeClassName": "heavy"}});
    let [file, dump] = ["draft.json", "dump.json"].map(|name| plane.path(name));
    fs::write(&file, gpu_pod(s, "draft", STOCK).with(draft).to_string())?;
    let admin = plane.kubeconfig();
    fs::write(&dump, process::run(claimant(&admin, "dump")?)?)?;
    let from_dump = format!(" -f {}", dump.display());
    for (explained, simulated) in [("", " --live"), (&from_dump, &from_dump)] {
        let answer = ask(&admin, &format!("explain {}/checked{explained}", s.name))?;
        ensure!(answer["nodes"].to_string().contains("VolumeBindingConflict"), "{answer}");
        let output =
            claimant(&admin, &format!("simulate -o json -f {}{simulated}", file.display()))?.output()?;
        let answer: Value = serde_json::from_slice(&output.stdout)?;
        let pods = claimant_e2e::items(&answer["pods"]).iter().filter(|pod| pod["namespace"] == s.name);
        let reasons = ["checked", "draft"]
            .map(|name| pods.clone().find(|pod| pod["name"] == name).map(|pod| text(&pod["reason"])));
        assert_eq!(reasons, ["VolumeBindingConflict", "InsufficientResources"].map(Some));
    }
    Ok(())
}
