//! Taints of devices and nodes, the rules that add them, and tolerations.

use std::cmp::Ordering;

use derive_more::Display;
use serde::{Deserialize, Serialize};

use super::{ClassName, Name, PoolId};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, Display)]
#[serde(default)]
#[display("{key}{}{value}:{effect}", if value.is_empty() { "" } else { "=" })]
pub struct Taint {
    pub key: Name,
    pub value: Name,
    /// Open-ended: an effect that we do not know blocks nothing.
    pub effect: Name,
}

pub const NO_SCHEDULE: &str = "NoSchedule";
pub const NO_EXECUTE: &str = "NoExecute";

impl Taint {
    /// Whether a device's taint keeps away a request that has these tolerations.
    pub fn blocks(&self, tolerations: &[Toleration]) -> bool {
        matches!(self.effect.as_str(), NO_SCHEDULE | NO_EXECUTE)
            && !tolerations.iter().any(|toleration| toleration.tolerates(self))
    }

    /// Whether a node's taint keeps away a pod. Unlike a request, a pod can also compare numbers.
    pub fn blocks_pod(&self, tolerations: &[Toleration]) -> bool {
        self.blocks(tolerations) && !tolerations.iter().any(|toleration| toleration.tolerates_number(self))
    }

    /// Whether a node's taint asks that such a pod go elsewhere if it can.
    pub fn discourages_pod(&self, tolerations: &[Toleration]) -> bool {
        self.effect == "PreferNoSchedule"
            && !tolerations
                .iter()
                .any(|toleration| toleration.tolerates(self) || toleration.tolerates_number(self))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Toleration {
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub key: Name,
    /// Empty means `Equal`.
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub operator: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub value: Name,
    #[serde(skip_serializing_if = "Name::is_empty")]
    pub effect: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub toleration_seconds: Option<i64>,
}

impl Toleration {
    fn is_about(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.is_about(taint)
            && match self.operator.as_str() {
                "Exists" => true,
                "" | "Equal" => self.value == taint.value,
                _ => false,
            }
    }

    /// `Gt` tolerates a taint whose value is greater than its own.
    fn tolerates_number(&self, taint: &Taint) -> bool {
        // Kubernetes takes no plus sign and no leading zero.
        let number = |text: &str| text.parse::<i64>().ok().filter(|number| number.to_string() == text);
        let order = || Some(number(&taint.value)?.cmp(&number(&self.value)?));
        self.is_about(taint)
            && matches!(
                (self.operator.as_str(), order()),
                ("Gt", Some(Ordering::Greater)) | ("Lt", Some(Ordering::Less))
            )
    }
}

/// A DeviceTaintRule.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaintRule {
    pub name: Name,
    /// Without a selector the rule taints nothing; with an empty one, everything.
    pub selector: Option<TaintSelector>,
    pub taint: Taint,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TaintSelector {
    pub driver: Option<Name>,
    pub pool: Option<Name>,
    pub device: Option<Name>,
    /// Up to Kubernetes 1.34, a rule could also select by class and by CEL.
    pub class: Option<ClassName>,
    pub expressions: Vec<Name>,
}

impl TaintRule {
    /// Whether the driver, pool and device names that the rule gives are these.
    pub fn names(&self, pool: &PoolId, device: &Name) -> bool {
        let agrees = |wanted: &Option<Name>, name| wanted.as_ref().is_none_or(|w| w == name);
        self.selector.as_ref().is_some_and(|s| {
            agrees(&s.driver, &pool.driver) && agrees(&s.pool, &pool.name) && agrees(&s.device, device)
        })
    }
}
