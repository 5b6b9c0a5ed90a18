//! The search for a group against brute force, and on packings that are known to exist or not to.

use claimant::{
    model::GroupTopology,
    scheduler::{Evidence, Unschedulable},
};
use fastrand::Rng;

use crate::group_model::{Case, Machine, Role, Worker};

/// More with `GROUP_SEEDS=N`.
pub fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("GROUP_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

fn small_case(rng: &mut Rng) -> Case {
    let machine = |rng: &mut Rng| {
        let rack = rng.usize(..4);
        let gpus = rng.u32(1..=6);
        Machine { block: rack / 2, rack, gpus, large: rng.u32(..=gpus), cpus: rng.u32(3..=10) }
    };
    let has_links = rng.u8(..3) == 0;
    let worker = |rng: &mut Rng| Worker {
        gpus: rng.u32(..=3),
        wants_large: rng.u8(..4) == 0,
        cpus: rng.u32(..=4),
        avoids: [Some("host"), Some("rack"), None, None, None, None, None, None][rng.usize(..8)],
        own_link: has_links && rng.bool(),
        shared_link: has_links && rng.bool(),
        role: None,
    };
    let kinds: Vec<_> = (0..rng.usize(1..=4)).map(|_| worker(rng)).collect();
    let preferred = [&[][..], &["rack"], &["block", "rack"], &["rack", "host"], &["block", "rack", "host"]]
        [rng.usize(..5)];
    Case {
        machines: (0..rng.usize(2..=5)).map(|_| machine(rng)).collect(),
        links: (0..4).filter(|_| has_links).map(|_| rng.u32(1..=4)).collect(),
        workers: (0..rng.usize(2..=5)).map(|_| kinds[rng.usize(..kinds.len())].clone()).collect(),
        topology: GroupTopology {
            required: [Some("rack"), Some("block"), None, None][rng.usize(..4)].map(Into::into),
            preferred: preferred.iter().map(|label| (*label).into()).collect(),
        },
    }
}

/// Up to six pods in two roles, on nodes with room for more.
fn case_with_segments(rng: &mut Rng) -> Case {
    let mut case = small_case(rng);
    let roles = ["actor", "learner"].map(|name| {
        let label = ["rack", "rack", "block", "host"][rng.usize(..4)];
        Role { name, segments: (name == "actor" || rng.bool()).then(|| (rng.usize(2..=3), label)) }
    });
    case.workers.push(case.workers[0].clone());
    case.workers.iter_mut().for_each(|worker| worker.role = Some(roles[rng.usize(..4) / 3]));
    for machine in &mut case.machines {
        machine.gpus += rng.u32(..3);
        machine.cpus += rng.u32(..5);
    }
    case
}

#[test]
fn agrees_with_brute_force_on_whether_a_group_fits_and_on_the_fewest_domains() {
    agrees_with_brute_force(small_case);
}

#[test]
fn agrees_with_brute_force_on_whether_segments_fit_and_on_the_fewest_domains() {
    agrees_with_brute_force(case_with_segments);
}

fn agrees_with_brute_force(random_case: fn(&mut Rng) -> Case) {
    let mut fitting = 0;
    for seed in seeds(600) {
        let case = random_case(&mut Rng::with_seed(seed));
        let found = match case.solve() {
            Ok(placed) => {
                Some(case.judge_answer(&placed).unwrap_or_else(|| panic!("seed {seed} is invalid: {case:?}")))
            }
            Err(Unschedulable { evidence: Evidence::NoRoom(_), .. }) => None,
            Err(other) => panic!("seed {seed}: {other:?}: {case:?}"),
        };
        assert_eq!(found, case.brute_force(), "seed {seed}: {case:?}");
        fitting += u64::from(found.is_some());
    }
    assert!((seeds(600).end / 4..seeds(600).end * 3 / 4).contains(&fitting), "{fitting} fit");
}

/// `total` in `parts` positive numbers.
pub fn split(rng: &mut Rng, total: u32, parts: usize) -> Vec<u32> {
    let mut cuts = rng.choose_multiple(1..total, parts - 1);
    cuts.extend([0, total]);
    cuts.sort_unstable();
    cuts.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// Up to 32 pods that use every GPU and every CPU of 8 nodes.
fn planted(rng: &mut Rng) -> Case {
    let cpus = [16, 32, 96][rng.usize(..3)];
    let is_even = rng.bool();
    let mut case = Case::default();
    for _ in 0..8 {
        let machine = Machine {
            gpus: 8,
            cpus: if is_even { cpus } else { cpus + 4 * rng.u32(..3) },
            ..Machine::default()
        };
        let parts = [2, 3, 4, 4, 4][rng.usize(..5)];
        let shares = split(rng, machine.gpus, parts).into_iter().zip(split(rng, machine.cpus, parts));
        case.workers.extend(shares.map(|(gpus, cpus)| Worker { gpus, cpus, ..Worker::default() }));
        case.machines.push(machine);
    }
    rng.shuffle(&mut case.workers);
    case
}

/// Each is impossible for a reason that needs no search, and only the first two ask for too much in sum.
fn twins(case: &Case) -> Vec<Case> {
    let changed = |change: &dyn Fn(&mut Case)| {
        let mut twin = case.clone();
        change(&mut twin);
        twin
    };
    let doubled = |twin: &mut Case| {
        twin.workers.iter_mut().for_each(|worker| worker.cpus *= 2);
        twin.machines.iter_mut().for_each(|machine| machine.cpus *= 2);
        twin.machines[0].cpus += 1;
        twin.machines[1].cpus -= 1;
    };
    vec![
        changed(&|twin| twin.workers[0].gpus += 1),
        changed(&|twin| twin.workers[0].cpus += 1),
        // Every node must be filled exactly, and even numbers fill no odd one.
        changed(&doubled),
        // No node takes two pods of five GPUs.
        changed(&|twin| {
            twin.workers.iter_mut().for_each(|worker| worker.gpus = 0);
            twin.workers.iter_mut().take(9).for_each(|worker| worker.gpus = 5);
        }),
        // Nor does a single odd pod fill three odd nodes.
        changed(&|twin| {
            doubled(twin);
            twin.machines[2].cpus += 1;
            twin.workers[0].cpus += 1;
        }),
    ]
}

#[test]
fn planted_packings_are_found_and_their_impossible_twins_are_refuted() {
    for seed in seeds(12) {
        let case = planted(&mut Rng::with_seed(seed));
        let placed = case.solve().unwrap_or_else(|obstacle| panic!("seed {seed}: {}", obstacle.refusal));
        assert!(case.judge_answer(&placed).is_some(), "seed {seed}");
        for (number, twin) in twins(&case).iter().enumerate() {
            let answer = twin.solve().map(drop);
            assert!(
                matches!(answer, Err(Unschedulable { evidence: Evidence::NoRoom(_), .. })),
                "seed {seed}, twin {number}: {answer:?}"
            );
        }
    }
}

#[test]
fn three_and_five_gpus_fill_eight_nodes() {
    let case = Case {
        machines: vec![Machine { gpus: 8, cpus: 8, ..Machine::default() }; 8],
        workers: [3; 8].into_iter().chain([5; 8]).map(|gpus| Worker { gpus, ..Worker::default() }).collect(),
        ..Case::default()
    };
    assert!(case.judge_answer(&case.solve().unwrap()).is_some());
}
