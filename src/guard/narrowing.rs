//! Tells when somebody keeps narrowing a webhook, as some platforms do with a `namespaceSelector`.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::model::printable;

const FIELDS: [&str; 6] =
    ["namespaceSelector", "objectSelector", "matchConditions", "rules", "matchPolicy", "failurePolicy"];
/// How often we take out the same narrowing before we leave it.
const MAX_MENDS: u32 = 3;
/// One that comes back later than this counts as new.
const REMEMBER_FOR: Duration = Duration::from_secs(600);

/// The fields that somebody has set otherwise than `wanted`, with their values.
pub(super) fn describe(present: &[Value], wanted: &[Value]) -> Option<String> {
    let mut found = BTreeSet::new();
    for entry in present {
        let Some(ours) = wanted.iter().find(|ours| ours["name"] == entry["name"]) else { continue };
        let is_foreign = |field: &&&str| {
            let value = &entry[**field];
            // As the manifests leave it, or as the API server fills it in.
            let is_unset =
                value.is_null() || value == "Fail" || value.as_object().is_some_and(|map| map.is_empty());
            !is_unset && *value != ours[**field]
        };
        found.extend(FIELDS.iter().filter(is_foreign).map(|field| format!("{field} {}", entry[*field])));
    }
    (!found.is_empty()).then(|| printable(&Vec::from_iter(found).join(", ")))
}

/// The narrowing that was mended last.
#[derive(Default)]
pub(super) struct Mends(Option<Mended>);

struct Mended {
    narrowing: String,
    times: u32,
    at: Instant,
}

impl Mends {
    pub fn count(&mut self, narrowing: String, now: Instant) {
        let earlier =
            self.0.take().filter(|last| last.narrowing == narrowing && now < last.at + REMEMBER_FOR);
        self.0 = Some(Mended { narrowing, times: earlier.map_or(0, |last| last.times) + 1, at: now });
    }

    /// Whether this narrowing has come back too often, and is to be left.
    pub fn is_futile(&self, narrowing: &str) -> bool {
        self.0.as_ref().is_some_and(|last| last.narrowing == narrowing && last.times >= MAX_MENDS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_narrowing_in_quick_succession_is_left() {
        let start = Instant::now();
        let after = |mended: [(&str, u32); 3]| {
            let mut mends = Mends::default();
            mended
                .into_iter()
                .for_each(|(what, spells)| mends.count(what.into(), start + REMEMBER_FOR * spells));
            (mends.is_futile("a"), mends.is_futile("b"))
        };
        assert_eq!(after([("a", 0), ("a", 0), ("a", 0)]), (true, false));
        assert_eq!(after([("a", 0), ("b", 0), ("a", 0)]), (false, false));
        assert_eq!(after([("a", 0), ("a", 0), ("a", 1)]), (false, false));
    }
}
