//! How many whole nodes moves could free. It is a lower bound: each move that it counts has passed the real checks.
//!
//! The emptiest nodes are cleared first, and their pods go to the fullest that have room.

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

use super::landing::Party;
use crate::{
    claims::needs_placing,
    model::{NodeName, Pod},
    scheduler::{
        NodeInfo, NodeSet, Query, Scenario, reachable,
        victims::movers::{MoveRules, devices_held, party_of},
    },
};

/// So many nodes are offered to each party.
const TARGETS: usize = 16;
/// After so many parties, the count is given as it stands.
const MAX_TRIES: usize = 1000;

/// What moves could do for large pods.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FreeableNodes {
    pub nodes: usize,
    /// How many pods would move for that.
    pub moves: usize,
    /// The count was cut short, so there may be many more.
    pub is_partial: bool,
}

/// The nodes that are partly in use, by how many devices they have free.
type Targets = BTreeSet<(u64, NodeName)>;

/// Counts the nodes on which every pod with devices could move to another that is in use.
pub fn freeable_nodes(scenario: &Scenario, rules: MoveRules) -> FreeableNodes {
    let ledger = scenario.ledger();
    let users = |node: &NodeName| {
        Vec::from_iter(ledger.pods_on(node).filter(|pod| !pod.is_done() && needs_placing(pod, ledger)))
    };
    let in_use = scenario.nodes_in(NodeSet::All).filter(|info| !users(&info.node.name).is_empty());
    let mut targets: Targets = in_use.map(|info| (free_devices(info), info.node.name.clone())).collect();
    targets.retain(|(free, _)| *free > 0);
    let mut found = FreeableNodes::default();
    let mut state = scenario.clone();
    let mut tries = 0;
    let mut filled = BTreeSet::new();
    let mut moved = BTreeSet::new();
    for source in Vec::from_iter(targets.iter().rev().cloned()) {
        let node = ledger.node(&source.1).filter(|node| !node.unschedulable && !node.is_down());
        let own = users(&source.1).into_iter().filter(|pod| !moved.contains(&pod.key));
        let mut movers: Vec<_> = own.flat_map(|pod| party_of(pod, ledger)).cloned().collect();
        movers.sort_by(|a, b| a.key.cmp(&b.key));
        movers.dedup_by(|a, b| a.key == b.key);
        if node.is_none()
            || filled.contains(&source.1)
            || movers.iter().any(|it| rules.check(it, ledger).is_err())
        {
            continue;
        }
        if tries >= MAX_TRIES {
            return FreeableNodes { is_partial: true, ..found };
        }
        targets.remove(&source);
        let mut changes = Vec::new();
        match land_all(&movers, &state, rules, (&mut targets, &mut changes), &mut tries) {
            Some(after) => {
                state = after;
                found.nodes += 1;
                found.moves += movers.len();
                filled.extend(changes.into_iter().map(|(_, (_, node))| node));
                moved.extend(movers.iter().map(|pod| pod.key.clone()));
            }
            None => {
                for (free, new) in changes.into_iter().rev() {
                    targets.remove(&new);
                    targets.insert((free, new.1));
                }
                targets.insert(source);
            }
        }
    }
    found
}

/// What a node had free before a change to the targets, and its entry there since.
type Change = (u64, (u64, NodeName));

/// The cluster once all have landed. Each change to the targets is noted.
fn land_all(
    movers: &[Arc<Pod>],
    scenario: &Scenario,
    rules: MoveRules,
    (targets, changes): (&mut Targets, &mut Vec<Change>),
    tries: &mut usize,
) -> Option<Scenario> {
    let ledger = scenario.ledger();
    Party::all(movers, rules, ledger).iter().try_fold(scenario.clone(), |state, party| {
        let least = party.pods.iter().map(|pod| devices_held(pod, ledger)).max()?;
        let fullest = targets.range((least, NodeName::default())..).take(TARGETS + party.pods.len());
        let offered: Vec<_> = fullest.cloned().collect();
        let names =
            Some(Vec::from_iter(offered.iter().map(|(_, node)| node.clone()))).filter(|it| !it.is_empty())?;
        *tries += 1;
        let state = state.imagining(|ledger| party.make_way(ledger));
        let places = party.place(&state, Query::default().among(&names))?;
        let state = state.imagining(|ledger| party.assume(&places, ledger));
        for old in offered.into_iter().filter(|(_, node)| places.iter().any(|place| place.node == *node)) {
            let new = (free_devices(state.nodes.get(&old.1)?), old.1.clone());
            targets.remove(&old);
            targets.insert(new.clone());
            changes.push((old.0, new));
        }
        Some(state)
    })
}

/// Those of the node's own that nobody has whole.
fn free_devices(info: &NodeInfo) -> u64 {
    let pools = info.view().into_iter().flat_map(|view| &view.pools).filter(|it| !it.pool.spans_nodes());
    let claimable = pools.flat_map(|pool| {
        reachable(pool, &info.node)
            .filter(|(.., device)| pool.usage.of(&device.name).iter().all(|used| used.share.is_some()))
    });
    let counted = info.device_resources().iter().map(|name| info.free(name));
    counted.fold(claimable.count() as u64, u64::saturating_add)
}
