//! The devices of the simulated cluster, and arithmetic on them that owes nothing to the ledger.

use std::{collections::BTreeMap, sync::Arc};

use claimant::model::{
    Alternative, Amount, Attribute, Capacity, Claim, ClaimSpec, Class, Consumption, CounterSet, Device,
    NUMA_NODE, Name, Node, Object, PoolId, Reach, Request, Scalar, Slice, Spec, Taint, Template, TemplateKey,
};

/// The last is there only where claimant places pods, as a rack of its own.
pub const NODES: [&str; 3] = ["n0", "n1", "n2"];
pub const RACK_LABEL: &str = "rack";
pub const HOST_LABEL: &str = "host";
pub const GPUS: [&str; 3] = ["gpu-0", "gpu-1", "gpu-2"];
const BANDWIDTH: i64 = 10;
const SHARE: i64 = 4;
/// Each with the slots that it takes of the two that its card has.
const PARTITIONS: [(&str, i64); 3] = [("half-0", 1), ("half-1", 1), ("whole", 2)];

/// Also the names of the templates.
pub const WANTS: [&str; 5] = ["gpu", "two-gpus", "nic", "half", "whole"];

/// What a node's driver publishes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hardware {
    Whole,
    /// The last one.
    OneGpuTainted,
    Withdrawn,
}

/// GPUs, bandwidth and slots on one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load([i64; 3]);

impl Load {
    pub fn of_want(want: &str) -> Self {
        Self(match want {
            "gpu" => [1, 0, 0],
            "two-gpus" => [2, 0, 0],
            "nic" => [0, SHARE, 0],
            "half" => [0, 0, 1],
            _ => [0, 0, 2],
        })
    }

    pub fn add(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, more)| *sum += more);
    }

    pub fn fits(self) -> bool {
        self.0.iter().zip([GPUS.len() as i64, BANDWIDTH, 2]).all(|(used, limit)| *used <= limit)
    }
}

/// What these claims use of each node, unless something is given twice.
pub fn loads<'a>(claims: impl Iterator<Item = &'a Claim>) -> Result<BTreeMap<Name, Load>, String> {
    let mut loads = BTreeMap::<Name, Load>::new();
    let mut holders = BTreeMap::new();
    for claim in claims {
        for result in claim.allocation.iter().flat_map(|allocation| allocation.results()) {
            let want = result.device.split('-').next().unwrap();
            if let Some(other) = holders.insert(result.device_id(), &claim.key).filter(|_| want != "nic") {
                return Err(format!("{} is given twice: to {other} and {}", result.device_id(), claim.key));
            }
            let load = loads.entry(result.pool.clone()).or_default();
            load.add(Load::of_want(want));
            if !load.fits() {
                return Err(format!("capacity on {} is given twice: {load:?}", result.pool));
            }
        }
    }
    Ok(loads)
}

pub fn spec(want: &str) -> Spec {
    let (class, count) = if want == "two-gpus" { ("gpu", 2) } else { (want, 1) };
    let capacity = Vec::from_iter((want == "nic").then(|| ("bandwidth".into(), SHARE.into())));
    let only = Alternative {
        name: "r".into(),
        class: class.into(),
        amount: Amount::Exactly(count),
        capacity,
        ..Default::default()
    };
    let requests = vec![Request { name: "r".into(), alternatives: vec![only] }];
    Ok(Arc::new(ClaimSpec { requests, ..Default::default() }))
}

/// The NUMA zone of a GPU. The other devices state none.
pub fn zone_of(device: &str) -> Option<i64> {
    GPUS.iter().position(|gpu| *gpu == device).map(|index| index as i64 / 2)
}

fn device(name: &str) -> Device {
    let kind = Attribute::Scalar(Scalar::String(name.split('-').next().unwrap().into()));
    let zone = zone_of(name).map(|zone| (NUMA_NODE.into(), Attribute::Scalar(Scalar::Int(zone))));
    Device {
        name: name.into(),
        attributes: [("kind".into(), kind)].into_iter().chain(zone).collect(),
        ..Default::default()
    }
}

pub fn slice(node: &str, hardware: Hardware) -> Option<Slice> {
    let mut gpus = GPUS.map(device);
    match hardware {
        Hardware::Whole => {}
        Hardware::OneGpuTainted => gpus[2].taints.push(Taint {
            key: "broken".into(),
            effect: "NoSchedule".into(),
            ..Default::default()
        }),
        Hardware::Withdrawn => return None,
    }
    let slots = |amount: i64| vec![("slots".into(), amount.into())];
    let partition = |(name, amount)| Device {
        consumes: vec![Consumption {
            counter_set: "card".into(),
            counters: slots(amount),
            ..Default::default()
        }],
        ..device(name)
    };
    let capacity = vec![("bandwidth".into(), Capacity { value: BANDWIDTH.into(), ..Default::default() })];
    let nic = Device { shareable: true, capacity, ..device("nic") };
    Some(Slice {
        name: node.into(),
        pool: pool(node),
        slice_count: 1,
        reach: Reach::Node(node.into()),
        devices: gpus.into_iter().chain(PARTITIONS.map(partition)).chain([nic]).collect(),
        counter_sets: vec![CounterSet { name: "card".into(), counters: slots(2) }],
        ..Default::default()
    })
}

pub fn pool(node: &str) -> PoolId {
    PoolId { driver: "example.com".into(), name: node.into() }
}

pub fn rack_of(node: &str) -> &'static str {
    if NODES[..2].contains(&node) { "r0" } else { "r1" }
}

pub fn node(name: &str) -> Node {
    let labels =
        [(RACK_LABEL.into(), rack_of(name).into()), (HOST_LABEL.into(), name.into())].into_iter().collect();
    Node { name: name.into(), labels, ..Default::default() }
}

/// Everything that never changes.
pub fn objects(nodes: &[&str]) -> Vec<Object> {
    let class = |name: &str| {
        let selectors = vec![format!("device.attributes['example.com'].kind == '{name}'").into()];
        Object::Class(Class { name: name.into(), selectors, ..Default::default() })
    };
    let template = |want: &str| {
        Object::Template(Template {
            key: TemplateKey::new("ns", want),
            spec: spec(want),
            controller: None,
            body: Default::default(),
        })
    };
    nodes
        .iter()
        .map(|name| Object::Node(node(name)))
        .chain(["gpu", "nic", "half", "whole"].map(class))
        .chain(WANTS.map(template))
        .collect()
}
