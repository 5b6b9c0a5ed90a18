//! Prometheus metrics. Every label has a fixed set of values but `driver`, which is capped.

use std::{collections::BTreeMap, time::Duration};

use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use super::Handle;
use crate::{
    ledger::{Balance, DeviceState, PoolView},
    model::{Name, Reason},
    plan::Reply,
    selector::Tainter,
};

/// Further drivers are counted as `other`.
const MAX_DRIVERS: usize = 32;

type Labels<const N: usize> = [(&'static str, &'static str); N];

/// What is counted as it happens. Gauges are read off the state at each scrape.
pub struct Metrics {
    time_to_serve: Histogram,
    decision: Histogram,
    writes: Family<Labels<2>, Counter>,
    conflicts: Counter,
    reviews: Family<Labels<2>, Counter>,
    differences: Counter,
    /// None without the guard.
    guard_armed: Option<Gauge>,
}

impl Metrics {
    pub(super) fn new(guarded: bool) -> Self {
        Self {
            time_to_serve: Histogram::new(exponential_buckets(0.005, 2.0, 20)),
            decision: Histogram::new(exponential_buckets(0.000_01, 4.0, 10)),
            writes: Family::default(),
            conflicts: Counter::default(),
            reviews: Family::default(),
            differences: Counter::default(),
            guard_armed: guarded.then(Gauge::default),
        }
    }

    pub(super) fn found_differences(&self, count: usize) {
        self.differences.inc_by(count as u64);
    }

    pub(super) fn served(&self, waited: Duration) {
        self.time_to_serve.observe(waited.as_secs_f64());
    }

    pub(super) fn decided(&self, took: Duration) {
        self.decision.observe(took.as_secs_f64());
    }

    pub(super) fn wrote(&self, operation: &'static str, reply: &Reply) {
        let outcome = match reply {
            Reply::Written(_) => "ok",
            Reply::Conflict => "conflict",
            Reply::Skipped => "throttled",
            Reply::Refused(_) => "refused",
            Reply::Unknown(_) => "unknown",
        };
        self.conflicts.inc_by((*reply == Reply::Conflict).into());
        self.writes.get_or_create(&[("operation", operation), ("outcome", outcome)]).inc();
    }

    pub fn reviewed(&self, webhook: &'static str, verdict: &'static str) {
        self.reviews.get_or_create(&[("webhook", webhook), ("verdict", verdict)]).inc();
    }

    pub fn set_guard_armed(&self, armed: bool) {
        if let Some(gauge) = &self.guard_armed {
            gauge.set(armed.into());
        }
    }

    fn register(&self, registry: &mut Registry) {
        let help = "From a pod's first turn to its condition becoming True";
        registry.register_with_unit("time_to_serve", help, Unit::Seconds, self.time_to_serve.clone());
        registry.register_with_unit(
            "decision",
            "Time to plan a step that writes",
            Unit::Seconds,
            self.decision.clone(),
        );
        registry.register("writes", "Writes to the API server, events aside", self.writes.clone());
        registry.register("conflicts", "Writes that found their object changed", self.conflicts.clone());
        registry.register("guard_reviews", "Admission reviews", self.reviews.clone());
        let help = "Claims and slices that a fresh list had otherwise than the ledger";
        registry.register("ledger_differences", help, self.differences.clone());
        if let Some(gauge) = &self.guard_armed {
            registry.register(
                "guard_armed",
                "1 if the webhook configuration has the guard's rules",
                gauge.clone(),
            );
        }
    }
}

impl Handle {
    pub(super) fn render_metrics(&self) -> String {
        let mut registry = Registry::with_prefix("claimant");
        self.metrics.register(&mut registry);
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
        let (gauges, pools, rules, classes) = self.read(|state, now| {
            let ledger = state.ledger();
            for reason in state.waiting() {
                of(reason).inc();
            }
            let mut gauges = vec![
                (
                    "overlaps",
                    "Devices, capacities and counters that stored allocations overdraw",
                    ledger.overlaps().count(),
                ),
                ("holds", "Allocations whose write may yet land", ledger.holds().count()),
                ("leader", "1 if this replica leads", state.leads(now).into()),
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
                gauges.push(("guard_in_force", help, state.is_allocating(now).into()));
            }
            (
                gauges,
                ledger.pools().collect::<Vec<_>>(),
                ledger.taint_rules().clone(),
                ledger.classes().clone(),
            )
        });
        for (name, help, value) in gauges {
            let gauge: Gauge = Gauge::default();
            gauge.set(value as i64);
            registry.register(name, help, gauge);
        }
        registry.register("waiting_pods", "Pods that wait for devices", waiting);
        registry.register(
            "devices",
            "Published devices",
            devices(&pools, &Tainter::new(&rules, &classes, &self.selectors)),
        );
        let mut text = String::new();
        encode(&mut text, &registry).map(|()| text).unwrap_or_default()
    }
}

fn devices(pools: &[PoolView], tainter: &Tainter) -> Family<[(&'static str, String); 2], Gauge> {
    let mut counts: BTreeMap<Name, BTreeMap<DeviceState, i64>> = BTreeMap::new();
    for view in pools {
        let driver = &view.pool.id.driver;
        let is_label = driver.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
        let has_room = counts.len() < MAX_DRIVERS || counts.contains_key(driver);
        let states =
            counts.entry(if is_label && has_room { driver.clone() } else { "other".into() }).or_default();
        let balance = Balance::of(&view.pool, &view.usage);
        for (slice, device) in view.pool.devices() {
            let offered = view.pool.is_sound() && balance.shortfall(device).is_none();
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
