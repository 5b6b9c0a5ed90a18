//! Keeps places for the members that their workload makes later, and says so when none comes in time.

use std::{collections::BTreeSet, sync::Arc};

use super::{Roster, places::place_for};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{
        Cause, Condition, NodeSelector, Place, Pod, PodKey, Reason, Report, Timestamp, Write, abridged,
        whole_seconds,
    },
    reconcile::{
        node_choice::{ChoiceRules, ChosenNode, NodeChoice, choose},
        step::Goal,
    },
    scheduler::{Scenario, is_lack_of_room, members_to_come},
};

/// How the message of a member's condition ends from then on.
const LAPSED: &str = "The reservation for the rest of the group has lapsed, since no further pod came within --group-repair-timeout.";

/// Chooses nodes for gated pods, with places for the members to come. `seen` is the cluster as the pods see it, and `ledger`
/// still has their reservation.
pub(in crate::reconcile) fn choose_with_members_to_come(
    pods: &[Arc<Pod>],
    seen: &Scenario,
    ledger: &Ledger,
    rules: &ChoiceRules,
    quick: bool,
    now: Timestamp,
) -> NodeChoice {
    let to_come = members_to_come(pods, seen.ledger(), now);
    let choose_for = |pods: &[Arc<Pod>]| choose(&[pods, &to_come].concat(), seen, rules, quick);
    let mut choice = choose_for(pods);
    if !to_come.is_empty() {
        let later: BTreeSet<_> = to_come.iter().map(|pod| &pod.key).collect();
        if let [pod] = pods {
            choice = as_the_first(pod, &choice, &later, choose_for).unwrap_or(choice);
        }
        choice.places_to_keep = places(&choice.placed, ledger);
        choice.placed.retain(|chosen| !chosen.pod.is_to_come);
        choice.waiting.retain(|(pod, _)| !pod.is_to_come);
        for chosen in &mut choice.placed {
            if let Goal::Ungate(hand_over) = &mut chosen.goal {
                hand_over.after.retain(|pod| !later.contains(pod));
            }
        }
    }
    add_lapse(&mut choice, ledger);
    choice
}

/// Under a topology spread, the pod's node may be open to it only after some stand-in's. It then takes one that is open now.
fn as_the_first(
    pod: &Arc<Pod>,
    choice: &NodeChoice,
    later: &BTreeSet<&PodKey>,
    choose_for: impl Fn(&[Arc<Pod>]) -> NodeChoice,
) -> Option<NodeChoice> {
    let is_open = |chosen: &&ChosenNode| match &chosen.goal {
        Goal::Ungate(hand_over) => hand_over.after.iter().all(|other| !later.contains(other)),
        _ => true,
    };
    let mut alike =
        choice.placed.iter().filter(|chosen| chosen.pod.scheduling().spread == pod.scheduling().spread);
    let open = alike.find(is_open).filter(|open| open.pod.is_to_come)?;
    let mut held = Pod::clone(pod);
    let requirements = &mut Arc::make_mut(held.scheduling.as_mut()?).requirements;
    Arc::make_mut(requirements).node_affinity = Some(NodeSelector::only(&open.node));
    let mut choice = choose_for(&[Arc::new(held)]);
    choice.placed.iter_mut().find(|chosen| !chosen.pod.is_to_come)?.pod = pod.clone();
    Some(choice)
}

/// Each takes over the UID of a place that the group has, and so replaces it. A pod that has arrived keeps a place only in
/// that way, since other allocators would get its devices before it does.
fn places(chosen: &[ChosenNode], ledger: &Ledger) -> Vec<Place> {
    let reservation = chosen.first().and_then(|first| ledger.reservation(&first.pod.group_key()?));
    let mut earlier = reservation.map_or_else(Vec::new, |it| it.places);
    let names: BTreeSet<_> = chosen.iter().map(|it| &it.pod.key.name).collect();
    let mut unnamed: Vec<_> = earlier.extract_if(.., |place| !names.contains(&place.name)).collect();
    let place = |ChosenNode { pod, node, earmarks, .. }: &ChosenNode| {
        let namesake = earlier.iter().find(|place| place.name == pod.key.name).map(|place| place.uid.clone());
        let uid =
            namesake.or_else(|| Some(unnamed.pop()?.uid)).or(pod.is_to_come.then(|| pod.uid.clone()))?;
        let allocations = earmarks.iter().map(|(_, allocation)| &**allocation);
        Some(Place { uid, is_to_come: true, ..place_for(&Needs::of(ledger, pod), node, allocations)? })
    };
    chosen.iter().filter_map(place).collect()
}

/// The writes that tell the bound members, if the time is up for the places of those to come.
pub(super) fn tell_of_lapse(roster: &Roster, now: Timestamp) -> Vec<Write> {
    let is_over = |place: &Place| place.is_to_come && place.until.is_some_and(|until| until <= now);
    let has_lapsed = roster.ledger.reservation(roster.key).is_some_and(|it| it.places.iter().any(is_over));
    let tell = |pod: &Arc<Pod>| {
        let served = || Condition {
            status: true,
            reason: Reason::Allocated.as_str().into(),
            message: String::new(),
            since: whole_seconds(now),
        };
        let told = pod.condition.as_deref().cloned().unwrap_or_else(served);
        let condition = Some(Condition { message: with_lapse(&told.message), ..told });
        let report =
            Report { condition, recorded: pod.recorded.clone(), wake: pod.wake.clone(), ..Report::default() };
        Write::Report { pod: pod.clone(), report }
    };
    let is_due = has_lapsed && roster.lacking() > 0;
    roster.bound().filter(|pod| is_due && !was_told_of_lapse(pod)).map(tell).collect()
}

/// Whether the pod's condition says that its group's reservation has lapsed.
pub(in crate::reconcile) fn was_told_of_lapse(pod: &Pod) -> bool {
    pod.condition.as_ref().is_some_and(|told| told.message.ends_with(LAPSED))
}

/// The message of a condition that also says so.
pub(in crate::reconcile) fn with_lapse(message: &str) -> String {
    format!("{} {LAPSED}", abridged(message, Cause::MAX_BYTES - 2 * LAPSED.len())).trim_start().into()
}

/// Tells the pods that have come too late why no room was kept for them.
fn add_lapse(choice: &mut NodeChoice, ledger: &Ledger) {
    let Some(group) = choice.waiting.first().and_then(|(pod, _)| pod.group_key()) else { return };
    let mut bound = ledger.members_of(&group).filter(|pod| pod.node.is_some() && !pod.is_done()).peekable();
    if bound.peek().is_some() && bound.all(|pod| was_told_of_lapse(pod)) {
        for (_, cause) in choice.waiting.iter_mut().filter(|(_, cause)| is_lack_of_room(cause.reason)) {
            *cause = Cause::new(cause.reason, with_lapse(&cause.message));
        }
    }
}
