//! Random nodes and pods that exercise every node filter.

use claimant_e2e::objects::{self, With, object};
use fastrand::Rng;
use serde_json::{Value, json};

const NAMESPACES: [&str; 3] = ["red", "green", "blue"];
const APPS: [&str; 5] = ["web", "db", "cache", "batch", "rare"];
const SPREAD_KEYS: [&str; 4] = ["rack", "kubernetes.io/hostname", "disk", "cores"];
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// True once in so many times.
pub fn rarely(rng: &mut Rng, times: u8) -> bool {
    rng.u8(..times) == 0
}

fn some(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng, usize) -> Value) -> Value {
    (0..rng.usize(1..=most)).map(|i| make(rng, i)).collect()
}

pub fn surroundings() -> Vec<Value> {
    let labelled =
        |(name, tier)| object("v1", "Namespace", name).with(json!({"metadata": {"labels": {"tier": tier}}}));
    let sandboxed = object("node.k8s.io/v1", "RuntimeClass", "sandboxed")
        .with(json!({"handler": "vm", "overhead": {"podFixed": {"cpu": "750m"}}}));
    NAMESPACES.into_iter().zip(["prod", "prod", "test"]).map(labelled).chain([sandboxed]).collect()
}

pub fn node(rng: &mut Rng, n: usize) -> Value {
    let mut node = objects::node(&format!("node-{n}"));
    node["metadata"]["labels"]["cores"] = rng.u8(1..5).to_string().into();
    for (label, values) in [("rack", &["1", "2", "3", "4", "5", "6"][..]), ("disk", &["ssd", "hdd"])] {
        if !rarely(rng, 6) {
            node["metadata"]["labels"][label] = pick(rng, values).into();
        }
    }
    node["spec"]["unschedulable"] = rarely(rng, 8).into();
    if rarely(rng, 3) {
        let effects = ["NoSchedule", "NoExecute", "PreferNoSchedule"];
        node["spec"]["taints"] = some(
            rng,
            2,
            |rng, i| json!({"key": format!("k{i}"), "value": pick(rng, &["a", "b"]), "effect": pick(rng, &effects)}),
        );
    }
    let mut room = json!({"cpu": rng.u8(2..12), "memory": format!("{}Gi", rng.u8(2..12)), "pods": pick(rng, &[2, 4, 110, 110]), "ephemeral-storage": "4Gi"});
    if rng.bool() {
        room["example.com/nic"] = rng.u8(..4).into();
    }
    node["status"] = json!({"capacity": room, "allocatable": room});
    node
}

pub fn resident(rng: &mut Rng, n: usize, nodes: usize) -> Value {
    let mut pod = base(rng, &format!("resident-{n}"), &APPS[..4]);
    pod["spec"]["nodeName"] = format!("node-{}", rng.usize(..nodes)).into();
    if rarely(rng, 10) {
        pod["spec"]["affinity"]["podAntiAffinity"][REQUIRED] = some(rng, 1, |rng, _| pod_term(rng));
    }
    pod
}

pub fn candidate(rng: &mut Rng, scheduler: &str, n: usize) -> Value {
    let mut pod = base(rng, &format!("{scheduler}-{n}"), &APPS);
    let spec = &mut pod["spec"];
    spec["schedulerName"] = scheduler.into();
    if rarely(rng, 5) {
        spec["nodeSelector"] = json!({"disk": pick(rng, &["ssd", "hdd"])});
    }
    if rng.bool() {
        spec["tolerations"] = some(rng, 2, |rng, _| toleration(rng));
    }
    if rarely(rng, 4) {
        spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"] =
            some(rng, 2, |rng, _| node_term(rng));
    }
    for kind in ["podAffinity", "podAntiAffinity"] {
        if rarely(rng, 4) {
            spec["affinity"][kind][REQUIRED] = some(rng, 2, |rng, _| pod_term(rng));
        }
    }
    if rarely(rng, 3) {
        let first = rng.usize(..SPREAD_KEYS.len());
        spec["topologySpreadConstraints"] =
            some(rng, 2, |rng, i| spread(rng, SPREAD_KEYS[(first + i) % SPREAD_KEYS.len()]));
    }
    pod
}

fn base(rng: &mut Rng, name: &str, apps: &[&str]) -> Value {
    let mut spec = json!({"containers": some(rng, 2, container)});
    if rarely(rng, 3) {
        let policies = [Value::Null, "Always".into()];
        spec["initContainers"] =
            some(rng, 3, |rng, i| container(rng, 2 + i).with(json!({"restartPolicy": pick(rng, &policies)})));
    } else if rarely(rng, 6) {
        spec["resources"] = json!({"requests": {"cpu": rng.u8(3..6)}});
    }
    if rarely(rng, 6) {
        spec["runtimeClassName"] = "sandboxed".into();
    }
    let metadata = json!({"namespace": pick(rng, &NAMESPACES), "labels": {"app": pick(rng, apps), "track": pick(rng, &["a", "b"])}});
    object("v1", "Pod", name).with(json!({"metadata": metadata, "spec": spec}))
}

fn container(rng: &mut Rng, i: usize) -> Value {
    let mut container = json!({"name": format!("c{i}"), "image": "busybox"});
    let amounts = [
        ("requests", "cpu", format!("{}m", rng.u32(..7) * 250), 2),
        ("limits", "memory", format!("{}Mi", rng.u32(1..7) * 256), 2),
        ("requests", "ephemeral-storage", "2Gi".into(), 8),
        ("limits", "example.com/nic", "1".into(), 12),
    ];
    for (kind, resource, amount, odds) in amounts {
        if rarely(rng, odds) {
            container["resources"][kind][resource] = amount.into();
        }
    }
    if rarely(rng, 4) {
        // Two containers of one pod may not have the same port, but a sidecar may have another pod's.
        let protocol = pick(rng, &["TCP", "TCP", "UDP"]);
        let address = pick(rng, &["", "0.0.0.0", "192.0.2.1", "192.0.2.2"]);
        container["ports"] =
            json!([{"containerPort": 80, "hostPort": 8000 + i % 2, "protocol": protocol, "hostIP": address}]);
    }
    container
}

fn toleration(rng: &mut Rng) -> Value {
    let key = pick(rng, &["k0", "k1", "node.kubernetes.io/unschedulable"]);
    let effect = pick(rng, &["", "NoSchedule", "NoExecute"]);
    match rng.u8(..5) {
        0 => json!({"operator": "Exists", "effect": effect}),
        1 | 2 => json!({"key": key, "operator": "Exists", "effect": effect}),
        _ => json!({"key": key, "value": pick(rng, &["a", "b"]), "effect": effect}),
    }
}

fn node_term(rng: &mut Rng) -> Value {
    let membership = |rng: &mut Rng| pick(rng, &["In", "NotIn"]);
    let expression = |rng: &mut Rng, _| match rng.u8(..3) {
        0 => json!({"key": "rack", "operator": membership(rng), "values": ["1", "2", "3"]}),
        1 => json!({"key": "disk", "operator": pick(rng, &["Exists", "DoesNotExist"])}),
        _ => {
            json!({"key": "cores", "operator": pick(rng, &["Gt", "Lt"]), "values": [rng.u8(1..5).to_string()]})
        }
    };
    match rng.u8(..8) {
        0 => json!({}),
        1 => {
            json!({"matchFields": [{"key": "metadata.name", "operator": membership(rng), "values": [format!("node-{}", rng.u8(..15))]}]})
        }
        _ => json!({"matchExpressions": some(rng, 2, expression)}),
    }
}

fn spread(rng: &mut Rng, key: &str) -> Value {
    let policy = |rng: &mut Rng| pick(rng, &[None, Some("Honor"), Some("Ignore")]);
    let mut constraint = json!({
        "topologyKey": key, "maxSkew": pick(rng, &[1, 1, 2]), "whenUnsatisfiable": "DoNotSchedule",
        "nodeAffinityPolicy": policy(rng), "nodeTaintsPolicy": policy(rng),
    });
    match rng.u8(..8) {
        0 => constraint["whenUnsatisfiable"] = "ScheduleAnyway".into(),
        1 | 2 => constraint["minDomains"] = rng.u8(2..8).into(),
        _ => {}
    }
    constraint["labelSelector"] = match rng.u8(..10) {
        0 => return constraint,
        1 => json!({}),
        2..6 => {
            json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [pick(rng, &APPS)]}]})
        }
        _ => json!({"matchLabels": {"app": pick(rng, &APPS)}}),
    };
    if rarely(rng, 4) {
        constraint["matchLabelKeys"] = json!(["track", "absent"]);
    }
    constraint
}

fn pod_term(rng: &mut Rng) -> Value {
    let mut term = json!({"topologyKey": pick(rng, &["rack", "rack", "kubernetes.io/hostname"])});
    term["labelSelector"] = match rng.u8(..10) {
        0 => return term,
        1 => json!({}),
        2 | 3 => {
            json!({"matchExpressions": [{"key": "app", "operator": pick(rng, &["In", "NotIn"]), "values": ["web", "rare"]}]})
        }
        _ => json!({"matchLabels": {"app": pick(rng, &APPS)}}),
    };
    if rarely(rng, 3) {
        term["namespaces"] = json!([pick(rng, &NAMESPACES)]);
    }
    if rarely(rng, 3) {
        term["namespaceSelector"] = pick(rng, &[json!({}), json!({"matchLabels": {"tier": "prod"}})]);
    }
    if rarely(rng, 4) {
        term[pick(rng, &["matchLabelKeys", "mismatchLabelKeys"])] = json!(["track"]);
    }
    term
}
