//! The most devices of a class that one more pod could get.

use super::ClassCensus;
use crate::{
    allocator::{Demand, MAX_RESULTS, Options, Outcome, Placement, allocate},
    ledger::{Ledger, NodeView},
    model::{Alternative, Amount, ClaimKey, ClaimSpec, ClassName, Request},
    selector::Selectors,
};

/// No larger pod is tried.
const MAX_DEVICES: usize = 256;

/// The most devices that one pod could get on a node that is neither cordoned nor down. The allocator is asked only
/// about nodes that could beat the best so far.
pub fn largest_pod(class: &ClassName, census: &ClassCensus, ledger: &Ledger, selectors: &Selectors) -> usize {
    let mut best = 0;
    let open = ledger.nodes().filter(|node| !node.unschedulable && !node.is_down());
    for node in open.take_while(|_| !census.candidates.is_empty()) {
        let view = ledger.view(node);
        let candidates = view.pools.iter().filter_map(|pool| census.candidates.get(&pool.pool.id));
        let mut most = candidates.sum::<usize>().min(MAX_DEVICES);
        let mut count = best + 1;
        while best < most {
            if fits(class, count, &view, selectors) {
                best = count
            } else {
                most = count - 1
            }
            count = (best + most).div_ceil(2);
        }
    }
    best
}

fn fits(class: &ClassName, count: usize, view: &NodeView, selectors: &Selectors) -> bool {
    let claim = |before: usize| {
        let amount = Amount::Exactly((count - before).min(MAX_RESULTS) as u64);
        let alternative =
            Alternative { name: "devices".into(), class: class.clone(), amount, ..Alternative::default() };
        let request = Request { name: alternative.name.clone(), alternatives: vec![alternative] };
        (ClaimKey::new("", before.to_string()), ClaimSpec { requests: vec![request], ..ClaimSpec::default() })
    };
    let claims: Vec<_> = (0..count).step_by(MAX_RESULTS).map(claim).collect();
    let demands: Vec<_> = claims.iter().map(|(claim, spec)| Demand { claim, spec, also_on: &[] }).collect();
    let options = Options { placement: Placement::FirstFit, binding: true, ..Options::default() };
    matches!(allocate(view, &demands, options, selectors), Outcome::Allocated(_))
}
