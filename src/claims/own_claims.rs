//! The claims that belong to pods which do not fit. A message must not name them as holders to wait for.

use std::collections::{BTreeMap, BTreeSet};

use super::{Needs, peers::stays_in};
use crate::{
    allocator::Ownership,
    ledger::Ledger,
    model::{ClaimKey, GroupKey},
};

/// The claims that messages must not name as another's.
#[derive(Default)]
pub struct OwnClaims<'l> {
    known: BTreeMap<ClaimKey, Ownership>,
    /// A group may have thousands of members, so their claims are looked up when asked about.
    groups: Option<(BTreeSet<GroupKey>, &'l Ledger)>,
}

impl<'l> OwnClaims<'l> {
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
    pub fn with_groups(pods: &[Needs], ledger: &'l Ledger) -> Self {
        let mut own = Self::of(pods.iter());
        let groups: BTreeSet<_> = pods.iter().filter_map(|needs| needs.pod.group_key()).collect();
        if !groups.is_empty() {
            let of_members = ledger
                .earmarked_claims()
                .filter(|(_, pod)| ledger.any_pod(pod).is_some_and(|pod| stays_in(pod, &groups)));
            own.add(of_members.map(|(claim, _)| claim), Ownership::Group);
            own.groups = Some((groups, ledger));
        }
        own
    }

    /// None for a claim of somebody else.
    pub fn ownership(&self, claim: &ClaimKey) -> Option<Ownership> {
        self.known.get(claim).copied().or_else(|| {
            let (groups, ledger) = self.groups.as_ref()?;
            let users = ledger.claim(claim).into_iter().flat_map(|claim| claim.pods());
            let mut users = users.filter_map(|pod| ledger.any_pod(&pod)).chain(ledger.pods_naming(claim));
            users.any(|pod| stays_in(pod, groups)).then_some(Ownership::Group)
        })
    }

    /// A claim that is known already keeps its ownership.
    fn add<'a>(&mut self, claims: impl IntoIterator<Item = &'a ClaimKey>, ownership: Ownership) {
        for claim in claims {
            self.known.entry(claim.clone()).or_insert(ownership);
        }
    }
}
