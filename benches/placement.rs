//! Replays seeded arrivals and departures on one node, and counts the requests that each placement
//! turns away: `cargo bench --bench placement`. The counts do not depend on the profile.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/oracle/world.rs"]
mod world;

use std::collections::BTreeMap;

use claimant::{
    allocator::{Options, Outcome, Placement},
    model::{Alternative, ClaimKey, ObjectKey},
};
use fastrand::Rng;

use self::world::*;

const SEEDS: u64 = 5;
const ARRIVALS: u64 = 1000;
/// The share of the node that would be in use on average if nothing were turned away.
const LOAD: f64 = 0.75;

struct Workload {
    name: &'static str,
    node: fn() -> World,
    /// What the node holds, in the unit of the sizes.
    capacity: u64,
    /// Each request with its size and its chance in percent.
    mix: Vec<(Alternative, u64, u64)>,
}

fn workloads() -> [Workload; 2] {
    let profiles = [(11, 1, 40), (22, 2, 25), (34, 4, 15), (44, 4, 10), (78, 8, 10)];
    let shares = [(10, 35), (25, 30), (40, 15), (50, 10), (100, 10)];
    [
        Workload {
            name: "partitions",
            node: || partitioned(8),
            capacity: 8 * 8,
            mix: profiles.map(|(profile, slices, chance)| (partitions(1, profile), slices, chance)).into(),
        },
        Workload {
            name: "shares",
            node: || World::new((0..8).map(|at| nic(format!("nic{at}"), 100))),
            capacity: 8 * 100,
            mix: shares.map(|(amount, chance)| (bandwidth(amount), amount as u64, chance)).into(),
        },
    ]
}

/// One request arrives at each tick and stays for a random time. Returns the sizes turned away.
fn replay(workload: &Workload, placement: Placement, seed: u64) -> Vec<u64> {
    let draws: Vec<_> =
        workload.mix.iter().flat_map(|entry| std::iter::repeat_n(entry, entry.2 as usize)).collect();
    let mean_size = draws.iter().map(|(_, size, _)| *size as f64).sum::<f64>() / draws.len() as f64;
    let mean_stay = LOAD * workload.capacity as f64 / mean_size;
    let mut rng = Rng::with_seed(seed);
    let mut world = (workload.node)();
    let mut departures = BTreeMap::<u64, Vec<ClaimKey>>::new();
    let mut refused = Vec::new();
    for now in 0..ARRIVALS {
        for key in departures.remove(&now).unwrap_or_default() {
            world.ledger.delete(&ObjectKey::Claim(key));
        }
        let (request, size, _) = draws[rng.u32(..draws.len() as u32) as usize];
        let stay = rng.u64(1..(2.0 * mean_stay).round() as u64);
        match world.allocate(&[claim([request.clone()])], Options { placement, ..Options::default() }) {
            Outcome::Allocated(allocations) => {
                let key = ClaimKey::new(NAMESPACE, format!("arrival-{now}"));
                world = world.holding(key.clone(), allocations[0].results().to_vec());
                departures.entry(now + stay).or_default().push(key);
            }
            Outcome::Unallocatable(_) => refused.push(*size),
            other => panic!("{other:?}"),
        }
    }
    refused
}

fn main() {
    println!(
        "{:<12}{:<12}{:>10}{:>14}{:>22}",
        "workload", "placement", "requests", "turned away", "for a whole device"
    );
    for workload in workloads() {
        for (name, placement) in [("best-fit", Placement::BestFit), ("first-fit", Placement::FirstFit)] {
            let refused: Vec<_> = (0..SEEDS).flat_map(|seed| replay(&workload, placement, seed)).collect();
            let whole = refused.iter().filter(|size| **size == workload.capacity / 8).count();
            println!(
                "{:<12}{name:<12}{:>10}{:>14}{whole:>22}",
                workload.name,
                SEEDS * ARRIVALS,
                refused.len()
            );
        }
    }
}
