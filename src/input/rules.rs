//! The API server's rules that concern several fields of one of the types in `schema.txt`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::model::Fault;

const REACHES: [&str; 4] = ["nodeName", "nodeSelector", "allNodes", "perDeviceNodeSelection"];

pub fn check(of_type: &str, value: &Value) -> Result<(), Fault> {
    match of_type {
        "SliceSpec" => slice(value),
        "Device" | "Basic" => device(value),
        "Attribute"
            if value
                .as_object()
                .is_some_and(|fields| fields.values().filter(|v| !v.is_null()).count() > 1) =>
        {
            Err(Fault::new("", "has more than one value"))
        }
        "Policy" if is_set(&value["validValues"]) && is_set(&value["validRange"]) => {
            Err(Fault::new("", "has both validValues and validRange"))
        }
        "Policy" if is_set(&value["validValues"]) || is_set(&value["validRange"]) => {
            require(value, &["default"])
        }
        "Taint" => require(value, &["key", "effect"]),
        "Toleration" if value["operator"] == "Exists" && is_set(&value["value"]) => {
            Err(Fault::new("value", "must be empty with the operator Exists"))
        }
        "Opaque" => require(value, &["driver"]),
        "PodSpec" => pod(value),
        _ => Ok(()),
    }
}

/// The API cannot tell these from a missing field.
fn is_set(value: &Value) -> bool {
    !(value.is_null() || *value == false || *value == "" || value.as_array().is_some_and(Vec::is_empty))
}

fn items(list: &Value) -> impl Iterator<Item = (usize, &Value)> {
    list.as_array().into_iter().flatten().enumerate()
}

fn require(value: &Value, fields: &[&str]) -> Result<(), Fault> {
    fields
        .iter()
        .find(|field| !is_set(&value[field]))
        .map_or(Ok(()), |field| Err(Fault::new(field, "is required")))
}

fn slice(spec: &Value) -> Result<(), Fault> {
    let reaches = |value: &Value| REACHES.iter().filter(|field| is_set(&value[field])).count();
    if reaches(spec) != 1 {
        return Err(Fault::new("", format!("needs exactly one of {}", REACHES.join(", "))));
    }
    for list in ["devices", "sharedCounters"] {
        let mut names = BTreeSet::new();
        if let Some((index, item)) =
            items(&spec[list]).find(|(_, item)| item["name"].as_str().is_some_and(|name| !names.insert(name)))
        {
            return Err(Fault::new(
                format!("{list}[{index}].name"),
                format!("{} is used twice", item["name"]),
            ));
        }
    }
    let expected = usize::from(is_set(&spec["perDeviceNodeSelection"]));
    match items(&spec["devices"]).find(|(_, device)| reaches(device) + reaches(&device["basic"]) != expected)
    {
        Some((index, _)) => Err(Fault::new(
            format!("devices[{index}]"),
            "needs one of nodeName, nodeSelector and allNodes with perDeviceNodeSelection, and none without",
        )),
        None => Ok(()),
    }
}

fn device(device: &Value) -> Result<(), Fault> {
    let mut capacities = device["capacity"].as_object().into_iter().flatten();
    match capacities.find(|(_, capacity)| is_set(&capacity["requestPolicy"])) {
        Some((name, _)) if !is_set(&device["allowMultipleAllocations"]) => {
            Err(Fault::new(format!("capacity.{name}.requestPolicy"), "needs allowMultipleAllocations"))
        }
        _ => Ok(()),
    }
}

fn pod(spec: &Value) -> Result<(), Fault> {
    let declared: BTreeSet<_> =
        items(&spec["resourceClaims"]).filter_map(|(_, entry)| entry["name"].as_str()).collect();
    for list in ["initContainers", "containers"] {
        for (position, container) in items(&spec[list]) {
            let mut claims = items(&container["resources"]["claims"]);
            if let Some((index, claim)) =
                claims.find(|(_, claim)| claim["name"].as_str().is_none_or(|name| !declared.contains(name)))
            {
                let field = format!("{list}[{position}].resources.claims[{index}].name");
                return Err(Fault::new(
                    field,
                    format!("{} is not in the pod's resourceClaims", claim["name"]),
                ));
            }
        }
    }
    Ok(())
}
