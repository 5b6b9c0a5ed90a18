//! What all objects have in common.

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::json::{non_empty, optional_fields, parse, parse_part, required};
use crate::model::{
    Fault, JOB_TRACKING_FINALIZER, JobTracking, Labels, Maker, Name, Namespace, Owner, POD_GROUP_API,
    Timestamp, Uid, Version,
};

/// An object whose `spec` and `status` are read apart, so that a fault in one spares the other.
pub struct Parts<'a> {
    pub metadata: Metadata,
    pub spec: Option<&'a RawValue>,
    pub status: Option<&'a RawValue>,
}

impl<'a> Parts<'a> {
    /// Splits an object, and reads its metadata.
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
    #[serde(rename = "claimant/reservation")]
    pub reservation: Option<String>,
    #[serde(rename = "claimant/first-start")]
    pub first_start: Option<serde::de::IgnoredAny>,
    #[serde(rename = "claimant/given-back")]
    pub given_back: Option<serde::de::IgnoredAny>,
}

optional_fields! {
    /// The metadata that claimant reads.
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
    /// An entry of `metadata.ownerReferences`.
    pub struct OwnerReference { api_version: Name, pub kind: Name, pub name: Name, pub uid: Uid, pub controller: bool }
    /// An object of which only the name and the labels are read.
    struct LabelledObject { metadata: Labelled }
    /// The metadata of such an object.
    pub struct Labelled { pub name: Name, pub labels: Labels }
    /// An entry of a list, of which only the name is read.
    pub struct NameOnly { pub name: Name }
    /// A condition, without its message and its times.
    pub struct BareCondition { pub r#type: Name, pub status: Name, pub reason: Name }
}

impl OwnerReference {
    /// The owner as the maker of a pod.
    pub fn as_maker(&self) -> Maker {
        Maker { kind: self.kind.clone(), name: self.name.clone(), uid: self.uid.clone() }
    }

    /// The controller among these owners.
    pub fn controller_among(owners: &[Self]) -> Option<Maker> {
        owners.iter().find(|owner| owner.controller).map(Self::as_maker)
    }
}

impl Metadata {
    /// The name, which is required.
    pub fn name(&self) -> Result<Name, Fault> {
        required("metadata.name", self.name.clone())
    }

    /// The namespace, or `default`.
    pub fn namespace(&self) -> Name {
        non_empty(self.namespace.clone()).unwrap_or_else(|| "default".into())
    }

    /// The `resourceVersion`, or zero for an object that was never stored.
    pub fn version(&self) -> Result<Version, Fault> {
        match self.resource_version.as_str() {
            "" => Ok(Version::default()),
            text => text
                .parse()
                .map(Version)
                .map_err(|_| Fault::new("metadata.resourceVersion", format!("{text:?} is not a number"))),
        }
    }

    /// When it was created, or the default time.
    pub fn created(&self) -> Timestamp {
        self.creation_timestamp.unwrap_or_default()
    }

    /// Whether it is being deleted.
    pub fn deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether this is a mirror pod or a DaemonSet's.
    pub fn is_node_bound(&self) -> bool {
        self.annotations.mirror.is_some() || self.controller(|owner| owner.kind == "DaemonSet").is_some()
    }

    /// Whether a Job counts this pod through its finalizer.
    pub fn job_tracking(&self) -> JobTracking {
        let is_tracked = self.finalizers.iter().any(|name| name == JOB_TRACKING_FINALIZER);
        match self.controller(|owner| owner.kind == "Job") {
            Some(job) if is_tracked => JobTracking::By(job.name),
            Some(_) if self.annotations.untracked.is_some() => JobTracking::Suspended,
            _ => JobTracking::None,
        }
    }

    /// Its controller, if that is a pod.
    pub fn controlling_pod(&self) -> Option<Owner> {
        self.controller(|owner| owner.api_version == "v1" && owner.kind == "Pod")
    }

    /// Its controller, if that is a PodGroup.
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

/// Reads a Namespace.
pub fn namespace(json: &str) -> Result<Namespace, Fault> {
    let LabelledObject { metadata } = parse(json, "")?;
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
