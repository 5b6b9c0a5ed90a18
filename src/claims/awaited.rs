//! Keeps devices for the [claims that a scheduler has yet to make](AwaitedClaim).
//!
//! They are chosen anew whenever the node is looked at. Devices that were set aside once would soon be wrong, since the
//! scheduler may give them to the pod's neighbour.

use std::borrow::Cow;

use super::extended::requests;
use crate::{
    allocator::{Budget, Demand, Options, Outcome, Placement, allocate},
    ledger::{AwaitedClaim, NodeView, Standing},
    model::Pod,
    selector::Selectors,
};

/// The view with the devices earmarked that the awaited claims would get now. Those of `own` pods are left out.
pub fn with_awaited_claims<'a>(
    view: &'a NodeView,
    is_own: impl Fn(&Pod) -> bool,
    selectors: &Selectors,
) -> Cow<'a, NodeView> {
    if view.awaited.is_empty() {
        return Cow::Borrowed(view);
    }
    let others = || view.awaited.iter().filter(|awaited| !is_own(&awaited.pod));
    let mut after = NodeView { awaited: Vec::new(), ..view.clone() };
    // The choice of a node earmarks under the first name, and the attempt under the second.
    let marks = ["", &*view.node.name];
    let outdated: Vec<_> =
        others().flat_map(|awaited| marks.map(|mark| awaited.pod.extended_claim_key(mark))).collect();
    after.forget(|used| used.standing == Standing::Earmarked && outdated.contains(&used.holder));
    others().for_each(|awaited| earmark(&mut after, awaited, selectors));
    Cow::Owned(after)
}

/// Takes the first devices that fit, as kube-scheduler does. A claim that no longer fits takes none.
fn earmark(view: &mut NodeView, AwaitedClaim { pod, nomination }: &AwaitedClaim, selectors: &Selectors) {
    let (spec, _) = requests(pod, view);
    if spec.requests.is_empty() {
        return;
    }
    let claim = pod.extended_claim_key(&view.node.name);
    let mut open = view.clone();
    open.forget(|used| Some(&used.holder) == nomination.as_ref());
    let options = Options {
        placement: Placement::FirstFit,
        binding: true,
        budget: Budget::QUICK,
        ..Options::default()
    };
    let demand = Demand { claim: &claim, spec: &spec, also_on: &[] };
    if let Outcome::Allocated(allocations) = allocate(&open, &[demand], options, selectors) {
        allocations.iter().for_each(|allocation| view.assume(&claim, allocation));
    }
}
