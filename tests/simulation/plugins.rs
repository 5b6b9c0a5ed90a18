//! Gated pods that ask a device plugin for GPUs. No claim and no hold stands between two of them and one GPU.

use std::sync::Arc;

use claimant::model::{
    Container, Name, Node, NodeName, NodeRequirements, Object, Pod, PodKey, Resources, Scheduling,
};

use crate::{
    constraints::gated,
    hardware::{self, NODES},
    world::World,
};

const GPU: Name = Name::new_static("nvidia.com/gpu");
const PER_NODE: u64 = 4;

fn gpus(count: u64) -> Resources {
    [(GPU, count)].into_iter().collect()
}

fn asking(name: String, count: u64) -> Pod {
    let requirements = Arc::new(NodeRequirements { requests: gpus(count), ..NodeRequirements::default() });
    gated(Pod {
        key: PodKey::new("ns", name),
        containers: vec![Container { requests: vec![(GPU, count)], ..Container::default() }],
        scheduling: Some(Arc::new(Scheduling { requirements, ..Scheduling::default() })),
        ..Pod::default()
    })
}

fn wanted(pod: &Pod) -> u64 {
    pod.requirements().requests.get(&GPU)
}

/// The node that the pod is on, or that its scheduler may now bind it to.
fn sent_to(pod: &Pod) -> Option<&NodeName> {
    let placed = pod.unbound().placed.as_ref().filter(|_| !pod.unbound().is_gated() && pod.is_reported(true));
    pod.node.as_ref().or(placed.map(|placed| &placed.node)).filter(|_| !pod.is_done())
}

impl World<'_> {
    fn taken_on(&self, node: &str) -> u64 {
        self.server
            .pods
            .values()
            .filter(|pod| sent_to(pod).is_some_and(|own| &**own == node))
            .map(wanted)
            .sum()
    }

    /// Plays the scheduler of the placed pods.
    fn bind_placed(&mut self) {
        let placed = self.server.pods.values().filter(|pod| pod.node.is_none());
        let bound = placed
            .filter_map(|pod| Some(Pod { node: Some(sent_to(pod)?.clone()), unbound: None, ..pod.clone() }));
        Vec::from_iter(bound).into_iter().for_each(|pod| _ = self.server.put_pod(pod));
    }

    /// Amid faults, no node is sent more than it has. Once they end, each pod that is still gated fits nowhere, and says so.
    pub fn share_a_plugins_gpus(mut self) -> Result<(), String> {
        self.script();
        for name in NODES {
            let node =
                Node { allocatable: gpus(PER_NODE), plugin_resources: [GPU].into(), ..hardware::node(name) };
            self.server.put(Object::Node(node));
        }
        for round in 0..30 {
            let pod = asking(format!("p{round}"), self.rng.u64(1..=PER_NODE));
            self.submit(pod);
            for _ in 0..5 {
                self.storm(10)?;
                if let Some(node) = NODES.into_iter().find(|node| self.taken_on(node) > PER_NODE) {
                    return Err(format!("{node} was sent pods for {} GPUs", self.taken_on(node)));
                }
            }
            self.bind_placed();
            let running =
                self.server.pods.values().filter(|pod| pod.node.is_some()).map(|pod| pod.key.clone());
            if let Some(ended) = self.rng.choice(Vec::from_iter(running)).filter(|_| round % 2 == 0) {
                self.server.delete_pod(&ended);
            }
        }
        for _ in 0..8 {
            self.calm(10)?;
            self.bind_placed();
        }
        let fits = |pod: &Pod| NODES.into_iter().any(|node| self.taken_on(node) + wanted(pod) <= PER_NODE);
        let mut waiting = self.server.pods.values().filter(|pod| pod.unbound().is_gated());
        match waiting.find(|pod| fits(pod) || !pod.is_reported(false)) {
            Some(pod) => Err(format!("{} fits, or waits without saying why", pod.key)),
            None => Ok(()),
        }
    }
}
