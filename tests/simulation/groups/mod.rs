//! The life of groups: workloads whose controllers replace pods, on nodes that are filled, cordoned and lost.
//!
//! A [`Cluster`] is a [`World`] with those controllers, a scheduler and kubelets. It has two racks of two nodes.

mod controllers;
mod history;
mod mishaps;
pub mod moves;
mod scheduler;
pub mod take_downs;
mod trials;
mod verdict;
mod workloads;

use claimant::model::{CPU, Node, NodeName, Object, Resources, Timestamp, whole_seconds};

use self::{history::History, scheduler::Scheduler, workloads::Workload};
use crate::{
    hardware::{self, Hardware},
    world::World,
};

pub use scheduler::KNOWS_DRA;

const NODES: [&str; 4] = ["n0", "n1", "n2", "n3"];
const CPUS_PER_NODE: u64 = 8;
/// Longer than the longest backoff and a take-down that never ends.
const TIME_TO_SETTLE: u64 = 1200;

pub struct Cluster<'a> {
    world: World<'a>,
    workloads: Vec<Workload>,
    scheduler: Scheduler,
    /// Without kube-controller-manager, a pod that has ended keeps its claims until claimant releases them.
    has_stock_controller: bool,
    history: History,
}

fn cpus(count: u64) -> Resources {
    [(CPU.into(), count * 1000)].into_iter().collect()
}

fn healthy_node(name: &str) -> Node {
    Node { allocatable: cpus(CPUS_PER_NODE), ..hardware::node(name) }
}

impl<'a> Cluster<'a> {
    fn new(mut world: World<'a>) -> Result<Self, String> {
        world.script();
        world.server.set_allowance(9);
        for name in NODES {
            world.server.put(Object::Node(healthy_node(name)));
            world.server.set_hardware(&NodeName::from(name), Hardware::Whole);
        }
        world.calm(1)?;
        Ok(Self {
            scheduler: Scheduler::new(world.rng.bool()),
            has_stock_controller: world.rng.bool(),
            workloads: Vec::new(),
            history: History::default(),
            world,
        })
    }

    /// As the API server would store it.
    fn timestamp(&self) -> Timestamp {
        whole_seconds(Timestamp::UNIX_EPOCH + self.world.now)
    }

    /// claimant meets its usual faults, and everyone else acts now and then.
    fn storm(&mut self, steps: usize) -> Result<(), String> {
        for _ in 0..steps {
            self.world.storm(1)?;
            match self.world.rng.u8(..40) {
                0..3 => self.run_controllers()?,
                3..9 => self.schedule_one(),
                9 => self.run_kubelets(),
                10 => self.clean_up_claims(),
                _ => {}
            }
            self.check_history()?;
        }
        Ok(())
    }

    /// Some seconds without faults, after which everyone acts until nothing changes.
    fn calm(&mut self, mut seconds: u64) -> Result<(), String> {
        for _ in 0..100 {
            let version = self.world.server.log.len();
            self.world.calm(std::mem::take(&mut seconds))?;
            self.run_controllers()?;
            self.schedule_all()?;
            self.run_kubelets();
            self.clean_up_claims();
            self.check_history()?;
            if self.world.server.log.len() == version {
                return Ok(());
            }
        }
        Err("pods are made and placed for ever, with no time between".into())
    }

    /// Lets time pass without faults, until nothing is wrong or changes any more.
    fn settle_down(&mut self) -> Result<(), String> {
        let mut quiet = 0;
        for round in 0..TIME_TO_SETTLE / 5 {
            let version = self.world.server.log.len();
            self.calm(5)?;
            quiet = if self.world.server.log.len() == version { quiet + 1 } else { 0 };
            // A write that has failed is not sent again at once.
            if round > 12 {
                self.check_deadlines()?;
            }
            if quiet > 3 && self.check_settled().is_ok() {
                return Ok(());
            }
        }
        self.check_settled().and(Err("the writes never stop".into()))
    }
}
