//! The pods of a workload or selector, with those that share a cause told once.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use serde::Serialize;

use super::{
    judge::Judge,
    pod::{PodExplanation, PodState},
};
use crate::{
    claims::{DeviceHealth, Needs},
    model::{Name, Pod},
    report::{
        explain::causes::{self, OutsideCause},
        gap::Gap,
    },
};

/// Trying a pod on every node is dear, so no more kinds of waiting pod than this are tried.
const MAX_KINDS_TRIED: usize = 32;

/// What `explain` says of several pods.
#[derive(Serialize)]
pub struct Summary {
    /// Such as `Job ml/trainer`.
    pub subject: String,
    /// Why the workload does not make its pods.
    pub causes: Vec<OutsideCause>,
    /// Those that wait come first, and among them the largest.
    pub groups: Vec<Alike>,
    /// The pods beyond [`MAX_KINDS_TRIED`].
    pub untried: Vec<String>,
    pub unseen: Vec<Gap>,
}

/// Pods that have the same state for the same reasons.
#[derive(Serialize)]
pub struct Alike {
    pub pods: Vec<String>,
    /// The report of the first.
    pub example: PodExplanation,
}

impl Summary {
    /// Explains one pod of each kind. The causes of the workload itself are left empty.
    pub fn new(subject: String, judge: &mut Judge, pods: &[Arc<Pod>]) -> Self {
        let mut groups = Vec::<Alike>::new();
        let mut untried = Vec::new();
        let mut by_kind = HashMap::new();
        let mut by_verdict = HashMap::new();
        let mut tried = 0;
        for pod in pods {
            let needs = Needs::of(judge.world.ledger(), pod);
            let is_settled = pod.is_done() || needs.is_served();
            let kind = kind_of(judge, &needs, is_settled);
            if !by_kind.contains_key(&kind) {
                if !is_settled && tried == MAX_KINDS_TRIED {
                    untried.push(pod.key.to_string());
                    continue;
                }
                tried += usize::from(!is_settled);
                let example = judge.report(pod);
                let group = *by_verdict.entry(verdict(&example)).or_insert(groups.len());
                if group == groups.len() {
                    groups.push(Alike { pods: Vec::new(), example });
                }
                by_kind.insert(kind.clone(), group);
            }
            groups[by_kind[&kind]].pods.push(pod.key.to_string());
        }
        groups.sort_by_key(|group| (!is_troubled(&group.example), Reverse(group.pods.len())));
        Self { subject, causes: Vec::new(), groups, untried, unseen: judge.unseen.clone() }
    }
}

/// Pods that are equal in this are judged alike.
fn kind_of(judge: &Judge, needs: &Needs, is_settled: bool) -> String {
    let pod = &needs.pod;
    let world = &judge.world;
    let causes: Vec<_> = causes::of_pod(world, needs, false).iter().map(|cause| cause.reason).collect();
    if is_settled {
        let health = DeviceHealth::new(world.ledger(), world.selectors());
        let is_broken = needs.claims().any(|claim| !health.broken(claim).is_empty());
        return format!("{:?}", (pod.is_done(), needs.entries.is_empty(), is_broken, causes));
    }
    let scheduling = pod.scheduling();
    let claims: Vec<_> =
        needs.entries.iter().map(|need| (need.claim().is_some(), need.allocation())).collect();
    let wants = (&pod.key.namespace, &pod.entries, &pod.containers, claims, pod.priority, pod.group_key());
    let place = (pod.node.as_ref().or(world.ledger().destination(pod)), &scheduling.requirements);
    let said = pod.condition.as_ref().map(|condition| &condition.reason);
    let saved = world.ledger().nomination_for(pod).map(|(placeholder, _)| &placeholder.key);
    let terms = (&scheduling.affinity, &scheduling.anti_affinity, &scheduling.spread);
    format!("{:?}", (wants, place, terms, said, saved, pod.deleting, causes))
}

fn verdict(report: &PodExplanation) -> (PodState, Option<Name>, bool, Vec<&'static str>) {
    let causes = report.causes.iter().map(|cause| cause.reason).collect();
    (report.state, report.reason.clone(), report.broken.is_empty(), causes)
}

/// Whether anything is wrong with the pod.
pub fn is_troubled(report: &PodExplanation) -> bool {
    !(matches!(report.state, PodState::Served | PodState::Idle)
        && report.causes.is_empty()
        && report.broken.is_empty())
}
