//! Finds what is to be explained, in files or in a cluster, and reads what bears on it.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use strum::IntoEnumIterator;

use super::target::{TargetName, find_pod, find_workload};
use crate::{
    cli::{
        options::Tuning,
        read::{self, Origin, Reader},
    },
    model::{Kind, Pod, Requirement, WorkloadKind},
    report::{
        gap::Gap,
        world::{World, needs_volumes},
    },
    wire::{
        Controller, Details, EVENTS, Extras, FAILED_CREATE, FAILED_PREPARE, LEASES, Source, Unlisted,
        VALIDATING_WEBHOOKS,
    },
};

const INSTALLATION: [Source; 2] = [LEASES, VALIDATING_WEBHOOKS];

/// What the user has asked about.
pub struct Question<'a> {
    pub target: Option<&'a TargetName>,
    /// Counts where there is no target.
    pub selector: &'a [Requirement],
    pub namespace: Option<&'a str>,
    pub all_namespaces: bool,
}

/// What the question turns out to be about.
pub enum Subject {
    Pod(Arc<Pod>),
    Workload(Controller),
    /// The pods that the selector matches in this namespace, or in all.
    Selected(Option<String>),
}

/// The subject, and all that was read for it.
pub struct Findings {
    pub world: World,
    pub subject: Subject,
    /// What bears only on causes outside the allocator.
    pub unseen_causes: Vec<Gap>,
}

impl Question<'_> {
    /// Reads the files or the cluster, and fails if the target is not there.
    pub fn read(&self, origin: &Origin, tuning: &Tuning) -> Result<Findings> {
        let files = origin.files();
        if files.is_empty() {
            return self.read_cluster(origin, tuning);
        }
        let world = read::files(&files, self.namespace, tuning)?;
        let unseen_causes =
            Gap::in_sources(&world.extras, &[Source::of(Kind::Quota), LEASES, VALIDATING_WEBHOOKS]);
        Ok(Findings { subject: self.find_in_files(&world)?, world, unseen_causes })
    }

    /// The subject's pods, in the order of reading.
    pub fn pods_of(&self, subject: &Subject, pods: &[Arc<Pod>], details: &Details) -> Vec<Arc<Pod>> {
        let belongs = |pod: &&Arc<Pod>| match subject {
            Subject::Pod(only) => pod.key == only.key,
            Subject::Workload(id) => {
                details.controller_of(&pod.key).is_some_and(|it| details.is_under(it, id))
            }
            Subject::Selected(namespace) => {
                namespace.as_ref().is_none_or(|only| pod.key.namespace == only)
                    && pod.scheduling().labels.satisfy(self.selector)
            }
        };
        pods.iter().filter(belongs).cloned().collect()
    }

    fn find_in_files(&self, world: &World) -> Result<Subject> {
        let namespace = self.namespace.filter(|_| !self.all_namespaces);
        let Some(target) = self.target else { return Ok(Subject::Selected(namespace.map(Into::into))) };
        let name = &target.name;
        let in_prefix = || find_pod(&world.pods, target.prefix.as_deref(), name).map(Subject::Pod);
        let find = |namespace: Option<&str>| match (target.kind(), &target.prefix) {
            (Some(kind), _) => {
                find_workload(workloads(&world.extras.details), kind, namespace, name).map(Subject::Workload)
            }
            (None, Some(_)) => in_prefix().map_err(|error| target.with_nearest_kind(error)),
            (None, None) => find_pod(&world.pods, namespace, name).map(Subject::Pod),
        };
        // Files have no context, so a name alone may be in any namespace.
        let found = match namespace {
            None if !self.all_namespaces => find(Some("default")).or_else(|_| find(None)),
            _ => find(namespace),
        };
        found.or_else(|error| if target.kind().is_some() { in_prefix().or(Err(error)) } else { Err(error) })
    }

    fn read_cluster(&self, origin: &Origin, tuning: &Tuning) -> Result<Findings> {
        let mut reader =
            Reader::connect(&origin.connection, self.namespace.filter(|_| !self.all_namespaces))?;
        reader.all_namespaces = self.all_namespaces;
        let subject = self.find_in_cluster(&mut reader)?;
        let pods = reader.objects.pods();
        let own = self.pods_of(&subject, &pods, &reader.objects.extras.details);
        let priority = own.iter().map(|pod| pod.priority).max();
        let could_go =
            |pod: &Arc<Pod>| Some(pod.priority) < priority || (pod.node.is_some() && pod.maker().is_some());
        let scope = reader.scope();
        let mut in_scope =
            pods.iter().filter(|pod| scope.as_ref().is_none_or(|only| pod.key.namespace == only));
        // Users who have no PodGroups or volumes need no right to them.
        let has_groups = in_scope.clone().any(|pod| pod.group.is_some());
        let has_volumes = in_scope.any(|pod| needs_volumes(pod));
        for kind in Kind::FOR_ANSWERING {
            match kind {
                Kind::Pod => {}
                Kind::PodGroup if !has_groups => {}
                _ if kind.is_for_volumes() && !has_volumes => {}
                Kind::DisruptionBudget if !pods.iter().any(could_go) => {}
                _ => reader.attempt(kind)?,
            }
        }
        let is_workload = matches!(subject, Subject::Workload(_));
        let may_wait = is_workload || own.iter().any(|pod| !(pod.has_started() || pod.is_done()));
        if may_wait {
            reader.attempt(Kind::Quota)?;
            reader.add_workloads_of_groups()?;
            reader.add_labelled_workloads()?;
            for reason in [FAILED_PREPARE].into_iter().chain(is_workload.then_some(FAILED_CREATE)) {
                reader.add_details(EVENTS, &format!("reason={reason}"))?;
            }
        }
        let mut world = read::finish(reader.into_objects(), tuning)?;
        // A pod that was read by name takes its place among the listed ones.
        world.pods.sort_by(|a, b| a.key.cmp(&b.key));
        let mut unseen_causes = if is_workload { unseen_workloads(&world.extras) } else { Vec::new() };
        for sources in [[Source::of(Kind::Quota), EVENTS], INSTALLATION].into_iter().filter(|_| may_wait) {
            unseen_causes.extend(Gap::in_sources(&world.extras, &sources));
        }
        // The list may have a later version of the pod.
        let subject = match subject {
            Subject::Pod(pod) => Subject::Pod(world.ledger().any_pod(&pod.key).cloned().unwrap_or(pod)),
            other => other,
        };
        Ok(Findings { world, subject, unseen_causes })
    }

    /// Reads the pods, and leaves the reader in the subject's namespace.
    fn find_in_cluster(&self, reader: &mut Reader) -> Result<Subject> {
        let Some(target) = self.target else {
            list_pods(reader)?;
            return Ok(Subject::Selected(reader.scope()));
        };
        let Some(kind) = target.kind() else {
            return read_pod(reader, target).map_err(|error| target.with_nearest_kind(error));
        };
        read_workload(reader, kind, &target.name).or_else(|error| read_pod(reader, target).or(Err(error)))
    }
}

fn read_workload(reader: &mut Reader, kind: WorkloadKind, name: &str) -> Result<Subject> {
    for kind in [&[kind], made_by(kind)].concat() {
        reader.add_details(kind.source(), "")?;
    }
    list_pods(reader)?;
    let extras = &reader.objects.extras;
    let found = find_workload(workloads(&extras.details), kind, reader.scope().as_deref(), name);
    if let (Err(_), Some(gap)) = (&found, unseen_workloads(extras).first()) {
        bail!("found no pod of {} {name}, and could not see {}", kind.name(), gap.what);
    }
    let id = found?;
    reader.keep_to(&id.namespace);
    Ok(Subject::Workload(id))
}

fn unseen_workloads(extras: &Extras) -> Vec<Gap> {
    Gap::in_sources(extras, &Vec::from_iter(WorkloadKind::iter().map(WorkloadKind::source)))
}

fn list_pods(reader: &mut Reader) -> Result<()> {
    if reader.all_namespaces {
        return reader.require(Kind::Pod);
    }
    reader.attempt(Kind::Pod)?;
    let is_refused = |it: &Unlisted| it.resource == Source::of(Kind::Pod).plural && it.except.is_none();
    ensure!(
        !reader.objects.extras.unseen().iter().any(is_refused),
        "listing the pods in namespace {} is forbidden",
        reader.namespace
    );
    Ok(())
}

fn read_pod(reader: &mut Reader, target: &TargetName) -> Result<Subject> {
    if let Some(namespace) = &target.prefix {
        reader.keep_to(namespace);
    }
    if reader.all_namespaces {
        reader.require(Kind::Pod)?;
    } else {
        reader.add_pod(&target.name)?;
        reader.attempt(Kind::Pod)?;
    }
    let pod = find_pod(&reader.objects.pods(), reader.scope().as_deref(), &target.name)?;
    reader.keep_to(&pod.key.namespace);
    Ok(Subject::Pod(pod))
}

/// Those that were read, and those that pods name.
fn workloads(details: &Details) -> impl Iterator<Item = &Controller> {
    details.workloads().chain(details.pods.values().filter_map(|pod| pod.controller.as_ref()))
}

/// The kinds that stand between a workload and its pods.
fn made_by(kind: WorkloadKind) -> &'static [WorkloadKind] {
    match kind {
        WorkloadKind::CronJob | WorkloadKind::JobSet | WorkloadKind::MpiJob => &[WorkloadKind::Job],
        WorkloadKind::Deployment => &[WorkloadKind::ReplicaSet],
        WorkloadKind::LeaderWorkerSet => &[WorkloadKind::StatefulSet],
        WorkloadKind::RayJob => &[WorkloadKind::RayCluster, WorkloadKind::Job],
        WorkloadKind::RayService => &[WorkloadKind::RayCluster],
        WorkloadKind::TrainJob => &[WorkloadKind::JobSet, WorkloadKind::Job],
        _ => &[],
    }
}
