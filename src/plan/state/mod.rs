//! The controller without its I/O: the ledger, the queue, and the writes that are under way.
//!
//! The shell feeds in watch [`Event`]s. The decider takes a [`Turn`], plans it without the lock and
//! commits the [`Decision`]; the shell sends the resulting actions and settles each with its reply.

mod binds;
mod claim_creation;
mod commit;
mod fences;
mod may_allocate;
mod new_finalizers;
mod outstanding;
mod pod_records;
mod review;
mod settings;
#[cfg(test)]
mod tests;
mod turn;

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use super::queue::{Group, Queue, Rank, Work};
use crate::{
    fit::Needs,
    ledger::{Binding, Features, Ledger, Overdraft},
    model::{Cause, Kind, Moment, Object, ObjectKey, Pod, PodKey, Reason, Version},
    plan::AttemptId,
};

pub use binds::{BindRequest, BindResult};
pub use fences::{REQUEST_LIFETIME, UnfencedClaim};
pub use may_allocate::FenceScope;
pub use review::{Admission, Denial};
pub use settings::{Creation, Settings};
pub use turn::{Clock, Decision, Turn};

/// What a watch reports.
#[derive(Clone, Debug)]
pub enum Event {
    Applied(Box<Object>),
    /// With the version at which the object was deleted.
    Deleted(ObjectKey, Version),
    /// A list is about to be asked for.
    Listing(Kind),
    /// A whole list, which replaces what was known at one stroke.
    Listed(Kind, Vec<Object>),
    /// The end of a list whose objects were applied one by one. These were not in it.
    ListEnded {
        kind: Kind,
        gone: Vec<ObjectKey>,
    },
    /// The watch has broken off.
    Interrupted(Kind),
    /// It goes on from where it was.
    Resumed(Kind),
    /// What it has shown is wrong, as after a restore of etcd. A list follows.
    Distrusted(Kind),
}

/// What the shell has to pass on.
#[derive(Debug, Default)]
pub struct Outbox {
    pub overlaps: Vec<Overdraft>,
    /// Bind calls that have ended, with each pod's result.
    pub bound: Vec<(AttemptId, Vec<BindResult>)>,
    /// The watch on claims must start over with a list.
    pub relist_claims: bool,
}

#[derive(Debug)]
pub struct State {
    settings: Settings,
    ledger: Ledger,
    listed: BTreeSet<Kind>,
    queue: Queue,
    records: pod_records::PodRecords,
    outstanding: outstanding::Outstanding,
    permission: may_allocate::Permission,
    finalizers: new_finalizers::NewFinalizers,
    claim_creation: claim_creation::ClaimCreation,
    admissions: review::AdmissionHistory,
    binds: binds::Binds,
    outbox: Outbox,
}

impl State {
    pub fn new(settings: Settings) -> Self {
        let ledger = match settings.dedicated_nodes_only {
            true => Ledger::for_dedicated_nodes(settings.node_selector.clone()),
            false => Ledger::default(),
        };
        Self {
            settings,
            ledger,
            listed: BTreeSet::new(),
            queue: Default::default(),
            records: Default::default(),
            outstanding: Default::default(),
            permission: Default::default(),
            finalizers: Default::default(),
            claim_creation: Default::default(),
            admissions: Default::default(),
            binds: Default::default(),
            outbox: Outbox::default(),
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// To be set before the kind that they concern is listed.
    pub fn features(&mut self) -> &mut Features {
        &mut self.ledger.features
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn take_outbox(&mut self) -> Outbox {
        std::mem::take(&mut self.outbox)
    }

    /// Every kind that serving takes has been listed. One that the cluster does not serve is listed as empty.
    pub fn is_synced(&self) -> bool {
        self.has_listed(&Kind::FOR_SERVING)
    }

    pub fn has_listed(&self, kinds: &[Kind]) -> bool {
        kinds.iter().all(|kind| self.listed.contains(kind))
    }

    pub fn observe(&mut self, event: Event, now: Moment) {
        match event {
            Event::Applied(object) => {
                let key = object.key();
                let version = object.version();
                self.take_note_of(&object, now);
                self.ledger.apply(*object);
                self.seen(&key, version);
            }
            Event::Deleted(key, version) => {
                self.ledger.delete(&key);
                self.outstanding.forgive(&key);
                self.seen(&key, version);
            }
            Event::Listing(kind) => self.permission.listing(kind),
            Event::Listed(kind, objects) => {
                let gone = self.ledger.missing_from(kind, &objects.iter().map(Object::key).collect());
                gone.iter().for_each(|key| self.ledger.delete(key));
                objects.into_iter().for_each(|object| self.ledger.apply(object));
                self.end_list(kind, now);
            }
            Event::ListEnded { kind, gone } => {
                gone.iter().for_each(|key| self.ledger.delete(key));
                self.end_list(kind, now);
            }
            Event::Interrupted(kind) => self.permission.set_stale(kind, true),
            Event::Resumed(kind) => self.permission.set_stale(kind, false),
            Event::Distrusted(kind) => {
                self.listed.remove(&kind);
                self.permission.distrust(kind);
            }
        }
        self.advance_takeover(now);
        self.propagate(now);
    }

    fn end_list(&mut self, kind: Kind, now: Moment) {
        self.listed.insert(kind);
        self.permission.listed(kind, &self.ledger, now);
        let parked = self.outstanding.relisted(kind);
        self.wake_all(parked);
    }

    /// See [`Ledger::assume_bound`].
    pub fn assume_bound(&mut self, binding: Binding) -> bool {
        self.ledger.assume_bound(binding)
    }

    pub fn forget_binding(&mut self, pod: &Pod) {
        self.ledger.forget_binding(pod);
    }

    /// Notes what only the step from the cached object to this one shows.
    fn take_note_of(&mut self, object: &Object, now: Moment) {
        match object {
            Object::Claim(claim) => {
                let old = self.ledger.claim(&claim.key).map(Arc::as_ref);
                self.finalizers.saw(old, claim, now);
                if old.is_none() {
                    self.claim_creation.saw_new(claim, now);
                }
            }
            Object::Pod(pod) if pod.node.is_some() && pod.mark.is_none() => {
                let before = self.ledger.pod(&pod.key).filter(|old| old.uid == pod.uid && old.node.is_none());
                if before.is_some() && Needs::of(&self.ledger, &Arc::new(pod.clone())).are_reserved() {
                    self.records.entry(pod).placed_by_scheduler = true;
                }
            }
            _ => {}
        }
    }

    fn seen(&mut self, key: &ObjectKey, version: Version) {
        let parked = self.outstanding.seen(key, version);
        self.wake_all(parked);
    }

    /// Queues whatever the latest changes to the ledger concern.
    fn propagate(&mut self, now: Moment) {
        // Waking a pod that is gone ends its earmarks, which has effects of its own.
        while let Some(effects) = Some(self.ledger.take_effects()).filter(|effects| !effects.is_empty()) {
            let mut helped = self.records.waiting_on(&effects.changed_nodes);
            for pool in &effects.freed_pools {
                helped.extend(self.records.waiting_for(pool, &self.ledger.nodes_reached_by(pool)));
            }
            for pod in
                effects.pods.iter().filter_map(|key| self.ledger.pod(key)).filter(|pod| pod.node.is_some())
            {
                self.records.entry(pod).queued_at.get_or_insert(now);
            }
            self.wake_all(effects.pods.into_iter().chain(helped).map(Work::pod));
            self.wake_all(effects.claims.into_iter().map(Work::Claim));
            effects.unlanded.into_iter().for_each(|claim| self.admissions.note_unlanded(claim, now));
            effects.landed.into_iter().for_each(|admitted| self.admissions.note_landed(admitted, now));
            if self.permission.leads(now) {
                self.outbox.overlaps.extend(effects.overlaps);
            }
        }
    }

    fn wake_all(&mut self, works: impl IntoIterator<Item = Work>) {
        works.into_iter().for_each(|work| self.wake(work));
    }

    fn wake_every_pod(&mut self) {
        let pods: Vec<_> = self.ledger.pods().map(|pod| Work::pod(pod.key.clone())).collect();
        self.wake_all(pods);
    }

    /// Queues the work, unless there is nothing to be done about it.
    fn wake(&mut self, work: Work) {
        let rank = match &work {
            Work::Claim(key) => match self.ledger.claim(key) {
                Some(claim) if claim.allocation.is_some() => Rank::Freeing,
                Some(_) => Rank::Tidying,
                None => return self.queue.forget(&work),
            },
            Work::Group(Group::Single(key)) => match self.ledger.pod(key) {
                Some(pod) if pod.is_done() => Rank::Tidying,
                Some(pod) => Rank::of_pod(pod, self.records.entry(pod).arrival),
                None => return self.forget_pod(&key.clone()),
            },
            // Ahead of pods of its priority, as schedulers go on choosing until it has earmarked.
            Work::Group(Group::BindCall(id)) => {
                let pods = self.binds.requests(*id).filter_map(|request| self.ledger.pod(&request.pod));
                Rank::Serving(Reverse(pods.map(|pod| pod.priority).max().unwrap_or_default()), None)
            }
        };
        self.queue.push(work, rank);
    }

    fn forget_pod(&mut self, key: &PodKey) {
        self.records.forget(key);
        self.queue.forget(&Work::pod(key.clone()));
        self.permission.held_up.remove(&Work::pod(key.clone()));
        self.end_bind(key, Err(Cause::new(Reason::PodNotBindable, format!("Pod {key} no longer exists."))));
        self.drop_earmarks(key);
    }

    fn drop_earmarks(&mut self, pod: &PodKey) {
        self.ledger.earmark(pod, Vec::new());
    }

    /// Lets time pass: due retries are queued, and bind calls and fencing may run out.
    pub fn tick(&mut self, now: Moment) {
        let due = self.queue.take_due(now);
        self.wake_all(due);
        self.expire_binds(now);
        self.advance_takeover(now);
        self.outstanding.prune(now);
        self.admissions.prune(now);
        self.ledger.forget_old_pools(now);
        self.finalizers.prune(now);
        self.propagate(now);
    }

    /// When [`Self::tick`] next has a retry to queue.
    pub fn next_retry(&self) -> Option<Moment> {
        self.queue.next_due()
    }

    pub fn has_work(&self, now: Moment) -> bool {
        self.is_synced() && self.permission.leads(now) && !self.queue.is_empty()
    }

    /// The backstop: looks at everything again. No behaviour depends on it.
    pub fn resync(&mut self) {
        let claims: Vec<_> = self.ledger.claims().map(|claim| Work::Claim(claim.key.clone())).collect();
        self.wake_all(claims);
        self.wake_every_pod();
        let parked = self.outstanding.stop_awaiting();
        self.wake_all(parked);
    }

    /// The reason of each pod that waits.
    pub fn waiting(&self) -> impl Iterator<Item = Reason> {
        self.records.reasons()
    }

    /// Whether the last write to the object failed.
    pub fn has_failed(&self, key: &ObjectKey) -> bool {
        self.outstanding.has_failed(key)
    }

    /// When the pod first joined the queue with a node to be served on.
    pub fn serving_since(&self, pod: &PodKey) -> Option<Moment> {
        self.records.get(pod)?.queued_at
    }

    /// Says whether the naming webhook gives the stock controller's claims our names.
    pub fn set_names_fixed(&mut self, fixed: bool) {
        if std::mem::replace(&mut self.claim_creation.names_fixed, fixed) != fixed {
            self.wake_every_pod();
        }
    }

    /// Whether `--node-selector` takes in this node.
    pub fn serves(&self, node: &str) -> bool {
        let selector = &self.settings.node_selector;
        selector.is_empty()
            || self.ledger.node(node).is_some_and(|node| selector.iter().all(|r| r.matches(&node.labels)))
    }
}
