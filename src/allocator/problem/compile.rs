//! Builds the problem from a node's view and the demands on it.

use std::collections::BTreeMap;

use super::{
    Ask, AskId, Charge, Claim, Cover, Dimension, Inventory, Match, Need, Offer, OfferId, Problem, ResourceId,
    Resources, Units, ValueId,
    screen::{Rejection, Screen},
};
use crate::{
    allocator::{Budget, ClaimError, Demand, Filter, Flaw, Halt, MAX_RESULTS, Options},
    ledger::NodeView,
    model::{Amount, ClaimSpec, Constraint, ConstraintKind, Name, Request, Scalar},
    selector::Selectors,
};

/// Numbers for the things that turn up while devices are screened.
#[derive(Default)]
struct Numbering<'a> {
    values: BTreeMap<(&'a Name, Scalar), ValueId>,
    distinct: BTreeMap<(usize, Scalar), ResourceId>,
    /// For each claim with admin access, the first of its resources, of which each device has one.
    admin: Vec<(usize, ResourceId)>,
}

impl<'a> Problem<'a> {
    pub(in crate::allocator) fn new(
        view: &'a NodeView,
        demands: &[Demand<'a>],
        options: &Options,
        selectors: &Selectors,
        budget: &mut Budget,
    ) -> Result<Self, Halt> {
        compile_expressions(view, demands, selectors, budget)?;
        let mut resources = Resources::default();
        let inventory = Inventory::new(view, &mut resources);
        let mut problem = Self {
            view,
            offers: Vec::with_capacity(inventory.devices.len()),
            inventory,
            resources,
            claims: Vec::new(),
            constraints: Vec::new(),
            needs: Vec::new(),
            asks: Vec::new(),
            matches: Vec::new(),
            value_count: 0,
        };
        for demand in demands {
            problem.add_claim(*demand, selectors)?;
        }
        problem.screen_devices(options, budget)?;
        problem.check_claim_sizes()?;
        Ok(problem)
    }

    fn add_claim(&mut self, demand: Demand<'a>, selectors: &Selectors) -> Result<(), ClaimError> {
        let claim = self.claims.len();
        for constraint in &demand.spec.constraints {
            if constraint.kind == ConstraintKind::Match {
                self.matches.push(Match { constraint: self.constraints.len(), covers: Vec::new() });
            }
            self.constraints.push((claim, constraint));
        }
        let needs = self.needs.len()..self.needs.len() + demand.spec.requests.len();
        let room = self.resources.add(Dimension::ClaimSize, MAX_RESULTS as Units);
        self.claims.push(Claim { demand, needs, room });
        demand.spec.requests.iter().try_for_each(|request| self.add_need(claim, request, selectors))
    }

    fn add_need(
        &mut self,
        claim: usize,
        request: &'a Request,
        selectors: &Selectors,
    ) -> Result<(), ClaimError> {
        let need = self.needs.len();
        let first_ask = self.asks.len();
        for alternative in &request.alternatives {
            let key = self.claims[claim].demand.claim;
            let error =
                |flaw| ClaimError { claim: key.clone(), request: Some(alternative.name.clone()), flaw };
            let covers = |c: &Constraint| c.covers(request, alternative);
            let constraints = self.constraints.iter().enumerate();
            let covering =
                constraints.filter(|(_, (of, c))| *of == claim && covers(c)).map(|(id, c)| (id, c.1));
            let screen =
                Screen::new(self.view, self.claims[claim].demand.also_on, alternative, covering, selectors)
                    .map_err(error)?;
            let count = match (alternative.amount, self.inventory.defective.first()) {
                (Amount::Exactly(count), _) => usize::try_from(count).unwrap_or(usize::MAX),
                (Amount::All, None) => 0,
                (Amount::All, Some((view, defect))) => {
                    let pool = view.pool.id.clone();
                    let defect = defect.clone();
                    return Err(error(Flaw::AllOfDefectivePool { pool, defect }.into()));
                }
            };
            for of in
                self.matches.iter_mut().filter(|m| screen.comparisons.iter().any(|c| c.id == m.constraint))
            {
                of.covers.push(Cover { ask: self.asks.len(), values: Vec::new() });
            }
            self.asks.push(Ask { need, screen, count, offers: Vec::new(), losses: Vec::new(), flaw: None });
        }
        self.needs.push(Need { claim, request, asks: first_ask..self.asks.len() });
        Ok(())
    }

    fn screen_devices(&mut self, options: &Options, budget: &mut Budget) -> Result<(), Halt> {
        let devices = self.inventory.devices.len();
        let mut numbering = Numbering::default();
        for claim in (0..self.claims.len()).filter(|&claim| has_admin(self.claims[claim].demand.spec)) {
            numbering.admin.push((claim, self.resources.add_many(Dimension::Admin(claim), 1, devices).start));
        }
        for device in 0..devices {
            for ask in 0..self.asks.len() {
                if self.asks[ask].flaw.is_none()
                    && let Err(rejection) = self.add_offer(ask, device, options, &mut numbering)
                {
                    self.reject(ask, device, rejection)?;
                }
                budget.spend(self.asks[ask].screen.take_steps())?;
            }
        }
        for ask in self.asks.iter_mut().filter(|ask| ask.screen.wants_all()) {
            let hindered = ask.losses.iter().filter(|(filter, _)| !filter.is_mismatch());
            let matching = ask.offers.len() + hindered.map(|(_, devices)| devices.len()).sum::<usize>();
            ask.count = (matching + usize::from(ask.flaw.is_some())).max(1);
        }
        self.value_count = numbering.values.len();
        Ok(())
    }

    fn add_offer(
        &mut self,
        ask: AskId,
        device: usize,
        options: &Options,
        numbering: &mut Numbering<'a>,
    ) -> Result<(), Rejection> {
        let listing = &self.inventory.devices[device];
        let Ask { need, screen, offers, .. } = &mut self.asks[ask];
        let candidate = screen.check(listing, options)?;
        let free_of_charge = || Offer { device, exclusive: !listing.device.shareable, ..Offer::default() };
        let mut offer = candidate.base.cloned().unwrap_or_else(free_of_charge);
        offer.charges.extend(listing.share_charges(&candidate.share));
        if offer.exclusive {
            // Admin access clashes only with another use of the device in the same claim.
            let claim = self.needs[*need].claim;
            let is_ordinary = !screen.alternative.admin_access;
            let clashing = numbering.admin.iter().filter(|(of, _)| *of == claim);
            offer.charges.extend(clashing.map(|(_, first)| Charge::one(first + device)));
            offer.charges.extend(is_ordinary.then_some(Charge::one(listing.resource)));
        }
        let compared = || screen.comparisons.iter().zip(&candidate.attributes);
        for (comparison, attribute) in
            compared().filter(|(c, _)| c.constraint.kind == ConstraintKind::Distinct)
        {
            for value in attribute.values() {
                let add = || self.resources.add(Dimension::Distinct(comparison.id), 1);
                let charge = Charge::one(
                    *numbering.distinct.entry((comparison.id, value.clone())).or_insert_with(add),
                );
                if !offer.charges.contains(&charge) {
                    offer.charges.push(charge);
                }
            }
        }
        let offer = intern_offer(&mut self.offers, offer);
        offers.push(offer);
        for (comparison, attribute) in compared() {
            let Ok(of) = self.matches.binary_search_by_key(&comparison.id, |m| m.constraint) else {
                continue;
            };
            for cover in self.matches[of].covers.iter_mut().filter(|cover| cover.ask == ask) {
                let values = numbering.value_ids(&comparison.constraint.attribute, attribute.values());
                cover.values.extend(values.into_iter().map(|value| (offer, value)));
            }
        }
        Ok(())
    }

    fn reject(&mut self, id: AskId, device: usize, rejection: Rejection) -> Result<(), ClaimError> {
        let ask = &mut self.asks[id];
        match rejection {
            Rejection::Filtered(filter) => ask.lose(device, filter),
            Rejection::Failed(flaw)
                if ask.screen.wants_all() && !matches!(*flaw, Flaw::AllAgainstConstraint { .. }) =>
            {
                return Err(self.error(&self.asks[id], flaw));
            }
            Rejection::Failed(flaw) => ask.flaw = Some(flaw),
        }
        Ok(())
    }

    fn check_claim_sizes(&self) -> Result<(), ClaimError> {
        let least = |need: &Need| self.asks[need.asks.clone()].iter().map(|ask| ask.count).min().unwrap_or(0);
        for claim in &self.claims {
            let total = self.needs[claim.needs.clone()].iter().map(least).fold(0, usize::saturating_add);
            if total > MAX_RESULTS {
                let flaw = Flaw::TooManyDevices(total as u64).into();
                return Err(ClaimError { claim: claim.demand.claim.clone(), request: None, flaw });
            }
        }
        Ok(())
    }
}

impl Ask<'_> {
    fn lose(&mut self, device: usize, filter: Filter) {
        match self.losses.iter_mut().find(|(known, _)| known.is_like(&filter)) {
            Some((_, devices)) => devices.push(device),
            None => self.losses.push((filter, vec![device])),
        }
    }
}

impl<'a> Numbering<'a> {
    fn value_ids(&mut self, attribute: &'a Name, values: &[Scalar]) -> Vec<ValueId> {
        let id = |value: &Scalar| {
            let next = self.values.len();
            *self.values.entry((attribute, value.clone())).or_insert(next)
        };
        let mut ids: Vec<_> = values.iter().map(id).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

/// Pays for each expression before compiling it, so that a small budget soon ends a claim with many.
fn compile_expressions(
    view: &NodeView,
    demands: &[Demand],
    selectors: &Selectors,
    budget: &mut Budget,
) -> Result<(), Halt> {
    for alternative in demands.iter().flat_map(|demand| demand.spec.alternatives()) {
        let of_class = view.classes.get(&alternative.class).into_iter().flat_map(|class| &class.selectors);
        let derived = alternative.derived_attributes.iter().map(|(_, text)| text);
        for text in of_class.chain(&alternative.selectors).chain(derived) {
            let cost = selectors.cost_to_compile(text);
            if cost > 0 {
                budget.spend(cost as usize)?;
                // An error is reported later, where its request is known.
                selectors.compile(text).ok();
            }
        }
    }
    Ok(())
}

/// The offers on the device being screened are the last ones.
fn intern_offer(offers: &mut Vec<Offer>, offer: Offer) -> OfferId {
    let mut on_device = offers.iter().rev().take_while(|known| known.device == offer.device);
    let behind = on_device.position(|known| *known == offer);
    if behind.is_none() {
        offers.push(offer);
    }
    offers.len() - 1 - behind.unwrap_or(0)
}

fn has_admin(spec: &ClaimSpec) -> bool {
    spec.alternatives().any(|alternative| alternative.admin_access)
}
