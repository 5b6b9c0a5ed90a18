//! What a user reads when a claim does not fit or is at fault.

use claimant::{
    allocator::{Diagnosis, Options, Outcome},
    model::{Alternative, Attribute, Cause, ClaimKey, ClaimSpec, Device, Object, Reason, Slice},
};
use serde_json::json;
use strum::IntoEnumIterator;

use crate::world::*;

fn told(world: &World, claim: ClaimSpec) -> String {
    let Cause { reason, message } = match world.allocate(&[claim], Options::default()) {
        Outcome::Unallocatable(diagnosis) => diagnosis.cause(NAMESPACE),
        Outcome::Error(error) => error.cause(),
        other => panic!("{other:?}"),
    };
    format!("{reason}: {message}")
}

fn diagnosis(world: &World, claim: ClaimSpec) -> Diagnosis {
    match world.allocate(&[claim], Options::default()) {
        Outcome::Unallocatable(diagnosis) => diagnosis,
        other => panic!("{other:?}"),
    }
}

/// Of five devices, one is tainted and two are in use, one of them in another namespace.
fn crowded() -> World {
    let devices =
        numbered(5).map(|d| Device { taints: Vec::from_iter((d.name == "d1").then(|| taint("hot"))), ..d });
    World::new(devices).busy("d2").holding(ClaimKey::new("rivals", "secret"), vec![result("pool", "d3")])
}

#[test]
fn a_request_that_is_short() {
    let attached = Device { binding_conditions: vec!["Attached".into()], ..device("d0") };
    let used_up =
        World::new([nic("nic", 100)]).holding(key(9), vec![share_of("pool", "nic", &[("bandwidth", 95)])]);
    let told = [
        told(&World::empty(), claim([want(1)])),
        told(&crowded(), claim([want(1).such_that("index > 9")])),
        told(&crowded(), claim([want(2).such_that("index > 0")])),
        told(&crowded(), claim([want(1).such_that("index == 1")])),
        told(&crowded(), claim([want_all().such_that("index > 2")])),
        told(&crowded(), claim_of_choices([vec![want(9), want(1).such_that("index == 2")]])),
        told(&crowded(), claim([want(1)]).same("socket")),
        told(&World::new([attached]), claim([want(1)])),
        told(&used_up, claim([bandwidth(10)])),
        told(&used_up, claim([bandwidth(200)])),
        told(&partitioned(1).busy("gpu0-1g1-at0"), claim([partitions(1, 44)])),
        told(&partitioned(1).busy("gone"), claim([partitions(1, 44)])),
        told(&incomplete(), claim([want(1)])),
    ];
    insta::assert_snapshot!(told.join("\n"));
}

fn incomplete() -> World {
    World::empty().and(Object::Slice(Slice { slice_count: 2, ..slice("half", numbered(1)) }))
}

#[test]
fn requests_that_conflict() {
    let first = want(1).such_that("index == 0");
    let grouped = |group: &str| {
        let mut device = device(group).drawing("gpu", &[]);
        device.consumes[0].compatibility_groups.push(group.into());
        device
    };
    let modes = World::with_counters([grouped("mig"), grouped("vgpu")], [counter_set("gpu", &[])]);
    let told = [
        told(&World::new(numbered(8)).busy("d5"), claim(vec![want(1); 8])),
        told(&World::new(numbered(4)), claim([want(1), first.clone(), want(2), want(1), first])),
        told(&World::new(numbered(4)), claim([want(1), want(2)]).same("index")),
        told(&partitioned(2), claim([partitions(3, 11)]).distinct("gpu")),
        told(&partitioned(1), claim([partitions(2, 34), partitions(1, 11)])),
        told(&World::new([nic("nic", 100)]), claim([bandwidth(10), bandwidth(60), bandwidth(50)])),
        told(&modes, claim([want(2)])),
        told(&World::new(numbered(40)), claim_of_choices([vec![want(33), want(1).such_that("index < 0")]])),
    ];
    insta::assert_snapshot!(told.join("\n"));
}

#[test]
fn a_claim_at_fault() {
    let world = World::new([device("bare"), device("blue").with("color", 1), device("red").with("color", 2)]);
    let colored = || Alternative {
        selectors: vec![format!("'color' in device.attributes['{DRIVER}']").into()],
        ..want_all()
    };
    let valueless = Device { attributes: vec![("color".into(), Attribute::Unknown)], ..device("odd") };
    let told = [
        told(&world, claim_of_choices([vec![want(1), Alternative { class: "tpu".into(), ..want(1) }]])),
        told(&world, claim([want(30), want(3)])),
        told(&world, claim([bandwidth(-1)])),
        told(&world, claim([colored()]).same("color")),
        told(&World::new([valueless]), claim([want(1)]).same("color")),
        told(&incomplete(), claim([want_all()])),
    ];
    insta::assert_snapshot!(told.join("\n"));
}

#[test]
fn a_selector_error_names_the_device_and_the_key() {
    let world = World::new([device("blue").with("color", 1), device("bare")]);
    let failing = told(&world, claim([want(2).such_that("color > 0")]));
    let (start, cause) = failing.split_once("example.com/pool/bare: ").unwrap();
    assert_eq!(start, "SelectorError: Claim c0, request r0: selector 1 fails on device ");
    assert!(cause.contains("color"), "{cause}");
    let invalid = told(&world, claim([want(1).such_that("color >")]));
    assert!(invalid.starts_with("SelectorError: Claim c0, request r0: selector 1 is invalid: "), "{invalid}");
}

#[test]
fn the_detail_counts_what_each_filter_takes() {
    let diagnosis = diagnosis(&crowded(), claim([want(2).such_that("index > 0")]));
    let funnel = &json!(diagnosis)["requests"][0]["alternatives"][0];
    assert_eq!([&funnel["wanted"], &funnel["reaching"], &funnel["available"]], [2, 5, 1]);
    assert_eq!([0, 1].map(|at| &funnel["losses"][at]["filter"]), ["selector", "tainted"]);
    let holders = ["rivals/secret", "team/on-d2"];
    let in_use =
        json!({"filter": "inUse", "devices": 2, "example": "example.com/pool/d2", "holders": holders});
    assert_eq!(funnel["losses"][2], in_use);
    let remedies = [
        "Free devices held by claim on-d2, and 1 claim in another namespace.",
        "Lower the count of request r0 to 1.",
    ];
    assert_eq!(diagnosis.remedies(Some(NAMESPACE)), remedies);
}

#[test]
fn a_long_selector_leaves_room_for_the_holders() {
    let long = want(3).such_that(&format!("index > 1 {}", "&& true ".repeat(40)));
    let message = told(&crowded(), claim([long]));
    assert!(message.contains("…`") && message.ends_with("1 claim in another namespace."), "{message}");
}

#[test]
fn every_reason_is_documented_once() {
    let rows = include_str!("../../docs/reasons.md").lines().filter_map(|line| line.strip_prefix("| `"));
    let mut documented: Vec<_> = rows.filter_map(|row| row.split('`').next()).collect();
    let mut reasons: Vec<_> = Reason::iter().map(|reason| reason.as_str()).collect();
    documented.sort_unstable();
    reasons.sort_unstable();
    assert_eq!(documented, reasons);
}
