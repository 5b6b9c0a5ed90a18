//! Bodies that are small as text and huge once decoded, and the largest that are real.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::*;
use futures::future::join_all;
use http::Method;
use serde_json::{Value, json};

use super::reviews::review_of;
use super::{Single, is_guarded};
use crate::api::{Client, control_plane};

const MAX_GROWTH_KIB: u64 = 400 << 10;

#[tokio::test]
async fn do_not_take_the_guard_down() -> Result<()> {
    let plane = control_plane(Setup::of(Release::V1_34)).await?;
    plane.install_guard().await?;
    let s = &Sandbox::new(&plane.api, "floods").await?;
    let (launch, client) = Client::of(Launch::new(&plane).await?)?;
    let single = Single::of(launch).await?;
    let claimant = single.start(s).await?;
    let idle = claimant.memory_kib("VmRSS")?;
    let flood = async |endpoint: &Endpoint, path: &str, body: &str, calls| {
        let replies = send_at_once(endpoint, path, body, calls).await;
        claimant.ensure_running()?;
        let growth = claimant.memory_kib("VmHWM")? - idle;
        ensure!(growth < MAX_GROWTH_KIB, "it has grown by {growth} KiB after {path}");
        anyhow::Ok(replies)
    };
    let guard = s.guard_endpoint(single.port).await?;

    let claim = s.create(claim("subject", [s.request(1)])).await?;
    let mut review = review_of(&claim, &json!({"allocation": allocation(&s.driver, "pool", "gpu-0")}));
    review["request"]["object"]["spec"]["devices"]["requests"] = "FILLER".into();
    let review = filled(&review, "{}", 4);
    let secret_path = s.guard_path().await?;
    for path in ["/guard/allocation", "/guard/reservation", &secret_path] {
        for reply in flood(&guard, path, &review, 50).await? {
            ensure!(!reply.body.contains(r#""allowed":true"#), "{path}: {reply:?}");
        }
    }
    let pod = |field: &str| json!({"metadata": {"name": "p"}, "spec": {field: "FILLER"}});
    let three_mib = filled(&pod("tolerations"), "{}", 3);
    let many_pods = format!(r#"{{"pods": [{}]}}"#, vec![three_mib; 21].join(","));
    let ordinary = json!({"metadata": {"name": "p"}, "spec": {}});
    for (path, body) in [
        ("/v1/fit", many_pods),
        ("/v1/fit", filled(&json!({"pods": "FILLER"}), "0", 63)),
        ("/v1/fit", filled(&json!({"pods": [ordinary], "nodes": "FILLER"}), r#""""#, 63)),
        ("/v1/bind", filled(&json!({"pods": "FILLER"}), r#"{"name":"","node":""}"#, 63)),
        ("/extender/filter", filled(&json!({"Pod": ordinary, "Nodes": {"items": "FILLER"}}), "0", 63)),
        ("/extender/filter", filled(&json!({"Pod": pod("containers"), "NodeNames": []}), "{}", 3)),
        (
            "/volcano/prioritize",
            filled(&json!({"task": {"Pod": ordinary}, "nodes": "FILLER"}), r#"{"Name":""}"#, 63),
        ),
    ] {
        for reply in flood(&client.endpoint, path, &body, 4).await? {
            ensure!(reply.status == 429 || reply.body.contains("more than"), "{path}: {:.300}", reply.body);
        }
    }
    // These are within every limit, so only the limit on all calls together keeps them in bounds.
    let heavy = |index| json!({"metadata": {"name": format!("p{index}")}, "spec": {"tolerations": vec![json!({}); 15_000]}});
    let names = Value::from_iter((0..100_000).map(|index| format!("{index:0>83}")));
    let padded = Value::from_iter(
        (0..60).map(|index| json!({"metadata": {"name": format!("n{index}")}, "pad": "x".repeat(1 << 20)})),
    );
    for (path, body) in [
        ("/v1/fit", json!({"pods": Value::from_iter((0..40).map(heavy))})),
        ("/v1/fit", json!({"pods": [ordinary], "nodes": names})),
        ("/extender/filter", json!({"Pod": ordinary, "Nodes": {"items": padded}})),
    ] {
        for calls in [1, 6] {
            let body = body.to_string();
            let (replies, ..) = tokio::try_join!(
                flood(&client.endpoint, path, &body, calls),
                flood(&guard, "/guard/reservation", &review, calls),
                flood(&guard, &secret_path, &review, 2 * calls),
            )?;
            let is_expected = |reply: &Reply| reply.status == 200 || (reply.status == 429 && calls > 1);
            ensure!(replies.iter().all(is_expected), "{path}: {:.300}", replies[0].body);
        }
    }
    println!("it grew by {} MiB", (claimant.memory_kib("VmHWM")? - idle) >> 10);
    is_guarded(s, "after").await?;
    a_huge_claim_is_judged(s).await
}

/// The document with `"FILLER"` replaced by a list of `item`, so that it has just under this many MiB.
fn filled(document: &Value, item: &str, mebibytes: usize) -> String {
    let text = document.to_string();
    let count = ((mebibytes << 20) - text.len()) / (item.len() + 1) - 1;
    text.replace(r#""FILLER""#, &format!("[{}{item}]", format!("{item},").repeat(count)))
}

/// The replies to those of the calls that were not cut off.
async fn send_at_once(endpoint: &Endpoint, path: &str, body: &str, calls: usize) -> Vec<Reply> {
    let send = |_| endpoint.send(Method::POST, path, "application/json", body.into());
    let replies: Vec<_> = join_all((0..calls).map(send)).await.into_iter().flatten().collect();
    assert!(!replies.is_empty(), "{path} answered none");
    replies
}

/// The API server writes each `<` as six bytes, so this claim's review has about 7 MiB.
async fn a_huge_claim_is_judged(s: &Sandbox) -> Result<()> {
    let config = json!({"opaque": {"driver": s.driver, "parameters": {"a": "<".repeat(10_000)}}});
    let bulk = json!({"metadata": {"annotations": {"a": "<".repeat(250_000)}}, "spec": {"devices": {"config": vec![config; 32]}}});
    s.create(claim("huge", [s.request(1)]).with(bulk)).await?;
    let node = s.add_node("huge", gpus(1)).await?;
    let status = json!({"allocation": allocation(&s.driver, &node, "gpu-0")});
    s.until("it to be admitted", async || s.claims().patch_status("huge", status.clone()).await)
        .await
        .map(drop)
}
