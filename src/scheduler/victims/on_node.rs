//! The best victims for one pod on one node.
//!
//! Sets are first tested by sums and by a search for devices, which nodes that look alike share. The best is then put
//! to the real test. Only where that disagrees, as NUMA zones can make it, is every set put to it.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::HashMap;

use super::{
    candidates::{Evictable, Evictables, pods_of},
    cost::Cost,
    device_bounds::most_devices,
    device_count::DeviceDemand,
    eligibility::Eligibility,
    occupancy::{Occupancy, OccupiedNode},
    search::{Gain, Set, SetSearch},
    situation::Situation,
    steps::StepBudget,
};
use crate::{
    allocator::{Budget, Options, Placement},
    claims::{Needs, Supply, Verdict, fit},
    ledger::{NodeView, Standing},
    model::{ClaimKey, Name, NodeName},
    scheduler::{Query, digest, released},
};

/// The most choices of cards that are searched one by one.
const MAX_CHOICES: usize = 128;

/// A claim that evictions can release.
struct HeldClaim<'a> {
    claim: &'a ClaimKey,
    holders: Set,
    /// Each of its uses, with its card and its digest.
    uses: Vec<(Card<'a>, u64)>,
}

/// Devices that can be in each other's way: one shared device, the partitions of one counter set, or a whole pool.
type Card<'a> = (usize, Option<&'a Name>);

/// The card of a claim that the pod shares with others.
const OWN: Card = (usize::MAX, None);

/// Searches node after node for one pod, and remembers what nodes that look alike have in common.
pub(super) struct NodeSearch<'a> {
    /// Has one pod.
    pub situation: &'a Situation,
    pub needs: &'a Needs,
    pub query: Query<'a>,
    pub eligibility: &'a Eligibility<'a>,
    pub steps: &'a StepBudget<'a>,
    pub occupancy: Occupancy<'a>,
    pub count: DeviceDemand<'a>,
    /// Whether the devices fit, by a node's signature and the sum of the digests of the uses that end.
    pub searches: HashMap<(u64, u64), bool>,
}

impl<'a> NodeSearch<'a> {
    /// The best that cost less than `bound`, which is lowered to their cost. Priorities up to `floor` count alike.
    pub fn best(&mut self, name: &NodeName, floor: i64, bound: &mut Option<Cost>) -> Option<Vec<Evictable>> {
        let node = self.occupancy.node(name)?;
        let situation = self.situation;
        let steps = self.steps;
        let limit = steps.share();
        let mut candidates = Evictables::new(&situation.pods, situation.ledger(), self.eligibility, floor);
        candidates.room = self.count.room(&node, situation.ledger(), self.eligibility);
        let holdings = self.holdings(&node, &mut candidates);
        let (lacking, gains) = self.sums(&node, &holdings, &mut candidates)?;
        steps.spend(5 + 2 * candidates.pods_seen());

        let mut hoped = *bound;
        let mut best = None;
        for cards in card_choices(&holdings, most_devices(self.needs)) {
            let effects = effects(&gains, &holdings, &cards, &candidates);
            let test = &mut |set: &[usize]| self.devices_fit(&node, &holdings, &cards, set);
            let mut search = SetSearch {
                candidates: &candidates,
                effects: &effects,
                lacking: &lacking,
                test,
                steps,
                limit,
            };
            best = search.best(&mut hoped).or(best);
        }
        let mut best = best?;

        let only = self.query.among(std::slice::from_ref(name));
        let fits = |candidates: &Evictables, set: &[usize]| {
            situation.fits_without(&pods_of(candidates.victims(set)), only, steps)
        };
        if fits(&candidates, &best) {
            *bound = hoped;
        } else {
            node.pods().for_each(|pod| _ = candidates.add(pod));
            situation.note_harmful(&candidates, steps);
            let (lacking, mut effects) = self.sums(&node, &holdings, &mut candidates)?;
            (0..).zip(&mut effects).for_each(|(position, effect)| effect.kind = Some(position));
            let test =
                &mut |set: &[usize]| self.devices_fit(&node, &holdings, &[], set) && fits(&candidates, set);
            best = SetSearch {
                candidates: &candidates,
                effects: &effects,
                lacking: &lacking,
                test,
                steps,
                limit,
            }
            .best(bound)?;
        }
        Some(candidates.victims(&best).into_iter().cloned().collect())
    }

    fn holdings(&self, node: &OccupiedNode<'a>, candidates: &mut Evictables<'a>) -> Vec<HeldClaim<'a>> {
        let Some(view) = node.view() else { return Vec::new() };
        let are_cards_apart: Vec<_> = (0..view.pools.len()).map(|pool| are_cards_apart(view, pool)).collect();
        let mut by_claim = BTreeMap::<_, Vec<_>>::new();
        for used in self.occupancy.uses(node) {
            let device =
                view.pools[used.pool].pool.device(used.device).filter(|_| are_cards_apart[used.pool]);
            let card =
                device.map(|device| device.consumes.first().map_or(&device.name, |drawn| &drawn.counter_set));
            by_claim.entry(used.holder).or_default().push(((used.pool, card), used.digest));
        }
        for need in self.needs.distinct().filter(|need| need.allocation().is_some()) {
            by_claim.insert(&need.key, vec![(OWN, digest((&need.key, &view.node.name)))]);
        }
        self.steps.spend(by_claim.len());
        let holding =
            |(claim, uses)| Some(HeldClaim { claim, holders: candidates.add_holders(claim)?, uses });
        by_claim.into_iter().filter_map(holding).collect()
    }

    /// What is lacking, and what each candidate has of that: conflicting pods, resources, the surpluses of
    /// spreads, and last devices. Those that have any but devices get a kind. None if a conflicting pod cannot go.
    fn sums(
        &self,
        node: &OccupiedNode<'a>,
        holdings: &[HeldClaim],
        candidates: &mut Evictables<'a>,
    ) -> Option<(Vec<u64>, Vec<Gain>)> {
        let conflicts = node.conflicts.iter().map(|pod| candidates.add(pod)).collect::<Option<Set>>()?;
        let loaded = node.loads().filter(|(_, load)| load.iter().any(|amount| *amount > 0));
        let loads: Vec<_> = loaded.filter_map(|(pod, load)| Some((candidates.add(pod)?, load))).collect();
        let tally = self.count.tally(node.view());
        let mut lacking = vec![conflicts.len() as u64];
        lacking.extend(node.lacking.iter().map(|(_, amount)| amount));
        let mut counted = Vec::new();
        for surplus in &node.surpluses {
            self.steps.spend(surplus.among.len());
            let pods = surplus.among.iter().filter_map(|key| self.situation.ledger().any_pod(key));
            counted.extend(pods.filter_map(|pod| Some((candidates.add(pod)?, lacking.len()))));
            lacking.push(surplus.count);
        }
        let first_device = lacking.len();
        lacking.extend(&tally.lacking);

        let mut effects = vec![Gain { gains: vec![0; lacking.len()], kind: None }; candidates.list.len()];
        conflicts.iter().for_each(|position| effects[*position].add(0, &[1]));
        loads.iter().for_each(|(position, load)| effects[*position].add(1, load));
        counted.iter().for_each(|(position, offset)| effects[*position].add(*offset, &[1]));
        for effect in effects.iter_mut().filter(|effect| effect.gains.iter().any(|gain| *gain > 0)) {
            effect.kind = Some(0);
        }
        for (holding, held) in
            holdings.iter().filter_map(|holding| Some((holding, tally.held.get(holding.claim)?)))
        {
            holding.holders.iter().for_each(|position| effects[*position].add(first_device, held));
        }
        Some((lacking, effects))
    }

    /// Whether the devices fit once the set has gone, if the uses of the `ignored` cards stayed.
    fn devices_fit(
        &mut self,
        node: &OccupiedNode,
        holdings: &[HeldClaim],
        ignored: &[Card],
        set: &[usize],
    ) -> bool {
        let Some(view) = node.view() else { return true };
        let freed =
            || holdings.iter().filter(|holding| holding.holders.iter().all(|holder| set.contains(holder)));
        let sum = freed().fold(0u64, |sum, holding| sum.wrapping_add(holding.digest(ignored).unwrap_or(0)));
        if let Some(known) = self.searches.get(&(node.signature, sum)) {
            return *known;
        }
        let freed: Vec<_> = freed()
            .filter(|holding| holding.digest(ignored).is_some())
            .map(|holding| holding.claim)
            .collect();
        let mut view = view.clone();
        view.forget(|used| used.standing == Standing::Stored && freed.contains(&&used.holder));
        let mut needs = self.needs.clone();
        for need in needs.entries.iter_mut().filter(|need| freed.contains(&&need.key)) {
            if let Supply::Claim(claim) = &mut need.supply {
                *claim = Arc::new(released(claim));
                need.lost = None;
            }
        }
        let binding = self.query.binding && needs.pod.node.is_none();
        let options =
            Options { placement: Placement::FirstFit, binding, budget: Budget::QUICK, ..Options::default() };
        let result = fit(&needs, &view, options, &self.situation.scenario.scorer().selectors);
        self.steps.spend(50 + view.pools.iter().map(|pool| pool.pool.devices().count()).sum::<usize>());
        if result.as_ref().is_err_and(|misfit| misfit.verdict == Verdict::Undecided) {
            self.steps.note_undecided(true);
        }
        self.searches.insert((node.signature, sum), result.is_ok());
        result.is_ok()
    }
}

impl HeldClaim<'_> {
    /// None if all its uses are of ignored cards.
    fn digest(&self, ignored: &[Card]) -> Option<u64> {
        let counts = self.uses.iter().any(|(card, _)| !ignored.contains(card));
        counts.then(|| self.uses.iter().fold(0u64, |sum, (_, digest)| sum.wrapping_add(*digest)))
    }
}

/// Whether no device of the pool bears on more than one counter set.
fn are_cards_apart(view: &NodeView, pool: usize) -> bool {
    let pool = &view.pools[pool];
    pool.pool.devices().all(|(_, device)| device.consumes.len() <= 1)
        && pool.usage.iter().all(|(device, uses)| {
            pool.pool.device(device).is_some() && uses.iter().all(|u| u.extra.is_none())
        })
}

/// A pod that gets `devices` devices has them on at most as many cards. So of the cards that several claims use,
/// all others can be ignored, and the sets that free a little on every card are never tried. Gives each choice of
/// cards to ignore.
fn card_choices<'a>(holdings: &[HeldClaim<'a>], devices: Option<u64>) -> Vec<Vec<Card<'a>>> {
    let mut cards: Vec<_> =
        holdings.iter().flat_map(|holding| &holding.uses).map(|(card, _)| *card).collect();
    cards.sort_unstable();
    let crowded: Vec<_> = cards
        .chunk_by(|a, b| a == b)
        .filter(|uses| uses.len() > 1 && uses[0] != OWN)
        .map(|uses| uses[0])
        .collect();
    let Some(kept) = devices.map(|devices| devices as usize).filter(|kept| *kept < crowded.len()) else {
        return vec![Vec::new()];
    };
    let mut choices = vec![Vec::new()];
    for taken in 0..kept {
        let longer = |choice: &Vec<usize>| {
            let next = choice.last().map_or(0, |last| last + 1)..=crowded.len() - (kept - taken);
            next.map(|card| [&choice[..], &[card]].concat()).collect::<Vec<_>>()
        };
        choices = choices.iter().flat_map(longer).collect();
        if choices.len() > MAX_CHOICES {
            return vec![Vec::new()];
        }
    }
    let others = |choice: &Vec<usize>| {
        (0..crowded.len()).filter(|card| !choice.contains(card)).map(|card| crowded[card]).collect()
    };
    choices.iter().map(others).collect()
}

/// Gives the candidates their kinds, while the uses of some cards are ignored.
fn effects(sums: &[Gain], holdings: &[HeldClaim], ignored: &[Card], candidates: &Evictables) -> Vec<Gain> {
    let mut effects = sums.to_vec();
    for holding in holdings {
        let Some(freed) = holding.digest(ignored) else { continue };
        let freed = if holding.holders.len() > 1 { digest(holding.claim) } else { freed };
        for position in &holding.holders {
            let kind = &mut effects[*position].kind;
            *kind = Some(kind.unwrap_or(0).wrapping_add(freed));
        }
    }
    for (effect, candidate) in effects.iter_mut().zip(&candidates.list) {
        effect.kind = effect.kind.map(|freed| {
            digest((freed, &effect.gains, candidate.cost.pods, &candidate.disruptions, candidate.group))
        });
    }
    effects
}
