//! When holds are fenced, and when they may end without a fence.

use super::*;
use crate::model::{Kind, Pod, PodKey};

/// Has the leader decide to allocate the claim for a pod.
fn own_write(state: &mut State) -> Write {
    let entries = vec![Entry { name: "gpu".into(), source: Source::Claim("c".into()) }];
    let pod = Pod { key: PodKey::new("team", "p"), node: Some("node".into()), entries, ..Pod::default() };
    show(state, Object::Pod(pod), at(0));
    let turn = state.begin(Clock { now: at(0), wall: Timestamp::UNIX_EPOCH, entropy: 0 }).unwrap();
    state.commit(turn.plan(&Selectors::default(), Budget::FULL), at(0)).remove(0).write
}

fn first_fence_after(state: &mut State, seconds: u64) -> Option<u64> {
    (0..100).find(|delay| !state.fences().due(at(seconds + delay)).is_empty())
}

#[test]
fn our_own_write_is_fenced_only_once_it_has_been_sent_and_has_ended() {
    for (reply, fence) in
        [(Reply::Skipped, None), (Reply::Unknown("timeout".into()), Some(0)), (Reply::Conflict, Some(5))]
    {
        let mut state = leader();
        let write = own_write(&mut state);
        assert_eq!((state.ledger.holds().count(), first_fence_after(&mut state, 0)), (1, None));
        state.settle(&write, &reply, at(10));
        assert_eq!(first_fence_after(&mut state, 10), fence, "{reply:?}");
    }
}

#[test]
fn a_claim_whose_writes_keep_being_fenced_gets_more_time() {
    let mut state = leader();
    for (round, patience) in (1..).zip([5, 15, 40, 40]) {
        let now = 100 * round;
        show(&mut state, Object::Claim(claim(round)), at(now - 50));
        assert_eq!(state.reviewer().review(&claim(round), &allocation(), false, at(now)), Admission::Admit);
        assert_eq!(first_fence_after(&mut state, now), Some(patience));
    }
}

#[test]
fn a_slow_write_that_lands_gives_others_more_time_for_a_while() {
    for (next_at, patience) in [(100, 15), (700, 5)] {
        let mut state = leader();
        state.reviewer().review(&claim(1), &allocation(), false, at(0));
        show(&mut state, Object::Claim(Claim { allocation: Some(allocation()), ..claim(2) }), at(10));
        show(&mut state, Object::Claim(claim(3)), at(11));
        state.tick(at(next_at));
        state.reviewer().review(&claim(3), &allocation(), false, at(next_at));
        assert_eq!(first_fence_after(&mut state, next_at), Some(patience));
    }
}

#[test]
fn a_hold_that_cannot_be_fenced_ends_only_by_a_read_after_its_last_write_must_have() {
    let mut state = leader();
    for now in [0, 3] {
        assert_eq!(state.reviewer().review(&claim(1), &allocation(), false, at(now)), Admission::Admit);
    }
    state.fences().end_outlived_hold(&claim(1), at(500));
    assert!(state.fences().note_failure(&claim(1), "denied"), "a hold whose fence has not failed stays");
    assert!(matches!(state.reviewer().review(&claim(1), &allocation(), false, at(6)), Admission::Deny(_)));
    for (version, read_at, holds) in [(1, 122, 1), (2, 123, 1), (1, 123, 0)] {
        state.fences().end_outlived_hold(&claim(version), at(read_at));
        assert_eq!(state.ledger.holds().count(), holds, "{version} {read_at}");
    }
}

#[test]
fn nothing_is_admitted_while_the_watch_on_claims_is_broken_or_holds_are_drained() {
    let mut state = leader();
    let verdict = |state: &mut State| state.reviewer().review(&claim(1), &allocation(), false, at(1));
    state.observe(Event::Interrupted(Kind::Claim), at(0));
    assert!(matches!(verdict(&mut state), Admission::NotYet(_)));
    state.observe(Event::Resumed(Kind::Claim), at(0));
    state.observe(Event::Distrusted(Kind::Template), at(0));
    assert_eq!(verdict(&mut state), Admission::Admit);

    state.permission.set_draining(true);
    assert!(matches!(verdict(&mut state), Admission::Deny(_)));
    assert_eq!(
        (first_fence_after(&mut state, 1), state.permission.is_drained(&state.ledger, at(1))),
        (Some(0), false)
    );
    show(&mut state, Object::Claim(claim(2)), at(2));
    assert!(state.permission.is_drained(&state.ledger, at(2)));
}
