//! A pool's shared counters as one number, so that partitions of devices add up as whole ones do.
//!
//! Each counter is worth the same in all, whatever its unit. A device weighs the parts of them that it draws.

use crate::{
    ledger::{Balance, Ledger, PoolView},
    model::{Device, Quantity},
    selector::SelectorSet,
};

/// An amount in a sum.
pub(super) type Units = u128;

pub(super) fn units(quantity: Quantity) -> Units {
    Units::try_from(quantity.nanos()).unwrap_or(0)
}

/// What one counter is worth. Every number up to 16 divides it, so the usual parts are not rounded.
const WHOLE: Units = 720_720 << 4;

/// How many parts of [`WHOLE`] an amount is, rounded down and up.
fn parts(amount: Quantity, limit: Quantity) -> (Units, Units) {
    let limit = units(limit).max(1);
    match units(amount).min(limit).checked_mul(WHOLE) {
        Some(scaled) => (scaled / limit, scaled.div_ceil(limit)),
        None => (0, WHOLE),
    }
}

/// Shares of a device draw only once, so each may weigh nothing.
fn weight(device: &Device, balance: &Balance) -> Units {
    let sets = device.consumes.iter().filter(|_| !device.shareable);
    let each = sets.flat_map(|drawn| {
        drawn.counters.iter().filter_map(|(name, amount)| {
            let counter = balance.sets.get(&drawn.counter_set)?.counters.get(name)?;
            Some(parts(*amount, counter.limit).0)
        })
    });
    each.sum()
}

/// The least that any device weighs which passes the selectors.
pub(super) fn least_weight(matching: &SelectorSet, ledger: &Ledger) -> Units {
    let mut least = None;
    for PoolView { pool, usage, .. } in ledger.pools() {
        let balance = Balance::of(&pool, &usage);
        let weights = pool.slices.iter().flat_map(|slice| {
            let devices = slice.devices.iter().enumerate();
            let passing = devices.filter(|(index, _)| matching.passes(slice, *index) != Some(false));
            passing.map(|(_, device)| weight(device, &balance))
        });
        least = weights.chain(least).min();
        if least == Some(0) {
            break;
        }
    }
    least.unwrap_or(0)
}

/// What the pool's counters have left, or with `as_if_unused`, what they have in all.
pub(super) fn supply(pool: &PoolView, as_if_unused: bool) -> Units {
    let balance = Balance::of(&pool.pool, &pool.usage);
    let counters = balance.sets.values().flat_map(|set| set.counters.values());
    counters.map(|counter| if as_if_unused { WHOLE } else { parts(counter.left(), counter.limit).1 }).sum()
}
