//! The next step for a group that has lost a member, or has one that is not bound.
//!
//! Each turn reviews the reservation, decides whether members must go, stores what has changed, and only then acts on it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use smol_str::format_smolstr;

use super::{
    GroupPhase, Roster,
    elsewhere::Relocation,
    place_elsewhere,
    places::{PlaceReview, reservation_of},
    storing::{saving_writes, storing_write},
    take_down::{self, Progress},
    to_come::tell_of_lapse,
};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{
        Cause, GroupKey, OptIn, Place, Pod, PodKey, Reason, Reservation, TakeDown, TakeDownPurpose,
        Timestamp, Uid, Write, after, time_between,
    },
    reconcile::snapshots::LazyScenario,
    scheduler::{Assignment, Explanation, Query, is_lack_of_room, schedule},
};

/// A scheduler that has failed on a pod's node tries the others within this time.
const SCHEDULERS_TURN: Duration = Duration::from_secs(3);
/// The least that a group which is moved has to come back, beside the time that its pods take to stop.
const TIME_TO_RETURN: Duration = Duration::from_secs(60);

/// How the last part of a waiting member's message begins, where a restart has been looked into.
pub const NOT_RESTARTED: &str = "The group is not restarted.";

/// What the turn reads.
#[derive(Clone, Debug)]
pub struct GroupInput {
    pub key: GroupKey,
    pub cluster: LazyScenario,
    pub repair_timeout: Duration,
    pub placement_timeout: Duration,
    /// How long the group has had no pod at all.
    pub empty_for: Duration,
    /// How long it has had a [stranded](Roster::stranded) member.
    pub stranded_for: Duration,
    /// Those have been offered another place already.
    pub had_second_chance: bool,
    /// No take-down has lately been refused, nor any search for a move been in vain.
    pub may_take_down: bool,
    /// Nor has the group lately been moved.
    pub may_move: bool,
    /// Its waiting members are about to take the saved devices.
    pub is_handing_over: bool,
    /// The pods whose eviction was lately refused, each with the API server's answer.
    pub refused: BTreeMap<PodKey, String>,
    /// The victims whose eviction was sent, and got no answer.
    pub unanswered: BTreeSet<PodKey>,
    pub quick: bool,
    pub now: Timestamp,
}

/// What the turn has decided.
#[derive(Debug, Default)]
pub struct GroupStep {
    /// What the group is to keep from now on.
    pub reservation: Option<Reservation>,
    pub writes: Vec<Write>,
    pub remedy: Remedy,
    /// Nothing is left to watch over.
    pub is_settled: bool,
}

/// What is done about members that have no node.
#[derive(Debug, Default)]
pub enum Remedy {
    #[default]
    None,
    /// They get their devices on other nodes, and their scheduler follows.
    OtherNodes(Vec<(Arc<Pod>, Assignment)>),
    TakeDown(TakeDown, Vec<Place>),
    /// Nothing can be done, for this reason.
    Blocked(Cause),
}

impl GroupStep {
    /// Whether a search ran out of budget.
    pub fn is_undecided(&self) -> bool {
        matches!(&self.remedy, Remedy::Blocked(cause) if cause.reason == Reason::SearchBudgetExceeded)
    }
}

impl GroupInput {
    fn ledger(&self) -> &Ledger {
        &self.cluster.ledger
    }

    /// Plans the step.
    pub fn next(&self) -> GroupStep {
        let roster = &Roster::of(&self.key, self.ledger());
        let Self { empty_for, repair_timeout: timeout, now, .. } = *self;
        let review = |reservation: &_| PlaceReview { roster, reservation, empty_for, timeout, now }.kept();
        let mut kept = self.ledger().reservation(&self.key).as_ref().map(review);
        let remedy = match kept.as_mut().filter(|kept| kept.take_down.is_some()) {
            Some(kept) => self.review_take_down(roster, kept),
            None if self.ledger().has_opted_in(&self.key.namespace, OptIn::Place) && roster.size > 1 => {
                self.remedy(roster)
            }
            None => Remedy::None,
        };
        if let Remedy::TakeDown(take_down, places) = &remedy {
            kept = kept.or_else(|| reservation_of(roster.live.first()?, Vec::new(), self.ledger()));
            if let Some(kept) = &mut kept {
                kept.take_down = Some(take_down.clone());
                if take_down.purpose != TakeDownPurpose::ReplaceUnbound {
                    kept.places.clone_from(places);
                }
            }
        }
        let reservation = kept.filter(|kept| !kept.is_empty());
        let needs_watching =
            roster.stranded().next().is_some() || roster.may_be_moved() || roster.has_missed_its_start();
        let mut writes = self.writes(roster, reservation.as_ref());
        writes.extend(tell_of_lapse(roster, self.now));
        GroupStep { is_settled: reservation.is_none() && !needs_watching, reservation, writes, remedy }
    }

    fn progress<'a>(&'a self, take_down: &'a TakeDown) -> Progress<'a> {
        Progress { take_down, ledger: self.ledger(), unanswered: &self.unanswered }
    }

    /// Ends a take-down that is over, and calls off one that has not begun and is no longer needed or allowed.
    fn review_take_down(&self, roster: &Roster, kept: &mut Reservation) -> Remedy {
        let Some(take_down) = kept.take_down.take() else { return Remedy::None };
        let progress = self.progress(&take_down);
        let staying = progress.staying();
        let placed: BTreeSet<_> = kept.places.iter().map(|place| &place.uid).collect();
        let is_needed = match take_down.purpose {
            TakeDownPurpose::StartAgain => roster.lacking() > 0,
            TakeDownPurpose::ReplaceUnbound => staying.iter().all(|pod| pod.node.is_none()),
            TakeDownPurpose::Move => {
                roster.phase_by_pods() == GroupPhase::Short
                    && placed.len() >= staying.len() + roster.lacking()
            }
        };
        let refusal = staying.iter().find_map(|pod| {
            Some(format!("The eviction of pod {} was refused: {}", pod.key.name, self.refused.get(&pod.key)?))
        });
        let objection = refusal.or_else(|| take_down::check(&staying, self.ledger()).err());
        let is_over = progress.present().next().is_none() || take_down.until <= self.now;
        if is_over {
            return Remedy::None;
        }
        if progress.has_begun() || (is_needed && objection.is_none()) {
            kept.take_down = Some(take_down);
            return Remedy::None;
        }
        if take_down.purpose == TakeDownPurpose::Move {
            kept.places.clear();
        }
        objection.map_or(Remedy::None, |why| not_restarted(&why))
    }

    fn remedy(&self, roster: &Roster) -> Remedy {
        let is_short = roster.phase_by_pods() == GroupPhase::Short;
        // A pod that we have not placed matters only while it leaves the group running in part.
        // One that has taken over saved devices since has lost its condition, and gated members may wait for its domain.
        let has_gated = roster.gated().next().is_some();
        let is_ours = |pod: &&Arc<Pod>| {
            pod.waits_with(Reason::NotBoundInTime)
                || (pod.condition.is_none() && (has_gated || pod.unbound().is_first_start))
                || is_short
        };
        let stranded: Vec<_> = roster.stranded().filter(is_ours).collect();
        if !stranded.is_empty() {
            self.for_stranded(roster, &stranded)
        } else if self.may_take_down
            && roster.has_missed_its_start()
            && self.has_found_no_room(roster, self.placement_timeout)
        {
            self.start_again(roster)
        } else if self.is_due_to_move(roster) {
            self.restart_elsewhere(roster)
        } else {
            Remedy::None
        }
    }

    fn for_stranded(&self, roster: &Roster, stranded: &[&Arc<Pod>]) -> Remedy {
        let ledger = self.ledger();
        let were_given_back =
            stranded.iter().all(|pod| pod.waits_with(Reason::NotBoundInTime) && !ledger.has_reservation(pod));
        // Another place is of no use while the scheduler is away.
        if were_given_back && !self.had_second_chance && stranded.iter().all(|pod| pod.unschedulable) {
            match self.other_nodes(stranded) {
                Ok(nodes) => return Remedy::OtherNodes(nodes),
                Err(cause) if self.quick && cause.reason == Reason::SearchBudgetExceeded => {
                    return Remedy::Blocked(cause);
                }
                Err(_) => {}
            }
        }
        let patience = if were_given_back { SCHEDULERS_TURN } else { self.placement_timeout };
        if self.stranded_for < patience || !self.may_take_down {
            return Remedy::None;
        }
        if roster.lacking() > 0 && stranded.iter().any(|pod| roster.came_with_the_others(pod)) {
            self.start_again(roster)
        } else {
            self.make_anew(TakeDownPurpose::ReplaceUnbound, stranded)
        }
    }

    fn start_again(&self, roster: &Roster) -> Remedy {
        let started: Vec<_> = roster.live.iter().copied().filter(|pod| !pod.unbound().is_gated()).collect();
        self.make_anew(TakeDownPurpose::StartAgain, &started)
    }

    fn make_anew(&self, purpose: TakeDownPurpose, pods: &[&Arc<Pod>]) -> Remedy {
        let planned = take_down::plan(purpose, pods, self.ledger(), self.now);
        planned.map_or_else(|why| not_restarted(&why), |take_down| Remedy::TakeDown(take_down, Vec::new()))
    }

    fn other_nodes(&self, stranded: &[&Arc<Pod>]) -> Result<Vec<(Arc<Pod>, Assignment)>, Cause> {
        let pods: Vec<_> = stranded.iter().copied().cloned().collect();
        let scenario = self.cluster.get().seen_by(&pods);
        let query = Query { quick: self.quick, explanation: Explanation::Plain, ..Query::default() };
        let placed = schedule(&Needs::of_all(scenario.ledger(), &pods), &scenario, query)
            .map_err(|why| why.cause())?;
        Ok(pods.into_iter().zip(placed.pods).collect())
    }

    /// Whether enough replacements exist, and have found no room for the repair timeout.
    fn is_due_to_move(&self, roster: &Roster) -> bool {
        self.may_take_down
            && self.may_move
            && roster.may_be_moved()
            && self.has_found_no_room(roster, self.repair_timeout)
    }

    /// Whether a gated member has lacked room for so long.
    fn has_found_no_room(&self, roster: &Roster, time: Duration) -> bool {
        let has_waited = |pod: &&Arc<Pod>| {
            let told = pod.condition.as_ref().filter(|told| !told.status);
            // The condition's time was rounded down to a whole second.
            told.is_some_and(|told| {
                time_between(told.since, self.now) > time.saturating_add(Duration::from_secs(1))
                    && told.reason.parse().is_ok_and(|it| is_lack_of_room(it) || it == Reason::SavingUp)
            })
        };
        roster.gated().any(|pod| has_waited(&pod))
    }

    fn restart_elsewhere(&self, roster: &Roster) -> Remedy {
        match place_elsewhere(roster, self.cluster.get(), self.quick) {
            Ok(Relocation { members, mut places }) => {
                let running = Vec::from_iter(&members);
                let take_down =
                    match take_down::plan(TakeDownPurpose::Move, &running, self.ledger(), self.now) {
                        Ok(take_down) => take_down,
                        Err(why) => return not_restarted(&why),
                    };
                let slowest = running.iter().map(|pod| pod.time_to_stop(self.now)).max().unwrap_or_default();
                let until = after(self.now, self.repair_timeout.max(TIME_TO_RETURN).saturating_add(slowest));
                let waiting: BTreeSet<_> = roster.gated().map(|pod| &pod.uid).collect();
                for place in &mut places {
                    place.until = Some(until);
                    // A member that waits takes its place itself, and so is no predecessor.
                    if waiting.contains(&place.uid) {
                        place.uid = Uid(format_smolstr!("{}-placed", place.uid));
                    }
                }
                Remedy::TakeDown(take_down, places)
            }
            Err(cause) if cause.reason == Reason::SearchBudgetExceeded => Remedy::Blocked(cause),
            Err(_) => not_restarted("It would not fit whole anywhere else."),
        }
    }

    /// Stores the reservation if it has changed. Otherwise evicts, or brings the saved devices in line with the places.
    fn writes(&self, roster: &Roster, wanted: Option<&Reservation>) -> Vec<Write> {
        let ledger = self.ledger();
        if let Some(write) = storing_write(&self.key, wanted, ledger) {
            return Vec::from_iter(write);
        }
        let Some((claim, stored)) = ledger.stored_reservation(&self.key) else { return Vec::new() };
        let progress = stored.take_down.as_ref().map(|take_down| self.progress(take_down));
        let staying = progress.iter().flat_map(Progress::staying);
        let due: Vec<_> = staying.filter(|pod| !self.refused.contains_key(&pod.key)).cloned().collect();
        let is_being_taken =
            self.is_handing_over || roster.live.iter().any(|pod| ledger.binding(&pod.key).is_some());
        match progress {
            Some(progress) if !due.is_empty() => progress.writes(&due),
            _ => saving_writes(claim, stored, !is_being_taken, ledger),
        }
    }
}

fn not_restarted(why: &str) -> Remedy {
    Remedy::Blocked(Cause::new(Reason::GroupFailed, format!("{NOT_RESTARTED} {why}")))
}
