//! The cluster-wide filters of a group, while its members are put on nodes one by one.

use std::collections::{BTreeMap, HashSet};

use super::kinds::{KindId, PodKind, kinds};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{Node, Pod},
    scheduler::{Checks, Filters, NodeInfo, Refusal, Snapshot, SpreadCounts},
};

/// Each pod is known by its position in the request.
#[derive(Clone)]
pub(crate) struct GroupFilters<'a> {
    /// For each kind, one of its pods with its filters.
    pub(super) by_kind: Vec<(&'a Pod, Filters)>,
    /// By pod.
    pub(super) kind_of: Vec<KindId>,
    pub(super) ledger: &'a Ledger,
}

/// A node, with at most how many pods of each kind may go there.
#[derive(Clone)]
pub(super) struct Slot<'a> {
    pub info: &'a NodeInfo,
    pub most: Vec<(KindId, u32)>,
}

/// A topology spread lets some nodes take too few pods.
#[derive(Clone, Copy, Debug)]
pub(super) struct SpreadDeficit {
    /// The first of the kinds that have this constraint.
    pub kind: KindId,
    /// How many pods have it.
    pub count: u32,
    pub capacity: u32,
}

impl<'a> GroupFilters<'a> {
    /// Before any member is on a node.
    pub fn new(pods: &'a [Needs], snapshot: &'a Snapshot) -> Self {
        Self::of_kinds(&kinds(pods, &[], snapshot, Checks::All), snapshot.ledger())
    }

    pub(super) fn of_kinds(kinds: &[PodKind<'a>], ledger: &'a Ledger) -> Self {
        let mut kind_of = vec![0; kinds.iter().map(|kind| kind.members.len()).sum()];
        for (id, kind) in kinds.iter().enumerate() {
            kind.members.iter().for_each(|pod| kind_of[*pod] = id);
        }
        let by_kind = kinds.iter().map(|kind| (&*kind.needs.pod, kind.cluster_wide.clone())).collect();
        Self { by_kind, kind_of, ledger }
    }

    /// How many pods each kind has.
    pub(super) fn counts(&self) -> Vec<u32> {
        let mut counts = vec![0; self.by_kind.len()];
        self.kind_of.iter().for_each(|kind| counts[*kind] += 1);
        counts
    }

    /// Whether a pod of the kind may be the next, on this node.
    pub(super) fn check(&self, kind: KindId, node: &NodeInfo) -> Result<(), Refusal> {
        let (pod, filters) = &self.by_kind[kind];
        filters.check(pod, node)
    }

    /// Like [`Self::check`], but a member that the pod must be near may still come. Not for a group with a spread.
    pub(super) fn check_early(&self, kind: KindId, node: &NodeInfo) -> Result<(), Refusal> {
        let (pod, filters) = &self.by_kind[kind];
        filters.expecting(pod, self.by_kind.iter().map(|(other, _)| *other), self.ledger).check(pod, node)
    }

    /// Puts a pod of the kind on the node.
    pub(super) fn add(&mut self, kind: KindId, node: &Node) {
        let pod = self.by_kind[kind].0;
        self.by_kind.iter_mut().for_each(|(own, filters)| filters.add_pod(own, pod, node, self.ledger));
    }

    /// Each topology spread constraint once, with the first kind that has it.
    pub(super) fn spreads(&self) -> Vec<(KindId, &SpreadCounts)> {
        let of_kinds = self.by_kind.iter().enumerate();
        let all = of_kinds.flat_map(|(kind, (_, filters))| filters.spread().iter().map(move |it| (kind, it)));
        let mut rules = HashSet::new();
        all.filter(|(_, counts)| rules.insert(&counts.rule)).collect()
    }

    /// Refutes by counting that the group fits these slots. For alike pods with one constraint, the count is exact.
    pub(super) fn spread_deficit(&self, mut slots: Vec<Slot>) -> Option<SpreadDeficit> {
        let spreads = self.spreads();
        // One constraint lowers what the nodes take, and with that what another allows.
        let rounds = if spreads.len() > 1 { 2 } else { 1 };
        let mut turns = spreads.iter().cycle().take(rounds * spreads.len());
        turns.find_map(|(kind, counts)| self.deficit_under(*kind, counts, &mut slots))
    }

    /// No domain gets further ahead than the emptiest other one allows once that is filled.
    fn deficit_under(
        &self,
        kind: KindId,
        counts: &SpreadCounts,
        slots: &mut [Slot],
    ) -> Option<SpreadDeficit> {
        let has_rule = |(_, filters): &(_, Filters)| filters.spread().iter().any(|it| it.rule == counts.rule);
        let has_rule: Vec<_> = self.by_kind.iter().map(has_rule).collect();
        let mut filled = counts.clone();
        for Slot { info, most } in &*slots {
            most.iter().for_each(|(kind, most)| filled.add(self.by_kind[*kind].0, &info.node, *most));
        }
        let room_in = |domain: Option<_>| domain.map_or(u32::MAX, |it| counts.room(it, filled.limit(it)));
        let mut offered = BTreeMap::<_, u32>::new();
        for Slot { info, most } in slots {
            let domain = counts.rule.domain(&info.node);
            for (_, most) in most.iter_mut().filter(|(kind, _)| has_rule[*kind]) {
                *most = room_in(domain).min(*most);
                *offered.entry(domain).or_default() += *most;
            }
        }
        let capacity = offered.into_iter().map(|(domain, offered)| offered.min(room_in(domain))).sum();
        let count = self.kind_of.iter().filter(|kind| has_rule[**kind]).count() as u32;
        (capacity < count).then_some(SpreadDeficit { kind, count, capacity })
    }
}
