//! Why a pod does not fit a node.

use std::{fmt, sync::Arc};

use crate::{
    claims::Verdict,
    model::{Cause, Reason, printable},
};

macro_rules! filters {
    ($($name:ident => $gist:literal,)*) => {
        /// The check that ruled a node out. Users match on these names, so they never change.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Filter {
            $($name,)*
        }

        impl Filter {
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$name => stringify!($name),)*
                }
            }

            fn gist(self) -> &'static str {
                match self {
                    $(Self::$name => $gist,)*
                }
            }
        }
    };
}

filters! {
    NodeUnschedulable => "The node is cordoned.",
    NodeTainted => "The node has a taint that the pod does not tolerate.",
    NodeSelectorMismatch => "The node's labels do not match the pod's nodeSelector.",
    NodeAffinityMismatch => "The node matches no term of the pod's required node affinity.",
    TooManyPods => "The node has as many pods as it can run.",
    HostPortInUse => "A host port of the pod is taken.",
    InsufficientResources => "The node has too little left of a resource that the pod requests.",
    PodAffinityMismatch => "No pod that this one must be near is near the node.",
    PodAntiAffinityConflict => "A pod that this one must avoid is near the node.",
    ExistingPodAntiAffinity => "A pod near the node must avoid this one.",
    TopologyInvalid => "The node's NodeResourceTopology is malformed.",
    TopologyMismatch => "No single NUMA zone has all that the pod needs.",
    ReservedForDevices => "The node's idle devices need the CPU or memory that is left.",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalReason {
    Filter(Filter),
    Devices(Verdict, Reason),
}

impl RefusalReason {
    pub const UNDECIDED: Self = Self::Devices(Verdict::Undecided, Reason::SearchBudgetExceeded);
    pub const NO_SUCH_NODE: Self = Self::Devices(Verdict::Unallocatable, Reason::NodeNotFound);

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Filter(filter) => filter.as_str(),
            Self::Devices(_, reason) => reason.as_str(),
        }
    }

    pub(super) fn is_taint_or_cordon(self) -> bool {
        matches!(self, Self::Filter(Filter::NodeTainted | Filter::NodeUnschedulable))
    }

    pub fn verdict(self) -> Verdict {
        match self {
            Self::Filter(_) => Verdict::Unallocatable,
            Self::Devices(verdict, _) => verdict,
        }
    }

    /// One sentence that is the same on every node. There is none where the cause lies with a claim.
    pub fn gist(self) -> Option<&'static str> {
        Some(match self {
            Self::Filter(filter) => filter.gist(),
            Self::Devices(_, Reason::NoMatchingDevices) => {
                "Too few of the node's devices match the pod's requests."
            }
            Self::Devices(_, Reason::DevicesInUse) => "The devices that match are in use.",
            Self::Devices(_, Reason::DevicesTainted) => "The devices that match are tainted.",
            Self::Devices(_, Reason::RequestsConflict) => {
                "The pod's requests fit one by one, but not together."
            }
            Self::Devices(_, Reason::PoolUnavailable) => {
                "A pool of the node's devices is incomplete or invalid."
            }
            Self::Devices(_, Reason::SearchBudgetExceeded) => "The search for devices ran out of budget.",
            Self::Devices(_, Reason::NodeNotFound) => {
                "The node does not exist, or claimant does not serve it."
            }
            Self::Devices(_, Reason::WrongNode | Reason::ClaimInUse) => {
                "A claim of the pod is allocated for another node."
            }
            Self::Devices(_, Reason::NodeTaintMissing) => {
                "claimant runs without its guard, and the node lacks the taint claimant/serve."
            }
            Self::Devices(..) => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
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

    pub(super) fn by(filter: Filter, detail: impl AsRef<str>) -> Self {
        Self::new(RefusalReason::Filter(filter), detail)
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
        let reason = match self.reason {
            RefusalReason::Devices(_, reason) => reason,
            RefusalReason::Filter(Filter::NodeUnschedulable) => Reason::NodeUnschedulable,
            RefusalReason::Filter(Filter::NodeTainted) => Reason::NodeTainted,
            RefusalReason::Filter(
                Filter::TooManyPods
                | Filter::HostPortInUse
                | Filter::InsufficientResources
                | Filter::ReservedForDevices
                | Filter::TopologyMismatch,
            ) => Reason::InsufficientResources,
            RefusalReason::Filter(_) => Reason::UnsuitableNode,
        };
        Cause::new(reason, self.message())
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

impl From<Filter> for Refusal {
    fn from(filter: Filter) -> Self {
        RefusalReason::Filter(filter).into()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason.as_str(), self.message())
    }
}
