//! A partial assignment of the search, and the constraint propagation that narrows it.
//!
//! The search clones a state to try a decision and drops the clone if that fails. Nothing is undone.

use fixedbitset::FixedBitSet;

use super::problem::{
    AskId, Charge, Cover, Match, MatchId, NeedId, OfferId, Pick, Problem, Remaining, Units, ValueId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    /// The ask's need takes this alternative.
    Ask(AskId),
    /// The devices under the match have this value in common.
    Value(MatchId, ValueId),
    /// Only for an ask that has been decided on.
    Pick(Pick),
}

#[derive(Clone)]
pub struct State<'p> {
    pub problem: &'p Problem<'p>,
    pub remaining: Remaining,
    /// `None` for an alternative that is ruled out.
    asks: Vec<Option<Open>>,
    /// The values that each match may still settle on. `None` for a match that is waived.
    values: Vec<Option<FixedBitSet>>,
    pub picks: Vec<Pick>,
}

/// What an ask has yet to take.
#[derive(Clone, PartialEq, Eq)]
pub struct Open {
    pub count: usize,
    pub offers: FixedBitSet,
}

impl<'p> State<'p> {
    pub fn new(problem: &'p Problem<'p>) -> Self {
        let mut asks = Vec::with_capacity(problem.asks.len());
        for need in &problem.needs {
            // An alternative that fails must not be passed over for the next.
            let mut is_reachable = true;
            for ask in &problem.asks[need.asks.clone()] {
                let mut offers = FixedBitSet::with_capacity(problem.offers.len());
                offers.extend(ask.offers.iter().copied());
                let is_possible = is_reachable && ask.count <= ask.offers.len();
                asks.push(is_possible.then_some(Open { count: ask.count, offers }));
                is_reachable &= ask.flaw.is_none();
            }
        }
        let mut any_value = FixedBitSet::with_capacity(problem.value_count);
        any_value.insert_range(..);
        let values = vec![Some(any_value); problem.matches.len()];
        Self { problem, remaining: problem.resources.remaining.clone(), asks, values, picks: Vec::new() }
    }

    /// The alternatives that are not ruled out, in order of preference.
    pub fn asks(&self, need: NeedId) -> impl Iterator<Item = (AskId, &Open)> + Clone {
        self.problem.needs[need].asks.clone().filter_map(|ask| Some((ask, self.asks[ask].as_ref()?)))
    }

    /// The only alternative left.
    pub fn decided(&self, need: NeedId) -> Option<(AskId, &Open)> {
        let mut asks = self.asks(need);
        asks.next().filter(|_| asks.next().is_none())
    }

    pub fn is_met(&self, need: NeedId) -> bool {
        self.asks(need).any(|(_, open)| open.count == 0)
    }

    /// The values that a match has yet to choose between, unless it is settled or waived.
    pub fn open_values(&self, of: MatchId) -> Option<&FixedBitSet> {
        self.values[of].as_ref().filter(|values| values.ones().nth(1).is_some())
    }

    pub fn is_settled(&self, of: MatchId) -> bool {
        self.values[of].is_some() && self.open_values(of).is_none()
    }

    /// Whether a pick is legal, in a state that need not be propagated.
    pub fn allows(&self, Pick { ask, offer }: Pick) -> bool {
        let problem = self.problem;
        let agrees = |(of, values): (&Match, &Option<FixedBitSet>)| {
            of.cover(ask)
                .zip(values.as_ref())
                .is_none_or(|(cover, values)| cover.values_of(offer).any(|v| values[v]))
        };
        self.asks[ask].as_ref().is_some_and(|open| open.count > 0 && open.offers[offer])
            && self.remaining.left(problem.claim_of(problem.asks[ask].need).room) > 0
            && self.remaining.affords(&problem.offers[offer])
            && problem.matches.iter().zip(&self.values).all(agrees)
    }

    /// The pairs of a cover that are still possible.
    pub fn live(&self, of: MatchId, cover: &Cover) -> impl Iterator<Item = (OfferId, ValueId)> {
        let open = self.asks[cover.ask].as_ref();
        let values = self.values[of].as_ref();
        let is_live = move |&(offer, value): &(OfferId, ValueId)| {
            open.is_some_and(|open| open.offers[offer]) && values.is_some_and(|values| values[value])
        };
        cover.values.iter().copied().filter(is_live)
    }

    /// Roughly the steps that a clone and a propagation take.
    pub fn weight(&self) -> usize {
        let Problem { offers, resources, matches, .. } = self.problem;
        let covered: usize =
            matches.iter().flat_map(|of| &of.covers).map(|cover| 8 + cover.values.len()).sum();
        20 + offers.len() + resources.len() / 8 + self.asks.len() * (8 + offers.len() / 128) + covered
    }

    pub fn with(&self, decision: Decision) -> Self {
        let mut next = self.clone();
        next.commit(decision);
        next
    }

    pub fn commit(&mut self, decision: Decision) {
        match decision {
            Decision::Ask(ask) => {
                let siblings = self.problem.needs[self.problem.asks[ask].need].asks.clone();
                siblings.filter(|other| *other != ask).for_each(|other| self.asks[other] = None);
            }
            Decision::Value(of, value) => self.keep_values(of, |other| other == value),
            Decision::Pick(pick) => self.take(pick),
        }
    }

    pub fn forbid(&mut self, decision: Decision) {
        match decision {
            Decision::Ask(ask) => self.asks[ask] = None,
            Decision::Value(of, value) => self.values[of].iter_mut().for_each(|values| values.remove(value)),
            Decision::Pick(Pick { ask, offer }) => {
                self.asks[ask].iter_mut().for_each(|open| open.offers.remove(offer));
            }
        }
    }

    pub fn keep_offers(&mut self, ask: AskId, keep: impl Fn(OfferId) -> bool) {
        self.asks[ask].iter_mut().for_each(|open| retain(&mut open.offers, &keep));
    }

    pub fn waive(&mut self, of: MatchId) {
        self.values[of] = None;
    }

    fn keep_values(&mut self, of: MatchId, keep: impl Fn(ValueId) -> bool) {
        self.values[of].iter_mut().for_each(|values| retain(values, &keep));
    }

    fn take(&mut self, pick: Pick) {
        let problem = self.problem;
        self.picks.push(pick);
        self.remaining.pay(&problem.offers[pick.offer]);
        self.remaining.charge(Charge::one(problem.claim_of(problem.asks[pick.ask].need).room));
        if let Some(open) = &mut self.asks[pick.ask] {
            open.count -= 1;
            open.offers.remove(pick.offer);
        }
        for (id, of) in problem.matches.iter().enumerate() {
            if let Some(cover) = of.cover(pick.ask) {
                self.keep_values(id, |value| cover.values_of(pick.offer).any(|own| own == value));
            }
        }
    }

    /// Removes what the needs in `scope`, which is in order, can no longer use. Returns false if
    /// one of them is left with nothing. Afterwards, any one decision that is left is legal.
    #[must_use]
    pub fn propagate(&mut self, scope: &[NeedId]) -> bool {
        self.drop_unaffordable(scope);
        loop {
            let mut changed = false;
            for needs in scope.chunk_by(|a, b| self.problem.needs[*a].claim == self.problem.needs[*b].claim) {
                changed |= self.drop_short_asks(needs);
            }
            if scope.iter().any(|&need| self.asks(need).next().is_none()) {
                return false;
            }
            for of in 0..self.values.len() {
                changed |= self.narrow(of, scope);
            }
            if !changed {
                return true;
            }
        }
    }

    fn drop_unaffordable(&mut self, scope: &[NeedId]) {
        let problem = self.problem;
        let mut affordable = self.offers_of(scope);
        retain(&mut affordable, |offer| self.remaining.affords(&problem.offers[offer]));
        for ask in scope.iter().flat_map(|&need| problem.needs[need].asks.clone()) {
            self.asks[ask].iter_mut().for_each(|open| open.offers.intersect_with(&affordable));
        }
    }

    /// Every offer that one of these needs may still take.
    pub fn offers_of(&self, needs: &[NeedId]) -> FixedBitSet {
        let mut offers = FixedBitSet::with_capacity(self.problem.offers.len());
        for (_, open) in needs.iter().flat_map(|&need| self.asks(need)).filter(|(_, open)| open.count > 0) {
            offers.union_with(&open.offers);
        }
        offers
    }

    /// The fewest picks that could meet the need.
    pub fn fewest(&self, need: NeedId) -> usize {
        self.asks(need).map(|(_, open)| open.count).min().unwrap_or(0)
    }

    /// What is left, in each dimension, of the resources that these offers charge.
    pub fn supplies(&self, offers: impl Iterator<Item = OfferId>) -> Vec<Units> {
        let resources = &self.problem.resources;
        let mut charged = FixedBitSet::with_capacity(resources.len());
        charged.extend(offers.flat_map(|offer| &self.problem.offers[offer].charges).map(|c| c.resource));
        let mut supplies: Vec<Units> = vec![0; resources.dimensions.len()];
        for resource in charged.ones() {
            let supply = &mut supplies[resources.dimension_of[resource]];
            *supply = supply.saturating_add(self.remaining.left(resource));
        }
        supplies
    }

    /// Rules out the asks of one claim that have too few offers, or too little room in the claim.
    fn drop_short_asks(&mut self, needs: &[NeedId]) -> bool {
        let room = self.remaining.left(self.problem.claim_of(needs[0]).room);
        let spare = room - needs.iter().map(|&need| self.fewest(need) as i128).sum::<i128>();
        let mut changed = false;
        for &need in needs {
            let most = spare + self.fewest(need) as i128;
            for ask in &mut self.asks[self.problem.needs[need].asks.clone()] {
                let is_short =
                    |open: &mut Open| open.count as i128 > most || open.count > open.offers.count_ones(..);
                changed |= ask.take_if(is_short).is_some();
            }
        }
        changed
    }

    /// Keeps the values with which every need could be met, and the offers that have such a value.
    fn narrow(&mut self, of: MatchId, scope: &[NeedId]) -> bool {
        let problem = self.problem;
        let need_of = |cover: &Cover| problem.asks[cover.ask].need;
        let mut changed = false;
        for covers in problem.matches[of].covers.chunk_by(|a, b| need_of(a) == need_of(b)) {
            let need = need_of(&covers[0]);
            if self.values[of].is_none() || scope.binary_search(&need).is_err() || self.is_met(need) {
                continue;
            }
            let mut viable = FixedBitSet::with_capacity(problem.value_count);
            for cover in covers {
                changed |= self.narrow_ask(of, cover, &mut viable);
            }
            let is_bound = self.asks(need).all(|(ask, _)| covers.iter().any(|cover| cover.ask == ask));
            if let Some(values) = self.values[of].as_mut().filter(|_| is_bound) {
                changed |= !values.is_subset(&viable);
                values.intersect_with(&viable);
            }
        }
        changed
    }

    /// Adds to `viable` the values of which the ask has enough offers, and drops its other offers.
    fn narrow_ask(&mut self, of: MatchId, cover: &Cover, viable: &mut FixedBitSet) -> bool {
        let Some(open) = &self.asks[cover.ask] else { return false };
        let mut support = vec![0; self.problem.value_count];
        self.live(of, cover).for_each(|(_, value)| support[value] += 1);
        let mut offers = FixedBitSet::with_capacity(open.offers.len());
        for (offer, value) in self.live(of, cover).filter(|(_, value)| support[*value] >= open.count) {
            offers.insert(offer);
            viable.insert(value);
        }
        let changed = offers != open.offers;
        self.asks[cover.ask] = Some(Open { count: open.count, offers });
        changed
    }
}

fn retain(set: &mut FixedBitSet, keep: impl Fn(usize) -> bool) {
    for (index, block) in set.as_mut_slice().iter_mut().enumerate() {
        let mut unseen = *block;
        while unseen != 0 {
            let bit = unseen.trailing_zeros() as usize;
            unseen &= unseen - 1;
            if !keep(index * usize::BITS as usize + bit) {
                *block &= !(1 << bit);
            }
        }
    }
}
