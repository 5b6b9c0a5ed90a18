//! Whose eviction would let a waiting pod fit. Only pods that were read can be named.

use std::sync::Arc;

use serde::Serialize;

use crate::{
    claims::Needs,
    model::{NodeName, Pod, Reason, Timestamp},
    reconcile::preempt,
    report::{
        answer::Victim,
        text::{counted, some_of},
        world::World,
    },
    scheduler::{Scenario, gang_of, is_lack_of_room, victims::Preemption, with_members_to_come},
};

const NAMED_VICTIMS: usize = 16;

#[derive(Serialize)]
pub struct Eviction {
    pub victims: Vec<Victim>,
    /// Where the pod would then be. None if no eviction helps.
    pub node: Option<NodeName>,
    pub message: String,
}

impl Eviction {
    /// None if no pod has a lower priority or is ending, or if the pod does not wait for room.
    pub fn that_helps(
        world: &World,
        pod: &Arc<Pod>,
        node: Option<&NodeName>,
        now: Timestamp,
    ) -> Option<Self> {
        let ledger = world.ledger();
        let group = gang_of(pod, ledger);
        let outranks_some = ledger.may_have_priority_below(ledger.priority_of(pod));
        if !(outranks_some || ledger.terminating_pods().next().is_some())
            || (group.is_some() && node.is_some())
        {
            return None;
        }
        let is_fellow =
            |other: &&Arc<Pod>| other.key != pod.key && group.is_some() && gang_of(other, ledger) == group;
        let members = [pod].into_iter().chain(world.pods.iter().filter(is_fellow));
        let pods = Needs::of_all(ledger, &with_members_to_come(&Vec::from_iter(members.cloned()), ledger));
        let Preemption { victims, placed } =
            match preempt(&pods, &Scenario::new(&world.snapshot, false), node, now) {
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
        Some(Self { victims: Victim::all(&victims), node: Some(node), message })
    }
}
