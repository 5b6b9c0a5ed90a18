//! Lists the ways to fill a block of overlapping devices.

use std::{collections::HashMap, rc::Rc};

use super::kind::{Choice, Kinds};
use crate::allocator::{
    budget::{Budget, Exhausted},
    problem::{Offer, OfferId, Remaining, Units},
    search::{
        flow::{Edge, route},
        residual::Residual,
        symmetry::{Labels, Shape, describe},
    },
};

/// A set of a block's slots.
type Layout = u128;

/// A block with more valid sets of slots, or more patterns, is left to branching. A GPU that
/// splits seven ways has about a thousand sets.
const MAX_SETS: usize = 1 << 12;
const MAX_LAYOUTS: usize = 1 << 9;
const MAX_PATTERNS: usize = 1 << 10;
/// With no more picks than this to make, larger sets are not listed.
const FEW_PICKS: usize = 6;

/// One use of an offer, and the kinds that may make it.
struct Slot {
    offer: OfferId,
    kinds: Vec<usize>,
}

pub struct Table {
    slots: Vec<Slot>,
    /// None takes less of every kind than another. Those with the most of the first kinds are first.
    pub patterns: Vec<Pattern>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Pattern {
    /// The picks of each kind.
    pub counts: Vec<usize>,
    layout: Layout,
}

/// The layouts to which no slot can be added, remembered by the shape of the block.
#[derive(Default)]
pub struct Layouts {
    known: HashMap<Shape, Option<Rc<[Layout]>>>,
    /// Branching shrinks a block that was too large one slot at a time, and most attempts on the
    /// way would fail too. This many slots are not tried.
    too_many: Option<usize>,
}

impl Layouts {
    pub(super) fn tabulate(
        &mut self,
        residual: &Residual,
        kinds: &Kinds,
        choices: &[Choice],
        budget: &mut Budget,
    ) -> Result<Option<Table>, Exhausted> {
        let slots = slots(residual, choices);
        budget.spend(4 * slots.len())?;
        if slots.len() >= self.too_many.unwrap_or(Layout::BITS as usize) {
            return Ok(None);
        }
        let counts = kinds.counts();
        let most =
            Some(counts.iter().sum::<usize>()).filter(|picks| *picks <= FEW_PICKS).unwrap_or(slots.len());
        let patterns = match self.layouts(residual, &slots, most, budget)? {
            Some(layouts) => patterns(&layouts, &slots, &counts, budget)?,
            None => None,
        };
        if patterns.is_none() {
            self.too_many = Some(slots.len() * 2 / 3);
        }
        Ok(patterns.map(|patterns| Table { slots, patterns }))
    }

    fn layouts(
        &mut self,
        residual: &Residual,
        slots: &[Slot],
        most: usize,
        budget: &mut Budget,
    ) -> Result<Option<Rc<[Layout]>>, Exhausted> {
        let offers: Vec<_> = slots.iter().map(|slot| &residual.state.problem.offers[slot.offer]).collect();
        let mut shape = vec![most as Units];
        let mut labels = Labels::default();
        let mut devices = Labels::default();
        let mut repeats = 0;
        for (at, slot) in slots.iter().enumerate() {
            let is_repeat = at > 0 && slots[at - 1].offer == slot.offer && slots[at - 1].kinds == slot.kinds;
            repeats |= Layout::from(is_repeat) << at;
            shape.extend([devices.private(offers[at].device), Units::from(is_repeat)]);
            describe(residual, slot.offer, &mut shape, |_| true, |resource| labels.private(resource));
        }
        budget.spend(shape.len())?;
        if let Some(known) = self.known.get(&shape) {
            return Ok(known.clone());
        }
        let mut listing = Listing { offers, repeats, most, sets: 0, maximal: Vec::new() };
        let is_whole = listing.extend(&residual.state.remaining, 0, (1 << slots.len()) - 1);
        budget.spend(listing.sets * (12 + slots.len() / 2 + residual.state.problem.resources.len() / 16))?;
        Ok(self.known.entry(shape).or_insert(is_whole.then(|| listing.maximal.into())).clone())
    }
}

/// An exclusive offer is one slot for all of its kinds. A shareable one has slots for each kind.
fn slots(residual: &Residual, choices: &[Choice]) -> Vec<Slot> {
    let mut choices = choices.to_vec();
    choices.sort_by_key(|choice| choice.offer);
    let is_exclusive = |choice: &Choice| residual.state.problem.offers[choice.offer].exclusive;
    let slots = |same: &[Choice]| {
        let offer = same[0].offer;
        let kinds: Vec<_> = same.iter().map(|choice| choice.kind).collect();
        std::iter::repeat_n(kinds, same[0].most).map(move |kinds| Slot { offer, kinds })
    };
    choices.chunk_by(|a, b| a.offer == b.offer && is_exclusive(a)).flat_map(slots).collect()
}

fn members(mut layout: Layout) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let first = (layout != 0).then(|| layout.trailing_zeros() as usize)?;
        layout &= layout - 1;
        Some(first)
    })
}

struct Listing<'a> {
    offers: Vec<&'a Offer>,
    /// The slots that are the same as the one before, and so are used only after it.
    repeats: Layout,
    /// The largest set that is of use.
    most: usize,
    sets: usize,
    maximal: Vec<Layout>,
}

impl Listing<'_> {
    /// Visits `taken` and every set that adds later slots to it. False if there are too many.
    fn extend(&mut self, remaining: &Remaining, taken: Layout, candidates: Layout) -> bool {
        self.sets += 1;
        let is_deep = (!self.repeats & taken).count_ones() > MAX_SETS.ilog2();
        if self.sets > MAX_SETS || self.maximal.len() > MAX_LAYOUTS || is_deep {
            return false;
        }
        let candidates = if taken.count_ones() as usize == self.most { 0 } else { candidates };
        let fitting = members(candidates)
            .filter(|&at| remaining.affords(self.offers[at]))
            .fold(0, |set, at| set | 1 << at);
        if fitting == 0 {
            self.maximal.push(taken);
        }
        let next = fitting & (!self.repeats | taken << 1);
        members(next).filter(|&at| taken >> at == 0).all(|at| {
            let mut remaining = remaining.clone();
            remaining.pay(self.offers[at]);
            self.extend(&remaining, taken | 1 << at, fitting & !(1 << at))
        })
    }
}

/// What the layouts can give the kinds, which want no more than `wanted`.
fn patterns(
    layouts: &[Layout],
    slots: &[Slot],
    wanted: &[usize],
    budget: &mut Budget,
) -> Result<Option<Vec<Pattern>>, Exhausted> {
    let mut all = Vec::new();
    for &layout in layouts {
        let mut reached = vec![vec![0; wanted.len()]];
        for slot in members(layout).map(|at| &slots[at]) {
            budget.spend(reached.len() * (2 + 6 * (slot.kinds.len() - 1)))?;
            give(slot, &mut reached, wanted);
            if reached.len() > MAX_PATTERNS {
                return Ok(None);
            }
        }
        all.extend(reached.into_iter().map(|counts| Pattern { counts, layout }));
    }
    all.sort_unstable_by(|a, b| b.cmp(a));
    let mut best: Vec<Pattern> = Vec::new();
    for pattern in all {
        budget.spend(12 + best.len() / 2)?;
        if !best.iter().any(|other| other.counts.iter().zip(&pattern.counts).all(|(a, b)| a >= b)) {
            best.push(pattern);
        }
        if best.len() > MAX_PATTERNS {
            return Ok(None);
        }
    }
    Ok(Some(best))
}

/// Extends each of the counts by giving the slot to each kind that still wants it.
fn give(slot: &Slot, reached: &mut Vec<Vec<usize>>, wanted: &[usize]) {
    let mut others = Vec::new();
    for counts in reached.iter_mut() {
        let mut takers = slot.kinds.iter().copied().filter(|&kind| counts[kind] < wanted[kind]);
        let Some(first) = takers.next() else { continue };
        others.extend(takers.map(|kind| {
            let mut other = counts.clone();
            other[kind] += 1;
            other
        }));
        counts[first] += 1;
    }
    if !others.is_empty() {
        reached.append(&mut others);
        reached.sort_unstable();
        reached.dedup();
    }
}

impl Table {
    pub fn most<T: Ord>(&self, measure: impl Fn(&[usize]) -> T) -> Option<T> {
        self.patterns.iter().map(|pattern| measure(&pattern.counts)).max()
    }

    /// The offers that give each kind its `counts`, which are at most those of `pattern`.
    pub fn realize(
        &self,
        pattern: &Pattern,
        counts: &[usize],
        budget: &mut Budget,
    ) -> Result<Vec<(usize, OfferId)>, Exhausted> {
        let edges_to =
            |sink: usize| self.slots[sink].kinds.iter().map(move |&source| Edge::single(source, sink));
        let edges: Vec<_> = members(pattern.layout).flat_map(edges_to).collect();
        let carried = route(counts, vec![1; self.slots.len()], &edges, 0, budget)?.unwrap_or_default();
        let used = edges.iter().zip(carried).filter(|(_, carried)| *carried > 0);
        Ok(used.map(|(edge, _)| (edge.source, self.slots[edge.sink].offer)).collect())
    }
}
