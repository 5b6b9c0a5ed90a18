//! One large pod or group against small pods that have every GPU. The faults go on, but there is only one right outcome.

use std::sync::Arc;

use claimant::{
    ledger::AssumedPod,
    model::{Entry, NodeName, OptIn, Phase, Pod, PodKey, Reason, Source, Unbound},
    reconcile::VictimCall,
};

use crate::{
    blind::BLIND,
    disruptions::{A_YEAR, is_protected, protect},
    hardware::{GPUS, Hardware, NODES, rack_of},
    held_back::JOBS,
    verdict::is_served,
    world::{World, is_foreign},
};

/// How the large pod comes to its node. A pinned pod and a bind call have the first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    Pinned,
    Gated,
    GatedGroup,
    BindCall,
}

pub const ROUTES: [Route; 4] = [Route::Pinned, Route::Gated, Route::GatedGroup, Route::BindCall];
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

pub fn pod(name: &str, want: &str) -> Pod {
    Pod {
        key: PodKey::new("ns", name),
        entries: vec![Entry { name: "a".into(), source: Source::Template(want.into()) }],
        scheduling: Some(Arc::default()),
        ..Pod::default()
    }
}

impl World<'_> {
    /// From here on the trial says what users do, in a namespace where claimant places.
    pub fn script(&mut self) {
        self.is_scripted = true;
        let (key, value) = OptIn::Place.label();
        self.server.set_labels([(key.into(), value.into())].into_iter().collect());
    }

    pub fn submit(&mut self, pod: Pod) -> PodKey {
        let key = pod.key.clone();
        let uid = self.server.new_uid();
        self.server.put_pod(Pod { uid, ..pod });
        key
    }

    /// Without a node, it is the second allocator's.
    pub fn small_pod(&self, node: Option<&str>) -> Pod {
        let name = format!("{}-{}", if node.is_some() { "small" } else { "foreign" }, self.server.log.len());
        Pod { node: node.map(NodeName::from), ..pod(&name, "gpu") }
    }

    /// Gives every GPU to a small pod, and has the second allocator wait for one.
    fn fill(&mut self, highest_priority: i32) -> Result<(), String> {
        self.script();
        self.server.set_allowance(self.rng.u32(..4));
        for node in NODES.into_iter().flat_map(|node| GPUS.map(|_| node)) {
            let mut pod = Pod { priority: self.rng.i32(0..=highest_priority), ..self.small_pod(Some(node)) };
            self.prepare_for_eviction(&mut pod);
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

    pub fn submit_large(&mut self, route: Route, priority: i32) -> Vec<PodKey> {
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

    pub fn are_served(&self, pods: &[PodKey]) -> bool {
        pods.iter().all(|key| is_served(&self.server, &self.server.pods[key]))
    }

    pub fn small_pods_on<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Pod> {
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
                let pods = vec![AssumedPod { pod, node: NODES[0].into() }];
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

    /// Rounds of faults and then of calm, until `is_over`.
    fn go_on(&mut self, rounds: usize, is_over: impl Fn(&Self) -> bool) -> Result<(), String> {
        for round in 0..rounds {
            if is_over(self) {
                break;
            } else if round < rounds / 2 {
                self.storm(60)?;
                self.restart_now_and_then();
            } else {
                self.calm(3)?;
            }
        }
        Ok(())
    }

    /// Nobody is evicted and nothing is saved while a quota forbids a claim, and the pods are served once it does not.
    pub fn preempt_over_quota(mut self) -> Result<(), String> {
        let route = ROUTES[self.seed as usize % 3];
        self.fill(0)?;
        self.server.set_allowance(9);
        self.allocate_as_rival();
        self.server.quota = Some(self.server.claims_in_namespace() + usize::from(route == Route::GatedGroup));
        let urgent = self.submit_large(route, URGENT);
        let has_begun =
            |world: &Self| !world.disruptions.sent.is_empty() || world.placeholders().next().is_some();
        self.go_on(ROUNDS / 2, has_begun)?;
        // The faults may have left a budget that is in the way before the quota is.
        self.server.set_allowance(9);
        self.calm(60)?;
        if has_begun(&self) {
            return Err(format!("{route:?}: a plan was made for a pod that cannot start"));
        }
        let says_why =
            |key| self.server.pods[key].condition.as_ref().is_some_and(|it| it.message.contains("quota"));
        if !urgent.iter().all(says_why) {
            return Err(format!(
                "{route:?}: the quota is not named: {:?}",
                self.server.pods[&urgent[0]].condition
            ));
        }
        self.server.quota = None;
        for _ in 0..ROUNDS {
            self.calm(3)?;
        }
        let has_run = |key: &PodKey| self.server.pods[key].waits_with(Reason::NotBoundInTime);
        match self.are_served(&urgent) || urgent.iter().all(has_run) {
            true => Ok(()),
            false => Err(format!("{route:?}: not served without the quota")),
        }
    }

    /// The victims are one group, and the preemptor is deleted once the first has been evicted.
    pub fn lose_the_preemptor(mut self) -> Result<(), String> {
        self.script();
        let job = &JOBS[0];
        for index in 0..job.size {
            let mut member = job.member(PodKey::new("ns", format!("{}-{index}", job.name)));
            self.prepare_for_eviction(&mut member);
            self.submit(Pod { node: Some(NODES[0].into()), ..member });
        }
        self.calm(1)?;
        let urgent = self.submit_large(Route::Pinned, URGENT);
        for _ in 0..ROUNDS * 200 {
            if !self.disruptions.evicted.is_empty() {
                break;
            }
            self.storm(1)?;
        }
        self.server.delete_pod(&urgent[0]);
        if self.rng.bool() {
            self.crash();
        }
        self.go_on(ROUNDS / 2, |_| false)?;
        match self.disruptions.evicted.len() {
            count if count == job.size => self.settle_down(),
            count => Err(format!("{count} of the group's {} pods were evicted", job.size)),
        }
    }

    /// Every set has a pod that may take a year to stop. It alone goes, until it has.
    pub fn wait_for_a_slow_victim(mut self) -> Result<(), String> {
        self.fill(0)?;
        self.server.set_allowance(9);
        for (pod, priority) in self.small_pods_on(NODES[0]).cloned().zip([0, URGENT]).collect::<Vec<_>>() {
            self.server.put_pod(Pod { grace_seconds: A_YEAR, priority, ..pod });
        }
        let urgent = self.submit_large(Route::Pinned, URGENT);
        self.go_on(ROUNDS, |_| false)?;
        let told = self.server.pods[&urgent[0]].condition.clone();
        let is_slow = |key: &PodKey| self.server.pods.get(key).is_some_and(|pod| pod.grace_seconds == A_YEAR);
        if !self.disruptions.evicted.iter().all(is_slow)
            || !told.as_ref().is_some_and(|it| it.message.contains("until 197"))
        {
            return Err(format!(
                "{:?} were evicted, and the pod was told {told:?}",
                self.disruptions.evicted
            ));
        }
        for _ in 0..10 {
            self.clear_obstacles();
            self.calm(3)?;
        }
        match self.disruptions.evicted.len() {
            2 if self.are_served(&urgent) => Ok(()),
            _ => Err(format!("not served by two evictions: {:?}", self.disruptions.evicted)),
        }
    }

    /// A policy refuses the preemptor's allocation each time that it is tried.
    pub fn preempt_without_progress(mut self) -> Result<(), String> {
        let route = ROUTES[self.seed as usize % 3];
        self.fill(0)?;
        self.server.set_allowance(9);
        self.server.unwritable = self.submit_large(route, URGENT);
        for _ in 0..200 {
            self.calm(1)?;
            self.allocate_as_rival();
            if self.placeholders().next().is_none() && self.unbound(true).is_empty() {
                self.submit(self.small_pod(None));
            }
        }
        match (self.placeholders().next(), self.disruptions.evicted.len()) {
            (None, count) if count == route.gpus() => Ok(()),
            (kept, count) => Err(format!("{route:?}: {count} were evicted, and {kept:?} is kept")),
        }
    }

    /// A saver of low priority has all but one GPU, and the second allocator's urgent pod gets one of them.
    pub fn yield_savings(mut self) -> Result<(), String> {
        self.fill(0)?;
        self.unbound(true).iter().for_each(|pod| self.server.delete_pod(&pod.key));
        self.submit_large(Route::Pinned, 0);
        self.calm(0)?;
        self.calm(12)?;
        let ending = self.small_pods_on(NODES[0]).next().cloned().unwrap();
        self.server.put_pod(Pod { phase: Phase::Finished, ..ending });
        self.calm(1)?;
        if self.placeholders().all(|claim| claim.allocation.is_none()) {
            return Err("nothing is saved".into());
        }
        let urgent = self.submit(Pod { priority: URGENT, ..self.small_pod(None) });
        for _ in 0..ROUNDS {
            self.allocate_as_rival();
            self.calm(1)?;
        }
        match self.disruptions.evicted.len() {
            0 if self.are_served(&[urgent]) => Ok(()),
            count => Err(format!("the urgent pod is kept out, or {count} were evicted for it")),
        }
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
