//! An HTTP server for ports that anyone in the cluster may reach.

mod body;
mod listen;
pub mod malloc;
mod tls;

use std::{collections::HashMap, convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use axum::{Extension, Router};
pub use body::{BodyError, Charge, MemoryBudget, SMALL_BODY};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
pub use listen::listen;
use parking_lot::Mutex;
pub use tls::{Identity, TlsError, TlsSlot, provider, read_pem, trust};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

const MAX_CONNECTIONS: usize = 1024;
/// So that one client cannot take them all.
const MAX_CONNECTIONS_PER_PEER: usize = 512;
/// What each connection may buffer, and so the largest head of a request.
const MAX_BUFFER: usize = 16 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// A client that has stopped reading must not keep its answer in memory.
const WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// For a request's head, and so for idleness too. Go clients drop an idle connection after 90 s, and
/// would fail a call if we closed it first.
const HEAD_TIMEOUT: Duration = Duration::from_secs(100);

/// Marks the requests of a client whose certificate has been verified.
#[derive(Clone, Copy)]
pub struct Certified;

/// Serves `routes` for good, over TLS if a slot is given.
pub async fn serve(listener: TcpListener, tls: Option<TlsSlot>, routes: Router) -> Infallible {
    accept(listener, move |stream| speak(stream, tls.clone(), routes.clone())).await
}

/// Hands each connection within the limits to a task of its own.
pub async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    handle: impl Fn(TcpStream) -> F,
) -> Infallible {
    let open = Arc::new(Mutex::new(HashMap::new()));
    loop {
        match listener.accept().await {
            Ok((stream, peer)) => {
                let Some(counted) = OpenConnection::take(&open, peer.ip()) else { continue };
                stream.set_nodelay(true).ok();
                let connection = handle(stream);
                tokio::spawn(async move {
                    connection.await;
                    drop(counted);
                });
            }
            // Mostly a lack of file descriptors, which passes.
            Err(error) => {
                warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

/// Serves one connection.
pub async fn speak(stream: TcpStream, tls: Option<TlsSlot>, routes: Router) {
    let mut stream = Box::pin(TimeoutWriter::new(stream));
    stream.as_mut().set_timeout_pinned(Some(WRITE_TIMEOUT));
    let Some(slot) = tls else { return http(stream, routes).await };
    let Some(config) = slot.get() else { return };
    match timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(config).accept(stream)).await {
        Ok(Ok(stream)) if stream.get_ref().1.peer_certificates().is_some() => {
            http(stream, routes.layer(Extension(Certified))).await;
        }
        Ok(Ok(stream)) => http(stream, routes).await,
        Ok(Err(error)) => debug!(%error, "a TLS handshake failed"),
        Err(_) => debug!("a TLS handshake timed out"),
    }
}

async fn http(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static, routes: Router) {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_buf_size(MAX_BUFFER);
    // Otherwise hyper may copy each answer into a buffer that the connection then keeps.
    builder.writev(true);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(routes)).await
    {
        debug!(%error, "a connection failed");
    }
}

type Open = Arc<Mutex<HashMap<IpAddr, usize>>>;

/// One open connection, counted until it is dropped.
struct OpenConnection(Open, IpAddr);

impl OpenConnection {
    fn take(open: &Open, peer: IpAddr) -> Option<Self> {
        let mut counts = open.lock();
        let full = counts.values().sum::<usize>() >= MAX_CONNECTIONS
            || counts.get(&peer) >= Some(&MAX_CONNECTIONS_PER_PEER);
        (!full).then(|| {
            *counts.entry(peer).or_default() += 1;
            Self(open.clone(), peer)
        })
    }
}

impl Drop for OpenConnection {
    fn drop(&mut self) {
        let mut counts = self.0.lock();
        if let Some(others @ 1..) = counts.remove(&self.1).map(|count| count - 1) {
            counts.insert(self.1, others);
        }
    }
}
