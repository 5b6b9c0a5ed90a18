//! What a ranking is asked, and what it says of a node that fits.

use std::sync::atomic::{AtomicBool, Ordering};

use smart_default::SmartDefault;

use super::{Checks, rounded};
use crate::model::{GroupTopology, NodeName};

/// The nodes that pods may go to.
#[derive(Clone, Copy, Debug, Default)]
pub enum NodeSet<'a> {
    #[default]
    All,
    Among(&'a [NodeName]),
    /// Each pod's node is chosen already, so the rules of their group are not checked again.
    OnePerPod(&'a [NodeName]),
}

impl<'a> NodeSet<'a> {
    /// None stands for all nodes.
    pub fn new(names: Option<&'a [NodeName]>) -> Self {
        names.map_or(Self::All, Self::Among)
    }

    /// None for all nodes.
    pub fn names(self) -> Option<&'a [NodeName]> {
        match self {
            Self::All => None,
            Self::Among(names) | Self::OnePerPod(names) => Some(names),
        }
    }
}

/// What is asked about some pods. The default is the best of all nodes, under every filter.
#[derive(Clone, Copy, Debug, SmartDefault)]
pub struct Query<'a> {
    pub nodes: NodeSet<'a>,
    pub checks: Checks,
    /// We are to bind the pod. Otherwise its devices are allocated once it is on the node.
    #[default = true]
    pub binding: bool,
    /// Stands in for what the pods' annotations say.
    pub topology: Option<&'a GroupTopology>,
    /// Once this is true, nothing more is searched, and what is not known by then is undecided.
    pub stop: Option<&'a AtomicBool>,
    /// Others wait for the answer, so a hard search is left undecided.
    pub quick: bool,
    pub explanation: Explanation,
    /// The caller reads the verdict on every node, and not only on the best.
    pub ranks_all: bool,
}

/// How much is found out about pods that do not fit. That costs more than to find that they do not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Default)]
pub enum Explanation {
    /// Any lack of room passes for devices being in use. For a group, so does whatever else rules out the nodes.
    None,
    Plain,
    /// Also looks for a tainted or cordoned node that would take them. That only adds to the message.
    #[default]
    Full,
}

impl<'a> Query<'a> {
    /// For pods whose nodes are chosen already, one for each.
    pub fn on(nodes: &'a [NodeName], checks: Checks) -> Self {
        Self { nodes: NodeSet::OnePerPod(nodes), checks, ..Self::default() }
    }

    /// The same question about these nodes only. Nodes that are chosen already stay as they are.
    pub fn among(self, names: &'a [NodeName]) -> Self {
        match self.nodes {
            NodeSet::OnePerPod(_) => self,
            _ => Self { nodes: NodeSet::Among(names), ..self },
        }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed))
    }
}

/// Nodes whose [ranks](Candidate::rank) are so close pack equally well. That is 0.02 of a score: under the default strategy,
/// up to a tenth of what a node counts for its CPU and memory being in use. Real nodes differ so by their DaemonSets.
pub(super) const EQUAL_RANKS: i64 = 200;
/// Under the default strategy, nodes whose ranks are so close waste about as much. That is 100 points of a score, or five
/// eighths of a device.
pub(super) const SIMILAR_WASTE: i64 = 1_000_000;
/// More than any other penalty.
const DISCOURAGED: f64 = 1e7;

/// A merit as a number that can be sorted.
pub(super) fn rank_of(merit: f64) -> i64 {
    (merit * 1e4).round() as i64
}

/// A node that the pod fits.
#[derive(Clone, Debug, PartialEq, Default)]
pub struct Candidate {
    pub node: NodeName,
    /// The node has a `PreferNoSchedule` taint that the pod does not tolerate, and so comes after all that have none.
    pub is_discouraged: bool,
    /// The pod's preferences put the node ahead of another that packs as well.
    pub is_preferred: bool,
    /// The node is ahead of one that packs about as well, since the pod puts off its last end less.
    pub ends_sooner: bool,
    /// How many `firstAvailable` alternatives are passed over. Fewer outranks any score.
    pub preference: u32,
    /// The kubelet would take the pod's CPUs from another NUMA zone than its devices are in. That comes next.
    pub misaligned: bool,
    /// From 0 to 100.
    pub load: f64,
    /// From 0 to 100.
    pub topology: f64,
    /// The NUMA zone from which to allocate.
    pub zone: Option<i64>,
    /// Roughly how many more such pods the node's devices could take, if the pod takes any.
    pub spare: Option<u32>,
}

impl Candidate {
    /// The load and topology scores together, from 0 to 200.
    pub fn score(&self) -> f64 {
        rounded(self.load + self.topology)
    }

    /// One number that orders candidates as a ranking does but for the pod's preferences, the greatest first.
    pub fn merit(&self) -> f64 {
        self.score() - self.penalty()
    }

    /// The merit as a number that can be sorted.
    pub(super) fn rank(&self) -> i64 {
        rank_of(self.merit())
    }

    /// Each step outweighs any score.
    pub(super) fn penalty(&self) -> f64 {
        201.0 * (2.0 * f64::from(self.preference) + f64::from(self.misaligned))
            + DISCOURAGED * f64::from(self.is_discouraged)
    }
}
