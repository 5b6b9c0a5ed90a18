//! Ways to stop and uninstall claimant, none of which may leave the guard armed.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::process::{Signal, run};
use claimant_e2e::*;
use serde_json::{Value, json};

use super::{Single, active_webhooks, installed, is_guarded, others_can_allocate};

#[tokio::test]
async fn leaves_nothing_armed() -> Result<()> {
    // As on OpenShift.
    let api_server_flags = vec!["--enable-admission-plugins=OwnerReferencesPermissionEnforcement".into()];
    let plane = installed(Setup { api_server_flags, ..Setup::of(Release::V1_34) }).await?;
    let _stock = plane
        .controller_manager(&["--controllers=namespace-controller,garbage-collector-controller"])
        .await?;
    let scenarios = scenarios![
        owner_references_are_policed,
        stopping_both_replicas,
        switching_to_no_webhooks,
        deleting_the_namespace,
        deleting_the_namespace_after_a_crash,
    ];
    run_in_turn(&plane.api, &plane, scenarios).await
}

async fn ensure_disarmed(s: &Sandbox) -> Result<()> {
    let active = active_webhooks(s).await?;
    ensure!(active.is_empty(), "these have rules: {active:?}");
    Ok(())
}

async fn owner_references_are_policed(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::of(Launch::new(plane).await?).await?;
    single.start(s).await?.stop().await?;
    // Release 0.1.0 left this, and Argo CD prunes nothing that has an owner.
    let uid = s.collection("v1", "namespaces").get(SYSTEM_NAMESPACE).await?["metadata"]["uid"].take();
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": SYSTEM_NAMESPACE, "uid": uid});
    let both = [s.validating_webhooks(), s.mutating_webhooks()];
    for configurations in &both {
        configurations.patch("claimant", json!({"metadata": {"ownerReferences": [owner]}})).await?;
    }
    let claimant = single.start(s).await?;
    for configurations in &both {
        configurations
            .until("claimant", "to have no owner", |now| now["metadata"]["ownerReferences"].is_null())
            .await?;
    }
    claimant.stop().await
}

async fn stopping_both_replicas(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let mut replicas = Replicas::start(s, [Launch::new(plane).await?, Launch::new(plane).await?]).await?;
    replicas.each[replicas.leader().await?].process.stop().await?;
    ensure!(active_webhooks(s).await?.contains(&"allocation.guard.claimant".into()), "it had a successor");
    is_guarded(s, "one-left").await?;

    replicas.revive()?;
    for replica in &replicas.each {
        replica.process.until_ready().await?;
    }
    replicas.each.iter().try_for_each(|replica| replica.process.signal(Signal::TERM))?;
    for replica in &replicas.each {
        ensure!(replica.process.until_exit().await?.success());
    }
    ensure_disarmed(s).await?;
    others_can_allocate(s, "none-left").await
}

async fn switching_to_no_webhooks(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::of(Launch::new(plane).await?).await?;
    let guarded = single.start(s).await?;
    let unguarded = Launch::new(plane).await?.flags(["--node-selector=claimant/serve=true"]).start().await?;
    guarded.stop().await?;
    s.until("the guard to be disarmed", async || ensure_disarmed(s).await).await?;
    others_can_allocate(s, "other").await?;
    unguarded.stop().await
}

async fn delete_the_namespace(s: &Sandbox) -> Result<()> {
    let namespaces = s.collection("v1", "namespaces");
    namespaces.delete_with(SYSTEM_NAMESPACE, Value::Null).await?;
    namespaces.until_gone(SYSTEM_NAMESPACE).await
}

fn install_again(plane: &ControlPlane) -> Result<()> {
    let mut kubectl = plane.kubectl()?;
    kubectl.current_dir(repository("manifests/base"));
    kubectl.args(["apply", "--filename=namespace.yaml,rbac.yaml,guard.yaml"]);
    run(kubectl).map(drop)
}

async fn deleting_the_namespace(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::of(Launch::new(plane).await?).await?;
    let _claimant = single.start(s).await?;
    delete_the_namespace(s).await?;
    s.validating_webhooks().until_gone("claimant").await?;
    s.mutating_webhooks().until_gone("claimant").await?;
    install_again(plane)
}

async fn deleting_the_namespace_after_a_crash(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let single = Single::of(Launch::new(plane).await?).await?;
    single.start(s).await?.kill();
    let node = s.add_node("a", gpus(1)).await?;
    s.create(claim("blocked", [s.request(1)])).await?;
    ensure!(crate::stage::allocate(s, "blocked", &node, &[]).await.is_err(), "the guard was not armed");
    delete_the_namespace(s).await?;
    others_can_allocate(s, "other").await
}
