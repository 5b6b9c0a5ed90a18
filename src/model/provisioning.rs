//! The ProvisioningRequests through which a group asks an autoscaler for all its nodes at once.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{GroupKey, Name, Pod, Requirement, Template, Timestamp, Uid, long_digest};

/// On a request, and on the PodTemplates and claims that are made for it. Its value is a [`ProvisioningKey::id`].
pub const PROVISIONING_LABEL: &str = "claimant/provisioning";
/// Holds the JSON of a [`ProvisioningAttempt`].
pub const PROVISIONING_ANNOTATION: &str = "claimant/provisioning-attempt";
/// The label by which pod affinity tells one node from another.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
/// The most pod sets that a request can have.
pub const MAX_POD_SETS: usize = 32;

/// Whom a request is for. There is at most one request for each key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ProvisioningKey {
    pub namespace: Name,
    pub id: Name,
}

impl ProvisioningKey {
    /// For whatever has this UID in the namespace.
    pub fn new(namespace: &Name, uid: &Uid) -> Self {
        Self { namespace: namespace.clone(), id: long_digest([&**uid])[..16].into() }
    }

    /// For a group of gated pods.
    pub fn of_group(group: &GroupKey) -> Self {
        Self::new(&group.namespace, &group.placeholder_uid())
    }
}

/// The object with which the garbage collector deletes a request, should claimant be gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningOwner {
    pub api_version: Name,
    pub kind: Name,
    pub name: Name,
    pub uid: Uid,
}

impl From<&Pod> for ProvisioningOwner {
    fn from(pod: &Pod) -> Self {
        Self {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: pod.key.name.clone(),
            uid: pod.uid.clone(),
        }
    }
}

/// What a request stores so that any leader can go on from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProvisioningAttempt {
    /// A digest of the class and the pods.
    pub digest: Name,
    /// The domains that the autoscaler has said it cannot grow.
    pub refused: Vec<Name>,
    /// The domain that it is asked to grow, if another can be tried after it.
    pub domain: Option<Name>,
    /// It asks for only some of the pods, because no node shows yet how many of them one takes.
    pub is_partial: bool,
}

/// A request as the API server has it.
#[derive(Clone, Debug)]
pub struct StoredProvisioning {
    pub key: ProvisioningKey,
    pub name: Name,
    pub created: Timestamp,
    pub attempt: ProvisioningAttempt,
    pub answer: ProvisioningAnswer,
}

/// What the autoscaler has made of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProvisioningAnswer {
    Pending,
    /// The nodes are ordered. They come later, if at all.
    Provisioned,
    /// No node group can grow by enough. The autoscaler tries again by itself.
    NoCapacity,
    /// It has failed, or its booking has expired, and the autoscaler will not look at it again.
    Ended,
}

/// A request that is to be created.
#[derive(Clone, Debug)]
pub struct NewProvisioning {
    pub key: ProvisioningKey,
    pub name: Name,
    pub class: Name,
    pub owner: ProvisioningOwner,
    pub attempt: ProvisioningAttempt,
    pub pod_sets: Vec<RequestedPods>,
}

/// One pod set of a request.
#[derive(Clone, Debug)]
pub struct RequestedPods {
    /// They ask of a node what this pod does, but for its claims and volumes.
    pub like: Arc<Pod>,
    pub count: usize,
    /// By entry.
    pub claims: Vec<(Name, RequestedClaim)>,
    /// The names of PersistentVolumeClaims.
    pub volumes: Vec<Name>,
    pub confinement: Confinement,
    /// Each stands for all the pods of one node, and so shares it with no other.
    pub takes_whole_node: bool,
}

/// The claim that a pod set names. cluster-autoscaler cannot resolve a claim template there.
#[derive(Clone, Debug)]
pub enum RequestedClaim {
    Existing(Name),
    /// It is created with the request, and is never allocated.
    From(Arc<Template>),
}

/// Where the pods of a pod set may go, beyond what their own spec says.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Confinement {
    /// What the labels of their nodes must meet.
    pub nodes: Vec<Requirement>,
    /// All pods of the request that have this number share one value of this node label.
    pub together: Option<(usize, Name)>,
}
