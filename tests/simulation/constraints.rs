//! Clusters and pods with CPU requests, anti-affinity, bound volumes and NUMA zones.

use std::{collections::BTreeSet, sync::Arc};

use claimant::model::{
    AffinityTerm, CPU, ContainerLoad, Layout, Means, Name, Node, NodeName, NodeSelector, Object, Operator,
    Pod, PodKey, Qos, Reach, Reason, Requirement, Resources, Scheduling, SpreadConstraint, Timestamp,
    Topology, Unbound, Volume, VolumeClaim, VolumeClaimKey, VolumeClaimPhase, VolumeClaimSource, Zone,
};

use crate::{
    blind::ABSENT,
    contests::pod,
    hardware::{self, HOST_LABEL, NODES, zone_of},
    held_back::JOBS,
    verdict::{claim_of, is_served},
    world::World,
};

/// A PersistentVolumeClaim that claimant has no right to see.
pub const UNSEEN_CLAIM: &str = "unseen";
const APPS: [&str; 2] = ["web", "db"];

fn cpus(count: u64) -> Resources {
    [(CPU.into(), count * 1000)].into_iter().collect()
}

fn scheduling(pod: &mut Pod) -> &mut Scheduling {
    Arc::make_mut(pod.scheduling.get_or_insert_default())
}

/// Makes the pod a Guaranteed one, whose CPUs must be in the zone of its devices.
fn request_cpus(pod: &mut Pod, count: u64) {
    let requirements = Arc::make_mut(&mut scheduling(pod).requirements);
    requirements.requests = cpus(count);
    requirements.containers = vec![ContainerLoad { requests: cpus(count), ..ContainerLoad::default() }];
    requirements.qos = Qos::Guaranteed;
}

pub fn gated(pod: Pod) -> Pod {
    Pod {
        unbound: Some(Unbound { scheduler: ABSENT.into(), has_our_gate: true, ..Unbound::default() }.into()),
        ..pod
    }
}

fn avoids(pod: &Pod, other: &Pod) -> bool {
    let selects = |term: &AffinityTerm| {
        term.pods.iter().flatten().all(|it| other.scheduling().labels.contains_key(&it.key))
    };
    pod.scheduling().anti_affinity.iter().any(selects)
}

impl World<'_> {
    fn hold_to_one_zone(&mut self, node: &str, available: [u64; 2]) {
        let zones =
            (0..).zip(available).map(|(id, count)| Zone { id, available: cpus(count), costs: Vec::new() });
        let layout = Layout { single_zone: true, pod_scope: true, max_zones: 8, zones: zones.collect() };
        self.server.put(Object::Topology(Topology { node: node.into(), layout: Ok(layout) }));
    }

    fn give_cpus(&mut self) {
        for name in NODES {
            self.server.put(Object::Node(Node { allocatable: cpus(8), ..hardware::node(name) }));
        }
    }

    /// Gives each node CPUs, a volume of its name, perhaps NUMA zones, and some running pods of low priority.
    pub fn constrain_cluster(&mut self) -> Result<(), String> {
        self.script();
        self.give_cpus();
        for name in NODES {
            let reach = Reach::Selector(NodeSelector::only(&name.into()));
            self.server.put(Object::Volume(Volume { name: name.into(), reach, ..Volume::default() }));
            self.server.put(Object::VolumeClaim(VolumeClaim {
                key: VolumeClaimKey::new("ns", name),
                volume: Some(name.into()),
                phase: VolumeClaimPhase::Bound,
                ..VolumeClaim::default()
            }));
            if self.rng.bool() {
                let available = [self.rng.u64(1..6), self.rng.u64(1..6)];
                self.hold_to_one_zone(name, available);
            }
            for index in 0..self.rng.usize(1..4) {
                let resident = Pod {
                    node: Some(name.into()),
                    priority: self.rng.i32(0..2),
                    ..pod(&format!("{name}-{index}"), "gpu")
                };
                let resident = self.constrained(resident);
                let created = Timestamp::from_second(self.rng.i64(1..100)).unwrap();
                self.submit(Pod { created, ..resident });
            }
        }
        self.calm(0)?;
        self.calm(1)
    }

    fn constrained(&mut self, mut pod: Pod) -> Pod {
        request_cpus(&mut pod, self.rng.u64(1..3));
        let is_pinned = pod.node.is_some();
        let scheduling = scheduling(&mut pod);
        scheduling.labels = [(self.rng.choice(APPS).unwrap().into(), "".into())].into_iter().collect();
        if self.rng.u8(..3) == 0 {
            let app = Requirement {
                key: self.rng.choice(APPS).unwrap().into(),
                operator: Operator::Exists,
                values: Vec::new(),
            };
            scheduling.anti_affinity.push(AffinityTerm {
                pods: Some(vec![app]),
                namespaces: vec!["ns".into()],
                namespace_selector: None,
                topology_key: HOST_LABEL.into(),
            });
        }
        if !is_pinned && self.rng.u8(..3) == 0 {
            scheduling.volumes.claims.push(VolumeClaimSource::Named(self.rng.choice(NODES).unwrap().into()));
        }
        pod
    }

    /// A gated pod, or the gated members of a group, with random constraints.
    pub fn submit_constrained(&mut self, round: usize, priority: i32) -> Vec<PodKey> {
        let pods = match self.rng.choice(["gpu", "two-gpus", "half", "group"]).unwrap() {
            "group" if self.server.pods.values().all(|pod| !JOBS[0].has(pod)) => (0..JOBS[0].size)
                .map(|index| JOBS[0].member(PodKey::new("ns", format!("{}-{index}", JOBS[0].name))))
                .collect(),
            "group" => Vec::new(),
            want => vec![pod(&format!("new-{round}"), want)],
        };
        let submit = |pod| {
            let pod = self.constrained(gated(pod));
            self.submit(Pod { priority, ..pod })
        };
        pods.into_iter().map(submit).collect()
    }

    /// The names of the pod's devices.
    pub fn devices_of(&self, pod: &Pod) -> Vec<Name> {
        let allocations =
            pod.entries.iter().filter_map(|entry| claim_of(&self.server, pod, entry)?.allocation.as_ref());
        allocations.flat_map(|it| it.results()).map(|result| result.device.clone()).collect()
    }

    /// Amid faults, no pod is placed away from its volume, beside a running pod that it must avoid, or across two zones.
    pub fn keep_constraints(mut self) -> Result<(), String> {
        self.constrain_cluster()?;
        for round in 0..12 {
            self.submit_constrained(round, 0);
            for _ in 0..10 {
                self.storm(20)?;
                self.server.pods.values().try_for_each(|pod| self.check_constraints(pod))?;
            }
            self.calm(1)?;
        }
        Ok(())
    }

    fn check_constraints(&self, pod: &Pod) -> Result<(), String> {
        let placed = pod
            .unbound()
            .placed
            .as_ref()
            .filter(|_| !pod.unbound().is_gated() && is_served(&self.server, pod));
        let Some(node) = placed.map(|placed| &placed.node) else { return Ok(()) };
        let mut residents = self.server.pods.values().filter(|other| other.node.as_ref() == Some(node));
        let zones: BTreeSet<_> = self.devices_of(pod).iter().filter_map(|device| zone_of(device)).collect();
        let problem = match () {
            () if pod.scheduling().volumes.claims.iter().any(|claim| claim.key(&pod.key).name != node.0) => {
                "its volume does not reach"
            }
            () if residents.any(|other| avoids(pod, other) || avoids(other, pod)) => {
                "has a pod that it must avoid"
            }
            () if zones.len() > 1 && self.is_held_to_one_zone(node) => "has its devices in two zones",
            () => return Ok(()),
        };
        Err(format!("{} is placed on {node}, which {problem}", pod.key))
    }

    fn is_held_to_one_zone(&self, node: &NodeName) -> bool {
        let topologies = self.server.list(claimant::model::Kind::Topology);
        topologies.iter().any(|object| matches!(object, Object::Topology(topology) if topology.node == *node))
    }

    /// Every node is cordoned after some steps of a pod's placing, and so perhaps between a search and its commit.
    pub fn cordon_during_a_search(mut self) -> Result<(), String> {
        self.script();
        self.calm(0)?;
        let key = self.submit(gated(pod("late", "gpu")));
        self.catch_up();
        (0..self.seed).for_each(|_| self.decide(0, false));
        let was_chosen = self.replicas[0].state.ledger.binding(&key).is_some();
        for name in NODES {
            self.server.put(Object::Node(Node { unschedulable: true, ..hardware::node(name) }));
        }
        self.calm(0)?;
        match was_chosen || self.server.pods[&key].waits_with(Reason::NodeUnschedulable) {
            true => Ok(()),
            false => Err("the pod was put on a node that had been cordoned before the commit".into()),
        }
    }

    /// A spread keeps a pod off every node that has room, until a pod that it counts is pinned to the full one.
    pub fn spread_until_a_pod_arrives(mut self) -> Result<(), String> {
        self.script();
        self.give_cpus();
        let counted = |name: &str, cpus| {
            let mut pod = Pod { entries: Vec::new(), ..pod(name, "gpu") };
            request_cpus(&mut pod, cpus);
            scheduling(&mut pod).labels = [("web".into(), "".into())].into_iter().collect();
            pod
        };
        let mut filler = Pod { node: Some(NODES[0].into()), ..pod("filler", "gpu") };
        request_cpus(&mut filler, 8);
        self.submit(filler);
        for node in &NODES[1..] {
            self.submit(Pod { node: Some((*node).into()), ..counted(node, 1) });
        }
        let mut spread = gated(Pod { entries: pod("", "gpu").entries, ..counted("spread", 1) });
        scheduling(&mut spread).spread.push(SpreadConstraint {
            pods: Some(vec![Requirement {
                key: "web".into(),
                operator: Operator::Exists,
                values: Vec::new(),
            }]),
            topology_key: HOST_LABEL.into(),
            max_skew: 1,
            ..SpreadConstraint::default()
        });
        self.calm(0)?;
        let key = self.submit(spread);
        self.calm(0)?;
        let has_waited = self.server.pods[&key].unbound().is_gated();
        self.submit(Pod { node: Some(NODES[0].into()), ..counted("late", 0) });
        self.calm(0)?;
        match (has_waited, is_served(&self.server, &self.server.pods[&key])) {
            (true, true) => Ok(()),
            outcome => Err(format!("whether the pod waited, and whether it is served at once: {outcome:?}")),
        }
    }

    /// Only the second zone has CPUs for the urgent pod, and its one GPU is free once the victim has gone.
    pub fn nominate_within_a_zone(mut self) -> Result<(), String> {
        self.script();
        self.give_cpus();
        NODES.into_iter().for_each(|node| self.hold_to_one_zone(node, [0, 8]));
        for node in NODES {
            let mut resident =
                Pod { node: Some(node.into()), grace_seconds: 30, ..pod(&format!("on-{node}"), "gpu") };
            request_cpus(&mut resident, 8);
            self.submit(resident);
        }
        self.calm(0)?;
        let mut urgent = gated(Pod { priority: 1, ..pod("urgent", "gpu") });
        request_cpus(&mut urgent, 1);
        self.submit(urgent);
        (0..3).try_for_each(|_| self.calm(1))?;
        let plans = self.placeholders().filter_map(|claim| claim.placeholder()?.nomination.as_ref());
        let evicting = plans.filter(|plan| plan.means == Means::Evict);
        let zones: Vec<_> =
            evicting.flat_map(|plan| plan.devices.results()).map(|result| zone_of(&result.device)).collect();
        if zones == [Some(1)] {
            Ok(())
        } else {
            Err(format!("the plan saves devices in the zones {zones:?}"))
        }
    }

    /// A group that is left to its scheduler is narrowed to the only rack with room. An urgent pod must not count on that.
    pub fn preempt_beside_a_narrowed_group(mut self) -> Result<(), String> {
        self.script();
        for (index, node) in NODES[..2].iter().cycle().take(6).enumerate() {
            self.submit(Pod { node: Some((*node).into()), ..pod(&format!("small-{index}"), "gpu") });
        }
        self.calm(0)?;
        for replica in &mut self.replicas {
            replica.state.ledger.set_unlisted(claimant::model::Kind::VolumeClaim, true);
        }
        for index in 0..JOBS[0].size {
            let mut member = gated(JOBS[0].member(PodKey::new("ns", format!("{}-{index}", JOBS[0].name))));
            scheduling(&mut member).volumes.claims.push(VolumeClaimSource::Named(UNSEEN_CLAIM.into()));
            self.submit(member);
        }
        self.calm(0)?;
        let urgent = self.submit(gated(Pod { priority: 1, ..pod("urgent", "gpu") }));
        (0..5).try_for_each(|_| self.calm(1))?;
        match (is_served(&self.server, &self.server.pods[&urgent]), &self.disruptions.evicted[..]) {
            (true, [_]) => Ok(()),
            outcome => Err(format!("whether the pod is served, and who was evicted: {outcome:?}")),
        }
    }
}
