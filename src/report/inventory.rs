//! Every device with its state and its holders, grouped by where it can be used. Each device is listed once.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::census::held_since;
use crate::{
    ledger::{Balance, DeviceState, Ledger, PoolView, Use, consumed},
    model::{
        Attribute, Capacity, ClaimKey, Device, Name, Node, NodeName, NodeSelectorTerm, PodKey, Quantity,
        Reach, Requirement, Scalar, Slice, Timestamp,
    },
    selector::{SelectorSet, Selectors, Tainter},
};

/// Where some devices can be used.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Location {
    Node(NodeName),
    /// Any other reach, in words.
    Beyond(String),
}

/// The devices of one pool that have one location.
#[derive(Serialize)]
pub struct PoolEntry {
    pub driver: Name,
    pub pool: Name,
    /// Continues the pool's name: "is incomplete: ...".
    #[serde(skip_serializing_if = "Option::is_none")]
    pub defect: Option<String>,
    pub devices: Vec<DeviceEntry>,
    /// Those that these devices draw on, named `set/counter`.
    pub counters: Vec<Gauge>,
}

/// One device.
#[derive(Serialize)]
pub struct DeviceEntry {
    pub name: Name,
    pub state: DeviceState,
    /// Why the device is unavailable, or what else is amiss.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    pub holders: Vec<Holder>,
    pub taints: Vec<String>,
    /// The capacities of a device that can be shared.
    pub shares: Vec<Gauge>,
    pub attributes: BTreeMap<Name, Value>,
    pub capacity: BTreeMap<Name, Quantity>,
}

/// A claim that has a device, or a share of it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Holder {
    pub namespace: Name,
    pub claim: Name,
    /// The names of what the claim is reserved for.
    pub consumers: Vec<Name>,
    pub since: Option<Timestamp>,
    /// The pod that a placeholder keeps the device for.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_text")]
    pub saved_for: Option<PodKey>,
}

fn as_text<S: Serializer>(pod: &Option<PodKey>, serializer: S) -> Result<S::Ok, S::Error> {
    pod.as_ref().map(ToString::to_string).serialize(serializer)
}

/// How much of a capacity or counter is used.
#[derive(Serialize)]
pub struct Gauge {
    pub name: Name,
    pub used: Quantity,
    pub total: Quantity,
}

/// Which devices to list. The default is all.
#[derive(Default)]
pub struct DeviceFilter<'a> {
    /// Those that one of these reaches.
    pub nodes: Option<BTreeMap<&'a NodeName, &'a Node>>,
    pub class: Option<SelectorSet>,
}

impl DeviceFilter<'_> {
    fn reaches(&self, reach: &Reach) -> bool {
        match (&self.nodes, reach) {
            (None, _) => true,
            (Some(nodes), Reach::Node(name)) => nodes.contains_key(name),
            (Some(nodes), reach) => nodes.values().any(|node| reach.includes(node)),
        }
    }
}

/// Lists the devices that pass the filter.
pub fn of(
    ledger: &Ledger,
    selectors: &Selectors,
    filter: &DeviceFilter,
) -> BTreeMap<Location, Vec<PoolEntry>> {
    let tainter = &Tainter::new(ledger.taint_rules(), ledger.classes(), selectors);
    let mut places = BTreeMap::<Location, Vec<PoolEntry>>::new();
    for view in ledger.pools() {
        let mut devices = BTreeMap::<Location, Vec<(&Slice, &Device)>>::new();
        let mut is_reached = filter.nodes.is_none();
        for slice in &view.pool.slices {
            let reaches_all = filter.reaches(&slice.reach);
            is_reached |= reaches_all;
            for (index, device) in slice.devices.iter().enumerate() {
                let is_in_reach =
                    reaches_all || (slice.reach == Reach::PerDevice && filter.reaches(&device.reach));
                if is_in_reach
                    && filter.class.as_ref().is_none_or(|class| class.passes(slice, index) == Some(true))
                {
                    devices.entry(place(slice.reach_of(device))).or_default().push((slice, device));
                }
            }
        }
        // A pool that lists nothing may still have a defect to show.
        if let (true, Some(slice)) =
            (devices.is_empty() && is_reached && filter.class.is_none(), view.pool.slices.first())
        {
            devices.insert(place(&slice.reach), Vec::new());
        }
        let survey = Survey { ledger, tainter, view: &view, balance: Balance::of(&view.pool, &view.usage) };
        for (index, (place, devices)) in devices.into_iter().enumerate() {
            let mut entry = survey.pool(&place, &devices);
            if index == 0 && filter.class.is_none() {
                entry.devices.extend(survey.balance.unlisted.iter().map(|name| survey.unlisted(name)));
            }
            places.entry(place).or_default().push(entry);
        }
    }
    places
}

fn place(reach: &Reach) -> Location {
    let requirement = |Requirement { key, operator, values }: &Requirement| {
        format!("{key} {operator:?} {}", values.join(",")).trim_end().to_owned()
    };
    let term = |term: &NodeSelectorTerm| {
        Vec::from_iter(term.match_expressions.iter().chain(&term.match_fields).map(requirement)).join(" and ")
    };
    match reach {
        Reach::Node(name) => Location::Node(name.clone()),
        Reach::AllNodes => Location::Beyond("all nodes".into()),
        Reach::Selector(selector) => match selector.sole_node() {
            Some(name) => Location::Node(NodeName(name.clone())),
            None => {
                let terms: Vec<_> = selector.node_selector_terms.iter().map(term).collect();
                Location::Beyond(format!("nodes with {}", terms.join(", or ")))
            }
        },
        Reach::Nowhere | Reach::PerDevice => Location::Beyond("no node".into()),
    }
}

fn attribute(attribute: &Attribute) -> Value {
    let scalar = |scalar: &Scalar| match scalar {
        Scalar::Bool(value) => Value::from(*value),
        Scalar::Int(value) => Value::from(*value),
        Scalar::String(text) | Scalar::Version(text) => Value::from(text.as_str()),
    };
    match attribute {
        Attribute::Scalar(value) => scalar(value),
        Attribute::List(values) => values.iter().map(scalar).collect(),
        Attribute::Unknown => Value::Null,
    }
}

struct Survey<'a> {
    ledger: &'a Ledger,
    tainter: &'a Tainter<'a>,
    view: &'a PoolView,
    balance: Balance<'a>,
}

impl Survey<'_> {
    fn pool(&self, place: &Location, devices: &[(&Slice, &Device)]) -> PoolEntry {
        let node = match place {
            Location::Node(name) => Node { name: name.clone(), ..Node::default() },
            Location::Beyond(_) => Node::default(),
        };
        let defect = self.view.defect(self.ledger.node(&node.name).map_or(&node, |known| known));
        let sets: BTreeSet<_> =
            devices.iter().flat_map(|(_, d)| &d.consumes).map(|c| &c.counter_set).collect();
        let counters =
            self.balance.sets.iter().filter(|(set, _)| sets.contains(*set)).flat_map(|(set, balance)| {
                balance.counters.iter().map(move |(name, counter)| Gauge {
                    name: format!("{set}/{name}").into(),
                    used: counter.drawn,
                    total: counter.limit,
                })
            });
        PoolEntry {
            driver: self.view.pool.id.driver.clone(),
            pool: self.view.pool.id.name.clone(),
            devices: devices
                .iter()
                .map(|(slice, device)| self.device(slice, device, defect.is_some()))
                .collect(),
            counters: counters.collect(),
            defect: defect.map(|defect| defect.to_string()),
        }
    }

    fn device(&self, slice: &Slice, device: &Device, defective: bool) -> DeviceEntry {
        let uses = self.view.usage.of(&device.name);
        let taints: Vec<_> = self.tainter.taints(slice, device).collect();
        let shortfall = self.balance.shortfall(device).filter(|_| uses.is_empty() && !defective);
        let tainted = taints.iter().any(|taint| taint.blocks(&[]));
        let is_down = self.ledger.is_on_down_node(slice.reach_of(device));
        let state = DeviceState::of(uses, !defective && !is_down && shortfall.is_none(), tainted);
        let share = |(name, capacity): &(Name, Capacity)| {
            let used = if uses.iter().any(|used| used.share.is_none()) {
                capacity.value
            } else {
                consumed(uses, name)
            };
            Gauge { name: capacity.published_name(&slice.pool.driver, name), used, total: capacity.value }
        };
        DeviceEntry {
            name: device.name.clone(),
            state,
            note: match shortfall {
                _ if is_down => Some("its node is down".into()),
                None if tainted && !uses.is_empty() => Some("tainted while in use".into()),
                shortfall => shortfall.map(|shortfall| shortfall.to_string()),
            },
            holders: self.holders(uses),
            taints: taints.iter().map(ToString::to_string).collect(),
            shares: device.capacity.iter().filter(|_| device.shareable).map(share).collect(),
            attributes: device
                .attributes
                .iter()
                .map(|(name, value)| (name.clone(), attribute(value)))
                .collect(),
            capacity: device
                .capacity
                .iter()
                .map(|(name, capacity)| (capacity.published_name(&slice.pool.driver, name), capacity.value))
                .collect(),
        }
    }

    fn unlisted(&self, name: &Name) -> DeviceEntry {
        let slice = Slice { pool: self.view.pool.id.clone(), ..Slice::default() };
        let entry = self.device(&slice, &Device { name: name.clone(), ..Device::default() }, false);
        DeviceEntry { note: Some("no longer in its pool".into()), ..entry }
    }

    fn holders(&self, uses: &[Use]) -> Vec<Holder> {
        let holder = |key: &ClaimKey| {
            let consumers = self.ledger.claim(key).into_iter().flat_map(|claim| &claim.reserved_for);
            let consumers = consumers.map(|consumer| consumer.name.clone()).collect();
            let since = self.ledger.claim(key).and_then(|claim| held_since(claim, self.ledger));
            let claim = self.ledger.claim(key).filter(|claim| self.ledger.is_saving(claim));
            let saved_for = claim.and_then(|claim| Some(claim.placeholder()?.pod.clone()));
            Holder { namespace: key.namespace.clone(), claim: key.name.clone(), consumers, since, saved_for }
        };
        BTreeSet::from_iter(uses.iter().map(|u| &u.holder)).into_iter().map(holder).collect()
    }
}
