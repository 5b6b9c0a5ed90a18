//! A bad network between claimant and the API server.

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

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
}

/// How many faults have been dealt.
#[derive(Clone, Copy, Debug, Default)]
pub struct Injected {
    pub dropped_replies: usize,
    pub delayed_writes: usize,
    pub cut_watches: usize,
}

struct Relay {
    upstream: Endpoint,
    network: Mutex<Network>,
    injected: Mutex<Injected>,
    rewrites: Mutex<Vec<(String, String)>>,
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

    /// Replaces text in every reply, to show claimant objects that no available server would store.
    pub fn rewrite(&self, from: &str, to: &str) {
        self.relay.rewrites.lock().push((from.to_owned(), to.to_owned()));
    }

    pub fn injected(&self) -> Injected {
        *self.relay.injected.lock()
    }
}

async fn serve(listener: TcpListener, relay: Arc<Relay>) {
    while let Ok((socket, _)) = listener.accept().await {
        let _ = socket.set_nodelay(true);
        let relay = relay.clone();
        let service = service_fn(move |request| relay.clone().handle(request));
        tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
    }
}

type Relayed = StreamBody<BoxStream<'static, Result<Frame<Bytes>>>>;

impl Relay {
    /// An error closes the client's connection without a reply.
    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Relayed>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::ACCEPT_ENCODING);
        let request = Request::from_parts(head, body.collect().await?.to_bytes().to_vec());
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
        let (mut head, body) = self.upstream.open(request).await?.into_parts();
        head.headers.remove(header::CONTENT_LENGTH);
        head.headers.remove(header::TRANSFER_ENCODING);
        let frames = self.lines(body, is_watch).map_ok(Frame::data);
        Ok(Response::from_parts(head, StreamBody::new(frames.boxed())))
    }

    /// The body in whole lines, so that no text to rewrite is split.
    fn lines(self: Arc<Self>, body: kube::client::Body, is_watch: bool) -> BoxStream<'static, Result<Bytes>> {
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
                let Some(frame) = frame else { break };
                lines.extend_from_slice(&frame?.into_data().unwrap_or_default());
            }
            let rewrite = |text: String, (from, to): &(String, String)| text.replace(from, to);
            let text = relay.rewrites.lock().iter().fold(String::from_utf8(lines)?, rewrite);
            Ok((!text.is_empty()).then(|| (Bytes::from(text), (relay, body))))
        };
        stream::try_unfold((self, body), next).boxed()
    }
}
