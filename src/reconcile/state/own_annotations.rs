//! Keeps a tenant from changing `claimant/placed` and `claimant/binding`, which say how long its pod keeps its devices.
//!
//! Whoever may edit a pod may write both. So once the leader's cache has a value, only the leader's own writes change it
//! there. A value that is new to the cache is taken as it comes, since an earlier leader may have written it, and is
//! cleaned up like any other.

use std::sync::Arc;

use super::State;
use crate::model::{Moment, Name, Object, PlacedOn, Pod, Write};

/// More writes than this to one version of a pod cannot be under way, since each waits out a backoff.
const MAX_SENT: usize = 32;

/// A value that a write of ours gives to one of the annotations.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Annotation {
    Placed(Option<PlacedOn>),
    BindToken(Option<Name>),
}

impl Annotation {
    fn written_by(write: &Write) -> Option<(&Arc<Pod>, Self)> {
        match write {
            Write::Place { pod, placed } | Write::Ungate { pod, placed, .. } => {
                Some((pod, Self::Placed(placed.clone())))
            }
            Write::SetBindToken { pod, bind_token } => Some((pod, Self::BindToken(bind_token.clone()))),
            _ => None,
        }
    }

    fn of(pod: &Pod) -> [Self; 2] {
        [Self::Placed(pod.unbound().placed.clone()), Self::BindToken(pod.bind_token.clone())]
    }

    fn is_set(&self) -> bool {
        matches!(self, Self::Placed(Some(_)) | Self::BindToken(Some(_)))
    }

    fn put_on(self, pod: &mut Pod) {
        match self {
            Self::Placed(placed) => pod.unbound.get_or_insert_default().placed = placed,
            Self::BindToken(bind_token) => pod.bind_token = bind_token,
        }
    }
}

impl State {
    /// Remembers the value that a write of ours gives to one of the annotations.
    pub(super) fn note_annotating(&mut self, write: &Write) {
        if let Some((pod, annotation)) = Annotation::written_by(write) {
            let sent = &mut self.backlog.records.entry(pod).sent_annotations;
            // A write that keeps failing has a later deadline each time. Only the last few can still land.
            sent.drain(..sent.len().saturating_sub(MAX_SENT));
            sent.push(annotation);
        }
    }

    /// Gives a new version of a pod the cached values, unless we have changed them.
    pub(super) fn undo_tampering(&mut self, pod: &mut Pod, now: Moment) {
        let cached = self.ledger.latest_taking_turns(pod).filter(|cached| cached.node.is_none());
        let Some(cached) = cached.filter(|_| self.permission.leads(now)) else { return };
        // Our writes are conditional on the cached version, so the next one is the only one that they can be.
        let sent = &mut self.backlog.records.entry(cached).sent_annotations;
        let sent = if pod.version == cached.version { sent.clone() } else { std::mem::take(sent) };
        let is_in_attempt = self.binds.has(&pod.key);
        for (old, new) in Annotation::of(cached).into_iter().zip(Annotation::of(pod)) {
            let is_guarded = old.is_set() || (is_in_attempt && matches!(old, Annotation::Placed(_)));
            if is_guarded && old != new && pod.node.is_none() && !sent.contains(&new) {
                old.put_on(pod);
            }
        }
    }

    /// Caches the value of a write that changed nothing, because somebody had made that very change. No event will follow.
    pub(super) fn accept_annotation(&mut self, write: &Write) {
        if let Some((pod, annotation)) = Annotation::written_by(write)
            && self.ledger.has_version_of(pod)
        {
            let mut pod = Pod::clone(pod);
            annotation.put_on(&mut pod);
            self.note_stranded(&pod);
            self.ledger.apply(Object::Pod(pod));
        }
    }
}
