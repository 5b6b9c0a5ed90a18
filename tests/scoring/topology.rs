use serde_json::{Value, json};

use crate::world::*;

fn roomy(name: &str) -> Value {
    with(node(name), json!({"status": {"allocatable": {"cpu": 64, "memory": "64Gi", "example.com/nic": 4}}}))
}

fn containers(sizes: &[u32]) -> Value {
    json!({"containers": sizes.iter().enumerate().map(|(i, cpu)| container(&format!("c{i}"), *cpu, 1)).collect::<Vec<_>>()})
}

#[test]
fn a_pod_or_each_container_must_fit_one_zone() {
    let burstable = json!({"containers": [{"name": "main", "resources": {"requests": {"cpu": 9}}}]});
    let node_wide = with(container("main", 1, 1), json!({"resources": {"limits": {"example.com/nic": 1}}}));
    let init = |cpu| with(containers(&[6]), json!({"initContainers": [container("init", cpu, 1)]}));
    let cases = [
        ("pod", containers(&[3, 3]), true),
        ("pod", containers(&[4, 3]), false),
        ("pod", sized(5, 9), false),
        ("pod", burstable, true),
        ("pod", json!({"containers": [node_wide]}), true),
        ("container", containers(&[4, 6]), true),
        ("container", containers(&[3, 4, 3]), false),
        ("container", init(6), true),
        ("container", init(7), false),
    ];
    for (scope, spec, fits) in cases {
        let verdict = World::new("")
            .add(roomy("a"))
            .add(topology("a", scope, &[(4, 16), (6, 8)]))
            .verdict(&pod("p", spec.clone()));
        assert_eq!(verdict, if fits { "fits" } else { "TopologyMismatch" }, "{scope} {spec}");
    }
}

#[test]
fn only_the_single_zone_policy_filters_however_it_is_stated() {
    let cases = [
        (json!({"attributes": [{"name": "topologyManagerPolicy", "value": "restricted"}]}), "fits"),
        (json!({"attributes": []}), "fits"),
        (json!({"attributes": [], "topologyPolicies": ["SingleNUMANodePodLevel"]}), "TopologyMismatch"),
        (json!({"attributes": [], "topologyPolicies": ["SingleNUMANodeContainerLevel"]}), "fits"),
    ];
    for (patch, expected) in cases {
        let object = with(topology("a", "pod", &[(4, 8), (4, 8)]), patch.clone());
        assert_eq!(
            World::new("").add(roomy("a")).add(object).verdict(&pod("p", containers(&[3, 3]))),
            expected,
            "{patch}"
        );
    }
}

/// The pod takes 2 CPUs and 2Gi: 1/2 and 1/4 of one zone, 1/4 and 1/8 of the other.
#[test]
fn each_strategy_takes_the_lowest_zone() {
    let cases = [
        ("strategy: LeastAllocated", (50.0 + 75.0) / 2.0),
        ("resources: [{name: cpu, weight: 4}]", (4.0 * 50.0 + 75.0) / 5.0),
        ("strategy: MostAllocated", (25.0 + 12.5) / 2.0),
        ("strategy: BalancedAllocation", 100.0 * (1.0 - 2.0 * 0.125 * 0.125)),
        ("strategy: LeastNUMANodes", 100.0 - 12.0 + 6.0),
    ];
    for (setting, expected) in cases {
        let mut world = World::new(&format!("topology: {{{setting}}}"));
        world.add(roomy("a")).add(topology("a", "pod", &[(4, 8), (8, 16), (0, 0)])).add(roomy("unknown"));
        let mut scores =
            |spec| world.rank(&pod("p", spec)).fits.iter().map(|fit| fit.topology).collect::<Vec<_>>();
        assert_eq!(scores(sized(2, 2)), [expected, 0.0], "{setting}");
        assert_eq!(scores(json!({})), [100.0, 100.0], "{setting}");
    }
    let mut world = World::new("topology: {strategy: MostAllocated}");
    world.add(roomy("a")).add(topology("a", "container", &[(4, 4)]));
    assert_eq!(world.rank(&pod("p", containers(&[1, 3]))).fits[0].topology, (25.0 + 50.0) / 2.0);
}

#[test]
fn fewer_and_closer_zones_score_higher_under_any_policy() {
    let cases = [
        ([9, 1, 1], 8, 94.0),
        ([4, 4, 1], 8, 82.0),
        ([4, 1, 4], 8, 76.0),
        ([3, 3, 3], 8, 70.0),
        ([4, 4, 1], 4, 62.0),
        ([2, 2, 2], 8, 0.0),
    ];
    for (cpus, most, expected) in cases {
        let mut object = topology("a", "pod", &cpus.map(|cpu| (cpu, 8)));
        object["attributes"][0] = json!({"name": "topologyManagerMaxNUMANodes", "value": most.to_string()});
        for (from, costs) in [[10, 12, 20], [12, 10, 20], [20, 20, 10]].iter().enumerate() {
            let costs = costs
                .iter()
                .enumerate()
                .map(|(to, cost)| json!({"name": format!("node-{to}"), "value": cost}));
            object["zones"][from]["costs"] = costs.collect();
        }
        let ranking = World::new("topology: {strategy: LeastNUMANodes}")
            .add(roomy("a"))
            .add(object)
            .rank(&pod("p", sized(8, 1)));
        assert_eq!(ranking.fits[0].topology, expected, "{cpus:?}");
    }
}

#[test]
fn claimed_devices_must_share_the_zone() {
    for scope in ["pod", "container"] {
        let mut world = World::new("");
        for (name, taken) in [("apart", 1), ("together", 0)] {
            world.add(roomy(name)).add(topology(name, scope, &[(1, 8), (6, 8)]));
            world.add(slice(name, [0, 1].map(in_zone))).add(holder(name, taken, json!({})));
        }
        world
            .add(roomy("zoneless"))
            .add(topology("zoneless", scope, &[(1, 8), (6, 8)]))
            .add(gpus("zoneless", 4));
        let ranking = world.rank(&pod("p", claiming("gpus-1", sized(4, 1))));
        let fits: Vec<_> = ranking.fits.iter().map(|fit| (&*fit.node, fit.zone)).collect();
        assert_eq!(fits, [("together", Some(1)), ("zoneless", None)]);
        assert_eq!(ranking.refused[0].1.reason.as_str(), "TopologyMismatch");

        for (claim, fits) in [("apart-1", &["apart"][..]), ("together-0", &[])] {
            let sharing =
                with(sized(4, 1), json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": claim}]}));
            assert_eq!(
                world.order(&pod("p", sharing)),
                fits,
                "a device that is already given fixes the zone"
            );
        }
    }
}

#[test]
fn a_bound_pod_is_subtracted_until_the_object_shows_it() {
    let first = pod("first", on("a", sized(4, 1)));
    let next = pod("next", sized(4, 1));
    let running = with(first.clone(), json!({"status": {"phase": "Running"}}));
    let object = |cpu| topology("a", "pod", &[(cpu, 8), (2, 8)]);
    let cases = [
        (vec![], "TopologyMismatch"),
        (vec![first.clone(), object(6)], "TopologyMismatch"),
        (vec![running.clone()], "TopologyMismatch"),
        (vec![running, object(6)], "fits"),
        (vec![first.clone(), object(2), object(4)], "fits"),
    ];
    for (i, (events, expected)) in cases.into_iter().enumerate() {
        let mut world = World::new("");
        world.add(roomy("a")).add(object(6)).assume_bound(&first, "a");
        events.into_iter().for_each(|event| _ = world.add(event).needs(&next));
        assert_eq!(world.verdict(&next), expected, "case {i}");
    }
}

#[test]
fn a_malformed_object_rules_out_its_node_alone() {
    let zone = |name, available| json!({"name": name, "type": "Node", "resources": [{"name": "cpu", "available": available}]});
    let cases = [
        (json!({"zones": [zone("numa0", "1")]}), "zones[0].name"),
        (json!({"zones": [zone("node-0", "1"), zone("node-0", "1")]}), "zones[1].name"),
        (json!({"zones": [zone("node-0", "plenty")]}), "zones[0].resources[0].available"),
        (json!({"zones": [zone("node-0", "-1")]}), "zones[0].resources[0].available"),
        (json!({"zones": "two"}), "zones"),
        (json!({"attributes": [{"name": "topologyManagerScope", "value": "node"}]}), "attributes[0].value"),
    ];
    for (patch, field) in cases {
        let mut world = World::new("");
        world.add(node("a")).add(node("b")).add(with(topology("a", "pod", &[(8, 8)]), patch));
        let ranking = world.rank(&pod("p", sized(1, 1)));
        let refusal = ranking.refused[0].1.to_string();
        assert!(
            refusal.starts_with("TopologyInvalid") && refusal.contains(&format!(" {field}: ")),
            "{refusal}"
        );
        assert_eq!(&*ranking.fits[0].node, "b");
    }
}

#[test]
fn a_node_where_the_kubelet_would_take_another_zone_comes_last() {
    let mut world = World::new(MOST_ALLOCATED);
    // The fuller node would win by its score.
    for (name, zones) in [("apart", &[1][..]), ("close", &[1, 0, 0, 0])] {
        world.add(node(name)).add(slice(name, zones.iter().map(|zone| in_zone(*zone))));
        world.add(topology(name, "pod", &[(4, 8), (4, 8)]));
    }
    let asked = pod("p", claiming("gpus-1", sized(3, 1)));
    let found: Vec<_> =
        world.rank(&asked).fits.iter().map(|fit| (fit.node.to_string(), fit.zone, fit.misaligned)).collect();
    assert_eq!(found, [("close".into(), Some(0), false), ("apart".into(), Some(1), true)]);
    world.add(topology("apart", "pod", &[(2, 8), (4, 8)]));
    assert_eq!(world.order(&asked), ["apart", "close"]);
}
