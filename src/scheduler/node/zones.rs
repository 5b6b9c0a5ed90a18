//! NUMA zones: where the kubelet would put a pod.

use crate::{
    model::{CPU, ContainerLoad, Layout, Name, NodeRequirements, Qos, Resources, Zone, is_memory},
    scheduler::refusals,
};

refusals! {
    /// The refusal of a node whose NodeResourceTopology cannot be used.
    pub(crate) TOPOLOGY_INVALID: TopologyInvalid as UnsuitableNode =
        "The node's NodeResourceTopology is malformed.";
    /// The refusal of a node that is held to one NUMA zone, and has none for the pod.
    pub TOPOLOGY_MISMATCH: TopologyMismatch as InsufficientResources =
        "No single NUMA zone has all that the pod needs.";
}

/// The distance to a zone for which no cost is given.
const UNKNOWN_DISTANCE: u32 = 255;
/// Sets of one size that are compared. A machine of up to twelve zones has fewer.
const MAX_SETS: usize = 1024;

/// What a pod takes from each zone, by the zone's id.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ZoneUsage(Vec<(i64, Resources)>);

impl ZoneUsage {
    /// As the kubelet chooses, which knows nothing of devices. Empty if the pod does not fit.
    pub fn of(pod: &NodeRequirements, layout: &Layout) -> Self {
        let zone_usage = if layout.single_zone {
            align(pod, layout, None)
        } else {
            spread(pod, layout).map(|s| s.zone_usage)
        };
        zone_usage.unwrap_or_default()
    }

    /// Takes it from what the zones have available.
    pub fn charge(&self, zones: &mut [Zone]) {
        for (id, amounts) in &self.0 {
            zones.iter_mut().filter(|zone| zone.id == *id).for_each(|zone| zone.available.subtract(amounts));
        }
    }

    /// The sum over all zones.
    pub fn total(&self) -> Resources {
        let mut total = Resources::default();
        self.0.iter().for_each(|(_, amounts)| total.add(amounts));
        total
    }
}

/// What the topology manager aligns as one.
pub(crate) struct AlignedUnit {
    transient: bool,
    /// It must be in the zone of the claimed devices.
    with_devices: bool,
    /// The amounts that must come out of a zone.
    pub amounts: Resources,
}

pub(crate) fn units(pod: &NodeRequirements, layout: &Layout) -> Vec<AlignedUnit> {
    let is_local = |(name, _): &(&Name, u64)| {
        if *name == CPU || is_memory(name) {
            pod.qos == Qos::Guaranteed
        } else {
            layout.zones.iter().any(|zone| zone.available.listed(name).is_some())
        }
    };
    let local = |requests: &Resources| {
        requests.nonzero().filter(is_local).map(|(name, n)| (name.clone(), n)).collect()
    };
    if layout.pod_scope {
        return vec![AlignedUnit { transient: false, with_devices: true, amounts: local(&pod.requests) }];
    }
    let none_says = pod.containers.iter().all(|container| container.claims.is_empty());
    let unit = |container: &ContainerLoad| AlignedUnit {
        transient: container.transient,
        with_devices: !container.claims.is_empty() || none_says,
        amounts: local(&container.requests),
    };
    pod.containers.iter().map(unit).collect()
}

/// Puts each unit into the lowest zone that holds it, and those with devices into `device_zone`.
pub(crate) fn align(pod: &NodeRequirements, layout: &Layout, device_zone: Option<i64>) -> Option<ZoneUsage> {
    let mut zones = layout.zones.clone();
    let mut zone_usage = ZoneUsage::default();
    for unit in units(pod, layout).into_iter().filter(|unit| unit.amounts.nonzero().next().is_some()) {
        let allowed = |zone: &Zone| !unit.with_devices || device_zone.is_none_or(|id| id == zone.id);
        let holds =
            |zone: &Zone| unit.amounts.iter().all(|(name, amount)| zone.available.get(name) >= amount);
        let zone = zones.iter_mut().find(|zone| allowed(zone) && holds(zone))?;
        if !unit.transient {
            zone.available.subtract(&unit.amounts);
            zone_usage.0.push((zone.id, unit.amounts));
        }
    }
    Some(zone_usage)
}

/// Whether the kubelet, which takes the lowest zone that has room, would take another than the devices'.
pub(crate) fn is_misaligned(pod: &NodeRequirements, layout: &Layout, device_zone: i64) -> bool {
    device_zone >= 0 && align(pod, layout, Some(device_zone)) != align(pod, layout, None)
}

pub(crate) struct Spread {
    /// The most zones that one unit needs.
    pub width: u32,
    /// No other zones, as many, are closer together.
    pub closest: bool,
    zone_usage: ZoneUsage,
}

/// Puts each unit into the fewest zones that hold it, and of those the closest.
pub(crate) fn spread(pod: &NodeRequirements, layout: &Layout) -> Option<Spread> {
    let mut zones = layout.zones.clone();
    let mut spread = Spread { width: 0, closest: true, zone_usage: ZoneUsage::default() };
    for mut unit in units(pod, layout).into_iter().filter(|unit| unit.amounts.nonzero().next().is_some()) {
        let (set, closest) = narrowest(&zones, &unit.amounts)?;
        spread.width = spread.width.max(set.count_ones());
        spread.closest &= closest;
        for (_, zone) in zones.iter_mut().enumerate().filter(|(i, _)| set >> i & 1 == 1 && !unit.transient) {
            let part = |(name, amount): (&Name, u64)| (name.clone(), amount.min(zone.available.get(name)));
            let taken: Resources = unit.amounts.iter().map(part).collect();
            zone.available.subtract(&taken);
            unit.amounts.subtract(&taken);
            spread.zone_usage.0.push((zone.id, taken));
        }
    }
    Some(spread)
}

/// A set of zones as a mask, and whether it is as close together as any of its size.
fn narrowest(zones: &[Zone], amounts: &Resources) -> Option<(u128, bool)> {
    let members =
        |set: u128| zones.iter().enumerate().filter(move |(i, _)| set >> i & 1 == 1).map(|(_, zone)| zone);
    let holds = |set: &u128| {
        let sum = |name| members(*set).fold(0u64, |sum, zone| sum.saturating_add(zone.available.get(name)));
        amounts.iter().all(|(name, amount)| sum(name) >= amount)
    };
    let cost = |from: &Zone, to: &Zone| {
        from.costs.iter().find(|(id, _)| *id == to.id).map_or(UNKNOWN_DISTANCE, |c| c.1)
    };
    let distance = |set: &u128| -> u64 {
        members(*set).flat_map(|from| members(*set).map(move |to| u64::from(cost(from, to)))).sum()
    };
    (1..=zones.len()).find_map(|size| {
        let best = sets(zones.len(), size).filter(holds).min_by_key(distance)?;
        Some((best, sets(zones.len(), size).all(|other| distance(&other) >= distance(&best))))
    })
}

/// The masks of `width` bits that have `size` of them set, in rising order.
fn sets(width: usize, size: usize) -> impl Iterator<Item = u128> {
    let next = |set: &u128| {
        let carried = set + (1 << set.trailing_zeros());
        Some(carried | (set ^ carried) >> (2 + set.trailing_zeros()))
    };
    std::iter::successors(Some((1 << size) - 1), next).take_while(move |set| set >> width == 0).take(MAX_SETS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn sets_are_all_the_combinations() {
        assert_eq!(super::sets(4, 2).collect::<Vec<_>>(), [0b0011, 0b0101, 0b0110, 0b1001, 0b1010, 0b1100]);
        assert_eq!(super::sets(12, 6).count(), 924);
        assert_eq!(super::sets(64, 64).collect::<Vec<_>>(), [u64::MAX.into()]);
    }
}
