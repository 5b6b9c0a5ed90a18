//! Chooses nodes for gated pods, and finds out whether a deferred pod fits on its own.

use std::sync::Arc;

use super::{
    autoscaling::Demand,
    queue::Unit,
    quota::{self, ClaimsInTheWay, WaitingClaims},
    step::{Goal, NodeHint, NotPlaced},
};
use crate::{
    claims::{Grant, Needs},
    ledger::{Earmarks, Ledger},
    model::{Cause, Claim, HandOver, Name, Narrowing, NodeName, Place, Pod, Reason},
    scheduler::{
        Assignment, Checks, Explanation, NodeSet, Query, Scenario, Snapshot, gang_of, group_rules,
        is_lack_of_room, is_replacement, kind_of, kind_of_group, prerequisites, schedule, schedule_enough,
        still_needed, unseen_for_volumes, victims::stock_preemption_helps,
    },
};

/// Of a group's members beyond its size, so many are tried one by one. The rest are told what the last was.
const MAX_SINGLES: usize = 8;

/// Of a group's unlike members, so many are asked whether preemption would help.
const MAX_KINDS: usize = 4;

/// What the choice of nodes depends on, beside the cluster.
#[derive(Clone, Debug)]
pub(super) struct ChoiceRules {
    pub dra_schedulers: Vec<Name>,
    pub preempts: bool,
    pub is_replay: bool,
    pub waiting_claims: WaitingClaims,
    /// The pods go to other nodes only if they do not fit on these.
    pub first_choice: Option<Vec<NodeName>>,
}

impl ChoiceRules {
    /// Nobody reads a replay's messages, so it explains a lack of room only once.
    pub fn need_not_explain(&self, pods: &[Arc<Pod>]) -> bool {
        self.is_replay
            && pods.iter().all(|pod| pod.waits_with(Reason::DevicesInUse) || pod.waits_with(Reason::SavingUp))
    }
}

/// What a unit's search has come to.
#[derive(Debug, Default)]
pub(super) struct NodeChoice {
    /// The pods that fit. They get their devices together or not at all.
    pub placed: Vec<ChosenNode>,
    /// Why those pods are only narrowed, and get no devices yet.
    pub left_to_scheduler: Option<Cause>,
    pub waiting: Vec<(Arc<Pod>, Cause)>,
    /// For the members that their workload makes only once the placed ones run.
    pub places_to_keep: Vec<Place>,
    /// The pods would fit, but for these: other pods' claims that use their quota, or placeholders with their devices.
    pub claims_to_delete: Vec<Arc<Claim>>,
    /// For a pod or a group that waits. None of the same kind fits either.
    pub kind: Option<u64>,
    /// A unit that is ahead in line, and could use the chosen nodes.
    pub passes_over: Option<Unit>,
    /// What the pods that wait want of an autoscaler.
    pub demand: Demand,
}

#[derive(Clone, Debug)]
pub(super) struct ChosenNode {
    pub pod: Arc<Pod>,
    pub node: NodeName,
    pub zone: Option<i64>,
    pub earmarks: Earmarks,
    pub goal: Goal,
}

impl NodeChoice {
    pub fn none(pods: &[Arc<Pod>], cause: &Cause) -> Self {
        Self { waiting: pods.iter().map(|pod| (pod.clone(), cause.clone())).collect(), ..Self::default() }
    }

    pub fn is_undecided(&self) -> bool {
        self.waiting.iter().any(|(_, cause)| cause.reason == Reason::SearchBudgetExceeded)
    }

    /// What the pods that get no devices are to be told.
    pub fn outcomes(&self) -> impl Iterator<Item = (&Arc<Pod>, NotPlaced)> {
        let left = self.placed.iter().filter_map(|chosen| match (&chosen.goal, &self.left_to_scheduler) {
            (Goal::Ungate(hand_over), Some(cause)) => {
                let hint = NodeHint { nominated: Some(chosen.node.clone()), hand_over: hand_over.clone() };
                Some((&chosen.pod, NotPlaced::LeftToScheduler(hint, cause.clone())))
            }
            _ => None,
        });
        let outcome = |pod: &Pod, cause: &Cause| match cause.reason {
            Reason::LeftToScheduler => NotPlaced::LeftToScheduler(NodeHint::default(), cause.clone()),
            _ if self.demand.marked.contains(&pod.key) => NotPlaced::WantsNode(cause.clone()),
            _ => NotPlaced::Waits(cause.clone()),
        };
        left.chain(self.waiting.iter().map(move |(pod, cause)| (pod, outcome(pod, cause))))
    }

    /// No scheduler preempts for a gated pod. Where we do not either, a single pod is left to its scheduler if that could
    /// make room for it, and a group is told what it lacks.
    pub fn allow_for_stock_preemption(&mut self, scenario: &Scenario, rules: &ChoiceRules) {
        let ledger = scenario.ledger();
        let lacking =
            self.waiting.iter().filter(|(_, cause)| self.placed.is_empty() && is_lack_of_room(cause.reason));
        let mut kinds: Vec<_> = lacking.map(|(pod, _)| pod).collect();
        kinds.dedup_by_key(|pod| pod.requirements().clone());
        let is_helped = |pod: &&Arc<Pod>| {
            let needs = Needs::of(ledger, pod);
            (!rules.preempts || unchecked(&needs, ledger).is_some())
                && stock_preemption_helps(&needs, scenario)
        };
        let Some(helped) = kinds.into_iter().take(MAX_KINDS).find(is_helped) else { return };
        let (reason, sentence) = match gang_of(helped, ledger) {
            None => (
                Some(Reason::LeftToScheduler),
                "The gate is lifted, so that the pod's scheduler can evict pods of lower priority.",
            ),
            Some(_) if rules.preempts => return,
            Some(_) => (
                None,
                "Pods of lower priority are in the way, and evicting them for a group needs --preemption.",
            ),
        };
        for (_, cause) in &mut self.waiting {
            *cause = Cause::new(reason.unwrap_or(cause.reason), format!("{sentence} {}", cause.message));
        }
    }
}

/// For a gated pod, or the gated members of one group.
pub(super) fn choose(pods: &[Arc<Pod>], snapshot: &Snapshot, rules: &ChoiceRules, quick: bool) -> NodeChoice {
    let dra_schedulers = &rules.dra_schedulers;
    let ledger = snapshot.ledger();
    let needs = Needs::of_all(ledger, pods);
    let all = pods;
    let is_first_start = still_needed(&needs, ledger) > 1 && !is_replacement(pods, ledger);
    // Other borrowers count on the lender's other nodes.
    let lent: Option<Vec<_>> = pods.iter().map(|pod| Some(ledger.loan_to(pod)?.1.node.clone())).collect();
    let explanation = if rules.need_not_explain(pods) { Explanation::None } else { Explanation::Full };
    let query = Query { nodes: NodeSet::new(lent.as_deref()), quick, explanation, ..Query::default() };
    let mut choice = NodeChoice::default();
    for _ in 0..MAX_SINGLES {
        let from = choice.waiting.len();
        if from == pods.len() || !choice.placed.is_empty() {
            break;
        }
        let (decided, result) = match quota::admitted(&needs[from..], ledger, rules.waiting_claims) {
            Ok(admitted) => {
                let there = rules
                    .first_choice
                    .as_ref()
                    .map(|nodes| schedule_enough(admitted, snapshot, query.among(nodes)));
                there
                    .filter(|(_, result)| result.is_ok())
                    .unwrap_or_else(|| schedule_enough(admitted, snapshot, query))
            }
            Err(cause) => (Vec::from_iter(0..pods.len() - from), Err(cause.into())),
        };
        let needs: Vec<_> = decided.into_iter().map(|position| needs[from + position].clone()).collect();
        let pods = needs.iter().map(|needs| needs.pod.clone());
        match result {
            Err(why) => choice.waiting.extend(pods.zip(std::iter::repeat(why.cause()))),
            Ok(_)
                if let Ok(Some(ClaimsInTheWay { claims, cause })) =
                    quota::make_room(&needs, ledger, rules.waiting_claims) =>
            {
                return NodeChoice { claims_to_delete: claims, ..NodeChoice::none(all, &cause) };
            }
            Ok(placed) => {
                let unchecked = needs.iter().find_map(|needs| unchecked(needs, ledger));
                let group = group_rules(&needs, ledger, None).unwrap_or_default();
                let prerequisites = prerequisites(&needs, &placed, snapshot);
                let chosen = |((pod, Assignment { node, zone, grants, .. }), after): ((Arc<Pod>, _), _)| {
                    let follows = unchecked.is_some() || dra_schedulers.contains(&pod.unbound().scheduler);
                    let mut narrowing = ledger
                        .node(&node)
                        .map(|node| Narrowing::to(node, group.binding_labels(&pod.key)))
                        .unwrap_or_default();
                    narrowing.node.take_if(|_| follows);
                    ChosenNode {
                        pod,
                        node,
                        zone,
                        earmarks: Grant::earmarks(&grants),
                        goal: Goal::Ungate(HandOver { narrowing, after, is_first_start }),
                    }
                };
                choice.placed = pods.zip(placed.pods).zip(prerequisites).map(chosen).collect();
                choice.left_to_scheduler = unchecked.map(|why| left_to_scheduler(&why, needs.len()));
            }
        }
    }
    if let Some((_, cause)) = choice.waiting.last().cloned().filter(|_| choice.placed.is_empty()) {
        choice.waiting.extend(pods[choice.waiting.len()..].iter().map(|pod| (pod.clone(), cause.clone())));
    }
    choice.kind = match (&needs[..], choice.waiting.first()) {
        ([only], _) if only.pod.group_key().is_none() => kind_of(only, ledger),
        (_, Some((_, cause))) if cause.reason == Reason::DevicesInUse => kind_of_group(&needs, ledger),
        _ => None,
    };
    choice
}

/// A sentence on what could rule out the node that we would choose.
pub(super) fn unchecked(needs: &Needs, ledger: &Ledger) -> Option<String> {
    let pod = &needs.pod;
    let what = if pod.scheduling.is_none() {
        "a spec that claimant cannot read in full".into()
    } else if let Some(kind) = unseen_for_volumes(pod, ledger) {
        format!("a volume that claimant cannot check without the right to list every {}", kind.name())
    } else if needs.entries.iter().any(|need| need.controller().is_some() && need.allocation().is_none()) {
        "a classic claim, which only its driver can check".into()
    } else {
        return None;
    };
    Some(format!("Pod {} has {what}.", pod.key.name))
}

fn left_to_scheduler(why: &str, pods: usize) -> Cause {
    let what_follows = match pods {
        1 => "So its scheduler chooses the node, and it gets its devices as it is bound.",
        _ => {
            "So the scheduler chooses the nodes of the group's pods, and each gets its devices as it is bound. The group may start in part."
        }
    };
    Cause::new(Reason::LeftToScheduler, format!("{why} {what_follows}"))
}

/// For a deferred pod. Of the node filters, only those apply that would make the kubelet refuse it for lack of room.
pub(super) fn check_deferred(
    pod: &Arc<Pod>,
    node: &NodeName,
    snapshot: &Snapshot,
    quick: bool,
) -> NodeChoice {
    let query = Query { quick, ..Query::on(std::slice::from_ref(node), Checks::Room) };
    let chosen = |Assignment { node, zone, .. }| ChosenNode {
        pod: pod.clone(),
        node,
        zone,
        earmarks: Vec::new(),
        goal: Goal::BindDeferred,
    };
    match schedule(&[Needs::of(snapshot.ledger(), pod)], snapshot, query) {
        Ok(placed) => {
            NodeChoice { placed: placed.pods.into_iter().map(chosen).collect(), ..NodeChoice::default() }
        }
        Err(why) => NodeChoice::none(std::slice::from_ref(pod), &why.cause()),
    }
}
