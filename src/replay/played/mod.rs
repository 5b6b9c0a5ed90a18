//! All of a cluster but claimant: the gate's webhook, a scheduler that follows claimant, kubelets, drivers and workload controllers.

mod initial;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use foldhash::HashMap;
use smol_str::format_smolstr;

use super::{
    Mode, SCHEDULER,
    history::{Arrival, PodHistory, Run, RunEnd},
    server::ApiServer,
    usage::Usage,
};
use crate::{
    claims::{Needs, QuotaDemand},
    ledger::Ledger,
    model::{
        Allowance, Claim, DeviceResult, DeviceStatus, DisruptionBudget, DisruptionBudgetKey, Eviction,
        Health, Labels, Moment, Name, Namespace, Object, ObjectKey, OptIn, Phase, Pod, PodKey, Timestamp,
        Workload, WorkloadKey, WorkloadKind, WorkloadShape, Write, after, time_between, whole_seconds,
    },
    reconcile::{Event, Reply, State},
};

/// The workloads that come with their first pod.
pub type Workloads = HashMap<WorkloadKey, Workload>;

/// A pod that has arrived, and is not through yet.
struct LivePod {
    /// Its position among the histories.
    history: usize,
    /// As it was made, if its controller may make another like it.
    original: Option<Box<Pod>>,
    /// How long it has yet to run, if it says.
    left: Option<Duration>,
    is_running: bool,
    ends: Option<(Moment, RunEnd)>,
    /// The budget that its predecessor's eviction was charged to.
    charged: Option<DisruptionBudgetKey>,
}

/// The model API server, with the parts of a cluster that write to it.
pub(super) struct Played {
    pub server: ApiServer,
    pub histories: Vec<PodHistory>,
    /// When a pod last arrived, started or ended.
    pub last_event: Moment,
    usage: Usage,
    mode: Mode,
    start: Timestamp,
    /// By time.
    arrivals: VecDeque<Arrival>,
    workloads: Workloads,
    live: HashMap<PodKey, LivePod>,
    running: usize,
    ends: BTreeSet<(Moment, PodKey)>,
    /// When pods end that ran at the start, and may not be among the live ones yet.
    untracked_ends: BTreeSet<(Moment, PodKey)>,
    /// When pods have run for `--min-run-time`. Nothing else tells the controller of that.
    maturities: VecDeque<Moment>,
    /// How many pods of each workload are not through.
    open: HashMap<WorkloadKey, usize>,
}

impl Played {
    pub fn new(
        ledger: &Ledger,
        mut arrivals: Vec<Arrival>,
        workloads: Workloads,
        start: Timestamp,
        mode: Mode,
    ) -> Self {
        arrivals.sort_by_key(|arrival| arrival.pod.created);
        let versions = ledger.all_pods().map(|pod| pod.version).chain(ledger.claims().map(|it| it.version));
        let mut played = Self {
            server: ApiServer::after(versions.max().unwrap_or_default()),
            histories: Vec::new(),
            last_event: Moment::ZERO,
            usage: if mode == Mode::Forecast { Usage::default() } else { Usage::new(ledger) },
            mode,
            start,
            arrivals: arrivals.into(),
            workloads,
            live: HashMap::default(),
            running: 0,
            ends: BTreeSet::new(),
            untracked_ends: BTreeSet::new(),
            maturities: VecDeque::new(),
            open: HashMap::default(),
        };
        played.take_in_initial(ledger);
        played
    }

    /// How many pods have arrived, and do not run.
    pub fn waiting(&self) -> usize {
        self.live.len() - self.running
    }

    pub fn is_waiting(&self, pod: &PodKey) -> bool {
        self.live.get(pod).is_some_and(|live| !live.is_running)
    }

    /// When the next pod arrives or ends.
    pub fn next_event(&self) -> Option<Moment> {
        let arrival = self.arrivals.front().map(|arrival| time_between(self.start, arrival.pod.created));
        let maturity = self.maturities.front().filter(|_| self.waiting() > 0).copied();
        let ends = self.ends.first().into_iter().chain(self.untracked_ends.first()).map(|(at, _)| *at);
        ends.chain(arrival).chain(maturity).min()
    }

    /// Ends and brings the pods that are due by now.
    pub fn advance(&mut self, state: &mut State, now: Moment) {
        let wall = after(self.start, now);
        self.server.now = wall;
        while self.maturities.pop_front_if(|at| *at <= now).is_some() {
            self.last_event = now;
        }
        while let Some((_, key)) = self.untracked_ends.first().filter(|(at, _)| *at <= now).cloned() {
            self.untracked_ends.pop_first();
            self.load(&ObjectKey::Pod(key), state, now);
            self.catch_up(state, now);
        }
        while let Some((_, key)) = self.ends.first().filter(|(at, _)| *at <= now).cloned() {
            self.ends.pop_first();
            self.end(&key, &state.ledger, now);
            self.catch_up(state, now);
        }
        while let Some(arrival) = self.arrivals.pop_front_if(|arrival| arrival.pod.created <= wall) {
            self.last_event = now;
            self.take_in(arrival, &state.ledger);
            self.catch_up(state, now);
        }
    }

    /// Makes one of the controller's writes, and follows it as a driver or a kubelet would.
    pub fn commit(&mut self, write: &Write, ledger: &Ledger, now: Moment) -> Reply {
        let reply = self.server.commit(write);
        match write {
            _ if !matches!(reply, Reply::Written(Some(_))) => {}
            Write::Allocate { claim, .. } => self.report_devices_ready(claim),
            Write::EndLoan { pod, .. } => self.stop(&pod.key, RunEnd::LoanEnded, now),
            Write::Evict { pod, why, .. } => {
                let budget = ledger.budget_charged_for(pod).ok().flatten();
                budget.into_iter().for_each(|budget| self.change_allowance(budget, -1));
                self.live
                    .entry(pod.key.clone())
                    .and_modify(|live| live.charged = budget.map(|it| it.key.clone()));
                let end = if matches!(why, Eviction::Move { .. }) { RunEnd::Moved } else { RunEnd::Evicted };
                self.stop(&pod.key, end, now);
            }
            Write::UpdatePlaceholder { claim, placeholder } => {
                let known = ledger.nomination(&claim.key).map_or(&[][..], |(_, old)| &old.loans);
                let loans = placeholder.nomination.iter().flat_map(|new| &new.loans);
                self.usage.loans += loans.filter(|loan| !known.contains(loan)).count();
            }
            _ => {}
        }
        reply
    }

    /// Shows the controller every change, and binds and starts the pods that are ready for that.
    pub fn catch_up(&mut self, state: &mut State, now: Moment) {
        while !self.server.log.is_empty() {
            for (_, event) in self.server.take_log() {
                let pod = self.follow(&event, &mut state.ledger);
                state.observe(event, now);
                pod.into_iter().for_each(|pod| self.start_if_ready(&pod, state, now));
            }
        }
    }

    /// Counts a change to a claim. Returns the pod, if the change is to one that has not started.
    fn follow(&mut self, event: &Event, ledger: &mut Ledger) -> Option<PodKey> {
        let (key, new) = match event {
            Event::Deleted(ObjectKey::Claim(key), _) => (key, None),
            Event::Applied(object) => match &**object {
                Object::Claim(claim) => (&claim.key, Some(claim)),
                Object::Pod(pod) => {
                    return (!pod.unbound().is_gated() && !pod.is_done()).then(|| pod.key.clone());
                }
                _ => return None,
            },
            _ => return None,
        };
        let old = ledger.claim(key).cloned();
        if old.as_ref().and_then(|old| old.allocation.as_ref()) != new.and_then(|new| new.allocation.as_ref())
        {
            old.iter().for_each(|old| self.usage.add_claim(old, -1.0, ledger));
            new.into_iter().for_each(|new| self.usage.add_claim(new, 1.0, ledger));
        }
        if old.is_some() != new.is_some() && ledger.limits_claims_in(&key.namespace) {
            let demand = QuotaDemand::of_claim(new.or(old.as_deref())?.spec.as_ref().ok()?);
            if new.is_some() { demand } else { demand.negated() }.charge(&key.namespace, ledger);
        }
        None
    }

    /// Takes a sample of the devices' use.
    pub fn note_usage(&mut self, ledger: &Ledger, now: Moment) {
        self.usage.sample(self.waiting(), ledger, now);
    }

    pub fn finish(self) -> (Vec<PodHistory>, Usage) {
        (self.histories, self.usage)
    }

    /// Has the controller look again once a pod that starts now has run for `--min-run-time`.
    pub fn await_maturity(&mut self, state: &State, now: Moment) {
        let min_run_time = state.settings.min_run_time;
        self.maturities.extend((!min_run_time.is_zero()).then(|| now.saturating_add(min_run_time)));
    }

    fn take_in(&mut self, arrival: Arrival, ledger: &Ledger) {
        self.opt_in(&arrival.pod.key.namespace, ledger);
        workloads_of(&arrival.pod).into_iter().for_each(|key| self.count_as_open(key));
        let pod = self.track(arrival);
        self.server.put_pod(pod);
    }

    fn count_as_open(&mut self, key: WorkloadKey) {
        self.workloads.remove(&key).into_iter().for_each(|it| self.server.log_change(Object::Workload(it)));
        *self.open.entry(key).or_default() += 1;
    }

    /// Begins the pod's history, and returns it as the server admits it.
    fn track(&mut self, Arrival { mut pod, is_replaced }: Arrival) -> Pod {
        if pod.created == Timestamp::default() {
            pod.created = self.start;
        }
        let makes_more = is_replaced && (self.mode != Mode::Forecast || pod.scheduling().is_movable);
        let live = LivePod {
            history: self.histories.len(),
            original: makes_more.then(|| Box::new(pod.clone())),
            left: Arrival::duration_of(&pod).ok().flatten().filter(|_| self.mode != Mode::Forecast),
            is_running: false,
            ends: None,
            charged: None,
        };
        self.live.insert(pod.key.clone(), live);
        self.histories.push(PodHistory {
            key: pod.key.clone(),
            created: pod.created,
            group: pod.group_key(),
            runs: Vec::new(),
        });
        admitted(pod)
    }

    /// Every namespace is in the mode `place`.
    fn opt_in(&mut self, name: &Name, ledger: &Ledger) {
        if !ledger.has_opted_in(name, OptIn::Place) {
            let (key, value) = OptIn::Place.label();
            let known = ledger.namespace_labels(name).cloned().unwrap_or_default();
            let labels = known.with(&Labels::from_iter([(key.into(), value.into())]));
            self.server.log_change(Object::Namespace(Namespace::new(name.clone(), labels)));
        }
    }

    fn report_devices_ready(&mut self, claim: &Claim) {
        let Some(stored) = self.server.claims.get(&claim.key) else { return };
        let ready = |result: &DeviceResult| DeviceStatus {
            device: result.device_id(),
            share_id: result.share_id.clone(),
            true_conditions: result.binding_conditions.clone(),
        };
        let results = stored.allocation.iter().flat_map(|allocation| allocation.results());
        let device_status: Vec<_> =
            results.filter(|it| !it.binding_conditions.is_empty()).map(ready).collect();
        if !device_status.is_empty() {
            self.server.put_claim(Claim { device_status, ..stored.clone() });
        }
    }

    fn change_allowance(&mut self, budget: &DisruptionBudget, change: i32) {
        if let Allowance::Stated(allowed) = budget.allowance {
            let allowance = Allowance::Stated(allowed.saturating_add_signed(change));
            self.server
                .log_change(Object::DisruptionBudget(DisruptionBudget { allowance, ..budget.clone() }));
        }
    }

    fn start_if_ready(&mut self, key: &PodKey, state: &State, now: Moment) {
        let ledger = &state.ledger;
        let Some(pod) = ledger.any_pod(key).filter(|_| self.is_waiting(key)) else { return };
        let unbound = pod.unbound();
        let chosen = ledger.placement_of(pod).map(|placed| &placed.node).or(unbound.nominated.as_ref());
        let Some(node) = pod.node.as_ref().or(chosen) else { return };
        let needs = Needs::of(ledger, pod);
        let mut started = Pod { node: Some(node.clone()), unbound: None, ..Pod::clone(pod) };
        if !needs.are_reserved() && !pod.has_started() {
            return pod.node.is_none().then(|| self.server.put_pod(started)).map_or((), drop);
        }
        let wall = after(self.start, now);
        let since = *started.started_at.get_or_insert(whole_seconds(wall));
        let results = needs.claims().flat_map(|claim| &claim.allocation).flat_map(|it| it.results());
        let run = Run {
            node: node.clone(),
            devices: results.map(DeviceResult::device_id).collect(),
            plugin_devices: self.usage.add_pod(&started, 1.0, ledger),
            started: pod.started_at.unwrap_or(wall),
            ended: None,
        };
        let Some(live) = self.live.get_mut(key) else { return };
        let deadline = match self.mode {
            Mode::Forecast => ledger.end_of(&started, wall).map(|end| end.expected),
            Mode::History { .. } => {
                let own = pod.scheduling().run_time.until_stopped().map(|limit| after(since, limit));
                own.into_iter().chain(ledger.end_of(&started, wall).map(|end| end.expected)).min()
            }
        };
        let end = match (pod.leaves_by, live.left) {
            (Some(due), _) => Some((due, RunEnd::Deleted)),
            (None, Some(left)) => Some((after(run.started, left), RunEnd::Succeeded)),
            (None, None) => deadline.map(|at| (at, RunEnd::DeadlineExceeded)),
        };
        live.is_running = true;
        live.ends = end.map(|(at, end)| (time_between(self.start, at).max(now), end));
        self.ends.extend(live.ends.map(|(at, _)| (at, key.clone())));
        self.histories[live.history].runs.push(run);
        self.running += 1;
        self.last_event = now;
        if let Some(budget) = live.charged.take().and_then(|key| ledger.disruption_budget(&key)) {
            self.change_allowance(budget, 1);
        }
        self.await_maturity(state, now);
        if !pod.has_started() || pod.started_at.is_none() {
            self.server.put_pod(Pod { phase: Phase::Running, health: Health::Ready, ..started });
        }
    }

    /// A pod that is deleted runs through its grace period, unless it is through before.
    fn stop(&mut self, key: &PodKey, end: RunEnd, now: Moment) {
        let leaves_by = self.server.pods.get(key).and_then(|pod| pod.leaves_by);
        let Some((live, due)) = self.live.get_mut(key).zip(leaves_by) else { return };
        let due = time_between(self.start, due).max(now);
        if live.ends.is_none_or(|(at, _)| due < at) {
            live.ends
                .replace((due, end))
                .into_iter()
                .for_each(|(at, _)| _ = self.ends.remove(&(at, key.clone())));
            self.ends.insert((due, key.clone()));
        }
    }

    fn end(&mut self, key: &PodKey, ledger: &Ledger, now: Moment) {
        let Some((mut live, pod)) = self.live.remove(key).zip(self.server.pods.get(key).cloned()) else {
            return;
        };
        let end = live.ends.take().map_or(RunEnd::Succeeded, |(_, end)| end);
        let wall = after(self.start, now);
        self.last_event = now;
        if let Some(run) = self.histories[live.history].runs.last_mut().filter(|_| live.is_running) {
            run.ended = Some((wall, end));
            if let Mode::History { restart_cost } = self.mode {
                let done = time_between(run.started, wall);
                live.left = live.left.map(|left| left.saturating_sub(done).saturating_add(restart_cost));
            }
            self.running -= 1;
            self.usage.add_pod(&pod, -1.0, ledger);
        }
        let is_replaced = end.is_interruption() && live.original.is_some();
        self.collect(&pod, is_replaced, ledger);
        match &live.original {
            Some(original) if is_replaced => {
                let replacement = self.made_again(original, key.name.clone(), wall);
                self.server.put_pod(admitted(replacement));
                self.live.insert(key.clone(), LivePod { is_running: false, ..live });
            }
            original => self.count_as_through(&pod, original.as_deref(), ledger, wall),
        }
    }

    /// Removes the pod and its claims. A group is to keep no place for a member that nobody replaces, so that one succeeds first.
    fn collect(&mut self, pod: &Pod, is_replaced: bool, ledger: &Ledger) {
        let mut gone = vec![pod.key.clone()];
        if let Some(group) = pod.group_key().filter(|_| !is_replaced) {
            self.server.put_pod(Pod { phase: Phase::Finished, succeeded: true, ..pod.clone() });
            let others = || ledger.members_of(&group).filter(|other| other.key != pod.key);
            let is_counted_by_job =
                pod.workloads().any(|key| key.kind == WorkloadKind::Job && ledger.workload(&key).is_some());
            if others().all(|other| other.is_done()) {
                gone.extend(others().map(|other| other.key.clone()));
            } else if !is_counted_by_job {
                gone.clear();
            }
        }
        gone.iter().for_each(|key| self.server.delete_pod(key));
        let is_its_alone = |claim: &&Arc<Claim>| {
            claim.is_owned_by(pod) && claim.reserved_for.iter().all(|it| it.uid == pod.uid)
        };
        for claim in ledger.claims_of(&pod.key).filter(is_its_alone) {
            self.server.put_claim(Claim { deleting: true, finalizers: Vec::new(), ..Claim::clone(claim) });
        }
    }

    /// A Job counts the pod, and makes its next if it has more completions. A workload goes with its last pod.
    fn count_as_through(&mut self, pod: &Pod, original: Option<&Pod>, ledger: &Ledger, now: Timestamp) {
        let mut next = None;
        for key in workloads_of(pod) {
            let open = self.open.remove(&key).unwrap_or_default().saturating_sub(1);
            let mut workload = ledger.workload(&key).map(|workload| Workload::clone(workload));
            if let Some(WorkloadShape::Job(job)) = workload.as_mut().map(|workload| &mut workload.shape) {
                job.ended += 1;
                let number = job.ended + open;
                let is_due = self.mode != Mode::Forecast
                    && job.completions.is_some_and(|completions| number < completions);
                next = original
                    .filter(|_| is_due)
                    .map(|original| self.next_of_job(original, &key.name, number, ledger, now));
            }
            self.open.extend((open > 0).then(|| (key.clone(), open)));
            match workload {
                Some(workload) if open > 0 || next.is_some() => {
                    self.server.log_change(Object::Workload(workload))
                }
                Some(_) => self.server.log_deletion(ObjectKey::Workload(key)),
                None => {}
            }
        }
        next.into_iter().for_each(|pod| self.take_in(Arrival { pod, is_replaced: true }, ledger));
    }

    fn next_of_job(&self, original: &Pod, job: &Name, number: usize, ledger: &Ledger, now: Timestamp) -> Pod {
        let is_free = |name: &Name| {
            ledger.any_pod(&PodKey::new(original.key.namespace.clone(), name.clone())).is_none()
        };
        let name =
            (number..).map(|number| format_smolstr!("{job}-{number}")).find(is_free).unwrap_or_default();
        let mut pod = self.made_again(original, name, now);
        if let Some(scheduling) = pod.scheduling.as_mut().filter(|scheduling| scheduling.index.is_some()) {
            Arc::make_mut(scheduling).index = number.try_into().ok();
        }
        pod
    }

    fn made_again(&self, original: &Pod, name: Name, now: Timestamp) -> Pod {
        Pod {
            key: PodKey::new(original.key.namespace.clone(), name),
            uid: self.server.new_uid(),
            created: whole_seconds(now),
            node: original.node.clone().filter(|_| original.scheduled.is_none() && !original.has_started()),
            grace_seconds: original.scheduling().run_time.grace_seconds,
            never_preempts: original.never_preempts,
            is_node_bound: original.is_node_bound,
            ..original.clone().made_again()
        }
    }
}

fn workloads_of(pod: &Pod) -> BTreeSet<WorkloadKey> {
    pod.workloads().chain(pod.labelled_workloads()).collect()
}

/// Gates a pod that has no node yet, whatever its namespace and needs.
fn admitted(mut pod: Pod) -> Pod {
    let is_open = pod.node.is_none() && pod.unbound().placed.is_none() && pod.unbound().deferred_to.is_none();
    if is_open {
        // The replay's scheduler makes no claims for extended resources, so claimant is to.
        let scheduler = Name::new_static(if pod.containers.is_empty() { SCHEDULER } else { "replay" });
        let unbound = pod.unbound.get_or_insert_default();
        unbound.scheduler = scheduler;
        unbound.has_our_gate = true;
        pod.unschedulable = false;
        pod.bind_token = None;
    }
    pod
}
