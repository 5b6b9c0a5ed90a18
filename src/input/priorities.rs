//! Gives pods the priority of their PriorityClass, as the API server does when it creates them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::Name;

/// A PriorityClass as it is written.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriorityClass {
    metadata: Metadata,
    value: i32,
    #[serde(default)]
    global_default: bool,
    preemption_policy: Option<Name>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Name,
}

/// What a class gives its pods.
#[derive(Clone, Copy, Default)]
pub struct Priority {
    pub value: i32,
    pub never_preempts: bool,
}

/// The classes by name. The default class is also here under the empty name.
#[derive(Default)]
pub struct Priorities(BTreeMap<Name, Priority>);

impl Priorities {
    /// Adds a class. Of several default classes the lowest counts, as in the API server.
    pub fn add(&mut self, class: PriorityClass) {
        let priority = Priority {
            value: class.value,
            never_preempts: class.preemption_policy.as_deref() == Some("Never"),
        };
        if class.global_default && self.0.get("").is_none_or(|other| class.value < other.value) {
            self.0.insert(Name::default(), priority);
        }
        self.0.insert(class.metadata.name, priority);
    }

    /// Adds a class, unless one of its name has been added.
    pub fn add_unless_known(&mut self, class: PriorityClass) {
        if !self.0.contains_key(&class.metadata.name) {
            self.add(class);
        }
    }

    /// What a pod of this class gets. The name is empty for a pod that gives none.
    pub fn of(&self, class: &str, warnings: &mut BTreeSet<String>) -> Priority {
        let value = match class {
            _ if let Some(known) = self.0.get(class) => return *known,
            "" => 0,
            "system-cluster-critical" => 2_000_000_000,
            "system-node-critical" => 2_000_001_000,
            _ => {
                warnings.insert(format!(
                    "PriorityClass {class} is not in the input, so its pods have priority 0"
                ));
                0
            }
        };
        Priority { value, never_preempts: false }
    }
}
