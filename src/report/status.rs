//! What `claimant status` shows: who leads, the devices by class and by holder, and the pods that wait.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    census::{ClassCensus, DeviceCount, holdings, largest_pod},
    gap::Gap,
    ignored_labels::IgnoredLabel,
    installation::{GuardState, Installation, LeaseHolder},
    world::World,
};
use crate::{
    model::{ClassName, Kind, Name, NodeName, Timestamp},
    wire::{LEASES, VALIDATING_WEBHOOKS},
};

/// The whole status. It has points in time and no durations, so that it is the same for a cluster and its dump.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub leader: LeaseHolder,
    pub guard: GuardState,
    pub classes: Vec<ClassRow>,
    pub namespaces: Vec<NamespaceRow>,
    /// The longest wait first.
    pub waiting: Vec<WaitingPod>,
    pub overlaps: Vec<String>,
    pub ignored_labels: Vec<IgnoredLabel>,
    pub unseen: Vec<Gap>,
}

/// The devices of one class. A figure is None where something that could not be read bears on it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClassRow {
    pub name: ClassName,
    pub total: Option<DeviceCount>,
    pub free: Option<DeviceCount>,
    pub partly_free: Option<DeviceCount>,
    pub allocated: Option<DeviceCount>,
    pub saved: Option<DeviceCount>,
    pub tainted: Option<DeviceCount>,
    pub unavailable: Option<DeviceCount>,
    pub whole_nodes_free: Option<usize>,
    pub largest_pod: Option<usize>,
}

/// What the claims of one namespace hold.
#[derive(Serialize)]
pub struct NamespaceRow {
    pub name: Name,
    pub classes: BTreeMap<ClassName, DeviceCount>,
}

/// A pod that needs devices and cannot start yet.
#[derive(Serialize)]
pub struct WaitingPod {
    pub namespace: Name,
    pub name: Name,
    pub reason: Name,
    /// When the pod was created.
    pub since: Option<Timestamp>,
    /// The node that it is pinned or deferred to.
    pub node: Option<NodeName>,
    pub group: Option<String>,
}

impl ClusterStatus {
    /// Counts the holdings of every namespace, or only those of one.
    pub fn of(world: &World, only: Option<&str>, waiting: Vec<WaitingPod>) -> Self {
        let Installation { leader, guard, namespace, .. } = &world.installation;
        Self {
            leader: leader.clone(),
            guard: *guard,
            classes: classes(world),
            namespaces: namespaces(world, only),
            waiting,
            overlaps: world.ledger().overlaps().map(ToString::to_string).collect(),
            ignored_labels: namespace
                .iter()
                .flat_map(|own| IgnoredLabel::all_in(world.ledger(), own))
                .collect(),
            unseen: world.gaps_with(&[LEASES, VALIDATING_WEBHOOKS]),
        }
    }
}

fn classes(world: &World) -> Vec<ClassRow> {
    let knows_total = world.sees(Kind::Slice);
    let knows_use = knows_total && world.sees(Kind::Claim);
    let knows_free = knows_use && world.sees(Kind::TaintRule);
    let knows_nodes = knows_free && world.sees(Kind::Node);
    let ledger = world.ledger();
    let row = |(name, census): (ClassName, ClassCensus)| ClassRow {
        total: knows_total.then_some(census.tally.total),
        free: knows_free.then_some(census.tally.free),
        partly_free: knows_free.then_some(census.tally.partly_free),
        allocated: knows_use.then_some(census.tally.allocated),
        saved: knows_use.then_some(census.tally.saved),
        tainted: knows_free.then_some(census.tally.tainted),
        unavailable: knows_free.then_some(census.tally.unavailable),
        whole_nodes_free: knows_nodes.then(|| census.whole_nodes_free(ledger)),
        largest_pod: knows_nodes.then(|| largest_pod(&name, &census, ledger, world.selectors())),
        name,
    };
    ClassCensus::of(ledger, world.selectors()).into_iter().map(row).collect()
}

fn namespaces(world: &World, only: Option<&str>) -> Vec<NamespaceRow> {
    let mut held = BTreeMap::<Name, BTreeMap<ClassName, DeviceCount>>::new();
    for claim in world.ledger().claims() {
        let namespace = &claim.key.namespace;
        if world.ledger().is_saving(claim) || only.is_some_and(|only| namespace != only) {
            continue;
        }
        for (class, holding) in holdings(claim, world.ledger()) {
            *held.entry(namespace.clone()).or_default().entry(class).or_default() += holding.count;
        }
    }
    held.into_iter().map(|(name, classes)| NamespaceRow { name, classes }).collect()
}
