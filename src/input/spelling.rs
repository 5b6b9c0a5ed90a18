//! Refuses misspelt names of the fields that decide an allocation, and suggests the right one.
//!
//! Outside requests, decoding passes over fields that it does not know, since a newer server may
//! add some. In a file, a field one slip away from a known one is a mistake: a class with
//! `selector` for `selectors` would match every device.

use serde_json::Value;

use crate::model::Fault;

const DEVICE: &str = "name basic attributes capacity consumesCounters nodeName nodeSelector allNodes taints \
    allowMultipleAllocations bindsToNode bindingConditions bindingFailureConditions";
const SLICE: &str =
    "driver pool nodeName nodeSelector allNodes perDeviceNodeSelection devices sharedCounters";
const POD: &str = "nodeName nodeSelector resourceClaims resources priority containers initContainers affinity \
    tolerations";

/// By kind and path, the fields to check for. `*` is any kind, key or index.
const FIELDS: &[(&str, &str, &str)] = &[
    ("*", "", "metadata spec status"),
    ("*", "metadata", "name namespace labels"),
    ("Pod", "spec", POD),
    ("Pod", "spec.containers.*", "resources"),
    ("Pod", "spec.containers.*.resources", "requests limits"),
    ("Node", "status", "allocatable capacity"),
    ("DeviceClass", "spec", "selectors config extendedResourceName"),
    ("DeviceTaintRule", "spec", "deviceSelector taint"),
    ("DeviceTaintRule", "spec.deviceSelector", "driver pool device"),
    ("DeviceTaintRule", "spec.taint", "key value effect"),
    ("ResourceClaim", "status", "allocation reservedFor"),
    ("ResourceClaim", "status.allocation", "devices nodeSelector"),
    ("ResourceClaim", "status.allocation.devices", "results"),
    ("ResourceClaim", "status.allocation.devices.results.*", "shareID consumedCapacity adminAccess"),
    ("ResourceSlice", "spec", SLICE),
    ("ResourceSlice", "spec.pool", "name generation resourceSliceCount"),
    ("ResourceSlice", "spec.devices.*", DEVICE),
    ("ResourceSlice", "spec.devices.*.basic", DEVICE),
    ("ResourceSlice", "spec.devices.*.attributes.*", "bool int string version bools ints strings versions"),
    ("ResourceSlice", "spec.devices.*.capacity.*", "value requestPolicy"),
    ("ResourceSlice", "spec.devices.*.consumesCounters.*", "counterSet counters compatibilityGroups"),
    ("ResourceSlice", "spec.devices.*.taints.*", "key value effect"),
];

pub fn check(kind: &str, object: &Value) -> Result<(), Fault> {
    for (_, path, known) in FIELDS.iter().filter(|(of, ..)| [kind, "*"].contains(of)) {
        let steps: Vec<_> = path.split_terminator('.').collect();
        if let Some(Fault { field, cause }) = slip(object, &steps, known) {
            return Err(Fault { field: field.trim_start_matches('.').into(), cause });
        }
    }
    Ok(())
}

fn slip(value: &Value, steps: &[&str], known: &str) -> Option<Fault> {
    let under = |step: String, inner: Fault| Fault { field: step + &inner.field, cause: inner.cause };
    match (steps, value) {
        ([], Value::Object(fields)) => fields.keys().find_map(|key| {
            let cause = format!("unknown field; did you mean {}?", intended(key, known.split_whitespace())?);
            Some(Fault { field: format!(".{key}"), cause })
        }),
        (["*", rest @ ..], Value::Array(items)) => {
            (0..).zip(items).find_map(|(i, item)| slip(item, rest, known).map(|f| under(format!("[{i}]"), f)))
        }
        ([step, rest @ ..], Value::Object(fields)) => {
            let mut taken = fields.iter().filter(|(key, _)| ["*", key].contains(step));
            taken.find_map(|(key, value)| slip(value, rest, known).map(|f| under(format!(".{key}"), f)))
        }
        _ => None,
    }
}

/// The known word from which `word` differs only by case, separators or one letter.
pub fn intended<'a>(word: &str, mut known: impl Iterator<Item = &'a str> + Clone) -> Option<&'a str> {
    if known.clone().any(|candidate| candidate == word) {
        return None;
    }
    let plain = word.replace(['-', '_', ' '], "").to_ascii_lowercase();
    known.find(|candidate| {
        candidate.len().abs_diff(plain.len()) <= 1
            && strsim::osa_distance(&plain, &candidate.to_ascii_lowercase()) <= 1
    })
}
