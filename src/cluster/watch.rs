//! Follows one kind of object for good: through outages, and from one API version to the next.
//!
//! kube's watcher is not used, because it hides the version that it resumes from. A server that is
//! asked for a version in its future, as after a restore of etcd, skips what came back without a word.

use std::{convert::Infallible, io, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::TryStreamExt;
use http_body_util::BodyExt;
use kube::core::Status;
use serde::Deserialize;
use tokio::{
    io::AsyncBufReadExt,
    time::{Instant, sleep, timeout},
};
use tokio_util::io::StreamReader;

use super::{CallError, Cluster, Raw, call::decode, position::Position, read::ListPage};
use crate::wire::{Request, Resource, Source, escape};

/// How often we look for a kind that is not served.
const REDISCOVERY: Duration = Duration::from_secs(5);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);
/// The server ends each watch after this long, which shows that the connection is alive.
const WATCH_LIFETIME: Duration = Duration::from_secs(15);
/// A watch that is cut sooner will probably be cut again, as by a proxy that answers with nothing.
const BRIEF: Duration = Duration::from_secs(1);
/// A watch that has shown nothing for this long has lost its connection.
const SILENCE: Duration = Duration::from_secs(20);

/// What following one kind shows, in the order in which it happened.
pub enum Change<'a> {
    /// A list is about to be asked for, at this version.
    Listing(Resource),
    /// The next object of the list. If the list fails, it starts again from [`Self::Listing`].
    Listed(&'a Raw),
    /// That was everything there is. Objects that have gone meanwhile get no other notice.
    ListEnded,
    Applied(&'a Raw),
    Deleted(&'a Raw),
    /// The watch has broken off. It is resumed, or a list follows.
    Interrupted,
    Resumed,
    /// What was reported so far is wrong. A list follows.
    Distrusted,
    /// The cluster serves no version that we can read. Repeats for as long as that lasts.
    Unserved,
    Failed(CallError),
}

/// Delays that grow to a few seconds, without end.
pub fn retry_delays() -> impl Iterator<Item = Duration> + Send {
    let delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(200))
        .with_max_delay(MAX_RETRY_DELAY / 2);
    delays.with_jitter().without_max_times().build()
}

async fn back_off(delays: &mut impl Iterator<Item = Duration>) {
    sleep(delays.next().unwrap_or(MAX_RETRY_DELAY)).await;
}

#[derive(Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum EventType {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

/// What one watch request shows.
enum Notice<'a> {
    Opened,
    Applied(&'a Raw),
    Deleted(&'a Raw),
    Bookmark(&'a Raw),
}

/// How a watch request ended, unless it failed.
enum End {
    OnTime,
    Cut,
    /// The server no longer has the version that it was asked for.
    Expired,
}

impl Cluster {
    /// Never returns. To start over with a list, drop the future and call again.
    pub async fn follow(&self, source: Source, mut sink: impl FnMut(Change)) -> Infallible {
        let mut fresh_starts = self.shared.fresh_starts.subscribe();
        loop {
            tokio::select! {
                biased;
                _ = fresh_starts.changed() => sink(Change::Distrusted),
                never = self.list_and_watch(source, &mut sink) => match never {},
            }
        }
    }

    async fn list_and_watch(&self, source: Source, sink: &mut impl FnMut(Change)) -> Infallible {
        let mut delays = retry_delays();
        let mut position = Position::default();
        loop {
            let started = Instant::now();
            let outcome = match self.discover(source).await {
                Ok(Some(resource)) => match self.list_into(resource, &mut position, sink).await {
                    Ok(()) => self.watch(resource, &mut position, sink).await,
                    failed => failed,
                },
                Ok(None) => {
                    sink(Change::Unserved);
                    sleep(REDISCOVERY).await;
                    continue;
                }
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                sink(Change::Failed(error));
            }
            if started.elapsed() > WATCH_LIFETIME {
                delays = retry_delays();
            } else {
                back_off(&mut delays).await;
            }
        }
    }

    async fn list_into(
        &self,
        resource: Resource,
        position: &mut Position,
        sink: &mut impl FnMut(Change),
    ) -> Result<(), CallError> {
        sink(Change::Listing(resource));
        let mut reached = Position::default();
        let take = |raw: &Raw| {
            reached.saw(raw, true);
            sink(Change::Listed(raw));
        };
        let version = self.list(resource, None, take).await?;
        if version < position.version {
            return self.versions_went_back(resource).await;
        }
        *position = Position { version, ..reached };
        sink(Change::ListEnded);
        Ok(())
    }

    /// Watches until only a new list will do.
    async fn watch(
        &self,
        resource: Resource,
        position: &mut Position,
        sink: &mut impl FnMut(Change),
    ) -> Result<(), CallError> {
        let mut delays = retry_delays();
        let mut interrupted = false;
        loop {
            let path = format!("{}?resourceVersion={}", resource.collection(None), position.version);
            let take = |notice: Notice| match notice {
                Notice::Opened if std::mem::take(&mut interrupted) => sink(Change::Resumed),
                Notice::Opened => {}
                Notice::Bookmark(raw) => position.advance(raw),
                Notice::Applied(raw) => {
                    position.saw(raw, true);
                    sink(Change::Applied(raw));
                }
                Notice::Deleted(raw) => {
                    position.saw(raw, false);
                    sink(Change::Deleted(raw));
                }
            };
            let started = Instant::now();
            let end = self.watch_once(&path, take).await;
            if let Ok(End::OnTime) = end {
                delays = retry_delays();
                continue;
            }
            interrupted = true;
            sink(Change::Interrupted);
            let mut failure = match end {
                Ok(End::Expired) => return Ok(()),
                end => end.err(),
            };
            loop {
                match failure {
                    Some(error @ CallError::Unserved(_)) => return Err(error),
                    Some(error) => {
                        let is_throttled = error == CallError::Throttled;
                        sink(Change::Failed(error));
                        if is_throttled {
                            self.hold_off().await;
                        }
                        back_off(&mut delays).await;
                    }
                    None if started.elapsed() < BRIEF => back_off(&mut delays).await,
                    None => sleep(Duration::from_millis(50)).await,
                }
                match self.can_resume(resource, position).await {
                    Ok(true) => break,
                    Ok(false) => return Ok(()),
                    Err(error) => failure = Some(error),
                }
            }
        }
    }

    /// Whether the server still has the history that led to `position`.
    async fn can_resume(&self, resource: Resource, position: &Position) -> Result<bool, CallError> {
        let page: ListPage = self.fetch(Request::get(position.check_path(resource))).await?;
        if position.is_ahead_of(&page) {
            self.versions_went_back(resource).await?;
        }
        Ok(position.is_confirmed_by(&page))
    }

    /// Does not return: [`Self::follow`] drops this future, and starts over like every other watch.
    async fn versions_went_back(&self, resource: Resource) -> Result<(), CallError> {
        self.start_over(&format!("the versions of {} have gone backwards", resource.source.plural));
        std::future::pending().await
    }

    /// Calls `wake` whenever one cluster-wide object may have changed. Failures are the reader's to report.
    pub async fn watch_object(&self, resource: Resource, name: &str, wake: impl Fn()) -> Infallible {
        let path = format!("{}?fieldSelector=metadata.name%3D{}", resource.collection(None), escape(name));
        loop {
            if !matches!(self.watch_once(&path, |_| wake()).await, Ok(End::OnTime)) {
                sleep(MAX_RETRY_DELAY).await;
            }
        }
    }

    /// `path` has a query already.
    async fn watch_once(&self, path: &str, mut take: impl FnMut(Notice)) -> Result<End, CallError> {
        #[derive(Deserialize)]
        struct Event {
            r#type: EventType,
            object: Raw,
        }
        let resets = self.connection_resets();
        let silent = |_| self.silent(resets, SILENCE);
        let request = Request::get(format!(
            "{path}&watch=true&allowWatchBookmarks=true&timeoutSeconds={}",
            WATCH_LIFETIME.as_secs()
        ));
        let started = Instant::now();
        let body = timeout(SILENCE, self.open(&request)).await.map_err(silent)??;
        take(Notice::Opened);
        let mut lines = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
        loop {
            let mut line = Vec::new();
            match timeout(SILENCE, lines.read_until(b'\n', &mut line)).await.map_err(silent)? {
                Ok(0) if (WATCH_LIFETIME..SILENCE).contains(&started.elapsed()) => return Ok(End::OnTime),
                Ok(_) if line.ends_with(b"\n") => {}
                _ => return Ok(End::Cut),
            }
            let Event { r#type, object } = decode(&line)?;
            match r#type {
                EventType::Added | EventType::Modified => take(Notice::Applied(&object)),
                EventType::Deleted => take(Notice::Deleted(&object)),
                EventType::Bookmark => take(Notice::Bookmark(&object)),
                EventType::Error => match decode::<Status>(object.json().as_bytes())? {
                    Status { code: 410, .. } => return Ok(End::Expired),
                    status => return Err(CallError::from_status(status.code, status, path)),
                },
            }
        }
    }
}
