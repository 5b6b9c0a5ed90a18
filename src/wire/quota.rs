//! ResourceQuotas.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;

use super::{
    json::{optional_fields, parse_part},
    meta::Parts,
};
use crate::model::{Fault, Name, Quantity, Quota, QuotaKey, QuotaLimit};

optional_fields! {
    struct Spec { hard: BTreeMap<Name, Quantity>, scopes: Vec<IgnoredAny>, scope_selector: ScopeSelector }
    struct ScopeSelector { match_expressions: Vec<IgnoredAny> }
    struct Status { used: BTreeMap<Name, Quantity> }
}

/// Reads a ResourceQuota.
pub fn quota(json: &str) -> Result<Quota, Fault> {
    let Parts { metadata, spec, status } = Parts::of(json)?;
    let spec: Spec = parse_part(spec, "spec")?;
    let status: Status = parse_part(status, "status")?;
    let applies_to_all = spec.scopes.is_empty() && spec.scope_selector.match_expressions.is_empty();
    let limit = |(name, hard): (Name, Quantity)| {
        let used = status.used.get(&name).copied().unwrap_or_default();
        (name, QuotaLimit { hard, used })
    };
    Ok(Quota {
        key: QuotaKey::new(metadata.namespace(), metadata.name()?),
        limits: spec.hard.into_iter().filter(|_| applies_to_all).map(limit).collect(),
    })
}
