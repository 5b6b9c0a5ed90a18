//! What a nominated pod is told.

use super::victims::Victims;
use crate::{
    ledger::Ledger,
    model::{Cause, Means, Pod, Reason},
};

const NAMED: usize = 5;

/// Victims in other namespaces are counted, never named.
pub fn awaited_by(pod: &Pod, ledger: &Ledger) -> Option<Cause> {
    let (_, nomination) = ledger.nomination_for(pod)?;
    let node = nomination.node_of(pod)?;
    if let Some(start) = nomination.latest_start() {
        let message = format!(
            "Devices on node {node} are saved for the pod as they are freed. It starts by {start} at the latest, \
             unless a pod that is ahead in line takes them over."
        );
        return Some(Cause::new(Reason::SavingUp, message));
    }
    if let Means::SaveUp { until, .. } = nomination.means {
        let message = format!(
            "Devices on node {node} are saved for the pod as they are freed, until {until} at the latest."
        );
        return Some(Cause::new(Reason::SavingUp, message));
    }
    let left: Vec<_> = nomination.victims.iter().filter(|known| ledger.victim(known).is_some()).collect();
    let own = left.iter().filter(|victim| victim.namespace == pod.key.namespace).take(NAMED);
    let own: Vec<_> = own.map(|victim| victim.name.as_str()).collect();
    let leave = if nomination.means == Means::Move { "move" } else { "leave" };
    let whom = match (&own[..], left.len() - own.len()) {
        ([], 0) => "them to be released".into(),
        ([], 1) => format!("1 pod in another namespace to {leave}"),
        ([], others) => format!("{others} pods in other namespaces to {leave}"),
        ([only], 0) => format!("pod {only} to {leave}"),
        (_, 0) => format!("pods {} to {leave}", own.join(", ")),
        (_, others) => format!("{} and {others} more to {leave}", own.join(", ")),
    };
    let mut message = format!("Devices on node {node} are saved for the pod. It waits for {whom}.");
    if let Some(until) = (Victims { nomination, ledger }).long_grace_ends() {
        message += &format!(" One has a long grace period, so that may take until {until}.");
    }
    Some(Cause::new(Reason::WaitingForVictims, message))
}
