//! The extended resources that count as devices, and amounts of them.

use std::{str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use smart_default::SmartDefault;

use super::{CLASS_RESOURCE_PREFIX, Name, Node, Pod, is_extended_resource, is_qualified_name};

/// Each is a row of `status` and a label of the metrics.
const MAX_NAMES: usize = 32;

/// `--extended-resources`: the resources of device plugins whose units count as devices.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, SmartDefault)]
#[serde(try_from = "Vec<Name>", into = "Vec<Name>")]
pub struct ExtendedResources(
    #[default(["amd.com/gpu", "nvidia.com/gpu"].map(Name::new_static).into())] Arc<[Name]>,
);

/// What a device plugin offers on one node. Its devices are all alike, and only their number is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PluginDevices<'a> {
    pub resource: &'a Name,
    pub total: u64,
    pub free: u64,
    /// The pod in question requests some, which `free` no longer counts.
    pub is_taken_from: bool,
}

impl ExtendedResources {
    /// The names, in order.
    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.0.iter()
    }

    /// Those that a device plugin offers on the node. There are none unless nodes are decoded for scoring.
    pub fn offered_by<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Name> {
        self.names().filter(|name| node.allocatable.get(name) > 0)
    }

    /// Whether some container of the pod asks for one.
    pub fn are_wanted_by(&self, pod: &Pod) -> bool {
        let mut requests = pod.containers.iter().flat_map(|container| &container.requests);
        requests.any(|(name, amount)| *amount > 0 && self.0.contains(name))
    }

    /// Those that the pod requests, each with the most that it needs at once. There are none unless pods are decoded
    /// for scoring.
    pub fn requests_of<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Name, u64)> {
        self.names().map(|name| (name, pod.requirements().requests.get(name))).filter(|(_, count)| *count > 0)
    }

    /// The pod's requests that the node's device plugins answer for.
    pub fn requests_on<'a>(&'a self, pod: &'a Pod, node: &'a Node) -> impl Iterator<Item = (&'a Name, u64)> {
        self.requests_of(pod).filter(|(name, _)| node.plugin_resources.contains(*name))
    }
}

impl TryFrom<Vec<Name>> for ExtendedResources {
    type Error = String;

    fn try_from(mut names: Vec<Name>) -> Result<Self, String> {
        names.sort();
        names.dedup();
        match names.iter().find(|name| !could_be_offered(name)) {
            Some(name) => Err(format!("{name:?} is not a device plugin's resource, such as example.com/gpu")),
            None if names.len() > MAX_NAMES => Err(format!("at most {MAX_NAMES} resources can be named")),
            None => Ok(Self(names.into())),
        }
    }
}

impl From<ExtendedResources> for Vec<Name> {
    fn from(resources: ExtendedResources) -> Self {
        resources.0.to_vec()
    }
}

/// Reads names with commas between them. The empty text names none.
impl FromStr for ExtendedResources {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Vec::from_iter(text.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Name::from))
            .try_into()
    }
}

fn could_be_offered(name: &str) -> bool {
    is_extended_resource(name) && !name.starts_with(CLASS_RESOURCE_PREFIX) && is_qualified_name(name)
}
