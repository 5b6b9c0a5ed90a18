//! The report of `explain`, for people.

use crate::{
    cli::{
        page::{BAD, FAINT, GOOD, Page, STRONG, WARY, plain, styled},
        render,
    },
    model::{Timestamp, counted, some_of},
    report::explain::{
        causes::OutsideCause,
        claims::ClaimSummary,
        nodes::OtherNodes,
        pod::{PodExplanation, PodState},
        summary::{Alike, Summary, is_troubled},
    },
};

const NAMED_PODS: usize = 3;
const NAMED_NODES: usize = 5;

/// Draws the explanation of one pod.
pub fn page(report: &PodExplanation, now: Timestamp) -> Page {
    let mut page = Page::new();
    verdict(&mut page, report, now);
    page.gaps(&report.unseen);
    page
}

/// Draws the summary of several pods.
pub fn summary(summary: &Summary, now: Timestamp) -> Page {
    let mut page = Page::new();
    let total = summary.groups.iter().map(|group| group.pods.len()).sum::<usize>() + summary.untried.len();
    page.line(0, [styled(STRONG, &summary.subject), plain(format!(": {}", counted(total, "pod")))]);
    show_causes(&mut page, &summary.causes);
    if !summary.groups.is_empty() {
        page.gap();
    }
    let row = |Alike { pods, example }: &Alike| {
        let reason = example.reason.as_deref().filter(|_| example.state == PodState::Waiting);
        let broken = (!example.broken.is_empty()).then_some("a broken device");
        let reasons = reason.into_iter().chain(broken).chain(example.causes.iter().map(|cause| cause.reason));
        vec![plain(pods.len()), plain(example.state), plain(some_of(reasons, 3)), plain(&example.pod.name)]
    };
    page.table(1, &["PODS", "STATE", "CAUSE", "SUCH AS"], summary.groups.iter().map(row).collect());
    for Alike { pods, example } in summary.groups.iter().filter(|group| is_troubled(&group.example)) {
        page.gap();
        verdict(&mut page, example, now);
        if let [_, others @ ..] = &pods[..]
            && !others.is_empty()
        {
            page.gap();
            page.say(0, format!("The same cause holds for {}.", some_of(others, NAMED_PODS)));
            if example.state == PodState::Fits && example.group.is_none() {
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
    page.gaps(&summary.unseen);
    page
}

fn show_causes(page: &mut Page, causes: &[OutsideCause]) {
    for cause in causes {
        page.line(1, [styled(BAD, cause.reason), plain(format!(": {}", cause.message))]);
    }
}

/// All but what could not be seen.
fn verdict(page: &mut Page, report: &PodExplanation, now: Timestamp) {
    headline(page, report);
    if let Some(outlook) = &report.queue {
        page.say(
            1,
            format!("It is number {} in line, and starts {}.", outlook.position, render::start(outlook, now)),
        );
    }
    if !report.claims.is_empty() {
        page.heading("Claims");
        report.claims.iter().for_each(|found| claim(page, found));
    }
    if report.allocations.iter().any(|claim| !claim.allocation.results().is_empty()) {
        page.heading(if report.state == PodState::Served { "Devices" } else { "Devices that it would get" });
        render::allocations(page, &report.allocations);
    }
    if let Some(diagnosis) = &report.diagnosis {
        page.heading(format!("Devices on {}", diagnosis.node));
        render::diagnosis(page, diagnosis);
    }
    if let Some(found) = &report.nodes {
        nodes(page, found, sees_all(report));
    }
    if !report.unchecked.is_empty() {
        page.line(1, [styled(WARY, format!("Not checked: {}.", report.unchecked.join(", ")))]);
    }
    if let Some(advice) = &report.moving {
        page.heading("Moves");
        page.say(1, &advice.message);
    }
    if let Some(eviction) = &report.eviction {
        page.heading("Preemption");
        page.say(1, &eviction.message);
    }
}

/// Of what bears on whether the pod fits.
fn sees_all(report: &PodExplanation) -> bool {
    report.unseen.iter().all(|gap| gap.kind.is_none() && !gap.partial)
}

fn headline(page: &mut Page, report: &PodExplanation) {
    let on = report.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let reason = report.reason.as_deref().unwrap_or_default();
    let with = report.group.as_ref().map(|group| format!(" with {group}")).unwrap_or_default();
    let verdict = match report.state {
        PodState::Served if !report.broken.is_empty() => styled(BAD, format!(" has a broken device{on}")),
        PodState::Served => styled(GOOD, format!(" has its devices{on}")),
        PodState::Fits if sees_all(report) => styled(GOOD, format!(" fits{on}{with}")),
        PodState::Fits => styled(WARY, format!(" seems to fit{on}{with}")),
        PodState::Waiting if report.group.is_some() => styled(BAD, format!(" waits{with}: {reason}")),
        PodState::Waiting if on.is_empty() => styled(BAD, format!(" fits no node: {reason}")),
        PodState::Waiting => styled(BAD, format!(" cannot have its devices{on}: {reason}")),
        PodState::Idle | PodState::Unknown => plain(on),
    };
    let held = report.causes.first().filter(|_| report.state != PodState::Waiting);
    let but = held.map(|cause| format!(", but waits: {}", cause.reason)).unwrap_or_default();
    page.line(0, [styled(STRONG, format!("Pod {}", report.pod)), verdict, styled(BAD, but)]);
    page.say(1, &report.message);
    report.broken.iter().for_each(|sentence| page.line(1, [styled(BAD, sentence)]));
    show_causes(page, &report.causes);
    let is_told = |said: &str| said == reason || report.causes.iter().any(|cause| cause.reason == said);
    if let Some(reported) = report.reported.as_ref().filter(|reported| !is_told(&reported.reason)) {
        page.say(1, format!("The controller last reported {}: {}", reported.reason, reported.message));
    }
}

fn claim(page: &mut Page, claim: &ClaimSummary) {
    page.line(1, [plain(&claim.name), styled(FAINT, format!("  ({})", claim.state))]);
    let mut rows = Vec::new();
    for request in &claim.requests {
        rows.push(vec![plain(format!("request {}", request.name)), plain(&request.wants)]);
        for selector in &request.selectors {
            let words: Vec<_> = selector.split_whitespace().collect();
            rows.push(vec![plain(""), plain(format!("where {}", words.join(" ")))]);
        }
    }
    rows.extend(claim.constraints.iter().map(|constraint| vec![plain("constraint"), plain(constraint)]));
    page.table(2, &[], rows);
}

fn nodes(page: &mut Page, OtherNodes { fitting, why, refused }: &OtherNodes, sees_all: bool) {
    page.heading("Nodes");
    if fitting.is_empty() && refused.is_empty() {
        page.say(1, if sees_all { "There is no other node." } else { "No other node is known to fit." });
    }
    if !fitting.is_empty() {
        let best_first = fitting.iter().map(|fit| &fit.node);
        let count = styled(GOOD, format!("Fits now on {}", counted(fitting.len(), "node")));
        page.line(1, [count, plain(format!(": {}", some_of(best_first, NAMED_NODES)))]);
    }
    why.iter().for_each(|why| page.line(2, [styled(FAINT, why)]));
    for group in refused {
        let count = styled(BAD, format!("{} on {}", group.reason, counted(group.nodes.len(), "node")));
        page.line(1, [count, plain(format!(": {}", some_of(&group.nodes, NAMED_NODES)))]);
        let example = match &group.nodes[..] {
            [first, _, ..] => format!("On {first}: "),
            _ => String::new(),
        };
        page.line(2, [styled(FAINT, example + &group.message)]);
    }
}
