//! `status`, `dump`, `devices`, the usage log and the metrics by class, under the viewer's role.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use claimant_e2e::objects::{
    With, gpus, object, partitioned_gpu, pod, request_where, share_of, shared_nic, template,
};
use claimant_e2e::process::{self, free_port};
use claimant_e2e::{Claimant, ControlPlane, Launch, Sandbox, Setup, items, repository, text};
use serde_json::{Value, json};

use crate::commands::{ask, claimant, reader};

const SECRET: &str = "hunter2";

#[tokio::test]
async fn the_on_call_questions_are_answered() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let _scheduler = plane.scheduler(json!({})).await?;
    let _controllers = plane.controller_manager(&[]).await?;
    plane.install_guard().await?;
    let port = free_port()?;
    let flags = ["--create-claims=always", "--usage-metric", "--log-format=json"];
    let controller = Launch::new(&plane).await?.guard(port, port).flags(flags).start().await?;
    controller.until_gauge("claimant_guard_in_force", 1).await?;
    let team = populate(&plane).await?;
    let viewer = viewer(&plane).await?;

    status_sums_up(&plane, &viewer).await?;
    devices_are_filtered(&viewer)?;
    metrics_are_by_class(&controller).await?;
    a_dump_tells_the_same_and_no_secret(&plane, &viewer).await?;
    a_tenant_is_told_nothing_is_free(&plane).await?;
    a_node_that_is_down_has_nothing_free(&plane, &viewer, &controller).await?;
    usage_is_logged(&team, &controller).await?;

    controller.stop().await?;
    let status = ask(&viewer, "status")?;
    assert_eq!([&status["leader"]["state"], &status["guard"]], ["vacant", "notInForce"]);
    assert_eq!(ask(&plane.kubeconfig(), "status")?["guard"], "disarmed");
    Ok(())
}

/// `team-a` has two GPUs, both held, `team-b` four that are free, and `team-c` a half of one and a quarter of another held.
async fn populate(plane: &ControlPlane) -> Result<Sandbox> {
    let s = Sandbox::new(&plane.api, "team").await?;
    let node = s.add_node("a", gpus(2)).await?;
    let container = json!({
        "name": "main", "image": SECRET, "command": [SECRET], "args": [SECRET], "env": [{"name": "A", "value": SECRET}],
    });
    let private = json!({
        "metadata": {"annotations": {"note": SECRET}},
        "spec": {"containers": [container], "volumes": [{"name": "v", "nfs": {"server": SECRET, "path": "/"}}]},
    });
    s.serve(pod("holder").on(&node).template("gpu").with(private.clone())).await?;
    s.create(pod("scheduled").template("gpu")).await?;
    s.pods().until("scheduled", "to be bound", |pod| pod["spec"]["nodeName"].is_string()).await?;
    let free = s.add_node("b", gpus(4)).await?;
    plane.api.nodes().patch(&free, json!({"metadata": {"labels": {"rack": "7"}}})).await?;

    let mixed = s.add_node("c", Vec::new()).await?;
    let slice = partitioned_gpu(&s.driver, &mixed, vec![shared_nic()]);
    let half = request_where(
        "gpu",
        "team",
        &format!("device.attributes['{}'].?profile.orValue('') == 'half'", s.driver),
    );
    let config = json!({"spec": {"spec": {"devices": {"config": [{"opaque": {"driver": s.driver, "parameters": {"key": SECRET}}}]}}}});
    s.create_all([
        slice,
        template("half", [half]).with(config),
        template("share", [share_of("team", "2500M")]),
    ])
    .await?;
    for name in ["half", "share"] {
        s.serve(pod(name).on(&mixed).template(name)).await?;
    }

    s.create(pod("waiter").on(&node).template("gpu")).await?;
    s.waiting("waiter", "DevicesInUse", &[]).await?;
    s.create(
        pod("gated")
            .template("gpu")
            .with(json!({"spec": {"schedulingGates": [{"name": "example.com/queue"}]}})),
    )
    .await?;
    s.create(pod("orphan").template("gpu").with(json!({"spec": {"schedulerName": "nobody"}}))).await?;
    // No Job controller runs, so the cluster lacks this pod, and so must its dump.
    let spec = Value::from(pod("").template("gpu")).with(private)["spec"].take();
    s.create(object("batch/v1", "Job", "job").with(json!({"spec": {"template": {"spec": spec}}}))).await?;
    s.create(object("v1", "ResourceQuota", "quota")).await?;
    for name in ["gated", "orphan"] {
        s.pods()
            .until(name, "to have its claim", |pod| pod["status"]["resourceClaimStatuses"].is_array())
            .await?;
    }
    Ok(s)
}

async fn viewer(plane: &ControlPlane) -> Result<PathBuf> {
    plane.api.create_from(&repository("manifests/base/viewer.yaml")).await?;
    plane.api.namespaced("team").create(object("v1", "ServiceAccount", "viewer")).await?;
    let mut bind = plane.kubectl()?;
    bind.args(
        "create clusterrolebinding viewer --clusterrole=claimant-viewer --serviceaccount=team:viewer"
            .split(' '),
    );
    process::run(bind)?;
    let viewer = plane.kubeconfig_of("team", "viewer").await?;
    plane.api.until("the role to take effect", async || ask(&viewer, "devices")).await?;
    Ok(viewer)
}

async fn status_sums_up(plane: &ControlPlane, viewer: &Path) -> Result<()> {
    let in_force = async || {
        let status = ask(viewer, "status")?;
        ensure!(status["guard"] == "inForce", "{status}");
        Ok(status)
    };
    let status = plane.api.until("the guard to be noted as in force", in_force).await?;
    assert_eq!([&status["leader"]["state"], &status["leader"]["namespace"]], ["leading", "claimant-system"]);
    let class = json!({
        "name": "team", "total": 8, "free": 4, "partlyFree": 1.25, "allocated": 2.75, "saved": 0, "tainted": 0,
        "unavailable": 0, "wholeNodesFree": 1, "largestPod": 4,
    });
    assert_eq!(status["classes"], json!([class]));
    assert_eq!(status["namespaces"], json!([{"name": "team", "classes": {"team": 2.75}}]));
    let mut waiting = Vec::from_iter(
        items(&status["waiting"]).iter().map(|pod| [text(&pod["name"]), text(&pod["reason"])]),
    );
    waiting.sort_unstable();
    assert_eq!(
        waiting,
        [["gated", "SchedulingGated"], ["orphan", "NotScheduled"], ["waiter", "DevicesInUse"]]
    );
    assert_eq!(status["unseen"], json!([]));
    let yaml: Value = serde_saphyr::from_str(&process::run(claimant(viewer, "status -o yaml")?)?)?;
    assert_eq!(yaml, status);
    Ok(())
}

fn devices_are_filtered(viewer: &Path) -> Result<()> {
    let held = ask(viewer, "devices --class team --state allocated -l rack!=7,sandbox")?;
    assert_eq!(
        Vec::from_iter(items(&held["nodes"]).iter().map(|node| text(&node["node"]))),
        ["team-a", "team-c"]
    );
    for device in items(&held["nodes"][0]["pools"][0]["devices"]) {
        assert!(device["holders"][0]["since"].is_string(), "{device}");
    }
    let wide = process::run(claimant(viewer, "devices -l rack=7 -o wide")?)?;
    assert!(wide.contains("index=3") && !wide.contains("team-a"), "{wide}");
    Ok(())
}

async fn metrics_are_by_class(controller: &Claimant) -> Result<()> {
    for (state, count) in [("free", 4.0), ("allocated", 2.75)] {
        controller
            .until_metric("claimant_class_devices", &[("class", "team"), ("state", state)], |found| {
                found == count
            })
            .await?;
    }
    controller
        .until_metric("claimant_class_waiting_pods", &[("class", "team")], |count| count == 1.0)
        .await?;
    let labels = [("namespace", "team"), ("class", "team")];
    controller.until_metric("claimant_device_seconds_total", &labels, |seconds| seconds > 1.0).await
}

async fn a_node_that_is_down_has_nothing_free(
    plane: &ControlPlane,
    viewer: &Path,
    controller: &Claimant,
) -> Result<()> {
    let ready = |status: &str| json!({"conditions": [{"type": "Ready", "status": status}]});
    plane.api.nodes().patch_status("team-b", ready("Unknown")).await?;
    for (metric, label) in
        [("claimant_devices", ("driver", "team.example.com")), ("claimant_class_devices", ("class", "team"))]
    {
        controller.until_metric(metric, &[label, ("state", "free")], |count| count < 4.0).await?;
        controller.until_metric(metric, &[label, ("state", "unavailable")], |count| count >= 4.0).await?;
    }
    let file = plane.path("down.json");
    fs::write(&file, process::run(claimant(viewer, "dump")?)?)?;
    for origin in [String::new(), format!(" -f {}", file.display())] {
        let class = &ask(viewer, &format!("status{origin}"))?["classes"][0];
        assert_eq!([&class["free"], &class["wholeNodesFree"]], [0, 0], "{class}");
        assert_eq!(
            ask(viewer, &format!("devices --state unavailable{origin}"))?["nodes"][0]["node"],
            "team-b"
        );
    }
    plane.api.nodes().patch_status("team-b", ready("True")).await.map(drop)
}

async fn a_dump_tells_the_same_and_no_secret(plane: &ControlPlane, viewer: &Path) -> Result<()> {
    let of_viewer: Value = serde_json::from_str(&process::run(claimant(viewer, "dump")?)?)?;
    assert_eq!(of_viewer["claimant"]["unseen"], json!([]));
    assert!(!of_viewer.to_string().contains("WebhookConfiguration"), "a viewer can read the guard's secret");
    let dump = process::run(claimant(&plane.kubeconfig(), "dump")?)?;
    let webhooks = plane.api.validating_webhooks().get("claimant").await?;
    let url = text(&webhooks["webhooks"][0]["clientConfig"]["url"]);
    for private in [SECRET, url.rsplit('/').next().context("no path")?, "managedFields", "caBundle"] {
        assert!(!dump.contains(private), "the dump has {private}");
    }
    let list: Value = serde_json::from_str(&dump)?;
    assert_eq!(list["claimant"]["unseen"], json!([]));
    for kind in ["Job", "ResourceQuota", "PriorityClass", "Lease", "MutatingWebhookConfiguration"] {
        assert!(items(&list["items"]).iter().any(|item| item["kind"] == kind), "the dump has no {kind}");
    }
    let file = plane.path("dump.json");
    let from_file = |command: &str| format!("{command} -f {}", file.display());
    fs::write(&file, dump)?;
    for command in ["status", "devices", "explain team/waiter", "explain team/orphan", "explain team/holder"]
    {
        assert_eq!(ask(viewer, &from_file(command))?, ask(viewer, command)?, "{command}");
    }

    let simulate = || {
        let output = claimant(viewer, &from_file("simulate -o json"))?.output()?;
        let report = String::from_utf8(output.stdout)?;
        ensure!(report.contains("waiter"), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(Vec::from_iter(report.lines().filter(|line| !line.contains("decisionMicros")).map(str::to_owned)))
    };
    fs::write(&file, process::run(claimant(viewer, "dump --keep-parameters")?)?)?;
    let ours = simulate()?;
    let mut get = plane.kubectl()?;
    get.args([
        "get",
        "-A",
        "-o",
        "json",
        "nodes,pods,deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates",
    ]);
    fs::write(&file, process::run(get)?)?;
    assert_eq!(ours, simulate()?);
    Ok(())
}

async fn a_tenant_is_told_nothing_is_free(plane: &ControlPlane) -> Result<()> {
    reader(plane, "tenant", "Role", &["pods", "resourceclaims"]).await?;
    let tenant = reader(plane, "tenant", "ClusterRole", &["resourceslices", "deviceclasses"]).await?;
    let status = ask(&tenant, "status")?;
    let class = &status["classes"][0];
    assert_eq!(
        [&class["total"], &class["free"], &class["largestPod"]],
        [&json!(8), &Value::Null, &Value::Null]
    );
    assert_eq!([&status["leader"]["state"], &status["guard"]], ["unknown"; 2]);
    assert_eq!(status["namespaces"][0]["classes"]["team"], 2.75);
    assert!(status["unseen"].to_string().contains("resourceclaims outside namespace team"), "{status}");
    let file = plane.path("partial.json");
    fs::write(&file, process::run(claimant(&tenant, "dump")?)?)?;
    assert_eq!(ask(&tenant, &format!("status -f {}", file.display()))?, status);
    Ok(())
}

/// kube-scheduler has allocated the claim of `scheduled`.
async fn usage_is_logged(s: &Sandbox, controller: &Claimant) -> Result<()> {
    s.finish("scheduled").await?;
    s.finish("share").await?;
    for (pod, count, device) in [("scheduled", 1.0, "team-a/gpu-"), ("share", 0.25, "team-c/nic")] {
        let released = async || {
            let log = controller.log();
            let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let lines = Vec::from_iter(
                lines.filter(|line| line["message"] == "usage" && text(&line["claim"]).starts_with(pod)),
            );
            ensure!(lines.len() >= 2, "{lines:?}");
            Ok(lines)
        };
        let lines = s.until("the release to be logged", released).await?;
        assert_eq!(Vec::from_iter(lines.iter().map(|line| text(&line["event"]))), ["allocation", "release"]);
        let release = &lines[1];
        assert_eq!(
            [&release["namespace"], &release["class"], &release["count"]],
            [&json!("team"), &json!("team"), &json!(count)]
        );
        assert!(
            text(&release["devices"]).contains(device) && release["held_seconds"].as_f64() > Some(0.0),
            "{release}"
        );
    }
    Ok(())
}
