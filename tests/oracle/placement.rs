//! What best-fit prefers.

use claimant::{
    allocator::Placement::{BestFit, FirstFit},
    model::{Alternative, Device},
};

use crate::world::*;

const ROOT: &str = "resource.kubernetes.io/pcieRoot";
const NUMA: &str = "resource.kubernetes.io/numaNode";

/// Eight devices, two on each root and four on each NUMA node.
fn server() -> World {
    World::new(numbered(8).zip(0..).map(|(device, index)| device.with(ROOT, index / 2).with(NUMA, index / 4)))
}

#[test]
fn devices_share_a_root_or_else_a_numa_node() {
    assert_eq!(server().busy("d0").chosen(&[claim([want(2)])], FirstFit), ["d1", "d2"]);
    assert_eq!(server().busy("d0").chosen(&[claim([want(2)])], BestFit), ["d2", "d3"]);
    assert_eq!(server().busy("d0").chosen(&[claim([want(1)]), claim([want(1)])], BestFit), ["d2", "d3"]);
    assert_eq!(server().busy("d0").chosen(&[claim([want(4)])], BestFit), ["d4", "d5", "d6", "d7"]);
    assert_eq!(server().busy("d0").busy("d7").chosen(&[claim([want(4)])], BestFit).len(), 4);
}

#[test]
fn a_pod_that_spans_roots_spans_few() {
    let world =
        World::new(numbered(6).zip(0..).map(|(device, index)| device.with(ROOT, index / 2))).busy("d0");
    assert_eq!(world.chosen(&[claim([want(4)])], BestFit), ["d2", "d3", "d4", "d5"]);
}

#[test]
fn a_device_without_a_root_leaves_the_others_together() {
    let gpus = numbered(4).zip(0..).map(|(device, index)| device.with(ROOT, index / 2));
    let world = World::new(gpus.chain([device("license").with("index", 9)])).busy("d0");
    let gpu = want(1).such_that("index < 9");
    let claims = [claim([gpu.clone(), want(1).such_that("index == 9"), gpu])];
    assert_eq!(world.chosen(&claims, BestFit), ["d2", "license", "d3"]);
}

#[test]
fn devices_that_are_ready_come_before_devices_that_are_close() {
    let attached = |device| Device { binding_conditions: vec!["Attached".into()], ..device };
    let world = World::new([
        attached(device("a").with(ROOT, 0)),
        device("b").with(ROOT, 0),
        device("c").with(ROOT, 1),
    ]);
    assert_eq!(world.chosen(&[claim([want(2)])], BestFit), ["b", "c"]);
}

#[test]
fn the_earlier_alternative_comes_before_any_preference() {
    let apart = want(2).such_that("index % 4 == 0");
    assert_eq!(server().chosen(&[claim_of_choices([vec![apart, want(2)]])], BestFit), ["d0", "d4"]);
}

#[test]
fn partitions_go_where_they_block_least() {
    let small = [claim([partitions(1, 11)])];
    assert_eq!(partitioned(2).busy("gpu1-1g1-at6").chosen(&small, FirstFit), ["gpu0-1g1-at0"]);
    assert_eq!(partitioned(2).busy("gpu1-1g1-at6").chosen(&small, BestFit), ["gpu1-1g1-at4"]);
    assert_eq!(partitioned(1).chosen(&[claim([partitions(1, 34)])], BestFit), ["gpu0-3g4-at4"]);
}

#[test]
fn the_smallest_device_that_will_do_is_taken() {
    let world = World::new([80, 24, 40].map(|size| device(format!("gb{size}")).sized("memory", size)));
    let enough = Alternative { capacity: amounts(&[("memory", 30)]), ..want(1) };
    assert_eq!(world.chosen(&[claim([enough])], BestFit), ["gb40"]);
}

#[test]
fn a_share_goes_to_the_fullest_device_that_has_room() {
    let shares =
        [("b", 50), ("c", 70), ("d", 90)].map(|(nic, used)| share_of("pool", nic, &[("bandwidth", used)]));
    let world = World::new(["a", "b", "c", "d"].map(|name| nic(name, 100))).holding(key(9), shares.into());
    assert_eq!(world.chosen(&[claim([bandwidth(20)])], BestFit), ["c"]);
}
