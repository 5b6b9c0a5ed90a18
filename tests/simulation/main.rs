//! Drives the real ledger and planner against a model API server, through seeded faults: lost
//! replies, late commits, conflicts, stale watches, relists, crashes, changes of leader, slow
//! searches, hardware that changes, a second allocator behind the guard, and a scheduler that knows
//! nothing of devices. Some runs preempt and save up, and those of `groups` have controllers that replace pods.

mod agreement;
mod backfill;
mod binds;
mod blind;
mod calm;
mod constraints;
mod contests;
mod disruptions;
mod evictions;
mod groups;
mod hardware;
mod held_back;
mod placements;
mod plugins;
mod replica;
mod rival;
mod server;
mod setup;
mod tenants;
mod users;
mod verdict;
mod world;

use claimant::selector::Selectors;
use setup::{Flags, Sabotage, Setup};
use world::World;

/// `SIMULATION_SEEDS=FROM..TO` runs others.
fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("SIMULATION_SEEDS").unwrap_or("0..60".into());
    let (from, to) = range.split_once("..").expect("a range");
    from.parse().unwrap()..to.parse().unwrap()
}

/// How each of the seeds that breaks an invariant does.
fn failures(
    seeds: impl Iterator<Item = u64>,
    setup: Setup,
    trial: fn(World) -> Result<(), String>,
) -> impl Iterator<Item = String> {
    let selectors = Selectors::default();
    seeds.filter_map(move |seed| {
        Some(format!("seed {seed}: {}", trial(World::new(seed, setup, &selectors)).err()?))
    })
}

/// The first of so many parts of the seeds, for the trials that take long.
fn some_seeds(parts: usize) -> impl Iterator<Item = u64> {
    seeds().take(seeds().count().div_ceil(parts))
}

fn first_failure(setup: Setup) -> Option<String> {
    failures(seeds(), setup, |world| world.run()).next()
}

const ALONE: Setup =
    Setup { guarded: false, rival: false, placing: false, flags: None, config: "", sabotage: None };
const GUARDED: Setup = Setup { guarded: true, rival: true, ..ALONE };
const PLACING: Setup = Setup { placing: true, ..GUARDED };
const PREEMPTING: Setup = Setup { flags: Some(Flags::BOTH), ..PLACING };

fn assert_fails(sabotage: Sabotage, setup: Setup, symptom: &str) {
    let failure = first_failure(Setup { sabotage: Some(sabotage), ..setup }).expect("no seed failed");
    assert!(failure.contains(symptom), "{failure}");
}

#[test]
fn alone_it_is_safe_and_serves_every_pod_that_fits() {
    assert_eq!(first_failure(ALONE), None);
}

#[test]
fn the_guard_keeps_it_so_beside_a_second_allocator() {
    assert_eq!(first_failure(GUARDED), None);
}

#[test]
fn a_second_allocator_without_the_guard_gives_a_device_twice() {
    let failure = first_failure(Setup { rival: true, ..ALONE }).expect("no seed failed");
    assert!(failure.contains("given twice"), "{failure}");
}

#[test]
fn ending_a_hold_on_the_reply_gives_a_device_twice() {
    assert_fails(Sabotage::RetireOnReply, ALONE, "given twice");
}

#[test]
fn ending_a_hold_on_a_timeout_gives_a_device_twice() {
    assert_fails(Sabotage::RetireOnTimeout, ALONE, "given twice");
}

#[test]
fn without_fences_holds_leak() {
    assert_fails(Sabotage::NoFences, GUARDED, "hold");
}

#[test]
fn reversed_priorities_are_noticed() {
    assert_fails(Sabotage::ReversePriorities, ALONE, "has a higher priority");
}

#[test]
fn a_bind_call_that_succeeds_without_its_binding_is_noticed() {
    assert_fails(Sabotage::LoseBindings, ALONE, "was never bound");
}

#[test]
fn it_places_and_defers_pods_safely_beside_a_blind_scheduler() {
    assert_eq!(first_failure(PLACING), None);
}

#[test]
fn giving_devices_back_in_one_write_takes_them_from_a_running_pod() {
    assert_fails(Sabotage::DeallocateAtOnce, PLACING, "lost devices");
}

#[test]
fn a_group_that_is_ungated_in_part_is_noticed() {
    assert_fails(Sabotage::HideGroupSize, PLACING, "ungated before its group");
}

#[test]
fn a_group_in_two_racks_is_noticed() {
    assert_fails(Sabotage::HideTopology, PLACING, "two racks");
}

#[test]
fn it_preempts_and_saves_up_safely() {
    // In 157 the pod of a bind call ends while the call waits for its victims.
    assert_eq!(failures(some_seeds(5).chain([157]), PREEMPTING, |world| world.run()).next(), None);
}

#[test]
fn wrong_evictions_are_noticed() {
    for (sabotage, symptom) in [
        (Sabotage::ReversePriorities, "has no lower priority"),
        (Sabotage::InflateBudget, "past their budget"),
        (Sabotage::HideTaints, "would not fit"),
    ] {
        let setup = Setup { sabotage: Some(sabotage), ..PREEMPTING };
        let mut failures = failures(0..60, setup, |world| world.preempt_on_broken_hardware());
        assert!(failures.any(|failure| failure.contains(symptom)), "no seed failed with: {symptom}");
    }
}

#[test]
fn one_set_of_victims_is_enough_through_restarts() {
    // In 22 a budget is seen ahead of its pods, and in 98 a plan lands during the search for another.
    assert_eq!(
        failures(some_seeds(4).chain([22, 98]), PREEMPTING, |world| world.preempt_once()).next(),
        None
    );
}

#[test]
fn without_the_stored_plan_a_second_set_is_evicted() {
    let setup = Setup { sabotage: Some(Sabotage::ForgetNominations), ..PREEMPTING };
    assert!(
        failures(0..60, setup, |world| world.preempt_once()).any(|failure| failure.contains("second set"))
    );
}

#[test]
fn nothing_is_freed_or_saved_for_a_pod_that_its_quota_forbids() {
    assert_eq!(failures(some_seeds(10), PREEMPTING, |world| world.preempt_over_quota()).next(), None);
}

#[test]
fn a_group_that_is_half_evicted_is_finished_without_its_preemptor() {
    assert_eq!(failures(some_seeds(4), PREEMPTING, |world| world.lose_the_preemptor()).next(), None);
}

#[test]
fn an_eviction_that_costs_a_job_a_retry_is_noticed() {
    let setup = Setup { sabotage: Some(Sabotage::HideJobs), ..PREEMPTING };
    assert!(
        failures(0..60, setup, |world| world.lose_the_preemptor()).any(|failure| failure.contains("retry"))
    );
}

#[test]
fn nobody_is_evicted_long_before_the_slowest_victim_has_gone() {
    assert_eq!(failures(some_seeds(10), PREEMPTING, |world| world.wait_for_a_slow_victim()).next(), None);
    let setup = Setup { sabotage: Some(Sabotage::HideGrace), ..PREEMPTING };
    assert!(
        failures(0..60, setup, |world| world.wait_for_a_slow_victim())
            .any(|failure| failure.contains("long before"))
    );
}

#[test]
fn a_plan_without_progress_lapses_and_is_not_made_again() {
    assert_eq!(failures(0..3, PREEMPTING, |world| world.preempt_without_progress()).next(), None);
}

#[test]
fn savings_yield_to_an_urgent_pod_of_another_scheduler() {
    assert_eq!(failures(some_seeds(20), PREEMPTING, |world| world.yield_savings()).next(), None);
}

#[test]
fn a_tenant_cannot_put_off_its_deadline_or_take_room_by_an_annotation() {
    assert_eq!(failures(some_seeds(3), PLACING, |world| world.patch_own_placement()).next(), None);
}

#[test]
fn a_crowd_of_unlike_pods_does_not_change_the_order() {
    assert_eq!(failures(0..4, PLACING, |world| world.keep_order_in_a_crowd()).next(), None);
}

#[test]
fn the_controller_and_simulate_agree_on_nodes_devices_and_victims() {
    // The default strategy is left out: a controller learns from waiting pods too, and `simulate` only from earlier ones.
    let setup =
        Setup { flags: Some(Flags::PREEMPTION), config: "scoring: {strategy: MostAllocated}", ..PLACING };
    let selectors = Selectors::default();
    let agreed = |seed| {
        World::new(seed, setup, &selectors)
            .agree_with_simulate()
            .unwrap_or_else(|wrong| panic!("seed {seed}: {wrong}"))
    };
    let fates: Vec<_> = seeds().flat_map(agreed).collect();
    for (pods, has_victims) in [(0, false), (1, false), (1, true), (3, false), (3, true)] {
        let is_such =
            |fate: &agreement::Fate| fate.nodes.len() == pods && fate.victims.is_empty() != has_victims;
        assert!(fates.iter().any(is_such), "no case places {pods} pods, with victims {has_victims}");
    }
}

#[test]
fn a_plugins_gpus_are_shared_out_through_faults() {
    assert_eq!(failures(some_seeds(3), PLACING, |world| world.share_a_plugins_gpus()).next(), None);
}

#[test]
fn volumes_affinity_and_zones_hold_through_faults() {
    assert_eq!(failures(some_seeds(4), PLACING, |world| world.keep_constraints()).next(), None);
    for (sabotage, symptom) in [
        (Sabotage::HideVolumes, "volume"),
        (Sabotage::HideAffinity, "avoid"),
        (Sabotage::HideZones, "two zones"),
    ] {
        let setup = Setup { sabotage: Some(sabotage), ..PLACING };
        let mut failures = failures(0..60, setup, |world| world.keep_constraints());
        assert!(failures.any(|failure| failure.contains(symptom)), "no seed failed with: {symptom}");
    }
}

#[test]
fn a_pod_that_its_spread_holds_back_is_placed_as_soon_as_a_counted_pod_arrives() {
    assert_eq!(failures(0..2, PLACING, |world| world.spread_until_a_pod_arrives()).next(), None);
}

#[test]
fn a_cordon_during_the_search_is_noticed_at_the_commit() {
    assert_eq!(failures(0..8, PLACING, |world| world.cordon_during_a_search()).next(), None);
}

#[test]
fn a_nomination_saves_devices_in_the_zone_of_its_cpus() {
    assert_eq!(failures(0..2, PREEMPTING, |world| world.nominate_within_a_zone()).next(), None);
}

#[test]
fn the_search_for_victims_leaves_a_narrowed_group_its_room() {
    assert_eq!(failures(0..2, PREEMPTING, |world| world.preempt_beside_a_narrowed_group()).next(), None);
}

#[test]
fn saving_up_serves_a_large_pod_among_endless_small_ones() {
    assert_eq!(failures(some_seeds(10), PREEMPTING, |world| world.outlast_small_pods()).next(), None);
}

#[test]
fn a_saver_starts_no_later_than_it_was_told_whatever_its_borrowers_do() {
    let selectors = Selectors::default();
    let run = |seed| {
        World::new(seed, PREEMPTING, &selectors)
            .start_as_told()
            .unwrap_or_else(|wrong| panic!("seed {seed}: {wrong}"))
    };
    let loans: Vec<_> = some_seeds(5).map(run).collect();
    assert!(loans.iter().any(|loans| loans.made.len() > 1), "no saver lent twice");
    assert!(loans.iter().any(|loans| !loans.outstaying.is_empty()), "no borrower outstayed its loan");
}

#[test]
fn a_borrower_that_is_left_to_stay_is_noticed() {
    let setup = Setup { sabotage: Some(Sabotage::RefuseDeletions), ..PREEMPTING };
    let mut failures = failures(0..60, setup, |world| world.start_as_told().map(drop));
    assert!(failures.any(|failure| failure.contains("later than")));
}

#[test]
fn without_saving_up_the_large_pod_starves() {
    let selectors = Selectors::default();
    let setup = Setup { flags: Some(Flags::PREEMPTION), ..PLACING };
    for seed in 0..3 {
        let failure = World::new(seed, setup, &selectors).outlast_small_pods().unwrap_err();
        assert!(failure.contains("starves"), "seed {seed}: {failure}");
    }
}
