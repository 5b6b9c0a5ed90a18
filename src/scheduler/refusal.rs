//! Why a pod does not fit a node.

use std::sync::Arc;

use derive_more::Display;

use crate::{
    claims::Verdict,
    model::{Cause, Reason, printable},
};

/// A way in which a node is refused for other than its devices. Each is defined beside the check that gives it.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct FilterReason {
    /// Users match on it, so it never changes.
    name: &'static str,
    gist: &'static str,
    in_condition: Reason,
    /// The pod has asked for other nodes, so the refusal says little about why it waits.
    pub(super) is_by_choice: bool,
}

impl FilterReason {
    pub(super) const fn new(name: &'static str, gist: &'static str, in_condition: Reason) -> Self {
        Self { name, gist, in_condition, is_by_choice: false }
    }

    pub(super) const fn by_choice(self) -> Self {
        Self { is_by_choice: true, ..self }
    }
}

/// Defines constants of [`RefusalReason`]. A row has the name that users match on, `as` which [`Reason`] a pod's condition
/// gives it, `by_choice` if the pod has asked for other nodes, and a sentence that is true on every such node.
macro_rules! refusals {
    ($($(#[$doc:meta])* $vis:vis $constant:ident: $name:ident as $reason:ident $(, $mark:ident)? = $gist:literal;)*) => {$(
        $(#[$doc])*
        $vis const $constant: $crate::scheduler::RefusalReason = $crate::scheduler::RefusalReason::Filter(
            &$crate::scheduler::FilterReason::new(stringify!($name), $gist, $crate::model::Reason::$reason)$(.$mark())?,
        );
    )*};
}
pub(super) use refusals;

/// The check that has ruled a node out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RefusalReason {
    Filter(&'static FilterReason),
    Devices(Verdict, Reason),
}

impl RefusalReason {
    /// The search for devices ran out of budget.
    pub const UNDECIDED: Self = Self::Devices(Verdict::Undecided, Reason::SearchBudgetExceeded);
    /// The node does not exist, or claimant does not serve it.
    pub const NO_SUCH_NODE: Self = Self::Devices(Verdict::Unallocatable, Reason::NodeNotFound);

    /// The name that users match on.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Filter(filter) => filter.name,
            Self::Devices(_, reason) => reason.as_str(),
        }
    }

    pub(super) fn is_taint_or_cordon(self) -> bool {
        matches!(self, Self::Filter(filter) if matches!(filter.in_condition, Reason::NodeTainted | Reason::NodeUnschedulable))
    }

    /// Refuses for this reason, unless the node `passes`.
    pub(super) fn unless(self, passes: bool) -> Result<(), Refusal> {
        if passes { Ok(()) } else { Err(self.into()) }
    }

    /// The reason that a pod's condition gives for it.
    pub fn in_condition(self) -> Reason {
        match self {
            Self::Filter(filter) => filter.in_condition,
            Self::Devices(_, reason) => reason,
        }
    }

    /// A filter's refusal is always one of a pod that does not fit now.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Filter(_) => Verdict::Unallocatable,
            Self::Devices(verdict, _) => verdict,
        }
    }

    /// Whether it is worth looking for victims.
    pub fn is_lack_of_room(self) -> bool {
        self.verdict() == Verdict::Unallocatable && super::is_lack_of_room(self.in_condition())
    }

    /// One sentence that is the same on every node. There is none where the cause lies with a claim.
    pub fn gist(self) -> Option<&'static str> {
        Some(match self {
            Self::Filter(filter) => filter.gist,
            Self::Devices(_, reason) => match reason {
                Reason::NoMatchingDevices => "Too few of the node's devices match the pod's requests.",
                Reason::DevicesInUse => "The devices that match are in use.",
                Reason::DevicesTainted => "The devices that match are tainted.",
                Reason::RequestsConflict => "The pod's requests fit one by one, but not together.",
                Reason::PoolUnavailable => "A pool of the node's devices is incomplete or invalid.",
                Reason::SearchBudgetExceeded => "The search for devices ran out of budget.",
                Reason::NodeNotFound => "The node does not exist, or claimant does not serve it.",
                Reason::WrongNode | Reason::ClaimInUse => "A claim of the pod is allocated for another node.",
                Reason::NodeTaintMissing => {
                    "claimant runs without its guard, and the node lacks the taint claimant/serve."
                }
                _ => return None,
            },
        })
    }
}

/// Why one node does not take a pod.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Display)]
#[display("{}: {}", reason.as_str(), self.message())]
pub struct Refusal {
    pub reason: RefusalReason,
    detail: Option<Arc<str>>,
    /// The signature of the node's devices, while a search has yet to supply the detail.
    pub(super) undiagnosed: Option<u64>,
    /// Only the node's taints or cordon are in the way, and the detail says so.
    pub(super) fits_otherwise: bool,
}

impl Refusal {
    pub fn new(reason: RefusalReason, detail: impl AsRef<str>) -> Self {
        Self { reason, detail: Some(printable(detail.as_ref()).into()), ..reason.into() }
    }

    pub(super) fn undiagnosed(reason: RefusalReason, signature: u64) -> Self {
        Self { undiagnosed: Some(signature), ..reason.into() }
    }

    /// Leaves only the gist of a refusal that could name other claims or their pods.
    pub fn hide_holders(&mut self) {
        if matches!(self.reason, RefusalReason::Devices(..)) && self.reason.gist().is_some() {
            self.detail = None;
        }
    }

    /// As a pod's condition would say it.
    pub fn cause(&self) -> Cause {
        Cause::new(self.reason.in_condition(), self.message())
    }

    /// One printable line.
    pub fn message(&self) -> &str {
        self.detail
            .as_deref()
            .or(self.reason.gist())
            .unwrap_or("The pod's claims cannot be met on this node.")
    }
}

impl From<RefusalReason> for Refusal {
    fn from(reason: RefusalReason) -> Self {
        Self { reason, detail: None, undiagnosed: None, fits_otherwise: false }
    }
}
