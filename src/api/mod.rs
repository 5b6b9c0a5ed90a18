//! The scheduler API: our own `/v1`, and the extender protocols of kube-scheduler and Volcano.
//!
//! ```text
//! access ──> routes ──> v1, extender, volcano ──> snapshot <── the controller's ledger
//!   └─> the leader               └─> bind ──> the controller
//!                                └─> waking, expected_pods      advice, which may be lost
//! ```

mod access;
mod bind;
mod call;
mod expected_pods;
mod extender;
mod failure;
mod routes;
mod snapshot;
mod v1;
mod volcano;
mod volcano_body;
mod waking;
mod what_if;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::Semaphore};

use self::{expected_pods::ExpectedPods, failure::Failure, waking::RefusedPods};
use crate::{
    controller::{Handle, Tasks},
    model::Kind,
    server::MemoryBudget,
};

pub use access::{Access, ApiOptions};

/// Calls that are worked on at once. Only one of them may be a search for a group.
const WORKERS: usize = 2;
/// For the bodies of all calls, what they decode to, and the answers that have yet to be read.
const MEMORY_BYTES: usize = 96 << 20;
/// How long a call waits for the first lists.
const STARTUP_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Api {
    handle: Handle,
    refused: Arc<Mutex<RefusedPods>>,
    expected: Arc<Mutex<ExpectedPods>>,
    /// Held while a bind call chooses NUMA zones, so that each sees those of the last.
    choosing_zones: Arc<Mutex<()>>,
    workers: Arc<Semaphore>,
    group_searches: Arc<Semaphore>,
    volcano_readers: Arc<Semaphore>,
    memory: MemoryBudget,
    /// Without a config, extenders leave the ranking of pods without claims to their scheduler.
    scores_plain_pods: bool,
}

/// Starts serving the API, and waking the pods that it refuses. `own` is the address at which the other replica would
/// look for this listener.
pub fn start(
    handle: &Handle,
    scores_plain_pods: bool,
    access: Access,
    listener: TcpListener,
    own: SocketAddr,
    tasks: &mut Tasks,
) {
    let api = Api {
        handle: handle.clone(),
        refused: Arc::default(),
        expected: Arc::default(),
        choosing_zones: Arc::default(),
        workers: Arc::new(Semaphore::new(WORKERS)),
        group_searches: Arc::new(Semaphore::new(1)),
        volcano_readers: Arc::new(Semaphore::new(WORKERS)),
        memory: MemoryBudget::new(MEMORY_BYTES),
        scores_plain_pods,
    };
    tasks.spawn(waking::run(api.clone()));
    tasks.spawn(access.serve(handle.clone(), listener, own, routes::all(api)));
}

impl Api {
    fn is_ready(&self) -> bool {
        self.handle.read(|state, _| {
            state.listed.suffice_to_serve()
                && state.listed.include(&Kind::FOR_SCORING)
                && state.listed.include(&Kind::FOR_VOLUMES)
        })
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
}
