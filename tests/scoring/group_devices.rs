//! Groups whose pods take partitions or shares of devices.

use claimant::scheduler::{Evidence, Unschedulable};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    group_model::place,
    group_properties::{seeds, split},
    world::{World, node, pod, slice, template, with},
};

/// Each with the slices of a card that it takes.
const PROFILES: [(&str, u32); 3] = [("quarter", 1), ("half", 2), ("whole", 4)];

fn member(index: usize, template: &str, cpus: u32) -> Value {
    let spec = json!({
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}],
        "containers": [{"name": "main", "resources": {"requests": {"cpu": cpus}}}],
    });
    pod(&format!("p{index}"), spec)
}

fn large_node(name: &str) -> Value {
    with(node(name), json!({"status": {"allocatable": {"cpu": 64}}}))
}

/// Nodes with two cards of four slices each.
fn partitioned(nodes: usize) -> World {
    let mut world = World::new("");
    let slices = |range: std::ops::Range<u32>| {
        Value::from_iter(range.map(|at| (format!("slice-{at}"), json!({"value": "1"}))))
    };
    let mut devices = Vec::new();
    for (profile, width) in PROFILES {
        let selector =
            json!({"cel": {"expression": format!("device.attributes['gpu.example.com'].width == {width}")}});
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "selectors": [selector]}});
        world.add(template(profile, json!({"requests": [request]})));
        for start in (0..8).step_by(width as usize) {
            let drawn = json!({"counterSet": format!("card-{}", start / 4), "counters": slices(start % 4..start % 4 + width)});
            devices.push(json!({"attributes": {"width": {"int": width}}, "consumesCounters": [drawn]}));
        }
    }
    let cards = ["card-0", "card-1"].map(|name| json!({"name": name, "counters": slices(0..4)}));
    for name in (0..nodes).map(|index| format!("n{index}")) {
        world
            .add(large_node(&name))
            .add(with(slice(&name, devices.clone()), json!({"spec": {"sharedCounters": cards}})));
    }
    world
}

#[test]
fn partitions_that_fill_every_card_and_cpu_are_found_and_one_more_is_refuted() {
    let layouts: [&[&str]; 4] = [&["whole"], &["half"; 2], &["half", "quarter", "quarter"], &["quarter"; 4]];
    for seed in seeds(4) {
        let mut rng = Rng::with_seed(seed);
        let mut wanted = Vec::new();
        for _ in 0..4 {
            let profiles = [layouts[rng.usize(..4)], layouts[rng.usize(..4)]].concat();
            wanted.extend(split(&mut rng, 64, profiles.len()).into_iter().zip(profiles));
        }
        rng.shuffle(&mut wanted);
        let mut pods: Vec<_> =
            wanted.iter().enumerate().map(|(i, (cpus, profile))| member(i, profile, *cpus)).collect();
        let mut world = partitioned(4);
        place(&mut world, &pods, None).unwrap_or_else(|obstacle| panic!("seed {seed}: {}", obstacle.refusal));
        pods.push(member(pods.len(), "quarter", 0));
        let refusal = place(&mut world, &pods, None).unwrap_err().refusal.to_string();
        assert!(refusal.contains("too little left of the counters"), "seed {seed}: {refusal}");
    }
}

#[test]
fn shares_that_fill_every_device_are_found() {
    let gpu = json!({"allowMultipleAllocations": true, "capacity": {"memory": {"value": "80"}}});
    for seed in seeds(4) {
        let mut rng = Rng::with_seed(seed);
        let mut world = World::new("");
        for name in (0..4).map(|index| format!("n{index}")) {
            world.add(large_node(&name)).add(slice(&name, vec![gpu.clone(); 2]));
        }
        let mut shares: Vec<_> = (0..8).flat_map(|_| split(&mut rng, 80, 4)).collect();
        rng.shuffle(&mut shares);
        let mut pods = Vec::new();
        for (index, share) in shares.into_iter().enumerate() {
            let exactly =
                json!({"deviceClassName": "gpu", "capacity": {"requests": {"memory": share.to_string()}}});
            let name = format!("share-{share}");
            world.add(template(&name, json!({"requests": [{"name": "gpu", "exactly": exactly}]})));
            pods.push(member(index, &name, 0));
        }
        place(&mut world, &pods, None).unwrap_or_else(|obstacle| panic!("seed {seed}: {}", obstacle.refusal));
    }
}

/// Under a reserve, pods get their devices one at a time, and the first takes both.
#[test]
fn alike_pods_that_fit_only_by_their_fallbacks_are_not_refused() {
    let mut world = World::new("proportional: [{deviceClass: gpu, cpu: 1}]");
    let alternatives = [2, 1]
        .map(|count| json!({"name": format!("gpus-{count}"), "deviceClassName": "gpu", "count": count}));
    world.add(template("flexible", json!({"requests": [{"name": "gpu", "firstAvailable": alternatives}]})));
    world.add(node("n")).add(slice("n", vec![json!({}); 2]));
    let answer = place(&mut world, &[0, 1].map(|index| member(index, "flexible", 1)), None);
    assert!(matches!(answer, Ok(_) | Err(Unschedulable { evidence: Evidence::None, .. })), "{answer:?}");
}
