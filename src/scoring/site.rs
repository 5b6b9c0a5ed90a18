//! One node, with the pods on it.

use std::{cell::OnceCell, sync::Arc};

use super::{signature::Marks, topology::Debit};
use crate::{ledger::NodeView, model::*, selector::Selectors};

/// Orders the changes to a fleet. No two states of any of its nodes have the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

impl Stamp {
    pub(super) fn advance(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// A pod on a node.
#[derive(Clone, Debug)]
pub(super) struct Seat {
    pub workload: Arc<Workload>,
    /// What we placed, and the node's topology object does not show yet.
    pub debit: Debit,
}

/// The parts arrive through separate watches, so any may be missing.
#[derive(Debug, Default)]
pub(super) struct Site {
    /// The node's position in each table of cached verdicts.
    pub slot: usize,
    pub changed: Stamp,
    /// The last change that could make a pod fit.
    pub eased: Stamp,
    pub host: Option<Host>,
    pub topology: Option<Box<Result<Layout, Fault>>>,
    view: Option<NodeView>,
    marks: OnceCell<Marks>,
    seats: Vec<Seat>,
    requested: Resources,
    /// How many of the pods have anti-affinity.
    repelling: usize,
}

impl Site {
    pub fn new(slot: usize) -> Self {
        Self { slot, ..Self::default() }
    }

    pub fn is_vacant(&self) -> bool {
        self.host.is_none() && self.topology.is_none() && self.view.is_none() && self.seats.is_empty()
    }

    pub fn view(&self) -> Option<&NodeView> {
        self.view.as_ref()
    }

    pub fn set_view(&mut self, view: Option<NodeView>) -> Option<NodeView> {
        self.marks.take();
        std::mem::replace(&mut self.view, view)
    }

    pub fn marks(&self, view: &NodeView, selectors: &Selectors) -> &Marks {
        self.marks.get_or_init(|| Marks::of(view, selectors))
    }

    pub fn workloads(&self) -> impl ExactSizeIterator<Item = &Workload> {
        self.seats.iter().map(|seat| &*seat.workload)
    }

    pub fn has_repelling_pods(&self) -> bool {
        self.repelling > 0
    }

    pub fn allocatable(&self, resource: &str) -> u64 {
        self.host.as_ref().map_or(0, |host| host.allocatable.get(resource))
    }

    pub fn requested(&self, resource: &str) -> u64 {
        self.requested.get(resource)
    }

    pub fn free(&self, resource: &str) -> u64 {
        self.allocatable(resource).saturating_sub(self.requested(resource))
    }

    pub fn seat(&mut self, seat: Seat) {
        self.requested.add(&seat.workload.footprint.requests);
        self.repelling += usize::from(!seat.workload.repelled.is_empty());
        self.seats.push(seat);
    }

    pub fn unseat(&mut self, pod: &PodKey) -> Option<Seat> {
        let seat = self.seats.remove(self.seats.iter().position(|seat| seat.workload.key == *pod)?);
        self.repelling -= usize::from(!seat.workload.repelled.is_empty());
        // Sums saturate, so they cannot be undone by subtracting.
        self.requested = Resources::default();
        self.seats.iter().for_each(|seat| self.requested.add(&seat.workload.footprint.requests));
        Some(seat)
    }

    /// The topology, less what we placed since it was published.
    pub fn layout(&self) -> Option<Result<Layout, &Fault>> {
        let published = self.topology.as_deref()?.as_ref();
        Some(published.cloned().map(|mut layout| {
            self.seats.iter().for_each(|seat| seat.debit.charge(&mut layout.zones));
            layout
        }))
    }

    /// An object has caught up with a pod if it is newer than the pod's start, or if what it shows as
    /// available has fallen by the pod's amount.
    pub fn set_topology(&mut self, new: Option<Result<Layout, Fault>>) {
        let total = |topology: Option<&Result<Layout, Fault>>| {
            let mut sum = Resources::default();
            topology?.as_ref().ok()?.zones.iter().for_each(|zone| sum.add(&zone.available));
            Some(sum)
        };
        if let (Some(mut fall), Some(now)) = (total(self.topology.as_deref()), total(new.as_ref())) {
            fall.subtract(&now);
            for seat in &mut self.seats {
                let owed = seat.debit.total();
                let shown = owed.nonzero().any(|(name, amount)| fall.get(name) >= amount);
                if shown || seat.workload.phase != Phase::Pending {
                    fall.subtract(&owed);
                    seat.debit = Debit::default();
                }
            }
        }
        self.topology = new.map(Box::new);
    }
}
