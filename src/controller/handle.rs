//! The state under its one lock, and the signals that tell tasks of changes to it.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use derive_more::Deref;
use parking_lot::{Mutex, MutexGuard, RwLock};
use tokio::{
    sync::{Notify, Semaphore, oneshot, watch},
    time::{Instant, timeout},
};

use super::{
    class_metrics::ClassMetrics, event_queue::Events, health::Readiness, metrics::Metrics, usage::Usage,
};
use crate::{
    cluster::{Cluster, Leader},
    fragmentation::Learner,
    ledger::Ledger,
    model::{Allocation, Cause, Claim, Moment, Reason, Version},
    reconcile::{Admission, AttemptId, BindRequest, BindResult, Settings, State, VictimCall},
    selector::Selectors,
    wire::Apis,
};

/// What every task of the controller holds. Clones share everything.
#[derive(Clone, Deref)]
#[deref(forward)]
pub struct Handle(Arc<Shared>);

/// What is behind a [`Handle`].
pub struct Shared {
    pub cluster: Cluster,
    pub selectors: Selectors,
    pub health: Readiness,
    pub metrics: Metrics,
    pub apis: RwLock<Apis>,
    pub leader: watch::Sender<Leader>,
    /// Notifies all that wait, after every update.
    pub changed: Notify,
    pub(super) events: Events,
    /// Each is locked before the state, never after.
    pub(super) usage: Mutex<Usage>,
    pub(super) class_metrics: Mutex<ClassMetrics>,
    pub(super) write_slots: Arc<Semaphore>,
    pub(super) max_writes: u32,
    pub(super) work: Notify,
    pub(super) retry_set: Notify,
    pub(super) relist_claims: Notify,
    pub(super) claims_listed: Notify,
    /// The newest version that the watch on claims has shown.
    pub(super) newest_claim: Mutex<Version>,
    /// Until when we lead. It is kept apart, so that the Lease's thread never waits for the state.
    pub(super) term: Mutex<Moment>,
    /// As of the last update, likewise for the Lease's thread.
    pub(super) is_allocating: Arc<AtomicBool>,
    /// None unless the strategy is `LeastFragmentation`.
    learner: Mutex<Option<Learner>>,
    state: Mutex<State>,
    epoch: Instant,
    callers: Mutex<BTreeMap<AttemptId, Vec<oneshot::Sender<Vec<BindResult>>>>>,
}

impl Handle {
    /// With an empty ledger, and not leading.
    pub fn new(cluster: Cluster, settings: Settings, max_writes: u32, guarded: bool) -> Self {
        Self(Arc::new(Shared {
            cluster,
            selectors: Selectors::default(),
            health: Readiness::new(guarded),
            metrics: Metrics::new(guarded),
            apis: RwLock::default(),
            leader: watch::Sender::default(),
            changed: Notify::new(),
            events: Events::default(),
            usage: Mutex::default(),
            class_metrics: Mutex::default(),
            write_slots: Arc::new(Semaphore::new(max_writes as usize)),
            max_writes,
            work: Notify::new(),
            retry_set: Notify::new(),
            relist_claims: Notify::new(),
            claims_listed: Notify::new(),
            newest_claim: Mutex::default(),
            term: Mutex::default(),
            is_allocating: Arc::default(),
            learner: Mutex::default(),
            state: Mutex::new(State::new(settings)),
            epoch: Instant::now(),
            callers: Mutex::default(),
        }))
    }

    pub(super) fn moment(&self, instant: Instant) -> Moment {
        instant.saturating_duration_since(self.epoch)
    }

    /// The clock is read under the lock, so that a pause cannot come between checking the lease and acting.
    fn lock(&self) -> (MutexGuard<'_, State>, Moment) {
        let mut state = self.state.lock();
        let now = self.epoch.elapsed();
        state.permission.lead_until(*self.term.lock(), now);
        (state, now)
    }

    /// Runs `read` under the state lock, so it must be brief.
    pub fn read<R>(&self, read: impl FnOnce(&State, Moment) -> R) -> R {
        let (state, now) = self.lock();
        read(&state, now)
    }

    /// The ledger as it is now, to be read at leisure.
    pub fn ledger(&self) -> Ledger {
        self.read(|state, _| state.ledger.clone())
    }

    /// Has devices chosen by what the cluster's pods ask for.
    pub fn start_learning(&self) {
        *self.learner.lock() = Some(Learner::default());
    }

    /// Learns the mix anew if that is due, and nobody else is at it. Only for threads that may block.
    pub fn refresh_mix(&self) {
        let Some(mut learner) = self.learner.try_lock() else { return };
        let Some(learner) = learner.as_mut() else { return };
        if self.read(|state, _| learner.is_due(state.ledger.demand_changes())) {
            let ledger = self.ledger();
            learner.learn(ledger.pods(), &ledger, ledger.demand_changes());
            // The old one is dropped outside the lock.
            let _old = self.lock().0.mix.replace(learner.mix().clone());
        }
    }

    /// Waits until the state passes `test`.
    pub async fn until(&self, test: impl Fn(&State, Moment) -> bool) {
        loop {
            let changed = self.changed.notified();
            if self.read(&test) {
                return;
            }
            changed.await;
        }
    }

    /// Runs `change` under the state lock, and passes on whatever follows from it.
    pub fn update<R>(&self, change: impl FnOnce(&mut State, Moment) -> R) -> R {
        let (mut state, now) = self.lock();
        let next_retry = state.backlog.next_retry();
        let result = change(&mut state, now);
        state.propagate(now);
        self.is_allocating.store(state.permission.is_allocating(now), Ordering::Relaxed);
        let has_work = state.has_work(now);
        let retry_set = state.backlog.next_retry() != next_retry;
        self.deliver(&mut state);
        drop(state);
        if has_work {
            self.work.notify_one();
        }
        if retry_set {
            self.retry_set.notify_one();
        }
        self.changed.notify_waiters();
        result
    }

    fn deliver(&self, state: &mut State) {
        for overlap in std::mem::take(&mut state.new_overlaps) {
            self.report_overlap(&overlap, &state.ledger);
        }
        for (id, results) in state.binds.results.drain(..) {
            for caller in self.callers.lock().remove(&id).unwrap_or_default() {
                // A caller that has stopped waiting has had its answer.
                caller.send(results.clone()).ok();
            }
        }
        if std::mem::take(&mut state.permission.must_relist_claims) {
            self.relist_claims.notify_one();
        }
    }

    /// The guard's verdict. A hold only takes away, so nothing is woken, not even other reviews.
    pub fn review(&self, old: &Claim, allocation: &Arc<Allocation>, dry_run: bool) -> Admission {
        let (mut state, now) = self.lock();
        state.reviewer().review(old, allocation, dry_run, now)
    }

    /// Binds a group of pods with their devices, and gives each pod's result. All are reserved
    /// before any is bound. When `patience` runs out first, the work goes on, and a repeated call
    /// takes it up.
    pub async fn bind(&self, requests: Vec<BindRequest>, patience: Duration) -> Vec<BindResult> {
        let count = requests.len();
        let (sender, mut receiver) = oneshot::channel();
        if count == 0 {
            return Vec::new();
        }
        let started = self.update(|state, now| {
            if !state.permission.leads(now) || !state.listed.suffice_to_serve() {
                return Err(Cause::new(
                    Reason::PodNotBindable,
                    "This replica is not leading. Repeat the call.",
                ));
            }
            let id = state.binds.start(requests, &state.ledger, &state.settings, now + patience, now)?;
            let mut callers = self.callers.lock();
            let waiting = callers.entry(id).or_default();
            waiting.retain(|caller| !caller.is_closed());
            waiting.push(sender);
            Ok(id)
        });
        match started {
            Err(cause) => vec![Err(cause); count],
            Ok(id) => match timeout(patience, &mut receiver).await {
                Ok(Ok(results)) => results,
                // Results are delivered under the lock, so one of the two is there.
                _ => self
                    .read(|state, _| state.binds.results_so_far(id))
                    .or_else(|| receiver.try_recv().ok())
                    .unwrap_or_default(),
            },
        }
    }

    /// Keeps what the victims free for the call's pods, and waits until those fit. When `patience` runs out first, the
    /// devices stay saved, and a repeated call takes them up.
    pub async fn await_victims(&self, call: VictimCall, patience: Duration) -> BindResult {
        let Some(first) = call.pods.first().map(|binding| binding.pod.clone()) else { return Ok(()) };
        self.update(|state, now| state.name_victims(call, now));
        timeout(patience, self.until(|state, _| state.victims_result(&first.key).is_some())).await.ok();
        self.update(|state, _| state.end_victim_call(&first))
    }

    /// Waits until this replica leads.
    pub async fn until_leading(&self) {
        self.leader.subscribe().wait_for(|leader| *leader == Leader::Us).await.ok();
    }

    /// Who leads, once that is known or `patience` has run out.
    pub async fn known_leader(&self, patience: Duration) -> Leader {
        let mut leader = self.leader.subscribe();
        timeout(patience, leader.wait_for(|leader| *leader != Leader::Nobody)).await.ok();
        *self.leader.borrow()
    }
}
