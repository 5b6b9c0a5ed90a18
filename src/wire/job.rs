//! Jobs.

use super::{
    json::{optional_fields, parse_part},
    meta::{BareCondition, Parts},
};
use crate::model::{Fault, Job, JobKey};

optional_fields! {
    struct Spec { pod_failure_policy: Policy }
    struct Policy { rules: Vec<Rule> }
    struct Rule { on_pod_conditions: Vec<BareCondition> }
}

/// Reads what a Job says of evictions.
pub fn job(json: &str) -> Result<Job, Fault> {
    let Parts { metadata, spec, .. } = Parts::of(json)?;
    let spec: Spec = parse_part(spec, "spec")?;
    let mut patterns = spec.pod_failure_policy.rules.iter().flat_map(|rule| &rule.on_pod_conditions);
    Ok(Job {
        key: JobKey::new(metadata.namespace(), metadata.name()?),
        has_disruption_rule: patterns
            .any(|pattern| pattern.r#type == "DisruptionTarget" && matches!(&*pattern.status, "" | "True")),
    })
}
