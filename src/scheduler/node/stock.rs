//! What a node has left of its devices, as the `LeastFragmentation` strategy counts it.

use std::sync::Arc;

use crate::{
    claims::{Grant, Needs},
    fragmentation::{Layout, Mix, Stock},
    ledger::NodeView,
    selector::Selectors,
};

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
        let spec = needs.spec_of(&grant.claim);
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
