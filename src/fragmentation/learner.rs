//! Decides when the mix is learned anew.

use std::sync::Arc;

use super::Mix;
use crate::{fragmentation::Tracking, ledger::Ledger, model::Pod, selector::Selectors};

/// Up to so many pods, each of them can change the picture.
const FEW_PODS: usize = 64;
/// Beyond that, the mix is learned after one change for so many pods. A pod makes two or three.
const PODS_PER_CHANGE: usize = 5;
/// A new mix has every node judged again, so a large cluster waits for one change for so many nodes.
const NODES_PER_CHANGE: usize = 50;

/// The mix depends on nothing but the pods that exist when it is learned, so nothing of it is stored.
#[derive(Default)]
pub struct Learner {
    mix: Arc<Mix>,
    /// The count of changes from which on the mix is out of date.
    due_at: u64,
    /// Its own, so that verdicts on every device of the cluster displace nobody else's.
    selectors: Selectors,
}

impl Learner {
    pub fn mix(&self) -> &Arc<Mix> {
        &self.mix
    }

    /// `changes` is a count that only grows, such as [`Ledger::demand_changes`].
    pub fn is_due(&self, changes: u64) -> bool {
        changes >= self.due_at
    }

    pub fn learn<'a>(&mut self, pods: impl Iterator<Item = &'a Arc<Pod>>, ledger: &'a Ledger, changes: u64) {
        let mut count = 0;
        self.mix =
            Arc::new(Mix::learn(Tracking::Chief, pods.inspect(|_| count += 1), ledger, &self.selectors));
        let by_pods = if count < FEW_PODS { 1 } else { count / PODS_PER_CHANGE };
        self.due_at = changes + by_pods.max(ledger.node_count() / NODES_PER_CHANGE) as u64;
    }
}
