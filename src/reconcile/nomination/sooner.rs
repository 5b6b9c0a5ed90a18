//! A saver chooses again as pods end early, and never so that it starts later than it was told.
//!
//! Counting on the nodes that have changed shows whether a search could find anything, so most turns make none.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    SavingSettings,
    choose::{PlanRequest, choose_again, pinned_to},
    loans::is_pending,
    saving::saving_ends,
};
use crate::{
    claims::Needs,
    ledger::{AssumedPod, Ledger, Nodes, OVERDUE_AFTER, Standing, Use},
    model::{
        Cause, Claim, DeviceResult, End, Means, NodeName, Nomination, Reason, TIME_TO_START, Timestamp,
        after, time_between,
    },
    scheduler::{Checks, NodeSet, Scenario, group_rules, victims::Forecast},
};

/// More nodes than this are looked at beside the other turns.
const FEW_NODES: usize = 256;

/// One look at where a saver's room comes soonest.
pub(super) struct Review<'a> {
    pub claim: &'a Arc<Claim>,
    pub nomination: &'a Nomination,
    pub nominees: &'a [AssumedPod],
    pub cluster: &'a Scenario,
    pub saving: SavingSettings,
    /// Since the last look.
    pub changed: &'a Nodes,
    pub quick: bool,
    pub entropy: u128,
}

/// Whether a pod is getting devices or room on one of the nomination's nodes. When that one ends is not known yet.
pub(super) fn is_in_motion(nomination: &Nomination, ledger: &Ledger) -> bool {
    let is_unsettled =
        |used: &Use| matches!(used.standing, Standing::Held | Standing::Earmarked) && !used.is_saving;
    BTreeSet::from_iter(nomination.nodes()).into_iter().filter_map(|name| ledger.node(name)).any(|node| {
        ledger.view(node).uses().any(is_unsettled)
            || ledger.bindings_to(&node.name).any(|binding| binding.pod.unbound().placed.is_none())
    })
}

impl Review<'_> {
    /// The nomination to store in place of this one, if any. An error ends it.
    pub fn replacement(&self) -> Result<Option<Nomination>, Cause> {
        let Self { nomination, nominees, cluster, changed, .. } = *self;
        let ledger = cluster.ledger();
        if nomination.room.is_none() && !ledger.has_time_limits() {
            return Ok(None);
        }
        let others = self.other_changed_nodes();
        self.allow_for(others.len())?;
        let is_overdue =
            nomination.room.is_some_and(|it| time_between(it.expected, cluster.now) > OVERDUE_AFTER);
        let is_touched = changed.all || is_overdue || nomination.nodes().any(|it| changed.named.contains(it));
        if others.is_empty() && !is_touched {
            return Ok(None);
        }
        let needs = Needs::of_all(ledger, nominees.iter().map(|nominee| &nominee.pod));
        let Some(first) = needs.first() else { return Ok(None) };
        let behind = ledger.savers().filter(|(_, other)| nomination.place_in_line() < other.place_in_line());
        let open = ledger.placeholders_of(behind.map(|(claim, _)| claim).chain([self.claim]));
        let without_pods = cluster.without_load_of(&needs);
        let mut forecast = Forecast::new(&needs, &without_pods, Checks::for_pod(&first.pod), &open);

        let expected = nomination.room.map(|room| room.expected.max(cluster.now));
        let by = expected.unwrap_or(Timestamp::MAX);
        let is_sooner = |node: &&NodeName| forecast.first_room_on(node).is_some_and(|at| at < by);
        let mut sooner: Vec<_> = others.into_iter().filter(is_sooner).cloned().collect();
        if !sooner.is_empty() {
            // Every other node has room no sooner than its own, unless only a topology or the lack of limits has ruled it out.
            let may_go_anywhere = group_rules(&needs, ledger, None).is_ok_and(|rules| !rules.limits_nodes());
            sooner.extend(nomination.nodes().cloned());
            let nodes = NodeSet::new((may_go_anywhere && expected.is_some()).then_some(&sooner[..]));
            if let Some(new) = self.search(nodes, by)?.filter(|new| self.keeps_its_word(new)) {
                return Ok(self.if_changed(new));
            }
        }
        let mut counted = || forecast.room_on(needs.iter().zip(nominees.iter().map(|nominee| &nominee.node)));
        let is_outdated = is_touched
            && match nomination.room {
                Some(room) => changed.all || is_overdue || room.latest.is_none() || counted() != expected,
                None => counted().is_some(),
            };
        if is_outdated { self.where_it_is() } else { Ok(None) }
    }

    /// Those that it could move to.
    fn other_changed_nodes(&self) -> Vec<&NodeName> {
        let ledger = self.cluster.ledger();
        let is_pinned = |nominee: &AssumedPod| pinned_to(&nominee.pod).is_some();
        let mut nodes: Vec<_> = match self.changed {
            _ if self.nominees.iter().any(is_pinned) => return Vec::new(),
            Nodes { all: true, .. } => ledger.nodes().map(|node| &node.name).collect(),
            Nodes { named, .. } => named.iter().collect(),
        };
        let place = self.nomination.place_in_line();
        let not_behind = ledger.savers().filter(|(_, other)| other.place_in_line() <= place);
        let taken: BTreeSet<_> = not_behind.flat_map(|(claim, _)| ledger.nodes_kept_by(&claim.key)).collect();
        nodes.retain(|node| !taken.contains(node));
        nodes
    }

    /// Works out anew when its own nodes have room. It looks elsewhere if that is later than it was told, or never.
    fn where_it_is(&self) -> Result<Option<Nomination>, Cause> {
        let nodes: Vec<_> = self.nominees.iter().map(|nominee| nominee.node.clone()).collect();
        let new = match self.search(NodeSet::OnePerPod(&nodes), Timestamp::MAX)? {
            Some(here) if self.keeps_its_word(&here) => here,
            None if self.nomination.room.is_none() => return Ok(None),
            here => self.search(NodeSet::All, Timestamp::MAX)?.or(here).ok_or_else(|| {
                Cause::new(
                    Reason::DevicesInUse,
                    "The limits of the pods in the way no longer say when there is room.",
                )
            })?,
        };
        Ok(self.if_changed(new))
    }

    fn allow_for(&self, nodes: usize) -> Result<(), Cause> {
        let too_many =
            || Cause::new(Reason::SearchBudgetExceeded, "There are too many nodes for a quick search.");
        if self.quick && nodes > FEW_NODES { Err(too_many()) } else { Ok(()) }
    }

    fn search(&self, nodes: NodeSet, by: Timestamp) -> Result<Option<Nomination>, Cause> {
        if matches!(nodes, NodeSet::All) {
            self.allow_for(self.cluster.ledger().node_count())?;
        }
        let pods = self.nominees.iter().map(|nominee| nominee.pod.clone()).collect();
        let request = PlanRequest {
            saving: Some(self.saving),
            ..PlanRequest::new(pods, self.cluster.now, self.entropy)
        };
        Ok(choose_again(&request, self.claim, self.cluster, nodes, by).filter(|new| !new.is_too_large()))
    }

    fn keeps_its_word(&self, new: &Nomination) -> bool {
        let Some(told) = self.nomination.room.and_then(|room| room.latest) else { return true };
        let is_in_time = |latest| latest <= told.max(after(self.cluster.now, Duration::from_secs(1)));
        new.room.and_then(|room| room.latest).is_some_and(is_in_time)
    }

    /// The new nomination with what it takes over from the old one, unless it says about the same.
    fn if_changed(&self, mut new: Nomination) -> Option<Nomination> {
        let old = self.nomination;
        let ledger = self.cluster.ledger();
        let is_about = |a: Timestamp, b: Timestamp| time_between(a.min(b), a.max(b)) < TIME_TO_START;
        let is_as_soon = old.room.zip(new.room).is_some_and(|(old, new): (End, End)| {
            is_about(old.expected, new.expected)
                && old.latest.zip(new.latest).map_or(old.latest == new.latest, |(a, b)| is_about(a, b))
        });
        if devices_of(old) == devices_of(&new) {
            // Its shares keep their ids, and so stay in their placeholders.
            new.devices = old.devices.clone();
            if is_as_soon && BTreeSet::from_iter(old.nodes()) == BTreeSet::from_iter(new.nodes()) {
                return None;
            }
        }
        let nodes: BTreeSet<_> = new.nodes().cloned().collect();
        let expected = new.room?.expected;
        let kept = old.loans.iter().filter(|loan| {
            ledger.borrower(loan).is_some()
                && if is_pending(loan, ledger) { loan.until <= expected } else { nodes.contains(&loan.node) }
        });
        new.loans = kept.cloned().collect();
        if let (Means::SaveUp { until: first, .. }, Means::SaveUp { until, .. }) = (old.means, &mut new.means)
        {
            *until = saving_ends(first.min(after(self.cluster.now, self.saving.timeout)), new.room);
        }
        Some(Nomination { created: old.created, ..new })
    }
}

fn devices_of(nomination: &Nomination) -> BTreeSet<impl Ord> {
    let taken = |result: &DeviceResult| (result.device_id(), result.consumed().collect::<Vec<_>>());
    nomination.devices.results().iter().map(taken).collect()
}
