//! What pods take and nodes have, as numbers that add up.
//!
//! Demands are never overstated and supplies never understated. So pods whose sum is too large cannot fit,
//! while those whose sum is small enough may still not.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::{
    counters,
    counters::{Units, units},
    kinds::{PodKind, users},
};
use crate::{
    claims::{Need, Needs, backing_class},
    ledger::{NodeView, Pool, PoolView, Use, consumed},
    model::{
        Alternative, Amount, ClaimKey, Device, Name, PoolId, Quantity, Request, Slice, canonical,
        is_extended_resource, named,
    },
    scheduler::{NodeInfo, Snapshot, reachable},
    selector::SelectorSet,
};

/// More than any group asks for, and small enough to be added up over every node.
const UNLIMITED: Units = 1 << 105;
const MAX_AMOUNT: Units = 1 << 90;
/// Further ones would only make the sums tighter.
const MAX_DEVICE_DIMENSIONS: usize = 16;

/// What one dimension counts.
#[derive(Clone)]
pub(super) enum Measure<'a> {
    /// Places for pods.
    Pods,
    /// CPU, memory or what a device plugin offers.
    Resource(&'a Name),
    /// The devices that a request could take: their number, or the sum of one capacity.
    Devices { like: &'a Alternative, matching: SelectorSet, capacity: Option<&'a Name> },
    /// The [shared counters](counters) that partitions draw on.
    Counters,
}

/// One thing that is summed, with what the group needs of it.
pub(super) struct Dimension<'a> {
    pub measure: Measure<'a>,
    /// Of one pod, by kind.
    pub demand: Vec<Units>,
    /// Of the claims that pods share.
    pub shared: Units,
}

/// What one node has, by dimension.
#[derive(Clone, Default)]
pub(super) struct NodeSupply {
    pub own: Vec<Units>,
    /// The pools from which it and other nodes can take, as positions in [`Sums::pools`].
    pub pools: Vec<usize>,
}

/// What the group needs and the nodes have, as sums that no placement can exceed.
pub(super) struct Sums<'a> {
    snapshot: &'a Snapshot,
    pub dimensions: Vec<Dimension<'a>>,
    /// What each pool that spans nodes has, by dimension.
    pub pools: Vec<Vec<Units>>,
    pool_positions: HashMap<&'a PoolId, usize>,
    /// The group may take back what its own claims have.
    own_claims: BTreeSet<&'a ClaimKey>,
}

pub(super) fn requested_resources<'a>(kinds: &[PodKind<'a>]) -> BTreeSet<&'a Name> {
    kinds
        .iter()
        .flat_map(|kind| kind.needs.pod.requirements().requests.nonzero())
        .map(|(name, _)| name)
        .collect()
}

/// What these claims must take anew, whichever way they are served: each request with its number of devices.
fn certain_requests<'a>(needs: impl Iterator<Item = &'a Need>) -> Vec<(&'a Alternative, u64)> {
    let open = needs.filter(|need| need.allocation().is_none() && need.controller().is_none());
    let counted = |request: &'a Request| match &request.alternatives[..] {
        [only @ Alternative { amount: Amount::Exactly(count), admin_access: false, .. }] => {
            Some((only, *count.min(&1024)))
        }
        _ => None,
    };
    open.filter_map(Need::valid_spec).flat_map(|spec| &spec.requests).filter_map(counted).collect()
}

fn device_dimensions<'a>(
    pods: &'a [Needs],
    kinds: &[PodKind<'a>],
    snapshot: &Snapshot,
) -> Vec<Dimension<'a>> {
    let users = users(pods);
    let own =
        |kind: &PodKind<'a>| certain_requests(kind.needs.distinct().filter(|need| users[&need.key] == 1));
    let requests: Vec<_> = kinds.iter().map(own).collect();
    let all = kinds.iter().flat_map(|kind| kind.needs.distinct());
    let shared: BTreeMap<_, _> =
        all.filter(|need| users[&need.key] > 1).map(|need| (&need.key, need)).collect();
    let shared = certain_requests(shared.into_values());
    let mut seen = BTreeSet::new();
    let measured = requests.iter().flatten().flat_map(|(like, _)| {
        [None]
            .into_iter()
            .chain(like.capacity.iter().map(|(name, _)| Some(name)))
            .map(|capacity| (*like, capacity))
    });
    let distinct = measured.filter(|(like, capacity)| seen.insert((&like.class, &like.selectors, *capacity)));
    let dimension = |(like, capacity): (&'a Alternative, Option<&'a Name>)| {
        let is_narrower = |other: &Alternative| {
            other.class == like.class && like.selectors.iter().all(|s| other.selectors.contains(s))
        };
        let each = |other: &Alternative| {
            capacity.map_or(1, |name| {
                named(&other.capacity, name).copied().map_or(0, units).min(MAX_AMOUNT >> 20)
            })
        };
        let demand = |own: &Vec<(&Alternative, u64)>| {
            own.iter()
                .filter(|(other, _)| is_narrower(other))
                .map(|(other, count)| each(other) * Units::from(*count))
                .sum()
        };
        let matching = snapshot.selector_set(&like.class, &like.selectors);
        Dimension {
            measure: Measure::Devices { like, matching, capacity },
            demand: requests.iter().map(demand).collect(),
            shared: demand(&shared),
        }
    };
    let mut dimensions: Vec<_> = distinct.take(MAX_DEVICE_DIMENSIONS).map(dimension).collect();
    // For pods of one kind, the allocator says exactly how many a node takes.
    if kinds.len() > 1 {
        dimensions.extend(counter_dimension(&dimensions, &requests, snapshot));
    }
    dimensions
}

/// `requests` are by kind. Only those count that have one of the `devices` dimensions.
fn counter_dimension<'a>(
    devices: &[Dimension],
    requests: &[Vec<(&Alternative, u64)>],
    snapshot: &Snapshot,
) -> Option<Dimension<'a>> {
    let weigh = |dimension: &Dimension| match &dimension.measure {
        Measure::Devices { like, matching, capacity: None } => Some((
            (like.class.clone(), like.selectors.clone()),
            counters::least_weight(matching, snapshot.ledger()),
        )),
        _ => None,
    };
    let weights: BTreeMap<_, _> = devices.iter().filter_map(weigh).collect();
    let weight = |(request, count): &(&Alternative, u64)| {
        weights.get(&(request.class.clone(), request.selectors.clone())).unwrap_or(&0) * Units::from(*count)
    };
    let demand: Vec<Units> = requests.iter().map(|own| own.iter().map(weight).sum()).collect();
    demand.iter().any(|demand| *demand > 0).then_some(Dimension {
        measure: Measure::Counters,
        demand,
        shared: 0,
    })
}

impl<'a> Sums<'a> {
    pub fn new(pods: &'a [Needs], kinds: &[PodKind<'a>], snapshot: &'a Snapshot) -> Self {
        let mut dimensions = device_dimensions(pods, kinds, snapshot);
        for name in requested_resources(kinds) {
            let demand = kinds.iter().map(|kind| kind.needs.pod.requirements().requests.get(name).into());
            dimensions.push(Dimension {
                measure: Measure::Resource(name),
                demand: demand.collect(),
                shared: 0,
            });
        }
        dimensions.push(Dimension { measure: Measure::Pods, demand: vec![1; kinds.len()], shared: 0 });
        let own_claims = pods.iter().flat_map(|needs| needs.keys().chain(&needs.earmarked)).collect();
        Self { snapshot, dimensions, pools: Vec::new(), pool_positions: HashMap::new(), own_claims }
    }

    /// The same sums for other kinds, each of which is a part of one of these.
    pub fn for_kinds(&self, origins: &[usize]) -> Self {
        let dimension = |Dimension { measure, demand, shared }: &Dimension<'a>| Dimension {
            measure: measure.clone(),
            demand: origins.iter().map(|kind| demand[*kind]).collect(),
            shared: *shared,
        };
        Self {
            snapshot: self.snapshot,
            dimensions: self.dimensions.iter().map(dimension).collect(),
            pools: self.pools.clone(),
            pool_positions: self.pool_positions.clone(),
            own_claims: self.own_claims.clone(),
        }
    }

    /// Whether a claim that is not the group's has the device to itself.
    pub fn is_held(&self, uses: &[Use]) -> bool {
        uses.iter().any(|used| used.share.is_none() && !self.own_claims.contains(&used.holder))
    }

    /// `checks_room` says that the node's CPU, memory and number of pods count.
    pub fn supply(&mut self, info: &'a NodeInfo, checks_room: bool) -> NodeSupply {
        let own = self
            .dimensions
            .iter()
            .map(|dimension| self.own_supply(&dimension.measure, info, checks_room))
            .collect();
        let mut pools = Vec::new();
        for pool in info.view().iter().flat_map(|view| &view.pools).filter(|pool| pool.pool.spans_nodes()) {
            let position = *self.pool_positions.entry(&pool.pool.id).or_insert(self.pools.len());
            if position == self.pools.len() {
                self.pools.push(
                    self.dimensions
                        .iter()
                        .map(|dimension| self.pool_supply(&dimension.measure, pool))
                        .collect(),
                );
            }
            pools.push(position);
        }
        NodeSupply { own, pools }
    }

    fn own_supply(&self, measure: &Measure, info: &NodeInfo, checks_room: bool) -> Units {
        let devices =
            |view: &NodeView, matching: &SelectorSet, capacity, counts: &dyn Fn(&Pool) -> bool| -> Units {
                let pools = view.pools.iter().filter(|pool| counts(&pool.pool));
                pools.map(|pool| self.free(pool, reachable(pool, &view.node), matching, capacity)).sum()
            };
        match measure {
            Measure::Devices { matching, capacity, .. } => {
                info.view().map_or(0, |view| devices(view, matching, *capacity, &|pool| !pool.spans_nodes()))
            }
            Measure::Counters => {
                let pools = info.view().into_iter().flat_map(|view| &view.pools);
                pools.filter(|pool| !pool.pool.spans_nodes()).map(|pool| self.counters_left(pool)).sum()
            }
            Measure::Resource(name)
                if is_extended_resource(name)
                    && let Some(view) = info.view()
                    && let Some(class) = backing_class(name, view) =>
            {
                devices(view, &self.snapshot.selector_set(&class, &[]), None, &|_| true)
            }
            _ if !checks_room => UNLIMITED,
            Measure::Resource(name) => info.free(name).into(),
            Measure::Pods => {
                let limit = info.pod_limit();
                limit.map_or(UNLIMITED, |limit| limit.saturating_sub(info.pods().len() as u64).into())
            }
        }
        .min(UNLIMITED)
    }

    fn pool_supply(&self, measure: &Measure, pool: &PoolView) -> Units {
        let (matching, capacity) = match measure {
            Measure::Devices { matching, capacity, .. } => (matching, capacity),
            Measure::Counters => return self.counters_left(pool),
            Measure::Pods | Measure::Resource(_) => return 0,
        };
        let devices = pool.pool.slices.iter().flat_map(|slice| {
            slice.devices.iter().enumerate().map(move |(index, device)| (&**slice, index, device))
        });
        self.free(pool, devices, matching, *capacity)
    }

    fn counters_left(&self, pool: &PoolView) -> Units {
        counters::supply(pool, pool.usage.all().any(|used| self.own_claims.contains(&used.holder)))
    }

    fn free<'d>(
        &self,
        pool: &PoolView,
        devices: impl Iterator<Item = (&'d Slice, usize, &'d Device)>,
        matching: &SelectorSet,
        capacity: Option<&Name>,
    ) -> Units {
        let free = |(slice, index, device): (&Slice, usize, &Device)| {
            let uses = pool.usage.of(&device.name);
            if self.is_held(uses) || matching.passes(slice, index) == Some(false) {
                return 0;
            }
            let Some(name) = capacity.map(|name| canonical(&slice.pool.driver, name)) else {
                return if device.shareable { UNLIMITED } else { 1 };
            };
            let others = uses.iter().filter(|used| !self.own_claims.contains(&used.holder));
            let taken: Quantity = others.map(|used| consumed(std::slice::from_ref(used), name)).sum();
            named(&device.capacity, name).map_or(0, |capacity| units(capacity.value - taken).min(UNLIMITED))
        };
        devices.map(free).fold(0, |sum, free| (sum + free).min(UNLIMITED))
    }

    /// What these nodes have together. A pool counts once, however many of them it reaches.
    pub fn total<'n>(&self, nodes: impl Iterator<Item = &'n NodeSupply>) -> Vec<Units> {
        let mut total = vec![0; self.dimensions.len()];
        let mut add = |supply: &[Units]| {
            total.iter_mut().zip(supply).for_each(|(sum, part)| *sum = UNLIMITED.min(*sum + part))
        };
        let mut pools = BTreeSet::new();
        for node in nodes {
            add(&node.own);
            node.pools.iter().filter(|pool| pools.insert(**pool)).for_each(|pool| add(&self.pools[*pool]));
        }
        total
    }

    /// How many pods of one kind a supply could take.
    pub fn times(&self, supply: &[Units], kind: usize) -> u32 {
        let each = self
            .dimensions
            .iter()
            .zip(supply)
            .filter_map(|(dimension, supply)| supply.checked_div(dimension.demand[kind]));
        each.min().and_then(|times| times.try_into().ok()).unwrap_or(u32::MAX)
    }
}
