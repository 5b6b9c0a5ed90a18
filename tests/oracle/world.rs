//! Short ways to write down a node, its devices and claims.

use std::sync::{Arc, LazyLock};

use claimant::{
    allocator::{Demand, Options, Outcome, Placement, allocate},
    ledger::{HoldRefusal, Ledger, NodeView},
    model::{
        AllocatedDevices, Allocation, Alternative, Amount, Attribute, Capacity, Claim, ClaimKey, ClaimSpec,
        Class, Constraint, ConstraintKind, Consumption, CounterSet, Device, DeviceResult, Name, Node, Object,
        PoolId, Quantity, Reach, Request, Scalar, Slice, Taint,
    },
    selector::Selectors,
};

pub const DRIVER: &str = "example.com";
pub const NAMESPACE: &str = "team";
pub const NODE: &str = "node";
pub const PLACEMENTS: [Placement; 2] = [Placement::BestFit, Placement::FirstFit];

pub static SELECTORS: LazyLock<Selectors> = LazyLock::new(Selectors::default);

/// One node, and the class `any`.
pub struct World {
    pub ledger: Ledger,
}

impl World {
    pub fn empty() -> Self {
        let mut ledger = Ledger::default();
        let labels = [("rack".into(), "1".into())].into_iter().collect();
        ledger.apply(Object::Node(Node {
            name: NODE.into(),
            labels,
            can_skip_node_operations: true,
            ..Node::default()
        }));
        ledger.apply(Object::Class(Class { name: "any".into(), ..Class::default() }));
        Self { ledger }
    }

    pub fn new(devices: impl IntoIterator<Item = Device>) -> Self {
        Self::with_counters(devices, [])
    }

    pub fn with_counters(
        devices: impl IntoIterator<Item = Device>,
        sets: impl IntoIterator<Item = CounterSet>,
    ) -> Self {
        Self::empty()
            .and(Object::Slice(Slice { counter_sets: Vec::from_iter(sets), ..slice("pool", devices) }))
    }

    pub fn and(mut self, object: Object) -> Self {
        self.ledger.apply(object);
        self
    }

    /// Stores a claim that has these results.
    pub fn holding(self, holder: ClaimKey, results: Vec<DeviceResult>) -> Self {
        let devices = AllocatedDevices { results, config: Vec::new() };
        let allocation = Some(Arc::new(Allocation { devices, ..Allocation::default() }));
        self.and(Object::Claim(Claim { allocation, ..Claim::new(holder, Ok(Arc::default())) }))
    }

    /// Gives a whole device to a claim that is named after it.
    pub fn busy(self, device: &str) -> Self {
        self.holding(ClaimKey::new(NAMESPACE, format!("on-{device}")), vec![result("pool", device)])
    }

    pub fn view(&self) -> NodeView {
        self.ledger.view(self.ledger.node(NODE).unwrap())
    }

    pub fn allocate(&self, claims: &[ClaimSpec], options: Options) -> Outcome {
        let keys: Vec<_> = (0..claims.len()).map(key).collect();
        let demands: Vec<_> =
            keys.iter().zip(claims).map(|(claim, spec)| Demand { claim, spec, also_on: &[] }).collect();
        allocate(&self.view(), &demands, options, &SELECTORS)
    }

    /// The devices that the claims get, in order.
    pub fn chosen(&self, claims: &[ClaimSpec], placement: Placement) -> Vec<String> {
        match self.allocate(claims, Options { placement, binding: true, ..Options::default() }) {
            Outcome::Allocated(all) => {
                all.iter().flat_map(Allocation::results).map(|r| r.device.to_string()).collect()
            }
            other => panic!("not allocated: {other:?}"),
        }
    }

    /// Has the ledger take holds for the allocations, and then forget them.
    pub fn try_holds(&mut self, allocations: &[Allocation]) -> Result<(), HoldRefusal> {
        let claims: Vec<_> =
            (0..allocations.len()).map(|at| Claim::new(key(at), Ok(Arc::default()))).collect();
        claims.iter().for_each(|claim| self.ledger.apply(Object::Claim(claim.clone())));
        let allocations: Vec<_> = allocations.iter().cloned().map(Arc::new).collect();
        let verdict =
            self.ledger.take_holds(&Vec::from_iter(claims.iter().zip(&allocations)), Default::default());
        claims.iter().for_each(|claim| self.ledger.drop_hold(claim));
        verdict
    }
}

pub fn key(position: usize) -> ClaimKey {
    ClaimKey::new(NAMESPACE, format!("c{position}"))
}

pub fn qualified(attribute: &str) -> Name {
    if attribute.contains('/') { attribute.into() } else { format!("{DRIVER}/{attribute}").into() }
}

/// A whole pool on the node.
pub fn slice(pool: &str, devices: impl IntoIterator<Item = Device>) -> Slice {
    Slice {
        name: pool.into(),
        pool: PoolId { driver: DRIVER.into(), name: pool.into() },
        slice_count: 1,
        reach: Reach::Node(NODE.into()),
        devices: Vec::from_iter(devices),
        ..Slice::default()
    }
}

pub fn result(pool: &str, device: &str) -> DeviceResult {
    DeviceResult {
        driver: DRIVER.into(),
        pool: pool.into(),
        device: device.into(),
        ..DeviceResult::default()
    }
}

pub fn share_of(pool: &str, device: &str, consumed: &[(&str, i64)]) -> DeviceResult {
    let consumed_capacity = amounts(consumed).into_iter().collect();
    DeviceResult { share_id: Some("share".into()), consumed_capacity, ..result(pool, device) }
}

pub fn amounts(named: &[(&str, i64)]) -> Vec<(Name, Quantity)> {
    let mut amounts: Vec<_> = named.iter().map(|&(name, amount)| (Name::from(name), amount.into())).collect();
    amounts.sort();
    amounts
}

pub fn counter_set(name: &str, counters: &[(&str, i64)]) -> CounterSet {
    CounterSet { name: name.into(), counters: amounts(counters) }
}

pub fn taint(key: &str) -> Taint {
    Taint { key: key.into(), effect: "NoSchedule".into(), ..Taint::default() }
}

pub fn device(name: impl Into<Name>) -> Device {
    Device { name: name.into(), ..Device::default() }
}

/// `d0`, `d1` and so on, each with its `index`.
pub fn numbered(count: i64) -> impl Iterator<Item = Device> {
    (0..count).map(|index| device(format!("d{index}")).with("index", index))
}

pub fn nic(name: impl Into<Name>, bandwidth: i64) -> Device {
    Device { shareable: true, ..device(name).sized("bandwidth", bandwidth) }
}

pub trait DeviceExt {
    fn with(self, attribute: &str, value: i64) -> Self;
    fn sized(self, capacity: &str, value: i64) -> Self;
    fn drawing(self, set: &str, counters: &[(&str, i64)]) -> Self;
}

impl DeviceExt for Device {
    fn with(mut self, attribute: &str, value: i64) -> Self {
        self.attributes.push((attribute.into(), Attribute::Scalar(Scalar::Int(value))));
        self.attributes.sort();
        self
    }

    fn sized(mut self, capacity: &str, value: i64) -> Self {
        self.capacity.push((capacity.into(), Capacity { value: value.into(), ..Default::default() }));
        self
    }

    fn drawing(mut self, set: &str, counters: &[(&str, i64)]) -> Self {
        let counters = amounts(counters);
        self.consumes.push(Consumption { counter_set: set.into(), counters, ..Consumption::default() });
        self
    }
}

/// A GPU's partitions: the profile as compute units and memory slices, and where it may start.
pub const PROFILES: [(i64, i64, &[i64]); 6] = [
    (1, 1, &[0, 1, 2, 3, 4, 5, 6]),
    (1, 2, &[0, 2, 4, 6]),
    (2, 2, &[0, 2, 4]),
    (3, 4, &[0, 4]),
    (4, 4, &[0]),
    (7, 8, &[0]),
];

/// GPUs that split seven ways, as devices such as `gpu0-3g4-at4` with a `profile` such as 34.
pub fn partitioned(gpus: i64) -> World {
    const SLICES: [&str; 8] = ["s0", "s1", "s2", "s3", "s4", "s5", "s6", "s7"];
    let counters = |compute, slices: &[&'static str]| {
        let own = [("compute", compute), ("memory", slices.len() as i64)];
        Vec::from_iter(own.into_iter().chain(slices.iter().map(|slice| (*slice, 1))))
    };
    let mut devices = Vec::new();
    for gpu in 0..gpus {
        for (compute, slices, starts) in PROFILES {
            devices.extend(starts.iter().map(|&start| {
                let drawn = counters(compute, &SLICES[start as usize..][..slices as usize]);
                let device = device(format!("gpu{gpu}-{compute}g{slices}-at{start}")).with("gpu", gpu);
                device.with("profile", 10 * compute + slices).drawing(&format!("gpu{gpu}"), &drawn)
            }));
        }
    }
    World::with_counters(
        devices,
        (0..gpus).map(|gpu| counter_set(&format!("gpu{gpu}"), &counters(7, &SLICES))),
    )
}

pub fn want(count: u64) -> Alternative {
    Alternative { class: "any".into(), amount: Amount::Exactly(count), ..Alternative::default() }
}

pub fn want_all() -> Alternative {
    Alternative { amount: Amount::All, ..want(1) }
}

pub fn partitions(count: u64, profile: i64) -> Alternative {
    want(count).such_that(&format!("profile == {profile}"))
}

pub fn bandwidth(amount: i64) -> Alternative {
    Alternative { capacity: amounts(&[("bandwidth", amount)]), ..want(1) }
}

pub trait AlternativeExt {
    /// `test` begins with the name of an attribute.
    fn such_that(self, test: &str) -> Self;
}

impl AlternativeExt for Alternative {
    fn such_that(mut self, test: &str) -> Self {
        self.selectors.push(format!("device.attributes['{DRIVER}'].{test}").into());
        self
    }
}

/// A claim with the requests `r0`, `r1` and so on.
pub fn claim(requests: impl IntoIterator<Item = Alternative>) -> ClaimSpec {
    claim_of_choices(requests.into_iter().map(|only| vec![only]))
}

/// Where a request has several alternatives, they are `r0/a0`, `r0/a1` and so on.
pub fn claim_of_choices(requests: impl IntoIterator<Item = Vec<Alternative>>) -> ClaimSpec {
    let request = |(r, mut alternatives): (usize, Vec<Alternative>)| {
        let is_lone = alternatives.len() == 1;
        for (a, alternative) in alternatives.iter_mut().enumerate() {
            alternative.name = if is_lone { format!("r{r}") } else { format!("r{r}/a{a}") }.into();
        }
        Request { name: format!("r{r}").into(), alternatives }
    };
    ClaimSpec { requests: requests.into_iter().enumerate().map(request).collect(), ..ClaimSpec::default() }
}

pub trait ClaimExt: Sized {
    fn under(self, kind: ConstraintKind, attribute: &str, requests: &[usize]) -> Self;

    fn same(self, attribute: &str) -> Self {
        self.under(ConstraintKind::Match, attribute, &[])
    }

    fn distinct(self, attribute: &str) -> Self {
        self.under(ConstraintKind::Distinct, attribute, &[])
    }
}

impl ClaimExt for ClaimSpec {
    fn under(mut self, kind: ConstraintKind, attribute: &str, requests: &[usize]) -> Self {
        let requests = requests.iter().map(|r| format!("r{r}").into()).collect();
        self.constraints.push(Constraint { kind, attribute: qualified(attribute), requests });
        self
    }
}
