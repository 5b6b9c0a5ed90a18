//! Platforms and policy tools that edit the webhook configuration.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::*;
use serde_json::{Value, json};

use super::{Single, is_guarded, others_can_allocate};

fn exempting(s: &Sandbox) -> Value {
    let others = json!({"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [s.name]});
    json!({"namespaceSelector": {"matchExpressions": [others]}})
}

/// Sets these fields of the allocation webhook, and returns its generation then.
async fn set(s: &Sandbox, fields: &Value) -> Result<Value> {
    let edit = async || {
        let mut configuration = s.validating_webhooks().get("claimant").await?;
        for (field, value) in fields.as_object().into_iter().flatten() {
            configuration["webhooks"][0][field] = value.clone();
        }
        Ok(s.validating_webhooks().patch("claimant", configuration).await?["metadata"]["generation"].take())
    };
    s.until("the edit", edit).await
}

pub async fn whatever_narrows_the_webhook_is_mended(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::solo(plane, &[]).await?;
    let claimant = single.start(s).await?;
    let narrowings = [
        exempting(s),
        json!({"objectSelector": {"matchLabels": {"guarded": "yes"}}}),
        json!({"matchConditions": [{"name": "never", "expression": "false"}], "matchPolicy": "Exact", "failurePolicy": "Ignore"}),
    ];
    let good = s.validating_webhooks().get("claimant").await?["webhooks"][0].take();
    for (index, fields) in narrowings.iter().enumerate() {
        set(s, fields).await?;
        let is_mended = |now: &Value| {
            fields
                .as_object()
                .into_iter()
                .flatten()
                .all(|(field, _)| now["webhooks"][0][field] == good[field])
        };
        s.validating_webhooks().until("claimant", "to be mended", is_mended).await?;
        is_guarded(s, &format!("p{index}")).await?;
    }
    claimant.stop().await
}

pub async fn a_selector_that_keeps_coming_back_is_named(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::solo(plane, &[]).await?;
    let claimant = single.start(s).await?;
    let platform = async || {
        set(s, &exempting(s)).await?;
        let page = claimant.get("/readyz").await?;
        ensure!(page.body.contains("keeps narrowing"), "{page:?}");
        Ok(())
    };
    s.until("claimant to give way", platform).await?;
    claimant.until_gauge("claimant_guard_armed", 0).await?;
    let generation = set(s, &exempting(s)).await?;
    s.create(pod("p").on(&s.add_node("a", gpus(1)).await?).template("gpu")).await?;
    s.waiting("p", "GuardMissing", &["namespaceSelector", "NotIn", &s.name]).await?;
    assert_eq!(claimant.metric("claimant_guard_in_force", &[]).await?, 0.0);
    others_can_allocate(s, "other").await?;
    // It would have looked twice by now.
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    assert_eq!(
        s.validating_webhooks().get("claimant").await?["metadata"]["generation"],
        generation,
        "it still fights"
    );

    set(s, &json!({"namespaceSelector": {}})).await?;
    s.served("p").await?;
    claimant.stop().await
}
