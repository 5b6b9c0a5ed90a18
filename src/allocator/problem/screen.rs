//! Which devices one alternative of a request could take, if it were alone.

use std::{borrow::Cow, sync::Arc};

use derive_more::From;

use super::{inventory::Listing, resources::Offer};
use crate::{
    allocator::{Expression, Filter, Flaw, Options},
    ledger::{NodeView, consumed},
    model::{
        Alternative, Amount, Attribute, Class, Constraint, ConstraintKind, NUMA_NODE, Name, Node, Quantity,
        Scalar, Slice, named, share,
    },
    selector::{Selector, SelectorError, Selectors, Tainter},
};

pub struct Screen<'a> {
    pub alternative: &'a Alternative,
    pub class: &'a Class,
    node: &'a Node,
    also_on: &'a [Arc<Node>],
    /// The class's selectors, then the alternative's own.
    selectors: Vec<Arc<Selector>>,
    tainter: Tainter<'a>,
    pub comparisons: Vec<Comparison<'a>>,
    /// An expression has failed on a held device. That is no fault, but it may be dear to repeat.
    skips_held: bool,
    /// What expressions have cost since the last [`Self::take_steps`].
    bill: u64,
}

/// A constraint that covers the alternative.
pub struct Comparison<'a> {
    /// The position among the constraints of all claims.
    pub id: usize,
    pub constraint: &'a Constraint,
    derived: Option<Arc<Selector>>,
    /// Under `All`: the values that the devices so far have in common, or have used up.
    so_far: Option<Vec<Scalar>>,
}

/// A device that passed.
pub struct Candidate<'a> {
    /// None for admin access, which takes nothing and needs nothing.
    pub base: Option<&'a Offer>,
    pub share: Vec<Quantity>,
    /// Its attribute for each comparison.
    pub attributes: Vec<Cow<'a, Attribute>>,
}

#[derive(From)]
pub enum Rejection {
    #[from]
    Filtered(Filter),
    #[from(Flaw)]
    Failed(Box<Flaw>),
}

impl<'a> Screen<'a> {
    pub fn new(
        view: &'a NodeView,
        also_on: &'a [Arc<Node>],
        alternative: &'a Alternative,
        constraints: impl Iterator<Item = (usize, &'a Constraint)>,
        selectors: &Selectors,
    ) -> Result<Self, Box<Flaw>> {
        let name = &alternative.class;
        let class = view.classes.get(name).ok_or_else(|| Flaw::ClassNotFound(name.clone()))?;
        if let Some(fault) = &class.fault {
            return Err(Flaw::InvalidClass { class: name.clone(), fault: fault.clone() }.into());
        }
        if let Some((name, _)) = alternative.capacity.iter().find(|(_, amount)| *amount < Quantity::ZERO) {
            return Err(Flaw::NegativeCapacity(name.clone()).into());
        }
        let invalid =
            |expression, e: SelectorError| Flaw::InvalidExpression { expression, cause: e.to_string() };
        let mut screen = Self {
            alternative,
            class,
            node: &view.node,
            also_on,
            selectors: Vec::new(),
            tainter: Tainter::new(&view.taint_rules, &view.classes, selectors),
            comparisons: Vec::new(),
            skips_held: false,
            bill: 0,
        };
        for (position, text) in class.selectors.iter().chain(&alternative.selectors).enumerate() {
            let selector = selectors.compile(text).map_err(|e| invalid(screen.expression(position), e))?;
            screen.selectors.push(selector);
        }
        for (id, constraint) in constraints {
            let text = named(&alternative.derived_attributes, &constraint.attribute);
            let derived = text.map(|text| selectors.compile(text)).transpose();
            let derived =
                derived.map_err(|e| invalid(Expression::Derived(constraint.attribute.clone()), e))?;
            screen.comparisons.push(Comparison { id, constraint, derived, so_far: None });
        }
        Ok(screen)
    }

    /// A unit of an expression's cost takes about as long as a step.
    pub fn take_steps(&mut self) -> usize {
        std::mem::take(&mut self.bill) as usize
    }

    pub fn wants_all(&self) -> bool {
        self.alternative.amount == Amount::All
    }

    pub fn check<'l>(
        &mut self,
        listing: &'l Listing<'a>,
        options: &Options,
    ) -> Result<Candidate<'l>, Rejection> {
        let held = listing.is_held() && !self.alternative.admin_access;
        // Only a device that could be given may make the claim an error, unless it wants them all.
        let is_exempt = held && !self.wants_all();
        if is_exempt && self.skips_held {
            return Err(Filter::InUse.into());
        }
        let (share, attributes) = match self.describe(listing) {
            Err(Rejection::Failed(_)) if is_exempt => {
                self.skips_held = true;
                return Err(Filter::InUse.into());
            }
            description => description?,
        };
        if let Some(filter) = self.obstacle(listing, options).or(held.then_some(Filter::InUse)) {
            return Err(filter.into());
        }
        if self.alternative.admin_access {
            return Ok(Candidate { base: None, share: Vec::new(), attributes });
        }
        for ((name, capacity), amount) in listing.device.capacity.iter().zip(&share) {
            if consumed(listing.uses, name) + *amount > capacity.value {
                return Err(Filter::CapacityUsedUp { capacity: name.clone() }.into());
            }
        }
        let base = listing.base.as_ref().map_err(|filter| Filter::clone(filter))?;
        Ok(Candidate { base: Some(base), share, attributes })
    }

    /// Whether the device has a taint that blocks, whoever may tolerate it.
    pub fn is_tainted(&self, listing: &Listing) -> bool {
        self.tainter.taints(listing.slice, listing.device).any(|taint| taint.blocks(&[]))
    }

    /// Whether the device is of the alternative's class, as far as that can be told.
    pub fn is_of_class(&self, slice: &Slice, index: usize) -> bool {
        let of_class = &self.selectors[..self.class.selectors.len()];
        of_class.iter().all(|selector| selector.matches(slice, index) == Ok(true))
    }

    /// The checks that depend on the device alone.
    fn describe(
        &mut self,
        listing: &Listing<'a>,
    ) -> Result<(Vec<Quantity>, Vec<Cow<'a, Attribute>>), Rejection> {
        for (position, selector) in self.selectors.iter().enumerate() {
            let verdict = selector.matches_billed(listing.slice, listing.index, &mut self.bill);
            if !verdict.map_err(|error| failure(self.expression(position), listing, &error))? {
                return Err(self.refusal(position).into());
            }
        }
        let too_small = |(name, requested)| Filter::TooSmall { capacity: Name::from(name), requested };
        let share = share(&listing.slice.pool.driver, listing.device, &self.alternative.capacity)
            .map_err(too_small)?;
        let all = self.wants_all();
        let attributes =
            self.comparisons.iter_mut().map(|comparison| comparison.read(listing, all, &mut self.bill));
        Ok((share, attributes.collect::<Result<_, _>>()?))
    }

    fn obstacle(&self, listing: &Listing, options: &Options) -> Option<Filter> {
        if let Some(zone) = options.zone
            && listing.attribute(NUMA_NODE).is_some_and(|zones| !zones.values().contains(&Scalar::Int(zone)))
        {
            return Some(Filter::OtherZone { zone });
        }
        if !listing.slice.is_supported_by(self.node) {
            return Some(Filter::NodeFeatureMissing);
        }
        let is_reached = |node: &Node| {
            let is_confined = listing.device.binds_to_node && node.name != self.node.name;
            !is_confined
                && listing.slice.reach_of(listing.device).includes(node)
                && listing.slice.is_supported_by(node)
        };
        if let Some(node) = self.also_on.iter().find(|node| !is_reached(node)) {
            return Some(Filter::OutOfReach { node: node.name.clone() });
        }
        if !options.binding && !listing.device.binding_conditions.is_empty() {
            return Some(Filter::BindingConditions);
        }
        let mut taints = self.tainter.taints(listing.slice, listing.device);
        let taint = taints.find(|taint| taint.blocks(&self.alternative.tolerations))?;
        Some(Filter::Tainted { taint: taint.clone() })
    }

    fn expression(&self, position: usize) -> Expression {
        match position.checked_sub(self.class.selectors.len()) {
            Some(own) => Expression::Selector(own + 1),
            None => Expression::ClassSelector { class: self.class.name.clone(), number: position + 1 },
        }
    }

    fn refusal(&self, position: usize) -> Filter {
        match position.checked_sub(self.class.selectors.len()) {
            Some(own) => {
                Filter::Selector { number: own + 1, expression: self.alternative.selectors[own].clone() }
            }
            None => Filter::Class { class: self.class.name.clone() },
        }
    }
}

impl<'a> Comparison<'a> {
    fn read(
        &mut self,
        listing: &Listing<'a>,
        all: bool,
        bill: &mut u64,
    ) -> Result<Cow<'a, Attribute>, Rejection> {
        let constraint = self.constraint;
        let attribute = || constraint.attribute.clone();
        let found = match &self.derived {
            Some(derived) => {
                let failed = |error| failure(Expression::Derived(attribute()), listing, &error);
                Cow::Owned(derived.derive_billed(listing.slice, listing.index, bill).map_err(failed)?)
            }
            None => listing.attribute(&constraint.attribute).map_or(Cow::Owned(NO_VALUES), Cow::Borrowed),
        };
        if *found == Attribute::Unknown {
            return Err(Flaw::ValuelessAttribute { attribute: attribute(), device: listing.id() }.into());
        }
        if all && !self.admits_another(found.values()) {
            return Err(Flaw::AllAgainstConstraint { attribute: attribute(), device: listing.id() }.into());
        }
        if found.values().is_empty() {
            return Err(Filter::MissingAttribute { attribute: attribute() }.into());
        }
        Ok(found)
    }

    fn admits_another(&mut self, values: &[Scalar]) -> bool {
        match self.constraint.kind {
            ConstraintKind::Match => {
                let common = self.so_far.get_or_insert_with(|| values.to_vec());
                common.retain(|value| values.contains(value));
                !common.is_empty()
            }
            ConstraintKind::Distinct => {
                let used = self.so_far.get_or_insert_default();
                let is_new = !values.is_empty() && !values.iter().any(|value| used.contains(value));
                used.extend_from_slice(values);
                is_new
            }
        }
    }
}

const NO_VALUES: Attribute = Attribute::List(Vec::new());

fn failure(expression: Expression, listing: &Listing, error: &SelectorError) -> Rejection {
    Flaw::FailedExpression { expression, device: listing.id(), cause: error.to_string() }.into()
}
