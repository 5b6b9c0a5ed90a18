//! Saved devices are lent to pods that end first, and `--min-run-time` spares young pods.

use anyhow::{Context as _, Result};
use claimant_e2e::objects::{With, gpus, pod};
use claimant_e2e::{Sandbox, Scenario, items, scenarios, text};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Context, class, pinned, start, until_evicted, until_no_placeholder, until_saved};
use crate::commands::claimant;
use crate::placing::{STOCK, gpu_pod, node_of};

pub fn scenarios() -> Vec<Scenario<Context>> {
    scenarios![
        only_a_pod_that_ends_first_borrows_and_a_restart_keeps_its_loan,
        a_young_pod_is_spared_until_it_has_run
    ]
}

fn limit(seconds: u32) -> Value {
    json!({"spec": {"activeDeadlineSeconds": seconds, "terminationGracePeriodSeconds": 0}})
}

/// Runs a pod with one GPU, whose kubelet says that it has started now.
async fn run_from_now(s: &Sandbox, name: &str, node: &str, more: Value) -> Result<()> {
    s.serve(pod(name).on(node).template("gpu").with(more)).await?;
    s.pods()
        .patch_status(name, json!({"startTime": Timestamp::now().strftime("%FT%TZ").to_string()}))
        .await?;
    start(s, name).await
}

async fn only_a_pod_that_ends_first_borrows_and_a_restart_keeps_its_loan(
    s: &Sandbox,
    context: &Context,
) -> Result<()> {
    let launch = context.launch.clone().flags(["--save-up-after=1s"]);
    let first_leader = launch.start().await?;
    let node = s.add_node("a", gpus(3)).await?;
    run_from_now(s, "holder", &node, limit(3600)).await?;
    s.create(pinned(s, "large", &node, 3).await?.with(limit(1200))).await?;
    until_saved(s, 2).await?;
    s.waiting("large", "SavingUp", &["It starts by"]).await?;
    the_commands_say_when(s, context)?;

    s.create(pod("endless").on(&node).template("gpu")).await?;
    s.create(pod("long").on(&node).template("gpu").with(limit(7200))).await?;
    run_from_now(s, "short", &node, limit(600)).await?;
    s.event("short", "Backfilled").await?;
    drop(first_leader);

    let _claimant = launch.start().await?;
    s.create(gpu_pod(s, "foreign", STOCK).with(limit(600))).await?;
    s.pods().until("foreign", "kube-scheduler to bind it", |pod| node_of(pod) == node).await?;
    for name in ["holder", "short", "foreign"] {
        s.finish(name).await?;
    }
    s.served("large").await?;
    for name in ["endless", "long"] {
        s.pods().delete(name).await?;
    }
    until_no_placeholder(s).await
}

/// The saver starts in an hour, and a new pod without a limit once that has run for 20 minutes.
fn the_commands_say_when(s: &Sandbox, context: &Context) -> Result<()> {
    let ask = |arguments: &str| -> Result<Value> {
        let output =
            claimant(&context.kubeconfig, &format!("{arguments} -n {} -o json", s.name))?.output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())
    };
    let tens_of_minutes = |outlook: &Value| -> Result<i64> {
        let start: Timestamp =
            text(&outlook["expectedStart"]).parse().with_context(|| outlook.to_string())?;
        Ok((start.as_second() - Timestamp::now().as_second() + 300) / 600)
    };
    assert_eq!(tens_of_minutes(&ask("queue")?["waiting"][0])?, 6);
    assert_eq!(tens_of_minutes(&ask("explain large")?["queue"])?, 6);
    let file = context.kubeconfig.with_file_name("new-pod.json");
    std::fs::write(&file, Value::from(pod("new").template("gpu")).to_string())?;
    let simulated = ask(&format!("simulate --live -f {}", file.display()))?;
    let new = items(&simulated["pods"])
        .iter()
        .find(|pod| pod["source"] == "files")
        .context("no pod of the file")?;
    assert_eq!(tens_of_minutes(&new["queue"])?, 8);
    Ok(())
}

async fn a_young_pod_is_spared_until_it_has_run(s: &Sandbox, context: &Context) -> Result<()> {
    let _claimant = context.preempting().flags(["--min-run-time=1h"]).start().await?;
    let node = s.add_node("a", gpus(1)).await?;
    run_from_now(s, "young", &node, json!({})).await?;
    s.create(pinned(s, "urgent", &node, 1).await?.with(class("urgent"))).await?;
    s.waiting("urgent", "DevicesInUse", &["--min-run-time"]).await?;
    until_evicted(s, &[]).await?;
    s.pods().patch_status("young", json!({"startTime": "2020-01-01T00:00:00Z"})).await?;
    until_evicted(s, &["young"]).await?;
    s.pods().delete("urgent").await?;
    until_no_placeholder(s).await
}
