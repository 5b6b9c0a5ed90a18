//! PodGroups. Of the fields that we read, only `disruptionMode` differs between versions.

use serde_json::Value;

use super::{
    json::{each, optional_fields, parse_part, required},
    meta::Parts,
    pod::{RawEntry, entries, records},
    request::at_most,
};
use crate::model::{DisruptionMode, Fault, Name, PodGroup, PodGroupKey};

optional_fields! {
    struct Spec {
        scheduling_policy: Policy, scheduling_constraints: Constraints, resource_claims: Vec<RawEntry>,
        disruption_mode: Option<Value>, priority: Option<i32>, preemption_policy: Name
    }
    struct Policy { gang: Option<Gang> }
    struct Gang { min_count: i32 }
    struct Constraints { topology: Vec<Level> }
    struct Level { key: Name }
    struct Status { resource_claim_statuses: Vec<RawEntry> }
}

/// Reads a PodGroup.
pub fn pod_group(json: &str) -> Result<PodGroup, Fault> {
    let Parts { metadata, spec, status } = Parts::of(json)?;
    let spec: Spec = parse_part(spec, "spec")?;
    let status: Status = parse_part(status, "status")?;
    Ok(PodGroup {
        key: PodGroupKey::new(metadata.namespace(), metadata.name()?),
        version: metadata.version()?,
        deleting: metadata.deleting(),
        uid: metadata.uid,
        min_count: spec.scheduling_policy.gang.map(min_count).transpose()?,
        topology_key: topology_key(spec.scheduling_constraints.topology)?,
        disruption_mode: spec.disruption_mode.as_ref().map(disruption_mode).transpose()?,
        priority: spec.priority,
        never_preempts: spec.preemption_policy == "Never",
        entries: entries(spec.resource_claims)?,
        recorded: records(status.resource_claim_statuses),
    })
}

fn min_count(gang: Gang) -> Result<u32, Fault> {
    let count = u32::try_from(gang.min_count).ok().filter(|count| *count > 0);
    count.ok_or_else(|| Fault::new("spec.schedulingPolicy.gang.minCount", "is required, and at least 1"))
}

/// A word in `v1alpha2`, and an object with one field since.
fn disruption_mode(mode: &Value) -> Result<DisruptionMode, Fault> {
    match (mode == "Pod" || mode["single"].is_object(), mode == "PodGroup" || mode["all"].is_object()) {
        (true, false) => Ok(DisruptionMode::Single),
        (false, true) => Ok(DisruptionMode::All),
        _ => Err(Fault::new(
            "spec.disruptionMode",
            format!("{mode} is none of {{single: {{}}}}, {{all: {{}}}}, Pod and PodGroup"),
        )),
    }
}

fn topology_key(levels: Vec<Level>) -> Result<Option<Name>, Fault> {
    const FIELD: &str = "spec.schedulingConstraints.topology";
    at_most(FIELD, levels.len(), 1)?;
    Ok(each(FIELD, levels, |level| required("key", level.key))?.pop())
}
