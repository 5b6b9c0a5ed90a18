//! Cuts a group into segments: runs of ranks that must share one value of a node label.
//!
//! Each role is cut by itself. Its ranks are counted through its replicas, so a segment may have several of those.

use std::collections::{BTreeMap, BTreeSet};

use super::group_terms::SegmentTerms;
use crate::{
    ledger::Ledger,
    model::{Cause, GroupName, Name, Pod, PodKey, RoleId, WorkloadKind, grouped},
};

/// The pods of a request that are in one segment.
#[derive(Clone, Debug)]
pub struct Segment {
    pub label: Name,
    pub pods: Vec<PodKey>,
    /// The label's value where the rest of the segment is, if some of it has a place already.
    pub domain: Option<Name>,
}

/// The members of one role, by rank.
#[derive(Default)]
struct RoleMembers<'a> {
    asked: Vec<&'a Pod>,
    others: Vec<&'a Pod>,
}

/// The segments of the `asked` pods, by role and rank. `others` are the remaining live members of their group.
pub(super) fn segments_of(asked: &[&Pod], others: &[&Pod], ledger: &Ledger) -> Result<Vec<Segment>, Cause> {
    let mut segments = Vec::new();
    for role in roles(asked, others) {
        let Some(terms) = role.terms()? else { continue };
        role.asked.first().map_or(Ok(()), |pod| terms.check_label(pod, ledger))?;
        let label = &terms.label;
        let by_rank = role.by_segment(terms.size);
        let runs = by_rank.map_or_else(
            || role.fill_up(&terms, ledger),
            |runs| {
                let domain =
                    |run: &RoleMembers| run.others.iter().find_map(|pod| domain_of(pod, label, ledger));
                runs.into_iter().map(|run| (domain(&run), run.asked)).collect()
            },
        );
        for (domain, pods) in runs.into_iter().filter(|(_, pods)| !pods.is_empty()) {
            let pods = pods.iter().map(|pod| pod.key.clone()).collect();
            segments.push(Segment { label: label.clone(), pods, domain });
        }
    }
    Ok(segments)
}

/// Of the `bound` members, those that are in a segment with one of the `waiting`. None unless all of those are in segments.
pub fn rest_of_segments(waiting: &[&Pod], bound: &[&Pod], ledger: &Ledger) -> Option<BTreeSet<PodKey>> {
    let mut rest = BTreeSet::new();
    for role in roles(waiting, bound).filter(|role| !role.asked.is_empty()) {
        let terms = role.terms().ok()??;
        match role.by_segment(terms.size) {
            Some(runs) => {
                let broken = runs.into_iter().filter(|run| !run.asked.is_empty());
                rest.extend(broken.flat_map(|run| run.others).map(|pod| pod.key.clone()));
            }
            None => {
                let mut by_domain = role.by_domain(&terms.label, ledger);
                let broken = role.fill_up(&terms, ledger).into_iter().filter(|(_, pods)| !pods.is_empty());
                for there in broken.filter_map(|(domain, _)| by_domain.remove(&domain?)) {
                    rest.extend(there[..there.len() % terms.size].iter().map(|pod| pod.key.clone()));
                }
            }
        }
    }
    Some(rest)
}

/// The pods of each segment, for members that have their nodes.
pub(super) fn whole_segments(members: &[&Pod], ledger: &Ledger) -> Vec<BTreeSet<PodKey>> {
    let keys = |pods: &[&Pod]| pods.iter().map(|pod| pod.key.clone()).collect();
    let mut segments = Vec::new();
    for role in roles(&[], members) {
        let Ok(Some(terms)) = role.terms() else { continue };
        match role.by_segment(terms.size) {
            Some(runs) => segments.extend(runs.iter().map(|run| keys(&run.others))),
            None => {
                let by_domain = role.by_domain(&terms.label, ledger);
                segments.extend(by_domain.values().flat_map(|there| there.chunks(terms.size)).map(keys));
            }
        }
    }
    segments
}

/// Nothing but their annotations tells the roles of pods apart that have no workload.
fn roles<'a>(asked: &[&'a Pod], others: &[&'a Pod]) -> impl Iterator<Item = RoleMembers<'a>> {
    type RoleKey<'a> = (RoleId<'a>, Option<[&'a Option<Name>; 2]>);
    let key = |pod: &'a Pod| -> RoleKey<'a> {
        let role = pod.scheduling().rank().role;
        let stated = pod.membership().map(|it| [&it.segment_size, &it.segment_topology]);
        (role, stated.filter(|_| role.name.is_empty()))
    };
    let mut roles = BTreeMap::<_, RoleMembers>::new();
    if asked.iter().chain(others).any(|pod| pod.membership().is_some_and(|it| it.has_segments())) {
        asked.iter().for_each(|pod| roles.entry(key(pod)).or_default().asked.push(pod));
        others.iter().for_each(|pod| roles.entry(key(pod)).or_default().others.push(pod));
    }
    roles.into_values()
}

impl<'a> RoleMembers<'a> {
    fn all(&self) -> impl Iterator<Item = &'a Pod> + Clone {
        self.asked.iter().chain(&self.others).copied()
    }

    /// The newest pod has the newest template. What either template of a LeaderWorkerSet says holds for both.
    fn terms(&self) -> Result<Option<SegmentTerms>, Cause> {
        let is_silent = |pod: &Pod| {
            pod.maker().is_some_and(|maker| maker.is(WorkloadKind::LeaderWorkerSet))
                && !pod.membership().is_some_and(|it| it.has_segments())
        };
        let newest =
            self.all().filter(|pod| !is_silent(pod)).max_by_key(|pod| (pod.node.is_none(), pod.created));
        newest.map_or(Ok(None), SegmentTerms::of)
    }

    /// The members of each segment. None unless they all have an index.
    fn by_segment(&self, size: usize) -> Option<Vec<Self>> {
        let indexes: Vec<_> =
            self.all().map(|pod| pod.scheduling().index.map(u64::from)).collect::<Option<_>>()?;
        let width = indexes.iter().max()? + 1;
        // Only a StatefulSet can count from another number than 0.
        let is_stateful =
            self.all().all(|pod| pod.maker().is_some_and(|it| it.is(WorkloadKind::StatefulSet)));
        let first = if is_stateful { *indexes.iter().min()? } else { 0 };
        let mut runs = BTreeMap::<_, Self>::new();
        for (position, (pod, index)) in self.all().zip(indexes).enumerate() {
            let replica = if is_group_of_one_replica(pod) { 0 } else { pod.scheduling().rank().replica };
            let run = runs.entry((u64::from(replica) * width + index - first) / size as u64).or_default();
            if position < self.asked.len() { run.asked.push(pod) } else { run.others.push(pod) }
        }
        Some(runs.into_values().collect())
    }

    fn by_domain(&self, label: &Name, ledger: &Ledger) -> BTreeMap<Name, Vec<&'a Pod>> {
        grouped(self.others.iter().filter_map(|pod| Some((domain_of(pod, label, ledger)?, *pod))))
    }

    /// Pods without an index first make up the segments that lack the fewest, and then form new ones.
    fn fill_up(&self, terms: &SegmentTerms, ledger: &Ledger) -> Vec<(Option<Name>, Vec<&'a Pod>)> {
        let lacking = |(domain, there): (Name, Vec<_>)| {
            (there.len().next_multiple_of(terms.size) - there.len(), domain)
        };
        let short: BTreeSet<_> = self.by_domain(&terms.label, ledger).into_iter().map(lacking).collect();
        let mut asked = self.asked.iter().copied();
        let mut runs: Vec<_> = short
            .into_iter()
            .map(|(count, domain)| (Some(domain), asked.by_ref().take(count).collect()))
            .collect();
        runs.extend(Vec::from_iter(asked).chunks(terms.size).map(|pods| (None, pods.to_vec())));
        runs
    }
}

fn is_group_of_one_replica(pod: &Pod) -> bool {
    pod.membership().is_some_and(|membership| match &membership.name {
        GroupName::Replica { .. } => true,
        GroupName::Controller { kind, .. } => kind == WorkloadKind::Job.name(),
        _ => false,
    })
}

/// The label's value on the pod's node, or that to which the pod was narrowed.
fn domain_of(pod: &Pod, label: &Name, ledger: &Ledger) -> Option<Name> {
    match ledger.node_of(pod) {
        Some(node) => ledger.node(node)?.labels.get(label).cloned(),
        None => pod.narrowed_to(label).cloned(),
    }
}
