//! The controller learns what the cluster's pods ask for, and chooses a pinned pod's devices by it.

use anyhow::Result;
use claimant_e2e::objects::{gpus, pod, template};
use claimant_e2e::{ControlPlane, Launch, Release, Sandbox, Setup};

#[tokio::test]
async fn a_pinned_pod_leaves_the_device_that_others_ask_for() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    let launch = Launch::solo(&plane).await?;
    let claimant = launch.start().await?;
    let s = Sandbox::new(&plane.api, "mix").await?;
    let plain_pod_on = async |name: &str| {
        let node = s.add_node(name, gpus(2)).await?;
        let served = s.serve(pod(name).on(&node).template("gpu")).await?;
        anyhow::Ok(served.results()[0]["device"].clone())
    };
    assert_eq!(plain_pod_on("before").await?, "gpu-0");

    s.create(template("first", [s.request_where("index == 0")])).await?;
    s.serve(pod("particular").on(&s.add_node("other", gpus(1)).await?).template("first")).await?;
    assert_eq!(plain_pod_on("after").await?, "gpu-1");

    claimant.stop().await?;
    let _restarted = launch.start().await?;
    assert_eq!(plain_pod_on("restarted").await?, "gpu-1");
    Ok(())
}
