//! Kubernetes' JSON, in every API version that has DRA. No other layer knows of versions.
//!
//! The items of a list carry no `apiVersion`, so a version is told by the object's shape.

mod call;
mod claim;
mod class;
mod details;
mod disruption;
mod extras;
mod in_tree;
mod installation;
mod interner;
mod json;
mod kubeflow;
mod kueue;
mod label_selector;
mod limits;
mod membership;
mod meta;
mod node;
mod pod;
mod pod_group;
mod pod_review;
mod pod_template;
mod pod_volumes;
mod protobuf;
mod provisioning;
mod quota;
mod ray;
mod request;
mod resource;
mod review;
mod scheduling;
mod slice;
mod spec_fields;
mod storage;
#[cfg(test)]
mod tests;
mod topology;
mod train_job;
mod volume;
mod workload;
mod workload_spec;
mod workload_state;
mod write;

pub use call::{FIELD_MANAGER, Request};
pub use details::{Details, FAILED_CREATE, FAILED_PREPARE, PodDetails};
pub use extras::{DumpHeader, Extras, HEADER_FIELD, HEADER_KIND, Unlisted};
pub use installation::*;
pub use interner::Interner;
pub(crate) use json::optional_fields;
pub use json::parse;
pub use limits::{AtMost, AtMostEntries, decoded_size};
pub use pod_review::{NewBinding, NewPod, PodChange};
pub use protobuf::{ProtobufError, ProtobufWrite};
pub use provisioning::{
    POD_TEMPLATES, PROVISIONING_REQUESTS, create_provisioning, decode_provisioning, delete_provisioning,
    list_provisioning,
};
pub use request::at_most;
pub use resource::{
    Apis, DRA_GROUP, DRA_VERSIONS, EVENTS, PRIORITY_CLASSES, RUNTIME_CLASSES, Resource, Source, escape,
};
pub use review::{Review, ReviewError, ReviewId, Update};
pub use train_job::{TRAINING_RUNTIMES, TrainJob};
pub use workload::{Controller, run_policy};
pub use workload_spec::JOB_SET_NODE_SELECTOR;
pub use workload_state::{FINAL_CONDITIONS, index_ranges};
pub use write::{binding, encode, wake};

use crate::model::{Fault, Kind, Object, Pod, printable};

/// An object that cannot be read at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", printable(&format!("{object}: {fault}")))]
pub struct DecodeError {
    /// The kind and, as far as it can be read, the name: `Pod default/trainer`.
    pub object: String,
    pub fault: Fault,
}

/// How much of a pod or node is decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// What it takes to give devices to a pod that has its node.
    Serving,
    /// Also what it takes to choose a node.
    Scoring,
}

/// Reads one object and applies the API's defaults.
///
/// A claim, template, slice, class or topology whose metadata is readable always decodes, and carries its
/// fault: dropping it could make a held device look free, or leave its users without a reason.
pub fn decode(kind: Kind, json: &str, detail: Detail) -> Result<Object, DecodeError> {
    let object = match kind {
        Kind::Pod => pod::pod(json, detail).map(Object::Pod),
        Kind::Claim => claim::claim(json).map(Object::Claim),
        Kind::Template => claim::template(json).map(Object::Template),
        Kind::Slice => slice::slice(json).map(Object::Slice),
        Kind::Class => class::class(json).map(Object::Class),
        Kind::Node => node::node(json, detail).map(Object::Node),
        Kind::TaintRule => slice::taint_rule(json).map(Object::TaintRule),
        Kind::Context => claim::context(json).map(Object::Context),
        Kind::PodGroup => pod_group::pod_group(json).map(Object::PodGroup),
        Kind::Namespace => meta::namespace(json).map(Object::Namespace),
        Kind::Topology => topology::topology(json).map(Object::Topology),
        Kind::VolumeClaim => volume::claim(json).map(Object::VolumeClaim),
        Kind::Volume => volume::volume(json).map(Object::Volume),
        Kind::StorageClass => storage::class(json).map(Object::StorageClass),
        Kind::CsiDriver => storage::driver(json).map(Object::CsiDriver),
        Kind::CsiNode => storage::node(json).map(Object::CsiNode),
        Kind::StorageCapacity => storage::capacity(json).map(Object::StorageCapacity),
        Kind::VolumeAttachment => storage::attachment(json).map(Object::VolumeAttachment),
        Kind::DisruptionBudget => disruption::budget(json).map(Object::DisruptionBudget),
        Kind::Workload(kind) => workload_state::workload(kind, json).map(Object::Workload),
        Kind::Quota => quota::quota(json).map(Object::Quota),
        Kind::Kueue(kind) => kueue::object(kind, json).map(Object::Kueue),
    };
    object.map_err(|fault| DecodeError::new(kind, json, fault))
}

/// [`decode`], for a caller that knows the object to be a pod.
pub fn decode_pod(json: &str, detail: Detail) -> Result<Pod, DecodeError> {
    pod::pod(json, detail).map_err(|fault| DecodeError::new(Kind::Pod, json, fault))
}

impl DecodeError {
    fn new(kind: Kind, json: &str, fault: Fault) -> Self {
        Self { object: meta::describe(kind.name(), json), fault }
    }
}
