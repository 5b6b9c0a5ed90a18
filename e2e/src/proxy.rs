//! A bad network between claimant and the API server.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http::{Method, Request, Response, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::process::free_port;
use crate::{ControlPlane, Endpoint, SYSTEM_NAMESPACE};

/// The share of writes that lose their reply, and the share that are delayed.
const FAULT_RATE: f64 = 0.1;
/// Longer than claimant waits before it fences a write.
const MAX_DELAY_MS: u64 = 8000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Network {
    #[default]
    Good,
    /// Some writes lose their reply, and some reach the server seconds after they seemed to fail.
    Lossy,
    /// Every request is cut off.
    Down,
    /// Requests wait, as at a balancer whose server is restarting.
    Paused,
}

/// A request that has had its reply.
#[derive(Clone, Debug)]
pub struct Exchange {
    pub method: Method,
    /// With its query.
    pub path: String,
    pub status: u16,
    pub retry_after: Option<Duration>,
    pub arrived: Instant,
    pub answered: Instant,
}

/// How many faults have been dealt.
#[derive(Clone, Copy, Debug, Default)]
pub struct Injected {
    pub dropped_replies: usize,
    pub delayed_writes: usize,
    pub cut_watches: usize,
}

/// An empty reply, in place of the server's, to requests whose path has some text.
struct CannedReply {
    path_parts: &'static [&'static str],
    status: u16,
    left: usize,
}

struct Relay {
    upstream: Endpoint,
    network: Mutex<Network>,
    injected: Mutex<Injected>,
    rewrites: Mutex<Vec<(String, String)>>,
    request_rewrites: Mutex<Vec<(String, String)>>,
    /// For each of these texts, the next watch event that has it is left out.
    hidden: Mutex<Vec<String>>,
    exchanges: Mutex<Vec<Exchange>>,
    canned: Mutex<Vec<CannedReply>>,
    /// A connection is alive while this is as it was when the connection was opened.
    silences: AtomicUsize,
    cut: Notify,
}

/// Relays requests as claimant's ServiceAccount.
pub struct FaultProxy {
    pub kubeconfig: PathBuf,
    relay: Arc<Relay>,
    _server: JoinSet<()>,
}

impl FaultProxy {
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let token = plane.token(SYSTEM_NAMESPACE, "claimant").await?;
        let relay = Arc::new(Relay {
            upstream: Endpoint::with_token(&plane.url(), &plane.authority().pem(), &token)?,
            network: Mutex::default(),
            injected: Mutex::default(),
            rewrites: Mutex::default(),
            request_rewrites: Mutex::default(),
            hidden: Mutex::default(),
            exchanges: Mutex::default(),
            canned: Mutex::default(),
            silences: AtomicUsize::new(0),
            cut: Notify::new(),
        });
        let port = free_port()?;
        let mut server = JoinSet::new();
        server.spawn(serve(TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?, relay.clone()));
        let url = format!("http://127.0.0.1:{port}");
        let kubeconfig =
            plane.write_kubeconfig(&format!("proxy-{port}"), &url, "unused", SYSTEM_NAMESPACE)?;
        Ok(Self { kubeconfig, relay, _server: server })
    }

    pub fn set(&self, network: Network) {
        *self.relay.network.lock() = network;
    }

    /// Breaks every open watch.
    pub fn cut_watches(&self) {
        self.relay.cut.notify_waiters();
    }

    /// Leaves every open connection open, and passes nothing more on it.
    pub fn silence_connections(&self) {
        self.relay.silences.fetch_add(1, Ordering::Relaxed);
    }

    /// Has watches, but not lists, miss the next change that mentions `text`.
    pub fn hide_from_watches(&self, text: &str) {
        self.relay.hidden.lock().push(text.to_owned());
    }

    /// Answers this many requests whose path has all of `path_parts` with nothing but a status. A 429 asks for a second's pause.
    pub fn answer_with(&self, status: u16, path_parts: &'static [&str], times: usize) {
        self.relay.canned.lock().push(CannedReply { path_parts, status, left: times });
    }

    pub fn exchanges(&self) -> Vec<Exchange> {
        self.relay.exchanges.lock().clone()
    }

    /// Replaces text in every reply, to show claimant objects that no available server would store.
    pub fn rewrite(&self, from: &str, to: &str) {
        self.relay.rewrites.lock().push((from.to_owned(), to.to_owned()));
    }

    /// Has claimant see the API version `stored` as `shown`, in paths and bodies, both ways.
    pub fn disguise_api(&self, stored: &str, shown: &str) {
        self.rewrite(stored, shown);
        self.relay.request_rewrites.lock().push((shown.to_owned(), stored.to_owned()));
    }

    pub fn injected(&self) -> Injected {
        *self.relay.injected.lock()
    }
}

async fn serve(listener: TcpListener, relay: Arc<Relay>) {
    while let Ok((socket, _)) = listener.accept().await {
        let _ = socket.set_nodelay(true);
        let relay = relay.clone();
        let opened = relay.silences.load(Ordering::Relaxed);
        let service = service_fn(move |request| relay.clone().handle(request, opened));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

type Relayed = StreamBody<BoxStream<'static, Result<Frame<Bytes>>>>;

impl Relay {
    async fn hang_if_silenced(&self, opened: usize) {
        if self.silences.load(Ordering::Relaxed) != opened {
            std::future::pending().await
        }
    }

    /// An error closes the client's connection without a reply.
    async fn handle(self: Arc<Self>, request: Request<Incoming>, opened: usize) -> Result<Response<Relayed>> {
        let arrived = Instant::now();
        self.hang_if_silenced(opened).await;
        while *self.network.lock() == Network::Paused {
            sleep(Duration::from_millis(20)).await;
        }
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::ACCEPT_ENCODING);
        let mut body = body.collect().await?.to_bytes().to_vec();
        for (from, to) in self.request_rewrites.lock().iter() {
            head.uri = head.uri.to_string().replace(from, to).parse()?;
            head.headers.remove(header::CONTENT_LENGTH);
            body = String::from_utf8(body)?.replace(from, to).into();
        }
        let request = Request::from_parts(head, body);
        let network = *self.network.lock();
        let at_risk = network == Network::Lossy && request.method() != Method::GET;
        if network == Network::Down {
            bail!("the network is down");
        } else if at_risk && fastrand::f64() < FAULT_RATE {
            self.injected.lock().dropped_replies += 1;
            self.upstream.open(request).await?;
            bail!("the reply is lost");
        } else if at_risk && fastrand::f64() < FAULT_RATE {
            self.injected.lock().delayed_writes += 1;
            tokio::spawn(async move {
                sleep(Duration::from_millis(fastrand::u64(..MAX_DELAY_MS))).await;
                let _ = self.upstream.open(request).await;
            });
            bail!("the write is on its way, but the client cannot know");
        }
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch="));
        let method = request.method().clone();
        let path = request.uri().to_string();
        let (mut head, body) = match self.canned_reply(&path)? {
            Some(reply) => reply,
            None => self.upstream.open(request).await?,
        }
        .into_parts();
        let retry_after =
            head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        self.exchanges.lock().push(Exchange {
            method,
            path,
            status: head.status.as_u16(),
            retry_after: retry_after.map(Duration::from_secs),
            arrived,
            answered: Instant::now(),
        });
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.remove(header::TRANSFER_ENCODING);
        let frames = self.lines(body, is_watch, opened).map_ok(Frame::data);
        Ok(Response::from_parts(head, StreamBody::new(frames.boxed())))
    }

    fn canned_reply(&self, path: &str) -> Result<Option<Response<kube::client::Body>>> {
        let mut canned = self.canned.lock();
        let Some(reply) = canned
            .iter_mut()
            .find(|reply| reply.left > 0 && reply.path_parts.iter().all(|part| path.contains(part)))
        else {
            return Ok(None);
        };
        reply.left -= 1;
        Ok(Some(
            Response::builder()
                .status(reply.status)
                .header(header::RETRY_AFTER, 1)
                .body(Vec::new().into())?,
        ))
    }

    fn without_hidden(&self, lines: String) -> String {
        let mut hidden = self.hidden.lock();
        let is_shown = |line: &&str| hidden.extract_if(.., |text| line.contains(&*text)).count() == 0;
        lines.split_inclusive('\n').filter(is_shown).collect()
    }

    /// The body in whole lines, so that no text to rewrite is split.
    fn lines(
        self: Arc<Self>,
        body: kube::client::Body,
        is_watch: bool,
        opened: usize,
    ) -> BoxStream<'static, Result<Bytes>> {
        let next = move |(relay, mut body): (Arc<Self>, kube::client::Body)| async move {
            let mut lines = Vec::new();
            while !lines.ends_with(b"\n") {
                let frame = tokio::select! {
                    frame = body.frame() => frame,
                    () = relay.cut.notified(), if is_watch => {
                        relay.injected.lock().cut_watches += 1;
                        bail!("the watch is cut")
                    }
                };
                relay.hang_if_silenced(opened).await;
                let Some(frame) = frame else { break };
                lines.extend_from_slice(&frame?.into_data().unwrap_or_default());
                if is_watch && lines.ends_with(b"\n") {
                    lines = relay.without_hidden(String::from_utf8(lines)?).into();
                }
            }
            let rewrite = |text: String, (from, to): &(String, String)| text.replace(from, to);
            let text = relay.rewrites.lock().iter().fold(String::from_utf8(lines)?, rewrite);
            Ok((!text.is_empty()).then(|| (Bytes::from(text), (relay, body))))
        };
        stream::try_unfold((self, body), next).boxed()
    }
}
