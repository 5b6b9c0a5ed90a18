//! Chooses nodes for gated pods, and finds out whether a deferred pod fits on its own.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    queue::Unit,
    step::{Goal, NotPlaced, earmarks},
};
use crate::{
    allocator::Budget,
    claims::{Needs, needs_devices},
    ledger::{Earmarks, Ledger},
    model::{Cause, Domain, Name, Narrowing, NodeName, NodeSelector, Operator, Pod, Reason, VolumeClaimKey},
    scheduler::{
        Assignment, Candidates, Filter, Obstacle, PlacementRequest, Query, RefusalReason, Snapshot, Target,
        has_room_on, kind_of, place_enough, required_label,
    },
};

/// The most terms that a pod's node affinity and those of its volumes may multiply to.
const MAX_TERMS: usize = 256;
/// Of a group's members beyond its size, so many are tried one by one. The rest are told what the last was.
const MAX_SINGLES: usize = 8;

#[derive(Debug, Default)]
pub(super) struct Choice {
    /// The pods that fit. They get their devices together or not at all.
    pub placed: Vec<Chosen>,
    /// Why those pods are only narrowed, and get no devices yet.
    pub left_to_scheduler: Option<Cause>,
    pub waiting: Vec<(Arc<Pod>, Cause)>,
    /// For a single pod that waits. No pod of the same kind fits either.
    pub kind: Option<u64>,
    /// A unit that is ahead in line, and could use the chosen nodes.
    pub passes_over: Option<Unit>,
}

#[derive(Clone, Debug)]
pub(super) struct Chosen {
    pub pod: Arc<Pod>,
    pub node: NodeName,
    pub zone: Option<i64>,
    pub earmarks: Earmarks,
    pub goal: Goal,
}

impl Choice {
    pub fn none(pods: &[Arc<Pod>], cause: &Cause) -> Self {
        Self { waiting: pods.iter().map(|pod| (pod.clone(), cause.clone())).collect(), ..Self::default() }
    }

    pub fn is_undecided(&self) -> bool {
        self.waiting.iter().any(|(_, cause)| cause.reason == Reason::SearchBudgetExceeded)
    }

    /// What the pods that get no devices are to be told.
    pub fn outcomes(&self) -> impl Iterator<Item = (&Arc<Pod>, NotPlaced)> {
        let left = self.placed.iter().filter_map(|chosen| match (&chosen.goal, &self.left_to_scheduler) {
            (Goal::Ungate(narrowing), Some(cause)) => {
                Some((&chosen.pod, NotPlaced::LeftToScheduler(narrowing.clone(), cause.clone())))
            }
            _ => None,
        });
        left.chain(self.waiting.iter().map(|(pod, cause)| (pod, NotPlaced::Waits(cause.clone()))))
    }
}

/// For a gated pod, or the gated members of one group.
pub(super) fn choose(pods: &[Arc<Pod>], snapshot: &Snapshot, dra_schedulers: &[Name], quick: bool) -> Choice {
    let ledger = snapshot.ledger();
    let Some(first) = pods.first() else { return Choice::default() };
    let label = required_label(first, ledger);
    let needs = needs_to_place(pods, ledger);
    let query = Query { quick, ..Query::default() };
    let place = |pods: &[Needs]| {
        PlacementRequest { pods, nodes: Candidates::Best { snapshot, query } }.solve().placed()
    };

    let mut choice = Choice::default();
    for _ in 0..MAX_SINGLES {
        let from = choice.waiting.len();
        if from == pods.len() || !choice.placed.is_empty() {
            break;
        }
        let (count, result) = place_enough(&needs[from..], ledger, place, |obstacle: &Obstacle| {
            obstacle.summary().reason.verdict()
        });
        let pods = pods[from..from + count].iter().cloned();
        match result {
            Err(obstacle) => {
                let cause = obstacle.into_misfit().cause;
                choice.waiting.extend(pods.map(|pod| (pod, cause.clone())));
            }
            Ok(placed) => {
                let unchecked = needs[from..from + count]
                    .iter()
                    .find_map(|needs| unchecked(needs, ledger, dra_schedulers));
                let chosen = |(pod, Assignment { node, zone, grants, .. }): (Arc<Pod>, _)| {
                    let follows = unchecked.is_some() || dra_schedulers.contains(&pod.unbound().scheduler);
                    let domain = label.as_ref().and_then(|label| domain_of(&node, label, ledger));
                    let narrowing = Narrowing { node: (!follows).then(|| node.clone()), domain };
                    Chosen { pod, node, zone, earmarks: earmarks(&grants), goal: Goal::Ungate(narrowing) }
                };
                choice.placed = pods.zip(placed.pods).map(chosen).collect();
                choice.left_to_scheduler = unchecked.map(|why| left_to_scheduler(&why, count));
            }
        }
    }
    if let Some((_, cause)) = choice.waiting.last().cloned().filter(|_| choice.placed.is_empty()) {
        choice.waiting.extend(pods[choice.waiting.len()..].iter().map(|pod| (pod.clone(), cause.clone())));
    }
    if let [only] = &needs[..] {
        choice.kind = kind_of(only, ledger).filter(|_| only.pod.group_key().is_none());
    }
    choice
}

/// For pods of one group, as they are searched for.
pub(super) fn needs_to_place(pods: &[Arc<Pod>], ledger: &Ledger) -> Vec<Needs> {
    let domain = pods.first().and_then(|first| domain_so_far(first, &required_label(first, ledger)?, ledger));
    let narrowed = Narrowing { node: None, domain };
    pods.iter().map(|pod| Needs::of(ledger, &confined(pod, &narrowed, ledger))).collect()
}

fn domain_of(node: &NodeName, label: &Name, ledger: &Ledger) -> Option<Domain> {
    Some(Domain { label: label.clone(), value: ledger.node(node)?.labels.get(label)?.clone() })
}

/// The domain to which members that have no node yet were narrowed.
fn domain_so_far(pod: &Pod, label: &Name, ledger: &Ledger) -> Option<Domain> {
    let narrowed_to = |member: &Arc<Pod>| {
        let term = member.requirements().node_affinity.as_ref()?.node_selector_terms.first()?;
        let last = term
            .match_expressions
            .last()
            .filter(|last| last.key == *label && last.operator == Operator::In)?;
        let [value] = &last.values[..] else { return None };
        Some(Domain { label: label.clone(), value: value.clone() })
    };
    let is_with_scheduler =
        |member: &&Arc<Pod>| member.node.is_none() && !member.is_done() && !member.unbound().is_gated();
    ledger.members_of(&pod.group_key()?).filter(is_with_scheduler).find_map(narrowed_to)
}

/// The pod's node affinity together with those of its bound volumes. An error if that is too large.
fn with_volumes(pod: &Pod, ledger: &Ledger) -> Result<Option<NodeSelector>, TooManyTerms> {
    let claims = pod.scheduling().volume_claims.iter();
    let volumes = claims
        .filter_map(|name| ledger.volume_of(&VolumeClaimKey::new(pod.key.namespace.clone(), name.clone())));
    let selectors: BTreeSet<_> = volumes.filter_map(|volume| volume.node_affinity.as_ref()).collect();
    selectors.into_iter().try_fold(pod.requirements().node_affinity.clone(), |so_far, next| match so_far {
        Some(own) if own.node_selector_terms.len() * next.node_selector_terms.len() > MAX_TERMS => {
            Err(TooManyTerms)
        }
        Some(own) => Ok(Some(own.and(next))),
        None => Ok(Some(next.clone())),
    })
}

struct TooManyTerms;

/// The pod as it is searched for: on the nodes that its volumes reach, and in its group's domain.
fn confined(pod: &Arc<Pod>, narrowing: &Narrowing, ledger: &Ledger) -> Arc<Pod> {
    let own = &pod.requirements().node_affinity;
    let affinity = with_volumes(pod, ledger).unwrap_or_else(|_| own.clone());
    let affinity = narrowing.applied_to(affinity.as_ref()).or(affinity);
    let mut confined = pod.clone();
    if affinity != *own
        && let Some(scheduling) = &mut Arc::make_mut(&mut confined).scheduling
    {
        Arc::make_mut(&mut Arc::make_mut(scheduling).requirements).node_affinity = affinity;
    }
    confined
}

/// A sentence on what could rule out the node that we would choose.
pub(super) fn unchecked(needs: &Needs, ledger: &Ledger, dra_schedulers: &[Name]) -> Option<String> {
    let pod = &needs.pod;
    let is_unchecked = |name: &&Name| {
        let volume = ledger.volume_of(&VolumeClaimKey::new(pod.key.namespace.clone(), (*name).clone()));
        volume.is_none_or(|volume| volume.has_zone_label && volume.node_affinity.is_none())
    };
    let has_extended = || needs_devices(&Pod { entries: Vec::new(), ..Pod::clone(pod) }, ledger);
    let what = if pod.scheduling.is_none() {
        "a spec that claimant cannot read in full".into()
    } else if let Some(field) = pod.scheduling().unchecked_constraint {
        format!("a constraint in {field} that claimant does not check")
    } else if let Some(claim) = pod.scheduling().volume_claims.iter().find(is_unchecked) {
        format!("PersistentVolumeClaim {claim}, of which claimant cannot tell which nodes it reaches")
    } else if with_volumes(pod, ledger).is_err() {
        format!("volumes whose node affinities come to more than {MAX_TERMS} terms")
    } else if needs.entries.iter().any(|need| need.controller().is_some() && need.allocation().is_none()) {
        "a classic claim, which only its driver can check".into()
    } else if dra_schedulers.contains(&pod.unbound().scheduler) && has_extended() {
        "an extended resource, for which its scheduler makes the claim".into()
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
pub(super) fn check_deferred(pod: &Arc<Pod>, node: &NodeName, snapshot: &Snapshot, quick: bool) -> Choice {
    match fit_deferred(pod, node, snapshot, quick) {
        Ok(chosen) => Choice { placed: vec![chosen], ..Choice::default() },
        Err(cause) => Choice::none(std::slice::from_ref(pod), &cause),
    }
}

fn fit_deferred(pod: &Arc<Pod>, name: &NodeName, snapshot: &Snapshot, quick: bool) -> Result<Chosen, Cause> {
    let ledger = snapshot.ledger();
    let node = ledger.node(name).ok_or_else(|| Cause::node_not_found(name))?;
    let needs = [Needs::of(ledger, pod)];
    let mut options = snapshot.options(true);
    if quick {
        options.budget = Budget::QUICK;
    }
    let nodes = Candidates::Given {
        targets: &[Target { view: ledger.view(node), zone: None }],
        options,
        selectors: &snapshot.scorer().selectors,
    };
    PlacementRequest { pods: &needs, nodes }
        .solve()
        .placed()
        .map_err(|obstacle| obstacle.into_misfit().cause)?;
    has_room_on(node, pod, ledger).map_err(|refusal| refusal.cause())?;
    let zone = match snapshot.zone(&needs[0], name) {
        Err(refusal) if refusal.reason == RefusalReason::Filter(Filter::TopologyMismatch) => {
            return Err(refusal.cause());
        }
        zone => zone.unwrap_or_default(),
    };
    Ok(Chosen { pod: pod.clone(), node: name.clone(), zone, earmarks: Vec::new(), goal: Goal::BindDeferred })
}
