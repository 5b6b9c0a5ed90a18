//! The metrics by class, and of unusable capacity. They take a pass over every device, so scrapes share one.

use std::{
    collections::BTreeMap,
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use super::{Handle, device_time::OTHER};
use crate::{
    census::{ClassCensus, classes_wanted},
    fragmentation::Mix,
    ledger::Ledger,
    model::PodKey,
    plan::Settings,
    scoring::Snapshot,
};

/// Further classes, and further drivers, are counted as [`OTHER`].
const MAX_NAMES: usize = 64;
/// After a pass, none is made for this multiple of its time.
const PAUSE_FACTOR: u32 = 100;
/// A scrape waits so long for a pass, and then gets the figures of the last one.
const PATIENCE: Duration = Duration::from_millis(500);

type Gauges<const N: usize> = Family<[(&'static str, String); N], Gauge<f64, AtomicU64>>;

#[derive(Default)]
pub(super) struct ClassMetrics {
    figures: Figures,
    is_counting: bool,
    pause_until: Option<Instant>,
}

#[derive(Clone, Default)]
struct Figures {
    devices: Gauges<2>,
    waiting: Gauges<1>,
    unusable: Gauges<2>,
}

impl Handle {
    pub(super) async fn refresh_class_metrics(&self) {
        {
            let mut metrics = self.class_metrics.lock();
            let is_due =
                !metrics.is_counting && metrics.pause_until.is_none_or(|until| until <= Instant::now());
            if !is_due || !self.read(|state, _| state.listed.suffice_to_serve()) {
                return;
            }
            metrics.is_counting = true;
        }
        let handle = self.clone();
        let pass = tokio::task::spawn_blocking(move || {
            let started = Instant::now();
            let (ledger, settings, waiting) = handle.read(|state, _| {
                (
                    state.ledger.clone(),
                    state.settings.clone(),
                    Vec::from_iter(state.backlog.waiting_pods().cloned()),
                )
            });
            let figures = Figures::count(ledger, &settings, &waiting);
            let pause_until = Some(started + started.elapsed() * PAUSE_FACTOR);
            *handle.class_metrics.lock() = ClassMetrics { figures, is_counting: false, pause_until };
        });
        tokio::time::timeout(PATIENCE, pass).await.ok();
    }

    pub(super) fn register_class_metrics(&self, registry: &mut Registry) {
        let Figures { devices, waiting, unusable } = self.class_metrics.lock().figures.clone();
        registry.register(
            "class_devices",
            "Devices of a class, with shares and partitions as fractions",
            devices,
        );
        registry.register("class_waiting_pods", "Pods that wait for devices of a class", waiting);
        registry.register(
            "unusable_devices",
            "Free devices that no pod like the present ones could use",
            unusable,
        );

        let (leads, now) = self.read(|state, now| (state.permission.leads(now), now));
        if let Some(device_time) = &mut self.usage.lock().device_time {
            device_time.note_role(leads, now);
            let family = Family::<_, Counter<f64, AtomicU64>>::default();
            for (namespace, class, seconds) in device_time.totals(now) {
                family
                    .get_or_create(&[("namespace", label(namespace)), ("class", label(class))])
                    .inc_by(seconds);
            }
            registry.register("device_seconds", "Devices held, times how long", family);
        }
    }
}

/// The encoder does not escape a label's value.
fn label(name: &str) -> String {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c));
    if is_plain { name } else { OTHER }.into()
}

fn capped(position: usize, name: &str) -> String {
    label(if position < MAX_NAMES { name } else { OTHER })
}

impl Figures {
    fn count(ledger: Ledger, settings: &Settings, waiting: &[PodKey]) -> Self {
        let figures = Self::default();
        let mut snapshot = Snapshot::new(settings.scorer());
        snapshot.update(ledger);
        let ledger = snapshot.ledger();
        let selectors = &snapshot.scorer().selectors;

        let mut labels = BTreeMap::new();
        for (position, (class, census)) in
            ClassCensus::of(ledger, selectors, Some(&settings.namespace)).into_iter().enumerate()
        {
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
