//! The comparison with kube-scheduler once more, with pods that are nominated to a node or are leaving one.

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{ControlPlane, text};
use serde_json::json;

use super::oracle::{Oracle, PODS_PER_CLUSTER};
use super::random;
use crate::api::Client;

const SCHEDULER: &str = "oracle-nominees";
const PRIORITIES: [(&str, i32); 3] = [("below", -1), ("level", 0), ("above", 1)];

/// On the random cluster that is there already, which has so many nodes.
pub async fn count_as_in_kube_scheduler(
    oracle: &mut Oracle,
    plane: &ControlPlane,
    client: &Client,
    nodes: usize,
) -> Result<()> {
    let api = &plane.api;
    let rng = &mut fastrand::Rng::with_seed(3);
    let pods_of = |pod: &serde_json::Value| api.namespaced(text(&pod["metadata"]["namespace"])).pods();
    let class =
        |(name, value)| object("scheduling.k8s.io/v1", "PriorityClass", name).with(json!({"value": value}));
    api.create_all(PRIORITIES.map(class)).await?;
    let residents = api.pods().list().await?.into_iter().filter(|pod| pod["spec"]["nodeName"].is_string());
    for pod in residents.step_by(4) {
        pods_of(&pod).delete_with(name_of(&pod), json!({"gracePeriodSeconds": 3600})).await?;
    }

    // kube-scheduler takes in a gated pod's nomination only from an update that it sees, so it must be watching first.
    let scheduler = oracle.start_scheduler(plane, SCHEDULER).await?;
    let probe = api.create(random::candidate(rng, SCHEDULER, PODS_PER_CLUSTER)).await?;
    pods_of(&probe)
        .until(name_of(&probe), "to be tried", |pod| pod["status"]["conditions"].is_array())
        .await?;
    pods_of(&probe).delete(name_of(&probe)).await?;
    for n in 0..nodes {
        let mut pod = random::resident(rng, 1000 + n, nodes);
        let node = pod["spec"]["nodeName"].take();
        let spec = json!({"schedulerName": SCHEDULER, "schedulingGates": [{"name": "example.com/wait"}],
                          "priorityClassName": PRIORITIES[n % PRIORITIES.len()].0});
        let pod = api.create(pod.with(json!({"spec": spec}))).await?;
        pods_of(&pod).patch_status(name_of(&pod), json!({"nominatedNodeName": node})).await?;
    }
    api.create_all((0..PODS_PER_CLUSTER).map(|n| random::candidate(rng, SCHEDULER, n))).await?;
    oracle.compare_with(scheduler, api, client, SCHEDULER).await
}
