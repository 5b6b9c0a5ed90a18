//! Who may be evicted for whom.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    leaving::is_stuck,
    rules::{Method, Rules},
};
use crate::{
    fit::Needs,
    ledger::Ledger,
    model::{Cause, DisruptionBudgetKey, GroupKey, Pod, PodKey, Reason},
    placement::whole_group_of,
};

pub(super) const NEVER_PREEMPTS: &str = "Nobody is evicted for a pod whose preemptionPolicy is Never.";

/// How many pods each PodDisruptionBudget would lose.
pub(super) type Disruptions = BTreeMap<DisruptionBudgetKey, u32>;

/// Why a pod is no victim. Each reads on from the pod's name.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Objection {
    #[error("does not run on a node")]
    NotRunning,
    #[error("is a DaemonSet's or a mirror pod")]
    NodeBound,
    #[error("has stayed long past its grace period")]
    Stuck,
    #[error("is not to be evicted for these pods")]
    Spared,
    #[error("has no lower priority")]
    Priority,
    #[error("is covered by more than one PodDisruptionBudget, so it cannot be evicted")]
    SeveralBudgets,
    #[error("is covered by a PodDisruptionBudget that does not allow so many evictions")]
    OverBudget,
    #[error("is in a group, which is evicted whole or not at all")]
    PartOfGroup,
}

#[derive(Clone)]
pub(super) struct Eligibility<'a> {
    pub rules: Rules<'a>,
    pub heeds_budgets: bool,
    /// As it is now, with the pods that are leaving.
    ledger: &'a Ledger,
    /// The lowest among the preemptors.
    priority: i32,
    preemptors: Arc<BTreeSet<&'a PodKey>>,
    own_groups: BTreeSet<GroupKey>,
    /// What each budget allows, once it has been asked for.
    allowed: RefCell<Disruptions>,
    spent: Disruptions,
}

impl<'a> Eligibility<'a> {
    pub fn new(pods: &'a [Needs], ledger: &'a Ledger, rules: Rules<'a>) -> Self {
        let mut spent = Disruptions::new();
        let leaving = rules.leaving.iter().filter_map(|key| ledger.any_pod(key));
        for pod in leaving.filter(|pod| !pod.deleting && !pod.is_done()) {
            ledger
                .budgets_covering(pod)
                .for_each(|budget| *spent.entry(budget.key.clone()).or_default() += 1);
        }
        Self {
            rules,
            heeds_budgets: rules.method == Method::Evict && ledger.has_disruption_budgets(),
            ledger,
            priority: pods.iter().map(|needs| needs.pod.priority).min().unwrap_or(i32::MIN),
            preemptors: Arc::new(pods.iter().map(|needs| &needs.pod.key).collect()),
            own_groups: pods.iter().filter_map(|needs| whole_group_of(&needs.pod, ledger)).collect(),
            allowed: RefCell::default(),
            spent,
        }
    }

    pub fn evicts(&self) -> bool {
        self.rules.method == Method::Evict
    }

    /// What can be told from the pod alone.
    pub fn admits(&self, pod: &Pod) -> Result<(), Objection> {
        let is_own = || {
            self.preemptors.contains(&pod.key)
                || (!self.own_groups.is_empty()
                    && pod.group_key().is_some_and(|key| self.own_groups.contains(&key)))
        };
        match () {
            () if self.evicts() && pod.priority >= self.priority => Err(Objection::Priority),
            () if pod.node.is_none() => Err(Objection::NotRunning),
            () if pod.is_node_bound => Err(Objection::NodeBound),
            () if is_stuck(pod, self.rules.now) => Err(Objection::Stuck),
            () if self.rules.spared.contains(&pod.key) || is_own() => Err(Objection::Spared),
            () => Ok(()),
        }
    }

    /// The pod, or all of its group that have a node or are getting one, and are not going already.
    pub fn with_group<'l>(&self, pod: &'l Arc<Pod>, ledger: &'l Ledger) -> Vec<&'l Arc<Pod>> {
        let Some(group) = whole_group_of(pod, ledger).filter(|_| self.evicts()) else { return vec![pod] };
        let has_place = |member: &Pod| {
            member.node.is_some()
                || ledger.binding(&member.key).is_some()
                || ledger.claims_of(&member.key).any(|claim| claim.lists(member))
        };
        let counts =
            |member: &&Arc<Pod>| member.key == pod.key || (has_place(member) && !self.is_going(member));
        ledger.members_of(&group).filter(counts).collect()
    }

    fn is_going(&self, pod: &Pod) -> bool {
        pod.deleting || pod.is_done() || self.rules.leaving.contains(&pod.key)
    }

    /// Adds the pod's eviction to those that are counted.
    pub fn count(&self, pod: &Pod, disruptions: &mut Disruptions) -> Result<(), Objection> {
        if !self.heeds_budgets {
            return Ok(());
        }
        let mut budgets = self.ledger.budgets_covering(pod);
        let Some(budget) = budgets.next() else { return Ok(()) };
        if budgets.next().is_some() {
            return Err(Objection::SeveralBudgets);
        }
        let count = disruptions.entry(budget.key.clone()).or_default();
        *count += 1;
        if *count > self.left(&budget.key) { Err(Objection::OverBudget) } else { Ok(()) }
    }

    pub fn left(&self, budget: &DisruptionBudgetKey) -> u32 {
        let mut allowed = self.allowed.borrow_mut();
        let allowed =
            allowed.entry(budget.clone()).or_insert_with(|| self.ledger.disruptions_allowed(budget));
        allowed.saturating_sub(self.spent.get(budget).copied().unwrap_or(0))
    }

    pub fn spend(&mut self, disruptions: &Disruptions) {
        disruptions
            .iter()
            .for_each(|(budget, count)| *self.spent.entry(budget.clone()).or_default() += count);
    }
}

/// Whether all of these may be evicted for the pods: priority, policy, node-bound, budgets over the whole set, groups
/// whole. One that is terminating, finished or in `rules.leaving` needs no eviction, and passes. `rules.method` is not read.
pub fn check_victims(
    pods: &[Needs],
    victims: &[Arc<Pod>],
    ledger: &Ledger,
    rules: &Rules,
) -> Result<(), Cause> {
    let eligibility = Eligibility::new(pods, ledger, Rules { method: Method::Evict, ..*rules });
    let by_key: BTreeMap<_, _> = victims.iter().map(|pod| (&pod.key, pod)).collect();
    let mut disruptions = Disruptions::new();
    let mut whole_groups = BTreeSet::new();
    let mut check = |pod: &Arc<Pod>| {
        if eligibility.is_going(pod) {
            return if is_stuck(pod, rules.now) { Err(Objection::Stuck) } else { Ok(()) };
        }
        eligibility.admits(pod)?;
        eligibility.count(pod, &mut disruptions)?;
        let is_whole = pod.group_key().is_none_or(|group| !whole_groups.insert(group))
            || eligibility.with_group(pod, ledger).iter().all(|member| by_key.contains_key(&member.key));
        if is_whole { Ok(()) } else { Err(Objection::PartOfGroup) }
    };
    if pods.iter().any(|needs| needs.pod.never_preempts)
        && !victims.iter().all(|pod| eligibility.is_going(pod))
    {
        return Err(Cause::new(Reason::DevicesInUse, NEVER_PREEMPTS));
    }
    by_key.values().try_for_each(|victim| {
        check(victim).map_err(|objection| {
            let message = match pods.iter().all(|needs| needs.pod.key.namespace == victim.key.namespace) {
                true => format!("The victim {} {objection}.", victim.key.name),
                false => format!("A victim in another namespace {objection}."),
            };
            Cause::new(Reason::DevicesInUse, message)
        })
    })
}
