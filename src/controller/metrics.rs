//! Prometheus metrics. Every label has a fixed set of values but `driver`, which is capped.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};
use smart_default::SmartDefault;

use crate::reconcile::Reply;

pub(super) type LabelSet<const N: usize> = [(&'static str, &'static str); N];

/// What is counted as it happens. Gauges are read off the state at each scrape.
#[derive(SmartDefault)]
pub struct Metrics {
    #[default(Histogram::new(exponential_buckets(0.005, 2.0, 20)))]
    pub(super) time_to_serve: Histogram,
    #[default(Histogram::new(exponential_buckets(0.000_01, 4.0, 10)))]
    pub(super) decision: Histogram,
    writes: Family<LabelSet<2>, Counter>,
    conflicts: Counter,
    pub(super) evictions: Counter,
    pub(super) take_downs: Counter,
    pub(super) moves: Counter,
    pub(super) loans: Counter,
    reviews: Family<LabelSet<2>, Counter>,
    pub(super) differences: Counter,
    /// None without the guard.
    pub guard_armed: Option<Gauge>,
}

impl Metrics {
    pub(super) fn new(guarded: bool) -> Self {
        Self { guard_armed: guarded.then(Gauge::default), ..Self::default() }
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

    /// Counts one admission review.
    pub fn reviewed(&self, webhook: &'static str, verdict: &'static str) {
        self.reviews.get_or_create(&[("webhook", webhook), ("verdict", verdict)]).inc();
    }

    /// Notes whether the webhook configuration has the rules of the guard.
    pub fn set_guard_armed(&self, armed: bool) {
        if let Some(gauge) = &self.guard_armed {
            gauge.set(armed.into());
        }
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        let served = "From seeing a pod on its node, or its bind call, to its condition becoming True";
        registry.register_with_unit("time_to_serve", served, Unit::Seconds, self.time_to_serve.clone());
        let planned = "Time to plan a step that writes";
        registry.register_with_unit("decision", planned, Unit::Seconds, self.decision.clone());
        registry.register("writes", "Writes to the API server, events aside", self.writes.clone());
        let mut count = |name, help, counter: &Counter| registry.register(name, help, counter.clone());
        count("conflicts", "Writes that found their object changed", &self.conflicts);
        count("evictions", "Pods evicted for one of higher priority", &self.evictions);
        count("pods_taken_down", "Pods evicted so that their group can start whole", &self.take_downs);
        count("moves", "Pods that were evicted to start again elsewhere", &self.moves);
        count("loans", "Pods that were lent devices which are saved for another", &self.loans);
        let help = "Claims and slices that a fresh list had otherwise than the ledger";
        count("ledger_differences", help, &self.differences);
        registry.register("guard_reviews", "Admission reviews", self.reviews.clone());
        if let Some(gauge) = &self.guard_armed {
            let help = "1 if the webhook configuration has the guard's rules";
            registry.register("guard_armed", help, gauge.clone());
        }
    }
}
