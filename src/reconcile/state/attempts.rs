//! Starts the attempts for the nodes that claimant has chosen, and takes in their ends.

use std::{collections::BTreeMap, time::Duration};

use super::{BindRequest, BindResult, State};
use crate::{
    ledger::AssumedPod,
    model::Moment,
    reconcile::{
        node_choice::{ChosenNode, NodeChoice},
        queue::Unit,
        step::NotPlaced,
    },
    scheduler::{Checks, ExpectedPod, check_node},
};

/// How long an attempt's writes may take, beside the grace that any attempt has.
const TIME_PER_MEMBER: Duration = Duration::from_millis(100);

impl State {
    /// Acts on the nodes that were chosen. Returns false if one no longer takes its pod: it was filled, cordoned or tainted
    /// during the search.
    pub(super) fn start_attempt(&mut self, choice: &NodeChoice, now: Moment) -> bool {
        if choice.placed.is_empty() {
            return true;
        }
        if choice.left_to_scheduler.is_some() {
            let until = now.saturating_add(self.placement_timeout());
            for ChosenNode { pod, node, earmarks, .. } in choice.placed.iter().cloned() {
                self.expected.insert(pod.key.clone(), (ExpectedPod { pod, node, earmarks }, until));
            }
            return true;
        }
        let has_room = choice.placed.iter().all(|ChosenNode { pod, node, .. }| {
            self.ledger
                .node(node)
                .is_some_and(|node| check_node(pod, node, &self.ledger, Checks::for_pod(pod)).is_ok())
                && self.ledger.assume_bound(AssumedPod { pod: pod.clone(), node: node.clone() })
        });
        let request = |ChosenNode { pod, node, zone, goal, .. }: &ChosenNode| {
            BindRequest::new(pod, node, *zone, goal.clone())
        };
        let requests = choice.placed.iter().map(request).collect();
        let until = now + TIME_PER_MEMBER * choice.placed.len() as u32;
        let has_started =
            has_room && self.binds.start(requests, &self.ledger, &self.settings, until, now).is_ok();
        for ChosenNode { pod, earmarks, .. } in &choice.placed {
            if has_started {
                self.ledger.earmark(&pod.key, earmarks.clone());
                let record = self.backlog.records.entry(pod);
                record.outcome = None;
                record.was_attempted = pod.unbound().has_our_gate;
            } else {
                self.ledger.forget_binding(pod);
            }
        }
        has_started
    }

    /// How long a scheduler has to bind a pod that we place.
    pub(super) fn placement_timeout(&self) -> Duration {
        self.settings.placing.as_ref().map(|placing| placing.timeout).unwrap_or_default()
    }

    /// Takes in the pods whose attempts have ended.
    pub(super) fn end_attempts(&mut self, ended: Vec<(BindRequest, BindResult)>, now: Moment) {
        let mut is_worth_telling = BTreeMap::new();
        for (request, result) in ended {
            self.ledger.earmark(&request.pod, Vec::new());
            if !request.goal.is_our_own() {
                continue;
            }
            let pod = self.ledger.any_pod(&request.pod).filter(|pod| pod.uid == request.uid).cloned();
            let Some(pod) = pod else { continue };
            let unit = self.backlog.records.get(&pod.key).and_then(|record| record.unit.clone());
            let unit = unit.unwrap_or_else(|| Unit::of(&pod, &self.ledger));
            if let Err(cause) = result
                && pod.node.is_none()
                && pod.unbound().placed.is_none()
            {
                self.ledger.forget_binding(&pod);
                if *is_worth_telling
                    .entry(unit.clone())
                    .or_insert_with(|| self.backlog.units.note_failure(&unit, now))
                {
                    self.set_outcome(&pod, NotPlaced::Waits(cause));
                }
            }
            self.backlog.units.wake(&unit, now);
        }
    }
}
