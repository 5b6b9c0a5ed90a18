//! claimant is killed after each write of a preemption.

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, name_of};
use claimant_e2e::{Claimant, Killer, OptIn, Sandbox, Scenario, scenarios};
use serde_json::{Value, json};

use super::{
    Context, bound_among, class, is_evicted, pinned, rivals, run, until_no_placeholder, until_saved,
};
use crate::placing::{ABSENT, STOCK, add_to_rack, gpu_pod, in_one_rack, running};

pub fn scenarios() -> Vec<Scenario<Context>> {
    scenarios![a_pinned_pod_outlasts_kills, a_gated_group_outlasts_kills, a_bound_group_outlasts_kills]
}

/// A node with three pods, of which any two would do as victims.
struct FullNode {
    name: String,
    rivals: Sandbox,
    claimant: Claimant,
}

impl FullNode {
    async fn new(s: &Sandbox, context: &Context) -> Result<Self> {
        let claimant = context.preempting().start().await?;
        let name = add_to_rack(s, "a", 0, 3).await?;
        for pod in ["low0", "low1", "low2"] {
            run(s, pod, &name, json!({})).await?;
        }
        Ok(Self { name, rivals: rivals(s, 2).await?, claimant })
    }

    /// Creates the pods, and kills claimant until `goal` is reached. The victims leave one after the other.
    async fn preempt(
        self,
        s: &Sandbox,
        context: &Context,
        pods: Vec<Value>,
        goal: impl Future<Output = Result<()>>,
    ) -> Result<Self> {
        let killer = Killer::start(s).await?;
        s.create_all(pods).await?;
        let kubelet = async {
            let are_two = |pods: &[Value]| pods.iter().filter(|pod| is_evicted(pod)).count() == 2;
            let pods = s.pods().until_all("two evictions", are_two).await?;
            let victims: Vec<_> = pods.iter().filter(|pod| is_evicted(pod)).map(name_of).collect();
            s.pods().delete(victims[0]).await?;
            until_saved(s, 1).await?;
            s.pods().delete(victims[1]).await
        };
        let both = async { tokio::try_join!(kubelet, goal).map(drop) };
        let (claimant, steps) = killer.until(self.claimant, &context.preempting(), both).await?;
        assert!(steps.iter().any(|step| step.contains("eviction")), "{steps:?}");
        Ok(Self { claimant, ..self })
    }

    async fn check_outcome(self, s: &Sandbox) -> Result<()> {
        until_no_placeholder(s).await?;
        let left = s.pods().list().await?;
        assert_eq!(left.iter().filter(|pod| name_of(pod).starts_with("low") && !is_evicted(pod)).count(), 1);
        assert_eq!(bound_among(&self.rivals).await?, 0);
        Ok(())
    }
}

async fn a_pinned_pod_outlasts_kills(s: &Sandbox, context: &Context) -> Result<()> {
    let node = FullNode::new(s, context).await?;
    let pod = pinned(s, "urgent", &node.name, 2).await?.with(class("urgent"));
    node.preempt(s, context, vec![pod], async { s.served("urgent").await.map(drop) })
        .await?
        .check_outcome(s)
        .await
}

async fn a_gated_group_outlasts_kills(s: &Sandbox, context: &Context) -> Result<()> {
    let node = FullNode::new(s, context).await?;
    s.opt_in(OptIn::Place).await?;
    let pods = ["m0", "m1"].map(|name| gpu_pod(s, name, STOCK).with(in_one_rack(2)).with(class("urgent")));
    let goal = async { running(s, "m0").await.and(running(s, "m1").await).map(drop) };
    node.preempt(s, context, pods.into(), goal).await?.check_outcome(s).await
}

/// A new leader undoes a bind that it finds half made, so the kills end once the victims have gone.
async fn a_bound_group_outlasts_kills(s: &Sandbox, context: &Context) -> Result<()> {
    let node = FullNode::new(s, context).await?;
    let members = ["m0", "m1"].map(|name| json!({"namespace": s.name, "name": name, "node": node.name}));
    let victims = ["low0", "low1"].map(|name| json!({"namespace": s.name, "name": name}));
    let call = json!({"pods": members, "victims": victims, "evict": true, "timeoutSeconds": 5});
    let are_gone = async || {
        ensure!(s.pods().find("low1").await?.is_none(), "{:?}", context.call("bind", &call).await);
        Ok(())
    };
    let pods = ["m0", "m1"].map(|name| gpu_pod(s, name, ABSENT).with(class("urgent")));
    let node = node.preempt(s, context, pods.into(), s.until("the victims to go", are_gone)).await?;
    let is_bound = async || {
        let reply = context.call("bind", &call).await?;
        ensure!(reply.status == 200, "{reply:?}");
        Ok(())
    };
    s.until("the group to be bound", is_bound).await?;
    node.check_outcome(s).await
}
