//! One claimant process: the real state, with watches that lag as far as the seed likes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use claimant::{
    allocator::{Budget, Placement},
    model::{Kind, Moment, Object, ObjectKey, Timestamp},
    plan::{
        Action, AttemptId, BindRequest, BindResult, Clock, Creation, Decision, Event, PlacingSettings,
        RoundRobin, Settings, State, Turn,
    },
    selector::Selectors,
};

use crate::{
    server::Server,
    world::{Sabotage, Setup},
};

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
    planned: Option<Decision>,
    slow_searches: RoundRobin<Turn>,
    pub open_calls: BTreeMap<AttemptId, Vec<BindRequest>>,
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
            give_up_after: None,
            placing: setup.placing.then(|| PlacingSettings {
                dra_schedulers: Vec::new(),
                timeout: Duration::from_secs(15),
                ungate_after: None,
            }),
            config: Default::default(),
            preemption: false,
            saving: None,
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
            sabotage: setup.sabotage,
        };
        setup.kinds().for_each(|kind| replica.relist(kind, now));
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
        if let (Event::Applied(object), Some(sabotage)) = (&mut event, self.sabotage)
            && let Object::Pod(pod) = &mut **object
        {
            let membership =
                pod.scheduling.as_mut().and_then(|scheduling| Arc::make_mut(scheduling).membership.as_mut());
            match (sabotage, membership) {
                (Sabotage::ReversePriorities, _) => pod.priority = -pod.priority,
                (Sabotage::HideGroupSize, Some(membership)) => membership.size = None,
                (Sabotage::HideTopology, Some(membership)) => membership.required_topology = None,
                _ => {}
            }
        }
        self.state.observe(event, now);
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
            Watch::Answered(objects, _, position) => {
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
    ) -> Vec<Action> {
        if let Some(decision) = self.planned.take() {
            return self.state.commit(decision, now);
        }
        while self.planned.is_none() && self.state.has_work(now) {
            let turn = self.state.begin(Clock { now, wall: Timestamp::UNIX_EPOCH + now, entropy });
            let budget = if is_slow { Budget::steps(0) } else { Budget::FULL };
            match turn.map(|turn| turn.try_plan(selectors, budget)).transpose() {
                Ok(decision) => self.planned = decision,
                Err(turn) => self.slow_searches.push(turn.namespace(), turn),
            }
        }
        Vec::new()
    }

    pub fn has_slow_search(&self) -> bool {
        !self.slow_searches.is_empty()
    }

    /// From a snapshot that may be many changes old by now.
    pub fn finish_slow_search(&mut self, selectors: &Selectors, now: Moment) -> Vec<Action> {
        let decision = self.slow_searches.pop().map(|turn| turn.plan(selectors, Budget::FULL));
        decision.map(|decision| self.state.commit(decision, now)).unwrap_or_default()
    }
}
