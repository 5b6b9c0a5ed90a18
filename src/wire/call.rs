//! A request to the API server, as data.
//!
//! `kube::core::Request` is not used: it sends only JSON, and cannot turn off field validation for a create
//! or a replace, which costs the API server a second parse.

use http::Method;
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub method: Method,
    /// With its query.
    pub path: String,
    pub content_type: &'static str,
    /// Empty for a read.
    pub body: Vec<u8>,
}

/// The name under which the API server records the fields that we write.
pub const FIELD_MANAGER: &str = "claimant";
const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

impl Request {
    fn write(method: Method, path: String, content_type: &'static str, body: Value) -> Self {
        Self::write_bytes(method, path, content_type, body.to_string().into_bytes())
    }

    fn write_bytes(method: Method, path: String, content_type: &'static str, body: Vec<u8>) -> Self {
        // By default the API server parses each body a second time, for warnings that nobody reads.
        let path = format!("{path}?fieldManager={FIELD_MANAGER}&fieldValidation=Ignore");
        Self { method, path, content_type, body }
    }

    pub fn get(path: String) -> Self {
        Self { method: Method::GET, path, content_type: JSON, body: Vec::new() }
    }

    pub fn get_protobuf(path: String) -> Self {
        Self { content_type: PROTOBUF, ..Self::get(path) }
    }

    pub fn replace_protobuf(path: String, object: Vec<u8>) -> Self {
        Self::write_bytes(Method::PUT, path, PROTOBUF, object)
    }

    /// The encoding that the reply should have.
    pub fn accept(&self) -> &'static str {
        if self.method == Method::GET { self.content_type } else { JSON }
    }

    pub fn create(collection: String, object: Value) -> Self {
        Self::write(Method::POST, collection, JSON, object)
    }

    pub fn replace(path: String, object: Value) -> Self {
        Self::write(Method::PUT, path, JSON, object)
    }

    pub fn delete(path: String, options: Value) -> Self {
        Self { method: Method::DELETE, body: options.to_string().into_bytes(), ..Self::get(path) }
    }

    /// Replaces each list that it names.
    pub fn merge(path: String, patch: Value) -> Self {
        Self::write(Method::PATCH, path, "application/merge-patch+json", patch)
    }

    /// Merges lists by their keys, so that others' entries keep fields that we do not know.
    pub fn merge_lists(path: String, patch: Value) -> Self {
        Self::write(Method::PATCH, path, "application/strategic-merge-patch+json", patch)
    }

    /// Makes these operations of a JSON patch, all or none.
    pub fn json_patch(path: String, operations: Vec<Value>) -> Self {
        Self::write(Method::PATCH, path, "application/json-patch+json", operations.into())
    }

    /// Takes ownership of the fields given, and removes those that only we owned before.
    pub fn apply(path: String, object: Value) -> Self {
        Self::write(Method::PATCH, path, "application/apply-patch+yaml", object).with("force=true")
    }

    pub fn dry_run(self) -> Self {
        // The API server ignores the query of a deletion that has options in its body.
        if self.method == Method::DELETE {
            let mut options: serde_json::Map<String, Value> =
                serde_json::from_slice(&self.body).unwrap_or_default();
            options.insert("dryRun".into(), ["All"].into());
            return Self::delete(self.path, options.into());
        }
        self.with("dryRun=All")
    }

    fn with(self, parameter: &str) -> Self {
        Self { path: format!("{}&{parameter}", self.path), ..self }
    }
}
