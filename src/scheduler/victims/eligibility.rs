//! Who may be evicted for whom.

use std::{
    cell::RefCell,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{
    cost::Cost,
    movers::{Immovable, work_lost},
    rules::{Method, Rules},
};
use crate::{
    claims::Needs,
    ledger::{Ledger, SeveralBudgets},
    model::{Cause, DisruptionBudgetKey, GroupKey, Pod, PodKey, Reason, Timestamp},
    scheduler::{Scenario, fewest_running, group_priority, is_slow, is_stuck, whole_group_of},
};

pub(super) const NEVER_PREEMPTS: &str = "Nobody is evicted for a pod whose preemptionPolicy is Never.";

/// How many pods each PodDisruptionBudget would lose.
pub(super) type Disruptions = BTreeMap<DisruptionBudgetKey, u32>;

/// Why a pod is no victim. Each reads on from the pod's name.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Ineligible {
    #[error("has neither a node nor devices")]
    HoldsNothing,
    #[error("is a DaemonSet's or a mirror pod, and holds no devices")]
    NodeBound,
    #[error("has stayed long past its grace period")]
    Stuck,
    #[error("is not to be evicted for these pods")]
    Spared,
    #[error("has not run for --min-run-time yet")]
    Young,
    #[error("{0}")]
    Immovable(Immovable),
    #[error("has no lower priority")]
    Priority,
    #[error("is covered by more than one PodDisruptionBudget, so it cannot be evicted")]
    SeveralBudgets,
    #[error("is covered by a PodDisruptionBudget that does not allow so many evictions")]
    OverBudget,
    #[error("is in a group that would fall below its size, and so is evicted whole or not at all")]
    PartOfGroup,
}

/// The members of a group that have a node or devices, and are not going already.
pub struct RunningGroup<'a> {
    pub members: Vec<&'a Arc<Pod>>,
    /// How many can go one at a time. Any more take all the others along.
    pub spare: usize,
}

impl<'a> RunningGroup<'a> {
    /// None for a group whose members do not need each other.
    pub fn of(key: &GroupKey, ledger: &'a Ledger, leaving: &BTreeSet<PodKey>) -> Option<Self> {
        let runs = |pod: &&Arc<Pod>| !is_going(pod, leaving) && has_something_to_free(pod, ledger).is_ok();
        let members: Vec<_> = ledger.members_of(key).filter(runs).collect();
        let fewest =
            members.iter().map(|pod| fewest_running(pod, ledger)).max().filter(|fewest| *fewest > 1)?;
        Some(Self { spare: members.len().saturating_sub(fewest), members })
    }
}

fn is_going(pod: &Pod, leaving: &BTreeSet<PodKey>) -> bool {
    !pod.is_live() || leaving.contains(&pod.key)
}

/// A tenant can make DaemonSets and forge an owner, so belonging to a node protects no devices.
fn has_something_to_free(pod: &Pod, ledger: &Ledger) -> Result<(), Ineligible> {
    let has_devices =
        || ledger.claims_of(&pod.key).any(|claim| claim.lists(pod) && claim.allocation.is_some());
    let is_on_a_node = pod.node.is_some() || ledger.placement_of(pod).is_some();
    match () {
        () if (is_on_a_node && !pod.is_node_bound) || has_devices() => Ok(()),
        () if is_on_a_node => Err(Ineligible::NodeBound),
        () => Err(Ineligible::HoldsNothing),
    }
}

/// Says which pods may be victims of one request, and keeps count of the budgets.
#[derive(Clone)]
pub(super) struct Eligibility<'a> {
    pub rules: Rules<'a>,
    pub heeds_budgets: bool,
    /// Zero where nobody is evicted.
    pub min_run_time: Duration,
    pub knows_every_pod: bool,
    /// The time that ages are counted to, which files have too.
    read_at: Timestamp,
    /// As it is now, with the pods that are leaving.
    ledger: &'a Ledger,
    /// The lowest among the preemptors and their groups.
    priority: i32,
    preemptors: Arc<BTreeSet<&'a PodKey>>,
    own_groups: BTreeSet<GroupKey>,
    /// What each budget allows, once it has been asked for.
    allowed: RefCell<Disruptions>,
    spent: Disruptions,
}

impl<'a> Eligibility<'a> {
    pub fn new(pods: &'a [Needs], scenario: &'a Scenario, rules: Rules<'a>) -> Self {
        let ledger = scenario.ledger();
        let mut spent = Disruptions::new();
        let leaving = rules.leaving.iter().filter_map(|key| ledger.any_pod(key));
        for budget in leaving.filter_map(|pod| ledger.budget_charged_for(pod).ok()?) {
            *spent.entry(budget.key.clone()).or_default() += 1;
        }
        Self {
            rules,
            knows_every_pod: scenario.knows_every_pod,
            min_run_time: if rules.method.evicts() { scenario.scorer().min_run_time } else { Duration::ZERO },
            read_at: scenario.now,
            heeds_budgets: rules.method.evicts() && ledger.has_disruption_budgets(),
            ledger,
            priority: group_priority(pods.iter().map(|needs| &*needs.pod), ledger),
            preemptors: Arc::new(pods.iter().map(|needs| &needs.pod.key).collect()),
            own_groups: pods.iter().filter_map(|needs| whole_group_of(&needs.pod, ledger)).collect(),
            allowed: RefCell::default(),
            spent,
        }
    }

    /// False where pods are only waited for.
    pub fn evicts(&self) -> bool {
        self.rules.method.evicts()
    }

    /// None unless the victims are to move.
    pub fn work_lost_by_move(&self, pod: &Pod) -> Option<u64> {
        matches!(self.rules.method, Method::Move(_)).then(|| work_lost(pod, self.ledger, self.read_at))
    }

    pub fn priority_of(&self, pod: &Pod) -> i32 {
        self.ledger.priority_of(pod)
    }

    /// Whether the preemptors have a higher priority than this pod.
    pub fn outranks(&self, pod: &Pod) -> bool {
        self.priority_of(pod) < self.priority
    }

    /// Whether the pod would keep the preemptors waiting for more than minutes, by its grace period.
    pub fn is_slow(&self, pod: &Pod) -> bool {
        (self.evicts() || pod.deleting) && is_slow(pod, self.rules.now)
    }

    /// What the pod costs as a victim. Priorities up to `floor` count alike.
    pub fn cost_of(&self, pod: &Pod, floor: i64) -> Cost {
        if let Some(work_lost) = self.work_lost_by_move(pod) {
            return Cost { level: floor, pods: 1, work_lost, ..Cost::NOTHING };
        }
        let level = if self.evicts() { floor.max(self.priority_of(pod).into()) } else { floor };
        Cost { level, is_slow: self.is_slow(pod), pods: 1, age: Reverse(pod.created), ..Cost::NOTHING }
    }

    /// Whether the pod may be chosen for what it holds. One that is terminating is only waited for, whatever its priority.
    pub fn admits(&self, pod: &Pod) -> Result<(), Ineligible> {
        match self.rules.method == Method::Evict && !pod.deleting && !self.outranks(pod) {
            true => Err(Ineligible::Priority),
            false => self.admits_with_its_group(pod),
        }
    }

    /// Whether the pod may go along with a member that is chosen. Its own priority shields no other member.
    pub fn admits_with_its_group(&self, pod: &Pod) -> Result<(), Ineligible> {
        if let Method::Move(rules) = self.rules.method {
            rules.check(pod, self.ledger).map_err(Ineligible::Immovable)?;
            if self.priority_of(pod) > self.priority {
                return Err(Ineligible::Priority);
            }
        }
        let is_own = || {
            self.preemptors.contains(&pod.key)
                || (!self.own_groups.is_empty()
                    && pod.group_key().is_some_and(|key| self.own_groups.contains(&key)))
        };
        match () {
            () if is_stuck(pod, self.rules.now) => Err(Ineligible::Stuck),
            () if self.rules.spared.contains(&pod.key) || is_own() => Err(Ineligible::Spared),
            () if !pod.deleting && pod.run_for(self.read_at) < self.min_run_time => Err(Ineligible::Young),
            () => has_something_to_free(pod, self.ledger),
        }
    }

    /// Adds the pod's eviction to those that are counted.
    pub fn count(&self, pod: &Pod, disruptions: &mut Disruptions) -> Result<(), Ineligible> {
        if !self.heeds_budgets {
            return Ok(());
        }
        let charged =
            self.ledger.budget_charged_for(pod).map_err(|SeveralBudgets| Ineligible::SeveralBudgets);
        let Some(budget) = charged? else { return Ok(()) };
        let count = disruptions.entry(budget.key.clone()).or_default();
        *count += 1;
        if *count > self.left(&budget.key) { Err(Ineligible::OverBudget) } else { Ok(()) }
    }

    /// How many more evictions the budget allows.
    pub fn left(&self, budget: &DisruptionBudgetKey) -> u32 {
        let mut allowed = self.allowed.borrow_mut();
        let allowed =
            allowed.entry(budget.clone()).or_insert_with(|| self.ledger.disruptions_allowed(budget));
        allowed.saturating_sub(self.spent.get(budget).copied().unwrap_or(0))
    }

    /// Counts these evictions as made.
    pub fn spend(&mut self, disruptions: &Disruptions) {
        disruptions
            .iter()
            .for_each(|(budget, count)| *self.spent.entry(budget.clone()).or_default() += count);
    }

    /// Whether these members, all that are victims of one group, take the whole group with them by right.
    fn is_evicted_whole(&self, key: &GroupKey, victims: &[&Arc<Pod>]) -> Result<bool, Ineligible> {
        let group = RunningGroup::of(key, self.ledger, self.rules.leaving);
        let Some(group) = group.filter(|group| victims.len() > group.spare) else { return Ok(false) };
        let listed: BTreeSet<_> = victims.iter().map(|pod| &pod.key).collect();
        if !group.members.iter().all(|member| listed.contains(&member.key)) {
            return Err(Ineligible::PartOfGroup);
        }
        Ok(victims.iter().filter(|pod| self.outranks(pod)).count() > group.spare)
    }
}

/// Whether all of these may be evicted for the pods: by priority and policy, within the budgets as a set, and with no
/// group left below its size. One that is terminating, finished or in `rules.leaving` needs no eviction, and passes.
/// `rules.method` is not read.
pub fn check_victims(
    pods: &[Needs],
    victims: &[Arc<Pod>],
    scenario: &Scenario,
    rules: &Rules,
) -> Result<(), Cause> {
    let ledger = scenario.ledger();
    let eligibility = Eligibility::new(pods, scenario, Rules { method: Method::Evict, ..*rules });
    let refuse = |victim: &Pod, objection: Ineligible| {
        let message = match pods.iter().all(|needs| needs.pod.key.namespace == victim.key.namespace) {
            true => format!("The victim {} {objection}.", victim.key.name),
            false => format!("A victim in another namespace {objection}."),
        };
        Cause::new(Reason::DevicesInUse, message)
    };
    let mut by_group = BTreeMap::<_, Vec<_>>::new();
    for victim in BTreeMap::from_iter(victims.iter().map(|pod| (&pod.key, pod))).into_values() {
        if is_stuck(victim, rules.now) {
            return Err(refuse(victim, Ineligible::Stuck));
        } else if !is_going(victim, rules.leaving) {
            by_group.entry(victim.group_key()).or_default().push(victim);
        }
    }
    if !by_group.is_empty() && pods.iter().any(|needs| ledger.never_preempts(&needs.pod)) {
        return Err(Cause::new(Reason::DevicesInUse, NEVER_PREEMPTS));
    }
    let mut disruptions = Disruptions::new();
    for (group, victims) in by_group {
        let is_whole = group.map_or(Ok(false), |key| eligibility.is_evicted_whole(&key, &victims));
        for victim in victims {
            let admitted = match is_whole {
                Ok(true) => eligibility.admits_with_its_group(victim),
                _ => eligibility.admits(victim).and(is_whole.map(drop)),
            };
            admitted
                .and_then(|()| eligibility.count(victim, &mut disruptions))
                .map_err(|objection| refuse(victim, objection))?;
        }
    }
    Ok(())
}
