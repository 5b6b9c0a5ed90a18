//! Gives pods the priority of their PriorityClass, as the API server does when it creates them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;

use crate::model::Name;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PriorityClass {
    metadata: Metadata,
    value: i32,
    #[serde(default)]
    global_default: bool,
}

#[derive(Deserialize)]
struct Metadata {
    name: Name,
}

pub struct Priorities {
    classes: BTreeMap<Name, i32>,
    default: Option<i32>,
}

impl Default for Priorities {
    /// With the classes that every cluster has.
    fn default() -> Self {
        let system = [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
        Self {
            classes: system.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            default: None,
        }
    }
}

impl Priorities {
    pub fn add(&mut self, class: PriorityClass) {
        if class.global_default {
            self.default = Some(self.default.map_or(class.value, |other| other.min(class.value)));
        }
        self.classes.insert(class.metadata.name, class.value);
    }

    /// The name is empty for a pod that gives none.
    pub fn of(&self, class: &str, warnings: &mut BTreeSet<String>) -> i32 {
        if class.is_empty() {
            return self.default.unwrap_or(0);
        }
        self.classes.get(class).copied().unwrap_or_else(|| {
            warnings
                .insert(format!("PriorityClass {class} is not in the input, so its pods have priority 0"));
            0
        })
    }
}
