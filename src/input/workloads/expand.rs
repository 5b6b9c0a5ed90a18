//! Expands the workloads once all files are read, since their pods and nodes may be in any.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    apps, batch::Batch, existing::Existing, groups::mark_never_complete, jobs,
    leader_worker::leader_worker_set, names::Names, nodes::DaemonNodes, roles::roles, workload::Workload,
};
use crate::{
    input::{InputError, priorities::Priorities, runtime_classes::RuntimeClasses},
    model::{Name, Object, Pod, PodTemplate, WorkloadKind, WorkloadSpec},
    wire::Controller,
};

const MAX_PODS: u64 = 1_000_000;
/// Keeps a huge template from taking all memory through its copies.
const MAX_COPIED_VALUES: u64 = 50_000_000;

/// The workloads of the input, and who controls its pods.
#[derive(Default)]
pub struct Workloads {
    entries: Vec<Entry>,
    /// The controllers of the pods in the input, by the pods' positions among its objects.
    controllers: HashMap<usize, Controller>,
}

struct Entry {
    workload: Workload,
    file: Name,
    position: usize,
}

/// The pods that one workload adds to the input.
pub struct Expansion {
    /// How many objects come before them.
    pub position: usize,
    pub id: Controller,
    batches: Vec<Batch>,
}

impl Expansion {
    /// Makes the pods, one at a time.
    pub fn into_pods(self) -> impl Iterator<Item = Pod> {
        self.batches.into_iter().flat_map(move |batch| batch.into_pods(self.id.name.clone()))
    }
}

impl Workloads {
    /// Adds a workload that comes after `position` objects.
    pub fn add(&mut self, workload: Workload, file: &str, position: usize) {
        self.entries.push(Entry { workload, file: file.into(), position });
    }

    /// Puts a workload in the place of its owner, which makes pods only through it.
    pub fn replace_owner(&mut self, workload: Workload) {
        if let Some(entry) =
            self.entries.iter_mut().find(|it| workload.owner.as_ref() == Some(&it.workload.id))
        {
            entry.workload = workload;
        }
    }

    /// The objects that control a pod or a workload of the input.
    pub fn owners(&self) -> impl Iterator<Item = &Controller> {
        self.controllers.values().chain(self.entries.iter().filter_map(|entry| entry.workload.owner.as_ref()))
    }

    /// Notes the controller of the pod at this position among the objects.
    pub fn note_pod(&mut self, position: usize, controller: Option<Controller>) {
        self.controllers.extend(controller.map(|controller| (position, controller)));
    }

    /// Whether a template names a RuntimeClass.
    pub fn name_runtime_classes(&self) -> bool {
        let nodes = DaemonNodes::of(&[]);
        let mut templates = self.entries.iter().flat_map(|entry| demand(&entry.workload.spec, &nodes).0);
        templates.any(|(_, template)| template.runtime_class.is_some())
    }

    /// In input order, and only those that add a pod.
    pub fn expand(
        &self,
        objects: &mut [Object],
        priorities: &Priorities,
        runtime_classes: &RuntimeClasses,
        warnings: &mut BTreeSet<String>,
    ) -> Result<Vec<Expansion>, InputError> {
        if self.entries.is_empty() {
            return Ok(Vec::new());
        }
        let mut expansions = self.missing_pods(objects, runtime_classes, warnings)?;
        let mut batches: Vec<_> = expansions.iter_mut().flat_map(|it| &mut it.batches).collect();
        mark_never_complete(&mut batches, objects);
        for batch in batches.into_iter().filter(|batch| !batch.pods.is_empty()) {
            if let Some(class) = &batch.set.template.priority_class {
                let priority = priorities.of(class, warnings);
                let pod = &mut Arc::make_mut(&mut batch.set.template).pod;
                pod.priority = priority.value;
                pod.never_preempts |= priority.never_preempts;
            }
        }
        expansions.iter_mut().for_each(|it| it.batches.retain(|batch| !batch.pods.is_empty()));
        expansions.retain(|it| !it.batches.is_empty());
        Ok(expansions)
    }

    fn missing_pods(
        &self,
        objects: &[Object],
        runtime_classes: &RuntimeClasses,
        warnings: &mut BTreeSet<String>,
    ) -> Result<Vec<Expansion>, InputError> {
        let pods = objects.iter().enumerate().filter_map(|(position, object)| match object {
            Object::Pod(pod) => Some((pod, self.controllers.get(&position))),
            _ => None,
        });
        let existing = Existing::new(self.entries.iter().map(|entry| &entry.workload), pods);
        let nodes = DaemonNodes::of(objects);
        let active: Vec<_> =
            self.entries.iter().filter(|entry| existing.makes_pods(&entry.workload)).collect();
        check_limits(&active, &nodes)?;

        let mut expansions = Vec::new();
        for Entry { workload, file, position } in active {
            warnings
                .extend(caveat(workload, &nodes).map(|caveat| format!("{file}: {}: {caveat}", workload.id)));
            let mut batches = batches(workload, &nodes, &existing);
            for batch in batches.iter_mut().filter(|batch| !batch.pods.is_empty()) {
                let Some(used) = batch.set.template.runtime_class.clone() else { continue };
                let admitted =
                    runtime_classes.admit(&mut Arc::make_mut(&mut batch.set.template).pod, &used, warnings);
                admitted.map_err(|fault| InputError::new(file, None, format!("{}: {fault}", workload.id)))?;
            }
            expansions.push(Expansion { position: *position, id: workload.id.clone(), batches });
        }
        let mut names = Names::default();
        let mut stateful_first: Vec<_> = expansions.iter_mut().collect();
        stateful_first.sort_by_key(|it| !it.id.is(WorkloadKind::StatefulSet));
        for Expansion { id, batches, .. } in stateful_first {
            warnings.extend(names.give(id, batches, &existing));
        }
        Ok(expansions)
    }
}

fn batches(workload: &Workload, nodes: &DaemonNodes, existing: &Existing) -> Vec<Batch> {
    let id = &workload.id;
    match &workload.spec {
        WorkloadSpec::CronJob(job) => vec![jobs::cron_job(id, job, existing)],
        WorkloadSpec::DaemonSet(template) => vec![apps::daemon_set(id, template, nodes, existing)],
        WorkloadSpec::Deployment(replicas) => vec![apps::deployment(id, replicas, existing)],
        WorkloadSpec::Job(job) => vec![jobs::job(id, job, &workload.progress, existing)],
        WorkloadSpec::JobSet(set) => jobs::job_set(id, set, existing),
        WorkloadSpec::Roles(all) => roles(id, all, existing),
        WorkloadSpec::LeaderWorkerSet(set) => leader_worker_set(id, set, existing),
        WorkloadSpec::ReplicaSet(replicas) => vec![apps::replica_set(id, replicas, existing)],
        WorkloadSpec::StatefulSet(set) => vec![apps::stateful_set(id, set, existing)],
    }
}

/// Where a cluster may do otherwise than we do.
fn caveat(workload: &Workload, nodes: &DaemonNodes) -> Option<String> {
    match (&workload.spec, nodes) {
        (WorkloadSpec::DaemonSet(_), DaemonNodes::Implied(_)) => {
            Some("the input has no Node, so it runs on every node that a slice or pod names".into())
        }
        _ => workload.ignored_annotation.map(|key| format!("ignored the annotation {key}")),
    }
}

/// How many pods of each template the workload runs at once, and the field that says so.
fn demand<'a>(spec: &'a WorkloadSpec, nodes: &DaemonNodes) -> (Vec<(u64, &'a PodTemplate)>, &'static str) {
    match spec {
        WorkloadSpec::CronJob(job) => {
            (vec![(job.at_once(), &job.template)], "spec.jobTemplate.spec.parallelism")
        }
        WorkloadSpec::Job(job) => (vec![(job.at_once(), &job.template)], "spec.parallelism"),
        WorkloadSpec::DaemonSet(template) => {
            (vec![(nodes.suited_to(&template.pod).len() as u64, template)], "spec.template")
        }
        WorkloadSpec::Deployment(it) | WorkloadSpec::ReplicaSet(it) => {
            (vec![(it.count, &it.template)], "spec.replicas")
        }
        WorkloadSpec::StatefulSet(set) => {
            (vec![(set.replicas.count, &set.replicas.template)], "spec.replicas")
        }
        WorkloadSpec::Roles(roles) => {
            (roles.iter().map(|it| (it.indexes.end - it.indexes.start, &*it.set.template)).collect(), "spec")
        }
        WorkloadSpec::JobSet(set) => {
            let each = set.entries.iter().map(|entry| (entry.at_once(), &*entry.job.template));
            (each.collect(), "spec.replicatedJobs")
        }
        WorkloadSpec::LeaderWorkerSet(set) => {
            (vec![(set.replicas, &set.leader), (set.replicas * (set.size - 1), &set.worker)], "spec.replicas")
        }
    }
}

fn check_limits(entries: &[&Entry], nodes: &DaemonNodes) -> Result<(), InputError> {
    let mut pods = 0u64;
    let mut values = 0u64;
    for Entry { workload, file, .. } in entries {
        let (templates, field) = demand(&workload.spec, nodes);
        for (count, template) in templates {
            pods = pods.saturating_add(count);
            values = values.saturating_add(count.saturating_mul(template.copied_values));
        }
        let cause = if pods > MAX_PODS {
            format!("this brings the workloads to {pods} pods, and the limit is 1,000,000")
        } else if values > MAX_COPIED_VALUES {
            format!(
                "this brings what pods repeat of their templates to {values} values, and the limit is 50,000,000"
            )
        } else {
            continue;
        };
        return Err(InputError::new(file, None, format!("{}: {field}: {cause}", workload.id)));
    }
    Ok(())
}
