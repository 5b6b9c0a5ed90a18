//! The metrics by class, and of unusable capacity. They take a pass over every device, so scrapes share one.

use std::{collections::BTreeMap, sync::atomic::AtomicU64, time::Instant};

use prometheus_client::metrics::{family::Family, gauge::Gauge};

use super::device_time::OTHER;
use crate::{
    fragmentation::Mix,
    ledger::Ledger,
    model::{ObjectKey, PodKey},
    reconcile::Settings,
    report::census::{ClassCensus, classes_wanted},
    scheduler::Snapshot,
};

/// Further classes, and further drivers, are counted as [`OTHER`].
const MAX_NAMES: usize = 64;

type Gauges<const N: usize> = Family<[(&'static str, String); N], Gauge<f64, AtomicU64>>;

#[derive(Default)]
pub(super) struct ClassMetrics {
    pub figures: Figures,
    pub is_counting: bool,
    pub pause_until: Option<Instant>,
}

#[derive(Clone, Default)]
pub(super) struct Figures {
    pub devices: Gauges<2>,
    pub waiting: Gauges<1>,
    pub unusable: Gauges<2>,
}

/// The encoder does not escape a label's value.
pub(super) fn label(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if is_plain { name } else { OTHER }.into()
}

fn capped(position: usize, name: &str) -> String {
    label(if position < MAX_NAMES { name } else { OTHER })
}

/// Unusable devices are counted among the free ones, and a node that is down has none.
fn without_down_nodes(ledger: &Ledger) -> Ledger {
    let mut rest = ledger.clone();
    for node in ledger.nodes().filter(|node| node.is_down()) {
        rest.delete(&ObjectKey::Node(node.name.clone()));
    }
    rest
}

impl Figures {
    pub fn count(ledger: Ledger, settings: &Settings, waiting: &[PodKey]) -> Self {
        let figures = Self::default();
        let mut snapshot = Snapshot::new(settings.scorer());
        snapshot.update(without_down_nodes(&ledger));
        let ledger = &ledger;
        let selectors = &snapshot.scorer().selectors;

        let mut labels = BTreeMap::new();
        for (position, (class, census)) in ClassCensus::of(ledger, selectors).into_iter().enumerate() {
            let label = capped(position, &class);
            for (state, count) in census.tally.by_state() {
                figures
                    .devices
                    .get_or_create(&[("class", label.clone()), ("state", state.into())])
                    .inc_by(count.as_f64());
            }
            figures.waiting.get_or_create(&[("class", label.clone())]).set(0.0);
            labels.insert(class, label);
        }
        // A tenant can name any class, so only those that exist are labels.
        for class in
            waiting.iter().filter_map(|key| ledger.pod(key)).flat_map(|pod| classes_wanted(pod, ledger))
        {
            figures
                .waiting
                .get_or_create(&[("class", labels.get(&class).map_or(OTHER, String::as_str).into())])
                .inc();
        }
        let mix = Mix::learn_in_full(ledger.pods(), ledger, selectors);
        for (position, (driver, sum)) in snapshot.breakdown(&mix).into_iter().enumerate() {
            let sum = sum.rounded();
            for (cause, count) in [
                ("tooSmall", sum.too_small),
                ("shortOfCpu", sum.short_of_cpu),
                ("shortOfMemory", sum.short_of_memory),
                ("unwanted", sum.unwanted),
            ] {
                figures
                    .unusable
                    .get_or_create(&[("driver", capped(position, &driver)), ("cause", cause.into())])
                    .inc_by(count);
            }
        }
        figures
    }
}
