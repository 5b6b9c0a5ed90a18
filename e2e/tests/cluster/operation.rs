//! The process and its flags: what an operator sets, sees and breaks.

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::*;
use serde_json::{Value, json};

use crate::stage::*;

#[tokio::test]
async fn flags_metrics_and_outages() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    let scenarios = scenarios![
        metrics_and_json_logs,
        giving_up,
        never_creating_claims,
        creating_claims_once_nobody_else_does,
        a_node_selector,
        without_the_guard_only_dedicated_nodes_are_served,
        both_placements,
        a_permission_to_read_is_missing,
        a_permission_to_write_is_missing,
        the_api_server_is_unreachable,
    ];
    run_in_turn(&plane.api, &plane, scenarios).await
}

/// It goes first, because the metrics count the whole cluster.
async fn metrics_and_json_logs(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(3)).await?;
    s.create(template("two", [s.request(2)])).await?;
    let claimant = Launch::solo(plane).await?.flags(["--log-format=json"]).start().await?;
    s.serve(pod("lucky").on(&node).template("two")).await?;
    s.create(pod("patient").on(&node).template("two")).await?;
    s.waiting("patient", "DevicesInUse", &[]).await?;

    let expect = async |name, labels: &[(&str, &str)], value: f64| {
        claimant.until_metric(name, labels, |is| is == value).await
    };
    expect("claimant_waiting_pods", &[("reason", "DevicesInUse")], 1.0).await?;
    expect("claimant_devices", &[("driver", &s.driver), ("state", "allocated")], 2.0).await?;
    expect("claimant_devices", &[("driver", &s.driver), ("state", "free")], 1.0).await?;
    expect("claimant_time_to_serve_seconds_count", &[], 1.0).await?;
    // Three for the first pod; a claim and a condition for the second.
    claimant.until_metric("claimant_writes_total", &[("outcome", "ok")], |count| count >= 5.0).await?;
    claimant.until_metric("claimant_decision_seconds_count", &[], |count| count >= 2.0).await?;
    for (gauge, value) in [("claimant_ready", 1.0), ("claimant_leader", 1.0), ("claimant_holds", 0.0)] {
        expect(gauge, &[], value).await?;
    }
    let page = claimant.get("/metrics").await?.body;
    assert!(page.contains("claimant_overlaps 0") && page.contains("claimant_conflicts_total "), "{page}");
    assert!(!page.contains("lucky") && !page.contains(&node), "labels must be bounded: {page}");
    assert_eq!(claimant.get("/healthz").await?.status, 200);

    s.pods().delete("patient").await?;
    expect("claimant_waiting_pods", &[], 0.0).await?;
    claimant.stop().await?;
    let log = claimant.log();
    for line in log.lines() {
        assert!(serde_json::from_str::<Value>(line).is_ok_and(|line| line.is_object()), "not JSON: {line}");
    }
    for (pod, verdict) in [("lucky", "Allocated"), ("patient", "DevicesInUse")] {
        let decisions = log.lines().filter(|line| line.contains(pod) && line.contains(verdict));
        assert_eq!(decisions.count(), 1, "one line for {pod}:\n{log}");
    }
    Ok(())
}

async fn giving_up(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let _claimant = Launch::solo(plane).await?.flags(["--give-up-after=3s"]).start().await?;
    s.serve(pod("holder").on(&node).template("gpu")).await?;
    s.create(pod("unscheduled").template("gpu")).await?;
    let created = std::time::Instant::now();
    s.create(pod("hopeless").on(&node).template("gpu")).await?;

    let failed = s.pods().until("hopeless", "to fail", |pod| pod["status"]["phase"] == "Failed").await?;
    assert!(created.elapsed().as_secs() >= 3, "it gave up early");
    assert!(failed["status"].to_string().contains("DevicesInUse"), "{failed}");
    let is_excuse =
        |condition: &Value| condition["type"] == "DisruptionTarget" && condition["status"] == "True";
    assert!(
        items(&failed["status"]["conditions"]).iter().any(is_excuse) && !condition(&failed).is_null(),
        "{failed}"
    );
    s.claims().until_all("its claim to go", |claims| claims.len() == 1).await?;
    for name in ["holder", "unscheduled"] {
        assert_eq!(s.pods().get(name).await?["status"]["phase"], "Pending");
    }
    Ok(())
}

async fn without_election(plane: &ControlPlane, flags: &[&str]) -> Result<Claimant> {
    Launch::new(plane).await?.flags(["--leader-elect=false"]).flags(flags.iter().copied()).start().await
}

async fn never_creating_claims(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let _claimant = without_election(plane, &["--create-claims=never"]).await?;
    let pod = s.create(pod("p").on(&node).template("gpu")).await?;
    s.waiting("p", "ClaimNotCreated", &["--create-claims"]).await?;
    assert!(s.claims().list().await?.is_empty());
    s.create(claim("by-hand", [s.request(1)]).with(generated_for(&pod, "gpu"))).await?;
    assert_eq!(s.served("p").await?.claim_name(), "by-hand");
    Ok(())
}

async fn creating_claims_once_nobody_else_does(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let started = std::time::Instant::now();
    let _claimant = without_election(plane, &["--backstop-interval=0s"]).await?;
    s.serve(pod("first").on(&node).template("gpu")).await?;
    assert!(started.elapsed().as_secs() >= 10, "the stock controller had no time");
    s.serve(pod("second").on(&node).template("gpu")).await.map(drop)
}

async fn a_node_selector(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let theirs = s.add_node("theirs", gpus(1)).await?;
    s.nodes().patch(&theirs, json!({"metadata": {"labels": {"stock": "yes"}}})).await?;
    let selector = format!("--node-selector=sandbox in ({}),!stock", s.name);
    let _claimant = Launch::solo(plane).await?.flags([selector, "--sole-allocator".into()]).start().await?;
    s.create(pod("p").on(&theirs).template("gpu")).await?;
    barrier(s).await?;
    assert!(claims_of(s, "p").await?.is_empty() && condition(&s.pods().get("p").await?).is_null());
    s.nodes().patch(&theirs, json!({"metadata": {"labels": {"stock": null}}})).await?;
    s.served("p").await.map(drop)
}

async fn without_the_guard_only_dedicated_nodes_are_served(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let ours = s.add_node("ours", gpus(1)).await?;
    let neighbour = s.add_node("neighbour", vec![]).await?;
    let in_sandbox = json!({"key": "sandbox", "operator": "In", "values": [s.name]});
    let reach = json!({"nodeName": null, "nodeSelector": {"nodeSelectorTerms": [{"matchExpressions": [in_sandbox]}]}});
    s.create(slice(&s.driver, "fabric", gpus(1)).with(json!({"spec": reach}))).await?;
    let _claimant =
        Launch::solo(plane).await?.flags([format!("--node-selector=sandbox={}", s.name)]).start().await?;
    let taint = |effect| json!({"spec": {"taints": [{"key": "claimant/serve", "effect": effect}]}});

    s.nodes().patch(&ours, taint("PreferNoSchedule")).await?;
    s.create(pod("first").on(&ours).template("gpu")).await?;
    s.waiting("first", "NodeTaintMissing", &[&ours, "claimant/serve"]).await?;
    s.nodes().patch(&ours, taint("NoSchedule")).await?;
    assert_eq!(s.served("first").await?.devices(), [format!("{ours}/gpu-0")]);
    s.create(pod("second").on(&ours).template("gpu")).await?;
    s.waiting("second", "DevicesInUse", &["fabric", "also reaches", &neighbour]).await?;
    s.nodes().patch(&neighbour, taint("NoSchedule")).await?;
    assert_eq!(s.served("second").await?.devices(), ["fabric/gpu-0"]);
    Ok(())
}

async fn both_placements(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let rooted = |(gpu, root): (Value, &str)| {
        gpu.with(json!({"attributes": {"resource.kubernetes.io/pcieRoot": {"string": root}}}))
    };
    s.create(template("two", [s.request(2)])).await?;
    for (placement, second) in [("first-fit", "gpu-1"), ("best-fit", "gpu-2")] {
        let node =
            s.add_node(placement, gpus(3).into_iter().zip(["a", "b", "a"]).map(rooted).collect()).await?;
        let _claimant = Launch::solo(plane).await?.flags(["--placement", placement]).start().await?;
        let served = s.serve(pod(placement).on(&node).template("two")).await?;
        assert_eq!(served.devices(), [format!("{node}/gpu-0"), format!("{node}/{second}")]);
    }
    Ok(())
}

/// Waits until the log and `/readyz` both have `words`, and returns the status of the latter.
pub async fn until_named(api: &Api, claimant: &Claimant, words: &[&str]) -> Result<u16> {
    let named = async || {
        let reply = claimant.get("/readyz").await?;
        let log = claimant.log();
        ensure!(
            words.iter().all(|word| reply.body.contains(word) && log.contains(word)),
            "{reply:?}\n{}",
            claimant.tail()
        );
        Ok(reply.status)
    };
    api.until(&format!("the log and /readyz to say {words:?}"), named).await
}

/// Runs claimant under a copy of its role that lacks `resource`, and returns the rules to put back.
async fn lacking(s: &Sandbox, plane: &ControlPlane, resource: &str) -> Result<(Claimant, Value)> {
    let rbac = "rbac.authorization.k8s.io/v1";
    let full = s.collection(rbac, "clusterroles").get("claimant").await?["rules"].take();
    let mut rules = items(&full).to_vec();
    for rule in &mut rules {
        rule["resources"] =
            items(&rule["resources"]).iter().filter(|name| *name != resource).cloned().collect();
    }
    rules.retain(|rule| !items(&rule["resources"]).is_empty());
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": s.name},
        "subjects": [{"kind": "ServiceAccount", "name": "limited", "namespace": s.name}],
    });
    s.create(object("v1", "ServiceAccount", "limited")).await?;
    s.create(object(rbac, "ClusterRole", &s.name).with(json!({"rules": rules}))).await?;
    s.create(object(rbac, "ClusterRoleBinding", &s.name).with(binding)).await?;
    let launch = Launch::with_kubeconfig(plane, plane.kubeconfig_of(&s.name, "limited").await?)?;
    Ok((launch.flags(["--leader-elect=false", "--create-claims=always"]).spawn()?, json!({"rules": full})))
}

async fn a_permission_to_read_is_missing(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    s.create(pod("p").on(&s.add_node("a", gpus(1)).await?).template("gpu")).await?;
    let (claimant, rules) = lacking(s, plane, "resourceslices").await?;
    assert_eq!(until_named(s, &claimant, &["resourceslices", "forbidden"]).await?, 503);
    s.collection("rbac.authorization.k8s.io/v1", "clusterroles").patch(&s.name, rules).await?;
    claimant.until_ready().await?;
    s.served("p").await.map(drop)
}

async fn a_permission_to_write_is_missing(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    s.create(pod("p").on(&s.add_node("a", gpus(1)).await?).template("gpu")).await?;
    let (claimant, rules) = lacking(s, plane, "resourceclaims/status").await?;
    until_named(s, &claimant, &["resourceclaims/status"]).await?;
    s.waiting("p", "WriteRefused", &["resourceclaims/status"]).await?;
    s.collection("rbac.authorization.k8s.io/v1", "clusterroles").patch(&s.name, rules).await?;
    s.served("p").await?;
    claimant.until_ready().await
}

async fn the_api_server_is_unreachable(s: &Sandbox, plane: &ControlPlane) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let proxy = FaultProxy::start(plane).await?;
    proxy.set(Network::Down);
    let launch = Launch::with_kubeconfig(plane, proxy.kubeconfig.clone())?;
    let claimant = launch.flags(["--leader-elect=false", "--create-claims=always"]).spawn()?;
    for name in ["from-the-start", "later"] {
        until_named(s, &claimant, &["API server"]).await?;
        assert_eq!(claimant.get("/healthz").await?.status, 200);
        s.create(pod(name).on(&node).template("gpu")).await?;
        proxy.set(Network::Good);
        s.served(name).await?;
        claimant.until_ready().await?;
        proxy.set(Network::Down);
        proxy.cut_watches();
    }
    claimant.stop().await
}
