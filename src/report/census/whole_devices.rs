//! A pool's devices as people count them: all partitions of one counter set are one.

use std::collections::BTreeMap;

use super::DeviceCount;
use crate::{
    ledger::{Balance, DeviceState, Ledger, PoolView, Use, consumed},
    model::{Device, Name, Node, NodeName, Slice, named},
    selector::Tainter,
};

/// One device, or one counter set.
pub struct WholeDevice<'a> {
    pub name: &'a Name,
    /// None for a counter set.
    pub device: Option<&'a Device>,
    /// The state of what is not taken. For a set, the best among its devices.
    pub rest: DeviceState,
    /// None if several nodes reach it.
    pub node: Option<NodeName>,
}

/// One pool, with what is drawn from its counters.
pub struct PoolSurvey<'a> {
    ledger: &'a Ledger,
    tainter: &'a Tainter<'a>,
    pub view: &'a PoolView,
    pub balance: Balance<'a>,
}

impl<'a> PoolSurvey<'a> {
    pub fn new(ledger: &'a Ledger, tainter: &'a Tainter<'a>, view: &'a PoolView) -> Self {
        Self { ledger, tainter, view, balance: Balance::of(&view.pool, &view.usage) }
    }

    /// Those that have a listed device which `is_counted`, and how many such devices a request might still get.
    pub fn whole_devices(&self, is_counted: impl Fn(&Slice, usize) -> bool) -> (Vec<WholeDevice<'a>>, usize) {
        let mut whole = Vec::new();
        let mut sets = BTreeMap::new();
        let mut candidates = 0;
        for slice in &self.view.pool.slices {
            for (_, device) in slice.devices.iter().enumerate().filter(|(index, _)| is_counted(slice, *index))
            {
                let reach = slice.reach_of(device);
                let node = reach.sole_node().cloned().map(NodeName);
                let is_tainted = self.tainter.taints(slice, device).any(|taint| taint.blocks(&[]));
                let is_offered =
                    self.has_room_for(device, node.as_ref()) && !self.ledger.is_on_down_node(reach);
                let rest = DeviceState::of(&[], is_offered, is_tainted);
                candidates += usize::from(rest == DeviceState::Free);
                for name in device.consumes.iter().map(|drawn| &drawn.counter_set) {
                    let new = || WholeDevice { name, device: None, rest, node: node.clone() };
                    let set = sets.entry(name).or_insert_with(new);
                    set.rest = set.rest.min(rest);
                    set.node.take_if(|own| Some(&*own) != node.as_ref());
                }
                if device.consumes.is_empty() {
                    whole.push(WholeDevice { name: &device.name, device: Some(device), rest, node });
                }
            }
        }
        whole.extend(sets.into_values());
        (whole, candidates)
    }

    /// Each use of the whole device, with how much of it that takes.
    pub fn uses_of(&self, whole: &WholeDevice<'a>) -> Vec<(&'a Use, DeviceCount)> {
        let PoolView { pool, usage, .. } = self.view;
        let uses = |device: &'a Device, size: DeviceCount| {
            usage.of(&device.name).iter().map(move |used| {
                let share = |share: &Vec<_>| {
                    DeviceCount::of_shares(device, |name| named(share, name).copied().unwrap_or_default())
                };
                (used, size.times(used.share.as_ref().map_or(DeviceCount::ONE, share)))
            })
        };
        if let Some(device) = whole.device {
            return uses(device, DeviceCount::ONE).collect();
        }
        let in_use = usage.iter().filter_map(|(name, _)| pool.device(name));
        let partitions = in_use.filter_map(|device| {
            let drawn = device.consumes.iter().find(|drawn| drawn.counter_set == *whole.name)?;
            Some(uses(device, DeviceCount::of_partition(pool, drawn)))
        });
        partitions.flatten().collect()
    }

    fn has_room_for(&self, device: &Device, node: Option<&NodeName>) -> bool {
        let unknown = Node { name: node.cloned().unwrap_or_default(), ..Node::default() };
        let node = self.ledger.node(&unknown.name).map_or(&unknown, |known| known);
        self.view.defect(node).is_none()
            && match self.view.usage.of(&device.name) {
                [] => self.balance.shortfall(device).is_none(),
                uses => device.shareable && part_taken(device, uses) < DeviceCount::ONE,
            }
    }
}

pub(super) fn part_taken(device: &Device, uses: &[Use]) -> DeviceCount {
    match uses.iter().any(|used| used.share.is_none()) {
        true => DeviceCount::ONE,
        false => DeviceCount::of_shares(device, |name| consumed(uses, name)),
    }
}
