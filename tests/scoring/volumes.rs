//! Volumes: what pods that are not bound yet keep from each other, groups, victims, and who is woken.
//!
//! The verdicts on single pods are compared with kube-scheduler's in `e2e/tests/cluster/scoring/volumes.rs`.

use std::collections::BTreeMap;

use claimant::{
    claims::Verdict,
    ledger::AssumedPod,
    model::{Kind, NodeName},
    scheduler::{
        Checks, Query, check_node, kind_of, prerequisites, schedule, unseen_for_volumes,
        victims::choose_victims,
    },
};
use serde_json::{Value, json};

use crate::{victims::rules, world::*};

const CSI: &str = "disk.example.com";
const BY_HAND: &str = "kubernetes.io/no-provisioner";
const ZONE: &str = "topology.kubernetes.io/zone";

/// Each node is in the zone that its first letter names. The class `csi` provisions, and `local` does not.
fn cluster(nodes: &[&str]) -> World {
    let mut world = World::new(MOST_ALLOCATED);
    for name in nodes {
        world.add(with(node(name), json!({"metadata": {"labels": {ZONE: name[..1]}}})));
    }
    for (name, provisioner) in [("csi", CSI), ("local", BY_HAND)] {
        world.add(json!({"kind": "StorageClass", "metadata": {"name": name}, "provisioner": provisioner,
                         "volumeBindingMode": "WaitForFirstConsumer"}));
    }
    world
}

fn request(class: &str, gibibytes: u32, mode: &str) -> Value {
    json!({"storageClassName": class, "accessModes": [mode], "resources": {"requests": {"storage": format!("{gibibytes}Gi")}}})
}

fn claim(name: &str, class: &str, mode: &str) -> Value {
    json!({"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": request(class, 1, mode)})
}

fn bound(name: &str, mode: &str) -> [Value; 2] {
    let volume =
        json!({"kind": "PersistentVolume", "metadata": {"name": name}, "spec": {"csi": {"driver": CSI}}});
    [with(claim(name, "csi", mode), json!({"spec": {"volumeName": name}})), volume]
}

fn local_volume(name: &str, key: &str, value: &str, gibibytes: u32) -> Value {
    let here = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    json!({"kind": "PersistentVolume", "metadata": {"name": name},
           "spec": {"storageClassName": "local", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": format!("{gibibytes}Gi")},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}})
}

fn csi_node(name: &str, limit: usize) -> Value {
    let driver = json!({"name": CSI, "topologyKeys": [ZONE], "allocatable": {"count": limit}});
    json!({"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": [driver]}})
}

fn capacity(zone: &str, gibibytes: u32) -> Value {
    json!({"kind": "CSIStorageCapacity", "metadata": {"name": zone}, "storageClassName": "csi",
           "nodeTopology": {"matchLabels": {ZONE: zone}}, "capacity": format!("{gibibytes}Gi")})
}

fn publishing_driver() -> Value {
    json!({"kind": "CSIDriver", "metadata": {"name": CSI}, "spec": {"storageCapacity": true}})
}

fn scratch(class: &str, gibibytes: u32) -> Value {
    let template = json!({"spec": request(class, gibibytes, "ReadWriteOnce")});
    json!({"volumes": [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]})
}

fn using(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

impl World {
    fn add_all(&mut self, objects: impl IntoIterator<Item = Value>) -> &mut Self {
        objects.into_iter().fold(self, Self::add)
    }

    /// The pods' nodes in the order of the pods, or the refusal.
    fn nodes_for(&mut self, specs: &[Value]) -> Result<Vec<String>, String> {
        let pods = specs.iter().enumerate().map(|(i, spec)| self.needs(&pod(&format!("p{i}"), spec.clone())));
        let pods: Vec<_> = pods.collect();
        match schedule(&pods, &self.snapshot, Query::default()) {
            Ok(placed) => {
                let nodes: Vec<NodeName> = placed.pods.into_iter().map(|pod| pod.node).collect();
                let mut ledger = self.ledger.clone();
                for (needs, node) in pods.iter().zip(&nodes) {
                    assert_eq!(
                        check_node(&needs.pod, ledger.node(node).unwrap(), &ledger, Checks::All),
                        Ok(())
                    );
                    ledger.assume_bound(AssumedPod { pod: needs.pod.clone(), node: node.clone() });
                }
                Ok(nodes.iter().map(ToString::to_string).collect())
            }
            Err(why) => {
                assert_eq!(why.verdict(), Verdict::Unallocatable, "{}", why.refusal);
                Err(why.refusal.to_string())
            }
        }
    }

    /// Adds a pod, and has it count on the node as one that is placed does.
    fn place_on(&mut self, pod: Value, node: &str) {
        self.add(pod.clone()).assume_bound(&pod, node);
    }

    /// The verdict of the check at commit.
    fn at_commit(&mut self, pod: &Value, node: &str) -> &'static str {
        let pod = self.needs(pod).pod;
        let verdict = check_node(&pod, self.ledger.node(node).unwrap(), &self.ledger, Checks::All);
        verdict.map_or_else(|refusal| refusal.reason.as_str(), |()| "fits")
    }

    fn victims_for(&mut self, spec: Value) -> Vec<String> {
        let needs = [self.needs(&pod("urgent", with(spec, json!({"priority": 10}))))];
        let found = choose_victims(&needs, &self.scenario(), Query::default(), &rules()).unwrap();
        found.victims.iter().map(|pod| pod.key.name.to_string()).collect()
    }
}

#[test]
fn a_placed_pod_keeps_its_local_volume_from_the_next() {
    let mut world = cluster(&["a0", "a1", "b0"]);
    world.add(local_volume("x", ZONE, "a", 1)).add(local_volume("y", "host", "b0", 1));
    let next = pod("next", scratch("local", 1));
    assert_eq!(world.order(&next), ["a0", "a1", "b0"]);
    world.place_on(pod("first", scratch("local", 1)), "a0");
    assert_eq!(world.order(&next), ["b0"]);
    assert_eq!(["a1", "b0"].map(|node| world.at_commit(&next, node)), ["VolumeBindingConflict", "fits"]);
    assert_eq!(world.order(&pod("first", scratch("local", 1))).len(), 3, "no pod is in its own way");
}

#[test]
fn a_placed_pod_keeps_its_capacity_from_the_next() {
    let mut world = cluster(&["a0"]);
    world.add(publishing_driver()).add(capacity("a", 10)).place_on(pod("first", scratch("csi", 6)), "a0");
    assert_eq!(
        [4, 5].map(|size| world.verdict(&pod("p", scratch("csi", size)))),
        ["fits", "InsufficientStorage"]
    );
}

#[test]
fn a_placed_pod_leads_the_others_of_its_claim() {
    for (mode, nodes, elsewhere) in [
        ("ReadWriteOnce", "a1", "VolumeSelectedElsewhere"),
        ("ReadWriteMany", "a0 a1", "fits"),
        ("ReadWriteOncePod", "", "VolumeClaimInUse"),
    ] {
        let mut world = cluster(&["a0", "a1", "b0"]);
        world.add(claim("data", "csi", mode)).place_on(pod("first", using("data")), "a1");
        let next = pod("next", using("data"));
        assert_eq!(world.order(&next).join(" "), nodes);
        assert_eq!(world.at_commit(&next, "a0"), elsewhere);
    }
}

#[test]
fn members_that_share_an_unbound_claim_stay_where_one_volume_serves_them() {
    let nodes = ["a0", "a1", "b0", "b1", "b2", "c0"];
    let members = |count, cpu| vec![with(using("data"), sized(cpu, 1)); count];
    let mut world = cluster(&nodes);
    world.add(claim("data", "csi", "ReadWriteMany"));
    assert_eq!(world.nodes_for(&members(3, 8)).unwrap(), ["b0", "b1", "b2"]);
    let refusal = world.nodes_for(&members(4, 8)).unwrap_err();
    assert!(refusal.contains("within reach of one volume for PersistentVolumeClaim data"), "{refusal}");

    let everywhere = |name| with(csi_node(name, 9), json!({"spec": {"drivers": [{"name": CSI}]}}));
    assert_eq!(world.add_all(nodes.map(everywhere)).nodes_for(&members(6, 8)).unwrap().len(), 6);

    world.add(claim("data", "csi", "ReadWriteOnce")).add(pod("load", on("a0", sized(1, 1))));
    assert_eq!(world.nodes_for(&members(2, 4)).unwrap(), ["a1", "a1"]);
    assert!(world.nodes_for(&members(3, 4)).is_err());
    assert!(world.add(claim("data", "csi", "ReadWriteOncePod")).nodes_for(&members(2, 1)).is_err());
}

#[test]
fn members_on_other_nodes_are_handed_over_once_the_first_has_the_shared_volume() {
    let mut world = cluster(&["a0", "a1"]);
    world.add(claim("data", "csi", "ReadWriteMany"));
    let pods = ["p", "q", "r"].map(|name| world.needs(&pod(name, with(using("data"), sized(4, 1)))));
    let placed = schedule(&pods, &world.snapshot, Query::default()).unwrap();
    assert_eq!(Vec::from_iter(placed.pods.iter().map(|pod| &*pod.node)), ["a0", "a0", "a1"]);
    assert_eq!(
        prerequisites(&pods, &placed, &world.snapshot),
        [vec![], vec![], vec![pods[0].pod.key.clone()]]
    );
}

#[test]
fn a_large_group_that_lacks_one_volume_is_refused_and_not_left_undecided() {
    let names: Vec<_> = (0..60).map(|i| format!("a{i}")).collect();
    let mut world = cluster(&Vec::from_iter(names.iter().map(String::as_str)));
    world.add_all((0..39).map(|i| local_volume(&format!("v{i}"), ZONE, "a", 1)));
    world.add(publishing_driver()).add(capacity("a", 39));
    for (class, reason) in [("local", "VolumeBindingConflict"), ("csi", "InsufficientStorage")] {
        let member = with(scratch(class, 1), sized(2, 1));
        assert!(world.nodes_for(&vec![member.clone(); 39]).is_ok());
        let refusal = world.nodes_for(&vec![member; 40]).unwrap_err();
        assert!(refusal.starts_with(reason), "{refusal}");
    }
}

/// What one node has: CPUs, the sizes of its local volumes, and how many volumes it attaches.
type Room = (u32, Vec<u32>, usize);

/// A pod is its CPUs and the size of its local volume, where zero stands for a provisioned one.
fn has_room(rooms: &[Room], pods: &[(u32, u32)], nodes: &[usize]) -> bool {
    rooms.iter().enumerate().all(|(at, (cpus, volumes, limit))| {
        let here = || pods.iter().zip(nodes).filter(|(_, node)| **node == at).map(|(pod, _)| *pod);
        let has_volumes = |least| {
            here().filter(|(_, size)| *size >= least).count()
                <= volumes.iter().filter(|it| **it >= least).count()
        };
        here().map(|(cpu, _)| cpu).sum::<u32>() <= *cpus
            && here().filter(|(_, size)| *size == 0).count() <= *limit
            && (1..=2).all(has_volumes)
    })
}

#[test]
fn a_group_is_placed_if_and_only_if_some_assignment_has_its_volumes() {
    let names = ["a0", "a1", "b0"];
    let mut outcomes = BTreeMap::<_, usize>::new();
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = cluster(&names);
        let rooms = names.map(|name| {
            let room: Room =
                (rng.u32(2..7), (0..rng.usize(..4)).map(|_| rng.u32(1..3)).collect(), rng.usize(..3));
            world
                .add(with(node(name), json!({"status": {"allocatable": {"cpu": room.0}}})))
                .add(csi_node(name, room.2));
            world.add_all(
                room.1
                    .iter()
                    .enumerate()
                    .map(|(i, size)| local_volume(&format!("{name}-{i}"), "host", name, *size)),
            );
            room
        });
        let pods: Vec<_> = (0..rng.usize(2..7)).map(|_| (rng.u32(1..3), rng.u32(..3))).collect();
        let spec = |&(cpu, size): &(u32, u32)| {
            with(if size == 0 { scratch("csi", 1) } else { scratch("local", size) }, sized(cpu, 1))
        };
        let assignment =
            |code: usize| Vec::from_iter((0..pods.len() as u32).map(|pod| code / 3usize.pow(pod) % 3));
        let exists =
            (0..3usize.pow(pods.len() as u32)).any(|code| has_room(&rooms, &pods, &assignment(code)));
        let found = world.nodes_for(&Vec::from_iter(pods.iter().map(spec)));
        assert_eq!(found.is_ok(), exists, "seed {seed}: {pods:?} on {rooms:?}: {found:?}");
        let position = |node: &String| names.iter().position(|name| name == node).unwrap();
        assert!(
            found.iter().all(|nodes| has_room(&rooms, &pods, &Vec::from_iter(nodes.iter().map(position)))),
            "seed {seed}"
        );
        *outcomes.entry(exists).or_default() += 1;
    }
    assert!(outcomes.values().filter(|count| **count > 60).count() == 2, "{outcomes:?}");
}

#[test]
fn a_cached_verdict_ends_with_what_the_node_attaches() {
    let mut world = cluster(&["a0"]);
    let newcomer = pod("p", scratch("csi", 1));
    world.add(csi_node("a0", 1)).add(pod("resident", on("a0", using("data"))));
    assert_eq!(world.verdict(&newcomer), "fits");
    assert_eq!(world.add_all(bound("data", "ReadWriteOnce")).verdict(&newcomer), "TooManyVolumes");
    assert_eq!(world.verdict(&pod("p", using("data"))), "fits", "the node has that volume already");
    assert_eq!(world.add(csi_node("a0", 2)).verdict(&newcomer), "fits");
}

#[test]
fn a_driver_can_keep_pods_off_nodes_that_lack_it() {
    let mut world = cluster(&["a0", "a1"]);
    let required = json!({"spec": {"storageCapacity": false, "preventPodSchedulingIfMissing": true}});
    world.add(csi_node("a1", 5)).add(with(publishing_driver(), required));
    assert_eq!(world.order(&pod("p", scratch("csi", 1))), ["a1"]);
}

#[test]
fn pods_are_of_one_kind_unless_more_than_the_names_of_their_claims_differ() {
    let mut world = cluster(&["a0"]);
    world.add(csi_node("a0", 9)).add_all(["x", "y", "used"].map(|name| claim(name, "csi", "ReadWriteOnce")));
    world.add(claim("local", "local", "ReadWriteOnce")).place_on(pod("user", using("used")), "a0");
    let [x, others @ ..] = ["x", "y", "used", "local"].map(|name| {
        let needs = world.needs(&pod(name, using(name)));
        kind_of(&needs, &world.ledger).unwrap()
    });
    assert_eq!(others.map(|other| other == x), [true, false, false]);
}

#[test]
fn victims_give_up_an_exclusive_claim_or_an_attachment() {
    let mut world = cluster(&["a0"]);
    let attachment = json!({"kind": "VolumeAttachment", "metadata": {"name": "data"},
                            "spec": {"attacher": CSI, "nodeName": "a0", "source": {"persistentVolumeName": "data"}}});
    world.add_all(bound("data", "ReadWriteOncePod")).add(csi_node("a0", 1)).add(attachment);
    world
        .add(pod("bystander", on("a0", json!({"priority": -5}))))
        .add(pod("holder", on("a0", using("data"))));
    assert_eq!(world.victims_for(using("data")), ["holder"]);
    assert_eq!(world.victims_for(scratch("csi", 1)), ["holder"]);
}

#[test]
fn only_a_change_that_could_help_wakes_a_gated_pod() {
    let mut world = cluster(&["a0"]);
    let gate = json!({"schedulingGates": [{"name": "claimant/placement"}]});
    let large =
        with(claim("data", "csi", "ReadWriteOnce"), json!({"spec": request("csi", 5, "ReadWriteOnce")}));
    world.add(publishing_driver()).add(large).add(pod("p", with(using("data"), gate))).ledger.take_effects();
    let [_, volume] = bound("other", "ReadWriteOnce");
    for (object, wakes) in [
        (capacity("a", 4), false),
        (capacity("a", 9), true),
        (capacity("a", 9), false),
        (capacity("a", 7), false),
        (claim("other", "csi", "ReadWriteOnce"), false),
        (volume, false),
        (local_volume("x", "host", "a0", 9), false),
        (with(local_volume("y", "host", "a0", 9), json!({"spec": {"storageClassName": "csi"}})), true),
        (csi_node("a0", 3), true),
        (bound("data", "ReadWriteOnce")[0].clone(), true),
        (bound("data", "ReadWriteOnce")[1].clone(), true),
    ] {
        let effects = world.add(object.clone()).ledger.take_effects();
        assert_eq!(!(effects.gated_pods.is_empty() && effects.vacated_nodes.is_empty()), wakes, "{object}");
    }
}

#[test]
fn a_kind_that_cannot_be_listed_leaves_only_the_pods_that_need_it_unchecked() {
    let nfs =
        json!({"volumes": [{"name": "v", "nfs": {"server": "s"}}, {"name": "w", "csi": {"driver": CSI}}]});
    let specs = [nfs, using("attached"), scratch("local", 1), scratch("csi", 1)];
    for (kind, unchecked) in [
        (Kind::StorageCapacity, [false, false, false, true]),
        (Kind::CsiDriver, [false, false, false, true]),
        (Kind::CsiNode, [false, true, false, true]),
        (Kind::VolumeAttachment, [false, true, false, true]),
        (Kind::Volume, [false, false, true, true]),
    ] {
        let mut world = cluster(&["a0"]);
        world.add(publishing_driver()).add(csi_node("a0", 9)).add_all(bound("attached", "ReadWriteOnce"));
        world.ledger.set_unlisted(kind, true);
        let found =
            specs.clone().map(|spec| unseen_for_volumes(&world.needs(&pod("p", spec)).pod, &world.ledger));
        assert_eq!(found, unchecked.map(|is_unchecked| is_unchecked.then_some(kind)));
    }
}
