//! ResourceQuotas.

use std::collections::BTreeMap;

use super::{Name, Quantity, QuotaKey};

/// The name under which a quota limits the number of claims.
pub const CLAIM_COUNT_QUOTA: &str = "count/resourceclaims.resource.k8s.io";
/// After the name of a DeviceClass, the name under which a quota limits the devices that claims ask of it.
pub const DEVICE_QUOTA_SUFFIX: &str = ".deviceclass.resource.k8s.io/devices";

/// A ResourceQuota. One with scopes applies to no claim and only to some pods, and so has no limits here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Quota {
    pub key: QuotaKey,
    pub limits: BTreeMap<Name, QuotaLimit>,
}

/// One resource of a quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QuotaLimit {
    pub hard: Quantity,
    pub used: Quantity,
}

impl Quota {
    /// The limits that are charged when a claim is created.
    pub fn limits_on_claims(&self) -> impl Iterator<Item = (&Name, &QuotaLimit)> {
        self.limits
            .iter()
            .filter(|(name, _)| *name == CLAIM_COUNT_QUOTA || name.ends_with(DEVICE_QUOTA_SUFFIX))
    }
}
