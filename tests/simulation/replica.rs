//! One claimant process: the real state, with watches that lag as far as the seed likes.

use std::{collections::BTreeMap, time::Duration};

use claimant::{
    allocator::{Budget, Placement},
    ledger::{Kind, Moment, Object},
    model::Timestamp,
    plan::{Action, Clock, Creation, Decision, Event, Settings, State},
    selector::Selectors,
};

use crate::server::Server;

enum Watch {
    /// A list has been asked for.
    Asked,
    /// The server has answered, at this position of its log.
    Answered(Vec<Object>, usize),
    Following(usize),
}

pub struct Replica {
    pub id: usize,
    pub state: State,
    watches: BTreeMap<Kind, Watch>,
    /// Planned from an earlier snapshot, and not yet committed.
    planned: Option<Decision>,
}

impl Replica {
    pub fn new(id: usize, now: Moment) -> Self {
        let settings = Settings {
            placement: Placement::BestFit,
            creation: Creation::Always,
            node_selector: Vec::new(),
            dedicated_nodes_only: false,
            give_up_after: None,
            binding_timeout: Duration::from_secs(60),
        };
        let mut replica = Self { id, state: State::new(settings), watches: BTreeMap::new(), planned: None };
        Kind::ALL.into_iter().for_each(|kind| replica.relist(kind, now));
        replica
    }

    pub fn relist(&mut self, kind: Kind, now: Moment) {
        self.state.observe(Event::Listing(kind), now);
        self.watches.insert(kind, Watch::Asked);
    }

    /// Moves one watch a step on. Returns whether there was a step to take.
    pub fn watch(&mut self, kind: Kind, server: &Server, now: Moment) -> bool {
        if self.state.take_outbox().relist_claims {
            self.relist(Kind::Claim, now);
            return true;
        }
        let (next, moved) = match self.watches.remove(&kind).unwrap() {
            Watch::Asked => (Watch::Answered(server.list(kind), server.log.len()), true),
            Watch::Answered(objects, position) => {
                self.state.observe(Event::Listed(kind, objects), now);
                (Watch::Following(position), true)
            }
            Watch::Following(position) => match server.log[position..].iter().position(|(of, _)| *of == kind)
            {
                Some(skipped) => {
                    self.state.observe(server.log[position + skipped].1.clone(), now);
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
    pub fn decide(&mut self, selectors: &Selectors, now: Moment, entropy: u128) -> Vec<Action> {
        if let Some(decision) = self.planned.take() {
            return self.state.commit(decision, now);
        }
        while self.planned.is_none() && self.state.has_work(now) {
            let turn = self.state.begin(Clock { now, wall: Timestamp::UNIX_EPOCH + now, entropy });
            self.planned = turn.map(|turn| turn.plan(selectors, Budget::FULL));
        }
        Vec::new()
    }
}
