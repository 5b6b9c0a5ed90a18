//! A cluster and a group in a few numbers, for which plain arithmetic says whether a placement is valid.

use std::collections::{BTreeMap, BTreeSet};

use claimant::{
    model::GroupTopology,
    scheduler::{Placed, Query, Unschedulable, schedule},
};
use serde_json::{Value, json};

use crate::world::{World, class, node, pod, slice, template, with};

pub const LINKS: &str = "link.example.com";

#[derive(Clone, Debug, Default)]
pub struct Machine {
    pub block: usize,
    pub rack: usize,
    pub gpus: u32,
    /// How many of those are large. They come first, so that a pod that takes any would take them.
    pub large: u32,
    pub cpus: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Worker {
    pub gpus: u32,
    pub wants_large: bool,
    pub cpus: u32,
    /// It avoids every other such pod by this node label.
    pub avoids: Option<&'static str>,
    /// It has a link of its own from its rack's pool.
    pub own_link: bool,
    /// It shares one link with every other such pod.
    pub shared_link: bool,
    /// Its rank follows from its position among the workers of its role.
    pub role: Option<Role>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Role {
    pub name: &'static str,
    /// Each run of so many ranks shares a value of this label.
    pub segments: Option<(usize, &'static str)>,
}

#[derive(Clone, Debug, Default)]
pub struct Case {
    pub machines: Vec<Machine>,
    /// By rack.
    pub links: Vec<u32>,
    pub workers: Vec<Worker>,
    pub topology: GroupTopology,
}

pub fn link_pool(rack: usize, count: u32) -> Value {
    let term =
        json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": [format!("r{rack}")]}]});
    let pool = slice(&format!("links-r{rack}"), vec![json!({}); count as usize]);
    with(
        pool,
        json!({"spec": {"driver": LINKS, "nodeName": null, "nodeSelector": {"nodeSelectorTerms": [term]}}}),
    )
}

impl Case {
    pub fn world(&self) -> World {
        let mut world = World::new("");
        let link = json!({"requests": [{"name": "link", "exactly": {"deviceClassName": "link"}}]});
        world.add(class("link", &format!("device.driver == '{LINKS}'"))).add(template("link", link.clone()));
        world.add(json!({"kind": "ResourceClaim", "metadata": {"name": "shared", "namespace": "default"}, "spec": {"devices": link}}));
        let large = json!([{"cel": {"expression": "device.attributes['gpu.example.com'].large"}}]);
        for count in 1..=8 {
            for (name, selectors) in [("gpus", json!([])), ("large", large.clone())] {
                let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count, "selectors": selectors}});
                world.add(template(&format!("{name}-{count}"), json!({"requests": [request]})));
            }
        }
        for (i, machine) in self.machines.iter().enumerate() {
            let name = format!("n{i:02}");
            let labels =
                json!({"rack": format!("r{}", machine.rack), "block": format!("b{}", machine.block)});
            world.add(with(
                node(&name),
                json!({"metadata": {"labels": labels}, "status": {"allocatable": {"cpu": machine.cpus}}}),
            ));
            world.add(slice(
                &name,
                (0..machine.gpus).map(|gpu| json!({"attributes": {"large": {"bool": gpu < machine.large}}})),
            ));
        }
        for (rack, count) in self.links.iter().enumerate() {
            world.add(link_pool(rack, *count));
        }
        world
    }

    pub fn pods(&self) -> Vec<Value> {
        let pod = |(i, worker): (usize, &Worker)| {
            let pod = worker.pod(&format!("p{i}"));
            let Some(Role { name, segments }) = worker.role else { return pod };
            let labels = json!({
                "claimant/group": "job",
                "training.kubeflow.org/replica-type": name,
                "training.kubeflow.org/replica-index": self.rank(i).to_string(),
            });
            let annotations = match segments {
                Some((size, label)) => {
                    json!({"claimant/segment-size": size.to_string(), "claimant/segment-topology": label})
                }
                None => json!({}),
            };
            let annotations =
                with(annotations, json!({"claimant/group-size": self.workers.len().to_string()}));
            with(pod, json!({"metadata": {"labels": labels, "annotations": annotations}}))
        };
        self.workers.iter().enumerate().map(pod).collect()
    }

    fn rank(&self, worker: usize) -> usize {
        self.workers[..worker].iter().filter(|other| other.role == self.workers[worker].role).count()
    }

    fn keeps_segments(&self, placement: &[usize]) -> bool {
        let mut domains = BTreeMap::new();
        self.workers.iter().zip(placement).enumerate().all(|(i, (worker, on))| {
            let Some(Role { name, segments: Some((size, label)) }) = worker.role else { return true };
            let value = self.value(*on, label);
            *domains.entry((name, self.rank(i) / size)).or_insert(value) == value
        })
    }

    pub fn solve(&self) -> Result<Placed, Unschedulable> {
        place(&mut self.world(), &self.pods(), Some(&self.topology))
    }

    fn value(&self, machine: usize, label: &str) -> usize {
        match label {
            "block" => self.machines[machine].block,
            "rack" => self.machines[machine].rack,
            _ => machine,
        }
    }

    /// How many domains of each preferred level the placement has, if it is valid.
    pub fn judge(&self, placement: &[usize]) -> Option<Vec<usize>> {
        let placed = || self.workers.iter().zip(placement.iter().copied());
        let holds = |(at, machine): (usize, &Machine)| {
            let sum = |of: fn(&Worker) -> u32| {
                placed().filter(|(_, on)| *on == at).map(|(worker, _)| of(worker)).sum::<u32>()
            };
            sum(|w| w.gpus) <= machine.gpus
                && sum(|w| w.gpus * u32::from(w.wants_large)) <= machine.large
                && sum(|w| w.cpus) <= machine.cpus
        };
        if !self.machines.iter().enumerate().all(holds) {
            return None;
        }
        let racks_of = |has: fn(&Worker) -> bool| -> Vec<_> {
            placed().filter(|(worker, _)| has(worker)).map(|(_, on)| self.value(on, "rack")).collect()
        };
        let shared = BTreeSet::from_iter(racks_of(|worker| worker.shared_link));
        let links: Vec<_> =
            racks_of(|worker| worker.own_link).into_iter().chain(shared.iter().copied()).collect();
        let has_links = links
            .iter()
            .all(|rack| links.iter().filter(|other| *other == rack).count() as u32 <= self.links[*rack]);
        let mut avoided = BTreeSet::new();
        let are_apart = placed().all(|(worker, on)| {
            worker.avoids.is_none_or(|label| avoided.insert((label, self.value(on, label))))
        });
        let domains =
            |label: &str| placement.iter().map(|on| self.value(*on, label)).collect::<BTreeSet<_>>().len();
        let is_together = self.topology.required.iter().all(|label| domains(label) == 1);
        (shared.len() <= 1 && has_links && are_apart && is_together && self.keeps_segments(placement))
            .then(|| self.topology.preferred.iter().map(|label| domains(label)).collect())
    }

    /// The best that any placement achieves.
    pub fn brute_force(&self) -> Option<Vec<usize>> {
        let base = self.machines.len();
        let digits = self.workers.len() as u32;
        let placement =
            |number: usize| (0..digits).map(|digit| number / base.pow(digit) % base).collect::<Vec<_>>();
        (0..base.pow(digits)).filter_map(|number| self.judge(&placement(number))).min()
    }

    /// Also checks that every pod has its devices, and that none is given twice.
    pub fn judge_answer(&self, placed: &Placed) -> Option<Vec<usize>> {
        let mut given = BTreeSet::new();
        for (worker, assignment) in self.workers.iter().zip(&placed.pods) {
            let results = || assignment.grants.iter().flat_map(|grant| grant.allocation.results());
            assert_eq!(
                results().count() as u32,
                worker.gpus + u32::from(worker.own_link) + u32::from(worker.shared_link)
            );
            let rack = self.machines[machine_of(&assignment.node)].rack;
            assert!(results().all(|result| *result.pool == *assignment.node || result.pool == format!("links-r{rack}")));
            for grant in assignment.grants.iter().filter(|grant| grant.fresh) {
                assert!(grant.allocation.results().iter().all(|result| given.insert(result.device_id())));
            }
        }
        self.judge(&placed.pods.iter().map(|pod| machine_of(&pod.node)).collect::<Vec<_>>())
    }
}

pub fn machine_of(node: &str) -> usize {
    node[1..].parse().unwrap()
}

impl Worker {
    pub fn pod(&self, name: &str) -> Value {
        let gpus = format!("{}-{}", if self.wants_large { "large" } else { "gpus" }, self.gpus);
        let claims = [
            (self.gpus > 0, json!({"name": "gpu", "resourceClaimTemplateName": gpus})),
            (self.own_link, json!({"name": "link", "resourceClaimTemplateName": "link"})),
            (self.shared_link, json!({"name": "shared", "resourceClaimName": "shared"})),
        ];
        let claims: Vec<_> = claims.into_iter().filter(|(has, _)| *has).map(|(_, claim)| claim).collect();
        let term = |label| json!({"topologyKey": label, "labelSelector": {"matchLabels": {"avoids": label}}});
        let spec = json!({
            "resourceClaims": claims,
            "containers": [{"name": "main", "resources": {"requests": {"cpu": self.cpus}}}],
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": Vec::from_iter(self.avoids.map(term))}},
        });
        with(pod(name, spec), json!({"metadata": {"labels": {"avoids": self.avoids.unwrap_or("none")}}}))
    }
}

pub fn place(
    world: &mut World,
    pods: &[Value],
    topology: Option<&GroupTopology>,
) -> Result<Placed, Unschedulable> {
    let pods: Vec<_> = pods.iter().map(|pod| world.needs(pod)).collect();
    let query = Query { topology, ..Query::default() };
    schedule(&pods, &world.snapshot, query)
}
