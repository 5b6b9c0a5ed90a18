//! ResourceSlices and DeviceTaintRules.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{
    json::{Named, each, non_empty, optional_fields, parse_part, required, salvage, tight, tree},
    meta::Parts,
    request::{RawSelector, selectors},
};
use crate::model::{
    Attribute, Capacity, ClassName, Consumption, CounterSet, Device, Fault, Name, NodeName, NodeResourceCost,
    NodeResources, NodeSelector, PoolId, Quantity, Reach, RequestPolicy, Scalar, Slice, Taint, TaintRule,
    TaintSelector, by_canonical_name, canonical,
};

optional_fields! {
    struct SliceSpec {
        driver: Name,
        pool: RawPool,
        node_name: Name,
        node_selector: Option<NodeSelector>,
        all_nodes: bool,
        per_device_node_selection: bool,
        devices: Vec<RawDevice>,
        shared_counters: Vec<RawCounters>,
        skip_node_operations: Vec<Name>,
    }
    struct RawPool { name: Name, generation: i64, resource_slice_count: i64 }
    struct RawDevice {
        name: Name,
        /// Until `v1beta2`, this holds every other field.
        basic: Option<Box<RawDevice>>,
        attributes: Named<RawAttribute>,
        capacity: Named<AnyCapacity>,
        consumes_counters: Vec<RawCounters>,
        node_name: Name,
        node_selector: Option<NodeSelector>,
        all_nodes: bool,
        taints: Vec<Taint>,
        allow_multiple_allocations: bool,
        binds_to_node: bool,
        binding_conditions: Vec<Name>,
        binding_failure_conditions: Vec<Name>,
        node_allocatable_resources: Named<RawNodeResource>,
        /// The form of Kubernetes 1.36.
        node_allocatable_resource_mappings: Named<RawMapping>,
    }
    /// A counter set, or what a device draws from one. Here and in capacities, ignoring a field that we do
    /// not know could overdraw a device, so it makes the slice unreadable.
    #[serde(deny_unknown_fields)]
    struct RawCounters {
        name: Name,
        counter_set: Name,
        counters: Named<RawCounter>,
        compatibility_groups: Vec<Name>,
    }
    struct RuleSpec { device_selector: Option<RuleSelector>, taint: Taint }
    struct RuleSelector {
        driver: Option<Name>,
        pool: Option<Name>,
        device: Option<Name>,
        device_class_name: Option<ClassName>,
        selectors: Vec<RawSelector>,
    }
    struct RawNodeResource { mapping: Option<RawMapping>, overhead: RawOverhead }
    struct RawMapping {
        capacity_key: Option<Name>,
        capacity_multiplier: Option<Quantity>,
        device_multiplier: Option<Quantity>,
        allocation_multiplier: Option<Quantity>,
    }
    struct RawOverhead { per_pod: Quantity, per_container: Quantity }
}

#[derive(Deserialize)]
#[serde(expecting = "a mapping with one of bool, int, string and version")]
struct RawAttribute {
    bool: Option<bool>,
    int: Option<i64>,
    string: Option<Name>,
    version: Option<Name>,
    bools: Option<Vec<bool>>,
    ints: Option<Vec<i64>>,
    strings: Option<Vec<Name>>,
    versions: Option<Vec<Name>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a mapping with a value", deny_unknown_fields)]
struct RawCounter {
    value: Quantity,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct RawCapacity {
    value: Quantity,
    request_policy: Option<RequestPolicy>,
}

/// Reads a ResourceSlice. A fault in its spec stays with it.
pub fn slice(json: &str) -> Result<Slice, Fault> {
    let Parts { metadata, spec, .. } = Parts::of(json)?;
    let name = metadata.name()?;
    let read = parse_part(spec, "spec").and_then(contents);
    Ok(Slice {
        name,
        version: metadata.version().unwrap_or_default(),
        ..read.unwrap_or_else(|fault| unreadable(&tree(spec), fault))
    })
}

fn contents(spec: SliceSpec) -> Result<Slice, Fault> {
    let set = |raw: RawCounters| CounterSet { name: raw.name, counters: raw.counters.map(|c| c.value) };
    let driver = required("spec.driver", spec.driver)?;
    Ok(Slice {
        pool: PoolId { driver: driver.clone(), name: required("spec.pool.name", spec.pool.name)? },
        generation: spec.pool.generation,
        slice_count: spec.pool.resource_slice_count,
        reach: match reach(spec.node_name, spec.node_selector, spec.all_nodes) {
            Reach::Nowhere if spec.per_device_node_selection => Reach::PerDevice,
            reach => reach,
        },
        devices: each("spec.devices", spec.devices, |raw| device(&driver, raw))?,
        counter_sets: tight(spec.shared_counters.into_iter().map(set)),
        skip_node_operations: tight(spec.skip_node_operations),
        ..Slice::default()
    })
}

/// Keeps enough to tell which pool the slice spoils, and on which nodes to say so.
fn unreadable(spec: &Value, fault: Fault) -> Slice {
    let pool = &spec["pool"];
    Slice {
        pool: PoolId { driver: salvage(&spec["driver"]), name: salvage(&pool["name"]) },
        generation: salvage(&pool["generation"]),
        slice_count: salvage(&pool["resourceSliceCount"]),
        reach: reach(salvage(&spec["nodeName"]), salvage(&spec["nodeSelector"]), salvage(&spec["allNodes"])),
        fault: Some(Box::new(fault)),
        ..Slice::default()
    }
}

fn reach(node: Name, selector: Option<NodeSelector>, all_nodes: bool) -> Reach {
    match (non_empty(node), selector) {
        (Some(node), _) => Reach::Node(NodeName(node)),
        (None, Some(mut selector)) => {
            super::node::shrink(&mut selector);
            Reach::Selector(selector)
        }
        (None, None) if all_nodes => Reach::AllNodes,
        (None, None) => Reach::Nowhere,
    }
}

fn device(driver: &str, mut raw: RawDevice) -> Result<Device, Fault> {
    let name = required("name", raw.name.clone())?;
    let raw = raw.basic.take().map_or(raw, |basic| *basic);
    let consumption = |raw: RawCounters| Consumption {
        counter_set: raw.counter_set,
        counters: raw.counters.map(|counter| counter.value),
        compatibility_groups: tight(raw.compatibility_groups),
    };
    Ok(Device {
        name,
        attributes: raw.attributes.map(attribute),
        capacity: capacities(driver, &raw.capacity),
        consumes: tight(raw.consumes_counters.into_iter().map(consumption)),
        reach: reach(raw.node_name, raw.node_selector, raw.all_nodes),
        taints: tight(raw.taints),
        shareable: raw.allow_multiple_allocations,
        binds_to_node: raw.binds_to_node,
        binding_conditions: tight(raw.binding_conditions),
        binding_failure_conditions: tight(raw.binding_failure_conditions),
        node_resources: node_resources(
            driver,
            raw.node_allocatable_resources,
            raw.node_allocatable_resource_mappings,
        ),
    })
}

fn node_resources(
    driver: &str,
    raw: Named<RawNodeResource>,
    older: Named<RawMapping>,
) -> Option<Box<NodeResources>> {
    let cost = |RawNodeResource { mapping, overhead }| {
        let mut cost = NodeResourceCost {
            per_capacity: None,
            per_device: overhead.per_pod,
            per_container: overhead.per_container,
        };
        if let Some(mapping) = mapping {
            let stated =
                mapping.capacity_multiplier.or(mapping.device_multiplier).or(mapping.allocation_multiplier);
            let multiplier = stated.unwrap_or(1.into());
            match mapping.capacity_key {
                Some(key) => cost.per_capacity = Some((canonical(driver, &key).into(), multiplier)),
                None => cost.per_device += multiplier,
            }
        }
        cost
    };
    let older = older.map(|mapping| cost(RawNodeResource { mapping: Some(mapping), ..Default::default() }));
    let costs = tight(raw.map(cost).into_iter().chain(older));
    (!costs.is_empty()).then(|| NodeResources(costs).into())
}

fn capacities(driver: &str, raw: &Named<AnyCapacity>) -> Vec<(Name, Capacity)> {
    let published = raw.0.iter().map(|(name, capacity)| (name, (name, &capacity.0)));
    let mut capacities = tight(by_canonical_name(driver, published).map(|(name, (spelling, capacity))| {
        (Name::from(name), Capacity { qualified: name != spelling, ..capacity.clone() })
    }));
    capacities.sort_by(|a, b| a.0.cmp(&b.0));
    capacities
}

fn attribute(raw: RawAttribute) -> Attribute {
    fn list<T>(values: Option<Vec<T>>, scalar: fn(T) -> Scalar) -> Option<Attribute> {
        values.map(|values| Attribute::List(tight(values.into_iter().map(scalar))))
    }
    (raw.bool.map(Scalar::Bool))
        .or(raw.int.map(Scalar::Int))
        .or(raw.string.map(Scalar::String))
        .or(raw.version.map(Scalar::Version))
        .map(Attribute::Scalar)
        .or_else(|| list(raw.bools, Scalar::Bool))
        .or_else(|| list(raw.ints, Scalar::Int))
        .or_else(|| list(raw.strings, Scalar::String))
        .or_else(|| list(raw.versions, Scalar::Version))
        .unwrap_or(Attribute::Unknown)
}

/// A capacity: `{"value": "80Gi"}`, or on Kubernetes 1.31 the bare quantity.
struct AnyCapacity(Capacity);

impl<'de> Deserialize<'de> for AnyCapacity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bare = Quantity::visitor(|value| Capacity { value, ..Capacity::default() });
        let either = bare.map(|fields| {
            let RawCapacity { value, request_policy } = fields.deserialize()?;
            let policy =
                request_policy.map(|it| RequestPolicy { valid_values: tight(it.valid_values), ..it });
            Ok(Capacity { value, policy: policy.map(Box::new), qualified: false })
        });
        either.expecting("a mapping with a value").deserialize(deserializer).map(Self)
    }
}

/// Reads a DeviceTaintRule.
pub fn taint_rule(json: &str) -> Result<TaintRule, Fault> {
    let Parts { metadata, spec, .. } = Parts::of(json)?;
    let RuleSpec { device_selector, taint } = parse_part(spec, "spec")?;
    let selector = device_selector.map(|s| TaintSelector {
        driver: s.driver,
        pool: s.pool,
        device: s.device,
        class: s.device_class_name,
        // Leaving out selectors of an unknown kind taints too many devices, never too few.
        expressions: selectors(s.selectors).unwrap_or_default(),
    });
    Ok(TaintRule { name: metadata.name()?, selector, taint })
}
