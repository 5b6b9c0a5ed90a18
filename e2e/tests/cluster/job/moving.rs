//! Claims that are allocated for another node than their pod's.
//!
//! The stock controller reserves such a claim for any pod that names it. Without the guard nothing
//! stops that, and the pod must then be told to go.

use anyhow::Result;
use claimant_e2e::objects::*;
use claimant_e2e::{Sandbox, Scenario, condition, scenarios};
use serde_json::Value;

use super::Job;
use crate::stage::*;

pub fn all() -> Vec<Scenario<Job>> {
    scenarios![
        an_unreserved_claim_moves,
        a_reserved_claim_moves_while_another_is_unallocated,
        a_claim_that_may_be_prepared_stays,
        a_claim_with_another_consumer_stays,
        a_claim_without_the_finalizer_stays,
        two_nodes_do_not_fight_over_a_claim,
    ]
}

async fn two_nodes(s: &Sandbox) -> Result<(String, String)> {
    Ok((s.add_node("here", gpus(2)).await?, s.add_node("there", gpus(2)).await?))
}

/// The pod has the claim on its own node, unless the stock controller reserved it first.
async fn ends_up_on(s: &Sandbox, job: &Job, name: &str, node: &str) -> Result<()> {
    let is_lost = |pod: &Value| job.stock && condition(pod)["reason"] == "WrongNode";
    let pod = s
        .pods()
        .until(name, "to have its answer", |pod| condition(pod)["status"] == "True" || is_lost(pod))
        .await?;
    if is_lost(&pod) {
        s.waiting(name, "WrongNode", &["re-created"]).await?;
    } else {
        assert_eq!(pool_of(&s.served(name).await?.claims[0]), node);
    }
    Ok(())
}

async fn an_unreserved_claim_moves(s: &Sandbox, job: &Job) -> Result<()> {
    let (here, there) = two_nodes(s).await?;
    allocated_claim(s, "far", &there, &[]).await?;
    s.create(pod("p").on(&here).claim("far")).await?;
    ends_up_on(s, job, "p", &here).await
}

async fn a_reserved_claim_moves_while_another_is_unallocated(s: &Sandbox, _: &Job) -> Result<()> {
    let here = s.add_node("here", vec![]).await?;
    let there = s.add_node("there", gpus(1)).await?;
    s.create(claim("near", [s.request(1)])).await?;
    let pod = s.create(pod("p").on(&here).claim("far").claim("near")).await?;
    allocated_claim(s, "far", &there, &[consumer(&pod)]).await?;
    s.claims().until("far", "to be released", |claim| !is_allocated(claim)).await?;
    s.create(slice(&s.driver, &here, gpus(2))).await?;
    assert!(s.served("p").await?.claims.iter().all(|claim| pool_of(claim) == here));
    Ok(())
}

async fn a_claim_that_may_be_prepared_stays(s: &Sandbox, _: &Job) -> Result<()> {
    let here = s.add_node("here", vec![]).await?;
    let there = s.add_node("there", gpus(1)).await?;
    let same_name = pod("p").on(&here).claim("far");
    let reserved =
        allocated_claim(s, "far", &there, &[consumer(&s.create(same_name.clone()).await?)]).await?;
    s.create(slice(&s.driver, &here, gpus(1))).await?;
    s.waiting("p", "WrongNode", &["far", &there, "re-created"]).await?;
    stays_untouched(s, &reserved).await?;

    s.pods().delete("p").await?;
    s.claims().until("far", "to be released", is_released).await?;
    assert_eq!(pool_of(&s.serve(same_name).await?.claims[0]), here);
    Ok(())
}

async fn a_claim_with_another_consumer_stays(s: &Sandbox, job: &Job) -> Result<()> {
    let (here, there) = two_nodes(s).await?;
    s.create(claim("far", [s.request(1)])).await?;
    let holder = s.serve(pod("holder").on(&there).claim("far")).await?;
    s.create(pod("p").on(&here).claim("far")).await?;
    if job.stock {
        s.waiting("p", "WrongNode", &["re-created"]).await?;
        assert_eq!(s.served("holder").await?.devices(), holder.devices());
        return Ok(());
    }
    s.waiting("p", "ClaimInUse", &["far", &there, "holder"]).await?;
    stays_untouched(s, &holder.claims[0]).await?;
    s.finish("holder").await?;
    ends_up_on(s, job, "p", &here).await
}

async fn a_claim_without_the_finalizer_stays(s: &Sandbox, job: &Job) -> Result<()> {
    let (here, there) = two_nodes(s).await?;
    foreign_claim(s, "far", &there, &[]).await?;
    s.create(pod("p").on(&here).claim("far")).await?;
    s.waiting("p", "WrongNode", &[&there, if job.stock { "re-created" } else { FINALIZER }]).await?;
    barrier(s).await?;
    assert_eq!(pool_of(&s.claims().get("far").await?), there);
    Ok(())
}

async fn two_nodes_do_not_fight_over_a_claim(s: &Sandbox, job: &Job) -> Result<()> {
    let (here, there) = two_nodes(s).await?;
    s.create_all([pod("one").on(&here).claim("prize"), pod("two").on(&there).claim("prize")]).await?;
    s.create(claim("prize", [s.request(1)])).await?;
    let reason = if job.stock { "WrongNode" } else { "ClaimInUse" };
    let has = |pods: &[Value], reason: &str| pods.iter().any(|pod| condition(pod)["reason"] == reason);
    s.pods().until_all("a winner and a loser", |pods| has(pods, "Allocated") && has(pods, reason)).await?;
    barrier(s).await?;
    let writes = job.writes(s, "prize")?;
    assert_eq!(
        writes.iter().filter(|write| *write == "patch resourceclaims/status 200").count(),
        1,
        "{writes:?}"
    );
    Ok(())
}
