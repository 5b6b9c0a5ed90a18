//! NVIDIA's ComputeDomains, each of which stands for the ResourceClaimTemplate that its controller makes.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{
    model::{Fault, Kind, Object},
    wire::{self, Detail, Source},
};

/// Where the kind is served.
pub const COMPUTE_DOMAINS: Source = Source::v1("resource.nvidia.com", "computedomains", "ComputeDomain");
const NAME_FIELD: &str = "spec.channel.resourceClaimTemplate.name";
const CHANNEL_CLASS: &str = "compute-domain-default-channel.nvidia.com";

/// The templates of the ComputeDomains that have been read.
#[derive(Default)]
pub struct ComputeDomains(Vec<Object>);

impl ComputeDomains {
    /// Adds the template of a whole object, which asks for one channel.
    pub fn add(&mut self, domain: &Value) -> Result<(), Fault> {
        let name = NAME_FIELD.split('.').fold(domain, |parent, key| &parent[key]).as_str();
        let name =
            name.filter(|name| !name.is_empty()).ok_or_else(|| Fault::new(NAME_FIELD, "is required"))?;
        let request = json!({"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}});
        let template = json!({
            "metadata": {"name": name, "namespace": domain["metadata"]["namespace"]},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        });
        let decoded = wire::decode(Kind::Template, &template.to_string(), Detail::Scoring);
        self.0.push(decoded.map_err(|error| error.fault)?);
        Ok(())
    }

    /// Adds the templates to the objects, but for those that have been made already.
    pub fn add_templates(self, objects: &mut Vec<Object>) {
        let templates = objects.iter().filter(|object| matches!(object, Object::Template(_)));
        let made: BTreeSet<_> = templates.map(Object::key).collect();
        objects.extend(self.0.into_iter().filter(|template| !made.contains(&template.key())));
    }
}
