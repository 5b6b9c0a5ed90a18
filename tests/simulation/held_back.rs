//! Namespace labels, the webhook that gates and defers pods, and the groups that users submit.

use std::sync::Arc;

use claimant::model::{
    Entry, GroupName, MODE_LABEL, Membership, OptIn, Pod, PodKey, SCHEDULER_NAME, Scheduling, Source, Unbound,
};

use crate::{
    blind::{ABSENT, BLIND, LATE},
    disruptions::{A_YEAR, protect},
    hardware::RACK_LABEL,
    world::{World, is_foreign},
};

/// A group whose members must share a rack.
pub struct Job {
    pub name: &'static str,
    pub size: usize,
    pub want: &'static str,
}

pub const JOBS: [Job; 2] =
    [Job { name: "job-a", size: 3, want: "gpu" }, Job { name: "job-b", size: 2, want: "half" }];

impl Job {
    pub fn has(&self, pod: &Pod) -> bool {
        pod.key.name.starts_with(self.name)
    }

    pub fn member(&self, key: PodKey) -> Pod {
        let membership = Membership {
            name: GroupName::Label(self.name.into()),
            size: Some(self.size.to_string().into()),
            required_topology: Some(RACK_LABEL.into()),
            ..Membership::default()
        };
        Pod {
            key,
            priority: 1,
            entries: vec![Entry { name: "a".into(), source: Source::Template(self.want.into()) }],
            scheduling: Some(Arc::new(Scheduling {
                membership: Some(membership.into()),
                ..Scheduling::default()
            })),
            ..Pod::default()
        }
    }

    pub fn of(pod: &Pod) -> Option<&'static Self> {
        JOBS.iter().find(|job| job.has(pod))
    }
}

impl World<'_> {
    /// Mostly both labels, so that there are pods to free when one is taken off.
    pub fn label_namespace(&mut self) {
        let mode = match self.rng.u8(..6) {
            0 => None,
            1 => Some((MODE_LABEL, "check")),
            _ => Some(OptIn::Place.label()),
        };
        let defer = (self.rng.u8(..4) > 0).then(|| OptIn::DeferPinned.label());
        self.server.set_labels(
            mode.into_iter().chain(defer).map(|(key, value)| (key.into(), value.into())).collect(),
        );
    }

    /// Stores a new pod as the webhook leaves it, which now and then fails open.
    pub fn create_pod(&mut self, mut pod: Pod) {
        if self.setup.placing {
            pod.scheduling.get_or_insert_default();
        }
        if self.setup.flags.is_some() {
            self.prepare_for_eviction(&mut pod);
            if self.rng.u8(..3) == 0 {
                protect(&mut pod);
            }
            if self.rng.u8(..8) == 0 {
                pod.grace_seconds = A_YEAR;
            }
        }
        if self.setup.placing && !is_foreign(&pod) {
            let is_called = self.rng.u8(..16) > 0;
            let has = |opt_in: OptIn| is_called && opt_in.is_in(&self.server.labels);
            let scheduler = match self.rng.u8(..8) {
                0 => ABSENT,
                1 if Job::of(&pod).is_none() => "",
                2 => LATE,
                _ => BLIND,
            };
            let unbound = match pod.node.take_if(|_| has(OptIn::DeferPinned)) {
                Some(node) => Unbound {
                    scheduler: SCHEDULER_NAME.into(),
                    deferred_to: Some(node),
                    ..Unbound::default()
                },
                None => Unbound {
                    scheduler: scheduler.into(),
                    has_our_gate: has(OptIn::Place),
                    has_other_gates: self.rng.u8(..12) == 0,
                    ..Unbound::default()
                },
            };
            pod.unbound = pod.node.is_none().then(|| unbound.into());
        }
        self.server.put_pod(pod);
    }

    /// A Job's controller makes the members that are missing, or a user deletes one or all.
    pub fn run_job(&mut self) {
        let job = &JOBS[self.rng.usize(..JOBS.len())];
        let keys = (0..job.size).map(|index| PodKey::new("ns", format!("{}-{index}", job.name)));
        let (present, missing): (Vec<_>, Vec<_>) = keys.partition(|key| self.server.pods.contains_key(key));
        let count = if self.rng.u8(..3) == 0 { 1 } else { job.size };
        if missing.is_empty() {
            present.iter().take(count).for_each(|key| self.server.delete_pod(key));
        }
        for key in missing.into_iter().take(count) {
            self.create_pod(Pod { uid: self.server.new_uid(), ..job.member(key) });
        }
    }

    /// A queueing system admits a pod.
    pub fn lift_other_gate(&mut self) {
        let gated = self.server.pods.values().filter(|pod| pod.unbound().has_other_gates);
        if let Some(mut pod) = self.rng.choice(gated.collect::<Vec<_>>()).cloned() {
            pod.unbound.get_or_insert_default().has_other_gates = false;
            self.server.put_pod(pod);
        }
    }
}
