//! What `claimant status` shows: who leads, the devices by class and by holder, and the pods that wait.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    census::{ClassCensus, ClassTally, DeviceCount, PluginCensus, holdings, largest_pod, plugin_holdings},
    gap::Gap,
    ignored_labels::IgnoredLabel,
    installation::{GuardState, Installation, LeaseHolder},
    world::World,
};
use crate::{
    model::{ClassName, Kind, Name, NodeName, PodKey, Timestamp},
    reconcile::{GroupPhase, Roster},
    scheduler::{
        Scenario,
        victims::{FreeableNodes, MoveRules, freeable_nodes},
    },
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
    pub short_groups: Vec<ShortGroup>,
    /// None unless all pods and claims could be read.
    pub freeable: Option<Freeable>,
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

/// How many more whole nodes moves could free.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Freeable {
    /// By moving only the pods that allow it.
    pub allowed: FreeableNodes,
    /// If every pod that a controller makes again did.
    pub if_all_allowed: FreeableNodes,
}

/// What the claims and pods of one namespace hold.
#[derive(Serialize)]
pub struct NamespaceRow {
    pub name: Name,
    pub classes: BTreeMap<ClassName, DeviceCount>,
}

/// A pod that needs devices and cannot start yet.
#[derive(Serialize)]
pub struct WaitingPod {
    #[serde(flatten)]
    pub pod: PodKey,
    pub reason: Name,
    /// When the pod was created.
    pub since: Option<Timestamp>,
    /// The node that it is pinned or deferred to.
    pub node: Option<NodeName>,
    pub group: Option<String>,
}

/// A group that runs in part, and so may hold devices that it cannot use.
#[derive(Serialize)]
pub struct ShortGroup {
    pub namespace: Name,
    pub group: String,
    /// How many members are on nodes.
    pub running: usize,
    /// How many more it needs.
    pub lacking: usize,
}

impl ClusterStatus {
    /// Counts the holdings of every namespace, or only those of one.
    pub fn of(world: &World, only: Option<&str>, waiting: Vec<WaitingPod>) -> Self {
        let Installation { leader, guard, namespace, .. } = &world.installation;
        Self {
            leader: leader.clone(),
            guard: *guard,
            classes: classes(world).into_iter().chain(plugins(world)).collect(),
            namespaces: namespaces(world, only),
            waiting,
            short_groups: short_groups(world, only),
            freeable: freeable(world),
            overlaps: world.ledger().overlaps().map(ToString::to_string).collect(),
            ignored_labels: namespace
                .iter()
                .flat_map(|own| IgnoredLabel::all_in(world.ledger(), own))
                .collect(),
            unseen: world.gaps_with(&[LEASES, VALIDATING_WEBHOOKS]),
        }
    }
}

impl ClassRow {
    /// A row with the figures that are known, of total, use and what is free in that order.
    fn new(name: ClassName, tally: ClassTally, [knows_total, knows_use, knows_free]: [bool; 3]) -> Self {
        Self {
            name,
            total: knows_total.then_some(tally.total),
            free: knows_free.then_some(tally.free),
            partly_free: knows_free.then_some(tally.partly_free),
            allocated: knows_use.then_some(tally.allocated),
            saved: knows_use.then_some(tally.saved),
            tainted: knows_free.then_some(tally.tainted),
            unavailable: knows_free.then_some(tally.unavailable),
            whole_nodes_free: None,
            largest_pod: None,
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
        whole_nodes_free: knows_nodes.then(|| census.whole_nodes_free(ledger)),
        largest_pod: knows_nodes.then(|| largest_pod(&name, &census, ledger, world.selectors())),
        ..ClassRow::new(name, census.tally, [knows_total, knows_use, knows_free])
    };
    ClassCensus::of(ledger, world.selectors()).into_iter().map(row).collect()
}

/// A row for each resource of a device plugin. Pods hold those, and not claims.
fn plugins(world: &World) -> Vec<ClassRow> {
    let knows_use = world.sees(Kind::Pod);
    let row = |(name, census): (ClassName, PluginCensus)| ClassRow {
        whole_nodes_free: knows_use.then_some(census.whole_nodes_free),
        largest_pod: knows_use.then_some(census.largest_pod),
        ..ClassRow::new(name, census.tally, [true, knows_use, knows_use])
    };
    PluginCensus::of(world.ledger()).into_iter().map(row).collect()
}

fn freeable(world: &World) -> Option<Freeable> {
    let scenario = Scenario::new(&world.snapshot, false);
    let rules = world.move_rules();
    (world.sees(Kind::Pod) && !world.gaps.iter().any(Gap::hides_devices)).then(|| Freeable {
        allowed: freeable_nodes(&scenario, rules),
        if_all_allowed: freeable_nodes(&scenario, MoveRules { needs_consent: false, ..rules }),
    })
}

fn short_groups(world: &World, only: Option<&str>) -> Vec<ShortGroup> {
    let groups = world.ledger().groups();
    let asked = groups.iter().filter(|group| only.is_none_or(|only| group.namespace == only));
    let short = asked
        .map(|group| Roster::of(group, world.ledger()))
        .filter(|roster| roster.phase() == GroupPhase::Short);
    let row = |roster: Roster| ShortGroup {
        namespace: roster.key.namespace.clone(),
        group: roster.key.name.to_string(),
        running: roster.bound().count(),
        lacking: roster.lacking(),
    };
    short.map(row).collect()
}

fn namespaces(world: &World, only: Option<&str>) -> Vec<NamespaceRow> {
    let ledger = world.ledger();
    let claims = ledger.claims().filter(|claim| !ledger.is_saving(claim));
    let of_claims = claims.map(|claim| (&claim.key.namespace, holdings(claim, ledger)));
    let of_pods = ledger.pods().map(|pod| (&pod.key.namespace, plugin_holdings(pod, ledger)));
    let mut held = BTreeMap::<Name, BTreeMap<ClassName, DeviceCount>>::new();
    for (namespace, holdings) in of_claims.chain(of_pods) {
        for (class, holding) in holdings.into_iter().filter(|_| only.is_none_or(|only| namespace == only)) {
            *held.entry(namespace.clone()).or_default().entry(class).or_default() += holding.count;
        }
    }
    held.into_iter().map(|(name, classes)| NamespaceRow { name, classes }).collect()
}
