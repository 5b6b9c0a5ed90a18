//! Why a pod has, or lacks, its devices.

use derive_more::Display;
use serde::Serialize;
use strum::{EnumIter, EnumString, IntoStaticStr};

/// The `reason` of a pod's condition. Users match on these names, so they never change.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Display,
    IntoStaticStr,
    EnumString,
    EnumIter,
)]
pub enum Reason {
    /// Every claim is allocated and reserved.
    Allocated,

    /// Too few devices on the node pass the class, the selectors and the capacity asked for.
    NoMatchingDevices,
    /// Enough devices match, but other claims hold them, their capacity or their counters.
    DevicesInUse,
    DevicesTainted,
    /// Each request fits alone, but not together with the others or under a constraint.
    RequestsConflict,
    /// A pool is incomplete or invalid, or no longer lists a device that is allocated.
    PoolUnavailable,
    /// The devices have binding conditions, which a pod that is already on a node cannot wait for.
    BindingRequired,
    SearchBudgetExceeded,

    DeviceClassNotFound,
    InvalidClaim,
    SelectorError,

    NodeNotFound,
    /// A pinned pod's node is cordoned.
    NodeUnschedulable,
    /// A pinned pod does not tolerate a `NoSchedule` taint of its node.
    NodeTainted,
    TemplateNotFound,
    ClaimNotFound,
    ClaimDeleting,
    /// Creating the claim is left to the stock controller, which has not done it yet.
    ClaimNotCreated,
    ClaimCreationFailed,
    /// A ResourceQuota has no room for the claims of a gated pod, or of its group.
    QuotaExceeded,
    WriteRefused,

    TooManyConsumers,
    /// A device of the claim is gone or has a `NoExecute` taint, so it takes no new consumer.
    ClaimUnusable,
    /// The claim is allocated for another node, and cannot be released.
    WrongNode,
    /// The claim is allocated for another node, where another consumer has it.
    ClaimInUse,

    /// A classic claim's driver has yet to allocate or deallocate.
    WaitingForDriver,
    UnsuitableNode,
    ClassicClaimUnsupported,

    /// Binding conditions are not yet true.
    DevicesNotReady,
    /// A binding failure condition is true, or the devices took too long.
    DeviceBindingFailed,
    /// A pod that is already on a node asks for an extended resource that DRA backs.
    ExtendedResourceUnserved,
    /// A bind call names a pod that is missing, replaced, ending or bound elsewhere.
    PodNotBindable,
    /// A bind call failed for another pod of the same group.
    GroupFailed,
    /// The group was taken down again and again, and waits before it is placed once more.
    GroupBackOff,
    /// Fewer pods of the group exist than its size.
    GroupIncomplete,
    /// The annotations that describe the group are malformed, or its members disagree on them.
    InvalidGroup,
    PodGroupNotFound,

    /// No node that would suit a gated or deferred pod has the CPU, memory or other resources for it.
    InsufficientResources,
    /// A PersistentVolumeClaim of a gated pod is missing, or must be bound before the pod gets a node.
    WaitingForVolume,
    /// The pod has a constraint that we do not check, so it gets its devices only as it is bound.
    LeftToScheduler,
    /// The pod's scheduler did not bind it where it had its devices, so they were given back.
    NotBoundInTime,

    /// Pods of lower priority are to leave, and their devices are kept for this one.
    WaitingForVictims,
    /// Devices are kept for the pod as they are freed.
    SavingUp,
    /// The API server refused to evict a victim.
    EvictionRefused,

    GuardMissing,
    /// There is no guard, and the node lacks the taint that keeps kube-scheduler off it.
    NodeTaintMissing,
    /// A search panicked.
    InternalError,
}

impl Reason {
    /// As a condition has it.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A reason with the sentence or two that a user reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: Reason,
    /// One line of at most [`Cause::MAX_BYTES`], without control characters.
    pub message: String,
}

impl Cause {
    pub const MAX_BYTES: usize = 1024;

    pub fn new(reason: Reason, message: impl AsRef<str>) -> Self {
        let mut message = printable(message.as_ref());
        if message.len() > Self::MAX_BYTES {
            message.truncate(message.floor_char_boundary(Self::MAX_BYTES - '…'.len_utf8()));
            message.push('…');
        }
        Self { reason, message }
    }

    pub fn node_not_found(node: &str) -> Self {
        Self::new(Reason::NodeNotFound, format!("Node {node} does not exist."))
    }

    pub fn unbindable(message: impl AsRef<str>) -> Self {
        Self::new(Reason::PodNotBindable, message)
    }
}

/// At most about `most` bytes. The middle goes, since a message that quotes a value says why at its end.
pub fn abridged(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    let start = &text[..text.floor_char_boundary(most / 2)];
    let end = &text[text.ceil_char_boundary(text.len() - most / 2)..];
    format!("{start}…{end}")
}

/// Text from the cluster as one line that cannot steer a terminal.
pub fn printable(text: &str) -> String {
    if text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return text.into();
    }
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut line = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '\n' | '\r' | '\t' => line.push(' '),
            c if c.is_control() || reorders(c) => line.extend(c.escape_unicode()),
            c => line.push(c),
        }
    }
    line
}
