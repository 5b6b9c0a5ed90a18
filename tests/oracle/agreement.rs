//! On random cases, the allocator and the oracle agree. `ORACLE_CASES` sets how many are tried.

use claimant::{
    allocator::{Budget, Conflict, Options, Outcome, Placement},
    model::Allocation,
};

use crate::{
    brute::{Oracle, first_solution, results, validate},
    random::{Case, case},
    world::{PLACEMENTS, key},
};

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("ORACLE_CASES").map_or(1000, |cases| cases.parse().expect("ORACLE_CASES is a number"))
}

#[test]
fn outcomes_and_choices_are_the_oracles() {
    let mut allocated = 0;
    let mut conflicts = 0;
    let mut errors = 0;
    for seed in seeds() {
        let mut case = case(seed);
        let view = case.world.view();
        let claims = case.claims.clone();
        let oracle = Oracle::new(&view, &claims, case.options);
        let first = first_solution(&oracle.menus()).filter(|_| !oracle.is_invalid);
        let is_error = oracle.is_invalid || (first.is_none() && oracle.has_failure());
        for placement in PLACEMENTS {
            match (case.world.allocate(&claims, Options { placement, ..case.options }), &first) {
                (Outcome::Allocated(allocations), Some(first)) => {
                    let expected = match placement {
                        Placement::FirstFit => Some(first.clone()),
                        Placement::BestFit => validate(&oracle.earliest(), &allocations),
                    };
                    let expected = expected.map(|taken| results(&taken, claims.len()));
                    let got = allocations.iter().map(|allocation| allocation.results().to_vec()).collect();
                    assert_eq!(Some(got), expected, "seed {seed}, {placement:?}");
                    assert_eq!(case.world.try_holds(&allocations), Ok(()), "seed {seed}, {placement:?}");
                    allocated += 1;
                }
                (Outcome::Unallocatable(diagnosis), None) if !is_error => {
                    assert!(diagnosis.cause("").message.ends_with(['.', '…']), "seed {seed}");
                    if let Some(conflict) = &diagnosis.conflict {
                        assert_is_a_conflict(conflict, &case, &oracle, seed);
                        conflicts += u64::from(conflict.minimal);
                    }
                }
                (Outcome::Error(_), None) if is_error => errors += 1,
                (outcome, _) => {
                    panic!("seed {seed}, {placement:?}: {outcome:?}, but fits: {}", first.is_some())
                }
            }
        }
    }
    let least = seeds().end / 20;
    assert!(
        allocated > least && conflicts > least && errors > least / 2,
        "{allocated}, {conflicts}, {errors}"
    );
}

/// The named requests do not fit by themselves. If that is minimal under all constraints, any fewer do.
fn assert_is_a_conflict<'a>(conflict: &Conflict, case: &Case, oracle: &'a Oracle<'a>, seed: u64) {
    let ids =
        case.claims.iter().enumerate().flat_map(|(at, c)| c.requests.iter().map(move |r| (key(at), &r.name)));
    let is_named = |(claim, name): &(_, &_)| {
        conflict.requests.iter().any(|id| id.claim == *claim && id.request == **name)
    };
    let named: Vec<_> =
        ids.zip(oracle.menus()).filter(|(id, _)| is_named(id)).map(|(_, menu)| menu).collect();
    assert!(first_solution(&named).is_none(), "seed {seed}: {conflict:?}");
    if conflict.minimal
        && conflict.constraints.len()
            == case.claims.iter().map(|claim| claim.constraints.len()).sum::<usize>()
    {
        for left_out in 0..named.len() {
            let rest = [&named[..left_out], &named[left_out + 1..]].concat();
            assert!(first_solution(&rest).is_some(), "seed {seed}: {conflict:?} is not minimal");
        }
    }
}

#[test]
fn more_budget_only_ever_turns_undecided_into_the_true_outcome() {
    let kind = std::mem::discriminant::<Outcome>;
    let mut undecided = 0;
    for (seed, placement) in seeds().step_by(10).zip(PLACEMENTS.into_iter().cycle()) {
        let Case { mut world, claims, options } = case(seed);
        let truth = world.allocate(&claims, Options { placement, ..options });
        let mut is_decided = false;
        for budget in (0..10).map(|power| Budget::steps(3u64.pow(power))) {
            let outcome = world.allocate(&claims, Options { placement, budget, ..options });
            if outcome == Outcome::Undecided && !is_decided {
                undecided += 1;
                continue;
            }
            is_decided = true;
            assert_eq!(kind(&outcome), kind(&truth), "seed {seed}, {budget:?}");
            let allocations: &[Allocation] = if let Outcome::Allocated(all) = &outcome { all } else { &[] };
            assert_eq!(world.try_holds(allocations), Ok(()), "seed {seed}, {budget:?}");
        }
    }
    assert!(undecided > 0);
}
