//! Pods.

use std::sync::Arc;

use serde::Deserialize;

use super::{
    Detail,
    json::{Named, each, non_empty, optional_fields, parse, required, tight},
    meta::{Annotations, Metadata, NameOnly},
    scheduling::{SchedulingGroup, grace_seconds, scheduling},
};
use crate::model::{
    CONDITION, Condition, Container, Entry, Fault, Health, NO_EXECUTE, Name, NodeName, PLACEMENT_GATE, Phase,
    PlacedOn, Pod, PodKey, Quantity, SCHEDULER_NAME, Source, Timestamp, Toleration, Unbound,
    VOLCANO_QUEUE_GATE, Version, is_extended_resource,
};

/// The message of our `PodScheduled` condition, which tells it from a scheduler's. It is stored, so it never changes.
pub(super) const MARK_MESSAGE: &str =
    "No node has room for the pod. The condition claimant/DevicesAllocated says why.";

optional_fields! {
    struct RawPod { metadata: Metadata, spec: PodSpec, status: PodStatus }
    struct PodSpec {
        node_name: Name,
        scheduler_name: Name,
        scheduling_gates: Vec<NameOnly>,
        priority: i32,
        preemption_policy: Name,
        restart_policy: Name,
        termination_grace_period_seconds: Option<i64>,
        tolerations: Vec<Toleration>,
        scheduling_group: SchedulingGroup,
        resource_claims: Vec<RawEntry>,
        init_containers: Vec<RawContainer>,
        containers: Vec<RawContainer>,
    }
    /// An entry of `spec.resourceClaims`, or the record of one in the status.
    pub(super) struct RawEntry { name: Name, resource_claim_name: Name, resource_claim_template_name: Name }
    struct RawContainer { name: Name, restart_policy: Name, resources: Resources }
    struct Resources { requests: Named<Quantity>, limits: Named<Quantity> }
    struct PodStatus {
        phase: Name,
        start_time: Option<Timestamp>,
        nominated_node_name: Name,
        conditions: Vec<RawCondition>,
        init_container_statuses: Vec<ContainerStatus>,
        container_statuses: Vec<ContainerStatus>,
        resource_claim_statuses: Vec<RawEntry>,
        extended_resource_claim_status: RawEntry,
    }
    struct RawCondition {
        r#type: Name,
        status: Name,
        reason: Name,
        message: String,
        last_transition_time: Option<Timestamp>,
    }
    struct ContainerStatus { state: ContainerState, last_state: ContainerState, restart_count: i64 }
}

#[derive(Default, Deserialize)]
struct ContainerState {
    running: Option<serde::de::IgnoredAny>,
    terminated: Option<serde::de::IgnoredAny>,
}

/// Reads a Pod.
pub fn pod(json: &str, detail: Detail) -> Result<Pod, Fault> {
    let RawPod { metadata, spec, status } = parse(json, "")?;
    let unbound = spec.node_name.is_empty().then(|| Box::new(unbound(&spec, &status, &metadata.annotations)));
    let mut states = status.init_container_statuses.iter().chain(&status.container_statuses);
    let is_needed =
        |toleration: &Toleration| toleration.effect != NO_EXECUTE && !spec.resource_claims.is_empty();
    let tolerations = tight(spec.tolerations.into_iter().filter(is_needed));
    let scheduling = match detail {
        Detail::Serving => None,
        Detail::Scoring => Some(Arc::new(scheduling(json, &metadata.namespace())?)),
    };
    let version = metadata.version()?;
    let unscheduled = status.conditions.iter().find(|c| c.r#type == "PodScheduled" && c.status == "False");
    let grace = metadata.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds);
    Ok(Pod {
        scheduling,
        unbound,
        tolerations,
        key: PodKey::new(metadata.namespace(), metadata.name()?),
        version,
        created: metadata.created(),
        deleting: metadata.deleting(),
        leaves_by: metadata.deletion_timestamp,
        grace_seconds: grace_seconds(grace),
        is_node_bound: metadata.is_node_bound(),
        is_to_come: false,
        job_tracking: metadata.job_tracking(),
        health: health(&status, version != Version::default()),
        never_preempts: spec.preemption_policy == "Never",
        never_restarts: spec.restart_policy == "Never",
        uid: metadata.uid,
        node: non_empty(spec.node_name).map(NodeName),
        priority: spec.priority,
        phase: match status.phase.as_str() {
            "" | "Pending" => Phase::Pending,
            "Succeeded" | "Failed" => Phase::Finished,
            _ => Phase::Running,
        },
        succeeded: status.phase == "Succeeded",
        started: states.any(ContainerStatus::has_started),
        unschedulable: unscheduled
            .is_some_and(|c| c.reason != "SchedulingGated" && c.message != MARK_MESSAGE),
        is_marked: unscheduled.is_some_and(|c| c.message == MARK_MESSAGE),
        scheduled: status
            .conditions
            .iter()
            .find(|c| c.r#type == "PodScheduled" && c.status == "True")
            .and_then(|c| c.last_transition_time),
        started_at: status.start_time,
        group: non_empty(spec.scheduling_group.pod_group_name),
        entries: entries(spec.resource_claims)?,
        recorded: records(status.resource_claim_statuses),
        containers: containers(spec.init_containers, spec.containers),
        extended_claim: non_empty(status.extended_resource_claim_status.resource_claim_name),
        condition: status.conditions.into_iter().find(|c| c.r#type == CONDITION).map(condition).map(Box::new),
        wake: metadata.annotations.wake,
        bind_token: metadata.annotations.bind_token,
    })
}

fn health(status: &PodStatus, is_stored: bool) -> Health {
    let ready = status.conditions.iter().find(|condition| condition.r#type == "Ready");
    match ready.map_or(!is_stored, |ready| ready.status == "True") {
        _ if status.phase == "Pending" => Health::Pending,
        true => Health::Ready,
        false => Health::Unready,
    }
}

fn unbound(spec: &PodSpec, status: &PodStatus, annotations: &Annotations) -> Unbound {
    let gates = || spec.scheduling_gates.iter().map(|gate| &gate.name);
    let is_ours = spec.scheduler_name == SCHEDULER_NAME;
    Unbound {
        scheduler: non_empty(spec.scheduler_name.clone()).unwrap_or("default-scheduler".into()),
        has_our_gate: gates().any(|name| name == PLACEMENT_GATE),
        has_other_gates: gates().any(|name| name != PLACEMENT_GATE),
        has_volcano_gate: gates().any(|name| name == VOLCANO_QUEUE_GATE),
        placed: annotations.placed.as_deref().filter(|_| !is_ours).map(PlacedOn::parse),
        is_first_start: annotations.first_start.is_some(),
        nominated: non_empty(status.nominated_node_name.clone()).map(NodeName),
        deferred_to: annotations.pinned_node.clone().filter(|_| is_ours).and_then(non_empty).map(NodeName),
    }
}

pub(super) fn records(raw: Vec<RawEntry>) -> Vec<(Name, Option<Name>)> {
    tight(raw.into_iter().map(|record| (record.name, non_empty(record.resource_claim_name))))
}

pub(super) fn entries(raw: Vec<RawEntry>) -> Result<Vec<Entry>, Fault> {
    let mut names = std::collections::BTreeSet::new();
    each("spec.resourceClaims", raw, |entry| {
        let name = required("name", entry.name)?;
        if !names.insert(name.clone()) {
            return Err(Fault::new("name", format!("{name:?} is used twice")));
        }
        match (non_empty(entry.resource_claim_name), non_empty(entry.resource_claim_template_name)) {
            (Some(claim), None) => Ok(Entry { name, source: Source::Claim(claim) }),
            (None, Some(template)) => Ok(Entry { name, source: Source::Template(template) }),
            _ => Err(Fault::new(
                "",
                format!("{name:?} needs exactly one of resourceClaimName and resourceClaimTemplateName"),
            )),
        }
    })
}

fn containers(init: Vec<RawContainer>, regular: Vec<RawContainer>) -> Vec<Container> {
    let amounts = init.iter().chain(&regular).flat_map(|container| container.resources.amounts());
    if !amounts.into_iter().any(|(name, amount)| is_extended_resource(name) && *amount > Quantity::ZERO) {
        return Vec::new();
    }
    let init = init.into_iter().map(|raw| container(raw.restart_policy != "Always", raw));
    tight(init.chain(regular.into_iter().map(|raw| container(false, raw))))
}

fn container(transient: bool, raw: RawContainer) -> Container {
    let rounded_up = |amount: Quantity| {
        let units = u128::try_from(amount.nanos()).unwrap_or(0).div_ceil(1_000_000_000);
        u64::try_from(units).unwrap_or(u64::MAX)
    };
    let mut requests =
        tight(raw.resources.amounts().map(|(name, amount)| (name.clone(), rounded_up(*amount))));
    requests.sort();
    Container { name: raw.name, transient, requests }
}

fn condition(raw: RawCondition) -> Condition {
    let since = raw.last_transition_time.unwrap_or_default();
    Condition { status: raw.status == "True", reason: raw.reason, message: raw.message, since }
}

impl Resources {
    /// The requests, and the limits that stand in for missing ones.
    fn amounts(&self) -> impl Iterator<Item = &(Name, Quantity)> {
        let requests = &self.requests.0;
        let unrequested = |name: &Name| requests.binary_search_by(|(key, _)| key.cmp(name)).is_err();
        requests.iter().chain(self.limits.0.iter().filter(move |(name, _)| unrequested(name)))
    }
}

impl ContainerStatus {
    fn has_started(&self) -> bool {
        let ran = |state: &ContainerState| state.running.is_some() || state.terminated.is_some();
        ran(&self.state) || ran(&self.last_state) || self.restart_count > 0
    }
}
