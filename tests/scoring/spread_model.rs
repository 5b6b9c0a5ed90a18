//! Small clusters and pods with topology spreads, and what kube-scheduler says of them, in plain arithmetic.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::world::{World, node, on, pod, with};

const APPS: [&str; 2] = ["web", "db"];

#[derive(Clone, Debug)]
pub struct Machine {
    labels: BTreeMap<&'static str, String>,
    is_tainted: bool,
    cpus: u32,
}

#[derive(Clone, Debug)]
struct Constraint {
    key: &'static str,
    /// None is the empty selector.
    app: Option<&'static str>,
    max_skew: usize,
    min_domains: usize,
    honors_affinity: bool,
    honors_taints: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Worker {
    app: &'static str,
    cpus: u32,
    constraints: Vec<Constraint>,
    wants_ssd: bool,
    tolerates: bool,
    /// It must be in one zone with a pod of this app.
    near: Option<&'static str>,
    /// It must not be on one host with a pod of this app.
    avoids: Option<&'static str>,
    /// Its group must be in one rack, and so it is narrowed to that of its node.
    pub in_one_rack: bool,
    is_terminating: bool,
}

/// A pod on the machine at a position.
pub type Seated<'a> = (&'a Worker, usize);

#[derive(Debug)]
pub struct Cluster {
    pub machines: Vec<Machine>,
    residents: Vec<(Worker, usize)>,
}

fn app(rng: &mut Rng) -> &'static str {
    APPS[usize::from(rng.u8(..4) == 0)]
}

impl Worker {
    /// Up to `most` pods of up to three kinds, some of which share their constraints.
    pub fn random_group(rng: &mut Rng, most: usize) -> Vec<Self> {
        let in_one_rack = rng.u8(..4) == 0;
        let mut kinds = vec![Self { in_one_rack, ..Self::random(rng) }];
        for _ in 0..rng.usize(..3) {
            let other = if rng.bool() { kinds[0].clone() } else { Self::random(rng) };
            kinds.push(Self { cpus: rng.u32(1..=2), in_one_rack, ..other });
        }
        (0..rng.usize(1..=most)).map(|_| kinds[rng.usize(..kinds.len())].clone()).collect()
    }

    fn random(rng: &mut Rng) -> Self {
        let keys = [&["zone"][..], &["host"], &["zone", "host"], &["zone", "rack"], &[]][rng.usize(..5)];
        let constraint = |key: &&'static str| Constraint {
            key,
            app: (rng.u8(..12) > 0).then(|| app(rng)),
            max_skew: [1, 1, 1, 2][rng.usize(..4)],
            min_domains: [1, 1, 1, 1, 2, 3][rng.usize(..6)],
            honors_affinity: rng.u8(..4) > 0,
            honors_taints: rng.bool(),
        };
        Self {
            constraints: keys.iter().map(constraint).collect(),
            app: app(rng),
            cpus: rng.u32(1..=2),
            wants_ssd: rng.u8(..6) == 0,
            tolerates: rng.bool(),
            near: (rng.u8(..6) == 0).then(|| app(rng)),
            avoids: (rng.u8(..10) == 0).then(|| app(rng)),
            ..Self::default()
        }
    }

    pub fn pod(&self, name: &str) -> Value {
        let policy = |honors: bool| if honors { "Honor" } else { "Ignore" };
        let selector = |app: Option<&str>| app.map_or(json!({}), |app| json!({"matchLabels": {"app": app}}));
        let constraint = |it: &Constraint| {
            json!({"topologyKey": it.key, "labelSelector": selector(it.app), "whenUnsatisfiable": "DoNotSchedule",
                   "maxSkew": it.max_skew, "minDomains": it.min_domains,
                   "nodeAffinityPolicy": policy(it.honors_affinity), "nodeTaintsPolicy": policy(it.honors_taints)})
        };
        let required = |key: &str, app: Option<&str>| {
            let term = app.map(|app| json!({"topologyKey": key, "labelSelector": selector(Some(app))}));
            json!({"requiredDuringSchedulingIgnoredDuringExecution": Vec::from_iter(term)})
        };
        let spec = json!({
            "containers": [{"name": "main", "resources": {"requests": {"cpu": self.cpus}}}],
            "topologySpreadConstraints": Vec::from_iter(self.constraints.iter().map(constraint)),
            "nodeSelector": self.wants_ssd.then(|| json!({"ssd": "yes"})),
            "tolerations": self.tolerates.then(|| json!([{"operator": "Exists"}])),
            "affinity": {"podAffinity": required("zone", self.near), "podAntiAffinity": required("host", self.avoids)},
        });
        let metadata = json!({
            "labels": {"app": self.app, "batch.kubernetes.io/job-completion-index": name.len().to_string()},
            "annotations": self.in_one_rack.then(|| json!({"claimant/required-topology": "rack"})),
            "deletionTimestamp": self.is_terminating.then_some("2030-01-01T00:00:00Z"),
        });
        with(pod(name, spec), json!({"metadata": metadata}))
    }
}

impl Cluster {
    pub fn random(rng: &mut Rng) -> Self {
        let machine = |at: usize| {
            let mut labels = BTreeMap::from([("host", format!("n{at}")), ("rack", rng.u8(..2).to_string())]);
            labels.extend((rng.u8(..12) > 0).then(|| ("zone", rng.u8(..3).to_string())));
            labels.extend((rng.u8(..4) > 0).then(|| ("ssd", "yes".to_owned())));
            Machine { labels, is_tainted: rng.u8(..8) == 0, cpus: [2, 4, 4, 6][rng.usize(..4)] }
        };
        let machines: Vec<_> = (0..4).map(machine).collect();
        let mut residents = Vec::new();
        for _ in 0..rng.usize(..4) {
            let worker = Worker { app: app(rng), is_terminating: rng.u8(..4) == 0, ..Worker::default() };
            residents.push((worker, rng.usize(..machines.len())));
        }
        Self { machines, residents }
    }

    pub fn world(&self) -> World {
        let mut world = World::new("");
        for (at, Machine { labels, is_tainted, cpus }) in self.machines.iter().enumerate() {
            let taints = is_tainted.then(|| json!([{"key": "repair", "effect": "NoSchedule"}]));
            let own = json!({"metadata": {"labels": labels}, "spec": {"taints": taints}, "status": {"allocatable": {"cpu": cpus}}});
            world.add(with(node(&format!("n{at}")), own));
        }
        for (i, (worker, at)) in self.residents.iter().enumerate() {
            world.add(with(
                worker.pod(&format!("resident-{i}")),
                json!({"spec": on(&format!("n{at}"), json!({}))}),
            ));
        }
        world
    }

    pub fn label(&self, at: usize, key: &str) -> Option<&String> {
        self.machines[at].labels.get(key)
    }

    /// Whether kube-scheduler lets the pod onto its machine: once with that machine's nominees, and once without.
    pub fn admits(&self, seated: Seated, bound: &[Seated], nominated: &[Seated]) -> bool {
        let residents = self.residents.iter().map(|(worker, at)| (worker, *at));
        let bound: Vec<_> = residents.chain(bound.iter().copied()).collect();
        let nominees: Vec<_> = nominated.iter().copied().filter(|(_, at)| *at == seated.1).collect();
        self.passes(seated, &bound, &nominees) && self.passes(seated, &bound, &[])
    }

    fn passes(&self, (worker, at): Seated, bound: &[Seated], nominees: &[Seated]) -> bool {
        let all = || bound.iter().chain(nominees);
        let here = || all().filter(|(_, on)| *on == at).map(|(other, _)| other);
        let is_near = |app| {
            let zones: Vec<_> =
                all().filter(|it| it.0.app == app).filter_map(|it| self.label(it.1, "zone")).collect();
            self.label(at, "zone")
                .is_some_and(|own| zones.contains(&own) || (zones.is_empty() && worker.app == app))
        };
        self.suits(worker, at)
            && self.is_tolerated(worker, at)
            && here().map(|other| other.cpus).sum::<u32>() + worker.cpus <= self.machines[at].cpus
            && here().all(|other| worker.avoids != Some(other.app) && other.avoids != Some(worker.app))
            && worker.near.is_none_or(is_near)
            && worker.constraints.iter().all(|it| self.keeps(it, (worker, at), bound, nominees))
    }

    fn suits(&self, worker: &Worker, at: usize) -> bool {
        !worker.wants_ssd || self.label(at, "ssd").is_some()
    }

    fn is_tolerated(&self, worker: &Worker, at: usize) -> bool {
        worker.tolerates || !self.machines[at].is_tainted
    }

    fn keeps(
        &self,
        constraint: &Constraint,
        (worker, at): Seated,
        bound: &[Seated],
        nominees: &[Seated],
    ) -> bool {
        let selects = |other: &Worker| constraint.app.is_none_or(|app| app == other.app);
        let mut counts = BTreeMap::<_, usize>::new();
        for machine in 0..self.machines.len() {
            let is_in_rack = !worker.in_one_rack || self.label(machine, "rack") == self.label(at, "rack");
            if worker.constraints.iter().all(|other| self.label(machine, other.key).is_some())
                && (!constraint.honors_affinity || (self.suits(worker, machine) && is_in_rack))
                && (!constraint.honors_taints || self.is_tolerated(worker, machine))
            {
                let counted = bound
                    .iter()
                    .filter(|it| constraint.app.is_some() && !it.0.is_terminating)
                    .chain(nominees);
                *counts.entry(self.label(machine, constraint.key)).or_default() +=
                    counted.filter(|(other, on)| *on == machine && selects(other)).count();
            }
        }
        let least = counts.values().min().filter(|_| counts.len() >= constraint.min_domains).unwrap_or(&0);
        let own = self.label(at, constraint.key);
        own.is_some()
            && counts.get(&own).unwrap_or(&0) + usize::from(selects(worker)) <= least + constraint.max_skew
    }
}
