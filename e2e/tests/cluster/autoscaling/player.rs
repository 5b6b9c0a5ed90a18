//! Plays cluster-autoscaler, by what the real one does with the same objects.
//!
//! It puts a request's pods on the first nodes that take them, and never goes back on one. It grows one node group for all
//! the rest, or none. A pod without claims fits a node whose devices are in use. Here each pod takes a whole node.

use anyhow::{Context, Result, ensure};
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{Api, Collection, Sandbox, items, text};
use serde_json::{Value, json};

use super::CLASS;
use crate::placing::{add_to_rack, narrowing};
use crate::stage::pool_of;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// A rack's node group.
pub struct NodeGroup {
    pub rack: &'static str,
    pub most: usize,
    /// Of each new node.
    pub gpus: usize,
}

pub fn requests(api: &Api) -> Collection {
    api.collection("autoscaling.x-k8s.io/v1", "provisioningrequests")
}

pub fn templates(api: &Api) -> Collection {
    api.collection("v1", "podtemplates")
}

/// Installs the CRD, with the real one's limit on pod sets.
pub async fn define_requests(api: &Api) -> Result<()> {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let pod_sets = json!({"type": "array", "minItems": 1, "maxItems": 32, "items": anything});
    let spec = anything.clone().with(json!({"properties": {"podSets": pod_sets}}));
    let schema = json!({"openAPIV3Schema": anything.with(json!({"properties": {"spec": spec}}))});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let names = json!({"kind": "ProvisioningRequest", "plural": "provisioningrequests"});
    let definition = object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        "provisioningrequests.autoscaling.x-k8s.io",
    );
    api.create(definition.with(json!({
        "metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
        "spec": {"group": "autoscaling.x-k8s.io", "scope": "Namespaced", "names": names, "versions": [version]},
    })))
    .await?;
    api.until("the CRD", async || requests(api).list().await).await.map(drop)
}

/// The reason of the pod's condition `PodScheduled`.
pub fn scheduling_reason(pod: &Value) -> &str {
    let condition = items(&pod["status"]["conditions"]).iter().find(|it| it["type"] == "PodScheduled");
    condition.map_or("", |it| text(&it["reason"]))
}

/// Whether it would add a node for the pod, which takes all its claims.
pub fn gets_a_node(pod: &Value) -> bool {
    scheduling_reason(pod) == "Unschedulable"
        && pod["status"]["nominatedNodeName"].is_null()
        && items(&pod["status"]["resourceClaimStatuses"]).len() == items(&pod["spec"]["resourceClaims"]).len()
}

/// Waits for a request that has no answer, and requires it to be the only one.
pub async fn next_request(s: &Sandbox) -> Result<Value> {
    let is_new = |all: &[Value]| all.iter().any(|request| request["status"].is_null());
    let mut all = requests(s).until_all("a new request", is_new).await?;
    ensure!(all.len() == 1, "there are several requests: {all:?}");
    all.pop().context("no request")
}

/// Answers the next request. Gives the rack of each node that it has added, or None if it has found no capacity.
pub async fn answer(s: &Sandbox, groups: &[NodeGroup]) -> Result<Option<String>> {
    let request = next_request(s).await?;
    assert_eq!(request["spec"]["provisioningClassName"], CLASS);
    let mut nodes = s.nodes().list().await?;
    nodes.retain(|node| node["metadata"]["labels"]["sandbox"] == s.name.as_str());
    let size_of = |rack: &str| nodes.iter().filter(|node| node["metadata"]["labels"]["rack"] == rack).count();
    let claims = s.claims().list().await?;
    let mut placed = Vec::<(Value, Value)>::new();
    let mut left = Vec::new();
    for pod in pods_of(s, &request).await? {
        let is_free = |node: &&Value| {
            let has_devices = claims.iter().all(|claim| pool_of(claim) != name_of(node));
            node["spec"]["unschedulable"] != true
                && (has_devices || items(&pod["spec"]["resourceClaims"]).is_empty())
                && placed.iter().all(|(_, taken)| *taken != node["metadata"]["labels"])
        };
        let mut labels = nodes.iter().filter(is_free).map(|node| &node["metadata"]["labels"]);
        match labels.find(|labels| admits(labels, &pod, &placed)).cloned() {
            Some(labels) => placed.push((pod, labels)),
            None => left.push(pod),
        }
    }
    let takes_the_rest = |group: &&NodeGroup| {
        let labels = json!({"sandbox": s.name, "rack": group.rack});
        size_of(group.rack) + left.len() <= group.most && left.iter().all(|pod| admits(&labels, pod, &placed))
    };
    let grown = groups.iter().find(takes_the_rest);
    let (status, reason) =
        grown.map_or(("False", "CapacityIsNotFound"), |_| ("True", "CapacityIsProvisioned"));
    let condition = json!({"type": "Provisioned", "status": status, "reason": reason});
    requests(s).patch_status(name_of(&request), json!({"conditions": [condition]})).await?;
    let Some(group) = grown else { return Ok(None) };
    for index in 0..left.len() {
        add_to_rack(s, group.rack, size_of(group.rack) + index, group.gpus).await?;
    }
    Ok(Some(group.rack.repeat(left.len())))
}

/// Fails where the real one could do nothing with the request.
async fn pods_of(s: &Sandbox, request: &Value) -> Result<Vec<Value>> {
    let mut pods = Vec::new();
    let mut named = Vec::new();
    for set in items(&request["spec"]["podSets"]) {
        let pod = templates(s).get(text(&set["podTemplateRef"]["name"])).await?["template"].take();
        for _ in 0..set["count"].as_u64().context("no count")? {
            for entry in items(&pod["spec"]["resourceClaims"]) {
                let claim =
                    s.claims().get(entry["resourceClaimName"].as_str().context("a claim template")?).await?;
                ensure!(!named.contains(&claim), "two pods name {claim}, and so would go to one node");
                named.push(claim);
            }
            pods.push(pod.clone());
        }
    }
    ensure!(!named.is_empty(), "no pod has a claim, so nodes without devices would do");
    Ok(pods)
}

/// Whether a node with these labels suits the pod, beside the `placed` pods with their nodes' labels.
fn admits(labels: &Value, pod: &Value, placed: &[(Value, Value)]) -> bool {
    let follows = |term: &Value| {
        let key = text(&term["topologyKey"]);
        let is_selected =
            |(other, _): &&(Value, Value)| satisfy(&other["metadata"]["labels"], &term["labelSelector"]);
        placed.iter().find(is_selected).is_none_or(|(_, there)| there[key] == labels[key])
    };
    pod["spec"]["nodeSelector"]["sandbox"] == labels["sandbox"]
        && satisfy(labels, narrowing(pod))
        && items(&pod["spec"]["affinity"]["podAffinity"][REQUIRED]).iter().all(follows)
}

fn satisfy(labels: &Value, selector: &Value) -> bool {
    items(&selector["matchExpressions"]).iter().all(|requirement| {
        let value = &labels[text(&requirement["key"])];
        match text(&requirement["operator"]) {
            "Exists" => !value.is_null(),
            operator => items(&requirement["values"]).contains(value) == (operator == "In"),
        }
    })
}
