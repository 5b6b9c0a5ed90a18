//! The pods and groups that wait for room, and when victims or devices to save are next looked for.
//!
//! One search runs at a time, and the next only once the cache shows the last one's nomination, so no two count on the same
//! victim or device.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{BindResult, backoff::Backoff, outstanding::Outstanding};
use crate::{
    ledger::{Cursor, Ledger},
    model::{ClaimKey, Maker, Moment, Name, Nomination, ObjectKey, Pod, PodKey, Timestamp, Uid},
    reconcile::{
        VictimCall,
        nomination::PlaceInLine,
        queue::{Rank, Unit, Work},
        wait_list::WaitList,
    },
};

const BACKOFF: Backoff = Backoff { first: Duration::from_secs(1), factor: 2, max: Duration::from_secs(30) };
/// Repeats of searches that found nothing take at most one part in so many of the time, for each priority.
const PAUSE_FACTOR: u32 = 20;
/// How long a pod whose eviction was refused is no victim.
const SPARED_FOR: Duration = Duration::from_secs(30);

/// A pod or group that waits for room, and when it is next searched for.
#[derive(Debug, Default)]
pub(super) struct Contender {
    pub rank: Rank,
    pub not_before: Moment,
    /// After a saving that has timed out, others get the devices for a while.
    pub saves_from: Moment,
    misses: u32,
    /// A round has found that moves would let it start.
    pub may_move: bool,
    pub call: Option<VictimCall>,
    /// For the caller: that its pods fit now, or why they will not.
    pub result: Option<BindResult>,
    pub awaited_claims: Option<AwaitedClaims>,
}

/// What `--save-up-limit` judges a saver by.
#[derive(Debug)]
pub(super) struct SavingRequest {
    pub place: PlaceInLine,
    pub key: ClaimKey,
    pub devices: usize,
}

/// The pods of the last plan that was found, whose claims must exist before it is stored.
#[derive(Clone, Debug)]
pub(super) struct AwaitedClaims {
    pub pods: Vec<Arc<Pod>>,
    pub since: Moment,
}

/// What this leader has seen of a nomination.
#[derive(Debug, Default)]
pub(super) struct Watched {
    /// When it was first seen.
    pub since: Moment,
    /// When it last got further, or was waiting for a pod within its grace period.
    pub progress_at: Moment,
    pub fewest_steps_left: Option<usize>,
    /// When that last fell.
    pub stepped_at: Moment,
    /// Its pods have had room to start in.
    pub had_room: bool,
    /// Another is to take its place.
    pub is_superseded: bool,
    pub in_doubt_since: Option<Moment>,
    /// The eviction of every victim has passed a dry run.
    pub was_tried: bool,
    /// The victims whose eviction was sent, and got no answer.
    pub unanswered: BTreeSet<PodKey>,
    /// What its pods were last told of a long grace period.
    pub waits_until: Option<Timestamp>,
    /// It saves up, and its last turn found no room yet.
    pub waits_for_ends: bool,
    /// The ledger as it was when a saver last looked where room comes soonest.
    pub reviewed: Option<Cursor>,
    /// It does not look again before then.
    pub next_review: Moment,
}

/// Every contender, the search under way, and what is known of nominations and their victims.
#[derive(Debug, Default)]
pub(super) struct Contenders {
    pub records: BTreeMap<Unit, Contender>,
    pub is_searching: bool,
    /// The last claim that came of a search.
    pub last_created: Option<ObjectKey>,
    /// Those that wait for the search under way.
    pub line: WaitList<(), Rank, Unit>,
    /// Those for which no search is of use until a saver ends, or a pod of lower priority starts.
    pub idle: WaitList<(), Rank, Unit>,
    /// Those that have waited long enough to save up, and that only `--save-up-limit` keeps from it.
    pub over_limit: BTreeMap<Unit, SavingRequest>,
    /// Until when each pod borrows nothing.
    pub barred_from_loans: BTreeMap<PodKey, Moment>,
    /// By priority, so that no crowd holds up a pod that is ahead of it.
    next_repeat: BTreeMap<i32, Moment>,
    /// Until when each is spared, with the API server's answer.
    pub refused: BTreeMap<PodKey, (Moment, String)>,
    /// Evicted, and not yet seen to leave. The API server first gives such a pod a condition, so its next version does not show it.
    pub evicted: BTreeSet<(PodKey, Uid)>,
    /// The contenders that are pinned or deferred, and so stand in no line of gated units.
    pub on_own_nodes: BTreeSet<Unit>,
    /// No round looks for moves before then.
    pub next_move_round: Moment,
    /// When each workload, by its namespace, may be moved again. A new leader does not know.
    pub resting: BTreeMap<(Name, Maker), Moment>,
    /// By the UID of the placeholder.
    pub watched: BTreeMap<Uid, Watched>,
}

impl Contenders {
    /// The unit's record, which is made with this rank if there is none.
    pub fn entry(&mut self, unit: &Unit, rank: Rank) -> &mut Contender {
        self.records.entry(unit.clone()).or_insert(Contender { rank, ..Contender::default() })
    }

    /// Drops a unit that no longer waits. Any other than an idle one finds that out in its next turn.
    pub fn forget_if_idle(&mut self, unit: &Unit) {
        if self.idle.place(unit).is_some() && self.records.get(unit).is_none_or(|it| it.call.is_none()) {
            self.idle.remove(unit);
            self.over_limit.remove(unit);
            self.records.remove(unit);
        }
    }

    /// What has been seen of a nomination, starting now if it is new.
    pub fn watch(&mut self, nomination: &Uid, now: Moment) -> &mut Watched {
        let new = Watched { since: now, progress_at: now, ..Watched::default() };
        self.watched.entry(nomination.clone()).or_insert(new)
    }

    /// A search that `took` so long, or the nomination that came of it, has not helped. Returns when to search again.
    pub fn note_miss(&mut self, unit: &Unit, took: Duration, now: Moment) -> Option<Moment> {
        let record = self.records.get_mut(unit)?;
        let next_repeat = self.next_repeat.entry(record.rank.priority()).or_default();
        *next_repeat = now.max(*next_repeat) + took * PAUSE_FACTOR;
        record.not_before = (*next_repeat).max(now + BACKOFF.delay(record.misses));
        record.misses += 1;
        record.may_move = false;
        Some(record.not_before)
    }

    /// Ends the backoff of those with a higher priority than this, as far as the pace allows. Returns when each is due.
    pub fn hasten_above(&mut self, priority: i32) -> Vec<(Unit, Moment)> {
        let above = self.records.iter_mut().filter(|(_, record)| record.rank.priority() > priority);
        let hasten = |(unit, record): (&Unit, &mut Contender)| {
            let paced = self.next_repeat.get(&record.rank.priority()).copied().unwrap_or_default();
            record.not_before = record.not_before.min(paced);
            (unit.clone(), record.not_before)
        };
        above.map(hasten).collect()
    }

    /// Whether a write to one of the plan's victims has yet to show. The work is woken when it does.
    pub fn is_evicting(
        &self,
        plan: &Nomination,
        ledger: &Ledger,
        outstanding: &mut Outstanding,
        work: &Work,
    ) -> bool {
        plan.victims.iter().any(|victim| {
            outstanding.park(&ObjectKey::Pod(victim.key()), work)
                || (self.evicted.contains(&(victim.key(), victim.uid.clone())) && !ledger.was_removed(victim))
        })
    }

    /// The pods whose eviction was lately refused, each with the API server's answer.
    pub fn refusals(&self) -> BTreeMap<PodKey, String> {
        self.refused.iter().map(|(pod, (_, answer))| (pod.clone(), answer.clone())).collect()
    }

    /// Spares a victim for a while, since the API server has refused to evict it.
    pub fn note_refusal(&mut self, victim: &PodKey, answer: &str, now: Moment) {
        self.refused.insert(victim.clone(), (now + SPARED_FOR, answer.into()));
    }
}
