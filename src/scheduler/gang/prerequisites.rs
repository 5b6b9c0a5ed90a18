//! Which pods must be bound before another may be handed to kube-scheduler.
//!
//! We check a pod against every pod that has a node in our plans. kube-scheduler sees only the bound ones, and the
//! nominees of the node that it looks at, and it takes its pods in any order. So pods that a topology spread or a required
//! affinity ties to each other go in *batches*: each batch passes in any order, once the earlier ones are bound.
//! Anti-affinity needs none of this, since it refuses the same pairs in every order.
//!
//! While a PersistentVolumeClaim is getting its volume for one node, kube-scheduler refuses all others. So the pods that
//! share it from other nodes wait for its first pod.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    group_filters::GroupFilters,
    kinds::{selected_labels, terms_digest},
};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{NodeName, Pod, PodKey, grouped},
    scheduler::{
        Assignment, Checks, NodeInfo, Placed, Snapshot, attracts, spreads_against, volumes::unbound_claims,
    },
};

/// If each pod of a batch would wait for each of the one before, and both have more pods than this, then one pod goes
/// ahead and the others wait for that.
const MAX_FAN: usize = 32;

/// An unbound pod with the node that it is to go to.
#[derive(Clone, Copy)]
struct Arrival<'a> {
    pod: &'a Pod,
    node: &'a NodeName,
    /// In the request. None for a pod that was assumed on its node earlier.
    position: Option<usize>,
}

/// For each pod, the unbound pods that must be bound before it is nominated: others of `pods`, and pods that the
/// snapshot's ledger has assumed on a node. What those of `pods` wait for in turn is not listed again. `placed` is the
/// answer for these pods on this snapshot.
pub fn prerequisites(pods: &[Needs], placed: &Placed, snapshot: &Snapshot) -> Vec<Vec<PodKey>> {
    let ledger = snapshot.ledger();
    let mut lists = for_spread_and_affinity(pods, placed, snapshot);
    let mut first_users = BTreeMap::new();
    for &at in &placed.order {
        let Some((Needs { pod, .. }, Assignment { node, .. })) = pods.get(at).zip(placed.pods.get(at)) else {
            continue;
        };
        for claim in unbound_claims(pod, ledger.storage()) {
            let is_earlier = |(other, _): &(&Arc<Pod>, _)| {
                other.node.is_none() && pods.iter().all(|it| it.pod.key != other.key)
            };
            let (first, nodes) = first_users.entry(claim.key).or_insert_with_key(|key| {
                let earlier: Vec<_> = ledger.other_users(key, &pod.key).filter(is_earlier).collect();
                let nodes: BTreeSet<_> = earlier.iter().map(|(_, node)| *node).collect();
                earlier.first().map_or((&pod.key, [node].into()), |(first, _)| (&first.key, nodes))
            });
            if nodes.iter().any(|other| *other != node) && !lists[at].contains(first) {
                lists[at].push(first.clone());
            }
        }
    }
    lists
}

fn for_spread_and_affinity(pods: &[Needs], placed: &Placed, snapshot: &Snapshot) -> Vec<Vec<PodKey>> {
    let ledger = snapshot.ledger();
    let mut lists = vec![Vec::new(); pods.len()];
    let has_ties = |pod: &Pod| !(pod.scheduling().spread.is_empty() && pod.scheduling().affinity.is_empty());
    if !pods
        .iter()
        .map(|needs| &needs.pod)
        .chain(ledger.bindings().map(|it| &it.pod))
        .any(|pod| has_ties(pod))
    {
        return lists;
    }
    let own: BTreeSet<_> = pods.iter().map(|needs| &needs.pod.key).collect();
    let earlier = ledger.bindings().map(|it| Arrival { pod: &it.pod, node: &it.node, position: None });
    let earlier = earlier
        .filter(|it| !own.contains(&it.pod.key) && it.pod.unbound().foreign_nomination() != Some(it.node));
    let asked = placed.order.iter().filter_map(|&at| {
        Some(Arrival { pod: &pods.get(at)?.pod, node: &placed.pods.get(at)?.node, position: Some(at) })
    });
    let arrivals =
        earlier.chain(asked).filter(|it| it.pod.node.is_none() && snapshot.nodes.contains_key(it.node));
    for tied in tied_sets(arrivals.collect(), snapshot) {
        let mut awaited = Vec::new();
        for batch in batches(&tied, snapshot) {
            let mut positions = batch.iter().filter_map(|it| Some((it.position?, &it.pod.key))).peekable();
            let has_own = positions.peek().is_some();
            if batch.len().min(awaited.len()) > MAX_FAN
                && let Some((first, key)) = positions.next()
            {
                lists[first] = std::mem::replace(&mut awaited, vec![key.clone()]);
            }
            positions.for_each(|(position, _)| lists[position] = awaited.clone());
            // What the earlier pods wait for is not known, so only one of ours can stand for those before it.
            if has_own {
                awaited.clear();
            }
            awaited.extend(batch.iter().map(|it| it.pod.key.clone()));
        }
    }
    lists
}

/// Pods that bear on each other, directly or through others.
struct TiedSet<'a> {
    /// The earlier pods first, and then those of the request in a valid order.
    arrivals: Vec<Arrival<'a>>,
    /// For each of them, a position in `kinds`.
    kind_of: Vec<usize>,
    kinds: Vec<&'a Pod>,
}

/// Those that have several pods, one of them in the request.
fn tied_sets<'a>(arrivals: Vec<Arrival<'a>>, snapshot: &Snapshot) -> Vec<TiedSet<'a>> {
    let ledger = snapshot.ledger();
    let selected = selected_labels(arrivals.iter().map(|it| it.pod), snapshot);
    let mut positions = HashMap::new();
    let mut kinds = Vec::<Vec<usize>>::new();
    for (at, arrival) in arrivals.iter().enumerate() {
        let kind = *positions.entry(terms_digest(arrival.pod, &selected, ledger)).or_insert(kinds.len());
        kinds.resize_with(kinds.len().max(kind + 1), Vec::new);
        kinds[kind].push(at);
    }
    let pod_of = |kind: &[usize]| arrivals[kind[0]].pod;
    let is_asked = |kind: &Vec<usize>| kind.iter().any(|at| arrivals[*at].position.is_some());
    let mut sets = Vec::new();
    while let Some(first) = kinds.iter().rposition(is_asked) {
        let mut found = vec![kinds.swap_remove(first)];
        let mut next = 0;
        while let Some(pod) = found.get(next).map(|kind| pod_of(kind)) {
            found.extend(kinds.extract_if(.., |other| are_tied(pod, pod_of(other), ledger)));
            next += 1;
        }
        let members = found.iter().enumerate().flat_map(|(id, kind)| kind.iter().map(move |at| (*at, id)));
        let members: BTreeMap<_, _> = members.collect();
        let pod = pod_of(&found[0]);
        if found.len() > 1 || (members.len() > 1 && are_tied(pod, pod, ledger)) {
            sets.push(TiedSet {
                arrivals: members.keys().map(|at| arrivals[*at]).collect(),
                kind_of: members.into_values().collect(),
                kinds: found.iter().map(|kind| pod_of(kind)).collect(),
            });
        }
    }
    sets
}

fn are_tied(a: &Pod, b: &Pod, ledger: &Ledger) -> bool {
    [(a, b), (b, a)]
        .into_iter()
        .any(|(pod, other)| spreads_against(pod, other) || attracts(pod, other, ledger))
}

/// Cuts a valid order into the longest runs that are safe.
fn batches<'a>(set: &TiedSet<'a>, snapshot: &Snapshot) -> Vec<Vec<Arrival<'a>>> {
    let bound = snapshot.without_pods(set.arrivals.iter().map(|it| &it.pod.key));
    let nodes: Vec<_> = set.arrivals.iter().map(|it| &*bound.nodes[it.node]).collect();
    let earlier = set.arrivals.partition_point(|it| it.position.is_none());
    let mut filters = GroupFilters {
        by_kind: set.kinds.iter().map(|pod| (*pod, bound.cluster_wide(pod, Checks::All))).collect(),
        kind_of: set.kind_of[..earlier].to_vec(),
        ledger: snapshot.ledger(),
    };
    // Any order of the earlier pods is safe here, but a valid one lets ours join the last of them.
    let mut order =
        filters.order(&nodes[..earlier], false, &|_| Ok(())).unwrap_or_else(|_| (0..earlier).collect());
    order.extend(earlier..nodes.len());

    let mut batches = Vec::new();
    let mut rest = &order[..];
    while !rest.is_empty() {
        let with_nodes =
            |length: usize| Vec::from_iter(rest[..length].iter().map(|at| (set.kind_of[*at], nodes[*at])));
        let length = longest(rest.len(), |length| is_safe(&filters, &with_nodes(length)));
        with_nodes(length).into_iter().for_each(|(kind, info)| filters.add(kind, &info.node));
        batches.push(rest[..length].iter().map(|at| set.arrivals[*at]).collect());
        rest = &rest[length..];
    }
    batches
}

/// Whether each of these pods, given by its kind, passes on its node whichever of the others come before it.
fn is_safe(filters: &GroupFilters, batch: &[(usize, &NodeInfo)]) -> bool {
    let all: Vec<_> = batch.iter().map(|(kind, info)| (filters.by_kind[*kind].0, &*info.node)).collect();
    let nodes_by_kind = grouped(batch.iter().map(|(kind, info)| (*kind, &*info.node)));
    batch.iter().all(|(kind, info)| filters.check(*kind, info).is_ok())
        && nodes_by_kind.into_iter().all(|(kind, nodes)| {
            let (pod, own) = &filters.by_kind[kind];
            own.passes_in_any_order(pod, &nodes, &all, filters.ledger)
        })
}

/// The greatest length from 1 to `most` that holds, where every shorter one then does too. Short ones are tried first.
fn longest(most: usize, holds: impl Fn(usize) -> bool) -> usize {
    let mut known = 1;
    let mut too_long = most + 1;
    while known + 1 < too_long {
        let tried = (2 * known).min((known + too_long) / 2);
        if holds(tried) { known = tried } else { too_long = tried }
    }
    known
}
