//! What a choice of victims is asked.

use std::collections::BTreeSet;

use crate::{
    model::{NodeName, PodKey, Timestamp},
    scheduler::Query,
};

#[derive(Clone, Copy, Debug)]
pub struct Rules<'a> {
    pub now: Timestamp,
    /// A claim whose consumers are all absent or finished is being freed. False for files and partial reads, where an
    /// absent pod may run.
    pub knows_every_pod: bool,
    /// Pods that go anyway (other preemptors' victims). Like terminating pods they cost nothing, and are not listed as
    /// victims. Those not yet terminating still count against budgets.
    pub leaving: &'a BTreeSet<PodKey>,
    /// Never chosen.
    pub spared: &'a BTreeSet<PodKey>,
    pub method: Method,
}

impl Rules<'static> {
    /// For a question that changes nothing, and knows of no other preemptor.
    pub fn what_if(now: Timestamp, knows_every_pod: bool) -> Self {
        static NOBODY: BTreeSet<PodKey> = BTreeSet::new();
        Self { now, knows_every_pod, leaving: &NOBODY, spared: &NOBODY, method: Method::Evict }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// Pods of lower priority may go, within their budgets, and a group only down to its size or as a whole.
    Evict,
    /// No victims: only what is free or being freed counts.
    Await,
    /// Saving up: nobody is evicted, so any pod may be waited for, whatever its priority, budget or group, except a
    /// node-bound one without devices. The victims are those waited for, where the pods need the fewest more devices.
    Outlast,
}

#[derive(Clone, Copy, Debug)]
pub enum Nodes<'a> {
    Best(Query<'a>),
    /// One for each pod: devices only for a pod that is on its node already, devices and room for one that is not.
    Given(&'a [NodeName]),
}

impl<'a> Nodes<'a> {
    /// None for all.
    pub(super) fn names(&self) -> Option<&'a [NodeName]> {
        match self {
            Self::Best(query) => query.nodes,
            Self::Given(names) => Some(names),
        }
    }

    /// Nodes that are given stay as they are.
    pub(super) fn among(self, names: &'a [NodeName]) -> Self {
        match self {
            Self::Best(query) => Self::Best(Query { nodes: Some(names), ..query }),
            given => given,
        }
    }
}
