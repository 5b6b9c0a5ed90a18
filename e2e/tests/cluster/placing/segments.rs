//! A Job in segments, with the stock Job controller.

use std::collections::BTreeMap;

use anyhow::Result;
use claimant_e2e::objects::{With, name_of};
use claimant_e2e::{OptIn, Sandbox, Scenario, scenarios, text};
use serde_json::{Value, json};

use super::{STOCK, add_to_rack, job, narrowing, node_of, rack_of};

pub fn scenarios() -> Vec<Scenario<&'static str>> {
    scenarios![segments_land_whole_and_are_rejoined, a_broken_segment_moves_by_itself]
}

/// Each node has one GPU. The Job has two segments of `size`.
async fn start(s: &Sandbox, racks: &[(&str, usize)], size: usize) -> Result<Vec<Value>> {
    s.opt_in(OptIn::Place).await?;
    for (rack, nodes) in racks {
        for index in 0..*nodes {
            add_to_rack(s, rack, index, 1).await?;
        }
    }
    let annotations = json!({
        "claimant/group-size": (2 * size).to_string(),
        "claimant/segment-size": size.to_string(),
        "claimant/segment-topology": "rack",
    });
    let mut job = job(s, "train", 2 * size, STOCK).with(json!({"spec": {"completionMode": "Indexed"}}));
    job["spec"]["template"]["metadata"]["annotations"] = annotations;
    s.create(job).await?;
    bound(s, 2 * size, "").await
}

/// By rank, once so many are bound and none of them to the node `except`.
async fn bound(s: &Sandbox, count: usize, except: &str) -> Result<Vec<Value>> {
    let by_rank = |pods: &[Value]| -> BTreeMap<usize, Value> {
        let is_bound = |pod: &&Value| {
            !["", except].contains(&node_of(pod)) && pod["metadata"]["deletionTimestamp"].is_null()
        };
        let rank = |pod: &Value| {
            text(&pod["metadata"]["labels"]["batch.kubernetes.io/job-completion-index"]).parse().ok()
        };
        pods.iter().filter(is_bound).filter_map(|pod| Some((rank(pod)?, pod.clone()))).collect()
    };
    let pods = s.pods().until_all("the job to be bound", |pods| by_rank(pods).len() == count).await?;
    Ok(by_rank(&pods).into_values().collect())
}

async fn lose_node_of(s: &Sandbox, pod: &Value) -> Result<()> {
    s.nodes().patch(node_of(pod), json!({"spec": {"unschedulable": true}})).await?;
    s.pods().delete(name_of(pod)).await
}

fn racks(pods: &[Value]) -> String {
    pods.iter().map(rack_of).collect()
}

async fn segments_land_whole_and_are_rejoined(s: &Sandbox, _: &&str) -> Result<()> {
    let pods = start(s, &[("a", 14), ("b", 18), ("c", 16)], 16).await?;
    let expected = "b".repeat(16) + &"c".repeat(16);
    assert_eq!(racks(&pods), expected);
    assert_eq!(
        narrowing(&pods[31])["matchExpressions"],
        json!([{"key": "rack", "operator": "In", "values": ["c"]}])
    );
    lose_node_of(s, &pods[3]).await?;
    assert_eq!(racks(&bound(s, 32, node_of(&pods[3])).await?), expected);
    Ok(())
}

async fn a_broken_segment_moves_by_itself(s: &Sandbox, _: &&str) -> Result<()> {
    let before = start(s, &[("a", 2), ("b", 2), ("c", 3)], 2).await?;
    assert_eq!(racks(&before), "aabb");
    lose_node_of(s, &before[3]).await?;
    let survivor = name_of(&before[2]);
    s.pods().until(survivor, "to be evicted", |pod| pod["metadata"]["deletionTimestamp"].is_string()).await?;
    s.pods().delete(survivor).await?;
    let after = bound(s, 4, node_of(&before[3])).await?;
    assert_eq!(racks(&after), "aacc");
    assert_eq!(name_of(&after[0]), name_of(&before[0]));
    Ok(())
}
