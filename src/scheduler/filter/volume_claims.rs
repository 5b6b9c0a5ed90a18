//! Keeps a pod from every node while one of its PersistentVolumeClaims is missing, or must be bound first.

use super::Filter;
use crate::{
    ledger::Ledger,
    model::{Name, Pod},
    scheduler::{
        NodeInfo, Refusal,
        volumes::{ClaimProblem, ClaimState, claims_of},
    },
};

/// The first claim that has a problem.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VolumeClaims {
    claim: Name,
    problem: ClaimProblem,
}

impl Filter for VolumeClaims {
    const IS_CURABLE: bool = false;

    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self> {
        claims_of(pod, ledger.storage()).find_map(|claim| match claim.state {
            ClaimState::Unusable(problem) => Some(Self { claim: claim.key.name, problem }),
            _ => None,
        })
    }

    fn check(&self, _: &Pod, _: &NodeInfo) -> Result<(), Refusal> {
        let (reason, message) = self.problem.explain(&self.claim);
        Err(Refusal::new(reason, message))
    }
}
