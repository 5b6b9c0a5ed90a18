//! Scenarios that start claimant themselves: crashes at every step, and the flags that end a wait.

use anyhow::Result;
use claimant_e2e::objects::{With, gpus, pod};
use claimant_e2e::{Killer, Launch, OptIn, Sandbox, Scenario, is_gated, scenarios};

use super::{
    ABSENT, BLIND, STOCK, add_to_rack, allocated, gpu_pod, in_one_rack, narrowing, placed, rack_of, running,
};

pub fn scenarios() -> Vec<Scenario<Launch>> {
    scenarios![no_kill_loses_a_pod_or_a_device, the_flags_end_a_wait]
}

async fn no_kill_loses_a_pod_or_a_device(s: &Sandbox, launch: &Launch) -> Result<()> {
    let launch = launch.clone().flags(["--placement-timeout=2s"]);
    let mut claimant = launch.start().await?;
    s.opt_in(OptIn::Place).await?;
    s.opt_in(OptIn::DeferPinned).await?;
    add_to_rack(s, "a", 0, 1).await?;
    add_to_rack(s, "b", 0, 1).await?;
    add_to_rack(s, "b", 1, 1).await?;
    let spare = add_to_rack(s, "c", 0, 1).await?;
    let member = |name, scheduler| gpu_pod(s, name, scheduler).with(in_one_rack(2));
    let stages = [
        vec![member("stock", STOCK), member("blind", BLIND)],
        vec![pod("deferred").on(&spare).template("gpu").into()],
        vec![gpu_pod(s, "forgotten", ABSENT)],
    ];
    for (stage, pods) in stages.into_iter().enumerate() {
        let killer = Killer::start(s).await?;
        s.create_all(pods).await?;
        let goal = async {
            match stage {
                0 => assert_eq!(
                    [rack_of(&running(s, "stock").await?), rack_of(&running(s, "blind").await?)],
                    ["b", "b"]
                ),
                1 => assert_eq!(rack_of(&running(s, "deferred").await?), "c"),
                _ => {
                    s.waiting("forgotten", "NotBoundInTime", &[]).await?;
                    s.pods()
                        .until("forgotten", "to lose its placement", |pod| placed(pod).is_empty())
                        .await?;
                }
            }
            Ok(())
        };
        let (last, steps) = killer.until(claimant, &launch, goal).await?;
        assert!(steps.len() >= 3, "{steps:?}");
        claimant = last;
    }
    assert_eq!(allocated(s).await?, 3);
    Ok(())
}

async fn the_flags_end_a_wait(s: &Sandbox, launch: &Launch) -> Result<()> {
    let _claimant = launch
        .clone()
        .flags(["--placement-timeout=1s", "--give-up-after=1s", "--ungate-after=1s"])
        .start()
        .await?;
    s.opt_in(OptIn::Place).await?;
    s.add_node("a", gpus(1)).await?;
    s.create(gpu_pod(s, "forgotten", ABSENT)).await?;
    let failed = s.pods().until("forgotten", "to fail", |pod| pod["status"]["phase"] == "Failed").await?;
    assert_eq!(failed["status"]["reason"], "NotBoundInTime");

    s.create(gpu_pod(s, "holder", STOCK)).await?;
    running(s, "holder").await?;
    s.create(gpu_pod(s, "nowhere", STOCK)).await?;
    s.waiting("nowhere", "LeftToScheduler", &["--ungate-after"]).await?;
    let lifted = s.pods().until("nowhere", "to lose its gate", |pod| !is_gated(pod)).await?;
    assert!(narrowing(&lifted).is_null() && placed(&lifted).is_empty(), "{lifted}");
    s.finish("holder").await?;
    running(s, "nowhere").await.map(drop)
}
