//! The cluster as a nominated pod sees it, and whether the pod would fit there.

use std::collections::BTreeSet;

use super::victims::Victims;
use crate::{
    allocator::Options,
    claims::{Needs, SpanningClaims},
    ledger::{Binding, Ledger},
    model::{Cause, Means, Nomination, PodKey, Timestamp},
    scheduler::{Candidates, Placed, PlacementRequest, Target, has_room_on, suits},
    selector::Selectors,
};

/// Each nominee that still exists, with its node.
pub fn nominees(nomination: &Nomination, ledger: &Ledger) -> Vec<Binding> {
    let existing = nomination.pods.iter().filter_map(|nominee| {
        let pod = ledger
            .any_pod(&nomination.key_of(nominee))
            .filter(|pod| pod.uid == nominee.uid && !pod.deleting && !pod.is_done())?;
        Some(Binding { pod: pod.clone(), node: nominee.node.clone() })
    });
    existing.collect()
}

/// The pods that claimant is evicting anyway, and that are gone within minutes.
pub fn being_evicted(ledger: &Ledger, now: Timestamp) -> BTreeSet<PodKey> {
    let evicting = ledger.nominations().filter(|(_, nomination)| nomination.means == Means::Evict);
    let quick = evicting.map(|(_, nomination)| Victims { nomination, ledger }).filter(|it| !it.are_slow(now));
    quick.flat_map(Victims::present).map(|pod| pod.key.clone()).collect()
}

/// Counts the nominees of at least this priority as load on their nodes.
pub fn assume_nominees(ledger: &mut Ledger, priority: i32) {
    let ahead = ledger.nominations().filter(|(_, nomination)| nomination.priority >= priority);
    for nominee in ahead.flat_map(|(_, nomination)| nominees(nomination, ledger)).collect::<Vec<_>>() {
        ledger.assume_bound(nominee);
    }
}

/// Whether each pod would get its devices on its node, and be taken there if it is not on it yet.
pub fn fit(
    pods: &[Binding],
    ledger: &Ledger,
    options: Options,
    selectors: &Selectors,
) -> Result<Placed, Cause> {
    let mut ledger = ledger.clone();
    let mut needs: Vec<_> = pods.iter().map(|binding| Needs::of(&ledger, &binding.pod)).collect();
    let mut targets = Vec::new();
    for binding @ Binding { pod, node } in pods {
        let node = ledger.node(node).ok_or_else(|| Cause::node_not_found(node))?.clone();
        if pod.unbound().has_our_gate {
            suits(pod.requirements(), &node).map_err(|refusal| refusal.cause())?;
        }
        if pod.node.is_none() {
            has_room_on(&node, pod, &ledger).map_err(|refusal| refusal.cause())?;
            ledger.assume_bound(binding.clone());
        }
        targets.push(Target { view: ledger.view(&node), zone: None });
    }
    let spanning = SpanningClaims::among(needs.iter().zip(targets.iter().map(|target| &target.view.node)));
    needs.iter_mut().for_each(|needs| spanning.confine(needs));
    let options = Options { binding: pods.iter().all(|binding| binding.pod.node.is_none()), ..options };
    let nodes = Candidates::Given { targets: &targets, options, selectors };
    PlacementRequest { pods: &needs, nodes }.solve().placed().map_err(|obstacle| obstacle.into_misfit().cause)
}
