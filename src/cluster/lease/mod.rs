//! Leader election: compare-and-swap on one Lease.
//!
//! Nobody's wall clock is trusted. The holder counts its term from when it sent its last renewal,
//! and a candidate counts a longer time from when it first saw that renewal.

#[cfg(test)]
mod tests;

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{CallError, Cluster};
use crate::{
    model::{Timestamp, Version},
    wire::{
        GUARD_IN_FORCE_ANNOTATION, LEASES, OWN_NAME, Request, SETTINGS_ANNOTATION, SETTINGS_TERM_ANNOTATION,
    },
};

const GUARD_ANNOTATION: &str = "claimant/guard-address";
const API_ANNOTATION: &str = "claimant/api-address";

/// How long a candidate waits for a renewal.
const DURATION: Duration = Duration::from_secs(15);
/// How long the holder acts on one. The difference allows for clocks that run at different rates.
const TERM: Duration = Duration::from_secs(13);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_secs(1);
/// Short enough for several tries within a term.
const READ_TIMEOUT: Duration = Duration::from_secs(3);
/// Longer, since a write goes through other people's admission webhooks.
const WRITE_TIMEOUT: Duration = Duration::from_secs(7);

/// Where the other replica reaches this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    pub guard: Option<SocketAddr>,
    pub api: Option<SocketAddr>,
}

/// Which replica leads, as this one sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Leader {
    #[default]
    Nobody,
    Us,
    Other(Addresses),
}

/// What one round of the election has shown.
pub enum LeaseEvent {
    /// We lead until then.
    Held(Instant),
    /// Somebody else leads, or nobody does. If that one has `renewed` the Lease since we last looked, it is running.
    Seen { leader: Leader, renewed: bool },
    /// The Lease could not be read or written.
    Failed(CallError),
}

/// One replica's candidacy for the Lease.
pub struct Election {
    cluster: Cluster,
    identity: String,
    addresses: Addresses,
    /// What the Lease says of the guard at each renewal.
    pub guard_in_force: Arc<AtomicBool>,
    /// What the Lease says of our settings while we hold it.
    pub settings: String,
    /// The Lease as last read or written, and since when we have known that version.
    known: Option<(Lease, Instant)>,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

fn version(lease: &Lease) -> Version {
    Version(lease.metadata.resource_version.as_ref().and_then(|text| text.parse().ok()).unwrap_or_default())
}

fn annotation<'a>(lease: &'a Lease, key: &str) -> Option<&'a String> {
    lease.metadata.annotations.as_ref()?.get(key)
}

const NOBODY: LeaseEvent = LeaseEvent::Seen { leader: Leader::Nobody, renewed: false };

impl Election {
    /// A candidate with an identity that no other process has.
    pub fn new(cluster: Cluster, addresses: Addresses) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| OWN_NAME.into());
        Self {
            cluster,
            identity: format!("{host}_{}", uuid::Uuid::new_v4()),
            addresses,
            guard_in_force: Arc::default(),
            settings: String::new(),
            known: None,
        }
    }

    /// While `standing` is false, gives up the Lease and only reports who leads.
    pub async fn run(
        mut self,
        mut standing: watch::Receiver<bool>,
        mut sink: impl FnMut(LeaseEvent),
    ) -> Infallible {
        loop {
            let resigned = !*standing.borrow_and_update();
            let started = Instant::now();
            let event = self.step(resigned).await.unwrap_or_else(LeaseEvent::Failed);
            let interval = match event {
                _ if resigned => POLL_EVERY / 5,
                LeaseEvent::Held(_) => RENEW_EVERY,
                _ => POLL_EVERY,
            };
            sink(event);
            let changed = async {
                if standing.changed().await.is_err() {
                    std::future::pending().await
                }
            };
            timeout_at(started + interval, changed).await.ok();
        }
    }

    async fn step(&mut self, resigned: bool) -> Result<LeaseEvent, CallError> {
        let path = LEASES.stable().object(Some(self.cluster.namespace()), OWN_NAME);
        let read = match self.cluster.fetch_within(READ_TIMEOUT, Request::get(path.clone())).await {
            Err(CallError::NotFound(_)) => None,
            read => Some(read?),
        };
        let renewed = read.as_ref().is_some_and(|lease| self.take_note_of(lease));
        if let Some(addresses) = self.other_leader() {
            return Ok(LeaseEvent::Seen { leader: Leader::Other(addresses), renewed });
        }
        let ours = read.as_ref().and_then(holder) == Some(&self.identity);
        if resigned && !ours {
            return Ok(NOBODY);
        }
        let sent = Instant::now();
        let request = match read {
            Some(lease) => Request::replace(path, json!(self.claim(lease, ours, resigned))),
            None => {
                let collection = LEASES.stable().collection(Some(self.cluster.namespace()));
                Request::create(collection, json!(self.claim(Lease::default(), ours, resigned)))
            }
        };
        match self.cluster.fetch_within(WRITE_TIMEOUT, request).await {
            Ok(lease) => {
                self.check_version(&lease);
                self.known = Some((lease, Instant::now()));
            }
            Err(CallError::Conflict(_)) if !ours => return Ok(NOBODY),
            Err(error) => return Err(error),
        }
        Ok(if resigned { NOBODY } else { LeaseEvent::Held(sent + TERM) })
    }

    /// Returns whether the Lease has changed since we last saw it.
    fn take_note_of(&mut self, lease: &Lease) -> bool {
        let went_back = self.check_version(lease);
        match &mut self.known {
            Some((known, _)) if version(known) == version(lease) => false,
            // Neither a restore of etcd nor deleting the Lease ends its holder's term.
            Some((known, _)) if went_back && holder(lease).is_none() => {
                known.metadata.resource_version.clone_from(&lease.metadata.resource_version);
                false
            }
            known => known.replace((lease.clone(), Instant::now())).is_some(),
        }
    }

    /// The Lease changes every two seconds, so it is the first to show a restore of etcd.
    fn check_version(&self, lease: &Lease) -> bool {
        let went_back = self.known.as_ref().is_some_and(|(known, _)| version(lease) < version(known));
        if went_back {
            self.cluster.start_over("the version of the Lease has gone backwards");
        }
        went_back
    }

    /// The addresses of the replica that leads, unless the Lease is ours to write.
    fn other_leader(&self) -> Option<Addresses> {
        let (lease, since) = self.known.as_ref()?;
        let is_held =
            holder(lease).is_some_and(|holder| holder != self.identity) && since.elapsed() < DURATION;
        let address = |key| annotation(lease, key)?.parse().ok();
        is_held.then(|| Addresses { guard: address(GUARD_ANNOTATION), api: address(API_ANNOTATION) })
    }

    /// The Lease taken, renewed or given up. It keeps the version that was read.
    fn claim(&self, mut lease: Lease, ours: bool, resigned: bool) -> Lease {
        lease.metadata.name = Some(OWN_NAME.into());
        let spec = lease.spec.get_or_insert_default();
        let now = Some(MicroTime(Timestamp::now()));
        if !ours {
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            spec.acquire_time = now.clone();
        }
        spec.holder_identity = (!resigned).then(|| self.identity.clone());
        spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
        spec.renew_time = now;
        let in_force = self.addresses.guard.map(|_| self.guard_in_force.load(Ordering::Relaxed));
        let annotations = lease.metadata.annotations.get_or_insert_default();
        for (key, value) in [
            (GUARD_ANNOTATION, self.addresses.guard.map(|address| address.to_string())),
            (API_ANNOTATION, self.addresses.api.map(|address| address.to_string())),
            (GUARD_IN_FORCE_ANNOTATION, in_force.map(|in_force| in_force.to_string())),
            (SETTINGS_ANNOTATION, Some(self.settings.clone())),
            (SETTINGS_TERM_ANNOTATION, spec.lease_transitions.map(|count| count.to_string())),
        ] {
            annotations.remove(key);
            annotations.extend(value.map(|value| (key.into(), value)));
        }
        lease
    }
}
