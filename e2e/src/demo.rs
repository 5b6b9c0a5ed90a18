//! The main job, shown with real kubectl on a real control plane.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use claimant_e2e::objects::{class, gpus, node, pod, request, slice, template};
use claimant_e2e::process::{self, free_port};
use claimant_e2e::{ControlPlane, Launch, Release, Sandbox, Setup, claimant_binary};
use serde_json::json;

const DRIVER: &str = "gpu.example.com";
const PODS: &str = "get pods -o custom-columns=NAME:.metadata.name,NODE:.spec.nodeName,PHASE:.status.phase,\
    DEVICES:.status.conditions[0].reason";

#[derive(clap::Args)]
pub struct Options {
    /// Leave the cluster and claimant running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub async fn run(options: Options) -> Result<()> {
    say("Starting Kubernetes 1.34: etcd, the API server, the controller manager and the scheduler.");
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    let _stock = tokio::try_join!(plane.controller_manager(&[]), plane.scheduler(json!({})))?;
    let demo = Demo { sandbox: Sandbox::existing(&plane.api, "default", DRIVER), plane: &plane };
    demo.add_gpus().await?;
    demo.stuck_pod().await?;

    say("Starting claimant, under the role that the manifests give it.");
    plane.install_guard().await?;
    let port = free_port()?;
    println!("$ claimant run --guard-listen 127.0.0.1:{port} --guard-url https://127.0.0.1:{port}");
    let claimant = Launch::new(&plane).await?.guard(port, port).start().await?;
    demo.first_pod_is_served().await?;
    demo.second_pod_waits().await?;
    demo.hand_over().await?;

    if options.keep {
        say("The cluster stays up until Ctrl-C. In another terminal:");
        println!("export KUBECONFIG={}", plane.kubeconfig().display());
        println!("alias kubectl={}", Release::V1_34.tool("kubectl").path()?.display());
        println!("{} devices", claimant_binary()?.display());
        std::future::pending::<()>().await;
    }
    say("There is no kubelet here, so no container starts. `make demo KEEP=1` leaves the cluster up.");
    claimant.ensure_running()
}

fn say(sentence: &str) {
    let bold = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if bold { println!("\n\x1b[1m# {sentence}\x1b[0m") } else { println!("\n# {sentence}") }
}

struct Demo<'a> {
    plane: &'a ControlPlane,
    sandbox: Sandbox,
}

impl Demo<'_> {
    fn kubectl(&self, arguments: &str) -> Result<()> {
        let quoted =
            |word: &str| if word.contains(['[', '{']) { format!("'{word}'") } else { word.to_owned() };
        println!("$ kubectl {}", arguments.split(' ').map(quoted).collect::<Vec<_>>().join(" "));
        let mut command = self.plane.kubectl()?;
        command.args(arguments.split(' '));
        println!("{}", process::run(command)?.trim_end());
        Ok(())
    }

    async fn add_gpus(&self) -> Result<()> {
        say("The cluster has two made-up nodes with two GPUs each.");
        for name in ["node-1", "node-2"] {
            self.sandbox.create_all([node(name), slice(DRIVER, name, gpus(2))]).await?;
        }
        self.sandbox
            .create_all([class(DRIVER, DRIVER), template("gpus", [request("gpu", DRIVER, 2)])])
            .await?;
        self.kubectl("get resourceslices")
    }

    async fn stuck_pod(&self) -> Result<()> {
        say("Pod `trainer` names its node and asks for two GPUs. No scheduler sees it, so nobody allocates.");
        self.sandbox.create(pod("trainer").on("node-1").template("gpus")).await?;
        self.sandbox.claims().until_all("the stock controller's claim", |claims| !claims.is_empty()).await?;
        tokio::time::sleep(Duration::from_secs(3)).await;
        let claims = self.sandbox.claims().list().await?;
        ensure!(claims.iter().all(|claim| claim["status"]["allocation"].is_null()), "the pod is not stuck");
        self.kubectl("get resourceclaims")
    }

    async fn first_pod_is_served(&self) -> Result<()> {
        self.sandbox.served("trainer").await?;
        self.kubectl("get resourceclaims")?;
        self.message("trainer")
    }

    async fn second_pod_waits(&self) -> Result<()> {
        say("Pod `tuner` wants two GPUs on the same node. It waits, and says why.");
        self.sandbox.create(pod("tuner").on("node-1").template("gpus")).await?;
        self.sandbox.waiting("tuner", "DevicesInUse", &[]).await?;
        self.kubectl(PODS)?;
        self.message("tuner")
    }

    async fn hand_over(&self) -> Result<()> {
        say("`trainer` finishes, and its GPUs pass to `tuner`.");
        self.kubectl(r#"patch pod trainer --subresource=status -p {"status":{"phase":"Succeeded"}}"#)?;
        self.sandbox.served("tuner").await?;
        self.sandbox.claims().until_all("the first claim to go", |claims| claims.len() == 1).await?;
        self.kubectl("get resourceclaims")?;
        self.message("tuner")
    }

    fn message(&self, pod: &str) -> Result<()> {
        self.kubectl(&format!("get pod {pod} -o jsonpath={{.status.conditions[0].message}}"))
    }
}
