//! The client of one API server, whose connections can all be given up at once.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};
use tracing::warn;

/// While the server refuses every token, a plugin is asked no more often than this.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

type Connector = Box<dyn Fn() -> Result<kube::Client, kube::Error> + Send + Sync>;

/// Clones share their connections.
#[derive(Clone)]
pub struct Cluster {
    pub(super) shared: Arc<ClientState>,
    /// With the number of resets at which it was made.
    client: Arc<Mutex<Option<(u64, kube::Client)>>>,
    renewed: Arc<Mutex<Option<Instant>>>,
}

pub(super) struct ClientState {
    pub server: String,
    namespace: String,
    connect: Connector,
    /// Until when the API server has asked us to hold off.
    pub paused_until: Mutex<Instant>,
    resets: AtomicU64,
    /// Counts the times that every watch has had to start over.
    pub fresh_starts: watch::Sender<u64>,
}

impl Cluster {
    pub(super) fn new(
        server: &str,
        connect: impl Fn() -> Result<kube::Client, kube::Error> + Send + Sync + 'static,
    ) -> Result<Self, kube::Error> {
        let client = connect()?;
        let shared = ClientState {
            server: server.into(),
            namespace: client.default_namespace().into(),
            connect: Box::new(connect),
            paused_until: Mutex::new(Instant::now()),
            resets: AtomicU64::new(0),
            fresh_starts: watch::Sender::new(0),
        };
        Ok(Self {
            shared: Arc::new(shared),
            client: Arc::new(Mutex::new(Some((0, client)))),
            renewed: Arc::default(),
        })
    }

    /// The context's namespace, or the pod's own.
    pub fn namespace(&self) -> &str {
        &self.shared.namespace
    }

    /// For another runtime: a connection is driven by the runtime that opened it.
    pub fn with_own_connections(&self) -> Self {
        Self { shared: self.shared.clone(), client: Arc::default(), renewed: Arc::default() }
    }

    pub(super) fn client(&self) -> Result<kube::Client, kube::Error> {
        let resets = self.connection_resets();
        let mut slot = self.client.lock();
        match &*slot {
            Some((made_at, client)) if *made_at == resets => Ok(client.clone()),
            _ => Ok(slot.insert((resets, (self.shared.connect)()?)).1.clone()),
        }
    }

    /// Has the next request read the token file, or ask the exec plugin, again.
    pub(super) fn renew_credentials(&self) {
        let mut renewed = self.renewed.lock();
        if renewed.is_none_or(|at| at.elapsed() > RENEWAL_INTERVAL) {
            *renewed = Some(Instant::now());
            self.client.lock().take();
        }
    }

    /// One connection has gone silent, so the idle ones are suspect too. A proxy can go on
    /// acknowledging TCP for a server that is gone, so only a missing reply shows this.
    pub(super) fn reset_connections(&self, seen: u64) {
        if self.shared.resets.compare_exchange(seen, seen + 1, Ordering::Relaxed, Ordering::Relaxed).is_ok() {
            warn!(server = self.shared.server, "a connection has gone silent; opening new ones");
        }
    }

    /// How often all connections have been given up.
    pub fn connection_resets(&self) -> u64 {
        self.shared.resets.load(Ordering::Relaxed)
    }

    /// Has every watch drop what it knows and list again.
    pub fn start_over(&self, why: &str) {
        warn!(why, "the caches cannot be trusted; reading the cluster again");
        self.shared.fresh_starts.send_modify(|count| *count += 1);
    }

    /// How often every watch has had to list again.
    pub fn fresh_starts(&self) -> u64 {
        *self.shared.fresh_starts.borrow()
    }
}
