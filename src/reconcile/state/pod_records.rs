//! What we remember of each pod beyond the object, and which pods wait on which node.
//!
//! None of it is stored. A new leader starts without it, and finds out again in each pod's first turn.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::own_annotations::Annotation;
use crate::{
    ledger::{Ledger, Nodes},
    model::{Cause, Moment, NodeName, Pod, PodKey, PoolId, Reason, Uid, Version},
    reconcile::{
        queue::{Rank, Unit},
        step::NotPlaced,
        wait_list::WaitList,
    },
};

/// From this many other pods waiting on its node, a pod's message no longer names the holders.
const MANY_WAITING: usize = 4;
/// One change can alter the message of every pod that waits. Such rewordings are paced, so that they
/// cannot hold up the writes that serve pods.
const REWORDING_INTERVAL: Duration = Duration::from_millis(100);
const REWORDING_BURST: Duration = Duration::from_secs(1);

/// What a search for a gated pod's node depends on, apart from the cluster. A change has the pod tried again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct SchedulingInputs {
    pub spec_hash: u64,
    pub suspended: bool,
    pub nominated: bool,
    pub has_loan: bool,
}

/// What is remembered of one pod.
#[derive(Debug, Default)]
pub(super) struct PodRecord {
    uid: Uid,
    /// The version at which we first saw the pod.
    arrival: Version,
    /// When we first saw the pod on a node, or got a bind call for it.
    pub queued_at: Option<Moment>,
    pub placed_by_scheduler: bool,
    /// Since when the creation of a claim has been left to the stock controller.
    pub awaiting_claim: Option<Moment>,
    /// Why it waits, if it does.
    pub reason: Option<Reason>,
    /// The pools on its node whose freed devices wake it. None stands for any.
    pub useful_pools: Option<BTreeSet<PoolId>>,
    /// The unit in which a gated or deferred pod waits for a node.
    pub unit: Option<Unit>,
    /// When it joined that unit.
    pub joined_at: Moment,
    /// What held when that unit was last queued for this pod.
    pub last_tried: Option<SchedulingInputs>,
    /// What came of that.
    pub outcome: Option<NotPlaced>,
    /// Why no eviction would help.
    pub no_victims: Option<Cause>,
    /// Why its group, which cannot be whole as it is, is not started again.
    pub not_restarted: Option<Cause>,
    /// It has had room without starting, so nothing is freed for it before then.
    pub no_plan_until: Moment,
    /// What our writes to its cached version say.
    pub sent_annotations: Vec<Annotation>,
    /// We have set out to reserve for it behind its gate, and have not seen it placed since.
    pub was_attempted: bool,
    rewording_at: Option<Moment>,
}

/// The record of every pod that takes turns.
#[derive(Debug, Default)]
pub(super) struct PodRecords {
    records: BTreeMap<PodKey, PodRecord>,
    /// The pods that a change to a node wakes.
    by_node: WaitList<NodeName, (), PodKey>,
    last_rewording: Moment,
}

impl PodRecords {
    /// The record of the pod with this name.
    pub fn get(&self, pod: &PodKey) -> Option<&PodRecord> {
        self.records.get(pod)
    }

    /// The pod's record, which starts afresh if the name was another pod's.
    pub fn entry(&mut self, pod: &Pod) -> &mut PodRecord {
        if self.records.get(&pod.key).is_some_and(|record| record.uid != pod.uid) {
            self.forget(&pod.key);
        }
        let new = || PodRecord { uid: pod.uid.clone(), arrival: pod.version, ..PodRecord::default() };
        self.records.entry(pod.key.clone()).or_insert_with(new)
    }

    /// The rank of the pod's turns.
    pub fn rank(&mut self, pod: &Pod, ledger: &Ledger) -> Rank {
        Rank::of_pod(pod, self.entry(pod).arrival, ledger)
    }

    /// Drops all that is known of the pod. Returns the unit that it was in.
    pub fn forget(&mut self, pod: &PodKey) -> Option<Unit> {
        self.by_node.remove(pod);
        self.records.remove(pod)?.unit
    }

    /// Has the pod woken by whatever helps this node, or by nothing.
    pub fn subscribe(&mut self, pod: &Pod, node: Option<&NodeName>) {
        self.entry(pod).useful_pools = None;
        match node {
            Some(node) => self.by_node.insert(node.clone(), (), pod.key.clone()),
            None => drop(self.by_node.remove(&pod.key)),
        }
    }

    /// Each pod that waits, with its reason.
    pub fn waiting(&self) -> impl Iterator<Item = (&PodKey, Reason)> {
        self.records.iter().filter_map(|(pod, record)| Some((pod, record.reason?)))
    }

    /// The pods that a change to one of these nodes wakes.
    pub fn waiting_on(&self, nodes: &Nodes) -> Vec<PodKey> {
        self.by_node.on(nodes)
    }

    /// Those of the pods that wait on `reached` whom a device that was freed in the pool could help.
    pub fn waiting_for(&self, pool: &PoolId, reached: &Nodes) -> Vec<PodKey> {
        let is_useful =
            |record: &PodRecord| record.useful_pools.as_ref().is_none_or(|pools| pools.contains(pool));
        self.waiting_on(reached).into_iter().filter(|pod| self.get(pod).is_some_and(is_useful)).collect()
    }

    /// Whether several other pods wait on the node.
    pub fn is_crowded(&self, pod: &PodKey, node: &NodeName) -> bool {
        let waits =
            |other: &&PodKey| *other != pod && self.get(other).is_some_and(|record| record.reason.is_some());
        self.by_node.line(node).filter(waits).nth(MANY_WAITING - 1).is_some()
    }

    /// Takes the pod's turn to be reworded, or says when that comes.
    pub fn reword(&mut self, pod: &Pod, now: Moment) -> Result<(), Moment> {
        let at = self.entry(pod).rewording_at.take().unwrap_or_else(|| {
            self.last_rewording =
                self.last_rewording.max(now.saturating_sub(REWORDING_BURST)) + REWORDING_INTERVAL;
            self.last_rewording
        });
        if at <= now {
            return Ok(());
        }
        self.entry(pod).rewording_at = Some(at);
        Err(at)
    }
}
