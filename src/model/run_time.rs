//! How long a pod may run, and when it will have left.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Labels, Name, Timestamp};

/// How long the pod runs in a replay. The controller ignores it.
pub const REPLAY_DURATION_ANNOTATION: &str = "claimant/replay-duration";
/// After so many seconds, Kueue stops a workload that it has admitted.
const MAX_EXECUTION_TIME_LABEL: &str = "kueue.x-k8s.io/max-exec-time-seconds";
/// A longer limit counts as none, since nothing should stand idle for it.
pub const LONGEST_LIMIT: Duration = Duration::from_secs(3 * 24 * 3600);

/// What a pod's spec and annotations say of how long it runs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RunTime {
    /// `activeDeadlineSeconds`.
    pub deadline_seconds: Option<u32>,
    /// `terminationGracePeriodSeconds`, whatever a deletion has asked for.
    pub grace_seconds: u32,
    /// The text of [`REPLAY_DURATION_ANNOTATION`].
    pub in_replay: Option<Name>,
}

impl RunTime {
    /// The grace period of the spec.
    pub fn grace(&self) -> Duration {
        Duration::from_secs(self.grace_seconds.into())
    }

    /// From the pod's start until its kubelet has stopped it, however long that is.
    pub fn until_stopped(&self) -> Option<Duration> {
        Some(Duration::from_secs(self.deadline_seconds?.into()) + self.grace())
    }

    /// The same, if it is short enough to plan by.
    pub fn limit(&self) -> Option<Duration> {
        self.until_stopped().filter(|limit| *limit <= LONGEST_LIMIT)
    }
}

/// The time that Kueue's label gives a workload or a pod.
pub fn max_execution_time(labels: &Labels) -> Option<Duration> {
    let seconds: u32 = labels.get(MAX_EXECUTION_TIME_LABEL)?.parse().ok()?;
    Some(Duration::from_secs(seconds.into()))
}

/// When a pod, or the last of several, will have left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct End {
    /// By limits and estimates alike.
    pub expected: Timestamp,
    /// By what is enforced. None if that is nothing.
    pub latest: Option<Timestamp>,
}

impl End {
    /// One that is enforced.
    pub fn at(time: Timestamp) -> Self {
        Self { expected: time, latest: Some(time) }
    }

    /// When both have left.
    pub fn and(self, other: Self) -> Self {
        let latest = self.latest.zip(other.latest).map(|(own, other)| own.max(other));
        Self { expected: self.expected.max(other.expected), latest }
    }
}
