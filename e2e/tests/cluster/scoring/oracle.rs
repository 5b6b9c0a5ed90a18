//! Asks the real kube-scheduler which nodes it finds feasible for each pod, and holds `fit` against that.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, ensure};
use axum::{Json, Router, extract::State, routing::post};
use claimant_e2e::objects::name_of;
use claimant_e2e::{Api, ControlPlane, items, process::Process, text};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::api::{Client, names};

pub const PODS_PER_CLUSTER: usize = 260;

/// By pod, the nodes that the scheduler found feasible.
type Offers = Arc<Mutex<BTreeMap<String, BTreeSet<String>>>>;

/// An extender that records what it is offered, and what the comparisons have covered so far.
pub struct Oracle {
    offers: Offers,
    extender: Value,
    _recorder: JoinSet<std::io::Result<()>>,
    /// Those for which claimant has refused a node.
    pub reasons: BTreeSet<String>,
    /// How many pods fit some node.
    pub feasible: usize,
}

/// Refuses every node, so that the cluster holds still.
async fn record(State(offers): State<Offers>, Json(call): Json<Value>) -> Json<Value> {
    let nodes = items(&call["NodeNames"]).iter().map(|node| text(node).to_owned()).collect();
    offers.lock().insert(name_of(&call["Pod"]).to_owned(), nodes);
    Json(json!({"NodeNames": []}))
}

impl Oracle {
    pub async fn start() -> Result<Self> {
        let offers = Offers::default();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let extender = json!({"urlPrefix": format!("http://{}", listener.local_addr()?), "filterVerb": "filter", "nodeCacheCapable": true});
        let mut recorder = JoinSet::new();
        let routes = Router::new().route("/filter", post(record)).with_state(offers.clone());
        recorder.spawn(axum::serve(listener, routes).into_future());
        Ok(Self { offers, extender, _recorder: recorder, reasons: BTreeSet::new(), feasible: 0 })
    }

    /// For the pods that wait for a scheduler of this name.
    pub async fn compare(&mut self, plane: &ControlPlane, client: &Client, name: &str) -> Result<()> {
        let scheduler = self.start_scheduler(plane, name).await?;
        self.compare_with(scheduler, &plane.api, client, name).await
    }

    /// One that offers its nodes to the recorder.
    pub async fn start_scheduler(&self, plane: &ControlPlane, name: &str) -> Result<Process> {
        let profile = json!({"schedulerName": name, "plugins": {"multiPoint": {"disabled": [{"name": "DefaultPreemption"}]}}});
        let config = json!({"profiles": [profile], "extenders": [self.extender], "clientConnection": {"qps": 1000, "burst": 1000}});
        plane.scheduler(config).await
    }

    /// [`Self::compare`], with a scheduler that runs already.
    pub async fn compare_with(
        &mut self,
        scheduler: Process,
        api: &Api,
        client: &Client,
        name: &str,
    ) -> Result<()> {
        let pods = tried(api, name).await?;
        drop(scheduler);
        for pod in pods {
            let request =
                json!({"pods": [{"namespace": pod["metadata"]["namespace"], "name": name_of(&pod)}]});
            let answer = &client.fit(request).await?["pods"][0];
            let ours: BTreeSet<_> = names(&answer["nodes"]).into_iter().map(str::to_owned).collect();
            let theirs = self.offers.lock().get(name_of(&pod)).cloned().unwrap_or_default();
            ensure!(ours == theirs, "the scheduler offers {theirs:?}\nfor {}\nbut {answer}", pod["spec"]);
            self.reasons
                .extend(items(&answer["refused"]).iter().map(|refusal| text(&refusal["reason"]).to_owned()));
            self.feasible += usize::from(!ours.is_empty());
        }
        Ok(())
    }
}

/// Waits until the scheduler has given up on each of its pods.
async fn tried(api: &Api, scheduler: &str) -> Result<Vec<Value>> {
    let probe = async || {
        let mut pods = api.pods().list().await?;
        pods.retain(|pod| {
            pod["spec"]["schedulerName"] == scheduler
                && pod["status"]["conditions"][0]["reason"] == "Unschedulable"
        });
        ensure!(pods.len() == PODS_PER_CLUSTER, "it has tried {}", pods.len());
        Ok(pods)
    };
    api.until("the scheduler", probe).await
}
