//! The pods that one controller makes from one template.

use std::sync::Arc;

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use smol_str::{ToSmolStr, format_smolstr};

use super::template::PodTemplate;
use crate::{
    model::{
        GROUP_LABEL, GroupKey, GroupName, Maker, Membership, Name, NodeName, NodeSelector, Pod, PodIndex,
        PodKey, Scheduling, Uid,
    },
    wire::{COMPLETION_INDEX_LABEL, Controller, JOB_INDEX_LABEL, POD_INDEX_LABEL, WORKER_INDEX_LABEL},
};

const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";

/// The missing pods of one controller and one template, before they are made.
pub struct Batch {
    pub template: Arc<PodTemplate>,
    pub controller: Controller,
    /// What the controller adds to every pod.
    pub labels: Vec<(&'static str, Name)>,
    pub pods: Vec<MissingPod>,
    /// The size of their replica of a LeaderWorkerSet, if that has workers.
    pub replica_size: Option<u64>,
    pub priority: i32,
    pub never_preempts: bool,
    /// Why the controller's own group is too large for it.
    pub too_few: Option<Name>,
    pub deferred: Option<Deferred>,
    pub never_complete: Option<Name>,
}

/// Some pods are made only once other members of their group run.
pub struct Deferred {
    /// How many of the batch are made before that.
    pub after: usize,
    pub why: Name,
}

/// One pod of a batch.
pub struct MissingPod {
    /// The end of its name.
    pub number: u64,
    pub role: Role,
}

/// What tells a pod from the others of its batch.
pub enum Role {
    Replica,
    Completion(u64),
    Ordinal(u64),
    /// Of a LeaderWorkerSet, where the leader is number 0.
    Worker(u64),
    Daemon(NodeName),
    /// No filter applies to a node that is only implied, so no affinity could hold a pod to it.
    PinnedDaemon(NodeName),
}

impl Batch {
    /// With the template's priority, and no labels added.
    pub fn new(
        template: &Arc<PodTemplate>,
        controller: Controller,
        pods: impl Iterator<Item = MissingPod>,
    ) -> Self {
        Self {
            template: template.clone(),
            controller,
            labels: Vec::new(),
            pods: pods.collect(),
            replica_size: None,
            priority: template.pod.priority,
            never_preempts: template.pod.never_preempts,
            too_few: None,
            deferred: None,
            never_complete: None,
        }
    }

    /// Notes that the controller has at most `most` pods at once, as `fact` says. Others may add to a named group.
    pub fn limit(mut self, most: u64, fact: impl FnOnce() -> String, remedy: &str) -> Self {
        let is_own_group = matches!(self.template.group(), Some(GroupName::Controller { .. }));
        self.too_few = self.template.group_size().filter(|size| is_own_group && most < *size).map(|size| {
            format_smolstr!(
                "{}, fewer than the group's size of {size}: {remedy}, or lower claimant/group-size.",
                fact()
            )
        });
        self
    }

    /// The group of its pods, if they have one.
    pub fn group(&self) -> Option<GroupKey> {
        let name = self.scheduling(&[], None).membership?.name;
        Some(GroupKey { namespace: self.controller.namespace.clone(), name })
    }

    /// Each pod is made only when it is asked for.
    pub fn into_pods(mut self, workload: Name) -> impl Iterator<Item = Pod> {
        let pods = std::mem::take(&mut self.pods);
        let common = Arc::new(self.scheduling(&[], None));
        pods.into_iter().map(move |MissingPod { number, role }| {
            let key = PodKey::new(self.controller.namespace.clone(), format_smolstr!("{workload}-{number}"));
            let mut pod = Pod {
                uid: stand_in_uid(&key),
                key,
                priority: self.priority,
                never_preempts: self.never_preempts,
                is_node_bound: matches!(role, Role::Daemon(_) | Role::PinnedDaemon(_)),
                ..self.template.pod.clone()
            };
            pod.scheduling = Some(match role {
                Role::Replica => common.clone(),
                Role::Completion(index) => self.indexed(index, &[COMPLETION_INDEX_LABEL]),
                Role::Ordinal(index) => self.indexed(index, &[POD_INDEX_LABEL, POD_NAME_LABEL]),
                Role::Worker(0) => self.indexed(0, &[WORKER_INDEX_LABEL]),
                Role::Worker(index) => {
                    self.indexed(index, &[WORKER_INDEX_LABEL, POD_INDEX_LABEL, POD_NAME_LABEL])
                }
                Role::Daemon(node) => {
                    let mut own = Scheduling::clone(&common);
                    Arc::make_mut(&mut own.requirements).node_affinity = Some(NodeSelector::only(&node));
                    Arc::new(own)
                }
                Role::PinnedDaemon(node) => {
                    pod.node = Some(node);
                    common.clone()
                }
            });
            pod
        })
    }

    fn indexed(&self, index: u64, keys: &[&'static str]) -> Arc<Scheduling> {
        let label = |&key: &&'static str| match key {
            POD_NAME_LABEL => (key, format_smolstr!("{}-{index}", self.controller.name)),
            _ => (key, index.to_smolstr()),
        };
        Arc::new(self.scheduling(&Vec::from_iter(keys.iter().map(label)), u32::try_from(index).ok()))
    }

    fn scheduling(&self, own_labels: &[(&'static str, Name)], index: Option<u32>) -> Scheduling {
        let added = self.labels.iter().chain(own_labels);
        let mut scheduling =
            self.template.scheduling_with(added.map(|(key, value)| (Name::new_static(key), value.clone())));
        if self.replica_size.is_some() && !scheduling.labels.contains_key(GROUP_LABEL) {
            scheduling.membership.get_or_insert_with(|| {
                Box::new(Membership { name: GroupName::Pod(Name::default()), ..Membership::default() })
            });
        }
        if let Some(membership) = &mut scheduling.membership {
            let Controller { kind, name, .. } = self.controller.clone();
            membership.maker = Maker::of(Some(Maker { kind, name, uid: Uid::default() }), &scheduling.labels);
            membership.never_complete = self.never_complete.clone();
            if let Some(maker) = membership.maker.as_ref().filter(|_| !membership.name.is_stated()) {
                membership.name = GroupName::implied(maker, &scheduling.labels);
                membership.size = self.replica_size.map(|size| size.to_smolstr()).or(membership.size.take());
            }
        }
        let job = scheduling.labels.get(JOB_INDEX_LABEL).and_then(|job| job.parse().ok()).unwrap_or(0);
        scheduling.index = index.map(|pod| PodIndex { job, pod }).or(scheduling.index);
        scheduling
    }
}

/// The same in every run, so that generated claims keep their names.
pub fn stand_in_uid(pod: &PodKey) -> Uid {
    Uid(pod.to_smolstr())
}

/// The label value by which JobSets and LeaderWorkerSets tell their Jobs and replicas apart.
pub fn unique_key(Controller { namespace, name, .. }: &Controller) -> Name {
    let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, format!("{namespace}/{name}").as_bytes());
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>().into()
}

/// "1 pod" or "2 pods".
pub fn pods_in_words(count: u64) -> String {
    format!("{count} pod{}", if count == 1 { "" } else { "s" })
}
