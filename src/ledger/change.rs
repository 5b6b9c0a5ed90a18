//! What goes into the ledger, and what comes out of a change to it.

use std::{collections::BTreeSet, fmt};

use super::{Moment, Nodes, Overdraft};
use crate::model::*;

/// An object of any kind that the ledger keeps.
#[derive(Clone, Debug)]
pub enum Object {
    Pod(Pod),
    Claim(Claim),
    Template(Template),
    Slice(Slice),
    Class(Class),
    Node(Node),
    TaintRule(TaintRule),
    Context(SchedulingContext),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ObjectKey {
    Pod(PodKey),
    Claim(ClaimKey),
    Template(TemplateKey),
    Slice(Name),
    Class(ClassName),
    Node(NodeName),
    TaintRule(Name),
    Context(PodKey),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Pod,
    Claim,
    Template,
    Slice,
    Class,
    Node,
    TaintRule,
    Context,
}

impl Kind {
    pub const ALL: [Self; 8] = [
        Self::Pod,
        Self::Claim,
        Self::Template,
        Self::Slice,
        Self::Class,
        Self::Node,
        Self::TaintRule,
        Self::Context,
    ];

    /// The kinds that decide whether a device is free. The guard needs no others.
    pub const JUDGED_BY: [Self; 2] = [Self::Claim, Self::Slice];

    /// As in an object's `kind` field.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pod => "Pod",
            Self::Claim => "ResourceClaim",
            Self::Template => "ResourceClaimTemplate",
            Self::Slice => "ResourceSlice",
            Self::Class => "DeviceClass",
            Self::Node => "Node",
            Self::TaintRule => "DeviceTaintRule",
            Self::Context => "PodSchedulingContext",
        }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path() {
            (Some(namespace), name) => write!(f, "{} {namespace}/{name}", self.kind().name()),
            (None, name) => write!(f, "{} {name}", self.kind().name()),
        }
    }
}

impl Object {
    /// Zero for the kinds that we never write to.
    pub fn version(&self) -> Version {
        match self {
            Self::Pod(pod) => pod.version,
            Self::Claim(claim) => claim.version,
            Self::Context(context) => context.version,
            _ => Version::default(),
        }
    }

    pub fn key(&self) -> ObjectKey {
        match self {
            Self::Pod(pod) => ObjectKey::Pod(pod.key.clone()),
            Self::Claim(claim) => ObjectKey::Claim(claim.key.clone()),
            Self::Template(template) => ObjectKey::Template(template.key.clone()),
            Self::Slice(slice) => ObjectKey::Slice(slice.name.clone()),
            Self::Class(class) => ObjectKey::Class(class.name.clone()),
            Self::Node(node) => ObjectKey::Node(node.name.clone()),
            Self::TaintRule(rule) => ObjectKey::TaintRule(rule.name.clone()),
            Self::Context(context) => ObjectKey::Context(context.key.clone()),
        }
    }
}

impl ObjectKey {
    /// `namespace` is ignored for a kind that has none.
    pub fn new(kind: Kind, namespace: &str, name: &str) -> Self {
        match kind {
            Kind::Pod => Self::Pod(PodKey::new(namespace, name)),
            Kind::Claim => Self::Claim(ClaimKey::new(namespace, name)),
            Kind::Template => Self::Template(TemplateKey::new(namespace, name)),
            Kind::Slice => Self::Slice(name.into()),
            Kind::Class => Self::Class(name.into()),
            Kind::Node => Self::Node(name.into()),
            Kind::TaintRule => Self::TaintRule(name.into()),
            Kind::Context => Self::Context(PodKey::new(namespace, name)),
        }
    }

    /// The namespace, if the kind has one, and the name.
    pub fn path(&self) -> (Option<&str>, &str) {
        match self {
            Self::Pod(PodKey { namespace, name })
            | Self::Context(PodKey { namespace, name })
            | Self::Claim(ClaimKey { namespace, name })
            | Self::Template(TemplateKey { namespace, name }) => (Some(namespace), name),
            Self::Slice(name)
            | Self::TaintRule(name)
            | Self::Class(ClassName(name))
            | Self::Node(NodeName(name)) => (None, name),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Pod(_) => Kind::Pod,
            Self::Claim(_) => Kind::Claim,
            Self::Template(_) => Kind::Template,
            Self::Slice(_) => Kind::Slice,
            Self::Class(_) => Kind::Class,
            Self::Node(_) => Kind::Node,
            Self::TaintRule(_) => Kind::TaintRule,
            Self::Context(_) => Kind::Context,
        }
    }
}

/// Whom the changes since the last [`super::Ledger::take_effects`] concern.
#[derive(Debug, Default)]
pub struct Effects {
    pub pods: BTreeSet<PodKey>,
    pub claims: BTreeSet<ClaimKey>,
    /// Nodes where a pod that did not fit may fit now.
    pub helped: Nodes,
    /// Claims whose hold ended without its allocation, though the guard had admitted the write.
    pub unlanded: Vec<ClaimKey>,
    /// When each write was admitted that has now landed.
    pub landed: Vec<Moment>,
    /// Overlaps among stored allocations that were not there before.
    pub overlaps: Vec<Overdraft>,
}

impl Effects {
    pub fn is_empty(&self) -> bool {
        self.pods.is_empty() && self.claims.is_empty() && self.helped.is_empty() && self.overlaps.is_empty()
    }
}
