//! The metrics by class, and of unusable capacity. They take a pass over every device, so scrapes share one.

use std::{collections::BTreeMap, sync::atomic::AtomicU64, time::Instant};

use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use super::device_time::OTHER;
use crate::{
    fragmentation::{Mix, Tracking},
    ledger::Ledger,
    model::{ClassName, ObjectKey, PodKey},
    reconcile::Settings,
    report::census::{ClassCensus, PluginCensus, classes_wanted},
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

/// The result of one pass.
#[derive(Default)]
pub(super) struct Figures {
    devices: Gauges<2>,
    waiting: Gauges<1>,
    unusable: Gauges<2>,
}

/// Adds to the gauge with these labels, which then exists even if that adds nothing.
fn add<const N: usize>(family: &Gauges<N>, labels: [(&'static str, &str); N], amount: f64) {
    family.get_or_create(&labels.map(|(name, value)| (name, value.into()))).inc_by(amount);
}

/// Whether a name can be a label's value as it is. The encoder escapes nothing.
pub(super) fn is_label(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_alphanumeric() || "-._/".contains(c))
}

/// The name, or [`OTHER`] if it cannot be a label's value.
pub(super) fn label(name: &str) -> String {
    if is_label(name) { name } else { OTHER }.into()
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
    /// Puts them on a page.
    pub fn register(&self, registry: &mut Registry) {
        let help = "Devices of a class, with shares and partitions as fractions";
        registry.register("class_devices", help, self.devices.clone());
        registry.register(
            "class_waiting_pods",
            "Pods that wait for devices of a class",
            self.waiting.clone(),
        );
        let help = "Free devices that no pod like the present ones could use";
        registry.register("unusable_devices", help, self.unusable.clone());
    }

    /// Goes through every device. `waiting` are the pods that wait for some.
    pub fn count(ledger: Ledger, settings: &Settings, waiting: &[PodKey]) -> Self {
        let figures = Self::default();
        let mut snapshot = Snapshot::new(settings.scorer());
        snapshot.update(without_down_nodes(&ledger));
        let ledger = &ledger;
        let selectors = &snapshot.scorer().selectors;

        let mut labels = BTreeMap::new();
        let plugins = PluginCensus::of(ledger).into_iter().map(|(resource, census)| (resource, census.tally));
        let classes =
            ClassCensus::of(ledger, selectors).into_iter().map(|(class, census)| (class, census.tally));
        for (position, (class, tally)) in plugins.chain(classes).enumerate() {
            let label = capped(position, &class);
            for (state, count) in tally.by_state() {
                add(&figures.devices, [("class", &label), ("state", state)], count.as_f64());
            }
            add(&figures.waiting, [("class", &label)], 0.0);
            labels.insert(class, label);
        }
        // A tenant can name any class, so only those that exist are labels.
        let waiting = waiting.iter().filter_map(|key| ledger.pod(key));
        let offered = |pod| {
            let requested =
                ledger.extended_resources.requests_of(pod).map(|(name, _)| ClassName(name.clone()));
            requested.filter(|resource| labels.contains_key(resource))
        };
        for class in waiting.flat_map(|pod| classes_wanted(pod, ledger).into_iter().chain(offered(&**pod))) {
            add(&figures.waiting, [("class", labels.get(&class).map_or(OTHER, String::as_str))], 1.0);
        }
        let mix = Mix::learn(Tracking::All, ledger.pods(), ledger, selectors);
        for (position, (driver, sum)) in snapshot.breakdown(&mix).into_iter().enumerate() {
            let sum = sum.rounded();
            for (cause, count) in [
                ("tooSmall", sum.too_small),
                ("shortOfCpu", sum.short_of_cpu),
                ("shortOfMemory", sum.short_of_memory),
                ("unwanted", sum.unwanted),
            ] {
                add(&figures.unusable, [("driver", &capped(position, &driver)), ("cause", cause)], count);
            }
        }
        figures
    }
}
