//! What all objects have in common.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::json::{non_empty, optional_fields, parse, parse_part, required};
use crate::model::{
    Fault, JOB_TRACKING_FINALIZER, JobTracking, Labels, Name, Namespace, Owner, POD_GROUP_API, Timestamp,
    Uid, Version,
};

/// An object whose `spec` and `status` are read apart, so that a fault in one spares the other.
pub struct Parts<'a> {
    pub metadata: Metadata,
    pub spec: Option<&'a RawValue>,
    pub status: Option<&'a RawValue>,
}

impl<'a> Parts<'a> {
    pub fn of(json: &'a str) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        #[serde(expecting = "a Kubernetes object")]
        struct Raw<'a> {
            #[serde(borrow)]
            metadata: Option<&'a RawValue>,
            #[serde(borrow)]
            spec: Option<&'a RawValue>,
            #[serde(borrow)]
            status: Option<&'a RawValue>,
        }
        let raw: Raw =
            serde_json::from_str(json).map_err(|error| Fault::new("the object", error.to_string()))?;
        Ok(Self { metadata: parse_part(raw.metadata, "metadata")?, spec: raw.spec, status: raw.status })
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    name: Name,
    namespace: Name,
    pub uid: Uid,
    resource_version: Name,
    creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: Option<i64>,
    pub generation: i64,
    pub finalizers: Vec<Name>,
    owner_references: Vec<OwnerReference>,
    pub annotations: Annotations,
    pub labels: Option<OwnLabels>,
}

/// The only labels that we read of every object.
#[derive(Default, Deserialize)]
pub struct OwnLabels {
    #[serde(rename = "claimant/saved-for")]
    pub saved_for: Option<Uid>,
}

/// The only annotations that we read.
#[derive(Default, Deserialize)]
pub struct Annotations {
    #[serde(rename = "resource.kubernetes.io/pod-claim-name")]
    pub entry: Option<Name>,
    #[serde(rename = "resource.kubernetes.io/extended-resource-claim")]
    pub extended: Option<Name>,
    #[serde(rename = "claimant/wake")]
    pub wake: Option<Name>,
    #[serde(rename = "claimant/binding")]
    pub bind_token: Option<Name>,
    #[serde(rename = "claimant/placed")]
    pub placed: Option<Name>,
    #[serde(rename = "claimant/pinned-node")]
    pub pinned_node: Option<Name>,
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<serde::de::IgnoredAny>,
    #[serde(rename = "claimant/untracked")]
    untracked: Option<serde::de::IgnoredAny>,
    #[serde(rename = "claimant/saved-for-pod")]
    pub saved_for_pod: Option<Name>,
    #[serde(rename = "claimant/nomination")]
    pub nomination: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct OwnerReference {
    api_version: Name,
    kind: Name,
    name: Name,
    uid: Uid,
    controller: bool,
}

impl Metadata {
    pub fn name(&self) -> Result<Name, Fault> {
        required("metadata.name", self.name.clone())
    }

    pub fn namespace(&self) -> Name {
        non_empty(self.namespace.clone()).unwrap_or_else(|| "default".into())
    }

    pub fn version(&self) -> Result<Version, Fault> {
        match self.resource_version.as_str() {
            "" => Ok(Version::default()),
            text => text
                .parse()
                .map(Version)
                .map_err(|_| Fault::new("metadata.resourceVersion", format!("{text:?} is not a number"))),
        }
    }

    pub fn created(&self) -> Timestamp {
        self.creation_timestamp.unwrap_or_default()
    }

    pub fn deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether this is a mirror pod or a DaemonSet's.
    pub fn is_node_bound(&self) -> bool {
        self.annotations.mirror.is_some() || self.controller(|owner| owner.kind == "DaemonSet").is_some()
    }

    pub fn job_tracking(&self) -> JobTracking {
        let is_tracked = self.finalizers.iter().any(|name| name == JOB_TRACKING_FINALIZER);
        match self.controller(|owner| owner.kind == "Job") {
            Some(job) if is_tracked => JobTracking::By(job.name),
            Some(_) if self.annotations.untracked.is_some() => JobTracking::Suspended,
            _ => JobTracking::None,
        }
    }

    pub fn controlling_pod(&self) -> Option<Owner> {
        self.controller(|owner| owner.api_version == "v1" && owner.kind == "Pod")
    }

    pub fn controlling_pod_group(&self) -> Option<Owner> {
        self.controller(|owner| {
            owner.api_version.split('/').next() == Some(POD_GROUP_API) && owner.kind == "PodGroup"
        })
    }

    fn controller(&self, is_of_kind: impl Fn(&OwnerReference) -> bool) -> Option<Owner> {
        let owner = self.owner_references.iter().find(|owner| owner.controller)?;
        is_of_kind(owner).then(|| Owner { name: owner.name.clone(), uid: owner.uid.clone() })
    }
}

pub fn namespace(json: &str) -> Result<Namespace, Fault> {
    optional_fields! {
        struct RawNamespace { metadata: Labelled }
        struct Labelled { name: Name, labels: Labels }
    }
    let RawNamespace { metadata } = parse(json, "")?;
    Ok(Namespace::new(metadata.name, metadata.labels))
}

/// Names an object that could not be decoded.
pub fn describe(kind: &str, json: &str) -> String {
    let object: Value = serde_json::from_str(json).unwrap_or_default();
    let field = |name| object["metadata"][name].as_str().filter(|text| !text.is_empty());
    match (field("namespace"), field("name")) {
        (Some(namespace), Some(name)) => format!("{kind} {namespace}/{name}"),
        (None, Some(name)) => format!("{kind} {name}"),
        (_, None) => kind.into(),
    }
}
