//! One seeded run: users, a network that loses and delays, and whatever befalls the replicas.

use std::{collections::VecDeque, time::Duration};

use claimant::{
    model::{Claim, ClaimKey, Kind, Moment, Phase, Pod, Timestamp, Write},
    reconcile::{Action, Admission, FenceScope, Reply},
    selector::Selectors,
};
use fastrand::Rng;

use crate::{
    blind::Binding,
    disruptions::Disruptions,
    evictions::Sight,
    groups::{moves, take_downs},
    hardware::{self, NODES},
    replica::Replica,
    server::Server,
    setup::{Flags, Sabotage, Setup},
    verdict::{Safety, check_settled},
};

/// Spells of faults, each followed by a calm in which everything must come right.
const STORMS: usize = 4;
const STEPS: usize = 1000;
const TERM: Duration = Duration::from_secs(13);
/// The API server gives up on a request after this long.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
pub const SHARED_CLAIMS: [&str; 2] = ["shared-0", "shared-1"];

/// A request on its way, with the actions that follow it.
struct Call {
    action: Action,
    rest: VecDeque<Action>,
    /// The replica that still waits for the reply.
    caller: Option<usize>,
    stage: Stage,
    sent: Moment,
}

enum Stage {
    Sent,
    /// Its premise has been read, and it has passed admission.
    Admitted(Write),
    Answered(Reply),
}

pub struct World<'a> {
    pub seed: u64,
    pub rng: Rng,
    pub setup: Setup,
    selectors: &'a Selectors,
    pub server: Server,
    /// The first one leads. The other stands by, or has lost the lease without knowing.
    pub replicas: [Replica; 2],
    started: usize,
    calls: Vec<Call>,
    /// Those of the blind scheduler that are on their way.
    pub bindings: Vec<Binding>,
    pub safety: Safety,
    pub disruptions: Disruptions,
    /// A trial says what users and drivers do, and no eviction is refused or stuck at random.
    pub is_scripted: bool,
    pub now: Moment,
}

pub fn is_foreign(pod: &Pod) -> bool {
    pod.key.name.starts_with("foreign")
}

impl<'a> World<'a> {
    pub fn new(seed: u64, setup: Setup, selectors: &'a Selectors) -> Self {
        let mut server = Server::new(&NODES[..if setup.placing { 3 } else { 2 }]);
        let now = Moment::ZERO;
        for name in SHARED_CLAIMS {
            let uid = server.new_uid();
            server.put_claim(Claim { uid, ..Claim::new(ClaimKey::new("ns", name), hardware::spec("gpu")) });
        }
        let replicas = [Replica::new(0, setup, now), Replica::new(1, setup, now)];
        let mut world = Self {
            rng: Rng::with_seed(seed),
            setup,
            selectors,
            server,
            replicas,
            started: 2,
            calls: Vec::new(),
            bindings: Vec::new(),
            safety: Safety::default(),
            disruptions: Disruptions::default(),
            is_scripted: false,
            seed,
            now,
        };
        world.take_over();
        world
    }

    pub fn run(mut self) -> Result<(), String> {
        if self.setup.flags.is_some() {
            return self.run_with_flags();
        }
        // With placing on, each step is two.
        for _ in 0..if self.setup.placing { STORMS / 2 } else { STORMS } {
            if self.setup.placing {
                self.label_namespace();
            }
            self.storm(STEPS)?;
            self.settle_down()?;
            self.check_a_bind_call()?;
            for _ in 0..3 {
                self.check_priorities()?;
            }
            self.settle_down()?;
        }
        self.finish_all()
    }

    /// Savers take turns for ever, so all is quiet only once that flag is off or every pod has ended.
    fn run_with_flags(mut self) -> Result<(), String> {
        self.crowd();
        // Without a calm now and then, the writes would fall too far behind for a plan to get anywhere.
        for _ in 0..12 {
            self.calm(4)?;
            (0..3).for_each(|_| self.use_cluster());
            self.storm(STEPS / 10)?;
        }
        match self.seed % 3 {
            0 => self.restart_with(Flags::NEITHER),
            1 => {
                self.check_placeholders_have_pods()?;
                self.restart_with(Flags::PREEMPTION);
            }
            _ => return self.finish_all(),
        }
        self.settle_down()
    }

    fn finish_all(mut self) -> Result<(), String> {
        for pod in self.server.pods.clone().into_values() {
            self.server.put_pod(Pod { phase: Phase::Finished, ..pod });
        }
        self.settle_down()
    }

    pub fn storm(&mut self, steps: usize) -> Result<(), String> {
        for _ in 0..steps {
            let version = self.server.log.len();
            self.step();
            self.check_since(version)?;
            if self.setup.placing {
                let version = self.server.log.len();
                self.placing_step()?;
                if self.setup.flags.is_some() {
                    self.disrupt();
                }
                self.check_since(version)?;
            }
        }
        Ok(())
    }

    /// Some seconds without faults.
    pub fn calm(&mut self, seconds: u64) -> Result<(), String> {
        self.pass(Duration::from_secs(seconds));
        self.fence(0);
        self.collect_garbage();
        self.end_grace_periods();
        self.drain()?;
        self.check_since(self.server.log.len())
    }

    fn check_since(&mut self, version: usize) -> Result<(), String> {
        if self.server.log.len() != version {
            self.safety.check(&self.server)?;
        }
        self.end_victim_calls();
        self.disruptions.wrong.take().map_or(Ok(()), Err)?;
        self.check_bind_results().map(drop)
    }

    fn step(&mut self) {
        let who = usize::from(self.rng.u8(..8) == 0);
        let now = self.now;
        // The model server has no PodGroups, so there is nothing to list again.
        let kinds = Vec::from_iter(self.setup.kinds().filter(|kind| *kind != Kind::PodGroup));
        let kind = self.rng.choice(kinds).unwrap();
        match self.rng.u32(..2000) {
            0..380 => self.decide(who, true),
            380..400 => self.finish_slow_search(who),
            400..1200 => self.advance_call(true),
            1200..1450 => _ = self.replicas[who].watch(Kind::Claim, &self.server, now),
            1450..1650 => _ = self.replicas[who].watch(Kind::Pod, &self.server, now),
            1650..1750 => self
                .setup
                .kinds()
                .skip(2)
                .for_each(|kind| _ = self.replicas[who].watch(kind, &self.server, now)),
            1750..1830 => {
                let time = Duration::from_millis(self.rng.u64(..1500));
                self.pass(time);
            }
            1830..1900 | 1920..1935 | 1981..1985 if self.is_scripted => {}
            1830..1900 => self.use_cluster(),
            1900..1920 => self.fence(who),
            1920..1935 => self.ask_to_bind(),
            1935..1975 if self.setup.rival => self.allocate_as_rival(),
            1975..1981 => self.touch_claim(),
            1981..1985 => self.change_hardware(),
            1985..1997 => self.replicas[who].relist(kind, now),
            1997 => self.crash(),
            1998 => self.change_leader(),
            _ => {}
        }
    }

    /// What else happens where claimant places pods. That takes more writes, so the leader gets further steps.
    fn placing_step(&mut self) -> Result<(), String> {
        match self.rng.u32(..1000) {
            0..200 => self.decide(0, true),
            200..500 => self.advance_call(true),
            500..600 => _ = self.replicas[0].watch(Kind::Claim, &self.server, self.now),
            600..750 => _ = self.replicas[0].watch(Kind::Pod, &self.server, self.now),
            750..850 => return self.advance_binding(),
            850..875 => self.schedule_blindly(),
            _ if self.is_scripted => {}
            875..883 => self.run_job(),
            883..890 => self.start_pod(),
            890..894 => self.lift_other_gate(),
            894 => self.label_namespace(),
            895..900 => self.tamper(),
            _ => {}
        }
        Ok(())
    }

    /// No more faults: everything is delivered, until some minutes bring no change.
    pub fn settle_down(&mut self) -> Result<(), String> {
        let mut quiet = 0;
        for round in 0..200 {
            let version = self.server.log.len();
            self.clear_obstacles();
            self.calm(0)?;
            if quiet < NODES.len() {
                self.schedule_all(round)?;
            }
            quiet = if self.server.log.len() == version { quiet + 1 } else { 0 };
            if quiet == 30 {
                let ledger = &self.replicas[0].state.ledger;
                if ledger.holds().next().is_some() || ledger.earmarked_claims().next().is_some() {
                    return Err("a hold or an earmark is still open".into());
                }
                // The leader goes on with a placement whose annotation the tenant has removed.
                let is_placed = |pod: &Pod| {
                    pod.unbound().placed.is_some()
                        || self.safety.placements.is_still_placed(&self.server, pod)
                };
                let is_load = |pod: &&Pod| !is_placed(pod) && ledger.binding(&pod.key).is_some();
                if let Some(pod) = self.server.pods.values().find(is_load) {
                    return Err(format!("{} still counts on a node that it is not placed on", pod.key));
                }
                if !self.replicas[0].open_calls.is_empty() || !self.replicas[0].victim_calls.is_empty() {
                    return Err("a bind call never ends".into());
                }
                return check_settled(&self.server, &self.safety, is_foreign);
            }
            self.pass(Duration::from_secs(5));
        }
        Err("the writes never stop".into())
    }

    pub fn drain(&mut self) -> Result<(), String> {
        for _ in 0..20_000 {
            self.catch_up();
            let leader = &self.replicas[0];
            if leader.can_decide(self.now) {
                self.decide(0, false);
            } else if leader.has_slow_search() {
                self.finish_slow_search(0);
            } else if self.calls.is_empty() {
                return Ok(());
            } else {
                self.advance_call(false);
                self.safety.check(&self.server)?;
            }
        }
        Err("the controller spins".into())
    }

    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        let now = self.now;
        self.server.now = Timestamp::UNIX_EPOCH + now;
        self.replicas[0].state.permission.lead_until(now + TERM, now);
        self.replicas.iter_mut().for_each(|replica| replica.state.tick(now));
        self.calls.retain(|call| call.caller.is_some() || now < call.sent + REQUEST_TIMEOUT);
    }

    fn take_over(&mut self) {
        self.replicas[0].state.permission.lead_until(self.now + TERM, self.now);
        self.replicas[0].state.permission.take_over(FenceScope::WithFinalizer);
        self.replicas[0].state.permission.start_allocating();
    }

    fn restart(&mut self, who: usize) {
        self.replicas[who] = Replica::new(self.started, self.setup, self.now);
        if self.setup.sabotage == Some(Sabotage::ForgetNominations) {
            self.delete_placeholders();
        }
        self.started += 1;
    }

    pub fn restart_with(&mut self, flags: Flags) {
        self.setup.flags = Some(flags);
        self.restart(1);
        self.crash();
    }

    /// What the process had sent stays on its way.
    pub fn crash(&mut self) {
        self.restart(0);
        self.take_over();
    }

    /// The leader is paused past its lease, and then goes on.
    pub fn change_leader(&mut self) {
        self.now += TERM;
        self.replicas.swap(0, 1);
        // A replica whose lease has lapsed exits, and so never leads again.
        if self.started > 2 || self.rng.bool() {
            self.restart(0);
        }
        self.started += 1;
        self.take_over();
    }

    /// Breaks each of the leader's watches, so that it learns of what has happened only from a list.
    pub fn relist_all(&mut self) {
        self.setup.kinds().for_each(|kind| self.replicas[0].relist(kind, self.now));
    }

    /// Has the leader's watches show all that has happened.
    pub fn catch_up(&mut self) {
        while self.setup.kinds().any(|kind| self.replicas[0].watch(kind, &self.server, self.now)) {}
    }

    pub fn decide(&mut self, who: usize, faulty: bool) {
        let is_slow = faulty && self.rng.u8(..8) == 0;
        let decided = self.replicas[who].decide(self.selectors, is_slow, self.now, self.rng.u128(..));
        self.carry_out(who, decided);
    }

    fn finish_slow_search(&mut self, who: usize) {
        let decided = self.replicas[who].finish_slow_search(self.selectors, self.now);
        self.carry_out(who, decided);
    }

    fn carry_out(&mut self, who: usize, decided: Option<(Vec<Action>, Sight)>) {
        let Some((actions, sight)) = decided else { return };
        let sent = &self.disruptions.sent;
        let judged = sight.judge(&actions, &self.server, sent).and(take_downs::judge(
            &sight,
            &actions,
            &self.server,
            sent,
        ));
        if let Err(wrong) = judged.and(moves::judge(&sight, &actions, &self.server)) {
            self.disruptions.wrong.get_or_insert(wrong);
        }
        self.send(actions.into(), Some(self.replicas[who].id));
    }

    fn fence(&mut self, who: usize) {
        let state = &mut self.replicas[who].state;
        let mut due = state.fences().due(self.now);
        due.retain(|claim| {
            self.setup.sabotage != Some(Sabotage::NoFences) || state.ledger.hold(&claim.key).is_none()
        });
        due.into_iter().for_each(|claim| self.send([Write::Fence(claim).into()].into(), None));
    }

    pub fn send(&mut self, mut rest: VecDeque<Action>, caller: Option<usize>) {
        if let Some(action) = rest.pop_front() {
            if let Write::Evict { pod, dry_run: false, .. } = &action.write {
                self.disruptions.sent.insert(pod.uid.clone());
            }
            self.calls.push(Call { action, rest, caller, stage: Stage::Sent, sent: self.now });
        }
    }

    fn advance_call(&mut self, faulty: bool) {
        let Some(index) = self.rng.choice(0..self.calls.len()) else { return };
        // Nobody is waiting for an abandoned request, and it is in no hurry.
        if faulty && self.calls[index].caller.is_none() && self.rng.u8(..4) > 0 {
            return;
        }
        let mut call = self.calls.swap_remove(index);
        call.stage = match (call.stage, if faulty { self.rng.u8(..40) } else { u8::MAX }) {
            (Stage::Answered(reply), 3..) => return self.reply(&call.action, call.rest, call.caller, reply),
            (Stage::Sent | Stage::Admitted(_), 0)
                if !(self.is_scripted
                    && matches!(call.action.write, Write::Evict { .. } | Write::Untrack(_))) =>
            {
                Stage::Answered(Reply::Refused("denied by a webhook".into()))
            }
            (stage, fault @ 0..3) => {
                self.reply(
                    &call.action,
                    std::mem::take(&mut call.rest),
                    call.caller.take(),
                    Reply::Unknown("timeout".into()),
                );
                if fault == 1 {
                    return;
                }
                stage
            }
            (Stage::Sent, _) => self.admit(&call.action, faulty),
            (Stage::Admitted(write), _) if self.overtake(&write) => Stage::Admitted(write),
            (Stage::Admitted(Write::Bind { .. }), _)
                if self.setup.sabotage == Some(Sabotage::LoseBindings) =>
            {
                Stage::Answered(Reply::Written(None))
            }
            (Stage::Admitted(Write::EndLoan { dry_run: false, .. }), _)
                if self.setup.sabotage == Some(Sabotage::RefuseDeletions) =>
            {
                Stage::Answered(Reply::Refused("lost".into()))
            }
            (Stage::Admitted(Write::Unreserve { claim, consumer }), _)
                if self.setup.sabotage == Some(Sabotage::DeallocateAtOnce) =>
            {
                Stage::Answered(self.server.commit(&Write::Release { claim, leaving: vec![consumer] }))
            }
            (Stage::Admitted(Write::Evict { pod, dry_run, .. }), _) => {
                Stage::Answered(self.evict(&pod, dry_run))
            }
            (Stage::Admitted(write), _) => Stage::Answered(self.server.commit(&write)),
        };
        self.calls.push(call);
    }

    fn admit(&mut self, action: &Action, faulty: bool) -> Stage {
        let live: Vec<_> = action.reads().iter().filter_map(|key| self.server.get(key)).collect();
        let Some(write) = action.confirmed(&live) else { return Stage::Answered(Reply::Skipped) };
        if !self.server.precondition_holds(&write) {
            return Stage::Answered(Reply::Conflict);
        }
        if let Some((claim, allocation)) = write.allocation().filter(|_| self.setup.guarded) {
            let reviewer = &mut self.replicas[usize::from(faulty && self.rng.u8(..8) == 0)];
            if reviewer.state.reviewer().review(claim, allocation, false, self.now) != Admission::Admit {
                return Stage::Answered(Reply::Refused("denied by the guard".into()));
            }
        }
        Stage::Admitted(write)
    }

    fn reply(&mut self, action: &Action, rest: VecDeque<Action>, caller: Option<usize>, reply: Reply) {
        let Some(replica) = self.replicas.iter_mut().find(|replica| Some(replica.id) == caller) else {
            return;
        };
        let written = matches!(reply, Reply::Written(_));
        if let Write::Evict { pod, dry_run: false, .. } = &action.write
            && written
            && !self.disruptions.confirmed.insert((replica.id, pod.uid.clone()))
        {
            self.disruptions.wrong.get_or_insert(format!("{} is evicted, and counted, twice", pod.key));
        }
        let reply = match (&action.write, self.setup.sabotage, &reply) {
            (Write::Allocate { .. }, Some(Sabotage::RetireOnReply), Reply::Written(_))
            | (Write::Allocate { .. }, Some(Sabotage::RetireOnTimeout), Reply::Unknown(_)) => Reply::Skipped,
            _ => reply,
        };
        replica.state.settle(&action.write, &reply, self.now);
        if written && replica.state.permission.leads(self.now) {
            return self.send(rest, caller);
        }
        rest.iter().for_each(|action| replica.state.settle(&action.write, &Reply::Skipped, self.now));
    }
}
