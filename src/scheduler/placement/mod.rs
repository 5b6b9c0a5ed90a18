//! The one question that every caller asks: where do these pods go, and with which devices?
//!
//! A pinned pod, a bind call, `/v1/fit`, `simulate` and `explain` each make a [`PlacementRequest`] and
//! read its [`PlacementResult`]. Asking holds nothing: whoever acts on the result commits it to the ledger.

use crate::{
    allocator::Options,
    claims::{Grant, Misfit, Needs, Verdict},
    ledger::NodeView,
    model::{Cause, NodeName},
    scheduler::{Query, Ranking, Refusal, RefusalReason, Shortage, Snapshot},
    selector::Selectors,
};

mod best_nodes;
mod given_nodes;
mod groups;

pub use groups::{
    fewest_running, gang_of, group_priority, group_rules, place_enough, required_label, still_needed,
    whole_group_of,
};

/// The pods are placed together or not at all.
#[derive(Clone, Copy)]
pub struct PlacementRequest<'a> {
    pub pods: &'a [Needs],
    pub nodes: Candidates<'a>,
}

/// Where the pods may go, and by which rules.
#[derive(Clone, Copy)]
pub enum Candidates<'a> {
    /// Somebody else has chosen a node for each pod, so no node filter applies.
    Given { targets: &'a [Target], options: Options<'a>, selectors: &'a Selectors },
    /// The best of the nodes that pass the query's checks.
    Best { snapshot: &'a Snapshot, query: Query<'a> },
}

/// A node that was chosen for a pod.
#[derive(Clone, Debug)]
pub struct Target {
    pub view: NodeView,
    /// The NUMA zone that the pod's devices must be in.
    pub zone: Option<i64>,
}

#[derive(Debug)]
pub enum PlacementResult {
    Placed(Placed),
    Impossible(Obstacle),
    /// The budget or the time ran out first. The pods may well fit.
    Undecided(Obstacle),
}

#[derive(Debug)]
pub struct Placed {
    /// In the order of the request.
    pub pods: Vec<Assignment>,
    /// The load score over all the pods, from 0 to 100, if we chose their nodes.
    pub score: Option<f64>,
}

#[derive(Debug)]
pub struct Assignment {
    pub node: NodeName,
    pub zone: Option<i64>,
    pub grants: Vec<Grant>,
    /// For a single pod, every node that was tried. For a member of a group, only its own.
    /// Empty if the node was given.
    pub ranking: Ranking,
}

/// What stands in the way. Pods are named by their position in the request.
#[derive(Debug)]
pub enum Obstacle {
    /// These pods cannot have their devices on this node.
    Devices { pods: Vec<usize>, node: NodeName, misfit: Misfit },
    /// Every node refuses the only pod.
    NoNode(Ranking),
    /// The pods fit nowhere together.
    NoRoom(Box<Shortage>),
    /// This pod's group cannot be placed as it is described, or is not whole yet.
    Group { pod: usize, cause: Cause },
    /// The search for a group ran out of budget, or [`Query::stop`] ended it.
    Stopped,
}

impl PlacementRequest<'_> {
    pub fn solve(self) -> PlacementResult {
        let result = match self.nodes {
            Candidates::Given { targets, options, selectors } => {
                given_nodes::place(self.pods, targets, options, selectors)
            }
            Candidates::Best { snapshot, query } => best_nodes::place(self.pods, snapshot, query),
        };
        match result {
            Ok(placed) => PlacementResult::Placed(placed),
            Err(obstacle) if obstacle.summary().reason.verdict() == Verdict::Undecided => {
                PlacementResult::Undecided(obstacle)
            }
            Err(obstacle) => PlacementResult::Impossible(obstacle),
        }
    }
}

impl PlacementResult {
    /// For a caller that reports both ways of failing alike. The obstacle's reason still tells them apart.
    pub fn placed(self) -> Result<Placed, Obstacle> {
        match self {
            Self::Placed(placed) => Ok(placed),
            Self::Impossible(obstacle) | Self::Undecided(obstacle) => Err(obstacle),
        }
    }
}

impl Obstacle {
    /// One reason and one line for the whole request.
    pub fn summary(&self) -> Refusal {
        match self {
            Self::Devices { misfit: Misfit { verdict, cause, .. }, .. } => {
                Refusal::new(RefusalReason::Devices(*verdict, cause.reason), &cause.message)
            }
            Self::NoNode(ranking) => ranking.summary(),
            Self::NoRoom(shortage) => shortage.summary(),
            Self::Group { cause, .. } => Refusal::new(
                RefusalReason::Devices(Misfit::from(cause.clone()).verdict, cause.reason),
                &cause.message,
            ),
            Self::Stopped => Refusal::new(
                RefusalReason::UNDECIDED,
                "The search ended before it found a placement, so whether the pods fit is not known.",
            ),
        }
    }

    /// Leaves out whatever could name other claims or their pods, and gives the summary.
    pub fn hide_holders(&mut self) -> Refusal {
        match self {
            Self::NoNode(ranking) => ranking.hide_holders(),
            Self::NoRoom(shortage) => shortage.hide_holders(),
            Self::Devices { .. } => {
                let mut summary = self.summary();
                summary.hide_holders();
                return summary;
            }
            Self::Group { .. } | Self::Stopped => {}
        }
        self.summary()
    }

    /// As a pod's condition would say it.
    pub fn into_misfit(self) -> Misfit {
        if let Self::Devices { misfit, .. } = self {
            return misfit;
        }
        self.summary().cause().into()
    }
}
