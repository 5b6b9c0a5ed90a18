//! What holds, earmarks and bindings take, and what ends each.

use super::*;

fn claim(name: &str, version: u64) -> Claim {
    Claim { version: Version(version), ..Claim::new(ClaimKey::new("team", name), Ok(Arc::default())) }
}

fn the_device() -> Arc<Allocation> {
    let results = vec![DeviceResult { device: "gpu".into(), ..DeviceResult::default() }];
    Arc::new(Allocation {
        devices: AllocatedDevices { results, config: Vec::new() },
        ..Allocation::default()
    })
}

/// One device, and version 1 of the claims `a` and `b`.
fn ledger() -> Ledger {
    let mut ledger = Ledger::default();
    let devices = vec![Device { name: "gpu".into(), ..Device::default() }];
    ledger.apply(Object::Slice(Slice {
        slice_count: 1,
        reach: Reach::AllNodes,
        devices,
        ..Slice::default()
    }));
    ["a", "b"].into_iter().for_each(|name| ledger.apply(Object::Claim(claim(name, 1))));
    ledger
}

fn hold(ledger: &mut Ledger, claim: &Claim) -> Result<(), HoldRefusal> {
    ledger.take_holds(&[(claim, &the_device())], Moment::ZERO)
}

fn has_freed(ledger: &mut Ledger) -> bool {
    !ledger.take_effects().freed_pools.is_empty()
}

#[test]
fn a_hold_keeps_its_device_until_the_claim_has_another_version() {
    let mut ledger = ledger();
    assert_eq!(hold(&mut ledger, &claim("a", 2)), Err(HoldRefusal::Stale));
    assert_eq!(hold(&mut ledger, &claim("a", 1)), Ok(()));
    assert_eq!(hold(&mut ledger, &claim("a", 1)), Err(HoldRefusal::AlreadyHeld));
    ledger.apply(Object::Claim(claim("a", 1)));
    assert!(matches!(hold(&mut ledger, &claim("b", 1)), Err(HoldRefusal::NoRoom(_))));
    ledger.apply(Object::Claim(claim("a", 2)));
    assert!(has_freed(&mut ledger));
    assert_eq!(hold(&mut ledger, &claim("b", 1)), Ok(()));
}

#[test]
fn holds_are_taken_together_or_not_at_all() {
    let mut ledger = ledger();
    let both = [(&claim("a", 1), &the_device()), (&claim("b", 1), &the_device())];
    assert!(matches!(ledger.take_holds(&both, Moment::ZERO), Err(HoldRefusal::NoRoom(_))));
    assert_eq!(ledger.holds().count(), 0);
}

#[test]
fn a_device_is_never_free_on_its_way_from_earmarked_to_held_to_stored() {
    let mut ledger = ledger();
    let pod = PodKey::new("team", "p");
    ledger.earmark(&pod, vec![(claim("a", 1).key, the_device())]);
    hold(&mut ledger, &claim("a", 1)).unwrap();
    ledger.earmark(&pod, Vec::new());
    ledger.apply(Object::Claim(Claim { allocation: Some(the_device()), ..claim("a", 2) }));
    assert!(!has_freed(&mut ledger));
    assert_eq!(ledger.holds().count(), 0);
    ledger.delete(&ObjectKey::Claim(claim("a", 2).key));
    assert!(has_freed(&mut ledger));
}

#[test]
fn an_earmark_shows_in_views_but_refuses_no_hold() {
    let mut ledger = ledger();
    ledger.earmark(&PodKey::new("team", "p"), vec![(claim("a", 1).key, the_device())]);
    assert_eq!(ledger.view(&Arc::default()).uses().count(), 1);
    assert_eq!(hold(&mut ledger, &claim("b", 1)), Ok(()));
}

#[test]
fn a_binding_lasts_until_the_watch_shows_its_pod_bound_replaced_or_gone() {
    let pod = Pod { key: PodKey::new("team", "p"), uid: "1".into(), ..Pod::default() };
    let binding = AssumedPod { pod: Arc::new(pod.clone()), node: "a".into() };
    let bound = Pod { node: Some("a".into()), ..pod.clone() };
    let replaced = Pod { uid: "2".into(), ..pod.clone() };
    for (seen, lasts) in
        [(Some(pod.clone()), true), (Some(bound), false), (Some(replaced), false), (None, false)]
    {
        let mut ledger = Ledger::default();
        assert!(ledger.assume_bound(binding.clone()));
        assert!(!ledger.assume_bound(binding.clone()));
        ledger.set_pod(&pod.key, seen.clone());
        assert_eq!(ledger.bindings_to(&binding.node).count(), usize::from(lasts), "{seen:?}");
    }
}

#[test]
fn a_clone_and_its_original_do_not_see_each_others_changes() {
    let mut original = ledger();
    let mut clone = original.clone();
    assert_eq!(hold(&mut original, &claim("a", 1)), Ok(()));
    assert_eq!(hold(&mut clone, &claim("b", 1)), Ok(()));
    assert!(original.hold(&claim("b", 1).key).is_none());
}
