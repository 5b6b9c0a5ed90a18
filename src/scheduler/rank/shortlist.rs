//! The few nodes that stand for all others in a decision.
//!
//! Ties go by name. So the first few nodes of each class give the same answer as all nodes would, and so does the first of
//! each class of required domains. Pods whose rules are about other pods look at every node.

use std::collections::HashSet;

use super::{MAX_ENDS_COMPARED, evaluate::Evaluator};
use crate::{
    claims::Needs,
    model::{CPU, NodeName},
    scheduler::{CacheKey, Checks, GroupRules, NodeInfo, NodeSet, Query, Snapshot, digest, plain_specs},
};

/// A shortlist is made only where it could be so many times shorter than the list of nodes.
const LEAST_GAIN: usize = 16;

impl Snapshot {
    /// Some nodes, by name, among which the pods are placed as they would be among all. None where all must be looked at.
    /// None of the pods may count as load here.
    pub(in crate::scheduler) fn shortlist(
        &self,
        pods: &[Needs],
        rules: &GroupRules,
        query: Query,
    ) -> Option<Vec<NodeName>> {
        let compares_ends = pods.len() == 1 && !rules.limits_nodes() && self.ledger().has_time_limits();
        let count = if compares_ends { MAX_ENDS_COMPARED } else { pods.len() };
        let label = rules.topology.required.as_ref();
        let is_free_choice = matches!(query.nodes, NodeSet::All)
            && query.checks == Checks::All
            && (rules.topology.preferred.is_empty() && rules.segments.is_empty())
            && (label.is_none() || rules.is_open_to_any_domain());
        if !is_free_choice || query.ranks_all || self.nodes.len() < LEAST_GAIN * count {
            return None;
        }
        let mut kinds = self.plain_kinds(pods, Query { quick: true, ..query })?;
        let (_, first) = kinds.first()?;
        let way = first.way_of_looking();
        if kinds.iter().any(|(_, other)| other.way_of_looking() != way) {
            return None;
        }
        let classes = self.cache.classes.of(digest((way, label)));
        let mut classes = classes.lock();
        if !std::mem::replace(&mut classes.was_asked_for, true) {
            return None;
        }
        let (_, evaluator) = kinds.first_mut()?;
        classes.update(&self.nodes, label, |info| evaluator.class_of(info));
        let cpu = pods.iter().map(|needs| needs.pod.requirements().requests.get(CPU)).min()?;
        let mut may_suffice = |info: &NodeInfo| {
            let mut kinds = kinds.iter_mut();
            kinds.any(|(key, it)| !it.lacks_devices(info, &mut self.cache.verdicts.of(key.clone()).lock()))
        };
        let mut names = match label {
            Some(_) => classes.nodes_of_first_domains(),
            None => {
                classes.first_nodes(count, cpu, |name| self.nodes.get(name).is_some_and(|it| may_suffice(it)))
            }
        };
        names.sort_unstable();
        (!classes.is_empty() && names.len() <= self.nodes.len() / 2).then_some(names)
    }

    /// An evaluator for each kind of pod. None if more about some pod matters than what it asks of its own node.
    fn plain_kinds<'a>(
        &'a self,
        pods: &'a [Needs],
        query: Query<'a>,
    ) -> Option<Vec<(CacheKey, Evaluator<'a>)>> {
        let mut kinds = Vec::<(CacheKey, _)>::new();
        let mut claims = HashSet::new();
        for needs in pods {
            let pod = &needs.pod;
            let evaluator = Evaluator::new(self, needs, query, true);
            let mut bears_on_members = || {
                !pod.scheduling().volumes.is_empty()
                    || evaluator.filters.may_clash(pod)
                    || !needs.entries.iter().all(|need| claims.insert(&need.key))
            };
            if pod.scheduling().preferences.is_some()
                || self.cluster_wide(pod, query.checks).can_refuse(pod)
                || (pods.len() > 1 && bears_on_members())
            {
                return None;
            }
            let key = evaluator.cache_key(plain_specs(needs, self.ledger())?);
            if kinds.iter().all(|(known, _)| *known != key) {
                kinds.push((key, evaluator));
            }
        }
        Some(kinds)
    }
}
