//! The choice of victims against a search of every set, on small random clusters.

use std::{cmp::Reverse, collections::BTreeMap};

use claimant::{
    claims::{Needs, Verdict},
    model::{Kind, ObjectKey, Reason},
    scheduler::{
        Query, schedule,
        victims::{check_victims, choose_victims},
    },
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    victims::{allowing, budget, in_group, reserved, result, rules, running},
    world::{DRIVER, MOST_ALLOCATED, World, claiming, node, pod, sized, slice, template, with},
};

const PRIORITY: i32 = 3;
const MAX_PODS: usize = 8;

/// Pods, one bit each.
type Set = u32;

/// A cluster, and what the search of every set needs to know of it.
struct Case {
    world: World,
    /// The priority and creation time of `pod-0` and so on.
    pods: Vec<(i32, i64)>,
    /// Those with a long grace period.
    slow: Set,
    claims: Vec<(String, Set)>,
    group: Set,
    group_size: u32,
    budget: (Set, u32),
}

fn members(set: Set) -> impl Iterator<Item = usize> {
    (0..32).filter(move |pod| set >> pod & 1 == 1)
}

fn name(pod: usize) -> String {
    format!("pod-{pod}")
}

/// A slice, and the results of the claims that use it.
fn hardware(rng: &mut Rng, kind: u8, pool: &str) -> (Value, Vec<Value>) {
    let attributes = |rng: &mut Rng| json!({"attributes": {"side": {"int": rng.u8(0..2)}}});
    let mut claims = Vec::new();
    let slice = match kind {
        0 => {
            let count = rng.usize(2..=5);
            let used: Vec<_> =
                (0..count).filter(|_| rng.u8(0..8) > 0).map(|device| result(pool, device)).collect();
            claims.extend(used.chunk_by(|_, _| rng.u8(0..4) == 0).map(|results| json!(results)));
            slice(pool, Vec::from_iter((0..count).map(|_| attributes(rng))))
        }
        1 => {
            let count = rng.usize(1..=3);
            for device in 0..count {
                let mut left = 6;
                while left > 1 {
                    let amount = rng.u32(1..=left.min(4));
                    left -= amount;
                    let share = json!({"shareID": format!("s{left}"), "consumedCapacity": {"memory": amount.to_string()}});
                    claims.push(json!([with(result(pool, device), share)]));
                }
            }
            let card = json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": "6"}}});
            slice(pool, Vec::from_iter((0..count).map(|_| with(card.clone(), attributes(rng)))))
        }
        _ => {
            // Each of two cards has three parts, and can be cut in these ways.
            let cuts = [0..1, 1..2, 2..3, 0..2, 1..3, 0..3];
            let counters = |parts: std::ops::Range<usize>| {
                Value::from_iter(parts.map(|part| (format!("part-{part}"), json!({"value": "1"}))))
            };
            let mut devices = Vec::new();
            for card in 0..2 {
                for parts in cuts.clone() {
                    devices.push(json!({
                        "attributes": {"side": {"int": card}},
                        "capacity": {"memory": {"value": (2 * parts.len()).to_string()}},
                        "consumesCounters": [{"counterSet": format!("card-{card}"), "counters": counters(parts)}]}));
                }
                let used =
                    rng.choice([&[0, 1, 2][..], &[0, 1, 2], &[3, 2], &[0, 4], &[5], &[1], &[0, 2]]).unwrap();
                claims.extend(used.iter().map(|cut| json!([result(pool, card * cuts.len() + cut)])));
            }
            let sets = Value::from_iter(
                (0..2).map(|card| json!({"name": format!("card-{card}"), "counters": counters(0..3)})),
            );
            with(slice(pool, devices), json!({"spec": {"sharedCounters": sets}}))
        }
    };
    (slice, claims)
}

fn wish(rng: &mut Rng, kind: u8) -> Value {
    let request = |rng: &mut Rng, name: &str| {
        let mut exactly =
            json!({"deviceClassName": "gpu", "count": rng.u8(1..=if kind == 0 { 3 } else { 2 })});
        if kind > 0 {
            exactly["capacity"] = json!({"requests": {"memory": rng.u8(2..=6).to_string()}});
        }
        if rng.u8(0..5) == 0 {
            exactly["selectors"] =
                json!([{"cel": {"expression": format!("device.attributes['{DRIVER}'].side == 1")}}]);
        }
        json!({"name": name, "exactly": exactly})
    };
    let mut requests = vec![request(rng, "first")];
    if rng.u8(0..5) == 0 {
        requests.push(with(request(rng, "second"), json!({"exactly": {"count": 1}})));
    }
    let constraints =
        Value::from_iter((rng.u8(0..4) == 0).then(|| json!({"matchAttribute": format!("{DRIVER}/side")})));
    json!({"requests": requests, "constraints": constraints})
}

impl Case {
    fn new(rng: &mut Rng, nodes: &[&str]) -> Self {
        let mut world = World::new(MOST_ALLOCATED);
        let kind = rng.u8(0..3);
        world.add(template("wish", wish(rng, kind)));
        let spans_nodes = nodes.len() > 1 && rng.u8(0..4) == 0;
        let per_node = MAX_PODS / nodes.len();
        let mut claims = Vec::new();
        for (position, pool) in nodes.iter().enumerate().take(if spans_nodes { 1 } else { nodes.len() }) {
            let (mut slice, used) = hardware(rng, kind, pool);
            let mut users = position * per_node..(position + 1) * per_node;
            if spans_nodes {
                slice = with(slice, json!({"spec": {"nodeName": null, "allNodes": true}}));
                users = 0..nodes.len() * per_node;
            }
            world.add(slice);
            for results in used {
                let sharer = if rng.u8(0..5) == 0 { 1 << rng.usize(users.clone()) } else { 0 };
                let consumers: Set = 1 << rng.usize(users.clone()) | sharer;
                let claim = format!("claim-{}", claims.len());
                let names = Vec::from_iter(members(consumers).map(name));
                world.add(reserved(&claim, results, &Vec::from_iter(names.iter().map(String::as_str))));
                claims.push((claim, consumers));
            }
        }
        let count = nodes.len() * per_node;
        let some = |rng: &mut Rng, odds: u8| {
            if rng.u8(0..odds) == 0 { rng.u32(..1 << count) & rng.u32(..) } else { 0 }
        };
        let group = some(rng, 3);
        let group_size = group.count_ones().saturating_sub(rng.u32(0..2)).max(1);
        let slow = some(rng, 3);
        let covered = some(rng, 2) | some(rng, 2);
        let allowed = rng.u32(0..3);
        let names = Vec::from_iter(members(covered).map(name));
        world.add(budget("budget", &Vec::from_iter(names.iter().map(String::as_str)), allowing(allowed)));
        let mut pods = Vec::new();
        for position in 0..count {
            let priority = rng.choice([0, 0, 0, 0, 1, 1, 1, 2, 2, PRIORITY]).unwrap();
            let created = rng.i64(0..20);
            let own = claims
                .iter()
                .filter(|(_, consumers)| consumers >> position & 1 == 1)
                .map(|(claim, _)| claim.as_str());
            let pod =
                running(&name(position), nodes[position / per_node], priority, created, &Vec::from_iter(own));
            let pod = with(pod, json!({"spec": sized(rng.u32(0..=2), rng.u32(0..=3))}));
            let grace = if slow >> position & 1 == 1 { 3600 } else { 30 };
            let pod = with(pod, json!({"spec": {"terminationGracePeriodSeconds": grace}}));
            world.add(if group >> position & 1 == 1 {
                in_group(pod, "old", group_size as usize)
            } else {
                pod
            });
            pods.push((priority, created));
        }
        nodes.iter().for_each(|name| _ = world.add(node(name)));
        Self { world, pods, slow, claims, group, group_size, budget: (covered, allowed) }
    }

    /// The chosen pods, and the rest of the group if that would fall below its size.
    fn victims(&self, chosen: Set) -> Set {
        let is_short = chosen & self.group != 0 && (self.group & !chosen).count_ones() < self.group_size;
        if is_short { chosen | self.group } else { chosen }
    }

    /// The top priority is that of the pods that are chosen for what they hold.
    fn cost(&self, chosen: Set) -> (Option<i32>, bool, u32) {
        let victims = self.victims(chosen);
        (members(chosen).map(|pod| self.pods[pod].0).max(), victims & self.slow != 0, victims.count_ones())
    }

    fn age(&self, victims: Set) -> Option<Reverse<i64>> {
        members(victims).map(|pod| Reverse(self.pods[pod].1)).max()
    }

    fn is_allowed(&self, chosen: Set) -> bool {
        members(chosen).all(|pod| self.pods[pod].0 < PRIORITY)
            && (self.victims(chosen) & self.budget.0).count_ones() <= self.budget.1
    }

    fn place_without(&self, set: Set, pods: &[Needs]) -> Result<(), Verdict> {
        let mut ledger = self.world.ledger.clone();
        members(set).for_each(|pod| ledger.delete(&ObjectKey::new(Kind::Pod, "default", &name(pod))));
        for (claim, _) in self.claims.iter().filter(|(_, consumers)| consumers & !set == 0) {
            ledger.delete(&ObjectKey::new(Kind::Claim, "default", claim));
        }
        let mut snapshot = self.world.snapshot.clone();
        snapshot.update(ledger);
        schedule(pods, &snapshot, Query::default()).map(drop).map_err(|why| why.verdict())
    }
}

/// Gives how many cases had each number of victims, with none for those that no eviction helps.
fn agree(seeds: std::ops::Range<u64>, nodes: &[&[&str]], size: usize) -> BTreeMap<Option<u32>, usize> {
    let mut seen = BTreeMap::new();
    for seed in seeds {
        let rng = &mut Rng::with_seed(seed);
        let nodes = rng.choice(nodes).unwrap();
        let mut case = Case::new(rng, nodes);
        let mut member = |position| {
            let spec =
                with(sized(rng.u32(0..=5 / size as u32), rng.u32(0..=8)), json!({"priority": PRIORITY}));
            case.world.needs(&in_group(pod(&format!("new-{position}"), claiming("wish", spec)), "new", size))
        };
        let pods: Vec<_> = (0..size).map(&mut member).collect();
        let mut sets: Vec<Set> = (0..1 << case.pods.len()).filter(|set| case.is_allowed(*set)).collect();
        sets.sort_by_key(|set| (case.cost(*set), case.age(case.victims(*set))));
        let fits = |set: Set| case.place_without(set, &pods).is_ok();
        let is_largest = |set: &Set| sets.iter().all(|other| other == set || other & set != *set);
        let has_any = sets.iter().copied().filter(is_largest).any(fits);
        let best = sets.iter().copied().find(|set| has_any && fits(*set));

        let chosen = choose_victims(&pods, &case.world.scenario(), Query::default(), &rules());
        if chosen.as_ref().is_err_and(|cause| cause.reason == Reason::SearchBudgetExceeded) {
            // The placement of a group can itself be left open.
            let is_open = |set| case.place_without(set, &pods) == Err(Verdict::Undecided);
            assert!(size > 1 && (0..1 << case.pods.len()).any(is_open), "seed {seed}");
            continue;
        }
        let set = chosen.ok().map(|found| {
            assert_eq!(
                check_victims(&pods, &found.victims, &case.world.scenario(), &rules()),
                Ok(()),
                "seed {seed}"
            );
            found
                .victims
                .iter()
                .map(|pod| 1 << pod.key.name["pod-".len()..].parse::<u32>().unwrap())
                .sum::<Set>()
        });
        assert!(
            set.is_none_or(|set| fits(set) && sets.iter().any(|chosen| case.victims(*chosen) == set)),
            "seed {seed}"
        );
        // For a group of preemptors, what goes only along with others may be counted on too, so the choice can be better.
        let chosen = sets
            .iter()
            .copied()
            .find(|chosen| Some(case.victims(*chosen)) == set && (size > 1 || fits(*chosen)));
        let [cost, least] = [chosen, best].map(|set| set.map(|set| case.cost(set)));
        let is_better = size > 1 && cost.is_some() && (least.is_none() || cost < least);
        assert!(cost == least || is_better, "seed {seed}: {set:?} against {best:?}");
        // Between nodes, the room that is left to large pods comes before age.
        if nodes.len() == 1 && size == 1 {
            assert_eq!(
                set.map(|set| case.age(set)),
                best.map(|best| case.age(case.victims(best))),
                "seed {seed}"
            );
        }
        *seen.entry(set.map(|set| set.count_ones().min(3))).or_default() += 1;
    }
    seen
}

#[test]
fn the_victims_for_a_pod_are_the_best_of_all_sets() {
    let seen = agree(0..240, &[&["a"], &["a"], &["a", "b"], &["a", "b", "c", "d"]], 1);
    assert!(seen.len() == 5 && seen.values().all(|count| *count >= 5), "{seen:?}");
}

#[test]
fn the_victims_for_a_small_group_are_the_best_of_all_sets() {
    let seen = agree(1100..1160, &[&["a"], &["a", "b"], &["a", "b", "c", "d"]], 2);
    assert!(seen[&Some(2)] + seen[&Some(3)] >= 8, "{seen:?}");
}
