//! A pod as it enters a replay, and what becomes of it there.

use std::time::Duration;

use serde::Serialize;

use crate::model::{DeviceId, GroupKey, Name, NodeName, Pod, PodKey, REPLAY_DURATION_ANNOTATION, Timestamp};

/// A pod that comes at its creation time.
pub struct Arrival {
    pub pod: Pod,
    /// A controller makes it again if it is evicted.
    pub is_replaced: bool,
}

/// The annotation that says how long a pod runs cannot be read.
#[derive(Debug, thiserror::Error)]
#[error(
    "Pod {pod}: metadata.annotations[{REPLAY_DURATION_ANNOTATION}]: {text:?} is not a duration such as 90s or 2h30m: {cause}"
)]
pub struct DurationError {
    pod: PodKey,
    text: Name,
    cause: humantime::DurationError,
}

impl Arrival {
    /// One that is replaced if it has a controller.
    pub(super) fn of(pod: &Pod) -> Self {
        Self { pod: pod.clone(), is_replaced: pod.maker().is_some() }
    }

    /// How long the pod says that it runs.
    pub fn duration_of(pod: &Pod) -> Result<Option<Duration>, DurationError> {
        let Some(text) = &pod.scheduling().run_time.in_replay else { return Ok(None) };
        let refuse = |cause| DurationError { pod: pod.key.clone(), text: text.clone(), cause };
        humantime::parse_duration(text.trim()).map(Some).map_err(refuse)
    }
}

/// One pod with all its replacements.
pub struct PodHistory {
    pub key: PodKey,
    pub created: Timestamp,
    pub group: Option<GroupKey>,
    pub runs: Vec<Run>,
}

/// From a start on a node until the devices are free again.
pub struct Run {
    pub node: NodeName,
    pub devices: Vec<DeviceId>,
    /// How many it has from the node's device plugins.
    pub plugin_devices: u64,
    pub started: Timestamp,
    /// None while it goes on.
    pub ended: Option<(Timestamp, RunEnd)>,
}

/// Why a run has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum RunEnd {
    Succeeded,
    DeadlineExceeded,
    Evicted,
    /// It was evicted, and a place was kept for its replacement.
    Moved,
    /// It was deleted, since it had outstayed a loan.
    LoanEnded,
    /// It was being deleted from the start.
    Deleted,
}

impl RunEnd {
    /// Whether claimant has stopped the pod.
    pub fn is_interruption(self) -> bool {
        matches!(self, Self::Evicted | Self::Moved | Self::LoanEnded)
    }
}
