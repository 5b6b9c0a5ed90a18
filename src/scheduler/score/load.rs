//! Scores by load, and the proportional reserve.

use super::{
    config::{Config, Point, Strategy},
    rounded,
};
use crate::{
    claims::backing_class,
    model::{CPU, ClassName, MEMORY, Name, Resources, is_extended_resource},
    scheduler::{ClassUsage, NodeInfo, Refusal, refusals},
};

refusals! {
    /// The refusal by the proportional reserve.
    pub(crate) RESERVED_FOR_DEVICES: ReservedForDevices as InsufficientResources =
        "The node's idle devices need the CPU or memory that is left.";
}

/// One device class on one node, with the pod placed there.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClassWithPod {
    pub class: ClassName,
    pub usage: ClassUsage,
    /// The part of what is used that the pod adds.
    pub added: f64,
    /// A request of the pod is met through this class.
    pub asked: bool,
    /// The pod has a device of this class, through whichever class.
    pub touched: bool,
}

/// A node, with what is to be added to it.
pub(crate) struct NodeWithPod<'a> {
    pub info: &'a NodeInfo,
    pub requests: &'a Resources,
    pub classes: &'a [ClassWithPod],
}

impl NodeWithPod<'_> {
    fn class(&self, name: &str) -> Option<&ClassWithPod> {
        self.classes.iter().find(|usage| &*usage.class == name)
    }

    /// The amount in use and the total. Zero of zero leaves the resource out.
    fn resource(&self, name: &Name) -> (f64, f64) {
        let is_device = is_extended_resource(name);
        let class = self.info.view().filter(|_| is_device).and_then(|view| backing_class(name, view));
        match class {
            Some(class) => {
                self.class(&class).filter(|c| c.asked).map_or((0.0, 0.0), |c| (c.usage.used, c.usage.total))
            }
            None if self.info.allocatable(name) == 0 => (0.0, 0.0),
            None => (
                self.info.requested(name) as f64 + self.requests.get(name) as f64,
                self.info.allocatable(name) as f64,
            ),
        }
    }
}

/// From 0 to 100, with amounts summed over all the nodes. `asked` is what the pods request.
pub(crate) fn score(config: &Config, nodes: &[NodeWithPod], asked: &Resources) -> f64 {
    let mut sum = 0.0;
    let mut weights = 0.0;
    let mut weigh = |weight: i64, amounts: &mut dyn Iterator<Item = (f64, f64)>| {
        let (used, total) = amounts.fold((0.0, 0.0), |sum, (used, total)| (sum.0 + used, sum.1 + total));
        if total > 0.0 {
            sum += weight as f64 * config.score((100.0 * used / total).min(100.0));
            weights += weight as f64;
        }
    };
    let mut weigh_named = |name: &Name, weight| {
        let from_plugin = |node: &NodeWithPod| is_extended_resource(name) && node.info.allocatable(name) > 0;
        let counted = nodes.iter().filter(|node| asked.get(name) > 0 || !from_plugin(node));
        weigh(weight, &mut counted.map(|node| node.resource(name)));
    };
    match &config.resources {
        Some(listed) => listed.iter().for_each(|resource| weigh_named(&resource.name, resource.weight)),
        None => {
            [CPU, MEMORY].into_iter().for_each(|name| weigh_named(&Name::new_static(name), 1));
            let is_plugins =
                |name: &Name| nodes.iter().any(|node| node.info.device_resources().contains(name));
            asked.nonzero().filter(|(name, _)| is_plugins(name)).for_each(|(name, _)| weigh_named(name, 1));
            for usage in nodes.iter().take(1).flat_map(|node| node.classes).filter(|usage| usage.asked) {
                let usages = nodes.iter().filter_map(|node| node.class(&usage.class));
                weigh(1, &mut usages.map(|usage| (usage.usage.used, usage.usage.total)));
            }
        }
    }
    if weights > 0.0 { rounded(sum / weights) } else { 0.0 }
}

impl Config {
    fn score(&self, utilization: f64) -> f64 {
        match self.strategy {
            Strategy::LeastAllocated => 100.0 - utilization,
            Strategy::MostAllocated | Strategy::LeastFragmentation => utilization,
            Strategy::RequestedToCapacityRatio => 10.0 * interpolate(&self.shape, utilization),
        }
    }
}

/// Level before the first point and after the last.
fn interpolate(shape: &[Point], x: f64) -> f64 {
    let coordinates = |point: &Point| (point.utilization as f64, point.score as f64);
    let before = shape.iter().map(coordinates).rfind(|(at, _)| *at <= x);
    let after = shape.iter().map(coordinates).find(|(at, _)| *at > x);
    match (before, after) {
        (Some((x0, y0)), Some((x1, y1))) => y0 + (y1 - y0) * (x - x0) / (x1 - x0),
        _ => before.or(after).map_or(0.0, |(_, y)| y),
    }
}

/// Refuses a pod that would leave idle devices, of which it uses none, without CPU or memory.
pub(crate) fn keeps_reserve(config: &Config, node: &NodeWithPod) -> Result<(), Refusal> {
    for reserve in &config.proportional {
        let Some(usage) = node.class(&reserve.class).filter(|usage| !usage.touched) else { continue };
        for (name, each) in reserve.each.nonzero() {
            let left = node.info.free(name).saturating_sub(node.requests.get(name));
            let idle = usage.usage.idle;
            let class = &reserve.class;
            let kept = each.saturating_mul(idle);
            if left < kept {
                let [left, kept] = [left, kept].map(|amount| Resources::quantity(name, amount));
                let message = format!(
                    "The pod would leave {left} of {name}, and {kept} is kept for idle devices: {idle} of class {class}."
                );
                return Err(Refusal::new(RESERVED_FOR_DEVICES, message));
            }
        }
    }
    Ok(())
}
