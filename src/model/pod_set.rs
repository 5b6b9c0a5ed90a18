//! The pods that one controller makes from one template, with the labels that it gives each.
//!
//! The commands make the pods of a workload in a file from these, and the controller those that a group has yet to get.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use smol_str::{ToSmolStr, format_smolstr};

use super::{
    AffinityTerm, COMPLETION_INDEX_LABEL, GROUP_LABEL, GroupName, JOB_KEY_LABEL, KUBEFLOW_INDEX_LABEL,
    KUBEFLOW_ROLE_LABEL, Labels, Maker, Membership, Name, Operator, POD_INDEX_LABEL, POD_NAME_LABEL, Pod,
    RAY_GROUP_LABEL, RAY_HOST_LABEL, RAY_REPLICA_LABEL, REPLICA_KEY_LABEL, Requirement, Scheduling,
    WORKER_INDEX_LABEL, digest, labelled_index,
};

/// Labels that a controller adds to a template's.
pub type AddedLabels = Vec<(&'static str, Name)>;

/// Under `exclusive-topology`, JobSet keeps only the Jobs of one priority apart.
const JOB_PRIORITY_LABEL: &str = "jobset.sigs.k8s.io/priority";

/// A decoded pod template.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodTemplate {
    /// What all its pods have in common.
    pub pod: Pod,
    /// None if the template states a priority.
    pub priority_class: Option<Name>,
    pub runtime_class: Option<RuntimeClassUse>,
    /// About how many values each pod may need a copy of.
    pub copied_values: u64,
}

/// What a pod's spec says of its RuntimeClass.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RuntimeClassUse {
    pub name: Name,
    /// The API server demands that a stated overhead is the class's, so it counts only once.
    pub states_overhead: bool,
}

impl PodTemplate {
    /// Stands for the value of a label that `matchLabelKeys` names, and that a controller may add.
    pub const UNKNOWN_VALUE: &str = "\0";

    /// The controller's kind and name are empty here.
    pub fn group(&self) -> Option<&GroupName> {
        Some(&self.pod.membership()?.name)
    }

    /// The number that its annotation gives as its group's size.
    pub fn group_size(&self) -> Option<u64> {
        self.pod.membership()?.size.as_ref()?.trim().parse().ok()
    }

    /// Whether the pods of both templates are in one group, whichever controllers they have.
    pub fn shares_group_with(&self, other: &Self) -> bool {
        self.group().is_some_and(GroupName::is_stated) && self.group() == other.group()
    }

    /// For a pod to which its controller adds these labels. Those of the template prevail.
    fn scheduling_with(&self, added: impl Iterator<Item = (Name, Name)>) -> Scheduling {
        let mut scheduling = self.pod.scheduling().clone();
        let own = scheduling.labels.iter().filter(|(_, value)| *value != Self::UNKNOWN_VALUE);
        let labels: Labels = added.chain(own.map(|(key, value)| (key.clone(), value.clone()))).collect();
        scheduling.pod_selectors_mut().for_each(|selector| fill_in_matched_keys(selector, &labels));
        Scheduling { labels, ..scheduling }
    }
}

/// The API server passes over a key that the pod has no label for.
fn fill_in_matched_keys(selector: &mut Vec<Requirement>, labels: &Labels) {
    selector.retain_mut(|requirement| {
        if requirement.values != [PodTemplate::UNKNOWN_VALUE] {
            return true;
        }
        requirement.values = Vec::from_iter(labels.get(&requirement.key).cloned());
        !requirement.values.is_empty()
    });
}

/// Pods that differ only in their index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodSet {
    pub template: Arc<PodTemplate>,
    /// The controller among their owners.
    pub controller: Maker,
    /// What it adds to every pod.
    pub labels: AddedLabels,
    pub numbering: Numbering,
    /// The size of their replica of a LeaderWorkerSet, if that has workers.
    pub replica_size: Option<u64>,
    pub exclusive: Option<Exclusive>,
}

/// Who has a domain of this node label to itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exclusive {
    ToJob(Name),
    ToReplica(Name),
}

impl Exclusive {
    /// Adds the terms that the first pod gets from its controller's webhook. The others are made with a selector for its
    /// domain, which comes to the same as its affinity.
    fn add_terms(&self, pod: &mut Scheduling, is_first: bool, namespace: &Name) {
        let (topology_key, key) = match self {
            Self::ToJob(label) => (label, JOB_KEY_LABEL),
            Self::ToReplica(label) => (label, REPLICA_KEY_LABEL),
        };
        let is_job = matches!(self, Self::ToJob(_));
        let compare = |key: &str, operator| Requirement {
            key: key.into(),
            operator,
            values: Vec::from_iter(pod.labels.get(key).filter(|_| operator != Operator::Exists).cloned()),
        };
        let term = |selector| AffinityTerm {
            pods: Some(selector),
            namespaces: Vec::from_iter((!is_job).then(|| namespace.clone())),
            namespace_selector: is_job.then(Vec::new),
            topology_key: topology_key.clone(),
        };
        let own = term(vec![compare(key, Operator::In)]);
        let mut others = vec![compare(key, Operator::Exists), compare(key, Operator::NotIn)];
        others.extend(is_job.then(|| compare(JOB_PRIORITY_LABEL, Operator::In)));
        pod.anti_affinity.extend(is_first.then(|| term(others)));
        pod.affinity.push(own);
    }
}

/// How a controller labels each pod with its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Numbering {
    /// It does not.
    None,
    /// As an indexed Job does.
    Completion,
    /// As a StatefulSet does.
    Ordinal,
    /// Within a replica of a LeaderWorkerSet, where the leader is number 0.
    Worker,
    /// Within a role.
    Kubeflow { first_is_master: bool },
    /// Replica by replica, where each has so many hosts.
    Ray { hosts: u64 },
}

impl PodSet {
    /// With no labels added.
    pub fn new(template: &Arc<PodTemplate>, controller: Maker, numbering: Numbering) -> Self {
        Self {
            template: template.clone(),
            controller,
            labels: Vec::new(),
            numbering,
            replica_size: None,
            exclusive: None,
        }
    }

    /// With these labels too.
    pub fn labelled(mut self, labels: impl IntoIterator<Item = (&'static str, Name)>) -> Self {
        self.labels.extend(labels);
        self
    }

    /// With the values that a pod of the same Job or replica has for the added labels. Some come from a server.
    pub fn beside(mut self, pod: &Pod) -> Self {
        Arc::make_mut(&mut self.template).pod.priority = pod.priority;
        for (key, value) in &mut self.labels {
            pod.scheduling().labels.get(key).into_iter().for_each(|own| value.clone_from(own));
        }
        self
    }

    /// The value of a label that the controller adds to every pod.
    pub fn label(&self, key: &str) -> Option<&Name> {
        self.labels.iter().find(|(known, _)| *known == key).map(|(_, value)| value)
    }

    /// The labels, the group and the index of one pod.
    pub fn scheduling(&self, index: u64) -> Scheduling {
        let pod = &self.template.pod;
        let priority = self.label(JOB_KEY_LABEL).map(|_| (JOB_PRIORITY_LABEL, pod.priority.to_smolstr()));
        let added = self.labels.iter().cloned().chain(self.labels_of(index)).chain(priority);
        let mut scheduling =
            self.template.scheduling_with(added.map(|(key, value)| (Name::new_static(key), value)));
        if self.replica_size.is_some() && !scheduling.labels.contains_key(GROUP_LABEL) {
            scheduling.membership.get_or_insert_with(|| {
                Box::new(Membership { name: GroupName::Pod(Name::default()), ..Membership::default() })
            });
        }
        scheduling.maker = Maker::of(Some(self.controller.clone()), &scheduling.labels).map(Box::new);
        if let Some(membership) = &mut scheduling.membership
            && let Some(maker) = scheduling.maker.as_deref().filter(|_| !membership.name.is_stated())
        {
            membership.name = GroupName::implied(maker, &scheduling.labels);
            membership.size = self.replica_size.map(|size| size.to_smolstr()).or(membership.size.take());
            if let Some(Exclusive::ToJob(label) | Exclusive::ToReplica(label)) = &self.exclusive {
                membership.required_topology.get_or_insert_with(|| label.clone());
            }
        }
        self.exclusive.iter().for_each(|it| it.add_terms(&mut scheduling, index == 0, &pod.key.namespace));
        scheduling.index = labelled_index(&scheduling.labels).or(scheduling.index);
        scheduling
    }

    fn labels_of(&self, index: u64) -> AddedLabels {
        let number = |key| (key, index.to_smolstr());
        let name = || (POD_NAME_LABEL, format_smolstr!("{}-{index}", self.controller.name));
        match self.numbering {
            Numbering::None => Vec::new(),
            Numbering::Completion => vec![number(COMPLETION_INDEX_LABEL)],
            Numbering::Ordinal => vec![number(POD_INDEX_LABEL), name()],
            Numbering::Worker if index == 0 => vec![number(WORKER_INDEX_LABEL)],
            Numbering::Worker => vec![number(WORKER_INDEX_LABEL), number(POD_INDEX_LABEL), name()],
            Numbering::Kubeflow { first_is_master: true } if index == 0 => {
                vec![number(KUBEFLOW_INDEX_LABEL), (KUBEFLOW_ROLE_LABEL, "master".into())]
            }
            Numbering::Kubeflow { .. } => vec![number(KUBEFLOW_INDEX_LABEL)],
            Numbering::Ray { hosts: ..=1 } => vec![number(RAY_REPLICA_LABEL)],
            Numbering::Ray { hosts } => {
                let replica = (index / hosts).to_smolstr();
                let group = self.label(RAY_GROUP_LABEL).map_or("", Name::as_str);
                let suffix = digest([self.controller.name.as_str(), &replica]);
                vec![
                    ("ray.io/worker-group-replica-name", format_smolstr!("{group}-{suffix}")),
                    (RAY_REPLICA_LABEL, replica),
                    (RAY_HOST_LABEL, (index % hosts).to_smolstr()),
                ]
            }
        }
    }

    /// The index of a pod of this set, if its labels give one.
    pub fn index_of(&self, pod: &Pod) -> Option<u64> {
        let number = |key| pod.scheduling().labels.get(key)?.parse::<u32>().ok().map(u64::from);
        match self.numbering {
            Numbering::None => None,
            Numbering::Completion => number(COMPLETION_INDEX_LABEL),
            Numbering::Ordinal => number(POD_INDEX_LABEL),
            Numbering::Worker => number(WORKER_INDEX_LABEL),
            Numbering::Kubeflow { .. } => number(KUBEFLOW_INDEX_LABEL),
            Numbering::Ray { hosts } => {
                Some(number(RAY_REPLICA_LABEL)? * hosts + number(RAY_HOST_LABEL).unwrap_or(0))
            }
        }
    }

    /// Those of the indexes that none of the set's `present` pods has. A pod without one takes the first that is free.
    pub fn missing<'a>(
        &self,
        indexes: Range<u64>,
        present: impl Iterator<Item = &'a Pod>,
    ) -> impl Iterator<Item = u64> + 'static {
        let known: Vec<_> = present.map(|pod| self.index_of(pod)).collect();
        let unnumbered = known.iter().filter(|index| index.is_none()).count();
        let taken: BTreeSet<_> = known.into_iter().flatten().collect();
        indexes.filter(move |index| !taken.contains(index)).skip(unnumbered)
    }
}
