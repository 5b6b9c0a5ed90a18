//! Times `Snapshot::rank` over 5,000 nodes of 8 devices that run 20,000 pods: `cargo bench --bench ranking`.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/scoring/world.rs"]
mod world;

use std::time::{Duration, Instant};

use claimant::scheduler::Query;
use serde_json::{Value, json};
use world::*;

const NODES: usize = 5000;
const ROUNDS: u32 = 21;

fn rank(world: &mut World, pod: &Value) -> Duration {
    let start = Instant::now();
    let needs = world.needs(pod);
    let ranking = world.snapshot.rank(&needs, Query::default());
    let elapsed = start.elapsed();
    assert_eq!(ranking.fits.len() + ranking.refused.len(), NODES);
    elapsed
}

fn report(case: &str, round: impl FnMut(u32) -> Duration) {
    let mut times: Vec<_> = (0..ROUNDS).map(round).collect();
    times.sort();
    println!("{case:<44} median {:>8.2?}   slowest {:>8.2?}", times[times.len() / 2], times[times.len() - 1]);
}

fn of_app(pod: Value, app: usize) -> Value {
    with(pod, json!({"metadata": {"labels": {"app": app.to_string()}}}))
}

fn main() {
    let mut world = World::new("");
    let mut rng = fastrand::Rng::with_seed(1);
    for n in 0..NODES {
        let name = format!("node-{n}");
        let serial = |device| json!({"attributes": {"serial": {"int": 8 * n + device}}});
        let zone = json!({"metadata": {"labels": {"zone": (n % 3).to_string()}}});
        world.add(with(node(&name), zone)).add(slice(&name, (0..8).map(serial)));
        for i in 0..4 {
            let resident = pod(&format!("{name}-{i}"), on(&name, sized(1, rng.u32(1..4))));
            world.add(of_app(resident, (4 * n + i) % 40));
            world.add(holder(&name, rng.usize(..8), json!({})));
        }
    }
    let trainer = pod("trainer", claiming("gpus-2", sized(1, 1)));
    println!("{:<44} {:.2?}", "the first call, with every selector to run", rank(&mut world, &trainer));
    report("a known kind of pod, after one node changed", |round| {
        world.add(holder(&format!("node-{round}"), 0, json!({})));
        rank(&mut world, &trainer)
    });
    report("a new kind of pod", |round| {
        let tolerations = json!({"tolerations": [{"key": round.to_string(), "operator": "Exists"}]});
        rank(&mut world, &pod("p", claiming("gpus-2", with(sized(1, 1), tolerations))))
    });
    for (key, rule) in [("zone", "DoNotSchedule"), ("host", "DoNotSchedule"), ("zone", "ScheduleAnyway")] {
        let spread = json!({"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": rule, "labelSelector": {"matchLabels": {"app": "0"}}});
        let replica =
            of_app(with(trainer.clone(), json!({"spec": {"topologySpreadConstraints": [spread]}})), 0);
        report(&format!("a spread by {key}, with {rule}"), |round| {
            world.add(holder(&format!("node-{round}"), 1, json!({})));
            rank(&mut world, &replica)
        });
    }
    with_volumes(&mut world, &trainer);
}

/// Every node has an attach limit, a local volume and a storage capacity of its own.
fn with_volumes(world: &mut World, trainer: &Value) {
    let named = |kind: &str, name: &str, rest| with(json!({"kind": kind, "metadata": {"name": name}}), rest);
    let classes = [
        ("disk", "disk", "a new volume"),
        ("lvm", "lvm", "a volume by capacity"),
        ("local", "", "a local volume"),
    ];
    for (class, provisioner, _) in classes {
        world.add(named(
            "StorageClass",
            class,
            json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}),
        ));
    }
    world.add(named("CSIDriver", "lvm", json!({"spec": {"storageCapacity": true}})));
    for name in (0..NODES).map(|n| format!("node-{n}")) {
        let here = json!({"matchExpressions": [{"key": "host", "operator": "In", "values": [name]}]});
        let volume = json!({"storageClassName": "local", "capacity": {"storage": "1Ti"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}});
        world
            .add(named(
                "CSINode",
                &name,
                json!({"spec": {"drivers": [{"name": "disk", "allocatable": {"count": 25}}]}}),
            ))
            .add(named(
                "CSIStorageCapacity",
                &name,
                json!({"storageClassName": "lvm", "nodeTopology": here, "capacity": "1Ti"}),
            ))
            .add(named("PersistentVolume", &name, json!({"spec": volume})));
    }
    let spread = json!({"topologyKey": "zone", "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "0"}}});
    for (class, _, what) in classes {
        let claim =
            json!({"spec": {"storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}}});
        let volume = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": claim}});
        let spec = json!({"spec": {"topologySpreadConstraints": [spread], "volumes": [volume]}});
        let replica = of_app(with(trainer.clone(), spec), 0);
        report(&format!("a spread by zone, and {what}"), |round| {
            world.add(holder(&format!("node-{round}"), 2, json!({})));
            rank(world, &with(replica.clone(), json!({"metadata": {"name": format!("p{round}")}})))
        });
    }
}
