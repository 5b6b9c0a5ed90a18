//! The uses of every pool's devices, and where they add up to more than the pool has.

use std::{collections::BTreeSet, sync::Arc};

use imbl::OrdMap;

use super::{Overdraft, Overdrawn, Pool, PoolUsage, Standing, Use, journal::Journal, overdraft::overdrafts};
use crate::model::{Allocation, ClaimKey, Name, PoolId};

/// The uses of each pool. A pool without any has no entry.
#[derive(Clone, Debug, Default)]
pub(super) struct Accounts {
    usage: OrdMap<PoolId, Arc<PoolUsage>>,
    unused: Arc<PoolUsage>,
    /// Overdrafts among stored allocations alone.
    pub overlaps: OrdMap<PoolId, Vec<Overdraft>>,
    pub journal: Journal,
}

impl Accounts {
    /// The uses of the pool's devices, of every standing.
    pub fn usage(&self, pool: &PoolId) -> &Arc<PoolUsage> {
        self.usage.get(pool).unwrap_or(&self.unused)
    }

    /// Adds a use for each device that the allocation occupies.
    pub fn charge(
        &mut self,
        holder: &ClaimKey,
        standing: Standing,
        is_saving: bool,
        allocation: &Allocation,
    ) {
        self.journal.note_usage(allocation);
        for result in allocation.occupying() {
            let usage = Arc::make_mut(self.usage.entry(result.pool_id()).or_default());
            usage.add(&result.device, Use { is_saving, ..Use::new(holder, standing, result) });
        }
    }

    /// Removes the uses that [`Self::charge`] added.
    pub fn refund(&mut self, holder: &ClaimKey, standing: Standing, allocation: &Allocation) {
        self.journal.note_usage(allocation);
        for result in allocation.occupying() {
            let id = result.pool_id();
            let Some(usage) = self.usage.get_mut(&id) else { continue };
            Arc::make_mut(usage).remove(&result.device, holder, standing);
            if usage.is_empty() {
                self.usage.remove(&id);
            }
        }
    }

    /// The pool's uses that are at least as certain as `standing`.
    pub fn at_least(&self, id: &PoolId, standing: Standing) -> PoolUsage {
        let mut usage = PoolUsage::clone(self.usage(id));
        usage.retain(|u| u.standing <= standing);
        usage
    }

    /// The overdraft, if any, in which these allocations would take part beside the uses that `counts` picks.
    pub fn refusal(
        &self,
        id: &PoolId,
        pool: Option<&Pool>,
        wanted: &[(&ClaimKey, &Allocation)],
        counts: impl Fn(&Use) -> bool,
    ) -> Option<Overdraft> {
        let mut usage = PoolUsage::clone(self.usage(id));
        usage.retain(counts);
        let mut drawn_anew = BTreeSet::<&Name>::new();
        for (holder, allocation) in wanted {
            for result in allocation.occupying().filter(|result| result.pool_id() == *id) {
                if usage.of(&result.device).is_empty() {
                    let device = pool.and_then(|pool| pool.device(&result.device));
                    drawn_anew
                        .extend(device.into_iter().flat_map(|d| &d.consumes).map(|drawn| &drawn.counter_set));
                }
                let own_sets = result.extra.iter().flat_map(|extra| &extra.consumed_counters);
                drawn_anew.extend(own_sets.map(|drawn| &drawn.counter_set));
                usage.add(&result.device, Use::new(holder, Standing::Held, result));
            }
        }
        overdrafts(id, pool, &usage).into_iter().find(|overdraft| {
            // A further share of a device that is in use adds nothing to the counters.
            let grew = match &overdraft.what {
                Overdrawn::Device(_) | Overdrawn::Capacity { .. } => true,
                Overdrawn::Counter { set, .. } | Overdrawn::Groups { set } => drawn_anew.contains(set),
            };
            grew && wanted.iter().any(|(holder, _)| overdraft.holders.contains(holder))
        })
    }

    /// Looks at one pool's stored allocations again. Returns the overlaps that are new.
    pub fn audit(&mut self, id: &PoolId, pool: Option<&Pool>) -> Vec<Overdraft> {
        let found = overdrafts(id, pool, &self.at_least(id, Standing::Stored));
        let known = self.overlaps.remove(id).unwrap_or_default();
        let is_known = |new: &Overdraft| {
            known.iter().any(|old| old.what == new.what && old.holders.is_superset(&new.holders))
        };
        let new = found.iter().filter(|overdraft| !is_known(overdraft)).cloned().collect();
        if !found.is_empty() {
            self.overlaps.insert(id.clone(), found);
        }
        new
    }
}
