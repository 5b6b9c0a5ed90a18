//! What a pod's devices take of their node's CPU and memory, as those of a CPU driver do.

use std::sync::Arc;

use crate::{
    claims::Needs,
    ledger::{Ledger, NodeView},
    model::{Allocation, ClaimKey, Device, DeviceResult, Name, Pod, Quantity, Resources, named},
};

pub(crate) fn has_such_devices(view: &NodeView) -> bool {
    view.pools.iter().flat_map(|pool| pool.pool.devices()).any(|(_, device)| device.node_resources.is_some())
}

/// For these allocations of the pod's claims.
pub(crate) fn of<'a>(
    needs: &Needs,
    view: &NodeView,
    allocations: impl Iterator<Item = (&'a ClaimKey, &'a Arc<Allocation>)>,
) -> Resources {
    let mut load = Resources::default();
    for (claim, allocation) in allocations {
        for result in allocation.occupying() {
            let Some(device) = view.pool(&result.pool_id()).and_then(|pool| pool.pool.device(&result.device))
            else {
                continue;
            };
            for (name, cost) in device.node_resources.iter().flat_map(|resources| &resources.0) {
                let mut amount =
                    cost.per_device + cost.per_container.times(containers_naming(needs, claim).into());
                if let Some((capacity, each)) = &cost.per_capacity {
                    amount += consumed(result, device, capacity).times(*each);
                }
                load.set(name, load.get(name).saturating_add(Resources::amount(name, amount)));
            }
        }
    }
    load
}

/// For a pod that is on the node, or is being bound there.
pub(crate) fn in_ledger(pod: &Arc<Pod>, view: &NodeView, ledger: &Ledger) -> Resources {
    let needs = Needs::of(ledger, pod);
    let earmarks = ledger.earmarks_of(&pod.key);
    let allocations = needs.distinct().filter_map(|need| {
        let held = ledger.hold(&need.key).map(|hold| &hold.allocation);
        let earmarked =
            earmarks.iter().find(|(claim, _)| *claim == need.key).map(|(_, allocation)| allocation);
        Some((&need.key, need.allocation().or(held).or(earmarked)?))
    });
    of(&needs, view, allocations)
}

fn containers_naming(needs: &Needs, claim: &ClaimKey) -> i64 {
    let is_it = |entry: &Name| {
        needs.entries.iter().any(|need| need.key == *claim && need.entry.as_ref() == Some(entry))
    };
    needs.pod.requirements().containers.iter().filter(|container| container.claims.iter().any(is_it)).count()
        as i64
}

/// A device that is not shared is consumed whole.
fn consumed(result: &DeviceResult, device: &Device, capacity: &Name) -> Quantity {
    let amount = match result.share_id {
        Some(_) => result.consumed().find(|(name, _)| name == capacity).map(|(_, amount)| amount),
        None => named(&device.capacity, capacity).map(|capacity| capacity.value),
    };
    amount.unwrap_or_default()
}
