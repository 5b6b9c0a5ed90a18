//! Small random nodes and claims.
//!
//! Each case turns on a few features and keeps numbers small, so that claims just fit or just
//! fail. Devices, requests and claims are often copies, which is what the search takes short cuts on.

use claimant::{
    allocator::Options,
    model::{
        Alternative, Amount, Attribute, Capacity, ClaimKey, ClaimSpec, Constraint, ConstraintKind, Device,
        Name, Object, Reach, Request, RequestPolicy, Scalar, Slice, TaintRule, TaintSelector, Toleration,
    },
};
use fastrand::Rng;

use crate::world::*;

pub struct Case {
    pub world: World,
    pub claims: Vec<ClaimSpec>,
    pub options: Options<'static>,
}

#[derive(Clone, Copy)]
enum Feature {
    Shares,
    Counters,
    Groups,
    Matches,
    Distincts,
    Lists,
    Derived,
    Alternatives,
    Selectors,
    Admin,
    All,
    Holders,
    /// Taints, binding conditions, zones and devices for other nodes.
    Obstacles,
    /// Missing attributes and broken pools.
    Faults,
}

struct Dice {
    rng: Rng,
    features: u32,
}

pub fn case(seed: u64) -> Case {
    let mut rng = Rng::with_seed(seed);
    let features = rng.u32(..) & if rng.bool() { rng.u32(..) } else { u32::MAX };
    let mut dice = Dice { rng, features };
    let mut world = World::empty();
    let pools = dice.rng.usize(1..=2);
    for pool in &["left", "right"][..pools] {
        world = dice.add_pool(world, pool, 8 / pools);
    }
    if dice.rolls(Feature::Obstacles, 4) {
        let selector = Some(TaintSelector { device: Some("d1".into()), ..TaintSelector::default() });
        world =
            world.and(Object::TaintRule(TaintRule { name: "rule".into(), selector, taint: taint("old") }));
    }
    let zone = dice.rolls(Feature::Obstacles, 4).then_some(0);
    let options = Options { binding: dice.rng.bool(), zone, ..Options::default() };
    Case { world, claims: dice.claims(), options }
}

impl Dice {
    /// True once in `times`, if the case has the feature.
    fn rolls(&mut self, feature: Feature, times: u32) -> bool {
        self.features >> feature as u32 & 1 == 1 && self.rng.u32(..times) == 0
    }

    /// A pool is groups of devices, each with a counter set and a `group` of its own.
    fn add_pool(&mut self, mut world: World, pool: &str, most: usize) -> World {
        let size = self.rng.usize(1..=4);
        let mut devices = Vec::new();
        let mut counter_sets = Vec::new();
        let mut members = Vec::new();
        let mut limits = [("a", 0), ("b", 0)];
        for group in 0..self.rng.usize(most / 2..=most).div_ceil(size).min(most / size) {
            if group == 0 || self.rng.u32(..3) == 0 {
                members = self.copies(size, Self::device);
                limits = [("a", self.rng.i64(2..=5)), ("b", self.rng.i64(1..=3))];
            }
            counter_sets.push(counter_set(&format!("s{group}"), &limits));
            for member in &members {
                let mut device = Device { name: format!("d{}", devices.len()).into(), ..member.clone() };
                let set = if self.rng.u32(..8) == 0 { 0 } else { group };
                device.consumes.iter_mut().for_each(|drawn| drawn.counter_set = format!("s{set}").into());
                devices.push(device.with("group", group as i64));
            }
        }
        for device in &devices {
            if self.rolls(Feature::Holders, 5) {
                let share = share_of(pool, &device.name, &[("bandwidth", self.rng.i64(0..=4))]);
                let held = if device.shareable && self.rng.u32(..8) > 0 {
                    share
                } else {
                    result(pool, &device.name)
                };
                world = world.holding(ClaimKey::new("other", format!("{pool}-{}", device.name)), vec![held]);
            }
        }
        if self.rolls(Feature::Faults, 20) {
            world = world.holding(ClaimKey::new("other", pool), vec![result(pool, "gone")]);
        }
        let slice_count = if self.rolls(Feature::Faults, 20) { 2 } else { 1 };
        world.and(Object::Slice(Slice {
            counter_sets,
            slice_count,
            reach: Reach::PerDevice,
            ..slice(pool, devices)
        }))
    }

    fn copies<T: Clone>(&mut self, count: usize, new: fn(&mut Self) -> T) -> Vec<T> {
        let mut all = vec![new(self)];
        while all.len() < count {
            let next =
                if self.rng.u32(..3) == 0 { all[self.rng.usize(..all.len())].clone() } else { new(self) };
            all.push(next);
        }
        all
    }

    fn device(&mut self) -> Device {
        let mut device = device("").with("color", self.rng.i64(0..3));
        device.reach =
            if self.rolls(Feature::Obstacles, 12) { Reach::Node("far".into()) } else { Reach::AllNodes };
        if self.rolls(Feature::Lists, 2) {
            let values = (0..2).map(|_| Scalar::Int(self.rng.i64(0..5))).collect();
            device.attributes.push(("lane".into(), Attribute::List(values)));
        } else if !self.rolls(Feature::Faults, 10) {
            device = device.with("lane", self.rng.i64(0..4));
        }
        if !self.rolls(Feature::Faults, 10) {
            device = device.with("size", self.rng.i64(0..4));
        }
        for locality in ["resource.kubernetes.io/pcieRoot", "resource.kubernetes.io/numaNode"] {
            if self.rng.bool() {
                device = device.with(locality, self.rng.i64(0..2));
            }
        }
        if self.rolls(Feature::Shares, 1) {
            self.add_capacity(&mut device);
        }
        if self.rolls(Feature::Counters, 1) && self.rng.u32(..6) > 0 {
            device = device.drawing("", &[("a", self.rng.i64(1..=2)), ("b", self.rng.i64(0..=1))]);
            for group in ["x", "y", "z"] {
                device.consumes[0]
                    .compatibility_groups
                    .extend(self.rolls(Feature::Groups, 2).then(|| Name::from(group)));
            }
        }
        device.taints.extend(self.rolls(Feature::Obstacles, 10).then(|| taint("old")));
        device.binding_conditions.extend(self.rolls(Feature::Obstacles, 8).then(|| Name::from("Attached")));
        device
    }

    fn add_capacity(&mut self, device: &mut Device) {
        device.shareable = self.rng.u32(..5) > 0;
        let policy = |default: i64, values: &[i64]| {
            let valid_values = values.iter().map(|&value| value.into()).collect();
            Box::new(RequestPolicy { default: Some(default.into()), valid_values, valid_range: None })
        };
        let rounding = (self.rng.u32(..6) == 0).then(|| policy(2, &[2, 4, 5]));
        device.capacity.push((
            "bandwidth".into(),
            Capacity { value: self.rng.i64(5..=8).into(), policy: rounding, qualified: false },
        ));
        if self.rng.u32(..4) == 0 {
            device.capacity.push((
                "queues".into(),
                Capacity { value: 2.into(), policy: Some(policy(1, &[1, 2])), qualified: false },
            ));
        }
    }

    /// At most six picks, so that brute force stays quick.
    fn claims(&mut self) -> Vec<ClaimSpec> {
        let count = self.rng.usize(1..=4);
        let mut claims = self.copies(count, Self::claim);
        let most = |request: &Request| {
            let count = |a: &Alternative| if let Amount::Exactly(count) = a.amount { count } else { 2 };
            request.alternatives.iter().map(count).max().unwrap_or(0)
        };
        let mut picks = 0;
        for claim in &mut claims {
            claim.requests.retain(|request| {
                picks += most(request);
                picks <= 6
            });
        }
        claims
    }

    fn claim(&mut self) -> ClaimSpec {
        let count = self.rng.usize(1..=3);
        let mut claim = claim_of_choices(self.copies(count, |dice| {
            let count = if dice.rolls(Feature::Alternatives, 2) { dice.rng.usize(2..=3) } else { 1 };
            (0..count).map(|_| dice.alternative(count == 1)).collect()
        }));
        let kinds =
            [(Feature::Matches, ConstraintKind::Match), (Feature::Distincts, ConstraintKind::Distinct)];
        for (feature, kind) in [kinds, kinds].concat() {
            if self.rolls(feature, 2) {
                let attribute = qualified(["group", "group", "lane", "color"][self.rng.usize(..4)]);
                let names =
                    claim.requests.iter().map(|r| &r.name).chain(claim.alternatives().map(|a| &a.name));
                let requests = names.filter(|_| self.rng.u32(..4) == 0).cloned().collect();
                claim.constraints.push(Constraint { kind, attribute, requests });
            }
        }
        claim
    }

    fn alternative(&mut self, is_lone: bool) -> Alternative {
        let mut alternative = if self.rolls(Feature::All, 8) {
            want_all()
        } else {
            want([1, 1, 1, 2, 2, 3][self.rng.usize(..6)])
        };
        if self.rolls(Feature::Selectors, 2) || alternative.amount == Amount::All {
            let test = ["size >= 1", "size >= 2", "size <= 1", "color != 0", "color == 1", "group != 0"];
            alternative = alternative.such_that(test[self.rng.usize(..test.len())]);
        }
        if self.rolls(Feature::Shares, 1) && self.rng.u32(..8) > 0 {
            alternative.capacity = amounts(&[("bandwidth", self.rng.i64(1..=6))]);
        }
        if self.rolls(Feature::Derived, 4) {
            let expression = format!("device.attributes['{DRIVER}'].group / 2");
            alternative.derived_attributes.push((qualified("color"), expression.into()));
        }
        if self.rolls(Feature::Obstacles, 3) {
            alternative.tolerations.push(Toleration { operator: "Exists".into(), ..Toleration::default() });
        }
        alternative.admin_access = is_lone && self.rolls(Feature::Admin, 4);
        alternative
    }
}
