//! The harness itself: what other tests trust it to see.

use anyhow::Result;
use claimant_e2e::objects::{gpus, pod};
use claimant_e2e::{ControlPlane, OverlapWatcher, Sandbox, Setup, items};
use serde_json::json;

#[tokio::test]
async fn the_stock_components_serve_a_pod_under_watch() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features().audited()).await?;
    let _stock = (plane.controller_manager(&[]).await?, plane.scheduler(json!({})).await?);
    let watcher = OverlapWatcher::start(&plane.api).await?;
    let sandbox = Sandbox::new(&plane.api, "stock").await?;
    sandbox.add_node("a", gpus(1)).await?;
    sandbox.create(pod("p").template("gpu")).await?;
    let pod = sandbox.pods().until("p", "to be bound", |pod| pod["spec"]["nodeName"] == "stock-a").await?;

    assert_eq!(items(&pod["status"]["resourceClaimStatuses"]).len(), 1);
    assert_eq!(watcher.ensure_clean().await?.allocations, 1);
    assert!(plane.writes()?.iter().any(|write| write.resource == "resourceclaims/status"));
    plane.kubeconfig_of("claimant-system", "claimant").await?;
    Ok(())
}
