//! Turns the election's outcome into the right to decide.

use std::time::Duration;

use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::info;

use super::{Handle, Stop, Tasks};
use crate::{
    cluster::{Election, Leader, LeaseEvent},
    ledger::Moment,
};

const TOPIC: &str = "lease";
/// How long writes under way may take to finish before the Lease is given up.
const DRAIN: Duration = Duration::from_secs(1);

/// Our part in leading, until [`Term::resign`].
pub struct Term {
    handle: Handle,
    stopping: CancellationToken,
    resign: Option<CancellationToken>,
}

/// Leads from now on, or whenever the election says. With a guard, that opens the gate instead.
pub fn lead(handle: &Handle, election: Option<Election>, guarded: bool, tasks: &mut Tasks) -> Term {
    let (stopping, resign) = (CancellationToken::new(), CancellationToken::new());
    let term = Term {
        handle: handle.clone(),
        stopping: stopping.clone(),
        resign: election.as_ref().map(|_| resign.clone()),
    };
    let Some(election) = election else {
        hold(handle, Moment::MAX, guarded);
        return term;
    };
    let handle = handle.clone();
    tasks.spawn(async move {
        let electing = election.run(resign, |event| {
            match event {
                LeaseEvent::Failed(error) => {
                    return handle.health.set(TOPIC, format!("cannot read or write the Lease: {error}"));
                }
                LeaseEvent::Held(_) if stopping.is_cancelled() => {}
                LeaseEvent::Held(until) => hold(&handle, handle.moment(until), guarded),
                LeaseEvent::Seen(_) if is_us(&handle) && !stopping.is_cancelled() => step_down(&handle),
                LeaseEvent::Seen(leader) => drop(handle.leader.send_replace(leader)),
            }
            handle.health.clear(TOPIC);
        });
        let lapsing = async {
            while stopping.is_cancelled() || !is_us(&handle) || handle.read(|state, now| state.leads(now)) {
                sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::select! {
            never = electing => match never {},
            () = lapsing => Stop::LeaseLapsed,
        }
    });
    term
}

fn is_us(handle: &Handle) -> bool {
    *handle.leader.borrow() == Leader::Us
}

fn hold(handle: &Handle, until: Moment, guarded: bool) {
    let takes_over = !is_us(handle);
    handle.update(|state, now| {
        // A term that has lapsed is not resumed: somebody else may have led meanwhile.
        if takes_over || state.leads(now) {
            state.lead_until(until, now);
        }
        if takes_over && !guarded {
            state.open_gate();
        }
    });
    if takes_over {
        info!("leading");
        handle.leader.send_replace(Leader::Us);
    }
}

fn step_down(handle: &Handle) {
    handle.update(|state, now| state.lead_until(Moment::ZERO, now));
}

impl Term {
    /// Stops deciding, lets writes finish, and hands the Lease over.
    pub async fn resign(self) {
        let (handle, led) = (&self.handle, is_us(&self.handle));
        self.stopping.cancel();
        step_down(handle);
        if led {
            handle.leader.send_replace(Leader::Nobody);
        }
        tokio::time::timeout(DRAIN, handle.write_slots.acquire_many(handle.max_writes)).await.ok();
        if let Some(resign) = self.resign {
            let mut leader = handle.leader.subscribe();
            resign.cancel();
            // The election reports who leads once it has let go.
            tokio::time::timeout(3 * DRAIN, leader.changed()).await.ok();
        }
    }
}
