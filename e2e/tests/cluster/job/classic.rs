//! Claims that their driver allocates, through a PodSchedulingContext.

use anyhow::Result;
use claimant_e2e::objects::*;
use claimant_e2e::{ClassicDriver, Sandbox, Scenario, items, scenarios};
use serde_json::json;

use super::Job;
use crate::stage::*;

pub fn all() -> Vec<Scenario<Job>> {
    scenarios![
        classic_hand_over,
        classic_template,
        classic_refusal_holds_no_structured_device,
        classic_claim_moves,
        classic_claim_is_not_fought_over,
    ]
}

async fn classic_hand_over(s: &Sandbox, _: &Job) -> Result<()> {
    let driver = ClassicDriver(s);
    let node = s.add_node("a", vec![]).await?;
    s.create(driver.claim("fpga")).await?;
    let pod = s.create(pod("p").on(&node).claim("fpga")).await?;
    let context = driver.selection("p").await?;
    assert_eq!(context["spec"]["selectedNode"], *node);
    assert_eq!(context["metadata"]["ownerReferences"][0]["uid"], pod["metadata"]["uid"]);
    s.waiting("p", "WaitingForDriver", &[&s.driver, "fpga"]).await?;

    driver.allocate("p", "fpga").await?;
    let served = s.served("p").await?;
    assert!(served.pod["metadata"]["annotations"]["claimant/wake"].is_string());
    assert!(!items(&served.claims[0]["metadata"]["finalizers"]).contains(&json!(FINALIZER)));
    driver.contexts().until_gone("p").await?;

    s.finish("p").await?;
    driver.deallocate("fpga").await
}

async fn classic_template(s: &Sandbox, _: &Job) -> Result<()> {
    let driver = ClassicDriver(s);
    let node = s.add_node("a", vec![]).await?;
    s.create(driver.template("fpga")).await?;
    s.create(pod("p").on(&node).template("fpga")).await?;
    let claims = s.claims().until_all("the claim", |claims| claims.len() == 1).await?;
    assert_eq!(claims[0]["spec"]["controller"], *s.driver);
    assert!(is_released(&claims[0]), "{}", claims[0]);
    driver.allocate("p", name_of(&claims[0])).await?;
    s.served("p").await?;

    s.finish("p").await?;
    driver.deallocate(name_of(&claims[0])).await?;
    s.claims().until_gone(name_of(&claims[0])).await
}

async fn classic_refusal_holds_no_structured_device(s: &Sandbox, _: &Job) -> Result<()> {
    let driver = ClassicDriver(s);
    let node = s.add_node("a", gpus(1)).await?;
    s.create(driver.claim("fpga")).await?;
    s.create(pod("mixed").on(&node).claim("fpga").template("gpu")).await?;
    driver.refuse("mixed", "fpga").await?;
    s.waiting("mixed", "UnsuitableNode", &[&s.driver, &node, "fpga"]).await?;
    s.serve(pod("other").on(&node).template("gpu")).await?;

    driver.allocate("mixed", "fpga").await?;
    s.waiting("mixed", "DevicesInUse", &[]).await?;
    s.finish("other").await?;
    assert_eq!(s.served("mixed").await?.devices()[1], format!("{node}/gpu-0"));
    Ok(())
}

async fn classic_claim_moves(s: &Sandbox, job: &Job) -> Result<()> {
    let driver = ClassicDriver(s);
    let here = s.add_node("here", vec![]).await?;
    let there = s.add_node("there", gpus(1)).await?;
    s.create(driver.claim("fpga")).await?;
    driver.allocate_on(&there, "fpga").await?;
    let mut mover = pod("p").on(&here).claim("fpga");
    // The stock controller reserves at once. The claim may still move while another is unallocated.
    if job.stock {
        s.create(driver.claim("second")).await?;
        mover = mover.claim("second");
    }
    s.create(mover).await?;
    driver.deallocate("fpga").await?;
    driver.allocate("p", "fpga").await?;
    if job.stock {
        driver.allocate_on(&here, "second").await?;
    }
    assert_eq!(pool_of(&s.served("p").await?.claims[0]), here);
    Ok(())
}

async fn classic_claim_is_not_fought_over(s: &Sandbox, job: &Job) -> Result<()> {
    let driver = ClassicDriver(s);
    let here = s.add_node("here", vec![]).await?;
    let there = s.add_node("there", vec![]).await?;
    s.create(driver.claim("fpga")).await?;
    s.create_all([pod("winner").on(&there).claim("fpga"), pod("loser").on(&here).claim("fpga")]).await?;
    s.waiting("loser", "WaitingForDriver", &[]).await?;
    driver.allocate("winner", "fpga").await?;
    s.served("winner").await?;
    s.waiting("loser", if job.stock { "WrongNode" } else { "ClaimInUse" }, &[&there]).await?;
    stays_untouched(s, &s.claims().get("fpga").await?).await?;
    if job.stock {
        return Ok(());
    }
    s.finish("winner").await?;
    driver.deallocate("fpga").await?;
    driver.allocate("loser", "fpga").await?;
    assert_eq!(pool_of(&s.served("loser").await?.claims[0]), here);
    Ok(())
}
