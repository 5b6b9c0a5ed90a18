//! What claimant's Deployment needs on a node without a pod network: ports for each pod, and a Service.

use std::io;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::objects::With;
use crate::process::free_port;
use crate::{Api, OtherWebhook, SYSTEM_NAMESPACE, Service, items, text};

pub(super) struct Network {
    _ports: OtherWebhook,
    _endpoints: JoinSet<()>,
}

impl Network {
    pub async fn start(api: &Api) -> Result<Self> {
        let ours =
            json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": SYSTEM_NAMESPACE}}});
        let entry = OtherWebhook::on("CREATE", "pods").with(ours);
        let answer =
            async |request: Value| own_ports(&request["object"]).unwrap_or(json!({"allowed": false}));
        let ports = OtherWebhook::start(api, "Mutating", entry, answer).await?;

        let service = Service::start(Vec::new()).await?;
        forward(443, format!("127.0.0.1:{}", service.port)).await?;
        let api = api.clone();
        let mut endpoints = JoinSet::new();
        endpoints.spawn(async move {
            loop {
                service.route_to(ready_ports(&api, "guard").await.unwrap_or_default());
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        });
        Ok(Self { _ports: ports, _endpoints: endpoints })
    }
}

/// The admission response that moves each of the pod's ports, in its arguments too, to a free one.
fn own_ports(pod: &Value) -> Result<Value> {
    let mut container = pod["spec"]["containers"][0].clone();
    let mut arguments = container["args"].to_string();
    for port in container["ports"].as_array_mut().into_iter().flatten() {
        let free = free_port()?;
        arguments = arguments.replace(&format!(":{}\"", port["containerPort"]), &format!(":{free}\""));
        *port = port.take().with(json!({"containerPort": free, "hostPort": free}));
    }
    container["args"] = serde_json::from_str(&arguments)?;
    let patch = json!([{"op": "replace", "path": "/spec/containers/0", "value": container}]);
    Ok(json!({"patchType": "JSONPatch", "patch": BASE64_STANDARD.encode(patch.to_string())}))
}

/// The port of this name, of each of claimant's pods that is ready and not being deleted.
pub(super) async fn ready_ports(api: &Api, name: &str) -> Result<Vec<u16>> {
    let pods = api.namespaced(SYSTEM_NAMESPACE).pods().list().await?;
    let is_ready = |pod: &&Value| {
        pod["status"]["containerStatuses"][0]["ready"] == true
            && pod["metadata"]["deletionTimestamp"].is_null()
    };
    let ports = pods.iter().filter(is_ready).flat_map(|pod| items(&pod["spec"]["containers"][0]["ports"]));
    let named = ports.filter(|port| text(&port["name"]) == name);
    Ok(named.filter_map(|port| port["containerPort"].as_u64()?.try_into().ok()).collect())
}

/// What kube-proxy would do for a Service.
pub(super) async fn forward(port: u16, target: String) -> io::Result<()> {
    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let server = TcpStream::connect(target.clone());
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server.await?).await });
        }
    });
    Ok(())
}
