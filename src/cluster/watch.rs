//! Follows one kind of object for good: through outages, and from one API version to the next.

use std::{convert::Infallible, pin::pin, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::StreamExt;
use kube::{
    Api,
    core::{ApiResource, GroupVersionKind},
    runtime::watcher::{self, Event, ListSemantic, watcher},
};
use tokio::time::{Instant, sleep};

use super::{CallError, Cluster, Raw, read::PAGE_SIZE};
use crate::wire::{Resource, Source};

/// How often we look for a kind that is not served.
const REDISCOVERY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);

pub enum Change<'a, T> {
    /// A list is about to be asked for, at this version.
    Listing(Resource),
    /// Everything there is. Objects that have gone meanwhile get no other notice.
    Listed(Vec<T>),
    Applied(T),
    /// The object was deleted, or `decode` has no use for it.
    Dropped(&'a Raw),
    /// The cluster serves no version that we can read. Repeats for as long as that lasts.
    Unserved,
    /// A new list follows once the fault has passed.
    Failed(CallError),
}

/// Delays that grow to a few seconds, without end.
pub fn retry_delays() -> impl Iterator<Item = Duration> + Send {
    let delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(MAX_RETRY_DELAY / 2);
    delays.with_jitter().without_max_times().build()
}

impl Cluster {
    /// Never returns. To start over with a list, drop the future and call again.
    pub async fn follow<T>(
        &self,
        source: Source,
        decode: impl Fn(&Raw) -> Option<T>,
        mut sink: impl FnMut(Change<T>),
    ) -> Infallible {
        let mut delays = retry_delays();
        loop {
            let started = Instant::now();
            let error = match self.discover(source).await {
                Ok(Some(resource)) => self.watch(resource, &decode, &mut sink).await,
                Ok(None) => {
                    sink(Change::Unserved);
                    sleep(REDISCOVERY).await;
                    continue;
                }
                Err(error) => error,
            };
            sink(Change::Failed(error));
            if started.elapsed() > 10 * MAX_RETRY_DELAY {
                delays = retry_delays();
            }
            sleep(delays.next().unwrap_or(MAX_RETRY_DELAY)).await;
        }
    }

    /// Lists and watches until something fails that resuming cannot mend.
    async fn watch<T>(
        &self,
        resource: Resource,
        decode: impl Fn(&Raw) -> Option<T>,
        mut sink: impl FnMut(Change<T>),
    ) -> CallError {
        let Source { group, kind, plural, .. } = resource.source;
        let dynamic =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, resource.version, kind), plural);
        // Never a cached list: it could be older than what we have seen, and make a used device look free.
        let config = watcher::Config::default().list_semantic(ListSemantic::MostRecent).page_size(PAGE_SIZE);
        let mut events = pin!(watcher(Api::<Raw>::all_with(self.client.clone(), &dynamic), config));
        let mut listed = Vec::new();
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => {
                    listed.clear();
                    sink(Change::Listing(resource));
                }
                Ok(Event::InitApply(raw)) => listed.extend(decode(&raw)),
                Ok(Event::InitDone) => sink(Change::Listed(std::mem::take(&mut listed))),
                Ok(Event::Apply(raw)) => sink(decode(&raw).map_or(Change::Dropped(&raw), Change::Applied)),
                Ok(Event::Delete(raw)) => sink(Change::Dropped(&raw)),
                // The watcher lists again after an expired version, and resumes after a cut connection.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(watcher::Error::WatchFailed(kube::Error::ReadEvents(_))) => {
                    sleep(Duration::from_millis(100)).await
                }
                Err(error) => return self.explain(error, resource),
            }
        }
        CallError::Unknown("the watch ended".into())
    }

    fn explain(&self, error: watcher::Error, resource: Resource) -> CallError {
        use watcher::Error::*;
        match error {
            WatchError(status)
            | InitialListFailed(kube::Error::Api(status))
            | WatchStartFailed(kube::Error::Api(status))
            | WatchFailed(kube::Error::Api(status)) => {
                CallError::from_status(status.code, *status, &resource.collection(None))
            }
            other => self.unreachable(&other),
        }
    }
}
