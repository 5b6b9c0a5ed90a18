//! What a command could not read. An answer never passes for complete when it is not, so each view lists its gaps.

use serde::Serialize;

use crate::{
    model::{Kind, Name},
    wire::{DecodeError, Extras, Source, Unlisted},
};

/// Something that could not be read, and what that does to the answer.
#[derive(Clone, Serialize)]
pub struct Gap {
    /// None unless it is a whole kind that pods are placed by.
    #[serde(skip)]
    pub kind: Option<Kind>,
    /// Empty for a single object.
    #[serde(skip)]
    pub(super) resource: Name,
    /// Some of it was read: the user's own namespace, or all objects but one.
    #[serde(skip)]
    pub partial: bool,
    pub what: String,
    pub effect: &'static str,
    cause: String,
}

impl Gap {
    /// The gaps in the kinds that pods are placed by.
    pub(super) fn in_kinds(extras: &Extras) -> Vec<Self> {
        let gap = |unlisted: &Unlisted| {
            let mut kinds = Kind::FOR_ANSWERING.into_iter();
            Some(Self::new(unlisted, Some(kinds.find(|kind| Source::of(*kind).plural == unlisted.resource)?)))
        };
        extras.unseen().iter().filter_map(gap).collect()
    }

    /// The gaps in these further resources.
    pub fn in_sources(extras: &Extras, sources: &[Source]) -> Vec<Self> {
        let is_asked = |unlisted: &&Unlisted| sources.iter().any(|source| source.plural == unlisted.resource);
        extras.unseen().iter().filter(is_asked).map(|unlisted| Self::new(unlisted, None)).collect()
    }

    fn new(Unlisted { resource, except, cause }: &Unlisted, kind: Option<Kind>) -> Self {
        let scope = except.as_ref().map(|own| format!(" outside namespace {own}")).unwrap_or_default();
        Self {
            kind,
            resource: resource.clone(),
            partial: except.is_some(),
            what: format!("{resource}{scope} (no right to list them)"),
            effect: kind.map_or("what they say is unknown", effect),
            cause: cause.clone().unwrap_or("forbidden".into()),
        }
    }

    /// The gap that an object leaves which cannot be decoded.
    pub fn undecoded(error: &DecodeError) -> Self {
        let cause = error.fault.to_string();
        let what = error.to_string();
        Self { kind: None, resource: Name::default(), partial: true, what, effect: "it is left out", cause }
    }

    /// Whether it is unknown which devices there are, or which are in use.
    pub fn hides_devices(&self) -> bool {
        matches!(self.kind, Some(Kind::Claim | Kind::Slice | Kind::Class))
    }
}

fn effect(kind: Kind) -> &'static str {
    match kind {
        Kind::Claim => "which devices they hold is unknown",
        Kind::Slice => "their devices are unknown",
        Kind::Class => "what requests match is unknown",
        Kind::Template => "claims that are yet to be created are unknown",
        Kind::Node => "node labels, taints and resources are not checked",
        Kind::Pod => "nodes look emptier than they are",
        Kind::TaintRule => "taints that they add are missing",
        Kind::Context => "which nodes a driver refuses is unknown",
        Kind::PodGroup => "their size, topology and claims are unknown",
        Kind::DisruptionBudget => "they may forbid the evictions that would help",
        Kind::Workload(_) => "their groups are judged by their pods alone",
        Kind::Quota => "they may refuse pods or claims",
        Kind::Kueue(_) => "the places that are reserved for Workloads look like any others",
        Kind::Namespace
        | Kind::Topology
        | Kind::VolumeClaim
        | Kind::Volume
        | Kind::StorageClass
        | Kind::CsiDriver
        | Kind::CsiNode
        | Kind::StorageCapacity
        | Kind::VolumeAttachment => "filters that depend on them may pass too many nodes",
    }
}
