//! Decodes what ranking needs: the load of pods, the room on nodes, namespaces and topology.

mod topology;
mod workload;

use std::{collections::BTreeMap, sync::Arc};

use super::{
    DecodeError, Request, Source,
    json::{parse, required},
    meta::describe,
};
use crate::{
    model::*,
    scoring::{Fact, FactKind},
};

/// A topology object whose name is readable always decodes, and carries its fault.
pub fn decode_fact(kind: FactKind, json: &str) -> Result<Fact, DecodeError> {
    let metadata = || parse(json, "").map(|Named { metadata }| metadata);
    let (kind, fact) = match kind {
        FactKind::Workload => return Ok(Fact::Workload(Arc::new(decode_workload(json)?))),
        FactKind::Host => ("Node", parse(json, "").map(host).map(Fact::Host)),
        FactKind::Namespace => {
            ("Namespace", metadata().map(|m| Fact::Namespace(Namespace::new(m.name, m.labels))))
        }
        FactKind::Topology => {
            let node = metadata().and_then(|metadata| required("metadata.name", metadata.name)).map(NodeName);
            let layout = parse(json, "").and_then(topology::layout);
            ("NodeResourceTopology", node.map(|node| Fact::Topology(Topology { node, layout })))
        }
    };
    fact.map_err(|fault| DecodeError { object: describe(kind, json), fault })
}

pub fn decode_workload(json: &str) -> Result<Workload, DecodeError> {
    parse(json, "")
        .map(workload::workload)
        .map_err(|fault| DecodeError { object: describe("Pod", json), fault })
}

pub fn decode_pod(json: &str) -> Result<Pod, DecodeError> {
    super::pod::pod(json).map_err(|fault| DecodeError { object: describe("Pod", json), fault })
}

impl Source {
    pub fn of_fact(kind: FactKind) -> Self {
        match kind {
            FactKind::Workload => Self::core("pods", "Pod"),
            FactKind::Host => Self::core("nodes", "Node"),
            FactKind::Namespace => Self::core("namespaces", "Namespace"),
            FactKind::Topology => Self {
                group: "topology.node.k8s.io",
                versions: &["v1alpha2"],
                plural: "noderesourcetopologies",
                kind: "NodeResourceTopology",
            },
        }
    }
}

/// Changes an annotation, which makes kube-scheduler try the pod again.
pub fn wake(pod: &PodKey, uid: &Uid, now: Timestamp) -> Request {
    let path = Source::of_fact(FactKind::Workload).stable().object(Some(&pod.namespace), &pod.name);
    let patch = serde_json::json!({"metadata": {"uid": uid, "annotations": {WAKE_ANNOTATION: now}}});
    Request::merge(format!("{path}/status"), patch)
}

/// Declares parts of an object in which every field may be missing.
macro_rules! lenient {
    ($($vis:vis struct $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $vis struct $name { $($field: $type,)* }
    )*};
}
use lenient;

type Quantities = BTreeMap<Name, Quantity>;

fn resources(quantities: &Quantities) -> Resources {
    quantities.iter().map(|(name, quantity)| (name.clone(), Resources::amount(name, *quantity))).collect()
}

lenient! {
    struct Named { metadata: Metadata }
    struct Metadata { name: Name, namespace: Name, uid: Uid, labels: Labels }
    struct RawNode { metadata: Metadata, spec: NodeSpec, status: NodeStatus }
    struct NodeSpec { unschedulable: bool, taints: Vec<Taint> }
    struct NodeStatus { allocatable: Option<Quantities>, capacity: Quantities }
}

fn host(RawNode { metadata, spec, status }: RawNode) -> Host {
    Host {
        node: Node { name: NodeName(metadata.name), labels: metadata.labels, ..Node::default() },
        unschedulable: spec.unschedulable,
        taints: spec.taints,
        allocatable: resources(&status.allocatable.unwrap_or(status.capacity)),
    }
}
