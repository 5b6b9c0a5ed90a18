//! What pods and their claims count for in a ResourceQuota, as the API server counts.

use std::collections::{BTreeMap, BTreeSet};

use smol_str::format_smolstr;

use super::Needs;
use crate::{
    claims::Need,
    ledger::Ledger,
    model::{
        Amount, CLAIM_COUNT_QUOTA, ClaimSpec, DEVICE_QUOTA_SUFFIX, GroupKey, Name, Object, Place, Pod,
        Quantity, Quota, QuotaLimit, Resources, Version,
    },
};

/// What `allocationMode: All` counts for: the most devices that a claim can have.
const ALL_DEVICES: u64 = 32;

/// Amounts by their names in a quota. A negative one is given back.
#[derive(Clone, Debug, Default)]
pub struct QuotaDemand(pub BTreeMap<Name, Quantity>);

/// A limit that a demand would pass.
#[derive(Clone, Debug)]
pub struct QuotaShortage {
    quota: Name,
    pub resource: Name,
    limit: QuotaLimit,
    wanted: Quantity,
}

impl QuotaDemand {
    /// What creating the pod counts for.
    pub fn of_pod(pod: &Pod) -> Self {
        let mut demand = Self(["pods", "count/pods"].map(|name| (name.into(), 1.into())).into());
        for (name, amount) in pod.requirements().requests.nonzero() {
            let amount = Resources::quantity(name, amount);
            demand.0.extend([(name.clone(), amount), (format_smolstr!("requests.{name}"), amount)]);
        }
        demand
    }

    /// What creating a claim counts for. A request counts for its largest alternative in each class.
    pub fn of_claim(spec: &ClaimSpec) -> Self {
        let mut demand = Self([(CLAIM_COUNT_QUOTA.into(), 1.into())].into());
        for request in &spec.requests {
            let mut by_class = BTreeMap::new();
            for alternative in &request.alternatives {
                let count = if let Amount::Exactly(count) = alternative.amount { count } else { ALL_DEVICES };
                let most = by_class.entry(&alternative.class).or_insert(count);
                *most = count.max(*most);
            }
            for (class, count) in by_class {
                *demand.0.entry(format_smolstr!("{class}{DEVICE_QUOTA_SUFFIX}")).or_default() +=
                    Quantity::from(i64::try_from(count).unwrap_or(i64::MAX));
            }
        }
        demand
    }

    /// What is yet to be created for these pods: their claims, and each pod that no API server has stored.
    pub fn of_missing(pods: &[Needs]) -> Self {
        let mut demand = Self::default();
        let mut counted = BTreeSet::new();
        for needs in pods {
            if needs.pod.version == Version::default() {
                demand.add(&Self::of_pod(&needs.pod));
            }
            let missing = needs.uncreated().filter(|need| counted.insert(&need.key));
            missing.filter_map(Need::valid_spec).for_each(|spec| demand.add(&Self::of_claim(spec)));
        }
        demand
    }

    /// What the places that are kept for the namespace's groups count for, but for those of `except`. A mover that has yet
    /// to leave counts in place of its successor.
    pub fn of_places(namespace: &Name, except: &[GroupKey], ledger: &Ledger) -> Self {
        let mut demand = Self::default();
        for kept in
            ledger.reservations().filter(|it| it.namespace == *namespace && !except.contains(&it.group_key()))
        {
            let counts = |place: &&Place| kept.landing.is_none() || ledger.has_left(kept, place);
            kept.places.iter().filter(counts).for_each(|place| demand.add(&Self(place.quota.clone())));
        }
        demand
    }

    /// Whether the namespace's quotas would allow this much, were nothing else in use.
    pub fn is_within_limits(&self, namespace: &Name, ledger: &Ledger) -> bool {
        let mut limits = ledger.quotas_in(namespace).flat_map(|quota| &quota.limits);
        limits.all(|(resource, limit)| self.0.get(resource).is_none_or(|amount| *amount <= limit.hard))
    }

    /// Whether it has any of this resource.
    pub fn has(&self, resource: &str) -> bool {
        self.0.contains_key(resource)
    }

    /// Adds the other's amounts.
    pub fn add(&mut self, other: &Self) {
        other.0.iter().for_each(|(name, amount)| *self.0.entry(name.clone()).or_default() += *amount);
    }

    /// The demand that gives this one back.
    pub fn negated(&self) -> Self {
        Self(self.0.iter().map(|(name, amount)| (name.clone(), Quantity::ZERO - *amount)).collect())
    }

    /// Each limit in the namespace that it would pass, once `first` has been charged.
    pub fn shortages(&self, first: &Self, namespace: &Name, ledger: &Ledger) -> Vec<QuotaShortage> {
        let shortage = |quota: &Quota, resource: &Name, wanted: Quantity| {
            let limit = first.charged(resource, *quota.limits.get(resource)?);
            (limit.used + wanted > limit.hard).then(|| QuotaShortage {
                quota: quota.key.name.clone(),
                resource: resource.clone(),
                limit,
                wanted,
            })
        };
        let quotas = ledger.quotas_in(namespace);
        quotas
            .flat_map(|quota| self.0.iter().filter_map(|(name, wanted)| shortage(quota, name, *wanted)))
            .collect()
    }

    /// Counts it as used, in a ledger that no API server feeds.
    pub fn charge(&self, namespace: &Name, ledger: &mut Ledger) {
        for mut quota in Vec::from_iter(ledger.quotas_in(namespace).map(|quota| Quota::clone(quota))) {
            quota.limits.iter_mut().for_each(|(resource, limit)| *limit = self.charged(resource, *limit));
            ledger.apply(Object::Quota(quota));
        }
    }

    fn charged(&self, resource: &Name, limit: QuotaLimit) -> QuotaLimit {
        let used = limit.used + self.0.get(resource).copied().unwrap_or_default();
        QuotaLimit { used: used.max(Quantity::ZERO), ..limit }
    }
}

impl QuotaShortage {
    /// One sentence. `who_needs` is such as "the pod needs".
    pub fn describe(&self, who_needs: &str) -> String {
        let Self { quota, resource, limit: QuotaLimit { hard, used }, wanted } = self;
        format!(
            "ResourceQuota {quota} has {used} of {hard} {resource} in use, and {who_needs} {wanted} more."
        )
    }
}
