//! Says why a group does not fit: what it needs, how close the best area comes, and who has the rest.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    areas::{Area, Areas},
    capacity::Deficit,
    counters::Units,
    group_filters::SpreadDeficit,
    kinds::KindId,
    open_segment::OpenSegment,
    search::{GangSearch, NodeId},
    segment_domains::DomainAssignment,
    sums::Measure,
};
use crate::{
    allocator::Exhausted,
    claims::{Need, OwnClaims},
    ledger::Use,
    model::{ClaimKey, ClaimSpec, Quantity, Reason, Resources, counted, is_extended_resource, named},
    scheduler::{INSUFFICIENT_RESOURCES, RefusalReason, Shortage, reachable},
};

const NAMED_HOLDERS: usize = 3;

impl<'a> GangSearch<'a> {
    /// For a group that is known not to fit.
    pub(super) fn shortage(&mut self, areas: &Areas) -> Result<Shortage, Exhausted> {
        let area = self.roomiest(areas)?;
        let everywhere: Vec<_> = (0..self.nodes.len()).collect();
        let nodes = match area {
            Some(area) => areas.enter(self, area),
            // No device could serve the shared claim, which every node will say.
            None if areas.confinement.is_some_and(|confinement| confinement.places.is_empty()) => &everywhere,
            None => &[],
        };
        if self.segments.is_empty() {
            return self.shortage_on(nodes, areas, area, None);
        }
        let mut assignment = DomainAssignment::new(self, nodes)?;
        let left_over = assignment.come_closest();
        let comparison = match left_over.first() {
            Some(segment) => self.segment_comparison(segment, &left_over),
            None => self.comparison(self.deficit(nodes)?, None),
        };
        self.divided(nodes, &assignment.nodes_by_segment())?.shortage_on(nodes, areas, area, Some(comparison))
    }

    /// How many segments with this one's label the group has, and for how many of them there is room.
    fn segment_comparison(&self, segment: &OpenSegment, left_over: &[&OpenSegment]) -> (String, String) {
        let label = segment.label;
        let sizes: Vec<_> =
            self.segments.iter().filter(|it| it.label == label).map(|it| it.pods.len()).collect();
        let lacking = left_over.iter().filter(|it| it.label == label).count();
        let up_to = if sizes.first() == sizes.last() { "" } else { "up to " };
        let pods = counted(sizes.first().copied().unwrap_or_default(), "pod");
        let each = if sizes.len() == 1 { "" } else { "each " };
        let need = format!("{} of {up_to}{pods}, {each}in one {label}", counted(sizes.len(), "segment"));
        (need, format!("room for {}", sizes.len() - lacking))
    }

    /// For a search that has no open segments. `comparison` stands in for its own.
    fn shortage_on(
        &self,
        nodes: &[NodeId],
        areas: &Areas,
        area: Option<&Area>,
        comparison: Option<(String, String)>,
    ) -> Result<Shortage, Exhausted> {
        let deficit = self.deficit(nodes)?;
        let mut order: Vec<_> = (0..self.kinds.len()).collect();
        if let Some(Deficit::Kind { kind, .. } | Deficit::Spread(SpreadDeficit { kind, .. })) = deficit {
            order[..=kind].rotate_right(1);
        }
        let pass = self.pass(nodes, &order, None)?;
        let (kind, pod) = pass.stuck.ok_or(Exhausted)?;
        let is_confined = self.restriction.as_ref().is_some_and(|only| only.kinds.contains(kind));
        let mut tried = area.filter(|_| is_confined).map_or(nodes, |area| &area.core).to_vec();
        tried.retain(|node| self.kinds[kind].admits(self.node(*node)));
        let names: Vec<_> = tried.iter().map(|node| self.node(*node).name.clone()).collect();
        let snapshot = pass.trial.snapshot(names.iter());
        let needs = pass.trial.needs(&self.pods[pod]);
        let query = self.query.among(&names);
        let mut ranking = snapshot.rank_absent(&needs, query);
        ranking.fits.clear();
        let own = OwnClaims::with_groups(self.pods, self.snapshot.ledger());
        snapshot.diagnose_with(&needs, &own, query, &mut ranking);
        let beside_devices = match ranking.summary().reason {
            RefusalReason::Devices(_, Reason::DevicesInUse | Reason::NoMatchingDevices) => Some(""),
            INSUFFICIENT_RESOURCES => Some(" and enough CPU and memory"),
            _ => None,
        };
        let rejoins = self.kinds[kind].segment_label.zip(self.kinds[kind].segment_domain);
        let need = match (comparison, rejoins) {
            (None, Some((label, domain))) => {
                let (what, has) = self.comparison(deficit, beside_devices);
                format!(
                    "The group needs {what} in one {label}; the rest of the segment is in {domain}, which has {has}."
                )
            }
            (comparison, _) => {
                let (what, has) = comparison.unwrap_or_else(|| self.comparison(deficit, beside_devices));
                format!("The group needs {what}{}.", setting(areas, area, &has))
            }
        };
        Ok(Shortage {
            pod,
            ranking,
            placed: pass.trial.placed.len(),
            need,
            tainted_node: None,
            holders: self.holders(&tried, kind, &own).filter(|_| beside_devices.is_some()),
        })
    }

    /// The area with room for the most segments, then for the most pods of the main kind, and then with the most nodes.
    fn roomiest<'n, 'r>(&mut self, areas: &'n Areas<'r>) -> Result<Option<&'n Area<'r>>, Exhausted> {
        let kind = areas.main_kind(self);
        let mut sizes = Vec::new();
        for area in &areas.all {
            areas.enter(self, area);
            let left_over = DomainAssignment::new(self, &area.core)?.come_closest().len();
            sizes.push(((left_over, Reverse((self.capacity(&area.core, kind)?, area.core.len()))), area));
        }
        self.restriction = None;
        Ok(sizes.into_iter().min_by_key(|(size, _)| *size).map(|(_, area)| area))
    }

    /// What the group needs, and what an area has of that. Without `beside_devices`, devices are not what it lacks.
    fn comparison(&self, deficit: Option<Deficit>, beside_devices: Option<&str>) -> (String, String) {
        let together = format!("room for {} together", counted(self.pods.len(), "pod"));
        match deficit {
            Some(Deficit::Kind { kind, capacity }) => {
                let count = self.kinds[kind].members.len();
                let mut fits = self.nodes.iter().flat_map(|node| &node.fits).filter(|fit| fit.kind == kind);
                let is_one_each = fits.all(|fit| fit.most.get().is_none_or(|most| most == 1));
                match self.devices_of(kind).zip(beside_devices).map(|(devices, more)| devices + more) {
                    Some(devices) if is_one_each => {
                        (format!("{} with {devices}", counted(count, "node")), capacity.to_string())
                    }
                    Some(devices) => (
                        format!("room for {} that each have {devices}", counted(count, "pod")),
                        format!("room for {capacity}"),
                    ),
                    None => {
                        let example = &self.pods[self.kinds[kind].members[0]].pod.key.name;
                        (
                            format!("room for {} like {example}", counted(count, "pod")),
                            format!("room for {capacity}"),
                        )
                    }
                }
            }
            Some(Deficit::Sum { dimension, demand, supply }) => {
                let measure = &self.sums.dimensions[dimension].measure;
                let Some(((demand, unit), (supply, _))) =
                    wording(measure, demand).zip(wording(measure, supply))
                else {
                    return (together, "too little left of the counters that their devices share".into());
                };
                (format!("{demand} {unit}"), format!("{supply} on nodes that its pods fit"))
            }
            Some(Deficit::Spread(SpreadDeficit { count, capacity, .. })) => (
                format!("room for {} that must keep a topology spread", counted(count, "pod")),
                format!("room for {capacity}"),
            ),
            None => (together, "enough in sum, but no arrangement fits".into()),
        }
    }

    /// Such as "8 free devices of class gpu", if one pod needs whole devices of a single class.
    fn devices_of(&self, kind: KindId) -> Option<String> {
        let mut by_class = BTreeMap::<_, Units>::new();
        let mut extended = Vec::new();
        for dimension in self.sums.dimensions.iter().filter(|dimension| dimension.demand[kind] > 0) {
            match &dimension.measure {
                Measure::Devices { capacity: Some(_), .. } => return None,
                Measure::Devices { like, .. } => {
                    let count = by_class.entry(&like.class).or_default();
                    *count = dimension.demand[kind].max(*count);
                }
                Measure::Resource(name) if is_extended_resource(name) => {
                    extended.push(format!("{} free of {name}", dimension.demand[kind]));
                }
                Measure::Pods | Measure::Resource(_) | Measure::Counters => {}
            }
        }
        let parts: Vec<_> = by_class
            .iter()
            .map(|(class, count)| format!("{} of class {class}", counted(*count, "free device")))
            .chain(extended)
            .collect();
        (!parts.is_empty()).then(|| parts.join(" and "))
    }

    /// The uses of the devices on these nodes that a pod of the kind could use.
    fn uses_in_the_way(&self, nodes: &[NodeId], kind: KindId) -> Vec<&'a Use> {
        let needs = self.kinds[kind].needs;
        let alternatives = needs.distinct().filter_map(Need::valid_spec).flat_map(ClaimSpec::alternatives);
        let wanted = Vec::from_iter(alternatives.map(|a| self.snapshot.selector_set(&a.class, &a.selectors)));
        let mut uses = Vec::new();
        for view in nodes.iter().filter_map(|node| self.nodes[*node].info.view()) {
            for pool in view.pools.iter().filter(|pool| !pool.usage.is_empty()) {
                let matching = reachable(pool, &view.node).filter(|(slice, index, _)| {
                    wanted.iter().any(|set| set.passes(slice, *index) == Some(true))
                });
                uses.extend(matching.flat_map(|(_, _, device)| pool.usage.of(&device.name)));
            }
        }
        uses
    }

    /// Who has those devices. None if nobody but the group does.
    fn holders(&self, nodes: &[NodeId], kind: KindId, own: &OwnClaims) -> Option<String> {
        let (of_group, of_others): (Vec<_>, Vec<_>) = self
            .uses_in_the_way(nodes, kind)
            .into_iter()
            .partition(|used| own.ownership(&used.holder).is_some());
        if of_others.is_empty() {
            return None;
        }
        let held = of_others.iter().filter(|used| !used.is_saving).map(|used| &used.holder).collect();
        let names = self.name_holders(held, &self.kinds[kind].needs.pod.key.namespace);
        let mut sentences =
            Vec::from_iter(names.map(|names| format!("The other devices there are held by: {names}.")));
        if of_others.iter().any(|used| used.is_saving) {
            sentences.push("Some devices there are saved for a pod that waits for them.".into());
        }
        if !of_group.is_empty() {
            sentences.push("The group has some of the devices there already.".into());
        }
        Some(sentences.join(" "))
    }

    /// Those outside the namespace are only counted.
    fn name_holders(&self, claims: BTreeSet<&ClaimKey>, namespace: &str) -> Option<String> {
        let ledger = self.snapshot.ledger();
        let (own, foreign): (Vec<_>, Vec<_>) =
            claims.into_iter().partition(|claim| claim.namespace == namespace);
        let holder = |claim: &ClaimKey| match ledger.claim(claim).and_then(|claim| claim.pods().next()) {
            Some(pod) => format!("pod {}", pod.name),
            None => format!("claim {}", claim.name),
        };
        let own: BTreeSet<_> = own.into_iter().map(holder).collect();
        let mut parts: Vec<_> = own.iter().take(NAMED_HOLDERS).cloned().collect();
        parts.extend(
            (own.len() > NAMED_HOLDERS)
                .then(|| format!("{} more in this namespace", own.len() - NAMED_HOLDERS)),
        );
        parts.extend(
            (!foreign.is_empty()).then(|| format!("{} in other namespaces", counted(foreign.len(), "claim"))),
        );
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

/// Such as " in one rack; the best, r3, has 6".
fn setting(areas: &Areas, area: Option<&Area>, has: &str) -> String {
    let mut text =
        areas.rules.topology.required.as_ref().map(|label| format!(" in one {label}")).unwrap_or_default();
    match areas.confinement.map(|confinement| (&confinement.claim, &confinement.volume)) {
        Some((Some(claim), _)) => text += &format!(" within reach of ResourceClaim {}", claim.name),
        Some((_, Some(claim))) => {
            text += &format!(" within reach of one volume for PersistentVolumeClaim {claim}")
        }
        Some((None, None)) => text += " close enough for their pod affinity",
        None => {}
    }
    let Some(area) = area else { return format!("{text}; there is no such node") };
    match area.domain.or(area.place.map(|place| &place.name)) {
        Some(name) if area.domain.is_some() && !areas.rules.running.is_empty() => {
            format!("{text}; it runs in {name}, which has {has}")
        }
        Some(name) => format!("{text}; the best, {name}, has {has}"),
        None => format!("{text}; the cluster has {has}"),
    }
}

/// An amount of a measure in words, and what it is an amount of. None if it has no unit.
fn wording(measure: &Measure, amount: Units) -> Option<(String, String)> {
    Some(match measure {
        Measure::Counters => return None,
        Measure::Pods => (format!("room for {amount}"), "pods".into()),
        Measure::Resource(name) => (
            Resources::quantity(name, amount.try_into().unwrap_or(u64::MAX)).to_string(),
            format!("of {name}"),
        ),
        Measure::Devices { like, capacity: None, .. } => {
            (amount.to_string(), format!("free devices of class {}", like.class))
        }
        Measure::Devices { like, capacity: Some(name), .. } => {
            let notation = named(&like.capacity, name).map(|amount| amount.notation()).unwrap_or_default();
            let quantity = Quantity::from_nanos(amount as i128, notation);
            (quantity.to_string(), format!("of {name} on devices of class {}", like.class))
        }
    })
}
