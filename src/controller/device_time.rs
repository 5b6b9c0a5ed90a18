//! Device time by namespace and class, with a bounded number of series.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    model::{ClassName, Moment, Name},
    report::census::DeviceCount,
};

/// Further pairs of namespace and class are counted under [`OTHER`].
const MAX_SERIES: usize = 1000;
/// No namespace or class can have this name.
pub(super) const OTHER: &str = "_other";
/// A series that has held nothing for so long makes room, since namespaces come and go.
const KEEP_IDLE: Duration = Duration::from_secs(3600);

type Pair = (Name, ClassName);

/// Time counts only while this replica leads, so that the replicas' counters can be summed.
#[derive(Default)]
pub(super) struct DeviceTime {
    series: BTreeMap<Pair, Series>,
    other: Series,
    /// What each pair that has no series holds of `other`.
    overflow: BTreeMap<Pair, DeviceCount>,
    leading_since: Option<Moment>,
}

#[derive(Default)]
struct Series {
    held: DeviceCount,
    /// Up to when `held` last changed.
    seconds: f64,
    changed: Moment,
}

impl Series {
    fn total(&self, leading_since: Option<Moment>, now: Moment) -> f64 {
        let span = leading_since.map(|since| now.saturating_sub(since.max(self.changed)));
        self.seconds + self.held.as_f64() * span.unwrap_or_default().as_secs_f64()
    }

    fn set(&mut self, held: DeviceCount, leading_since: Option<Moment>, now: Moment) {
        *self = Self { held, seconds: self.total(leading_since, now), changed: now };
    }
}

impl DeviceTime {
    pub fn note_role(&mut self, leads: bool, now: Moment) {
        if leads != self.leading_since.is_some() {
            for series in self.series.values_mut().chain([&mut self.other]) {
                series.set(series.held, self.leading_since, now);
            }
            self.leading_since = leads.then_some(now);
        }
    }

    pub fn add(&mut self, namespace: &Name, class: &ClassName, count: DeviceCount, now: Moment) {
        let pair = (namespace.clone(), class.clone());
        let has_room = self.series.len() < MAX_SERIES && !self.overflow.contains_key(&pair);
        let series = if has_room || self.series.contains_key(&pair) {
            self.series.entry(pair).or_default()
        } else {
            *self.overflow.entry(pair).or_default() += count;
            &mut self.other
        };
        series.set(series.held + count, self.leading_since, now);
    }

    pub fn remove(&mut self, namespace: &Name, class: &ClassName, count: DeviceCount, now: Moment) {
        let pair = (namespace.clone(), class.clone());
        if let Some(series) = self.series.get_mut(&pair) {
            series.set(series.held - count, self.leading_since, now);
        } else if let Some(held) = self.overflow.remove(&pair) {
            self.overflow.extend((held > count).then_some((pair, held - count)));
            self.other.set(self.other.held - count, self.leading_since, now);
        }
    }

    /// Each namespace and class with its device-seconds.
    pub fn totals(&mut self, now: Moment) -> impl Iterator<Item = (&str, &str, f64)> {
        self.series.retain(|_, series| series.held > DeviceCount::ZERO || now < series.changed + KEEP_IDLE);
        let since = self.leading_since;
        let named =
            self.series.iter().map(|((namespace, class), series)| (namespace.as_str(), &**class, series));
        named
            .chain([(OTHER, OTHER, &self.other)])
            .map(move |(namespace, class, series)| (namespace, class, series.total(since, now)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Moment {
        Moment::from_secs(seconds)
    }

    #[test]
    fn time_counts_only_while_leading_and_holding() {
        let mut time = DeviceTime::default();
        let two = DeviceCount::ONE + DeviceCount::ONE;
        time.add(&"ml".into(), &"gpu".into(), two, at(0));
        time.note_role(true, at(10));
        time.remove(&"ml".into(), &"gpu".into(), DeviceCount::ONE, at(15));
        time.note_role(false, at(18));
        assert_eq!(time.totals(at(99)).next(), Some(("ml", "gpu", 13.0)));
    }

    #[test]
    fn series_are_bounded_and_idle_ones_make_room() {
        let mut time = DeviceTime::default();
        time.note_role(true, at(0));
        let namespaces = Vec::from_iter((0..MAX_SERIES + 5).map(|index| Name::from(index.to_string())));
        namespaces.iter().for_each(|name| time.add(name, &"gpu".into(), DeviceCount::ONE, at(0)));
        namespaces.iter().for_each(|name| time.remove(name, &"gpu".into(), DeviceCount::ONE, at(2)));
        assert_eq!(time.totals(at(3)).count(), MAX_SERIES + 1);
        assert_eq!(Vec::from_iter(time.totals(at(2) + KEEP_IDLE)), [(OTHER, OTHER, 10.0)]);
    }
}
