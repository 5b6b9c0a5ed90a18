//! How many devices must be freed at least, by counting alone.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use foldhash::{HashMap, HashSet};

use super::{Method, cost::RoomTaken, eligibility::Eligibility, occupancy::OccupiedNode};
use crate::{
    claims::{Needs, backing_class},
    ledger::{Ledger, NodeView, Standing, Use},
    model::{Amount, ClaimKey, Name, Resources},
    scheduler::{NodeInfo, NodeSet, Snapshot, filter::resources::is_backed, reachable},
    selector::SelectorSet,
};

/// The requests that select devices in one way.
struct SelectorDemand {
    selectors: SelectorSet,
    requests: u64,
    devices: u64,
    /// The extended resource that they stand for. A node's device plugin may answer for it instead.
    resource: Option<Name>,
}

impl SelectorDemand {
    /// For so many requests of one device each.
    fn new(selectors: SelectorSet, requests: u64, resource: Option<Name>) -> Self {
        Self { selectors, requests, devices: requests, resource }
    }
}

/// What the pods ask for, leaving out the requests that have alternatives or no fixed count.
pub(super) struct DeviceDemand<'a> {
    demands: Vec<SelectorDemand>,
    /// The pods' requests, summed.
    requests: Resources,
    /// What these have is the pods' to take.
    own: BTreeSet<&'a ClaimKey>,
    /// By signature, the room of a node on which nothing stays. In a full cluster that is most nodes.
    whole_rooms: RefCell<HashMap<u64, RoomTaken>>,
}

/// Each list has one number for each way of selecting devices.
pub(super) struct Shortfall<'v> {
    pub lacking: Vec<u64>,
    wanted: Vec<u64>,
    /// Without end where a device can be shared.
    free: Vec<u64>,
    /// What releasing each claim would give.
    pub held: BTreeMap<&'v ClaimKey, Vec<u64>>,
}

impl Shortfall<'_> {
    /// How many times over the demand is met at most, once these of [`Self::held`] are released.
    pub fn room_with<'h>(&self, released: impl Iterator<Item = &'h Vec<u64>> + Clone) -> u64 {
        let times = |(i, wanted): (usize, &u64)| {
            released.clone().map(|held| held[i]).fold(self.free[i], u64::saturating_add).checked_div(*wanted)
        };
        self.wanted.iter().enumerate().filter_map(times).min().unwrap_or(u64::MAX)
    }

    /// Whether there would be enough if every claim were released.
    pub fn could_suffice(&self) -> bool {
        self.lacking
            .iter()
            .enumerate()
            .all(|(i, lacking)| self.held.values().map(|held| held[i]).sum::<u64>() >= *lacking)
    }
}

impl<'a> DeviceDemand<'a> {
    pub fn new(pods: &'a [Needs], snapshot: &Snapshot) -> Self {
        let unallocated = pods.iter().flat_map(|needs| &needs.entries);
        let unallocated =
            unallocated.filter(|need| need.allocation().is_none() && need.controller().is_none());
        let specs: BTreeMap<_, _> =
            unallocated.filter_map(|need| Some((&need.key, need.valid_spec()?))).collect();
        let mut demands = BTreeMap::new();
        for request in specs.values().flat_map(|spec| &spec.requests) {
            if let [only] = &request.alternatives[..]
                && let Amount::Exactly(count) = only.amount
                && !only.admin_access
            {
                let new =
                    || SelectorDemand::new(snapshot.selector_set(&only.class, &only.selectors), 0, None);
                let demand = demands.entry((&only.class, &only.selectors)).or_insert_with(new);
                demand.requests += 1;
                demand.devices = demand.devices.saturating_add(count);
            }
        }
        let mut requests = Resources::default();
        pods.iter().for_each(|needs| requests.add(&needs.pod.requirements().requests));
        let anywhere = NodeView { classes: snapshot.ledger().classes().clone(), ..NodeView::default() };
        // Where a pod has its claim of extended resources, that is among its entries.
        let is_to_come =
            |needs: &Needs| needs.pod.node.is_none() && needs.entries.iter().all(|it| it.entry.is_some());
        let backed =
            requests.nonzero().filter(|_| pods.iter().all(is_to_come)).filter_map(|(resource, devices)| {
                let selectors = snapshot.selector_set(&backing_class(resource, &anywhere)?, &[]);
                Some(SelectorDemand::new(selectors, devices, Some(resource.clone())))
            });
        Self {
            demands: demands.into_values().chain(backed).collect(),
            requests,
            whole_rooms: RefCell::default(),
            own: pods.iter().flat_map(|needs| needs.keys().chain(&needs.earmarked)).collect(),
        }
    }

    /// What these claims have counts as free too.
    pub fn with_free(mut self, claims: &'a [ClaimKey]) -> Self {
        self.own.extend(claims);
        self
    }

    /// A device counts as free unless a claim has all of it, so shares and counters may make it worse.
    pub fn tally<'v>(&self, views: impl IntoIterator<Item = &'v NodeView>) -> Shortfall<'v> {
        self.count(views, true)
    }

    /// [`Self::tally`], which leaves out what claims hold unless it `lists_holders`.
    fn count<'v>(&self, views: impl IntoIterator<Item = &'v NodeView>, lists_holders: bool) -> Shortfall<'v> {
        let views = Vec::from_iter(views);
        let certain = |demand: &SelectorDemand| {
            let is_offered = |name| views.iter().any(|view| view.node.plugin_resources.contains(name));
            let may_be_met =
                demand.resource.as_ref().is_some_and(|name| views.is_empty() || is_offered(name));
            if may_be_met { 0 } else { demand.devices }
        };
        let wanted: Vec<_> = self.demands.iter().map(certain).collect();
        let mut tally =
            Shortfall { lacking: wanted.clone(), free: vec![0; wanted.len()], wanted, held: BTreeMap::new() };
        let mut seen = HashSet::default();
        for (view, pool) in views.into_iter().flat_map(|view| view.pools.iter().map(move |pool| (view, pool)))
        {
            let spans_nodes = pool.pool.spans_nodes();
            for (slice, index, device) in reachable(pool, &view.node) {
                if spans_nodes && !seen.insert((&pool.pool.id, &device.name)) {
                    continue;
                }
                let mut uses = pool.usage.of(&device.name).iter();
                let holder = uses.find(|used| used.share.is_none() && !self.own.contains(&used.holder));
                if holder.is_some() && !lists_holders {
                    continue;
                }
                for (i, demand) in self.demands.iter().enumerate() {
                    if demand.selectors.passes(slice, index) == Some(false) {
                        continue;
                    }
                    let serves = if device.shareable { demand.requests } else { 1 };
                    let frees = if device.shareable { u64::MAX } else { u64::from(holder.is_none()) };
                    tally.free[i] = tally.free[i].saturating_add(frees);
                    match holder {
                        Some(used) => {
                            tally.held.entry(&used.holder).or_insert_with(|| vec![0; self.demands.len()])
                                [i] += serves
                        }
                        None => tally.lacking[i] = tally.lacking[i].saturating_sub(serves),
                    }
                }
            }
        }
        tally
    }

    /// How many devices the plugins of these nodes lack in all, by resource. One that DRA backs on any is left out.
    pub fn lacking_from_plugins(&self, nodes: &[&NodeInfo], ledger: &Ledger) -> Resources {
        let lacking = |resource: &Name| {
            let free = nodes.iter().map(|node| node.free(resource)).fold(0, u64::saturating_add);
            (resource.clone(), self.requests.get(resource).saturating_sub(free))
        };
        let is_only_counted = |resource: &&Name| !nodes.iter().any(|node| is_backed(resource, node));
        ledger.extended_resources.names().filter(is_only_counted).map(lacking).collect()
    }

    /// Of the node's own devices that the pods could use, those that are free or held at a lower priority.
    pub fn room(&self, node: &OccupiedNode, ledger: &Ledger, eligibility: &Eligibility) -> RoomTaken {
        if eligibility.rules.method != Method::Evict {
            return RoomTaken::NONE;
        }
        let staying = || node.pods().filter(|pod| pod.may_need_devices() && !eligibility.outranks(pod));
        if let Some((resource, total)) = node.plugin_totals().find(|(name, _)| self.requests.get(name) > 0) {
            let kept =
                staying().map(|pod| pod.requirements().requests.get(resource)).fold(0, u64::saturating_add);
            let devices = total.saturating_sub(kept).min(u32::MAX.into()) as usize;
            return RoomTaken { whole_nodes: usize::from(kept == 0), devices };
        }
        let Some(view) = node.view() else { return RoomTaken::NONE };
        let kept: Vec<_> =
            staying().flat_map(|pod| ledger.claims_of(&pod.key)).map(|claim| &claim.key).collect();
        let is_kept = |used: &Use| {
            (used.standing != Standing::Stored || used.is_saving || kept.contains(&&used.holder))
                && !self.own.contains(&used.holder)
        };
        if view.uses().any(is_kept) {
            return self.room_beside(view, is_kept);
        }
        *self
            .whole_rooms
            .borrow_mut()
            .entry(node.signature)
            .or_insert_with(|| self.room_beside(view, |_| false))
    }

    fn room_beside(&self, view: &NodeView, is_kept: impl Fn(&Use) -> bool) -> RoomTaken {
        let mut room = RoomTaken { whole_nodes: 1, devices: 0 };
        for pool in view.pools.iter().filter(|pool| !pool.pool.spans_nodes()) {
            for (slice, index, device) in reachable(pool, &view.node) {
                let is_useless =
                    |demand: &SelectorDemand| demand.selectors.passes(slice, index) == Some(false);
                if !self.demands.is_empty() && self.demands.iter().all(is_useless) {
                    continue;
                }
                match pool.usage.of(&device.name).iter().any(&is_kept) {
                    true => room.whole_nodes = 0,
                    false => room.devices += 1,
                }
            }
        }
        room
    }
}

/// False if the nodes together have too few free devices for the pods. What the `open` claims have counts as free.
pub fn could_have_devices(pods: &[Needs], nodes: NodeSet, open: &[ClaimKey], snapshot: &Snapshot) -> bool {
    let snapshot = &snapshot.without(pods);
    let infos: Vec<_> = snapshot.nodes_in(nodes).collect();
    let demand = DeviceDemand::new(pods, snapshot).with_free(open);
    let are_unbound = pods.iter().all(|needs| needs.pod.node.is_none());
    demand.count(infos.iter().filter_map(|info| info.view()), false).lacking.iter().all(|count| *count == 0)
        && !(are_unbound && demand.lacking_from_plugins(&infos, snapshot.ledger()).nonzero().next().is_some())
}
