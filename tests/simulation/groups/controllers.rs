//! Models of the controllers that make and replace pods, and of those that clean up after them.

use std::{collections::BTreeSet, time::Duration};

use claimant::model::{JobTracking, Object, ObjectKey, Pod, Timestamp, Unbound, WorkloadKind, Write};

use super::{
    Cluster,
    workloads::{Spec, Stage, Workload, is_live},
};
use crate::world::World;

const JOB_BACKOFF: Duration = Duration::from_secs(10);
const BACKOFF_LIMIT: usize = 6;

/// One pass of one workload's controller.
struct Controller<'a, 'w> {
    workload: &'a mut Workload,
    world: &'a mut World<'w>,
    scheduler: &'static str,
    now: Timestamp,
}

/// The pod as the webhook leaves it.
pub fn gated_for(scheduler: &str, pod: Pod) -> Pod {
    let unbound = Unbound { scheduler: scheduler.into(), has_our_gate: true, ..Unbound::default() };
    Pod { unbound: Some(unbound.into()), ..pod }
}

impl Cluster<'_> {
    pub fn submit(&mut self, spec: Spec) {
        let workload = self.new_workload(spec);
        self.workloads.push(workload);
    }

    pub fn new_workload(&self, spec: Spec) -> Workload {
        Workload { spec, uid: self.world.server.new_uid(), started: self.timestamp(), ..Workload::default() }
    }

    pub fn run_controllers(&mut self) -> Result<(), String> {
        let now = self.timestamp();
        for workload in &mut self.workloads {
            Controller { workload, world: &mut self.world, scheduler: self.scheduler.name, now }.run()?;
        }
        Ok(())
    }

    /// What kube-controller-manager does for claims.
    pub fn clean_up_claims(&mut self) {
        self.world.collect_garbage();
        let server = &mut self.world.server;
        server.count_quota();
        for claim in Vec::from_iter(server.claims.values().filter(|_| self.has_stock_controller).cloned()) {
            let mut leaving = claim.reserved_for.clone();
            leaving
                .retain(|consumer| server.pods.values().all(|pod| pod.uid != consumer.uid || pod.is_done()));
            if !leaving.is_empty() {
                server.commit(&Write::Release { claim: claim.into(), leaving });
            }
        }
    }
}

impl Controller<'_, '_> {
    fn run(&mut self) -> Result<(), String> {
        self.count_ended_pods()?;
        self.restart_if_broken();
        self.publish();
        if self.workload.stage != Stage::Active || self.workload.is_restarting {
            self.workload.current.clear();
            self.delete(is_live);
        } else {
            self.make_pods();
        }
        Ok(())
    }

    fn pods(&self) -> Vec<Pod> {
        self.workload.pods(&self.world.server).cloned().collect()
    }

    /// A Job does not count what it deletes itself.
    fn delete(&mut self, is_due: impl Fn(&Pod) -> bool) {
        for pod in self.pods().into_iter().filter(|pod| !pod.deleting && is_due(pod)) {
            self.world.terminate(Pod { job_tracking: JobTracking::None, ..pod });
        }
    }

    /// A Job counts each pod that ends or is deleted with its finalizer, and takes that off.
    fn count_ended_pods(&mut self) -> Result<(), String> {
        let is_due = |pod: &Pod| matches!(pod.job_tracking, JobTracking::By(_)) && !is_live(pod);
        for pod in self.pods().into_iter().filter(is_due) {
            let workload = &mut *self.workload;
            match workload.stage {
                Stage::Active if pod.succeeded => {
                    _ = workload.succeeded.insert(workload.slots_by_pod[&pod.uid])
                }
                Stage::Active if self.world.disruptions.removed.contains(&pod.uid) => {
                    return Err(format!("the eviction of {} has cost its Job a retry", pod.key));
                }
                Stage::Active => {
                    workload.failures += 1;
                    workload.retry_at = self.world.now + JOB_BACKOFF;
                    workload.is_restarting |= workload.is(WorkloadKind::JobSet);
                }
                _ => {}
            }
            if workload.stage == Stage::Active
                && (workload.succeeded.len() == workload.size() || workload.failures > BACKOFF_LIMIT)
            {
                workload.stage = Stage::Ended;
            }
            self.world.server.put_pod(Pod { job_tracking: JobTracking::None, ..pod });
        }
        Ok(())
    }

    /// A JobSet and a LeaderWorkerSet make all their pods anew when one is lost.
    fn restart_if_broken(&mut self) {
        let workload = &mut *self.workload;
        let server = &self.world.server;
        workload.is_restarting |= workload.is(WorkloadKind::LeaderWorkerSet)
            && workload.live(server).count() < workload.current.len();
        if workload.is_restarting || workload.stage != Stage::Active {
            workload.workers_since = None;
        }
        if workload.is_restarting {
            workload.succeeded.clear();
            workload.current.clear();
            workload.retry_at = Duration::ZERO;
            self.publish();
            self.delete(|_| true);
            self.workload.is_restarting = !self.pods().is_empty();
        }
    }

    fn publish(&mut self) {
        let objects = self.workload.objects();
        let published = std::mem::replace(&mut self.workload.published, objects.clone());
        for old in published.iter().filter(|old| objects.iter().all(|new| new.key != old.key)) {
            self.world.server.remove(ObjectKey::Workload(old.key.clone()));
        }
        for new in objects.into_iter().filter(|new| !published.contains(new)) {
            self.world.server.put(Object::Workload(new));
        }
    }

    fn make_pods(&mut self) {
        let pods = self.pods();
        let workload = &*self.workload;
        let slot_of = |pod: &Pod| workload.slots_by_pod[&pod.uid];
        let filled: BTreeSet<_> = pods.iter().filter(|pod| is_live(pod)).map(slot_of).collect();
        let mut vacant: Vec<_> = (0..workload.size())
            .filter(|slot| !filled.contains(slot) && !workload.succeeded.contains(slot))
            .collect();
        match workload.spec.kind {
            None if !workload.slots_by_pod.is_empty() => return,
            Some(WorkloadKind::Job | WorkloadKind::JobSet) if self.world.now < workload.retry_at => return,
            Some(WorkloadKind::Job | WorkloadKind::JobSet) => {
                let surplus: Vec<_> = pods
                    .iter()
                    .filter(|pod| is_live(pod) && workload.succeeded.contains(&slot_of(pod)))
                    .collect();
                self.delete(|pod| surplus.contains(&pod));
            }
            Some(WorkloadKind::Deployment) if vacant.is_empty() => vacant.extend(self.roll_out()),
            Some(WorkloadKind::StatefulSet) => self.delete(Pod::is_done),
            Some(WorkloadKind::LeaderWorkerSet) if pods.iter().any(|pod| is_live(pod) && pod.started) => {
                self.workload.workers_since.get_or_insert(self.now);
                self.publish();
            }
            Some(WorkloadKind::LeaderWorkerSet) => {
                vacant.retain(|slot| *slot == 0);
                self.delete(Pod::is_done);
            }
            _ => {}
        }
        for slot in vacant {
            let server = &mut self.world.server;
            let pod =
                Pod { uid: server.new_uid(), created: self.now, ..self.workload.pod(slot, server.log.len()) };
            if !server.pods.contains_key(&pod.key) {
                self.workload.slots_by_pod.insert(pod.uid.clone(), slot);
                self.workload.current.insert(pod.uid.clone());
                server.put_pod(gated_for(self.scheduler, pod));
            }
        }
    }

    /// A rolling update with a surge of one. Returns the slot that is to get a second pod.
    fn roll_out(&mut self) -> Option<usize> {
        let workload = &*self.workload;
        let live: Vec<_> = workload.live(&self.world.server).cloned().collect();
        let slot_of = |pod: &Pod| workload.slots_by_pod[&pod.uid];
        let is_old = |pod: &&Pod| !workload.current.contains(&pod.uid);
        if live.len() == workload.size() {
            return live.iter().find(is_old).map(slot_of);
        }
        let is_replaced = |old: &&Pod| {
            live.iter().any(|new| new.uid != old.uid && slot_of(new) == slot_of(old) && new.started)
        };
        let replaced = live.iter().filter(is_old).find(is_replaced)?.uid.clone();
        self.delete(|pod| pod.uid == replaced);
        None
    }
}
