//! The scheduler API: `fit`, `bind` and Volcano's calls.

mod access;
mod binding;
mod calls;
mod example;
mod groups;
mod schema;
mod what_if;

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, gpus};
use claimant_e2e::process::free_port;
use claimant_e2e::{
    ControlPlane, Endpoint, Launch, OverlapWatcher, Sandbox, Setup, items, repository, run_scenarios, text,
};
use serde_json::{Value, json};

/// One on which claimant has the further rights that the API needs.
pub async fn control_plane(setup: Setup) -> Result<ControlPlane> {
    let plane = ControlPlane::start(setup).await?;
    plane.api.create_from(&repository("manifests/overlays/scheduler-api/rbac.yaml")).await?;
    Ok(plane)
}

/// Calls the API, and holds every `/v1` exchange against the OpenAPI document.
pub struct Client {
    pub endpoint: Endpoint,
    port: u16,
}

impl Client {
    /// Has `launch` serve the API, without TLS.
    pub fn of(launch: Launch) -> Result<(Launch, Self)> {
        let port = free_port()?;
        Ok((
            launch.flags([format!("--api-listen=127.0.0.1:{port}")]),
            Self { endpoint: Endpoint::plain(port)?, port },
        ))
    }

    pub async fn call(&self, path: &str, request: Value) -> Result<(u16, Value)> {
        let reply = self.endpoint.post(path, &request).await?;
        let answer = reply.json()?;
        schema::check(path, &request, reply.status, &answer)?;
        Ok((reply.status, answer))
    }

    pub async fn fit(&self, request: Value) -> Result<Value> {
        let (status, answer) = self.call("/v1/fit", request).await?;
        ensure!(status == 200, "{status} {answer}");
        Ok(answer)
    }

    /// Waits until claimant's watches have caught up, and the pod fits exactly these nodes in this order.
    pub async fn until_fits(&self, s: &Sandbox, pod: &str, nodes: &[&str]) -> Result<Value> {
        let probe = async || {
            let answer = self.fit(json!({"pods": [{"namespace": s.name, "name": pod}]})).await?;
            ensure!(names(&answer["pods"][0]["nodes"]) == nodes, "{answer}");
            Ok(answer)
        };
        s.until(&format!("{pod} to fit {nodes:?}"), probe).await
    }

    pub async fn bind(&self, s: &Sandbox, pods: &[(&str, &str)]) -> Result<(u16, Value)> {
        self.call("/v1/bind", binding(s, pods)).await
    }

    pub async fn must_bind(&self, s: &Sandbox, pods: &[(&str, &str)]) -> Result<()> {
        let (status, answer) = self.bind(s, pods).await?;
        ensure!(status == 200 && answer["bound"] == true, "{status} {answer}");
        for (pod, node) in pods {
            ensure!(node_of(&s.pods().get(pod).await?) == *node, "{pod} is not on {node}");
        }
        Ok(())
    }
}

fn binding(s: &Sandbox, pods: &[(&str, &str)]) -> Value {
    let entry = |(name, node): &(&str, &str)| json!({"namespace": s.name, "name": name, "node": node});
    json!({"pods": pods.iter().map(entry).collect::<Value>()})
}

pub fn names(nodes: &Value) -> Vec<&str> {
    items(nodes).iter().map(|entry| text(&entry["node"])).collect()
}

pub fn node_of(pod: &Value) -> &str {
    text(&pod["spec"]["nodeName"])
}

/// One device that must report `Attached` before its pod is bound.
pub fn slow_gpu() -> Vec<Value> {
    let conditions = json!({"bindingConditions": ["Attached"], "bindingFailureConditions": ["Broken"]});
    gpus(1).into_iter().map(|gpu| gpu.with(conditions.clone())).collect()
}

/// Waits for the sandbox's one claim to be reserved.
pub async fn reserved_claim(s: &Sandbox) -> Result<Value> {
    let is_reserved =
        |claims: &[Value]| claims.len() == 1 && !items(&claims[0]["status"]["reservedFor"]).is_empty();
    Ok(s.claims().until_all("a reserved claim", is_reserved).await?.remove(0))
}

/// Sets a condition on the claim's device, as its driver would.
pub async fn report(s: &Sandbox, claim: &Value, condition: &str) -> Result<()> {
    let result = &claim["status"]["allocation"]["devices"]["results"][0];
    let condition = json!({"type": condition, "status": "True", "reason": "Test", "message": "",
                           "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let device = json!({"driver": result["driver"], "pool": result["pool"], "device": result["device"], "conditions": [condition]});
    s.claims().patch_status(text(&claim["metadata"]["name"]), json!({"devices": [device]})).await.map(drop)
}

/// Waits until the pod, still unbound, holds no device, has no mark and is not told otherwise.
async fn released(s: &Sandbox, pod: &str) -> Result<()> {
    let stored = s
        .pods()
        .until(pod, "to lose its mark", |pod| pod["metadata"]["annotations"]["claimant/binding"].is_null())
        .await?;
    ensure!(node_of(&stored).is_empty(), "{pod} is bound");
    let wake = &stored["metadata"]["annotations"]["claimant/wake"];
    ensure!(claimant_e2e::condition(&stored).is_null() && wake.is_null(), "{stored}");
    let holds = |claim: &Value| {
        claim["metadata"]["ownerReferences"][0]["name"] == pod && !claim["status"]["allocation"].is_null()
    };
    s.claims().until_all("its devices to be released", |claims| !claims.iter().any(holds)).await.map(drop)
}

#[tokio::test]
async fn scheduler_api() -> Result<()> {
    let plane = control_plane(Setup::all_features()).await?;
    let overlaps = OverlapWatcher::start(&plane.api).await?;
    let (launch, client) = Client::of(Launch::solo(&plane).await?.flags(["--binding-timeout=10s"]))?;
    let claimant = launch.start().await?;
    let _schedulers = example::start_two(&plane, &client)?;
    let scenarios = [calls::scenarios(), binding::scenarios(), groups::scenarios(), example::scenarios()];
    run_scenarios(&plane.api, &client, scenarios.into_iter().flatten().collect()).await?;
    groups::pods_that_never_fit_in_memory_are_not_to_be_sent_again(&client).await?;
    binding::a_crash_in_mid_bind_leaks_nothing(&plane, claimant, &launch, &client).await?;
    access::certificates_hold_through_a_standby(&plane).await?;
    overlaps.ensure_clean().await.map(drop)
}

#[tokio::test]
async fn with_the_api_on_pods_and_nodes_are_watched_once() -> Result<()> {
    let plane = control_plane(Setup::all_features()).await?;
    let watches = async |resource: &str| {
        let page = plane.api.metrics().await?;
        let is_watch = |line: &&str| {
            line.starts_with("apiserver_longrunning_requests{")
                && line.contains(&format!("resource=\"{resource}\""))
                && line.contains("verb=\"WATCH\"")
        };
        anyhow::Ok(
            page.lines()
                .filter(is_watch)
                .filter_map(|line| line.rsplit(' ').next()?.parse::<u32>().ok())
                .sum::<u32>(),
        )
    };
    let all =
        async || anyhow::Ok([watches("pods").await?, watches("nodes").await?, watches("namespaces").await?]);
    let before = all().await?;
    let (launch, _) = Client::of(Launch::solo(&plane).await?)?;
    let _claimant = launch.start().await?;
    let once_each = async || {
        let now = all().await?;
        ensure!(now == before.map(|count| count + 1), "{before:?} watches became {now:?}");
        Ok(())
    };
    plane.api.until("one more watch of each kind", once_each).await
}
