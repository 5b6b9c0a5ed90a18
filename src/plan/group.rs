//! Finds devices for all the pods of a bind call at once.

use super::{Grant, Needs, fit_together, snapshot::Earmarks};
use crate::{allocator::Options, ledger::NodeView, model::*, selector::Selectors};

/// The pods of a group that go to one node and zone.
#[derive(Clone, Debug)]
pub(super) struct Party {
    pub pods: Vec<Needs>,
    pub view: NodeView,
    pub options: Options,
}

/// Each pod's earmarks, or the pods that do not fit and why.
pub(super) type Seating = Result<Vec<(PodKey, Earmarks)>, (Vec<PodKey>, Cause)>;

/// Later parties see what earlier ones took, since a pool can reach several nodes.
pub(super) fn seat(parties: &[Party], selectors: &Selectors) -> Seating {
    let (mut taken, mut seated) = (Vec::<Grant>::new(), Vec::new());
    for party in parties {
        let Party { mut pods, mut view, options } = party.clone();
        taken.iter().for_each(|grant| view.assume(&grant.claim, &grant.allocation));
        pods.iter_mut().for_each(|needs| needs.assume(&taken));
        let keys = || pods.iter().map(|needs| needs.pod.key.clone());
        let grants = fit_together(&pods.iter().collect::<Vec<_>>(), &view, options, selectors)
            .map_err(|misfit| (keys().collect(), misfit.cause))?;
        for (pod, grants) in keys().zip(grants) {
            let new: Vec<_> =
                grants.into_iter().filter(|g| g.fresh && taken.iter().all(|t| t.claim != g.claim)).collect();
            seated.push((
                pod,
                new.iter().map(|grant| (grant.claim.clone(), grant.allocation.clone())).collect(),
            ));
            taken.extend(new);
        }
    }
    Ok(seated)
}
