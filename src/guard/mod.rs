//! The admission webhooks that make the ledger the arbiter for every allocator in the cluster.
//!
//! The guard is *armed* while its webhook configuration has rules, so that the API server asks it about
//! every allocation. It is *in force* once the leader has also seen that happen, and has taken over.
//! claimant allocates only then, and disarms a guard that cannot be in force.
//!
//! The webhooks for pods and Bindings share its port and its configurations, and are armed and disarmed with it.

mod account;
mod arming;
mod authority;
mod bindings;
mod call;
mod certificates;
mod configuration;
mod disarming;
mod forward;
mod ignored_labels;
mod naming;
mod narrowing;
mod new_pods;
mod options;
mod probe;
mod registration;
mod routes;
mod secret;
mod verdicts;

use std::{
    io,
    sync::{Arc, atomic::AtomicBool},
};

pub use disarming::disarm_leftover;
pub use options::GuardOptions;
use options::{Endpoint, OnFailure};
use parking_lot::RwLock;
use tokio::{
    net::TcpListener,
    sync::{Notify, OnceCell, watch},
};
use tokio_util::sync::CancellationToken;

use crate::{
    controller::{Handle, Stop, Tasks},
    server::{self, TlsSlot},
    wire::OWN_NAME,
};

/// One replica's webhooks, and what it knows of their registration.
pub struct Guard {
    handle: Handle,
    endpoint: Endpoint,
    options: GuardOptions,
    account: OnceCell<Option<account::Account>>,
    tls: TlsSlot,
    /// None until the certificates are loaded.
    trust: RwLock<Option<certificates::Trust>>,
    secrets: RwLock<secret::Secrets>,
    /// Whether the API server is known to reach us. The naming webhook has rules only then.
    reachable: watch::Sender<bool>,
    /// Whether the configuration tells the next leader to fence claims without the finalizer too.
    unprotected_writes_noted: AtomicBool,
    configuration_changed: Notify,
    stopping: CancellationToken,
}

impl Guard {
    /// Serves reviews on the listener, and starts the tasks that keep the webhooks registered.
    pub fn start(
        handle: &Handle,
        options: GuardOptions,
        listener: TcpListener,
        tasks: &mut Tasks,
    ) -> io::Result<Arc<Self>> {
        let guard = Arc::new(Self {
            handle: handle.clone(),
            endpoint: options.endpoint(handle.cluster.namespace()),
            options,
            account: OnceCell::new(),
            tls: TlsSlot::default(),
            trust: RwLock::default(),
            secrets: RwLock::default(),
            reachable: watch::Sender::new(false),
            unprotected_writes_noted: AtomicBool::new(false),
            configuration_changed: Notify::new(),
            stopping: CancellationToken::new(),
        });
        tasks.spawn(certificates::keep(guard.clone()));
        tasks.spawn(guard.clone().watch_configuration());
        tasks.spawn(guard.until_stopping(arming::keep(guard.clone())));
        tasks.spawn(guard.until_stopping(naming::keep(guard.clone())));
        if guard.options.pod_webhooks {
            tasks.spawn(ignored_labels::report(handle.clone()));
        }
        // Reviews have a thread of their own, so that no list or large answer elsewhere delays one.
        let listener = listener.into_std()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _within = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let serving = server::serve(listener, Some(guard.tls.clone()), routes::all(guard.clone()));
        tasks.spawn_blocking(move || match runtime.block_on(serving) {});
        Ok(guard)
    }

    /// The armed webhooks without a secret, for an API server that trusts the authorities in `bundle`.
    fn parameters(&self, bundle: String) -> configuration::Parameters<'_> {
        configuration::Parameters { guard: self, bundle, secret: None, armed: true }
    }

    fn trust(&self) -> Option<certificates::Trust> {
        self.trust.read().clone()
    }

    fn accepts(&self, secret: Option<&str>) -> bool {
        secret.is_some_and(|secret| self.secrets.read().accepts(secret))
    }

    async fn watch_configuration(self: Arc<Self>) -> Stop {
        let resource = configuration::VALIDATING.source.stable();
        let wake = || self.configuration_changed.notify_one();
        match self.handle.cluster.watch_object(resource, OWN_NAME, wake).await {}
    }

    /// A replica that is stopping must not arm again what it disarms.
    fn until_stopping<F: Future<Output = Stop>>(&self, task: F) -> impl Future<Output = Stop> + use<F> {
        let task = self.stopping.clone().run_until_cancelled_owned(task);
        async move {
            match task.await {
                Some(stop) => stop,
                None => std::future::pending().await,
            }
        }
    }
}
