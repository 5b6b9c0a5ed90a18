//! What a tenant can write neither evicts others in vain, nor keeps its own devices from an urgent pod.

use anyhow::Result;
use claimant_e2e::objects::{With, claim, gpus, object};
use claimant_e2e::{OptIn, Sandbox, Scenario, is_gated, scenarios};
use serde_json::json;

use super::{Context, class, pinned, run, until_evicted, until_no_placeholder};
use crate::placing::{ABSENT, STOCK, add_to_rack, gpu_pod, in_one_rack, running};

pub fn scenarios() -> Vec<Scenario<Context>> {
    scenarios![a_pod_over_its_quota_evicts_nobody, no_owner_or_fellow_member_is_a_shield]
}

async fn a_pod_over_its_quota_evicts_nobody(s: &Sandbox, _: &Context) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    run(s, "low", &node, json!({})).await?;
    s.opt_in(OptIn::Place).await?;
    let one_claim = json!({"count/resourceclaims.resource.k8s.io": "1"});
    let quotas = s.collection("v1", "resourcequotas");
    s.create(object("v1", "ResourceQuota", "claims").with(json!({"spec": {"hard": one_claim}}))).await?;
    quotas.patch_status("claims", json!({"hard": one_claim, "used": one_claim})).await?;
    let another = || claim("probe", [s.request(1)]);
    let is_in_force = async || match s.create(another()).await {
        Ok(_) => s.claims().delete("probe").await.and(Err(anyhow::anyhow!("a claim was admitted"))),
        Err(_) => Ok(()),
    };
    s.until("the quota to be in force", is_in_force).await?;

    s.create(gpu_pod(s, "urgent", STOCK).with(class("urgent"))).await?;
    s.waiting("urgent", "QuotaExceeded", &["ResourceQuota claims"]).await?;
    until_no_placeholder(s).await?;
    until_evicted(s, &[]).await?;
    assert!(s.pods().get("urgent").await?["status"]["nominatedNodeName"].is_null());

    quotas.delete("claims").await?;
    until_evicted(s, &["low"]).await?;
    s.pods().delete("low").await?;
    running(s, "urgent").await.map(drop)
}

async fn no_owner_or_fellow_member_is_a_shield(s: &Sandbox, _: &Context) -> Result<()> {
    let node = add_to_rack(s, "a", 0, 4).await?;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "DaemonSet", "name": "x", "uid": "x", "controller": true});
    run(s, "daemon", &node, json!({"metadata": {"ownerReferences": [owner]}})).await?;
    s.opt_in(OptIn::Place).await?;
    let member = |name, scheduler| gpu_pod(s, name, scheduler).with(in_one_rack(3));
    s.create_all([
        member("low", STOCK),
        member("high", STOCK).with(class("dire")),
        member("unbound", ABSENT),
    ])
    .await?;
    running(s, "low").await.and(running(s, "high").await)?;
    s.pods().until("unbound", "to be placed", |pod| !is_gated(pod)).await?;

    s.create(pinned(s, "urgent", &node, 3).await?.with(class("urgent"))).await?;
    s.pods().until_gone("unbound").await?;
    until_evicted(s, &["daemon", "high", "low"]).await
}
