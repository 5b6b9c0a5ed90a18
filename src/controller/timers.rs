//! Ticks the state, so that retries come due and bind calls time out.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{Handle, Stop};

/// Bind calls and fencing run out by the second.
const TICK: Duration = Duration::from_secs(1);

pub(super) async fn run(handle: Handle, backstop: Option<Duration>) -> Stop {
    let mut ticked = Duration::ZERO;
    let mut resynced = Instant::now();
    loop {
        let due = |retry: Option<Duration>| retry.map_or(ticked + TICK, |at| at.min(ticked + TICK));
        let wait = handle.read(|state, now| due(state.backlog.next_retry()).saturating_sub(now));
        if !wait.is_zero() && timeout(wait, handle.retry_set.notified()).await.is_ok() {
            continue;
        }
        ticked = handle.update(|state, now| {
            state.tick(now);
            now
        });
        if backstop.is_some_and(|interval| resynced.elapsed() >= interval) {
            resynced = Instant::now();
            handle.update(|state, _| state.resync());
        }
    }
}
