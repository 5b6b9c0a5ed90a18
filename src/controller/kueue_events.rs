//! Tells of each write to one of Kueue's Workloads: a line in the log, and an event for kubectl.

use tracing::info;

use super::Handle;
use crate::model::{CheckState, KueueWorkload, KueueWrite, ObjectKey};

impl Handle {
    pub(super) fn announce_to_kueue(&self, write: &KueueWrite) {
        let emit = |workload: &KueueWorkload, is_warning: bool, reason: &str, message: &str| {
            self.emit(ObjectKey::Kueue(workload.key.clone()), &workload.uid, is_warning, reason, message)
        };
        let object = ObjectKey::Kueue(write.object().key().clone());
        match write {
            KueueWrite::Activate { .. } => info!(%object, "activated"),
            KueueWrite::Answer { workload, state, message, .. } => {
                info!(%object, ?state, detail = message, "answered");
                if let (CheckState::Retry, Some((reason, message))) = (state, message.split_once(": ")) {
                    emit(workload, true, reason, message);
                }
            }
            KueueWrite::Deactivate { workload, cause, .. } => {
                info!(%object, reason = %cause.reason, detail = cause.message, "deactivated");
                let message =
                    format!("Deactivated until it fits, so that its quota is free. {}", cause.message);
                emit(workload, true, cause.reason.as_str(), &message);
            }
            KueueWrite::Wake(workload) if workload.is_active => {}
            KueueWrite::Wake(workload) => {
                info!(%object, "woken");
                emit(workload, false, "Woken", "claimant has activated it again.");
            }
        }
    }
}
