//! Other ways to run: without the guard, with a supplied certificate, and with nothing installed.

use anyhow::Result;
use claimant_e2e::objects::*;
use claimant_e2e::process::free_port;
use claimant_e2e::*;
use serde_json::json;

use super::{contender, is_guarded};
use crate::stage::*;

#[tokio::test]
async fn each_works() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let scenarios = scenarios![
        overlaps_are_reported_without_the_guard,
        a_missing_configuration_stops_allocation,
        nothing_is_installed,
        a_supplied_certificate
    ];
    run_in_turn(&plane.api, &plane, scenarios).await
}

async fn overlaps_are_reported_without_the_guard(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let claimant = Launch::solo(plane).await?.start().await?;
    let node = s.add_node("a", vec![]).await?;
    s.create(partitioned_gpu(&s.driver, &node, gpus(1).into_iter().chain([shared_nic()]).collect())).await?;
    let share =
        json!({"shareID": "11111111-2222-4333-8444-555555555555", "consumedCapacity": {"speed": "6G"}});
    let clashes = [
        (s.request_where("?index.hasValue()"), "gpu-0", json!({})),
        (share_of(&s.name, "6G"), "nic", share),
        (s.request_where("?profile.orValue('') == 'half'"), "whole", json!({})),
    ];
    for (request, device, extra) in clashes {
        let ours = format!("ours-{device}");
        let theirs = format!("theirs-{device}");
        s.create(claim(&ours, [request])).await?;
        let served = s.serve(pod(&ours).on(&node).claim(&ours)).await?;
        s.claims().patch_status(&theirs, contender(s, &theirs, &node, device, extra).await?).await?;
        claimant.until_metric("claimant_overlaps", &[], |overlaps| overlaps == 1.0).await?;
        for name in [&ours, &theirs] {
            assert_eq!(s.event(name, "DeviceOverlap").await?["type"], "Warning");
        }
        stays_untouched(s, &served.claims[0]).await?;
        s.claims().delete(&theirs).await?;
        claimant.until_metric("claimant_overlaps", &[], |overlaps| overlaps == 0.0).await?;
    }
    Ok(())
}

/// As in a cluster, where claimant is reached through its Service and may not create the configuration.
async fn a_missing_configuration_stops_allocation(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let listen = format!("--guard-listen=127.0.0.1:{}", free_port()?);
    let _claimant = Launch::solo(plane).await?.flags([listen]).start().await?;
    s.create(pod("p").on(&s.add_node("a", gpus(1)).await?).template("gpu")).await?;
    s.waiting("p", "GuardMissing", &["ValidatingWebhookConfiguration", "restore"]).await?;
    assert!(!s.claims().list().await?.iter().any(is_allocated));
    Ok(())
}

/// An administrator runs it from outside, in the namespace of their context.
async fn nothing_is_installed(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let port = free_port()?;
    let claimant = Launch::with_kubeconfig(plane, plane.kubeconfig())?.guard(port, port).start().await?;
    let webhooks = s.validating_webhooks().get("claimant").await?["webhooks"].take();
    assert!(!items(&webhooks[0]["rules"]).is_empty(), "ready before it is registered: {webhooks}");
    assert_eq!(
        (&webhooks[0]["failurePolicy"], &webhooks[1]["failurePolicy"]),
        (&json!("Fail"), &json!("Ignore"))
    );
    is_guarded(s, "p").await?;
    let home = s.namespaced("default");
    home.collection("v1", "secrets").get("claimant-ca").await?;
    home.collection("coordination.k8s.io/v1", "leases").get("claimant").await?;
    claimant.stop().await
}

async fn a_supplied_certificate(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    if s.validating_webhooks().find("claimant").await?.is_none() {
        plane.install_guard().await?;
    }
    let port = free_port()?;
    let folder = plane.path("supplied");
    let authority = Authority::new()?;
    authority.issue_into("first", &folder)?;
    let launch = Launch::new(plane).await?.guard(port, port);
    let _claimant = launch.flags([format!("--guard-cert-dir={}", folder.display())]).start().await?;
    is_guarded(s, "before").await?;

    let successor = Authority::new()?;
    successor.issue_into("second", &folder)?;
    let trusting_only_the_new = Endpoint::tls(port, &successor.pem(), None)?;
    s.until("the new certificate", async || trusting_only_the_new.get("/").await).await?;
    is_guarded(s, "after").await
}
