//! Finds devices for pods whose nodes somebody else has chosen.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use super::{Grant, Misfit, Needs, OwnClaims, fit_together};
use crate::{
    allocator::Options,
    ledger::NodeView,
    model::{ClaimKey, PoolId},
    selector::Selectors,
};

/// A node that was chosen for a pod.
#[derive(Clone, Debug)]
pub struct Target {
    pub view: NodeView,
    /// The NUMA zone that the pod's devices must be in.
    pub zone: Option<i64>,
}

/// Gives each pod's grants, or the positions of the pods that do not fit their node, and why. The pods that go to one
/// node and zone share one search. Later ones see what earlier ones took, since a pool can reach several nodes.
pub fn fit_on_nodes(
    pods: &[Needs],
    targets: &[Target],
    options: Options,
    selectors: &Selectors,
) -> Result<Vec<Vec<Grant>>, (Vec<usize>, Misfit)> {
    let mut by_target = BTreeMap::<_, (&Target, Vec<usize>)>::new();
    for (pod, target) in targets.iter().enumerate().take(pods.len()) {
        by_target.entry((&target.view.node.name, target.zone)).or_insert((target, Vec::new())).1.push(pod);
    }
    let mut taken = Taken::default();
    let mut granted = vec![Vec::new(); pods.len()];
    for ((_, zone), (target, positions)) in by_target {
        let view = taken.seen_from(&target.view);
        let members: Vec<_> = positions.iter().map(|pod| taken.seen_by(&pods[*pod])).collect();
        let members: Vec<_> = members.iter().map(Cow::as_ref).collect();
        let grants =
            fit_together(&members, &view, Options { zone, ..options }, selectors).map_err(|misfit| {
                let misfit = if members.len() < pods.len() {
                    misfit.with_own_claims(&OwnClaims::of(pods.iter()))
                } else {
                    misfit
                };
                (positions.clone(), misfit)
            })?;
        for (pod, mut grants) in positions.into_iter().zip(grants) {
            grants.iter_mut().for_each(|grant| taken.add(grant));
            granted[pod] = grants;
        }
    }
    Ok(granted)
}

/// The devices that earlier pods of the request were given.
#[derive(Default)]
struct Taken {
    by_claim: BTreeMap<ClaimKey, Grant>,
    by_pool: BTreeMap<PoolId, BTreeSet<ClaimKey>>,
}

impl Taken {
    /// The devices of a shared claim are new only for its first pod.
    fn add(&mut self, grant: &mut Grant) {
        grant.fresh &= !self.by_claim.contains_key(&grant.claim);
        if grant.fresh {
            self.by_claim.insert(grant.claim.clone(), grant.clone());
            for result in grant.allocation.occupying() {
                self.by_pool.entry(result.pool_id()).or_default().insert(grant.claim.clone());
            }
        }
    }

    fn seen_from<'a>(&self, view: &'a NodeView) -> Cow<'a, NodeView> {
        let claims: BTreeSet<_> =
            view.pools.iter().filter_map(|pool| self.by_pool.get(&pool.pool.id)).flatten().collect();
        let mut view = Cow::Borrowed(view);
        for grant in claims.into_iter().filter_map(|claim| self.by_claim.get(claim)) {
            view.to_mut().assume(&grant.claim, &grant.allocation);
        }
        view
    }

    fn seen_by<'a>(&self, needs: &'a Needs) -> Cow<'a, Needs> {
        needs.with_grants(|claim| self.by_claim.get(claim))
    }
}
