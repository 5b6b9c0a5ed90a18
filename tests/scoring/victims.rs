//! Who is evicted, case by case.

use std::{collections::BTreeSet, sync::Arc};

use claimant::{
    claims::Needs,
    model::{Cause, ClaimKey, FINALIZER, NodeName, Pod, PodKey, Timestamp},
    scheduler::{
        Checks, Query, Scenario,
        victims::{Method, Rules, check_victims, choose_victims},
    },
};
use serde_json::{Value, json};

use crate::world::{
    DRIVER, MOST_ALLOCATED, World, claiming, gpus, holder, in_zone, node, on, pod, sized, slice, topology,
    with,
};

const NOW: i64 = 1_000_000;

pub fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

pub fn rules() -> Rules<'static> {
    Rules::what_if(time(NOW))
}

pub fn running(name: &str, node: &str, priority: i32, created: i64, claims: &[&str]) -> Value {
    let entries =
        Value::from_iter(claims.iter().map(|claim| json!({"name": claim, "resourceClaimName": claim})));
    let pod = pod(name, on(node, json!({"priority": priority, "resourceClaims": entries})));
    with(
        pod,
        json!({"metadata": {"creationTimestamp": time(created), "labels": {"name": name}}, "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}),
    )
}

pub fn reserved(name: &str, results: Value, consumers: &[&str]) -> Value {
    let consumers =
        Value::from_iter(consumers.iter().map(|pod| json!({"resource": "pods", "name": pod, "uid": pod})));
    json!({"kind": "ResourceClaim",
           "metadata": {"name": name, "namespace": "default", "resourceVersion": "1", "finalizers": [FINALIZER]},
           "spec": {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}},
           "status": {"allocation": {"devices": {"results": results}}, "reservedFor": consumers}})
}

pub fn result(pool: &str, device: usize) -> Value {
    json!({"request": "gpu", "driver": DRIVER, "pool": pool, "device": format!("gpu-{device}")})
}

pub fn budget(name: &str, pods: &[&str], rest: Value) -> Value {
    let selector = json!({"matchExpressions": [{"key": "name", "operator": "In", "values": pods}]});
    with(
        json!({"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": {"selector": selector}}),
        rest,
    )
}

pub fn allowing(count: u32) -> Value {
    json!({"status": {"disruptionsAllowed": count}})
}

pub fn in_group(pod: Value, group: &str, size: usize) -> Value {
    with(
        pod,
        json!({"metadata": {"labels": {"claimant/group": group}, "annotations": {"claimant/group-size": size.to_string()}}}),
    )
}

fn urgent(name: &str, count: usize) -> Value {
    pod(name, claiming(&format!("gpus-{count}"), json!({"priority": 10})))
}

/// Full nodes. Each pod is given by its priority and its number of GPUs, is named `NODE-POSITION`, and is younger than
/// those before it.
fn full(nodes: &[(&str, &[(i32, usize)])]) -> World {
    let mut world = World::new(MOST_ALLOCATED);
    let mut created = 0;
    for (name, pods) in nodes {
        let mut devices = 0..;
        for (position, (priority, count)) in pods.iter().enumerate() {
            let pod = &format!("{name}-{position}");
            created += 1;
            let results = devices.by_ref().take(*count).map(|device| result(name, device)).collect();
            world.add(running(pod, name, *priority, created, &[pod])).add(reserved(pod, results, &[pod]));
        }
        world.add(node(name)).add(gpus(name, devices.start));
    }
    world
}

impl World {
    fn stored(&self, name: &str) -> Arc<Pod> {
        self.ledger.any_pod(&PodKey::new("default", name)).unwrap().clone()
    }

    fn change(&mut self, name: &str, patch: Value) -> &mut Self {
        let old = self.stored(name);
        let same = running(name, old.node.as_ref().unwrap(), old.priority, old.created.as_second(), &[name]);
        self.add(with(same, patch))
    }

    /// The victims' names in order, or why there are none.
    fn victims_by(&mut self, pods: &[Value], query: Query, rules: &Rules) -> String {
        let pods: Vec<Needs> = pods.iter().map(|pod| self.needs(pod)).collect();
        match choose_victims(&pods, &self.scenario(), query, rules) {
            Ok(found) => {
                assert_eq!(found.placed.pods.len(), pods.len());
                Vec::from_iter(BTreeSet::from_iter(found.victims.iter().map(|pod| pod.key.name.as_str())))
                    .join(" ")
            }
            Err(Cause { message, .. }) => message,
        }
    }

    fn victims(&mut self, pod: Value) -> String {
        self.victims_by(&[pod], Query::default(), &rules())
    }
}

#[test]
fn the_lowest_priority_comes_before_the_fewest_pods_and_those_before_the_youngest() {
    assert_eq!(full(&[("a", &[(1, 1), (1, 1)]), ("b", &[(2, 2)])]).victims(urgent("p", 2)), "a-0 a-1");
    assert_eq!(full(&[("a", &[(1, 2)]), ("b", &[(1, 1), (0, 1)])]).victims(urgent("p", 2)), "a-0");
    assert_eq!(full(&[("a", &[(1, 1), (1, 1)]), ("b", &[(1, 1), (1, 1)])]).victims(urgent("p", 1)), "b-1");
}

#[test]
fn a_refusal_names_its_cause() {
    let mut world = full(&[("a", &[(0, 1), (10, 1)])]);
    assert!(world.victims(urgent("p", 2)).contains("lower priority"));
    assert!(world.victims(urgent("p", 3)).starts_with("No eviction helps"));
    assert!(
        world.victims(with(urgent("p", 1), json!({"spec": {"preemptionPolicy": "Never"}}))).contains("Never")
    );
    world.add(budget("b", &["a-0"], allowing(0)));
    assert!(world.victims(urgent("p", 1)).contains("PodDisruptionBudget"));
}

#[test]
fn belonging_to_a_node_protects_only_a_pod_without_devices() {
    let daemon = json!({"metadata": {"ownerReferences": [{"kind": "DaemonSet", "controller": true}]}});
    let mirror = json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "x"}}});
    for tie in [daemon, mirror] {
        let mut world = full(&[("a", &[(5, 1), (0, 1)])]);
        assert_eq!(world.change("a-1", tie.clone()).victims(urgent("p", 1)), "a-1");
        world.add(with(with(running("agent", "a", 0, 0, &[]), json!({"spec": sized(8, 1)})), tie));
        assert!(
            world
                .victims(with(urgent("p", 1), json!({"spec": sized(1, 1)})))
                .starts_with("No eviction helps")
        );
    }
}

#[test]
fn devices_that_are_reserved_for_an_unbound_pod_are_taken_back() {
    let mut world = full(&[("a", &[(0, 1)]), ("b", &[(5, 1)])]);
    world.change("a-0", json!({"spec": {"nodeName": null}, "status": {"phase": "Pending"}}));
    assert!(world.ledger.may_have_priority_below(1));
    assert_eq!(world.victims(urgent("p", 1)), "a-0");
}

#[test]
fn a_budget_protects_a_pod_only_where_the_eviction_api_does() {
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let pending = json!({"status": {"phase": "Pending"}});
    let always = json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}});
    let healthy = |current: u32, desired: u32| json!({"status": {"currentHealthy": current, "desiredHealthy": desired}});
    for (state, rest, goes) in [
        (json!({}), always.clone(), false),
        (unready.clone(), always, true),
        (unready.clone(), healthy(1, 1), true),
        (unready.clone(), healthy(1, 2), false),
        (unready.clone(), healthy(0, 0), false),
        (pending.clone(), healthy(0, 1), true),
    ] {
        let mut world = full(&[("a", &[(0, 1)])]);
        world.change("a-0", state.clone()).add(budget("b", &["a-0"], with(allowing(0), rest.clone())));
        assert_eq!(world.victims(urgent("p", 1)) == "a-0", goes, "{state} {rest}");
        world.add(budget("second", &["a-0"], allowing(1)));
        assert_eq!(world.victims(urgent("p", 1)) == "a-0", state == pending, "{state} {rest}");
    }
}

#[test]
fn a_long_grace_period_counts_after_priority_and_before_the_number_of_pods() {
    let slow = json!({"spec": {"terminationGracePeriodSeconds": 3600}});
    let mut world = full(&[("a", &[(0, 2)]), ("b", &[(0, 1), (0, 1)])]);
    assert_eq!(world.change("a-0", slow.clone()).victims(urgent("p", 2)), "b-0 b-1");
    assert_eq!(world.change("b-0", json!({"spec": {"priority": 1}})).victims(urgent("p", 2)), "a-0");

    let ending_in =
        |seconds| with(slow.clone(), json!({"metadata": {"deletionTimestamp": time(NOW + seconds)}}));
    let mut world = full(&[("a", &[(0, 1), (0, 1)]), ("b", &[(0, 1), (0, 1)])]);
    assert_eq!(world.change("a-0", ending_in(3000)).victims(urgent("p", 2)), "b-0 b-1");
    assert_eq!(world.change("a-0", ending_in(100)).victims(urgent("p", 2)), "a-1");
    world.change("a-0", ending_in(3000)).change("b-0", json!({"spec": {"priority": 20}}));
    assert_eq!(world.victims(urgent("p", 2)), "a-0 a-1");
}

#[test]
fn a_small_preemptor_leaves_the_nodes_that_a_large_one_could_empty() {
    let low = [(0, 1); 3];
    let mixed = [(0, 1), (0, 1), (10, 1)];
    assert_eq!(full(&[("a", &mixed), ("b", &low)]).victims(urgent("p", 1)), "a-1");
    assert_eq!(full(&[("a", &[(0, 1), (10, 2)]), ("b", &mixed)]).victims(urgent("p", 1)), "a-0");
    assert_eq!(full(&[("a", &[(1, 1), (10, 2)]), ("b", &low)]).victims(urgent("p", 1)), "b-2");
    let member = |name| in_group(urgent(name, 1), "g", 2);
    let mut world = full(&[("a", &mixed), ("b", &low)]);
    assert_eq!(world.victims_by(&["p", "q"].map(member), Query::default(), &rules()), "a-0 a-1");
}

/// Two nodes whose four pods are one group.
fn one_group(membership: Value) -> World {
    let mut world = full(&[("a", &[(0, 1), (0, 1), (0, 1)]), ("b", &[(0, 1)])]);
    ["a-0", "a-1", "a-2", "b-0"].iter().for_each(|name| _ = world.change(name, membership.clone()));
    world
}

#[test]
fn members_beyond_the_size_go_one_at_a_time() {
    let victims =
        |membership: Value| [1, 2, 3].map(|count| one_group(membership.clone()).victims(urgent("p", count)));
    let singly = ["b-0", "a-1 a-2", "a-0 a-1 a-2"];
    let all = "a-0 a-1 a-2 b-0";
    let preferring = json!({"metadata": {"labels": {"claimant/group": "g"}, "annotations": {"claimant/preferred-topology": "host"}}});
    assert_eq!(victims(preferring), singly);
    assert_eq!(victims(in_group(json!({}), "g", 2)), [singly[0], singly[1], all]);
    assert_eq!(victims(in_group(json!({}), "g", 4)), [all; 3]);
}

#[test]
fn a_pod_group_says_how_it_is_disrupted_and_what_its_priority_is() {
    let victims = |size: u32, spec: Value| {
        let group = json!({"kind": "PodGroup", "metadata": {"name": "g"}, "spec": {"schedulingPolicy": {"gang": {"minCount": size}}}});
        let mut world = one_group(json!({"spec": {"schedulingGroup": {"podGroupName": "g"}}}));
        world.add(with(group, json!({"spec": spec}))).victims(urgent("p", 1))
    };
    for mode in [json!("Pod"), json!({"single": {}})] {
        assert_eq!(victims(4, json!({"disruptionMode": mode})), "b-0");
    }
    for mode in [json!("PodGroup"), json!({"all": {}})] {
        assert_eq!(victims(1, json!({"disruptionMode": mode})), "a-0 a-1 a-2 b-0");
    }
    assert_eq!(victims(1, json!({"priority": 9})), "b-0");
    assert!(victims(1, json!({"priority": 10})).contains("lower priority"));
}

#[test]
fn a_members_priority_shields_no_other_but_its_budget_does() {
    let mut world = full(&[("a", &[(0, 1)]), ("b", &[(20, 2)])]);
    ["a-0", "b-0"].iter().for_each(|name| _ = world.change(name, in_group(json!({}), "g", 2)));
    assert_eq!(world.victims(urgent("p", 1)), "a-0 b-0");
    assert!(world.victims(urgent("p", 2)).contains("lower priority"));
    let pods = [world.needs(&urgent("p", 1))];
    assert_eq!(
        check_victims(&pods, &["a-0", "b-0"].map(|name| world.stored(name)), &world.scenario(), &rules()),
        Ok(())
    );
    world.add(budget("b", &["b-0"], allowing(0)));
    assert!(world.victims(urgent("p", 1)).contains("PodDisruptionBudget"));
}

#[test]
fn a_group_preempts_with_the_lowest_priority_of_its_members() {
    let mut world = full(&[("a", &[(5, 1)]), ("b", &[(0, 1)])]);
    world.change("b-0", in_group(json!({}), "g", 2));
    assert!(world.victims(in_group(urgent("p", 1), "g", 2)).contains("lower priority"));
}

#[test]
fn a_budget_counts_the_whole_set_and_other_preemptors_victims() {
    let with_budget = |rest| {
        let mut world = full(&[("a", &[(5, 1), (0, 1), (0, 1)])]);
        world.add(budget("b", &["a-1", "a-2"], rest));
        world
    };
    let lagging =
        with(allowing(2), json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1}}));
    for (rest, expected) in [
        (allowing(2), "a-1 a-2"),
        (allowing(1), "a-0 a-2"),
        (json!({"spec": {"minAvailable": "1%"}}), "a-0 a-2"),
        (json!({"spec": {"maxUnavailable": "51%"}}), "a-1 a-2"),
        (json!({"spec": {"selector": null}}), "a-1 a-2"),
    ] {
        assert_eq!(with_budget(rest.clone()).victims(urgent("p", 2)), expected, "{rest}");
    }
    assert_eq!(with_budget(lagging).victims(urgent("p", 1)), "a-0");
    assert_eq!(
        with_budget(allowing(2)).add(budget("c", &["a-2"], allowing(2))).victims(urgent("p", 1)),
        "a-1"
    );

    let leaving = &BTreeSet::from([PodKey::new("default", "a-2")]);
    let nodes = Query::default();
    assert_eq!(
        with_budget(allowing(1)).victims_by(&[urgent("p", 2)], nodes, &Rules { leaving, ..rules() }),
        "a-0"
    );
}

#[test]
fn what_is_being_freed_comes_first_unless_it_is_stuck() {
    let mut world = full(&[("a", &[(20, 1), (5, 1), (0, 1)])]);
    world.change("a-0", json!({"metadata": {"deletionTimestamp": time(NOW - 60)}}));
    assert_eq!([1, 2].map(|count| world.victims(urgent("p", count))), ["", "a-2"]);
    let awaiting = Rules { method: Method::Await, ..rules() };
    assert!(world.victims_by(&[urgent("p", 2)], Query::default(), &awaiting).contains("not enough"));

    world.change("a-0", json!({"metadata": {"deletionTimestamp": time(NOW - 61)}, "spec": {"priority": 0}}));
    assert_eq!(world.victims(urgent("p", 2)), "a-1 a-2");

    world.delete("Pod", "a-0");
    assert_eq!(world.victims(urgent("p", 1)), "");
    let pods = [world.needs(&urgent("p", 1))];
    let partial = choose_victims(&pods, &Scenario::new(&world.snapshot, false), Query::default(), &rules());
    assert_eq!(partial.unwrap().victims, [world.stored("a-2")]);
    assert!(world.ledger.may_have_priority_below(1));
    let ledger = &world.change("a-2", json!({"status": {"phase": "Failed"}})).ledger;
    assert!(ledger.may_have_priority_below(6) && !ledger.may_have_priority_below(5));
}

#[test]
fn some_claims_are_never_freed() {
    let other_kind = json!({"status": {"reservedFor": [{"resource": "pods", "name": "a-0", "uid": "a-0"}, {"resource": "jobs", "name": "j", "uid": "j"}]}});
    for (patch, is_freed) in [
        (json!({}), true),
        (json!({"metadata": {"finalizers": []}}), false),
        (json!({"status": {"reservedFor": []}}), false),
        (other_kind, false),
    ] {
        let mut world = full(&[("a", &[(0, 1)])]);
        world.add(with(reserved("a-0", json!([result("a", 0)]), &["a-0"]), patch));
        let after = world.scenario().after_leaving(&[world.stored("a-0")], time(NOW));
        assert_eq!(
            after.ledger().claim(&ClaimKey::new("default", "a-0")).unwrap().allocation.is_none(),
            is_freed
        );
        assert_eq!(world.victims(urgent("p", 1)) == "a-0", is_freed);
    }
}

#[test]
fn a_group_goes_whole() {
    let mut world = full(&[("a", &[(0, 1), (0, 1)]), ("b", &[(0, 1)])]);
    for name in ["a-1", "b-0"] {
        world.change(name, in_group(json!({}), "g", 2));
    }
    assert_eq!([1, 2].map(|count| world.victims(urgent("p", count))), ["a-0", "a-0 a-1 b-0"]);

    let pods = [world.needs(&urgent("p", 1))];
    let check = |names: &[&str]| {
        check_victims(
            &pods,
            &Vec::from_iter(names.iter().map(|name| world.stored(name))),
            &world.scenario(),
            &rules(),
        )
    };
    assert!(check(&["a-1"]).unwrap_err().message.contains("a-1 is in a group"));
    assert_eq!(check(&["a-1", "b-0"]), Ok(()));
}

#[test]
fn a_group_evicts_within_one_domain() {
    let mut world = full(&[("a", &[(0, 2)]), ("b", &[(20, 2)]), ("c", &[(5, 2)]), ("d", &[(0, 1), (0, 1)])]);
    let member = |name| in_group(urgent(name, 2), "g", 2);
    let nodes = Query::default();
    assert_eq!(world.victims_by(&["p", "q"].map(member), nodes, &rules()), "a-0 d-0 d-1");
    for (name, rack) in [("a", "1"), ("b", "1"), ("c", "2"), ("d", "2")] {
        world.add(with(node(name), json!({"metadata": {"labels": {"rack": rack}}})));
    }
    let in_rack = |name| {
        with(member(name), json!({"metadata": {"annotations": {"claimant/required-topology": "rack"}}}))
    };
    assert_eq!(world.victims_by(&["p", "q"].map(in_rack), nodes, &rules()), "c-0 d-0 d-1");
    assert!(
        world.victims_by(&["p", "q", "r"].map(in_rack), nodes, &rules()).starts_with("No eviction helps")
    );
}

#[test]
fn only_a_pod_that_is_not_yet_on_its_given_node_needs_room() {
    let mut world = full(&[("a", &[(0, 1)]), ("b", &[(0, 1)])]);
    world.add(with(running("hog", "a", 0, 0, &[]), json!({"spec": sized(8, 1)})));
    let wants_cpu = with(urgent("p", 1), json!({"spec": sized(1, 1)}));
    let given = [NodeName::from("a")];
    assert_eq!(
        world.victims_by(std::slice::from_ref(&wants_cpu), Query::on(&given, Checks::Room), &rules()),
        "a-0 hog"
    );
    let pinned = with(wants_cpu, json!({"spec": {"nodeName": "a"}}));
    assert_eq!(
        world.add(pinned.clone()).victims_by(&[pinned], Query::on(&given, Checks::Room), &rules()),
        "a-0"
    );
}

#[test]
fn host_ports_and_anti_affinity_call_for_victims_of_their_own() {
    let mut world = full(&[("a", &[(0, 1), (0, 1), (0, 1)])]);
    let port = json!({"spec": {"containers": [{"name": "main", "ports": [{"hostPort": 80}]}]}});
    assert_eq!(world.change("a-0", port.clone()).victims(with(urgent("p", 1), port)), "a-0");
    let affinity = |kind: &str, name: &str| {
        let term = json!({"topologyKey": "host", "labelSelector": {"matchLabels": {"name": name}}});
        with(
            urgent("p", 1),
            json!({"spec": {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}}),
        )
    };
    assert_eq!(world.victims(affinity("podAntiAffinity", "a-1")), "a-1");
    assert_eq!(world.victims(affinity("podAffinity", "a-2")), "a-1");
}

#[test]
fn the_devices_that_are_freed_must_be_in_one_numa_zone_where_the_node_asks_for_that() {
    let mut world = full(&[("a", &[(0, 1), (0, 1), (0, 1), (5, 1)])]);
    world.add(slice("a", [0, 0, 1, 1].map(in_zone))).add(topology("a", "pod", &[(4, 8), (4, 8)]));
    assert_eq!(world.victims(with(urgent("p", 2), json!({"spec": sized(1, 1)}))), "a-0 a-1");
}

#[test]
fn saving_up_waits_for_anybody_where_the_fewest_devices_are_lacking() {
    let mut world = full(&[("a", &[(0, 3)]), ("b", &[(20, 1), (20, 1)]), ("c", &[])]);
    world.add(gpus("b", 3)).add(budget("b", &["b-0", "b-1"], allowing(0)));
    world.add(gpus("c", 3)).add(holder("c", 0, json!({})));
    let saving = Rules { method: Method::WaitForExit, ..rules() };
    assert_eq!(world.victims_by(&[urgent("p", 3)], Query::default(), &saving), "b-0 b-1");
}

#[test]
fn the_card_with_the_fewest_shares_is_found_among_many() {
    let mut world = World::new(MOST_ALLOCATED);
    let card = json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": "1000"}}});
    world.add(node("a")).add(slice("a", vec![card; 8]));
    for (card, share) in
        (0..8).flat_map(|card| (0..if card == 3 { 9 } else { 10 }).map(move |share| (card, share)))
    {
        let name = &format!("p{card}-{share}");
        let consumed =
            json!({"shareID": name, "consumedCapacity": {"memory": (10 + card * 10 + share).to_string()}});
        world.add(running(name, "a", 0, (share * 8 + card) as i64, &[name]));
        world.add(reserved(name, json!([with(result("a", card), consumed)]), &[name]));
    }
    assert_eq!(
        world.victims(urgent("p", 1)),
        Vec::from_iter((0..9).map(|share| format!("p3-{share}"))).join(" ")
    );
}
