//! The commands answer by the settings of the controller that leads.

use std::fs;

use anyhow::Result;
use claimant_e2e::objects::{With, gpus, object, pod};
use claimant_e2e::{ControlPlane, Launch, Release, SYSTEM_NAMESPACE, Sandbox, Setup, items, process, text};
use serde_json::{Value, json};

use crate::commands::{ask, assert_says, claimant, reader};

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

#[tokio::test]
async fn the_commands_say_what_this_controller_will_do() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    let admin = plane.kubeconfig();
    let config = plane.path("config.yaml");
    fs::write(&config, "# Spread pods.\nscoring: {strategy: LeastAllocated}")?;
    let flags =
        ["--create-claims=always", "--node-selector=!left-out", "--sole-allocator", "--ignore-node-taints"];
    let launch = Launch::new(&plane).await?.flags(flags).flags([format!("--config={}", config.display())]);
    let controller = launch.start().await?;
    let s = Sandbox::new(&plane.api, "team").await?;
    for name in ["busy", "empty", "cordoned", "other"] {
        s.add_node(name, gpus(4)).await?;
    }
    s.nodes().patch("team-cordoned", json!({"spec": {"unschedulable": true}})).await?;
    s.nodes().patch("team-other", json!({"metadata": {"labels": {"left-out": "true"}}})).await?;
    s.serve(pod("load").on("team-busy").template("gpu")).await?;
    controller.stop().await?;
    s.create(pod("unbound").template("gpu")).await?;
    s.create(pod("cordoned").on("team-cordoned").template("gpu")).await?;
    s.create(pod("other").on("team-other").template("gpu")).await?;

    let dump = plane.path("dump.json");
    fs::write(&dump, process::run(claimant(&admin, "dump")?)?)?;
    for origin in [String::new(), format!(" -f {}", dump.display())] {
        let unbound = ask(&admin, &format!("explain team/unbound{origin}"))?;
        let fitting =
            Vec::from_iter(items(&unbound["nodes"]["fitting"]).iter().map(|fit| text(&fit["node"])));
        assert_eq!(fitting, ["team-empty", "team-busy"]);
        let other = ask(&admin, &format!("explain team/other{origin}"))?;
        assert_eq!(other["causes"][0]["reason"], "NodeNotSelected");
        let waiting = &ask(&admin, &format!("status{origin}"))?["waiting"];
        assert_eq!(named(waiting, "cordoned")["reason"], "NotServedYet");
        assert_eq!(named(waiting, "other")["reason"], "NodeNotSelected");
    }
    let simulated: Value =
        serde_json::from_slice(&claimant(&admin, "simulate --live -o json")?.output()?.stdout)?;
    let pods = &simulated["pods"];
    assert_eq!(
        [&named(pods, "unbound")["node"], &named(pods, "cordoned")["node"]],
        ["team-empty", "team-cordoned"]
    );
    assert_eq!(named(pods, "other")["reason"], "NodeNotSelected");

    fs::write(plane.path("packing.yaml"), "scoring: {strategy: MostAllocated}")?;
    let packing = format!("explain team/unbound --config {}", plane.path("packing.yaml").display());
    assert_eq!(ask(&admin, &packing)?["node"], "team-busy");
    assert_eq!(
        ask(&admin, "explain team/cordoned --ignore-node-taints=false")?["reason"],
        "NodeUnschedulable"
    );

    let leases = plane.api.namespaced(SYSTEM_NAMESPACE).collection("coordination.k8s.io/v1", "leases");
    leases.patch("claimant", json!({"metadata": {"annotations": {"claimant/settings": "{"}}})).await?;
    let warning = claimant(&admin, "status")?.output()?.stderr;
    assert_says(&String::from_utf8(warning)?, &["the default settings are used", "claimant/settings"]);

    // The next leader writes them anew, and does as was foretold.
    let controller = launch.start().await?;
    s.served("cordoned").await?;
    assert_eq!(claimant(&admin, "status")?.output()?.stderr, b"");
    controller.stop().await?;
    volumes_are_missed_only_for_a_pod_that_has_one(&plane, &s).await
}

async fn volumes_are_missed_only_for_a_pod_that_has_one(plane: &ControlPlane, s: &Sandbox) -> Result<()> {
    let tenant = reader(plane, "tenant", "Role", &["pods", "persistentvolumeclaims"]).await?;
    assert!(!ask(&tenant, "explain unbound")?["unseen"].to_string().contains("persistentvolume"));
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    s.create(object("v1", "PersistentVolumeClaim", "data").with(json!({"spec": spec}))).await?;
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    s.create(pod("stateful").template("gpu").with(json!({"spec": {"volumes": volumes}}))).await?;
    let unseen = ask(&tenant, "explain stateful")?["unseen"].to_string();
    assert!(unseen.contains("persistentvolumes (") && !unseen.contains("persistentvolumeclaims"), "{unseen}");
    assert_eq!(ask(&plane.kubeconfig(), "explain team/stateful")?["unseen"], json!([]));
    Ok(())
}
