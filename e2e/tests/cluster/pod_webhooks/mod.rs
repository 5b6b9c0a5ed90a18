//! The webhooks for pods and Bindings, and the way out when claimant is gone.

mod bindings;
mod new_pods;
pub mod release;

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, gpus, object, pod};
use claimant_e2e::process::free_port;
use claimant_e2e::{
    Api, Claimant, ControlPlane, Launch, OptIn, Release, SYSTEM_NAMESPACE, Sandbox, Setup, is_gated, items,
    text,
};
use serde_json::{Value, json};

/// Binds a pod as a scheduler does.
async fn bind(api: &Api, pod: &str, node: &str) -> Result<()> {
    api.pods().post(&format!("{pod}/binding"), binding(pod, node)).await.map(drop)
}

fn binding(pod: &str, node: &str) -> Value {
    object("v1", "Binding", pod).with(json!({"target": {"kind": "Node", "name": node}}))
}

/// The pod webhooks that have rules.
async fn active(api: &Api) -> Result<Vec<String>> {
    let configurations =
        [api.validating_webhooks().get("claimant").await?, api.mutating_webhooks().get("claimant").await?];
    let webhooks = configurations.iter().flat_map(|configuration| items(&configuration["webhooks"]));
    let names = webhooks.filter(|webhook| webhook["rules"].is_array()).map(|webhook| text(&webhook["name"]));
    let labels = names.map(|name| name.trim_end_matches(".guard.claimant"));
    Ok(labels.filter(|label| ["binding", "defer", "gate"].contains(label)).map(String::from).collect())
}

async fn until_warned(api: &Api, claimant: &Claimant, label: &str, times: usize) -> Result<()> {
    let is_warned = async || {
        let log = claimant.log();
        let count = log.lines().filter(|line| line.contains("is ignored") && line.contains(label)).count();
        ensure!(count == times, "the log has {count} such lines");
        Ok(())
    };
    api.until(&format!("warning {times} of {label}"), is_warned).await
}

#[tokio::test]
async fn they_fail_open_spare_our_namespace_and_go_with_the_flag() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_31)).await?;
    let launch = Launch::placing(&plane).await?;
    let claimant = launch.start().await?;
    assert_eq!(active(&plane.api).await?, ["binding", "defer", "gate"]);
    let home = Sandbox::existing(&plane.api, SYSTEM_NAMESPACE, "home.example.com");
    home.label("claimant/mode", Some("place")).await?;
    let s = Sandbox::new(&plane.api, "open").await?;
    s.opt_in(OptIn::Place).await?;
    s.opt_in(OptIn::DeferPinned).await?;
    let mut ours: Value = pod("ours").template("gpu").into();
    ours["spec"]["securityContext"] =
        json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    ours["spec"]["containers"][0]["securityContext"] =
        json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    assert!(!is_gated(&home.admitted(ours).await?));
    until_warned(&home, &claimant, "claimant/mode=place", 1).await?;
    home.label("claimant/defer-pinned", Some("true")).await?;
    until_warned(&home, &claimant, "claimant/defer-pinned=true", 1).await?;
    until_warned(&home, &claimant, "claimant/mode=place", 1).await?;

    claimant.kill();
    let bare = s.add_node("bare", gpus(0)).await?;
    assert!(!is_gated(&s.create(pod("scheduled").template("gpu")).await?));
    bind(&s, "scheduled", &bare).await?;
    assert_eq!(s.create(pod("pinned").on(&bare).template("gpu")).await?["spec"]["nodeName"], bare);
    assert_eq!(active(&plane.api).await?, ["binding", "defer", "gate"]);

    let port = free_port()?;
    let claimant = Launch::solo(&plane).await?.guard(port, port).start().await?;
    assert_eq!(active(&plane.api).await?, [""; 0], "without the flag");
    claimant.kill();
    let claimant = launch.start().await?;
    // It appends to the log of the first run.
    until_warned(&home, &claimant, "claimant/mode=place", 2).await?;
    claimant.stop().await?;
    assert_eq!(active(&plane.api).await?, [""; 0], "after the last replica has stopped");
    Ok(())
}
