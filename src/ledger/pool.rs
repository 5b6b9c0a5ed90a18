//! A pool: the slices of one driver and pool name, at their highest generation.
//!
//! A pool never changes. It is built anew when a slice does, so comparing pointers tells whether it is still current.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::model::{
    CounterSet, Device, Fault, Name, Node, NodeName, PoolId, Reach, SERVE_TAINT, Slice, named,
};

/// The slices of a pool, with an index of their devices and what is wrong with them.
#[derive(Debug)]
pub struct Pool {
    pub id: PoolId,
    /// In name order, which is the order of preference.
    pub slices: Vec<Arc<Slice>>,
    /// Slice and position of each device, in order of device name.
    by_name: Vec<(u32, u32)>,
    /// What is wrong from every node's point of view.
    defect: Option<Defect>,
    repeats_a_name: bool,
    /// For devices in use that it no longer lists: the counter sets that each is known not to draw on.
    spared_by_lost: BTreeMap<Name, BTreeSet<Name>>,
}

/// Why a pool supplies nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Defect {
    #[error("is incomplete: {present} of its {expected} slices are published")]
    Incomplete { present: usize, expected: i64 },
    #[error("is invalid: slice {slice} cannot be read: {fault}")]
    Unreadable { slice: Name, fault: Box<Fault> },
    #[error("is invalid: it lists device {0} twice")]
    RepeatedDevice(Name),
    #[error("is invalid: it declares counter set {0} twice")]
    RepeatedCounterSet(Name),
    #[error("is invalid: device {device} draws on {counter}, which it does not declare")]
    UnknownCounter { device: Name, counter: String },
    #[error(
        "is not safe to use without the guard: it also reaches node {0}, \
         which is outside --node-selector or lacks the taint {SERVE_TAINT}"
    )]
    Shared(NodeName),
    #[error("is not safe to use: an allocation from it has the field {0}, which claimant cannot account for")]
    UnknownField(Name),
}

impl Pool {
    /// Builds the pool from its slices of every generation.
    pub fn new<'a>(id: PoolId, slices: impl Iterator<Item = &'a Arc<Slice>> + Clone) -> Self {
        let newest = slices.clone().map(|slice| slice.generation).max();
        let mut slices: Vec<_> = slices.filter(|s| Some(s.generation) == newest).cloned().collect();
        slices.sort_by(|a, b| a.name.cmp(&b.name));
        let places = |(s, slice): (u32, &Arc<Slice>)| (0..slice.devices.len() as u32).map(move |d| (s, d));
        let mut by_name: Vec<_> = (0..).zip(&slices).flat_map(places).collect();
        let name = |&(s, d): &(u32, u32)| &slices[s as usize].devices[d as usize].name;
        by_name.sort_by_key(name);
        let repeats_a_name = by_name.windows(2).any(|pair| name(&pair[0]) == name(&pair[1]));
        let mut pool =
            Self { id, slices, by_name, defect: None, repeats_a_name, spared_by_lost: BTreeMap::new() };
        pool.defect = pool.incomplete().or_else(|| pool.unreadable()).or_else(|| pool.bad_counters());
        pool
    }

    /// Learns from the pool's earlier forms about the devices in use that it has lost. A counter set that
    /// is new since then may be an old one under another name, and so is not spared.
    pub(super) fn remember_lost<'a>(&mut self, in_use: impl Iterator<Item = &'a Name>, earlier: &[&Self]) {
        let spared = |name: &Name, pool: &Self| match pool.device(name) {
            Some(device) if pool.is_sound() => {
                let is_spared = |set: &&Name| device.consumes.iter().all(|drawn| drawn.counter_set != **set);
                Some(pool.counter_sets().map(|set| &set.name).filter(is_spared).cloned().collect())
            }
            _ => pool.spared_by_lost.get(name).cloned(),
        };
        let lost = in_use.filter(|name| self.device(name).is_none());
        self.spared_by_lost = lost
            .filter_map(|name| Some((name.clone(), earlier.iter().find_map(|pool| spared(name, pool))?)))
            .collect();
    }

    /// Whether a device that the pool no longer lists may be drawing on this counter set.
    pub(super) fn may_be_drawn_on(&self, set: &Name, lost: &Name) -> bool {
        self.spared_by_lost.get(lost).is_none_or(|spared| !spared.contains(set))
    }

    /// Every device with its slice, in order of preference.
    pub fn devices(&self) -> impl Iterator<Item = (&Slice, &Device)> {
        self.slices.iter().flat_map(|slice| slice.devices.iter().map(move |device| (&**slice, device)))
    }

    /// The device of this name.
    pub fn device(&self, name: &str) -> Option<&Device> {
        self.listing(name).map(|(_, device)| device)
    }

    /// The device with its slice.
    pub fn listing(&self, name: &str) -> Option<(&Slice, &Device)> {
        let at =
            |&(s, d): &(u32, u32)| (&*self.slices[s as usize], &self.slices[s as usize].devices[d as usize]);
        let first = self.by_name.partition_point(|place| at(place).1.name.as_str() < name);
        self.by_name.get(first).map(at).filter(|(_, device)| device.name == name)
    }

    /// The counter sets of all slices.
    pub fn counter_sets(&self) -> impl Iterator<Item = &CounterSet> {
        self.slices.iter().flat_map(|slice| &slice.counter_sets)
    }

    /// Whether any slice reaches the node.
    pub fn is_visible_from(&self, node: &Node) -> bool {
        self.slices.iter().any(|slice| slice.is_visible_from(node))
    }

    /// Whether what one node takes from the pool can matter to another.
    pub fn spans_nodes(&self) -> bool {
        let mut reaches = self.slices.iter().map(|slice| &slice.reach);
        reaches
            .next()
            .is_some_and(|first| !matches!(first, Reach::Node(_)) || reaches.any(|reach| reach != first))
    }

    /// Whether the pool is complete and valid, as far as that holds for every node alike.
    pub fn is_sound(&self) -> bool {
        self.defect.is_none()
    }

    /// Whether as many slices are published as they say.
    pub(super) fn is_complete(&self) -> bool {
        !self.slices.is_empty() && !matches!(self.defect, Some(Defect::Incomplete { .. }))
    }

    /// Whether some slice could not be decoded.
    pub(super) fn has_unreadable_slice(&self) -> bool {
        self.slices.iter().any(|slice| slice.fault.is_some())
    }

    /// What is wrong with the slices, as this node sees them.
    pub(super) fn defect(&self, node: &Node) -> Option<Defect> {
        if self.defect.is_some() || !self.repeats_a_name {
            return self.defect.clone();
        }
        let mut seen = BTreeSet::new();
        let visible = self.slices.iter().filter(|slice| slice.is_visible_from(node));
        let repeated = visible.flat_map(|slice| &slice.devices).find(|device| !seen.insert(&device.name));
        repeated.map(|device| Defect::RepeatedDevice(device.name.clone()))
    }

    fn incomplete(&self) -> Option<Defect> {
        let present = self.slices.len();
        let expected = self.slices.iter().map(|slice| slice.slice_count).find(|n| *n != present as i64)?;
        Some(Defect::Incomplete { present, expected })
    }

    fn unreadable(&self) -> Option<Defect> {
        let defect =
            |s: &Arc<Slice>| Some(Defect::Unreadable { slice: s.name.clone(), fault: s.fault.clone()? });
        self.slices.iter().find_map(defect)
    }

    fn bad_counters(&self) -> Option<Defect> {
        let mut sets = BTreeMap::new();
        if let Some(set) = self.counter_sets().find(|set| sets.insert(&set.name, &set.counters).is_some()) {
            return Some(Defect::RepeatedCounterSet(set.name.clone()));
        }
        self.devices().find_map(|(_, device)| {
            let counter = device.consumes.iter().find_map(|drawn| {
                let set = &drawn.counter_set;
                let Some(declared) = sets.get(set) else { return Some(format!("counter set {set}")) };
                let (name, _) = drawn.counters.iter().find(|(name, _)| named(declared, name).is_none())?;
                Some(format!("counter {set}/{name}"))
            })?;
            Some(Defect::UnknownCounter { device: device.name.clone(), counter })
        })
    }
}
