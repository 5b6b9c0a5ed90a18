//! The control plane that a scenario's rounds share.

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Method;
use serde_json::{Value, json};

use crate::objects::{gpus, name_of, node, slice};
use crate::{Collection, ControlPlane, Endpoint, Release, Sandbox, Setup, items, repository, text};

pub struct Stage {
    pub sandbox: Sandbox,
    /// Has one node, where a side shows that it has started without touching what is measured.
    pub warm_up: Sandbox,
    pub warm_up_node: String,
    etcd: Endpoint,
    pub plane: ControlPlane,
}

impl Stage {
    pub async fn start() -> Result<Self> {
        Self::with_gates(vec!["DRAPartitionableDevices"]).await
    }

    pub async fn with_gates(gates: Vec<&'static str>) -> Result<Self> {
        let setup = Setup { gates, ..Setup::of(Release::V1_34) };
        let plane = ControlPlane::start(setup).await?;
        plane.api.create_from(&repository("manifests/overlays/scheduler-api/rbac.yaml")).await?;
        let sandbox = Sandbox::new(&plane.api, "bench").await?;
        let warm_up = Sandbox::new(&plane.api, "warm-up").await?;
        // With room for a claim that a write of the last side, landing after the reset, has left.
        let warm_up_node = warm_up.add_node("node", gpus(4)).await?;
        Ok(Self { sandbox, warm_up, warm_up_node, etcd: plane.etcd()?, plane })
    }

    pub fn node(index: usize) -> String {
        format!("bench-{index}")
    }

    pub async fn add_nodes(&self, indexes: std::ops::Range<usize>, devices: &[Value]) -> Result<()> {
        let objects = |name: String| [node(&name), slice(&self.sandbox.driver, &name, devices.to_vec())];
        self.sandbox.create_all(indexes.map(Self::node).flat_map(objects)).await
    }

    pub async fn remove_nodes(&self) -> Result<()> {
        let api = &self.plane.api;
        self.erase("minions/", api.nodes(), "bench-").await?;
        self.erase("resourceslices/", api.slices(), "bench-").await
    }

    /// Removes what a round leaves behind.
    pub async fn reset(&self) -> Result<()> {
        // No side starts from a cached list of these.
        for folder in [
            "validatingwebhookconfigurations/",
            "mutatingwebhookconfigurations/",
            "leases/claimant-system/",
            "events/",
            "jobs/",
            "replicasets/",
        ] {
            self.delete_range(folder).await?;
        }
        self.erase("pods/bench/", self.sandbox.pods(), "").await?;
        self.erase("pods/warm-up/", self.warm_up.pods(), "").await?;
        self.erase("resourceclaims/", self.plane.api.claims(), "").await
    }

    /// Deletes the objects whose names start so, and waits until the API server's cache has none.
    /// The deletions share one version, so a side that listed amid them would never hear of the rest.
    pub async fn erase(&self, folder: &str, objects: Collection, start: &str) -> Result<()> {
        let api = &self.plane.api;
        let cached = format!("{}?resourceVersion=0", objects.path);
        let erased = async || {
            self.delete_range(&format!("{folder}{start}")).await?;
            let list = api.request(Method::GET, &cached, &Value::Null).await?;
            let left =
                items(&list["items"]).iter().filter(|object| name_of(object).starts_with(start)).count();
            ensure!(left == 0, "{left} are left");
            Ok(())
        };
        api.until(&format!("{folder} to be erased"), erased).await
    }

    /// In etcd, since thousands of deletions and finalizers through the API take longer than a round.
    async fn delete_range(&self, prefix: &str) -> Result<()> {
        let [key, end] =
            ["", "~"].map(|suffix| BASE64_STANDARD.encode(format!("/registry/{prefix}{suffix}")));
        self.etcd("deleterange", json!({"key": key, "range_end": end})).await.map(drop)
    }

    /// A number that changes with every stored write.
    pub async fn revision(&self) -> Result<u64> {
        let reply = self.etcd("range", json!({"key": BASE64_STANDARD.encode("/")})).await?;
        Ok(text(&reply["header"]["revision"]).parse()?)
    }

    async fn etcd(&self, call: &str, body: Value) -> Result<Value> {
        let reply = self.etcd.post(&format!("/v3/kv/{call}"), &body).await?;
        ensure!(reply.status == 200, "etcd: {reply:?}");
        reply.json()
    }

    /// The API server's count of attempts to write pods, claims, Jobs and events.
    pub async fn writes(&self) -> Result<f64> {
        let page = self.plane.api.metrics().await?;
        let has = |line: &str, label, values: &[&str]| {
            values.iter().any(|v| line.contains(&format!(",{label}=\"{v}\"")))
        };
        let series = page.lines().filter(|line| {
            line.starts_with("apiserver_request_total{")
                && has(line, "verb", &["POST", "PUT", "PATCH", "APPLY", "DELETE"])
                && has(line, "resource", &["pods", "resourceclaims", "jobs", "events"])
        });
        let sum = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum();
        ensure!(sum > 0.0, "the API server has counted no write at all");
        Ok(sum)
    }
}
