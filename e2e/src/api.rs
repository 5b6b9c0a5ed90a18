//! The Kubernetes API as plain JSON, so that no typed client hides a field or a version.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::wait::Logs;
use crate::{Endpoint, dialect};

const CLUSTER_SCOPED: &[&str] = &[
    "admissionchecks",
    "persistentvolumes",
    "clusterrolebindings",
    "clusterroles",
    "csidrivers",
    "csinodes",
    "customresourcedefinitions",
    "deviceclasses",
    "devicetaintrules",
    "flowschemas",
    "mutatingwebhookconfigurations",
    "namespaces",
    "noderesourcetopologies",
    "nodes",
    "priorityclasses",
    "prioritylevelconfigurations",
    "resourceflavors",
    "resourceslices",
    "runtimeclasses",
    "storageclasses",
    "validatingadmissionpolicies",
    "validatingadmissionpolicybindings",
    "validatingwebhookconfigurations",
    "volumeattachments",
];

/// A string field, or "" if it is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A list field, or nothing if it is absent.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// An answer other than success.
#[derive(Debug)]
pub struct Refusal {
    pub status: u16,
    pub message: String,
}

impl Refusal {
    /// The HTTP status behind `error`, if the server answered.
    pub fn status_of(error: &anyhow::Error) -> Option<u16> {
        error.downcast_ref::<Self>().map(|refusal| refusal.status)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.status, self.message)
    }
}

impl std::error::Error for Refusal {}

/// An administrator's access, to one namespace or to all.
#[derive(Clone)]
pub struct Api {
    pub(crate) endpoint: Endpoint,
    pub(crate) namespace: Option<String>,
    /// Shared, so that every copy follows an upgrade.
    pub(crate) dra_version: Arc<Mutex<&'static str>>,
    pub(crate) logs: Logs,
}

impl Api {
    pub fn namespaced(&self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self.clone() }
    }

    /// The API server's own, as text.
    pub async fn metrics(&self) -> Result<String> {
        Ok(self.endpoint.get("/metrics").await?.body)
    }

    /// The version of `resource.k8s.io` that claims are read and written in.
    pub fn dra_version(&self) -> &'static str {
        *self.dra_version.lock()
    }

    pub fn collection(&self, api_version: &str, plural: &str) -> Collection {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        let path = match &self.namespace {
            Some(namespace) if !CLUSTER_SCOPED.contains(&plural) => {
                format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
            }
            _ => format!("/{root}/{api_version}/{plural}"),
        };
        Collection { api: self.clone(), path }
    }

    /// A collection of `resource.k8s.io`.
    pub fn dra(&self, plural: &str) -> Collection {
        self.collection(&format!("resource.k8s.io/{}", self.dra_version()), plural)
    }

    pub fn pods(&self) -> Collection {
        self.collection("v1", "pods")
    }

    pub fn nodes(&self) -> Collection {
        self.collection("v1", "nodes")
    }

    pub fn events(&self) -> Collection {
        self.collection("v1", "events")
    }

    pub fn claims(&self) -> Collection {
        self.dra("resourceclaims")
    }

    pub fn slices(&self) -> Collection {
        self.dra("resourceslices")
    }

    pub fn validating_webhooks(&self) -> Collection {
        self.collection("admissionregistration.k8s.io/v1", "validatingwebhookconfigurations")
    }

    pub fn mutating_webhooks(&self) -> Collection {
        self.collection("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations")
    }

    /// Creates an object. One written for `resource.k8s.io/v1` is first put into the served version.
    pub async fn create(&self, object: impl Into<Value>) -> Result<Value> {
        let object = dialect::translate(object.into(), self.dra_version());
        let kind = text(&object["kind"]).to_lowercase();
        let plural = match kind.strip_suffix('y') {
            Some(stem) => format!("{stem}ies"),
            None if kind.ends_with('s') => format!("{kind}es"),
            None => format!("{kind}s"),
        };
        let own = object["metadata"]["namespace"].as_str().or(self.namespace.as_deref());
        let collection =
            self.namespaced(own.unwrap_or("default")).collection(text(&object["apiVersion"]), &plural);
        self.request(Method::POST, &format!("{}?fieldValidation=Strict", collection.path), &object).await
    }

    /// Creates many objects, several at a time and in no fixed order.
    pub async fn create_all<T: Into<Value>>(&self, objects: impl IntoIterator<Item = T>) -> Result<()> {
        let creations = stream::iter(objects).map(|object| self.create(object));
        creations.buffer_unordered(16).try_for_each(async |_| Ok(())).await
    }

    /// Creates the objects of a YAML file, in order.
    pub async fn create_from(&self, file: &Path) -> Result<()> {
        let yaml =
            std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        for object in serde_saphyr::from_multiple::<Value>(&yaml)? {
            self.create(object).await?;
        }
        Ok(())
    }

    /// Any request. A `PATCH` is a merge patch, and a null `body` is none.
    pub async fn request(&self, method: Method, path: &str, body: &Value) -> Result<Value> {
        let media = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let bytes = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let reply = self.endpoint.send(method.clone(), path, media, bytes).await?;
        if (200..300).contains(&reply.status) {
            return reply.json();
        }
        let message = reply.json().map_or(reply.body, |status| text(&status["message"]).to_owned());
        Err(Refusal { status: reply.status, message }).with_context(|| format!("{method} {path}"))
    }
}

/// The objects of one kind.
#[derive(Clone)]
pub struct Collection {
    pub(crate) api: Api,
    pub(crate) path: String,
}

impl Collection {
    async fn request(&self, method: Method, rest: &str, body: &Value) -> Result<Value> {
        self.api.request(method, &format!("{}{rest}", self.path), body).await
    }

    pub async fn get(&self, name: &str) -> Result<Value> {
        self.request(Method::GET, &format!("/{name}"), &Value::Null).await
    }

    pub async fn find(&self, name: &str) -> Result<Option<Value>> {
        match self.get(name).await {
            Err(error) if Refusal::status_of(&error) == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub async fn list(&self) -> Result<Vec<Value>> {
        Ok(self.snapshot().await?.0)
    }

    /// Every object, and the version to watch from.
    pub(crate) async fn snapshot(&self) -> Result<(Vec<Value>, String)> {
        let mut list = self.request(Method::GET, "", &Value::Null).await?;
        let objects = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        Ok((objects, text(&list["metadata"]["resourceVersion"]).to_owned()))
    }

    /// A merge patch. `name` may go on with a subresource and a query.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<Value> {
        self.request(Method::PATCH, &format!("/{name}"), &patch).await
    }

    pub async fn patch_status(&self, name: &str, status: Value) -> Result<Value> {
        self.patch(&format!("{name}/status"), json!({"status": status})).await
    }

    /// Creates an object from these very bytes.
    pub async fn create_verbatim(&self, json: String) -> Result<Value> {
        let reply = self.api.endpoint.send(Method::POST, &self.path, "application/json", json.into()).await?;
        anyhow::ensure!(reply.status == 201, "{reply:?}");
        reply.json()
    }

    /// Posts to a subresource, such as `NAME/binding`.
    pub async fn post(&self, subresource: &str, body: Value) -> Result<Value> {
        self.request(Method::POST, &format!("/{subresource}"), &body).await
    }

    /// Deletes without a grace period, since no kubelet would end one.
    pub async fn delete(&self, name: &str) -> Result<()> {
        self.delete_with(name, json!({"gracePeriodSeconds": 0})).await
    }

    pub async fn delete_with(&self, name: &str, options: Value) -> Result<()> {
        self.request(Method::DELETE, &format!("/{name}"), &options).await.map(drop)
    }
}
