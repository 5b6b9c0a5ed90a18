//! A request to the API server, as data.

use http::Method;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub method: Method,
    /// With its query.
    pub path: String,
    pub content_type: &'static str,
    pub body: Option<Value>,
}

/// The name under which the API server records the fields that we write.
const MANAGER: &str = "claimant";

impl Request {
    fn write(method: Method, path: String, content_type: &'static str, body: Value) -> Self {
        // By default the API server parses each body a second time, for warnings that nobody reads.
        let path = format!("{path}?fieldManager={MANAGER}&fieldValidation=Ignore");
        Self { method, path, content_type, body: Some(body) }
    }

    pub fn get(path: String) -> Self {
        Self { method: Method::GET, path, content_type: "application/json", body: None }
    }

    pub fn create(collection: String, object: Value) -> Self {
        Self::write(Method::POST, collection, "application/json", object)
    }

    pub fn replace(path: String, object: Value) -> Self {
        Self::write(Method::PUT, path, "application/json", object)
    }

    pub fn delete(path: String, options: Value) -> Self {
        Self { method: Method::DELETE, body: Some(options), ..Self::get(path) }
    }

    /// Replaces each list that it names.
    pub fn merge(path: String, patch: Value) -> Self {
        Self::write(Method::PATCH, path, "application/merge-patch+json", patch)
    }

    /// Merges lists by their keys, so that others' entries keep fields that we do not know.
    pub fn merge_lists(path: String, patch: Value) -> Self {
        Self::write(Method::PATCH, path, "application/strategic-merge-patch+json", patch)
    }

    /// Takes ownership of the fields given, and removes those that only we owned before.
    pub fn apply(path: String, object: Value) -> Self {
        Self::write(Method::PATCH, path, "application/apply-patch+yaml", object).with("force=true")
    }

    pub fn dry_run(self) -> Self {
        self.with("dryRun=All")
    }

    fn with(self, parameter: &str) -> Self {
        Self { path: format!("{}&{parameter}", self.path), ..self }
    }
}
