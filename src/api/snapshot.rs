//! How a call gets its snapshot, and the questions that several protocols ask of one.
//!
//! The controller's lock is held only to clone the ledger, so no ranking delays a pinned pod or a review.

use std::sync::Arc;

use super::{
    Api,
    failure::{Failure, check_pod_key, pod_size},
};
use crate::{
    claims::Needs,
    model::{NodeName, Pod, Timestamp},
    scheduler::{Checks, NodeSet, Query, Ranking, RefusalReason, Snapshot},
    wire::{self, Detail},
};

impl Api {
    /// The cluster as the watches show it now. Only for worker threads, since catching up can take a while.
    pub(super) fn snapshot(&self) -> Snapshot {
        self.handle.refresh_mix();
        Snapshot::clone(self.handle.read(|state, _| state.cluster(Timestamp::now())).get())
    }

    pub(super) async fn with_snapshot<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Snapshot) -> T + Send + 'static,
    ) -> T {
        let api = self.clone();
        self.off_thread(move || work(&api, &api.snapshot())).await
    }
}

/// A pod that a call brings along.
pub(super) fn decode_pod(json: &str) -> Result<Arc<Pod>, Failure> {
    pod_size(json)?;
    let pod = wire::decode_pod(json, Detail::Scoring)?;
    check_pod_key(&pod.key)?;
    Ok(Arc::new(pod))
}

/// A caller's copy of a pod can be older than ours, and miss what an earlier bind has written.
pub(super) fn needs_of(snapshot: &Snapshot, pod: &Arc<Pod>) -> Needs {
    let ledger = snapshot.ledger();
    match ledger.pod(&pod.key).filter(|ours| ours.uid == pod.uid && ours.version > pod.version) {
        Some(newer) => {
            Needs::of(ledger, &Arc::new(Pod { scheduling: pod.scheduling.clone(), ..Pod::clone(newer) }))
        }
        None => Needs::of(ledger, pod),
    }
}

/// Ranks the nodes that another scheduler has found feasible.
pub(super) fn rank_feasible(
    snapshot: &Snapshot,
    needs: &Needs,
    nodes: &[NodeName],
    binding: bool,
) -> Ranking {
    let query =
        Query { nodes: NodeSet::Among(nodes), checks: Checks::DevicesOnly, binding, ..Query::default() };
    let mut ranking = snapshot.rank(needs, query);
    if ranking.refused.iter().any(|(_, refusal)| refusal.reason.gist().is_none()) {
        snapshot.diagnose(needs, query, &mut ranking);
    }
    // That scheduler may know of a node before we do.
    if needs.entries.is_empty() {
        ranking.refused.retain(|(_, refusal)| refusal.reason != RefusalReason::NO_SUCH_NODE);
    }
    ranking
}
