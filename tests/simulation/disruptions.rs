//! The Eviction API, grace periods, the budget, the quota, and bind calls that name victims.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use claimant::{
    ledger::AssumedPod,
    model::{Claim, Health, JobTracking, Phase, Pod, PodKey, Timestamp, Uid},
    reconcile::{BindRequest, Goal, Reply, VictimCall},
};

use crate::{server::PROTECTED, verdict::is_served, world::World};

const GRACE_SECONDS: [u32; 4] = [0, 1, 3, 10];
pub const A_YEAR: u32 = 365 * 24 * 3600;

#[derive(Default)]
pub struct Disruptions {
    /// By claimant, in order.
    pub evicted: Vec<PodKey>,
    /// Those of them that had not ended by themselves.
    pub removed: BTreeSet<Uid>,
    /// Each replica with the pods whose eviction it knows to have succeeded.
    pub confirmed: BTreeSet<(usize, Uid)>,
    /// The pods for which an eviction has been sent.
    pub sent: BTreeSet<Uid>,
    /// Their kubelets never end them.
    stuck: BTreeSet<Uid>,
    /// Why an eviction should not have been sent.
    pub wrong: Option<String>,
}

pub fn protect(pod: &mut Pod) {
    Arc::make_mut(pod.scheduling.get_or_insert_default()).labels =
        [(PROTECTED.into(), "".into())].into_iter().collect();
}

pub fn is_protected(pod: &Pod) -> bool {
    pod.scheduling().labels.contains_key(PROTECTED)
}

impl World<'_> {
    /// Starts with more pods than there are devices for.
    pub fn crowd(&mut self) {
        self.label_namespace();
        self.server.set_allowance(2);
        (0..2).for_each(|_| self.run_job());
        (0..14).for_each(|_| self.use_cluster());
    }

    pub fn disrupt(&mut self) {
        match self.rng.u32(..1000) {
            0..30 => self.end_grace_periods(),
            _ if self.is_scripted => {}
            30..33 => self.server.set_allowance(self.rng.u32(..4)),
            33..53 => self.name_random_victims(),
            53..55 => self.server.quota = self.rng.bool().then(|| self.server.claims_in_namespace()),
            55..57 => self.delete_a_preemptor(),
            _ => {}
        }
    }

    /// Gives a new pod a short grace period, and perhaps a Job.
    pub fn prepare_for_eviction(&mut self, pod: &mut Pod) {
        pod.grace_seconds = self.rng.choice(GRACE_SECONDS).unwrap();
        if self.rng.bool() {
            pod.job_tracking = JobTracking::By("job".into());
        }
    }

    fn delete_a_preemptor(&mut self) {
        let pods: Vec<_> =
            self.placeholders().filter_map(Claim::placeholder).map(|own| own.pod.clone()).collect();
        self.rng.choice(pods).into_iter().for_each(|pod| self.server.delete_pod(&pod));
    }

    /// An operator lifts the quota, and removes the pods that would take a year to stop.
    pub fn clear_obstacles(&mut self) {
        self.server.quota = None;
        let is_slow = |pod: &&Pod| pod.deleting && pod.grace_seconds == A_YEAR;
        let slow: Vec<_> = self.server.pods.values().filter(is_slow).map(|pod| pod.key.clone()).collect();
        slow.iter().for_each(|pod| self.server.delete_pod(pod));
    }

    /// As in the API server, the budget is charged first, and not for a pod that is going already. The pod gets a
    /// condition before it is deleted.
    pub fn evict(&mut self, pod: &Pod, dry_run: bool) -> Reply {
        let Some(pod) = self.server.pods.get(&pod.key).filter(|stored| stored.uid == pod.uid).cloned() else {
            return Reply::Conflict;
        };
        let is_charged = is_protected(&pod)
            && pod.node.is_some()
            && pod.health != Health::Pending
            && !pod.deleting
            && !pod.is_done();
        if is_charged && self.server.allowance == 0 {
            return Reply::Refused("it would violate the pod's disruption budget".into());
        }
        if !dry_run && !pod.deleting {
            if is_charged {
                self.server.set_allowance(self.server.allowance - 1);
            }
            self.disruptions.evicted.push(pod.key.clone());
            self.disruptions.removed.extend((!pod.is_done()).then(|| pod.uid.clone()));
            self.server.put_pod(pod.clone());
            self.terminate(pod);
        }
        Reply::Written(None)
    }

    pub fn terminate(&mut self, pod: Pod) {
        if pod.node.is_none() || pod.is_done() {
            return self.remove(pod);
        }
        if !self.is_scripted && self.rng.u8(..6) == 0 {
            self.disruptions.stuck.insert(pod.uid.clone());
        }
        let grace = Duration::from_secs(pod.grace_seconds.into());
        let leaves_by = Some(Timestamp::UNIX_EPOCH + (self.now + grace));
        self.server.put_pod(Pod { deleting: true, leaves_by, ..pod });
    }

    /// Deletes the pod at once, unless a Job whose controller runs has yet to count it.
    pub fn remove(&mut self, pod: Pod) {
        if pod.maker().is_none() || !matches!(pod.job_tracking, JobTracking::By(_)) {
            self.server.delete_pod(&pod.key);
        } else if !(pod.deleting && pod.is_done()) {
            let leaves_by = Some(Timestamp::UNIX_EPOCH + self.now);
            self.server.put_pod(Pod { deleting: true, phase: Phase::Finished, leaves_by, ..pod });
        }
    }

    /// A kubelet may report that a pod has ended before it deletes it.
    pub fn end_grace_periods(&mut self) {
        let is_due = |pod: &&Pod| {
            pod.leaves_by.is_some_and(|due| due <= Timestamp::UNIX_EPOCH + self.now)
                && !self.disruptions.stuck.contains(&pod.uid)
                && (pod.is_done() || pod.node.as_ref().is_none_or(|node| !self.server.is_down(node)))
        };
        for pod in self.server.pods.values().filter(is_due).cloned().collect::<Vec<_>>() {
            if pod.is_done() || self.rng.bool() {
                self.remove(pod);
            } else {
                self.server.put_pod(Pod { phase: Phase::Finished, ..pod });
            }
        }
    }

    /// A scheduler names victims that may be too few or not allowed. It has claimant evict them, does so itself, or forgets to.
    fn name_random_victims(&mut self) {
        let node = self.node();
        let pods = self.unbound(false).into_iter().take(self.rng.usize(1..3));
        let pods: Vec<_> = pods.map(|pod| AssumedPod { pod: pod.into(), node: node.clone() }).collect();
        let Some(priority) = pods.iter().map(|binding| binding.pod.priority).min() else { return };
        let mut victims: Vec<_> = self.replicas[0].state.ledger.pods_on(&node).cloned().collect();
        victims
            .retain(|pod| !pod.is_done() && self.rng.u8(..8) < if pod.priority < priority { 7 } else { 1 });
        let evict = self.rng.u8(..4) > 0;
        if !evict && self.rng.bool() {
            for victim in &victims {
                let stored = self.server.pods.get(&victim.key).filter(|pod| !pod.deleting).cloned();
                stored.into_iter().for_each(|pod| self.terminate(pod));
            }
        }
        self.name_victims(VictimCall { pods, victims, evict });
    }

    pub fn name_victims(&mut self, call: VictimCall) {
        let leader = &mut self.replicas[0];
        if leader.victim_calls.iter().all(|(open, _)| open.pods[0].pod.key != call.pods[0].pod.key) {
            leader.state.name_victims(call.clone(), self.now);
            leader.state.propagate(self.now);
            leader.victim_calls.push((call, self.now + Duration::from_secs(20)));
        }
    }

    /// Goes on to bind the pods whose victims have gone, as the scheduler API does.
    pub fn end_victim_calls(&mut self) {
        for (call, deadline) in std::mem::take(&mut self.replicas[0].victim_calls) {
            let leader = &mut self.replicas[0];
            let first = &call.pods[0].pod;
            if leader.state.victims_result(&first.key).is_none() && self.now < deadline {
                leader.victim_calls.push((call, deadline));
            } else if leader.state.end_victim_call(first).is_ok() {
                let request = |AssumedPod { pod, node }| BindRequest {
                    pod: pod.key.clone(),
                    uid: pod.uid.clone(),
                    node,
                    zone: None,
                    goal: Goal::Bind,
                };
                self.bind(call.pods.into_iter().map(request).collect());
            }
        }
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Claim> {
        self.server.claims.values().filter(|claim| claim.placeholder().is_some())
    }

    pub fn delete_placeholders(&mut self) {
        for claim in self.placeholders().cloned().collect::<Vec<_>>() {
            self.server.put_claim(Claim { deleting: true, finalizers: Vec::new(), ..claim });
        }
    }

    /// With both flags still on, a calm leaves placeholders only for pods that wait.
    pub fn check_placeholders_have_pods(&mut self) -> Result<(), String> {
        let is_idle = |world: &Self, claim: &Claim| {
            let uid = &claim.placeholder().unwrap().uid;
            let waits = |pod: &Pod| {
                pod.uid == *uid && !pod.is_done() && !pod.deleting && !is_served(&world.server, pod)
            };
            !world.server.pods.values().any(waits)
        };
        self.calm(5)?;
        let mut idle: Vec<_> =
            self.placeholders().filter(|claim| is_idle(self, claim)).map(|claim| claim.uid.clone()).collect();
        for _ in 0..6 {
            if !idle.is_empty() {
                self.calm(5)?;
                idle.retain(|uid| self.placeholders().any(|claim| claim.uid == *uid && is_idle(self, claim)));
            }
        }
        let left = self.placeholders().find(|claim| idle.contains(&claim.uid));
        left.map_or(Ok(()), |claim| Err(format!("{} is kept for no pod: {claim:?}", claim.key)))
    }
}
