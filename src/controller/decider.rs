//! The one task that decides. Decisions are serial, so no two choose the same device; writes are not.

use std::{sync::Arc, time::Instant};

use tokio::sync::{Mutex, OwnedSemaphorePermit};

use super::{Handle, Stop, writer};
use crate::{
    allocator::Budget,
    model::Timestamp,
    plan::{Clock, Decision, Turn},
};

/// Runs on a blocking thread.
pub(super) fn run(handle: &Handle) -> Stop {
    let runtime = tokio::runtime::Handle::current();
    let slow_lane = Arc::new(Mutex::new(()));
    loop {
        // Waiting for the slot first lets the turn go to whoever is first by the time it can write.
        let slot = runtime.block_on(async {
            while !handle.read(|state, now| state.has_work(now)) {
                handle.work.notified().await;
            }
            handle.write_slots.clone().acquire_owned().await.ok()
        });
        let (wall, entropy) = (Timestamp::now(), fastrand::u128(..));
        let Some(turn) = handle.update(|state, now| state.begin(Clock { now, wall, entropy })) else {
            continue;
        };
        let started = Instant::now();
        match turn.plan_quickly(&handle.selectors) {
            Ok(decision) => commit(handle, decision, started, slot),
            Err(turn) => drop(runtime.spawn(plan_slowly(handle.clone(), turn, slow_lane.clone()))),
        }
    }
}

/// A hard search goes on beside the decider, one at a time. Its result is checked like any other.
async fn plan_slowly(handle: Handle, turn: Turn, lane: Arc<Mutex<()>>) {
    let _lane = lane.lock().await;
    let (planner, started) = (handle.clone(), Instant::now());
    if let Ok(decision) =
        tokio::task::spawn_blocking(move || turn.plan(&planner.selectors, Budget::FULL)).await
    {
        commit(&handle, decision, started, handle.write_slots.clone().acquire_owned().await.ok());
    }
}

fn commit(handle: &Handle, decision: Decision, started: Instant, slot: Option<OwnedSemaphorePermit>) {
    let took = started.elapsed();
    let actions = handle.update(|state, now| state.commit(decision, now));
    if !actions.is_empty() {
        handle.metrics.decided(took);
        let handle = handle.clone();
        tokio::spawn(async move {
            writer::carry_out(&handle, actions).await;
            drop(slot);
        });
    }
}
