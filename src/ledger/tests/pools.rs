//! What the ledger remembers of pools, which nodes they reach, and which it offers without the guard.

use std::time::Duration;

use super::*;
use crate::model::{
    AllocatedDevices, Capacity, Claim, ClaimKey, Device, DeviceResult, NodeSelector, NodeSelectorTerm,
    Operator, Reach,
};

fn slice(name: &str, reach: Reach) -> Slice {
    let capacity = vec![("slots".into(), Capacity { value: 10.into(), ..Capacity::default() })];
    Slice {
        name: name.into(),
        pool: PoolId { driver: "example.com".into(), name: name.into() },
        slice_count: 1,
        reach,
        devices: vec![Device { name: "nic".into(), shareable: true, capacity, ..Device::default() }],
        ..Slice::default()
    }
}

fn verdict_on_share(ledger: &mut Ledger, slots: i64) -> Result<(), HoldRefusal> {
    let claim = Claim::new(ClaimKey::new("team", "new"), Ok(Arc::default()));
    ledger.apply(Object::Claim(claim.clone()));
    let result = DeviceResult {
        driver: "example.com".into(),
        pool: "pool".into(),
        device: "nic".into(),
        share_id: Some("1".into()),
        consumed_capacity: [("slots".into(), slots.into())].into(),
        ..DeviceResult::default()
    };
    let devices = AllocatedDevices { results: vec![result], config: Vec::new() };
    ledger.would_admit(&claim, &Arc::new(Allocation { devices, ..Allocation::default() }))
}

#[test]
fn a_pool_that_is_incomplete_is_judged_by_its_last_slices_for_a_while() {
    let mut ledger = Ledger::default();
    ledger.apply(Object::Slice(slice("pool", Reach::AllNodes)));
    let first_of_two =
        Slice { generation: 1, slice_count: 2, devices: Vec::new(), ..slice("pool", Reach::AllNodes) };
    ledger.apply(Object::Slice(first_of_two));
    for minutes in [0, 9] {
        ledger.forget_old_pools(Duration::from_mins(minutes));
        assert_eq!(verdict_on_share(&mut ledger, 10), Ok(()));
        assert!(matches!(verdict_on_share(&mut ledger, 11), Err(HoldRefusal::NoRoom(_))));
    }
    ledger.forget_old_pools(Duration::from_mins(10));
    assert!(matches!(verdict_on_share(&mut ledger, 1), Err(HoldRefusal::SliceMissing(_))));
}

#[test]
fn after_any_changes_a_pools_nodes_are_known_and_it_is_offered_exactly_if_all_are_dedicated() {
    const NAMES: [&str; 3] = ["a", "b", "c"];
    let has = |key: &str| Requirement { key: key.into(), operator: Operator::Exists, values: Vec::new() };
    let in_rack = NodeSelectorTerm { match_expressions: vec![has("rack")], match_fields: Vec::new() };
    let reaches = NAMES.map(|name| Reach::Node(name.into())).into_iter();
    let reaches: Vec<_> = reaches
        .chain([Reach::AllNodes, Reach::Selector(NodeSelector { node_selector_terms: vec![in_rack] })])
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut ledger = Ledger::default();
    ledger.keep_to_dedicated_nodes(vec![has("served")]);
    let mut verdicts = BTreeSet::new();
    for _ in 0..5000 {
        let name = random.choice(NAMES).unwrap();
        match random.u8(..8) {
            0 => ledger.delete(&ObjectKey::Node(name.into())),
            1 => ledger.delete(&ObjectKey::Slice(name.into())),
            2 | 3 => ledger.apply(Object::Slice(slice(name, random.choice(&reaches).unwrap().clone()))),
            _ => {
                let labels = ["served", "rack"]
                    .into_iter()
                    .filter(|_| random.u8(..4) > 0)
                    .map(|key| (key.into(), "".into()));
                let node = Node { name: name.into(), labels: labels.collect(), ..Node::default() };
                ledger.apply(Object::Node(Node { has_serve_taint: random.u8(..4) > 0, ..node }));
            }
        }
        for view in ledger.pools() {
            let reach = &view.pool.slices[0].reach;
            let is_missing = matches!(reach, Reach::Node(name) if ledger.node(name).is_none());
            let mut reached = ledger.nodes().filter(|node| reach.includes(node));
            let is_safe =
                !is_missing && reached.all(|node| node.has_serve_taint && node.labels.contains_key("served"));
            assert_eq!(view.shared_with.is_none(), is_safe, "{reach:?}");
            verdicts.insert(is_safe);
        }
        for node in ledger.nodes() {
            let indexed: Vec<_> = ledger.view(node).pools.iter().map(|view| view.pool.id.clone()).collect();
            for pool in ledger.pools().map(|view| view.pool) {
                let reached = ledger.nodes_reached_by(&pool.id);
                assert_eq!(indexed.contains(&pool.id), pool.is_visible_from(node));
                assert_eq!(reached.all || reached.named.contains(&node.name), pool.is_visible_from(node));
            }
        }
    }
    assert_eq!(verdicts.len(), 2);
}

#[test]
fn a_device_is_lost_once_its_pool_is_whole_without_it_or_has_long_been_missing() {
    let result = DeviceResult {
        driver: "example.com".into(),
        pool: "pool".into(),
        device: "nic".into(),
        ..DeviceResult::default()
    };
    let allocation = Allocation {
        devices: AllocatedDevices { results: vec![result.clone()], config: Vec::new() },
        ..Allocation::default()
    };
    let mut ledger = Ledger::default();
    ledger.apply(Object::Claim(Claim {
        allocation: Some(allocation.into()),
        ..Claim::new(ClaimKey::default(), Ok(Arc::default()))
    }));
    ledger.take_effects();
    for (minutes, is_lost) in [(0, false), (9, false), (10, true)] {
        ledger.forget_old_pools(Duration::from_mins(minutes));
        assert_eq!(ledger.has_lost(&result), is_lost);
    }
    for (slice_count, is_lost) in [(2, false), (1, true)] {
        ledger.apply(Object::Slice(Slice {
            slice_count,
            devices: Vec::new(),
            ..slice("pool", Reach::AllNodes)
        }));
        assert_eq!(ledger.has_lost(&result), is_lost);
    }
}
