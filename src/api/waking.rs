//! Wakes the pods that we refused, once they fit.
//!
//! kube-scheduler leaves such a pod alone for minutes, whatever happens to devices, but tries it
//! again when one of its annotations changes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use tracing::{debug, warn};

use super::Api;
use crate::{
    claims::Needs,
    cluster::CallError,
    controller::Stop,
    ledger::{Cursor, Ledger},
    model::{NodeName, Pod, PodKey, Timestamp, Uid},
    scheduler::{Checks, Generation, NodeSet, Query, Snapshot, fingerprint},
    wire,
};

const INTERVAL: Duration = Duration::from_millis(500);
/// One freed device is no reason to wake thousands. While it stays free, each round wakes four
/// times as many as the last.
const FIRST_BATCH: usize = 8;
const CONCURRENT_WRITES: usize = 8;

/// The pods that kube-scheduler has set aside because of us.
#[derive(Default)]
pub(super) struct RefusedPods {
    /// Each with its fingerprint when it last fitted nowhere, if we know that.
    pods: BTreeMap<PodKey, Option<u64>>,
    /// Refused since the last round. The scheduler can miss a change to a pod that it has yet to put
    /// back in its queue, so these sit one round out.
    recent: BTreeSet<PodKey>,
    /// What the last round had seen, unless there is more to do anyway.
    settled: Option<Cursor>,
    /// The pods that were unschedulable in the last round.
    unschedulable: BTreeSet<Uid>,
    /// Nodes that gained room up to here have been offered to every pod.
    offered: Generation,
    batch: usize,
}

impl RefusedPods {
    /// Notes that the pod has just been refused on every node.
    pub fn add(&mut self, needs: &Needs) {
        self.pods.insert(needs.pod.key.clone(), Some(fingerprint(needs)));
        self.recent.insert(needs.pod.key.clone());
        self.settled = None;
    }

    /// Forgets a pod that has got a node.
    pub fn remove(&mut self, pod: &PodKey) {
        self.pods.remove(pod);
    }

    /// Takes on a pod of which we do not know who refused it, or when.
    fn adopt(&mut self, pod: &PodKey) {
        self.pods.entry(pod.clone()).or_default();
        self.settled = None;
    }

    /// Adopts the pods that have turned unschedulable, since an earlier leader may have refused them.
    fn catch_up(&mut self, ledger: &Ledger) {
        let before = std::mem::take(&mut self.unschedulable);
        for pod in ledger.unbound_pods().filter(|pod| pod.unschedulable) {
            self.unschedulable.insert(pod.uid.clone());
            if !before.contains(&pod.uid) {
                self.adopt(&pod.key);
            }
        }
        self.pods
            .retain(|key, _| ledger.any_pod(key).is_some_and(|pod| pod.node.is_none() && !pod.is_done()));
    }

    /// The pods to wake now. They stop waiting, until they are refused again.
    fn due(&mut self, snapshot: &Snapshot, leads: bool) -> Vec<Arc<Pod>> {
        let cursor = snapshot.ledger().cursor();
        if self.settled == Some(cursor) {
            return Vec::new();
        }
        self.catch_up(snapshot.ledger());
        let recent = std::mem::take(&mut self.recent);
        if !leads {
            return Vec::new();
        }
        let (eased, offered) = snapshot.eased_since(self.offered);
        let (early, mut due): (Vec<_>, Vec<_>) =
            self.fitting(snapshot, &eased).into_iter().partition(|pod| recent.contains(&pod.key));
        let batch = self.batch.max(FIRST_BATCH);
        if due.len() > batch {
            due.sort_by_key(|pod| (Reverse(pod.priority), pod.created));
            due.truncate(batch);
            self.batch = batch.saturating_mul(4);
            self.settled = None;
        } else {
            self.batch = 0;
            self.settled = Some(cursor);
            self.offered = offered;
        }
        due.iter().chain(&early).for_each(|pod| self.remove(&pod.key));
        early.iter().for_each(|pod| self.adopt(&pod.key));
        due
    }

    /// A pod is tried on the nodes that have gained room, or on all if it or its claims have changed.
    fn fitting(&mut self, snapshot: &Snapshot, eased: &[NodeName]) -> Vec<Arc<Pod>> {
        let ledger = snapshot.ledger();
        let mut alike = HashMap::new();
        let mut fitting = Vec::new();
        for (key, known) in std::mem::take(&mut self.pods) {
            let Some(pod) =
                ledger.any_pod(&key).filter(|pod| snapshot.restricts_plain_pods() || pod.may_need_devices())
            else {
                continue;
            };
            let needs = Needs::of(ledger, pod);
            let current = Some(fingerprint(&needs));
            let nodes = (known == current).then_some(eased);
            let query = Query { nodes: NodeSet::new(nodes), checks: Checks::Lasting, ..Query::default() };
            let fits = *alike
                .entry((current, nodes.is_some()))
                .or_insert_with(|| !snapshot.rank(&needs, query).fits.is_empty());
            fitting.extend(fits.then(|| pod.clone()));
            self.pods.insert(key, if fits { known } else { current });
        }
        fitting
    }
}

/// Wakes the pods that fit, twice a second. It also keeps the snapshot up to date while no call comes.
pub(super) async fn run(api: Api) -> Stop {
    loop {
        tokio::time::sleep(INTERVAL).await;
        if !api.is_ready() {
            continue;
        }
        let leads = api.handle.read(|state, now| state.permission.leads(now));
        let due = api.with_snapshot(move |api, snapshot| api.refused.lock().due(snapshot, leads)).await;
        let api = &api;
        let failed: Vec<_> =
            stream::iter(due).map(|pod| wake(api, pod)).buffer_unordered(CONCURRENT_WRITES).collect().await;
        if failed.iter().any(Option::is_some) {
            let refused = api.refused.clone();
            api.off_thread(move || failed.iter().flatten().for_each(|pod| refused.lock().adopt(pod))).await;
            tokio::time::sleep(4 * INTERVAL).await;
        }
    }
}

/// Gives the pod back if it still needs waking.
async fn wake(api: &Api, pod: Arc<Pod>) -> Option<PodKey> {
    debug!(pod = %pod.key, "waking a pod that fits now");
    api.handle.cluster.hold_off().await;
    match api.handle.cluster.call(wire::wake(&pod.key, &pod.uid, Timestamp::now())).await {
        Ok(_) | Err(CallError::NotFound(_)) => None,
        Err(error) => {
            warn!(pod = %pod.key, %error, "cannot wake a pod");
            Some(pod.key.clone())
        }
    }
}
