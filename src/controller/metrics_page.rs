//! The page at `/metrics`: the counters, and the gauges that are read from the state when it is asked for.

use std::collections::{BTreeMap, BTreeSet};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::ConstCounter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use strum::IntoEnumIterator;

use super::{Handle, class_metrics::is_label, health::Problems, metrics::LabelSet};
use crate::{
    claims::{DeviceHealth, Problem},
    ledger::{Balance, DeviceState, Ledger},
    model::{Reason, counts},
    reconcile::{GroupPhase, Roster},
    selector::{Selectors, Tainter},
};

/// Further drivers are counted as `other`.
const MAX_DRIVERS: usize = 32;

impl Handle {
    pub(super) fn render_metrics(&self) -> String {
        let mut registry = Registry::with_prefix("claimant");
        self.metrics.register(&mut registry);
        self.register_class_metrics(&mut registry);
        let mut count = |name, help, value| registry.register(name, help, ConstCounter::new(value));
        let resets = self.cluster.connection_resets();
        count("connection_resets", "Times that a connection to the API server went silent", resets);
        let fresh_starts = self.cluster.fresh_starts();
        count("cache_resets", "Times that the caches proved wrong and were read again", fresh_starts);

        let ledger = self.ledger();
        self.register_gauges(&mut registry, &ledger);
        registry.register("waiting_pods", "Pods that wait for devices", self.waiting_pods());
        registry.register("devices", "Published devices", devices(&ledger, &self.selectors));
        registry.register("groups", "Groups that have a size", groups(&ledger));
        let broken = broken_devices(&ledger, &self.selectors);
        registry.register("broken_devices", "Allocated devices that are tainted or gone", broken);
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text).unwrap_or_default()
    }

    fn register_gauges(&self, registry: &mut Registry, ledger: &Ledger) {
        let mut gauge =
            |name, help, value: usize| registry.register(name, help, ConstGauge::new(value as i64));
        let Problems { unready, degraded } = self.health.problems();
        let overlaps = ledger.overlaps().count();
        let not_freed = self.read(|state, _| state.pods_not_freed());
        let unfenced = ledger.holds().filter(|(_, hold)| hold.fence_failure.is_some()).count();
        gauge("overlaps", "Devices, capacities and counters that stored allocations overdraw", overlaps);
        gauge("holds", "Allocations whose write may yet land", ledger.holds().count());
        let help = "Gated or deferred pods that ought to be freed, and cannot be written to";
        gauge("pods_not_freed", help, not_freed);
        gauge(
            "leader",
            "1 if this replica leads",
            self.read(|state, now| state.permission.leads(now)).into(),
        );
        gauge("ready", "1 if /readyz answers 200", unready.is_empty().into());
        gauge("degraded", "Problems that /readyz names, but that leave the guard working", degraded.len());
        gauge("unfenced_holds", "Holds whose fence has failed", unfenced);
        if self.metrics.guard_armed.is_some() {
            let help = "1 if this replica leads, has seen the guard at work, and allocates";
            gauge("guard_in_force", help, self.read(|state, now| state.permission.is_allocating(now)).into());
        }
    }

    /// Every reason has a series, also while no pod waits for it.
    fn waiting_pods(&self) -> Family<LabelSet<1>, Gauge> {
        let family = Family::<_, Gauge>::default();
        let add =
            |reason: Reason, count| _ = family.get_or_create(&[("reason", reason.as_str())]).inc_by(count);
        Reason::iter().filter(|reason| *reason != Reason::Allocated).for_each(|reason| add(reason, 0));
        self.read(|state, _| state.backlog.waiting().for_each(|reason| add(reason, 1)));
        family
    }
}

fn devices(ledger: &Ledger, selectors: &Selectors) -> Family<[(&'static str, String); 2], Gauge> {
    let tainter = Tainter::new(ledger.taint_rules(), ledger.classes(), selectors);
    let family = Family::<_, Gauge>::default();
    let mut drivers = BTreeSet::new();
    for view in ledger.pools() {
        let driver = view.pool.id.driver.as_str();
        let has_room = drivers.len() < MAX_DRIVERS || drivers.contains(driver);
        let driver = if is_label(driver) && has_room { driver } else { "other" };
        drivers.insert(driver.to_owned());
        let of = |state: DeviceState| {
            family.get_or_create_owned(&[("driver", driver.into()), ("state", state.as_str().into())])
        };
        let known = DeviceState::iter().filter(|state| *state != DeviceState::Unknown);
        let gauges = BTreeMap::from_iter(known.map(|state| (state, of(state))));
        let balance = Balance::of(&view.pool, &view.usage);
        let is_usable = view.pool.is_sound() && view.usage.unknown_field().is_none();
        for (slice, device) in view.pool.devices() {
            let offered = is_usable
                && balance.shortfall(device).is_none()
                && !ledger.is_on_down_node(slice.reach_of(device));
            let tainted = tainter.taints(slice, device).any(|taint| taint.blocks(&[]));
            let state = DeviceState::of(view.usage.of(&device.name), offered, tainted);
            gauges.get(&state).map(Gauge::inc);
        }
    }
    family
}

/// One that has ended is not counted.
fn groups(ledger: &Ledger) -> Family<LabelSet<1>, Gauge> {
    let rosters = ledger.groups();
    let rosters = rosters.iter().map(|group| Roster::of(group, ledger)).filter(|roster| roster.size > 1);
    let phases = counts(rosters.map(|roster| roster.phase()));
    let family = Family::<_, Gauge>::default();
    for phase in GroupPhase::iter().filter(|phase| *phase != GroupPhase::Ended) {
        family.get_or_create(&[("phase", phase.into())]).set(*phases.get(&phase).unwrap_or(&0) as i64);
    }
    family
}

fn broken_devices(ledger: &Ledger, selectors: &Selectors) -> Family<LabelSet<1>, Gauge> {
    let health = DeviceHealth::new(ledger, selectors);
    let devices = health.broken_claims().flat_map(|(_, broken)| broken);
    let distinct: BTreeMap<_, _> =
        devices.map(|broken| (broken.device, broken.problem == Problem::Gone)).collect();
    let family = Family::<_, Gauge>::default();
    for (problem, is_gone) in [("tainted", false), ("gone", true)] {
        let count = distinct.values().filter(|gone| **gone == is_gone).count();
        family.get_or_create(&[("problem", problem)]).set(count as i64);
    }
    family
}
