//! Bad input on the webhook port: reviews that no API server sent.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::{Endpoint, Sandbox, Scenario, scenarios};
use http::Method;
use serde_json::{Value, json};

use super::{Guarded, contender, denied};
use crate::stage::*;

const PATHS: [&str; 3] = ["/guard/allocation", "/guard/reservation", "/guard/name"];

pub fn all() -> Vec<Scenario<Guarded>> {
    scenarios![
        a_write_that_never_lands_is_fenced,
        a_review_without_the_secret_gets_no_hold,
        a_review_cannot_free_a_device,
        a_claim_that_keeps_holding_is_backed_off_from,
        malformed_and_oversized_reviews_are_refused,
    ]
}

/// A review of the claim going from `old` to `status`.
pub fn review_of(old: &Value, status: &Value) -> Value {
    let mut new = old.clone();
    new["status"] = status.clone();
    let request = json!({
        "uid": "705ab4f5-6393-11e8-b7cc-42010a800002",
        "kind": {"group": "resource.k8s.io", "version": "v1", "kind": "ResourceClaim"},
        "resource": {"group": "resource.k8s.io", "version": "v1", "resource": "resourceclaims"},
        "subResource": "status", "operation": "UPDATE", "userInfo": {"username": "someone"}, "dryRun": false,
        "namespace": old["metadata"]["namespace"], "name": name_of(old), "object": new, "oldObject": old,
    });
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request})
}

/// Asks as one who knows the secret. Nothing is written.
async fn review(guarded: &Guarded, replica: usize, old: &Value, status: &Value) -> Result<bool> {
    let path = guarded.plane.api.guard_path().await?;
    is_admitted(&guarded.replicas.guard(replica).await?, &path, &review_of(old, status)).await
}

pub async fn is_admitted(guard: &Endpoint, path: &str, body: &Value) -> Result<bool> {
    let reply = guard.post(path, body).await?.json()?;
    ensure!(reply["response"]["uid"] == body["request"]["uid"], "{reply}");
    Ok(reply["response"]["allowed"] == true)
}

/// Repeats the review until it is admitted, and returns the claim as it was reviewed.
async fn hold(s: &Sandbox, guarded: &Guarded, name: &str, status: &Value) -> Result<Value> {
    let admitted = async || {
        let claim = s.claims().get(name).await?;
        ensure!(review(guarded, 0, &claim, status).await?, "it is denied");
        Ok(claim)
    };
    s.until("the review to be admitted", admitted).await
}

async fn until_fenced(s: &Sandbox, claim: &Value) -> Result<Value> {
    let is_fenced = |now: &Value| {
        now["metadata"]["annotations"]["claimant/fence"] == claim["metadata"]["resourceVersion"]
    };
    s.claims().until(name_of(claim), "to be fenced", is_fenced).await
}

async fn a_write_that_never_lands_is_fenced(s: &Sandbox, guarded: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let status = contender(s, "phantom", &node, "gpu-0", json!({})).await?;
    let reviewed = hold(s, guarded, "phantom", &status).await?;
    let served = s.serve(pod("p").on(&node).template("gpu")).await?;

    let fenced = until_fenced(s, &reviewed).await?;
    let version = |object: &Value| claimant_e2e::text(&object["metadata"]["resourceVersion"]).parse::<u64>();
    assert!(version(&fenced)? < version(&served.claims[0])?, "the device was given away under an open hold");
    assert!(!is_allocated(&fenced));
    Ok(())
}

async fn a_review_without_the_secret_gets_no_hold(s: &Sandbox, guarded: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let status = contender(s, "forged", &node, "gpu-0", json!({})).await?;
    barrier(s).await?;
    let claim = s.claims().get("forged").await?;
    let guessed = format!("{}/{}", PATHS[0], "0".repeat(32));
    for replica in [0, 1] {
        for path in [PATHS[0], &guessed] {
            let guard = guarded.replicas.guard(replica).await?;
            ensure!(!is_admitted(&guard, path, &review_of(&claim, &status)).await?, "admitted at {path}");
        }
    }
    s.serve(pod("p").on(&node).template("gpu")).await?;
    ensure!(s.claims().get("forged").await? == claim, "a hold had to be fenced");
    Ok(())
}

async fn a_review_cannot_free_a_device(s: &Sandbox, guarded: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(claim("held", [s.request_where("index == 0")])).await?;
    let held = s.serve(pod("holder").on(&node).claim("held")).await?.claims.remove(0);
    // It is told that the claim is being released, and that it was never allocated and gets the other device.
    let mut blank = held.clone();
    blank["status"] = json!({});
    for replica in [0, 1] {
        review(guarded, replica, &held, &json!({})).await?;
        review(guarded, replica, &blank, &json!({"allocation": allocation(&s.driver, &node, "gpu-1")}))
            .await?;
    }
    denied(s, "rival", contender(s, "rival", &node, "gpu-0", json!({})).await?, "gpu-0").await?;
    stays_untouched(s, &held).await
}

async fn a_claim_that_keeps_holding_is_backed_off_from(s: &Sandbox, guarded: &Guarded) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let status = contender(s, "pest", &node, "gpu-0", json!({})).await?;
    let mut claim = hold(s, guarded, "pest", &status).await?;
    // The back-off grows, so however slow this machine is, a review soon falls into it.
    for _ in 0..8 {
        claim = until_fenced(s, &claim).await?;
        if !review(guarded, 0, &claim, &status).await? {
            s.serve(pod("p").on(&node).template("gpu")).await?;
            return Ok(());
        }
    }
    anyhow::bail!("the claim could hold the device again and again")
}

async fn malformed_and_oversized_reviews_are_refused(_: &Sandbox, guarded: &Guarded) -> Result<()> {
    let nested = "[".repeat(100_000);
    let malformed = ["", "{", "null", "{}", r#"{"request": {"uid": 7}}"#, &nested];
    for (replica, path) in [0, 1].into_iter().flat_map(|replica| PATHS.map(|path| (replica, path))) {
        let guard = guarded.replicas.guard(replica).await?;
        for body in malformed {
            let reply = guard.send(Method::POST, path, "application/json", body.into()).await?;
            ensure!((400..500).contains(&reply.status), "{path} answered {body:.40} with {reply:?}");
        }
        // The refusal can come so early that the upload breaks before it is read.
        let oversized = guard.send(Method::POST, path, "application/json", vec![b' '; 16 << 20]).await;
        ensure!(oversized.as_ref().map_or(true, |reply| reply.status == 413), "{path}: {oversized:?}");
    }
    guarded.replicas.each.iter().try_for_each(|replica| replica.process.ensure_running())
}
