//! What the planner of a pod sees in every phase, and the step that it returns.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Action, members::Members};
use crate::{
    allocator::Options,
    claims::Needs,
    fragmentation::Mix,
    ledger::Earmarks,
    model::{Cause, Claim, HandOver, NodeName, PodKey, PoolId, Reason, Timestamp, Write},
};

/// What is known of a pod and its claims in every phase. It is copied out of the state, so planning needs no lock.
#[derive(Clone, Debug)]
pub(super) struct PodInput {
    pub needs: Needs,
    pub members: Option<Box<Members>>,
    pub options: Options<'static>,
    pub mix: Option<Arc<Mix>>,
    pub creator: Creator,
    /// No write of an earlier leader can still allocate one of the pod's claims.
    pub fenced: bool,
    /// Why the last write for one of the pod's claims failed, until it is time to try again.
    pub claim_write_failure: Option<Cause>,
    /// The last write to the pod itself failed.
    pub pod_write_failed: bool,
    pub wait: WaitInput,
    pub now: Timestamp,
}

impl PodInput {
    /// The claims that the pod needs, and any further ones that it owns or has reserved.
    pub fn all_claims(&self) -> impl Iterator<Item = &Arc<Claim>> {
        self.needs.claims().chain(&self.needs.surplus)
    }
}

/// What decides how a pod that waits is told so, and for how long it may wait.
#[derive(Clone, Debug)]
pub(super) struct WaitInput {
    /// What the pod waits for, if it is nominated.
    pub awaited: Option<Cause>,
    /// An autoscaler is to add a node for it.
    pub wants_node: bool,
    /// Why no eviction would help it, if that has been looked into.
    pub no_victims: Option<Cause>,
    /// Why its group is not started again, if that has been looked into.
    pub not_restarted: Option<Cause>,
    /// A wait for kube-controller-manager is still too short to be worth a write.
    pub is_brief: bool,
    pub give_up_after: Option<Duration>,
}

impl WaitInput {
    /// Whether room is being made for the pod by other pods' leaving.
    pub fn has_victims(&self) -> bool {
        self.awaited.as_ref().is_some_and(|cause| cause.reason == Reason::WaitingForVictims)
    }
}

/// Why a gated or deferred pod gets no devices, after a node has been looked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum NotPlaced {
    Waits(Cause),
    /// It waits, and any new node that suits it would help.
    WantsNode(Cause),
    /// Its scheduler is to choose the node.
    LeftToScheduler(NodeHint, Cause),
}

/// What leads a scheduler that chooses a pod's node itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct NodeHint {
    /// Where the pod is counted until it is bound.
    pub nominated: Option<NodeName>,
    pub hand_over: HandOver,
}

/// Who creates a pod's missing claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Creator {
    Us,
    /// The stock controller has a short head start, for which the pod keeps its place in line.
    StockFirst,
    Stock,
}

/// What is done for a pod without a node once it has its devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Goal {
    /// Binding it, for the caller of a bind call.
    #[default]
    Bind,
    /// Binding it to the node that it was pinned to.
    BindDeferred,
    /// Admitting another scheduler's Binding.
    Admit,
    Ungate(HandOver),
}

impl Goal {
    /// The pods that must be bound first.
    pub(super) fn prerequisites(&self) -> &[PodKey] {
        if let Self::Ungate(hand_over) = self { &hand_over.after } else { &[] }
    }

    /// Whether claimant has set out by itself, so that only the pod's condition can say how it goes.
    pub(super) fn is_our_own(&self) -> bool {
        matches!(self, Self::BindDeferred | Self::Ungate(_))
    }
}

/// A pod's next writes, and how far it has come.
#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    /// In order. After one that fails, the rest are skipped.
    pub actions: Vec<Action>,
    /// Devices to keep for the pod until its next step.
    pub earmarks: Earmarks,
    pub progress: Progress,
    /// When to look again, though nothing has changed.
    pub revisit: Option<Duration>,
    /// For a pod that waits: only a device that is freed in one of these can help it. None stands for any.
    pub useful_pools: Option<BTreeSet<PoolId>>,
}

/// How far a pod has come towards its devices.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Progress {
    /// There is nothing to serve.
    #[default]
    Idle,
    Working,
    Waiting(Cause),
    /// The pod has its devices, and its status says so or is about to.
    Served,
}

impl Step {
    /// A step whose writes need no live read.
    pub fn new(progress: Progress, writes: impl IntoIterator<Item = Write>) -> Self {
        Self { actions: writes.into_iter().map(Action::from).collect(), progress, ..Self::default() }
    }

    /// A step after which there is more to do.
    pub fn working(actions: Vec<Action>) -> Self {
        Self { actions, progress: Progress::Working, ..Self::default() }
    }

    /// A step of one write, after which there is more to do.
    pub fn writing(write: Write) -> Self {
        Self::working(vec![write.into()])
    }

    /// A step without writes, for a pod that cannot go on.
    pub fn waiting(cause: Cause) -> Self {
        Self::new(Progress::Waiting(cause), [])
    }
}
