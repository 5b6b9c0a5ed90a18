//! ResourceClaims, their templates, and the context through which a classic driver is asked.

use std::sync::Arc;

use smart_default::SmartDefault;

use super::{
    Allocation, ClaimKey, ClaimSpec, DeviceId, Fault, Name, NodeName, Owner, Placeholder, Pod, PodGroupKey,
    PodKey, TemplateKey, Uid, Version,
};

/// Keeps an allocated claim from being deleted, and tells a structured claim from a classic one.
pub const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// Set before a shared claim loses the reservation of a pod that was not bound.
pub const GIVEN_BACK_ANNOTATION: &str = "claimant/given-back";
/// The annotation that names the entry, of a pod or a PodGroup, for which a claim was generated.
pub const ENTRY_ANNOTATION: &str = "resource.kubernetes.io/pod-claim-name";
/// The annotation of the claim that backs a pod's extended resources.
pub const EXTENDED_ANNOTATION: &str = "resource.kubernetes.io/extended-resource-claim";

/// The API group of Kubernetes' own PodGroup. Other schedulers have kinds of that name too.
pub const POD_GROUP_API: &str = "scheduling.k8s.io";
pub const POD_GROUP_RESOURCE: &str = "podgroups";

/// A claim's requests, or why they cannot be read.
pub type Spec = Result<Arc<ClaimSpec>, Arc<Fault>>;

#[derive(Clone, Debug, PartialEq, Eq, SmartDefault)]
pub struct Claim {
    pub key: ClaimKey,
    pub uid: Uid,
    pub version: Version,
    pub deleting: bool,
    pub finalizers: Vec<Name>,
    /// The controlling owner, if that is a pod.
    pub owner: Option<Owner>,
    /// The controlling owner, if that is a PodGroup.
    pub owning_group: Option<Owner>,
    pub purpose: Purpose,
    #[default(Ok(Arc::default()))]
    pub spec: Spec,
    /// `spec.controller`: the driver that allocates this classic claim.
    pub controller: Option<Name>,
    pub allocation: Option<Arc<Allocation>>,
    pub reserved_for: Vec<Consumer>,
    /// It has [`GIVEN_BACK_ANNOTATION`], so nobody wants an allocation of it that has no reservation.
    pub is_given_back: bool,
    pub deallocation_requested: bool,
    pub device_status: Vec<DeviceStatus>,
    /// Why the status could not be read in full. `allocation` then still names every device that
    /// could be made out, and we write nothing to the claim.
    pub unreadable: Option<Arc<Fault>>,
}

/// Why a claim exists, by its annotations.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Standalone,
    /// Generated for its owner's entry of this name.
    Entry(Name),
    ExtendedResources,
    Placeholder(Arc<Placeholder>),
}

/// An entry of `reservedFor`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Consumer {
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub api_group: Name,
    pub resource: Name,
    pub name: Name,
    pub uid: Uid,
}

/// What a driver reports of one allocated device or share.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DeviceStatus {
    pub device: DeviceId,
    pub share_id: Option<Uid>,
    /// The types of the conditions that are `True`.
    pub true_conditions: Vec<Name>,
}

impl Consumer {
    pub fn pod(pod: &Pod) -> Self {
        let name = pod.key.name.clone();
        let uid = pod.uid.clone();
        Self { api_group: Name::default(), resource: "pods".into(), name, uid }
    }

    pub fn is_pod(&self) -> bool {
        self.api_group.is_empty() && self.resource == "pods"
    }

    pub fn is_pod_group(&self) -> bool {
        self.api_group == POD_GROUP_API && self.resource == POD_GROUP_RESOURCE
    }
}

impl Claim {
    /// An unallocated claim that nobody owns.
    pub fn new(key: ClaimKey, spec: Spec) -> Self {
        Self { key, spec, ..Self::default() }
    }

    pub fn has_finalizer(&self) -> bool {
        self.finalizers.iter().any(|finalizer| finalizer == FINALIZER)
    }

    /// Whether a write of claimant's that is under way could allocate the claim.
    pub fn may_be_in_allocation(&self) -> bool {
        self.allocation.is_none() && self.has_finalizer()
    }

    /// Any tenant can make one. Only those in claimant's namespace count.
    pub fn placeholder(&self) -> Option<&Arc<Placeholder>> {
        match &self.purpose {
            Purpose::Placeholder(placeholder) => Some(placeholder),
            _ => None,
        }
    }

    pub fn is_classic(&self) -> bool {
        self.controller.is_some()
    }

    pub fn is_owned_by(&self, pod: &Pod) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.uid == pod.uid)
    }

    /// The pod or PodGroup that the claim was generated for.
    pub fn any_owner(&self) -> Option<&Owner> {
        self.owner.as_ref().or(self.owning_group.as_ref())
    }

    /// Whether the pod has a reservation of its own.
    pub fn lists(&self, pod: &Pod) -> bool {
        self.reserved_for.iter().any(|consumer| consumer.uid == pod.uid)
    }

    /// As a kubelet sees it, which also accepts the reservation of any PodGroup with the name of the pod's.
    pub fn is_reserved_for(&self, pod: &Pod) -> bool {
        let for_group = |c: &Consumer| c.is_pod_group() && Some(&c.name) == pod.group.as_ref();
        self.lists(pod) || self.reserved_for.iter().any(for_group)
    }

    /// The pod of this name in the claim's namespace.
    pub fn pod_key(&self, name: &Name) -> PodKey {
        PodKey::new(self.key.namespace.clone(), name.clone())
    }

    /// The pods that own the claim or have it reserved.
    pub fn pods(&self) -> impl Iterator<Item = PodKey> {
        let consumers = self.reserved_for.iter().filter(|c| c.is_pod()).map(|c| &c.name);
        consumers.chain(self.owner.as_ref().map(|owner| &owner.name)).map(|name| self.pod_key(name))
    }

    /// The PodGroup of this name in the claim's namespace.
    pub fn pod_group_key(&self, name: &Name) -> PodGroupKey {
        PodGroupKey::new(self.key.namespace.clone(), name.clone())
    }

    /// The PodGroups that own the claim or have it reserved.
    pub fn pod_groups(&self) -> impl Iterator<Item = PodGroupKey> {
        let consumers = self.reserved_for.iter().filter(|c| c.is_pod_group()).map(|c| &c.name);
        consumers
            .chain(self.owning_group.as_ref().map(|owner| &owner.name))
            .map(|name| self.pod_group_key(name))
    }
}

/// A ResourceClaimTemplate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    pub key: TemplateKey,
    pub spec: Spec,
    pub controller: Option<Name>,
    /// The template's `spec` as it was served, so that a new claim keeps fields we do not know.
    pub body: serde_json::Value,
}

/// A PodSchedulingContext (Kubernetes 1.31). It has its pod's name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SchedulingContext {
    pub key: PodKey,
    pub uid: Uid,
    pub version: Version,
    /// The UID of the controlling pod.
    pub owner: Option<Uid>,
    pub selected_node: Option<NodeName>,
    /// By pod entry, the nodes that its driver refuses.
    pub unsuitable_nodes: Vec<(Name, Vec<NodeName>)>,
}
