//! Bind calls, and whether their results are true.

use std::time::Duration;

use claimant::reconcile::{AttemptId, BindRequest, BindResult, Goal, State};

use crate::world::World;

impl World<'_> {
    pub fn ask_to_bind(&mut self) {
        let pods = self.unbound(false).into_iter().take(self.rng.usize(1..3));
        let requests: Vec<_> = pods
            .map(|pod| BindRequest {
                pod: pod.key,
                uid: pod.uid,
                node: self.node(),
                zone: None,
                goal: Goal::Bind,
            })
            .collect();
        if !requests.is_empty() {
            self.bind(requests);
        }
    }

    pub fn bind(&mut self, requests: Vec<BindRequest>) -> Option<AttemptId> {
        self.bind_within(requests, Duration::from_secs(20))
    }

    pub fn bind_within(&mut self, requests: Vec<BindRequest>, patience: Duration) -> Option<AttemptId> {
        let leader = &mut self.replicas[0];
        let State { binds, ledger, settings, .. } = &mut leader.state;
        let id = binds.start(requests.clone(), ledger, settings, self.now + patience, self.now).ok()?;
        leader.state.propagate(self.now);
        leader.open_calls.insert(id, requests);
        Some(id)
    }

    /// Takes the results of the calls that have ended. A pod that is said to be bound must have been, with its devices.
    pub fn check_bind_results(&mut self) -> Result<Vec<(AttemptId, Vec<BindResult>)>, String> {
        let ended = self.replicas[0].take_bind_results();
        for (id, results) in &ended {
            if !self.replicas[0].ended_calls.insert(*id) {
                return Err("a bind call has ended twice".into());
            }
            // Nobody has called for the attempt that gives a member another node.
            let Some(requests) = self.replicas[0].open_calls.remove(id) else { continue };
            if requests.len() != results.len() {
                return Err(format!("{requests:?} got {results:?}"));
            }
            self.answer_bindings(*id, results.iter().all(Result::is_ok));
            for (request, _) in requests.iter().zip(results).filter(|(_, result)| result.is_ok()) {
                if request.goal == Goal::Bind && self.safety.served_on(&request.uid) != Some(&request.node) {
                    return Err(format!(
                        "{} was never bound to {} with its devices",
                        request.pod, request.node
                    ));
                }
            }
        }
        Ok(ended)
    }
}
