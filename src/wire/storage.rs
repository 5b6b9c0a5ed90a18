//! StorageClasses, CSIDrivers, CSINodes, CSIStorageCapacities and VolumeAttachments.

use serde::Deserialize;

use super::{
    in_tree::driver_for,
    json::{non_empty, optional_fields, parse, required, tight},
    label_selector::LabelSelector,
    meta::Metadata,
    volume::bytes,
};
use crate::model::{
    CsiDriver, CsiNode, CsiNodeDriver, Fault, Name, NodeName, NodeSelector, NodeSelectorTerm, Operator,
    Quantity, Reach, Requirement, StorageCapacity, StorageCapacityKey, StorageClass, Timestamp,
    VolumeAttachment,
};

const NO_PROVISIONER: &str = "kubernetes.io/no-provisioner";

optional_fields! {
    struct Annotated { name: Name, creation_timestamp: Option<Timestamp>, annotations: Annotations }
    struct Annotations {
        #[serde(rename = "storageclass.kubernetes.io/is-default-class")]
        is_default: Name,
        #[serde(rename = "storageclass.beta.kubernetes.io/is-default-class")]
        was_default: Name,
    }

    struct RawClass {
        metadata: Annotated,
        provisioner: Name,
        volume_binding_mode: BindingMode,
        allowed_topologies: Vec<TopologyTerm>,
    }
    struct TopologyTerm { match_label_expressions: Vec<TopologyLabel> }
    struct TopologyLabel { key: Name, values: Vec<Name> }

    struct RawDriver { metadata: Metadata, spec: DriverSpec }
    struct DriverSpec { storage_capacity: bool, prevent_pod_scheduling_if_missing: bool }

    struct RawNode { metadata: Metadata, spec: NodeSpec }
    struct NodeSpec { drivers: Vec<NodeDriver> }
    struct NodeDriver { name: Name, topology_keys: Vec<Name>, allocatable: Allocatable }
    struct Allocatable { count: Option<usize> }

    struct RawCapacity {
        metadata: Metadata,
        storage_class_name: Name,
        node_topology: Option<LabelSelector>,
        capacity: Option<Quantity>,
        maximum_volume_size: Option<Quantity>,
    }

    struct RawAttachment { metadata: Metadata, spec: AttachmentSpec }
    struct AttachmentSpec { attacher: Name, node_name: NodeName, source: AttachmentSource }
    struct AttachmentSource { persistent_volume_name: Name }
}

#[derive(Default, Deserialize, PartialEq)]
enum BindingMode {
    #[default]
    Immediate,
    WaitForFirstConsumer,
}

/// Reads a StorageClass.
pub fn class(json: &str) -> Result<StorageClass, Fault> {
    let RawClass { metadata, provisioner, volume_binding_mode, allowed_topologies } = parse(json, "")?;
    let requirement = |TopologyLabel { key, values }| Requirement { key, operator: Operator::In, values };
    let term = |term: TopologyTerm| NodeSelectorTerm {
        match_expressions: tight(term.match_label_expressions.into_iter().map(requirement)),
        match_fields: Vec::new(),
    };
    let terms = tight(allowed_topologies.into_iter().map(term));
    Ok(StorageClass {
        name: required("metadata.name", metadata.name)?,
        created: metadata.creation_timestamp.unwrap_or_default(),
        is_default: metadata.annotations.is_default == "true" || metadata.annotations.was_default == "true",
        migrated_to: driver_for(&provisioner),
        provisioner: non_empty(provisioner).filter(|name| name != NO_PROVISIONER),
        waits_for_consumer: volume_binding_mode == BindingMode::WaitForFirstConsumer,
        allowed_topologies: (!terms.is_empty()).then_some(NodeSelector { node_selector_terms: terms }),
    })
}

/// Reads a CSIDriver.
pub fn driver(json: &str) -> Result<CsiDriver, Fault> {
    let RawDriver { metadata, spec } = parse(json, "")?;
    Ok(CsiDriver {
        name: metadata.name()?,
        publishes_capacity: spec.storage_capacity,
        is_required_on_node: spec.prevent_pod_scheduling_if_missing,
    })
}

/// Reads a CSINode.
pub fn node(json: &str) -> Result<CsiNode, Fault> {
    let RawNode { metadata, spec } = parse(json, "")?;
    let driver = |NodeDriver { name, topology_keys, allocatable }| CsiNodeDriver {
        name,
        limit: allocatable.count,
        topology_keys,
    };
    Ok(CsiNode { name: NodeName(metadata.name()?), drivers: tight(spec.drivers.into_iter().map(driver)) })
}

/// Reads a CSIStorageCapacity.
pub fn capacity(json: &str) -> Result<StorageCapacity, Fault> {
    let raw: RawCapacity = parse(json, "")?;
    Ok(StorageCapacity {
        key: StorageCapacityKey::new(raw.metadata.namespace(), raw.metadata.name()?),
        class: required("storageClassName", raw.storage_class_name)?,
        reach: raw.node_topology.map_or(Reach::Nowhere, |selector| Reach::by_labels(selector.requirements())),
        largest: raw.maximum_volume_size.or(raw.capacity).map_or(0, bytes),
        total: raw.capacity.map(bytes),
    })
}

/// Reads a VolumeAttachment.
pub fn attachment(json: &str) -> Result<VolumeAttachment, Fault> {
    let RawAttachment { metadata, spec } = parse(json, "")?;
    Ok(VolumeAttachment {
        name: metadata.name()?,
        node: spec.node_name,
        driver: spec.attacher,
        volume: spec.source.persistent_volume_name,
        deleting: metadata.deleting(),
    })
}
