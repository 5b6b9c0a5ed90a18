//! A group of which the scheduler binds only a part.

use anyhow::Result;
use claimant_e2e::objects::{With, name_of};
use claimant_e2e::{Sandbox, Scenario, is_gated, scenarios, text};
use serde_json::{Value, json};

use super::workloads::{job, member};
use super::{Cluster, failures, set_up, until_pods, until_replaced};
use crate::commands::assert_says;
use crate::placing::{ABSENT, bind, narrowing, node_of};
use crate::preemption::until_no_placeholder;

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![a_job_that_starts_in_part_starts_anew]
}

/// Creates the Job `train` of two pods with no retry to spare, and binds only the first. Returns both.
pub async fn start_in_part(s: &Sandbox) -> Result<Vec<Value>> {
    set_up(s, &[("a", 2)]).await?;
    let template = member(s, 2).with(json!({"spec": {"schedulerName": ABSENT}}));
    s.create(job("train", 2, template).with(json!({"spec": {"backoffLimit": 0}}))).await?;
    let pods = until_pods(s, "train", 2, "to be placed", |pod| !is_gated(pod)).await?;
    bind_as_placed(s, &pods[0]).await?;
    Ok(pods)
}

async fn bind_as_placed(s: &Sandbox, pod: &Value) -> Result<()> {
    bind(s, name_of(pod), text(&narrowing(pod)["matchFields"][0]["values"][0]), "").await
}

async fn a_job_that_starts_in_part_starts_anew(s: &Sandbox, _: &Cluster) -> Result<()> {
    let pods = start_in_part(s).await?;
    for pod in &pods {
        assert_says(text(&s.event(name_of(pod), "GroupRestarted").await?["message"]), &["not bound in time"]);
    }
    let is_due = |pod: &Value| !is_gated(pod) && node_of(pod).is_empty() && name_of(pod) != name_of(&pods[1]);
    for pod in until_pods(s, "train", 2, "to be placed anew", is_due).await? {
        bind_as_placed(s, &pod).await?;
    }
    until_replaced(s, "train", 2, &pods).await?;
    assert_eq!(failures(s, "train").await?, 0);
    until_no_placeholder(s).await
}
