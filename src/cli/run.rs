//! `claimant run`: the controller.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{ArgAction, ValueEnum, builder::BoolishValueParser};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
};
use tracing::{info, warn};
use tracing_subscriber::EnvFilter;

use super::{
    label_selector::SelectorFlag,
    options::{MakingRoom, Tuning},
};
use crate::{
    api::{self, ApiOptions},
    cluster::{Addresses, Connection, Election},
    controller::{self, Handle, Leadership, Tasks},
    guard::{self, Guard, GuardOptions},
    reconcile::{Creation, PlacingSettings, Settings},
    report::settings::{AnswerSettings, TOO_LARGE},
    server,
    wire::Detail,
};

/// How long a stopping replica goes on passing calls to the new leader, while its Service forgets it.
const LINGER: Duration = Duration::from_secs(3);

/// The flags of `claimant run`.
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Serve /healthz, /readyz and /metrics here
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080")]
    listen: SocketAddr,
    /// Take turns with other replicas through a Lease. Without it, run only one
    #[arg(long, value_name = "BOOL", default_value_t = true, action = ArgAction::Set, num_args = 0..=1,
          default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
    leader_elect: bool,
    /// The address at which the other replica reaches this one [default: the one listened on]
    #[arg(long, value_name = "IP", env = "POD_IP")]
    advertise_address: Option<IpAddr>,
    /// When to create claims from templates
    #[arg(long, value_name = "MODE", default_value = "auto")]
    create_claims: Creation,
    #[command(flatten)]
    tuning: Tuning,
    /// Serve only pods on nodes with these labels, such as 'pool=gpu,tier!=spot' [default: all nodes]
    #[arg(long, value_name = "SELECTOR")]
    node_selector: Option<SelectorFlag>,
    /// State that nothing else allocates devices in this cluster, not even kube-scheduler
    #[arg(long)]
    sole_allocator: bool,
    /// Mark a pod Failed that is tied to a node and has waited this long, so that its Job or ReplicaSet replaces it
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    give_up_after: Option<Duration>,
    /// How long a bind call keeps devices whose binding conditions are not yet true
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = humantime::parse_duration)]
    binding_timeout: Duration,
    /// The schedulers that follow an allocated claim to its node, with commas. Any other's pods are tied to that node
    #[arg(long, value_name = "NAMES", default_value = "default-scheduler", value_delimiter = ',')]
    dra_schedulers: Vec<String>,
    /// How long a placed pod keeps its devices while its scheduler does not bind it
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = humantime::parse_duration)]
    placement_timeout: Duration,
    /// How long a lost member's devices are kept for its replacement, and how long a group is short before it may be restarted elsewhere
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    group_repair_timeout: Duration,
    /// Ask for the nodes of a group that needs one domain through ProvisioningRequests of this class
    #[arg(long, value_name = "NAME", requires = "pod_webhooks", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    provisioning_class: Option<String>,
    /// Leave a pod to its scheduler that is in no group, and has fitted nowhere for this long
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    ungate_after: Option<Duration>,
    #[command(flatten)]
    making_room: MakingRoom,
    /// Answer Kueue's AdmissionChecks whose controllerName is claimant/fit. It needs --pod-webhooks
    #[arg(long)]
    kueue: bool,
    /// The most writes to have under way at once
    #[arg(long, value_name = "N", default_value_t = 32, value_parser = clap::value_parser!(u32).range(1..=1024))]
    max_concurrent_writes: u32,
    /// Look at every pod and claim again this often, though events cover every change. 0s turns it off
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    backstop_interval: Duration,
    /// Export the device time of each namespace and class as a metric
    #[arg(long)]
    usage_metric: bool,
    /// RUST_LOG sets the level
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    guard: GuardOptions,
    #[command(flatten)]
    api: ApiOptions,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Args {
    /// Runs the controller until a signal stops it, or one of its tasks fails.
    pub fn run(self) -> Result<()> {
        ensure!(
            !self.kueue || self.guard.pod_webhooks,
            "--kueue needs --pod-webhooks, which leads a Workload's pods to the places that are reserved for them"
        );
        ensure!(
            self.making_room.preemption != Some(true) || self.guard.guard_listen.is_some(),
            "--preemption needs the guard, which keeps what victims free from other allocators. Add --guard-listen"
        );
        ensure!(
            self.making_room.moves != Some(true)
                || (self.guard.guard_listen.is_some() && self.guard.pod_webhooks),
            "--moves needs the guard, which keeps a mover's new place from other allocators, and the pod webhooks, \
             which lead its successor there. Add --guard-listen and --pod-webhooks"
        );
        ensure!(
            self.guard.guard_listen.is_some() || self.node_selector.is_some() || self.sole_allocator,
            "claimant and kube-scheduler could give out the same device. Say what keeps them apart: \
             --guard-listen, to have every allocation checked; --node-selector, for nodes that have the taint \
             claimant/serve; or --sole-allocator, if nothing else allocates in this cluster"
        );
        server::malloc::tune();
        start_logging(self.log_format);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let result = runtime.block_on(self.serve());
        // The threads of the decider and the guard never return, and have nothing to finish.
        runtime.shutdown_background();
        result
    }

    fn answer_settings(&self) -> Result<AnswerSettings> {
        let mut settings = self.tuning.laid_over(AnswerSettings::default())?;
        let dra_schedulers = self.dra_schedulers.iter().map(|name| name.trim().into());
        settings.node_selector = self.node_selector.clone().map(|selector| selector.0).unwrap_or_default();
        settings.dedicated_nodes_only = self.guard.guard_listen.is_none() && !self.sole_allocator;
        settings.dra_schedulers = self.guard.pod_webhooks.then(|| dra_schedulers.collect());
        self.making_room.lay_over(&mut settings);
        Ok(settings)
    }

    /// They are made from what is published, so that the two cannot differ.
    fn settings(&self, published: &AnswerSettings, namespace: &str) -> Settings {
        let settings = published.for_controller(namespace);
        Settings {
            creation: self.create_claims,
            give_up_after: self.give_up_after.filter(|limit| !limit.is_zero()),
            binding_timeout: self.binding_timeout,
            placing: settings.placing.map(|placing| PlacingSettings {
                timeout: self.placement_timeout,
                repair_timeout: self.group_repair_timeout,
                provisioning_class: self.provisioning_class.as_deref().map(Into::into),
                kueue: self.kueue,
                ungate_after: self.ungate_after.filter(|limit| !limit.is_zero()),
                ..placing
            }),
            ..settings
        }
    }

    /// Binds the address, and says where the other replica finds it.
    async fn listen(&self, flag: &str, address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
        let listener =
            server::listen(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))?;
        let own = Some(address.ip()).filter(|ip| !ip.is_unspecified());
        let ip = own
            .filter(IpAddr::is_loopback)
            .or(self.advertise_address)
            .or(own)
            .unwrap_or(Ipv4Addr::LOCALHOST.into());
        let advertised = SocketAddr::new(ip, listener.local_addr()?.port());
        Ok((listener, advertised))
    }

    async fn serve(self) -> Result<()> {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let published = self.answer_settings()?;
        let access = self.api.access()?;
        let cluster = self.connection.connect().await?;
        info!(version = env!("CARGO_PKG_VERSION"), namespace = cluster.namespace(), "starting");
        let guarded = self.guard.guard_listen.is_some();
        let settings = self.settings(&published, cluster.namespace());
        let handle = Handle::new(cluster, settings, self.max_concurrent_writes, guarded);
        if published.config.uses_mix() {
            handle.start_learning();
        }
        if self.usage_metric {
            handle.measure_device_time();
        }
        let mut tasks = Tasks::new();
        let mut addresses = Addresses::default();

        let (status, _) = self.listen("--listen", self.listen).await?;
        let guard = match self.guard.guard_listen {
            Some(address) => {
                let (listener, advertised) = self.listen("--guard-listen", address).await?;
                addresses.guard = Some(advertised);
                Some(Guard::start(&handle, self.guard.clone(), listener, &mut tasks)?)
            }
            None => {
                tasks.spawn(controller::allocate_without_guard(handle.clone()));
                tasks.spawn(guard::disarm_leftover(handle.clone()));
                None
            }
        };
        if let Some(address) = self.api.api_listen {
            let (listener, advertised) = self.listen("--api-listen", address).await?;
            api::start(&handle, self.tuning.config.is_some(), access, listener, advertised, &mut tasks);
            addresses.api = Some(advertised);
        }
        let mut election = Election::new(handle.cluster.with_own_connections(), addresses);
        election.settings = published.to_annotation();
        if self.leader_elect && election.settings == TOO_LARGE {
            warn!("{TOO_LARGE}, so the commands cannot learn them from the Lease");
        }
        let leadership = Leadership::start(&handle, self.leader_elect.then_some(election), &mut tasks)?;
        let evicts_or_saves = published.preemption || published.saving.is_some();
        let chooses_nodes = self.api.api_listen.is_some() || self.guard.pod_webhooks || evicts_or_saves;
        let detail = if chooses_nodes { Detail::Scoring } else { Detail::Serving };
        let backstop = Some(self.backstop_interval).filter(|interval| !interval.is_zero());
        controller::start(&handle, detail, self.api.api_listen.is_some(), backstop, &mut tasks);
        tasks.spawn(controller::serve_status(handle, status));

        tokio::select! {
            Some(stop) = tasks.join_next() => return Err(stop.context("a task has failed")?.into()),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        info!("stopping");
        let lingers = self.leader_elect && addresses != Addresses::default();
        let lingering = tokio::time::sleep(if lingers { LINGER } else { Duration::ZERO });
        if let Some(guard) = guard {
            guard.stop(&leadership).await;
        }
        leadership.resign().await;
        lingering.await;
        Ok(())
    }
}

fn start_logging(format: LogFormat) {
    // kube logs each failure that we report ourselves.
    let filter =
        EnvFilter::try_from_default_env().unwrap_or_else(|_| "info,kube_client=off,kube_runtime=off".into());
    let colour = anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
    let logger =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    match format {
        LogFormat::Text => logger.with_ansi(colour).init(),
        LogFormat::Json => logger.json().flatten_event(true).init(),
    }
}
