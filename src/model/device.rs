//! A device, as a driver publishes it.

use derive_more::Display;

use super::{Name, Quantity, Reach, Taint};

/// Attributes that Kubernetes defines for every driver.
pub const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";
pub const NUMA_NODE: &str = "resource.kubernetes.io/numaNode";

/// Named things are short lists sorted by name: a large cluster has very many of them, and a map
/// would take several times the memory.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    pub name: Name,
    /// Names as published: one without a domain belongs to the driver's.
    pub attributes: Vec<(Name, Attribute)>,
    /// By [`canonical`] name.
    pub capacity: Vec<(Name, Capacity)>,
    pub consumes: Vec<Consumption>,
    /// Counts only in a slice with [`Reach::PerDevice`].
    pub reach: Reach,
    pub taints: Vec<Taint>,
    /// `allowMultipleAllocations`.
    pub shareable: bool,
    pub binds_to_node: bool,
    pub binding_conditions: Vec<Name>,
    pub binding_failure_conditions: Vec<Name>,
    pub node_resources: Option<Box<NodeResources>>,
}

/// What a use of a device takes of its node's CPU, memory or huge pages, by resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeResources(pub Vec<(Name, NodeResourceCost)>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeResourceCost {
    /// A capacity by [`canonical`] name, and the cost of each unit of it that is consumed.
    pub per_capacity: Option<(Name, Quantity)>,
    pub per_device: Quantity,
    /// For each container that names the claim.
    pub per_container: Quantity,
}

impl Device {
    /// Looks up a fully qualified attribute on a device of `driver`.
    pub fn attribute(&self, driver: &str, qualified: &str) -> Option<&Attribute> {
        named(&self.attributes, qualified)
            .or_else(|| named(&self.attributes, qualified.strip_prefix(driver)?.strip_prefix('/')?))
    }
}

/// A capacity's name without the domain of the device's driver: `slots` and `DRIVER/slots` are one.
pub fn canonical<'a>(driver: &str, name: &'a str) -> &'a str {
    name.strip_prefix(driver).and_then(|rest| rest.strip_prefix('/')).unwrap_or(name)
}

/// Entries by [`canonical`] name. Of two spellings of one name, the qualified one counts.
pub fn by_canonical_name<'a, T: 'a>(
    driver: &'a str,
    entries: impl Iterator<Item = (&'a Name, T)> + Clone,
) -> impl Iterator<Item = (&'a str, T)> {
    let all = entries.clone();
    let is_outranked = move |name: &Name| {
        !name.contains('/') && all.clone().any(|(other, _)| other != name && canonical(driver, other) == name)
    };
    entries.filter(move |(name, _)| !is_outranked(name)).map(|(name, value)| (canonical(driver, name), value))
}

/// Finds an entry in a list of named things.
pub fn named<'a, T>(entries: &'a [(Name, T)], name: &str) -> Option<&'a T> {
    entries.iter().find(|(key, _)| key == name).map(|(_, value)| value)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Attribute {
    Scalar(Scalar),
    List(Vec<Scalar>),
    /// Has no value of a type that we know. Using it is an error.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub enum Scalar {
    Bool(bool),
    Int(i64),
    String(Name),
    Version(Name),
}

impl Attribute {
    /// The attribute as a set, which is how constraints see it.
    pub fn values(&self) -> &[Scalar] {
        match self {
            Self::Scalar(value) => std::slice::from_ref(value),
            Self::List(values) => values,
            Self::Unknown => &[],
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Capacity {
    pub value: Quantity,
    pub policy: Option<Box<RequestPolicy>>,
    /// The slice gives the name with the driver's domain.
    pub qualified: bool,
}

impl Capacity {
    /// The capacity's name as its slice spells it.
    pub fn published_name(&self, driver: &str, canonical: &Name) -> Name {
        if self.qualified { format!("{driver}/{canonical}").into() } else { canonical.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
pub struct RequestPolicy {
    pub default: Option<Quantity>,
    pub valid_values: Vec<Quantity>,
    pub valid_range: Option<ValidRange>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ValidRange {
    pub min: Quantity,
    pub max: Option<Quantity>,
    pub step: Option<Quantity>,
}

/// What a device draws from one counter set while it is allocated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Consumption {
    pub counter_set: Name,
    pub counters: Vec<(Name, Quantity)>,
    pub compatibility_groups: Vec<Name>,
}
