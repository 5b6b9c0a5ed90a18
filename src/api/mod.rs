//! The scheduler API: our own `/v1`, and the extender protocols of kube-scheduler and Volcano.
//!
//! ```text
//! access ──> routes ──> v1, extender, volcano ──> desk (the fleet) <── watches
//!   └─> the leader               └─> bind ──> the controller └─> waking
//! ```

mod access;
mod bind;
mod desk;
mod extender;
mod failure;
mod routes;
mod steering;
mod v1;
mod volcano;
mod waking;
mod watches;

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc, time::Duration};

pub use access::{Access, ApiOptions};
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::Semaphore};

use self::{
    desk::{Desk, News},
    failure::Failure,
};
use crate::{
    controller::{Handle, Tasks},
    scoring::{Config, FactKind, Fleet},
    server::MemoryBudget,
};

/// One can read a large body while another ranks. More would only queue at the desk.
const WORKERS: usize = 2;
/// For the bodies of all calls, what they decode to, and the answers that have yet to be read.
const MEMORY_BYTES: usize = 96 << 20;
/// How long a call waits for the first lists.
const STARTUP_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Api {
    handle: Handle,
    desk: Arc<Mutex<Desk>>,
    /// What the watches have seen, until somebody next sits down at the desk.
    news: Arc<Mutex<Vec<News>>>,
    unlisted: Arc<Mutex<BTreeSet<FactKind>>>,
    workers: Arc<Semaphore>,
    memory: MemoryBudget,
    /// Without a config, extenders leave the ranking of pods without claims to their scheduler.
    scores_plain_pods: bool,
}

/// `own` is the address at which the other replica would look for this listener.
pub fn start(
    handle: &Handle,
    config: Option<Config>,
    access: Access,
    listener: TcpListener,
    own: SocketAddr,
    tasks: &mut Tasks,
) {
    let (placement, scores_plain_pods) =
        (handle.read(|state, _| state.settings().placement), config.is_some());
    // Selectors of its own, so that no ranking waits on, or evicts from, the decider's caches.
    let fleet = Fleet::new(config.unwrap_or_default(), placement, Arc::default());
    let api = Api {
        handle: handle.clone(),
        desk: Arc::new(Mutex::new(Desk::new(handle.clone(), fleet))),
        news: Arc::default(),
        unlisted: Arc::new(Mutex::new(watches::KINDS.into())),
        workers: Arc::new(Semaphore::new(WORKERS)),
        memory: MemoryBudget::new(MEMORY_BYTES),
        scores_plain_pods,
    };
    for kind in watches::KINDS {
        tasks.spawn(watches::follow(api.clone(), kind));
    }
    tasks.spawn(waking::run(api.clone()));
    tasks.spawn(access.serve(handle.clone(), listener, own, routes::all(api)));
}

impl Api {
    fn is_ready(&self) -> bool {
        self.unlisted.lock().is_empty() && self.handle.read(|state, _| state.is_synced())
    }

    async fn until_ready(&self) -> Result<(), Failure> {
        let ready = async {
            while !self.is_ready() {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        let late = |_| Failure::unavailable("claimant is still reading the cluster. Repeat the call.");
        tokio::time::timeout(STARTUP_PATIENCE, ready).await.map_err(late)
    }

    /// Keeps work whose size a caller chooses away from the thread that serves pinned pods.
    async fn off_thread<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let worker = self.workers.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), worker).0).await;
        match done.map_err(|error| error.try_into_panic()) {
            Ok(result) => result,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and will drop this task.
            Err(Err(_)) => std::future::pending().await,
        }
    }

    /// Runs `work` on a desk that is up to date with the watches and the ledger.
    async fn at_desk<T: Send + 'static>(&self, work: impl FnOnce(&mut Desk) -> T + Send + 'static) -> T {
        let (desk, news) = (self.desk.clone(), self.news.clone());
        self.off_thread(move || {
            let mut desk = desk.lock();
            let news = std::mem::take(&mut *news.lock());
            desk.catch_up(news);
            work(&mut desk)
        })
        .await
    }
}
