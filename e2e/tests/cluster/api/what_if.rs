//! `fit` with `without` and `preempt`.

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, gpus, object, pod};
use claimant_e2e::{Launch, Sandbox, Setup, items, text};
use serde_json::{Value, json};

use super::{Client, control_plane};

fn draft(s: &Sandbox, priority: i32) -> Value {
    pod("urgent")
        .template("gpu")
        .with(json!({"metadata": {"namespace": s.name}, "spec": {"priority": priority}}))
}

#[tokio::test]
async fn fit_says_whose_eviction_would_help() -> Result<()> {
    let plane = control_plane(Setup::all_features()).await?;
    let s = &Sandbox::new(&plane.api, "what-if").await?;
    let node = s.add_node("a", gpus(2)).await?;
    s.create(object("scheduling.k8s.io/v1", "PriorityClass", "middle").with(json!({"value": 5}))).await?;
    let (launch, client) = Client::of(Launch::solo(&plane).await?)?;
    let claimant = launch.start().await?;
    let low = pod("low").on(&node).template("gpu").with(json!({"metadata": {"labels": {"app": "low"}}}));
    s.serve(low).await?;
    s.serve(pod("middle").on(&node).template("gpu").with(json!({"spec": {"priorityClassName": "middle"}})))
        .await?;

    let preempt = async |priority| client.fit(json!({"pods": [draft(s, priority)], "preempt": true})).await;
    let until_victim = async |name: &str| {
        let uid = s.pods().get(name).await?["metadata"]["uid"].clone();
        let expected = json!([{"namespace": s.name, "name": name, "uid": uid, "node": node}]);
        let probe = async || {
            let answer = preempt(10).await?;
            ensure!(answer["victims"] == expected && answer["pods"][0]["node"] == node, "{answer}");
            Ok(answer)
        };
        s.until(&format!("{name} to be the victim"), probe).await
    };
    let answer = until_victim("low").await?;
    ensure!(answer["fits"] == true && answer["message"].is_null(), "{answer}");
    assert_eq!(client.fit(json!({"pods": [draft(s, 10)]})).await?["fits"], false);
    assert_eq!(client.fit(json!({"pods": [draft(s, 0)], "without": answer["victims"]})).await?["fits"], true);
    assert_eq!(
        client.fit(json!({"pods": [draft(s, 0)], "without": [{"name": "absent"}]})).await?["fits"],
        false
    );
    let answer = preempt(0).await?;
    ensure!(
        answer["reason"] == "DevicesInUse" && text(&answer["message"]).contains("lower priority"),
        "{answer}"
    );

    // A budget protects no pod that is Pending.
    let running = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    s.pods().patch_status("low", running).await?;
    // No controller has seen this budget, so it allows nothing until its status is written.
    let spec = json!({"maxUnavailable": 1, "selector": {"matchLabels": {"app": "low"}}});
    s.create(object("policy/v1", "PodDisruptionBudget", "low").with(json!({"spec": spec}))).await?;
    until_victim("middle").await?;
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 1});
    s.collection("policy/v1", "poddisruptionbudgets").patch_status("low", status).await?;
    until_victim("low").await?;

    claimant.stop().await?;
    let roles = plane.api.collection("rbac.authorization.k8s.io/v1", "clusterroles");
    let role = roles.get("claimant-scheduler-api").await?;
    let rules: Value =
        items(&role["rules"]).iter().filter(|rule| rule["apiGroups"][0] != "policy").cloned().collect();
    roles.patch("claimant-scheduler-api", json!({"rules": rules})).await?;
    let _claimant = launch.start().await?;
    let answer = until_victim("low").await?;
    ensure!(text(&answer["message"]).contains("PodDisruptionBudgets were not checked"), "{answer}");
    ensure!(s.pods().list().await?.iter().all(|pod| pod["metadata"]["deletionTimestamp"].is_null()));
    Ok(())
}
