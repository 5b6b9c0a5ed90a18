//! What must hold of the stored objects: always, and once all is quiet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use claimant::model::{Allocation, Claim, Entry, JobTracking, NodeName, Pod, Purpose, Source, Uid};

use crate::{
    blind::BLIND,
    hardware::{GPUS, Hardware, Load, loads},
    placements::History,
    server::Server,
};

pub fn claim_of<'a>(server: &'a Server, pod: &Pod, entry: &Entry) -> Option<&'a Claim> {
    match &entry.source {
        Source::Claim(name) => server.claims.get(&pod.claim_key(name)),
        Source::Template(_) => server
            .claims
            .values()
            .find(|claim| claim.is_owned_by(pod) && claim.purpose == Purpose::Entry(entry.name.clone())),
    }
}

fn node_of(claim: &Claim) -> Option<&str> {
    Some(&claim.allocation.as_ref()?.results()[0].pool)
}

pub fn is_served(server: &Server, pod: &Pod) -> bool {
    pod.entries
        .iter()
        .all(|entry| claim_of(server, pod, entry).is_some_and(|claim| claim.is_reserved_for(pod)))
}

pub fn is_served_on(server: &Server, pod: &Pod, node: &str) -> bool {
    is_served(server, pod)
        && pod.entries.iter().all(|entry| claim_of(server, pod, entry).and_then(node_of) == Some(node))
}

/// Of each of a pod's entries.
type Allocations = Vec<Option<Arc<Allocation>>>;

/// Remembers the pods that a kubelet may have started.
#[derive(Default)]
pub struct Safety {
    /// A kubelet prepares a pod's claims as soon as all are reserved for it, and keeps the devices until the pod ends.
    prepared: BTreeMap<Uid, (NodeName, Allocations)>,
    /// Pods that may be bound just as a placement expires, and then lack a reservation for a while.
    unfenced: BTreeSet<Uid>,
    /// Pods that were bound without the webhook, or long after it.
    pub unprotected: BTreeSet<Uid>,
    pub placements: History,
}

impl Safety {
    pub fn served_on(&self, pod: &Uid) -> Option<&NodeName> {
        self.prepared.get(pod).map(|(node, _)| node)
    }

    pub fn check(&mut self, server: &Server) -> Result<(), String> {
        loads(server.claims.values())?;
        for pod in server.pods.values().filter(|pod| !pod.is_done()) {
            let Some(node) = &pod.node else {
                let is_unfenced = pod.unbound().scheduler == BLIND || pod.unbound().placed.is_some();
                self.unfenced.extend(is_unfenced.then(|| pod.uid.clone()));
                continue;
            };
            let allocations =
                || pod.entries.iter().map(|entry| claim_of(server, pod, entry)?.allocation.clone());
            if let Some((_, prepared)) = self.prepared.get(&pod.uid) {
                if !allocations().eq(prepared.iter().cloned())
                    || !(self.unfenced.contains(&pod.uid) || is_served(server, pod))
                {
                    return Err(format!("{} lost devices that it may be running on", pod.key));
                }
            } else if is_served_on(server, pod, node) {
                self.prepared.insert(pod.uid.clone(), (node.clone(), allocations().collect()));
            } else if is_served(server, pod) && !self.unprotected.contains(&pod.uid) {
                return Err(format!("{} has another node's devices", pod.key));
            }
        }
        self.placements.check(server)
    }
}

/// What is taken or broken on the node, leaving out the claims that `is_freed` picks. None if it publishes nothing.
pub fn load_on(server: &Server, node: &str, is_freed: impl Fn(&Claim) -> bool) -> Option<Load> {
    let kept = || server.claims.values().filter(|claim| !is_freed(claim));
    let mut load = loads(kept()).unwrap().remove(node).unwrap_or_default();
    let mut in_use = kept().flat_map(|claim| &claim.allocation).flat_map(|allocation| allocation.results());
    match server.hardware[node] {
        Hardware::OneGpuTainted if !in_use.any(|result| result.pool == node && result.device == GPUS[2]) => {
            load.add(Load::of_want("gpu"))
        }
        Hardware::Withdrawn => return None,
        _ => {}
    }
    Some(load)
}

/// Whether the pod would fit if the claims that `is_freed` picks had no devices.
pub fn fits(server: &Server, pod: &Pod, node: &str, is_freed: impl Fn(&Claim) -> bool) -> bool {
    let Some(mut load) = load_on(server, node, is_freed) else {
        return pod.entries.iter().all(|entry| claim_of(server, pod, entry).and_then(node_of) == Some(node));
    };
    for entry in &pod.entries {
        match (claim_of(server, pod, entry).and_then(node_of), &entry.source) {
            (Some(other), _) if other != node => return false,
            (Some(_), _) => {}
            (None, Source::Template(want)) => load.add(Load::of_want(want)),
            (None, Source::Claim(_)) => load.add(Load::of_want("gpu")),
        }
    }
    load.fits()
}

/// `is_foreign` picks the pods of the second allocator.
pub fn check_settled(
    server: &Server,
    safety: &Safety,
    is_foreign: impl Fn(&Pod) -> bool,
) -> Result<(), String> {
    for pod in server.pods.values().filter(|pod| !pod.is_done() && !pod.deleting && !is_foreign(pod)) {
        let key = &pod.key;
        let served = is_served(server, pod);
        let problem = match &pod.node {
            _ if !served
                && server
                    .claims
                    .values()
                    .any(|claim| claim.is_reserved_for(pod) && claim.reserved_for.len() == 1) =>
            {
                "keeps some of its claims while it waits"
            }
            None if let Some(problem) = safety.placements.problem_of(server, pod) => problem,
            Some(node) if served && !is_served_on(server, pod, node) => match pod.is_reported(false) {
                true => continue,
                false => "does not say that its devices are on another node",
            },
            Some(node) if !served && fits(server, pod, node, |_| false) => "fits, but is not served",
            // Its kubelet was quicker than our report.
            Some(_) if served && pod.started && !pod.is_reported(false) => continue,
            Some(_) if !pod.is_reported(served) => "has the wrong condition",
            Some(_) if served && pod.wake.is_none() => "was not woken",
            _ => continue,
        };
        return Err(format!("{key} {problem}: {pod:?}"));
    }
    if let Some(pod) =
        server.pods.values().find(|pod| pod.job_tracking == JobTracking::Suspended && !pod.deleting)
    {
        return Err(format!("{} has stayed, and its Job does not count it", pod.key));
    }
    for claim in server.claims.values() {
        let lives = |uid: &Uid| server.pods.values().any(|pod| pod.uid == *uid && !pod.is_done());
        let leaked = claim.deleting
            || claim.placeholder().is_some()
            || claim.owner.as_ref().is_some_and(|owner| !lives(&owner.uid))
            || claim.reserved_for.iter().any(|consumer| !lives(&consumer.uid))
            || (claim.allocation.is_some() && claim.reserved_for.is_empty());
        if leaked {
            return Err(format!("{} has leaked: {claim:?}", claim.key));
        }
    }
    Ok(())
}
