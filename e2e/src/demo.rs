//! The main job, shown with real kubectl on a real control plane.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, class, gpus, node, object, pod, request, slice, template};
use claimant_e2e::process::{self, free_port};
use claimant_e2e::{
    ControlPlane, Launch, OptIn, Release, Sandbox, Setup, claimant_binary, condition, repository, text,
};
use serde_json::{Value, json};

const DRIVER: &str = "gpu.example.com";
const PODS: &str = "get pods -o custom-columns=NAME:.metadata.name,NODE:.spec.nodeName,PHASE:.status.phase,\
    DEVICES:.status.conditions[0].reason";

/// A gated pod has the scheduler's condition too.
const CONDITION: &str = r#".status.conditions[?(@.type=="claimant/DevicesAllocated")]"#;
const CONTROLLERS: &str =
    "--controllers=resourceclaim-controller,garbage-collector-controller,job-controller";
const JOB_NAMESPACE: &str = "research";
/// Each rack's nodes, with two GPUs apiece. The pinned pods use the first.
const RACKS: [(&str, &[&str]); 2] =
    [("r1", &["node-1", "node-2", "node-3"]), ("r2", &["node-4", "node-5", "node-6"])];
const JOB_SIZE: usize = 3;
/// The name of a Job, and of its PriorityClass.
const URGENT: &str = "urgent";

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
    demo.stuck_pod().await?;

    say("Starting claimant, under the roles that the manifests give it.");
    plane.install_guard().await?;
    plane.install_pod_webhooks_role().await?;
    plane.api.create_from(&repository("manifests/components/preemption/rbac.yaml")).await?;
    plane
        .api
        .create(object("scheduling.k8s.io/v1", "PriorityClass", URGENT).with(json!({"value": 1000})))
        .await?;
    let port = free_port()?;
    println!(
        "$ claimant run --pod-webhooks --preemption --guard-listen 127.0.0.1:{port} --guard-url https://127.0.0.1:{port}"
    );
    let claimant = Launch::new(&plane)
        .await?
        .guard(port, port)
        .flags(["--pod-webhooks", "--preemption"])
        .start()
        .await?;
    demo.first_pod_is_served().await?;
    demo.second_pod_waits().await?;
    demo.hand_over().await?;
    let jobs = Demo { sandbox: Sandbox::existing(&plane.api, JOB_NAMESPACE, DRIVER), plane: &plane };
    jobs.opt_in().await?;
    jobs.first_job_lands().await?;
    jobs.second_job_waits().await?;
    jobs.urgent_job_preempts(&demo).await?;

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
        self.kubectl("get nodes -L rack")?;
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

    async fn opt_in(&self) -> Result<()> {
        say(
            "One label has claimant place a namespace's pods. kube-scheduler, as it comes, still binds them.",
        );
        self.plane.api.create(object("v1", "Namespace", JOB_NAMESPACE)).await?;
        self.sandbox.create(template("gpus", [request("gpu", DRIVER, 2)])).await?;
        self.kubectl(&format!("label namespace {JOB_NAMESPACE} claimant/mode=place"))?;
        self.sandbox.opt_in(OptIn::Place).await
    }

    /// Creates a Job whose pods must share a rack, and returns them once each passes `test`.
    async fn submit(&self, name: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let annotations =
            json!({"claimant/group-size": JOB_SIZE.to_string(), "claimant/required-topology": "rack"});
        let class = json!({"spec": {"priorityClassName": (name == URGENT).then_some(URGENT)}});
        let spec = pod(name).template("gpus").with(class)["spec"].take();
        self.sandbox
            .create(object("batch/v1", "Job", name).with(json!({"spec": {
                "completionMode": "Indexed", "completions": JOB_SIZE, "parallelism": JOB_SIZE,
                "template": {"metadata": {"annotations": annotations}, "spec": spec},
            }})))
            .await?;
        self.members(name, what, test).await
    }

    async fn members(&self, name: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<Vec<Value>> {
        let is_member = |pod: &&Value| pod["metadata"]["labels"]["job-name"] == name;
        let all_pass =
            |pods: &[Value]| pods.iter().filter(is_member).filter(|pod| test(pod)).count() == JOB_SIZE;
        Ok(self.sandbox.pods().until_all(what, all_pass).await?.iter().filter(is_member).cloned().collect())
    }

    async fn first_job_lands(&self) -> Result<()> {
        say("Job `train` needs three whole nodes in one rack. Rack r1 has only two left, so it lands in r2.");
        let pods =
            self.submit("train", "the Job to be bound", |pod| pod["spec"]["nodeName"].is_string()).await?;
        let nodes: BTreeSet<_> = pods.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
        ensure!(nodes.iter().eq(RACKS[1].1), "the Job is on {nodes:?}");
        self.job_pods("train")
    }

    async fn second_job_waits(&self) -> Result<()> {
        say("Job `sweep` asks for the same. Two of its pods would fit, but it takes no GPU until all do.");
        let waits = |pod: &Value| {
            condition(pod)["status"] == "False" && condition(pod)["reason"] != "GroupIncomplete"
        };
        let pods = self.submit("sweep", "the Job to wait", waits).await?;
        let claims = self.sandbox.claims().list().await?;
        let allocated = claims.iter().filter(|claim| claim["status"]["allocation"].is_object()).count();
        ensure!(allocated == JOB_SIZE, "{allocated} claims are allocated");
        self.job_pods("sweep")?;
        let first = text(&pods[0]["metadata"]["name"]);
        self.kubectl(&format!("get pod {first} -n {JOB_NAMESPACE} -o jsonpath={{{CONDITION}.message}}"))
    }

    async fn urgent_job_preempts(&self, pinned: &Self) -> Result<()> {
        say(
            "Job `urgent` asks for the same at a higher priority. Rack r2 would cost three pods, and r1 only `tuner`.",
        );
        self.submit(URGENT, "the Job to wait for its victim", |pod| {
            condition(pod)["reason"] == "WaitingForVictims"
        })
        .await?;
        pinned.sandbox.event("tuner", "Preempted").await?;
        self.kubectl("get events -A --field-selector reason=Preempted -o custom-columns=POD:.involvedObject.name,MESSAGE:.message")?;
        self.job_pods(URGENT)?;

        say(
            "`tuner` stops, which a kubelet would report. Its GPUs go to `urgent`, though `sweep` has waited longer.",
        );
        let events = pinned.sandbox.events().list().await?;
        ensure!(
            events.iter().filter(|event| event["reason"] == "Preempted").count() == 1,
            "tuner was evicted twice"
        );
        self.kubectl("delete pod tuner --grace-period=0 --force")?;
        let pods =
            self.members(URGENT, "the Job to be bound", |pod| pod["spec"]["nodeName"].is_string()).await?;
        let nodes: BTreeSet<_> = pods.iter().map(|pod| text(&pod["spec"]["nodeName"])).collect();
        ensure!(nodes.iter().eq(RACKS[0].1), "the Job is on {nodes:?}");
        self.job_pods(URGENT)
    }

    fn job_pods(&self, job: &str) -> Result<()> {
        self.kubectl(&format!("get pods -n {JOB_NAMESPACE} -l job-name={job} -o custom-columns=NAME:.metadata.name,NODE:.spec.nodeName,DEVICES:{CONDITION}.reason"))
    }

    fn message(&self, pod: &str) -> Result<()> {
        self.kubectl(&format!("get pod {pod} -o jsonpath={{.status.conditions[0].message}}"))
    }
}
