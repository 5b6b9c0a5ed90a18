//! Wakes the Workloads of Kueue that claimant has deactivated.

use std::sync::Arc;

use anyhow::Result;

use super::{
    Released,
    session::{Session, with_retries},
};
use crate::{
    cli::page,
    cluster::{CallError, Raw},
    model::{
        Kind, KueueKind, KueueObject, KueueWorkload, KueueWrite, Object, ObjectKey, WorkloadStage, Write,
    },
    wire::{self, Detail, Source},
};

/// Wakes those in one namespace, or in all. One that someone else has deactivated stays so.
pub(super) async fn wake_all(session: &Session, namespace: Option<&str>) -> Result<Vec<Released>> {
    let found = match list(session, KueueKind::Workload, namespace).await {
        // An install without --kueue has no such right, and has deactivated nothing.
        Err(error @ CallError::Forbidden(_)) => {
            page::complain(
                "warning",
                &format!("any Workloads that claimant has deactivated stay so: {error}"),
            );
            return Ok(Vec::new());
        }
        found => found?,
    };
    let mut outcomes = Vec::new();
    for workload in found.into_iter().filter_map(deactivated) {
        let object = format!("workload {}/{}", workload.key.namespace, workload.key.name);
        let wake = async |it: &Arc<KueueWorkload>| {
            Ok(session.write(Write::Kueue(KueueWrite::Wake(it.clone()))).await?)
        };
        let refresh = async |it: &Arc<KueueWorkload>| {
            Ok(session.get(ObjectKey::Kueue(it.key.clone())).await?.and_then(deactivated))
        };
        let result = with_retries(workload, wake, refresh).await.transpose();
        outcomes
            .extend(result.map(|result| Released { object, result: result.map(|()| "activated".into()) }));
    }
    warn_of_checks(session).await;
    Ok(outcomes)
}

/// Only the operator can take a check out of a ClusterQueue. Whoever may not list them cannot do that either.
async fn warn_of_checks(session: &Session) {
    for object in list(session, KueueKind::AdmissionCheck, None).await.unwrap_or_default() {
        if let KueueObject::AdmissionCheck(check) = object
            && check.is_ours
        {
            let message = format!(
                "while no claimant runs with --kueue, a ClusterQueue that names the AdmissionCheck {} admits nothing",
                check.key.name
            );
            page::complain("warning", &message);
        }
    }
}

fn deactivated(object: KueueObject) -> Option<Arc<KueueWorkload>> {
    let KueueObject::Workload(workload) = object else { return None };
    (workload.stage() == WorkloadStage::Deactivated).then_some(workload)
}

/// There are none where Kueue is not installed.
async fn list(
    session: &Session,
    kind: KueueKind,
    namespace: Option<&str>,
) -> Result<Vec<KueueObject>, CallError> {
    let kind = Kind::Kueue(kind);
    let mut found = Vec::new();
    if let Some(resource) = session.cluster.discover(Source::of(kind)).await? {
        let take = |raw: &Raw| {
            if let Ok(Object::Kueue(object)) = wire::decode(kind, raw.json(), Detail::Serving) {
                found.push(object);
            }
        };
        session.cluster.list(resource, namespace, take).await?;
    }
    Ok(found)
}
