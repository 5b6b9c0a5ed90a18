//! Lifts our gates, binds deferred pods, and has Jobs count the pods again that were about to be evicted.
//!
//! A gated pod gives its devices back first, since its scheduler may now choose any node. Every other pod
//! keeps what is reserved for it, which kube-controller-manager frees when the pod ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};

use super::{
    Released,
    session::{Session, with_retries},
};
use crate::{
    cluster::Raw,
    model::{
        Claim, ClaimKey, Consumer, DEFER_LABEL, JobTracking, Kind, Namespace, NodeName, ObjectKey, OptIn,
        PINNED_NODE_ANNOTATION, PLACEMENT_GATE, Pod, Report, Uid, Write,
    },
    reconcile::undo,
    wire::{self, Detail, Source},
};

const AT_ONCE: usize = 8;

/// By a pod's UID, the claims that are reserved for it or generated for it.
type ClaimsByPod = BTreeMap<Uid, BTreeSet<ClaimKey>>;

/// Frees every pod that waits for claimant, in one namespace or in all. One pod's failure does not stop the others.
pub(super) async fn free_all(session: &Session, namespace: Option<&str>) -> Result<Vec<Released>> {
    let mut pods = Vec::new();
    let mut outcomes = Vec::new();
    let sort = |raw: &Raw| match wire::decode_pod(raw.json(), Detail::Serving) {
        Ok(pod) => pods.extend(is_held_back(&pod).then(|| Arc::new(pod))),
        Err(error)
            if [PLACEMENT_GATE, PINNED_NODE_ANNOTATION].iter().any(|name| raw.json().contains(name)) =>
        {
            let object = format!("pod {}/{}", raw.namespace(), raw.name());
            outcomes.push(Released { object, result: Err(error.into()) });
        }
        Err(_) => {}
    };
    session.cluster.list(Source::of(Kind::Pod).stable(), namespace, sort).await?;
    let claims = claims_of_gated(session, namespace, &pods).await?;
    let release = async |pod: Arc<Pod>| {
        let object = format!("pod {}", pod.key);
        let refresh = async |pod: &Arc<Pod>| Ok(session.refresh(pod).await?.filter(|now| is_held_back(now)));
        let done = with_retries(pod, async |pod| free(session, pod, &claims).await, refresh).await;
        Released { object, result: done.map(|done| done.unwrap_or("no longer waits".into())) }
    };
    outcomes.extend(stream::iter(pods).map(release).buffered(AT_ONCE).collect::<Vec<_>>().await);
    Ok(outcomes)
}

fn is_held_back(pod: &Pod) -> bool {
    is_untracked(pod)
        || (!pod.is_done() && (pod.unbound().has_our_gate || pod.unbound().deferred_to.is_some()))
}

fn is_untracked(pod: &Pod) -> bool {
    pod.job_tracking == JobTracking::Suspended && !pod.deleting
}

/// A pod's status may not name its claims yet, so they are found by a list.
async fn claims_of_gated(
    session: &Session,
    namespace: Option<&str>,
    pods: &[Arc<Pod>],
) -> Result<ClaimsByPod> {
    let gated = pods.iter().filter(|pod| pod.unbound().has_our_gate);
    let mut claims: ClaimsByPod = gated.map(|pod| (pod.uid.clone(), BTreeSet::new())).collect();
    if claims.is_empty() {
        return Ok(claims);
    }
    let note = |claim: Claim| {
        let consumers = claim.reserved_for.iter().map(|consumer| &consumer.uid);
        for uid in consumers.chain(claim.owner.iter().map(|owner| &owner.uid)) {
            if let Some(keys) = claims.get_mut(uid).filter(|_| claim.allocation.is_some()) {
                keys.insert(claim.key.clone());
            }
        }
    };
    session.each_claim(namespace, note).await?;
    Ok(claims)
}

async fn free(session: &Session, pod: &Arc<Pod>, claims: &ClaimsByPod) -> Result<String> {
    if is_untracked(pod) {
        session.write(Write::Track(pod.clone())).await.context("cannot give it back its Job's finalizer")?;
        return match session.refresh(pod).await?.filter(|now| is_held_back(now) && !is_untracked(now)) {
            Some(now) => Box::pin(free(session, &now, claims)).await,
            None => Ok("counted by its Job again".into()),
        };
    }
    if let Some(node) = pod.unbound().deferred_to.as_ref().filter(|_| !pod.unbound().has_our_gate) {
        return bind(session, pod, node).await;
    }
    for key in claims.get(&pod.uid).into_iter().flatten() {
        give_back(session, pod, key).await.with_context(|| format!("cannot give back claim {}", key.name))?;
    }
    ungate(session, pod).await?;
    Ok("ungated".into())
}

async fn bind(session: &Session, pod: &Arc<Pod>, node: &NodeName) -> Result<String> {
    ensure!(
        !pod.unbound().is_gated(),
        "not bound to {node}, because it has a scheduling gate, which no pod that claimant deferred has"
    );
    // Anyone can write the annotation, also where a policy forbids `nodeName`.
    let has_opted_in = async || {
        let namespace: Option<Namespace> =
            session.get(ObjectKey::Namespace(pod.key.namespace.clone())).await?;
        anyhow::Ok(namespace.is_some_and(|namespace| OptIn::DeferPinned.is_in(&namespace.labels)))
    };
    ensure!(
        pod.condition.is_some() || has_opted_in().await?,
        "not bound to {node}, because nothing shows that claimant deferred it. Delete it, or label its namespace \
         {DEFER_LABEL}=true and run this again"
    );
    let binding = Write::Bind { pod: pod.clone(), node: node.clone() };
    session.write(binding).await.with_context(|| format!("cannot bind it to {node}"))?;
    Ok(format!("bound to {node}"))
}

/// If a controller runs after all, the pod may be bound at any moment, so this takes the two writes of [`undo`].
async fn give_back(session: &Session, pod: &Pod, key: &ClaimKey) -> Result<()> {
    let Some(claim) = session.claim(key).await? else { return Ok(()) };
    if let Some(write) = undo::unreserve(&claim, pod) {
        session.write(write).await?;
    }
    let Some(claim) = session.claim(key).await? else { return Ok(()) };
    if session.refresh(pod).await?.is_some_and(|now| now.node.is_some()) {
        session.write(Write::Reserve { claim, consumers: vec![Consumer::pod(pod)] }).await?;
    } else if let Some(write) = undo::deallocate(&claim) {
        session.write(write).await?;
    }
    Ok(())
}

async fn ungate(session: &Session, pod: &Arc<Pod>) -> Result<()> {
    let mut pod = pod.clone();
    // Nobody would keep our condition true to the facts.
    if pod.condition.is_some() {
        let marked = pod.is_marked.then_some(false);
        let report = Report { recorded: pod.recorded.clone(), marked, ..Report::default() };
        session
            .write(Write::Report { pod: pod.clone(), report })
            .await
            .context("cannot remove its condition")?;
        let Some(now) = session.refresh(&pod).await?.filter(|now| now.unbound().has_our_gate) else {
            return Ok(());
        };
        pod = now;
    }
    session
        .write(Write::Ungate { pod, placed: None, affinity: None, is_first_start: false })
        .await
        .context("cannot lift its gate")
}
