//! The page at `/metrics`: the counters, and the gauges that are read from the state when it is asked for.

use std::collections::BTreeMap;

use prometheus_client::{
    encoding::text::encode,
    metrics::{counter::ConstCounter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Handle, metrics::Labels};
use crate::{
    claims::{DeviceHealth, Problem},
    ledger::{Balance, DeviceState, Ledger},
    model::{Name, Reason},
    selector::{Selectors, Tainter},
};

/// Further drivers are counted as `other`.
const MAX_DRIVERS: usize = 32;

impl Handle {
    pub(super) fn render_metrics(&self) -> String {
        let mut registry = Registry::with_prefix("claimant");
        self.metrics.register(&mut registry);
        self.register_class_metrics(&mut registry);
        let waiting = Family::<Labels<1>, Gauge>::default();
        let of = |reason: Reason| waiting.get_or_create_owned(&[("reason", reason.as_str())]);
        Reason::ALL
            .iter()
            .filter(|reason| **reason != Reason::Allocated)
            .for_each(|reason| drop(of(*reason)));

        let resets = ConstCounter::new(self.cluster.connection_resets());
        registry.register(
            "connection_resets",
            "Times that a connection to the API server went silent",
            resets,
        );
        let fresh_starts = ConstCounter::new(self.cluster.fresh_starts());
        registry.register(
            "cache_resets",
            "Times that the caches proved wrong and were read again",
            fresh_starts,
        );

        let problems = self.health.problems();
        let ledger = self.ledger();
        let gauges = self.read(|state, now| {
            for reason in state.backlog.waiting() {
                of(reason).inc();
            }
            let mut gauges = vec![
                (
                    "overlaps",
                    "Devices, capacities and counters that stored allocations overdraw",
                    ledger.overlaps().count(),
                ),
                ("holds", "Allocations whose write may yet land", ledger.holds().count()),
                (
                    "pods_not_freed",
                    "Gated or deferred pods that ought to be freed, and cannot be written to",
                    state.pods_not_freed(),
                ),
                ("leader", "1 if this replica leads", state.permission.leads(now).into()),
                ("ready", "1 if /readyz answers 200", problems.unready.is_empty().into()),
                (
                    "degraded",
                    "Problems that /readyz names, but that leave the guard working",
                    problems.degraded.len(),
                ),
                (
                    "unfenced_holds",
                    "Holds whose fence has failed",
                    ledger.holds().filter(|(_, hold)| hold.fence_failure.is_some()).count(),
                ),
            ];
            if self.metrics.guard_armed.is_some() {
                let help = "1 if this replica leads, has seen the guard at work, and allocates";
                gauges.push(("guard_in_force", help, state.permission.is_allocating(now).into()));
            }
            gauges
        });
        for (name, help, value) in gauges {
            let gauge: Gauge = Gauge::default();
            gauge.set(value as i64);
            registry.register(name, help, gauge);
        }
        registry.register("waiting_pods", "Pods that wait for devices", waiting);
        registry.register("devices", "Published devices", devices(&ledger, &self.selectors));
        registry.register(
            "broken_devices",
            "Allocated devices that are tainted or gone",
            broken_devices(&ledger, &self.selectors),
        );
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text).unwrap_or_default()
    }
}

fn devices(ledger: &Ledger, selectors: &Selectors) -> Family<[(&'static str, String); 2], Gauge> {
    let tainter = Tainter::new(ledger.taint_rules(), ledger.classes(), selectors);
    let mut counts: BTreeMap<Name, BTreeMap<DeviceState, i64>> = BTreeMap::new();
    for view in ledger.pools() {
        let driver = &view.pool.id.driver;
        let is_label = driver.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let has_room = counts.len() < MAX_DRIVERS || counts.contains_key(driver);
        let states =
            counts.entry(if is_label && has_room { driver.clone() } else { "other".into() }).or_default();
        let balance = Balance::of(&view.pool, &view.usage);
        let is_usable = view.pool.is_sound() && view.usage.unknown_field().is_none();
        for (slice, device) in view.pool.devices() {
            let offered = is_usable
                && balance.shortfall(device).is_none()
                && !ledger.is_on_down_node(slice.reach_of(device));
            let tainted = tainter.taints(slice, device).any(|taint| taint.blocks(&[]));
            let state = DeviceState::of(view.usage.of(&device.name), offered, tainted);
            *states.entry(state).or_default() += 1;
        }
    }
    let family = Family::<_, Gauge>::default();
    for (driver, states) in counts {
        for state in DeviceState::KNOWN {
            let labels = [("driver", driver.to_string()), ("state", state.as_str().to_owned())];
            family.get_or_create(&labels).set(states.get(&state).copied().unwrap_or_default());
        }
    }
    family
}

fn broken_devices(ledger: &Ledger, selectors: &Selectors) -> Family<Labels<1>, Gauge> {
    let health = DeviceHealth::new(ledger, selectors);
    let devices = health.broken_claims().flat_map(|(_, broken)| broken);
    let distinct: BTreeMap<_, _> =
        devices.map(|broken| (broken.device, broken.problem == Problem::Gone)).collect();
    let family = Family::<_, Gauge>::default();
    for (problem, is_gone) in [("tainted", false), ("gone", true)] {
        family
            .get_or_create(&[("problem", problem)])
            .set(distinct.values().filter(|gone| **gone == is_gone).count() as i64);
    }
    family
}
