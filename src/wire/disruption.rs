//! PodDisruptionBudgets.

use serde_json::Value;

use super::{
    json::{optional_fields, parse_part},
    label_selector::LabelSelector,
    meta::Parts,
};
use crate::model::{Allowance, DisruptionBudget, DisruptionBudgetKey, Fault, Name, PodCount};

optional_fields! {
    struct Spec { selector: Option<LabelSelector>, min_available: Option<Value>, max_unavailable: Option<Value>, unhealthy_pod_eviction_policy: Name }
    struct Status { observed_generation: i64, disruptions_allowed: Option<i32>, current_healthy: i32, desired_healthy: i32 }
}

pub fn budget(json: &str) -> Result<DisruptionBudget, Fault> {
    let Parts { metadata, spec, status } = Parts::of(json)?;
    let spec: Spec = parse_part(spec, "spec")?;
    let status: Status = parse_part(status, "status")?;
    let allowance = match (status.disruptions_allowed, &spec.min_available, &spec.max_unavailable) {
        _ if status.observed_generation < metadata.generation => Allowance::Stated(0),
        (Some(allowed), ..) => Allowance::Stated(allowed.try_into().unwrap_or(0)),
        (None, Some(_), Some(_)) => {
            return Err(Fault::new("spec", "has both minAvailable and maxUnavailable"));
        }
        (None, Some(count), None) => Allowance::MinAvailable(pod_count("spec.minAvailable", count)?),
        (None, None, Some(count)) => Allowance::MaxUnavailable(pod_count("spec.maxUnavailable", count)?),
        (None, None, None) => Allowance::Stated(0),
    };
    Ok(DisruptionBudget {
        key: DisruptionBudgetKey::new(metadata.namespace(), metadata.name()?),
        selector: spec.selector.as_ref().map(LabelSelector::requirements),
        allowance,
        is_stated_met: (1..=status.current_healthy).contains(&status.desired_healthy),
        always_allows_unready: spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
    })
}

fn pod_count(field: &str, value: &Value) -> Result<PodCount, Fault> {
    let pods = value.as_u64().and_then(|count| count.try_into().ok()).map(PodCount::Pods);
    let percent = || value.as_str()?.strip_suffix('%')?.parse().ok().filter(|percent| *percent <= 100);
    pods.or_else(|| percent().map(PodCount::Percent)).ok_or_else(|| {
        Fault::new(field, format!("{value} is neither a number of pods nor a percentage up to 100%"))
    })
}
