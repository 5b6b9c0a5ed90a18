//! The API changes under a running claimant.

use anyhow::Result;
use claimant_e2e::objects::{gpus, pod};
use claimant_e2e::{ControlPlane, Launch, Release, Sandbox, Setup};

use crate::operation::until_named;

#[tokio::test]
async fn from_no_dra_to_v1alpha3_to_v1beta1() -> Result<()> {
    let plane =
        ControlPlane::start(Setup { dra_version: None, gates: Vec::new(), ..Setup::of(Release::V1_31) })
            .await?;
    let claimant = Launch::solo(&plane).await?.spawn()?;
    assert_eq!(
        until_named(&plane.api, &claimant, &["resource.k8s.io", "DynamicResourceAllocation"]).await?,
        503
    );
    assert_eq!(claimant.get("/healthz").await?.status, 200);

    plane.restart_as(Setup::of(Release::V1_31)).await?;
    claimant.until_ready().await?;
    let s = Sandbox::new(&plane.api, "enabled").await?;
    s.serve(pod("p").on(&s.add_node("a", gpus(1)).await?).template("gpu")).await?;
    upgrade(&plane, Setup::of(Release::V1_32)).await?;
    claimant.stop().await
}

#[tokio::test]
async fn from_v1beta1_to_v1() -> Result<()> {
    let plane =
        ControlPlane::start(Setup { dra_version: Some("v1beta1"), ..Setup::of(Release::V1_33) }).await?;
    let claimant = Launch::solo(&plane).await?.start().await?;
    upgrade(&plane, Setup::of(Release::V1_34)).await?;
    claimant.stop().await
}

async fn upgrade(plane: &ControlPlane, to: Setup) -> Result<()> {
    let s = Sandbox::new(&plane.api, "upgrade").await?;
    let node = s.add_node("a", gpus(2)).await?;
    let old = s.serve(pod("old").on(&node).template("gpu")).await?;

    plane.restart_as(to).await?;
    s.create(pod("new").on(&node).template("gpu")).await?;
    assert_ne!(s.served("new").await?.devices(), old.devices());
    let kept = s.served("old").await?;
    assert_eq!((kept.claim_name(), kept.devices()), (old.claim_name(), old.devices()));
    s.create(pod("third").on(&node).template("gpu")).await?;
    s.waiting("third", "DevicesInUse", &[old.claim_name()]).await?;
    s.finish("old").await?;
    assert_eq!(s.served("third").await?.devices(), old.devices());
    Ok(())
}
