//! Finds what is to be explained, in files or in a cluster, and reads what bears on it.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};

use super::target::{Target, find_pod, find_workload};
use crate::{
    cli::{
        live::{Gap, Reader},
        options::{Origin, Tuning},
        world::World,
    },
    input::{Controller, Details, FAILED_CREATE, FAILED_PREPARE, WorkloadKind},
    model::{Kind, Pod, Requirement},
    wire::Source,
};

const QUOTAS: Source = Source::core("resourcequotas", "ResourceQuota");
const EVENTS: Source = Source::core("events", "Event");
const INSTALLATION: [&str; 2] = ["leases", "validatingwebhookconfigurations"];

pub struct Question<'a> {
    pub target: Option<&'a Target>,
    /// Counts where there is no target.
    pub selector: &'a [Requirement],
    pub namespace: Option<&'a str>,
    pub all_namespaces: bool,
}

pub enum Subject {
    Pod(Arc<Pod>),
    Workload(Controller),
    /// The pods that the selector matches in this namespace, or in all.
    Selected(Option<String>),
}

pub struct Findings {
    pub world: World,
    pub subject: Subject,
    /// What bears on whether a pod fits.
    pub unseen: Vec<Gap>,
    /// What bears only on causes outside the allocator.
    pub unseen_causes: Vec<Gap>,
}

impl Question<'_> {
    pub fn read(&self, origin: &Origin, tuning: &Tuning) -> Result<Findings> {
        let files = origin.files();
        if files.is_empty() {
            return self.read_cluster(origin, tuning);
        }
        let world = World::from_files(&files, self.namespace, tuning)?;
        let subject = self.find_in_files(&world)?;
        let further = [QUOTAS.plural, INSTALLATION[0], INSTALLATION[1]];
        let (mut unseen, unseen_causes): (Vec<_>, Vec<_>) =
            Gap::all_in(&world.extras, &further).into_iter().partition(|gap| gap.kind.is_some());
        unseen.retain(|gap| gap.kind.is_none_or(|kind| !Kind::FOR_PLACING.contains(&kind)));
        Ok(Findings { world, subject, unseen, unseen_causes })
    }

    /// In the order of reading.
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
        let namespace = self.namespace.filter(|_| !self.all_namespaces);
        let mut reader = Reader::connect(&origin.connection, namespace, tuning)?;
        let mut unseen_causes = Vec::new();
        reader.all_namespaces = self.all_namespaces;
        let subject = self.find_in_cluster(&mut reader, &mut unseen_causes)?;
        for kind in [
            Kind::Claim,
            Kind::Template,
            Kind::Context,
            Kind::PodGroup,
            Kind::Class,
            Kind::Slice,
            Kind::TaintRule,
            Kind::Node,
        ] {
            reader.attempt(kind)?;
        }
        Kind::FOR_SCORING.into_iter().try_for_each(|kind| reader.attempt(kind))?;
        let pods = reader.pods();
        let own = self.pods_of(&subject, &pods, reader.details());
        let priority = own.iter().map(|pod| pod.priority).max();
        if pods.iter().any(|pod| Some(pod.priority) < priority) {
            reader.attempt(Kind::DisruptionBudget)?;
        }
        let is_workload = matches!(subject, Subject::Workload(_));
        let may_wait = is_workload || own.iter().any(|pod| !(pod.has_started() || pod.is_done()));
        if may_wait {
            unseen_causes.extend(reader.add_details(QUOTAS, None)?);
            let mut gap = reader.add_details(EVENTS, Some(FAILED_PREPARE))?;
            if is_workload && gap.is_none() {
                gap = reader.add_details(EVENTS, Some(FAILED_CREATE))?;
            }
            unseen_causes.extend(gap);
            reader.add_installation()?;
        }
        let (world, unseen) = reader.finish()?;
        unseen_causes.extend(Gap::all_in(&world.extras, &INSTALLATION));
        // The list may have a later version of the pod.
        let subject = match subject {
            Subject::Pod(pod) => Subject::Pod(world.ledger().any_pod(&pod.key).cloned().unwrap_or(pod)),
            other => other,
        };
        Ok(Findings { world, subject, unseen, unseen_causes })
    }

    /// Reads the pods, and leaves the reader in the subject's namespace.
    fn find_in_cluster(&self, reader: &mut Reader, unseen: &mut Vec<Gap>) -> Result<Subject> {
        let Some(target) = self.target else {
            list_pods(reader)?;
            return Ok(Subject::Selected(reader.scope()));
        };
        let Some(kind) = target.kind() else {
            return read_pod(reader, target).map_err(|error| target.with_nearest_kind(error));
        };
        let read_workload = |reader: &mut Reader, unseen: &mut Vec<Gap>| {
            for kind in [Some(kind), made_by(kind)].into_iter().flatten() {
                unseen.extend(reader.add_details(kind.source(), None)?);
            }
            list_pods(reader)?;
            match find_workload(workloads(reader.details()), kind, reader.scope().as_deref(), &target.name) {
                Err(_) if !unseen.is_empty() => bail!(
                    "found no pod of {} {}, and could not see {}",
                    kind.name(),
                    target.name,
                    unseen[0].what
                ),
                found => found,
            }
        };
        match read_workload(reader, unseen) {
            Ok(id) => {
                reader.keep_to(&id.namespace);
                Ok(Subject::Workload(id))
            }
            Err(error) => {
                unseen.clear();
                read_pod(reader, target).or(Err(error))
            }
        }
    }
}

fn list_pods(reader: &mut Reader) -> Result<()> {
    if reader.all_namespaces {
        return reader.require(Kind::Pod);
    }
    reader.attempt(Kind::Pod)?;
    ensure!(reader.sees(Kind::Pod), "listing the pods in namespace {} is forbidden", reader.namespace);
    Ok(())
}

fn read_pod(reader: &mut Reader, target: &Target) -> Result<Subject> {
    if let Some(namespace) = &target.prefix {
        reader.keep_to(namespace);
    }
    if reader.all_namespaces {
        reader.require(Kind::Pod)?;
    } else {
        reader.pod(&target.name)?;
        reader.attempt(Kind::Pod)?;
    }
    let pod = find_pod(&reader.pods(), reader.scope().as_deref(), &target.name)?;
    reader.keep_to(&pod.key.namespace);
    Ok(Subject::Pod(pod))
}

/// Those that were read, and those that pods name.
fn workloads(details: &Details) -> impl Iterator<Item = &Controller> {
    details.workloads.keys().chain(details.pods.values().filter_map(|pod| pod.controller.as_ref()))
}

/// The kind that stands between a workload and its pods.
fn made_by(kind: WorkloadKind) -> Option<WorkloadKind> {
    match kind {
        WorkloadKind::CronJob | WorkloadKind::JobSet => Some(WorkloadKind::Job),
        WorkloadKind::Deployment => Some(WorkloadKind::ReplicaSet),
        WorkloadKind::LeaderWorkerSet => Some(WorkloadKind::StatefulSet),
        _ => None,
    }
}
