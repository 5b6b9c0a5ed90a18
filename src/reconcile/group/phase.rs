//! Where a group is in its life. `docs/groups.md` draws the transitions.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::Serialize;
use strum::{EnumIter, IntoStaticStr};

use crate::{
    ledger::Ledger,
    model::{GroupKey, GroupName, OnMemberLoss, Pod, Reason, WorkloadKind, time_between},
    scheduler::{GroupTerms, counts_for, finished_members, live_members, run_of},
};

/// A StatefulSet makes its first pods within this time.
const FIRST_PODS: Duration = Duration::from_secs(10);

/// The phases of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, IntoStaticStr, EnumIter)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum GroupPhase {
    /// No member has a node or devices.
    Waiting,
    /// Its members have their devices, and their scheduler is binding them or their workload has yet to make them.
    Placed,
    /// As many members are on nodes, or have succeeded, as its size.
    Running,
    /// Some members are on nodes, but too few.
    Short,
    /// Its members are being taken down, or places are kept for all of their successors.
    Restarting,
    /// No member lives, and nothing is kept.
    Ended,
}

/// A group's members at one moment.
pub struct Roster<'a> {
    pub key: &'a GroupKey,
    /// Those that neither have ended nor are about to.
    pub live: Vec<&'a Arc<Pod>>,
    /// One, if its members state none or cannot be understood.
    pub size: usize,
    /// How many have succeeded in this run.
    pub finished: usize,
    pub ledger: &'a Ledger,
}

impl<'a> Roster<'a> {
    /// Counts the group's members. Of several [runs](run_of), it takes one that is in trouble, if any is.
    pub fn of(key: &'a GroupKey, ledger: &'a Ledger) -> Self {
        let live = live_members(key, ledger);
        let runs: BTreeSet<_> = live.iter().filter_map(|pod| run_of(pod, ledger)).collect();
        let of_run = |run| {
            let members = live.iter().copied().filter(|pod| counts_for(run, pod, ledger));
            Self::counting(key, members.collect(), ledger)
        };
        let is_well =
            |run: &Self| run.stranded().next().is_none() && run.phase_by_pods() != GroupPhase::Short;
        runs.into_iter().map(Some).map(of_run).min_by_key(is_well).unwrap_or_else(|| of_run(None))
    }

    fn counting(key: &'a GroupKey, live: Vec<&'a Arc<Pod>>, ledger: &'a Ledger) -> Self {
        let pods: Vec<_> = live.iter().map(|pod| &***pod).collect();
        let stated = GroupTerms::of_group(&pods, None, ledger).ok().and_then(|terms| terms.size);
        let size = stated.or_else(|| ledger.stored_reservation(key).map(|(_, it)| it.size)).unwrap_or(1);
        Self { key, finished: finished_members(key, &pods, size, ledger), live, size, ledger }
    }

    /// The live members that are on nodes.
    pub fn bound(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.live.iter().copied().filter(|pod| pod.node.is_some())
    }

    /// How many more members must be bound for the group to be whole.
    pub fn lacking(&self) -> usize {
        self.size.saturating_sub(self.bound().count() + self.finished)
    }

    /// The members that wait for claimant to find them a node.
    pub fn gated(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.live.iter().copied().filter(|pod| pod.unbound().has_our_gate && !pod.unbound().has_other_gates)
    }

    /// The members that are past their gate and have no placement, and that their scheduler has failed to bind.
    pub fn stranded(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        self.live.iter().copied().filter(|pod| is_stranded(pod) && self.ledger.binding(&pod.key).is_none())
    }

    /// Whether it is short, has enough replacements waiting, and its owner lets it be restarted for them.
    pub fn may_be_moved(&self) -> bool {
        let restarts = |pod: &&Arc<Pod>| {
            pod.membership().is_some_and(|it| it.on_member_loss(pod.maker()) == OnMemberLoss::Restart)
        };
        self.awaits_replacements() && self.live.iter().all(restarts)
    }

    /// Whether it is short, and the pods that would make it whole wait for nodes.
    pub fn awaits_replacements(&self) -> bool {
        self.phase() == GroupPhase::Short && self.gated().count() >= self.lacking()
    }

    /// Whether it has never run whole, since some members were bound and the rest are still gated. A group with pods to spare
    /// may look the same after a loss, and so does not count.
    pub(super) fn has_missed_its_start(&self) -> bool {
        let has_larger_job = |pod: &&Arc<Pod>| {
            let job = pod.maker().and_then(|maker| self.ledger.job(&self.key.namespace, &maker.name));
            job.is_some_and(|job| job.at_once() > self.size)
        };
        self.awaits_replacements()
            && self.live.len() + self.finished <= self.size
            && self.gated().all(|pod| self.came_with_the_others(pod))
            && !self.live.iter().any(has_larger_job)
    }

    /// Whether the unbound pod was to start with the bound members, as against one that replaces a lost member.
    pub(super) fn came_with_the_others(&self, pod: &Pod) -> bool {
        pod.unbound().is_first_start
            || self.bound().all(|member| member.scheduled >= Some(pod.created))
            || self.is_first_worker(pod)
    }

    /// A replica's workers may come long after their leader, from a StatefulSet that has the leader's name.
    fn is_first_worker(&self, pod: &Pod) -> bool {
        let GroupName::Replica { set, index } = &self.key.name else { return false };
        let key = WorkloadKind::StatefulSet.named(&self.key.namespace, &format!("{set}-{index}"));
        let since = self.ledger.workload(&key).and_then(|workers| workers.started);
        since.is_some_and(|since| time_between(since, pod.created) < FIRST_PODS)
    }

    /// The one place that decides a group's phase. The first arm that applies wins.
    pub fn phase(&self) -> GroupPhase {
        let reservation = self.ledger.reservation(self.key);
        match self.phase_by_pods() {
            _ if reservation.as_ref().is_some_and(|it| it.take_down.is_some()) => GroupPhase::Restarting,
            GroupPhase::Waiting | GroupPhase::Short
                if reservation.iter().flat_map(|it| &it.places).any(|it| it.is_to_come) =>
            {
                GroupPhase::Placed
            }
            GroupPhase::Waiting | GroupPhase::Ended if reservation.is_some() => GroupPhase::Restarting,
            phase => phase,
        }
    }

    /// As it would be without a reservation.
    pub(super) fn phase_by_pods(&self) -> GroupPhase {
        let on_their_way = self.live.iter().filter(|pod| self.ledger.binding(&pod.key).is_some()).count();
        match self.bound().next() {
            Some(_) if self.lacking() == 0 => GroupPhase::Running,
            _ if on_their_way >= self.lacking().max(1) => GroupPhase::Placed,
            Some(_) => GroupPhase::Short,
            None if self.live.is_empty() => GroupPhase::Ended,
            None => GroupPhase::Waiting,
        }
    }
}

/// Whether the pod is past its gate without a placement, and its scheduler has failed to bind it.
pub(in crate::reconcile) fn is_stranded(pod: &Pod) -> bool {
    let unbound = pod.unbound();
    pod.node.is_none()
        && !unbound.is_gated()
        && !unbound.concerns_us()
        && pod.bind_token.is_none()
        && (pod.unschedulable || pod.waits_with(Reason::NotBoundInTime))
}
