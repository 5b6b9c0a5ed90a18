//! Deletes placeholders, with their allocations and finalizers.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result};

use super::{
    Released,
    session::{Session, with_retries},
};
use crate::{
    cli::page,
    cluster::CallError,
    model::{Claim, Write},
    reconcile::undo,
};

/// Deletes the placeholders in `homes`, the namespaces that claimant may run in. With `only`, those of other
/// namespaces' pods stay.
pub(super) async fn delete_all(
    session: &Session,
    homes: &BTreeSet<&str>,
    only: Option<&str>,
) -> Result<Vec<Released>> {
    let mut outcomes = Vec::new();
    let mut elsewhere = BTreeSet::new();
    for claim in list(session, homes, only).await? {
        let Some(pod) = claim.placeholder().map(|placeholder| placeholder.pod.clone()) else { continue };
        if !homes.contains(claim.key.namespace.as_str()) {
            elsewhere.insert(claim.key.namespace);
        } else if !claim.reserved_for.is_empty() {
            page::complain(
                "warning",
                &format!("claim {} is reserved, so it is no placeholder and is left alone", claim.key),
            );
        } else if only.is_none_or(|namespace| pod.namespace == namespace) {
            let object = format!("placeholder {} for pod {pod}", claim.key);
            let act = async |claim: &Arc<Claim>| delete(session, claim).await;
            let done = with_retries(claim.into(), act, async |claim| refresh(session, claim).await).await;
            outcomes.push(Released { object, result: done.map(|_| "deleted".into()) });
        }
    }
    for namespace in elsewhere {
        let message = format!(
            "claims in namespace {namespace} are labelled as placeholders, and are left alone. If claimant ran there, \
             add --controller-namespace={namespace}"
        );
        page::complain("warning", &message);
    }
    Ok(outcomes)
}

/// By name, so a nomination comes before its savings, and a controller that runs after all makes no new ones.
async fn list(session: &Session, homes: &BTreeSet<&str>, only: Option<&str>) -> Result<Vec<Claim>> {
    let mut found = Vec::new();
    let mut take = |claim: Claim| found.extend(claim.placeholder().is_some().then_some(claim));
    if only.is_none() {
        session.each_claim(None, &mut take).await?;
    }
    // Someone who frees one namespace's pods may have no rights outside it.
    for home in homes.iter().filter(|_| only.is_some()) {
        match session.each_claim(Some(home), &mut take).await {
            Err(error) if matches!(error.downcast_ref(), Some(CallError::Forbidden(_))) => {
                page::complain("warning", &format!("any placeholders in namespace {home} stay: {error}"))
            }
            other => other?,
        }
    }
    found.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(found)
}

/// The deletion comes first, since nothing can be allocated to the claim after that.
async fn delete(session: &Session, claim: &Arc<Claim>) -> Result<()> {
    session.write(Write::DeleteClaim(claim.clone())).await?;
    if let Some(write) = refresh(session, claim).await?.as_ref().and_then(undo::deallocate) {
        session.write(write).await.context("cannot remove its allocation")?;
    }
    if let Some(claim) = refresh(session, claim).await?.filter(|claim| claim.has_finalizer()) {
        session.write(Write::RemoveFinalizer(claim)).await.context("cannot remove its finalizer")?;
    }
    Ok(())
}

/// None once it is gone, or if a pod has come to use it.
async fn refresh(session: &Session, claim: &Claim) -> Result<Option<Arc<Claim>>> {
    Ok(session.claim(&claim.key).await?.filter(|now| now.uid == claim.uid && now.reserved_for.is_empty()))
}
