//! The turns of groups that have lost a member or have one that is not bound, and what this leader remembers of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{BindRequest, Clock, State, backoff::Backoff};
use crate::{
    ledger::Ledger,
    model::{
        Cause, Claim, GroupKey, Kind, Moment, ObjectKey, Pod, PodKey, Reason, Reservation, TakeDownPurpose,
    },
    reconcile::{
        Action, Goal,
        group::{
            Roster, is_stranded,
            places::{left_by, left_earlier_by},
            turn::{GroupInput, GroupStep, Remedy},
        },
        queue::Work,
    },
};

/// Workloads, deadlines and budgets can change what is due without any event that concerns the group.
const RECHECK: Duration = Duration::from_secs(1);
/// After a take-down that was refused, or a search for a move that found nothing.
const BLOCKED: Backoff = Backoff { first: Duration::from_secs(2), factor: 2, max: Duration::from_secs(30) };
/// After the second take-down in a row, and each further one.
const REPEATED: Backoff =
    Backoff { first: Duration::from_secs(10), factor: 2, max: Duration::from_secs(600) };
/// Take-downs that are further apart are not in a row.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(3600);
/// How long freed devices stay out of placeholders, once waiting members are about to take them.
const HAND_OVER: Duration = Duration::from_secs(10);
/// How long a replica that does not lead keeps the places of lost members, in case it comes to lead.
const STANDBY_KEEPS: Duration = Duration::from_secs(60);

/// What is remembered of a group. None of it is stored: a new leader only starts its waits afresh.
#[derive(Debug, Default)]
pub(super) struct GroupRecord {
    /// When it was last seen with any pod, or to lose one.
    had_pods_at: Moment,
    stranded_since: Option<Moment>,
    had_second_chance: bool,
    handing_over_until: Moment,
    blocked: u32,
    blocked_until: Moment,
    /// How many take-downs there were in a row, and when the last began.
    take_downs: u32,
    taken_down_at: Moment,
    was_moved: bool,
}

impl GroupRecord {
    fn backoff_ends(&self) -> Moment {
        self.take_downs
            .checked_sub(2)
            .map_or(Moment::ZERO, |earlier| self.taken_down_at + REPEATED.delay(earlier))
    }
}

/// The groups that need watching, or lately did.
pub(super) type GroupRecords = BTreeMap<GroupKey, GroupRecord>;

impl State {
    /// Keeps the place of a member that is about to be seen as failed or gone. `new` is what the pod becomes.
    pub(super) fn note_loss(&mut self, key: &PodKey, new: Option<&Pod>, now: Moment) {
        let is_lost = |old: &&Arc<Pod>| {
            old.is_live()
                && new
                    .is_none_or(|new| new.uid != old.uid || new.deleting || (new.is_done() && !new.succeeded))
        };
        let lost = self.ledger.any_pod(key).filter(is_lost).filter(|_| self.can_place());
        if let Some(left) = lost.and_then(|pod| left_by(pod, &self.ledger)) {
            self.keep_left_places(left, now);
        }
    }

    /// Keeps the places of the members that were lost before this process had read the cluster.
    pub(super) fn note_earlier_losses(&mut self, now: Moment) {
        let Some(placing) = &self.settings.placing else { return };
        let ledger = &self.ledger;
        let groups = ledger.groups();
        let members = groups.iter().flat_map(|group| ledger.members_of(group));
        for left in
            Vec::from_iter(members.filter_map(|pod| left_earlier_by(pod, placing.repair_timeout, ledger)))
        {
            self.keep_left_places(left, now);
        }
    }

    fn keep_left_places(&mut self, mut left: Reservation, now: Moment) {
        let group = left.group_key();
        // Its claim may have been seen to be freed already, and with it the devices.
        if let Some(known) = self.ledger.reservation(&group) {
            left.places.retain(|new| known.places.iter().all(|place| place.uid != new.uid));
        }
        self.ledger.keep_places(left);
        self.groups.entry(group.clone()).or_default().had_pods_at = now;
        self.backlog.wake([Work::Group(group)]);
    }

    /// [`Self::note_loss`], where the watch of claims is ahead of that of pods: only a pod that has ended loses its allocation.
    pub(super) fn note_release(&mut self, old: Option<Arc<Claim>>, new: Option<&Claim>, now: Moment) {
        let released =
            old.filter(|old| old.allocation.is_some() && new.is_none_or(|new| new.allocation.is_none()));
        let ledger = &self.ledger;
        let has_started = |pod: &PodKey| ledger.any_pod(pod).is_some_and(|pod| pod.has_started());
        let holders: Vec<_> = released.iter().flat_map(|claim| claim.pods()).filter(has_started).collect();
        holders.iter().for_each(|pod| self.note_loss(pod, None, now));
    }

    /// Wakes the group of a member that its scheduler has failed to bind.
    pub(super) fn note_stranded(&mut self, pod: &Pod) {
        let is_watched = self.settings.placing.is_some() && is_stranded(pod);
        self.backlog.wake(pod.group_key().filter(|_| is_watched).map(Work::Group));
    }

    /// Why the group is not to be placed just now, and until when. It holds nothing meanwhile.
    pub(super) fn group_backoff(&self, group: &GroupKey, now: Moment) -> Option<(Cause, Moment)> {
        let record =
            self.groups.get(group).filter(|record| !record.was_moved && now < record.backoff_ends())?;
        let message = format!(
            "The group's pods were not bound in time {} times in a row, so it waits {} s before it is placed again.",
            record.take_downs,
            (record.backoff_ends() - record.taken_down_at).as_secs()
        );
        Some((Cause::new(Reason::GroupBackOff, message), record.backoff_ends()))
    }

    /// The group's waiting members are about to take what is saved for them.
    pub(super) fn note_hand_over(&mut self, group: &GroupKey, now: Moment) {
        self.groups.entry(group.clone()).or_default().handing_over_until = now + HAND_OVER;
    }

    /// Copies out what the group's next step depends on. None while it must wait for the takeover or for an eviction.
    pub(super) fn begin_group(&mut self, key: &GroupKey, work: &Work, clock: Clock) -> Option<GroupInput> {
        let now = clock.now;
        let placing = self.settings.placing.clone()?;
        self.backlog.queue.recheck_at(work, now + RECHECK);
        let is_evicting =
            self.ledger.nomination(&self.ledger.reservation_key(key)).is_some_and(|(_, stored)| {
                self.backlog.contenders.is_evicting(stored, &self.ledger, &mut self.outstanding, work)
            });
        if is_evicting || !self.can_place() || !self.permission.is_fenced() {
            return None;
        }
        let cluster = self.scenario(clock);
        let record = self
            .groups
            .entry(key.clone())
            .or_insert(GroupRecord { had_pods_at: now, ..GroupRecord::default() });
        if self.ledger.members_of(key).any(|pod| !pod.is_done()) {
            record.had_pods_at = now;
        }
        let is_stranded = Roster::of(key, &self.ledger).stranded().any(|pod| !self.binds.has(&pod.key));
        record.stranded_since = is_stranded.then(|| record.stranded_since.unwrap_or(now));
        let contenders = &self.backlog.contenders;
        let watched =
            self.ledger.stored_reservation(key).and_then(|(claim, _)| contenders.watched.get(&claim.uid));
        let can_evict = self.listed.include(&Kind::FOR_PREEMPTING) && self.permission.may_allocate(now);
        Some(GroupInput {
            key: key.clone(),
            cluster,
            repair_timeout: placing.repair_timeout,
            placement_timeout: placing.timeout,
            empty_for: now.saturating_sub(record.had_pods_at),
            stranded_for: now.saturating_sub(record.stranded_since.unwrap_or(now)),
            had_second_chance: record.had_second_chance,
            may_take_down: can_evict && now >= record.blocked_until,
            may_move: now >= record.backoff_ends(),
            is_handing_over: now < record.handing_over_until,
            refused: contenders.refusals(),
            unanswered: watched.map(|watched| watched.unanswered.clone()).unwrap_or_default(),
            quick: false,
            now: clock.wall,
        })
    }

    /// Makes the ledger keep what the step keeps, and returns the step's writes.
    pub(super) fn commit_group(&mut self, input: &GroupInput, step: GroupStep, now: Moment) -> Vec<Action> {
        let key = &input.key;
        if !self.keep_reviewed(key, &input.cluster.ledger, step.reservation, now) {
            self.backlog.wake([Work::Group(key.clone())]);
            return Vec::new();
        }
        self.note_remedy(input, step.remedy, now);
        if step.is_settled && step.writes.is_empty() && self.ledger.reservation(key).is_none() {
            self.backlog.queue.cancel_timer(&Work::Group(key.clone()));
            self.groups.entry(key.clone()).and_modify(|record| record.blocked = 0);
        }
        step.writes.into_iter().map(Action::from).collect()
    }

    /// Makes the ledger keep what a turn has left of the reservation that it has `seen`. False if the placeholder has changed since.
    pub(super) fn keep_reviewed(
        &mut self,
        key: &GroupKey,
        seen: &Ledger,
        reviewed: Option<Reservation>,
        now: Moment,
    ) -> bool {
        let is_same_version = |claim: &ObjectKey| seen.version(claim) == self.ledger.version(claim);
        if !is_same_version(&ObjectKey::Claim(seen.reservation_key(key))) {
            return false;
        }
        // A place that a pod has left during the turn is for the next one to judge.
        let judged: BTreeSet<_> =
            seen.reservation(key).into_iter().flat_map(|it| it.places).map(|it| it.uid).collect();
        let kept: BTreeSet<_> = reviewed.iter().flat_map(|it| &it.places).map(|it| &it.uid).collect();
        self.ledger.retain_unstored_places(&key.placeholder_uid(), |place| {
            kept.contains(&place.uid) || !judged.contains(&place.uid)
        });
        if let Some(mut unstored) = reviewed {
            let stored =
                self.ledger.stored_reservation(key).into_iter().flat_map(|(_, stored)| &stored.places);
            let stored: BTreeMap<_, _> = stored.map(|place| (&place.uid, place)).collect();
            unstored.places.retain(|place| stored.get(&place.uid) != Some(&place));
            self.ledger.keep_places(unstored);
        }
        let stored =
            self.ledger.stored_reservation(key).map(|(claim, stored)| (claim.uid.clone(), stored.priority));
        if let Some((uid, priority)) =
            stored.filter(|(uid, _)| !self.backlog.contenders.watched.contains_key(uid))
        {
            self.backlog.contenders.watch(&uid, now);
            self.wake_contenders_above(priority, now);
        }
        true
    }

    fn note_remedy(&mut self, input: &GroupInput, remedy: Remedy, now: Moment) {
        let roster = Roster::of(&input.key, &input.cluster.ledger);
        let record = self.groups.entry(input.key.clone()).or_default();
        record.had_second_chance &=
            roster.live.iter().any(|pod| pod.node.is_none() && !pod.unbound().is_gated());
        match remedy {
            Remedy::None | Remedy::TakeDown(..) => {}
            Remedy::OtherNodes(nodes) => {
                // They are past their gate, so they get their devices as for a Binding of their scheduler's.
                let requests =
                    nodes.iter().map(|(pod, it)| BindRequest::new(pod, &it.node, it.zone, Goal::Admit));
                record.had_second_chance = true;
                // If the attempt cannot start or fails, the pods are still stranded, and are taken down.
                _ = self.binds.start(requests.collect(), &self.ledger, &self.settings, now, now);
            }
            Remedy::Blocked(cause) => {
                record.blocked_until = now + BLOCKED.delay(record.blocked);
                record.blocked += 1;
                for pod in roster.live.iter().filter(|pod| pod.node.is_none()) {
                    let Some(pod) = self.ledger.latest_taking_turns(pod) else { continue };
                    if self.backlog.records.entry(pod).not_restarted.replace(cause.clone()).as_ref()
                        != Some(&cause)
                    {
                        self.backlog.wake([Work::Pod(pod.key.clone())]);
                    }
                }
            }
        }
    }

    /// Counts a take-down, of which this is an eviction that has landed.
    pub(super) fn note_taken_down(&mut self, victim: &Pod, purpose: TakeDownPurpose, now: Moment) {
        let Some(group) = victim.group_key() else { return };
        let take_down =
            self.ledger.stored_reservation(&group).and_then(|(_, stored)| stored.take_down.as_ref());
        if take_down.and_then(|it| it.victims.first()).is_some_and(|first| first.uid == victim.uid) {
            let record = self.groups.entry(group).or_default();
            record.take_downs += 1;
            record.taken_down_at = now;
            record.was_moved = purpose == TakeDownPurpose::Move;
        }
    }

    /// Forgets the groups that have long needed nothing.
    pub(super) fn prune_groups(&mut self, now: Moment) {
        let leads = self.permission.leads(now);
        self.groups.retain(|group, record| {
            if !leads && now > record.had_pods_at + STANDBY_KEEPS {
                self.ledger.retain_unstored_places(&group.placeholder_uid(), |_| false);
            }
            if now > record.taken_down_at + FORGOTTEN_AFTER {
                record.take_downs = 0;
            }
            record.take_downs > 0 || now < record.had_pods_at + 2 * STANDBY_KEEPS
        });
    }
}
