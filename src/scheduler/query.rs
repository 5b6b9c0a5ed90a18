//! What a ranking is asked, and what it says of a node that fits.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::model::{GroupTopology, NodeName};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Checks {
    #[default]
    All,
    /// Devices, topology and the proportional reserve: what the caller's scheduler has not checked.
    Ours,
    /// Those, and the node filters that no eviction could satisfy.
    Lasting,
}

#[derive(Clone, Copy, Debug)]
pub struct Query<'a> {
    /// Without a list, every node.
    pub nodes: Option<&'a [NodeName]>,
    pub checks: Checks,
    /// We are to bind the pod. Otherwise its devices are allocated once it is on the node.
    pub binding: bool,
    /// Stands in for what the pods' annotations say.
    pub topology: Option<&'a GroupTopology>,
    /// Once this is true, nothing more is searched, and what is not known by then is undecided.
    pub stop: Option<&'a AtomicBool>,
    /// Others wait for the answer, so a hard search is left undecided.
    pub quick: bool,
    /// If the pods do not fit, look for a tainted or cordoned node that would take them. That only adds to the message.
    pub tries_tainted_nodes: bool,
}

impl Default for Query<'_> {
    fn default() -> Self {
        Self {
            nodes: None,
            checks: Checks::All,
            binding: true,
            topology: None,
            stop: None,
            quick: false,
            tries_tainted_nodes: true,
        }
    }
}

impl Query<'_> {
    pub fn is_stopped(&self) -> bool {
        self.stop.is_some_and(|stop| stop.load(Ordering::Relaxed))
    }
}

/// A node that the pod fits.
#[derive(Clone, Debug, PartialEq)]
pub struct Candidate {
    pub node: NodeName,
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
    pub fn score(&self) -> f64 {
        rounded(self.load + self.topology)
    }

    /// One number that orders candidates as a ranking does, the greatest first.
    pub fn merit(&self) -> f64 {
        self.score() - self.penalty()
    }

    /// The merit as a number that can be sorted.
    pub(super) fn rank(&self) -> i64 {
        (self.merit() * 1e4).round() as i64
    }

    /// Each step outweighs any score.
    pub(super) fn penalty(&self) -> f64 {
        201.0 * (2.0 * f64::from(self.preference) + f64::from(self.misaligned))
    }
}

/// Scores that are equal on paper must tie, whatever the order in which they were summed.
pub(super) fn rounded(score: f64) -> f64 {
    (score * 1e4).round() / 1e4
}
