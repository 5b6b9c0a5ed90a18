//! Finds the nodes that would take a pod but for their taints or a cordon.
//!
//! The filters refuse such a node before its devices are looked at, so a ranking cannot tell it from one that is of no
//! use anyway. This looks at them, and only once a pod is known to fit nowhere.

use std::collections::BTreeSet;

use super::{Ranking, evaluate::Evaluator};
use crate::{
    claims::Needs,
    model::{Node, NodeName},
    scheduler::{CachedVerdicts, NodeInfo, Query, Refusal, Snapshot, plain_specs},
};

const NAMED_TAINTS: usize = 3;

impl Snapshot {
    /// Has the ranking's summary name a node that only its taints or cordon rule out, if there is one.
    pub(crate) fn note_tainted_node(&self, needs: &Needs, query: Query, ranking: &mut Ranking) {
        let refused = ranking.refused.iter_mut().filter(|(_, refusal)| refusal.reason.is_taint_or_cordon());
        let mut tainted: Vec<_> =
            refused.filter_map(|(name, refusal)| Some((self.nodes.get(name)?, refusal))).collect();
        if tainted.is_empty() {
            return;
        }
        // An operator can act on a taint or a cordon more easily than on a node that is down.
        tainted.sort_by_key(|(info, _)| info.node.is_down());
        let mut judge = TolerantJudge::new(self, needs, query);
        if let Some((info, refusal)) = tainted.into_iter().find(|(info, _)| judge.fits(info)) {
            let message = format!("The pod would fit but for {}.", taints_and_cordon(&info.node, [needs]));
            *refusal = Refusal::new(refusal.reason, message);
            refusal.fits_otherwise = true;
        }
    }

    /// As if these nodes had no taints, and were not cordoned.
    pub(crate) fn without_taints_on<'a>(&self, nodes: impl Iterator<Item = &'a NodeName>) -> Self {
        let mut snapshot = self.clone();
        for name in nodes {
            snapshot.nodes.change(name, |info| {
                let node = Node { unschedulable: false, taints: Vec::new(), ..Node::clone(&info.node) };
                NodeInfo::edit(info).node = node.into();
            });
        }
        snapshot
    }
}

/// Judges nodes for a pod as if it tolerated everything. Inter-pod affinity is left to the caller.
pub(crate) struct TolerantJudge<'a> {
    evaluator: Evaluator<'a>,
    /// Not the snapshot's, whose verdicts are for the pod as it is.
    searches: CachedVerdicts,
}

impl<'a> TolerantJudge<'a> {
    pub fn new(snapshot: &'a Snapshot, needs: &'a Needs, query: Query<'a>) -> Self {
        let is_plain = plain_specs(needs, snapshot.ledger()).is_some();
        let mut evaluator = Evaluator::new(snapshot, needs, Query { quick: true, ..query }, is_plain);
        evaluator.filters = evaluator.filters.without_taints();
        Self { evaluator, searches: CachedVerdicts::default() }
    }

    /// Whether the node passes everything but its taints and cordon.
    pub fn fits(&mut self, info: &NodeInfo) -> bool {
        self.evaluator.judge(info, &mut self.searches).is_ok()
    }
}

/// What keeps any of the pods off the node, such as "the cordon and the taint repair:NoSchedule of node b".
pub(crate) fn taints_and_cordon<'a>(node: &Node, pods: impl IntoIterator<Item = &'a Needs>) -> String {
    let mut is_cordoned = false;
    let mut taints = BTreeSet::new();
    for tolerations in pods.into_iter().map(|needs| &needs.pod.requirements().tolerations) {
        is_cordoned |= node.is_cordoned_for(tolerations);
        taints.extend(node.untolerated_taints(tolerations).map(ToString::to_string));
    }
    let mut parts = Vec::from_iter(is_cordoned.then(|| "the cordon".to_owned()));
    parts.extend(taints.iter().take(NAMED_TAINTS).map(|taint| format!("the taint {taint}")));
    parts.extend((taints.len() > NAMED_TAINTS).then(|| "more taints".to_owned()));
    format!("{} of node {}", parts.join(" and "), node.name)
}
