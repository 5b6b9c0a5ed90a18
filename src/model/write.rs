//! Every write that claimant makes to a pod, a PodGroup, a claim or an object of Kueue, as data.

use std::sync::Arc;

use strum::IntoStaticStr;

use super::{
    Allocation, Cause, Claim, ClaimKey, ClaimSpec, Condition, Consumer, HandOver, KueueWrite, Name, NodeName,
    NodeSelector, ObjectKey, PlacedOn, Placeholder, Pod, PodGroup, PodKey, Reason, SchedulingContext,
    TakeDownPurpose, Template, Version,
};
use crate::model::Timestamp;

/// A write to an existing object is conditional on the version given, unless it says otherwise.
#[derive(Clone, Debug, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Write {
    /// From a template, or for extended resources.
    CreateClaim { key: ClaimKey, owner: ClaimOwner, source: ClaimSource, finalizer: bool, dry_run: bool },
    /// Comes before an allocation.
    AddFinalizer(Arc<Claim>),
    /// Lets a claim that has no allocation be deleted.
    RemoveFinalizer(Arc<Claim>),
    /// Needs a hold.
    Allocate { claim: Arc<Claim>, allocation: Arc<Allocation>, consumer: Consumer },
    /// Adds reservations to a claim that is allocated.
    Reserve { claim: Arc<Claim>, consumers: Vec<Consumer> },
    /// Removes reservations and, with the last, the allocation: see [`Ending`].
    Release { claim: Arc<Claim>, leaving: Vec<Consumer> },
    /// Removes a reservation, and keeps the allocation even if that was the last.
    Unreserve { claim: Arc<Claim>, consumer: Consumer },
    /// Comes before that, on a claim that outlives its pod, so that any leader knows to clear the allocation.
    MarkGivenBack(Arc<Claim>),
    /// Also for a placeholder.
    DeleteClaim(Arc<Claim>),
    /// In claimant's own namespace.
    CreatePlaceholder { key: ClaimKey, placeholder: Placeholder },
    /// Replaces the nomination or reservation that a placeholder stores.
    UpdatePlaceholder { claim: Arc<Claim>, placeholder: Placeholder },
    /// Needs a hold, and reserves for nobody.
    AllocatePlaceholder { claim: Arc<Claim>, allocation: Arc<Allocation> },
    /// Changes the claim's version, so that no write conditional on this one can land any more.
    Fence(Arc<Claim>),

    /// Creates or updates the pod's PodSchedulingContext.
    SelectNode { pod: Arc<Pod>, node: NodeName, context: Option<Arc<SchedulingContext>> },
    /// Deletes a pod's PodSchedulingContext.
    DeleteContext(Arc<SchedulingContext>),

    /// To a Workload or an AdmissionCheck.
    Kueue(KueueWrite),

    /// Replaces the group's `status.resourceClaimStatuses`.
    RecordGroupClaims { group: Arc<PodGroup>, recorded: Vec<(Name, Option<Name>)> },

    /// Conditional on the pod's UID alone, since the kubelet writes to its status too. One that changes the mark is
    /// conditional on the version, so that it cannot land on a pod that has been bound.
    Report { pod: Arc<Pod>, report: Report },
    /// Records that a finished pod needs no claims, or the stock controller would make them anew.
    ForgetClaims { pod: Arc<Pod>, entries: Vec<Name> },
    /// Marks the pod as failed, so that its controller replaces it.
    GiveUp { pod: Arc<Pod>, cause: Cause, at: Timestamp },
    /// Sets or removes the pod's `claimant/binding`.
    SetBindToken { pod: Arc<Pod>, bind_token: Option<Name> },
    /// Sets or removes the pod's `claimant/placed`.
    Place { pod: Arc<Pod>, placed: Option<PlacedOn> },
    /// Lifts our gate, sets or removes `claimant/placed`, and replaces the required node affinity if one is given.
    Ungate { pod: Arc<Pod>, placed: Option<PlacedOn>, affinity: Option<NodeSelector>, is_first_start: bool },
    /// Sets or removes `status.extendedResourceClaimStatus`.
    RecordExtended { pod: Arc<Pod>, claim: Option<(Name, Vec<RequestMapping>)> },
    /// Creates the pod's Binding.
    Bind { pod: Arc<Pod>, node: NodeName },
    /// Sets or clears `status.nominatedNodeName`. Conditional on the pod's UID alone.
    Nominate { pod: Arc<Pod>, node: Option<NodeName> },
    /// Takes off the finalizer by which the pod's Job would count its eviction.
    Untrack(Arc<Pod>),
    /// Puts that back.
    Track(Arc<Pod>),
    /// Conditional on the pod's UID alone.
    Evict { pod: Arc<Pod>, why: Eviction, dry_run: bool },
    /// Deletes a borrower with the grace period of its spec. Conditional on the pod's UID alone.
    EndLoan { pod: Arc<Pod>, dry_run: bool },
}

/// Why a pod is evicted.
#[derive(Clone, Debug)]
pub enum Eviction {
    /// For this pod of higher priority, or for its group.
    Preemption(PodKey),
    /// With the rest of its group.
    TakeDown(TakeDownPurpose),
    /// To start again on this node, for the sake of that pod or its group.
    Move { to: NodeName, beneficiary: PodKey },
}

/// Whom a new claim is made for.
#[derive(Clone, Debug)]
pub enum ClaimOwner {
    Pod(Arc<Pod>),
    Group(Arc<PodGroup>),
}

/// What a new claim is made from.
#[derive(Clone, Debug)]
pub enum ClaimSource {
    Template { entry: Name, template: Arc<Template> },
    Extended(Arc<ClaimSpec>),
}

/// An entry of `status.extendedResourceClaimStatus.requestMappings`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RequestMapping {
    pub container_name: Name,
    pub resource_name: Name,
    pub request_name: Name,
}

/// Everything that we keep in a pod's status. What it leaves out is removed.
#[derive(Clone, Debug, PartialEq, Eq, Default)]
pub struct Report {
    pub condition: Option<Condition>,
    pub recorded: Vec<(Name, Option<Name>)>,
    pub wake: Option<Name>,
    /// For `status.nominatedNodeName`. Only [`Write::Nominate`] is sure to clear that.
    pub nominated: Option<NodeName>,
    /// A new value of [`Pod::is_marked`]. Without one, that stays as it is.
    pub marked: Option<bool>,
}

/// What a release does to the allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Others still use it, or whoever made it did not leave it to the cluster to clear.
    Keep,
    Deallocate,
    /// Sets `deallocationRequested`.
    AskDriver,
}

impl Ending {
    pub fn of(claim: &Claim, leaving: &[Consumer]) -> Self {
        if claim.allocation.is_none() || claim.reserved_for.iter().any(|consumer| !leaving.contains(consumer))
        {
            Self::Keep
        } else if claim.is_classic() {
            Self::AskDriver
        } else if claim.has_finalizer() {
            Self::Deallocate
        } else {
            Self::Keep
        }
    }
}

impl Write {
    pub fn ungate(pod: Arc<Pod>, placed: Option<PlacedOn>, hand_over: &HandOver) -> Self {
        let affinity = hand_over.narrowing.applied_to(pod.requirements().node_affinity.as_ref());
        Self::Ungate { pod, placed, affinity, is_first_start: hand_over.is_first_start }
    }

    /// The object written to, and its version in the snapshot, which is zero if it did not exist.
    pub fn target(&self) -> (ObjectKey, Version) {
        match self {
            Self::CreateClaim { key, .. } | Self::CreatePlaceholder { key, .. } => {
                (ObjectKey::Claim(key.clone()), Version::default())
            }
            Self::AddFinalizer(claim)
            | Self::RemoveFinalizer(claim)
            | Self::Allocate { claim, .. }
            | Self::AllocatePlaceholder { claim, .. }
            | Self::Reserve { claim, .. }
            | Self::Release { claim, .. }
            | Self::Unreserve { claim, .. }
            | Self::MarkGivenBack(claim)
            | Self::UpdatePlaceholder { claim, .. }
            | Self::DeleteClaim(claim)
            | Self::Fence(claim) => (ObjectKey::Claim(claim.key.clone()), claim.version),
            Self::SelectNode { pod, context, .. } => {
                (ObjectKey::Context(pod.key.clone()), context.as_ref().map(|c| c.version).unwrap_or_default())
            }
            Self::DeleteContext(context) => (ObjectKey::Context(context.key.clone()), context.version),
            Self::Kueue(write) => (ObjectKey::Kueue(write.object().key().clone()), write.object().version()),
            Self::RecordGroupClaims { group, .. } => (ObjectKey::PodGroup(group.key.clone()), group.version),
            Self::Report { pod, .. }
            | Self::ForgetClaims { pod, .. }
            | Self::GiveUp { pod, .. }
            | Self::SetBindToken { pod, .. }
            | Self::Place { pod, .. }
            | Self::Ungate { pod, .. }
            | Self::RecordExtended { pod, .. }
            | Self::Nominate { pod, .. }
            | Self::Untrack(pod)
            | Self::Track(pod)
            | Self::Evict { pod, .. }
            | Self::EndLoan { pod, .. }
            | Self::Bind { pod, .. } => (ObjectKey::Pod(pod.key.clone()), pod.version),
        }
    }

    /// What the write allocates, and so needs a hold for.
    pub fn allocation(&self) -> Option<(&Claim, &Arc<Allocation>)> {
        match self {
            Self::Allocate { claim, allocation, .. } | Self::AllocatePlaceholder { claim, allocation } => {
                Some((claim, allocation))
            }
            _ => None,
        }
    }

    pub fn is_dry_run(&self) -> bool {
        matches!(
            self,
            Self::Evict { dry_run: true, .. }
                | Self::EndLoan { dry_run: true, .. }
                | Self::CreateClaim { dry_run: true, .. }
        )
    }

    /// The reply to a write that deletes its object carries the version from before.
    pub fn may_delete(&self) -> bool {
        matches!(
            self,
            Self::RemoveFinalizer(_) | Self::DeleteClaim(_) | Self::DeleteContext(_) | Self::EndLoan { .. }
        )
    }

    /// A name for logs and metrics. Users match on these, so a variant that is renamed must keep its own.
    pub fn operation(&self) -> &'static str {
        match self {
            Self::CreateClaim { dry_run: true, .. } => "try_claim",
            Self::Evict { dry_run: true, .. } => "try_eviction",
            Self::EndLoan { dry_run: true, .. } => "try_ending_loan",
            Self::SetBindToken { .. } => "mark",
            Self::Kueue(write) => write.operation(),
            _ => self.into(),
        }
    }

    /// What to tell the pod whose write keeps failing.
    pub fn failure(&self, error: &str) -> Cause {
        match (self, self.target().0) {
            (Self::CreateClaim { key, .. }, _) => Cause::new(
                Reason::ClaimCreationFailed,
                format!("ResourceClaim {} could not be created: {error}", key.name),
            ),
            (_, target) => Cause::new(
                Reason::WriteRefused,
                format!("A write ({}) to {target} failed: {error}", self.operation()),
            ),
        }
    }
}
