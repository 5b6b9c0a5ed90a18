//! Node filters against the real kube-scheduler, and NUMA alignment against the real CRD machinery.

mod nominees;
mod oracle;
mod random;
mod random_volumes;
mod volumes;

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, gpus, name_of, object, pod};
use claimant_e2e::{ControlPlane, Launch, Release, Sandbox, Setup, items};
use serde_json::{Value, json};

use self::oracle::{Oracle, PODS_PER_CLUSTER};
use crate::api::{Client, control_plane};

const FILTERS: [&str; 12] = [
    "NodeUnschedulable",
    "NodeTainted",
    "NodeSelectorMismatch",
    "NodeAffinityMismatch",
    "TooManyPods",
    "HostPortInUse",
    "InsufficientResources",
    "SpreadKeyMissing",
    "MaxSkewExceeded",
    "PodAffinityMismatch",
    "PodAntiAffinityConflict",
    "ExistingPodAntiAffinity",
];

#[tokio::test]
async fn node_choice() -> Result<()> {
    let plane = control_plane(Setup::of(Release::V1_34)).await?;
    let (launch, client) = Client::of(Launch::solo(&plane).await?)?;
    let _claimant = launch.start().await?;
    filters_agree_with_kube_scheduler(&plane, &client).await?;
    the_gpu_and_the_cpus_share_a_zone(&Sandbox::new(&plane.api, "numa").await?, &client).await
}

async fn filters_agree_with_kube_scheduler(plane: &ControlPlane, client: &Client) -> Result<()> {
    let api = &plane.api;
    let mut oracle = Oracle::start().await?;
    api.create_all(random::surroundings()).await?;
    // The second cluster is the first with more nodes and pods.
    for (seed, nodes) in [(1, 0..15), (2, 15..60)] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let name = format!("oracle-{seed}");
        api.create_all(nodes.clone().map(|n| random::node(&mut rng, n))).await?;
        api.create_all((nodes.start * 2..nodes.end * 2).map(|n| random::resident(&mut rng, n, nodes.end)))
            .await?;
        api.create_all((0..PODS_PER_CLUSTER).map(|n| random::candidate(&mut rng, &name, n))).await?;
        oracle.compare(plane, client, &name).await?;
    }
    assert_eq!(oracle.reasons, FILTERS.map(str::to_owned).into());
    let feasible = oracle.feasible;
    ensure!(feasible > PODS_PER_CLUSTER, "only {feasible} pods fit anywhere, so the comparison says little");
    nominees::count_as_in_kube_scheduler(&mut oracle, plane, client, 60).await
}

fn topology_crd() -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "noderesourcetopologies.topology.node.k8s.io",
    )
    .with(json!({
        "metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
        "spec": {"group": "topology.node.k8s.io", "scope": "Cluster",
                 "names": {"kind": "NodeResourceTopology", "plural": "noderesourcetopologies"},
                 "versions": [{"name": "v1alpha2", "served": true, "storage": true, "schema": schema}]},
    }))
}

fn topology(node: &str, cpus: [&str; 2]) -> Value {
    let resource = |name, available| json!({"name": name, "capacity": available, "allocatable": available, "available": available});
    let zone = |id: usize| json!({"name": format!("node-{id}"), "type": "Node", "resources": [resource("cpu", cpus[id]), resource("memory", "8Gi")]});
    let attributes = [("topologyManagerPolicy", "single-numa-node"), ("topologyManagerScope", "pod")];
    let attributes = attributes.map(|(name, value)| json!({"name": name, "value": value}));
    object("topology.node.k8s.io/v1alpha2", "NodeResourceTopology", node)
        .with(json!({"attributes": attributes, "zones": [zone(0), zone(1)]}))
}

/// The CRD arrives after claimant has started. Each node has three free GPUs and seven free CPUs.
async fn the_gpu_and_the_cpus_share_a_zone(s: &Sandbox, client: &Client) -> Result<()> {
    let in_zones = |zones: [i64; 3]| {
        let zoned = |(gpu, zone): (Value, i64)| {
            gpu.with(json!({"attributes": {"resource.kubernetes.io/numaNode": {"int": zone}}}))
        };
        gpus(3).into_iter().zip(zones).map(zoned).collect()
    };
    let apart = s.add_node("a", in_zones([0, 0, 0])).await?;
    let broken = s.add_node("b", in_zones([1, 1, 1])).await?;
    let together = s.add_node("c", in_zones([0, 1, 1])).await?;
    for name in ["p", "q"] {
        let mut pod = Value::from(pod(name).template("gpu"));
        pod["spec"]["containers"][0]["resources"]["limits"] = json!({"cpu": "4", "memory": "1Gi"});
        s.create(pod).await?;
    }
    client.until_fits(s, "p", &[&apart, &broken, &together]).await?;

    s.create(topology_crd()).await?;
    s.until("the CRD", async || s.create(topology(&apart, ["1", "6"])).await).await?;
    s.create_all([topology(&together, ["1", "6"]), topology(&broken, ["1", "plenty"])]).await?;
    client.until_fits(s, "p", &[&together]).await?;
    let reasons = async |pod| {
        let answer = client
            .fit(json!({"pods": [{"namespace": s.name, "name": pod}], "nodes": [apart, broken, together]}))
            .await?;
        anyhow::Ok(
            items(&answer["pods"][0]["refused"])
                .iter()
                .map(|refusal| refusal["reason"].clone())
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(reasons("p").await?, ["TopologyMismatch", "TopologyInvalid"]);
    client.must_bind(s, &[("p", &together)]).await?;
    assert_eq!(s.served("p").await?.devices(), [format!("{together}/gpu-1")]);
    assert_eq!(
        reasons("q").await?,
        ["TopologyMismatch", "TopologyInvalid", "TopologyMismatch"],
        "p's CPUs are subtracted"
    );

    s.collection("apiextensions.k8s.io/v1", "customresourcedefinitions")
        .delete(name_of(&topology_crd()))
        .await?;
    client.until_fits(s, "q", &[&together, &apart, &broken]).await.map(drop)
}
