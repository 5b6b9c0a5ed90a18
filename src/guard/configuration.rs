//! The webhook configurations as they should be.
//!
//! The manifests set only fields that never change, and claimant only the others, so that no tool that
//! applies them has a field to fight over.
//!
//! They are read as plain JSON. The types of k8s-openapi drop the fields that they do not know, and any
//! of those could narrow a webhook.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use strum::{EnumIter, IntoStaticStr};

use super::{Endpoint, Guard, GuardOptions, OnFailure, secret::Secret};
use crate::{
    model::{ENTRY_ANNOTATION, MODE_LABEL, OptIn},
    wire::{FIELD_MANAGER, MUTATING_WEBHOOKS, OWN_NAME, Source, VALIDATING_WEBHOOKS},
};

/// Marks the one event that the probe's webhook is called for.
pub(super) const PROBE_LABEL: &str = "claimant/guard-probe";

#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumIter, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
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
    /// Holds a new pod back until claimant has chosen its node.
    Gate,
    /// Holds a new pinned pod back until it has its devices.
    Defer,
    /// Refuses a Binding to a node where the pod cannot have its devices.
    Binding,
}

/// One of the two objects.
pub(super) struct Configuration {
    pub source: Source,
    webhooks: &'static [Webhook],
}

pub(super) const VALIDATING: Configuration = Configuration {
    source: VALIDATING_WEBHOOKS,
    webhooks: &[
        Webhook::Allocation,
        Webhook::Reservation,
        Webhook::OwnAllocation,
        Webhook::Probe,
        Webhook::Binding,
    ],
};
pub(super) const MUTATING: Configuration =
    Configuration { source: MUTATING_WEBHOOKS, webhooks: &[Webhook::Name, Webhook::Defer, Webhook::Gate] };

/// All that the webhooks' fields depend on.
#[derive(Clone)]
pub(super) struct Parameters<'a> {
    pub guard: &'a Guard,
    /// The authorities that the API server is to trust, as PEM.
    pub bundle: String,
    pub secret: Option<Secret>,
    /// Otherwise only the probe has rules.
    pub armed: bool,
}

impl Parameters<'_> {
    fn on_failure(&self) -> OnFailure {
        self.guard.options.guard_on_failure
    }
}

/// CEL for a pod with claims or an extended resource. By now a limit has become a request too.
const MAY_NEED_DEVICES: &str = "has(object.spec.resourceClaims) \
    || (object.spec.containers + object.spec.?initContainers.orValue([]))\
    .exists(c, c.?resources.?requests.orValue({}).exists(name, name.contains('/')))";
/// CEL for a pod that may be in a group, or brings one of our annotations along. A LeaderWorkerSet's leader gets the label of
/// its replica only from a later webhook, so it is told by the size.
const MAY_CONCERN_US: &str = "has(object.spec.schedulingGroup) \
    || object.metadata.?annotations.orValue({})\
    .exists(key, key.startsWith('claimant/') || key == 'leaderworkerset.sigs.k8s.io/size')";

impl Webhook {
    /// In the path, and in metrics.
    pub fn label(self) -> &'static str {
        if self == Self::OwnAllocation { Self::Allocation } else { self }.into()
    }

    /// Those for pods exist only with `--pod-webhooks`, so the manifests have no entry for them.
    pub fn is_on(self, options: &GuardOptions) -> bool {
        options.pod_webhooks || self.opt_in().is_none()
    }

    /// The namespace label under which it is called, with its values.
    fn opt_in(self) -> Option<(&'static str, Vec<&'static str>)> {
        let only = |(key, value)| Some((key, vec![value]));
        match self {
            Self::Gate => only(OptIn::Place.label()),
            Self::Defer => only(OptIn::DeferPinned.label()),
            Self::Binding => Some((MODE_LABEL, vec!["check", OptIn::Place.label().1])),
            _ => None,
        }
    }

    fn namespace_selector(self, parameters: &Parameters) -> Value {
        let Some((key, values)) = self.opt_in() else { return json!({}) };
        json!({"matchExpressions": [
            {"key": key, "operator": "In", "values": values},
            {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [parameters.guard.handle.cluster.namespace()]},
        ]})
    }

    /// The name of its entry in the configuration.
    pub fn name(self) -> String {
        format!("{}.guard.claimant", <&str>::from(self))
    }

    /// The path at which the API server calls it.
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
            Self::Allocation if parameters.on_failure() == OnFailure::Allow => {
                format!("{allocates} && !({is_ours})")
            }
            Self::Allocation => allocates,
            Self::OwnAllocation => return format!("{allocates} && {is_ours}"),
            Self::Reservation => {
                format!("{was} && {is} && {} > {}", consumers("object"), consumers("oldObject"))
            }
            Self::Probe => "request.dryRun".into(),
            Self::Gate => format!("({MAY_NEED_DEVICES} || {MAY_CONCERN_US})"),
            Self::Defer => format!("({MAY_NEED_DEVICES})"),
            // Whoever imitates us goes unchecked, as everybody does while we are down.
            Self::Binding => format!("!({is_ours})"),
            Self::Name => format!(
                "!has(object.metadata.name) && has(object.metadata.annotations) && '{ENTRY_ANNOTATION}' in object.metadata.annotations"
            ),
        };
        match parameters.guard.account.get().and_then(Option::as_ref) {
            Some(account) => format!("{condition} && {}", account.is_installed()),
            None => condition,
        }
    }

    /// Null for none.
    fn rules(self, parameters: &Parameters) -> Value {
        let (group, resources, operation): (_, &[&str], _) = match self {
            // Policies leave events alone, and one can be tried in any cluster at any time.
            Self::Probe => ("", &["events"], "CREATE"),
            _ if !parameters.armed => return Value::Null,
            Self::OwnAllocation if parameters.on_failure() == OnFailure::Block => return Value::Null,
            Self::Name => ("resource.k8s.io", &["resourceclaims"], "CREATE"),
            Self::Gate | Self::Defer => ("", &["pods"], "CREATE"),
            Self::Binding => ("", &["pods/binding", "bindings"], "CREATE"),
            _ => ("resource.k8s.io", &["resourceclaims/status"], "UPDATE"),
        };
        json!([{"apiGroups": [group], "apiVersions": ["*"], "operations": [operation], "resources": resources, "scope": "*"}])
    }

    /// With every field that could narrow the webhook.
    fn entry(self, parameters: &Parameters) -> Value {
        let bundle = BASE64_STANDARD.encode(&parameters.bundle);
        let path = self.path(parameters.secret.as_ref().map(Secret::as_str));
        let client = match &parameters.guard.endpoint {
            Endpoint::Url(url) => {
                json!({"caBundle": bundle, "url": format!("{}{path}", url.as_str().trim_end_matches('/'))})
            }
            Endpoint::Service { name, namespace } => {
                json!({"caBundle": bundle, "service": {"name": name, "namespace": namespace, "port": 443, "path": path}})
            }
        };
        let fails_open = match self {
            Self::Allocation => parameters.on_failure() == OnFailure::Allow,
            Self::OwnAllocation | Self::Probe => false,
            Self::Reservation | Self::Name | Self::Gate | Self::Defer | Self::Binding => true,
        };
        let takes_devices = matches!(self, Self::Allocation | Self::OwnAllocation | Self::Binding);
        let timeout = match self {
            Self::Probe => 3,
            Self::Binding => 10,
            _ => 5,
        };
        let mut entry = json!({
            "name": self.name(),
            "clientConfig": client,
            "rules": self.rules(parameters),
            "matchConditions": [{"name": self.label(), "expression": self.condition(parameters)}],
            "matchPolicy": "Equivalent",
            "namespaceSelector": self.namespace_selector(parameters),
            "objectSelector": if self == Self::Probe { json!({"matchLabels": {PROBE_LABEL: "true"}}) } else { json!({}) },
            "failurePolicy": if fails_open { "Ignore" } else { "Fail" },
            "sideEffects": if takes_devices { "NoneOnDryRun" } else { "None" },
            "timeoutSeconds": timeout,
            "admissionReviewVersions": ["v1"],
        });
        if matches!(self, Self::Gate | Self::Defer) {
            // A later webhook may give the pod its claims, or its node.
            entry["reinvocationPolicy"] = json!("IfNeeded");
        }
        entry
    }
}

impl Configuration {
    /// The object's path in the API.
    pub fn path(&self) -> String {
        self.source.stable().object(None, OWN_NAME)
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
        self.webhooks.iter().filter(|webhook| webhook.is_on(&parameters.guard.options)).map(merged).collect()
    }
}
