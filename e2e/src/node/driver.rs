//! A DRA driver for made-up GPUs. A container that is given `gpu-0` gets a `/dev/gpu-0`.

use std::collections::BTreeMap;
use std::fs;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use serde_json::json;
use tokio::net::UnixListener;

use super::grpc::{self, Message};
use super::registration::introduce;
use crate::{Api, items, text};

const REGISTRY: &str = "/var/lib/kubelet/plugins_registry";
const SOCKET: &str = "/run/gpu-driver.sock";

#[derive(Clone)]
pub struct Driver {
    name: String,
    api: Api,
    /// The devices of each claim that the kubelet has had prepared and not yet unprepared.
    prepared: Arc<Mutex<BTreeMap<String, Vec<String>>>>,
}

impl Driver {
    /// Describes the devices to the container runtime, and starts to serve.
    pub fn start(name: &str, devices: usize, api: Api) -> Result<Self> {
        let devices = (0..devices).map(|index| {
            let node = json!({"path": format!("/dev/gpu-{index}"), "hostPath": "/dev/null"});
            json!({"name": format!("gpu-{index}"), "containerEdits": {"deviceNodes": [node]}})
        });
        let spec =
            json!({"cdiVersion": "0.5.0", "kind": format!("{name}/gpu"), "devices": Vec::from_iter(devices)});
        fs::create_dir_all("/run/cdi")?;
        fs::write("/run/cdi/gpu.json", spec.to_string())?;

        let listener = UnixListener::bind(SOCKET).context(SOCKET)?;
        let driver = Self { name: name.to_owned(), api, prepared: Arc::default() };
        let service = driver.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(grpc::serve(stream, service.clone()));
            }
        });
        Ok(driver)
    }

    /// Waits until the kubelet has found the driver and accepted it.
    pub async fn register(&self) -> Result<()> {
        let info = Message::default().with(1, "DRAPlugin").with(2, &self.name).with(3, SOCKET);
        let listener = UnixListener::bind(format!("{REGISTRY}/gpu.sock")).context(REGISTRY)?;
        introduce(&mut listener.accept().await?.0, &info.with(4, "v1.DRAPlugin")).await
    }

    pub fn prepared(&self, claim: &str) -> Vec<String> {
        self.prepared.lock().get(claim).cloned().unwrap_or_default()
    }

    /// Takes a `Claim` and gives a `NodePrepareResourceResponse`.
    async fn prepare(&self, claim: &Message) -> Result<Message> {
        let name = claim.string(3)?;
        let claim = self.api.namespaced(&claim.string(1)?).claims().get(&name).await?;
        let results = items(&claim["status"]["allocation"]["devices"]["results"]);
        let response = results.iter().fold(Message::default(), |response, result| {
            let device = Message::default()
                .with(1, text(&result["request"]))
                .with(2, text(&result["pool"]))
                .with(3, text(&result["device"]))
                .with(4, format!("{}/gpu={}", self.name, text(&result["device"])));
            response.with(1, device)
        });
        let devices = results.iter().map(|result| text(&result["device"]).to_owned());
        self.prepared.lock().insert(name, devices.collect());
        Ok(response)
    }
}

impl grpc::Service for Driver {
    async fn call(&self, method: &str, request: Message) -> Result<Message> {
        let empty = Message::default;
        // Responses map each claim's UID to its outcome.
        let entry = |claim: &Message, outcome| anyhow::Ok(empty().with(1, claim.string(2)?).with(2, outcome));
        let mut response = empty();
        match method {
            "NodePrepareResources" => {
                for claim in request.messages(1)? {
                    response = response.with(1, entry(&claim, self.prepare(&claim).await?)?);
                }
            }
            "NodeUnprepareResources" => {
                for claim in request.messages(1)? {
                    self.prepared.lock().remove(&claim.string(3)?);
                    response = response.with(1, entry(&claim, empty())?);
                }
            }
            _ => bail!("not implemented"),
        }
        Ok(response)
    }
}
