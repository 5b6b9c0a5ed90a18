//! Topology spread constraints with `DoNotSchedule`: no domain gets more than `maxSkew` pods ahead of the emptiest.

use super::Filter;
use super::Obstruction;
use super::Surplus;
use super::spread_counts::SpreadCounts;
use crate::model::Name;
use crate::model::Node;
use crate::model::Pod;
use crate::model::SpreadConstraint;
use crate::scheduler::NodeInfo;
use crate::scheduler::NodeInfos;
use crate::scheduler::Refusal;
use crate::scheduler::digest;
use crate::scheduler::refusals;
use crate::{ledger::Ledger, model::sums};

refusals! {
    KEY_MISSING: SpreadKeyMissing as UnsuitableNode, by_choice =
        "The node lacks a label by which the pod must be spread.";
    SKEWED: MaxSkewExceeded as UnsuitableNode =
        "The pod's topology spread allows no more pods in the node's domain.";
}

/// Applies to a pod that has such constraints.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TopologySpread {
    /// One for each constraint.
    pub(super) counts: Vec<SpreadCounts>,
    /// In the same order. They are worded once, since they go to most nodes of the cluster.
    refusals: Vec<Refusals>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Refusals {
    key_missing: Refusal,
    skewed: Refusal,
}

impl Refusals {
    fn of(SpreadConstraint { topology_key, max_skew, min_domains, .. }: &SpreadConstraint) -> Self {
        let domains = if *min_domains > 1 { format!(" and minDomains {min_domains}") } else { String::new() };
        let key_missing =
            format!("The node lacks the label {topology_key}, by which the pod must be spread.");
        let skewed = format!(
            "The pod's topology spread, with maxSkew {max_skew}{domains}, allows no more pods in the node's {topology_key}."
        );
        Self { key_missing: Refusal::new(KEY_MISSING, key_missing), skewed: Refusal::new(SKEWED, skewed) }
    }
}

impl Filter for TopologySpread {
    const IS_LOCAL: bool = false;
    const IS_CURABLE: bool = true;

    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self> {
        let constraints = &pod.scheduling().spread;
        constraints.first().map(|_| Self {
            counts: SpreadCounts::of(constraints, pod, ledger),
            refusals: constraints.iter().map(Refusals::of).collect(),
        })
    }

    fn check(&self, _: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        self.counts.iter().zip(&self.refusals).try_for_each(|(counts, refusals)| {
            match counts.headroom(&node.node) {
                Some(0..) => Ok(()),
                Some(_) => Err(refusals.skewed.clone()),
                None => Err(refusals.key_missing.clone()),
            }
        })
    }

    fn add_obstruction(&self, _: &Pod, node: &NodeInfo, sum: &mut Obstruction) -> bool {
        self.counts.iter().all(|counts| {
            let Some((domain, headroom)) = counts.rule.domain(&node.node).zip(counts.headroom(&node.node))
            else {
                return false;
            };
            if headroom < 0 {
                sum.surpluses
                    .push(Surplus { count: headroom.unsigned_abs(), among: counts.surveyed_in(domain) });
            }
            true
        })
    }

    fn survey(&mut self, _: &Pod, nodes: &NodeInfos, _: &Ledger) {
        self.counts.iter_mut().for_each(|counts| counts.survey(nodes));
    }

    fn add_pod(&mut self, _: &Pod, other: &Pod, node: &Node, _: &Ledger) {
        self.counts.iter_mut().for_each(|counts| counts.add(other, node, 1));
    }

    fn expect_pod(&mut self, _: &Pod, other: &Pod, _: &Ledger) {
        self.counts.iter_mut().for_each(|counts| counts.expect(other));
    }

    fn likeness(&self, _: &Pod, node: &Node, is_alone: &dyn Fn(&Name) -> bool) -> u64 {
        digest(Vec::from_iter(self.counts.iter().map(|counts| counts.likeness(node, is_alone))))
    }

    /// At worst, all the others of a pod's own domain come before it, and none of any other domain.
    fn passes_in_any_order(&self, pod: &Pod, nodes: &[&Node], batch: &[(&Pod, &Node)], _: &Ledger) -> bool {
        self.counts.iter().all(|counts| {
            let selected = batch.iter().filter(|(other, _)| counts.rule.selects(other));
            let arriving = sums(selected.map(|(_, node)| (counts.rule.counted_domain(node), 1)));
            let itself = i64::from(counts.rule.selects(pod));
            nodes.iter().all(|node| {
                let others = arriving.get(&counts.rule.domain(node)).map_or(0, |count| count - itself);
                counts.headroom(node).is_none_or(|headroom| others <= headroom)
            })
        })
    }
}

/// Whether a constraint of `pod` selects `other`.
pub(crate) fn spreads_against(pod: &Pod, other: &Pod) -> bool {
    pod.key.namespace == other.key.namespace
        && pod.scheduling().spread.iter().any(|constraint| constraint.selects(&other.scheduling().labels))
}
