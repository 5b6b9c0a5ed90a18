//! What the three webhooks let through.

use anyhow::Result;
use claimant_e2e::objects::*;
use claimant_e2e::{Sandbox, Scenario, scenarios};
use serde_json::{Value, json};

use super::{Guarded, admitted, contender, denied};
use crate::stage::*;

pub fn on_any_version() -> Vec<Scenario<Guarded>> {
    scenarios![
        a_device_in_use_is_denied_until_free,
        of_simultaneous_writes_one_wins,
        a_dry_run_holds_nothing,
        an_unknown_pool_is_judged_by_its_claims,
        a_generated_claim_has_one_name,
        a_named_claim_passes_between_nodes,
        a_finished_pod_is_not_reserved_for_again,
    ]
}

pub fn on_1_34() -> Vec<Scenario<Guarded>> {
    scenarios![
        shares_are_added_up,
        a_capacity_has_two_spellings,
        counters_are_added_up,
        a_pool_is_judged_by_what_it_last_had,
        shares_and_partitions_wait_for_their_slice,
        admin_access_is_admitted
    ]
}

async fn a_device_in_use_is_denied_until_free(s: &Sandbox, guarded: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.serve(pod("holder").on(&node).template("gpu")).await?;
    let status = contender(s, "rival", &node, "gpu-0", json!({})).await?;
    denied(s, "rival", status.clone(), "gpu-0").await?;
    let labels = [("webhook", "allocation"), ("verdict", "denied")];
    assert!(guarded.leader().await?.metric("claimant_guard_reviews_total", &labels).await? >= 1.0);

    s.finish("holder").await?;
    admitted(s, "rival", status).await?;
    s.create(pod("late").on(&node).template("gpu")).await?;
    s.waiting("late", "DevicesInUse", &["rival"]).await.map(drop)
}

async fn of_simultaneous_writes_one_wins(s: &Sandbox, _: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let names: Vec<_> = (0..8).map(|index| format!("rival-{index}")).collect();
    s.create_all(names.iter().map(|name| claim(name, [s.request(1)]))).await?;
    barrier(s).await?;
    let volley = async || {
        let writes = futures::future::join_all(names.iter().map(|name| allocate(s, name, &node, &[]))).await;
        let winners = writes.iter().flatten().count();
        anyhow::ensure!(winners > 0, "{writes:?}");
        Ok(winners)
    };
    assert_eq!(s.until("a winner", volley).await?, 1);
    Ok(())
}

async fn a_dry_run_holds_nothing(s: &Sandbox, _: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let status = contender(s, "rehearsal", &node, "gpu-0", json!({})).await?;
    let rehearse = async || s.claims().patch("rehearsal/status?dryRun=All", json!({"status": status})).await;
    s.until("the dry run to be admitted", rehearse).await?;
    s.serve(pod("p").on(&node).template("gpu")).await?;
    // A hold would have had to be fenced before the pod could be served.
    let claim = s.claims().get("rehearsal").await?;
    assert_eq!(claim["metadata"]["annotations"]["claimant/fence"], Value::Null);
    Ok(())
}

async fn an_unknown_pool_is_judged_by_its_claims(s: &Sandbox, _: &Guarded) -> Result<()> {
    admitted(s, "first", contender(s, "first", "unpublished", "gpu-0", json!({})).await?).await?;
    denied(s, "second", contender(s, "second", "unpublished", "gpu-0", json!({})).await?, "gpu-0").await?;
    // So that the overlap watcher can judge it too.
    s.create(slice(&s.driver, "unpublished", gpus(1))).await.map(drop)
}

async fn a_generated_claim_has_one_name(s: &Sandbox, _: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let served = s.serve(pod("p").on(&node).template("gpu")).await?;
    let like_stock = claim("", [s.request(1)]).with(generated_for(&served.pod, "gpu"));
    let refusal =
        s.create(like_stock.with(json!({"metadata": {"generateName": "p-gpu-"}}))).await.unwrap_err();
    assert!(
        format!("{refusal:#}").contains(&format!("{:?} already exists", served.claim_name())),
        "{refusal:#}"
    );

    let unrelated = claim("", [s.request(1)]).with(json!({"metadata": {"generateName": "free-"}}));
    assert_ne!(name_of(&s.create(unrelated.clone()).await?), name_of(&s.create(unrelated).await?));
    Ok(())
}

async fn a_named_claim_passes_between_nodes(s: &Sandbox, _: &Guarded) -> Result<()> {
    let here = s.add_node("here", gpus(1)).await?;
    let there = s.add_node("there", gpus(1)).await?;
    s.create(claim("baton", [s.request(1)])).await?;
    let first = s.serve(pod("first").on(&there).claim("baton")).await?;
    let second = s.create(pod("second").on(&here).claim("baton")).await?;
    s.waiting("second", "ClaimInUse", &["first"]).await?;
    // The stock controller is trying the same.
    denied(s, "baton", json!({"reservedFor": [consumer(&first.pod), consumer(&second)]}), &here).await?;

    s.finish("first").await?;
    assert_eq!(s.served("second").await?.devices(), [format!("{here}/gpu-0")]);
    Ok(())
}

async fn a_finished_pod_is_not_reserved_for_again(s: &Sandbox, _: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.create(claim("shared", [s.request(1)])).await?;
    let done = s.serve(pod("done").on(&node).claim("shared")).await?.pod;
    let live = s.serve(pod("live").on(&node).claim("shared")).await?.pod;
    s.finish("done").await?;
    barrier(s).await?;
    let claim =
        s.claims().until("shared", "to lose a consumer", |claim| consumers(claim) == ["live"]).await?;
    denied(s, "shared", json!({"reservedFor": [consumer(&live), consumer(&done)]}), "finished").await?;
    stays_untouched(s, &claim).await
}

async fn shares_are_added_up(s: &Sandbox, _: &Guarded) -> Result<()> {
    let node = s.add_node("a", vec![shared_nic()]).await?;
    s.create(template("share", [share_of(&s.name, "6G")])).await?;
    s.serve(pod("p").on(&node).template("share")).await?;
    denied(s, "large", contender(s, "large", &node, "nic", share("speed", "4001M")).await?, "speed").await?;
    denied(s, "whole", contender(s, "whole", &node, "nic", json!({})).await?, "nic").await?;
    admitted(s, "exact", contender(s, "exact", &node, "nic", share("speed", "4G")).await?).await
}

fn share(capacity: &str, amount: &str) -> Value {
    json!({"shareID": "11111111-2222-4333-8444-555555555555", "consumedCapacity": {capacity: amount}})
}

async fn a_capacity_has_two_spellings(s: &Sandbox, _: &Guarded) -> Result<()> {
    let node = s.add_node("a", vec![shared_nic()]).await?;
    s.create(template("share", [share_of(&s.name, "6G")])).await?;
    s.serve(pod("p").on(&node).template("share")).await?;
    let qualified = share(&format!("{}/speed", s.driver), "6G");
    denied(s, "large", contender(s, "large", &node, "nic", qualified).await?, "speed").await
}

async fn a_pool_is_judged_by_what_it_last_had(s: &Sandbox, _: &Guarded) -> Result<()> {
    let node = s.add_node("a", vec![]).await?;
    let slice = s.create(partitioned_gpu(&s.driver, &node, vec![shared_nic()])).await?;
    barrier(s).await?;
    admitted(s, "first", contender(s, "first", &node, "nic", share("speed", "7G")).await?).await?;
    admitted(s, "left", contender(s, "left", &node, "left", json!({})).await?).await?;
    s.slices().delete(name_of(&slice)).await?;
    barrier(s).await?;
    denied(s, "large", contender(s, "large", &node, "nic", share("speed", "7G")).await?, "speed").await?;
    denied(s, "whole", contender(s, "whole", &node, "whole", json!({})).await?, "memory").await?;
    admitted(s, "small", contender(s, "small", &node, "nic", share("speed", "3G")).await?).await?;
    admitted(s, "right", contender(s, "right", &node, "right", json!({})).await?).await
}

async fn shares_and_partitions_wait_for_their_slice(s: &Sandbox, _: &Guarded) -> Result<()> {
    let node = s.add_node("a", vec![]).await?;
    let shared = contender(s, "share", &node, "nic", share("speed", "7G")).await?;
    denied(s, "share", shared.clone(), "not all published").await?;
    admitted(s, "left", contender(s, "left", &node, "left", json!({})).await?).await?;
    let right = contender(s, "right", &node, "right", json!({})).await?;
    denied(s, "right", right.clone(), "not all published").await?;
    s.create(partitioned_gpu(&s.driver, &node, vec![shared_nic()])).await?;
    admitted(s, "share", shared).await?;
    admitted(s, "right", right).await
}

async fn counters_are_added_up(s: &Sandbox, _: &Guarded) -> Result<()> {
    let node = s.add_node("a", vec![]).await?;
    s.create(partitioned_gpu(&s.driver, &node, vec![])).await?;
    barrier(s).await?;
    admitted(s, "left", contender(s, "left", &node, "left", json!({})).await?).await?;
    denied(s, "large", contender(s, "large", &node, "whole", json!({})).await?, "memory").await?;
    admitted(s, "right", contender(s, "right", &node, "right", json!({})).await?).await
}

async fn admin_access_is_admitted(s: &Sandbox, _: &Guarded) -> Result<()> {
    let labels = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    s.collection("v1", "namespaces").patch(&s.name, labels).await?;
    let node = s.add_node("a", gpus(1)).await?;
    s.serve(pod("holder").on(&node).template("gpu")).await?;
    admitted(s, "monitor", contender(s, "monitor", &node, "gpu-0", json!({"adminAccess": true})).await?).await
}
