//! The pods and groups that wait for room, and when victims or devices to save are next looked for.
//!
//! One search runs at a time, and the next only once the cache shows the last one's nomination, so no two count on the same
//! victim or device.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::BindResult;
use crate::{
    model::{ClaimKey, Moment, PodKey, Uid},
    plan::{
        VictimCall,
        queue::{Rank, Unit},
    },
};

const FIRST_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(30);
/// Repeats of searches that found nothing take at most one part in so many of the time.
const PAUSE_FACTOR: u32 = 20;
/// How long a pod whose eviction was refused is no victim.
const SPARED_FOR: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct Contender {
    pub rank: Rank,
    pub not_before: Moment,
    /// After a saving that has timed out, others get the devices for a while.
    pub saves_from: Moment,
    misses: u32,
    pub call: Option<VictimCall>,
    /// For the caller: that its pods fit now, or why they will not.
    pub result: Option<BindResult>,
}

/// What this leader has seen of a nomination.
#[derive(Debug)]
pub(super) struct Watched {
    /// When it was first seen, or when a pod that it may be waiting for was last on its way out.
    pub active_at: Moment,
    /// Another is to take its place.
    pub is_superseded: bool,
    pub in_doubt_since: Option<Moment>,
}

#[derive(Debug, Default)]
pub(super) struct Contenders {
    pub records: BTreeMap<Unit, Contender>,
    pub is_searching: bool,
    pub last_created: Option<ClaimKey>,
    /// Those that wait for the search under way.
    pub line: BTreeSet<(Rank, Unit)>,
    next_repeat: Moment,
    /// Until when each is spared, with the API server's answer.
    pub refused: BTreeMap<PodKey, (Moment, String)>,
    /// Evicted, and not yet seen to leave. The API server first gives such a pod a condition, so its next version does not show it.
    pub evicted: BTreeSet<(PodKey, Uid)>,
    /// By the UID of the placeholder.
    pub watched: BTreeMap<Uid, Watched>,
}

impl Contenders {
    pub fn entry(&mut self, unit: &Unit, rank: Rank) -> &mut Contender {
        let new = Contender {
            rank,
            not_before: Moment::ZERO,
            saves_from: Moment::ZERO,
            misses: 0,
            call: None,
            result: None,
        };
        self.records.entry(unit.clone()).or_insert(new)
    }

    pub fn watch(&mut self, nomination: &Uid, now: Moment) -> &mut Watched {
        self.watched.entry(nomination.clone()).or_insert(Watched {
            active_at: now,
            is_superseded: false,
            in_doubt_since: None,
        })
    }

    /// A search that `took` so long, or the nomination that came of it, has not helped. Returns when to search again.
    pub fn note_miss(&mut self, unit: &Unit, took: Duration, now: Moment) -> Option<Moment> {
        let record = self.records.get_mut(unit)?;
        self.next_repeat = self.next_repeat.max(now) + took * PAUSE_FACTOR;
        record.not_before =
            self.next_repeat.max(now + (FIRST_BACKOFF * 2u32.pow(record.misses.min(8))).min(MAX_BACKOFF));
        record.misses += 1;
        Some(record.not_before)
    }

    pub fn note_refusal(&mut self, victim: &PodKey, answer: &str, now: Moment) {
        self.refused.insert(victim.clone(), (now + SPARED_FOR, answer.into()));
    }
}
