//! The census, cut down to a bounded number of selectors, asks and shapes of pod that refer to each other by position.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use super::census::{Ask, Census, Match, Part, Tally, devices};
use crate::{
    ledger::Ledger,
    model::{Name, Quantity, Slice, sums},
    selector::{Selector, Selectors},
};

/// Bit `i` stands for the matcher at position `i`.
pub(super) type Matches = u32;

pub(super) const MAX_ATTRIBUTES: usize = 2;
const CHIEF_SHAPES: usize = 32;
const MAX_ASKS: usize = 512;
/// What selectors as people write them cost on one device, at most.
const MAX_SELECTOR_COST: u64 = 12_000;

pub(super) struct Matcher {
    selectors: Vec<Arc<Selector>>,
    /// One that has proved too dear matches nothing from then on.
    is_dear: AtomicBool,
    /// The device plugin's resource that it stands for. It then matches no device of a slice.
    resource: Option<Name>,
}

impl Matcher {
    fn new(matching: &Match, ledger: &Ledger, selectors: &Selectors) -> Option<Self> {
        let (selectors, resource) = match matching {
            Match::Class { class, selectors: own } => {
                let class = ledger.classes().get(class).filter(|class| class.fault.is_none())?;
                let compiled = class.selectors.iter().chain(own).map(|text| selectors.compile(text).ok());
                (compiled.collect::<Option<_>>()?, None)
            }
            Match::Plugin(resource) => {
                ledger.nodes().find(|node| node.plugin_resources.contains(resource))?;
                (Vec::new(), Some(resource.clone()))
            }
        };
        Some(Self { selectors, is_dear: AtomicBool::new(false), resource })
    }

    pub fn passes(&self, slice: &Slice, index: usize) -> bool {
        if self.resource.is_some() || self.is_dear.load(Ordering::Relaxed) {
            return false;
        }
        let mut bill = 0;
        let passes = self
            .selectors
            .iter()
            .all(|selector| selector.matches_billed(slice, index, &mut bill) == Ok(true));
        self.is_dear.fetch_or(bill > MAX_SELECTOR_COST, Ordering::Relaxed);
        passes
    }
}

pub(super) struct WeightedAsk {
    pub matcher: usize,
    pub capacity: Vec<(Name, Quantity)>,
    /// How many devices pods ask for in this way.
    pub devices: f64,
}

pub(super) struct ShapePart {
    pub ask: usize,
    /// The position of that ask in [`Shapes::counted`].
    pub counted: usize,
    pub count: u32,
    /// The position of the attribute in which it must be like the shape's other such parts.
    pub alike_in: Option<usize>,
}

/// Pods that ask for the same.
pub(super) struct Shape {
    pub parts: Vec<ShapePart>,
    pub tally: Tally,
}

impl Shape {
    pub fn devices(&self) -> f64 {
        self.parts.iter().map(|part| f64::from(part.count)).sum()
    }

    /// The CPU and memory of one pod.
    pub fn mean_requests(&self) -> [f64; 2] {
        self.tally.requested.map(|sum| sum / self.tally.pods)
    }
}

#[derive(Default)]
pub(super) struct Shapes {
    pub matchers: Vec<Matcher>,
    pub asks: Vec<WeightedAsk>,
    pub attributes: Vec<Name>,
    /// Those that matter most come first. Room is counted for the first `tracked`.
    pub all: Vec<Shape>,
    pub tracked: usize,
    /// The asks of the tracked shapes.
    pub counted: Vec<usize>,
}

/// For which shapes room is counted.
#[derive(Clone, Copy)]
pub enum Tracking {
    /// Those that matter most.
    Chief,
    /// Every shape. That is too slow to place pods by, and is for reports.
    All,
}

/// The leftovers of cards say all there is to say of room for a share of any one device.
fn is_plain_share(parts: &[Part]) -> bool {
    let is_any =
        |matching: &Match| matches!(matching, Match::Class { selectors, .. } if selectors.is_empty());
    matches!(parts, [Part { count: 1, ask, .. }] if !ask.capacity.is_empty() && is_any(&ask.matching))
}

/// The heaviest first, and at most so many.
fn heaviest<K: Ord>(weights: impl Iterator<Item = (K, f64)>, most: usize) -> Vec<(K, f64)> {
    let mut sums = Vec::from_iter(sums(weights));
    sums.sort_by(|a, b| b.1.total_cmp(&a.1));
    sums.truncate(most);
    sums
}

fn positions<K: Ord + Copy, V>(list: &[(K, V)]) -> BTreeMap<K, usize> {
    list.iter().enumerate().map(|(position, (key, _))| (*key, position)).collect()
}

impl Shapes {
    const MAX_SHAPES: usize = 1024;

    pub fn new(
        census: &Census,
        max_matchers: usize,
        tracking: Tracking,
        ledger: &Ledger,
        selectors: &Selectors,
    ) -> Self {
        let parts = || {
            census.iter().flat_map(|((parts, _), tally)| {
                parts.iter().map(|part| (part, tally.pods * f64::from(part.count)))
            })
        };
        let matches = heaviest(
            parts().map(|(part, weight)| (&part.ask.matching, weight)),
            max_matchers.min(Matches::BITS as usize),
        );
        let matchers: Vec<_> = matches
            .into_iter()
            .filter_map(|(matching, _)| Some((matching, Matcher::new(matching, ledger, selectors)?)))
            .collect();
        let matcher_of = positions(&matchers);
        let known = parts().filter(|(part, _)| matcher_of.contains_key(&part.ask.matching));
        let asks = heaviest(known.map(|(part, weight)| (&part.ask, weight)), MAX_ASKS);
        let attributes = heaviest(
            parts().filter_map(|(part, weight)| Some((part.alike_in.as_ref()?, weight))),
            MAX_ATTRIBUTES,
        );
        let weighted = |(ask, devices): &(&Ask, f64)| WeightedAsk {
            matcher: matcher_of[&ask.matching],
            capacity: ask.capacity.clone(),
            devices: *devices,
        };
        let mut shapes = Self {
            asks: asks.iter().map(weighted).collect(),
            attributes: attributes.into_iter().map(|(name, _)| name.clone()).collect(),
            matchers: matchers.into_iter().map(|(_, matcher)| matcher).collect(),
            ..Self::default()
        };
        shapes.add_shapes(census, &positions(&asks), tracking);
        shapes
    }

    fn add_shapes(&mut self, census: &Census, ask_of: &BTreeMap<&Ask, usize>, tracking: Tracking) {
        // Pods of one device find room most easily, so their CPU and memory need not tell them apart.
        let mut merged = BTreeMap::<_, Tally>::new();
        for ((parts, magnitudes), tally) in
            census.iter().filter(|((parts, _), _)| parts.iter().all(|part| ask_of.contains_key(&part.ask)))
        {
            merged.entry((parts, (devices(parts) > 1.0).then_some(magnitudes))).or_default().add(tally, 1.0);
        }
        let importance = merged.iter().map(|(key, tally)| (key, tally.pods * devices(key.0).powi(2)));
        let mut keys: Vec<_> =
            heaviest(importance, Self::MAX_SHAPES).into_iter().map(|(key, _)| key).collect();
        keys.sort_by_key(|key| is_plain_share(key.0));
        self.tracked = match tracking {
            Tracking::All => keys.len(),
            Tracking::Chief => keys.iter().take(CHIEF_SHAPES).filter(|key| !is_plain_share(key.0)).count(),
        };
        for key in keys {
            let is_tracked = self.all.len() < self.tracked;
            let parts = key.0.iter().map(|part| self.part(part, ask_of[&part.ask], is_tracked)).collect();
            self.all.push(Shape { parts, tally: merged[key].clone() });
        }
    }

    fn part(&mut self, part: &Part, ask: usize, is_tracked: bool) -> ShapePart {
        let counted = self.counted.iter().position(|other| *other == ask).unwrap_or(self.counted.len());
        if is_tracked && counted == self.counted.len() {
            self.counted.push(ask);
        }
        let alike_in = self.attributes.iter().position(|name| part.alike_in.as_ref() == Some(name));
        ShapePart { ask, counted, count: part.count, alike_in }
    }

    /// The device plugin's resource that the ask is for, if it is for one.
    pub fn resource_of(&self, ask: usize) -> Option<&Name> {
        self.matchers[self.asks[ask].matcher].resource.as_ref()
    }

    pub fn tracked(&self) -> &[Shape] {
        &self.all[..self.tracked]
    }

    pub fn matches(&self, slice: &Slice, index: usize) -> Matches {
        let passing = self.matchers.iter().enumerate().filter(|(_, matcher)| matcher.passes(slice, index));
        passing.map(|(position, _)| 1 << position).sum()
    }
}
