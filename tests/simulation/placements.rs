//! What must hold of gated, placed and deferred pods: always, and once all is quiet.

use std::collections::{BTreeMap, BTreeSet};

use claimant::model::{MODE_LABEL, NodeName, OptIn, Pod, Uid};

use crate::{
    blind::{allowed_nodes, is_schedulable},
    hardware::{Load, rack_of},
    held_back::{JOBS, Job},
    server::Server,
    verdict::{fits, is_served, load_on},
};

/// What the stored objects no longer show.
#[derive(Default)]
pub struct History {
    /// For each gated member, those of its group that have had their devices, or been past the gate, in its time.
    ready_peers: BTreeMap<Uid, BTreeSet<Uid>>,
    /// Pods that have had our condition.
    told: BTreeSet<Uid>,
    /// Pods whose tenant has written `claimant/placed`. They may keep what it wrote, and may be stranded by it.
    pub tampered: BTreeSet<Uid>,
}

fn members<'a>(server: &'a Server, job: &'a Job) -> impl Iterator<Item = &'a Pod> {
    server.pods.values().filter(|pod| job.has(pod) && !pod.is_done())
}

fn is_narrowed(pod: &Pod) -> bool {
    pod.requirements().node_affinity.is_some()
}

/// Where the pod is, or may yet be bound.
fn racks(server: &Server, pod: &Pod) -> BTreeSet<&'static str> {
    let nodes = pod.node.clone().map_or_else(|| allowed_nodes(server, pod), |node| vec![node]);
    nodes.iter().map(|node| rack_of(node)).collect()
}

impl History {
    pub fn check(&mut self, server: &Server) -> Result<(), String> {
        let told =
            server.pods.values().filter(|pod| pod.unbound().deferred_to.is_some() && pod.condition.is_some());
        self.told.extend(told.map(|pod| pod.uid.clone()));
        for job in &JOBS {
            let is_ready = |pod: &&Pod| !pod.unbound().is_gated() || is_served(server, pod);
            let ready: Vec<_> = members(server, job).filter(is_ready).map(|pod| &pod.uid).collect();
            for pod in members(server, job) {
                let peers = self.ready_peers.entry(pod.uid.clone()).or_default();
                if pod.unbound().has_our_gate {
                    peers.extend(ready.iter().copied().cloned());
                } else if is_narrowed(pod)
                    && peers.len() < job.size
                    && !claimant::ledger::volume_claims_of(pod)
                        .any(|claim| claim.name == crate::constraints::UNSEEN_CLAIM)
                {
                    return Err(format!("{} was ungated before its group had its devices", pod.key));
                }
            }
            let placed = members(server, job).filter(|pod| is_narrowed(pod));
            if placed.flat_map(|pod| racks(server, pod)).collect::<BTreeSet<_>>().len() > 1 {
                return Err(format!("{} is spread over two racks", job.name));
            }
        }
        Ok(())
    }

    /// Whether a pod whose tenant has patched its annotation has its devices.
    pub fn is_still_placed(&self, server: &Server, pod: &Pod) -> bool {
        self.tampered.contains(&pod.uid) && is_served(server, pod)
    }

    /// What is wrong with a pod that has no node, once all is quiet.
    pub fn problem_of(&self, server: &Server, pod: &Pod) -> Option<&'static str> {
        let unbound = pod.unbound();
        let has = |opt_in: OptIn| opt_in.is_in(&server.labels);
        let fits_on = |node: &NodeName| fits(server, pod, node, |_| false);
        let job = Job::of(pod);
        let has_started = job.is_some_and(|job| members(server, job).any(|member| member.node.is_some()));
        if pod.bind_token.is_some() {
            return Some("was left half bound");
        }
        let is_placed =
            if self.tampered.contains(&pod.uid) { is_served(server, pod) } else { unbound.placed.is_some() };
        if is_served(server, pod) != is_placed || (is_placed && !has_started) {
            return Some("keeps its devices or its placement past the deadline");
        }
        let could_start = match &unbound.deferred_to {
            // Without a condition, nothing shows that the webhook wrote the annotation.
            Some(_) if !has(OptIn::DeferPinned) => {
                return self.told.contains(&pod.uid).then_some("is still deferred without the label");
            }
            Some(node) => fits_on(node),
            None if unbound.has_our_gate && !has(OptIn::Place) => {
                return Some("is still gated without the label");
            }
            None if unbound.has_our_gate && !unbound.has_other_gates => match job {
                Some(job) => has_room_for(server, job),
                None => server.hardware.keys().any(fits_on),
            },
            None if is_schedulable(pod)
                && (!server.labels.contains_key(MODE_LABEL)
                    || allowed_nodes(server, pod).iter().any(fits_on)) =>
            {
                return Some("fits, but its Bindings are refused");
            }
            None => {
                let is_wrong = pod.is_reported(true) && !is_placed;
                return is_wrong.then_some("is said to have devices");
            }
        };
        match could_start {
            true => Some("fits, but is still held back"),
            false => (!pod.is_reported(false)).then_some("waits without saying why"),
        }
    }
}

/// Whether enough of the gated members fit in a rack that the others leave open.
fn has_room_for(server: &Server, job: &Job) -> bool {
    let gone_ahead: Vec<_> =
        members(server, job).filter(|pod| !pod.unbound().is_gated() && !pod.deleting).collect();
    let waiting =
        members(server, job).filter(|pod| pod.unbound().has_our_gate && !pod.unbound().has_other_gates);
    let needed = job.size - gone_ahead.len();
    let room_on = |node: &NodeName| {
        let Some(mut load) = load_on(server, node, |_| false) else { return 0 };
        let takes_another = |_: &usize| {
            load.add(Load::of_want(job.want));
            load.fits()
        };
        (0..job.size).take_while(takes_another).count()
    };
    let has_room = |rack: &str| {
        gone_ahead.iter().all(|pod| racks(server, pod).contains(rack))
            && server.hardware.keys().filter(|node| rack_of(node) == rack).map(room_on).sum::<usize>()
                >= needed
    };
    waiting.count() >= needed && server.hardware.keys().any(|node| has_room(rack_of(node)))
}
