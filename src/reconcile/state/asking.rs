//! Passes the [`Demand`](crate::reconcile::autoscaling::Demand) of a unit that does not fit on to the autoscaler.

use std::time::Duration;

use super::State;
use crate::{
    model::{Cause, Moment, ProvisioningKey, abridged},
    reconcile::{Action, NodeAsk, node_choice::NodeChoice, queue::Unit},
};

/// How long a unit has lacked its claims, with room in the quota, before they are created for an autoscaler to see. If they
/// were deleted for pods that can start, those take the quota meanwhile.
const CLAIMS_AFTER: Duration = Duration::from_secs(5);

impl State {
    /// Has the unit's ProvisioningRequest deleted. Returns whether its pods may take devices by now.
    pub(super) fn withdraw_request(&mut self, unit: &Unit, now: Moment) -> bool {
        let Unit::Gang(group) = unit else { return true };
        !self.node_requests.is_on() || self.node_requests.withdraw(&ProvisioningKey::of_group(group), now)
    }

    /// Asks for the nodes of a group that needs them all at once, and tells its pods how that goes. Any other unit that does
    /// not fit has its request withdrawn.
    pub(super) fn ask_for_nodes(&mut self, unit: &Unit, choice: &mut NodeChoice, now: Moment) {
        let (Unit::Gang(group), Some(first)) = (unit, choice.demand.together.first()) else {
            if choice.placed.is_empty() && !choice.is_undecided() {
                self.withdraw_request(unit, now);
            }
            return;
        };
        let key = ProvisioningKey::of_group(group);
        self.node_requests.ask(
            &key,
            NodeAsk { owner: (&**first).into(), pods: choice.demand.together.clone() },
            now,
        );
        let progress = abridged(&self.node_requests.progress(&key), Cause::MAX_BYTES / 3);
        for (_, cause) in &mut choice.waiting {
            let own = abridged(&cause.message, Cause::MAX_BYTES - progress.len() - 8);
            *cause = Cause::new(cause.reason, format!("{own} {progress}"));
        }
    }

    /// The writes that create the claims which an autoscaler has to see, once they are due.
    pub(super) fn create_claims_to_ask(
        &mut self,
        unit: &Unit,
        choice: &mut NodeChoice,
        now: Moment,
    ) -> Vec<Action> {
        let can_ask = choice.demand.together.is_empty() || self.node_requests.is_on();
        let creations = std::mem::take(&mut choice.demand.claim_creations);
        let Some(timer) = self.backlog.units.claims_due(unit) else { return Vec::new() };
        let Some(due) =
            timer.take().or(Some(now + CLAIMS_AFTER)).filter(|_| can_ask && !creations.is_empty())
        else {
            return Vec::new();
        };
        if now >= due {
            return creations;
        }
        *timer = Some(due);
        self.backlog.units.wake(unit, due);
        Vec::new()
    }
}
