//! Why claims do not fit on a node, as data.

use std::collections::{BTreeMap, BTreeSet};

use derive_more::Display;
use serde::{Serialize, Serializer};

use crate::{
    allocator::{Filter, MAX_RESULTS, filter::text},
    model::{ClaimKey, ConstraintKind, DeviceId, Name, PoolId},
};

/// Holders of every namespace appear here. [`Diagnosis::cause`] is what a tenant may see.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    /// Every request of every claim, in order.
    pub requests: Vec<RequestReport>,
    /// Set when every request has enough devices to choose from, and yet no choice works.
    pub conflict: Option<Conflict>,
    /// The pools that reach the node and supply nothing.
    pub unavailable_pools: Vec<UnavailablePool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RequestReport {
    #[serde(flatten)]
    pub id: RequestId,
    /// One for an `exactly` request.
    pub alternatives: Vec<Funnel>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Display)]
#[display("request {request} of claim {}", claim.name)]
pub struct RequestId {
    #[serde(serialize_with = "text")]
    pub claim: ClaimKey,
    pub request: Name,
}

/// What becomes of the node's devices as one alternative's filters apply in turn.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Funnel {
    /// `request` or `request/subrequest`.
    pub name: Name,
    pub wanted: u64,
    /// The mode is `All`, so `wanted` is the number of devices that match, or one.
    pub all: bool,
    /// The devices that reach the node from usable pools.
    pub reaching: usize,
    /// In the order of [`Filter`]. A device falls to the first filter that it fails.
    pub losses: Vec<Loss>,
    pub available: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Loss {
    #[serde(flatten)]
    pub filter: Filter,
    pub devices: usize,
    /// The first of them.
    #[serde(serialize_with = "text")]
    pub example: DeviceId,
    /// The claims that hold these devices, their capacity or their counters, other than `own_holders`.
    #[serde(serialize_with = "texts", skip_serializing_if = "BTreeSet::is_empty")]
    pub holders: BTreeSet<ClaimKey>,
    /// Those of them that only save devices for a pod that waits.
    #[serde(skip)]
    pub placeholders: BTreeSet<ClaimKey>,
    /// The holders that the pod cannot wait for.
    #[serde(rename = "ownHolders", serialize_with = "by_text", skip_serializing_if = "BTreeMap::is_empty")]
    pub own_holders: BTreeMap<ClaimKey, Ownership>,
}

/// How a claim that holds devices belongs to the pod that lacks some.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Ownership {
    Pod,
    /// It is of another member of the pod's group, or of a pod that is placed in the same call.
    Group,
    /// It saves devices for the pod.
    Placeholder,
}

/// Requests that cannot all be met under these constraints and limits.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Conflict {
    pub requests: Vec<RequestId>,
    pub constraints: Vec<ConstraintReport>,
    /// Without any, and without constraints, there are just too few devices.
    pub limits: Vec<Limit>,
    /// How many devices the requests want at least.
    pub wanted: u64,
    /// How many devices they can choose from.
    pub available: usize,
    /// Without any one request, constraint or limit, the rest would fit. False if the budget ran
    /// out before that was known.
    pub minimal: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Display)]
#[display("{kind} {attribute}")]
pub struct ConstraintReport {
    #[serde(serialize_with = "text")]
    pub claim: ClaimKey,
    #[serde(serialize_with = "text")]
    pub kind: ConstraintKind,
    pub attribute: Name,
}

/// Something other than devices of which there is too little.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Display)]
#[serde(tag = "limit", rename_all = "camelCase")]
pub enum Limit {
    /// Of a device that is shared.
    #[display("what is left of capacity {capacity}")]
    Capacity { capacity: Name },
    /// Of a counter set.
    #[display("what is left of counter {counter}")]
    Counter { counter: Name },
    /// Devices on one counter set must have one in common.
    #[display("the devices' compatibility groups")]
    CompatibilityGroups,
    /// The number of results that one claim can hold.
    #[display("a claim's limit of {MAX_RESULTS} devices")]
    ClaimSize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct UnavailablePool {
    #[serde(serialize_with = "text")]
    pub pool: PoolId,
    /// Continues the pool's name: "is incomplete: ...".
    pub defect: String,
    /// It lists a device that a request could match, or lists none so far.
    pub relevant: bool,
}

impl Diagnosis {
    /// Moves the holders that belong to the pod to [`Loss::own_holders`]. The allocator knows only claims, and cannot tell.
    pub fn separate_own_holders(&mut self, ownership: impl Fn(&ClaimKey) -> Option<Ownership>) {
        let funnels = self.requests.iter_mut().flat_map(|request| &mut request.alternatives);
        for Loss { holders, placeholders, own_holders, .. } in funnels.flat_map(|funnel| &mut funnel.losses) {
            own_holders.extend(holders.iter().filter_map(|key| Some((key.clone(), ownership(key)?))));
            holders.retain(|key| !own_holders.contains_key(key));
            placeholders.retain(|key| !own_holders.contains_key(key));
        }
    }
}

impl Loss {
    /// Whether any claim has a part in the loss, whoever it belongs to.
    pub(super) fn is_held(&self) -> bool {
        !self.holders.is_empty() || !self.own_holders.is_empty()
    }

    /// The holders that could be ended to free the devices.
    pub(super) fn releasable(&self) -> impl Iterator<Item = &ClaimKey> {
        self.holders.difference(&self.placeholders)
    }
}

impl RequestReport {
    /// Whether no alternative has enough devices, even with the node to itself.
    pub fn is_short(&self) -> bool {
        self.alternatives.iter().all(Funnel::is_short)
    }
}

impl Funnel {
    pub fn is_short(&self) -> bool {
        (self.available as u64) < self.wanted
    }
}

fn texts<S: Serializer>(keys: &BTreeSet<ClaimKey>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(keys.iter().map(ToString::to_string))
}

fn by_text<S: Serializer>(map: &BTreeMap<ClaimKey, Ownership>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(map.iter().map(|(key, ownership)| (key.to_string(), ownership)))
}
