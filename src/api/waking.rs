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

use super::{Api, desk::Desk};
use crate::{
    cluster::CallError,
    controller::Stop,
    ledger::Cursor,
    model::{Pod, PodKey, Timestamp},
    scoring::{Checks, Query, Stamp, Subject},
    wire,
};

const INTERVAL: Duration = Duration::from_millis(500);
/// One freed device is no reason to wake thousands. While it stays free, each round wakes four
/// times as many as the last.
const FIRST_BATCH: usize = 8;
const CONCURRENT_WRITES: usize = 8;

#[derive(Default)]
pub(super) struct Waiting {
    /// Each with its fingerprint when it last fitted nowhere, if we know that.
    pods: BTreeMap<PodKey, Option<u64>>,
    /// Refused since the last round. The scheduler can miss a change to a pod that it has yet to put
    /// back in its queue, so these sit one round out.
    recent: BTreeSet<PodKey>,
    /// What the last round had seen, unless there is more to do anyway.
    settled: Option<(Stamp, Cursor)>,
    /// Nodes that were eased up to here have been offered to every pod.
    offered: Stamp,
    batch: usize,
}

impl Waiting {
    pub fn refuse(&mut self, subject: &Subject) {
        self.pods.insert(subject.workload.key.clone(), Some(subject.fingerprint()));
        self.recent.insert(subject.workload.key.clone());
        self.settled = None;
    }

    pub fn admit(&mut self, pod: &PodKey) {
        self.pods.remove(pod);
    }

    /// Takes on a pod of which we do not know who refused it, or when.
    pub fn adopt(&mut self, pod: &PodKey) {
        self.pods.entry(pod.clone()).or_default();
        self.settled = None;
    }
}

impl Desk {
    /// The pods to wake now. They stop waiting, until they are refused again.
    fn due(&mut self, leads: bool) -> Vec<Arc<Pod>> {
        let cursor = self.handle.read(|state, _| state.ledger().cursor());
        let stamp = self.fleet.stamp();
        if self.waiting.settled == Some((stamp, cursor)) {
            return Vec::new();
        }
        self.waiting.pods.retain(|key, _| self.unbound.get(key).is_some_and(|known| !known.pod.is_done()));
        let recent = std::mem::take(&mut self.waiting.recent);
        if !leads {
            return Vec::new();
        }
        let (early, mut due): (Vec<_>, Vec<_>) =
            self.fitting().into_iter().partition(|pod| recent.contains(&pod.key));
        let batch = self.waiting.batch.max(FIRST_BATCH);
        if due.len() > batch {
            due.sort_by_key(|pod| (Reverse(pod.priority), pod.created));
            due.truncate(batch);
            (self.waiting.batch, self.waiting.settled) = (batch.saturating_mul(4), None);
        } else {
            (self.waiting.batch, self.waiting.settled, self.waiting.offered) =
                (0, Some((stamp, cursor)), stamp);
        }
        due.iter().chain(&early).for_each(|pod| self.waiting.admit(&pod.key));
        early.iter().for_each(|pod| self.waiting.adopt(&pod.key));
        due
    }

    /// A pod is tried on the nodes that were eased, or on all if it or its claims have changed.
    fn fitting(&mut self) -> Vec<Arc<Pod>> {
        if self.waiting.pods.is_empty() {
            return Vec::new();
        }
        let (eased, restricts) =
            (self.fleet.eased_since(self.waiting.offered), self.fleet.restricts_plain_pods());
        let (mut alike, mut fitting) = (HashMap::new(), Vec::new());
        for (key, known) in std::mem::take(&mut self.waiting.pods) {
            let Some(applicant) = self.unbound.get(&key).filter(|a| restricts || a.pod.may_need_devices())
            else {
                continue;
            };
            let subject = self.subject(applicant);
            let fingerprint = Some(subject.fingerprint());
            let nodes = (known == fingerprint).then_some(&eased[..]);
            let query = Query { nodes, checks: Checks::Lasting, binding: true };
            let fits = *alike
                .entry((fingerprint, nodes.is_some()))
                .or_insert_with(|| !self.fleet.rank(&subject, query).fits.is_empty());
            fitting.extend(fits.then(|| applicant.pod.clone()));
            self.waiting.pods.insert(key, if fits { known } else { fingerprint });
        }
        fitting
    }
}

/// Also keeps the desk up to date while no call comes.
pub(super) async fn run(api: Api) -> Stop {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let leads = api.is_ready() && api.handle.read(|state, now| state.leads(now));
        let due = api.at_desk(move |desk| desk.due(leads)).await;
        let api = &api;
        let failed: Vec<_> =
            stream::iter(due).map(|pod| wake(api, pod)).buffer_unordered(CONCURRENT_WRITES).collect().await;
        if failed.iter().any(Option::is_some) {
            api.at_desk(move |desk| failed.iter().flatten().for_each(|pod| desk.waiting.adopt(pod))).await;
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
