//! The pod that is to be placed.

use std::sync::Arc;

use super::signature::digest;
use crate::{
    ledger::Ledger,
    model::*,
    plan::{Need, Needs, Supply},
};

/// A snapshot of a pod and its claims, taken under the ledger's lock and ranked outside it.
#[derive(Clone, Debug)]
pub struct Subject {
    pub workload: Arc<Workload>,
    pub needs: Needs,
    /// Devices are held or earmarked for the pod, or for one of its claims.
    under_way: bool,
}

impl Subject {
    /// `pod` and `workload` are two readings of one object, which need not be in the ledger.
    pub fn new(ledger: &Ledger, pod: &Arc<Pod>, workload: Arc<Workload>) -> Self {
        let needs = Needs::of(ledger, pod);
        let earmarked = |key: &ClaimKey| ledger.earmarks().values().flatten().any(|(claim, _)| claim == key);
        let busy = |claim: &Arc<Claim>| ledger.hold(&claim.key).is_some() || earmarked(&claim.key);
        let under_way = ledger.earmarks().contains_key(&pod.key)
            || needs.entries.iter().filter_map(Need::claim).any(busy);
        Self { workload, needs, under_way }
    }

    /// What the pod's claims ask for, if nothing else about them matters. Only then can other pods
    /// share its verdicts.
    pub(super) fn plain_specs(&self) -> Option<Vec<Arc<ClaimSpec>>> {
        let entries = &self.needs.entries;
        let spec = |(i, need): (usize, &Need)| {
            let spec = match &need.supply {
                Supply::Template(template) => &template.spec,
                Supply::Claim(claim)
                    if claim.allocation.is_none() && !claim.deleting && claim.unreadable.is_none() =>
                {
                    &claim.spec
                }
                _ => return None,
            };
            let repeated = entries[..i].iter().any(|other| other.key == need.key);
            spec.clone().ok().filter(|_| need.entry.is_some() && need.controller().is_none() && !repeated)
        };
        if self.under_way { None } else { entries.iter().enumerate().map(spec).collect() }
    }

    /// Changes when the pod or its claims do, in a way that could change where it fits.
    pub fn fingerprint(&self) -> u64 {
        let state = |need: &Need| {
            let claim = need.claim().map(|claim| (&claim.uid, claim.version));
            digest((need.spec(), claim))
        };
        digest((&self.workload.footprint, self.needs.entries.iter().map(state).collect::<Vec<_>>()))
    }
}
