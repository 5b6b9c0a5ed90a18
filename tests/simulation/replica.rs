//! One claimant process: the real state, with watches that lag as far as the seed likes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use claimant::{
    allocator::{Budget, Placement},
    model::{
        Allowance, DeviceResult, JobTracking, Kind, Maker, Moment, NUMA_NODE, NodeName, Object, ObjectKey,
        Timestamp, WorkloadKind,
    },
    reconcile::{
        Action, AttemptId, BindRequest, BindResult, Clock, Creation, Decision, Event, PlacingSettings,
        RoundRobin, SavingSettings, Settings, State, Turn, VictimCall,
    },
    scheduler::Config,
    selector::Selectors,
};

use crate::{
    evictions::Sight,
    groups::KNOWS_DRA,
    server::Server,
    setup::{Sabotage, Setup},
};

pub const PLACEMENT_TIMEOUT: Duration = Duration::from_secs(15);

pub const REPAIR_TIMEOUT: Duration = Duration::from_secs(60);

enum Watch {
    /// A list has been asked for.
    Asked,
    /// The server has answered, at this position of its log. Pods are taken in one at a time, so these
    /// are the objects that are left, and the keys of all.
    Answered(Vec<Object>, BTreeSet<ObjectKey>, usize),
    Following(usize),
}

pub struct Replica {
    pub id: usize,
    pub state: State,
    watches: BTreeMap<Kind, Watch>,
    /// Planned from an earlier snapshot, and not yet committed.
    planned: Option<(Decision, Sight)>,
    slow_searches: RoundRobin<(Turn, Sight)>,
    /// The budget and the nodes with a tainted GPU, as the watches last had them, before any sabotage.
    allowance: u32,
    tainted: BTreeSet<NodeName>,
    /// Bind calls that wait for their victims, each with its deadline.
    pub victim_calls: Vec<(VictimCall, Moment)>,
    pub open_calls: BTreeMap<AttemptId, Vec<BindRequest>>,
    pub ended_calls: BTreeSet<AttemptId>,
    sabotage: Option<Sabotage>,
}

impl Replica {
    pub fn new(id: usize, setup: Setup, now: Moment) -> Self {
        let settings = Settings {
            placement: Placement::BestFit,
            creation: Creation::Always,
            node_selector: Vec::new(),
            dedicated_nodes_only: false,
            ignore_node_taints: false,
            extended_resources: Default::default(),
            give_up_after: None,
            moves: setup.flags.is_some_and(|flags| flags.moves),
            placing: setup.placing.then(|| PlacingSettings {
                kueue: false,
                dra_schedulers: vec![KNOWS_DRA.into()],
                timeout: PLACEMENT_TIMEOUT,
                repair_timeout: REPAIR_TIMEOUT
                    * if setup.sabotage == Some(Sabotage::LongRepairTimeout) { 10 } else { 1 },
                ungate_after: None,
                provisioning_class: None,
                is_replay: false,
            }),
            config: Config::parse(setup.config).unwrap(),
            preemption: setup.flags.is_some_and(|flags| flags.preemption),
            saving: setup.flags.is_some_and(|flags| flags.saving).then_some(SavingSettings {
                after: Duration::from_secs(10),
                timeout: Duration::from_secs(60),
                limit: 3,
            }),
            min_run_time: Duration::ZERO,
            namespace: "claimant-system".into(),
            binding_timeout: Duration::from_secs(60),
        };
        let mut replica = Self {
            id,
            state: State::new(settings),
            watches: BTreeMap::new(),
            planned: None,
            slow_searches: RoundRobin::default(),
            open_calls: BTreeMap::new(),
            ended_calls: BTreeSet::new(),
            allowance: 0,
            tainted: BTreeSet::new(),
            victim_calls: Vec::new(),
            sabotage: setup.sabotage,
        };
        replica.state.claim_creation.set_names_fixed(setup.placing);
        for kind in setup.kinds() {
            if let Kind::Workload(kind) = kind {
                replica.state.ledger.set_has_every(kind, true);
            }
            replica.relist(kind, now);
        }
        replica
    }

    pub fn relist(&mut self, kind: Kind, now: Moment) {
        self.state.observe(Event::Listing(kind), now);
        self.watches.insert(kind, Watch::Asked);
    }

    pub fn take_bind_results(&mut self) -> Vec<(AttemptId, Vec<BindResult>)> {
        std::mem::take(&mut self.state.binds.results)
    }

    fn observe(&mut self, mut event: Event, now: Moment) {
        if let Event::Applied(object) = &mut event {
            self.take_in(object);
        }
        self.state.observe(event, now);
    }

    /// Notes what evictions are judged by, and then does the sabotage.
    fn take_in(&mut self, object: &mut Object) {
        match (object, self.sabotage) {
            (Object::Volume(volume), Some(Sabotage::HideVolumes)) => {
                volume.reach = claimant::model::Reach::AllNodes
            }
            (Object::Pod(pod), Some(Sabotage::HideAffinity)) => {
                Arc::make_mut(pod.scheduling.get_or_insert_default()).anti_affinity.clear()
            }
            (Object::Slice(slice), Some(Sabotage::HideZones)) => slice
                .devices
                .iter_mut()
                .for_each(|device| device.attributes.retain(|(name, _)| name != NUMA_NODE)),
            (Object::Workload(workload), Some(Sabotage::HideRest)) => workload.is_at_rest = false,
            (Object::Claim(claim), Some(Sabotage::WidenPlaces)) if !claim.reserved_for.is_empty() => {
                for allocation in claim.allocation.iter_mut() {
                    let results = &mut Arc::make_mut(allocation).devices.results;
                    results.push(DeviceResult {
                        device: format!("{}-more", results[0].device).into(),
                        ..results[0].clone()
                    });
                }
            }
            (Object::Pod(pod), Some(Sabotage::HideLaunchersNodes))
                if pod.entries.is_empty() && pod.maker().is_some() =>
            {
                pod.unschedulable |= pod.node.take().is_some()
            }
            (Object::Pod(pod), Some(sabotage)) => {
                let membership = pod
                    .scheduling
                    .as_mut()
                    .and_then(|scheduling| Arc::make_mut(scheduling).membership.as_mut());
                match (sabotage, membership) {
                    (Sabotage::ReversePriorities, _) => pod.priority = -pod.priority,
                    (Sabotage::HideGrace, _) => pod.grace_seconds = 0,
                    (Sabotage::HideJobs, _) => pod.job_tracking = JobTracking::None,
                    (Sabotage::HideControllers, Some(_)) => {
                        Arc::make_mut(pod.scheduling.as_mut().unwrap()).maker = None
                    }
                    (Sabotage::InventControllers, Some(_)) => {
                        let maker = Maker::named(WorkloadKind::ReplicaSet, "");
                        Arc::make_mut(pod.scheduling.as_mut().unwrap()).maker.get_or_insert(maker.into());
                    }
                    (Sabotage::HideGroupSize, Some(membership)) => membership.size = None,
                    (Sabotage::HideTopology, Some(membership)) => membership.required_topology = None,
                    _ => {}
                }
            }
            (Object::DisruptionBudget(budget), sabotage) => {
                if let Allowance::Stated(allowance) = &mut budget.allowance {
                    self.allowance = *allowance;
                    *allowance += u32::from(sabotage == Some(Sabotage::InflateBudget));
                }
            }
            (Object::Slice(slice), sabotage) => {
                let node = NodeName(slice.pool.name.clone());
                self.tainted.remove(&node);
                self.tainted
                    .extend(slice.devices.iter().any(|device| !device.taints.is_empty()).then_some(node));
                if sabotage == Some(Sabotage::HideTaints) {
                    slice.devices.iter_mut().for_each(|device| device.taints.clear());
                }
            }
            _ => {}
        }
    }

    /// Moves one watch a step on. Returns whether there was a step to take.
    pub fn watch(&mut self, kind: Kind, server: &Server, now: Moment) -> bool {
        if std::mem::take(&mut self.state.permission.must_relist_claims) {
            self.relist(Kind::Claim, now);
            return true;
        }
        let (next, moved) = match self.watches.remove(&kind).unwrap() {
            Watch::Asked => {
                let objects = server.list(kind);
                let keys = objects.iter().map(Object::key).collect();
                (Watch::Answered(objects, keys, server.log.len()), true)
            }
            Watch::Answered(mut objects, keys, position) if kind == Kind::Pod => match objects.pop() {
                Some(object) => {
                    self.observe(Event::Applied(object.into()), now);
                    (Watch::Answered(objects, keys, position), true)
                }
                None => {
                    self.observe(
                        Event::Listed {
                            kind,
                            changed: Vec::new(),
                            gone: self.state.ledger.missing_from(kind, &keys),
                        },
                        now,
                    );
                    (Watch::Following(position), true)
                }
            },
            Watch::Answered(mut objects, _, position) => {
                objects.iter_mut().for_each(|object| self.take_in(object));
                self.state.observe(Event::listed(kind, objects, &self.state.ledger), now);
                (Watch::Following(position), true)
            }
            Watch::Following(position) => match server.log[position..].iter().position(|(of, _)| *of == kind)
            {
                Some(skipped) => {
                    self.observe(server.log[position + skipped].1.clone(), now);
                    (Watch::Following(position + skipped + 1), true)
                }
                None => (Watch::Following(server.log.len()), false),
            },
        };
        self.watches.insert(kind, next);
        moved
    }

    pub fn can_decide(&self, now: Moment) -> bool {
        self.planned.is_some() || self.state.has_work(now)
    }

    /// Half a turn, so that anything can happen between a snapshot and its commit.
    pub fn decide(
        &mut self,
        selectors: &Selectors,
        is_slow: bool,
        now: Moment,
        entropy: u128,
    ) -> Option<(Vec<Action>, Sight)> {
        if let Some((decision, sight)) = self.planned.take() {
            return Some((self.state.commit(decision, now), sight));
        }
        while self.planned.is_none() && self.state.has_work(now) {
            let wall = Timestamp::UNIX_EPOCH + now;
            let Some(turn) = self.state.begin(Clock { now, wall, entropy }) else { continue };
            let ledger = turn.pod().is_none().then(|| self.state.ledger.clone());
            let preempts = self.state.settings.preemption;
            let sight =
                Sight { ledger, preempts, allowance: self.allowance, tainted: self.tainted.clone(), wall };
            match turn.try_plan(selectors, if is_slow { Budget::steps(0) } else { Budget::FULL }) {
                Ok(decision) => self.planned = Some((decision, sight)),
                Err(turn) => self.slow_searches.push(turn.namespace(), (turn, sight)),
            }
        }
        None
    }

    pub fn has_slow_search(&self) -> bool {
        !self.slow_searches.is_empty()
    }

    /// From a snapshot that may be many changes old by now.
    pub fn finish_slow_search(&mut self, selectors: &Selectors, now: Moment) -> Option<(Vec<Action>, Sight)> {
        let (turn, sight) = self.slow_searches.pop()?;
        Some((self.state.commit(turn.plan(selectors, Budget::FULL), now), sight))
    }
}
