//! Puts the metrics by class on the page, and has them counted anew when that is due.

use std::{
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use prometheus_client::{
    metrics::{counter::Counter, family::Family},
    registry::Registry,
};

use super::{
    Handle,
    class_metrics::{ClassMetrics, Figures, label},
};

/// After a pass, none is made for this multiple of its time.
const PAUSE_FACTOR: u32 = 100;
/// A scrape waits so long for a pass, and then gets the figures of the last one.
const PATIENCE: Duration = Duration::from_millis(500);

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
            let waiting = handle.read(|state, _| Vec::from_iter(state.backlog.waiting_pods().cloned()));
            let settings = handle.read(|state, _| state.settings.clone());
            let figures = Figures::count(handle.ledger(), &settings, &waiting);
            let pause_until = Some(started + started.elapsed() * PAUSE_FACTOR);
            *handle.class_metrics.lock() = ClassMetrics { figures, is_counting: false, pause_until };
        });
        tokio::time::timeout(PATIENCE, pass).await.ok();
    }

    pub(super) fn register_class_metrics(&self, registry: &mut Registry) {
        self.class_metrics.lock().figures.register(registry);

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
