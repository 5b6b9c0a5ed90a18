//! PodGroups. The fields that we read are the same in every version.

use super::{
    json::{each, optional_fields, parse_part, required},
    meta::Parts,
    pod::{RawEntry, entries, records},
};
use crate::model::{Fault, Name, PodGroup, PodGroupKey};

optional_fields! {
    struct Spec { scheduling_policy: Policy, scheduling_constraints: Constraints, resource_claims: Vec<RawEntry> }
    struct Policy { gang: Option<Gang> }
    struct Gang { min_count: i32 }
    struct Constraints { topology: Vec<Level> }
    struct Level { key: Name }
    struct Status { resource_claim_statuses: Vec<RawEntry> }
}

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
        entries: entries(spec.resource_claims)?,
        recorded: records(status.resource_claim_statuses),
    })
}

fn min_count(gang: Gang) -> Result<u32, Fault> {
    let count = u32::try_from(gang.min_count).ok().filter(|count| *count > 0);
    count.ok_or_else(|| Fault::new("spec.schedulingPolicy.gang.minCount", "is required, and at least 1"))
}

fn topology_key(levels: Vec<Level>) -> Result<Option<Name>, Fault> {
    const FIELD: &str = "spec.schedulingConstraints.topology";
    if levels.len() > 1 {
        return Err(Fault::new(FIELD, format!("has {} entries, and the limit is 1", levels.len())));
    }
    Ok(each(FIELD, levels, |level| required("key", level.key))?.pop())
}
