//! claimant as the manifests run it: two replicas, an election and the guard.

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use crate::process::free_port;
use crate::service::Service;
use crate::{Api, Claimant, Endpoint, Launch, text};

pub struct Replica {
    pub process: Claimant,
    launch: Launch,
    guard_port: u16,
}

pub struct Replicas {
    pub each: [Replica; 2],
    service: Service,
    api: Api,
}

impl Replicas {
    /// Starts both, and waits until they are ready and the guard is in force.
    pub async fn start(api: &Api, launches: [Launch; 2]) -> Result<Self> {
        let ports = [free_port()?, free_port()?];
        let service = Service::start(ports.to_vec()).await?;
        let spawn = |index: usize| {
            let launch = launches[index].clone().guard(ports[index], service.port);
            anyhow::Ok(Replica { process: launch.spawn()?, launch, guard_port: ports[index] })
        };
        let replicas = Self { each: [spawn(0)?, spawn(1)?], service, api: api.clone() };
        for replica in &replicas.each {
            replica.process.until_ready().await?;
        }
        replicas.each[replicas.leader().await?].process.until_gauge("claimant_guard_in_force", 1).await?;
        Ok(replicas)
    }

    /// Waits until a replica leads, and returns its index.
    pub async fn leader(&self) -> Result<usize> {
        self.api.until("a leader", async || self.current_leader().await?.context("there is none")).await
    }

    async fn current_leader(&self) -> Result<Option<usize>> {
        for (index, Replica { process, .. }) in self.each.iter().enumerate() {
            if process.exit_status().is_none() && process.metric("claimant_leader", &[]).await? == 1.0 {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Starts anew each replica that has ended, as the kubelet would.
    pub fn revive(&mut self) -> Result<()> {
        for replica in self.each.iter_mut().filter(|replica| replica.process.exit_status().is_some()) {
            replica.process = replica.launch.spawn()?;
        }
        Ok(())
    }

    /// Has the API server's calls reach only these replicas.
    pub fn route_to(&self, indexes: &[usize]) {
        self.service.route_to(indexes.iter().map(|index| self.each[*index].guard_port).collect());
    }

    /// A replica's webhook port.
    pub async fn guard(&self, index: usize) -> Result<Endpoint> {
        self.api.guard_endpoint(self.each[index].guard_port).await
    }
}

impl Api {
    /// The guard on this port, trusting what the API server is told to trust.
    pub async fn guard_endpoint(&self, port: u16) -> Result<Endpoint> {
        let bundle = BASE64_STANDARD.decode(text(&self.guard_client().await?["caBundle"]))?;
        Endpoint::tls(port, &String::from_utf8(bundle)?, None)
    }

    /// The path at which the API server asks about allocations, with its secret.
    pub async fn guard_path(&self) -> Result<String> {
        Ok(text(&self.guard_client().await?["url"]).parse::<http::Uri>()?.path().to_owned())
    }

    async fn guard_client(&self) -> Result<Value> {
        Ok(self.validating_webhooks().get("claimant").await?["webhooks"][0]["clientConfig"].take())
    }
}
