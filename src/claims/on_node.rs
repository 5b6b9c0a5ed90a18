//! Whether a pod's claims can all be met on one node.

use std::sync::Arc;

use super::{
    Grant, Need, Needs, OwnClaims,
    status::{Status, status},
    with_awaited_claims,
};
use crate::{
    allocator::{Demand, Diagnosis, Options, Outcome, allocate},
    ledger::{NodeView, Standing, Use},
    model::{Allocation, Cause, Reason, SERVE_TAINT},
    selector::Selectors,
};

/// Why some pods cannot have their devices on one node.
#[derive(Clone, Debug)]
pub struct Misfit {
    pub verdict: Verdict,
    pub cause: Cause,
    pub diagnosis: Option<Box<Diagnosis>>,
}

/// Which kind of failure a [`Misfit`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Nothing fits now.
    Unallocatable,
    /// The claim or a selector is at fault.
    Error,
    /// The search ran out of budget.
    Undecided,
}

impl Misfit {
    /// Words the cause anew, for a caller that knows of more claims that belong to the pods.
    pub fn with_own_claims(self, own: &OwnClaims) -> Self {
        match self.diagnosis {
            Some(diagnosis) => Self::diagnosed(diagnosis, own),
            None => self,
        }
    }

    fn diagnosed(mut diagnosis: Box<Diagnosis>, own: &OwnClaims) -> Self {
        diagnosis.separate_own_holders(|holder| own.ownership(holder));
        let namespace = diagnosis.requests.first().map_or("", |request| &request.id.claim.namespace);
        Self {
            verdict: Verdict::Unallocatable,
            cause: diagnosis.cause(namespace),
            diagnosis: Some(diagnosis),
        }
    }
}

impl From<Cause> for Misfit {
    fn from(cause: Cause) -> Self {
        use Reason::*;
        let verdict = match cause.reason {
            SearchBudgetExceeded => Verdict::Undecided,
            DeviceClassNotFound
            | InvalidClaim
            | SelectorError
            | InternalError
            | ClassicClaimUnsupported
            | TemplateNotFound
            | ClaimNotFound
            | InvalidGroup
            | PodGroupNotFound => Verdict::Error,
            _ => Verdict::Unallocatable,
        };
        Self { verdict, cause, diagnosis: None }
    }
}

/// One grant per claim, in pod order. A claim that is allocated for another node, and that may be
/// released, gets a fresh one. `options.binding` says that the pod is not on the node yet.
pub fn fit(
    needs: &Needs,
    view: &NodeView,
    options: Options,
    selectors: &Selectors,
) -> Result<Vec<Grant>, Misfit> {
    Ok(fit_together(&[needs], view, options, selectors)?.pop().unwrap_or_default())
}

/// Like [`fit`], for several pods on one node in a single search. Gives each pod's grants.
pub fn fit_together(
    pods: &[&Needs],
    view: &NodeView,
    options: Options,
    selectors: &Selectors,
) -> Result<Vec<Vec<Grant>>, Misfit> {
    let extended: Vec<_> = pods.iter().map(|needs| needs.missing_extended(view)).collect();
    let all_of = |i: usize| pods[i].distinct().chain(&extended[i]);

    let mut demands = Vec::<Demand>::new();
    let mut moving = Vec::new();
    for (i, needs) in pods.iter().enumerate() {
        for need in all_of(i) {
            match status(needs, need, view, options.binding, selectors) {
                Status::Stuck(cause) => return Err(cause.into()),
                Status::Usable => continue,
                Status::Movable => moving.push(&need.key),
                Status::Unallocated => {}
            }
            if need.controller().is_none() && demands.iter().all(|demand| *demand.claim != need.key) {
                demands.extend(demand(need)?);
            }
        }
    }

    // What was set aside for these very claims, or is about to be released, is theirs to take.
    let is_own = |u: &Use| match u.standing {
        Standing::Stored => moving.contains(&&u.holder),
        Standing::Held | Standing::Saved | Standing::Earmarked => {
            demands.iter().any(|demand| *demand.claim == u.holder)
                || pods.iter().any(|needs| needs.earmarked.contains(&u.holder))
        }
    };
    let mut view =
        with_awaited_claims(view, |pod| pods.iter().any(|needs| needs.pod.key == pod.key), selectors);
    if view.uses().any(is_own) {
        view.to_mut().forget(is_own);
    }

    let chosen = search(pods, &view, &demands, options, selectors)?;
    let grant = |need: &Need| {
        let fresh = demands.iter().position(|demand| *demand.claim == need.key).and_then(|i| chosen.get(i));
        let allocation = fresh.or(need.allocation().filter(|_| !moving.contains(&&need.key)))?.clone();
        Some(Grant { claim: need.key.clone(), allocation, fresh: fresh.is_some() })
    };
    Ok((0..pods.len()).map(|i| all_of(i).filter_map(grant).collect()).collect())
}

fn demand(need: &Need) -> Result<Option<Demand<'_>>, Cause> {
    let invalid = |fault| {
        Cause::new(Reason::InvalidClaim, format!("ResourceClaim {} is invalid: {fault}", need.key.name))
    };
    Ok(need.spec().transpose().map_err(invalid)?.map(|spec| Demand {
        claim: &need.key,
        spec,
        also_on: &need.also_on,
    }))
}

fn search(
    pods: &[&Needs],
    view: &NodeView,
    demands: &[Demand],
    options: Options,
    selectors: &Selectors,
) -> Result<Vec<Arc<Allocation>>, Misfit> {
    if demands.is_empty() {
        return Ok(Vec::new());
    }
    if view.lacks_serve_taint {
        let message = format!(
            "Node {} lacks the taint {SERVE_TAINT}:NoSchedule. claimant runs without its guard, \
             so it allocates only where that taint keeps kube-scheduler away.",
            view.node.name
        );
        return Err(Cause::new(Reason::NodeTaintMissing, message).into());
    }
    match allocate(view, demands, options, selectors) {
        Outcome::Allocated(allocations) => Ok(allocations.into_iter().map(Arc::new).collect()),
        Outcome::Unallocatable(diagnosis) => Err(Misfit::diagnosed(diagnosis.into(), &OwnClaims::of(pods.iter().copied()))),
        Outcome::Error(error) => Err(Misfit { verdict: Verdict::Error, cause: error.cause(), diagnosis: None }),
        Outcome::Undecided => Err(Cause::new(
            Reason::SearchBudgetExceeded,
            "The search for devices ran out of budget, so whether they fit is not known. Ask for fewer devices, or loosen a constraint.",
        )
        .into()),
    }
}
