//! Pods that must end up near each other, though nothing says where.
//!
//! Those that share a claim stay where its devices or its volume reach, and those with an affinity to each other stay in one
//! domain. Each such place is searched by itself, which chooses the pool and the nodes together.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use fixedbitset::FixedBitSet;

use super::{
    kinds::{PodKind, users},
    search::{GangSearch, NodeId, Restriction},
};
use crate::{
    claims::{GroupUse, Need},
    ledger::{PoolView, volume_claims_of},
    model::{Alternative, ClaimKey, Name, Request},
    scheduler::attracts,
};

/// Some kinds of pod, with the places in one of which they must all be.
pub(super) struct Confinement {
    pub kinds: FixedBitSet,
    pub claim: Option<ClaimKey>,
    /// The PersistentVolumeClaim that they share.
    pub volume: Option<Name>,
    /// Every placement has those kinds within one of these.
    pub places: Vec<Place>,
}

/// A set of nodes that one pool reaches, or one topology domain.
pub(super) struct Place {
    /// Such as that of a pool.
    pub name: Name,
    pub nodes: Vec<NodeId>,
}

impl Confinement {
    /// The search that puts loads in force takes care of any further one.
    pub fn of(search: &GangSearch) -> Option<Self> {
        Self::by_claim(search).or_else(|| Self::by_volume(search)).or_else(|| Self::by_affinity(search))
    }

    /// Keeps the confined kinds to this place.
    pub fn restriction(&self, place: &Place) -> Restriction {
        Restriction {
            kinds: self.kinds.clone(),
            nodes: place.nodes.iter().copied().collect(),
            claim: self.claim.clone(),
        }
    }

    /// By the claim that the most pods share, of those that could still be allocated anywhere.
    fn by_claim(search: &GangSearch) -> Option<Self> {
        let users = users(search.pods);
        let is_unused = |need: &Need| {
            need.group_use == Some(GroupUse::Idle)
                || need.claim().is_none_or(|claim| claim.reserved_for.is_empty())
        };
        let is_open =
            |need: &&Need| need.controller().is_none() && (need.allocation().is_none() || is_unused(need));
        let shared =
            search.kinds.iter().flat_map(|kind| kind.needs.distinct()).filter(|need| users[&need.key] > 1);
        let need = shared.filter(is_open).min_by_key(|need| Reverse(users[&need.key]))?;
        let by_request = need.valid_spec()?.requests.iter().map(|request| reaches(search, request));
        let mut places =
            by_request.min_by_key(|places| places.iter().map(|place| place.nodes.len()).max())?;
        if let Some(allocation) = need.allocation() {
            let nodes =
                (0..search.nodes.len()).filter(|node| allocation.admits(search.node(*node))).collect();
            places.insert(0, Place { name: "where it is allocated".into(), nodes });
        }
        let kinds = kinds_that(search, |kind| kind.needs.entries.iter().any(|own| own.key == need.key));
        Some(Self { kinds, claim: Some(need.key.clone()), volume: None, places })
    }

    /// By a PersistentVolumeClaim that has no volume yet. Each place is named after its first node.
    fn by_volume(search: &GangSearch) -> Option<Self> {
        let (claim, served) = search.shared_volume()?;
        let kinds = kinds_that(search, |kind| volume_claims_of(&kind.needs.pod).any(|own| own == claim));
        let place =
            |nodes: Vec<NodeId>| Some(Place { name: search.node(*nodes.first()?).name.0.clone(), nodes });
        Some(Self {
            kinds,
            claim: None,
            volume: Some(claim.name),
            places: served.into_iter().filter_map(place).collect(),
        })
    }

    /// By an affinity that only the group's own pods meet, each of which has it too.
    fn by_affinity(search: &GangSearch) -> Option<Self> {
        let first = &search.kinds.iter().find(|kind| kind.cluster_wide.is_first_of_its_set())?.needs.pod;
        let terms = &first.scheduling().affinity;
        let kinds = kinds_that(search, |kind| attracts(first, &kind.needs.pod, search.snapshot.ledger()));
        if kinds.ones().any(|kind| search.kinds[kind].needs.pod.scheduling().affinity != *terms) {
            return None;
        }
        let mut domains = BTreeMap::<Vec<&str>, Vec<NodeId>>::new();
        for node in 0..search.nodes.len() {
            let values =
                terms.iter().map(|term| search.node(node).labels.get(&term.topology_key).map(Name::as_str));
            if let Some(values) = values.collect() {
                domains.entry(values).or_default().push(node);
            }
        }
        let places = domains
            .into_iter()
            .map(|(values, nodes)| Place { name: values.join("/").into(), nodes })
            .collect();
        Some(Self { kinds, claim: None, volume: None, places })
    }
}

fn kinds_that(search: &GangSearch, is_confined: impl Fn(&PodKind) -> bool) -> FixedBitSet {
    (0..search.kinds.len()).filter(|kind| is_confined(&search.kinds[*kind])).collect()
}

/// Each distinct set of nodes that a device reaches which the request could take.
fn reaches(search: &GangSearch, request: &Request) -> Vec<Place> {
    let matching =
        |it: &Alternative| (it.admin_access, search.snapshot.selector_set(&it.class, &it.selectors));
    let alternatives: Vec<_> = request.alternatives.iter().map(matching).collect();
    let mut pools = BTreeMap::<_, (&PoolView, Vec<NodeId>)>::new();
    for (id, node) in search.nodes.iter().enumerate() {
        for pool in node.info.view().iter().flat_map(|view| &view.pools) {
            pools.entry(&pool.pool.id).or_insert((pool, Vec::new())).1.push(id);
        }
    }
    let mut places = BTreeMap::new();
    for (pool, nodes) in pools.into_values() {
        let mut reaches = BTreeSet::new();
        for slice in &pool.pool.slices {
            for (index, device) in slice.devices.iter().enumerate() {
                let is_held = search.sums.is_held(pool.usage.of(&device.name));
                if alternatives.iter().any(|(admin, matching)| {
                    (*admin || !is_held) && matching.passes(slice, index) != Some(false)
                }) {
                    reaches
                        .insert((slice.reach_of(device), device.binds_to_node || !pool.pool.spans_nodes()));
                }
            }
        }
        for (reach, is_for_one_node) in reaches {
            let reached = nodes.iter().copied().filter(|node| reach.includes(search.node(*node)));
            match is_for_one_node {
                true => places.extend(reached.map(|node| (vec![node], search.node(node).name.0.clone()))),
                false => drop(places.entry(reached.collect()).or_insert_with(|| pool.pool.id.name.clone())),
            }
        }
    }
    places.into_iter().map(|(nodes, name)| Place { name, nodes }).collect()
}
