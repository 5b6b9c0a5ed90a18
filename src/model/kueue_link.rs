//! What a pod says of the Workload that Kueue has for it.

use super::{Maker, Name};

/// Any tenant can write these, so ask [the ledger](crate::ledger::Ledger::kueue_workload_of) for a pod's Workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct KueueLink {
    /// A plain pod names it only once it is admitted.
    pub workload: Option<Name>,
    /// For a plain pod, the name of its pod set.
    pub role: Option<Name>,
    /// The controller among the pod's owners.
    pub controller: Option<Maker>,
}
