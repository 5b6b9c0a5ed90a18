//! The one thread that decides. Decisions are serial, so no two choose the same device; writes are not.
//!
//! A turn first gets a small budget. One that needs more goes to a second thread, where namespaces take
//! turns, so that nobody's hard searches keep simple pods waiting.

use std::{
    num::NonZeroUsize,
    sync::Arc,
    time::{Duration, Instant},
};

use lru::LruCache;
use parking_lot::{Condvar, Mutex};
use smart_default::SmartDefault;
use tokio::sync::OwnedSemaphorePermit;

use super::{Handle, Stop, Tasks, writer};
use crate::{
    allocator::Budget,
    model::{Name, Timestamp, Uid},
    reconcile::{Clock, Decision, RoundRobin, Turn},
};

/// The turns that need the full budget.
#[derive(SmartDefault)]
struct SlowTurns {
    queue: Mutex<RoundRobin<Turn>>,
    queued: Condvar,
    /// The namespace whose turn has left the queue, and is being planned.
    current: Mutex<Option<Name>>,
    /// The pods whose last search was slow. Each freed device wakes them, and they must not then
    /// spend the quick budget all over again.
    #[default(Mutex::new(LruCache::sparse(KNOWN_SLOW_PODS)))]
    known: Mutex<LruCache<Uid, ()>>,
}

const KNOWN_SLOW_PODS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// A search that took no longer was slow only while its selectors were new.
const SLOW_SEARCH: Duration = Duration::from_millis(10);

impl SlowTurns {
    fn first_budget(&self, turn: &Turn) -> Budget {
        let namespace = turn.namespace();
        if turn.pod().is_some_and(|pod| self.known.lock().contains(&pod.uid)) {
            Budget::steps(0)
        } else if self.queue.lock().has(&namespace) || *self.current.lock() == Some(namespace) {
            Budget::BRIEF
        } else {
            Budget::QUICK
        }
    }
}

pub(super) fn start(handle: &Handle, tasks: &mut Tasks) {
    let slow = Arc::<SlowTurns>::default();
    for thread in [decide, decide_slowly] {
        let handle = handle.clone();
        let slow = slow.clone();
        tasks.spawn_blocking(move || thread(&handle, &slow));
    }
}

fn decide(handle: &Handle, slow: &SlowTurns) -> Stop {
    let runtime = tokio::runtime::Handle::current();
    loop {
        // Waiting for the slot first lets the turn go to whoever is first by the time it can write.
        let slot = runtime.block_on(async {
            while !handle.read(|state, now| state.has_work(now)) {
                handle.work.notified().await;
            }
            handle.write_slots.clone().acquire_owned().await.ok()
        });
        handle.refresh_mix();
        let wall = Timestamp::now();
        let entropy = fastrand::u128(..);
        let Some(turn) = handle.update(|state, now| state.begin(Clock { now, wall, entropy })) else {
            continue;
        };
        let budget = slow.first_budget(&turn);
        let started = Instant::now();
        match turn.try_plan(&handle.selectors, budget) {
            Ok(decision) => commit(handle, decision, started, slot),
            Err(turn) => {
                slow.queue.lock().push(turn.namespace(), turn);
                slow.queued.notify_one();
            }
        }
    }
}

/// A slow decision is checked like any other, and so is dropped if its snapshot has gone out of date.
fn decide_slowly(handle: &Handle, slow: &SlowTurns) -> Stop {
    let runtime = tokio::runtime::Handle::current();
    loop {
        let mut queue = slow.queue.lock();
        slow.queued.wait_while(&mut queue, |queue| queue.is_empty());
        let Some(turn) = queue.pop() else { continue };
        *slow.current.lock() = Some(turn.namespace());
        drop(queue);
        let started = Instant::now();
        let pod = turn.pod().map(|pod| pod.uid.clone());
        let decision = turn.plan(&handle.selectors, Budget::FULL);
        slow.current.lock().take();
        if let Some(uid) = pod {
            let mut known = slow.known.lock();
            if started.elapsed() > SLOW_SEARCH {
                known.put(uid, ())
            } else {
                known.pop(&uid)
            };
        }
        commit(handle, decision, started, runtime.block_on(handle.write_slots.clone().acquire_owned()).ok());
    }
}

fn commit(handle: &Handle, decision: Decision, started: Instant, slot: Option<OwnedSemaphorePermit>) {
    let took = started.elapsed();
    let actions = handle.update(|state, now| state.commit(decision, now));
    if !actions.is_empty() {
        handle.metrics.decision.observe(took.as_secs_f64());
        let handle = handle.clone();
        tokio::spawn(async move {
            writer::carry_out(&handle, actions).await;
            drop(slot);
        });
    }
}
