//! What selectors cost counts against the budget.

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
    assert!(matches!(world.allocate(&looping(100), within(10_000)), Outcome::Allocated(_)));
    for _cold_then_warm in 0..2 {
        assert_eq!(world.allocate(&looping(10_000), within(10_000)), Outcome::Undecided);
        assert!(matches!(world.allocate(&looping(10_000), Options::default()), Outcome::Allocated(_)));
    }
}
