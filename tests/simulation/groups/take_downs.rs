//! Whether the evictions that take a group down were right, by what the replica had been shown.

use std::collections::BTreeSet;

use claimant::{
    model::{Eviction, JobTracking, Pod, Uid, Write},
    reconcile::Action,
};

use super::{history::reservation_in, workloads::is_live};
use crate::{disruptions::is_protected, evictions::Sight, server::Server};

/// Judges those among one decision's actions. `sent` has the pods for which an eviction was sent before.
pub fn judge(sight: &Sight, actions: &[Action], server: &Server, sent: &BTreeSet<Uid>) -> Result<(), String> {
    let evicted = |is_dry: bool| {
        actions.iter().filter_map(move |action| match &action.write {
            Write::Evict { pod, why: Eviction::TakeDown(_), dry_run } if *dry_run == is_dry => {
                Some(server.original(pod))
            }
            _ => None,
        })
    };
    let victims = Vec::from_iter(evicted(false));
    let Some(first) = victims.first() else { return Ok(()) };
    let names: Vec<_> = victims.iter().map(|pod| &pod.key.name).collect();
    let wrong = |what: &str| Err(format!("{names:?} are taken down {what}"));
    let Some(seen) = sight.cluster(server) else { return wrong("in a turn that must not evict") };
    if victims.iter().any(|pod| pod.maker().is_none()) {
        return wrong("though no controller makes them again");
    }
    if victims.iter().any(|pod| matches!(pod.job_tracking, JobTracking::By(_))) {
        return wrong("at the cost of a Job's retry");
    }
    if !evicted(true).eq(victims.iter().cloned()) {
        return wrong("without a dry run");
    }
    let stored = seen.claims.values().filter_map(reservation_in);
    let own = stored.filter(|it| victims.iter().all(|pod| pod.group_key() == Some(it.group_key())));
    let mut plans =
        own.filter_map(|reservation| Some((reservation.size, &reservation.take_down.as_ref()?.victims)));
    let Some((size, listed)) =
        plans.find(|(_, listed)| victims.iter().all(|pod| listed.iter().any(|it| it.uid == pod.uid)))
    else {
        return wrong("without a stored plan of their own group");
    };
    // Once one has gone, the rest follow whatever has changed.
    let stays =
        |uid: &Uid| !sent.contains(uid) && seen.pods.values().any(|pod| pod.uid == *uid && !pod.deleting);
    if !listed.iter().all(|victim| stays(&victim.uid)) {
        return Ok(());
    }
    if victims.iter().filter(|pod| is_protected(pod) && pod.started).count() > sight.allowance as usize {
        return wrong("past their budget");
    }
    let counts = |pod: &&Pod| pod.group_key() == first.group_key() && pod.node.is_some() && is_live(pod);
    match victims.iter().any(|pod| pod.node.is_some()) && seen.pods.values().filter(counts).count() >= size {
        true => wrong("though their group is whole"),
        false => Ok(()),
    }
}
