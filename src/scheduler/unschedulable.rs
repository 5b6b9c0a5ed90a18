//! Why some pods go nowhere: the one type in which every caller gets that answer.

use super::{Ranking, Refusal, RefusalReason, Shortage};
use crate::{
    allocator::Diagnosis,
    claims::{Misfit, Verdict},
    model::{Cause, NodeName, Reason},
};

/// One reason and one line for the whole request, with what led to them.
#[derive(Debug)]
pub struct Unschedulable {
    pub refusal: Refusal,
    pub evidence: Evidence,
}

/// What a caller can show beside the reason.
#[derive(Debug)]
pub enum Evidence {
    /// The group is invalid or not whole yet, or the search ended first.
    None,
    /// This node was given or seemed best. The diagnosis is there if it lacks devices.
    OnNode(NodeName, Option<Box<Diagnosis>>),
    /// Every node refuses the only pod.
    NoNode(Ranking),
    /// The pods fit nowhere together.
    NoRoom(Box<Shortage>),
}

/// Whether the leaving of other pods might end a wait for this reason. The reason is that of one node, which need not be
/// the node where an eviction helps, so only those that are about no node at all are left out.
pub fn is_lack_of_room(reason: Reason) -> bool {
    use Reason::*;
    matches!(
        reason,
        DevicesInUse
            | RequestsConflict
            | ClaimInUse
            | InsufficientResources
            | UnsuitableNode
            | NoMatchingDevices
            | DevicesTainted
            | PoolUnavailable
            | NodeTainted
            | NodeUnschedulable
    )
}

impl Unschedulable {
    /// For pods that cannot have their devices on this node.
    pub fn on_node(node: &NodeName, Misfit { verdict, cause, diagnosis }: Misfit) -> Self {
        let refusal = Refusal::new(RefusalReason::Devices(verdict, cause.reason), cause.message);
        Self { refusal, evidence: Evidence::OnNode(node.clone(), diagnosis) }
    }

    /// For a search that ran out of budget, or that [`Query::stop`](super::Query::stop) has ended.
    pub(super) fn undecided() -> Self {
        let message = "The search ended before it found a placement, so whether the pods fit is not known.";
        Cause::new(Reason::SearchBudgetExceeded, message).into()
    }

    /// For pods that do not fit, where nobody has asked why.
    pub(crate) fn unexplained() -> Self {
        Cause::new(Reason::DevicesInUse, "There is no room.").into()
    }

    /// Whether the pods cannot fit now, are at fault, or may well fit.
    pub fn verdict(&self) -> Verdict {
        self.refusal.reason.verdict()
    }

    /// As a pod's condition would say it.
    pub fn cause(&self) -> Cause {
        self.refusal.cause()
    }

    /// Whether it is worth looking for victims.
    pub fn is_lack_of_room(&self) -> bool {
        self.refusal.reason.is_lack_of_room()
    }

    /// Adds why no eviction helps. If that is not known, neither is the answer.
    pub fn add_why_no_victims(&mut self, why: &Cause) {
        if why.reason == Reason::SearchBudgetExceeded {
            self.refusal.reason = RefusalReason::UNDECIDED;
        }
        self.add_sentence(&why.message);
    }

    pub(super) fn add_sentence(&mut self, sentence: &str) {
        self.refusal = Refusal::new(self.refusal.reason, format!("{} {sentence}", self.refusal.message()));
    }

    /// Leaves out whatever could name other claims or their pods.
    pub fn hide_holders(&mut self) {
        match &mut self.evidence {
            Evidence::None => {}
            Evidence::OnNode(..) => self.refusal.hide_holders(),
            Evidence::NoNode(ranking) => {
                ranking.hide_holders();
                self.refusal = ranking.summary();
            }
            Evidence::NoRoom(shortage) => {
                shortage.hide_holders();
                self.refusal = shortage.summary();
            }
        }
    }
}

impl From<Cause> for Unschedulable {
    fn from(cause: Cause) -> Self {
        Self { evidence: Evidence::None, ..Self::on_node(&NodeName::default(), cause.into()) }
    }
}
