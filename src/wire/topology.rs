//! NodeResourceTopology, `topology.node.k8s.io/v1alpha2`.

use derive_more::Display;
use serde::Deserialize;
use smart_default::SmartDefault;

use super::{
    json::{optional_fields, parse, required},
    meta::NameOnly,
};
use crate::model::{Fault, Layout, Name, NodeName, Quantity, Resources, Topology, Zone};

optional_fields! {
    struct TopologyName { metadata: NameOnly }
    struct RawTopology { zones: Option<Vec<RawZone>>, attributes: Vec<Setting>, topology_policies: Vec<Name> }
    struct Setting { name: Name, value: Text }
    struct RawZone { name: Name, r#type: Name, costs: Vec<Cost>, resources: Vec<ZoneResource> }
    struct Cost { name: Name, value: u32 }
    struct ZoneResource { name: Name, available: Option<Quantity> }
}

/// People leave the quotes off a number.
#[derive(Deserialize, SmartDefault, Display)]
#[serde(untagged, expecting = "expected a string")]
enum Text {
    #[default]
    String(Name),
    Number(i64),
}

/// Reads a NodeResourceTopology. A fault in its zones stays with it.
pub fn topology(json: &str) -> Result<Topology, Fault> {
    let TopologyName { metadata } = parse(json, "")?;
    let node = NodeName(required("metadata.name", metadata.name)?);
    Ok(Topology { node, layout: parse(json, "").and_then(layout) })
}

fn layout(raw: RawTopology) -> Result<Layout, Fault> {
    let older = raw.topology_policies.first().map_or("", Name::as_str);
    let mut layout = Layout {
        single_zone: older.starts_with("SingleNUMANode"),
        pod_scope: older.ends_with("PodLevel"),
        max_zones: 8,
        zones: zones(&raw.zones.ok_or_else(|| Fault::new("zones", "is missing"))?)?,
    };
    for (i, Setting { name, value }) in raw.attributes.iter().enumerate() {
        let value = value.to_string();
        let wrong = |choices| {
            Fault::new(format!("attributes[{i}].value"), format!("{name} is {value:?}, not {choices}"))
        };
        match (name.as_str(), value.as_str()) {
            ("topologyManagerPolicy", "single-numa-node") => layout.single_zone = true,
            ("topologyManagerPolicy", "none" | "best-effort" | "restricted") => layout.single_zone = false,
            ("topologyManagerPolicy", _) => {
                return Err(wrong("none, best-effort, restricted or single-numa-node"));
            }
            ("topologyManagerScope", "pod" | "container") => layout.pod_scope = value == "pod",
            ("topologyManagerScope", _) => return Err(wrong("pod or container")),
            ("topologyManagerMaxNUMANodes", _) => {
                layout.max_zones =
                    value.parse().ok().filter(|n| *n > 0).ok_or_else(|| wrong("a positive number"))?;
            }
            _ => {}
        }
    }
    Ok(layout)
}

fn zone_id(name: &str) -> Option<i64> {
    name.strip_prefix("node-")?.parse::<u32>().ok().map(i64::from)
}

fn zones(raw: &[RawZone]) -> Result<Vec<Zone>, Fault> {
    let mut zones: Vec<Zone> = Vec::new();
    for (i, zone) in raw.iter().enumerate().filter(|(_, zone)| zone.r#type == "Node") {
        let wrong_name = |cause| Fault::new(format!("zones[{i}].name"), format!("{:?} {cause}", zone.name));
        let id = zone_id(&zone.name).ok_or_else(|| wrong_name("is not node-NUMBER"))?;
        if zones.iter().any(|other| other.id == id) {
            return Err(wrong_name("is listed twice"));
        }
        if zones.len() == Layout::MAX_ZONES {
            return Err(Fault::new("zones", format!("has more than {} NUMA zones", Layout::MAX_ZONES)));
        }
        let amount = |(j, resource): (usize, &ZoneResource)| {
            let wrong = |cause| Fault::new(format!("zones[{i}].resources[{j}].available"), cause);
            match resource.available {
                None => Err(wrong("is missing")),
                Some(quantity) if quantity < Quantity::ZERO => Err(wrong("is negative")),
                Some(quantity) => Ok((resource.name.clone(), Resources::amount(&resource.name, quantity))),
            }
        };
        zones.push(Zone {
            id,
            available: zone.resources.iter().enumerate().map(amount).collect::<Result<_, _>>()?,
            costs: zone.costs.iter().filter_map(|cost| Some((zone_id(&cost.name)?, cost.value))).collect(),
        });
    }
    zones.sort_by_key(|zone| zone.id);
    Ok(zones)
}
