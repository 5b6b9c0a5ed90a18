//! Whether evictions were right.
//!
//! The cluster can change while an eviction is on its way, and no controller can help that. So each is judged by the objects
//! that the replica's watches had delivered when it began to decide, with arithmetic that owes nothing to the ledger.

use std::{collections::BTreeSet, time::Duration};

use claimant::{
    ledger::Ledger,
    model::{
        Claim, Eviction, JobTracking, Means, NodeName, Nomination, Pod, Source, Timestamp, Uid, Victim, Write,
    },
    reconcile::Action,
};

use crate::{
    disruptions::{A_YEAR, is_protected},
    hardware::{self, Hardware, Load},
    held_back::Job,
    server::Server,
    verdict::{claim_of, load_on},
};

/// Nobody may count on a pod that has stayed so long past its grace period.
const STUCK_AFTER: Duration = Duration::from_secs(60);

/// What a replica had been shown when it took a snapshot.
pub struct Sight {
    /// Read only for its objects. None for a turn that must not evict.
    pub ledger: Option<Ledger>,
    pub preempts: bool,
    pub allowance: u32,
    pub tainted: BTreeSet<NodeName>,
    pub wall: Timestamp,
}

fn nomination_of(claim: &Claim) -> Option<&Nomination> {
    claim.placeholder()?.nomination.as_deref()
}

impl Sight {
    /// Judges the evictions among one decision's actions. `sent` has the pods for which one was sent before.
    pub fn judge(&self, actions: &[Action], server: &Server, sent: &BTreeSet<Uid>) -> Result<(), String> {
        let evictions = |is_dry: bool| {
            actions.iter().enumerate().filter_map(move |(at, action)| match &action.write {
                Write::Evict { pod, why: Eviction::Preemption(preemptor), dry_run } if *dry_run == is_dry => {
                    Some((at, pod, preemptor))
                }
                _ => None,
            })
        };
        let Some((first, _, preemptor)) = evictions(false).next() else { return Ok(()) };
        let victims: Vec<_> = evictions(false).map(|(_, pod, _)| server.original(pod)).collect();
        let names: Vec<_> = victims.iter().map(|pod| &pod.key.name).collect();
        let wrong = |what: &str| Err(format!("{names:?} are evicted for {preemptor}, {what}"));
        if !victims
            .iter()
            .all(|victim| evictions(true).any(|(at, pod, _)| at < first && pod.uid == victim.uid))
        {
            return wrong("without a dry run");
        }
        let Some(seen) = self.cluster(server).filter(|_| self.preempts) else {
            return wrong("in a turn that must not evict");
        };
        let is_theirs = |claim: &&Claim| {
            claim.placeholder().is_some_and(|placeholder| placeholder.pod == *preemptor)
                && nomination_of(claim).is_some_and(|nomination| {
                    let is_listed = |pod: &Pod| nomination.victims.iter().any(|victim| victim.uid == pod.uid);
                    victims.iter().all(is_listed)
                })
        };
        let Some(stored) = seen.claims.values().find(is_theirs) else {
            return wrong("without a stored plan");
        };
        let nomination = nomination_of(stored).unwrap();
        let nominees: Vec<_> = seen.pods.values().filter(|pod| nomination.node_of(pod).is_some()).collect();
        if victims.iter().any(|victim| matches!(victim.job_tracking, JobTracking::By(_))) {
            return wrong("at the cost of a Job's retry");
        }
        if nominees.iter().any(|nominee| victims.iter().any(|victim| victim.priority >= nominee.priority)) {
            return wrong("but one has no lower priority");
        }
        let is_staying =
            |uid: &Uid| seen.pods.values().any(|pod| pod.uid == *uid && !pod.deleting && !pod.is_done());
        // An eviction is carried through, and the rest of a group follows it, whatever has become of the preemptor.
        let follows = |pod: &Pod| {
            let group = nomination
                .victims
                .iter()
                .find(|victim| victim.uid == pod.uid)
                .and_then(|victim| victim.group);
            let has_begun = |other: &Victim| !is_staying(&other.uid) || sent.contains(&other.uid);
            sent.contains(&pod.uid)
                || (group.is_some()
                    && nomination.victims.iter().any(|other| other.group == group && has_begun(other)))
        };
        if victims.iter().filter(|pod| is_protected(pod) && pod.node.is_some() && !follows(pod)).count()
            > self.allowance as usize
        {
            return wrong("past their budget");
        }
        if victims.iter().all(follows) {
            return Ok(());
        }
        // The UID of a member that has yet to be made begins with that of the first.
        let of_stand_ins = format!("{}-", nomination.pods[0].uid);
        let existing = nomination.pods.iter().filter(|nominee| !nominee.uid.starts_with(&of_stand_ins));
        if nominees.len() < existing.count() || nominees.iter().any(|pod| pod.deleting || pod.is_done()) {
            return wrong("which is gone");
        }
        if nominees.iter().any(|pod| pod.entries.iter().any(|entry| claim_of(&seen, pod, entry).is_none())) {
            return wrong("which lacks a claim");
        }
        if victims.len() > 1
            && !victims[0]
                .group_key()
                .is_some_and(|group| victims.iter().all(|pod| pod.group_key().as_ref() == Some(&group)))
        {
            return wrong("with no look at the plan in between");
        }
        let is_slow = |pod: &Pod| pod.grace_seconds == A_YEAR && pod.node.is_some() && !pod.is_done();
        let is_victim = |pod: &&Pod| nomination.victims.iter().any(|victim| victim.uid == pod.uid);
        if seen.pods.values().filter(is_victim).any(is_slow) && !victims.iter().any(is_slow) {
            return wrong("long before the slowest victim has gone");
        }
        let is_evicting =
            |claim: &&Claim| nomination_of(claim).is_some_and(|other| other.means == Means::Evict);
        let listed =
            seen.claims.values().filter(is_evicting).flat_map(|claim| &nomination_of(claim).unwrap().victims);
        let doomed: BTreeSet<_> = listed.map(|victim| &victim.uid).collect();
        let is_left_behind = |pod: &Pod| {
            pod.node.is_some()
                && is_staying(&pod.uid)
                && !doomed.contains(&pod.uid)
                && Job::of(pod).is_some_and(|job| victims.iter().any(|victim| job.has(victim)))
        };
        if seen.pods.values().any(is_left_behind) {
            return wrong("without the rest of their group");
        }
        match self.would_fit(&seen, stored, &nominees, &doomed) {
            true => Ok(()),
            false => wrong("which would not fit even so"),
        }
    }

    fn would_fit(&self, seen: &Server, stored: &Claim, nominees: &[&Pod], doomed: &BTreeSet<&Uid>) -> bool {
        let nomination = nomination_of(stored).unwrap();
        let stays = |pod: &Pod| match pod.leaves_by {
            _ if pod.is_done() => false,
            Some(_) if pod.grace_seconds == A_YEAR => {
                nomination.victims.iter().all(|victim| victim.uid != pod.uid)
            }
            Some(due) => due + STUCK_AFTER < self.wall,
            None => !doomed.contains(&pod.uid),
        };
        let gives_way = |claim: &&Claim| claim.uid == stored.uid || nomination.displaces.contains(&claim.uid);
        let open: Vec<_> = seen
            .claims
            .values()
            .filter(gives_way)
            .filter_map(Claim::placeholder)
            .map(|own| &own.uid)
            .collect();
        let is_freed = |claim: &Claim| match claim.placeholder() {
            Some(placeholder) => claim.deleting || open.contains(&&placeholder.uid),
            None => !seen.pods.values().any(|pod| claim.is_reserved_for(pod) && stays(pod)),
        };
        nomination.pods.iter().all(|nominee| {
            let node = &nominee.node;
            let Some(mut load) = load_on(seen, node, is_freed) else { return false };
            let mut counted = BTreeSet::new();
            for pod in nominees.iter().filter(|pod| nomination.node_of(pod) == Some(node)) {
                for entry in &pod.entries {
                    let kept = claim_of(seen, pod, entry).filter(|claim| !is_freed(claim));
                    match (kept.and_then(|claim| claim.allocation.as_ref()), &entry.source) {
                        (Some(allocation), _) if allocation.results()[0].pool != node.0 => return false,
                        (Some(_), _) => {}
                        (None, Source::Template(want)) => load.add(Load::of_want(want)),
                        (None, Source::Claim(name)) if counted.insert(name) => load.add(Load::of_want("gpu")),
                        (None, Source::Claim(_)) => {}
                    }
                }
            }
            load.fits()
        })
    }

    /// The objects that the replica had been shown, as they were stored.
    pub fn cluster(&self, server: &Server) -> Option<Server> {
        let ledger = self.ledger.as_ref()?;
        let mut seen = Server::default();
        seen.pods = ledger.pods_in(&"ns".into()).map(|pod| (pod.key.clone(), server.original(pod))).collect();
        seen.claims = ledger.claims().map(|claim| (claim.key.clone(), Claim::clone(claim))).collect();
        let state = |node: &NodeName| match ledger.pool(&hardware::pool(node)) {
            None => Hardware::Withdrawn,
            Some(_) if self.tainted.contains(node) => Hardware::OneGpuTainted,
            Some(_) => Hardware::Whole,
        };
        seen.hardware = server.hardware.keys().map(|node| (node.clone(), state(node))).collect();
        Some(seen)
    }
}
