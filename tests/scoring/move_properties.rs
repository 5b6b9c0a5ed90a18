//! The choice of moves against a search of every set and every landing, on small random clusters.

use claimant::{
    claims::Needs,
    scheduler::{
        Query,
        victims::{Method, MoveRules, Moves, NoMoves, Rules, choose_moves},
    },
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    victims::{in_group, reserved, result, rules, running, time},
    world::{MOST_ALLOCATED, World, claiming, gpus, node, pod, template, with},
};

const GPUS: usize = 6;
const PRIORITY: i32 = 1;
const NOW: i64 = 10_000;

#[derive(Debug)]
struct Resident {
    node: usize,
    gpus: usize,
    created: i64,
    may_move: bool,
    /// Its node selector keeps it in its rack.
    keeps_rack: bool,
}

/// Nodes with even numbers are one rack, and the others another.
#[derive(Debug)]
struct Case {
    nodes: usize,
    residents: Vec<Resident>,
    members: usize,
    gpus: usize,
    needs_one_rack: bool,
}

impl Case {
    fn random(rng: &mut Rng) -> Self {
        let nodes = rng.usize(2..=5);
        let mut residents = Vec::new();
        for node in 0..nodes {
            let mut left = rng.usize(1..GPUS);
            while left > 0 && residents.len() < 3 * (node + 1) {
                let gpus = rng.usize(1..=left.min(4));
                left -= gpus;
                let created = rng.i64(1..NOW);
                residents.push(Resident {
                    node,
                    gpus,
                    created,
                    may_move: rng.u8(..5) > 0,
                    keeps_rack: rng.u8(..5) == 0,
                });
            }
        }
        Self {
            nodes,
            residents,
            members: rng.usize(1..=3),
            gpus: rng.usize(2..=GPUS),
            needs_one_rack: rng.u8(..3) == 0,
        }
    }

    fn world(&self, rng: &mut Rng) -> World {
        let mut world = World::new(if rng.bool() { MOST_ALLOCATED } else { "" });
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": self.gpus}});
        world.add(template("wanted", json!({"requests": [request]})));
        let rack = |node: usize| json!({"rack": (node % 2).to_string()});
        let mut used = vec![0; self.nodes];
        for (position, resident) in self.residents.iter().enumerate() {
            let name = &position.to_string();
            let on = &format!("n{}", resident.node);
            let results = (0..resident.gpus).map(|gpu| result(on, used[resident.node] + gpu));
            let mut claim = reserved(name, Value::from_iter(results), &[name]);
            claim["spec"]["devices"]["requests"][0]["exactly"]["count"] = resident.gpus.into();
            used[resident.node] += resident.gpus;
            // Each of three things alone keeps a pod in place.
            let obstacle = if resident.may_move { 3 } else { rng.u8(..3) };
            let owner = json!({"kind": "ReplicaSet", "name": name, "uid": name, "controller": obstacle != 0});
            let rest = json!({
                "metadata": {"annotations": {"claimant/movable": (obstacle != 1).to_string()}, "ownerReferences": [owner]},
                "spec": {"nodeSelector": if resident.keeps_rack { rack(resident.node) } else { json!({}) }}});
            let priority = if obstacle == 2 { PRIORITY + 1 } else { rng.i32(0..=PRIORITY) };
            world.add(claim).add(with(running(name, on, priority, resident.created, &[name]), rest));
        }
        for index in 0..self.nodes {
            let name = &format!("n{index}");
            world.add(with(node(name), json!({"metadata": {"labels": rack(index)}}))).add(gpus(name, GPUS));
        }
        world
    }

    fn waiting(&self, world: &mut World) -> Vec<Needs> {
        let member = |index| {
            let pod = pod(&format!("m{index}"), claiming("wanted", json!({"priority": PRIORITY})));
            let topology = json!({"metadata": {"annotations": {"claimant/required-topology": "rack"}}});
            let pod = if self.needs_one_rack { with(pod, topology) } else { pod };
            if self.members > 1 { in_group(pod, "g", self.members) } else { pod }
        };
        (0..self.members).map(|index| world.needs(&member(index))).collect()
    }

    fn free(&self) -> Vec<usize> {
        let used = |node| self.residents.iter().filter(|it| it.node == node).map(|it| it.gpus).sum::<usize>();
        (0..self.nodes).map(|node| GPUS - used(node)).collect()
    }

    /// Whether the rest can land on what is `free` now, so that the members fit on that and on what is `freed`.
    fn lands(&self, rest: &[&Resident], free: &mut [usize], freed: &[usize]) -> bool {
        let Some((mover, rest)) = rest.split_first() else {
            let room = |rack| {
                (rack..self.nodes).step_by(2).map(|it| (free[it] + freed[it]) / self.gpus).sum::<usize>()
            };
            return if self.needs_one_rack { room(0).max(room(1)) } else { room(0) + room(1) }
                >= self.members;
        };
        (0..self.nodes).filter(|node| !mover.keeps_rack || node % 2 == mover.node % 2).any(|node| {
            let Some(left) = free[node].checked_sub(mover.gpus) else { return false };
            let before = std::mem::replace(&mut free[node], left);
            let lands = self.lands(rest, free, freed);
            free[node] = before;
            lands
        })
    }

    fn cost(movers: &[&Resident]) -> (usize, i64) {
        (movers.len(), movers.iter().map(|it| (NOW - it.created + 1) * it.gpus as i64).sum())
    }

    fn freed_by(&self, movers: &[&Resident]) -> Vec<usize> {
        (0..self.nodes)
            .map(|node| movers.iter().filter(|it| it.node == node).map(|it| it.gpus).sum())
            .collect()
    }

    /// The fewest pods, and then the least work lost.
    fn cheapest(&self) -> Option<(usize, i64)> {
        let movable: Vec<_> = self.residents.iter().filter(|it| it.may_move).collect();
        let set = |bits: u32| {
            Vec::from_iter((0..movable.len()).filter(|at| bits >> at & 1 == 1).map(|at| movable[at]))
        };
        let mut sets: Vec<_> = (0..1 << movable.len()).map(set).collect();
        sets.sort_by_key(|set| Self::cost(set));
        let is_enough = self.free().iter().sum::<usize>() >= self.members * self.gpus;
        let helps = |set: &&Vec<_>| is_enough && self.lands(set, &mut self.free(), &self.freed_by(set));
        sets.iter().find(helps).map(|set| Self::cost(set))
    }

    /// The cost of the moves, after a check that no device is given twice and that each mover's were free.
    fn checked_cost(&self, moves: &Moves) -> (usize, i64) {
        let movers: Vec<_> =
            moves.all().map(|one| &self.residents[one.pod.key.name.parse::<usize>().unwrap()]).collect();
        let mut given = Vec::new();
        for (position, place) in moves.all().map(|one| &one.to).chain(&moves.placed.pods).enumerate() {
            let node: usize = place.node[1..].parse().unwrap();
            for result in place.grants.iter().flat_map(|grant| grant.allocation.results()) {
                let gpu: usize = result.device["gpu-".len()..].parse().unwrap();
                assert!(!given.contains(&(node, gpu)), "{self:?}");
                given.push((node, gpu));
                assert!(position >= movers.len() || gpu >= GPUS - self.free()[node], "{self:?}");
            }
            assert!(
                movers
                    .get(position)
                    .is_none_or(|it| it.may_move && (!it.keeps_rack || it.node % 2 == node % 2))
            );
        }
        assert_eq!(given.len(), self.members * self.gpus + self.freed_by(&movers).iter().sum::<usize>());
        Self::cost(&movers)
    }
}

#[test]
fn the_moves_are_the_fewest_and_lose_the_least() {
    let seeds = std::env::var("MOVE_SEEDS").map_or(500, |count| count.parse().unwrap());
    let mut helped = 0;
    for seed in 0..seeds {
        let rng = &mut Rng::with_seed(seed);
        let case = Case::random(rng);
        let mut world = case.world(rng);
        world.snapshot.now = time(NOW);
        let pods = case.waiting(&mut world);
        let rules = Rules { method: Method::Move(MoveRules::new(false)), ..rules() };
        let found = match choose_moves(&pods, &world.scenario(), Query::default(), &rules) {
            Ok(moves) => Some(case.checked_cost(&moves)),
            Err(NoMoves::NotNeeded) => Some((0, 0)),
            Err(NoMoves::NoneHelp) => None,
            Err(NoMoves::Undecided) => panic!("seed {seed} is undecided: {case:?}"),
        };
        assert_eq!(found, case.cheapest(), "seed {seed}: {case:?}");
        helped += u64::from(found.is_some_and(|(pods, _)| pods > 0));
    }
    assert!(helped > seeds / 8, "only {helped} cases need moves");
}
