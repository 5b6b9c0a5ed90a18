//! The webhook configurations as they should be.
//!
//! The manifests set only fields that never change, and claimant only the others, so that no tool that
//! applies them has a field to fight over.
//!
//! They are read as plain JSON. The types of k8s-openapi drop the fields that they do not know, and any
//! of those could narrow a webhook.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Endpoint, OnFailure, account::Account, secret::Secret};
use crate::{
    model::ENTRY_ANNOTATION,
    wire::{FIELD_MANAGER, Source},
};

pub(super) const NAME: &str = "claimant";
/// Marks the one event that the probe's webhook is called for.
pub(super) const PROBE_LABEL: &str = "claimant/guard-probe";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Webhook {
    /// Admits an allocation only if the ledger has room for it.
    Allocation,
    /// Refuses to reserve a claim whose device is unusable, or for a pod that has finished or is on a node
    /// that the allocation does not admit.
    Reservation,
    /// The same check as `Allocation`, for claimant's own writes where that one fails open.
    OwnAllocation,
    /// Is called only for claimant's dry runs, so it can block nobody.
    Probe,
    /// Gives generated claims their fixed names.
    Name,
}

/// One of the two objects.
pub(super) struct Configuration {
    pub source: Source,
    webhooks: &'static [Webhook],
}

const fn source(plural: &'static str, kind: &'static str) -> Source {
    Source { group: "admissionregistration.k8s.io", versions: &["v1"], plural, kind }
}

pub(super) const VALIDATING: Configuration = Configuration {
    source: source("validatingwebhookconfigurations", "ValidatingWebhookConfiguration"),
    webhooks: &[Webhook::Allocation, Webhook::Reservation, Webhook::OwnAllocation, Webhook::Probe],
};
pub(super) const MUTATING: Configuration = Configuration {
    source: source("mutatingwebhookconfigurations", "MutatingWebhookConfiguration"),
    webhooks: &[Webhook::Name],
};

/// All that the webhooks' fields depend on.
#[derive(Clone)]
pub(super) struct Parameters<'a> {
    pub endpoint: &'a Endpoint,
    pub bundle: String,
    pub on_failure: OnFailure,
    pub account: Option<Account>,
    pub secret: Option<Secret>,
    /// Otherwise only the probe has rules.
    pub armed: bool,
}

impl Webhook {
    /// In the path, and in metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::Allocation | Self::OwnAllocation => "allocation",
            Self::Reservation => "reservation",
            Self::Probe => "probe",
            Self::Name => "name",
        }
    }

    pub fn name(self) -> String {
        let label = if self == Self::OwnAllocation { "own-allocation" } else { self.label() };
        format!("{label}.guard.claimant")
    }

    pub fn path(self, secret: Option<&str>) -> String {
        format!("/guard/{}{}", self.label(), secret.map(|secret| format!("/{secret}")).unwrap_or_default())
    }

    /// Narrow enough that reservations and releases never depend on the guard being up.
    fn condition(self, parameters: &Parameters) -> String {
        let allocated = |object: &str| format!("has({object}.status) && has({object}.status.allocation)");
        let consumers = |object: &str| {
            format!("(has({object}.status.reservedFor) ? size({object}.status.reservedFor) : 0)")
        };
        let was = allocated("oldObject");
        let is = allocated("object");
        let allocates = format!("!({was}) && {is} && !has(object.spec.controller)");
        let is_ours = format!("request.?options.?fieldManager.orValue('') == '{FIELD_MANAGER}'");
        let condition = match self {
            Self::Allocation if parameters.on_failure == OnFailure::Allow => {
                format!("{allocates} && !({is_ours})")
            }
            Self::Allocation => allocates,
            Self::OwnAllocation => return format!("{allocates} && {is_ours}"),
            Self::Reservation => {
                format!("{was} && {is} && {} > {}", consumers("object"), consumers("oldObject"))
            }
            Self::Probe => "request.dryRun".into(),
            Self::Name => format!(
                "!has(object.metadata.name) && has(object.metadata.annotations) && '{ENTRY_ANNOTATION}' in object.metadata.annotations"
            ),
        };
        match &parameters.account {
            Some(account) => format!("{condition} && {}", account.is_installed()),
            None => condition,
        }
    }

    /// Null for none.
    fn rules(self, parameters: &Parameters) -> Value {
        let (group, resource, operation) = match self {
            // Policies leave events alone, and one can be tried in any cluster at any time.
            Self::Probe => ("", "events", "CREATE"),
            _ if !parameters.armed => return Value::Null,
            Self::OwnAllocation if parameters.on_failure == OnFailure::Block => return Value::Null,
            Self::Name => ("resource.k8s.io", "resourceclaims", "CREATE"),
            _ => ("resource.k8s.io", "resourceclaims/status", "UPDATE"),
        };
        json!([{"apiGroups": [group], "apiVersions": ["*"], "operations": [operation], "resources": [resource], "scope": "*"}])
    }

    /// With every field that could narrow the webhook.
    fn entry(self, parameters: &Parameters) -> Value {
        let bundle = BASE64_STANDARD.encode(&parameters.bundle);
        let path = self.path(parameters.secret.as_ref().map(Secret::as_str));
        let client = match parameters.endpoint {
            Endpoint::Url(url) => {
                json!({"caBundle": bundle, "url": format!("{}{path}", url.as_str().trim_end_matches('/'))})
            }
            Endpoint::Service { name, namespace } => {
                json!({"caBundle": bundle, "service": {"name": name, "namespace": namespace, "port": 443, "path": path}})
            }
        };
        let fails_open = match self {
            Self::Allocation => parameters.on_failure == OnFailure::Allow,
            Self::OwnAllocation | Self::Probe => false,
            Self::Reservation | Self::Name => true,
        };
        json!({
            "name": self.name(),
            "clientConfig": client,
            "rules": self.rules(parameters),
            "matchConditions": [{"name": self.label(), "expression": self.condition(parameters)}],
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": if self == Self::Probe { json!({"matchLabels": {PROBE_LABEL: "true"}}) } else { json!({}) },
            "failurePolicy": if fails_open { "Ignore" } else { "Fail" },
            "sideEffects": if matches!(self, Self::Allocation | Self::OwnAllocation) { "NoneOnDryRun" } else { "None" },
            "timeoutSeconds": if self == Self::Probe { 3 } else { 5 },
            "admissionReviewVersions": ["v1"],
        })
    }
}

impl Configuration {
    pub fn path(&self) -> String {
        self.source.stable().object(None, NAME)
    }

    /// The webhooks as they should be. Fields that we do not know are kept as `present` has them.
    pub fn wanted(&self, present: &[Value], parameters: &Parameters) -> Vec<Value> {
        let merged = |webhook: &Webhook| {
            let ours = webhook.entry(parameters);
            let found = present.iter().find(|entry| entry["name"] == ours["name"]);
            let mut fields = found.and_then(Value::as_object).cloned().unwrap_or_default();
            fields.extend(ours.as_object().cloned().unwrap_or_default());
            fields.retain(|_, value| !value.is_null());
            Value::from(fields)
        };
        self.webhooks.iter().map(merged).collect()
    }
}
