//! What must hold of the stored objects: always, and once all is quiet.

use std::collections::BTreeSet;

use claimant::model::*;

use crate::{
    hardware::{Load, loads},
    server::Server,
};

fn claim_of<'a>(server: &'a Server, pod: &Pod, entry: &Entry) -> Option<&'a Claim> {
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

fn is_served(server: &Server, pod: &Pod) -> bool {
    pod.entries
        .iter()
        .all(|entry| claim_of(server, pod, entry).is_some_and(|claim| claim.is_reserved_for(pod)))
}

/// Remembers the pods that a kubelet may have started.
#[derive(Default)]
pub struct Safety(BTreeSet<Uid>);

impl Safety {
    pub fn check(&mut self, server: &Server) -> Result<(), String> {
        loads(server.claims.values())?;
        for pod in server.pods.values().filter(|pod| pod.node.is_some() && !pod.is_done()) {
            if is_served(server, pod) {
                self.0.insert(pod.uid.clone());
                if pod
                    .entries
                    .iter()
                    .any(|entry| claim_of(server, pod, entry).and_then(node_of) != pod.node.as_deref())
                {
                    return Err(format!("{} has another node's devices", pod.key));
                }
            } else if self.0.contains(&pod.uid) {
                return Err(format!("{} lost devices that it may be running on", pod.key));
            }
        }
        Ok(())
    }
}

fn fits(server: &Server, pod: &Pod, node: &str) -> bool {
    let mut load = loads(server.claims.values()).unwrap().remove(node).unwrap_or_default();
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
pub fn check_settled(server: &Server, is_foreign: impl Fn(&Pod) -> bool) -> Result<(), String> {
    for pod in server.pods.values().filter(|pod| !pod.is_done() && !is_foreign(pod)) {
        let (key, served) = (&pod.key, is_served(server, pod));
        let problem = match &pod.node {
            _ if !served
                && server
                    .claims
                    .values()
                    .any(|claim| claim.is_reserved_for(pod) && claim.reserved_for.len() == 1) =>
            {
                "keeps some of its claims while it waits"
            }
            None if served || pod.mark.is_some() => "was left half bound",
            Some(node) if !served && fits(server, pod, node) => "fits, but is not served",
            Some(_) if !pod.is_reported(served) => "has the wrong condition",
            Some(_) if served && pod.wake.is_none() => "was not woken",
            _ => continue,
        };
        return Err(format!("{key} {problem}: {pod:?}"));
    }
    for claim in server.claims.values() {
        let lives = |uid: &Uid| server.pods.values().any(|pod| pod.uid == *uid && !pod.is_done());
        let leaked = claim.deleting
            || claim.owner.as_ref().is_some_and(|owner| !lives(&owner.uid))
            || claim.reserved_for.iter().any(|consumer| !lives(&consumer.uid))
            || (claim.allocation.is_some() && claim.reserved_for.is_empty());
        if leaked {
            return Err(format!("{} has leaked: {claim:?}", claim.key));
        }
    }
    Ok(())
}
