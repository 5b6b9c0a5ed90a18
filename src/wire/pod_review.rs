//! What an AdmissionReview says of a new pod or a Binding, and the patches that answer one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    Detail, decoded_size,
    json::{non_empty, optional_fields, parse},
    meta::NameOnly,
    pod::pod,
    review::{Review, ReviewError},
};
use crate::model::{
    Name, NodeName, PINNED_NODE_ANNOTATION, PLACED_ANNOTATION, PLACEMENT_GATE, Pod, PodKey, SCHEDULER_NAME,
    Uid,
};

/// A pod that is being created.
pub struct NewPod {
    /// Its name is a stand-in: the API server may have yet to generate one.
    pub pod: Pod,
    annotations: BTreeMap<Name, Name>,
    gates: Vec<Name>,
}

/// A change to a new pod.
pub enum PodChange {
    AddGate,
    RemoveGate,
    RemovePlaced,
    /// Makes claimant the pod's scheduler, with the node in an annotation.
    Defer(NodeName),
}

/// A Binding that is being created.
pub struct NewBinding {
    pub pod: PodKey,
    pub uid: Option<Uid>,
    pub node: NodeName,
    pub dry_run: bool,
}

optional_fields! {
    struct RawPod { metadata: PodMetadata, spec: PodSpec }
    struct PodMetadata { annotations: BTreeMap<Name, Name> }
    struct PodSpec { scheduling_gates: Vec<NameOnly> }
    struct RawBinding { metadata: BindingMetadata, target: NameOnly }
    struct BindingMetadata { name: Name, uid: Name }
}

impl Review<'_> {
    /// The pod that the review is about.
    pub fn new_pod(&self) -> Result<NewPod, ReviewError> {
        let json = self.object.get();
        decoded_size(json).map_err(ReviewError::of)?;
        let RawPod { metadata, spec } = parse(json, "request.object").map_err(ReviewError::of)?;

        Ok(NewPod {
            pod: pod(&named(json).map_err(ReviewError::of)?, Detail::Scoring).map_err(ReviewError::of)?,

            annotations: metadata.annotations,
            gates: spec.scheduling_gates.into_iter().map(|gate| gate.name).collect(),
        })
    }

    /// The Binding that the review is about.
    pub fn new_binding(&self) -> Result<NewBinding, ReviewError> {
        let RawBinding { metadata, target } =
            parse(self.object.get(), "request.object").map_err(ReviewError::of)?;
        let required = |field: &str, name: Name| {
            non_empty(name).ok_or_else(|| ReviewError::of(format!("{field} is missing")))
        };
        Ok(NewBinding {
            pod: PodKey::new(
                required("request.namespace", self.namespace.clone())?,
                required("request.object.metadata.name", metadata.name)?,
            ),
            uid: non_empty(metadata.uid).map(Uid),
            node: NodeName(required("request.object.target.name", target.name)?),
            dry_run: self.dry_run.unwrap_or_default(),
        })
    }
}

/// The pod with a name, and without the status, which the API server is about to drop.
fn named(json: &str) -> Result<String, serde_json::Error> {
    #[derive(Deserialize, Serialize)]
    struct Parts<'a> {
        #[serde(borrow, default)]
        metadata: BTreeMap<Name, &'a RawValue>,
        #[serde(borrow)]
        spec: &'a RawValue,
    }
    let name = serde_json::value::to_raw_value("unnamed")?;
    let mut parts: Parts = serde_json::from_str(json)?;
    parts.metadata.insert("name".into(), &name);
    serde_json::to_string(&parts)
}

impl NewPod {
    /// Whether it has any scheduling gate.
    pub fn has_gates(&self) -> bool {
        !self.gates.is_empty()
    }

    /// Whether it has claimant's gate.
    pub fn has_our_gate(&self) -> bool {
        self.our_gate().is_some()
    }

    fn our_gate(&self) -> Option<usize> {
        self.gates.iter().position(|gate| gate == PLACEMENT_GATE)
    }

    /// The value of one annotation.
    pub fn annotation(&self, key: &str) -> Option<&Name> {
        self.annotations.get(key)
    }

    /// The operations of a JSON patch. Each kind of change may come once.
    pub fn patch(&self, changes: &[PodChange]) -> Vec<Value> {
        changes.iter().flat_map(|change| self.operations(change)).collect()
    }

    fn operations(&self, change: &PodChange) -> Vec<Value> {
        let add = |path: &str, value: Value| json!({"op": "add", "path": path, "value": value});
        let remove = |path: &str| json!({"op": "remove", "path": path});
        let annotation = |key: &str| format!("/metadata/annotations/{}", key.replace('/', "~1"));
        let gate = json!({"name": PLACEMENT_GATE});
        match change {
            PodChange::AddGate if self.has_gates() => vec![add("/spec/schedulingGates/-", gate)],
            PodChange::AddGate => vec![add("/spec/schedulingGates", json!([gate]))],
            PodChange::RemoveGate => {
                Vec::from_iter(self.our_gate().map(|index| remove(&format!("/spec/schedulingGates/{index}"))))
            }
            PodChange::RemovePlaced => vec![remove(&annotation(PLACED_ANNOTATION))],
            PodChange::Defer(node) => {
                let record = match self.annotations.is_empty() {
                    true => add("/metadata/annotations", json!({PINNED_NODE_ANNOTATION: node})),
                    false => add(&annotation(PINNED_NODE_ANNOTATION), json!(node)),
                };
                vec![
                    record,
                    add("/spec/nodeName", json!("")),
                    add("/spec/schedulerName", json!(SCHEDULER_NAME)),
                ]
            }
        }
    }
}
