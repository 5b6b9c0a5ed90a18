//! Pods move to make room for a Job, amid faults and newcomers. None of them is left without a place.

use claimant::{
    model::{Eviction, JobTracking, Node, Object, WorkloadKind, Write},
    reconcile::Action,
};

use super::{
    Cluster, NODES, healthy_node,
    history::reservation_in,
    workloads::{LARGE, SMALL, Spec},
};
use crate::{
    PLACING,
    evictions::Sight,
    failures,
    server::Server,
    setup::{Flags, Sabotage, Setup},
    some_seeds,
    world::World,
};

const MOVING: Setup = Setup { flags: Some(Flags { moves: true, ..Flags::NEITHER }), ..PLACING };
const SAVING_TOO: Setup = Setup { flags: Some(Flags { moves: true, ..Flags::BOTH }), ..PLACING };
const NAMES: [&str; 4] = ["w0", "w1", "w2", "w3"];

/// Judges the evictions of movers among one decision's actions, by what the replica had been shown.
pub fn judge(sight: &Sight, actions: &[Action], server: &Server) -> Result<(), String> {
    for action in actions {
        let Write::Evict { pod, why: Eviction::Move { .. }, dry_run: false } = &action.write else {
            continue;
        };
        let seen = sight.cluster(server).ok_or("a pod is moved in a turn that must not evict")?;
        let mut places = seen.claims.values().filter_map(reservation_in).flat_map(|it| &it.places);
        let pod = server.original(pod);
        let problem = match () {
            () if !pod.scheduling().is_movable => "without its consent",
            () if matches!(pod.job_tracking, JobTracking::By(_)) => "at the cost of a Job's retry",
            () if !places.any(|place| place.uid == pod.uid) => "without a stored place",
            () => continue,
        };
        return Err(format!("{} is moved {problem}", pod.key));
    }
    Ok(())
}

impl Cluster<'_> {
    /// Leaves a workload of two pods and one free GPU on each node.
    fn scatter(&mut self) -> Result<(), String> {
        use WorkloadKind::*;
        for (own, name) in NODES.into_iter().zip(NAMES) {
            let cordon = |node| Node { unschedulable: node != own, ..healthy_node(node) };
            NODES.into_iter().for_each(|node| self.world.server.put(Object::Node(cordon(node))));
            let rng = &mut self.world.rng;
            let is_loose = rng.u8(..4) > 0;
            let spec = Spec {
                name,
                kind: rng.choice([Job, Deployment, StatefulSet]),
                slots: &[SMALL; 2],
                is_loose,
                is_movable: rng.u8(..6) > 0,
                is_protected: is_loose && rng.bool(),
                grace_seconds: rng.choice([0, 3, 10]).unwrap(),
                ..Spec::default()
            };
            self.submit(spec);
            self.calm(1)?;
        }
        NODES.into_iter().for_each(|node| self.world.server.put(Object::Node(healthy_node(node))));
        self.calm(1)
    }

    fn are_all_whole(&self) -> bool {
        self.workloads[..NAMES.len()].iter().all(|workload| workload.lacking(&self.world.server) == 0)
    }

    /// Gives how many pods have moved, and whether the Job runs.
    fn move_amid_faults(mut self) -> Result<(usize, bool), String> {
        self.scatter()?;
        let slots: &[_] = if self.world.rng.bool() { &[LARGE] } else { &[LARGE; 2] };
        self.submit(Spec { name: "large", kind: Some(WorkloadKind::Job), slots, ..Spec::default() });
        for _ in 0..25 {
            // The budget allows one pod at a time.
            self.world.server.set_allowance(self.are_all_whole().into());
            self.storm(50)?;
            if !self.world.disruptions.evicted.is_empty() {
                match self.world.rng.u8(..8) {
                    0 => self.world.crash(),
                    1 => self.world.change_leader(),
                    2 | 3 => _ = self.submit_newcomer(0),
                    4 => self.submit_foreign_pod(),
                    _ => {}
                }
            }
            (0..3).for_each(|_| self.world.allocate_as_rival());
            if self.world.rng.bool() {
                self.calm(2)?
            } else {
                self.world.pass(std::time::Duration::from_secs(1))
            }
        }
        self.world.restart_with(Flags { moves: true, ..Flags::NEITHER });
        self.world.server.set_allowance(9);
        self.settle_down()?;
        let moved = self.world.disruptions.evicted.len();
        match self.are_all_whole() {
            true => Ok((moved, self.workloads[NAMES.len()].lacking(&self.world.server) == 0)),
            false => Err(format!("of {:?}, one is left without a place", self.world.disruptions.evicted)),
        }
    }
}

fn outcomes(setup: Setup) -> Vec<(usize, bool)> {
    let selectors = Default::default();
    let run = |seed| {
        let outcome = Cluster::new(World::new(seed, setup, &selectors)).and_then(Cluster::move_amid_faults);
        outcome.unwrap_or_else(|wrong| panic!("seed {seed}: {wrong}"))
    };
    some_seeds(4).map(run).collect()
}

#[test]
fn no_mover_is_left_without_a_place() {
    for setup in [MOVING, SAVING_TOO] {
        let outcomes = outcomes(setup);
        let helped = outcomes.iter().filter(|(moved, runs)| *moved > 0 && *runs).count();
        assert!(2 * helped > outcomes.len(), "{outcomes:?}");
    }
}

#[test]
fn a_restart_that_loses_the_places_is_noticed() {
    let setup = Setup { sabotage: Some(Sabotage::ForgetNominations), ..MOVING };
    let mut failures = failures(0..60, setup, |world| Cluster::new(world)?.move_amid_faults().map(drop));
    assert!(failures.any(|failure| failure.contains("left without a place")));
}
