//! The answer for pods that fit.

use super::Ranking;
use crate::{claims::Grant, model::NodeName};

/// Where some pods go.
#[derive(Debug)]
pub struct Placed {
    /// In the order of the request.
    pub pods: Vec<Assignment>,
    /// Their positions, in an order in which each passes its spread and affinity with those before it on their nodes.
    pub order: Vec<usize>,
    /// The load score over all the pods, from 0 to 100, unless their nodes were given.
    pub score: Option<f64>,
}

/// One pod's node, and its devices there.
#[derive(Debug)]
pub struct Assignment {
    pub node: NodeName,
    pub zone: Option<i64>,
    pub grants: Vec<Grant>,
    /// For a single pod, the nodes that were tried. For a member of a group, only its own. Empty if the node was given.
    pub ranking: Ranking,
}
