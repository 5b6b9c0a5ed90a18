//! Bad input: the pod says what is wrong, delays nobody, and recovers once that is mended.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::{Sandbox, Scenario, scenarios};
use serde_json::json;

use super::Job;
use crate::stage::*;

pub fn all() -> Vec<Scenario<Job>> {
    scenarios![
        a_missing_template,
        a_missing_class,
        a_missing_claim,
        a_missing_node,
        a_failing_selector,
        a_claim_being_deleted,
        a_quota_that_refuses_the_claim,
    ]
}

/// Pod `p` waits as given, while a bystander on its node is served.
async fn waits(s: &Sandbox, node: &str, reason: &str, words: &[&str]) -> Result<()> {
    s.waiting("p", reason, words).await?;
    s.serve(pod("bystander").on(node).template("gpu")).await.map(drop)
}

/// Pod `p` is served, and ends up with one claim for its template.
async fn recovers(s: &Sandbox) -> Result<()> {
    let recovered = async || {
        s.served("p").await?;
        let claims = claims_of(s, "p").await?;
        ensure!(claims.len() == 1, "{claims:?}");
        Ok(())
    };
    s.until("p to recover", recovered).await
}

async fn a_missing_template(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(pod("p").on(&node).template("late")).await?;
    waits(s, &node, "TemplateNotFound", &["late"]).await?;
    s.create(template("late", [s.request(1)])).await?;
    recovers(s).await
}

async fn a_missing_class(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let late = format!("{}-late", s.name);
    s.create(template("other", [request("gpu", &late, 1)])).await?;
    s.create(pod("p").on(&node).template("other")).await?;
    waits(s, &node, "DeviceClassNotFound", &[&late]).await?;
    s.create(class(&late, &s.driver)).await?;
    recovers(s).await
}

async fn a_missing_claim(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(pod("p").on(&node).claim("late")).await?;
    waits(s, &node, "ClaimNotFound", &["late"]).await?;
    s.create(claim("late", [s.request(1)])).await?;
    s.served("p").await.map(drop)
}

async fn a_missing_node(s: &Sandbox, _: &Job) -> Result<()> {
    let late = format!("{}-late", s.name);
    s.create(pod("p").on(&late).template("gpu")).await?;
    waits(s, &s.add_node("a", gpus(1)).await?, "NodeNotFound", &[&late]).await?;
    s.add_node("late", gpus(1)).await?;
    recovers(s).await
}

async fn a_failing_selector(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(template("picky", [s.request_where("colour == 'red'")])).await?;
    s.create(pod("p").on(&node).template("picky")).await?;
    waits(s, &node, "SelectorError", &["colour", "/gpu-"]).await?;

    let red = gpus(2).into_iter().map(|gpu| gpu.with(json!({"attributes": {"colour": {"string": "red"}}})));
    let newer = json!({"metadata": {"name": format!("{node}-newer")}, "spec": {"pool": {"generation": 2}}});
    s.create(slice(&s.driver, &node, red.collect()).with(newer)).await?;
    recovers(s).await
}

async fn a_claim_being_deleted(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let going = claim("going", [s.request(1)]);
    s.create(going.clone().with(json!({"metadata": {"finalizers": ["example.com/slow"]}}))).await?;
    s.claims().delete("going").await?;
    s.create(pod("p").on(&node).claim("going")).await?;
    waits(s, &node, "ClaimDeleting", &["going"]).await?;
    s.claims().patch("going", json!({"metadata": {"finalizers": null}})).await?;
    s.create(going).await?;
    s.served("p").await.map(drop)
}

async fn a_quota_that_refuses_the_claim(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(claim("earlier", [s.request(1)])).await?;
    let quotas = s.collection("v1", "resourcequotas");
    let none = json!({"count/resourceclaims.resource.k8s.io": "0"});
    s.create(object("v1", "ResourceQuota", "no-claims").with(json!({"spec": {"hard": none}}))).await?;
    // The quota controller, which would write this, does not run.
    quotas.patch_status("no-claims", json!({"hard": none, "used": none})).await?;
    let in_force = async || {
        let refusal = s.create(claim(&format!("probe-{}", fastrand::u32(..)), [])).await.err();
        ensure!(format!("{refusal:?}").contains("exceeded quota"), "{refusal:?}");
        Ok(())
    };
    s.until("the quota", in_force).await?;

    s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "ClaimCreationFailed", &["no-claims"]).await?;
    s.event("p", "FailedResourceClaimCreation").await?;
    s.serve(pod("bystander").on(&node).claim("earlier")).await?;
    quotas.delete("no-claims").await?;
    recovers(s).await
}
