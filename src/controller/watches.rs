//! Feeds the state from the API server.

use std::collections::BTreeSet;

use tracing::{info, warn};

use super::{Handle, Stop};
use crate::{
    cluster::{CallError, Change, Raw},
    model::{Kind, KueueObject, Object, ObjectKey, Phase, Pod, Version, printable},
    reconcile::Event,
    wire::{self, Detail, Interner, Source},
};

const NO_DRA: &str = "the API server serves no DRA API. Kubernetes 1.34 and later do by default. Older releases need \
    --feature-gates=DynamicResourceAllocation=true, and --runtime-config=resource.k8s.io/v1beta1=true (1.32, 1.33) or \
    --runtime-config=resource.k8s.io/v1alpha3=true (1.31)";

pub(super) fn follow(handle: Handle, kind: Kind, detail: Detail) -> impl Future<Output = Stop> {
    let topic = Source::of(kind).plural;
    match kind {
        Kind::PodGroup => handle.health.starting_beside_the_guard(topic, "still reading the cluster"),
        _ if Kind::FOR_SERVING.contains(&kind) => handle.health.starting(topic, "still reading the cluster"),
        _ => handle.health.starting_beside_the_guard(topic, "still reading what choosing a node takes"),
    }
    feed(handle, kind, detail)
}

async fn feed(handle: Handle, kind: Kind, detail: Detail) -> Stop {
    let mut feed = Feed {
        handle: &handle,
        kind,
        unserved: false,
        listed: BTreeSet::new(),
        held_back: Vec::new(),
        interner: Interner::default(),
    };
    loop {
        let following = handle.cluster.follow(Source::of(kind), |change| feed.take(change, detail));
        tokio::select! {
            biased;
            () = handle.relist_claims.notified(), if kind == Kind::Claim => {}
            never = following => match never {},
        }
    }
}

/// A claim or slice with a fault is kept, so that it still blocks its devices or its pool.
fn decode(kind: Kind, raw: &Raw, detail: Detail) -> Option<Object> {
    let complain = |fault: &dyn std::fmt::Display| {
        let object = ObjectKey::new(kind, raw.namespace(), raw.name());
        warn!(%object, fault = printable(&fault.to_string()), "cannot decode");
    };
    let decode = |detail| wire::decode(kind, raw.json(), detail).inspect_err(|error| complain(error)).ok();
    // A pod whose affinity we cannot read must still get its devices.
    let object = decode(detail)
        .or_else(|| (detail == Detail::Scoring && kind == Kind::Pod).then(|| decode(Detail::Serving))?)?;
    let fault = match &object {
        Object::Pod(pod) if !matters(pod) => return None,
        Object::Quota(quota) if quota.limits_on_claims().next().is_none() => return None,
        Object::Kueue(KueueObject::Workload(workload)) if workload.is_over => return None,
        Object::Claim(claim) => claim.unreadable.as_deref().or(claim.spec.as_ref().err().map(AsRef::as_ref)),
        Object::Template(template) => template.spec.as_ref().err().map(AsRef::as_ref),
        Object::Slice(slice) => slice.fault.as_deref(),
        Object::Class(class) => class.fault.as_ref(),
        _ => None,
    };
    fault.inspect(|fault| complain(fault));
    Some(object)
}

/// A pod without devices matters as load, or because it has succeeded and counts toward its group's size.
fn matters(pod: &Pod) -> bool {
    let is_load = pod.scheduling.is_some() && pod.phase != Phase::Finished;
    pod.takes_turns() || is_load || (pod.succeeded && pod.group_key().is_some())
}

struct Feed<'a> {
    handle: &'a Handle,
    kind: Kind,
    unserved: bool,
    /// Of the list that is being read.
    listed: BTreeSet<ObjectKey>,
    /// The objects of a list of claims or slices. The guard must see all of it or none.
    held_back: Vec<Object>,
    interner: Interner,
}

impl Feed<'_> {
    fn take(&mut self, change: Change, detail: Detail) {
        let handle = self.handle;
        let kind = self.kind;
        let plural = Source::of(self.kind).plural;
        let observe = |event| {
            handle.note_usage(&event);
            handle.update(|state, now| state.observe(event, now))
        };
        let report = |problem| match Kind::JUDGED_BY.contains(&kind) {
            true => handle.health.set(plural, problem),
            false => handle.health.degrade(plural, problem),
        };
        match change {
            Change::Applied(raw) if let Some(mut object) = decode(kind, raw, detail) => {
                self.interner.intern(&mut object);
                if let Object::Claim(claim) = &object {
                    *handle.newest_claim.lock() = claim.version;
                }
                observe(Event::Applied(object.into()));
            }
            Change::Interrupted => observe(Event::Interrupted(kind)),
            Change::Resumed => {
                self.set_unlisted(false);
                observe(Event::Resumed(kind));
                handle.health.clear(plural);
            }
            Change::Distrusted => {
                self.unserved = false;
                *handle.newest_claim.lock() = Version::default();
                observe(Event::Distrusted(kind));
            }
            // An object that we have no use for counts as gone.
            Change::Applied(raw) | Change::Deleted(raw) => {
                let key = ObjectKey::new(kind, raw.namespace(), raw.name());
                observe(Event::Deleted(key, raw.version().unwrap_or_default()));
            }
            Change::Listing(resource) => {
                self.unserved = false;
                self.listed.clear();
                self.held_back.clear();
                handle.apis.write().set(kind, resource);
                handle.update(|state, _| match kind {
                    Kind::Claim => state.ledger.features.max_consumers = resource.max_consumers(),
                    Kind::Context => state.ledger.features.scheduling_contexts = true,
                    _ => {}
                });
                observe(Event::Listing(kind));
            }
            Change::Listed(raw) if Kind::JUDGED_BY.contains(&kind) => {
                self.held_back.extend(decode(kind, raw, detail))
            }
            // One at a time, so that no review waits for a long list.
            Change::Listed(raw) => {
                let Some(mut object) = decode(kind, raw, detail) else { return };
                self.interner.intern(&mut object);
                self.listed.insert(object.key());
                observe(Event::Applied(object.into()));
            }
            Change::ListEnded => {
                let count = self.listed.len() + self.held_back.len();
                info!(resource = plural, version = handle.apis.read().of(kind).version, count, "listed");
                self.set_served(true);
                self.set_unlisted(false);
                observe(match Kind::JUDGED_BY.contains(&kind) {
                    true => Event::listed(kind, std::mem::take(&mut self.held_back), &handle.ledger()),
                    false => Event::Listed {
                        changed: Vec::new(),
                        kind,
                        gone: handle.ledger().missing_from(kind, &std::mem::take(&mut self.listed)),
                    },
                });
                if matches!(kind, Kind::Claim | Kind::Slice | Kind::Pod) {
                    handle.review_usage(kind);
                }
                handle.health.clear(plural);
                handle.claims_listed.notify_one();
            }
            Change::Unserved
                if matches!(
                    kind,
                    Kind::TaintRule
                        | Kind::Context
                        | Kind::PodGroup
                        | Kind::Topology
                        | Kind::Workload(_)
                        | Kind::Kueue(_)
                ) || kind.is_for_volumes() =>
            {
                handle.health.clear(plural);
                if !std::mem::replace(&mut self.unserved, true) {
                    handle.update(|state, _| {
                        state.ledger.features.scheduling_contexts &= kind != Kind::Context
                    });
                    self.set_served(false);
                    observe(Event::listed(kind, Vec::new(), &handle.ledger()));
                }
            }
            // What we know is kept: the objects are still stored, and their devices in use.
            Change::Unserved => report(NO_DRA.into()),
            Change::Failed(error @ CallError::Forbidden(_)) if kind == Kind::PodGroup => {
                self.go_on_without("their claims are not created or released", &error)
            }
            // Also where a custom resource's conversion webhook is down.
            Change::Failed(error) if matches!(kind, Kind::Workload(_)) => self.go_on_without(
                "their groups are judged by their pods alone, and no eviction counts against a Job",
                &error,
            ),
            Change::Failed(error @ CallError::Forbidden(_)) if matches!(kind, Kind::Kueue(_)) => {
                self.go_on_without("Kueue gets no answer", &error)
            }
            // Its conversion webhook may be down. What is reserved for its Workloads stays.
            Change::Failed(error) if matches!(kind, Kind::Kueue(_)) => handle
                .health
                .degrade_slightly(plural, format!("cannot watch {plural}, so Kueue gets no answer: {error}")),
            Change::Failed(error @ CallError::Forbidden(_)) if kind == Kind::Quota => {
                self.go_on_without("groups that wait may keep a quota on devices from each other", &error)
            }
            Change::Failed(error @ CallError::Forbidden(_)) if kind.is_for_volumes() => {
                self.set_unlisted(true);
                self.go_on_without("the volumes that depend on them are not checked", &error)
            }
            // They do not count as listed then, and whoever chooses victims looks at that.
            Change::Failed(error @ CallError::Forbidden(_)) if kind == Kind::DisruptionBudget => {
                let message =
                    format!("cannot watch {plural}, so victims cannot be checked against them: {error}");
                handle.health.degrade_slightly(plural, message)
            }
            Change::Failed(error) => report(format!("cannot watch {plural}: {error}")),
        }
    }

    /// Says whether an object of the kind that the cache lacks does not exist.
    fn set_served(&self, served: bool) {
        match self.kind {
            Kind::PodGroup => self.handle.update(|state, _| state.ledger.set_pod_groups_served(served)),
            Kind::Workload(kind) => self.handle.update(|state, _| state.ledger.set_has_every(kind, served)),
            _ => {}
        }
    }

    fn set_unlisted(&self, is_unlisted: bool) {
        if self.kind.is_for_volumes() {
            self.handle.update(|state, now| {
                state.ledger.set_unlisted(self.kind, is_unlisted);
                state.propagate(now);
            });
        }
    }

    /// A role that lacks the kind must not stop the pods that have nothing to do with it.
    fn go_on_without(&self, consequence: &str, error: &CallError) {
        let Self { handle, kind, .. } = *self;
        let plural = Source::of(kind).plural;
        let message = format!("cannot watch {plural}, so {consequence}: {error}");
        handle.health.degrade_slightly(plural, message);
        if !handle.read(|state, _| state.listed.include(&[kind])) {
            self.set_served(false);
            let event = Event::listed(kind, Vec::new(), &handle.ledger());
            handle.update(|state, now| state.observe(event, now));
        }
    }
}
