//! Loans: a pod may use what is saved for another, since it will have left before that one can start.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Name, NodeName, PodKey, Timestamp, Uid};

/// What a pod is given to get from its devices being free to running. A loan and a saver's latest start both allow for it.
pub const TIME_TO_START: Duration = Duration::from_secs(60);

/// One borrower. It is stored in the lender's [`Nomination`](super::Nomination).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Loan {
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
    pub node: NodeName,
    /// It loses the loan unless it has its node and devices by then.
    pub start_by: Timestamp,
    /// It is gone by then, and is deleted if need be.
    pub until: Timestamp,
}

impl Loan {
    /// The borrower's name.
    pub fn key(&self) -> PodKey {
        PodKey::new(self.namespace.clone(), self.name.clone())
    }
}
