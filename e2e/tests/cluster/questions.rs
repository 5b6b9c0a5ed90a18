//! "Why is my job stuck?", "Would it fit now?" and "What if we buy or lose a node?", asked of a real API server.

use std::{fs, path::Path};

use anyhow::Result;
use claimant_e2e::{
    ControlPlane, Launch, OptIn, Sandbox, Setup, items,
    objects::{With, gpus, object, pod, template},
    process::free_port,
    repository, text,
};
use serde_json::{Value, json};

use crate::commands::{assert_says, claimant, reader};

/// Whatever the exit status.
fn ask(kubeconfig: &Path, arguments: &str) -> Result<Value> {
    let output = claimant(kubeconfig, &format!("{arguments} -n team -o json"))?.output()?;
    assert_ne!(output.status.code(), Some(2), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    items(list).iter().map(|item| text(&item[field])).collect()
}

fn job(name: &str, pods: usize) -> Value {
    let spec = &Value::from(pod("").template("gpu"))["spec"];
    object("batch/v1", "Job", name).with(json!({"spec": {"parallelism": pods, "template": {"spec": spec}}}))
}

fn a_job_is_tried_on_the_cluster(plane: &ControlPlane, holders_claim: &str) -> Result<()> {
    let file = plane.path("job.json");
    fs::write(&file, job("new", 2).to_string())?;
    let live = format!("simulate --live -f {}", file.display());
    let admin = plane.kubeconfig();
    let pods = &ask(&admin, &live)?["pods"];
    assert_eq!(each(pods, "source"), ["cluster", "files", "files"]);
    assert_eq!(each(pods, "outcome"), ["allocated", "allocated", "unallocatable"]);
    let table = claimant(&admin, &format!("{live} -n team"))?.env("COLUMNS", "80").output()?.stdout;
    insta::assert_snapshot!(
        "simulate_live",
        String::from_utf8(table)?.replace(holders_claim, "holder-gpu-xxxxx")
    );

    let pods = &ask(&admin, &format!("{live} --clone-node team-a=1"))?["pods"];
    assert_eq!(each(pods, "outcome"), ["allocated"; 3]);
    assert!(each(pods, "node").contains(&"team-a-copy-1"));
    let pods = &ask(&admin, "simulate --live --drain team-a")?["pods"];
    assert_eq!([each(pods, "drainedFrom"), each(pods, "node")], [["team-a"], ["team-b"]]);

    // The files' pod takes the place of the cluster's, and so can have its device.
    fs::write(&file, Value::from(pod("holder").on("team-a").template("gpu")).to_string())?;
    let pods = &ask(&admin, &live)?["pods"];
    assert_eq!([each(pods, "source"), each(pods, "outcome")], [["files"], ["allocated"]]);
    fs::write(&file, job("new", 1).to_string())?;
    Ok(())
}

async fn a_tenant_is_promised_nothing(plane: &ControlPlane) -> Result<()> {
    reader(plane, "tenant", "Role", &["pods", "resourceclaims", "resourceclaimtemplates"]).await?;
    let tenant =
        reader(plane, "tenant", "ClusterRole", &["resourceslices", "deviceclasses", "nodes"]).await?;
    let report = ask(&tenant, &format!("simulate --live -f {}", plane.path("job.json").display()))?;
    assert_eq!(each(&report["pods"], "outcome"), ["allocated", "undecided"]);
    assert!(report["nodes"].is_null());
    assert_says(&report["unseen"].to_string(), &["resourceclaims outside namespace team"]);
    assert_says(&ask(&tenant, "explain holder")?["unseen"].to_string(), &["events", "resourcequotas"]);
    Ok(())
}

async fn causes_outside_the_allocator_are_found(plane: &ControlPlane, s: &Sandbox) -> Result<()> {
    let admin = plane.kubeconfig();
    let holder = s.pods().get("holder").await?;
    let about =
        json!({"kind": "Pod", "namespace": "team", "name": "holder", "uid": holder["metadata"]["uid"]});
    let event =
        json!({"involvedObject": about, "reason": "FailedPrepareDynamicResources", "message": "no driver"});
    s.create(object("v1", "Event", "prepare").with(event)).await?;
    assert_says(text(&ask(&admin, "explain holder")?["causes"][0]["message"]), &["no driver"]);
    s.create(pod("late").on("team-b").template("gpu")).await?;
    assert_eq!(each(&ask(&admin, "explain late")?["causes"], "reason"), ["NoLeader"]);

    let _manager =
        plane.controller_manager(&["--controllers=job-controller,resourcequota-controller"]).await?;
    s.create(job("train", 3).with(json!({"spec": {"template": {"spec": {"schedulerName": "nobody"}}}})))
        .await?;
    s.create(job("paused", 1).with(json!({"spec": {"suspend": true}}))).await?;
    let has_pods = async || {
        anyhow::ensure!(s.pods().list().await?.len() == 5, "the Job lacks pods");
        Ok(())
    };
    plane.api.until("the Job's pods", has_pods).await?;
    for subject in ["job/train", "-l job-name=train"] {
        let groups = &ask(&admin, &format!("explain {subject}"))?["groups"];
        assert_eq!((items(groups).len(), items(&groups[0]["pods"]).len()), (1, 3));
        assert_says(&groups[0]["example"]["causes"].to_string(), &["NotScheduled", "nobody"]);
    }
    assert_eq!(each(&ask(&admin, "explain job/paused")?["causes"], "reason"), ["Suspended"]);

    s.create(object("v1", "ResourceQuota", "few").with(json!({"spec": {"hard": {"pods": "5"}}}))).await?;
    let quotas = s.collection("v1", "resourcequotas");
    quotas.until("few", "to be counted", |quota| quota["status"]["used"]["pods"] == "5").await?;
    s.create(job("more", 1)).await?;
    assert_says(&ask(&admin, "explain job/more")?["causes"].to_string(), &["QuotaExceeded", "5 of 5 pods"]);
    let slip = claimant(&admin, "explain job/trian -n team")?.output()?.stderr;
    assert_says(&String::from_utf8(slip)?, &["did you mean train?"]);
    Ok(())
}

async fn pods_that_claimant_holds_are_explained(plane: &ControlPlane) -> Result<()> {
    plane.install_guard().await?;
    plane.install_pod_webhooks_role().await?;
    plane.api.create_from(&repository("manifests/components/preemption/rbac.yaml")).await?;
    let port = free_port()?;
    let flags = ["--create-claims=always", "--pod-webhooks", "--save-up-after=1s"];
    let controller = Launch::new(plane).await?.guard(port, port).flags(flags).start().await?;
    let s = Sandbox::new(&plane.api, "held").await?;
    let node = s.add_node("a", gpus(3)).await?;
    s.serve(pod("small").on(&node).template("gpu")).await?;
    s.opt_in(OptIn::Place).await?;
    s.create(pod("placed").template("gpu")).await?;
    let is_placed = |pod: &Value| pod["metadata"]["annotations"]["claimant/placed"].is_string();
    s.pods().until("placed", "to be placed", is_placed).await?;
    s.create(template("two", [s.request(2)])).await?;
    s.create(pod("large").template("two")).await?;
    s.waiting("large", "SavingUp", &[]).await?;
    let system = plane.api.namespaced("claimant-system");
    system
        .claims()
        .until_all("a device to be saved", |claims| claims.iter().any(crate::stage::is_allocated))
        .await?;

    let admin = plane.kubeconfig();
    let placed = ask(&admin, "explain held/placed")?;
    assert_eq!([&placed["state"], &placed["node"]], ["fits", "held-a"]);
    assert_eq!(each(&placed["causes"], "reason"), ["NotBoundYet"]);
    let large = ask(&admin, "explain held/large")?;
    assert_eq!(large["state"], "waiting");
    assert_eq!(each(&large["causes"], "reason"), ["SavingUp", "SchedulingGated"]);
    // With one more device free, the one that is saved makes up the two.
    let without = "explain held/large --without held/small";
    assert_eq!(ask(&admin, without)?["state"], "fits");
    let dump = plane.path("dump.json");
    fs::write(&dump, claimant(&admin, "dump")?.output()?.stdout)?;
    assert_eq!(ask(&admin, &format!("{without} -f {}", dump.display()))?["state"], "fits");

    // Killed, it leaves the guard armed and the Lease to lapse.
    drop(controller);
    let is_down = async || {
        let causes = &ask(&admin, "explain held/large")?["causes"];
        anyhow::ensure!(causes[0]["reason"] == "GuardDown", "{causes}");
        Ok(())
    };
    plane.api.until("the guard to count as down", is_down).await
}

#[tokio::test]
async fn the_commands_answer_for_workloads_and_plans() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    let controller = Launch::solo(&plane).await?.start().await?;
    let s = Sandbox::new(&plane.api, "team").await?;
    let node = s.add_node("a", gpus(1)).await?;
    s.add_node("b", gpus(1)).await?;
    let holder = s.serve(pod("holder").on(&node).template("gpu")).await?;
    controller.stop().await?;
    a_job_is_tried_on_the_cluster(&plane, holder.claim_name())?;
    a_tenant_is_promised_nothing(&plane).await?;
    causes_outside_the_allocator_are_found(&plane, &s).await?;
    pods_that_claimant_holds_are_explained(&plane).await
}
