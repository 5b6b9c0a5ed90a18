//! Explains why claims do not fit.

mod conflict;
mod report;
mod wording;

use super::{
    problem::{Ask, Listing, NeedId, Problem},
    search::Search,
};
use crate::{
    allocator::Filter,
    ledger::{Defect, PoolView, Use},
    model::{Consumption, Name, Quantity, named},
};

pub use report::*;

/// `problem` is known to have no solution.
pub(super) fn diagnose(problem: &Problem, search: &mut Search) -> Diagnosis {
    let report = |need: NeedId| {
        let asks = &problem.asks[problem.needs[need].asks.clone()];
        RequestReport {
            id: request_id(problem, need),
            alternatives: asks.iter().map(|a| funnel(problem, a)).collect(),
        }
    };
    let requests: Vec<_> = (0..problem.needs.len()).map(report).collect();
    let conflict = (!requests.iter().any(RequestReport::is_short)).then(|| conflict::narrow(problem, search));
    let defective = problem.inventory.defective.iter();
    let unavailable_pools = defective.map(|(pool, defect)| unavailable(problem, pool, defect)).collect();
    Diagnosis { requests, conflict, unavailable_pools }
}

fn request_id(problem: &Problem, need: NeedId) -> RequestId {
    RequestId {
        claim: problem.claim_of(need).demand.claim.clone(),
        request: problem.needs[need].request.name.clone(),
    }
}

fn funnel(problem: &Problem, ask: &Ask) -> Funnel {
    let devices = &problem.inventory.devices;
    let loss = |(filter, lost): &(Filter, Vec<usize>)| {
        let uses = uses_behind(filter, lost.iter().map(|&device| &devices[device]));
        Loss {
            filter: filter.clone(),
            devices: lost.len(),
            example: devices[lost[0]].id(),
            holders: uses.iter().map(|used| used.holder.clone()).collect(),
            placeholders: uses.iter().filter(|used| used.is_saving).map(|used| used.holder.clone()).collect(),
            own_holders: Default::default(),
        }
    };
    let mut losses: Vec<_> = ask.losses.iter().map(loss).collect();
    losses.sort_by_key(|loss| loss.filter.stage());
    Funnel {
        name: ask.screen.alternative.name.clone(),
        wanted: ask.count as u64,
        all: ask.screen.wants_all(),
        reaching: devices.len(),
        losses,
        available: ask.offers.len(),
    }
}

fn uses_behind<'a>(filter: &Filter, lost: impl Iterator<Item = &'a Listing<'a>>) -> Vec<&'a Use> {
    let mut uses: Vec<&Use> = Vec::new();
    let mut seen = Vec::new();
    for listing in lost {
        match (filter, listing.base.as_ref().map_err(|own| &**own)) {
            (Filter::InUse | Filter::CapacityUsedUp { .. }, _) => uses.extend(listing.uses),
            (_, Err(own)) if own.is_like(filter) && !seen.contains(&(&listing.slice.pool, own)) => {
                seen.push((&listing.slice.pool, own));
                let blamed =
                    listing.pool.usage.iter().filter(|(device, _)| is_behind(own, listing.pool, device));
                uses.extend(blamed.flat_map(|(_, uses)| uses));
            }
            _ => {}
        }
    }
    uses
}

/// Whether the use of this device has a part in what a pool's counters lack.
fn is_behind(filter: &Filter, pool: &PoolView, device: &Name) -> bool {
    if let Filter::CounterUsedUp { set, counter } = filter
        && pool
            .usage
            .of(device)
            .iter()
            .flat_map(Use::counters)
            .any(|drawn| (drawn.0, drawn.1) == (set, counter))
    {
        return true;
    }
    let Some(device) = pool.pool.device(device) else {
        return matches!(filter, Filter::CountersUnknown { unlisted } if unlisted.name == *device);
    };
    device.consumes.iter().any(|Consumption { counter_set, counters, .. }| match filter {
        Filter::CounterUsedUp { set, counter } => {
            set == counter_set && named(counters, counter).is_some_and(|amount| *amount > Quantity::ZERO)
        }
        Filter::Incompatible { set } => set == counter_set,
        _ => false,
    })
}

fn unavailable(problem: &Problem, view: &PoolView, defect: &Defect) -> UnavailablePool {
    let mut listed =
        view.pool.slices.iter().flat_map(|s| (0..s.devices.len()).map(move |at| (s, at))).peekable();
    let relevant = listed.peek().is_none()
        || listed.any(|(slice, at)| problem.asks.iter().any(|ask| ask.screen.is_of_class(slice, at)));
    UnavailablePool { pool: view.pool.id.clone(), defect: defect.to_string(), relevant }
}
