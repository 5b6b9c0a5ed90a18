//! A pod that a stored plan evicts or waits for.

use serde::{Deserialize, Serialize};

use super::{Name, Pod, PodKey, Uid};

/// The very pod, and no later one of its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Victim {
    pub namespace: Name,
    pub name: Name,
    pub uid: Uid,
    /// Victims with the same number are one group, and go together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<usize>,
}

impl Victim {
    /// One that goes by itself.
    pub fn of(pod: &Pod) -> Self {
        Self {
            namespace: pod.key.namespace.clone(),
            name: pod.key.name.clone(),
            uid: pod.uid.clone(),
            group: None,
        }
    }

    pub fn key(&self) -> PodKey {
        PodKey::new(self.namespace.clone(), self.name.clone())
    }
}
