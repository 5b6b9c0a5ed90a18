//! Shapes on which blind backtracking takes ages. Each answer is known by construction, and each
//! has to come within the quick budget, under both placements.

use claimant::{
    allocator::{Budget, Options, Outcome},
    model::{ClaimSpec, ConstraintKind::Match},
};
use fastrand::Rng;

use crate::world::*;

#[track_caller]
fn assert_decides(mut world: World, claims: &[ClaimSpec], fits: bool) {
    for placement in PLACEMENTS {
        match world.allocate(claims, Options { placement, budget: Budget::QUICK, ..Options::default() }) {
            Outcome::Allocated(allocations) if fits => assert_eq!(world.try_holds(&allocations), Ok(())),
            Outcome::Unallocatable(_) if !fits => {}
            outcome => panic!("{placement:?}: {outcome:?}"),
        }
    }
}

/// `claims(most)` fits, and one more does not.
#[track_caller]
fn assert_limit(world: impl Fn() -> World, most: usize, claims: impl Fn(usize) -> Vec<ClaimSpec>) {
    assert_decides(world(), &claims(most), true);
    assert_decides(world(), &claims(most + 1), false);
}

fn nics(count: usize) -> World {
    World::new((0..count).map(|at| nic(format!("nic{at}"), 100)))
}

#[test]
fn one_request_too_many() {
    assert_limit(|| World::new(numbered(32)).busy("d7"), 31, |n| vec![claim(vec![want(1); n])]);
}

#[test]
fn nested_selectors_with_the_narrowest_last() {
    let nested = |n: usize| {
        (0..n).map(|at| want(1).such_that(&format!("index < {}", 24 - at % 24))).collect::<Vec<_>>()
    };
    assert_limit(|| World::new(numbered(40)), 24, |n| vec![claim(nested(n))]);
}

#[test]
fn pairs_on_roots_that_each_have_a_device_to_spare() {
    let sort = |index: i64| if index % 3 == 2 { index / 3 % 2 } else { index % 3 };
    let devices =
        || numbered(45).zip(0..).map(|(d, index)| d.with("root", index / 3).with("sort", sort(index)));
    let pairs = |n: usize| {
        let requests = (0..2 * n).map(|at| want(1).such_that(&format!("sort == {}", at / n)));
        vec![(0..n).fold(claim(requests), |claim, pair| claim.under(Match, "root", &[pair, n + pair]))]
    };
    assert_limit(|| World::new(devices()), 15, pairs);
}

#[test]
fn claims_that_each_take_most_of_a_group() {
    // No two groups are alike, and none holds two claims.
    let groups = || {
        (0..12).flat_map(|group| {
            (0..13 + group).map(move |at| device(format!("d{group}-{at}")).with("group", group))
        })
    };
    assert_limit(|| World::new(groups()), 12, |n| vec![claim([want(13)]).same("group"); n]);
}

#[test]
fn claims_of_different_sizes_on_groups() {
    let groups = || World::new(numbered(56).zip(0..).map(|(device, index)| device.with("group", index / 7)));
    assert_limit(groups, 8, |n| (0..n as u64).map(|at| claim([want(4 + at % 4)]).same("group")).collect());
}

#[test]
fn distinct_values_run_out() {
    let world = || World::new(numbered(96).zip(0..).map(|(device, index)| device.with("lane", index % 24)));
    assert_limit(world, 24, |n| vec![claim(vec![want(1); n]).distinct("lane")]);
    assert_limit(world, 24, |n| vec![claim([want(n as u64)]).distinct("lane")]);
}

#[test]
fn two_distinct_constraints_on_a_grid_with_a_hole() {
    // Eight rows and eight columns cover all of the devices.
    let cells =
        || (0..20).flat_map(|row| (0..20).map(move |column| (row, column))).filter(|(r, c)| *r < 8 || *c < 8);
    let world =
        || World::new(cells().map(|(r, c)| device(format!("d{r}-{c}")).with("row", r).with("column", c)));
    assert_limit(world, 16, |n| vec![claim([want(n as u64)]).distinct("row").distinct("column")]);
}

#[test]
fn small_partitions_leave_room_for_large_ones() {
    assert_limit(|| partitioned(6), 24, |n| vec![claim([partitions(n as u64, 11), partitions(6, 34)])]);
    let singly = |n| vec![claim(vec![partitions(1, 11); n].into_iter().chain(vec![partitions(1, 44); 8]))];
    assert_limit(|| partitioned(8), 23, |n| [singly(n - 1), vec![claim([partitions(2, 11)])]].concat());
}

#[test]
fn partitions_that_fit_by_volume_and_not_by_position() {
    // A 4g partition leaves two pairs of slices, and a 2g partition can start on only one of them.
    let mix = |n: usize| vec![claim([partitions(n as u64, 22), partitions(2, 12), partitions(6, 44)])];
    assert_limit(|| partitioned(8), 12, mix);
}

#[test]
fn claims_for_several_partitions_of_one_gpu() {
    let on_one_gpu = claim([partitions(2, 11), partitions(1, 22)]).same("gpu");
    assert_limit(|| partitioned(8), 8, |n| vec![on_one_gpu.clone(); n]);
}

#[test]
fn one_counter_for_the_whole_pool() {
    let devices =
        || numbered(64).zip(0..).map(|(device, index)| device.drawing("rack", &[("watts", 200 - index)]));
    let world = || World::with_counters(devices(), [counter_set("rack", &[("watts", (137..157).sum())])]);
    assert_limit(world, 20, |n| vec![claim([want(n as u64)])]);
    assert_limit(world, 20, |n| vec![claim(vec![want(1); n])]);
}

#[test]
fn shares_that_fit_by_volume_only() {
    assert_limit(|| nics(15), 30, |n| vec![claim(vec![bandwidth(40); n])]);
    assert_limit(|| nics(15), 30, |n| vec![claim((0..n as i64).map(|at| bandwidth(34 + at / 2)))]);
}

#[test]
fn shares_that_fill_every_device_exactly() {
    for (seed, (devices, each)) in (0..).zip([(10, 3), (10, 3), (8, 3), (8, 4), (6, 5)]) {
        let mut rng = Rng::with_seed(seed);
        let mut shares = Vec::new();
        while shares.len() < devices * each {
            let range = 100 / (each as i64 + 1) + 1..100 / (each as i64 - 1);
            let some: Vec<_> = (0..each).map(|_| rng.i64(range.clone())).collect();
            shares.extend(some.iter().filter(|_| some.iter().sum::<i64>() == 100));
        }
        if seed % 2 == 0 {
            shares.sort_unstable()
        } else {
            rng.shuffle(&mut shares)
        }
        assert_decides(nics(devices), &[claim(shares.into_iter().map(bandwidth))], true);
    }
}

#[test]
fn every_request_has_the_same_fallbacks() {
    let world = || World::new(numbered(30).zip(0..).map(|(device, index)| device.with("model", index % 3)));
    let models: Vec<_> = (0..3).map(|model| want(1).such_that(&format!("model == {model}"))).collect();
    assert_limit(world, 30, |n| vec![claim_of_choices(vec![models.clone(); n])]);
    let pairs: Vec<_> = (0..3).map(|model| want(3).such_that(&format!("model == {model}"))).collect();
    assert_limit(world, 9, |n| vec![claim_of_choices([pairs.clone()]); n]);
}

#[test]
fn a_misfit_behind_requests_that_have_nothing_to_do_with_it() {
    let easy = (0..12)
        .map(|at| vec![want(1).such_that(&format!("index > {}", 10 + at)), want(2).such_that("index > 10")]);
    let crowd = |n| vec![vec![want(1).such_that("index < 3")]; n];
    assert_limit(|| World::new(numbered(64)), 3, |n| vec![claim_of_choices(easy.clone().chain(crowd(n)))]);
}
