//! claimant's own objects: its Lease and its webhook configurations. The controller writes them, and the
//! commands read them.

use serde_json::Value;

use super::Source;

/// The name of the Lease and of both webhook configurations.
pub const OWN_NAME: &str = "claimant";
/// Where the manifests install claimant.
pub const USUAL_NAMESPACE: &str = "claimant-system";

/// Where the Lease is served.
pub const LEASES: Source = Source::v1("coordination.k8s.io", "leases", "Lease");
/// Where the guard's configuration is served.
pub const VALIDATING_WEBHOOKS: Source =
    Source::v1(ADMISSION, "validatingwebhookconfigurations", "ValidatingWebhookConfiguration");
/// Where the configuration of the webhooks that name claims and hold pods back is served.
pub const MUTATING_WEBHOOKS: Source =
    Source::v1(ADMISSION, "mutatingwebhookconfigurations", "MutatingWebhookConfiguration");
const ADMISSION: &str = "admissionregistration.k8s.io";

/// On the Lease: whether the guard is in force, for those who may not read the webhook configurations.
pub const GUARD_IN_FORCE_ANNOTATION: &str = "claimant/guard-in-force";
/// On the Lease: the leader's settings that bear on an answer, as JSON.
pub const SETTINGS_ANNOTATION: &str = "claimant/settings";
/// On the Lease: the `leaseTransitions` at which the settings were written. A leader of 0.2.0 leaves both
/// annotations as it finds them, so this tells its predecessor's settings from its own.
pub const SETTINGS_TERM_ANNOTATION: &str = "claimant/settings-term";
/// On a webhook configuration: the namespace of the Lease whose holder looks after it.
pub const NAMESPACE_ANNOTATION: &str = "claimant/namespace";
/// On the validating configuration: the generation at which a leader had the guard in force.
pub const IN_FORCE_AT_ANNOTATION: &str = "claimant/in-force-at";

/// A webhook configuration as it is stored. The default stands for one that does not exist.
#[derive(Default)]
pub struct WebhookConfiguration(pub Value);

impl WebhookConfiguration {
    /// Whether the cluster has the object.
    pub fn exists(&self) -> bool {
        !self.0.is_null()
    }

    /// Its entries, with every field that they have.
    pub fn webhooks(&self) -> &[Value] {
        self.0["webhooks"].as_array().map_or(&[], Vec::as_slice)
    }

    /// The entry that judges allocations, or null.
    pub fn allocation_webhook(&self) -> &Value {
        let mut entries = self.webhooks().iter();
        entries.find(|entry| entry["name"] == "allocation.guard.claimant").unwrap_or(&Value::Null)
    }

    /// Whether the API server is to ask the guard about allocations.
    pub fn is_armed(&self) -> bool {
        self.allocation_webhook()["rules"].is_array()
    }

    /// The value of one annotation.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.0["metadata"]["annotations"][key].as_str()
    }

    /// The namespace of the replicas that have written it.
    pub fn namespace(&self) -> Option<&str> {
        self.annotation(NAMESPACE_ANNOTATION)
    }

    /// Its generation, as [`IN_FORCE_AT_ANNOTATION`] holds one.
    pub fn generation(&self) -> String {
        self.0["metadata"]["generation"].to_string()
    }

    /// Whether a leader has had the guard in force, and nobody has changed the webhooks since.
    pub fn was_in_force(&self) -> bool {
        self.annotation(IN_FORCE_AT_ANNOTATION) == Some(&self.generation())
    }
}
