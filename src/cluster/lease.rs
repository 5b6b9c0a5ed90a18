//! Leader election: compare-and-swap on one Lease.
//!
//! Nobody's wall clock is trusted. The holder counts its term from when it sent its last renewal,
//! and a candidate counts a longer time from when it first saw that renewal.

use std::{convert::Infallible, net::SocketAddr, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{CallError, Cluster};
use crate::{
    model::Timestamp,
    wire::{Request, Source},
};

const NAME: &str = "claimant";
const LEASES: Source =
    Source { group: "coordination.k8s.io", versions: &["v1"], plural: "leases", kind: "Lease" };
const GUARD_ANNOTATION: &str = "claimant/guard-address";
const API_ANNOTATION: &str = "claimant/api-address";

/// How long a candidate waits for a renewal.
const DURATION: Duration = Duration::from_secs(15);
/// How long the holder acts on one. The difference allows for clocks that run at different rates.
const TERM: Duration = Duration::from_secs(13);
const RENEW_EVERY: Duration = Duration::from_secs(2);
const POLL_EVERY: Duration = Duration::from_secs(1);
/// Short enough for several tries within a term.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// Where the other replica reaches this one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    pub guard: Option<SocketAddr>,
    pub api: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Leader {
    #[default]
    Nobody,
    Us,
    Other(Addresses),
}

pub enum LeaseEvent {
    /// We lead until then.
    Held(Instant),
    /// Somebody else leads, or nobody does.
    Seen(Leader),
    Failed(CallError),
}

pub struct Election {
    cluster: Cluster,
    identity: String,
    addresses: Addresses,
    /// The Lease as last read or written, and since when we have known that version.
    known: Option<(Lease, Instant)>,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Election {
    pub fn new(cluster: Cluster, addresses: Addresses) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.into());
        Self { cluster, identity: format!("{host}_{}", uuid::Uuid::new_v4()), addresses, known: None }
    }

    /// Once `resign` is cancelled, gives up the Lease and only reports who leads.
    pub async fn run(mut self, resign: CancellationToken, mut sink: impl FnMut(LeaseEvent)) -> Infallible {
        loop {
            let resigned = resign.is_cancelled();
            let late = || CallError::Unknown(format!("no reply from the API server in {CALL_TIMEOUT:?}"));
            let event = timeout(CALL_TIMEOUT, self.step(resigned)).await.unwrap_or_else(|_| Err(late()));
            let pause = if matches!(event, Ok(LeaseEvent::Held(_))) { RENEW_EVERY } else { POLL_EVERY };
            sink(event.unwrap_or_else(LeaseEvent::Failed));
            if resigned {
                sleep(POLL_EVERY / 5).await;
            } else {
                resign.run_until_cancelled(sleep(pause)).await;
            }
        }
    }

    async fn step(&mut self, resigned: bool) -> Result<LeaseEvent, CallError> {
        let path = LEASES.stable().object(Some(self.cluster.namespace()), NAME);
        let read: Option<Lease> = self.cluster.get(path.clone()).await?;
        let since = self
            .known
            .as_ref()
            .filter(|(known, _)| Some(known) == read.as_ref())
            .map_or_else(Instant::now, |(_, since)| *since);
        // Deleting the Lease does not end its holder's term, so the last one seen still counts.
        if let Some(lease) = &read {
            self.known = Some((lease.clone(), since));
        }
        let current =
            self.known.as_ref().filter(|(_, since)| since.elapsed() < DURATION).map(|(lease, _)| lease);
        let ours = read.as_ref().and_then(holder) == Some(&self.identity);
        if let Some(lease) =
            current.filter(|lease| holder(lease).is_some_and(|holder| holder != self.identity))
        {
            let address = |key| lease.metadata.annotations.as_ref()?.get(key)?.parse().ok();
            let addresses = Addresses { guard: address(GUARD_ANNOTATION), api: address(API_ANNOTATION) };
            return Ok(LeaseEvent::Seen(Leader::Other(addresses)));
        }
        if resigned && !ours {
            return Ok(LeaseEvent::Seen(Leader::Nobody));
        }
        let (sent, exists) = (Instant::now(), read.is_some());
        let next = json!(self.claim(read.unwrap_or_default(), ours, resigned));
        let request = match exists {
            true => Request::replace(path, next),
            false => Request::create(LEASES.stable().collection(Some(self.cluster.namespace())), next),
        };
        match self.cluster.fetch(request).await {
            Ok(lease) => self.known = Some((lease, Instant::now())),
            Err(CallError::Conflict(_)) if !ours => return Ok(LeaseEvent::Seen(Leader::Nobody)),
            Err(error) => return Err(error),
        }
        Ok(if resigned { LeaseEvent::Seen(Leader::Nobody) } else { LeaseEvent::Held(sent + TERM) })
    }

    /// The Lease taken, renewed or given up. It keeps the version that was read.
    fn claim(&self, mut lease: Lease, ours: bool, resigned: bool) -> Lease {
        lease.metadata.name = Some(NAME.into());
        let annotations = lease.metadata.annotations.get_or_insert_default();
        for (key, address) in [(GUARD_ANNOTATION, self.addresses.guard), (API_ANNOTATION, self.addresses.api)]
        {
            annotations.remove(key);
            annotations.extend(address.map(|address| (key.into(), address.to_string())));
        }
        let (spec, now) = (lease.spec.get_or_insert_default(), Some(MicroTime(Timestamp::now())));
        if !ours {
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            spec.acquire_time = now.clone();
        }
        spec.holder_identity = (!resigned).then(|| self.identity.clone());
        spec.lease_duration_seconds = Some(DURATION.as_secs() as i32);
        spec.renew_time = now;
        lease
    }
}
