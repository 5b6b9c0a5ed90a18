//! How many devices are at work, and how many stand idle for a pod that waits, through a replay.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use crate::{
    ledger::{Ledger, PoolUsage, PoolView, Standing, Use},
    model::{Claim, Moment, Name, NodeName, Pod, PoolId},
    scheduler::{nominees, whole_devices},
};

/// A value that holds from its moment to that of the next.
#[derive(Clone, Copy, Default)]
pub struct Sample<T> {
    pub at: Moment,
    pub value: T,
}

impl<T> Sample<T> {
    /// The sum over a range of time of a value times its seconds.
    pub fn integral(samples: &[Self], range: Range<Moment>, value: impl Fn(&T) -> f64) -> f64 {
        let from_first = &samples[samples.partition_point(|it| it.at <= range.start).saturating_sub(1)..];
        let ends = from_first.iter().skip(1).map(|next| next.at).chain([range.end]);
        let within = from_first.iter().zip(ends).take_while(|(sample, _)| sample.at < range.end);
        within.fold(0.0, |sum, (sample, end)| {
            sum + value(&sample.value)
                * end.min(range.end).saturating_sub(sample.at.max(range.start)).as_secs_f64()
        })
    }
}

/// In whole devices, so a share or a partition counts for its part.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct DeviceUse {
    pub at_work: f64,
    pub saved: f64,
}

/// The samples of a replay. Devices go by their driver, or by the resource of their plugin.
#[derive(Default)]
pub struct Usage {
    pub totals: BTreeMap<Name, f64>,
    pub devices: BTreeMap<Name, Vec<Sample<DeviceUse>>>,
    pub waiting_pods: Vec<Sample<usize>>,
    pub loans: usize,
    present: BTreeMap<Name, DeviceUse>,
}

fn note<T: PartialEq>(samples: &mut Vec<Sample<T>>, at: Moment, value: T) {
    if samples.last().is_none_or(|last| last.value != value) {
        samples.push(Sample { at, value });
    }
}

impl Usage {
    /// Counts the devices that there are, and those that claims have.
    pub(super) fn new(ledger: &Ledger) -> Self {
        let mut usage = Self::default();
        for pool in ledger.pools() {
            *usage.totals.entry(pool.pool.id.driver.clone()).or_default() += whole_devices(&pool).0;
        }
        for node in ledger.nodes() {
            for resource in ledger.extended_resources.offered_by(node) {
                *usage.totals.entry(resource.clone()).or_default() += node.allocatable.get(resource) as f64;
            }
        }
        ledger.claims().for_each(|claim| usage.add_claim(claim, 1.0, ledger));
        usage
    }

    /// Adds what the claim has, or with a negative `sign` takes it away.
    pub(super) fn add_claim(&mut self, claim: &Claim, sign: f64, ledger: &Ledger) {
        let mut by_pool = BTreeMap::<PoolId, PoolUsage>::new();
        for result in claim.allocation.iter().flat_map(|allocation| allocation.occupying()) {
            let used = Use::new(&claim.key, Standing::Stored, result);
            by_pool.entry(result.pool_id()).or_default().add(&result.device, used);
        }
        for (id, usage) in by_pool {
            let Some(pool) = ledger.pool(&id).cloned() else { continue };
            let (_, used) = whole_devices(&PoolView { pool, usage: Arc::new(usage), shared_with: None });
            let present = self.present.entry(id.driver).or_default();
            *if ledger.is_saving(claim) { &mut present.saved } else { &mut present.at_work } += sign * used;
        }
    }

    /// The same, for what a pod has from its node's device plugins. Returns how many devices that is.
    pub(super) fn add_pod(&mut self, pod: &Pod, sign: f64, ledger: &Ledger) -> u64 {
        let node = pod.node.as_ref().and_then(|name| ledger.node(name));
        let mut devices = 0u64;
        for (resource, count) in
            node.into_iter().flat_map(|node| ledger.extended_resources.requests_on(pod, node))
        {
            self.present.entry(resource.clone()).or_default().at_work += sign * count as f64;
            devices = devices.saturating_add(count);
        }
        devices
    }

    /// Takes a sample.
    pub(super) fn sample(&mut self, waiting_pods: usize, ledger: &Ledger, now: Moment) {
        note(&mut self.waiting_pods, now, waiting_pods);
        let of_plugins = saved_of_plugins(ledger);
        for name in self.totals.keys() {
            let mut present = self.present.get(name).copied().unwrap_or_default();
            present.saved += of_plugins.get(name).copied().unwrap_or_default();
            note(self.devices.entry(name.clone()).or_default(), now, present);
        }
    }
}

/// No placeholder has those. They are what is free on a nominee's node, as far as it needs them.
fn saved_of_plugins(ledger: &Ledger) -> BTreeMap<Name, f64> {
    let mut wanted = BTreeMap::<(NodeName, Name), u64>::new();
    let has_plugin =
        |name: &NodeName| ledger.node(name).is_some_and(|node| !node.plugin_resources.is_empty());
    let counted = ledger.nominations().filter(|(_, nomination)| nomination.nodes().any(has_plugin));
    for nominee in counted.flat_map(|(_, nomination)| nominees(nomination, ledger)) {
        for (resource, count) in ledger.extended_resources.requests_of(&nominee.pod) {
            let sum = wanted.entry((nominee.node.clone(), resource.clone())).or_default();
            *sum = sum.saturating_add(count);
        }
    }
    let mut saved = BTreeMap::<Name, f64>::new();
    for ((name, resource), count) in wanted {
        let running = ledger.pods_on(&name).filter(|pod| !pod.is_done());
        let total = ledger.node(&name).map_or(0, |node| node.allocatable.get(&resource));
        let free =
            running.map(|pod| pod.requirements().requests.get(&resource)).fold(total, u64::saturating_sub);
        *saved.entry(resource).or_default() += free.min(count) as f64;
    }
    saved
}
