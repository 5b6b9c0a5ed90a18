//! Whose eviction would let a waiting pod fit. Only pods that were read can be named.

use serde::Serialize;

use crate::{
    claims::Needs,
    model::{NodeName, PodKey, Reason, Timestamp, counted, some_of},
    reconcile::preempt,
    report::world::World,
    scheduler::{Scenario, is_lack_of_room, victims::Preemption},
};

const NAMED_VICTIMS: usize = 16;

#[derive(Serialize)]
pub struct Eviction {
    pub victims: Vec<PodKey>,
    /// Where the pod would then be. None if no eviction helps.
    pub node: Option<NodeName>,
    pub message: String,
}

impl Eviction {
    /// None if no pod has a lower priority or is ending, or if the pod does not wait for room.
    /// `pods` has the pod first, and then its group.
    pub fn that_helps(
        world: &World,
        pods: &[Needs],
        node: Option<&NodeName>,
        now: Timestamp,
    ) -> Option<Self> {
        let ledger = world.ledger();
        let outranks_some = ledger.may_have_priority_below(ledger.priority_of(&pods.first()?.pod));
        if !(outranks_some || ledger.terminating_pods().next().is_some()) {
            return None;
        }
        let Preemption { victims, placed, .. } =
            match preempt(pods, &Scenario::new(&world.snapshot, false), node, now) {
                Ok(preemption) => preemption,
                Err(cause)
                    if !is_lack_of_room(cause.reason) && cause.reason != Reason::SearchBudgetExceeded =>
                {
                    return None;
                }
                Err(cause) => {
                    return outranks_some.then(|| Self {
                        victims: Vec::new(),
                        node: None,
                        message: cause.message,
                    });
                }
            };
        let node = placed.pods.into_iter().next()?.node;
        let message = match victims.len() {
            0 if ledger.terminating_pods().next().is_none() => return None,
            0 => format!("It would fit on {node} once the pods that are ending have gone."),
            count => format!(
                "It would fit on {node} after the eviction of {}: {}.",
                counted(count, "pod"),
                some_of(victims.iter().map(|victim| &victim.key), NAMED_VICTIMS)
            ),
        };
        Some(Self {
            victims: Vec::from_iter(victims.iter().map(|pod| pod.key.clone())),
            node: Some(node),
            message,
        })
    }
}
