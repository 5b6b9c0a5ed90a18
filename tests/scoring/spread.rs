//! Topology spread and other schedulers' nominees, case by case.

use std::collections::{BTreeMap, BTreeSet};

use claimant::{
    claims::Needs,
    model::PodKey,
    scheduler::{
        Evidence, Placed, Query, Unschedulable, kind_of, prerequisites, schedule, victims::choose_victims,
    },
};
use serde_json::{Value, json};

use crate::{
    victims::{in_group, rules},
    world::{World, claiming, gpus, node, on, pod, sized, with},
};

/// Nodes `a0`, `a1` and so on in zone `a`, and likewise in the next zones.
pub fn zones(sizes: &[usize]) -> World {
    let mut world = World::new("");
    for (zone, size) in ('a'..).zip(sizes) {
        for i in 0..*size {
            world.add(with(node(&format!("{zone}{i}")), json!({"metadata": {"labels": {"zone": zone}}})));
        }
    }
    world
}

pub fn web(name: &str, spec: Value) -> Value {
    with(pod(name, spec), json!({"metadata": {"labels": {"app": "web"}}}))
}

fn constraint(key: &str) -> Value {
    json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}})
}

/// With one CPU.
fn spread(name: &str, keys: &[&str]) -> Value {
    let constraints = Vec::from_iter(keys.iter().map(|key| constraint(key)));
    web(name, with(sized(1, 1), json!({"topologySpreadConstraints": constraints})))
}

fn group(world: &mut World, count: usize, member: impl Fn(&str) -> Value) -> Vec<Needs> {
    (0..count).map(|i| world.needs(&member(&format!("p{i}")))).collect()
}

fn place(world: &World, pods: &[Needs]) -> Result<Placed, Unschedulable> {
    schedule(pods, &world.snapshot, Query::default())
}

fn no_room(world: &World, pods: &[Needs]) -> String {
    let why = place(world, pods).unwrap_err();
    assert!(matches!(why.evidence, Evidence::NoRoom(_)), "{}", why.refusal);
    why.refusal.message().to_owned()
}

/// How many pods are handed over in each round, and how long their lists are in all.
fn rounds(world: &World, pods: &[Needs]) -> (Vec<usize>, usize) {
    let lists = prerequisites(pods, &place(world, pods).unwrap(), &world.snapshot);
    let mut waiting: BTreeMap<_, _> = pods.iter().map(|needs| &needs.pod.key).zip(&lists).collect();
    let mut sizes = Vec::new();
    while !waiting.is_empty() {
        let before: BTreeSet<_> = waiting.keys().copied().collect();
        waiting.retain(|_, list| list.iter().any(|key| before.contains(key)));
        assert!(waiting.len() < before.len());
        sizes.push(before.len() - waiting.len());
    }
    (sizes, lists.iter().map(Vec::len).sum())
}

#[test]
fn a_service_that_spreads_over_zones_opens_one_node_in_each() {
    let mut world = zones(&[3, 3]);
    world.add(node("unlabelled"));
    ["a0", "a1", "a2", "b0", "b1", "b2"].into_iter().for_each(|name| _ = world.add(gpus(name, 8)));
    let replica = |name: &str| with(spread(name, &["zone"]), json!({"spec": claiming("gpus-1", json!({}))}));
    (0..7).for_each(|i| _ = world.run(&replica(&format!("p{i}"))).unwrap());
    let ranking = world.rank(&replica("next"));
    assert_eq!(ranking.fits[0].node.to_string(), "b0");
    let reasons = Vec::from_iter(ranking.refused.iter().map(|(_, refusal)| refusal.reason.as_str()));
    assert_eq!(reasons, ["MaxSkewExceeded", "MaxSkewExceeded", "MaxSkewExceeded", "SpreadKeyMissing"]);
    assert_eq!([0, 1].map(|i| world.ledger.pods_on(&format!("a{i}").as_str().into()).count()), [4, 0]);
}

#[test]
fn match_label_keys_count_only_the_pods_own_revision() {
    let mut world = zones(&[1, 1]);
    let revision = |pod, hash: &str| with(pod, json!({"metadata": {"labels": {"hash": hash}}}));
    world.add(revision(web("old", on("a0", json!({}))), "1"));
    let keyed = with(constraint("zone"), json!({"matchLabelKeys": ["hash", "absent"]}));
    let next = |hash| revision(web("p", json!({"topologySpreadConstraints": [keyed]})), hash);
    assert_eq!(world.order(&next("1")), ["b0"]);
    assert_eq!(world.order(&next("2")), ["a0", "b0"]);
}

#[test]
fn pods_that_differ_only_in_their_spread_are_of_different_kinds() {
    let mut world = zones(&[1]);
    let kinds = [&[][..], &["zone"], &["host"], &["host"]].map(|keys| {
        let needs = world.needs(&spread("p", keys));
        kind_of(&needs, &world.ledger).unwrap()
    });
    assert_eq!(BTreeSet::from(kinds).len(), 3);
}

#[test]
fn a_large_group_is_refuted_and_not_left_undecided() {
    let mut world = zones(&[20, 20, 20]);
    world.add(pod("full", on("a0", sized(8, 1))));
    let mut pods = group(&mut world, 59, |name| spread(name, &["host"]));
    assert!(place(&world, &pods).is_ok());
    pods.push(world.needs(&with(spread("leader", &["host"]), json!({"spec": sized(2, 1)}))));
    let message = no_room(&world, &pods);
    assert!(
        message.contains("60 pods that must keep a topology spread; the cluster has room for 59"),
        "{message}"
    );

    // The small zone's hosts take no second pod until all have one, and the large zone cannot get that far ahead.
    let mut world = zones(&[4, 30]);
    let pods = group(&mut world, 10, |name| spread(name, &["zone", "host"]));
    assert!(place(&world, &pods[..9]).is_ok());
    no_room(&world, &pods);
}

#[test]
fn a_required_domain_is_all_that_a_spread_compares_unless_it_ignores_node_affinity() {
    let mut world = zones(&[2, 2]);
    let together =
        |pod| with(pod, json!({"metadata": {"annotations": {"claimant/required-topology": "zone"}}}));
    let pods = group(&mut world, 4, |name| together(in_group(spread(name, &["host"]), "g", 4)));
    assert_eq!(rounds(&world, &pods).0, [2, 2]);
    let ignoring = with(constraint("host"), json!({"nodeAffinityPolicy": "Ignore"}));
    let member = |name: &str| web(name, json!({"topologySpreadConstraints": [ignoring]}));
    let pods = group(&mut world, 4, |name| together(in_group(member(name), "g", 4)));
    no_room(&world, &pods);
}

#[test]
fn as_many_pods_as_is_safe_are_handed_over_at_once() {
    let mut world = zones(&[40, 40, 40]);
    let mut rounds_of = |count, keys: &[&str]| {
        let pods = group(&mut world, count, |name| spread(name, keys));
        rounds(&world, &pods)
    };
    assert_eq!(rounds_of(120, &[]), (vec![120], 0));
    assert_eq!(rounds_of(120, &["host"]), (vec![120], 0));
    assert_eq!(rounds_of(9, &["zone"]), (vec![3, 3, 3], 18));
    assert_eq!(rounds_of(240, &["host"]), (vec![120, 1, 119], 239));

    let term = json!({"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}});
    let near =
        json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}});
    let pods = group(&mut world, 5, |name| web(name, near.clone()));
    assert_eq!(rounds(&world, &pods), (vec![5], 0));
    let mut pods = group(&mut world, 5, |name| pod(name, near.clone()));
    pods.push(world.needs(&web("leader", json!({}))));
    assert_eq!(rounds(&world, &pods), (vec![1, 5], 5));
}

#[test]
fn single_pods_wait_for_the_round_before_theirs() {
    let mut world = zones(&[1, 1]);
    let awaited = ["p0", "p1", "p2", "p3"].map(|name| {
        let pods = [world.needs(&spread(name, &["zone"]))];
        let placed = place(&world, &pods).unwrap();
        let list = prerequisites(&pods, &placed, &world.snapshot).remove(0);
        world.assume_bound(&spread(name, &["zone"]), &placed.pods[0].node);
        list.len()
    });
    assert_eq!(awaited, [0, 0, 2, 2]);
}

#[test]
fn eviction_cures_a_spread_with_the_fewest_pods_of_the_domain() {
    let mut world = zones(&[2, 1]);
    world.add(pod("full", on("b0", with(sized(8, 1), json!({"priority": 100})))));
    for (name, node, priority) in [("low", "a0", 1), ("lower", "a1", 0), ("kept", "a1", 2)] {
        world.add(web(name, on(node, json!({"priority": priority}))));
    }
    world.add(pod("bystander", on("a0", json!({})))).add(web("far", on("b0", json!({}))));
    let pods = [world.needs(&with(spread("p", &["zone"]), json!({"spec": {"priority": 10}})))];
    let choice = choose_victims(&pods, &world.scenario(), Query::default(), &rules()).unwrap();
    let victims = BTreeSet::from_iter(choice.victims.iter().map(|pod| pod.key.name.as_str()));
    assert_eq!(victims, ["low", "lower"].into());
}

#[test]
fn a_group_with_a_spread_evicts_in_every_domain_that_it_needs() {
    // Too many nodes for a search of every set, so that the members choose one by one.
    let mut world = zones(&[10, 10]);
    for (zone, priority) in [('a', 0), ('b', 5)] {
        for name in (0..10).map(|i| format!("{zone}{i}")) {
            world.add(pod(&name, on(&name, with(sized(8, 1), json!({"priority": priority})))));
        }
    }
    let urgent = json!({"spec": with(sized(8, 1), json!({"priority": 10}))});
    let pods = group(&mut world, 5, |name| in_group(with(spread(name, &["zone"]), urgent.clone()), "g", 5));
    let choice = choose_victims(&pods, &world.scenario(), Query::default(), &rules()).unwrap();
    let in_zone = |zone| choice.victims.iter().filter(|pod| pod.key.name.starts_with(zone)).count();
    assert_eq!([in_zone('a').min(in_zone('b')), choice.victims.len()], [2, 5]);
}

#[test]
fn a_pod_that_arrives_or_terminates_has_gated_pods_with_a_spread_tried_again() {
    let mut world = zones(&[1]);
    let mut wakes = |pod: Value| {
        world.ledger.take_effects();
        !world.add(pod).ledger.take_effects().vacated_nodes.is_empty()
    };
    let running = |name| web(name, on("a0", json!({})));
    assert!(!wakes(running("first")));
    wakes(with(
        spread("p", &["zone"]),
        json!({"spec": {"schedulingGates": [{"name": "claimant/placement"}]}}),
    ));
    assert!(wakes(running("second")));
    assert!(!wakes(with(running("second"), json!({"status": {"phase": "Running"}}))));
    assert!(wakes(with(
        running("second"),
        json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}})
    )));
    assert!(!wakes(with(running("third"), json!({"metadata": {"namespace": "other"}}))));
}

#[test]
fn another_schedulers_nominee_counts_on_its_node_for_pods_that_do_not_outrank_it() {
    let mut world = zones(&[2, 1]);
    let nominee = web("nominee", with(sized(6, 1), json!({"priority": 5})));
    world.add(with(nominee.clone(), json!({"status": {"nominatedNodeName": "a0"}})));
    let mut fitting = |pod: Value, priority: i32| {
        let needs = world.needs(&with(pod, json!({"spec": {"priority": priority}})));
        let seen = world.scenario().seen_by(std::slice::from_ref(&needs.pod));
        let ranking = seen.rank(&needs, Query::default());
        let pods = [needs];
        let placed = schedule(&pods, &seen, Query::default()).unwrap();
        assert_eq!(prerequisites(&pods, &placed, &seen), [Vec::<PodKey>::new()]);
        Vec::from_iter(BTreeSet::from_iter(ranking.fits.iter().map(|fit| fit.node.to_string())))
    };
    assert_eq!(fitting(pod("p", sized(4, 1)), 5), ["a1", "b0"]);
    assert_eq!(fitting(pod("p", sized(4, 1)), 6), ["a0", "a1", "b0"]);
    assert_eq!(fitting(spread("p", &["zone"]), 0), ["a1", "b0"]);
    assert_eq!(fitting(nominee.clone(), 5), ["a0", "a1", "b0"]);
    assert!(world.add(nominee).ledger.take_effects().vacated_nodes.named.contains("a0"));
}
