//! The phases of a pod, with one planner for each. `docs/architecture.md` draws the transitions.
//!
//! A phase is never stored. `State::phase_of` works it out at the start of each turn, from the pod and from the attempt
//! that it is in, so a new leader goes on wherever the last one stopped. A planner is a pure function that returns the
//! next [`Step`]. Its writes change the pod or its claims, and the watch then gives the pod another turn.

mod abandoned;
pub(super) mod attempt;
pub(super) mod bound;
pub(super) mod finished;
pub(super) mod held_back;
pub(super) mod placed;
mod with_scheduler;

use self::{attempt::AttemptTurn, bound::Bound, held_back::HeldBack, placed::Placed};
use super::{
    serve::ServeInput,
    step::{PodInput, Progress, Step},
    useful_pools::useful_pools,
};
use crate::selector::Selectors;

/// Where a pod is in its life, with what only that phase's planner reads.
#[derive(Clone, Debug)]
pub(super) enum PodPhase {
    /// It is gated or deferred, and waits for claimant to find it room.
    HeldBack(HeldBack),
    /// It is up to its scheduler. `was_attempted` says that we may have reserved for it even so.
    WithScheduler { was_attempted: bool },
    /// A bind call has named victims for it, or it takes over saved devices, and it waits for those.
    AwaitingVictims,
    /// It is getting its devices on a node, before it is bound.
    InAttempt(AttemptTurn, ServeInput),
    /// It has a bind token, but the bind call has failed or was cut short.
    Abandoned,
    /// It has its devices, and another scheduler is to bind it by a deadline.
    Placed(Placed),
    /// It is on a node, whether it was pinned or bound there.
    Bound(Bound, ServeInput),
    /// It has succeeded or failed.
    Finished,
}

impl PodPhase {
    /// Plans the pod's next step.
    pub fn plan(&self, input: &PodInput, selectors: &Selectors) -> Step {
        let mut step = match self {
            Self::HeldBack(held_back) => held_back::next(input, held_back),
            Self::WithScheduler { was_attempted } => with_scheduler::next(input, *was_attempted),
            Self::AwaitingVictims => with_scheduler::await_victims(input),
            Self::InAttempt(turn, on_node) => attempt::next(input, turn, on_node, selectors),
            Self::Abandoned => abandoned::next(input),
            Self::Placed(placed) => placed::next(input, placed),
            Self::Bound(bound, on_node) => bound::next(input, bound, on_node, selectors),
            Self::Finished => finished::next(input),
        };
        if let (Progress::Waiting(_), Some(view)) =
            (&step.progress, self.on_node().and_then(ServeInput::view))
        {
            step.useful_pools = useful_pools(&input.needs, view, selectors);
        }
        step
    }

    /// The node that the pod is served on, in the phases that allocate.
    pub fn on_node(&self) -> Option<&ServeInput> {
        match self {
            Self::InAttempt(_, on_node) | Self::Bound(_, on_node) => Some(on_node),
            _ => None,
        }
    }
}
