//! Lets nodes empty at once: a pod goes where it puts off the node's last end the least.

use std::time::Duration;

use crate::{
    ledger::Ledger,
    model::{Pod, Timestamp, time_between},
    scheduler::NodeInfo,
};

/// Delays that differ by less than this are the same, so that packing decides among pods that came at about one time.
const STEP: Duration = Duration::from_secs(300);

/// In steps, how much later the node's devices are all free with a pod that ends then. A pod without an end is the last.
pub(crate) fn delay(end: Timestamp, info: &NodeInfo, ledger: &Ledger, now: Timestamp) -> u64 {
    let ends = info.pods().filter(|other| other.may_need_devices()).map(|other| end_of(other, ledger, now));
    match ends.max() {
        Some(last) if end == Timestamp::MAX => u64::from(last < end),
        last => time_between(last.unwrap_or(now), end).as_secs() / STEP.as_secs(),
    }
}

/// When the pod is expected to end, which is never for one without a limit.
pub(crate) fn end_of(pod: &Pod, ledger: &Ledger, now: Timestamp) -> Timestamp {
    ledger.end_of(pod, now).map_or(Timestamp::MAX, |end| end.expected)
}
