//! What the stored webhook configuration says of the guard, for those who only look.

use serde_json::Value;

use super::{
    configuration::{MUTATING, NAME, VALIDATING},
    registration::{NAMESPACE, Stored},
};
use crate::wire::Source;

/// The guard's configurations, each with its name.
pub const CONFIGURATIONS: [(Source, &str); 2] = [(VALIDATING.source, NAME), (MUTATING.source, NAME)];

pub struct Registration {
    pub exists: bool,
    pub is_armed: bool,
    /// A leader has seen the API server call the guard, and nobody has changed the webhooks since.
    pub was_in_force: bool,
    /// That of the Lease.
    pub namespace: Option<String>,
}

impl Registration {
    /// From the ValidatingWebhookConfiguration, or null.
    pub fn of(configuration: &Value) -> Self {
        let stored = Stored(configuration.clone());
        Self {
            exists: stored.exists(),
            is_armed: stored.is_armed(),
            was_in_force: stored.was_in_force(),
            namespace: stored.annotation(NAMESPACE).map(Into::into),
        }
    }
}
