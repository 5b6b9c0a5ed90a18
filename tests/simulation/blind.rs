//! A scheduler that knows nothing of devices. Its Bindings pass the webhook or skip it, and nothing fences them.

use std::time::Duration;

use claimant::{
    model::{MODE_LABEL, Moment, NodeName, Pod, PodKey, Timestamp, Uid, Write},
    reconcile::{AttemptId, BindingCheck},
};

use crate::{
    hardware,
    server::Server,
    verdict::is_served_on,
    world::{REQUEST_TIMEOUT, World},
};

pub const BLIND: &str = "blind";
/// A scheduler that never binds.
pub const ABSENT: &str = "absent";
/// A scheduler whose Binding lands at the worst moment: as the pod's devices are being given back.
pub const LATE: &str = "late";
/// The webhook refuses after this long.
const PATIENCE: Duration = Duration::from_secs(4);
/// A Binding that lands so soon after it was admitted must find the pod's devices.
const PROMPT: Duration = Duration::from_secs(10);

pub struct Binding {
    pod: PodKey,
    uid: Uid,
    node: NodeName,
    /// When it reached its stage.
    since: Moment,
    stage: Stage,
    /// The scheduler has given up on it, and sent another.
    is_superseded: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Sent,
    /// By the replica of this id.
    Allocating(usize, AttemptId),
    Admitted,
    Unchecked,
}

/// The nodes that the pod's affinity allows.
pub fn allowed_nodes(server: &Server, pod: &Pod) -> Vec<NodeName> {
    let affinity = pod.requirements().node_affinity.as_ref();
    let is_allowed =
        |node: &&NodeName| affinity.is_none_or(|affinity| affinity.matches(&hardware::node(node)));
    server.hardware.keys().filter(is_allowed).cloned().collect()
}

pub fn is_schedulable(pod: &Pod) -> bool {
    pod.unbound().scheduler == BLIND && !pod.unbound().is_gated() && !pod.is_done()
}

impl World<'_> {
    fn schedulable(&self) -> Vec<Pod> {
        self.server.pods.values().filter(|pod| is_schedulable(pod)).cloned().collect()
    }

    pub fn schedule_blindly(&mut self) {
        let pods = self.schedulable();
        let Some(pod) = self.rng.choice(pods) else { return };
        if self.bindings.iter().all(|binding| binding.uid != pod.uid) || self.rng.u8(..8) == 0 {
            let choice = self.rng.usize(..6);
            self.send_binding(pod, choice);
        }
    }

    /// Without faults, tries every pod once. Over some rounds, that is on each of its nodes.
    pub fn schedule_all(&mut self, round: usize) -> Result<(), String> {
        self.finish_bindings()?;
        self.schedulable().into_iter().for_each(|pod| self.send_binding(pod, round));
        self.finish_bindings()
    }

    fn finish_bindings(&mut self) -> Result<(), String> {
        for _ in 0..2 {
            for binding in std::mem::take(&mut self.bindings) {
                self.advance(binding, false)?;
            }
            self.drain()?;
            self.check_bind_results()?;
        }
        Ok(())
    }

    fn send_binding(&mut self, pod: Pod, choice: usize) {
        let nodes = allowed_nodes(&self.server, &pod);
        let earlier = self.bindings.iter_mut().filter(|binding| binding.uid == pod.uid);
        earlier.for_each(|binding| binding.is_superseded = true);
        self.bindings.push(Binding {
            node: nodes[choice % nodes.len()].clone(),
            pod: pod.key,
            uid: pod.uid,
            since: self.now,
            stage: Stage::Sent,
            is_superseded: false,
        });
    }

    pub fn advance_binding(&mut self) -> Result<(), String> {
        let Some(index) = self.rng.choice(0..self.bindings.len()) else { return Ok(()) };
        let binding = self.bindings.swap_remove(index);
        self.advance(binding, true)
    }

    fn advance(&mut self, mut binding: Binding, faulty: bool) -> Result<(), String> {
        let age = self.now - binding.since;
        let fails_open = !self.server.labels.contains_key(MODE_LABEL) || (faulty && self.rng.u8(..24) == 0);
        let leader = &self.replicas[0];
        let stage = match binding.stage {
            Stage::Sent | Stage::Allocating(..) if age > PATIENCE => return Ok(()),
            Stage::Sent if fails_open => Stage::Unchecked,
            Stage::Allocating(replica, _) if replica != leader.id => Stage::Unchecked,
            Stage::Allocating(..) => binding.stage,
            Stage::Sent => {
                let wall = Timestamp::UNIX_EPOCH + self.now;
                match leader.state.check_binding(
                    &binding.pod,
                    Some(&binding.uid),
                    &binding.node,
                    wall,
                    self.now,
                ) {
                    BindingCheck::Admit => Stage::Admitted,
                    BindingCheck::Unseen | BindingCheck::NotYet(_) => Stage::Sent,
                    BindingCheck::Allocate(request) => match self.bind_within(vec![request], PATIENCE) {
                        Some(attempt) => Stage::Allocating(self.replicas[0].id, attempt),
                        None => return Ok(()),
                    },
                }
            }
            _ if age > REQUEST_TIMEOUT => return Ok(()),
            // Every third pod's Bindings are slow.
            _ if faulty && binding.pod.name.ends_with(['0', '3', '6']) && self.rng.u8(..40) > 0 => {
                binding.stage
            }
            _ => return self.land(&binding),
        };
        if stage != binding.stage {
            binding.stage = stage;
            binding.since = self.now;
        }
        self.bindings.push(binding);
        Ok(())
    }

    /// Perhaps binds a pod of the late scheduler just ahead of a write that takes its devices. Returns whether it has.
    pub fn overtake(&mut self, write: &Write) -> bool {
        let (Write::Unreserve { claim, .. } | Write::Release { claim, .. }) = write else { return false };
        let is_late = |pod: &&Pod| {
            let unbound = pod.unbound();
            unbound.scheduler == LATE
                && !unbound.is_gated()
                && !pod.is_done()
                && pod.named_claims().any(|key| key == claim.key)
        };
        let placed = self
            .server
            .pods
            .values()
            .filter(is_late)
            .find_map(|pod| Some((pod, pod.unbound().placed.as_ref()?)));
        let Some((pod, placed)) =
            placed.filter(|(pod, placed)| allowed_nodes(&self.server, pod).contains(&placed.node))
        else {
            return false;
        };
        let is_ahead = self.rng.bool();
        if is_ahead {
            self.safety.unprotected.insert(pod.uid.clone());
            let bound = Pod { node: Some(placed.node.clone()), unbound: None, ..pod.clone() };
            self.server.put_pod(bound);
        }
        is_ahead
    }

    /// Answers the webhook calls that wait for the leader's attempt.
    pub fn answer_bindings(&mut self, attempt: AttemptId, is_admitted: bool) {
        let waiting = Stage::Allocating(self.replicas[0].id, attempt);
        self.bindings.retain(|binding| is_admitted || binding.stage != waiting);
        for binding in self.bindings.iter_mut().filter(|binding| binding.stage == waiting) {
            binding.stage = Stage::Admitted;
            binding.since = self.now;
        }
    }

    fn land(&mut self, binding: &Binding) -> Result<(), String> {
        let stored = self.server.pods.get(&binding.pod);
        let Some(pod) = stored.filter(|pod| pod.uid == binding.uid && is_schedulable(pod)).cloned() else {
            return Ok(());
        };
        let has_tampered = self.safety.placements.tampered.contains(&pod.uid);
        if binding.stage != Stage::Admitted
            || binding.is_superseded
            || has_tampered
            || self.now > binding.since + PROMPT
        {
            self.safety.unprotected.insert(pod.uid.clone());
        } else if !is_served_on(&self.server, &pod, &binding.node) {
            return Err(format!(
                "{} is stranded on {} by a Binding that was admitted",
                pod.key, binding.node
            ));
        }
        self.server.put_pod(Pod { node: Some(binding.node.clone()), unbound: None, ..pod });
        self.safety.check(&self.server)
    }
}
