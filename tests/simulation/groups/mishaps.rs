//! What befalls a group from outside: other pods, its nodes, its scheduler, its owner and its administrator.

use claimant::model::{JobTracking, NO_SCHEDULE, Node, Object, Phase, Pod, PodKey, Taint, WorkloadKind};

use super::{
    Cluster, NODES,
    controllers::gated_for,
    healthy_node,
    scheduler::free_cpus,
    workloads::{Demand, SMALL, Stage, is_live},
};
use crate::contests::pod;

impl Cluster<'_> {
    /// One thing happens.
    pub fn befall(&mut self) {
        let at = self.world.rng.usize(..self.workloads.len());
        let node = self.node_at_stake();
        match self.world.rng.u8(..44) {
            0..6 => self.end_a_member(at),
            6..8 => self
                .any_pod(|pod| pod.group_key().is_some())
                .into_iter()
                .for_each(|pod| self.world.terminate(pod)),
            8..14 => self.crowd_with_cpus(node),
            14..16 => self.world.server.put(Object::Node(Node { unschedulable: true, ..healthy_node(node) })),
            16..18 => self.lose(node),
            18..22 => {
                self.world.server.put(Object::Node(healthy_node(self.world.rng.choice(NODES).unwrap())))
            }
            22..24 => self.scheduler.is_away = true,
            24..27 => self.scheduler.is_away = false,
            27..29 => self.world.server.set_allowance(self.world.rng.u32(..6)),
            29..31 => self.change_workload(at),
            31..33 => {
                let priority = self.world.rng.i32(0..3);
                self.submit_newcomer(priority);
            }
            33 => self.submit_foreign_pod(),
            34..38 => self
                .any_pod(|pod| pod.group_key().is_none())
                .into_iter()
                .for_each(|pod| self.world.terminate(pod)),
            38 => self.collect_pods(),
            39 => self.world.server.device_quota = self.world.rng.bool().then(|| self.world.rng.i64(4..12)),
            40..43 => self.world.crash(),
            _ => self.world.change_leader(),
        }
    }

    /// Mostly one to which a pod is on its way.
    fn node_at_stake(&mut self) -> &'static str {
        let pods = self.world.server.pods.values();
        let awaited: Vec<_> = pods.filter_map(|pod| pod.unbound().nominated.as_deref()).collect();
        let nodes: Vec<_> =
            NODES.into_iter().filter(|node| awaited.is_empty() || awaited.contains(node)).collect();
        self.world.rng.choice(nodes).unwrap()
    }

    fn any_pod(&mut self, is_such: impl Fn(&Pod) -> bool) -> Option<Pod> {
        let pods = self.world.server.pods.values().filter(|pod| is_live(pod) && is_such(pod));
        self.world.rng.choice(Vec::from_iter(pods)).cloned()
    }

    /// Only the pods of a Job that is whole can succeed.
    fn end_a_member(&mut self, at: usize) {
        let workload = &self.workloads[at];
        let server = &self.world.server;
        let succeeded = workload.has_jobs() && workload.lacking(server) == 0 && self.world.rng.u8(..3) == 0;
        let started = Vec::from_iter(workload.running(server).filter(|pod| pod.started));
        if let Some(pod) = self.world.rng.choice(started).cloned() {
            self.world.server.put_pod(Pod { phase: Phase::Finished, succeeded, ..pod });
        }
    }

    /// Another scheduler, which knows nothing of nominations, takes all the CPUs that are left.
    fn crowd_with_cpus(&mut self, node: &str) {
        let server = &self.world.server;
        let Some(cpus) = free_cpus(server, node).filter(|cpus| *cpus > 0) else { return };
        let pod = Demand { gpus: 0, cpus }.pod(&format!("cpu-{}", server.log.len()));
        self.world.submit(Pod { node: Some(node.into()), priority: 1, created: self.timestamp(), ..pod });
    }

    /// Its pods are deleted, and stay for as long as it is down.
    pub fn lose(&mut self, node: &str) {
        let taint = Taint {
            key: "node.kubernetes.io/unreachable".into(),
            effect: NO_SCHEDULE.into(),
            ..Taint::default()
        };
        self.world.server.put(Object::Node(Node {
            not_ready: true,
            taints: vec![taint],
            ..healthy_node(node)
        }));
        while let Some(pod) = self.any_pod(|pod| pod.node.as_deref() == Some(node)) {
            self.world.terminate(pod);
        }
    }

    /// Its owner suspends, updates or deletes it, resumes it, or submits it again.
    fn change_workload(&mut self, at: usize) {
        let now = self.timestamp();
        let again = self.new_workload(self.workloads[at].spec.clone());
        let workload = &mut self.workloads[at];
        let is_cleared = workload.published.is_empty() && workload.pods(&self.world.server).all(Pod::is_done);
        match (workload.stage, self.world.rng.u8(..3)) {
            (Stage::Active, 1..)
                if workload.is(WorkloadKind::Deployment)
                    && workload.live(&self.world.server).all(|pod| pod.started) =>
            {
                workload.current.clear()
            }
            (Stage::Active, 1..) if workload.spec.kind.is_some() => workload.stage = Stage::Suspended,
            (Stage::Active | Stage::Ended, _) => workload.stage = Stage::Deleted,
            (Stage::Suspended, _) => {
                workload.stage = Stage::Active;
                workload.started = now;
            }
            (Stage::Deleted, _) if is_cleared && workload.has_jobs() => {
                let left = Vec::from_iter(
                    workload.pods(&self.world.server).filter(|pod| pod.job_tracking != JobTracking::None),
                );
                if left.is_empty() {
                    *workload = again;
                }
            }
            (Stage::Deleted, _) if is_cleared && workload.pods(&self.world.server).next().is_none() => {
                *workload = again
            }
            (Stage::Deleted, _) => {}
        }
    }

    /// A single pod for one GPU, which claimant is to place.
    pub fn submit_newcomer(&mut self, priority: i32) -> PodKey {
        let pod = SMALL.pod(&format!("newcomer-{}", self.world.server.log.len()));
        self.world.submit(gated_for(self.scheduler.name, Pod { priority, created: self.timestamp(), ..pod }))
    }

    /// One that the second allocator is to serve.
    pub fn submit_foreign_pod(&mut self) {
        self.world.submit(pod(&format!("foreign-{}", self.world.server.log.len()), "gpu"));
    }

    /// The garbage collector removes finished pods, and those that will never end because their node is down.
    pub fn collect_pods(&mut self) {
        let server = &self.world.server;
        let is_due = |pod: &&Pod| {
            pod.is_done() || (pod.deleting && pod.node.as_ref().is_some_and(|node| server.is_down(node)))
        };
        Vec::from_iter(server.pods.values().filter(is_due).cloned())
            .into_iter()
            .for_each(|pod| self.world.remove(pod));
    }
}
