//! What a workload's spec and status say of the pods that it will make.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use super::{
    json::{optional_fields, parse, required},
    meta::{BareCondition, Labelled, OwnerReference},
    scheduling::seconds,
};
use crate::model::{
    Fault, GROUP_LABEL, Job, Labels, Name, Timestamp, Workload, WorkloadKind, WorkloadShape, WorkloadSpec,
    max_execution_time,
};

/// Of the kinds that come to an end. The last two come before the pods have ended.
pub const FINAL_CONDITIONS: [&str; 6] =
    ["Complete", "Completed", "Succeeded", "Failed", "FailureTarget", "SuccessCriteriaMet"];

optional_fields! {
    struct Raw { metadata: Metadata, spec: Spec, status: Status }
    struct Metadata {
        name: Name,
        namespace: Name,
        labels: Labels,
        creation_timestamp: Option<Timestamp>,
        deletion_timestamp: Option<Timestamp>,
        owner_references: Vec<OwnerReference>,
    }
    struct Spec {
        suspend: bool,
        active_deadline_seconds: Option<i64>,
        replicas: Option<usize>,
        parallelism: Option<usize>,
        completions: Option<usize>,
        template: Template,
        pod_failure_policy: Policy,
    }
    struct Template { metadata: Labelled, spec: TemplateSpec }
    struct TemplateSpec { node_name: Name }
    struct Policy { rules: Vec<Rule> }
    struct Rule { on_pod_conditions: Vec<BareCondition> }
    struct Status { start_time: Option<Timestamp>, succeeded: usize, failed: usize, failed_indexes: String, conditions: Vec<Condition> }
    struct Condition { r#type: Name, status: Name, last_transition_time: Option<Timestamp> }
}

/// Reads a workload.
pub fn workload(kind: WorkloadKind, json: &str) -> Result<Workload, Fault> {
    let Raw { metadata, spec, status } = parse(json, "")?;
    let key = kind.named(&metadata.namespace, &required("metadata.name", metadata.name)?);
    let replicas = spec.replicas.unwrap_or(1);
    let shape = match kind {
        WorkloadKind::Job => WorkloadShape::Job(job(&metadata.owner_references, &spec, &status)),
        WorkloadKind::JobSet => WorkloadShape::JobSet,
        WorkloadKind::LeaderWorkerSet => WorkloadShape::LeaderWorkerSet { replicas },
        _ => WorkloadShape::Replicas(replicas),
    };
    let resumed = status.conditions.iter().find(|it| it.r#type == "Suspended" && it.status == "False");
    let starts =
        [metadata.creation_timestamp, status.start_time, resumed.and_then(|it| it.last_transition_time)];
    let has_ended = status
        .conditions
        .iter()
        .any(|it| it.status == "True" && FINAL_CONDITIONS.contains(&it.r#type.as_str()));
    let deadline = spec.active_deadline_seconds.map(|it| Duration::from_secs(seconds(it).into()));
    Ok(Workload {
        key,
        time_limit: deadline.into_iter().chain(max_execution_time(&metadata.labels)).min(),
        started: starts.into_iter().flatten().max(),
        is_at_rest: has_ended || spec.suspend || metadata.deletion_timestamp.is_some(),
        pins_pods: !spec.template.spec.node_name.is_empty(),
        shape,
        spec: spec_for_groups(kind, json).map(Arc::new),
    })
}

/// A fault in a template shows when a pod is made from it.
fn spec_for_groups(kind: WorkloadKind, json: &str) -> Option<WorkloadSpec> {
    use WorkloadKind::{JobSet, LeaderWorkerSet, StatefulSet};
    let object =
        matches!(kind, JobSet | LeaderWorkerSet | StatefulSet).then(|| serde_json::from_str(json).ok())??;
    WorkloadSpec::read(kind, &object).ok().filter(|spec| match spec {
        WorkloadSpec::StatefulSet(set) => set.is_ordered && set.replicas.template.group().is_some(),
        WorkloadSpec::JobSet(set) => set.entries.iter().any(|entry| entry.job.template.group().is_some()),
        _ => true,
    })
}

fn job(owners: &[OwnerReference], spec: &Spec, status: &Status) -> Job {
    let mut patterns = spec.pod_failure_policy.rules.iter().flat_map(|rule| &rule.on_pod_conditions);
    let failed = index_ranges(&status.failed_indexes).map(Iterator::count).fold(0, usize::saturating_add);
    Job {
        parallelism: spec.parallelism.unwrap_or(1),
        completions: spec.completions,
        ended: status.succeeded.saturating_add(failed),
        has_failures: status.failed > 0,
        controller: OwnerReference::controller_among(owners),
        group: spec.template.metadata.labels.get(GROUP_LABEL).cloned(),
        has_disruption_rule: patterns
            .any(|pattern| pattern.r#type == "DisruptionTarget" && matches!(&*pattern.status, "" | "True")),
    }
}

/// The indexes in a list of a Job's status, such as `1,3-5`.
pub fn index_ranges(list: &str) -> impl Iterator<Item = RangeInclusive<u64>> {
    list.split(',').filter_map(|text| {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        Some(first.parse::<u32>().ok()?.into()..=last.parse::<u32>().ok()?.into())
    })
}
