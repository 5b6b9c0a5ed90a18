//! Finds devices for pods whose nodes somebody else has chosen.

use std::{borrow::Cow, collections::BTreeMap};

use super::{Assignment, Obstacle, Placed, Target};
use crate::{
    allocator::Options,
    fit::{Grant, Needs, fit_together},
    scoring::Ranking,
    selector::Selectors,
};

/// The pods that go to one node and zone share one search. Later ones see what earlier ones took,
/// since a pool can reach several nodes.
pub(super) fn place(
    pods: &[Needs],
    targets: &[Target],
    options: Options,
    selectors: &Selectors,
) -> Result<Placed, Obstacle> {
    let mut by_target = BTreeMap::<_, (&Target, Vec<usize>)>::new();
    for (pod, target) in targets.iter().enumerate().take(pods.len()) {
        by_target.entry((&target.view.node.name, target.zone)).or_insert((target, Vec::new())).1.push(pod);
    }
    let mut taken = Vec::<Grant>::new();
    let mut assignments = BTreeMap::new();
    for ((node, zone), (target, positions)) in by_target {
        let mut view = Cow::Borrowed(&target.view);
        let mut members: Vec<_> = positions.iter().map(|pod| Cow::Borrowed(&pods[*pod])).collect();
        if !taken.is_empty() {
            taken.iter().for_each(|grant| view.to_mut().assume(&grant.claim, &grant.allocation));
            members.iter_mut().for_each(|needs| needs.to_mut().assume(&taken));
        }
        let members: Vec<_> = members.iter().map(Cow::as_ref).collect();
        let grants = fit_together(&members, &view, Options { zone, ..options }, selectors)
            .map_err(|misfit| Obstacle::Devices { pods: positions.clone(), node: node.clone(), misfit })?;
        for (pod, mut grants) in positions.into_iter().zip(grants) {
            // The devices of a shared claim are new only for its first pod.
            for grant in &mut grants {
                grant.fresh &= taken.iter().all(|earlier| earlier.claim != grant.claim);
            }
            taken.extend(grants.iter().filter(|grant| grant.fresh).cloned());
            assignments
                .insert(pod, Assignment { node: node.clone(), zone, grants, ranking: Ranking::default() });
        }
    }
    Ok(Placed { pods: assignments.into_values().collect(), score: None })
}
