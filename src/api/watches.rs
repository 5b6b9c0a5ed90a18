//! Feeds the desk from the API server. These watches exist only while the API is on.

use tracing::warn;

use super::{
    Api,
    desk::{Applicant, Item, News},
};
use crate::{
    cluster::{Change, Raw},
    controller::Stop,
    model::PodKey,
    scoring::{Fact, FactKey, FactKind},
    wire::{self, Source},
};

pub(super) const KINDS: [FactKind; 4] =
    [FactKind::Workload, FactKind::Host, FactKind::Namespace, FactKind::Topology];

/// Under which name the watch's problems show in `/readyz`.
fn topic(kind: FactKind) -> &'static str {
    match kind {
        FactKind::Workload => "pods, for the scheduler API",
        FactKind::Host => "nodes, for the scheduler API",
        FactKind::Namespace => "namespaces, for the scheduler API",
        FactKind::Topology => "noderesourcetopologies, for the scheduler API",
    }
}

pub(super) async fn follow(api: Api, kind: FactKind) -> Stop {
    let (health, topic, mut unserved) = (&api.handle.health, topic(kind), false);
    health.starting(topic, "still reading the cluster for the scheduler API");
    let listed = |items| {
        api.news.lock().push(News::Listed(kind, items));
        api.unlisted.lock().remove(&kind);
    };
    let take = |change: Change<Item>| match change {
        Change::Applied(item) => api.news.lock().push(News::Applied(item)),
        Change::Dropped(raw) => api.news.lock().push(News::Deleted(key(kind, raw))),
        Change::Listing(_) => unserved = false,
        Change::Resumed => health.clear(topic),
        Change::Interrupted | Change::Distrusted => {}
        Change::Listed(items) => {
            listed(items);
            health.clear(topic);
        }
        Change::Unserved => {
            if !std::mem::replace(&mut unserved, true) {
                listed(Vec::new());
            }
            health.clear(topic);
        }
        Change::Failed(error) => health.degrade(topic, format!("cannot watch {topic}: {error}")),
    };
    match api.handle.cluster.follow(Source::of_fact(kind), |raw| decode(kind, raw), take).await {}
}

fn decode(kind: FactKind, raw: &Raw) -> Option<Item> {
    let item = wire::decode_fact(kind, raw.json()).and_then(|fact| match fact {
        Fact::Workload(workload) if workload.node.is_none() => {
            Applicant::of(workload, raw.json()).map(Item::Unbound)
        }
        fact => Ok(Item::Fact(fact)),
    });
    item.inspect_err(|error| warn!(%error, "cannot decode")).ok()
}

fn key(kind: FactKind, raw: &Raw) -> FactKey {
    match kind {
        FactKind::Workload => FactKey::Workload(PodKey::new(raw.namespace(), raw.name())),
        FactKind::Host => FactKey::Host(raw.name().into()),
        FactKind::Namespace => FactKey::Namespace(raw.name().into()),
        FactKind::Topology => FactKey::Topology(raw.name().into()),
    }
}
