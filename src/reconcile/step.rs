//! What the planner of a pod sees, and what any planner returns.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    Action,
    members::Members,
    sharers::Sharers,
    unbound_input::{HeldBack, PlacedInput},
};
use crate::{
    allocator::Options,
    claims::{Needs, Target},
    fragmentation::Mix,
    ledger::{Earmarks, NodeView},
    model::{Cause, Name, Narrowing, NodeName, PoolId, SchedulingContext, Timestamp, Write},
};

/// All that planning reads, copied out of the state so that it needs no lock.
#[derive(Clone, Debug)]
pub(super) struct PodInput {
    pub needs: Needs,
    /// Of the pod's node, or the node of its bind call. None if there is no such node.
    pub target: Option<Target>,
    pub sharers: Option<Box<Sharers>>,
    pub members: Option<Box<Members>>,
    pub context: Option<Arc<SchedulingContext>>,
    pub options: Options<'static>,
    pub mix: Option<Arc<Mix>>,
    pub bind: Option<BindTurn>,
    /// For a pod that has no node and is in no attempt.
    pub held_back: Option<Box<HeldBack>>,
    pub placed: Option<Box<PlacedInput>>,
    /// The pod has no node, and what is reserved for it may be our doing even if nothing marks it so.
    pub was_attempted: bool,
    /// How long a scheduler has to bind a pod that we place.
    pub placement_timeout: Duration,
    /// What the pod waits for, if it is nominated.
    pub awaited: Option<Cause>,
    /// Why no eviction would help it, if that has been looked into.
    pub no_victims: Option<Cause>,
    pub creator: Creator,
    /// A wait for the stock controller is still too short to be worth a write.
    pub patient: bool,
    /// Why no device can be allocated for the time being, if pods should be told.
    pub suspension: Option<Cause>,
    /// The last write to the pod itself failed.
    pub pod_write_failed: bool,
    /// No write of an earlier leader can still allocate one of the pod's claims.
    pub fenced: bool,
    /// Why the last write for one of the pod's claims failed, until it is time to try again.
    pub setback: Option<Cause>,
    /// We watched the pod being bound with its claims already reserved.
    pub placed_by_scheduler: bool,
    /// Several other pods wait on the same node.
    pub crowded: bool,
    pub give_up_after: Option<Duration>,
    pub now: Timestamp,
    /// The source of share ids.
    pub entropy: u128,
}

impl PodInput {
    pub fn view(&self) -> Option<&NodeView> {
        self.target.as_ref().map(|target| &target.view)
    }
}

/// Who creates a pod's missing claims.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Creator {
    Us,
    /// The stock controller has a short head start, for which the pod keeps its place in line.
    StockFirst,
    Stock,
}

/// A pod's part in an attempt to get it devices before it is bound.
#[derive(Clone, Debug)]
pub(super) struct BindTurn {
    pub node: NodeName,
    pub mark: Name,
    /// Every pod of the group has its devices, and the caller is waiting.
    pub go: bool,
    pub goal: Goal,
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
    Ungate(Narrowing),
}

impl Goal {
    /// Whether claimant has set out by itself, so that only the pod's condition can say how it goes.
    pub(super) fn is_our_own(&self) -> bool {
        matches!(self, Self::BindDeferred | Self::Ungate(_))
    }
}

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
    pub fn new(progress: Progress, writes: impl IntoIterator<Item = Write>) -> Self {
        Self { actions: writes.into_iter().map(Action::from).collect(), progress, ..Self::default() }
    }

    pub fn working(actions: Vec<Action>) -> Self {
        Self { actions, progress: Progress::Working, ..Self::default() }
    }

    pub fn waiting(cause: Cause) -> Self {
        Self::new(Progress::Waiting(cause), [])
    }
}
