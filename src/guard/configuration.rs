//! The webhook configurations as they should be.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::Endpoint;
use crate::{model::ENTRY_ANNOTATION, wire::Source};

pub(super) const NAME: &str = "claimant";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Webhook {
    /// Admits an allocation only if the ledger has room for it.
    Allocation,
    /// Refuses to reserve a claim for a finished pod, or one on a node that its allocation does not admit.
    Reservation,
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
    webhooks: &[Webhook::Allocation, Webhook::Reservation],
};
pub(super) const MUTATING: Configuration = Configuration {
    source: source("mutatingwebhookconfigurations", "MutatingWebhookConfiguration"),
    webhooks: &[Webhook::Name],
};

impl Webhook {
    pub const ALL: [Self; 3] = [Self::Allocation, Self::Reservation, Self::Name];

    pub fn label(self) -> &'static str {
        match self {
            Self::Allocation => "allocation",
            Self::Reservation => "reservation",
            Self::Name => "name",
        }
    }

    pub fn path(self) -> String {
        format!("/guard/{}", self.label())
    }

    /// Narrow enough that reservations and releases never depend on the guard being up.
    fn condition(self) -> String {
        let allocated = |object: &str| format!("has({object}.status) && has({object}.status.allocation)");
        let consumers = |object: &str| {
            format!("(has({object}.status.reservedFor) ? size({object}.status.reservedFor) : 0)")
        };
        let (was, is) = (allocated("oldObject"), allocated("object"));
        match self {
            Self::Allocation => format!("!({was}) && {is} && !has(object.spec.controller)"),
            Self::Reservation => {
                format!("{was} && {is} && {} > {}", consumers("object"), consumers("oldObject"))
            }
            Self::Name => format!(
                "!has(object.metadata.name) && has(object.metadata.annotations) && '{ENTRY_ANNOTATION}' in object.metadata.annotations"
            ),
        }
    }

    fn entry(self, endpoint: &Endpoint, bundle: &str) -> Value {
        let bundle = BASE64_STANDARD.encode(bundle);
        let client = match endpoint {
            Endpoint::Url(url) => {
                json!({"caBundle": bundle, "url": format!("{}{}", url.as_str().trim_end_matches('/'), self.path())})
            }
            Endpoint::Service { name, namespace } => {
                json!({"caBundle": bundle, "service": {"name": name, "namespace": namespace, "port": 443, "path": self.path()}})
            }
        };
        let (operation, resource) = if self == Self::Name {
            ("CREATE", "resourceclaims")
        } else {
            ("UPDATE", "resourceclaims/status")
        };
        let (on_failure, effects) =
            if self == Self::Allocation { ("Fail", "NoneOnDryRun") } else { ("Ignore", "None") };
        json!({
            "name": format!("{}.guard.claimant", self.label()),
            "clientConfig": client,
            "rules": [{"apiGroups": ["resource.k8s.io"], "apiVersions": ["*"], "operations": [operation], "resources": [resource], "scope": "*"}],
            "matchConditions": [{"name": self.label(), "expression": self.condition()}],
            "failurePolicy": on_failure,
            "sideEffects": effects,
            "timeoutSeconds": 5,
            "admissionReviewVersions": ["v1"],
        })
    }
}

impl Configuration {
    pub fn path(&self) -> String {
        self.source.stable().object(None, NAME)
    }

    /// The list of webhooks to write, unless `current` has it. Fields that we do not set are kept,
    /// because some providers add selectors of their own and would add them again.
    pub fn correction(&self, current: &Value, endpoint: &Endpoint, bundle: &str) -> Option<Value> {
        let present = current["webhooks"].as_array().map_or(&[][..], Vec::as_slice);
        let corrected = |webhook: &Webhook| {
            let wanted = webhook.entry(endpoint, bundle);
            let found =
                present.iter().find(|entry| entry["name"] == wanted["name"]).and_then(Value::as_object);
            let fields = found.into_iter().chain(wanted.as_object()).flatten();
            fields.map(|(name, value)| (name.clone(), value.clone())).collect::<Value>()
        };
        let webhooks: Vec<_> = self.webhooks.iter().map(corrected).collect();
        (webhooks != present).then(|| webhooks.into())
    }
}
