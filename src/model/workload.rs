//! The objects whose controllers make pods, as far as a group's life depends on them.

use std::{sync::Arc, time::Duration};

use super::{Maker, Name, Timestamp, WorkloadKey, WorkloadSpec};

/// A Job, JobSet, LeaderWorkerSet, Deployment or StatefulSet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Workload {
    pub key: WorkloadKey,
    /// When it was created, or last resumed. One from a file may have no such time.
    pub started: Option<Timestamp>,
    /// How long after that it is stopped: a Job's deadline, or Kueue's maximum execution time.
    pub time_limit: Option<Duration>,
    /// It has ended, is suspended or is being deleted, and so makes no pods.
    pub is_at_rest: bool,
    /// Its template names a node.
    pub pins_pods: bool,
    pub shape: WorkloadShape,
    /// With its templates. It is kept only where members may have to be foreseen or counted from them.
    pub spec: Option<Arc<WorkloadSpec>>,
}

/// What says how many pods a workload runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WorkloadShape {
    /// That of a Deployment, a ReplicaSet or a StatefulSet.
    Replicas(usize),
    /// Its spec and status say that.
    Job(Job),
    /// Its Jobs say that.
    JobSet,
    /// Each replica is a group.
    LeaderWorkerSet { replicas: usize },
}

/// The parts of a Job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Job {
    pub parallelism: usize,
    /// Without it, the pods share a queue of work.
    pub completions: Option<usize>,
    /// The pods that have succeeded, and the indexes that have failed for good.
    pub ended: usize,
    pub has_failures: bool,
    /// The label `claimant/group` of its template.
    pub group: Option<Name>,
    /// Its `podFailurePolicy` has a rule for `DisruptionTarget`, and so says itself what an eviction counts for.
    pub has_disruption_rule: bool,
    /// The controller among its owners, such as a JobSet.
    pub controller: Option<Maker>,
}

impl Workload {
    /// How many pods it wants to run now. None for a kind that has other workloads make them.
    pub fn pods_wanted(&self) -> Option<usize> {
        match &self.shape {
            WorkloadShape::Replicas(count) => Some(*count),
            WorkloadShape::Job(job) => Some(job.at_once() - job.no_longer_run(0)),
            WorkloadShape::JobSet | WorkloadShape::LeaderWorkerSet { .. } => None,
        }
    }
}

impl Job {
    /// How many pods it starts with.
    pub fn at_once(&self) -> usize {
        self.completions.map_or(self.parallelism, |completions| completions.min(self.parallelism))
    }

    /// How many fewer it runs by now. Its status may be behind on the pods that are seen to have succeeded.
    pub fn no_longer_run(&self, succeeded_pods: usize) -> usize {
        let ended = self.ended.max(succeeded_pods);
        let left = self.completions.unwrap_or(self.parallelism).saturating_sub(ended);
        self.at_once().saturating_sub(left)
    }
}
