//! A real control plane on 127.0.0.1.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::objects::With;
use crate::process::{Process, free_port, run};
use crate::tools::Tool;
use crate::{Api, Authority, Endpoint, SYSTEM_NAMESPACE, Setup, audit, repository, text};

/// However many test threads there are, more control planes than this only slow each other down.
static RUNNING: Semaphore = Semaphore::const_new(4);

const ADMINISTRATORS: [&str; 3] = ["admin", "kube-controller-manager", "kube-scheduler"];

/// etcd and kube-apiserver, with claimant's namespace and RBAC from `manifests/` installed.
pub struct ControlPlane {
    /// Spans all namespaces.
    pub api: Api,
    setup: Mutex<Setup>,
    port: u16,
    etcd_port: u16,
    secret: String,
    authority: Authority,
    // Dropped in this order: the processes, then their files.
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Process>,
    folder: TempDir,
    _permit: SemaphorePermit<'static>,
}

impl ControlPlane {
    pub async fn start(setup: Setup) -> Result<Self> {
        let plane = Self::start_bare(setup).await?;
        for file in ["namespace", "rbac"] {
            plane.api.create_from(&repository(&format!("manifests/base/{file}.yaml"))).await?;
        }
        Ok(plane)
    }

    /// Adds the webhook configurations as they are shipped: without rules.
    pub async fn install_guard(&self) -> Result<()> {
        self.api.create_from(&repository("manifests/base/guard.yaml")).await
    }

    /// Adds the rights that `--pod-webhooks` needs. [`crate::Launch::placing`] calls this.
    pub async fn install_pod_webhooks_role(&self) -> Result<()> {
        self.api.create_from(&repository("manifests/components/pod-webhooks/rbac.yaml")).await
    }

    /// Starts one with nothing installed.
    pub async fn start_bare(setup: Setup) -> Result<Self> {
        let permit = RUNNING.acquire().await?;
        let folder = tempfile::Builder::new().prefix("claimant-e2e-").tempdir()?;
        let port = free_port()?;
        let etcd_port = free_port()?;
        let authority = Authority::new()?;
        let secret: String = std::iter::repeat_with(fastrand::alphanumeric).take(32).collect();
        let url = format!("https://127.0.0.1:{port}");
        let api = Api {
            endpoint: Endpoint::with_token(&url, &authority.pem(), &format!("admin-{secret}"))?,
            namespace: None,
            dra_version: Arc::new(Mutex::new("v1")),
            logs: Arc::default(),
        };
        let etcd = Mutex::new(start_etcd(&folder, etcd_port)?);
        let api_server = Mutex::default();
        let initial = Mutex::new(setup.clone());
        let plane = Self {
            api,
            setup: initial,
            port,
            etcd_port,
            secret,
            authority,
            api_server,
            etcd,
            folder,
            _permit: permit,
        };
        plane.write_credentials()?;
        plane.restart_as(setup).await?;
        Ok(plane)
    }

    pub fn setup(&self) -> Setup {
        self.setup.lock().clone()
    }

    pub fn url(&self) -> String {
        format!("https://127.0.0.1:{}", self.port)
    }

    /// etcd's JSON gateway.
    pub(crate) fn etcd(&self) -> Result<Endpoint> {
        Endpoint::plain(self.etcd_port)
    }

    /// The CPU time of the API server and etcd so far.
    pub(crate) fn cpu(&self) -> Result<Duration> {
        self.api_server.lock().iter().chain([&*self.etcd.lock()]).map(Process::cpu).sum()
    }

    /// What signed the API server's certificate.
    pub fn authority(&self) -> &Authority {
        &self.authority
    }

    /// A path in a folder that goes when the control plane does.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> PathBuf {
        self.path("admin.kubeconfig")
    }

    /// kubectl of the same release, as the administrator.
    pub fn kubectl(&self) -> Result<Command> {
        let mut command = self.setup().release.tool("kubectl").command()?;
        command.env("KUBECONFIG", self.kubeconfig()).env("KUBECACHEDIR", self.path("kubectl-cache"));
        Ok(command)
    }

    /// A token for a ServiceAccount that exists.
    pub async fn token(&self, namespace: &str, account: &str) -> Result<String> {
        let accounts = self.api.namespaced(namespace).collection("v1", "serviceaccounts");
        let request = json!({"spec": {"expirationSeconds": 7 * 24 * 3600}});
        let reply = accounts.post(&format!("{account}/token"), request).await?;
        Ok(text(&reply["status"]["token"]).to_owned())
    }

    /// A kubeconfig for a ServiceAccount that exists, with its namespace as the context's.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let token = self.token(namespace, account).await?;
        self.write_kubeconfig(&format!("{account}-{}", fastrand::u32(..)), &self.url(), &token, namespace)
    }

    pub(crate) async fn claimant_kubeconfig(&self) -> Result<PathBuf> {
        self.kubeconfig_of(SYSTEM_NAMESPACE, "claimant").await
    }

    pub fn write_kubeconfig(
        &self,
        name: &str,
        server: &str,
        token: &str,
        namespace: &str,
    ) -> Result<PathBuf> {
        let cluster = json!({"server": server, "certificate-authority": self.path("ca.crt")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
        });
        let path = self.path(&format!("{name}.kubeconfig"));
        fs::write(&path, config.to_string())?;
        Ok(path)
    }

    fn write_credentials(&self) -> Result<()> {
        self.authority.issue_into("kube-apiserver", self.folder.path())?;
        let signer = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        fs::write(self.path("accounts.key"), signer.serialize_pem())?;
        fs::write(self.path("accounts.pub"), signer.public_key_pem())?;
        fs::write(self.path("audit.yaml"), audit::POLICY)?;
        let mut tokens = String::new();
        for user in ADMINISTRATORS {
            let token = format!("{user}-{}", self.secret);
            tokens += &format!("{token},{user},{user},system:masters\n");
            self.write_kubeconfig(user, &self.url(), &token, "default")?;
        }
        Ok(fs::write(self.path("tokens.csv"), tokens)?)
    }

    /// Kills the API server. etcd keeps its data.
    pub fn stop_api_server(&self) {
        self.api_server.lock().take();
    }

    pub fn back_up_etcd(&self) -> Result<()> {
        self.etcdctl(&["snapshot", "save", "backup.db", &format!("--endpoints=127.0.0.1:{}", self.etcd_port)])
    }

    /// Goes back to the last backup, with its versions, and starts the API server anew.
    pub async fn restore_etcd(&self) -> Result<()> {
        self.stop_api_server();
        self.etcd.lock().kill();
        fs::remove_dir_all(self.path("etcd"))?;
        self.etcdctl(&["snapshot", "restore", "backup.db", "--data-dir=etcd"])?;
        *self.etcd.lock() = start_etcd(&self.folder, self.etcd_port)?;
        self.restart_as(self.setup()).await
    }

    fn etcdctl(&self, arguments: &[&str]) -> Result<()> {
        let mut command = Tool::of_etcd("etcdctl").command()?;
        command.current_dir(&self.folder).args(arguments);
        run(command).map(drop)
    }

    /// Acts as claimant's ServiceAccount.
    pub async fn api_as_claimant(&self) -> Result<Api> {
        let token = self.token(SYSTEM_NAMESPACE, "claimant").await?;
        Ok(Api {
            endpoint: Endpoint::with_token(&self.url(), &self.authority.pem(), &token)?,
            ..self.api.clone()
        })
    }

    /// Starts the API server anew on the same etcd and port, and waits until it is ready.
    pub async fn restart_as(&self, setup: Setup) -> Result<()> {
        let command = self.api_server_command(&setup)?;
        self.stop_api_server();
        let server = Process::start(command, &self.path("kube-apiserver.log"))?;
        let ready = async || {
            if let Some(ended) =
                [&*self.etcd.lock(), &server].into_iter().find(|part| part.exit_status().is_some())
            {
                return Ok(Some(ended.tail()));
            }
            let reply = self.api.endpoint.get("/readyz").await?;
            ensure!(reply.status == 200, "{}", reply.body);
            Ok(None)
        };
        if let Some(log) = self.api.until_within(Duration::from_secs(180), "the API server", ready).await? {
            bail!("the control plane did not start:\n{log}");
        }
        let actual = self.api.endpoint.get("/version").await?.json()?;
        let wanted = setup.release.version();
        ensure!(
            wanted.starts_with(&format!("1.{}.", text(&actual["minor"]))),
            "wanted {wanted}, found {actual}"
        );
        *self.api_server.lock() = Some(server);
        *self.api.dra_version.lock() = setup.dra_version.unwrap_or("v1");
        *self.setup.lock() = setup;
        Ok(())
    }

    fn api_server_command(&self, setup: &Setup) -> Result<Command> {
        let mut command = setup.release.tool("kube-apiserver").command()?;
        command.current_dir(&self.folder).args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--tls-cert-file=tls.crt",
            "--tls-private-key-file=tls.key",
            "--client-ca-file=ca.crt",
            "--token-auth-file=tokens.csv",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=Node,RBAC",
        ]);
        // Both wait for controllers that do not run here.
        let plugins = "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition";
        command.args(unless_given(plugins, &setup.api_server_flags));
        // A Service has no endpoints here, so a call to one fails at once and does not leave loopback.
        command.args(unless_given("--enable-aggregator-routing=true", &setup.api_server_flags));
        command.arg(format!("--secure-port={}", self.port));
        command.arg(format!("--etcd-servers=http://127.0.0.1:{}", self.etcd_port));
        command.arg(setup.feature_gates_flag()).args(setup.runtime_config_flag());
        if setup.audit {
            command.args(["--audit-policy-file=audit.yaml", "--audit-log-path=audit.log"]);
        }
        command.args(&setup.api_server_flags);
        Ok(command)
    }

    /// Starts the stock claim controller and the garbage collector; `flags` can change that.
    pub async fn controller_manager(&self, flags: &[&str]) -> Result<Process> {
        let mut command = self.component("kube-controller-manager")?;
        command.arg("--kubeconfig").arg(self.path("kube-controller-manager.kubeconfig"));
        command
            .args(unless_given("--controllers=resourceclaim-controller,garbage-collector-controller", flags));
        command.args(["--leader-elect=false", "--v=1"]).args(flags);
        self.start_component(command, "kube-controller-manager", "Started controller").await
    }

    pub async fn unthrottled_controller_manager(&self) -> Result<Process> {
        self.controller_manager(&["--kube-api-qps=1000", "--kube-api-burst=1000"]).await
    }

    /// Starts kube-scheduler, with `config` merged into a minimal KubeSchedulerConfiguration.
    pub async fn scheduler(&self, config: Value) -> Result<Process> {
        let minimal = json!({
            "apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": self.path("kube-scheduler.kubeconfig")},
            "leaderElection": {"leaderElect": false},
        });
        let path = self.path(&format!("scheduler-{}.json", fastrand::u32(..)));
        fs::write(&path, minimal.with(config).to_string())?;
        let mut command = self.component("kube-scheduler")?;
        command.arg("--config").arg(path);
        self.start_component(command, "kube-scheduler", "Starting Kubernetes Scheduler").await
    }

    /// Starts kube-scheduler without its DRA plugin, for pods whose `schedulerName` is `name`. It stands in
    /// for any scheduler that knows nothing of devices.
    pub async fn blind_scheduler(&self, name: &str) -> Result<Process> {
        let plugins = json!({"multiPoint": {"disabled": [{"name": "DynamicResources"}]}});
        self.scheduler(json!({"profiles": [{"schedulerName": name, "plugins": plugins}]})).await
    }

    fn component(&self, program: &'static str) -> Result<Command> {
        let setup = self.setup();
        let mut command = setup.release.tool(program).command()?;
        command.arg("--secure-port=0").arg(setup.feature_gates_flag());
        Ok(command)
    }

    async fn start_component(&self, command: Command, name: &str, greeting: &str) -> Result<Process> {
        let process = Process::start(command, &self.path(&format!("{name}-{}.log", fastrand::u32(..))))?;
        let started = async || {
            ensure!(
                process.exit_status().is_some() || process.log().contains(greeting),
                "{}",
                process.tail()
            );
            Ok(())
        };
        self.api.until(name, started).await?;
        ensure!(process.exit_status().is_none(), "{name} did not start:\n{}", process.tail());
        Ok(process)
    }
}

/// A list flag that is repeated adds to the list, so a default has to give way.
fn unless_given<'a>(default: &'a str, flags: &[impl AsRef<str>]) -> Option<&'a str> {
    let name = default.split('=').next();
    flags.iter().all(|flag| flag.as_ref().split('=').next() != name).then_some(default)
}

fn start_etcd(folder: &TempDir, port: u16) -> Result<Process> {
    let clients = format!("http://127.0.0.1:{port}");
    let peers = format!("http://127.0.0.1:{}", free_port()?);
    let mut command = Tool::etcd().command()?;
    // etcd 3.4 calls Arm experimental, and wants to be told so.
    command.env("ETCD_UNSUPPORTED_ARCH", crate::tools::go_arch());
    command.current_dir(folder).args(["--data-dir=etcd", "--unsafe-no-fsync"]);
    command.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
    command.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
    command.arg(format!("--initial-cluster=default={peers}"));
    Process::start(command, &folder.path().join("etcd.log"))
}
