//! `claimant/mode: place`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use claimant_e2e::objects::{With, gpus, name_of, object, pod};
use claimant_e2e::{OptIn, Sandbox, Scenario, condition, is_gated, scenarios};
use serde_json::{Value, json};

use super::{
    ABSENT, BLIND, add_to_rack, allocated, bind, cpu, gpu_pod, in_one_rack, narrowing, node_of, placed,
    rack_of, running,
};
use crate::stage::{barrier, claims_of};

pub fn under_both_schedulers() -> Vec<Scenario<&'static str>> {
    scenarios![every_uneven_device_is_used, a_job_lands_whole_in_one_rack,]
}

pub fn without_the_right_to_csinodes() -> Vec<Scenario<&'static str>> {
    scenarios![an_unchecked_group_is_only_narrowed]
}

pub fn others() -> Vec<Scenario<&'static str>> {
    scenarios![
        another_gate_comes_first,
        volcanos_gate_is_left_to_be_the_last,
        an_unbound_pod_gives_its_devices_back,
        an_unbound_member_gives_its_devices_back_too,
        a_tenant_cannot_forge_or_prolong_a_placement,
        a_placement_ends_with_its_node_or_its_devices,
        a_bound_volume_decides_the_node,
        taking_the_label_off_lifts_the_gate,
    ]
}

async fn every_uneven_device_is_used(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    for (index, devices) in [8, 6, 4, 2, 1, 0, 0].into_iter().enumerate() {
        s.add_node(&format!("n{index}"), gpus(devices)).await?;
    }
    let names: Vec<_> = (0..21).map(|i| format!("p{i}")).collect();
    s.create_all(names.iter().map(|name| gpu_pod(s, name, scheduler))).await?;
    let mut devices = BTreeSet::new();
    for name in &names {
        let pod = running(s, name).await?;
        assert_eq!(narrowing(&pod).is_null(), *scheduler != BLIND, "{pod}");
        devices.extend(s.served(name).await?.devices());
    }
    assert_eq!(devices.len(), 21);

    s.create(gpu_pod(s, "extra", scheduler)).await?;
    s.waiting("extra", "DevicesInUse", &["No node fits"]).await?;
    assert!(is_gated(&s.pods().get("extra").await?));
    let freed = node_of(&s.pods().get("p7").await?).to_owned();
    s.finish("p7").await?;
    assert_eq!(node_of(&running(s, "extra").await?), freed);
    Ok(())
}

pub fn job(s: &Sandbox, name: &str, size: usize, scheduler: &str) -> Value {
    let mut template = gpu_pod(s, "", scheduler).with(in_one_rack(size));
    template["metadata"]["labels"] = Value::Null;
    let template = json!({"metadata": template["metadata"], "spec": template["spec"]});
    object("batch/v1", "Job", name)
        .with(json!({"spec": {"parallelism": size, "completions": size, "template": template}}))
}

async fn a_job_lands_whole_in_one_rack(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    for (rack, index, devices) in [("a", 0, 2), ("a", 1, 1), ("b", 0, 2), ("b", 1, 2)] {
        add_to_rack(s, rack, index, devices).await?;
    }
    let of_job = |pods: &[Value], job: &str| -> Vec<Value> {
        let is_live =
            |pod: &&Value| name_of(pod).starts_with(job) && pod["metadata"]["deletionTimestamp"].is_null();
        pods.iter().filter(is_live).cloned().collect()
    };
    let until_bound = async |except: &str| {
        let is_whole = |pods: &[Value]| {
            of_job(pods, "first")
                .iter()
                .filter(|pod| !node_of(pod).is_empty() && name_of(pod) != except)
                .count()
                == 4
        };
        let pods = of_job(&s.pods().until_all("the job to be bound", is_whole).await?, "first");
        for pod in &pods {
            s.served(name_of(pod)).await?;
            assert_eq!(rack_of(pod), "b");
            assert_eq!(
                narrowing(pod)["matchExpressions"],
                json!([{"key": "rack", "operator": "In", "values": ["b"]}])
            );
        }
        anyhow::Ok(pods)
    };
    s.create(job(s, "first", 4, scheduler)).await?;
    let pods = until_bound("").await?;

    s.create(job(s, "second", 4, scheduler)).await?;
    let waits = |pod: &&Value| is_gated(pod) && condition(pod)["reason"] == "DevicesInUse";
    s.pods()
        .until_all("the second job to wait", |pods| of_job(pods, "second").iter().filter(waits).count() == 4)
        .await?;
    assert_eq!(allocated(s).await?, 4);

    // Rack a has three free GPUs, and the replacement takes none of them.
    s.pods().delete(name_of(&pods[0])).await?;
    until_bound(name_of(&pods[0])).await.map(drop)
}

async fn an_unchecked_group_is_only_narrowed(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    add_to_rack(s, "a", 0, 1).await?;
    add_to_rack(s, "b", 0, 2).await?;
    let disk = json!({"name": "disk", "awsElasticBlockStore": {"volumeID": "vol-1"}});
    let member = |name, scheduler| gpu_pod(s, name, scheduler).with(in_one_rack(2));
    s.create(member("unchecked", scheduler).with(json!({"spec": {"volumes": [disk]}}))).await?;
    s.waiting("unchecked", "GroupIncomplete", &["1 of its 2"]).await?;
    s.create(member("plain", ABSENT)).await?;
    s.waiting("plain", "LeftToScheduler", &["CSINode", "may start in part"]).await?;
    let plain = s.pods().until("plain", "to lose its gate", |pod| !is_gated(pod)).await?;
    assert_eq!(
        *narrowing(&plain),
        json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": ["b"]}]})
    );
    assert_eq!(rack_of(&running(s, "unchecked").await?), "b");
    assert_eq!(allocated(s).await?, 1);
    Ok(())
}

async fn another_gate_comes_first(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    s.add_node("a", gpus(1)).await?;
    let gates = json!({"spec": {"schedulingGates": [{"name": "example.com/quota"}]}});
    s.create(gpu_pod(s, "queued", scheduler).with(gates)).await?;
    s.create(gpu_pod(s, "admitted", scheduler)).await?;
    running(s, "admitted").await?;
    s.finish("admitted").await?;
    assert!(condition(&s.pods().get("queued").await?).is_null());
    s.pods().patch("queued", json!({"spec": {"schedulingGates": [{"name": "claimant/placement"}]}})).await?;
    running(s, "queued").await.map(drop)
}

async fn volcanos_gate_is_left_to_be_the_last(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    s.add_node("a", gpus(1)).await?;
    let gates = json!([{"name": "scheduling.volcano.sh/queue-allocation-gate"}]);
    s.create(gpu_pod(s, "queued", scheduler).with(json!({"spec": {"schedulingGates": gates}}))).await?;
    s.pods().until("queued", "to have only that gate", |pod| pod["spec"]["schedulingGates"] == gates).await?;
    assert_eq!(allocated(s).await?, 0);
    s.pods().patch("queued", json!({"spec": {"schedulingGates": null}})).await?;
    s.pods().until("queued", "to be bound", |pod| !node_of(pod).is_empty()).await?;
    assert_eq!(allocated(s).await?, 1);
    Ok(())
}

async fn an_unbound_pod_gives_its_devices_back(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    let node = s.add_node("a", gpus(2)).await?;
    s.create(gpu_pod(s, "forgotten", ABSENT).with(cpu("40"))).await?;
    let pod = s.pods().until("forgotten", "to be placed", |pod| !is_gated(pod)).await?;
    assert!(placed(&pod).starts_with(&format!("{node}@")), "{pod}");
    assert_eq!(narrowing(&pod)["matchFields"][0]["values"], json!([node]));

    s.create(gpu_pod(s, "next", scheduler).with(cpu("40"))).await?;
    s.waiting("next", "InsufficientResources", &["cpu"]).await?;
    s.waiting("forgotten", "NotBoundInTime", &[ABSENT, &node]).await?;
    running(s, "next").await?;
    assert_eq!(allocated(s).await?, 1);

    bind(s, "forgotten", &node, "").await?;
    s.served("forgotten").await.map(drop)
}

/// No controller would make these pods again, so none is evicted.
async fn an_unbound_member_gives_its_devices_back_too(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    let node = add_to_rack(s, "a", 0, 3).await?;
    s.create(gpu_pod(s, "prompt", scheduler).with(in_one_rack(2))).await?;
    s.create(gpu_pod(s, "late", ABSENT).with(in_one_rack(2))).await?;
    running(s, "prompt").await?;
    s.waiting("late", "NotBoundInTime", &["given back"]).await?;
    assert_eq!(allocated(s).await?, 1);
    bind(s, "late", &node, "").await?;
    s.served("late").await.map(drop)
}

async fn a_tenant_cannot_forge_or_prolong_a_placement(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    let node = s.add_node("a", gpus(2)).await?;
    s.create(pod("forger").with(json!({"spec": {"schedulerName": ABSENT}})).with(cpu("60"))).await?;
    s.create(gpu_pod(s, "dawdler", ABSENT)).await?;
    s.pods().until("dawdler", "to be placed", |pod| !is_gated(pod)).await?;
    let patch_both = async {
        for round in 0.. {
            let until = k8s_openapi::jiff::Timestamp::now() + Duration::from_secs(14);
            let value = (round % 3 != 2).then(|| format!("{node}@{until:.0}"));
            for name in ["forger", "dawdler"] {
                s.pods()
                    .patch(name, json!({"metadata": {"annotations": {"claimant/placed": value}}}))
                    .await?;
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(())
    };
    let others = async {
        s.create(gpu_pod(s, "honest", scheduler).with(cpu("40"))).await?;
        running(s, "honest").await?;
        s.waiting("dawdler", "NotBoundInTime", &[&node]).await?;
        assert_eq!(allocated(s).await?, 1);
        Ok(())
    };
    tokio::select! { failed = patch_both => failed, done = others => done }
}

async fn a_placement_ends_with_its_node_or_its_devices(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    let node = s.add_node("a", gpus(2)).await?;
    for name in ["emptied", "orphan"] {
        s.create(gpu_pod(s, name, ABSENT)).await?;
        s.pods().until(name, "to be placed", |pod| !is_gated(pod)).await?;
    }
    let claims = claims_of(s, "emptied").await?;
    s.claims().patch_status(name_of(&claims[0]), json!({"reservedFor": null, "allocation": null})).await?;
    s.waiting("emptied", "NotBoundInTime", &["lost its devices"]).await?;
    s.nodes().delete(&node).await?;
    s.waiting("orphan", "NotBoundInTime", &["was deleted"]).await?;
    assert_eq!(allocated(s).await?, 0);
    Ok(())
}

async fn a_bound_volume_decides_the_node(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    add_to_rack(s, "a", 0, 1).await?;
    let node = add_to_rack(s, "b", 0, 8).await?;
    let in_b = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["b"]}]}]});
    let size = json!({"storage": "1Gi"});
    let modes = ["ReadWriteOnce"];
    let volume = json!({"capacity": size, "accessModes": modes, "local": {"path": "/data"}, "nodeAffinity": {"required": in_b}});
    s.create(object("v1", "PersistentVolume", &s.name).with(json!({"spec": volume}))).await?;
    let claim = json!({"accessModes": modes, "resources": {"requests": size}, "volumeName": s.name, "storageClassName": ""});
    s.create(object("v1", "PersistentVolumeClaim", "data").with(json!({"spec": claim}))).await?;
    s.collection("v1", "persistentvolumeclaims")
        .until("data", "to be bound", |claim| claim["status"]["phase"] == "Bound")
        .await?;
    barrier(s).await?;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    s.create(gpu_pod(s, "p", BLIND).with(json!({"spec": {"volumes": volumes}}))).await?;
    let pod = running(s, "p").await?;
    assert_eq!(narrowing(&pod)["matchFields"][0]["values"], json!([node]));
    Ok(())
}

async fn taking_the_label_off_lifts_the_gate(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    let node = s.add_node("a", gpus(1)).await?;
    s.serve(pod("holder").on(&node).template("gpu")).await?;
    s.create(gpu_pod(s, "p", scheduler)).await?;
    s.waiting("p", "DevicesInUse", &[]).await?;
    s.label("claimant/mode", None).await?;
    let pod = s.pods().until("p", "to lose its gate", |pod| !is_gated(pod)).await?;
    assert!(condition(&pod).is_null() && narrowing(&pod).is_null(), "{pod}");
    Ok(())
}
