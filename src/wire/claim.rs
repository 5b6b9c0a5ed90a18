//! ResourceClaims, their templates and PodSchedulingContexts.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    json::{non_empty, optional_fields, parse, parse_part, salvage, tight, tree},
    meta::{Annotations, BareCondition, Parts},
    request::RawSpec,
};
use crate::model::{
    AllocatedDevices, Allocation, Claim, ClaimKey, Consumer, DeviceId, DeviceResult, DeviceStatus, Fault,
    Name, NodeName, Placeholder, PodKey, PoolId, Purpose, Quantity, Reservation, SchedulingContext, Spec,
    Template, TemplateKey, Uid,
};

optional_fields! {
    struct ClaimStatus {
        allocation: Option<Allocation>,
        reserved_for: Vec<Consumer>,
        deallocation_requested: bool,
        devices: Vec<RawDeviceStatus>,
    }
    struct RawDeviceStatus {
        driver: Name,
        pool: Name,
        device: Name,
        #[serde(rename = "shareID")]
        share_id: Option<Uid>,
        conditions: Option<Vec<BareCondition>>,
    }
    struct ContextSpec { selected_node: Name }
    struct ContextStatus { resource_claims: Vec<ContextEntry> }
    struct ContextEntry { name: Name, unsuitable_nodes: Vec<NodeName> }
}

/// What a claim's `spec` tells, as far as it can be read.
struct Wanted {
    spec: Spec,
    controller: Option<Name>,
    admin_requests: Vec<Name>,
}

/// Reads a ResourceClaim. A fault in its spec or status stays with it.
pub fn claim(json: &str) -> Result<Claim, Fault> {
    let Parts { metadata, spec, status } = Parts::of(json)?;
    let wanted = wanted(spec.map_or("{}", RawValue::get), "spec");
    let (status, unreadable) = match parse_part(status, "status").and_then(checked) {
        Ok(status) => (status, None),
        Err(fault) => (salvage_status(&tree(status)), Some(Arc::new(fault))),
    };
    Ok(Claim {
        key: ClaimKey::new(metadata.namespace(), metadata.name()?),
        version: metadata.version()?,
        deleting: metadata.deleting(),
        owner: metadata.controlling_pod(),
        owning_group: metadata.controlling_pod_group(),
        uid: metadata.uid,
        finalizers: tight(metadata.finalizers),
        is_given_back: metadata.annotations.given_back.is_some(),
        purpose: purpose(metadata.annotations, metadata.labels.and_then(|labels| labels.saved_for)),
        spec: wanted.spec,
        controller: wanted.controller,
        allocation: status.allocation.map(|raw| Arc::new(allocation(raw, &wanted.admin_requests))),
        reserved_for: tight(status.reserved_for),
        deallocation_requested: status.deallocation_requested,
        device_status: tight(status.devices.into_iter().map(device_status)),
        unreadable,
    })
}

/// Reads a ResourceClaimTemplate. A fault in its spec stays with it.
pub fn template(json: &str) -> Result<Template, Fault> {
    let Parts { metadata, spec, .. } = Parts::of(json)?;
    let key = TemplateKey::new(metadata.namespace(), metadata.name()?);
    let body: Value = parse_part(spec, "spec").unwrap_or_default();
    let Wanted { spec, controller, .. } = match &body["spec"] {
        Value::Null => unusable(Fault::new("spec.spec", "is required; it holds the claim's `devices`"), None),
        spec => wanted(&spec.to_string(), "spec.spec"),
    };
    Ok(Template { key, spec, controller, body })
}

fn wanted(json: &str, at: &str) -> Wanted {
    match parse::<RawSpec>(json, at) {
        Ok(raw) => Wanted {
            controller: non_empty(raw.controller.clone()),
            admin_requests: raw.unmarked_admin_requests(),
            spec: raw.into_model(at).map(Arc::new).map_err(Arc::new),
        },
        Err(fault) => {
            let tree: Value = serde_json::from_str(json).unwrap_or_default();
            unusable(fault, non_empty(salvage(&tree["controller"])))
        }
    }
}

fn unusable(fault: Fault, controller: Option<Name>) -> Wanted {
    Wanted { spec: Err(Arc::new(fault)), controller, admin_requests: Vec::new() }
}

fn purpose(annotations: Annotations, saved_for: Option<Uid>) -> Purpose {
    if let Some(uid) = saved_for {
        let (namespace, name) =
            annotations.saved_for_pod.as_deref().and_then(|pod| pod.split_once('/')).unwrap_or_default();
        // Without a nomination that can be read, the placeholder keeps nothing, and is deleted.
        let nomination = match annotations.reservation {
            Some(json) => serde_json::from_str::<Reservation>(&json).ok().map(|it| Arc::new(it.into())),
            None => annotations.nomination.and_then(|json| serde_json::from_str(&json).ok()),
        };
        return Purpose::Placeholder(Arc::new(Placeholder {
            uid,
            pod: PodKey::new(namespace, name),
            nomination,
        }));
    }
    match (annotations.entry, annotations.extended) {
        (_, Some(flag)) if flag == "true" => Purpose::ExtendedResources,
        (Some(entry), _) => Purpose::Entry(entry),
        _ => Purpose::Standalone,
    }
}

fn allocation(mut allocation: Allocation, admin_requests: &[Name]) -> Allocation {
    for result in &mut allocation.devices.results {
        result.admin_access |= admin_requests.contains(&result.request);
        result.share_id.take_if(|id| id.is_empty());
        result.tolerations.shrink_to_fit();
        result.binding_conditions.shrink_to_fit();
        result.binding_failure_conditions.shrink_to_fit();
        result.skip_node_operations.shrink_to_fit();
    }
    allocation.devices.results.shrink_to_fit();
    allocation.devices.config.shrink_to_fit();
    if let Some(selector) = &mut allocation.node_selector {
        super::node::shrink(selector);
    }
    allocation
}

fn device_status(raw: RawDeviceStatus) -> DeviceStatus {
    let conditions = raw.conditions.into_iter().flatten();
    DeviceStatus {
        device: DeviceId { pool: PoolId { driver: raw.driver, name: raw.pool }, name: raw.device },
        share_id: raw.share_id.filter(|id| !id.is_empty()),
        true_conditions: tight(conditions.filter(|c| c.status == "True").map(|c| c.r#type)),
    }
}

fn checked(status: ClaimStatus) -> Result<ClaimStatus, Fault> {
    for (index, result) in status.allocation.iter().flat_map(Allocation::results).enumerate() {
        if let Some(Fault { field, cause }) = result_fault(result) {
            return Err(Fault::new(format!("status.allocation.devices.results[{index}].{field}"), cause));
        }
    }
    Ok(status)
}

fn result_fault(result: &DeviceResult) -> Option<Fault> {
    let names = [("driver", &result.driver), ("pool", &result.pool), ("device", &result.device)];
    if let Some((field, _)) = names.into_iter().find(|(_, name)| name.is_empty()) {
        return Some(Fault::new(field, "is required"));
    }
    let (name, amount) = result.consumed_capacity.iter().find(|(_, amount)| **amount < Quantity::ZERO)?;
    Some(Fault::new(format!("consumedCapacity.{name}"), format!("{amount} is negative")))
}

/// Keeps every device that the status names. One whose result is unreadable counts as wholly taken.
fn salvage_status(status: &Value) -> ClaimStatus {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default().into_iter();
    let result = |raw: Value| match DeviceResult::deserialize(&raw) {
        Ok(result) if result_fault(&result).is_none() => result,
        _ => DeviceResult {
            request: salvage(&raw["request"]),
            driver: salvage(&raw["driver"]),
            pool: salvage(&raw["pool"]),
            device: salvage(&raw["device"]),
            ..DeviceResult::default()
        },
    };
    let allocation = status.get("allocation").map(|raw| Allocation {
        devices: AllocatedDevices {
            results: items(&raw["devices"]["results"]).map(result).collect(),
            config: Vec::new(),
        },
        node_selector: salvage(&raw["nodeSelector"]),
        allocation_timestamp: salvage(&raw["allocationTimestamp"]),
    });
    ClaimStatus {
        allocation,
        reserved_for: items(&status["reservedFor"]).map(|consumer| salvage(&consumer)).collect(),
        deallocation_requested: salvage(&status["deallocationRequested"]),
        devices: salvage(&status["devices"]),
    }
}

/// Reads a PodSchedulingContext.
pub fn context(json: &str) -> Result<SchedulingContext, Fault> {
    let Parts { metadata, spec, status } = Parts::of(json)?;
    let entries = parse_part::<ContextStatus>(status, "status")?.resource_claims.into_iter();
    Ok(SchedulingContext {
        key: PodKey::new(metadata.namespace(), metadata.name()?),
        version: metadata.version()?,
        owner: metadata.controlling_pod().map(|owner| owner.uid),
        uid: metadata.uid,
        selected_node: non_empty(parse_part::<ContextSpec>(spec, "spec")?.selected_node).map(NodeName),
        unsuitable_nodes: tight(entries.map(|entry| (entry.name, tight(entry.unsuitable_nodes)))),
    })
}
