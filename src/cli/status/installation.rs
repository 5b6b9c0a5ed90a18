//! Who leads and whether the guard is in force, by the Lease and the webhook configuration.

use serde::Serialize;
use serde_json::Value;

use crate::{
    cli::lister::USUAL_NAMESPACE, cluster::GUARD_IN_FORCE_ANNOTATION, guard::Registration, input::Extras,
    model::Timestamp,
};

#[derive(Serialize)]
pub struct Leader {
    pub state: LeaderState,
    pub holder: Option<String>,
    pub namespace: Option<String>,
    pub since: Option<Timestamp>,
    /// What the last leader said of its guard, if it had one.
    #[serde(skip)]
    guard_in_force: Option<bool>,
}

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

/// claimant's namespace, if its webhook configuration or its Lease says.
pub fn own_namespace(extras: &Extras) -> Option<String> {
    let registration = Registration::of(&extras.guard);
    let leader = Leader::of(extras, &registration);
    registration.namespace.or(leader.namespace)
}

/// Files that are not a dump say nothing by what they leave out.
fn may_be_missing(extras: &Extras, resource: &str) -> bool {
    extras.header.is_none() || extras.unseen().iter().any(|unlisted| unlisted.resource == resource)
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

impl Leader {
    pub fn of(extras: &Extras, registration: &Registration) -> Self {
        let is_in = |lease: &Value, namespace: &str| lease["metadata"]["namespace"] == namespace;
        let home = registration.namespace.as_deref();
        let leases = extras.leases.iter().filter(|lease| home.is_none_or(|home| is_in(lease, home)));
        let Some(lease) =
            leases.max_by_key(|lease| (is_in(lease, USUAL_NAMESPACE), time(&lease["spec"]["renewTime"])))
        else {
            let state =
                if may_be_missing(extras, "leases") { LeaderState::Unknown } else { LeaderState::NoLease };
            return Self { state, holder: None, namespace: None, since: None, guard_in_force: None };
        };
        let spec = &lease["spec"];
        let holder = spec["holderIdentity"].as_str().filter(|holder| !holder.is_empty());
        let has_lapsed = extras.header.as_ref().is_some_and(|header| {
            let age = header.taken_at.as_second() - time(&spec["renewTime"]).unwrap_or_default().as_second();
            age > spec["leaseDurationSeconds"].as_i64().unwrap_or_default()
        });
        Self {
            state: match holder {
                None => LeaderState::Vacant,
                Some(_) if has_lapsed => LeaderState::Lapsed,
                Some(_) => LeaderState::Leading,
            },
            holder: holder.map(Into::into),
            namespace: lease["metadata"]["namespace"].as_str().map(Into::into),
            guard_in_force: lease["metadata"]["annotations"][GUARD_IN_FORCE_ANNOTATION]
                .as_str()
                .map(|said| said == "true"),
            since: holder.and(time(&spec["acquireTime"])),
        }
    }
}

impl GuardState {
    pub fn of(extras: &Extras, registration: &Registration, leader: &Leader) -> Self {
        match registration {
            Registration { exists: false, .. } if let Some(in_force) = leader.guard_in_force => {
                match leader.state {
                    _ if !in_force => Self::NotInForce,
                    LeaderState::Leading => Self::InForce,
                    _ => Self::Unanswered,
                }
            }
            Registration { exists: false, .. }
                if may_be_missing(extras, "validatingwebhookconfigurations") =>
            {
                Self::Unknown
            }
            Registration { exists: false, .. } => Self::Absent,
            Registration { is_armed: false, .. } => Self::Disarmed,
            _ if matches!(leader.state, LeaderState::Lapsed | LeaderState::Vacant) => Self::Unanswered,
            Registration { was_in_force: false, .. } => Self::Unconfirmed,
            _ => Self::InForce,
        }
    }
}
