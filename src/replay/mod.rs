//! Runs the controller through time without a cluster: the real [`State`], on a virtual clock, over a model API server.
//!
//! ```text
//! arrivals, ends ──> played ──> server ──events──> State ──writes──┐
//!                      │           ^───────────────────────────────┘
//!                      └──> history, usage
//! ```
//!
//! Every write lands at once, and so does all that schedulers, kubelets and workload controllers do in answer. The clock then
//! jumps to the next thing that is due.

mod history;
mod played;
mod server;
mod usage;
mod written;

use std::time::Duration;

pub use history::{Arrival, DurationError, PodHistory, Run, RunEnd};
pub use played::Workloads;
pub use server::ApiServer;
pub use usage::{DeviceUse, Sample, Usage};

use self::played::Played;
use crate::{
    allocator::Budget,
    fragmentation::Learner,
    ledger::Ledger,
    model::{Moment, PodKey, Timestamp, after},
    reconcile::{Action, Clock, Reply, Settings, State},
    selector::Selectors,
};

/// The only scheduler of a replay that the controller takes to know DRA.
pub const SCHEDULER: &str = "default-scheduler";
/// While nothing happens, rechecks come after this part of the time for which that has been so.
const RECHECK_DIVISOR: u32 = 4;
/// Once nothing is left to arrive or to end, pods that wait get this long beside the controller's own timeouts.
const LAST_CHANCE: Duration = Duration::from_secs(600);

/// What a replay starts from.
pub struct Setup {
    /// The cluster at the start. The pods in it have arrived.
    pub ledger: Ledger,
    pub arrivals: Vec<Arrival>,
    pub workloads: Workloads,
    pub settings: Settings,
    pub start: Timestamp,
    pub mode: Mode,
    /// The replay is cut short after so many turns of the controller.
    pub max_turns: u64,
}

/// What pods do once they run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Each runs for its duration, and workloads make further pods. A replacement takes so much longer than was left.
    History { restart_cost: Duration },
    /// Each runs to its limit, and nothing new comes.
    Forecast,
}

/// A replay under way.
pub struct Replay {
    state: State,
    played: Played,
    selectors: Selectors,
    learner: Option<Learner>,
    start: Timestamp,
    now: Moment,
    last_write: Moment,
    turns: u64,
    max_turns: u64,
}

impl Replay {
    /// Has the controller take over, and deal with all that is there at the start.
    pub fn new(setup: Setup) -> Self {
        let Setup { ledger, arrivals, workloads, settings, start, mode, max_turns } = setup;
        let learner = settings.config.uses_mix().then(Learner::default);
        let mut played = Played::new(&ledger, arrivals, workloads, start, mode);
        let now = Moment::ZERO;
        let mut state = State::new(settings);
        // This would wake every pod of the ledger.
        state.claim_creation.set_names_fixed(true);
        state.propagate(now);
        state.ledger = ledger;
        played.await_maturity(&state, now);
        played.catch_up(&mut state, now);
        state.lead_unopposed(|pod| played.needs_turn(pod), now);
        let mut replay = Self {
            state,
            played,
            selectors: Selectors::default(),
            learner,
            start,
            now,
            last_write: now,
            turns: 0,
            max_turns,
        };
        replay.work_off();
        replay
    }

    /// Goes on to the next moment at which anything is due. False once there is none.
    pub fn step(&mut self) -> bool {
        let Some(next) = self.next_moment() else { return false };
        self.now = next.max(self.now);
        self.state.tick(self.now);
        self.work_off();
        true
    }

    fn next_moment(&self) -> Option<Moment> {
        let Self { state, played, now, .. } = self;
        let external = played.next_event();
        let idle = now.saturating_sub(self.last_write.max(played.last_event));
        let recheck = state.backlog.next_recheck().map(|at| at.max(*now + idle / RECHECK_DIVISOR));
        let next = [external, state.backlog.next_deadline(), recheck].into_iter().flatten().min()?;
        let may_yet_start = played.waiting() > 0 && next <= played.last_event.saturating_add(self.patience());
        (!self.is_cut_short() && (external.is_some() || may_yet_start)).then_some(next)
    }

    /// The longest that the controller may wait before it starts a pod, though nothing changes.
    fn patience(&self) -> Duration {
        let settings = &self.state.settings;
        let saving = settings.saving.into_iter().flat_map(|saving| [saving.after, saving.timeout]);
        let repair = settings.placing.iter().map(|placing| placing.repair_timeout);
        saving.chain(repair).fold(LAST_CHANCE, Duration::saturating_add)
    }

    /// Gives the controller turns until it has nothing left to do at this moment.
    fn work_off(&mut self) {
        let now = self.now;
        self.played.advance(&mut self.state, now);
        while self.state.has_work(now) && !self.is_cut_short() {
            self.turns += 1;
            self.refresh_mix();
            let clock = Clock { now, wall: self.now(), entropy: u128::from(self.turns) << 32 };
            let Some(turn) = self.state.begin(clock) else { continue };
            let actions = self.state.commit(turn.plan(&self.selectors, Budget::FULL), now);
            self.carry_out(actions);
        }
        self.played.note_usage(&self.state.ledger, now);
    }

    fn refresh_mix(&mut self) {
        let ledger = &self.state.ledger;
        if let Some(learner) = self.learner.as_mut().filter(|learner| learner.is_due(ledger.demand_changes()))
        {
            learner.learn(ledger.pods(), ledger, ledger.demand_changes());
            self.state.mix = Some(learner.mix().clone());
        }
    }

    fn carry_out(&mut self, actions: Vec<Action>) {
        for key in
            actions.iter().flat_map(|action| action.reads().into_iter().chain([action.write.target().0]))
        {
            self.played.load(&key, &self.state, self.now);
        }
        let mut has_failed = false;
        for action in actions {
            let live: Vec<_> = action.reads().iter().filter_map(|key| self.played.server.get(key)).collect();
            let write = action.confirmed(&live).filter(|_| !has_failed);
            let reply = write
                .map_or(Reply::Skipped, |write| self.played.commit(&write, &self.state.ledger, self.now));
            has_failed = !matches!(reply, Reply::Written(_));
            self.state.settle(&action.write, &reply, self.now);
            self.last_write = self.now;
        }
        self.played.catch_up(&mut self.state, self.now);
    }

    /// The time on the virtual clock.
    pub fn now(&self) -> Timestamp {
        after(self.start, self.now)
    }

    /// Whether it has run out of turns.
    pub fn is_cut_short(&self) -> bool {
        self.turns >= self.max_turns
    }

    /// The cluster as it is by now.
    pub fn ledger(&self) -> &Ledger {
        &self.state.ledger
    }

    /// Every pod that has arrived, in the order of that.
    pub fn pods(&self) -> &[PodHistory] {
        &self.played.histories
    }

    /// How many of them wait.
    pub fn waiting(&self) -> usize {
        self.played.waiting()
    }

    /// Whether this pod is one of those.
    pub fn is_waiting(&self, pod: &PodKey) -> bool {
        self.played.is_waiting(pod)
    }

    /// Ends the replay, and gives what became of the pods and the devices.
    pub fn finish(self) -> (Vec<PodHistory>, Usage) {
        self.played.finish()
    }
}
