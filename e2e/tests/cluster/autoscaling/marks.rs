//! Which gated pods an autoscaler sees.

use anyhow::Result;
use claimant_e2e::objects::{With, object, pod, template};
use claimant_e2e::{OptIn, Sandbox, Scenario, is_gated, scenarios};
use serde_json::{Value, json};

use super::player::{gets_a_node, scheduling_reason};
use super::{Cluster, group, in_a_rack};
use crate::placing::{ABSENT, STOCK, add_to_rack, gpu_pod, running};

pub fn scenarios() -> Vec<Scenario<Cluster>> {
    scenarios![
        a_pod_is_marked_until_it_is_placed,
        a_group_is_marked_while_it_is_whole,
        a_quota_hides_only_what_it_forbids
    ]
}

pub fn with_flags() -> Vec<Scenario<Cluster>> {
    scenarios![groups_keep_their_gates_and_savers_are_seen]
}

async fn until_seen(s: &Sandbox, name: &str) -> Result<()> {
    s.pods()
        .until(name, "to be seen behind its gate", |pod| gets_a_node(pod) && is_gated(pod))
        .await
        .map(drop)
}

async fn assert_unseen(s: &Sandbox, name: &str, reason: &str, words: &[&str]) -> Result<()> {
    s.waiting(name, reason, words).await?;
    let pod = s.pods().get(name).await?;
    assert!(is_gated(&pod) && scheduling_reason(&pod) == "SchedulingGated", "{pod}");
    Ok(())
}

/// The status of a pod with two templates is applied, and not patched.
async fn a_pod_is_marked_until_it_is_placed(s: &Sandbox, _: &Cluster) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    s.create(template("second", [s.request(1)])).await?;
    let spec = json!({"spec": {"schedulerName": ABSENT, "nodeSelector": {"sandbox": s.name}}});
    s.create(gpu_pod(s, "one", ABSENT)).await?;
    s.create(pod("two").template("gpu").template("second").with(spec.clone())).await?;
    s.create(pod("faulty").template("missing").with(spec)).await?;
    until_seen(s, "one").await?;
    until_seen(s, "two").await?;
    add_to_rack(s, "a", 0, 3).await?;
    for name in ["one", "two"] {
        let pod = s.pods().until(name, "to lose its gate", |pod| !is_gated(pod)).await?;
        assert_eq!(scheduling_reason(&pod), "SchedulingGated", "{pod}");
    }
    assert_unseen(s, "faulty", "TemplateNotFound", &[]).await
}

async fn a_group_is_marked_while_it_is_whole(s: &Sandbox, _: &Cluster) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    add_to_rack(s, "a", 0, 1).await?;
    let pods = group(s, "job", 2, &json!({}));
    s.create_all(pods.clone()).await?;
    until_seen(s, "job0").await?;
    until_seen(s, "job1").await?;
    s.pods().delete("job1").await?;
    assert_unseen(s, "job0", "GroupIncomplete", &[]).await?;
    s.create(pods[1].clone()).await?;
    until_seen(s, "job0").await?;
    add_to_rack(s, "b", 0, 1).await?;
    running(s, "job0").await?;
    running(s, "job1").await.map(drop)
}

async fn a_quota_hides_only_what_it_forbids(s: &Sandbox, _: &Cluster) -> Result<()> {
    s.opt_in(OptIn::Place).await?;
    let hard = json!({format!("{}.deviceclass.resource.k8s.io/devices", s.name): "1"});
    s.create(object("v1", "ResourceQuota", "gpus").with(json!({"spec": {"hard": hard}}))).await?;
    let is_counted = |quota: &Value| quota["status"]["used"].is_object();
    s.collection("v1", "resourcequotas").until("gpus", "to be counted", is_counted).await?;
    s.create_all(group(s, "over", 2, &json!({}))).await?;
    s.create(gpu_pod(s, "within", STOCK)).await?;
    until_seen(s, "within").await?;
    assert_unseen(s, "over0", "QuotaExceeded", &[]).await?;
    add_to_rack(s, "a", 0, 4).await?;
    running(s, "within").await.map(drop)
}

async fn groups_keep_their_gates_and_savers_are_seen(s: &Sandbox, cluster: &Cluster) -> Result<()> {
    let _claimant = cluster.plain.clone().flags(["--ungate-after=1s", "--save-up-after=1s"]).start().await?;
    s.opt_in(OptIn::Place).await?;
    add_to_rack(s, "a", 0, 2).await?;
    s.create(gpu_pod(s, "holder", STOCK)).await?;
    running(s, "holder").await?;
    s.create_all(group(s, "racked", 3, &in_a_rack())).await?;
    s.create_all(group(s, "saver", 2, &json!({}))).await?;
    s.waiting("saver0", "SavingUp", &[]).await?;

    let nowhere = json!({"spec": {"nodeSelector": {"rack": "none"}}});
    s.create(gpu_pod(s, "single", ABSENT).with(nowhere)).await?;
    let single = s.pods().until("single", "to lose its gate", |pod| !is_gated(pod)).await?;
    assert_eq!(scheduling_reason(&single), "SchedulingGated");
    assert_unseen(s, "racked0", "DevicesInUse", &["--provisioning-class"]).await?;
    until_seen(s, "saver0").await?;
    add_to_rack(s, "b", 0, 2).await?;
    running(s, "saver0").await?;
    running(s, "saver1").await.map(drop)
}
