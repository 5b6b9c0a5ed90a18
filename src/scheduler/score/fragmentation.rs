//! The `LeastFragmentation` score: how much more a node will waste once the pod is on it.

use std::sync::{Arc, OnceLock};

use crate::{
    claims::{Grant, Needs},
    fragmentation::{Layout, Mix, Prices, Stock, Waste},
    ledger::NodeView,
    scheduler::rounded,
    selector::Selectors,
};

/// The added waste, in cards, that gives a score of 25. None gives 50.
const HALF_WAY: f64 = 0.25;
/// What a node counts for being full. It decides only where nothing else does, as among nodes without devices.
const FULLNESS: f64 = 0.001;

/// A mix, with its prices once some node is scored by it.
pub(crate) struct Valuation {
    pub mix: Arc<Mix>,
    pub prices: OnceLock<Prices>,
}

/// What a node has left, as one mix sees it.
#[derive(Clone, Debug, Default)]
pub(crate) struct NodeStock {
    pub stock: Arc<Stock>,
    /// Equal for nodes whose devices are the same to the mix.
    pub digest: u64,
}

impl NodeStock {
    pub fn of(layout: &Layout) -> Self {
        Self { stock: Arc::new(layout.stock()), digest: layout.digest() }
    }
}

/// The node's stock once the pod has these devices.
pub(crate) fn stock_after(
    mix: &Mix,
    view: &NodeView,
    needs: &Needs,
    grants: &[Grant],
    selectors: &Selectors,
) -> Stock {
    let mut layout = Layout::new(mix, view, selectors);
    let card_of = layout.index();
    for grant in grants.iter().filter(|grant| grant.fresh) {
        let spec =
            needs.entries.iter().find(|need| need.key == grant.claim).and_then(|need| need.spec()?.ok());
        for result in grant.allocation.occupying() {
            let id = result.pool_id();
            let Some(device) = view.pool(&id).and_then(|pool| pool.pool.device(&result.device)) else {
                continue;
            };
            let request = spec
                .and_then(|spec| spec.alternatives().find(|alternative| alternative.name == result.request));
            card_of(&id, device)
                .into_iter()
                .for_each(|card| layout.take(card, device, request.map_or(&[], |request| &request.capacity)));
        }
    }
    layout.stock()
}

/// From 0 to 100. `fullness` is the `MostAllocated` score.
pub(crate) fn score(added: Waste, fullness: f64) -> f64 {
    let waste = added.total() - FULLNESS * fullness / 100.0;
    rounded(50.0 - 50.0 * waste / (waste.abs() + HALF_WAY))
}
