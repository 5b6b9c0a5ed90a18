//! Ties the webhooks to claimant's namespace, so that deleting it alone cannot leave a cluster blocked.
//!
//! An owner reference would do that, but Argo CD never prunes an object that has one. Instead the
//! webhooks apply only while claimant's ServiceAccount may write its Lease. The Role that allows it
//! goes with the namespace, whether or not a replica is running.

use serde_json::{Value, json};
use tracing::warn;

use crate::{
    cluster::{CallError, Cluster},
    wire::{OWN_NAME, Request},
};

/// A ServiceAccount in our namespace that may write the Lease.
pub(super) struct Account {
    namespace: String,
    name: String,
}

impl Account {
    /// Who we are, unless that is someone else, such as an administrator with a kubeconfig.
    pub async fn own(cluster: &Cluster) -> Result<Option<Self>, CallError> {
        match Self::ask(cluster).await {
            Err(error @ CallError::Forbidden(_)) => {
                warn!(%error, "cannot tie the webhooks to our namespace");
                Ok(None)
            }
            answer => answer,
        }
    }

    async fn ask(cluster: &Cluster) -> Result<Option<Self>, CallError> {
        let ask = async |group: &str, kind: &str, spec: Value| {
            let path = format!("/apis/{group}/v1/{}s", kind.to_lowercase());
            let review = json!({"apiVersion": format!("{group}/v1"), "kind": kind, "spec": spec});
            cluster.fetch::<Value>(Request::create(path, review)).await
        };
        let namespace = cluster.namespace();
        let identity = ask("authentication.k8s.io", "SelfSubjectReview", Value::Null).await?;
        let user = identity["status"]["userInfo"]["username"].as_str().unwrap_or_default();
        let Some(name) = user.strip_prefix(&format!("system:serviceaccount:{namespace}:")) else {
            return Ok(None);
        };
        let lease = json!({"resourceAttributes": {
            "group": "coordination.k8s.io", "resource": "leases", "namespace": namespace, "name": OWN_NAME, "verb": "update",
        }});
        let access = ask("authorization.k8s.io", "SelfSubjectAccessReview", lease).await?;
        Ok((access["status"]["allowed"] == true)
            .then(|| Self { namespace: namespace.into(), name: name.into() }))
    }

    /// CEL that is false once the account has lost that right. An API server that has just started denies
    /// everything until it has loaded its Roles, so a right that a built-in Role grants is checked too.
    pub fn is_installed(&self) -> String {
        let Self { namespace, name } = self;
        format!(
            "(authorizer.serviceAccount({namespace:?}, {name:?}).group('coordination.k8s.io').resource('leases')\
             .namespace({namespace:?}).name('{OWN_NAME}').check('update').allowed() \
             || !authorizer.serviceAccount('kube-system', 'bootstrap-signer').group('').resource('configmaps')\
             .namespace('kube-public').check('list').allowed())"
        )
    }
}
