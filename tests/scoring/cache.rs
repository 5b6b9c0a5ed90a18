//! Neither the cache of verdicts nor the sharing of searches may change an answer.

use std::collections::BTreeMap;

use claimant::{
    model::NodeName,
    scheduler::{Candidate, NodeSet, Query, Ranking},
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::world::*;

const CONFIG: &str = "proportional: [{deviceClass: gpu, cpu: 1}]";
const NODES: [&str; 5] = ["a", "b", "c", "d", "e"];

fn device(rng: &mut Rng) -> Value {
    let attributes = json!({"attributes": {"fast": {"bool": rng.bool()}, "serial": {"int": rng.i32(..)}}});
    match rng.u8(..6) {
        0 => with(attributes, in_zone(rng.i64(0..2))),
        1 => {
            with(attributes, json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": 4}}}))
        }
        _ => attributes,
    }
}

fn spec(rng: &mut Rng) -> Value {
    let spec = sized(rng.u32(1..3) * 2, 1);
    match rng.u8(..7) {
        0 => spec,
        1 => with(spec, json!({"nodeSelector": {"tier": "1"}, "tolerations": [{"operator": "Exists"}]})),
        2 => with(spec, json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "a-0"}]})),
        n => claiming(["gpus-1", "gpus-2", "fast", "matched"][usize::from(n) - 3], spec),
    }
}

fn object(rng: &mut Rng) -> Value {
    let name = NODES[rng.usize(..NODES.len())];
    match rng.u8(..20) {
        0..4 => {
            let metadata = json!({"labels": {"tier": rng.u8(..2).to_string()}});
            with(node(name), json!({"metadata": metadata, "spec": {"unschedulable": rng.u8(..6) == 0}}))
        }
        4..8 => slice(name, [device(rng), device(rng)]),
        8 => {
            let in_tier = json!({"matchExpressions": [{"key": "tier", "operator": "In", "values": ["1"]}]});
            let reach = if rng.bool() {
                json!({"allNodes": true})
            } else {
                json!({"nodeSelector": {"nodeSelectorTerms": [in_tier]}})
            };
            with(slice("fabric", [device(rng)]), json!({"spec": with(json!({"nodeName": null}), reach)}))
        }
        9 => holder("fabric", 0, json!({})),
        10..13 => holder(name, rng.usize(..2), json!({})),
        13 => {
            holder(name, rng.usize(..2), json!({"shareID": "s", "consumedCapacity": {"memory": rng.u8(..3)}}))
        }
        14..17 => pod(&format!("resident-{}", rng.u8(..6)), on(name, sized(rng.u32(1..5), 1))),
        17 => topology(name, "pod", &[(rng.u32(..6), 8), (rng.u32(..6), 8)]),
        18 => class("gpu", ["true", "device.attributes['gpu.example.com'].fast"][rng.usize(..2)]),
        _ => json!({"kind": "DeviceTaintRule", "metadata": {"name": "rule"},
                    "spec": {"deviceSelector": {"pool": name}, "taint": {"key": "k", "effect": "NoSchedule"}}}),
    }
}

fn world() -> World {
    let mut world = World::new(CONFIG);
    let request = |more| json!([{"name": "gpu", "exactly": with(json!({"deviceClassName": "gpu"}), more)}]);
    let fast = json!({"selectors": [{"cel": {"expression": "device.attributes['gpu.example.com'].fast"}}]});
    let same_speed = json!([{"matchAttribute": "gpu.example.com/fast"}]);
    world.add(template("fast", json!({"requests": request(fast)})));
    world.add(template(
        "matched",
        json!({"requests": request(json!({"count": 2})), "constraints": same_speed}),
    ));
    world
}

fn verdicts(ranking: Ranking) -> BTreeMap<NodeName, Result<Candidate, String>> {
    let refused = ranking.refused.into_iter().map(|(node, refusal)| (node, Err(refusal.to_string())));
    ranking.fits.into_iter().map(|fit| (fit.node.clone(), Ok(fit))).chain(refused).collect()
}

/// The verdict of a snapshot that has never been asked anything, about this node alone.
fn afresh(objects: &BTreeMap<(String, String), Value>, pod: &Value, node: &NodeName) -> Ranking {
    let mut world = world();
    objects.values().for_each(|object| _ = world.add(object.clone()));
    let needs = world.needs(pod);
    let query = Query { nodes: NodeSet::Among(std::slice::from_ref(node)), ..Query::default() };
    let mut ranking = world.snapshot.rank(&needs, query);
    world.snapshot.diagnose(&needs, query, &mut ranking);
    ranking
}

#[test]
fn cached_verdicts_equal_fresh_ones_under_random_changes() {
    let mut seen = BTreeMap::new();
    for seed in 0..3 {
        let mut rng = Rng::with_seed(seed);
        let mut world = world();
        let mut objects = BTreeMap::new();
        let specs: Vec<_> = (0..5).map(|_| spec(&mut rng)).collect();
        for step in 0..80 {
            let object = object(&mut rng);
            let key =
                [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap().to_owned());
            if rng.u8(..5) == 0 && key[0] != "DeviceClass" {
                world.delete(&key[0], &key[1]);
                objects.remove(&key.into());
            } else {
                objects.insert(key.into(), object.clone());
                world.add(object);
            }
            let pod = pod(&format!("pod-{step}"), specs[rng.usize(..specs.len())].clone());
            let cached = verdicts(world.rank(&pod));
            assert_eq!(cached.len(), objects.keys().filter(|(kind, _)| kind == "Node").count());
            for (node, verdict) in cached {
                assert_eq!(
                    verdict,
                    verdicts(afresh(&objects, &pod, &node))[&node],
                    "seed {seed}, step {step}, node {node}"
                );
                *seen
                    .entry(
                        verdict.map_or_else(
                            |text| text.split(':').next().unwrap().into(),
                            |_| "fits".to_owned(),
                        ),
                    )
                    .or_insert(0) += 1;
            }
        }
    }
    for outcome in ["fits", "DevicesInUse", "NoMatchingDevices", "InsufficientResources", "TopologyMismatch"]
    {
        assert!(seen.contains_key(outcome), "no case gave {outcome}: {seen:?}");
    }
}

#[test]
fn a_reader_that_falls_behind_the_journal_still_sees_every_change() {
    let mut world = World::new("");
    let pod = pod("p", claiming("gpus-1", json!({})));
    assert_eq!(world.add(node("a")).add(gpus("a", 1)).verdict(&pod), "fits");
    world.add(holder("a", 0, json!({})));
    (0..5000).for_each(|_| _ = world.add(gpus("elsewhere", 0)));
    assert_eq!(world.verdict(&pod), "DevicesInUse");
}

#[test]
fn nodes_that_differ_in_names_and_serials_share_a_search() {
    let mut world = World::new("");
    for i in 0..40 {
        let name = format!("node-{i:02}");
        let serial = |n| json!({"attributes": {"serial": {"int": 2 * i + n}}});
        world.add(node(&name)).add(slice(&name, [0, 1].map(serial))).add(holder(&name, i % 2, json!({})));
    }
    let refused = world.rank(&pod("p", claiming("gpus-2", json!({})))).refused;
    assert!(refused[1].1.message().contains("node-01-1"), "{}", refused[1].1);
    assert!(refused[39].1.message().starts_with("As on node-00: "), "{}", refused[39].1);
}
