//! One large pod or group against small pods that have every GPU. The faults go on, but there is only one right outcome.

use std::sync::Arc;

use claimant::{
    ledger::Binding,
    model::{Entry, NodeName, OptIn, Phase, Pod, PodKey, Source, Unbound},
    plan::VictimCall,
};

use crate::{
    blind::BLIND,
    disruptions::{is_protected, protect},
    hardware::{GPUS, Hardware, NODES, rack_of},
    held_back::JOBS,
    verdict::is_served,
    world::{World, is_foreign},
};

/// How the large pod comes to its node. A pinned pod and a bind call have the first.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Pinned,
    Gated,
    GatedGroup,
    BindCall,
}

const ROUTES: [Route; 4] = [Route::Pinned, Route::Gated, Route::GatedGroup, Route::BindCall];
const URGENT: i32 = 2;
const ROUNDS: usize = 40;

impl Route {
    fn gpus(self) -> usize {
        if self == Self::GatedGroup { JOBS[0].size } else { 2 }
    }

    /// The sets of nodes from one of which it must have all its GPUs.
    fn domains(self) -> Vec<Vec<&'static str>> {
        match self {
            Self::Pinned | Self::BindCall => vec![vec![NODES[0]]],
            Self::Gated => NODES.map(|node| vec![node]).into(),
            Self::GatedGroup => NODES
                .map(|node| NODES.into_iter().filter(|other| rack_of(other) == rack_of(node)).collect())
                .into(),
        }
    }
}

fn pod(name: &str, want: &str) -> Pod {
    Pod {
        key: PodKey::new("ns", name),
        entries: vec![Entry { name: "a".into(), source: Source::Template(want.into()) }],
        scheduling: Some(Arc::default()),
        ..Pod::default()
    }
}

impl World<'_> {
    fn submit(&mut self, pod: Pod) -> PodKey {
        let key = pod.key.clone();
        self.server.put_pod(Pod { uid: self.server.new_uid(), ..pod });
        key
    }

    /// Without a node, it is the second allocator's.
    fn small_pod(&self, node: Option<&str>) -> Pod {
        let name = format!("{}-{}", if node.is_some() { "small" } else { "foreign" }, self.server.log.len());
        Pod { node: node.map(NodeName::from), ..pod(&name, "gpu") }
    }

    /// Gives every GPU to a small pod, and has the second allocator wait for one.
    fn fill(&mut self, highest_priority: i32) -> Result<(), String> {
        self.is_scripted = true;
        let (key, value) = OptIn::Place.label();
        self.server.set_labels([(key.into(), value.into())].into_iter().collect());
        self.server.set_allowance(self.rng.u32(..4));
        for node in NODES.into_iter().flat_map(|node| GPUS.map(|_| node)) {
            let mut pod = Pod { priority: self.rng.i32(0..=highest_priority), ..self.small_pod(Some(node)) };
            if self.rng.bool() {
                protect(&mut pod);
            }
            self.submit(pod);
        }
        self.calm(0)?;
        self.calm(1)?;
        self.submit(self.small_pod(None));
        Ok(())
    }

    fn submit_large(&mut self, route: Route, priority: i32) -> Vec<PodKey> {
        let gate = Unbound { scheduler: BLIND.into(), has_our_gate: true, ..Unbound::default() };
        let gated = |pod: Pod| Pod { unbound: Some(gate.clone().into()), ..pod };
        let large = pod("large", "two-gpus");
        let job = &JOBS[0];
        let pods = match route {
            Route::Pinned => vec![Pod { node: Some(NODES[0].into()), ..large }],
            Route::Gated => vec![gated(large)],
            Route::GatedGroup => (0..job.size)
                .map(|i| gated(job.member(PodKey::new("ns", format!("{}-{i}", job.name)))))
                .collect(),
            Route::BindCall => vec![large],
        };
        pods.into_iter().map(|pod| self.submit(Pod { priority, ..pod })).collect()
    }

    fn are_served(&self, pods: &[PodKey]) -> bool {
        pods.iter().all(|key| is_served(&self.server, &self.server.pods[key]))
    }

    fn small_pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
        let is_small = |pod: &&Pod| pod.key.name.starts_with("small") || is_foreign(pod);
        self.server
            .pods
            .values()
            .filter(is_small)
            .filter(move |pod| pod.node.as_deref() == Some(node) && !pod.is_done())
    }

    /// If the budget leaves enough victims, just so many go and the urgent pods get their GPUs. Otherwise nobody goes.
    pub fn preempt_once(mut self) -> Result<(), String> {
        let route = ROUTES[self.seed as usize % ROUTES.len()];
        self.fill(URGENT - 1)?;
        let named: Vec<_> = self.small_pods_on(NODES[0]).take(route.gpus()).cloned().map(Arc::new).collect();
        let has_enough = |nodes: &Vec<&str>| {
            let on_them = nodes.iter().flat_map(|node| self.small_pods_on(node));
            let allowed =
                on_them.filter(|pod| route != Route::BindCall || named.iter().any(|own| own.uid == pod.uid));
            let (protected, others): (Vec<_>, Vec<_>) = allowed.partition(|pod| is_protected(pod));
            others.len() + protected.len().min(self.server.allowance as usize) >= route.gpus()
        };
        let expected = if route.domains().iter().any(has_enough) { route.gpus() } else { 0 };
        let urgent = self.submit_large(route, URGENT);
        for round in 0..if expected == 0 { ROUNDS / 4 } else { ROUNDS } {
            if route == Route::BindCall && self.replicas[0].open_calls.is_empty() {
                let pod = self.server.pods[&urgent[0]].clone().into();
                let ledger = &self.replicas[0].state.ledger;
                let victims =
                    named.iter().filter_map(|pod| ledger.any_pod(&pod.key)).filter(|pod| !pod.is_done());
                let pods = vec![Binding { pod, node: NODES[0].into() }];
                self.name_victims(VictimCall { pods, victims: victims.cloned().collect(), evict: true });
            }
            if round < ROUNDS / 2 {
                self.storm(60)?;
                self.restart_now_and_then();
            } else {
                self.calm(2)?;
            }
            (0..4).for_each(|_| self.allocate_as_rival());
            if self.are_served(&urgent) {
                break;
            }
        }
        let evicted = &self.disruptions.evicted;
        if evicted.len() > expected {
            return Err(format!("{route:?}: a second set has gone: {evicted:?}, where {expected} would do"));
        }
        if expected > 0 && !self.are_served(&urgent) {
            return Err(format!("{route:?}: not served after the eviction of {evicted:?}"));
        }
        Ok(())
    }

    /// Only once an eviction has begun, since a restart before that proves little.
    fn restart_now_and_then(&mut self) {
        match self.rng.u8(..12) {
            _ if self.disruptions.evicted.is_empty() => {}
            0 | 1 => self.crash(),
            2 => self.change_leader(),
            _ => {}
        }
    }

    /// Priorities, the budget and taints all bear on who may go.
    pub fn preempt_on_broken_hardware(mut self) -> Result<(), String> {
        self.fill(URGENT)?;
        self.server.set_hardware(&NODES[0].into(), Hardware::OneGpuTainted);
        let priority = if self.rng.bool() { 0 } else { URGENT + 1 };
        let mut large = Pod { node: Some(NODES[0].into()), priority, ..pod("large", "two-gpus") };
        large.entries.extend(
            self.rng.bool().then(|| Entry { name: "b".into(), source: Source::Template("gpu".into()) }),
        );
        self.submit(large);
        self.calm(1)
    }

    /// Small pods of the same priority end one at a time, and more always wait.
    pub fn outlast_small_pods(mut self) -> Result<(), String> {
        let route = ROUTES[self.seed as usize % 3];
        self.fill(0)?;
        let large = self.submit_large(route, 0);
        for round in 0..ROUNDS {
            let node = NODES[round % NODES.len()];
            for node in NODES {
                if self.small_pods_on(node).all(|pod| is_served(&self.server, pod)) {
                    self.submit(self.small_pod(Some(node)));
                }
            }
            if self.unbound(true).is_empty() {
                self.submit(self.small_pod(None));
            }
            let stored = self.server.claims.values().filter_map(|claim| claim.allocation.as_ref());
            let is_full = stored.map(|allocation| allocation.results().len()).sum::<usize>()
                == NODES.len() * GPUS.len();
            let running = self.small_pods_on(node).filter(|pod| is_served(&self.server, pod));
            if let Some(oldest) = running.min_by_key(|pod| pod.version).filter(|_| is_full).cloned() {
                self.server.put_pod(Pod { phase: Phase::Finished, ..oldest });
            }
            self.storm(40)?;
            self.calm(2)?;
            if self.are_served(&large) {
                return Ok(());
            }
        }
        let ended = self.server.pods.values().filter(|pod| pod.is_done()).count();
        match ended >= ROUNDS / 2 {
            true => Err(format!("{route:?}: the large pod starves, while {ended} small ones have run")),
            false => Err(format!("{route:?}: the stream has stopped after {ended} pods")),
        }
    }
}
