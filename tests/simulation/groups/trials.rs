//! The trials of groups, and the tests that run them.

use std::{collections::BTreeSet, sync::Arc};

use claimant::model::{DeviceId, Node, Object, Phase, Pod, TakeDownPurpose, WorkloadKind};

use super::{
    Cluster, NODES,
    controllers::gated_for,
    healthy_node,
    workloads::{LARGE, SMALL, Spec, Stage, specs},
};
use crate::{
    PLACING, PREEMPTING, failures,
    hardware::GPUS,
    setup::{Flags, Sabotage, Setup},
    some_seeds,
    verdict::{check_settled, claim_of},
    world::{World, is_foreign},
};

/// A take-down needs neither flag, but it needs the budgets.
const GROUPS: Setup = Setup { flags: Some(Flags::NEITHER), ..PLACING };

impl Cluster<'_> {
    /// Three workloads go through spells of mishaps.
    fn live_through_mishaps(mut self) -> Result<(), String> {
        let mut specs = specs();
        self.world.rng.shuffle(&mut specs);
        for spec in specs.into_iter().take(3) {
            let rng = &mut self.world.rng;
            let spec = Spec {
                on_member_loss: rng.choice([None, None, Some("restart"), Some("wait")]).unwrap(),
                is_protected: rng.u8(..3) == 0,
                priority: rng.i32(0..2),
                grace_seconds: rng.choice([0, 3, 10]).unwrap(),
                ..spec
            };
            self.submit(spec);
        }
        for _ in 0..14 {
            self.run_round()?;
        }
        self.scheduler.is_away = false;
        self.world.server.device_quota = None;
        self.collect_pods();
        // Savers take turns for ever.
        if self.world.setup.flags.is_some_and(|flags| flags.saving) {
            self.world.restart_with(Flags::PREEMPTION);
        }
        self.settle_down()?;
        self.delete_everything()
    }

    /// Half a minute with faults now and then, and all the calm that it takes.
    fn recover(&mut self) -> Result<(), String> {
        for _ in 0..6 {
            self.storm(40)?;
            self.calm(5)?;
        }
        self.settle_down()
    }

    /// The node of one member is cordoned between its placing and its Binding.
    fn miss_a_start(mut self) -> Result<(), String> {
        let specs = specs();
        self.submit(specs[self.world.seed as usize % specs.len()].clone());
        self.run_controllers()?;
        self.world.calm(0)?;
        let mut placed = self.world.server.pods.values().filter_map(|pod| pod.unbound().placed.as_ref());
        let node = healthy_node(&placed.next_back().ok_or("no pod was placed")?.node);
        self.world.server.put(Object::Node(Node { unschedulable: true, ..node }));
        self.recover()
    }

    /// A Job or a Deployment fills its rack, and loses a node there. It moves unless its budget forbids that, as it does with odd seeds.
    fn lose_a_node(mut self) -> Result<(), String> {
        let may_move = self.world.seed.is_multiple_of(2);
        self.world.server.set_allowance(may_move.into());
        let kind = Some(if matches!(self.world.seed % 4, 0 | 3) {
            WorkloadKind::Job
        } else {
            WorkloadKind::Deployment
        });
        let spec = Spec { name: "tune", kind, slots: &[LARGE; 2], ..Spec::default() };
        self.submit(Spec { on_member_loss: Some("restart"), is_protected: true, ..spec });
        self.calm(1)?;
        let node = self.world.server.pods.values().find_map(|pod| pod.node.clone());
        self.lose(&node.ok_or("the group has not started")?);
        (0..10).try_for_each(|_| self.calm(5))?;
        self.recover()?;
        let has_moved = self.history.purposes.contains(&TakeDownPurpose::Move);
        match (has_moved, self.workloads[0].lacking(&self.world.server) == 0) {
            outcome if outcome == (may_move, may_move) => Ok(()),
            outcome => Err(format!("whether the group has moved, and whether it is whole: {outcome:?}")),
        }
    }

    /// Time passes in the calm, and what is due after it is done amid faults.
    fn run_round(&mut self) -> Result<(), String> {
        for _ in 0..3 {
            self.storm(40)?;
            self.befall();
        }
        match self.world.rng.u8(..4) {
            // The scheduler is slow to bind what has just been placed.
            0 => self.world.calm(1),
            1 => self.calm(20).map(|()| self.world.pass(std::time::Duration::from_secs(10))),
            _ => self.calm(6),
        }
    }

    fn delete_everything(&mut self) -> Result<(), String> {
        self.workloads.iter_mut().for_each(|workload| workload.stage = Stage::Deleted);
        self.run_controllers()?;
        Vec::from_iter(self.world.server.pods.keys().cloned())
            .iter()
            .for_each(|pod| self.world.server.delete_pod(pod));
        (0..3).try_for_each(|_| self.calm(5))?;
        check_settled(&self.world.server, &self.world.safety, is_foreign)
    }

    /// Starts the workload, gives every other GPU away, and has more pods wait. Returns one of the members.
    fn start_in_a_full_cluster(&mut self, spec: Spec) -> Result<Pod, String> {
        let priority = spec.priority;
        self.submit(spec);
        (0..2).try_for_each(|_| self.calm(1))?;
        (0..NODES.len() * GPUS.len()).for_each(|_| _ = self.submit_newcomer(priority));
        self.calm(1)?;
        self.submit_foreign_pod();
        let members = self.workloads[0].running(&self.world.server).filter(|pod| !pod.entries.is_empty());
        self.world.rng.choice(Vec::from_iter(members)).cloned().ok_or("the group has not started".into())
    }

    fn devices_of(&self, is_such: impl Fn(&Pod) -> bool) -> BTreeSet<DeviceId> {
        let server = &self.world.server;
        let pods = server.pods.values().filter(|pod| is_such(pod));
        let claims = pods.filter_map(|pod| claim_of(server, pod, pod.entries.first()?));
        claims
            .flat_map(|claim| &claim.allocation)
            .flat_map(|it| it.results())
            .map(|it| it.device_id())
            .collect()
    }

    fn any_workload_with_a_controller(&mut self) -> Spec {
        let specs = Vec::from_iter(specs().into_iter().filter(|spec| spec.kind.is_some()));
        Spec { grace_seconds: 3, ..specs[self.world.seed as usize % specs.len()].clone() }
    }

    /// A member is lost while pods of its priority wait, with claimant and with the second allocator. Its group is whole again.
    fn keep_a_retrys_place(mut self) -> Result<(), String> {
        let spec = self.any_workload_with_a_controller();
        let member = self.start_in_a_full_cluster(spec)?;
        let own = self.devices_of(|pod| pod.group_key().is_some());
        match self.world.rng.bool() {
            true => _ = self.world.server.put_pod(Pod { phase: Phase::Finished, ..member }),
            false => self.world.terminate(member),
        }
        match self.world.rng.u8(..3) {
            0 => self.world.relist_all(),
            // No replica sees the loss, but the member still has its claims.
            1 => {
                self.has_stock_controller = false;
                self.world.crash();
            }
            _ => {}
        }
        self.clean_up_claims();
        self.world.calm(0)?;
        let leader = self.world.replicas[0].id;
        for round in 0..10 {
            self.storm(if round < 4 { 60 } else { 0 })?;
            // A restart loses further members, and one that is gone before a new leader has looked leaves no place.
            let restarts = [WorkloadKind::JobSet, WorkloadKind::LeaderWorkerSet].map(Some);
            if self.world.replicas[0].id != leader && restarts.contains(&self.workloads[0].spec.kind) {
                return Ok(());
            }
            self.calm(3)?;
            (0..3).for_each(|_| self.world.allocate_as_rival());
            if let Some(taken) = self.devices_of(|pod| pod.group_key().is_none()).intersection(&own).next() {
                return Err(format!("a newcomer has taken {taken} from {}", self.workloads[0].spec.name));
            }
        }
        self.settle_down()?;
        match self.workloads[0].lacking(&self.world.server) {
            0 => Ok(()),
            lacking => Err(format!("{} lacks {lacking} pods", self.workloads[0].spec.name)),
        }
    }

    /// The workload is suspended or deleted while a place is kept for it. Within 10 s all its GPUs are at other work.
    fn let_go(mut self) -> Result<(), String> {
        let spec = self.any_workload_with_a_controller();
        let member = self.start_in_a_full_cluster(spec)?;
        self.world.server.put_pod(Pod { phase: Phase::Finished, ..member });
        self.world.calm(0)?;
        if self.world.placeholders().next().is_none() {
            return Err("no place is kept".into());
        }
        self.workloads[0].stage = if self.world.rng.bool() { Stage::Suspended } else { Stage::Deleted };
        if self.world.rng.bool() {
            self.world.crash();
        }
        (0..10).try_for_each(|_| self.calm(1))?;
        match self.devices_of(|pod| pod.group_key().is_none()).len() == NODES.len() * GPUS.len() {
            true => Ok(()),
            false => Err(format!("{} is at rest, and still keeps GPUs", self.workloads[0].spec.name)),
        }
    }

    /// Four pods wait in a group of two. Each node has one GPU to evict from, so only the last two can start.
    fn preempt_for_later_members(mut self) -> Result<(), String> {
        for (index, node) in NODES.into_iter().flat_map(|node| GPUS.map(|_| node)).enumerate() {
            let resident = SMALL.pod(&format!("resident-{index}"));
            self.world.submit(Pod {
                node: Some(node.into()),
                priority: (index % GPUS.len()) as i32,
                ..resident
            });
        }
        self.calm(1)?;
        let group = self.new_workload(Spec {
            name: "mixed",
            slots: &[LARGE, LARGE, SMALL, SMALL],
            priority: 1,
            ..Spec::default()
        });
        for slot in 0..group.size() {
            let mut pod = group.pod(slot, 0);
            let scheduling = Arc::make_mut(pod.scheduling.get_or_insert_default());
            scheduling.membership.get_or_insert_default().size = Some("2".into());
            self.world.submit(gated_for(self.scheduler.name, pod));
        }
        (0..5).try_for_each(|_| self.calm(1))?;
        match (self.devices_of(|pod| pod.group_key().is_some()).len(), self.world.disruptions.evicted.len()) {
            (2, 2) => Ok(()),
            (gpus, victims) => Err(format!("the group has {gpus} GPUs, after {victims} evictions")),
        }
    }

    /// Two Jobs have one label, and each has as many pods as the size. Only so many GPUs are free.
    fn share_a_label(mut self) -> Result<(), String> {
        let taken = self.world.seed as usize % 4;
        for (index, node) in NODES.into_iter().flat_map(|node| GPUS.map(|_| node)).enumerate() {
            if index < taken || index >= 2 * GPUS.len() {
                self.world.submit(Pod { node: Some(node.into()), ..SMALL.pod(&format!("resident-{index}")) });
            }
        }
        self.calm(1)?;
        for name in ["first", "second"] {
            let kind = Some(WorkloadKind::Job);
            self.submit(Spec { name, kind, slots: &[SMALL; 3], label: Some("both"), ..Spec::default() });
            if self.world.rng.bool() {
                self.calm(1)?;
            }
        }
        self.storm(100)?;
        (0..8).try_for_each(|_| self.calm(5))?;
        let mut lacking = Vec::from_iter(self.workloads.iter().map(|job| job.lacking(&self.world.server)));
        lacking.sort_unstable();
        match lacking == [0, if taken == 0 { 0 } else { 3 }] {
            true => Ok(()),
            false => {
                Err(format!("with {} free GPUs, the Jobs lack {lacking:?} pods", 2 * GPUS.len() - taken))
            }
        }
    }
}

fn live_through_mishaps(world: World) -> Result<(), String> {
    Cluster::new(world)?.live_through_mishaps()
}

fn miss_a_start(world: World) -> Result<(), String> {
    Cluster::new(world)?.miss_a_start()
}

fn lose_a_node(world: World) -> Result<(), String> {
    Cluster::new(world)?.lose_a_node()
}

fn keep_a_retrys_place(world: World) -> Result<(), String> {
    Cluster::new(world)?.keep_a_retrys_place()
}

fn let_go(world: World) -> Result<(), String> {
    Cluster::new(world)?.let_go()
}

const NONE: [String; 0] = [];

#[test]
fn a_group_that_misses_its_start_is_placed_anew() {
    assert_eq!(Vec::from_iter(failures(some_seeds(8), GROUPS, miss_a_start)), NONE);
}

#[test]
fn a_group_that_loses_a_node_moves_if_its_budget_allows() {
    assert_eq!(Vec::from_iter(failures(some_seeds(15), GROUPS, lose_a_node)), NONE);
}

#[test]
fn no_group_runs_in_part_once_calm() {
    assert_eq!(Vec::from_iter(failures(some_seeds(3), GROUPS, live_through_mishaps)), NONE);
}

#[test]
fn nor_does_one_with_preemption_and_saving_up() {
    assert_eq!(Vec::from_iter(failures(some_seeds(8), PREEMPTING, live_through_mishaps)), NONE);
}

#[test]
fn no_newcomer_takes_a_retrys_place() {
    assert_eq!(Vec::from_iter(failures(some_seeds(4), GROUPS, keep_a_retrys_place)), NONE);
}

#[test]
fn a_workload_at_rest_keeps_nothing() {
    assert_eq!(Vec::from_iter(failures(some_seeds(8), GROUPS, let_go)), NONE);
}

#[test]
fn neither_of_two_jobs_with_one_label_starts_in_part() {
    assert_eq!(
        Vec::from_iter(failures(some_seeds(8), GROUPS, |world| Cluster::new(world)?.share_a_label())),
        NONE
    );
}

#[test]
fn it_preempts_for_whichever_members_could_start() {
    let trial = |world: World| Cluster::new(world)?.preempt_for_later_members();
    assert_eq!(Vec::from_iter(failures(0..2, PREEMPTING, trial)), NONE);
}

#[test]
fn wrong_take_downs_and_reservations_are_noticed() {
    type Trial = fn(World) -> Result<(), String>;
    // The number picks the seeds that have the workload or the budget at stake.
    let cases: [(Sabotage, Trial, u64, &str); 9] = [
        (Sabotage::HideJobs, lose_a_node, 0, "Job's retry"),
        (Sabotage::InflateBudget, lose_a_node, 1, "past their budget"),
        (Sabotage::InventControllers, miss_a_start, 7, "no controller"),
        (Sabotage::HideLaunchersNodes, miss_a_start, 2, "their group is whole"),
        (Sabotage::HideControllers, miss_a_start, 1, "could be"),
        (Sabotage::HideControllers, keep_a_retrys_place, 0, "a newcomer has taken"),
        (Sabotage::LongRepairTimeout, keep_a_retrys_place, 0, "outlive its timeout"),
        (Sabotage::WidenPlaces, keep_a_retrys_place, 0, "keeps more than"),
        (Sabotage::HideRest, let_go, 0, "still keeps GPUs"),
    ];
    for (sabotage, trial, first, symptom) in cases {
        let mut failures =
            failures((first..80).step_by(specs().len()), Setup { sabotage: Some(sabotage), ..GROUPS }, trial);
        assert!(failures.any(|failure| failure.contains(symptom)), "no seed failed with: {symptom}");
    }
}
