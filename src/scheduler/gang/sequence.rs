//! Puts a group's pods on nodes one after the other, so that each passes its cluster-wide filters when it comes.
//!
//! Under a topology spread or an affinity, a placement is valid only if it has such an order. This is a depth-first search
//! over the loads of the nodes. It visits each state once, and takes nodes that nothing tells apart as one. It goes round
//! the nodes, which keeps a spread even and so mostly needs no step back.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::{
    group_filters::{GroupFilters, Slot},
    kinds::KindId,
    node_load::Load,
    search::Steps,
};
use crate::{
    allocator::Exhausted,
    model::Name,
    scheduler::{NodeInfo, Refusal, digest},
};

/// What it costs to check one pod against its cluster-wide filters, or to show one pod to those of one kind.
pub(super) const FILTER_STEPS: Steps = 10;
/// How far the search for the order of a given placement goes back, in pods times kinds that are placed anew.
const MAX_REPLAYED: usize = 1 << 18;

/// Takes steps from a budget.
pub(crate) type Spend<'a> = &'a dyn Fn(Steps) -> Result<(), Exhausted>;
/// Whether the slot at a position takes a load.
type Takes<'a> = &'a dyn Fn(usize, &Load) -> Result<bool, Exhausted>;

/// One kind in one slot.
struct Offer {
    slot: usize,
    kind: KindId,
    most: u32,
}

/// The pods that are placed so far, in their order.
pub(super) struct Sequence<'s, 'a> {
    start: &'s GroupFilters<'a>,
    slots: &'s [Slot<'s>],
    spend: Spend<'s>,
    /// By slot. Equal for those that can change places.
    likenesses: Vec<u64>,
    offers: Vec<Offer>,
    /// With the pods so far.
    filters: GroupFilters<'a>,
    /// Positions in `offers`.
    taken: Vec<usize>,
    /// By slot.
    loads: Vec<BTreeMap<KindId, u32>>,
    /// By kind.
    remaining: Vec<u32>,
    /// The sum of the digests of the loads, each with the likeness of its slot.
    state: u64,
    visited: HashSet<u64>,
}

impl<'s, 'a> Sequence<'s, 'a> {
    /// `likenesses` are equal for slots that take the same loads.
    pub fn new(
        start: &'s GroupFilters<'a>,
        slots: &'s [Slot<'s>],
        likenesses: impl Iterator<Item = u64>,
        spend: Spend<'s>,
    ) -> Result<Self, Exhausted> {
        spend(FILTER_STEPS * (slots.len() * start.by_kind.len()) as Steps)?;
        let offers = slots.iter().enumerate().flat_map(|(slot, Slot { most, .. })| {
            most.iter().map(move |&(kind, most)| Offer { slot, kind, most })
        });
        Ok(Self {
            start,
            slots,
            spend,
            likenesses: likenesses.zip(likenesses_to_filters(start, slots)).map(digest).collect(),
            offers: offers.collect(),
            filters: start.clone(),
            taken: Vec::new(),
            loads: vec![BTreeMap::new(); slots.len()],
            remaining: start.counts(),
            state: 0,
            visited: HashSet::new(),
        })
    }

    /// Each pod so far, by its slot and kind.
    pub fn steps(&self) -> impl Iterator<Item = (usize, KindId)> {
        self.taken.iter().map(|offer| (self.offers[*offer].slot, self.offers[*offer].kind))
    }

    /// What the slot has so far.
    pub fn load(&self, slot: usize) -> Vec<(KindId, u32)> {
        self.loads[slot].iter().map(|(kind, count)| (*kind, *count)).collect()
    }

    /// Adds pods while one leads to a new state. Returns whether all are placed.
    pub fn extend(&mut self, takes: Takes) -> Result<bool, Exhausted> {
        while self.taken.len() < self.start.kind_of.len() {
            if !self.add_one(takes)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn add_one(&mut self, takes: Takes) -> Result<bool, Exhausted> {
        let first = self.taken.last().map_or(0, |last| last + 1);
        for offer in (first..self.offers.len()).chain(0..first) {
            let Offer { slot, kind, most } = self.offers[offer];
            let count = self.loads[slot].get(&kind).copied().unwrap_or(0);
            let is_open = count < most && self.remaining[kind] > 0;
            (self.spend)(if is_open { FILTER_STEPS } else { 1 })?;
            if !is_open || self.filters.check(kind, self.slots[slot].info).is_err() {
                continue;
            }
            self.set(slot, kind, count + 1);
            if self.visited.insert(self.state) && takes(slot, &self.load(slot))? {
                (self.spend)(FILTER_STEPS * (1 + self.remaining.len() as Steps))?;
                self.filters.add(kind, &self.slots[slot].info.node);
                self.taken.push(offer);
                return Ok(true);
            }
            self.set(slot, kind, count);
        }
        Ok(false)
    }

    /// Takes back the last pod. False if there is none.
    pub fn retreat(&mut self) -> Result<bool, Exhausted> {
        let Some(Offer { slot, kind, .. }) = self.taken.pop().map(|last| &self.offers[last]) else {
            return Ok(false);
        };
        self.set(*slot, *kind, self.loads[*slot][kind] - 1);
        // A copy of the filters for each step would take pods times kinds of memory.
        (self.spend)(FILTER_STEPS * ((1 + self.taken.len()) * self.remaining.len()) as Steps)?;
        let mut filters = self.start.clone();
        self.steps().for_each(|(slot, kind)| filters.add(kind, &self.slots[slot].info.node));
        self.filters = filters;
        Ok(true)
    }

    fn set(&mut self, slot: usize, kind: KindId, count: u32) {
        let load = &mut self.loads[slot];
        self.state = self.state.wrapping_sub(digest((self.likenesses[slot], &*load)));
        let before = if count == 0 { load.remove(&kind) } else { load.insert(kind, count) };
        self.state = self.state.wrapping_add(digest((self.likenesses[slot], &*load)));
        self.remaining[kind] = self.remaining[kind] + before.unwrap_or(0) - count;
    }

    /// A slot that could take another pod, with why the filters refuse that.
    fn refused(&self) -> Option<(usize, Refusal)> {
        let is_open = |offer: &&Offer| self.loads[offer.slot].get(&offer.kind) != Some(&offer.most);
        let mut open = self.offers.iter().filter(is_open);
        open.find_map(|it| Some((it.slot, self.filters.check(it.kind, self.slots[it.slot].info).err()?)))
    }
}

/// By slot. Equal for nodes that no kind's filters tell apart.
fn likenesses_to_filters(filters: &GroupFilters, slots: &[Slot]) -> Vec<u64> {
    let mut nodes_by_label = HashMap::<_, u32>::new();
    if filters.by_kind.iter().any(|(pod, filters)| filters.has_terms(pod)) {
        let labels = slots.iter().flat_map(|slot| slot.info.node.labels.iter());
        labels.for_each(|label| *nodes_by_label.entry(label).or_default() += 1);
    }
    let likeness = |Slot { info, .. }: &Slot| {
        let is_alone = |key: &Name| {
            info.node.labels.get(key).is_none_or(|it| nodes_by_label.get(&(key, it)) == Some(&1))
        };
        let kinds = filters.by_kind.iter();
        digest(Vec::from_iter(kinds.map(|(pod, filters)| filters.likeness(pod, &info.node, &is_alone))))
    };
    slots.iter().map(likeness).collect()
}

/// Why pods whose nodes are given have no valid order.
pub(crate) enum NoOrder<'a> {
    /// In every order, some pod is refused. In the first that was tried, it was on this node.
    Refused(&'a NodeInfo, Refusal),
    Undecided,
}

impl From<Exhausted> for NoOrder<'_> {
    fn from(_: Exhausted) -> Self {
        Self::Undecided
    }
}

impl GroupFilters<'_> {
    /// The pods in an order in which each passes on its node. `nodes` has one for each pod. Unless the search
    /// `is_thorough`, it tries a single order.
    pub fn order<'n>(
        &self,
        nodes: &[&'n NodeInfo],
        is_thorough: bool,
        spend: Spend,
    ) -> Result<Vec<usize>, NoOrder<'n>> {
        let mut by_node = BTreeMap::<_, (_, BTreeMap<_, Vec<_>>)>::new();
        for (pod, info) in nodes.iter().enumerate().rev() {
            let (_, by_kind) = by_node.entry(&info.node.name).or_insert((*info, BTreeMap::new()));
            by_kind.entry(self.kind_of[pod]).or_default().push(pod);
        }
        let (infos, mut waiting): (Vec<_>, Vec<_>) = by_node.into_values().unzip();
        let slot = |(info, by_kind): (&&'n NodeInfo, &BTreeMap<KindId, Vec<usize>>)| Slot {
            info,
            most: by_kind.iter().map(|(kind, pods)| (*kind, pods.len() as u32)).collect(),
        };
        let slots: Vec<_> = infos.iter().zip(&waiting).map(slot).collect();
        let mut sequence = Sequence::new(self, &slots, slots.iter().map(|slot| digest(&slot.most)), spend)?;
        let mut retreats =
            if is_thorough { MAX_REPLAYED / (nodes.len() * self.by_kind.len()).max(1) } else { 0 };
        let mut first_refusal = None;
        while !sequence.extend(&|_, _| Ok(true))? {
            let is_first = first_refusal.is_none();
            first_refusal = first_refusal.or_else(|| sequence.refused());
            if (is_first && self.fails_in_every_order(&slots)) || !sequence.retreat()? {
                let (slot, refusal) = first_refusal.ok_or(NoOrder::Undecided)?;
                return Err(NoOrder::Refused(infos[slot], refusal));
            }
            retreats = retreats.checked_sub(1).ok_or(NoOrder::Undecided)?;
        }
        Ok(sequence.steps().filter_map(|(slot, kind)| waiting[slot].get_mut(&kind)?.pop()).collect())
    }

    /// Whether that follows from the failure of one order. It does unless a pod can be refused for coming too late: under
    /// a spread, or as one that may be the first of its set.
    fn fails_in_every_order(&self, slots: &[Slot]) -> bool {
        let has_choice =
            self.by_kind.len() > 1 && self.by_kind.iter().any(|(_, filters)| filters.is_first_of_its_set());
        (!has_choice && self.spreads().is_empty()) || self.spread_deficit(slots.to_vec()).is_some()
    }
}
