//! Builders for the objects of a test.
//!
//! They write `resource.k8s.io/v1`; [`crate::Api::create`] puts that into the version served.

use std::ops::Range;

use serde_json::{Value, json};

use crate::text;

/// The finalizer of an allocated structured claim.
pub const FINALIZER: &str = "resource.kubernetes.io/delete-protection";
/// The annotation that says which of its pod's entries a generated claim is for.
pub const ENTRY_ANNOTATION: &str = "resource.kubernetes.io/pod-claim-name";

/// Adjusts what a builder made.
pub trait With {
    /// Merges `extra` in: objects key by key, and anything else by replacing it.
    #[must_use]
    fn with(self, extra: Value) -> Value;
}

impl<T: Into<Value>> With for T {
    fn with(self, extra: Value) -> Value {
        match (self.into(), extra) {
            (Value::Object(mut fields), Value::Object(extra)) => {
                for (key, value) in extra {
                    let old = fields.remove(&key).unwrap_or_default();
                    fields.insert(key, old.with(value));
                }
                fields.into()
            }
            (_, extra) => extra,
        }
    }
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

fn dra(kind: &str, name: &str, spec: Value) -> Value {
    object("resource.k8s.io/v1", kind, name).with(json!({"spec": spec}))
}

/// A ready node with room for many pods.
pub fn node(name: &str) -> Value {
    let room = json!({"cpu": "64", "memory": "512Gi", "pods": "1000"});
    object("v1", "Node", name).with(json!({
        "metadata": {"labels": {"kubernetes.io/hostname": name}},
        "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
    }))
}

/// A class of every device of `driver`.
pub fn class(name: &str, driver: &str) -> Value {
    dra("DeviceClass", name, json!({"selectors": [cel(&format!("device.driver == '{driver}'"))]}))
}

pub fn cel(expression: &str) -> Value {
    json!({"cel": {"expression": expression}})
}

/// `gpu-0`, `gpu-1` and so on, each with the attribute `index` and 80Gi of `memory`.
pub fn gpus(count: usize) -> Vec<Value> {
    let gpu = |index| {
        json!({
            "name": format!("gpu-{index}"),
            "attributes": {"index": {"int": index}},
            "capacity": {"memory": {"value": "80Gi"}},
        })
    };
    (0..count).map(gpu).collect()
}

/// A whole pool, named like the node that it is on.
pub fn slice(driver: &str, node: &str, devices: Vec<Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": devices});
    dra("ResourceSlice", &format!("{node}-{driver}"), spec)
}

/// A whole pool that reaches every node whose label `rack` is the pool's name.
pub fn rack_slice(driver: &str, rack: &str, devices: Vec<Value>) -> Value {
    let in_rack = json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": [rack]}]});
    slice(driver, rack, devices)
        .with(json!({"spec": {"nodeName": null, "nodeSelector": {"nodeSelectorTerms": [in_rack]}}}))
}

/// The device `nic`, whose 10G of `speed` can be shared.
pub fn shared_nic() -> Value {
    json!({"name": "nic", "allowMultipleAllocations": true, "capacity": {"speed": {"value": "10G"}}})
}

/// The request `gpu`, for some `speed` of a [`shared_nic`].
pub fn share_of(class: &str, speed: &str) -> Value {
    request("gpu", class, 1).with(json!({"exactly": {"capacity": {"requests": {"speed": speed}}}}))
}

/// A pool of `others` and of one GPU, offered as `whole` and as the halves `left` and `right`.
///
/// The attribute `profile` is `whole` or `half`.
pub fn partitioned_gpu(driver: &str, node: &str, others: Vec<Value>) -> Value {
    let memory = |amount: &str| json!({"memory": {"value": amount}});
    let part = |name: &str, profile: &str, amount: &str| {
        let draw = json!({"counterSet": "card", "counters": memory(amount)});
        json!({"name": name, "attributes": {"profile": {"string": profile}}, "consumesCounters": [draw]})
    };
    let parts = [part("whole", "whole", "80Gi"), part("left", "half", "40Gi"), part("right", "half", "40Gi")];
    let counters = json!({"spec": {"sharedCounters": [{"name": "card", "counters": memory("80Gi")}]}});
    slice(driver, node, others.into_iter().chain(parts).collect()).with(counters)
}

pub fn request(name: &str, class: &str, count: usize) -> Value {
    json!({"name": name, "exactly": {"deviceClassName": class, "count": count}})
}

/// A request for one device that passes `expression`.
pub fn request_where(name: &str, class: &str, expression: &str) -> Value {
    request(name, class, 1).with(json!({"exactly": {"selectors": [cel(expression)]}}))
}

pub fn claim(name: &str, requests: impl IntoIterator<Item = Value>) -> Value {
    dra("ResourceClaim", name, json!({"devices": {"requests": Value::from_iter(requests)}}))
}

pub fn template(name: &str, requests: impl IntoIterator<Item = Value>) -> Value {
    dra("ResourceClaimTemplate", name, json!({"spec": {"devices": {"requests": Value::from_iter(requests)}}}))
}

/// The entry of `status.reservedFor` for a stored pod.
pub fn consumer(pod: &Value) -> Value {
    json!({"resource": "pods", "name": name_of(pod), "uid": pod["metadata"]["uid"]})
}

/// The metadata that makes a claim the one generated for a stored pod's entry.
pub fn generated_for(pod: &Value, entry: &str) -> Value {
    let name = name_of(pod);
    let uid = &pod["metadata"]["uid"];
    json!({"metadata": {
        "annotations": {ENTRY_ANNOTATION: entry},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid, "controller": true}],
    }})
}

/// An allocation of one device on `node` to the request `gpu`, as another allocator would write it.
pub fn allocation(driver: &str, node: &str, device: &str) -> Value {
    let on_node = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    json!({
        "devices": {"results": [{"request": "gpu", "driver": driver, "pool": node, "device": device}]},
        "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [on_node]}]},
    })
}

#[derive(Clone)]
pub struct Pod(Value);

/// A pod with one container, no node and no claims.
pub fn pod(name: &str) -> Pod {
    let spec = json!({"containers": [{"name": "main", "image": "busybox"}], "restartPolicy": "Never"});
    Pod(object("v1", "Pod", name).with(json!({"spec": spec})))
}

impl Pod {
    #[must_use]
    pub fn on(self, node: &str) -> Self {
        Self(self.with(json!({"spec": {"nodeName": node}})))
    }

    /// Adds an entry, named like the template that it uses.
    #[must_use]
    pub fn template(self, template: &str) -> Self {
        self.entry(json!({"name": template, "resourceClaimTemplateName": template}))
    }

    /// Adds an entry, named like the claim that it uses.
    #[must_use]
    pub fn claim(self, claim: &str) -> Self {
        self.entry(json!({"name": claim, "resourceClaimName": claim}))
    }

    #[must_use]
    pub fn entry(mut self, entry: Value) -> Self {
        let spec = &mut self.0["spec"];
        push(&mut spec["containers"][0]["resources"]["claims"], json!({"name": entry["name"]}));
        push(&mut spec["resourceClaims"], entry);
        self
    }
}

fn push(list: &mut Value, item: Value) {
    *list = crate::items(list).iter().cloned().chain([item]).collect();
}

impl From<Pod> for Value {
    fn from(pod: Pod) -> Self {
        pod.0
    }
}

/// For files: the pod as it runs on some GPUs of its node, and its claim. The class has the driver's name.
pub fn running(pod: Value, driver: &str, node: &str, gpus: Range<usize>) -> [Value; 2] {
    let name = name_of(&pod).to_owned();
    let pod = Pod(pod)
        .on(node)
        .claim(&name)
        .with(json!({"metadata": {"uid": name}, "status": {"phase": "Running"}}));
    let result =
        |gpu| json!({"request": "gpu", "driver": driver, "pool": node, "device": format!("gpu-{gpu}")});
    let results = json!({"devices": {"results": Value::from_iter(gpus.clone().map(result))}});
    let status =
        json!({"allocation": allocation(driver, node, "").with(results), "reservedFor": [consumer(&pod)]});
    [pod, claim(&name, [request("gpu", driver, gpus.len())]).with(json!({"status": status}))]
}

/// An Indexed Job of such pods, all at once.
pub fn job(name: &str, count: usize, pod: impl Into<Value>) -> Value {
    let template = pod.into().with(json!({"metadata": {"name": null}}));
    let template = json!({"metadata": template["metadata"], "spec": template["spec"]});
    let spec = json!({"completionMode": "Indexed", "completions": count, "parallelism": count, "template": template});
    object("batch/v1", "Job", name).with(json!({"spec": spec}))
}

/// The metadata of a member of a group that needs one value of the label `rack`.
pub fn in_one_rack(size: usize) -> Value {
    json!({"metadata": {"annotations": {"claimant/group-size": size.to_string(), "claimant/required-topology": "rack"}}})
}
