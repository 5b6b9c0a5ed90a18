//! Reads and writes the webhook configurations.

use serde_json::{Value, json};
use tracing::warn;

use super::{configuration::Configuration, secret::Secret};
use crate::{
    cluster::{CallError, Cluster},
    wire::{IN_FORCE_AT_ANNOTATION, NAMESPACE_ANNOTATION, OWN_NAME, Request, Source, WebhookConfiguration},
};

/// The guard has admitted an allocation of a claim without the finalizer.
const UNPROTECTED_WRITES: &str = "claimant/unprotected-writes";
const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

impl WebhookConfiguration {
    pub(super) fn has_rules(&self) -> bool {
        self.webhooks().iter().any(|entry| entry["rules"].is_array())
    }

    pub(super) fn secret(&self) -> Option<Secret> {
        let client = &self.allocation_webhook()["clientConfig"];
        Secret::parse(client["url"].as_str().or(client["service"]["path"].as_str())?.rsplit('/').next()?)
    }

    pub(super) fn has_unprotected_writes(&self) -> bool {
        self.annotation(UNPROTECTED_WRITES).is_some()
    }

    /// Whether every write that may be under way is to a claim with the finalizer.
    pub(super) fn rules_out_unprotected_writes(&self) -> bool {
        self.was_in_force()
            && !self.has_unprotected_writes()
            && self.allocation_webhook()["failurePolicy"] == "Fail"
    }

    fn owners(&self) -> &[Value] {
        self.0["metadata"]["ownerReferences"].as_array().map_or(&[], Vec::as_slice)
    }

    /// Whether replicas in this namespace have written it. What 0.1.0 stored says so only by its owner.
    pub(super) fn belongs_to(&self, namespace: &str) -> bool {
        self.namespace() == Some(namespace)
            || self.owners().iter().any(|owner| is_namespace(owner, namespace))
    }
}

fn is_namespace(owner: &Value, namespace: &str) -> bool {
    owner["kind"] == "Namespace" && owner["name"] == namespace
}

fn namespace_path(cluster: &Cluster) -> String {
    Source::core("namespaces", "Namespace").stable().object(None, cluster.namespace())
}

/// Whether claimant is being uninstalled by deleting its namespace, as far as we can tell.
pub(super) async fn is_namespace_going(cluster: &Cluster) -> bool {
    let namespace = cluster.get::<Value>(namespace_path(cluster)).await;
    namespace.is_ok_and(|found| {
        found.is_none_or(|namespace| namespace["metadata"]["deletionTimestamp"].is_string())
    })
}

impl Configuration {
    /// The configuration as it is stored now.
    pub async fn read(&self, cluster: &Cluster) -> Result<WebhookConfiguration, CallError> {
        Ok(WebhookConfiguration(cluster.get(self.path()).await?.unwrap_or_default()))
    }

    /// Gives the configuration these webhooks, unless it has them or has changed since it was read.
    pub async fn write(
        &self,
        cluster: &Cluster,
        stored: WebhookConfiguration,
        webhooks: Vec<Value>,
    ) -> Result<WebhookConfiguration, CallError> {
        if stored.webhooks() == webhooks {
            return Ok(stored);
        }
        let mut metadata =
            json!({"name": OWN_NAME, "annotations": {NAMESPACE_ANNOTATION: cluster.namespace()}});
        let request = if stored.exists() {
            metadata["resourceVersion"] = stored.0["metadata"]["resourceVersion"].clone();
            Request::merge(self.path(), json!({"metadata": metadata, "webhooks": webhooks}))
        } else {
            // No tool will prune what we create, so the namespace owns it.
            let namespace: Value = cluster.fetch(Request::get(namespace_path(cluster))).await?;
            let uid = &namespace["metadata"]["uid"];
            metadata["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "Namespace", "name": cluster.namespace(), "uid": uid}]);
            metadata["labels"] = json!({MANAGED_BY: "claimant"});
            let resource = self.source.stable();
            let object = json!({"apiVersion": resource.api_version(), "kind": self.source.kind, "metadata": metadata, "webhooks": webhooks});
            Request::create(resource.collection(None), object)
        };
        cluster.fetch(request).await.map(WebhookConfiguration)
    }

    /// Takes every rule out, so that the API server calls none of its webhooks.
    pub async fn remove_rules(
        &self,
        cluster: &Cluster,
        stored: WebhookConfiguration,
    ) -> Result<(), CallError> {
        let mut webhooks = stored.webhooks().to_vec();
        webhooks.iter_mut().filter_map(Value::as_object_mut).for_each(|entry| drop(entry.remove("rules")));
        self.write(cluster, stored, webhooks).await.map(drop)
    }

    /// Deletes the configuration, if it exists.
    pub async fn delete(&self, cluster: &Cluster) -> Result<(), CallError> {
        match cluster.call(Request::delete(self.path(), json!({}))).await {
            Ok(_) | Err(CallError::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Records that the guard has been in force at this generation.
    pub async fn note_in_force(
        &self,
        cluster: &Cluster,
        stored: &WebhookConfiguration,
    ) -> Result<(), CallError> {
        self.patch_metadata(cluster, json!({"annotations": {IN_FORCE_AT_ANNOTATION: stored.generation()}}))
            .await
    }

    /// Records that a claim without the finalizer may be being allocated.
    pub async fn note_unprotected_writes(&self, cluster: &Cluster) -> Result<(), CallError> {
        self.patch_metadata(cluster, json!({"annotations": {UNPROTECTED_WRITES: "true"}})).await
    }

    /// Takes out the owner reference that 0.1.0 wrote, which keeps Argo CD from pruning the object, and that of a replica
    /// that ran with `--guard-url` in another namespace.
    pub async fn disown(&self, cluster: &Cluster, stored: &WebhookConfiguration) {
        let is_our_creation = stored.0["metadata"]["labels"][MANAGED_BY] == "claimant";
        let stays = |owner: &&Value| match is_namespace(owner, cluster.namespace()) {
            true => is_our_creation,
            false => !is_our_creation || owner["kind"] != "Namespace",
        };
        let others: Vec<_> = stored.owners().iter().filter(stays).collect();
        if others.len() < stored.owners().len()
            && let Err(error) = self
                .patch_metadata(
                    cluster,
                    json!({"ownerReferences": others, "annotations": {NAMESPACE_ANNOTATION: cluster.namespace()}}),
                )
                .await
        {
            warn!(kind = self.source.kind, %error, "cannot remove the owner reference");
        }
    }

    async fn patch_metadata(&self, cluster: &Cluster, metadata: Value) -> Result<(), CallError> {
        cluster.call(Request::merge(self.path(), json!({"metadata": metadata}))).await.map(drop)
    }
}
