//! What counts against the budget, and what is left when it runs out.

use claimant::{
    allocator::{Budget, Options, Outcome},
    model::Alternative,
};

use crate::world::*;

#[test]
fn a_dear_selector_uses_up_the_budget_whether_or_not_its_verdicts_are_remembered() {
    let world = World::new(numbered(4));
    let looping = |turns| {
        [claim([Alternative {
            selectors: vec![format!("lists.range({turns}).all(i, i >= 0)").into()],
            ..want(1)
        }])]
    };
    let within = |steps| Options { budget: Budget::steps(steps), ..Options::default() };
    assert!(matches!(world.allocate(&looping(100), within(50_000)), Outcome::Allocated(_)));
    for _cold_then_warm in 0..2 {
        assert_eq!(world.allocate(&looping(10_000), within(50_000)), Outcome::Undecided);
        assert!(matches!(world.allocate(&looping(10_000), Options::default()), Outcome::Allocated(_)));
    }
}

#[test]
fn many_small_selectors_use_up_the_quick_budget_but_not_the_full_one() {
    let world = World::new(numbered(8));
    let request = |request: usize| {
        let selectors = (0..32).map(|at| format!("{request} + {at} != 987654321").into()).collect();
        Alternative { selectors, ..want(1) }
    };
    let claims = [claim((0..8).map(request))];
    assert_eq!(
        world.allocate(&claims, Options { budget: Budget::QUICK, ..Options::default() }),
        Outcome::Undecided
    );
    assert!(matches!(world.allocate(&claims, Options::default()), Outcome::Allocated(_)));
}

#[test]
fn a_conflict_that_could_not_be_narrowed_blames_no_limit_that_is_out_of_reach() {
    let devices = numbered(7).map(|device| device.drawing("rack", &[("watts", 1)]));
    let world = World::with_counters(devices, [counter_set("rack", &[("watts", 100)])]);
    let conflict = |power: u32| {
        let options = Options { budget: Budget::steps(2u64.pow(power)), ..Options::default() };
        match world.allocate(&[claim(vec![want(1); 8])], options) {
            Outcome::Unallocatable(diagnosis) => diagnosis.conflict,
            _ => None,
        }
    };
    let cheapest = (0..20).find_map(conflict).unwrap();
    assert_eq!((cheapest.minimal, cheapest.requests.len(), cheapest.limits), (false, 8, vec![]));
}
