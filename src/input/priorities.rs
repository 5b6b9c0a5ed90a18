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
    preemption_policy: Option<Name>,
}

#[derive(Deserialize)]
struct Metadata {
    name: Name,
}

pub struct Priorities {
    classes: BTreeMap<Name, i32>,
    default: Option<i32>,
    /// The classes whose policy is `Never`. The default class is also here under the empty name.
    never_preempting: BTreeSet<Name>,
}

impl Default for Priorities {
    /// With the classes that every cluster has.
    fn default() -> Self {
        let system = [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
        Self {
            classes: system.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            default: None,
            never_preempting: BTreeSet::new(),
        }
    }
}

impl Priorities {
    pub fn add(&mut self, class: PriorityClass) {
        let never_preempts = class.preemption_policy.is_some_and(|policy| policy == "Never");
        if class.global_default && self.default.is_none_or(|other| class.value < other) {
            self.default = Some(class.value);
            self.never_preempting.remove("");
            self.never_preempting.extend(never_preempts.then(Name::default));
        }
        self.never_preempting.extend(never_preempts.then(|| class.metadata.name.clone()));
        self.classes.insert(class.metadata.name, class.value);
    }

    pub fn add_unless_known(&mut self, class: PriorityClass) {
        if !self.classes.contains_key(&class.metadata.name) {
            self.add(class);
        }
    }

    pub fn never_preempts(&self, class: &str) -> bool {
        self.never_preempting.contains(class)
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
