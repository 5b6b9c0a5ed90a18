//! Who leads, with which settings, and whether the guard is in force, by the Lease and the webhook configuration.

use serde::Serialize;
use serde_json::Value;

use crate::{
    model::Timestamp,
    wire::{
        Extras, GUARD_IN_FORCE_ANNOTATION, LEASES, SETTINGS_ANNOTATION, SETTINGS_TERM_ANNOTATION, Source,
        USUAL_NAMESPACE, VALIDATING_WEBHOOKS,
    },
};

/// Who holds the Lease, and since when.
#[derive(Clone, Serialize)]
pub struct LeaseHolder {
    pub state: LeaderState,
    pub holder: Option<String>,
    pub namespace: Option<String>,
    pub since: Option<Timestamp>,
}

/// Whether a replica leads.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum LeaderState {
    Leading,
    /// The holder has not renewed the Lease in time.
    Lapsed,
    Vacant,
    NoLease,
    Unknown,
}

/// Whether the guard judges allocations, and if not, why.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum GuardState {
    InForce,
    /// It is armed, and no replica leads.
    Unanswered,
    /// It is armed, and no leader has seen it work since the webhooks last changed.
    Unconfirmed,
    Disarmed,
    /// The Lease says so, and the webhook configuration is missing or may not be read.
    NotInForce,
    Absent,
    Unknown,
}

/// What claimant's own objects say of it.
pub struct Installation {
    pub leader: LeaseHolder,
    pub guard: GuardState,
    /// claimant's namespace, if its webhook configuration or its Lease says.
    pub namespace: Option<String>,
    /// The settings that the last leader has published, as text. A leader of 0.2.0 publishes none.
    pub settings: Option<String>,
}

impl Installation {
    /// Any tenant can make a Lease with claimant's name. So the one in the namespace that the webhook configuration
    /// names counts, or else the one in the usual namespace, or else the one renewed last.
    pub fn of(extras: &Extras) -> Self {
        let is_in = |lease: &Value, namespace: &str| lease["metadata"]["namespace"] == namespace;
        let home = extras.guard.namespace();
        let leases = extras.leases.iter().filter(|lease| home.is_none_or(|home| is_in(lease, home)));
        let lease =
            leases.max_by_key(|lease| (is_in(lease, USUAL_NAMESPACE), time(&lease["spec"]["renewTime"])));
        let lease = lease.unwrap_or(&Value::Null);
        let annotation = |key| lease["metadata"]["annotations"][key].as_str();
        let is_current =
            annotation(SETTINGS_TERM_ANNOTATION) == Some(&lease["spec"]["leaseTransitions"].to_string());
        let leader = LeaseHolder::of(lease, extras);
        Self {
            guard: GuardState::of(extras, leader.state, annotation(GUARD_IN_FORCE_ANNOTATION)),
            namespace: home.map(Into::into).or(leader.namespace.clone()),
            settings: annotation(SETTINGS_ANNOTATION).filter(|_| is_current).map(Into::into),
            leader,
        }
    }
}

/// Whether the cluster may have such an object though none was read. Only a dump shows that it has none.
fn may_be_missing(extras: &Extras, source: Source) -> bool {
    extras.header.is_none() || extras.unseen().iter().any(|unlisted| unlisted.resource == source.plural)
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

impl LeaseHolder {
    /// `lease` is null if none was found.
    fn of(lease: &Value, extras: &Extras) -> Self {
        let spec = &lease["spec"];
        let holder = spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty());
        let has_lapsed = extras.header.as_ref().is_some_and(|header| {
            let age = header.taken_at.as_second() - time(&spec["renewTime"]).unwrap_or_default().as_second();
            age > spec["leaseDurationSeconds"].as_i64().unwrap_or_default()
        });
        Self {
            state: match holder {
                None if lease.is_null() && may_be_missing(extras, LEASES) => LeaderState::Unknown,
                None if lease.is_null() => LeaderState::NoLease,
                None => LeaderState::Vacant,
                Some(_) if has_lapsed => LeaderState::Lapsed,
                Some(_) => LeaderState::Leading,
            },
            holder: holder.map(Into::into),
            namespace: lease["metadata"]["namespace"].as_str().map(Into::into),
            since: holder.and(time(&spec["acquireTime"])),
        }
    }
}

impl GuardState {
    /// `said` is what the Lease says of the guard. It counts only where the webhook configuration was not read.
    fn of(extras: &Extras, leader: LeaderState, said: Option<&str>) -> Self {
        match (extras.guard.exists(), said) {
            (false, Some("true")) if leader == LeaderState::Leading => Self::InForce,
            (false, Some("true")) => Self::Unanswered,
            (false, Some(_)) => Self::NotInForce,
            (false, None) if may_be_missing(extras, VALIDATING_WEBHOOKS) => Self::Unknown,
            (false, None) => Self::Absent,
            _ if !extras.guard.is_armed() => Self::Disarmed,
            _ if matches!(leader, LeaderState::Lapsed | LeaderState::Vacant) => Self::Unanswered,
            _ if !extras.guard.was_in_force() => Self::Unconfirmed,
            _ => Self::InForce,
        }
    }
}
