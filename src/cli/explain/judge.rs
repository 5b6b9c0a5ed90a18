//! All that is said of one pod: the allocator's verdict, the causes outside it, and whose eviction would help.

use std::sync::Arc;

use super::{
    eviction::Eviction,
    report::{PodExplanation as Report, PodState as State},
};
use crate::{
    claims::Needs,
    model::{Kind, NodeName, Pod},
    report::{explain::causes::Causes, gap::Gap, world::World},
    scheduler::victims::Rules,
};

pub struct Judge<'a> {
    pub world: World,
    pub causes: Causes,
    /// The node that the user chose.
    pub node: Option<NodeName>,
    pub unseen: Vec<Gap>,
    pub rules: Rules<'a>,
}

impl Judge<'_> {
    /// Devices that are saved for the pod are not in its way.
    pub fn report(&mut self, pod: &Arc<Pod>) -> Report {
        let before = self.world.ledger().clone();
        let Some((placeholder, _)) = before.nomination_for(pod) else { return self.report_as_it_is(pod) };
        let mut opened = before.clone();
        opened.drop_nomination(placeholder);
        opened.take_effects();
        let imagined = self.world.snapshot.imagining(opened);
        let real = std::mem::replace(&mut self.world.snapshot, imagined);
        let report = self.report_as_it_is(pod);
        self.world.snapshot = real;
        report
    }

    fn report_as_it_is(&self, pod: &Arc<Pod>) -> Report {
        let world = &self.world;
        // Budgets bear on nothing but the victims.
        let (budgets, unseen): (Vec<_>, Vec<_>) =
            self.unseen.iter().cloned().partition(|gap| gap.kind == Some(Kind::DisruptionBudget));
        let mut report = Report::new(world, pod, self.node.clone(), unseen);
        let is_waiting = report.state == State::Waiting;
        report.causes = self.causes.of_pod(world, &Needs::of(world.ledger(), pod), is_waiting);
        if is_waiting && report.unseen.iter().all(|gap| !gap.hides_devices()) {
            let node = self.node.as_ref().or(world.ledger().destination(pod));
            report.eviction = Eviction::that_helps(world, pod, node, &self.rules);
        }
        if report.eviction.as_ref().is_some_and(|eviction| !eviction.victims.is_empty()) {
            report.unseen.extend(budgets);
        }
        report
    }
}
