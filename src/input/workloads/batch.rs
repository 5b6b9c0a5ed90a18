//! The pods of one set that the input lacks.

use std::sync::Arc;

use smol_str::{ToSmolStr, format_smolstr};

use crate::model::{
    GroupKey, GroupName, Name, NodeName, NodeSelector, Numbering, Pod, PodKey, PodSet, Scheduling, Uid,
};

/// The missing pods of one controller and one template, before they are made.
pub struct Batch {
    pub set: PodSet,
    /// How their names begin, unless that is with the workload's name alone.
    pub stem: Option<Name>,
    pub pods: Vec<MissingPod>,
    /// They have completed before the rest of the group that they name is made, and so are a group of their own.
    pub runs_apart: bool,
    /// Why the controller's own group is too large for it.
    pub too_few: Option<Name>,
    /// Why they are made too late to count toward their group's size.
    pub deferred: Option<Name>,
    pub never_complete: Option<Name>,
}

/// One pod of a batch.
pub struct MissingPod {
    /// The end of its name.
    pub number: u64,
    /// Within its set.
    pub index: u64,
    pub daemon: Option<Daemon>,
}

/// How a DaemonSet's pod is held to its node.
pub enum Daemon {
    ByAffinity(NodeName),
    /// No filter applies to a node that is only implied, so no affinity could hold a pod to it.
    Pinned(NodeName),
}

impl MissingPod {
    /// One that is named after its index.
    pub fn at(index: u64) -> Self {
        Self { number: index, index, daemon: None }
    }
}

impl Batch {
    /// Named after their workload.
    pub fn new(set: PodSet, pods: impl Iterator<Item = MissingPod>) -> Self {
        Self {
            stem: None,
            pods: pods.collect(),
            runs_apart: false,
            too_few: None,
            deferred: None,
            never_complete: None,
            set,
        }
    }

    /// Notes that the controller has at most `most` pods at once, as `fact` says. Others may add to a named group.
    pub fn limit(mut self, most: u64, fact: impl FnOnce() -> String, remedy: &str) -> Self {
        let template = &self.set.template;
        let is_own_group = matches!(template.group(), Some(GroupName::Controller { .. }));
        self.too_few = template.group_size().filter(|size| is_own_group && most < *size).map(|size| {
            format_smolstr!(
                "{}, fewer than the group's size of {size}: {remedy}, or lower claimant/group-size.",
                fact()
            )
        });
        self
    }

    /// The group of its pods, if they have one.
    pub fn group(&self) -> Option<GroupKey> {
        let name = self.scheduling(0).membership?.name;
        Some(GroupKey { namespace: self.set.template.pod.key.namespace.clone(), name })
    }

    /// Each pod is made only when it is asked for.
    pub fn into_pods(mut self, workload: Name) -> impl Iterator<Item = Pod> {
        let pods = std::mem::take(&mut self.pods);
        let stem = self.stem.take().unwrap_or(workload);
        let common = Arc::new(self.scheduling(0));
        pods.into_iter().map(move |MissingPod { number, index, daemon }| {
            let template = &self.set.template.pod;
            let key = PodKey::new(template.key.namespace.clone(), format_smolstr!("{stem}-{number}"));
            let mut pod =
                Pod { uid: stand_in_uid(&key), key, is_node_bound: daemon.is_some(), ..template.clone() };
            let is_numbered = self.set.numbering != Numbering::None;
            let mut scheduling = if is_numbered { Arc::new(self.scheduling(index)) } else { common.clone() };
            match daemon {
                Some(Daemon::ByAffinity(node)) => {
                    let requirements = Arc::make_mut(&mut Arc::make_mut(&mut scheduling).requirements);
                    requirements.node_affinity = Some(NodeSelector::only(&node));
                }
                Some(Daemon::Pinned(node)) => pod.node = Some(node),
                None => {}
            }
            Pod { scheduling: Some(scheduling), ..pod }
        })
    }

    fn scheduling(&self, index: u64) -> Scheduling {
        let mut scheduling = self.set.scheduling(index);
        if let Some(membership) = &mut scheduling.membership {
            membership.never_complete = self.never_complete.clone();
            if self.runs_apart {
                membership.name = GroupName::implied(&self.set.controller, &scheduling.labels);
            }
        }
        scheduling
    }
}

/// The same in every run, so that generated claims keep their names.
pub fn stand_in_uid(pod: &PodKey) -> Uid {
    Uid(pod.to_smolstr())
}
