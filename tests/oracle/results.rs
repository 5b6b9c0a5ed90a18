//! What an allocation holds besides its devices, and the limits on it.

use claimant::{
    allocator::{Options, Outcome, Placement},
    model::{
        Alternative, Amount, Capacity, ClaimConfig, ClaimSpec, Class, Device, NodeSelector, NodeSelectorTerm,
        Notation, Object, Opaque, Operator, Quantity, Reach, Requirement, Slice,
    },
};
use serde_json::{Value, json};

use crate::world::*;

fn allocation(world: &World, claim: ClaimSpec) -> Value {
    match world.allocate(&[claim], Options { binding: true, ..Options::default() }) {
        Outcome::Allocated(allocations) => json!(allocations[0]),
        other => panic!("not allocated: {other:?}"),
    }
}

fn opaque(number: i64) -> Opaque {
    Opaque { driver: DRIVER.into(), parameters: number.into() }
}

fn on_racks(racks: &[&str]) -> Reach {
    let values = racks.iter().map(|&rack| rack.into()).collect();
    let match_expressions = vec![Requirement { key: "rack".into(), operator: Operator::In, values }];
    Reach::Selector(NodeSelector {
        node_selector_terms: vec![NodeSelectorTerm { match_expressions, ..Default::default() }],
    })
}

#[test]
fn config_is_the_classes_and_then_what_the_claim_has_for_the_chosen_requests() {
    let class = Class { name: "tuned".into(), config: vec![opaque(0)], ..Class::default() };
    let world = World::new(numbered(3)).and(Object::Class(class));
    let tuned = |count| Alternative { class: "tuned".into(), ..want(count) };
    let mut claim = claim_of_choices([vec![want(1)], vec![want(9), tuned(1)]]);
    for (number, requests) in (1..).zip([&["r1/a0"][..], &["r1"], &["r0", "r1/a1"], &[]]) {
        claim.config.push(ClaimConfig {
            requests: requests.iter().map(|&r| r.into()).collect(),
            opaque: opaque(number),
        });
    }
    let expected = json!([
        {"source": "FromClass", "requests": ["r1/a1"], "opaque": opaque(0)},
        {"source": "FromClaim", "requests": ["r1"], "opaque": opaque(2)},
        {"source": "FromClaim", "opaque": opaque(3)},
        {"source": "FromClaim", "opaque": opaque(4)},
    ]);
    assert_eq!(allocation(&world, claim)["devices"]["config"], expected);
}

#[test]
fn the_node_selector_says_where_all_of_the_devices_can_be_used() {
    let selector = |devices: Vec<(Reach, bool)>| {
        let count = devices.len() as u64;
        let devices =
            numbered(9).zip(devices).map(|(d, (reach, binds_to_node))| Device { reach, binds_to_node, ..d });
        let world =
            World::empty().and(Object::Slice(Slice { reach: Reach::PerDevice, ..slice("pool", devices) }));
        allocation(&world, claim([want(count)]))["nodeSelector"].clone()
    };
    let this_node = json!(NodeSelector::only(&NODE.into()));
    assert_eq!(selector(vec![(Reach::AllNodes, false)]), Value::Null);
    assert_eq!(selector(vec![(Reach::AllNodes, true)]), this_node);
    assert_eq!(selector(vec![(on_racks(&["1"]), false), (Reach::Node(NODE.into()), false)]), this_node);
    let racks = [&["1", "2"][..], &["2", "1"], &["1"]].map(|racks| (on_racks(racks), false));
    let rack_in = |values: &[&str]| json!({"key": "rack", "operator": "In", "values": values});
    let joint = json!({"nodeSelectorTerms": [{"matchExpressions": [rack_in(&["1", "2"]), rack_in(&["1"])]}]});
    assert_eq!(selector(racks.into()), joint);
}

#[test]
fn a_result_carries_what_the_kubelet_needs_from_the_slice() {
    let ready = vec!["Attached".into()];
    let failed = vec!["Lost".into()];
    let device = Device { binding_conditions: ready, binding_failure_conditions: failed, ..nic("nic", 100) };
    let slice = Slice { skip_node_operations: vec!["*".into()], ..slice("pool", [device]) };
    let expected = json!([{
        "request": "r0", "driver": DRIVER, "pool": "pool", "device": "nic", "shareID": "",
        "consumedCapacity": {"bandwidth": "10"}, "skipNodeOperations": ["*"],
        "bindingConditions": ["Attached"], "bindingFailureConditions": ["Lost"],
    }]);
    let world = World::empty().and(Object::Slice(slice));
    assert_eq!(allocation(&world, claim([bandwidth(10)]))["devices"]["results"], expected);
}

#[test]
fn alternatives_that_would_overfill_the_claim_are_passed_over() {
    let world = World::new(numbered(80));
    let request = vec![want(u64::MAX), want(30), want(16), want(2)];
    for placement in [Placement::BestFit, Placement::FirstFit] {
        let requests = |count| claim_of_choices(vec![request.clone(); count]);
        assert_eq!(world.chosen(&[requests(2)], placement).len(), 30 + 2);
        assert_eq!(world.chosen(&[requests(3)], placement).len(), 16 + 2 + 2);
        assert_eq!(world.chosen(&[requests(1), requests(1), requests(0)], placement).len(), 30 + 30);
    }
}

#[test]
fn the_largest_quantities_do_not_overflow() {
    let huge = |nanos| Quantity::from_nanos(nanos, Notation::Decimal);
    let capacity = vec![("bandwidth".into(), Capacity { value: huge(i128::MAX), ..Default::default() })];
    let world = World::new(["a", "b"].map(|name| Device { capacity: capacity.clone(), ..nic(name, 0) }));
    let share =
        |less| Alternative { capacity: vec![("bandwidth".into(), huge(i128::MAX - less))], ..want(1) };
    assert_eq!(world.chosen(&[claim((0..2).map(share))], Placement::BestFit), ["a", "b"]);
    assert!(matches!(
        world.allocate(&[claim((0..32).map(share))], Options::default()),
        Outcome::Unallocatable(_)
    ));
}

#[test]
fn an_overdrawn_counter_stops_neither_a_further_share_nor_a_device_that_does_not_draw_on_it() {
    let devices = [nic("port", 100).drawing("card", &[("lanes", 8)]), nic("spare", 100)];
    let mut world = World::with_counters(devices, [counter_set("card", &[("lanes", 4)])])
        .holding(key(9), vec![share_of("pool", "port", &[("bandwidth", 10)])]);
    let both = claim([Alternative { amount: Amount::Exactly(2), ..bandwidth(10) }]);
    let Outcome::Allocated(allocations) = world.allocate(&[both], Options::default()) else {
        panic!("no fit")
    };
    assert_eq!(world.try_holds(&allocations), Ok(()));
}
