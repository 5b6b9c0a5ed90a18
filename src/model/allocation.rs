//! What a claim was given. These types serialize as a `resource.k8s.io/v1` AllocationResult.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    DeviceId, Name, Node, NodeSelector, Opaque, PoolId, Quantity, Timestamp, Toleration, Uid,
    by_canonical_name,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Allocation {
    pub devices: AllocatedDevices,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<NodeSelector>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allocation_timestamp: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AllocatedDevices {
    pub results: Vec<DeviceResult>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub config: Vec<AllocatedConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DeviceResult {
    pub request: Name,
    pub driver: Name,
    pub pool: Name,
    pub device: Name,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub admin_access: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_conditions: Vec<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub binding_failure_conditions: Vec<Name>,
    /// Without one, the result occupies the whole device.
    #[serde(rename = "shareID", skip_serializing_if = "Option::is_none")]
    pub share_id: Option<Uid>,
    /// As it is spelled in the API. Accounting reads [`Self::consumed`].
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub consumed_capacity: BTreeMap<Name, Quantity>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub skip_node_operations: Vec<Name>,
    #[serde(flatten, skip_serializing, deserialize_with = "ExtraAccounting::if_any")]
    pub extra: Option<Arc<ExtraAccounting>>,
}

/// The fields of a result that no release up to 1.37 has. Only other allocators write them.
#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ExtraAccounting {
    /// What this use draws, on top of what its device does.
    pub consumed_counters: Vec<ConsumedCounters>,
    /// Any of these may take something that we would take too.
    #[serde(flatten)]
    pub unknown: BTreeMap<Name, serde_json::Value>,
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ConsumedCounters {
    pub counter_set: Name,
    pub counters: BTreeMap<Name, Quantity>,
}

impl ExtraAccounting {
    fn if_any<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Arc<Self>>, D::Error> {
        let mut fields = BTreeMap::<Name, serde_json::Value>::deserialize(deserializer)?;
        fields.retain(|_, value| !value.is_null());
        if fields.is_empty() {
            return Ok(None);
        }
        // Counters in a shape that we do not know are an unknown field like any other.
        let read = Self::deserialize(serde_json::json!(fields));
        Ok(Some(Arc::new(read.unwrap_or(Self { consumed_counters: Vec::new(), unknown: fields }))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AllocatedConfig {
    pub source: ConfigSource,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<Name>,
    #[serde(default)]
    pub opaque: Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConfigSource {
    FromClass,
    FromClaim,
}

impl Allocation {
    /// Of just these devices.
    pub fn of(results: Vec<DeviceResult>) -> Self {
        Self { devices: AllocatedDevices { results, config: Vec::new() }, ..Self::default() }
    }

    pub fn results(&self) -> &[DeviceResult] {
        &self.devices.results
    }

    /// The results that keep others from a device: all but admin access.
    pub fn occupying(&self) -> impl Iterator<Item = &DeviceResult> {
        self.results().iter().filter(|result| !result.admin_access)
    }

    /// Whether both take the same from the same devices.
    pub fn occupies_same(&self, other: &Self) -> bool {
        fn taken(r: &DeviceResult) -> impl PartialEq {
            (&r.driver, &r.pool, &r.device, r.share_id.is_some(), &r.consumed_capacity, &r.extra)
        }
        self.occupying().map(taken).eq(other.occupying().map(taken))
    }

    pub fn admits(&self, node: &Node) -> bool {
        self.node_selector.as_ref().is_none_or(|selector| selector.matches(node))
    }
}

impl DeviceResult {
    /// What a share takes of each capacity, by canonical name.
    pub fn consumed(&self) -> impl Iterator<Item = (Name, Quantity)> {
        by_canonical_name(&self.driver, self.consumed_capacity.iter())
            .map(|(name, amount)| (name.into(), *amount))
    }

    pub fn pool_id(&self) -> PoolId {
        PoolId { driver: self.driver.clone(), name: self.pool.clone() }
    }

    pub fn device_id(&self) -> DeviceId {
        DeviceId { pool: self.pool_id(), name: self.device.clone() }
    }
}
