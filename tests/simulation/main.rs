//! Drives the real ledger and planner against a model API server, through seeded faults: lost
//! replies, late commits, conflicts, stale watches, relists, crashes, changes of leader, slow
//! searches, hardware that changes, a second allocator behind the guard, and a scheduler that knows
//! nothing of devices.

mod binds;
mod blind;
mod calm;
mod hardware;
mod held_back;
mod placements;
mod replica;
mod rival;
mod server;
mod users;
mod verdict;
mod world;

use claimant::selector::Selectors;
use world::{Sabotage, Setup, World};

/// `SIMULATION_SEEDS=FROM..TO` runs others.
fn seeds() -> std::ops::Range<u64> {
    let range = std::env::var("SIMULATION_SEEDS").unwrap_or("0..60".into());
    let (from, to) = range.split_once("..").expect("a range");
    from.parse().unwrap()..to.parse().unwrap()
}

/// The first seed that breaks an invariant, and how.
fn first_failure(setup: Setup) -> Option<String> {
    let selectors = Selectors::default();
    seeds()
        .find_map(|seed| Some(format!("seed {seed}: {}", World::new(seed, setup, &selectors).run().err()?)))
}

const ALONE: Setup = Setup { guarded: false, rival: false, placing: false, sabotage: None };
const GUARDED: Setup = Setup { guarded: true, rival: true, ..ALONE };
const PLACING: Setup = Setup { placing: true, ..GUARDED };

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
