//! A ledger with a snapshot that follows it, and builders of the objects that go into them.

use std::sync::{Arc, LazyLock};

use claimant::{
    allocator::Placement,
    claims::{Grant, Needs},
    fragmentation::Learner,
    ledger::{AssumedPod, Ledger},
    model::{Claim, Consumer, Kind, Object, ObjectKey, Phase, Pod},
    scheduler::{Assignment, Config, Query, Ranking, Scenario, Scorer, Snapshot, schedule},
    selector::Selectors,
    wire::{self, Detail},
};
use serde_json::{Value, json};

pub const DRIVER: &str = "gpu.example.com";

pub const MOST_ALLOCATED: &str = "scoring: {strategy: MostAllocated}";

/// Compiling takes longer than most tests do.
static SELECTORS: LazyLock<Arc<Selectors>> = LazyLock::new(Arc::default);

pub struct World {
    pub ledger: Ledger,
    pub snapshot: Snapshot,
    learner: Learner,
}

impl World {
    /// Has the class `gpu`, and a template `gpus-N` for one to four of its devices.
    pub fn new(config: &str) -> Self {
        let snapshot = Snapshot::new(Scorer {
            config: Config::parse(config).unwrap(),
            placement: Placement::default(),
            node_selector: Vec::new(),
            min_run_time: std::time::Duration::ZERO,
            selectors: SELECTORS.clone(),
        });
        let mut world = Self { ledger: Ledger::default(), snapshot, learner: Learner::default() };
        world.add(class("gpu", &format!("device.driver == '{DRIVER}'")));
        for count in 1..=4 {
            let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}});
            world.add(template(&format!("gpus-{count}"), json!({"requests": [request]})));
        }
        world
    }

    pub fn add(&mut self, object: Value) -> &mut Self {
        let kind = kind(object["kind"].as_str().unwrap());
        self.ledger.apply(wire::decode(kind, &object.to_string(), Detail::Scoring).unwrap());
        self
    }

    pub fn delete(&mut self, kind_name: &str, name: &str) {
        self.ledger.delete(&ObjectKey::new(kind(kind_name), "default", name));
    }

    /// Also brings the snapshot up to date.
    pub fn needs(&mut self, pod: &Value) -> Needs {
        self.ledger.take_effects();
        self.snapshot.update(self.ledger.clone());
        if self.snapshot.scorer().config.uses_mix() && self.learner.is_due(self.ledger.demand_changes()) {
            self.learner.learn(self.ledger.pods(), &self.ledger, self.ledger.demand_changes());
            self.snapshot.set_mix(self.learner.mix());
        }
        Needs::of(&self.ledger, &Arc::new(wire::decode_pod(&pod.to_string(), Detail::Scoring).unwrap()))
    }

    /// Has the pod run on the best node, if any fits. Gives the pod and its claims as they are then stored.
    pub fn run(&mut self, pod: &Value) -> Option<Vec<Object>> {
        let pods = [self.needs(pod)];
        let Assignment { node, grants, .. } =
            schedule(&pods, &self.snapshot, Query::default()).ok()?.pods.remove(0);
        let pod = Pod { node: Some(node), phase: Phase::Running, ..Pod::clone(&pods[0].pod) };
        let claim = |grant: Grant| Claim {
            allocation: Some(grant.allocation),
            reserved_for: vec![Consumer::pod(&pod)],
            ..Claim::new(grant.claim, Ok(Arc::default()))
        };
        let mut stored: Vec<_> = grants.into_iter().map(claim).map(Object::Claim).collect();
        stored.push(Object::Pod(pod));
        stored.iter().for_each(|object| self.ledger.apply(object.clone()));
        Some(stored)
    }

    /// The cluster as it is now, with every pod known.
    pub fn scenario(&self) -> Scenario {
        let mut snapshot = self.snapshot.clone();
        snapshot.update(self.ledger.clone());
        Scenario::new(&snapshot, true)
    }

    /// As a bind call does.
    pub fn assume_bound(&mut self, pod: &Value, node: &str) -> Arc<Pod> {
        let decoded = self.needs(pod).pod;
        self.ledger.assume_bound(AssumedPod { pod: decoded.clone(), node: node.into() });
        self.snapshot.update(self.ledger.clone());
        decoded
    }

    pub fn rank(&mut self, pod: &Value) -> Ranking {
        let needs = self.needs(pod);
        let mut ranking = self.snapshot.rank(&needs, Query::default());
        self.snapshot.diagnose(&needs, Query::default(), &mut ranking);
        ranking
    }

    /// The verdict on the only node: `fits`, or the reason.
    pub fn verdict(&mut self, pod: &Value) -> &'static str {
        let ranking = self.rank(pod);
        assert_eq!(ranking.fits.len() + ranking.refused.len(), 1);
        ranking.refused.first().map_or("fits", |(_, refusal)| refusal.reason.as_str())
    }

    pub fn order(&mut self, pod: &Value) -> Vec<String> {
        self.rank(pod).fits.iter().map(|fit| fit.node.to_string()).collect()
    }
}

fn kind(name: &str) -> Kind {
    let mut kinds = Kind::FOR_SERVING
        .into_iter()
        .chain(Kind::FOR_SCORING)
        .chain(Kind::FOR_PREEMPTING)
        .chain(Kind::FOR_VOLUMES);
    kinds.find(|kind| kind.name() == name).unwrap()
}

/// Merges mappings, and replaces everything else.
pub fn with(mut base: Value, patch: Value) -> Value {
    let Value::Object(fields) = patch else { return patch };
    if !base.is_object() {
        base = json!({});
    }
    for (key, value) in fields {
        base[&key] = with(base[&key].take(), value);
    }
    base
}

/// With 8 CPUs and 16Gi.
pub fn node(name: &str) -> Value {
    json!({"kind": "Node", "metadata": {"name": name, "labels": {"host": name}},
           "status": {"allocatable": {"cpu": "8", "memory": "16Gi", "pods": "110"}}})
}

pub fn pod(name: &str, spec: Value) -> Value {
    json!({"kind": "Pod", "metadata": {"name": name, "namespace": "default", "uid": name},
           "spec": with(json!({"containers": [{"name": "main"}]}), spec)})
}

/// The spec of a Guaranteed pod.
pub fn sized(cpu: u32, gibibytes: u32) -> Value {
    json!({"containers": [container("main", cpu, gibibytes)]})
}

pub fn container(name: &str, cpu: u32, gibibytes: u32) -> Value {
    json!({"name": name, "resources": {"limits": {"cpu": cpu, "memory": format!("{gibibytes}Gi")}}})
}

pub fn on(node: &str, spec: Value) -> Value {
    with(spec, json!({"nodeName": node}))
}

pub fn claiming(template: &str, spec: Value) -> Value {
    with(spec, json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]}))
}

pub fn class(name: &str, expression: &str) -> Value {
    json!({"kind": "DeviceClass", "metadata": {"name": name}, "spec": {"selectors": [{"cel": {"expression": expression}}]}})
}

pub fn template(name: &str, devices: Value) -> Value {
    json!({"kind": "ResourceClaimTemplate", "metadata": {"name": name, "namespace": "default"},
           "spec": {"spec": {"devices": devices}}})
}

/// Devices `gpu-0` and so on, each with its own fields, in a pool that has the node's name.
pub fn slice(node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let devices: Vec<_> =
        (0..).zip(devices).map(|(i, fields)| with(json!({"name": format!("gpu-{i}")}), fields)).collect();
    json!({"kind": "ResourceSlice", "metadata": {"name": node}, "spec": {"driver": DRIVER, "nodeName": node,
           "pool": {"name": node, "generation": 1, "resourceSliceCount": 1}, "devices": devices}})
}

pub fn gpus(node: &str, count: usize) -> Value {
    slice(node, vec![json!({}); count])
}

pub fn in_zone(zone: i64) -> Value {
    json!({"attributes": {"resource.kubernetes.io/numaNode": {"int": zone}}})
}

/// A claim, named `NODE-DEVICE`, that has one device.
pub fn holder(node: &str, device: usize, result: Value) -> Value {
    let result = with(
        json!({"request": "gpu", "driver": DRIVER, "pool": node, "device": format!("gpu-{device}")}),
        result,
    );
    let here = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
    json!({"kind": "ResourceClaim", "metadata": {"name": format!("{node}-{device}"), "namespace": "default"},
           "spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}},
           "status": {"allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [here]}}}})
}

/// Under `single-numa-node`, with the CPUs and gibibytes that each zone has available.
pub fn topology(node: &str, scope: &str, zones: &[(u32, u32)]) -> Value {
    let zone = |(id, (cpu, memory)): (usize, &(u32, u32))| {
        json!({"name": format!("node-{id}"), "type": "Node", "resources": [
            {"name": "cpu", "available": cpu}, {"name": "memory", "available": format!("{memory}Gi")}]})
    };
    json!({"kind": "NodeResourceTopology", "metadata": {"name": node},
           "attributes": [{"name": "topologyManagerPolicy", "value": "single-numa-node"},
                          {"name": "topologyManagerScope", "value": scope}],
           "zones": zones.iter().enumerate().map(zone).collect::<Vec<_>>()})
}
