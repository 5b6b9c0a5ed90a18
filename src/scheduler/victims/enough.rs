//! Victims for a group that has more waiting pods than it needs.

use super::{
    Method, Preemption, Rules, choose_victims,
    eligibility::{Disruptions, Eligibility},
    situation::Situation,
};
use crate::{
    claims::Needs,
    model::{Cause, Pod},
    scheduler::{Explanation, Query, Scenario, first_needed, group_runs::first_run, schedule_enough},
};

/// [`choose_victims`] for as many of the pods as make their group whole, by preference the first. Also gives their positions.
pub fn choose_victims_for_enough(
    pods: &[Needs],
    scenario: &Scenario,
    query: Query,
    rules: &Rules,
) -> Result<(Vec<usize>, Preemption), Cause> {
    let pods = first_run(pods, scenario.ledger());
    let count = first_needed(pods, scenario.ledger()).len();
    let first = Vec::from_iter(0..count);
    let for_choice = |chosen: Vec<usize>| {
        let pods: Vec<_> = chosen.iter().map(|position| pods[*position].clone()).collect();
        choose_victims(&pods, scenario, query, rules).map(|preemption| (chosen, preemption))
    };
    for_choice(first.clone()).or_else(|why| {
        let other =
            (count < pods.len()).then(|| choice_with_most_room(pods, scenario, query, rules)).flatten();
        let other = other.filter(|chosen| !chosen.starts_with(&first));
        other.and_then(|chosen| for_choice(chosen).ok()).ok_or(why)
    })
}

/// The pods that would start, had everyone gone who may.
fn choice_with_most_room(
    pods: &[Needs],
    scenario: &Scenario,
    query: Query,
    rules: &Rules,
) -> Option<Vec<usize>> {
    let ledger = scenario.ledger();
    let eligibility = Eligibility::new(pods, scenario, *rules);
    let may_go = |pod: &Pod| {
        rules.method != Method::Await
            && eligibility.admits(pod).and_then(|()| eligibility.count(pod, &mut Disruptions::new())).is_ok()
    };
    let residents = ledger.nodes().flat_map(|node| ledger.pods_on(&node.name));
    let gone: Vec<_> = residents.filter(|pod| may_go(pod)).cloned().collect();
    let now = Situation { scenario: scenario.clone(), pods: pods.to_vec() };
    let then = now.moved_to(rules.after_leaving(scenario, &gone));
    let (chosen, result) =
        schedule_enough(&then.pods, &then.scenario, Query { explanation: Explanation::Plain, ..query });
    result.is_ok().then_some(chosen)
}
