//! The rules of allocation as plainly as they can be put, and a search that tries everything.

use std::{borrow::Cow, collections::BTreeMap};

use claimant::{
    allocator::Options,
    ledger::{NodeView, PoolView},
    model::{
        Allocation, Alternative, Amount, Attribute, Capacity, ClaimSpec, Constraint, ConstraintKind, Device,
        DeviceId, DeviceResult, Name, Quantity, Scalar, Slice, Uid, named,
    },
};

use crate::world::SELECTORS;

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pool: &'a PoolView,
    slice: &'a Slice,
    index: usize,
    device: &'a Device,
}

/// An alternative, with the devices that it could take if it were alone.
pub struct Choice<'a> {
    claim: usize,
    pub alternative: &'a Alternative,
    constraints: Vec<&'a Constraint>,
    count: usize,
    eligible: Vec<Place<'a>>,
    fails: bool,
}

pub type Taken<'a> = (&'a Choice<'a>, Place<'a>);

pub struct Oracle<'a> {
    /// The alternatives of every request of every claim.
    pub requests: Vec<Vec<Choice<'a>>>,
    /// The outcome is an error whatever fits.
    pub is_invalid: bool,
}

impl<'a> Oracle<'a> {
    pub fn new(view: &'a NodeView, claims: &'a [ClaimSpec], options: Options) -> Self {
        let mut oracle = Self { requests: Vec::new(), is_invalid: false };
        let places = ranked(view);
        for (claim, spec) in claims.iter().enumerate() {
            for request in &spec.requests {
                let choice = |alternative: &'a Alternative| {
                    let names = [&request.name, &alternative.name];
                    let covers = |c: &&Constraint| {
                        c.requests.is_empty() || c.requests.iter().any(|n| names.contains(&n))
                    };
                    let constraints = spec.constraints.iter().filter(covers).collect();
                    let mut choice = Choice {
                        claim,
                        alternative,
                        constraints,
                        count: 0,
                        eligible: Vec::new(),
                        fails: false,
                    };
                    oracle.is_invalid |= choice.screen(view, &places, options).is_none();
                    choice
                };
                let choices = request.alternatives.iter().map(choice).collect();
                oracle.requests.push(choices);
            }
        }
        oracle
    }

    /// Whether the outcome is an error if nothing fits.
    pub fn has_failure(&self) -> bool {
        self.requests.iter().flatten().any(|choice| choice.fails)
    }

    /// For each request, the alternatives up to the first that fails.
    pub fn menus(&'a self) -> Vec<&'a [Choice<'a>]> {
        let usable =
            |all: &'a Vec<Choice>| &all[..all.iter().position(|c| c.fails).map_or(all.len(), |at| at + 1)];
        self.requests.iter().map(usable).collect()
    }

    /// The earliest alternatives that allow a solution.
    pub fn earliest(&'a self) -> Vec<&'a Choice<'a>> {
        let mut menus = self.menus();
        for at in 0..menus.len() {
            let mut only = menus[at].chunks(1);
            menus[at] = only.next().unwrap();
            while first_solution(&menus).is_none() {
                menus[at] = only.next().unwrap();
            }
        }
        menus.iter().map(|menu| &menu[0]).collect()
    }
}

/// The first solution in order of request, alternative and device.
pub fn first_solution<'a>(menus: &[&'a [Choice<'a>]]) -> Option<Vec<Taken<'a>>> {
    // Spares trying everything for the earlier requests when a later one is hopeless by itself.
    menus.iter().all(|menu| extend(&[*menu], &[]).is_some()).then(|| extend(menus, &[]))?
}

fn extend<'a>(menus: &[&'a [Choice<'a>]], taken: &[Taken<'a>]) -> Option<Vec<Taken<'a>>> {
    fn fill<'a>(
        choice: &'a Choice,
        (count, from): (usize, usize),
        rest: &[&'a [Choice<'a>]],
        taken: &[Taken<'a>],
    ) -> Option<Vec<Taken<'a>>> {
        if count == 0 {
            return extend(rest, taken);
        }
        (from..choice.eligible.len()).find_map(|at| {
            let taken = [taken, &[(choice, choice.eligible[at])]].concat();
            last_is_legal(&taken).then(|| fill(choice, (count - 1, at + 1), rest, &taken))?
        })
    }
    let Some((menu, rest)) = menus.split_first() else { return Some(taken.to_vec()) };
    menu.iter().find_map(|choice| fill(choice, (choice.count, 0), rest, taken))
}

/// The results as picks of these alternatives, if they are a solution.
pub fn validate<'a>(choices: &[&'a Choice<'a>], allocations: &[Allocation]) -> Option<Vec<Taken<'a>>> {
    let mut taken = Vec::new();
    for choice in choices {
        let results =
            allocations[choice.claim].results().iter().filter(|r| r.request == choice.alternative.name);
        let own: Vec<_> = results.map(DeviceResult::device_id).collect();
        let places: Vec<_> = choice.eligible.iter().filter(|place| own.contains(&place.id())).collect();
        (places.len() == choice.count).then_some(())?;
        for place in places {
            taken.push((*choice, *place));
            last_is_legal(&taken).then_some(())?;
        }
    }
    Some(taken)
}

/// The results of each claim.
pub fn results(taken: &[Taken], claims: usize) -> Vec<Vec<DeviceResult>> {
    let result = |(choice, place): &Taken| DeviceResult {
        request: choice.alternative.name.clone(),
        driver: place.slice.pool.driver.clone(),
        pool: place.slice.pool.name.clone(),
        device: place.device.name.clone(),
        admin_access: choice.alternative.admin_access,
        tolerations: choice.alternative.tolerations.clone(),
        binding_conditions: place.device.binding_conditions.clone(),
        share_id: place.device.shareable.then(Uid::default),
        consumed_capacity: choice.cost(place.device).unwrap(),
        ..DeviceResult::default()
    };
    (0..claims).map(|claim| taken.iter().filter(|(c, _)| c.claim == claim).map(result).collect()).collect()
}

fn ranked(view: &NodeView) -> Vec<Place<'_>> {
    let mut pools: Vec<_> = view.pools.iter().filter(|pool| pool.defect(&view.node).is_none()).collect();
    pools.sort_by_key(|pool| pool.pool.devices().any(|(_, device)| !device.binding_conditions.is_empty()));
    let mut places = Vec::new();
    for pool in pools {
        for slice in &pool.pool.slices {
            let devices =
                slice.devices.iter().enumerate().filter(|(_, d)| slice.reach_of(d).includes(&view.node));
            places.extend(devices.map(|(index, device)| Place { pool, slice, index, device }));
        }
    }
    places
}

impl Place<'_> {
    fn id(&self) -> DeviceId {
        DeviceId { pool: self.slice.pool.clone(), name: self.device.name.clone() }
    }

    fn is(&self, other: &Place) -> bool {
        std::ptr::eq(self.device, other.device)
    }
}

impl<'a> Choice<'a> {
    /// `None` if the claim is an error at once.
    fn screen(&mut self, view: &NodeView, places: &[Place<'a>], options: Options) -> Option<()> {
        let all = self.alternative.amount == Amount::All;
        if all && view.pools.iter().any(|pool| pool.defect(&view.node).is_some()) {
            return None;
        }
        let mut matching = Vec::new();
        for place in places {
            let uses = place.pool.usage.of(&place.device.name);
            let is_held = uses.iter().any(|u| u.share.is_none() || !place.device.shareable);
            let is_free = !is_held || self.alternative.admin_access;
            match self.matches(place) {
                None if all => return None,
                None => self.fails = is_free,
                Some(true) => {
                    matching.push(*place);
                    let together: Vec<_> = matching.iter().map(|place| (&*self, *place)).collect();
                    self.fails =
                        all && !self.constraints.iter().all(|constraint| holds(constraint, &together));
                    if is_free && !self.fails && self.tolerates(view, place, options) {
                        self.eligible.push(*place);
                    }
                }
                Some(false) => {}
            }
            if self.fails {
                break;
            }
        }
        self.count = match self.alternative.amount {
            Amount::Exactly(count) => count as usize,
            Amount::All => matching.len().max(1),
        };
        Some(())
    }

    /// `None` if an expression fails.
    fn matches(&self, place: &Place) -> Option<bool> {
        for text in &self.alternative.selectors {
            if !SELECTORS.compile(text).unwrap().matches(place.slice, place.index).ok()? {
                return Some(false);
            }
        }
        Some(self.cost(place.device).is_some())
    }

    fn tolerates(&self, view: &NodeView, place: &Place, options: Options) -> bool {
        let zone = place.device.attribute("", "resource.kubernetes.io/numaNode");
        let tainter = claimant::selector::Tainter::new(&view.taint_rules, &view.classes, &SELECTORS);
        (options.binding || place.device.binding_conditions.is_empty())
            && options.zone.zip(zone).is_none_or(|(wanted, own)| own.values() == [Scalar::Int(wanted)])
            && !tainter.taints(place.slice, place.device).any(|t| t.blocks(&self.alternative.tolerations))
    }

    /// What a share consumes, or `None` if the device is too small. Of policies, it knows valid values.
    fn cost(&self, device: &Device) -> Option<BTreeMap<Name, Quantity>> {
        for (name, amount) in &self.alternative.capacity {
            (named(&device.capacity, name)?.value >= *amount).then_some(())?;
        }
        let cost = |(name, capacity): &(Name, Capacity)| {
            let amount = match (named(&self.alternative.capacity, name), &capacity.policy) {
                (Some(asked), Some(policy)) => *policy.valid_values.iter().find(|valid| *valid >= asked)?,
                (Some(asked), None) => *asked,
                (None, Some(policy)) => policy.default?,
                (None, None) => capacity.value,
            };
            Some((name.clone(), amount))
        };
        device.capacity.iter().filter(|_| device.shareable).map(cost).collect()
    }

    fn attribute(&self, place: &Place<'a>, name: &str) -> Cow<'a, [Scalar]> {
        match named(&self.alternative.derived_attributes, name) {
            Some(text) => SELECTORS
                .compile(text)
                .unwrap()
                .derive(place.slice, place.index)
                .unwrap()
                .values()
                .to_vec()
                .into(),
            None => place
                .device
                .attribute(&place.slice.pool.driver, name)
                .map_or(&[][..], Attribute::values)
                .into(),
        }
    }
}

/// Whether the last pick may join the others.
fn last_is_legal(taken: &[Taken]) -> bool {
    let ((choice, place), earlier) = taken.split_last().unwrap();
    let clashes = |(other, at): &Taken| {
        at.is(place)
            && !place.device.shareable
            && (other.claim == choice.claim
                || !(choice.alternative.admin_access || other.alternative.admin_access))
    };
    let taking: Vec<_> =
        taken.iter().copied().filter(|(choice, _)| !choice.alternative.admin_access).collect();
    !earlier.iter().any(clashes)
        && (choice.alternative.admin_access || (has_capacity(place, &taking) && has_counters(place, &taking)))
        && choice.constraints.iter().all(|constraint| holds(constraint, taken))
}

fn holds(constraint: &Constraint, taken: &[Taken]) -> bool {
    let covered =
        taken.iter().filter(|(c, _)| c.constraints.iter().any(|own| std::ptr::eq(*own, constraint)));
    let sets: Vec<_> =
        covered.map(|(choice, place)| choice.attribute(place, &constraint.attribute)).collect();
    let having = |value: &Scalar| sets.iter().filter(|set| set.contains(value)).count();
    match constraint.kind {
        ConstraintKind::Match => sets[0].iter().any(|value| having(value) == sets.len()),
        ConstraintKind::Distinct => {
            sets.iter().all(|set| !set.is_empty() && set.iter().all(|v| having(v) == 1))
        }
    }
}

fn has_capacity(place: &Place, taken: &[Taken]) -> bool {
    let uses = place.pool.usage.of(&place.device.name);
    place.device.capacity.iter().filter(|_| place.device.shareable).all(|(name, capacity)| {
        let stored = uses.iter().filter_map(|used| named(used.share.as_ref()?, name).copied());
        let new =
            taken.iter().filter(|(_, at)| at.is(place)).map(|(c, _)| c.cost(place.device).unwrap()[name]);
        stored.chain(new).sum::<Quantity>() <= capacity.value
    })
}

fn has_counters(place: &Place, taken: &[Taken]) -> bool {
    let PoolView { pool, usage, .. } = place.pool;
    if place.device.consumes.is_empty() {
        return true;
    }
    if usage.iter().any(|(name, _)| pool.device(name).is_none()) {
        return false;
    }
    if !usage.of(&place.device.name).is_empty() {
        return true;
    }
    let is_used = |d: &&Device| {
        !usage.of(&d.name).is_empty() || taken.iter().any(|(_, at)| std::ptr::eq(at.device, *d))
    };
    let drawn: Vec<_> =
        pool.devices().map(|(_, device)| device).filter(is_used).flat_map(|d| &d.consumes).collect();
    pool.counter_sets().all(|set| {
        let on_set = || drawn.iter().filter(|consumption| consumption.counter_set == set.name);
        let is_within = |(name, limit): &(Name, Quantity)| {
            on_set().filter_map(|consumption| named(&consumption.counters, name).copied()).sum::<Quantity>()
                <= *limit
        };
        let is_common =
            |group: &Name| on_set().all(|consumption| consumption.compatibility_groups.contains(group));
        let are_compatible = on_set().all(|consumption| consumption.compatibility_groups.is_empty())
            || on_set().flat_map(|consumption| &consumption.compatibility_groups).any(is_common);
        let is_own = place.device.consumes.iter().any(|consumption| consumption.counter_set == set.name);
        set.counters.iter().all(is_within) && (are_compatible || !is_own)
    })
}
