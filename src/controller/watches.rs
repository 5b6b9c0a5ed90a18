//! Feeds the state from the API server.

use tracing::{info, warn};

use super::{Handle, Stop};
use crate::{
    cluster::{Change, Raw},
    ledger::{Kind, Object, ObjectKey},
    model::{Version, printable},
    plan::Event,
    wire::{self, Source},
};

const NO_DRA: &str = "the API server serves no DRA API. Kubernetes 1.34 and later do by default. Older releases need \
    --feature-gates=DynamicResourceAllocation=true, and --runtime-config=resource.k8s.io/v1beta1=true (1.32, 1.33) or \
    --runtime-config=resource.k8s.io/v1alpha3=true (1.31)";

pub(super) fn follow(handle: Handle, kind: Kind) -> impl Future<Output = Stop> {
    handle.health.starting(Source::of(kind).plural, "still reading the cluster");
    feed(handle, kind)
}

async fn feed(handle: Handle, kind: Kind) -> Stop {
    let mut feed = Feed { handle: &handle, kind, unserved: false };
    loop {
        let following =
            handle.cluster.follow(Source::of(kind), |raw| decode(kind, raw), |change| feed.take(change));
        tokio::select! {
            biased;
            () = handle.relist_claims.notified(), if kind == Kind::Claim => {}
            never = following => match never {},
        }
    }
}

/// A claim or slice with a fault is kept, so that it still blocks its devices or its pool.
fn decode(kind: Kind, raw: &Raw) -> Option<Object> {
    let complain = |fault: &dyn std::fmt::Display| {
        let object = ObjectKey::new(kind, raw.namespace(), raw.name());
        warn!(%object, fault = printable(&fault.to_string()), "cannot decode");
    };
    let object = wire::decode(kind, raw.json()).inspect_err(|error| complain(error)).ok()?;
    let fault = match &object {
        Object::Pod(pod) if !pod.may_need_devices() => return None,
        Object::Claim(claim) => claim.unreadable.as_deref().or(claim.spec.as_ref().err().map(AsRef::as_ref)),
        Object::Template(template) => template.spec.as_ref().err().map(AsRef::as_ref),
        Object::Slice(slice) => slice.fault.as_deref(),
        Object::Class(class) => class.fault.as_ref(),
        _ => None,
    };
    fault.inspect(|fault| complain(fault));
    Some(object)
}

struct Feed<'a> {
    handle: &'a Handle,
    kind: Kind,
    unserved: bool,
}

impl Feed<'_> {
    fn take(&mut self, change: Change<Object>) {
        let (handle, kind, plural) = (self.handle, self.kind, Source::of(self.kind).plural);
        let observe = |event| handle.update(|state, now| state.observe(event, now));
        let report = |problem| match Kind::JUDGED_BY.contains(&kind) {
            true => handle.health.set(plural, problem),
            false => handle.health.degrade(plural, problem),
        };
        match change {
            Change::Applied(object) => {
                if let Object::Claim(claim) = &object {
                    *handle.newest_claim.lock() = claim.version;
                }
                observe(Event::Applied(object.into()));
            }
            Change::Interrupted => observe(Event::Interrupted(kind)),
            Change::Resumed => {
                observe(Event::Resumed(kind));
                handle.health.clear(plural);
            }
            Change::Distrusted => {
                self.unserved = false;
                *handle.newest_claim.lock() = Version::default();
                observe(Event::Distrusted(kind));
            }
            Change::Dropped(raw) => {
                observe(Event::Deleted(
                    ObjectKey::new(kind, raw.namespace(), raw.name()),
                    raw.version().unwrap_or_default(),
                ));
            }
            Change::Listing(resource) => {
                self.unserved = false;
                handle.apis.write().set(kind, resource);
                handle.update(|state, _| match kind {
                    Kind::Claim => state.features().max_consumers = resource.max_consumers(),
                    Kind::Context => state.features().scheduling_contexts = true,
                    _ => {}
                });
                observe(Event::Listing(kind));
            }
            Change::Listed(objects) => {
                info!(
                    resource = plural,
                    version = handle.apis.read().of(kind).version,
                    count = objects.len(),
                    "listed"
                );
                observe(Event::Listed(kind, objects));
                handle.health.clear(plural);
                handle.claims_listed.notify_one();
            }
            Change::Unserved if matches!(kind, Kind::TaintRule | Kind::Context) => {
                handle.health.clear(plural);
                if !std::mem::replace(&mut self.unserved, true) {
                    handle.update(|state, _| state.features().scheduling_contexts &= kind != Kind::Context);
                    observe(Event::Listed(kind, Vec::new()));
                }
            }
            // What we know is kept: the objects are still stored, and their devices in use.
            Change::Unserved => report(NO_DRA.into()),
            Change::Failed(error) => report(format!("cannot watch {plural}: {error}")),
        }
    }
}
