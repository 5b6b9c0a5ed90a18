//! `--save-up-after`, and what becomes of placeholders.

use anyhow::Result;
use claimant_e2e::objects::{With, gpus, template};
use claimant_e2e::{OptIn, Sandbox, Scenario, scenarios};
use serde_json::json;

use super::{
    Context, bound_among, class, pinned, rivals, run, until_evicted, until_no_placeholder, until_saved,
};
use crate::placing::{STOCK, gpu_pod, node_of, running};

pub fn scenarios() -> Vec<Scenario<Context>> {
    scenarios![
        a_large_pod_is_served_by_saving_up,
        a_saving_ends_with_its_time_or_its_flag,
        a_saving_yields_to_any_urgent_pod
    ]
}

async fn a_large_pod_is_served_by_saving_up(s: &Sandbox, context: &Context) -> Result<()> {
    let claimant = context.launch.clone().flags(["--save-up-after=1s"]).start().await?;
    let small = s.add_node("small", gpus(1)).await?;
    run(s, "elsewhere", &small, json!({})).await?;
    let node = s.add_node("large", gpus(6)).await?;
    for i in 0..6 {
        run(s, &format!("p{i}"), &node, json!({})).await?;
    }
    let rivals = rivals(s, 4).await?;
    s.opt_in(OptIn::Place).await?;
    s.create(template("four", [s.request(4)])).await?;
    s.create(
        gpu_pod(s, "large", STOCK).with(
            json!({"spec": {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "four"}]}}),
        ),
    )
    .await?;
    s.waiting("large", "SavingUp", &[&node]).await?;

    // Whichever ends is saved, and a node that could never take the pod is left to others.
    for (saved, name) in (1..).zip(["p0", "p5", "p2"]) {
        s.finish(name).await?;
        until_saved(s, saved).await?;
    }
    claimant
        .until_metric("claimant_devices", &[("driver", &s.driver), ("state", "saved")], |count| count == 3.0)
        .await?;
    s.finish("elsewhere").await?;
    rivals
        .pods()
        .until_all("a rival to be bound", |pods| pods.iter().any(|pod| node_of(pod) == small))
        .await?;
    s.finish("p3").await?;
    assert_eq!(node_of(&running(s, "large").await?), node);
    assert_eq!(bound_among(&rivals).await?, 1);
    until_evicted(s, &[]).await?;
    until_no_placeholder(s).await
}

async fn a_saving_yields_to_any_urgent_pod(s: &Sandbox, context: &Context) -> Result<()> {
    let _claimant = context.launch.clone().flags(["--save-up-after=1s"]).start().await?;
    let node = s.add_node("a", gpus(3)).await?;
    run(s, "holder", &node, json!({})).await?;
    s.create(pinned(s, "large", &node, 3).await?).await?;
    until_saved(s, 2).await?;
    s.create(gpu_pod(s, "urgent", STOCK).with(class("urgent"))).await?;
    // The pod is kube-scheduler's alone, so it may end up without any condition of ours.
    s.pods().until("urgent", "to be bound", |pod| !node_of(pod).is_empty()).await?;
    until_saved(s, 1).await?;
    s.pods().delete("large").await?;
    until_no_placeholder(s).await
}

async fn a_saving_ends_with_its_time_or_its_flag(s: &Sandbox, context: &Context) -> Result<()> {
    let saving = |timeout: &str| {
        context.launch.clone().flags(["--save-up-after=1s".into(), format!("--save-up-timeout={timeout}")])
    };
    let claimant = saving("1h").start().await?;
    let node = s.add_node("a", gpus(2)).await?;
    run(s, "holder", &node, json!({})).await?;
    s.create(pinned(s, "never", &node, 3).await?).await?;
    s.create(pinned(s, "large", &node, 2).await?).await?;
    until_saved(s, 1).await?;
    s.waiting("never", "NoMatchingDevices", &[]).await?;
    drop(claimant);

    let claimant = context.launch.start().await?;
    until_no_placeholder(s).await?;
    s.waiting("large", "DevicesInUse", &[]).await?;
    drop(claimant);

    let _claimant = saving("3s").start().await?;
    until_saved(s, 1).await?;
    s.serve(pinned(s, "small", &node, 1).await?).await?;
    s.waiting("large", "SavingUp", &[]).await?;
    s.pods().delete("large").await?;
    until_no_placeholder(s).await
}
