//! The pods that a Workload will have once it is admitted, as far as claimant will place them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use smol_str::{ToSmolStr, format_smolstr};

use crate::{
    claims::needs_placing,
    ledger::Ledger,
    model::{
        GroupKey, JobSetSpec, JobSpec, KueuePodSet, KueueWorkload, MAX_GROUP, MODE_LABEL, Maker, Membership,
        Numbering, OptIn, Pod, PodKey, PodSet, REPLICATED_JOB_LABEL, ResourceFlavor, Scheduling, Uid,
        Unbound, Version, WorkloadKind, WorkloadSpec,
    },
    scheduler::{GroupTerms, live_members},
};

/// A Workload's pods, in the parts that are searched for one after another: each group that has a topology or segments,
/// and then all the rest as one group.
#[derive(Clone, Debug)]
pub(super) struct StandIns {
    pub parts: Vec<Vec<Arc<Pod>>>,
}

/// Why there is nothing to search for, in one sentence.
#[derive(Clone, Debug)]
pub(super) enum NoStandIns {
    /// The Workload is admitted as it is.
    Unchecked(String),
    /// Something that it refers to has not been seen.
    NotYet(String),
}

impl StandIns {
    /// For the quota that the Workload has, or last had.
    pub fn of(workload: &KueueWorkload, ledger: &Ledger) -> Result<Self, NoStandIns> {
        let unchecked = |why: String| Err(NoStandIns::Unchecked(why));
        let namespace = &workload.key.namespace;
        match ledger.namespace_labels(namespace) {
            Some(labels) if OptIn::Place.is_in(labels) => {}
            Some(_) => {
                return unchecked(format!(
                    "Namespace {namespace} lacks the label {MODE_LABEL}=place, so claimant does not place its pods."
                ));
            }
            None => return Err(NoStandIns::NotYet(format!("Namespace {namespace} has not been seen yet."))),
        }
        let sets = match &workload.pod_sets {
            Ok(sets) => sets,
            Err(fault) => return unchecked(format!("claimant cannot read it: {fault}.")),
        };
        let count = sets.iter().map(|set| workload.count_of(set)).fold(0, usize::saturating_add);
        if count > MAX_GROUP {
            return unchecked(format!("It has {count} pods, and at most {MAX_GROUP} are placed together."));
        }
        let mut by_group = BTreeMap::<_, Vec<_>>::new();
        for set in sets {
            let mut pods = SetPods { workload, set, ledger }.all()?;
            pods.retain(|pod| pod.node.is_none() && needs_placing(pod, ledger));
            pods.into_iter().for_each(|pod| by_group.entry(pod.group_key()).or_default().push(pod));
        }
        if by_group.is_empty() {
            return unchecked("It has no pod that claimant places.".into());
        }
        let is_reduced = sets.iter().any(|set| workload.count_of(set) < set.count);
        let mut groups = by_group.iter().filter_map(|(key, pods)| Some((key.as_ref()?, pods)));
        match groups.find(|(key, pods)| has_other_members(key, pods, is_reduced, workload, ledger)) {
            Some((key, _)) => unchecked(format!("It has only some of the pods of {}.", key.name)),
            None => Ok(Self::in_parts(by_group.into_values(), workload, ledger)),
        }
    }

    fn in_parts(groups: impl Iterator<Item = Vec<Pod>>, workload: &KueueWorkload, ledger: &Ledger) -> Self {
        let limits_nodes = |pod: &Pod| {
            let has_topology =
                |it: &Membership| it.required_topology.is_some() || it.preferred_topology.is_some();
            pod.membership().is_some_and(|it| has_topology(it) || it.has_segments())
                || ledger.pod_group_of(pod).is_some_and(|group| group.topology_key.is_some())
        };
        let (mut parts, rest): (Vec<_>, Vec<_>) = groups.partition(|pods| pods.iter().any(limits_nodes));
        let mut rest = rest.concat();
        let together = Membership { name: workload.key.group_key().name, ..Membership::default() };
        rest.iter_mut().for_each(|pod| scheduling_mut(pod).membership = Some(together.clone().into()));
        parts.extend((!rest.is_empty()).then_some(rest));
        let whole = |pods: Vec<Pod>| {
            let size = pods.len().to_smolstr();
            let sized = |mut pod: Pod| {
                scheduling_mut(&mut pod).membership.iter_mut().for_each(|it| it.size = Some(size.clone()));
                Arc::new(pod)
            };
            pods.into_iter().map(sized).collect()
        };
        Self { parts: parts.into_iter().map(whole).collect() }
    }

    /// The pods of all parts, in order. There is at least one.
    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.parts.concat()
    }
}

/// Whether a group spans several Workloads, as that of a Deployment does. Its pods then cannot be placed Workload by Workload.
fn has_other_members(
    key: &GroupKey,
    pods: &[Pod],
    is_reduced: bool,
    workload: &KueueWorkload,
    ledger: &Ledger,
) -> bool {
    let own: BTreeSet<_> = pods.iter().map(|pod| &pod.uid).collect();
    let is_other = |pod: &&Arc<Pod>| {
        !own.contains(&pod.uid) && ledger.kueue_workload_of(pod).is_none_or(|its| its.uid != workload.uid)
    };
    let size = GroupTerms::of_group(&[&pods[0]], None, ledger).ok().and_then(|terms| terms.size);
    (size > Some(pods.len()) && !is_reduced) || live_members(key, ledger).iter().any(is_other)
}

/// The pod's own copy of what bears on its node.
pub(super) fn scheduling_mut(pod: &mut Pod) -> &mut Scheduling {
    Arc::make_mut(pod.scheduling.get_or_insert_default())
}

/// Makes the pods of one pod set.
struct SetPods<'a> {
    workload: &'a KueueWorkload,
    set: &'a KueuePodSet,
    ledger: &'a Ledger,
}

impl SetPods<'_> {
    /// Kueue leaves a plain pod's labels and annotations out of the template, so those that exist stand for themselves.
    fn all(&self) -> Result<Vec<Pod>, NoStandIns> {
        let count = self.workload.count_of(self.set);
        let flavors = self.flavors()?;
        let existing = self.existing();
        if count > 0 && existing.is_empty() && self.workload.is_of_plain_pods() {
            return Err(NoStandIns::NotYet(format!(
                "No pod of its pod set {} waits for a node.",
                self.set.name
            )));
        }
        let job_set = self.job_set()?;
        let pod = |index: usize| {
            let mut pod = match (existing.get(index), existing.first()) {
                (Some(own), _) => Pod::clone(own),
                (None, Some(fellow)) => self.named(Pod::clone(fellow).made_again(), index),
                (None, None) => self.named(self.templated(index as u64, job_set), index),
            };
            pod.unbound = Some(Box::new(Unbound { has_our_gate: true, ..Unbound::default() }));
            flavors.iter().for_each(|flavor| add_flavor(&mut pod, flavor));
            pod
        };
        Ok((0..count).map(pod).collect())
    }

    fn flavors(&self) -> Result<Vec<&Arc<ResourceFlavor>>, NoStandIns> {
        let names = self.workload.assignment_of(self.set).into_iter().flat_map(|it| &it.flavors);
        names
            .map(|name| match self.ledger.flavor(name) {
                Some(flavor) if flavor.has_topology => Err(NoStandIns::Unchecked(format!(
                    "ResourceFlavor {name} has a topologyName, so Kueue chooses its nodes, and counts no claims."
                ))),
                Some(flavor) => Ok(flavor),
                None => Err(NoStandIns::NotYet(format!("ResourceFlavor {name} has not been seen yet."))),
            })
            .collect()
    }

    /// The Workload's owners that are pods of this set, and wait.
    fn existing(&self) -> Vec<&Arc<Pod>> {
        let is_only_set = self.workload.pod_sets.as_ref().is_ok_and(|sets| sets.len() == 1);
        let waits = |pod: &&Arc<Pod>| {
            let role = pod.scheduling().kueue.as_ref().and_then(|link| link.role.as_ref());
            pod.node.is_none() && !pod.is_done() && (is_only_set || role == Some(&self.set.name))
        };
        let pod_of = |owner: &Maker| {
            let key = PodKey::new(self.workload.key.namespace.clone(), owner.name.clone());
            self.ledger.any_pod(&key).filter(|pod| pod.uid == owner.uid)
        };
        let mut pods: Vec<_> = self.workload.owners.values().filter_map(pod_of).filter(waits).collect();
        pods.sort_by_key(|pod| &pod.key);
        pods
    }

    /// The JobSet whose Jobs make the pods, if it has groups. A TrainJob makes one of its own name.
    fn job_set(&self) -> Result<Option<&JobSetSpec>, NoStandIns> {
        let mut owners = self.workload.owners.values();
        let Some(owner) = owners.find(|it| it.is(WorkloadKind::JobSet) || it.is(WorkloadKind::TrainJob))
        else {
            return Ok(None);
        };
        let key = WorkloadKind::JobSet.named(&self.workload.key.namespace, &owner.name);
        match self.ledger.workload(&key).and_then(|it| it.spec.as_deref()) {
            Some(WorkloadSpec::JobSet(spec)) => Ok(Some(spec)),
            _ if self.ledger.is_gone(&key) => {
                Err(NoStandIns::NotYet(format!("JobSet {} has not been seen yet.", key.name)))
            }
            _ => Ok(None),
        }
    }

    /// With the labels and the group that its controller will give it. Kueue has one pod set for all Jobs of a replicated job.
    fn templated(&self, index: u64, job_set: Option<&JobSetSpec>) -> Pod {
        let Self { workload, set, .. } = self;
        let itself =
            || Maker { kind: "Workload".into(), name: workload.key.name.clone(), uid: Uid::default() };
        let owner =
            workload.owners.values().find(|owner| owner.kind != "Pod").cloned().unwrap_or_else(itself);
        let entry =
            job_set.and_then(|spec| Some((spec, spec.entries.iter().find(|it| it.name == set.name)?)));
        let (pods, index) = match entry {
            Some((spec, entry)) => {
                let at_once = entry.job.at_once().max(1);
                (spec.pods(entry, index / at_once), index % at_once)
            }
            None if owner.is(WorkloadKind::Job) => (
                JobSpec { is_indexed: true, ..JobSpec::single(set.template.clone()) }.pods(&owner.name),
                index,
            ),
            None => {
                let pods = PodSet::new(&set.template, owner, Numbering::Completion);
                (pods.labelled([(REPLICATED_JOB_LABEL, set.name.clone())]), index)
            }
        };
        let template = &set.template.pod;
        Pod {
            node: template.node.clone(),
            priority: if workload.has_pod_priority { workload.priority } else { template.priority },
            never_preempts: template.never_preempts,
            scheduling: Some(Arc::new(pods.scheduling(index))),
            ..template.clone().made_again()
        }
    }

    /// No real pod can have this name.
    fn named(&self, pod: Pod, index: usize) -> Pod {
        let Self { workload, set, .. } = self;
        let name = format_smolstr!("{}-{index} of {}", set.name, workload.key.name);
        Pod {
            key: PodKey::new(workload.key.namespace.clone(), name),
            uid: Uid(format_smolstr!("{}-{}-{index}", workload.uid, set.name)),
            version: Version::default(),
            is_to_come: true,
            ..pod
        }
    }
}

fn add_flavor(pod: &mut Pod, flavor: &ResourceFlavor) {
    let requirements = Arc::make_mut(&mut scheduling_mut(pod).requirements);
    requirements.node_selector = requirements.node_selector.with(&flavor.node_labels);
    requirements.tolerations.extend(flavor.tolerations.iter().cloned());
}
