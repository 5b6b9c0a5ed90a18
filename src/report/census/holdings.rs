//! What a claim holds and since when, and what a pod waits for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::DeviceCount;
use crate::{
    claims::{Need, Needs, backing_class},
    ledger::{Ledger, NodeView},
    model::{Claim, ClassName, DeviceId, DeviceResult, Pod, Timestamp, named},
};

/// For a result whose request cannot be read. No class can have this name.
const UNKNOWN_CLASS: &str = "_unknown";

/// What one claim holds of one class, or one pod of a device plugin's resource.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub count: DeviceCount,
    pub devices: Vec<DeviceId>,
}

/// What a claim holds, by the class that it asked for. Admin access holds nothing.
pub fn holdings(claim: &Claim, ledger: &Ledger) -> BTreeMap<ClassName, Holding> {
    let mut by_class = BTreeMap::<ClassName, Holding>::new();
    for result in claim.allocation.iter().flat_map(|allocation| allocation.occupying()) {
        let mut requests = claim.spec.iter().flat_map(|spec| spec.alternatives());
        let request = requests.find(|request| request.name == result.request);
        let holding = by_class
            .entry(request.map_or(UNKNOWN_CLASS.into(), |request| request.class.clone()))
            .or_default();
        holding.count += size(result, ledger);
        holding.devices.push(result.device_id());
    }
    by_class
}

/// A device that no slice lists counts as a whole one.
fn size(result: &DeviceResult, ledger: &Ledger) -> DeviceCount {
    let Some(pool) = ledger.pool(&result.pool_id()) else { return DeviceCount::ONE };
    let Some(device) = pool.device(&result.device) else { return DeviceCount::ONE };
    let whole = match &device.consumes[..] {
        [] => DeviceCount::ONE,
        draws => draws.iter().map(|drawn| DeviceCount::of_partition(pool, drawn)).sum(),
    };
    if result.share_id.is_none() {
        return whole;
    }
    let consumed: Vec<_> = result.consumed().collect();
    whole.times(DeviceCount::of_shares(device, |name| named(&consumed, name).copied().unwrap_or_default()))
}

/// Since when a claim has had its devices. Most clusters do not store that, and then it is when the first of its
/// pods was served or scheduled.
pub fn held_since(claim: &Claim, ledger: &Ledger) -> Option<Timestamp> {
    let served = |pod: &Arc<Pod>| {
        let condition = pod.condition.as_ref().filter(|condition| condition.status);
        condition.map(|condition| condition.since).into_iter().chain(pod.scheduled).min()
    };
    claim.allocation.as_ref()?.allocation_timestamp.or_else(|| {
        ledger.pods_naming(&claim.key).filter(|pod| claim.is_reserved_for(pod)).filter_map(served).min()
    })
}

/// The classes of the pod's claims that are not allocated, and of its extended resources. Of alternatives, the first counts.
pub fn classes_wanted(pod: &Arc<Pod>, ledger: &Ledger) -> BTreeSet<ClassName> {
    let needs = Needs::of(ledger, pod);
    let specs =
        needs.entries.iter().filter(|need| need.allocation().is_none()).filter_map(Need::spec).flatten();
    let requests = specs.flat_map(|spec| &spec.requests).filter_map(|request| request.alternatives.first());
    let anywhere = NodeView { classes: ledger.classes().clone(), ..NodeView::default() };
    let resources = pod.containers.iter().flat_map(|container| &container.requests);
    let extended =
        resources.filter(|(_, amount)| *amount > 0).filter_map(|(name, _)| backing_class(name, &anywhere));
    requests.map(|request| request.class.clone()).chain(extended).collect()
}
