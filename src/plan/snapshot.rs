//! What the planner of a pod sees, and what any planner returns.

use std::{sync::Arc, time::Duration};

use super::{Action, Needs, Write};
use crate::{allocator::Options, ledger::NodeView, model::*};

#[derive(Clone, Debug)]
pub(super) struct PodSnapshot {
    pub needs: Needs,
    /// Of the pod's node, or the node of its bind call. None if there is no such node.
    pub view: Option<NodeView>,
    pub context: Option<Arc<SchedulingContext>>,
    pub options: Options,
    pub bind: Option<BindTurn>,
    /// Missing claims are ours to create, rather than the stock controller's.
    pub may_create: bool,
    /// A wait for the stock controller is still too short to be worth a write.
    pub patient: bool,
    /// Why no device can be allocated for the time being, if pods should be told.
    pub embargo: Option<Cause>,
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

/// A pod's part in a bind call.
#[derive(Clone, Debug)]
pub(super) struct BindTurn {
    pub node: NodeName,
    pub mark: Name,
    /// Every pod of the group has its devices, and the caller is waiting.
    pub go: bool,
}

pub(super) type Earmarks = Vec<(ClaimKey, Arc<Allocation>)>;

#[derive(Clone, Debug, Default)]
pub(super) struct Step {
    /// In order. After one that fails, the rest are skipped.
    pub actions: Vec<Action>,
    /// Devices to keep for the pod until its next step.
    pub earmarks: Earmarks,
    pub progress: Progress,
    /// When to look again, though nothing has changed.
    pub revisit: Option<Duration>,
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
