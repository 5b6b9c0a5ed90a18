//! claimant is killed after each write of a preemption.

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, name_of};
use claimant_e2e::{Killer, OptIn, Sandbox, Scenario, scenarios};
use serde_json::{Value, json};

use super::{
    Context, bound_among, class, is_evicted, pinned, rivals, run, until_no_placeholder, until_saved,
};
use crate::placing::{ABSENT, STOCK, add_to_rack, gpu_pod, in_one_rack, running};

pub fn scenarios() -> Vec<Scenario<Context>> {
    scenarios![a_pinned_pod_outlasts_kills, a_gated_group_outlasts_kills, a_bound_group_outlasts_kills]
}

/// Fills a node with three pods, of which any two would do as victims, and plays `preempt` while claimant is being killed,
/// and then `finish`.
async fn with_kills(
    s: &Sandbox,
    context: &Context,
    gated: bool,
    preempt: impl AsyncFnOnce(&str) -> Result<()>,
    finish: impl AsyncFnOnce(&str) -> Result<()>,
) -> Result<()> {
    let launch = context.preempting();
    let claimant = launch.start().await?;
    let node = add_to_rack(s, "a", 0, 3).await?;
    for name in ["low0", "low1", "low2"] {
        run(s, name, &node, json!({})).await?;
    }
    let rivals = rivals(s, 2).await?;
    if gated {
        s.opt_in(OptIn::Place).await?;
    }
    let killer = Killer::start(s).await?;
    let kubelet = async {
        let are_two = |pods: &[Value]| pods.iter().filter(|pod| is_evicted(pod)).count() == 2;
        let pods = s.pods().until_all("two evictions", are_two).await?;
        let victims: Vec<_> = pods.iter().filter(|pod| is_evicted(pod)).map(name_of).collect();
        s.pods().delete(victims[0]).await?;
        until_saved(s, 1).await?;
        s.pods().delete(victims[1]).await
    };
    let goal = async { tokio::try_join!(kubelet, preempt(&node)).map(drop) };
    let (_claimant, steps) = killer.until(claimant, &launch, goal).await?;
    finish(&node).await?;
    until_no_placeholder(s).await?;
    assert!(steps.iter().any(|step| step.contains("eviction")), "{steps:?}");
    let left = s.pods().list().await?;
    assert_eq!(left.iter().filter(|pod| name_of(pod).starts_with("low") && !is_evicted(pod)).count(), 1);
    assert_eq!(bound_among(&rivals).await?, 0);
    Ok(())
}

async fn a_pinned_pod_outlasts_kills(s: &Sandbox, context: &Context) -> Result<()> {
    let preempt =
        async |node: &str| s.serve(pinned(s, "urgent", node, 2).await?.with(class("urgent"))).await.map(drop);
    with_kills(s, context, false, preempt, async |_| Ok(())).await
}

async fn a_gated_group_outlasts_kills(s: &Sandbox, context: &Context) -> Result<()> {
    let preempt = async |_: &str| {
        s.create_all(
            ["m0", "m1"].map(|name| gpu_pod(s, name, STOCK).with(in_one_rack(2)).with(class("urgent"))),
        )
        .await?;
        running(s, "m0").await?;
        running(s, "m1").await.map(drop)
    };
    with_kills(s, context, true, preempt, async |_| Ok(())).await
}

/// A new leader undoes a bind that it finds half made, so the kills end once the devices are free for it.
async fn a_bound_group_outlasts_kills(s: &Sandbox, context: &Context) -> Result<()> {
    let call = |node: &str| {
        let pods = ["m0", "m1"].map(|name| json!({"namespace": s.name, "name": name, "node": node}));
        let victims = ["low0", "low1"].map(|name| json!({"namespace": s.name, "name": name}));
        json!({"pods": pods, "victims": victims, "evict": true, "timeoutSeconds": 5})
    };
    let preempt = async |node: &str| {
        s.create_all(["m0", "m1"].map(|name| gpu_pod(s, name, ABSENT).with(class("urgent")))).await?;
        let are_gone = async || {
            ensure!(s.pods().find("low1").await?.is_none(), "{:?}", context.call("bind", &call(node)).await);
            Ok(())
        };
        s.until("the victims to go", are_gone).await
    };
    let bind = async |node: &str| {
        let is_bound = async || {
            let reply = context.call("bind", &call(node)).await?;
            ensure!(reply.status == 200, "{reply:?}");
            Ok(())
        };
        s.until("the group to be bound", is_bound).await
    };
    with_kills(s, context, false, preempt, bind).await
}
