//! Jobs, as far as evicting their pods goes.
//!
//! The Job controller counts each pod that ends with [`JOB_TRACKING_FINALIZER`] on it, so an evicted pod would use up a
//! retry. The finalizer is therefore taken off before an eviction, and put back if the pod stays after all.

use super::Name;

pub const JOB_TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";
/// Set in the write that takes the finalizer off, so that any leader knows to put it back.
pub const UNTRACKED_ANNOTATION: &str = "claimant/untracked";

/// Whether the Job controller will count a pod when it ends.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum JobTracking {
    #[default]
    None,
    /// It will, for the Job of this name.
    By(Name),
    /// claimant has taken the finalizer off.
    Suspended,
}
