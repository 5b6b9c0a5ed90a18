//! Pods.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use super::{
    ClaimKey, GroupKey, JOB_NAME_LABEL, JOB_SET_LABEL, JobTracking, Maker, Membership, Name, NodeName,
    NodeRequirements, NodeSelector, Operator, PodGroupKey, PodKey, RAY_NODE_TYPE_LABEL, Reason, Scheduling,
    TemplateKey, Timestamp, Toleration, Uid, Unbound, Version, WorkloadKey, WorkloadKind,
    generated_claim_name, time_between,
};

/// The type of the condition through which we report.
pub const CONDITION: &str = "claimant/DevicesAllocated";
/// Changes once a pod's claims are reserved, because only a changed annotation wakes the kubelet.
pub const WAKE_ANNOTATION: &str = "claimant/wake";
/// The bind token of an unbound pod whose reservations are ours to release.
pub const BIND_TOKEN_ANNOTATION: &str = "claimant/binding";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub key: PodKey,
    pub uid: Uid,
    pub version: Version,
    pub created: Timestamp,
    pub deleting: bool,
    /// `deletionTimestamp`: when its grace period ends.
    pub leaves_by: Option<Timestamp>,
    /// That of its deletion, or else that of its spec.
    pub grace_seconds: u32,
    pub node: Option<NodeName>,
    /// Its PodGroup may have another: see [`Ledger::priority_of`](crate::ledger::Ledger::priority_of).
    pub priority: i32,
    /// `preemptionPolicy: Never`.
    pub never_preempts: bool,
    /// `restartPolicy: Never`.
    pub never_restarts: bool,
    /// A mirror pod or a DaemonSet's, which exists for the sake of one node.
    pub is_node_bound: bool,
    /// It stands in for a member of a group that does not exist yet.
    pub is_to_come: bool,
    pub job_tracking: JobTracking,
    pub phase: Phase,
    pub health: Health,
    /// The phase is `Succeeded`.
    pub succeeded: bool,
    /// Some container, init containers included, has been started.
    pub started: bool,
    /// A scheduler has tried and failed: `PodScheduled` is `False`, and not just for a gate or by our mark.
    pub unschedulable: bool,
    /// We have set `PodScheduled` to `Unschedulable`, for an autoscaler to see.
    pub is_marked: bool,
    /// When `PodScheduled` became `True`.
    pub scheduled: Option<Timestamp>,
    /// `status.startTime`, from which its kubelet counts its deadline.
    pub started_at: Option<Timestamp>,
    /// `spec.schedulingGroup.podGroupName`.
    pub group: Option<Name>,
    pub entries: Vec<Entry>,
    /// Those that could tolerate a node's `NoSchedule` taint, if the pod has claims.
    pub tolerations: Vec<Toleration>,
    /// `status.resourceClaimStatuses`: by entry, the generated claim, or none if none is needed.
    pub recorded: Vec<(Name, Option<Name>)>,
    /// Init containers, then regular ones. Empty unless one asks for an extended resource.
    pub containers: Vec<Container>,
    /// The claim that `status.extendedResourceClaimStatus` names.
    pub extended_claim: Option<Name>,
    /// Our [`CONDITION`].
    pub condition: Option<Box<Condition>>,
    /// The value of [`WAKE_ANNOTATION`].
    pub wake: Option<Name>,
    /// The value of [`BIND_TOKEN_ANNOTATION`].
    pub bind_token: Option<Name>,
    /// Read it through [`Self::unbound`].
    pub unbound: Option<Box<Unbound>>,
    /// Decoded only where nodes are chosen. The pods of one controller share it.
    pub scheduling: Option<Arc<Scheduling>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Pending,
    /// `Running` or `Unknown`.
    Running,
    /// `Succeeded` or `Failed`.
    Finished,
}

/// What a pod is to a PodDisruptionBudget. A hand-written pod is ready unless its status says otherwise.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Ready,
    Unready,
    Pending,
}

/// An entry of `spec.resourceClaims`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: Name,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Claim(Name),
    Template(Name),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub name: Name,
    /// An init container that is not a sidecar, and so ends before the next container starts.
    pub transient: bool,
    /// Every requested resource, sorted by name, with its amount rounded up. A limit stands in for
    /// a missing request.
    pub requests: Vec<(Name, u64)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Condition {
    pub status: bool,
    pub reason: Name,
    pub message: String,
    /// `lastTransitionTime`.
    pub since: Timestamp,
}

/// The prefix under which every DeviceClass can be requested as an extended resource.
pub const CLASS_RESOURCE_PREFIX: &str = "deviceclass.resource.kubernetes.io/";

/// Whether a DeviceClass could back a resource of this name.
pub fn is_extended_resource(name: &str) -> bool {
    name.starts_with(CLASS_RESOURCE_PREFIX) || (name.contains('/') && !name.contains("kubernetes.io/"))
}

impl Pod {
    pub fn scheduling(&self) -> &Scheduling {
        static NONE: LazyLock<Scheduling> = LazyLock::new(Scheduling::default);
        self.scheduling.as_deref().unwrap_or(&NONE)
    }

    /// Empty once the pod has a node.
    pub fn unbound(&self) -> &Unbound {
        static NONE: LazyLock<Unbound> = LazyLock::new(Unbound::default);
        self.unbound.as_deref().filter(|_| self.node.is_none()).unwrap_or(&NONE)
    }

    pub fn requirements(&self) -> &Arc<NodeRequirements> {
        &self.scheduling().requirements
    }

    /// What the pod says of its group, if it has one.
    pub fn membership(&self) -> Option<&Membership> {
        self.scheduling().membership.as_deref()
    }

    /// What makes the pod, if it has a controller.
    pub fn maker(&self) -> Option<&Maker> {
        self.scheduling().maker.as_deref()
    }

    /// The workloads that a member belongs to, the outermost first.
    pub fn workloads(&self) -> impl Iterator<Item = WorkloadKey> {
        let job_set = self.labelled(WorkloadKind::JobSet, JOB_SET_LABEL);
        job_set.into_iter().chain(self.membership().and_then(|_| self.workload()))
    }

    /// Its maker, if that is of a known kind.
    pub fn workload(&self) -> Option<WorkloadKey> {
        self.maker()?.workload(&self.key.namespace)
    }

    fn labelled(&self, kind: WorkloadKind, label: &str) -> Option<WorkloadKey> {
        Some(kind.named(&self.key.namespace, self.scheduling().labels.get(label)?))
    }

    /// The same for any pod. One may come twice.
    pub fn workloads_above(&self) -> impl Iterator<Item = WorkloadKey> {
        self.workloads().chain(self.workload())
    }

    /// The Job and the JobSet that its labels name, whether or not it is in a group.
    pub fn labelled_workloads(&self) -> impl Iterator<Item = WorkloadKey> {
        let kinds = [(WorkloadKind::Job, JOB_NAME_LABEL), (WorkloadKind::JobSet, JOB_SET_LABEL)];
        kinds.into_iter().filter_map(|(kind, label)| self.labelled(kind, label))
    }

    /// Whether its maker is known to make it again, once it is evicted or has failed.
    pub fn is_replaced(&self) -> bool {
        match self.workload().map(|key| key.kind) {
            // With the restart policy `Never`, the job fails with the pod.
            Some(WorkloadKind::PyTorchJob) => !self.never_restarts,
            // A cluster's work ends with its head, and a RayJob's cluster may get no other.
            Some(WorkloadKind::RayCluster) => {
                self.scheduling().labels.get(RAY_NODE_TYPE_LABEL).is_some_and(|it| it == "worker")
            }
            // A failed worker stays, and the launcher fails with it.
            Some(WorkloadKind::MpiJob) | None => false,
            Some(_) => true,
        }
    }

    /// The pod as its controller would make it again: without a node, a status or claims of its own.
    pub fn made_again(self) -> Self {
        Self {
            key: self.key,
            uid: self.uid,
            version: self.version,
            created: self.created,
            priority: self.priority,
            group: self.group,
            entries: self.entries,
            tolerations: self.tolerations,
            containers: self.containers,
            scheduling: self.scheduling,
            never_restarts: self.never_restarts,
            ..Self::default()
        }
    }

    /// Stands in for the pod that takes this one's place. It has the same name, and this required node affinity.
    pub fn successor(&self, node_affinity: Option<NodeSelector>) -> Self {
        let requirements =
            Arc::new(NodeRequirements { node_affinity, ..NodeRequirements::clone(self.requirements()) });
        Self {
            uid: Uid(format!("{}-again", self.uid).into()),
            version: Version::default(),
            scheduling: Some(Arc::new(Scheduling { requirements, ..self.scheduling().clone() })),
            ..self.clone().made_again()
        }
    }

    pub fn group_key(&self) -> Option<GroupKey> {
        let name = self.membership()?.name.clone();
        Some(GroupKey { namespace: self.key.namespace.clone(), name })
    }

    pub fn pod_group_key(&self) -> Option<PodGroupKey> {
        Some(PodGroupKey::new(self.key.namespace.clone(), self.group.clone()?))
    }

    /// The one value of the label that the pod is kept to, if it is with its scheduler and has no node yet.
    pub fn narrowed_to(&self, label: &Name) -> Option<&Name> {
        let is_with_scheduler = self.node.is_none() && !self.is_done() && !self.unbound().is_gated();
        let affinity = self.requirements().node_affinity.as_ref().filter(|_| is_with_scheduler)?;
        let requirements = &affinity.node_selector_terms.first()?.match_expressions;
        let last = requirements.iter().rfind(|it| it.key == *label && it.operator == Operator::In)?;
        if let [value] = &last.values[..] { Some(value) } else { None }
    }

    /// Whether the kubelet has certainly prepared the pod's claims.
    pub fn has_started(&self) -> bool {
        self.started || self.phase == Phase::Running
    }

    /// Whether the pod could ever need a device from DRA. Other pods matter only as load.
    pub fn may_need_devices(&self) -> bool {
        !self.entries.is_empty() || !self.containers.is_empty()
    }

    /// Whether the controller may have a write to make for the pod.
    pub fn takes_turns(&self) -> bool {
        self.may_need_devices()
            || self.unbound().concerns_us()
            || self.is_reported(false)
            || self.job_tracking == JobTracking::Suspended
    }

    /// How long the pod may take to stop: what is left of its grace period, or all of that if it were deleted now.
    pub fn time_to_stop(&self, now: Timestamp) -> Duration {
        let grace = Duration::from_secs(if self.node.is_some() { self.grace_seconds.into() } else { 0 });
        self.leaves_by.map_or(grace, |due| time_between(now, due).min(grace))
    }

    /// How long it has run. Until its kubelet has taken it, that is how long it has had its node, or has existed.
    pub fn run_for(&self, now: Timestamp) -> Duration {
        time_between(self.started_at.or(self.scheduled).unwrap_or(self.created), now)
    }

    /// Whether the pod will never run again. A terminating pod on a node may still be running.
    pub fn is_done(&self) -> bool {
        self.phase == Phase::Finished || (self.deleting && self.node.is_none())
    }

    /// Whether the pod neither has ended nor is about to.
    pub fn is_live(&self) -> bool {
        !self.deleting && !self.is_done()
    }

    pub fn is_reported(&self, status: bool) -> bool {
        self.condition.as_ref().is_some_and(|condition| condition.status == status)
    }

    pub fn waits_with(&self, reason: Reason) -> bool {
        self.condition.as_ref().is_some_and(|condition| condition.reason == reason.as_str())
    }

    pub fn claim_key(&self, name: &Name) -> ClaimKey {
        ClaimKey::new(self.key.namespace.clone(), name.clone())
    }

    /// The name that we give a claim of the pod's extended resources. `mark` tells one attempt to bind from another.
    pub fn extended_claim_key(&self, mark: &str) -> ClaimKey {
        let attempt = Uid(format!("{}/{mark}", self.uid).into());
        self.claim_key(&generated_claim_name(&self.key.name, "extended-resources", &attempt))
    }

    pub fn template_key(&self, name: &Name) -> TemplateKey {
        TemplateKey::new(self.key.namespace.clone(), name.clone())
    }

    /// Every claim that the pod's spec or status names.
    pub fn named_claims(&self) -> impl Iterator<Item = ClaimKey> {
        let direct = self.entries.iter().filter_map(|entry| match &entry.source {
            Source::Claim(name) => Some(name),
            Source::Template(_) => None,
        });
        let recorded = self.recorded.iter().filter_map(|(_, name)| name.as_ref());
        direct.chain(recorded).chain(&self.extended_claim).map(|name| self.claim_key(name))
    }

    pub fn templates(&self) -> impl Iterator<Item = TemplateKey> {
        self.entries.iter().filter_map(|entry| match &entry.source {
            Source::Template(name) => Some(self.template_key(name)),
            Source::Claim(_) => None,
        })
    }
}
