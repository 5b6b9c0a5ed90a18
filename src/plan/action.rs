//! A write as a plan hands it to the controller, and what comes of it.

use crate::model::{Consumer, Object, ObjectKey, Version, Write};

/// A write, with what must be read live first, because the cache may be behind on it.
#[derive(Clone, Debug)]
pub struct Action {
    pub write: Write,
    pub premise: Option<Premise>,
}

#[derive(Clone, Debug)]
pub enum Premise {
    /// The object is still at this version, or still absent.
    Unchanged(ObjectKey, Option<Version>),
    /// These consumers, which a [`Write::Release`] removes, are gone or replaced.
    Gone(Vec<Consumer>),
}

impl From<Write> for Action {
    fn from(write: Write) -> Self {
        Self { write, premise: None }
    }
}

impl Action {
    /// The objects to read live.
    pub fn reads(&self) -> Vec<ObjectKey> {
        match (&self.premise, &self.write) {
            (Some(Premise::Unchanged(key, _)), _) => vec![key.clone()],
            (Some(Premise::Gone(consumers)), Write::Release { claim, .. }) => {
                consumers.iter().map(|consumer| ObjectKey::Pod(claim.pod_key(&consumer.name))).collect()
            }
            _ => Vec::new(),
        }
    }

    /// What is left of the write, given those of [`Self::reads`] that exist.
    pub fn confirmed(&self, live: &[Object]) -> Option<Write> {
        match (&self.premise, self.write.clone()) {
            (Some(Premise::Unchanged(_, version)), write) => {
                (live.first().map(Object::version) == *version).then_some(write)
            }
            (Some(Premise::Gone(_)), Write::Release { claim, mut leaving }) => {
                let lives = |c: &Consumer| {
                    live.iter().any(|o| matches!(o, Object::Pod(pod) if pod.uid == c.uid && !pod.is_done()))
                };
                leaving.retain(|consumer| !lives(consumer));
                (!leaving.is_empty()).then_some(Write::Release { claim, leaving })
            }
            (_, write) => Some(write),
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
