//! What must be true before a PodGroup's reservation goes.

use super::*;
use crate::{
    claims::Grant,
    model::{Pod, PodGroup, PodGroupKey, PodKey},
    reconcile::Action,
};

fn entry(claim: &str) -> Entry {
    Entry { name: claim.into(), source: Source::Claim(claim.into()) }
}

fn group(uid: &str) -> PodGroup {
    let entries = vec![entry("c"), entry("second")];
    PodGroup { key: PodGroupKey::new("team", "g"), uid: uid.into(), entries, ..PodGroup::default() }
}

fn member(name: &str) -> Pod {
    Pod {
        key: PodKey::new("team", name),
        uid: name.into(),
        node: Some("node".into()),
        group: Some("g".into()),
        entries: vec![entry("c")],
        ..Pod::default()
    }
}

/// A leader that has the group `old`, and the one device reserved for it.
fn reserved() -> State {
    let mut state = leader();
    let reserved_for = vec![group("old").consumer()];
    show(&mut state, Object::PodGroup(group("old")), at(0));
    show(
        &mut state,
        Object::Claim(Claim { allocation: Some(allocation()), reserved_for, ..claim(2) }),
        at(0),
    );
    state
}

/// Takes every turn that there is.
fn releases(state: &mut State) -> Vec<Action> {
    let mut actions = Vec::new();
    while state.has_work(at(0)) {
        if let Some(turn) = state.begin(Clock { now: at(0), wall: Timestamp::UNIX_EPOCH, entropy: 0 }) {
            actions.extend(state.commit(turn.plan(&Selectors::default(), Budget::FULL), at(0)));
        }
    }
    actions.retain(|action| matches!(action.write, Write::Release { .. }));
    actions
}

fn delete_group(state: &mut State) {
    state.observe(Event::Deleted(ObjectKey::PodGroup(group("old").key), Version(3)), at(0));
}

#[test]
fn a_group_that_the_cache_lacks_is_read_live() {
    let mut state = reserved();
    assert!(releases(&mut state).is_empty());
    delete_group(&mut state);
    let release = releases(&mut state).remove(0);
    assert_eq!(release.reads(), [ObjectKey::PodGroup(group("old").key)]);
    assert!(release.confirmed(&[Object::PodGroup(group("old"))]).is_none());
    assert!(release.confirmed(&[Object::PodGroup(group("new"))]).is_some());
    assert!(release.confirmed(&[]).is_some());
}

#[test]
fn nothing_is_released_while_pod_groups_cannot_be_seen() {
    let mut state = reserved();
    state.ledger.set_pod_groups_served(false);
    delete_group(&mut state);
    assert!(releases(&mut state).is_empty());
}

#[test]
fn a_member_that_outlives_its_group_keeps_the_devices() {
    let mut state = reserved();
    show(&mut state, Object::Pod(Pod { started: true, ..member("p") }), at(0));
    delete_group(&mut state);
    assert!(releases(&mut state).is_empty());
    state.observe(Event::Deleted(ObjectKey::Pod(member("p").key), Version(4)), at(0));
    assert_eq!(releases(&mut state).len(), 1);
}

#[test]
fn a_failed_bind_is_undone_unless_another_member_has_come() {
    let failed = Pod { node: None, bind_token: Some("abandoned".into()), ..member("p") };
    let being_bound = Pod { node: None, bind_token: Some("node@1".into()), ..member("q") };
    let mut state = reserved();
    show(&mut state, Object::Pod(failed.clone()), at(0));
    let release = releases(&mut state).remove(0);
    assert_eq!(release.reads_members_of(), Some(&group("old").key));
    assert!(release.confirmed(&[Object::Pod(failed.clone())]).is_some());
    for other in [member("q"), being_bound] {
        assert!(release.confirmed(&[Object::Pod(other.clone())]).is_none());
        let mut state = reserved();
        show(&mut state, Object::Pod(other), at(0));
        show(&mut state, Object::Pod(failed.clone()), at(0));
        assert!(releases(&mut state).is_empty());
    }
}

#[test]
fn a_group_with_half_its_claims_gives_them_back_unless_a_member_needs_no_more() {
    let needs_both = |name| Pod { entries: group("old").entries, ..member(name) };
    for (other, expected) in [(needs_both("q"), 1), (member("q"), 0)] {
        let mut state = reserved();
        let second = Claim { key: ClaimKey::new("team", "second"), ..claim(1) };
        for object in [Object::Claim(second), Object::Pod(needs_both("p")), Object::Pod(other)] {
            show(&mut state, object, at(0));
        }
        assert_eq!(releases(&mut state).len(), expected);
    }
}

#[test]
fn assuming_a_groups_claim_adds_one_consumer_however_often() {
    let mut state = leader();
    show(&mut state, Object::PodGroup(group("old")), at(0));
    let mut needs = Needs::of(&state.ledger, &Arc::new(member("p")));
    let grants = [Grant { claim: claim(1).key, allocation: allocation(), fresh: true }];
    (0..300).for_each(|_| needs.assume(&grants));
    assert!(needs.are_reserved());
    assert_eq!(needs.entries[0].claim().unwrap().reserved_for, [group("old").consumer()]);
}
