//! The topology score: how well a pod suits a node's NUMA zones.

use super::{
    config::{Config, TopologyStrategy},
    rounded,
};
use crate::{
    model::{Layout, Name, NodeRequirements, Qos, Resources, Zone},
    scheduler::{AlignedUnit, Spread, node::zones, spread},
};

/// From 0 to 100.
pub(crate) fn score(config: &Config, pod: &NodeRequirements, layout: Option<&Layout>) -> f64 {
    let layout = match layout {
        _ if pod.qos != Qos::Guaranteed => return 100.0,
        None => return 0.0,
        Some(layout) => layout,
    };
    if config.topology == TopologyStrategy::LeastNumaNodes {
        let step = 100 / layout.max_zones;
        return spread(pod, layout).map_or(0.0, |Spread { width, closest, .. }| {
            let bonus = if closest && width > 0 { step / 2 } else { 0 };
            f64::from((100 + bonus).saturating_sub(width * step))
        });
    }
    if !layout.single_zone {
        return 0.0;
    }
    let lowest = |unit: &AlignedUnit| {
        let scores = layout.zones.iter().map(|zone| zone_score(config, &unit.amounts, zone));
        scores.filter(|score| *score > 0.0).reduce(f64::min).unwrap_or(0.0)
    };
    let units = zones::units(pod, layout);
    rounded(units.iter().map(lowest).sum::<f64>() / units.len().max(1) as f64)
}

fn zone_score(config: &Config, amounts: &Resources, zone: &Zone) -> f64 {
    let weight = |name: &Name| {
        config.topology_resources.iter().find(|r| r.name == *name).map_or(1.0, |r| r.weight as f64)
    };
    // Amounts are positive, so a resource of which the zone has none is infinitely short.
    let ratios =
        amounts.iter().map(|(name, amount)| (amount as f64 / zone.available.get(name) as f64, weight(name)));
    let count = ratios.clone().count() as f64;
    let mean_of = |of: fn(f64) -> f64| {
        let scores =
            ratios.clone().filter(|(ratio, _)| *ratio <= 1.0).map(|(ratio, weight)| weight * of(ratio));
        100.0 * scores.sum::<f64>() / ratios.clone().map(|(_, weight)| weight).sum::<f64>().max(1.0)
    };
    match config.topology {
        TopologyStrategy::MostAllocated => mean_of(|ratio| ratio),
        TopologyStrategy::BalancedAllocation if ratios.clone().any(|(ratio, _)| ratio > 1.0) => 0.0,
        TopologyStrategy::BalancedAllocation => {
            let mean = ratios.clone().map(|(ratio, _)| ratio / count).sum::<f64>();
            let squares = ratios.map(|(ratio, _)| (ratio - mean).powi(2)).sum::<f64>();
            100.0 * (1.0 - squares / (count - 1.0).max(1.0))
        }
        TopologyStrategy::LeastAllocated | TopologyStrategy::LeastNumaNodes => mean_of(|ratio| 1.0 - ratio),
    }
}
