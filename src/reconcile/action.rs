//! A write as a planner hands it to the controller, and what comes of it.
//!
//! A write is conditional on the version of its own object. A [`Premise`] covers the other objects that it depends on.

use std::collections::BTreeSet;

use crate::model::{
    Consumer, Name, Object, ObjectKey, OptIn, PlacedMember, Pod, PodGroupKey, Version, Write,
};

/// A write, with what must be read live first, because the cache may be behind on it.
#[derive(Clone, Debug)]
pub struct Action {
    pub write: Write,
    pub premise: Option<Premise>,
}

/// What a live read must show for a write to be sent.
#[derive(Clone, Debug)]
pub enum Premise {
    /// The object is still at this version, or still absent.
    Unchanged(ObjectKey, Option<Version>),
    /// These consumers, which a [`Write::Release`] removes, are gone or replaced.
    Gone(Vec<Consumer>),
    /// Every placed member of the group is one of these, and `also` holds.
    NoOtherMembers { group: PodGroupKey, placed: BTreeSet<PlacedMember>, also: Option<Box<Premise>> },
    /// The namespace lacks this label.
    OptedOut(Name, OptIn),
}

impl From<Write> for Action {
    fn from(write: Write) -> Self {
        Self { write, premise: None }
    }
}

impl Premise {
    /// The pod is still at this version.
    pub(super) fn pod_unchanged(pod: &Pod) -> Self {
        Self::Unchanged(ObjectKey::Pod(pod.key.clone()), Some(pod.version))
    }

    fn reads(&self, write: &Write) -> Vec<ObjectKey> {
        match (self, write) {
            (Self::Unchanged(key, _), _) => vec![key.clone()],
            (Self::OptedOut(namespace, _), _) => vec![ObjectKey::Namespace(namespace.clone())],
            (Self::Gone(consumers), Write::Release { claim, .. }) => {
                let key = |consumer: &Consumer| match consumer.is_pod_group() {
                    true => ObjectKey::PodGroup(claim.pod_group_key(&consumer.name)),
                    false => ObjectKey::Pod(claim.pod_key(&consumer.name)),
                };
                consumers.iter().map(key).collect()
            }
            (Self::NoOtherMembers { also: Some(also), .. }, _) => also.reads(write),
            _ => Vec::new(),
        }
    }

    fn confirmed(&self, write: Write, live: &[Object]) -> Option<Write> {
        match (self, write) {
            (Self::Unchanged(key, version), write) => {
                (live.iter().find(|object| object.key() == *key).map(Object::version) == *version)
                    .then_some(write)
            }
            (Self::Gone(_), Write::Release { claim, mut leaving }) => {
                leaving.retain(|consumer| !live.iter().any(|object| lives_as(consumer, object)));
                (!leaving.is_empty()).then_some(Write::Release { claim, leaving })
            }
            (Self::NoOtherMembers { placed, also, .. }, write) => {
                let is_other = |object: &Object| matches!(object, Object::Pod(pod) if PlacedMember::of(pod).is_some_and(|m| !placed.contains(&m)));
                match also {
                    _ if live.iter().any(is_other) => None,
                    Some(also) => also.confirmed(write, live),
                    None => Some(write),
                }
            }
            (Self::OptedOut(_, opt_in), write) => {
                let has_label = |object: &Object| matches!(object, Object::Namespace(namespace) if opt_in.is_in(&namespace.labels));
                (!live.iter().any(has_label)).then_some(write)
            }
            (_, write) => Some(write),
        }
    }
}

fn lives_as(consumer: &Consumer, object: &Object) -> bool {
    match object {
        Object::Pod(pod) => pod.uid == consumer.uid && !pod.is_done(),
        Object::PodGroup(group) => group.is_consumer(consumer),
        _ => false,
    }
}

impl Action {
    /// A write that is sent only if the pod has not changed. Anyone may bind a pod meanwhile, and its kubelet then
    /// prepares what is reserved.
    pub(super) fn while_unchanged(pod: &Pod, write: Write) -> Self {
        Self { write, premise: Some(Premise::pod_unchanged(pod)) }
    }

    /// The objects to read live.
    pub fn reads(&self) -> Vec<ObjectKey> {
        self.premise.as_ref().map(|premise| premise.reads(&self.write)).unwrap_or_default()
    }

    /// The PodGroup whose members are to be read live as well.
    pub fn reads_members_of(&self) -> Option<&PodGroupKey> {
        match &self.premise {
            Some(Premise::NoOtherMembers { group, .. }) => Some(group),
            _ => None,
        }
    }

    /// What is left of the write, given those of the objects to read that exist.
    pub fn confirmed(&self, live: &[Object]) -> Option<Write> {
        match &self.premise {
            Some(premise) => premise.confirmed(self.write.clone(), live),
            None => Some(self.write.clone()),
        }
    }
}

/// What came of an [`Action`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// With the object's new version, if the reply gave it.
    Written(Option<Version>),
    /// The object has changed, exists already or is gone. The watch will show how.
    Conflict,
    /// Never sent, or turned away unread by the API server's rate limit.
    Skipped,
    /// Certainly not written.
    Refused(String),
    /// It may have been written, or may yet be.
    Unknown(String),
}
