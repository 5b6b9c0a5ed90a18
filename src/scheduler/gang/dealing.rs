//! Deals the places of a placement out to its pods by rank, so that neighbours share a node or a domain.
//!
//! Only alike pods change places, and only alike segments change domains.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{domains::path, search::GangSearch};
use crate::{
    model::{Name, Node},
    scheduler::Trial,
};

impl GangSearch<'_> {
    /// For each pod, the pod that gets its place. The places go domain by domain of the `levels`, and node by node.
    pub(super) fn receivers(&self, trial: &Trial, levels: &[Name]) -> Vec<usize> {
        let mut placed: Vec<_> = trial.placed.iter().collect();
        placed.sort_by_key(|placed| placed.pod);
        let nodes = placed.iter().filter_map(|placed| self.snapshot.nodes.get(&placed.candidate.node));
        let nodes: Vec<&Node> = nodes.map(|info| &*info.node).collect();
        let ranks: Vec<_> = self.pods.iter().map(|needs| needs.pod.scheduling().rank()).collect();
        // A leader has no other place to take, so the order starts where it is.
        let alone = self.kinds.iter().filter(|kind| kind.count() == 1).map(|kind| kind.members[0]);
        let leader = alone.filter(|pod| ranks[*pod].index.is_some()).min_by_key(|pod| ranks[*pod]);
        let leader = leader.map(|pod| (path(nodes[pod], levels), &nodes[pod].name));
        let address = |pod: &usize| {
            let path = path(nodes[*pod], levels);
            let shared = leader.as_ref().map_or(0, |(start, first)| {
                path.iter().zip(start).take_while(|(a, b)| a == b).count()
                    + usize::from(nodes[*pod].name == **first)
            });
            (Reverse(shared), path, &nodes[*pod].name)
        };

        let mut has = vec![None; nodes.len()];
        let mut gets = vec![None; nodes.len()];
        for alike in self.segments.chunk_by(|a, b| a.likeness() == b.likeness()) {
            let mut by_place: Vec<_> = alike.iter().collect();
            by_place.sort_by_cached_key(|segment| segment.pods.iter().map(address).min());
            for (from, to) in by_place.into_iter().zip(alike) {
                let domain = from.pods.first().and_then(|pod| nodes[*pod].labels.get(from.label));
                from.pods.iter().for_each(|pod| has[*pod] = domain);
                to.pods.iter().for_each(|pod| gets[*pod] = domain);
            }
        }

        let mut receivers = vec![0; nodes.len()];
        for kind in &self.kinds {
            let mut by_domain = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
            for &pod in &kind.members {
                by_domain.entry(has[pod]).or_default().0.push(pod);
                by_domain.entry(gets[pod]).or_default().1.push(pod);
            }
            for (mut places, mut pods) in by_domain.into_values() {
                places.sort_by_cached_key(address);
                pods.sort_by_key(|pod| ranks[*pod]);
                places.into_iter().zip(pods).for_each(|(from, to)| receivers[from] = to);
            }
        }
        receivers
    }
}
