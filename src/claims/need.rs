//! One entry of a pod, with the claim that stands behind it.

use std::sync::Arc;

use super::{group_use::GroupUse, health::BrokenDevice};
use crate::model::{Allocation, Cause, Claim, ClaimKey, ClaimSpec, Fault, Name, Node, PodKey, Template};

/// One claim that a pod needs, whether or not it exists yet.
#[derive(Clone, Debug)]
pub struct Need {
    /// The name of the pod's entry. The claim of extended resources has none.
    pub entry: Option<Name>,
    /// The claim's name, or the name that it would get.
    pub key: ClaimKey,
    pub supply: Supply,
    /// The claim is reserved for the pod's PodGroup, or will be, so any number of members can use it.
    pub for_group: bool,
    /// None unless the claim has the reservation of the pod's PodGroup.
    pub group_use: Option<GroupUse>,
    /// Another pinned pod that can use the claim where it is allocated, and is about to reserve it.
    pub next_user: Option<PodKey>,
    /// The claim that the pod names for this entry, if the cache lacks it. The cache may just be behind.
    pub unseen: Option<ClaimKey>,
    /// A device of the claim that has left its pool.
    pub lost: Option<BrokenDevice>,
    /// The nodes of the pods that are placed with this one and share the claim.
    pub also_on: Arc<[Arc<Node>]>,
}

/// Where the claim of a [`Need`] comes from.
#[derive(Clone, Debug)]
pub enum Supply {
    Claim(Arc<Claim>),
    /// The claim has yet to be created from this.
    Template(Arc<Template>),
    /// The claim has yet to be created for extended resources.
    Extended(Arc<ClaimSpec>),
    Blocked(Cause),
}

impl Need {
    /// For a claim of the pod's own, about which nothing else is known yet.
    pub fn new(entry: Option<&Name>, key: ClaimKey, supply: Supply) -> Self {
        Self {
            entry: entry.cloned(),
            key,
            supply,
            for_group: false,
            group_use: None,
            next_user: None,
            unseen: None,
            lost: None,
            also_on: Arc::default(),
        }
    }

    /// None until the claim exists.
    pub fn claim(&self) -> Option<&Arc<Claim>> {
        match &self.supply {
            Supply::Claim(claim) => Some(claim),
            _ => None,
        }
    }

    /// None until the claim is allocated.
    pub fn allocation(&self) -> Option<&Arc<Allocation>> {
        self.claim()?.allocation.as_ref()
    }

    /// The driver, if the claim is a classic one.
    pub fn controller(&self) -> Option<&Name> {
        match &self.supply {
            Supply::Claim(claim) => claim.controller.as_ref(),
            Supply::Template(template) => template.controller.as_ref(),
            Supply::Extended(_) | Supply::Blocked(_) => None,
        }
    }

    /// What the claim asks for, unless it is blocked or cannot be read.
    pub fn valid_spec(&self) -> Option<&ClaimSpec> {
        self.spec()?.ok()
    }

    /// What the claim asks for, unless it is blocked.
    pub fn spec(&self) -> Option<Result<&ClaimSpec, &Fault>> {
        let spec = match &self.supply {
            Supply::Claim(claim) => &claim.spec,
            Supply::Template(template) => &template.spec,
            Supply::Extended(spec) => return Some(Ok(spec)),
            Supply::Blocked(_) => return None,
        };
        Some(spec.as_deref().map_err(Arc::as_ref))
    }
}
