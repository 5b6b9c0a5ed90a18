//! What claimant does, shown with real kubectl on a real control plane.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use claimant_e2e::objects::{
    With, class, gpus, in_one_rack, job, name_of, node, pod, request, slice, template,
};
use claimant_e2e::process::{self, free_port};
use claimant_e2e::{
    Claimant, ControlPlane, Launch, OptIn, Release, SYSTEM_NAMESPACE, Sandbox, Setup, claimant_binary,
    condition, repository, text,
};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

const DRIVER: &str = "gpu.example.com";
const CONDITION: &str = r#".status.conditions[?(@.type=="claimant/DevicesAllocated")]"#;
const CONTROLLERS: &str =
    "--controllers=resourceclaim-controller,garbage-collector-controller,job-controller";
/// Only the first in line saves up, and sooner than anyone would have it in earnest.
const FLAGS: [&str; 3] = ["--pod-webhooks", "--save-up-after=2s", "--save-up-limit=0"];
/// Each rack's nodes, with two GPUs apiece.
const RACKS: [(&str, [&str; JOB_SIZE]); 2] =
    [("r1", ["node-1", "node-2", "node-3"]), ("r2", ["node-4", "node-5", "node-6"])];
const JOB_SIZE: usize = 3;

#[derive(clap::Args)]
pub struct Options {
    /// Leave the cluster and claimant running until Ctrl-C
    #[arg(long)]
    keep: bool,
}

pub async fn run(options: Options) -> Result<()> {
    say("Starting Kubernetes 1.34: etcd, the API server, the controller manager and the scheduler.");
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    let _stock = tokio::try_join!(plane.controller_manager(&[CONTROLLERS]), plane.scheduler(json!({})))?;
    let demo = Demo { sandbox: Sandbox::existing(&plane.api, "default", DRIVER), plane: &plane };
    demo.add_gpus().await?;
    let claimant = demo.pinned_pod().await?;
    let members = demo.job_in_one_rack().await?;
    demo.large_job_saves_up().await?;
    demo.crash(&members[1]).await?;
    demo.backfill().await?;
    say("The map has a cell for each node. With `-o html` it shows each GPU.");
    demo.claimant("map")?;

    if options.keep {
        say("The cluster stays up until Ctrl-C. In another terminal:");
        println!("export KUBECONFIG={}", plane.kubeconfig().display());
        println!("alias kubectl={}", Release::V1_34.tool("kubectl").path()?.display());
        println!("{} map -o html > map.html", claimant_binary()?.display());
        std::future::pending::<()>().await;
    }
    say("No kubelet runs here, so the demo has played its part. `make demo KEEP=1` leaves the cluster up.");
    claimant.ensure_running()
}

fn say(sentence: &str) {
    let bold = std::io::stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    if bold { println!("\n\x1b[1m# {sentence}\x1b[0m") } else { println!("\n# {sentence}") }
}

/// A pod that wants both GPUs of a node, for at most so many minutes.
fn limited(name: &str, minutes: u32) -> Value {
    let limit = json!({"activeDeadlineSeconds": 60 * minutes, "terminationGracePeriodSeconds": 0});
    pod(name).template("gpus").with(json!({"spec": limit}))
}

fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"])
}

struct Demo<'a> {
    plane: &'a ControlPlane,
    sandbox: Sandbox,
}

impl Demo<'_> {
    fn show(&self, program: &str, mut command: Command, arguments: &str) -> Result<()> {
        let quoted =
            |word: &str| if word.contains(['[', '{']) { format!("'{word}'") } else { word.to_owned() };
        println!("$ {program} {}", arguments.split(' ').map(quoted).collect::<Vec<_>>().join(" "));
        command.env("KUBECONFIG", self.plane.kubeconfig()).args(arguments.split(' '));
        println!("{}", process::run(command)?.trim_end());
        Ok(())
    }

    fn kubectl(&self, arguments: &str) -> Result<()> {
        self.show("kubectl", self.plane.kubectl()?, arguments)
    }

    fn claimant(&self, arguments: &str) -> Result<()> {
        self.show("claimant", Command::new(claimant_binary()?), arguments)
    }

    fn pods(&self, which: &str) -> Result<()> {
        let columns =
            format!("NAME:.metadata.name,NODE:.spec.nodeName,PHASE:.status.phase,DEVICES:{CONDITION}.reason");
        self.kubectl(&format!("get pods {which} -o custom-columns={columns}"))
    }

    /// Says what a kubelet would, once the pod is bound with its devices.
    async fn start(&self, name: &str) -> Result<Value> {
        self.sandbox.pods().until(name, "to be bound", |pod| !node_of(pod).is_empty()).await?;
        self.sandbox.served(name).await?;
        let status = json!({"phase": "Running", "startTime": format!("{:.0}", Timestamp::now())});
        self.sandbox.pods().patch_status(name, status).await
    }

    /// The Job's pods that have not failed, once all are there and pass `test`.
    async fn members(&self, job: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let is_member =
            |pod: &&Value| pod["metadata"]["labels"]["job-name"] == job && pod["status"]["phase"] != "Failed";
        let all_pass =
            |pods: &[Value]| pods.iter().filter(is_member).filter(|pod| test(pod)).count() == JOB_SIZE;
        Ok(self.sandbox.pods().until_all(what, all_pass).await?.iter().filter(is_member).cloned().collect())
    }

    /// Starts the pods of Job `train` that do not run yet, and requires that all are in the second rack.
    async fn start_training(&self) -> Result<Vec<Value>> {
        let pods = self.members("train", "the Job to be bound", |pod| !node_of(pod).is_empty()).await?;
        let nodes: BTreeSet<_> = pods.iter().map(node_of).collect();
        ensure!(nodes.iter().eq(&RACKS[1].1), "the Job is on {nodes:?}");
        for pod in pods.iter().filter(|pod| pod["status"]["phase"] == "Pending") {
            self.start(name_of(pod)).await?;
        }
        self.pods("-l job-name=train")?;
        Ok(pods)
    }

    async fn until_saved(&self, node: &str) -> Result<()> {
        let is_there = |claim: &Value| claim["status"]["allocation"].to_string().contains(node);
        let placeholders = self.plane.api.namespaced(SYSTEM_NAMESPACE).claims();
        placeholders.until_all("devices to be saved", |all| all.iter().any(is_there)).await.map(drop)
    }

    async fn add_gpus(&self) -> Result<()> {
        say("The cluster has two racks of three made-up nodes, with two GPUs each.");
        for (rack, names) in RACKS {
            for name in names {
                let node = node(name).with(json!({"metadata": {"labels": {"rack": rack}}}));
                self.sandbox.create_all([node, slice(DRIVER, name, gpus(2))]).await?;
            }
        }
        self.sandbox
            .create_all([class(DRIVER, DRIVER), template("gpus", [request("gpu", DRIVER, 2)])])
            .await?;
        self.kubectl("get nodes -L rack")
    }

    async fn pinned_pod(&self) -> Result<Claimant> {
        say("Pod `tuner` names its node and asks for two GPUs. No scheduler sees it, so nobody allocates.");
        self.sandbox.create(limited("tuner", 30).with(json!({"spec": {"nodeName": "node-1"}}))).await?;
        self.sandbox.claims().until_all("the stock controller's claim", |claims| !claims.is_empty()).await?;
        tokio::time::sleep(Duration::from_secs(3)).await;
        let claims = self.sandbox.claims().list().await?;
        ensure!(claims.iter().all(|claim| claim["status"]["allocation"].is_null()), "the pod is not stuck");
        self.kubectl("get resourceclaims")?;

        say("Starting claimant, under the roles that the manifests give it.");
        self.plane.install_guard().await?;
        self.plane.install_pod_webhooks_role().await?;
        self.plane.api.create_from(&repository("manifests/components/save-up/rbac.yaml")).await?;
        let port = free_port()?;
        let guard = format!("--guard-listen=127.0.0.1:{port} --guard-url=https://127.0.0.1:{port}");
        println!("$ claimant run {} {guard}", FLAGS.join(" "));
        let claimant = Launch::new(self.plane).await?.guard(port, port).flags(FLAGS).start().await?;
        self.start("tuner").await?;
        self.kubectl("get resourceclaims")?;
        Ok(claimant)
    }

    async fn job_in_one_rack(&self) -> Result<Vec<Value>> {
        say(
            "One label has claimant place a namespace's pods. kube-scheduler, as it comes, still binds them.",
        );
        self.kubectl("label namespace default claimant/mode=place")?;
        self.sandbox.opt_in(OptIn::Place).await?;
        say("Job `train` needs three whole nodes in one rack. Rack r1 has only two left, so it lands in r2.");
        self.sandbox.create(job("train", JOB_SIZE, limited("", 480).with(in_one_rack(JOB_SIZE)))).await?;
        self.start_training().await
    }

    async fn large_job_saves_up(&self) -> Result<()> {
        say(
            "Job `sweep` needs a rack too. It saves up in r1, where `tuner` ends within 30 minutes, so `notebook` must wait.",
        );
        self.sandbox.create(job("sweep", JOB_SIZE, limited("", 60).with(in_one_rack(JOB_SIZE)))).await?;
        self.members("sweep", "the Job to save up", |pod| condition(pod)["reason"] == "SavingUp").await?;
        self.until_saved("node-3").await?;
        self.sandbox.create(pod("notebook").template("gpus")).await?;
        self.sandbox.waiting("notebook", "DevicesInUse", &[]).await?;
        self.claimant("queue")
    }

    async fn crash(&self, member: &Value) -> Result<()> {
        say(
            "A pod of `train` crashes. Its GPUs are kept from `notebook` until the Job makes its retry, 10 s later.",
        );
        let state = json!({"terminated": {"exitCode": 1, "finishedAt": format!("{:.0}", Timestamp::now())}});
        let status = json!({"phase": "Failed", "containerStatuses": [{"name": "main", "state": state}]});
        self.sandbox.pods().patch_status(name_of(member), status).await?;
        self.until_saved(node_of(member)).await?;
        self.claimant(&format!("devices --node {}", node_of(member)))?;
        self.start_training().await.map(drop)
    }

    async fn backfill(&self) -> Result<()> {
        say(
            "Pod `eval` runs for 10 minutes at most. It ends before `sweep` can start, so it borrows the saved GPUs.",
        );
        self.sandbox.create(limited("eval", 10)).await?;
        let borrower = self.start("eval").await?;
        ensure!(RACKS[0].1.contains(&node_of(&borrower)), "it is on {}", node_of(&borrower));
        self.sandbox.event("eval", "Backfilled").await?;
        self.sandbox.waiting("notebook", "DevicesInUse", &[]).await?;
        self.pods("eval notebook")
    }
}
