//! Turns the election's outcome into the right to decide.
//!
//! The election has a thread and connections of its own, so that no load on the rest of the process
//! can delay a renewal.

use std::{io, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{oneshot, watch},
    time::{Instant, sleep, timeout},
};
use tracing::info;

use super::{Handle, Stop, Tasks};
use crate::{
    cluster::{Election, Leader, LeaseEvent},
    model::Moment,
    reconcile::FenceScope,
};

const TOPIC: &str = "lease";
/// How long writes under way may take to finish before the Lease is given up.
const DRAIN: Duration = Duration::from_secs(1);
/// How long a standby takes to notice that the Lease is free, and to take it.
const HANDOVER: Duration = Duration::from_secs(2);

/// Our part in leading.
#[derive(Clone)]
pub struct Leadership {
    handle: Handle,
    /// Whether we take up a term that the election gives us. Whoever changes the term holds this lock.
    willing: Arc<Mutex<bool>>,
    /// Whether we stand for election. None where there is no election.
    standing: Option<watch::Sender<bool>>,
    /// Changes each time that another leader is seen to be running.
    other_renewals: watch::Sender<()>,
}

impl Leadership {
    /// Leads whenever the election says. Without one, leads from now on.
    pub fn start(handle: &Handle, election: Option<Election>, tasks: &mut Tasks) -> io::Result<Self> {
        let standing = watch::Sender::new(true);
        let candidacy = standing.subscribe();
        let leadership = Self {
            handle: handle.clone(),
            willing: Arc::new(Mutex::new(true)),
            standing: election.is_some().then_some(standing),
            other_renewals: watch::Sender::new(()),
        };
        let Some(election) = election else {
            leadership.hold(Moment::MAX);
            return Ok(leadership);
        };
        let (lapse, lapsed) = oneshot::channel();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let elector = leadership.clone();
        std::thread::Builder::new().name("lease".into()).spawn(move || {
            runtime.block_on(elector.elect(election, candidacy));
            lapse.send(()).ok();
        })?;
        tasks.spawn(async move {
            lapsed.await.ok();
            Stop::LeaseLapsed
        });
        Ok(leadership)
    }

    /// Returns once a term of ours has lapsed.
    async fn elect(&self, mut election: Election, standing: watch::Receiver<bool>) {
        election.guard_in_force = self.handle.is_allocating.clone();
        let has_lapsed = || {
            let _unchanging = self.willing.lock();
            self.is_leader() && !self.is_in_term()
        };
        let lapsing = async {
            while !has_lapsed() {
                sleep(Duration::from_millis(500)).await;
            }
        };
        tokio::select! {
            never = election.run(standing, |event| self.take(event)) => match never {},
            () = lapsing => {}
        }
    }

    fn take(&self, event: LeaseEvent) {
        let handle = &self.handle;
        let willing = self.willing.lock();
        match event {
            LeaseEvent::Failed(error) => {
                return handle.health.set(TOPIC, format!("cannot read or write the Lease: {error}"));
            }
            LeaseEvent::Held(_) if !*willing => {}
            LeaseEvent::Held(until) => self.hold(handle.moment(until)),
            LeaseEvent::Seen { .. } if self.is_leader() => *handle.term.lock() = Moment::ZERO,
            LeaseEvent::Seen { leader, renewed } => {
                handle.leader.send_replace(leader);
                self.other_renewals.send_if_modified(|()| renewed);
            }
        }
        handle.health.clear(TOPIC);
    }

    fn is_leader(&self) -> bool {
        *self.handle.leader.borrow() == Leader::Us
    }

    fn is_in_term(&self) -> bool {
        self.handle.moment(Instant::now()) < *self.handle.term.lock()
    }

    /// A term that has lapsed is not resumed: somebody else may have led meanwhile.
    fn hold(&self, until: Moment) {
        let takes_over = !self.is_leader();
        if takes_over || self.is_in_term() {
            *self.handle.term.lock() = until;
        }
        if takes_over {
            info!("leading");
            self.handle.leader.send_replace(Leader::Us);
        }
    }

    /// Stops deciding, lets writes finish, and hands the Lease over.
    pub async fn resign(&self) {
        let handle = &self.handle;
        {
            let mut willing = self.willing.lock();
            *willing = false;
            *handle.term.lock() = Moment::ZERO;
            if self.is_leader() {
                handle.leader.send_replace(Leader::Nobody);
            }
        }
        timeout(DRAIN, handle.write_slots.acquire_many(handle.max_writes)).await.ok();
        if let Some(standing) = &self.standing {
            let mut leader = handle.leader.subscribe();
            standing.send_replace(false);
            // The election reports who leads once it has let go.
            timeout(3 * DRAIN, leader.changed()).await.ok();
        }
    }

    /// Resigns, and returns false once another leader is seen to be running. If there is none, we are
    /// the last replica: this then takes the Lease back, and returns true.
    pub async fn hand_over_or_take_back(&self) -> bool {
        let Some(standing) = &self.standing else { return true };
        let mut renewals = self.other_renewals.subscribe();
        self.resign().await;
        let taking_back = async {
            sleep(HANDOVER).await;
            *self.willing.lock() = true;
            standing.send_replace(true);
            self.handle.until_leading().await;
        };
        tokio::select! {
            _ = renewals.changed() => false,
            () = taking_back => true,
        }
    }
}

/// Takes over as soon as we lead. With a guard, that has to be in force first.
pub async fn allocate_without_guard(handle: Handle) -> Stop {
    handle.until_leading().await;
    handle.update(|state, _| {
        state.permission.take_over(FenceScope::WithFinalizer);
        state.permission.start_allocating();
    });
    std::future::pending().await
}
