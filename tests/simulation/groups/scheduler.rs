//! A scheduler that checks CPUs, cordons and spreads and asks the Binding check, and the kubelets that start its pods.

use std::{collections::BTreeSet, time::Duration};

use claimant::{
    model::{CPU, Health, NodeName, Phase, Pod, Timestamp, Uid},
    reconcile::BindingCheck,
};

use super::{CPUS_PER_NODE, Cluster, workloads::is_live};
use crate::{blind::allowed_nodes, server::Server, verdict::fits};

/// It is in `--dra-schedulers`, so its pods are narrowed only to their rack.
pub const KNOWS_DRA: &str = "knows-dra";
const OTHER: &str = "other";
/// The webhook refuses after this long.
const PATIENCE: Duration = Duration::from_secs(4);

pub struct Scheduler {
    pub name: &'static str,
    pub is_away: bool,
    /// The pods for which a Binding has had to wait.
    held_up: BTreeSet<Uid>,
}

impl Scheduler {
    pub fn new(knows_dra: bool) -> Self {
        Self { name: if knows_dra { KNOWS_DRA } else { OTHER }, is_away: false, held_up: BTreeSet::new() }
    }
}

fn cpus_of(pod: &Pod) -> u64 {
    pod.requirements().requests.get(CPU) / 1000
}

fn pods_on<'a>(server: &'a Server, node: &'a str) -> impl Iterator<Item = &'a Pod> {
    server.pods.values().filter(move |pod| pod.node.as_deref() == Some(node) && !pod.is_done())
}

/// None if the node is cordoned or down.
pub fn free_cpus(server: &Server, node: &str) -> Option<u64> {
    let is_open = server.node(node).is_some_and(|node| !node.unschedulable && !node.is_down());
    is_open.then(|| CPUS_PER_NODE - pods_on(server, node).map(cpus_of).sum::<u64>())
}

fn takes(server: &Server, pod: &Pod, node: &str) -> bool {
    let is_counted = |other: &Pod| {
        is_live(other) && pod.scheduling().spread.iter().any(|it| it.selects(&other.scheduling().labels))
    };
    free_cpus(server, node) >= Some(cpus_of(pod))
        && !pods_on(server, node).any(is_counted)
        && fits(server, pod, node, |_| false)
}

impl Cluster<'_> {
    fn schedulable(&self) -> Vec<Pod> {
        let is_due = |pod: &&Pod| {
            pod.unbound().scheduler == self.scheduler.name && !pod.unbound().is_gated() && is_live(pod)
        };
        self.world.server.pods.values().filter(is_due).filter(|_| !self.scheduler.is_away).cloned().collect()
    }

    pub fn schedule_one(&mut self) {
        let pods = self.schedulable();
        self.world.rng.choice(pods).into_iter().for_each(|pod| self.schedule(pod));
    }

    pub fn schedule_all(&mut self) -> Result<(), String> {
        for key in self.schedulable().into_iter().map(|pod| pod.key) {
            self.world.drain()?;
            let pod = self.schedulable().into_iter().find(|pod| pod.key == key);
            pod.into_iter().for_each(|pod| self.schedule(pod));
        }
        self.world.drain()
    }

    fn schedule(&mut self, pod: Pod) {
        let server = &self.world.server;
        let unbound = pod.unbound();
        let hint = unbound.nominated.as_ref().or(unbound.placed.as_ref().map(|placed| &placed.node));
        let nodes = allowed_nodes(server, &pod).into_iter().filter(|node| takes(server, &pod, node));
        let Some(node) = nodes.min_by_key(|node| Some(node) != hint) else { return self.fail(pod) };
        let now = self.world.now;
        let leader = &self.world.replicas[0].state;
        match leader.check_binding(&pod.key, Some(&pod.uid), &node, Timestamp::UNIX_EPOCH + now, now) {
            BindingCheck::Admit => self.bind(pod, node),
            BindingCheck::Unseen | BindingCheck::NotYet(_) => {}
            BindingCheck::Allocate(request) => {
                let has_begun = self.world.bind_within(vec![request], PATIENCE).is_some();
                if has_begun && !self.scheduler.held_up.insert(pod.uid.clone()) {
                    self.fail(pod);
                }
            }
        }
    }

    fn fail(&mut self, mut pod: Pod) {
        if !pod.unschedulable {
            pod.unbound.get_or_insert_default().nominated = None;
            self.world.server.put_pod(Pod { unschedulable: true, ..pod });
        }
    }

    pub fn bind(&mut self, pod: Pod, node: NodeName) {
        let scheduled = Some(self.timestamp());
        self.world.server.put_pod(Pod {
            node: Some(node),
            unbound: None,
            unschedulable: false,
            scheduled,
            ..pod
        });
    }

    /// Starts each pod that has its devices, and ends those whose grace period is over.
    pub fn run_kubelets(&mut self) {
        let world = &mut self.world;
        let is_due = |pod: &&Pod| {
            let node = world.safety.served_on(&pod.uid);
            is_live(pod) && !pod.started && node.is_some_and(|node| !world.server.is_down(node))
        };
        for pod in Vec::from_iter(world.server.pods.values().filter(is_due).cloned()) {
            world.server.put_pod(Pod { phase: Phase::Running, health: Health::Ready, started: true, ..pod });
        }
        world.end_grace_periods();
    }
}
