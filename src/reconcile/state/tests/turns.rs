//! Whom a change wakes, and how much one turn does.

use super::*;
use crate::model::{Name, Pod, PodKey, PoolId};

fn pod(name: &str, claim: &str) -> Pod {
    let entries = vec![Entry { name: "gpu".into(), source: Source::Claim(claim.into()) }];
    Pod {
        key: PodKey::new("team", name),
        uid: name.into(),
        node: Some("node".into()),
        entries,
        ..Pod::default()
    }
}

/// Takes every turn that there is. Gives the pods that had one, and the writes.
fn run(state: &mut State) -> (Vec<Name>, Vec<Write>) {
    let mut pods = Vec::new();
    let mut writes = Vec::new();
    while state.has_work(at(0)) {
        let Some(turn) = state.begin(Clock { now: at(0), wall: Timestamp::UNIX_EPOCH, entropy: 0 }) else {
            continue;
        };
        pods.extend(turn.pod().map(|pod| pod.key.name.clone()));
        let actions = state.commit(turn.plan(&Selectors::default(), Budget::FULL), at(0));
        writes.extend(actions.into_iter().map(|action| action.write));
    }
    (pods, writes)
}

#[test]
fn a_freed_device_wakes_only_the_pods_that_can_use_its_pool() {
    let mut state = leader();
    for driver in ["gpu", "nic"] {
        let selectors = vec![format!("device.driver == '{driver}'").into()];
        let pool = PoolId { driver: driver.into(), name: "pool".into() };
        let devices = vec![Device { name: "only".into(), ..Device::default() }];
        let slice = Slice {
            name: driver.into(),
            pool,
            slice_count: 1,
            reach: Reach::AllNodes,
            devices,
            ..Slice::default()
        };
        let results = vec![DeviceResult {
            driver: driver.into(),
            pool: "pool".into(),
            device: "only".into(),
            ..DeviceResult::default()
        }];
        let allocation =
            Allocation { devices: AllocatedDevices { results, config: Vec::new() }, ..Allocation::default() };
        let holder =
            Claim { key: ClaimKey::new("other", driver), allocation: Some(allocation.into()), ..claim(1) };
        let request = Alternative { name: "r".into(), class: driver.into(), ..Alternative::default() };
        let requests = vec![Request { name: "r".into(), alternatives: vec![request] }];
        let wanted = Claim::new(
            ClaimKey::new("team", driver),
            Ok(Arc::new(ClaimSpec { requests, ..ClaimSpec::default() })),
        );
        for object in [
            Object::Class(Class { name: driver.into(), selectors, ..Class::default() }),
            Object::Slice(slice),
            Object::Claim(holder),
            Object::Claim(wanted),
            Object::Pod(pod(driver, driver)),
        ] {
            show(&mut state, object, at(0));
        }
    }
    assert_eq!(run(&mut state).0, ["gpu", "nic"]);
    state.observe(Event::Deleted(ObjectKey::Claim(ClaimKey::new("other", "nic")), Version(2)), at(0));
    assert_eq!(run(&mut state).0, ["nic"]);
}

#[test]
fn pods_that_share_a_claim_are_reserved_in_one_write_if_they_all_fit() {
    for (max_consumers, expected) in [(4, &["a", "b", "c"][..]), (3, &["a"])] {
        let mut state = leader();
        state.ledger.features.max_consumers = max_consumers;
        show(&mut state, Object::Claim(Claim { allocation: Some(allocation()), ..claim(2) }), at(0));
        let mut needs_more = pod("d", "c");
        needs_more.entries.push(Entry { name: "other".into(), source: Source::Claim("missing".into()) });
        let leaving = Pod { deleting: true, ..pod("e", "c") };
        for pod in [pod("a", "c"), pod("b", "c"), pod("c", "c"), needs_more, leaving] {
            show(&mut state, Object::Pod(pod), at(0));
        }
        let (_, writes) = run(&mut state);
        let [Write::Reserve { consumers, .. }] = &writes[..] else { panic!("{writes:?}") };
        assert_eq!(Vec::from_iter(consumers.iter().map(|consumer| consumer.name.as_str())), expected);
    }
}

#[test]
fn the_time_to_serve_runs_from_when_the_pod_is_seen_on_its_node() {
    let mut state = leader();
    let pinned = pod("p", "c");
    show(&mut state, Object::Pod(Pod { node: None, ..pinned.clone() }), at(1));
    assert_eq!(state.backlog.serving_since(&pinned.key), None);
    show(&mut state, Object::Pod(pinned.clone()), at(2));
    state.begin(Clock { now: at(9), wall: Timestamp::UNIX_EPOCH, entropy: 0 }).unwrap();
    assert_eq!(state.backlog.serving_since(&pinned.key), Some(at(2)));
}
