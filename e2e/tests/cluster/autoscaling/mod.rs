//! Gated pods and groups that lack nodes, beside a stand-in for cluster-autoscaler.

mod marks;
mod player;
mod requests;

use anyhow::Result;
use claimant_e2e::objects::With;
use claimant_e2e::{
    ControlPlane, Launch, OverlapWatcher, Sandbox, Setup, repository, run_in_turn, run_scenarios,
};
use serde_json::{Value, json};

use crate::placing::{STOCK, gpu_pod, stock_components};

const CLASS: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";

/// What the scenarios share.
pub struct Cluster {
    plane: ControlPlane,
    /// Without `--provisioning-class`.
    plain: Launch,
    asking: Launch,
}

#[tokio::test]
async fn pods_and_groups_get_new_nodes() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let _stock = stock_components(&plane).await?;
    let overlaps = OverlapWatcher::start(&plane.api).await?;
    plane.api.create_from(&repository("manifests/components/provisioning/rbac.yaml")).await?;
    let plain = Launch::placing(&plane).await?;
    let asking = plain.clone().flags([format!("--provisioning-class={CLASS}")]);
    let cluster = Cluster { plane, plain, asking };
    let api = &cluster.plane.api;
    run_in_turn(api, &cluster, requests::on_a_new_cluster()).await?;
    let claimant = cluster.asking.start().await?;
    run_scenarios(api, &cluster, [marks::scenarios(), requests::scenarios()].into_iter().flatten().collect())
        .await?;
    claimant.stop().await?;
    run_in_turn(api, &cluster, [requests::with_kills(), marks::with_flags()].into_iter().flatten().collect())
        .await?;
    overlaps.ensure_safe().await
}

/// The pods `GROUP0`, `GROUP1` and so on, each for one GPU.
fn group(s: &Sandbox, name: &str, size: usize, annotations: &Value) -> Vec<Value> {
    let annotations = annotations.clone().with(json!({"claimant/group-size": size.to_string()}));
    let metadata = json!({"metadata": {"labels": {"claimant/group": name}, "annotations": annotations}});
    (0..size).map(|index| gpu_pod(s, &format!("{name}{index}"), STOCK).with(metadata.clone())).collect()
}

fn in_a_rack() -> Value {
    json!({"claimant/required-topology": "rack"})
}
