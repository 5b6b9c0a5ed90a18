//! Prometheus metrics. Every label has a fixed set of values but `driver`, which is capped.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use crate::reconcile::Reply;

pub(super) type Labels<const N: usize> = [(&'static str, &'static str); N];

/// What is counted as it happens. Gauges are read off the state at each scrape.
pub struct Metrics {
    time_to_serve: Histogram,
    decision: Histogram,
    writes: Family<Labels<2>, Counter>,
    conflicts: Counter,
    evictions: Counter,
    reviews: Family<Labels<2>, Counter>,
    differences: Counter,
    /// None without the guard.
    pub guard_armed: Option<Gauge>,
}

impl Metrics {
    pub(super) fn new(guarded: bool) -> Self {
        Self {
            time_to_serve: Histogram::new(exponential_buckets(0.005, 2.0, 20)),
            decision: Histogram::new(exponential_buckets(0.000_01, 4.0, 10)),
            writes: Family::default(),
            conflicts: Counter::default(),
            evictions: Counter::default(),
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

    pub(super) fn evicted(&self) {
        self.evictions.inc();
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

    pub(super) fn register(&self, registry: &mut Registry) {
        let help = "From seeing a pod on its node, or its bind call, to its condition becoming True";
        registry.register_with_unit("time_to_serve", help, Unit::Seconds, self.time_to_serve.clone());
        registry.register_with_unit(
            "decision",
            "Time to plan a step that writes",
            Unit::Seconds,
            self.decision.clone(),
        );
        registry.register("writes", "Writes to the API server, events aside", self.writes.clone());
        registry.register("conflicts", "Writes that found their object changed", self.conflicts.clone());
        registry.register("evictions", "Pods evicted for one of higher priority", self.evictions.clone());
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
