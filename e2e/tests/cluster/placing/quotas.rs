//! Gated pods under a ResourceQuota on devices, with the stock controllers making claims and counting them.

use anyhow::Result;
use claimant_e2e::objects::{With, object};
use claimant_e2e::{OptIn, Sandbox, Scenario, scenarios};
use serde_json::json;

use super::{STOCK, add_to_rack, cpu, gpu_pod, in_one_rack, running};

pub fn scenarios() -> Vec<Scenario<&'static str>> {
    scenarios![groups_take_the_quota_in_turn, a_pod_that_fits_nowhere_keeps_no_quota]
}

async fn allow_two_gpus(s: &Sandbox) -> Result<()> {
    let hard = json!({format!("{}.deviceclass.resource.k8s.io/devices", s.name): "2"});
    s.create(object("v1", "ResourceQuota", "gpus").with(json!({"spec": {"hard": hard}}))).await?;
    let quotas = s.collection("v1", "resourcequotas");
    quotas.until("gpus", "to be counted", |quota| quota["status"]["used"].is_object()).await.map(drop)
}

async fn groups_take_the_quota_in_turn(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    add_to_rack(s, "a", 0, 4).await?;
    allow_two_gpus(s).await?;
    let members = |group: &str| [0, 1].map(|index| format!("{group}{index}"));
    for group in ["x", "y", "z"] {
        let label = json!({"metadata": {"labels": {"claimant/group": group}}});
        let pods =
            members(group).map(|name| gpu_pod(s, &name, STOCK).with(in_one_rack(2)).with(label.clone()));
        s.create_all(pods).await?;
        match group {
            "x" => running(s, "x1").await.map(drop)?,
            _ => s
                .waiting(&members(group)[1], "QuotaExceeded", &["gpus", "2 of 2", "2 more"])
                .await
                .map(drop)?,
        }
    }
    for group in ["x", "y", "z"] {
        for name in members(group) {
            running(s, &name).await?;
        }
        for name in members(group) {
            s.finish(&name).await?;
        }
    }
    Ok(())
}

async fn a_pod_that_fits_nowhere_keeps_no_quota(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    add_to_rack(s, "a", 0, 4).await?;
    s.create_all(["stuck0", "stuck1"].map(|name| gpu_pod(s, name, STOCK).with(cpu("1000")))).await?;
    s.claims().until_all("the stock controller to make their claims", |claims| claims.len() == 2).await?;
    allow_two_gpus(s).await?;
    s.create(gpu_pod(s, "next", STOCK)).await?;
    running(s, "next").await.map(drop)
}
