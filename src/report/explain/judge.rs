//! All that is said of one pod: the allocator's verdict, the causes outside it, and whose eviction or move would help.

use std::{collections::HashMap, sync::Arc};

use super::{
    causes,
    eviction::Eviction,
    moves::MoveAdvice,
    pod::{PodExplanation, PodState},
};
use crate::{
    claims::Needs,
    model::{Kind, NodeName, Pod, PodKey, Timestamp},
    reconcile::own_node,
    report::{gap::Gap, queue::Outlook, world::World},
    scheduler::{Scenario, Snapshot, gang_of, with_members_to_come},
};

pub struct Judge {
    pub world: World,
    /// The node that the user chose.
    pub node: Option<NodeName>,
    pub unseen: Vec<Gap>,
    /// Files do not say when they were written, so for them this is the earliest time, at which no pod counts as stuck.
    pub now: Timestamp,
    /// For the pods in question that wait.
    pub outlooks: HashMap<PodKey, Outlook>,
}

impl Judge {
    /// Judges the pod in the cluster as it would see it at its turn.
    pub fn report(&mut self, pod: &Arc<Pod>) -> PodExplanation {
        let pods = std::slice::from_ref(pod);
        let seen = Scenario::new(&self.world.snapshot, false).without_savings_of(pods).seen_by(pods);
        let real = std::mem::replace(&mut self.world.snapshot, Snapshot::clone(&seen));
        let report = self.report_as_it_is(pod);
        self.world.snapshot = real;
        report
    }

    fn report_as_it_is(&self, pod: &Arc<Pod>) -> PodExplanation {
        let world = &self.world;
        // Budgets bear on nothing but the victims.
        let (budgets, unseen): (Vec<_>, Vec<_>) =
            self.unseen.iter().cloned().partition(|gap| gap.kind == Some(Kind::DisruptionBudget));
        let mut report = PodExplanation::new(world, pod, self.node.clone(), unseen);
        let is_waiting = report.state == PodState::Waiting;
        report.queue = self.outlooks.get(&pod.key).filter(|_| is_waiting).cloned();
        report.causes = causes::of_pod(world, &Needs::of(world.ledger(), pod), is_waiting);
        if is_waiting && report.unseen.iter().all(|gap| !gap.hides_devices()) {
            let node = self.node.as_ref().or(own_node(pod, world.ledger()));
            if node.is_none() || gang_of(pod, world.ledger()).is_none() {
                let pods = self.with_its_group(pod);
                report.eviction = Eviction::that_helps(world, &pods, node, self.now);
                report.moving = MoveAdvice::for_pods(world, &pods, node);
            }
        }
        if report.moving.is_some() || report.eviction.as_ref().is_some_and(|it| !it.victims.is_empty()) {
            report.unseen.extend(budgets);
        }
        report
    }

    /// The pod, and then the other members that wait or are yet to come.
    fn with_its_group(&self, pod: &Arc<Pod>) -> Vec<Needs> {
        let ledger = self.world.ledger();
        let group = gang_of(pod, ledger);
        let is_fellow = |other: &&Arc<Pod>| other.key != pod.key && gang_of(other, ledger) == group;
        let fellows = group.iter().flat_map(|_| &self.world.pods).filter(is_fellow);
        let members = Vec::from_iter([pod].into_iter().chain(fellows).cloned());
        Needs::of_all(ledger, &with_members_to_come(&members, ledger))
    }
}
