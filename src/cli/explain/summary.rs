//! The pods of a workload or selector, with those that share a cause told once.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use serde::Serialize;

use super::{
    causes::OutsideCause,
    judge::Judge,
    report::{Report, State},
    table,
};
use crate::{
    claims::{DeviceHealth, Needs},
    cli::{
        live::{Gap, show_gaps},
        page::{Page, STRONG, counted, plain, some_of, styled},
    },
    model::{Name, Pod},
};

/// Trying a pod on every node is dear, so no more kinds of waiting pod than this are tried.
const MAX_KINDS_TRIED: usize = 32;
const NAMED_PODS: usize = 3;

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

#[derive(Serialize)]
pub struct Alike {
    pub pods: Vec<String>,
    /// The report of the first.
    pub example: Report,
}

impl Summary {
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
    let causes: Vec<_> = judge.causes.of_pod(world, needs, false).iter().map(|cause| cause.reason).collect();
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
    format!(
        "{:?}",
        (wants, place, &scheduling.affinity, &scheduling.anti_affinity, said, saved, pod.deleting, causes)
    )
}

fn verdict(report: &Report) -> (State, Option<Name>, bool, Vec<&'static str>) {
    let causes = report.causes.iter().map(|cause| cause.reason).collect();
    (report.state, report.reason.clone(), report.broken.is_empty(), causes)
}

fn is_troubled(report: &Report) -> bool {
    !(matches!(report.state, State::Served | State::Idle)
        && report.causes.is_empty()
        && report.broken.is_empty())
}

pub fn page(summary: &Summary) -> Page {
    let mut page = Page::new();
    let total = summary.groups.iter().map(|group| group.pods.len()).sum::<usize>() + summary.untried.len();
    page.line(0, [styled(STRONG, &summary.subject), plain(format!(": {}", counted(total, "pod")))]);
    table::show_causes(&mut page, &summary.causes);
    if !summary.groups.is_empty() {
        page.gap();
    }
    let row = |Alike { pods, example }: &Alike| {
        let reason = example.reason.as_deref().filter(|_| example.state == State::Waiting);
        let broken = (!example.broken.is_empty()).then_some("a broken device");
        let reasons = reason.into_iter().chain(broken).chain(example.causes.iter().map(|cause| cause.reason));
        vec![
            plain(pods.len()),
            plain(example.state.as_str()),
            plain(some_of(reasons, 3)),
            plain(&example.name),
        ]
    };
    page.table(1, &["PODS", "STATE", "CAUSE", "SUCH AS"], summary.groups.iter().map(row).collect());
    for Alike { pods, example } in summary.groups.iter().filter(|group| is_troubled(&group.example)) {
        page.gap();
        table::verdict(&mut page, example);
        if let [_, others @ ..] = &pods[..]
            && !others.is_empty()
        {
            page.gap();
            page.say(0, format!("The same cause holds for {}.", some_of(others, NAMED_PODS)));
            if example.state == State::Fits && example.group.is_none() {
                page.say(0, "Each was tried alone. simulate --live shows how many fit together.");
            }
        }
    }
    if !summary.untried.is_empty() {
        page.gap();
        page.say(
            0,
            format!(
                "Too many pods differ. Explain these by name: {}.",
                some_of(&summary.untried, NAMED_PODS)
            ),
        );
    }
    show_gaps(&mut page, &summary.unseen);
    page
}
