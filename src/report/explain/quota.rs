//! Whether a ResourceQuota has room for a pod or its claims, counted as the API server counts.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    claims::{Needs, Supply},
    model::{Amount, Pod, Quantity, Resources},
};

/// What `allocationMode: All` counts for: the most devices that a claim can have.
const ALL_DEVICES: u64 = 32;

/// Amounts by their names in a quota.
pub type QuotaDemand = BTreeMap<String, Quantity>;

/// What creating the pod counts for.
pub fn of_pod(pod: &Pod) -> QuotaDemand {
    let mut demand = QuotaDemand::from(["pods", "count/pods"].map(|name| (name.into(), 1.into())));
    for (name, amount) in pod.requirements().requests.nonzero() {
        let amount = Resources::quantity(name, amount);
        demand.extend([(name.to_string(), amount), (format!("requests.{name}"), amount)]);
    }
    demand
}

/// What the claims that are yet to be created count for. A request counts for its largest alternative in each class.
pub fn of_claims(needs: &Needs) -> QuotaDemand {
    let mut demand = QuotaDemand::new();
    let mut add = |name: String, count: u64| {
        *demand.entry(name).or_default() += Quantity::from(i64::try_from(count).unwrap_or(i64::MAX));
    };
    for need in needs.distinct().filter(|need| matches!(need.supply, Supply::Template(_))) {
        add("count/resourceclaims.resource.k8s.io".into(), 1);
        for request in need.spec().and_then(Result::ok).into_iter().flat_map(|spec| &spec.requests) {
            let mut by_class = BTreeMap::new();
            for alternative in &request.alternatives {
                let count = if let Amount::Exactly(count) = alternative.amount { count } else { ALL_DEVICES };
                let most = by_class.entry(&alternative.class).or_insert(count);
                *most = count.max(*most);
            }
            for (class, count) in by_class {
                add(format!("{class}.deviceclass.resource.k8s.io/devices"), count);
            }
        }
    }
    demand
}

/// A sentence for each limit that the demand would pass. A quota with scopes may not apply, and is left out.
pub fn shortages(quotas: &[Value], namespace: &str, demand: &QuotaDemand, wanted_by: &str) -> Vec<String> {
    let applies = |quota: &&Value| {
        quota["metadata"]["namespace"] == namespace
            && quota["spec"]["scopes"][0].is_null()
            && quota["spec"]["scopeSelector"]["matchExpressions"][0].is_null()
    };
    let shortage = |quota: &Value, name: &String, wanted: Quantity| {
        let hard = Quantity::deserialize(quota["spec"]["hard"].get(name)?).ok()?;
        let used = Quantity::deserialize(&quota["status"]["used"][name]).unwrap_or_default();
        let quota = quota["metadata"]["name"].as_str()?;
        (used + wanted > hard).then(|| {
            format!(
                "ResourceQuota {quota} has {used} of {hard} {name} in use, and {wanted_by} {wanted} more."
            )
        })
    };
    let mut sentences = Vec::new();
    for quota in quotas.iter().filter(applies) {
        sentences.extend(demand.iter().filter_map(|(name, wanted)| shortage(quota, name, *wanted)));
    }
    sentences
}
