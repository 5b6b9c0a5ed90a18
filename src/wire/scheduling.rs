//! The parts of a pod that bear on the choice of its node.
//!
//! The API server's defaults are applied, since a pod may come from a file or a call.

use std::sync::Arc;

use serde::{Deserialize, de::IgnoredAny};
use strum::IntoEnumIterator;

use super::{
    json::{optional_fields, parse},
    label_selector::{LabelSelector, equals},
    membership::PodMetadata,
    meta::{BareCondition, NameOnly},
    pod_volumes::{RawVolume, pod_volumes},
};
use crate::model::{
    AffinityTerm, CPU, ContainerLoad, Fault, HostPort, Labels, MEMORY, Name, NodeFeature, NodeRequirements,
    NodeSelector, NodeSelectorTerm, Operator, Preferences, Qos, Quantity, Resources, RunTime, Scheduling,
    SpreadConstraint, Toleration, is_memory,
};

const DEFAULT_GRACE_SECONDS: i64 = 30;

type Quantities = std::collections::BTreeMap<Name, Quantity>;

optional_fields! {
    struct RawPod { metadata: PodMetadata, spec: PodSpec, status: PodStatus }
    pub(super) struct SchedulingGroup { pub pod_group_name: Name }
    struct PodSpec {
        node_selector: Labels,
        affinity: Affinity,
        tolerations: Vec<Toleration>,
        host_network: bool,
        host_users: Option<bool>,
        init_containers: Vec<RawContainer>,
        containers: Vec<RawContainer>,
        resources: Requirements,
        overhead: Quantities,
        volumes: Vec<RawVolume>,
        topology_spread_constraints: Vec<Spread>,
        scheduling_gates: Vec<IgnoredAny>,
        scheduling_group: SchedulingGroup,
        active_deadline_seconds: Option<i64>,
        termination_grace_period_seconds: Option<i64>,
    }
    struct RawContainer { name: Name, restart_policy: Name, restart_policy_rules: Vec<RestartRule>, resources: Requirements, ports: Vec<Port> }
    struct RestartRule { action: Name }
    struct Requirements { requests: Quantities, limits: Quantities, claims: Vec<NameOnly> }
    struct Spread {
        when_unsatisfiable: Name,
        label_selector: Option<LabelSelector>,
        match_label_keys: Vec<Name>,
        topology_key: Name,
        max_skew: u32,
        min_domains: u32,
        node_affinity_policy: Name,
        node_taints_policy: Name,
    }
    struct PodStatus {
        conditions: Vec<BareCondition>,
        init_container_statuses: Vec<Running>,
        container_statuses: Vec<Running>,
        resources: Requirements,
        allocated_resources: Quantities,
    }
    struct Running { name: Name, resources: Requirements, allocated_resources: Quantities }

    struct Affinity { node_affinity: NodeAffinity, pod_affinity: PodAffinity, pod_anti_affinity: PodAffinity }
    struct NodeAffinity {
        required_during_scheduling_ignored_during_execution: Option<NodeSelector>,
        preferred_during_scheduling_ignored_during_execution: Vec<WeightedNodeTerm>,
    }
    struct WeightedNodeTerm { weight: i32, preference: NodeSelectorTerm }
    struct PodAffinity {
        required_during_scheduling_ignored_during_execution: Vec<Term>,
        preferred_during_scheduling_ignored_during_execution: Vec<WeightedTerm>,
    }
    struct WeightedTerm { weight: i32, pod_affinity_term: Term }
    struct Term {
        label_selector: Option<LabelSelector>,
        namespaces: Vec<Name>,
        namespace_selector: Option<LabelSelector>,
        topology_key: Name,
        match_label_keys: Vec<Name>,
        mismatch_label_keys: Vec<Name>,
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    container_port: Option<u16>,
    host_port: Option<u16>,
    #[serde(rename = "hostIP")]
    host_ip: Option<Name>,
    protocol: Option<Name>,
}

/// Reads these parts of a pod that is in `namespace`.
pub fn scheduling(json: &str, namespace: &Name) -> Result<Scheduling, Fault> {
    let RawPod { metadata, spec, status } = parse(json, "")?;
    let terms = |affinity: &PodAffinity| {
        let required = &affinity.required_during_scheduling_ignored_during_execution;
        required.iter().map(|raw| term(raw, &metadata, namespace)).collect()
    };
    Ok(Scheduling {
        affinity: terms(&spec.affinity.pod_affinity),
        anti_affinity: terms(&spec.affinity.pod_anti_affinity),
        spread: spread_constraints(&spec, false, &metadata.labels),
        preferences: preferences(&spec, &metadata, namespace),
        unchecked: unchecked(&spec),
        membership: metadata.membership(&spec.scheduling_group.pod_group_name),
        maker: metadata.maker().map(Box::new),
        is_movable: metadata.is_movable(),
        index: metadata.index(),
        kueue: metadata.kueue_link(),
        volumes: pod_volumes(&spec.volumes),
        run_time: RunTime {
            deadline_seconds: spec.active_deadline_seconds.map(seconds),
            grace_seconds: grace_seconds(spec.termination_grace_period_seconds),
            in_replay: metadata.replay_duration(),
        },
        requirements: Arc::new(requirements(spec, &status)),
        labels: metadata.labels,
    })
}

/// A grace period, with its default.
pub(super) fn grace_seconds(stated: Option<i64>) -> u32 {
    seconds(stated.unwrap_or(DEFAULT_GRACE_SECONDS))
}

/// A number of seconds, cut to what a time can be moved by.
pub(super) fn seconds(stated: i64) -> u32 {
    stated.max(0).try_into().unwrap_or(u32::MAX)
}

fn requirements(spec: PodSpec, status: &PodStatus) -> NodeRequirements {
    let init = spec.init_containers.iter().map(|container| (container, container.restart_policy != "Always"));
    let all = init.chain(spec.containers.iter().map(|container| (container, false)));
    let load = |(container, transient): (&RawContainer, bool)| {
        let mut running = status.init_container_statuses.iter().chain(&status.container_statuses);
        let requested = container.resources.requested();
        let requests = match running.find(|running| running.name == container.name) {
            Some(running) => {
                status.while_resizing(requested, &running.resources, &running.allocated_resources)
            }
            None => requested,
        };
        let claims = container.resources.claims.iter().map(|claim| claim.name.clone()).collect();
        ContainerLoad { transient, claims, requests }
    };
    let containers: Vec<_> = all.clone().map(load).collect();
    let ports = all.filter(|(_, transient)| !transient).flat_map(|(container, _)| &container.ports);
    let mut requests = pod_level(&spec.resources, peak(&containers));
    let qos = qos(&spec, &requests);
    let resized = status.while_resizing(requests.clone(), &status.resources, &status.allocated_resources);
    for name in spec.resources.requests.keys().filter(|name| resized.listed(name).is_some()) {
        requests.set(name, resized.get(name));
    }
    requests.add(&Resources::of(&spec.overhead));
    NodeRequirements {
        ports: ports.filter_map(|port| host_port(port, spec.host_network)).collect(),
        features: NodeFeature::iter().filter(|feature| needs(&spec, *feature)).collect(),
        tolerations: spec.tolerations,
        node_affinity: spec.affinity.node_affinity.required_during_scheduling_ignored_during_execution,
        node_selector: spec.node_selector,
        requests,
        containers,
        qos,
    }
}

fn needs(spec: &PodSpec, feature: NodeFeature) -> bool {
    match feature {
        NodeFeature::RestartAllContainers => {
            let containers = spec.init_containers.iter().chain(&spec.containers);
            containers
                .flat_map(|it| &it.restart_policy_rules)
                .any(|rule| rule.action == "RestartAllContainers")
        }
        NodeFeature::UserNamespacesHostNetwork => spec.host_network && spec.host_users == Some(false),
    }
}

impl PodStatus {
    /// While a pod is being resized, the kubelet holds the larger amount. It never will hold one that is infeasible.
    fn while_resizing(
        &self,
        mut wanted: Resources,
        enacted: &Requirements,
        allocated: &Quantities,
    ) -> Resources {
        let mut held = Resources::of(&enacted.requests);
        held.raise(&Resources::of(allocated));
        if self.conditions.iter().any(|c| c.r#type == "PodResizePending" && c.reason == "Infeasible") {
            held.iter().for_each(|(name, amount)| wanted.set(name, amount));
        }
        wanted.raise(&held);
        wanted
    }
}

impl Requirements {
    /// A limit stands in for a missing request.
    fn requested(&self) -> Resources {
        Resources::of(self.limits.iter().chain(&self.requests))
    }
}

/// An init container runs beside the sidecars before it; everything else runs together.
fn peak(containers: &[ContainerLoad]) -> Resources {
    let mut running = Resources::default();
    let mut peak = Resources::default();
    for container in containers {
        if container.transient {
            let mut meanwhile = running.clone();
            meanwhile.add(&container.requests);
            peak.raise(&meanwhile);
        } else {
            running.add(&container.requests);
        }
    }
    peak.raise(&running);
    peak
}

/// A request of the pod replaces the containers'. Its limit stands in where nobody requests.
fn pod_level(pod: &Requirements, mut requests: Resources) -> Resources {
    for (name, amount) in pod.requested().iter().filter(|(name, _)| *name == CPU || is_memory(name)) {
        if pod.requests.contains_key(name) || requests.listed(name).is_none() {
            requests.set(name, amount);
        }
    }
    requests
}

fn qos(spec: &PodSpec, pod_requests: &Resources) -> Qos {
    let class = |requests: &Resources, limits: &Quantities| {
        let limits = Resources::of(limits);
        let amounts = [CPU, MEMORY].map(|name| (requests.get(name), limits.get(name)));
        match amounts {
            [(0, 0), (0, 0)] => Qos::BestEffort,
            _ if amounts.iter().all(|(request, limit)| *limit > 0 && request == limit) => Qos::Guaranteed,
            _ => Qos::Burstable,
        }
    };
    if !(spec.resources.requests.is_empty() && spec.resources.limits.is_empty()) {
        return class(pod_requests, &spec.resources.limits);
    }
    let containers = spec.init_containers.iter().chain(&spec.containers);
    let classes =
        containers.map(|container| class(&container.resources.requested(), &container.resources.limits));
    classes.reduce(|a, b| if a == b { a } else { Qos::Burstable }).unwrap_or_default()
}

fn host_port(raw: &Port, host_network: bool) -> Option<HostPort> {
    let stated = |port: Option<u16>| port.filter(|port| *port > 0);
    Some(HostPort {
        port: stated(raw.host_port).or(stated(raw.container_port).filter(|_| host_network))?,
        address: raw.host_ip.clone().filter(|ip| !matches!(ip.as_str(), "" | "0.0.0.0")),
        protocol: raw.protocol.clone().filter(|protocol| !protocol.is_empty()).unwrap_or("TCP".into()),
    })
}

fn term(raw: &Term, pod: &PodMetadata, namespace: &Name) -> AffinityTerm {
    let mut pods = raw.label_selector.as_ref().map(LabelSelector::requirements);
    // The API server has merged these keys into the selector of any pod that it has given a UID.
    if let Some(pods) = pods.as_mut().filter(|_| pod.uid.is_empty()) {
        for (operator, keys) in
            [(Operator::In, &raw.match_label_keys), (Operator::NotIn, &raw.mismatch_label_keys)]
        {
            pods.extend(keys.iter().filter_map(|key| Some(equals(operator, key, pod.labels.get(key)?))));
        }
    }
    let own_only = raw.namespaces.is_empty() && raw.namespace_selector.is_none();
    AffinityTerm {
        pods,
        namespaces: if own_only { vec![namespace.clone()] } else { raw.namespaces.clone() },
        namespace_selector: raw.namespace_selector.as_ref().map(LabelSelector::requirements),
        topology_key: raw.topology_key.clone(),
    }
}

impl Spread {
    fn is_soft(&self) -> bool {
        self.when_unsatisfiable == "ScheduleAnyway"
    }

    /// The API server requires the key, but the dumps of earlier releases left it out.
    fn is_complete(&self) -> bool {
        !self.topology_key.is_empty()
    }
}

fn spread_constraints(spec: &PodSpec, are_soft: bool, labels: &Labels) -> Vec<SpreadConstraint> {
    let constraint = |raw: &Spread| {
        let mut pods = raw.label_selector.as_ref().map(LabelSelector::requirements);
        // Newer API servers have merged these keys already. kube-scheduler merges them all the same.
        if let Some(pods) = &mut pods {
            let keys = raw.match_label_keys.iter();
            pods.extend(keys.filter_map(|key| Some(equals(Operator::In, key, labels.get(key)?))));
        }
        SpreadConstraint {
            pods,
            topology_key: raw.topology_key.clone(),
            max_skew: raw.max_skew.max(1),
            min_domains: raw.min_domains.max(1),
            honors_node_affinity: raw.node_affinity_policy != "Ignore",
            honors_taints: raw.node_taints_policy == "Honor",
        }
    };
    let all = spec.topology_spread_constraints.iter();
    all.filter(|raw| raw.is_complete() && raw.is_soft() == are_soft).map(constraint).collect()
}

fn preferences(spec: &PodSpec, pod: &PodMetadata, namespace: &Name) -> Option<Box<Preferences>> {
    let Affinity { node_affinity, pod_affinity, pod_anti_affinity } = &spec.affinity;
    let nodes = node_affinity.preferred_during_scheduling_ignored_during_execution.iter();
    let pods = [(1, pod_affinity), (-1, pod_anti_affinity)].into_iter().flat_map(|(sign, affinity)| {
        let preferred = affinity.preferred_during_scheduling_ignored_during_execution.iter();
        preferred.map(move |it| (it.weight.saturating_mul(sign), term(&it.pod_affinity_term, pod, namespace)))
    });
    let preferences = Preferences {
        nodes: nodes.map(|it| (it.weight, it.preference.clone())).collect(),
        pods: pods.collect(),
        spread: spread_constraints(spec, true, &pod.labels),
    };
    (preferences != Preferences::default()).then(|| preferences.into())
}

fn unchecked(spec: &PodSpec) -> Vec<&'static str> {
    let has_incomplete = spec.topology_spread_constraints.iter().any(|it| !it.is_complete());
    let gates = spec.scheduling_gates.first().map(|_| "spec.schedulingGates");
    has_incomplete.then_some("spec.topologySpreadConstraints").into_iter().chain(gates).collect()
}
