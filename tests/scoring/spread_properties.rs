//! Groups with topology spreads against exhaustive search, and their hand-over against a model of kube-scheduler.

use std::collections::BTreeSet;

use claimant::{
    claims::{Needs, Verdict},
    model::{NodeName, PodKey},
    scheduler::{Checks, Query, prerequisites, schedule},
};
use fastrand::Rng;

use crate::{
    group_model::machine_of,
    group_properties::seeds,
    spread_model::{Cluster, Seated, Worker},
    world::World,
};

/// Each pod's name has a length of its own, which is its index.
fn needs_of(world: &mut World, prefix: &str, workers: &[Worker]) -> Vec<Needs> {
    let name = |at: usize| prefix.repeat(1 + (at * 3) % 7);
    workers.iter().enumerate().map(|(at, worker)| world.needs(&worker.pod(&name(at)))).collect()
}

/// Every placement that some valid order reaches, as a machine for each pod.
fn reachable(cluster: &Cluster, workers: &[Worker]) -> BTreeSet<Vec<Option<usize>>> {
    let mut states = BTreeSet::from([vec![None; workers.len()]]);
    for _ in workers {
        let mut next = BTreeSet::new();
        for state in &states {
            let bound: Vec<_> = workers.iter().zip(state).filter_map(|(it, at)| Some((it, (*at)?))).collect();
            for (pod, worker) in workers.iter().enumerate().filter(|(pod, _)| state[*pod].is_none()) {
                for at in (0..cluster.machines.len()).filter(|at| cluster.admits((worker, *at), &bound, &[]))
                {
                    let mut longer = state.clone();
                    longer[pod] = Some(at);
                    next.insert(longer);
                }
            }
        }
        states = next;
    }
    states
}

#[test]
fn agrees_with_exhaustive_search_on_whether_a_group_with_spreads_fits() {
    let mut fitting = 0;
    for seed in seeds(400) {
        let rng = &mut Rng::with_seed(seed);
        let cluster = Cluster::random(rng);
        let workers = Worker::random_group(rng, 5);
        let context = || format!("seed {seed}: {cluster:?} {workers:?}");
        let mut world = cluster.world();
        let pods = needs_of(&mut world, "p", &workers);
        let valid = reachable(&cluster, &workers);
        let is_together = |state: &Vec<Option<usize>>| {
            let racks: BTreeSet<_> = state.iter().flatten().map(|at| cluster.label(*at, "rack")).collect();
            !workers[0].in_one_rack || racks.len() == 1
        };
        match schedule(&pods, &world.snapshot, Query::default()) {
            Ok(placed) => {
                fitting += 1;
                let seated = |pod: &usize| (&workers[*pod], machine_of(&placed.pods[*pod].node));
                let order: Vec<_> = placed.order.iter().map(seated).collect();
                assert_eq!(BTreeSet::from_iter(&placed.order).len(), workers.len(), "{}", context());
                assert!(
                    (0..order.len()).all(|at| cluster.admits(order[at], &order[..at], &[])),
                    "{}",
                    context()
                );
                assert!(is_together(&order.iter().map(|(_, at)| Some(*at)).collect()), "{}", context());
            }
            // Only the choice of the first pod of an affinity's set can leave so small a search undecided.
            Err(why) if why.verdict() == Verdict::Undecided => {
                assert!(pods.iter().all(|it| it.pod.scheduling().spread.is_empty()), "{}", context());
            }
            Err(why) => assert!(!valid.iter().any(is_together), "{}: {}", why.refusal, context()),
        }

        let random = workers.iter().map(|_| Some(rng.usize(..cluster.machines.len()))).collect();
        for state in [Some(&random), rng.choice(&valid)].into_iter().flatten() {
            let nodes: Vec<_> =
                state.iter().flatten().map(|at| NodeName::from(format!("n{at}").as_str())).collect();
            let answer = schedule(&pods, &world.snapshot, Query::on(&nodes, Checks::All));
            assert_eq!(answer.is_ok(), valid.contains(state), "on {nodes:?}: {}", context());
        }
    }
    assert!((seeds(400).end / 4..seeds(400).end * 7 / 8).contains(&fitting), "{fitting} fit");
}

struct HandOver {
    key: PodKey,
    worker: Worker,
    at: usize,
    awaits: Vec<PodKey>,
}

/// Goes through every order in which kube-scheduler can take the pods, each of which is nominated as soon as it may be.
fn check_every_order(cluster: &Cluster, pods: &[HandOver], seed: u64) {
    let mut states = BTreeSet::from([BTreeSet::<&PodKey>::new()]);
    for _ in pods {
        let mut next = BTreeSet::new();
        for bound in &states {
            let (done, rest): (Vec<_>, Vec<_>) = pods.iter().partition(|it| bound.contains(&it.key));
            let handed: Vec<_> =
                rest.into_iter().filter(|it| it.awaits.iter().all(|key| bound.contains(key))).collect();
            assert!(!handed.is_empty(), "seed {seed}: the pods wait for each other");
            let done: Vec<Seated> = done.iter().map(|it| (&it.worker, it.at)).collect();
            for pod in &handed {
                let others = handed.iter().filter(|it| it.key != pod.key);
                let nominated: Vec<Seated> = others.map(|it| (&it.worker, it.at)).collect();
                assert!(
                    cluster.admits((&pod.worker, pod.at), &done, &nominated),
                    "seed {seed}: {} is refused after {bound:?}",
                    pod.key
                );
                next.insert(bound.iter().copied().chain([&pod.key]).collect());
            }
        }
        states = next;
    }
}

#[test]
fn kube_scheduler_takes_the_pods_in_every_order_that_their_prerequisites_allow() {
    let mut with_waits = 0;
    let mut with_waits_for_earlier = 0;
    for seed in seeds(400) {
        let rng = &mut Rng::with_seed(seed);
        let cluster = Cluster::random(rng);
        let mut world = cluster.world();
        let mut all = Vec::<HandOver>::new();
        let template = Worker::random_group(rng, 4);
        for prefix in ["p", "q", "r"] {
            let workers = if rng.bool() { template.clone() } else { Worker::random_group(rng, 3) };
            let pods = needs_of(&mut world, prefix, &workers);
            let Ok(placed) = schedule(&pods, &world.snapshot, Query::default()) else { continue };
            let lists = prerequisites(&pods, &placed, &world.snapshot);
            with_waits += lists.iter().filter(|list| !list.is_empty()).count();
            with_waits_for_earlier +=
                lists.iter().flatten().filter(|key| !key.name.starts_with(prefix)).count();
            for (((worker, needs), assignment), awaits) in
                workers.into_iter().zip(pods).zip(placed.pods).zip(lists)
            {
                let key = needs.pod.key.clone();
                world.assume_bound(&worker.pod(&key.name), &assignment.node);
                all.push(HandOver { key, worker, at: machine_of(&assignment.node), awaits });
            }
        }
        check_every_order(&cluster, &all, seed);
    }
    assert!(with_waits > 200 && with_waits_for_earlier > 100, "{with_waits}, {with_waits_for_earlier}");
}
