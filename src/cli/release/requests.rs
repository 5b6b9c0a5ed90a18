//! Deletes ProvisioningRequests, with the PodTemplates and claims that were made for them.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Released, session::Session};
use crate::{
    cluster::CallError,
    wire::{POD_TEMPLATES, PROVISIONING_REQUESTS},
};

/// Deletes those of one namespace, or of all. Whoever has no right to list them has not installed claimant with them.
pub(super) async fn delete_all(session: &Session, namespace: Option<&str>) -> Result<Vec<Released>> {
    let mut keys = BTreeSet::new();
    let mut outcomes = Vec::new();
    for source in [PROVISIONING_REQUESTS, POD_TEMPLATES] {
        let found = match session.cluster.list_provisioning(source, namespace).await {
            Err(CallError::Unserved(_) | CallError::Forbidden(_)) => continue,
            found => found?,
        };
        for stored in found.into_iter().filter(|stored| keys.insert(stored.key.clone())) {
            let object = format!("{} {}/{}", source.kind, stored.key.namespace, stored.name);
            let deleted = session.delete_request(&stored.key).await;
            outcomes
                .push(Released { object, result: deleted.map(|()| "deleted".into()).map_err(Into::into) });
        }
    }
    Ok(outcomes)
}
