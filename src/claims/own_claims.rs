//! The claims that belong to pods which do not fit. A message must not name them as holders to wait for.

use std::collections::{BTreeMap, BTreeSet};

use super::{Needs, peers::claims_of_members};
use crate::{allocator::Ownership, ledger::Ledger, model::ClaimKey};

/// The claims that messages must not name as another's.
#[derive(Debug, Default)]
pub struct OwnClaims(BTreeMap<ClaimKey, Ownership>);

impl OwnClaims {
    /// As far as the pods' needs show. Pods that are placed together count as a group.
    pub fn of<'a>(pods: impl ExactSizeIterator<Item = &'a Needs>) -> Self {
        let ownership = if pods.len() == 1 { Ownership::Pod } else { Ownership::Group };
        let mut own = Self::default();
        for needs in pods {
            own.add(&needs.placeholders, Ownership::Placeholder);
            own.add(needs.keys().chain(&needs.earmarked), ownership);
            own.add(&needs.peer_claims, Ownership::Group);
        }
        own
    }

    /// Also with the claims of every other member of the pods' groups, on whichever node.
    pub fn with_groups(pods: &[Needs], ledger: &Ledger) -> Self {
        let mut own = Self::of(pods.iter());
        let groups: BTreeSet<_> = pods.iter().filter_map(|needs| needs.pod.group_key()).collect();
        let members = groups.iter().flat_map(|group| ledger.members_of(group));
        own.add(&claims_of_members(members, ledger), Ownership::Group);
        own
    }

    /// None for a claim of somebody else.
    pub fn ownership(&self, claim: &ClaimKey) -> Option<Ownership> {
        self.0.get(claim).copied()
    }

    /// A claim that is known already keeps its ownership.
    fn add<'a>(&mut self, claims: impl IntoIterator<Item = &'a ClaimKey>, ownership: Ownership) {
        for claim in claims {
            self.0.entry(claim.clone()).or_insert(ownership);
        }
    }
}
