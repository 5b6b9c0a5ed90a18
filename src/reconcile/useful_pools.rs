//! The pools in which a freed device could help a waiting pod.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    claims::Needs,
    ledger::NodeView,
    model::{ClaimSpec, PoolId, Slice},
    selector::{SelectorSet, Selectors},
};

/// The node's pools that have a device of a class that the pod asks for. None stands for any pool.
pub(super) fn useful_pools(
    needs: &Needs,
    view: &NodeView,
    selectors: &Selectors,
) -> Option<BTreeSet<PoolId>> {
    if view.pools.len() < 2 || !needs.pod.containers.is_empty() {
        return None;
    }
    let specs = needs.specs();
    let names: BTreeSet<_> = specs.flat_map(ClaimSpec::alternatives).map(|request| &request.class).collect();
    let classes: Vec<_> =
        names.into_iter().map(|name| SelectorSet::new(view.classes.get(name), &[], selectors)).collect();
    let offers_any = |slice: &Arc<Slice>| {
        (0..slice.devices.len())
            .any(|index| classes.iter().any(|class| class.passes(slice, index) != Some(false)))
    };
    let pools = view.pools.iter().map(|view| &view.pool).filter(|pool| pool.slices.iter().any(offers_any));
    Some(pools.map(|pool| pool.id.clone()).collect())
}
