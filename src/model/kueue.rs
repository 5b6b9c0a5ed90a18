//! Kueue's objects, and the writes with which claimant answers as its AdmissionCheck.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::{
    Cause, Fault, GroupKey, GroupName, Labels, Maker, Name, PodTemplate, Timestamp, Toleration, Uid, Version,
    long_digest,
};

/// As in the `apiVersion` of Kueue's objects.
pub const KUEUE_API_VERSION: &str = "kueue.x-k8s.io/v1beta2";
/// The `controllerName` of the AdmissionChecks that claimant answers.
pub const CHECK_CONTROLLER: &str = "claimant/fit";
/// Holds the JSON of a [`Deactivation`].
pub const DEACTIVATED_ANNOTATION: &str = "claimant/deactivated";

/// The kinds of Kueue that claimant reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoStaticStr)]
pub enum KueueKind {
    AdmissionCheck,
    ResourceFlavor,
    Workload,
}

/// Names one of Kueue's objects. Only a Workload has a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KueueKey {
    pub kind: KueueKind,
    pub namespace: Name,
    pub name: Name,
}

impl KueueKey {
    /// `namespace` is ignored for a kind that has none.
    pub fn new(kind: KueueKind, namespace: &str, name: &str) -> Self {
        let namespace = if kind == KueueKind::Workload { namespace } else { "" };
        Self { kind, namespace: namespace.into(), name: name.into() }
    }

    /// The Workload whose reservation has this key, if it is a Workload's.
    pub fn reserved_as(group: &GroupKey) -> Option<Self> {
        let GroupName::KueueWorkload(name) = &group.name else { return None };
        Some(Self::new(KueueKind::Workload, &group.namespace, name))
    }

    /// The key of a Workload's reservation.
    pub fn group_key(&self) -> GroupKey {
        GroupKey { namespace: self.namespace.clone(), name: GroupName::KueueWorkload(self.name.clone()) }
    }
}

/// An object of any of those kinds.
#[derive(Clone, Debug)]
pub enum KueueObject {
    AdmissionCheck(Arc<AdmissionCheck>),
    ResourceFlavor(Arc<ResourceFlavor>),
    Workload(Arc<KueueWorkload>),
}

impl KueueObject {
    /// Its kind and name.
    pub fn key(&self) -> &KueueKey {
        match self {
            Self::AdmissionCheck(check) => &check.key,
            Self::ResourceFlavor(flavor) => &flavor.key,
            Self::Workload(workload) => &workload.key,
        }
    }

    /// Zero for a flavor, which claimant never writes to.
    pub fn version(&self) -> Version {
        match self {
            Self::AdmissionCheck(check) => check.version,
            Self::ResourceFlavor(_) => Version::default(),
            Self::Workload(workload) => workload.version,
        }
    }
}

/// A check that a ClusterQueue can ask for.
#[derive(Clone, Debug)]
pub struct AdmissionCheck {
    pub key: KueueKey,
    pub uid: Uid,
    pub version: Version,
    /// It names [`CHECK_CONTROLLER`].
    pub is_ours: bool,
    /// Until it is, its ClusterQueues admit nothing.
    pub is_active: bool,
}

/// What Kueue adds to the pods that get quota of one flavor.
#[derive(Clone, Debug)]
pub struct ResourceFlavor {
    pub key: KueueKey,
    pub node_labels: Labels,
    pub tolerations: Vec<Toleration>,
    /// It has a `topologyName`, so Kueue chooses the nodes.
    pub has_topology: bool,
}

/// Kueue's Workload: the pods of one job, as it waits for quota or has it.
#[derive(Clone, Debug)]
pub struct KueueWorkload {
    pub key: KueueKey,
    pub uid: Uid,
    pub version: Version,
    pub created: Timestamp,
    /// By UID. Those of a group of plain pods are the pods.
    pub owners: BTreeMap<Uid, Maker>,
    /// It counts only among Workloads, since any tenant can name a WorkloadPriorityClass.
    pub priority: i32,
    /// The priority comes from the pods' own PriorityClass.
    pub has_pod_priority: bool,
    pub pod_sets: Result<Vec<KueuePodSet>, Fault>,
    /// Changes whenever the pod sets do.
    pub pod_sets_digest: Name,
    /// `spec.active`.
    pub is_active: bool,
    /// What claimant noted as it deactivated the Workload.
    pub deactivation: Option<Deactivation>,
    /// Someone else has set `spec.active` last, or has claimed that field too.
    pub is_active_set_by_another: bool,
    /// It has finished, or is being deleted.
    pub is_over: bool,
    /// Since when it has quota.
    pub quota_since: Option<Timestamp>,
    /// Since when it is admitted.
    pub admitted_since: Option<Timestamp>,
    /// Kueue is stopping it, or is about to deactivate it.
    pub is_evicted: bool,
    /// Empty while it has no quota.
    pub assignments: Vec<PodSetAssignment>,
    /// In the order of `status.admissionChecks`.
    pub checks: Vec<CheckEntry>,
}

/// So many pods of one template.
#[derive(Clone, Debug)]
pub struct KueuePodSet {
    pub name: Name,
    pub count: usize,
    /// Kueue may admit fewer.
    pub may_shrink: bool,
    pub template: Arc<PodTemplate>,
}

/// The quota that one pod set has been given.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PodSetAssignment {
    pub name: Name,
    pub count: Option<usize>,
    pub flavors: Vec<Name>,
}

/// Marks a Workload that claimant has deactivated. It is stored as JSON, since Kueue forgets the assignments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deactivation {
    pub since: Timestamp,
    pub assignments: Vec<PodSetAssignment>,
}

/// What one check has answered for a Workload.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckEntry {
    pub name: Name,
    pub state: CheckState,
    pub message: String,
    pub last_transition_time: Timestamp,
}

/// The answers that a check can give.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckState {
    /// The Workload keeps its quota, and waits.
    #[default]
    Pending,
    Ready,
    /// Kueue stops the Workload, frees its quota and queues it again.
    Retry,
    Rejected,
}

/// Where a Workload stands between Kueue and its checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkloadStage {
    /// It waits for quota, or is being stopped and will do so again.
    Queued,
    /// It has quota, and waits for its checks.
    Asking,
    /// Its pods are coming, or run.
    Admitted,
    /// claimant has deactivated it, and will wake it.
    Deactivated,
    /// It is over, or someone else has deactivated it.
    Idle,
}

impl KueueWorkload {
    /// The first arm that applies wins. Kueue admits it a moment after its last check is `Ready`, and pods may show sooner.
    pub fn stage(&self) -> WorkloadStage {
        let states = || self.checks.iter().map(|check| check.state);
        let is_refused = states().any(|state| matches!(state, CheckState::Retry | CheckState::Rejected));
        let has_passed = !self.checks.is_empty() && states().all(|state| state == CheckState::Ready);
        match () {
            () if self.is_over => WorkloadStage::Idle,
            () if !self.is_active && self.deactivation.is_some() && !self.is_active_set_by_another => {
                WorkloadStage::Deactivated
            }
            () if !self.is_active => WorkloadStage::Idle,
            () if self.quota_since.is_none() || self.is_evicted || is_refused => WorkloadStage::Queued,
            () if self.admitted_since.is_some() || has_passed => WorkloadStage::Admitted,
            () => WorkloadStage::Asking,
        }
    }

    /// Whether it was admitted, and Kueue is about to stop its pods.
    pub fn is_being_stopped(&self) -> bool {
        self.admitted_since.is_some() && self.stage() != WorkloadStage::Admitted
    }

    /// Whether its pods have no controller that Kueue could suspend. They exist already, and Kueue deletes them to stop it.
    pub fn is_of_plain_pods(&self) -> bool {
        !self.owners.is_empty() && self.owners.values().all(|owner| owner.kind == "Pod")
    }

    /// The quota that it has, or had when claimant deactivated it.
    pub fn last_assignments(&self) -> &[PodSetAssignment] {
        match &self.deactivation {
            Some(deactivation) if !self.is_active => &deactivation.assignments,
            _ => &self.assignments,
        }
    }

    /// Of [`Self::last_assignments`], that of this pod set.
    pub fn assignment_of(&self, set: &KueuePodSet) -> Option<&PodSetAssignment> {
        self.last_assignments().iter().find(|assignment| assignment.name == set.name)
    }

    /// How many of the set's pods that quota is for.
    pub fn count_of(&self, set: &KueuePodSet) -> usize {
        self.assignment_of(set).and_then(|assignment| assignment.count).unwrap_or(set.count)
    }

    /// How many pods it has quota for, if Kueue has admitted only a part of it.
    pub fn partial_count(&self) -> Option<usize> {
        let sets = self.pod_sets.as_deref().ok()?;
        let is_partial = sets.iter().any(|set| set.may_shrink && self.count_of(set) < set.count);
        is_partial.then(|| sets.iter().map(|set| self.count_of(set)).fold(0, usize::saturating_add))
    }

    /// Stands for all that decides which pods it asks for. An answer holds only while this is the same.
    pub fn demand(&self) -> Name {
        let assignments = serde_json::json!(self.last_assignments()).to_string();
        long_digest([&self.uid, self.pod_sets_digest.as_str(), &assignments])
    }
}

/// A write to one of Kueue's objects. Each is conditional on the object's version.
#[derive(Clone, Debug)]
pub enum KueueWrite {
    /// Sets the check's condition `Active`.
    Activate { check: Arc<AdmissionCheck>, at: Timestamp },
    /// Sets the entries at these positions of `status.admissionChecks`.
    Answer {
        workload: Arc<KueueWorkload>,
        positions: Vec<usize>,
        state: CheckState,
        message: String,
        at: Timestamp,
    },
    /// Clears `spec.active`, which frees the Workload's quota, and notes that claimant did.
    Deactivate { workload: Arc<KueueWorkload>, cause: Cause, at: Timestamp },
    /// Sets `spec.active`, and removes that note.
    Wake(Arc<KueueWorkload>),
}

impl KueueWrite {
    /// The object written to, as the cache had it.
    pub fn object(&self) -> KueueObject {
        match self {
            Self::Activate { check, .. } => KueueObject::AdmissionCheck(check.clone()),
            Self::Answer { workload, .. } | Self::Deactivate { workload, .. } | Self::Wake(workload) => {
                KueueObject::Workload(workload.clone())
            }
        }
    }

    /// A name for logs and metrics.
    pub fn operation(&self) -> &'static str {
        match self {
            Self::Activate { .. } => "activate_check",
            Self::Answer { state: CheckState::Retry, .. } => "send_back_workload",
            Self::Answer { .. } => "answer_check",
            Self::Deactivate { .. } => "deactivate_workload",
            Self::Wake(_) => "wake_workload",
        }
    }
}
