//! The controller without its I/O. Each part of [`State`] keeps one concern, and has its methods.
//!
//! The shell feeds in watch [`Event`]s. The decider takes a [`Turn`], plans it without the lock and
//! commits the [`Decision`]; the shell sends the resulting actions and settles each with its reply.
//! No part calls another: each notes what has changed, and [`State::propagate`] passes that on.

mod asking;
mod attempts;
mod backlog;
mod backoff;
mod binding_check;
mod binds;
mod claim_creation;
mod claims_first;
mod clock;
mod commit;
mod contenders;
mod contending;
mod event;
mod fences;
mod groups;
mod kueue;
mod kueue_line;
mod may_allocate;
mod moves;
mod new_finalizers;
mod node_requests;
mod nominations;
mod outstanding;
mod own_annotations;
mod placing;
mod pod_records;
mod pod_turn;
mod review;
mod savers;
mod settings;
#[cfg(test)]
mod tests;
mod turn;
mod unit_input;
mod units;

use std::sync::Arc;

use super::{queue::Work, release, snapshots::Snapshots};
use crate::{
    claims::Needs,
    fragmentation::Mix,
    ledger::{Ledger, Overdraft},
    model::{Cause, Claim, Kind, Moment, Object, ObjectKey, OptIn, Pod, Reason, Timestamp, Version},
    reconcile::snapshots::LazyScenario,
};

pub use binding_check::BindingCheck;
pub use binds::{BindRequest, BindResult};
pub use clock::Clock;
pub use event::Event;
pub use fences::{REQUEST_LIFETIME, UnfencedClaim};
pub use may_allocate::FenceScope;
pub use review::{Admission, Denial};
pub use settings::{Creation, PlacingSettings, Settings};
pub use turn::{Decision, Turn};

/// All that the controller knows, under one lock.
#[derive(Debug, Default)]
pub struct State {
    pub settings: Settings,
    pub ledger: Ledger,
    /// What devices are chosen by. The shell learns it, since that takes too long to hold the lock for.
    pub mix: Option<Arc<Mix>>,
    pub listed: event::ListedKinds,
    pub backlog: backlog::Backlog,
    pub outstanding: outstanding::Outstanding,
    pub permission: may_allocate::Permission,
    pub claim_creation: claim_creation::ClaimCreation,
    pub binds: binds::Binds,
    pub node_requests: node_requests::NodeRequests,
    /// For the shell to report.
    pub new_overlaps: Vec<Overdraft>,
    snapshots: Snapshots,
    expected: placing::Expected,
    groups: groups::GroupRecords,
    finalizers: new_finalizers::NewFinalizers,
    admissions: review::AdmissionHistory,
}

impl State {
    /// A state that has seen nothing and does not lead.
    pub fn new(settings: Settings) -> Self {
        let mut ledger = Ledger::default();
        if settings.dedicated_nodes_only {
            ledger.keep_to_dedicated_nodes(settings.node_selector.clone());
        }
        ledger.ignores_node_taints = settings.ignore_node_taints;
        ledger.extended_resources = settings.extended_resources.clone();
        ledger.set_own_namespace(settings.namespace.clone());
        let mut backlog = backlog::Backlog::default();
        backlog.looks_for_moves = settings.moves;
        let snapshots = Snapshots::new(settings.scorer());
        let class = settings.placing.as_ref().and_then(|placing| placing.provisioning_class.clone());
        let node_requests = node_requests::NodeRequests::new(class);
        Self { settings, ledger, backlog, snapshots, node_requests, ..Self::default() }
    }

    /// The cluster as the watches show it, without the pods that are only expected.
    pub fn cluster(&self, now: Timestamp) -> LazyScenario {
        self.snapshots.of(&self.ledger, self.mix.as_ref(), Arc::default(), now)
    }

    /// The parts that decide which claims to fence.
    pub fn fences(&mut self) -> fences::Fences<'_> {
        fences::Fences { ledger: &mut self.ledger, permission: &mut self.permission, listed: &self.listed }
    }

    /// The parts that judge an allocation for the guard.
    pub fn reviewer(&mut self) -> review::Reviewer<'_> {
        let Self { ledger, permission, listed, admissions, .. } = self;
        review::Reviewer { ledger, permission, listed, history: admissions }
    }

    /// Whether the stock controller is to be kept from creating this claim. It would use quota while its pod waits, and we
    /// create it when the pod can start. Both must not try: the loser's claim is charged too, until the quota is next counted.
    pub fn postpones(&self, claim: &Claim) -> bool {
        let namespace = &claim.key.namespace;
        let may_be_gated = || match self.ledger.owner_of(claim) {
            Some(pod) => pod.unbound().has_our_gate,
            None => claim.owner.is_some() && self.ledger.has_opted_in(namespace, OptIn::Place),
        };
        self.settings.creation != Creation::Never && self.ledger.limits_claims_in(namespace) && may_be_gated()
    }

    /// Whether a claim that the stock controller is creating is to have the finalizer from the start, which saves a write.
    /// A new leader must fence each such claim, so not while many of them wait.
    pub fn will_allocate(&self, claim: &Claim) -> bool {
        const MAX_WAITING: usize = 256;
        let is_ours = |pod: &Arc<Pod>| match &pod.node {
            Some(node) => self.settings.serves(node, &self.ledger),
            None => self.awaits_node(pod),
        };
        self.ledger.claims_in_allocation() < MAX_WAITING
            && self.ledger.owner_of(claim).is_some_and(|pod| !pod.is_done() && is_ours(pod))
    }

    /// Takes in a watch event, and wakes what it concerns.
    pub fn observe(&mut self, event: Event, now: Moment) {
        match event {
            Event::Applied(mut object) => {
                if let Object::Pod(pod) = &mut *object {
                    self.undo_tampering(pod, now);
                }
                let key = object.key();
                let version = object.version();
                self.take_note_of(&object, now);
                self.ledger.apply(*object);
                self.seen(&key, version);
            }
            Event::Deleted(key, version) => {
                self.take_note_of_deletion(&key, now);
                self.ledger.delete(&key);
                self.outstanding.forget_failures(&key);
                self.seen(&key, version);
            }
            Event::Listing(kind) => self.permission.listing(kind),
            Event::Listed { kind, changed, gone } => {
                gone.iter().for_each(|key| self.take_note_of_deletion(key, now));
                changed.iter().for_each(|object| self.take_note_of_groups(object, now));
                gone.iter().for_each(|key| self.ledger.delete(key));
                changed.into_iter().for_each(|object| self.ledger.apply(object));
                let could_place = self.can_place();
                let had_read_all = could_place && self.listed.suffice_to_serve();
                self.listed.0.insert(kind);
                if self.can_place() && self.listed.suffice_to_serve() && !had_read_all {
                    self.note_earlier_losses(now);
                }
                if self.can_place() && !could_place {
                    self.backlog.wake_every_pod(&self.ledger);
                }
                self.permission.listed(kind, &self.ledger, now);
                self.backlog.wake(self.outstanding.relisted(kind));
            }
            Event::Interrupted(kind) => self.permission.set_stale(kind, true),
            Event::Resumed(kind) => self.permission.set_stale(kind, false),
            Event::Distrusted(kind) => {
                self.listed.0.remove(&kind);
                self.permission.distrust(kind);
            }
        }
        self.propagate(now);
    }

    /// Notes what only the step from the cached object to this one shows.
    fn take_note_of(&mut self, object: &Object, now: Moment) {
        self.take_note_of_groups(object, now);
        match object {
            Object::Claim(claim) => {
                let old = self.ledger.claim(&claim.key).map(Arc::as_ref);
                self.finalizers.saw(old, claim, now);
                if old.is_none() {
                    self.claim_creation.saw_new(claim, now);
                }
            }
            Object::Pod(pod) if pod.node.is_some() && pod.bind_token.is_none() => {
                let before = self.ledger.latest_taking_turns(pod).filter(|old| old.node.is_none());
                if before.is_some_and(|old| old.unbound().placed.is_none())
                    && Needs::of(&self.ledger, &Arc::new(pod.clone())).are_reserved()
                {
                    self.backlog.records.entry(pod).placed_by_scheduler = true;
                }
            }
            _ => {}
        }
    }

    /// The part of that which a list must not skip: what has become of the members of groups.
    fn take_note_of_groups(&mut self, object: &Object, now: Moment) {
        match object {
            Object::Pod(pod) => {
                self.note_member(pod, now);
                self.note_loss(&pod.key, Some(pod), now);
                self.note_stranded(pod);
            }
            Object::Claim(claim) => {
                self.note_release(self.ledger.claim(&claim.key).cloned(), Some(claim), now)
            }
            _ => {}
        }
    }

    fn take_note_of_deletion(&mut self, key: &ObjectKey, now: Moment) {
        match key {
            ObjectKey::Pod(pod) => self.note_loss(pod, None, now),
            ObjectKey::Claim(claim) => self.note_release(self.ledger.claim(claim).cloned(), None, now),
            _ => {}
        }
    }

    fn seen(&mut self, key: &ObjectKey, version: Version) {
        self.backlog.wake(self.outstanding.seen(key, version));
    }

    /// Passes each part's changes on to the others. Whoever changes a part directly calls this afterwards.
    pub fn propagate(&mut self, now: Moment) {
        let changes = self.permission.advance(&self.ledger, now);
        self.backlog.wake(changes.woken);
        if changes.concern_every_pod | self.claim_creation.take_change() {
            self.backlog.wake_every_pod(&self.ledger);
        }
        if changes.began_to_lead {
            self.new_overlaps.extend(self.ledger.overlaps().cloned());
        }
        // A pod that is gone ends its bind call and its earmarks, which has effects of its own.
        loop {
            let changes = std::mem::take(&mut self.binds.changes);
            self.end_attempts(changes.ended, now);
            self.backlog.wake(changes.woken);
            let effects = self.ledger.take_effects();
            self.backlog.wake_for(&effects, &self.ledger, now);
            if effects.savers_changed {
                self.wake_next_saver();
            }
            self.admissions.note(&effects, now);
            effects.arrivals.iter().for_each(|pod| self.binds.note_arrival(pod, &self.ledger));
            if self.permission.leads(now) {
                self.new_overlaps.extend(effects.overlaps);
            }
            let gone = self.backlog.enqueue(&self.ledger, &self.binds, now);
            if gone.is_empty() && !self.backlog.units.has_due() && !self.binds.has_changes() {
                return;
            }
            for pod in gone {
                let cause = Cause::new(Reason::PodNotBindable, format!("Pod {pod} no longer exists."));
                self.binds.end(&pod, Err(cause));
                self.ledger.earmark(&pod, Vec::new());
                self.permission.held_up.remove(&Work::Pod(pod));
            }
        }
    }

    /// Lets time pass: due retries are queued, and bind calls and fencing may run out.
    pub fn tick(&mut self, now: Moment) {
        let due = self.backlog.queue.take_due(now);
        self.backlog.wake(due);
        self.binds.expire(self.settings.binding_timeout, &self.ledger, now);
        self.outstanding.prune(now);
        self.admissions.prune(now);
        self.ledger.forget_old_pools(now);
        self.finalizers.prune(now);
        self.prune_nominations(now);
        self.wake_preemptors();
        self.prune_groups(now);
        self.propagate(now);
    }

    /// Whether a turn can begin now.
    pub fn has_work(&self, now: Moment) -> bool {
        self.listed.suffice_to_serve() && self.permission.leads(now) && !self.backlog.queue.is_empty()
    }

    /// For a replay, whose ledger is complete and which has nobody to fence: leads from now on, and looks at these pods
    /// and at the claims that have a step to take.
    pub fn lead_unopposed(&mut self, needs_turn: impl Fn(&Pod) -> bool, now: Moment) {
        self.permission = may_allocate::Permission::for_good();
        self.listed
            .0
            .extend(Kind::FOR_ANSWERING.into_iter().chain(Kind::FOR_QUEUEING).chain(Kind::FOR_GROUPS));
        self.note_earlier_losses(now);
        let ledger = &self.ledger;
        let has_step =
            |claim: &&Arc<Claim>| claim.placeholder().is_some() || release::next(ledger, claim).is_some();
        self.backlog.wake(ledger.claims().filter(has_step).map(|claim| Work::Claim(claim.key.clone())));
        self.backlog.wake(ledger.pods().filter(|pod| needs_turn(pod)).map(|pod| Work::Pod(pod.key.clone())));
        self.propagate(now);
    }

    /// The backstop: looks at everything again. No behaviour depends on it.
    pub fn resync(&mut self) {
        self.backlog.wake(self.ledger.claims().map(|claim| Work::Claim(claim.key.clone())));
        self.backlog.wake_every_pod(&self.ledger);
        self.backlog.wake(self.ledger.kueue_workloads().map(|workload| Work::Kueue(workload.key.clone())));
        self.backlog.wake(self.outstanding.stop_awaiting());
        self.backlog.units.prune(|node| self.ledger.node(node).is_some());
        self.backlog.wake(self.backlog.units.all().cloned().map(Work::Unplaced).collect::<Vec<_>>());
    }
}
