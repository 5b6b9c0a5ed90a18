//! What becomes of one pod: the record that `simulate` and `explain` both give.

use std::sync::Arc;

use serde::Serialize;

use super::page::{counted, some_of};
use crate::{
    allocator::Diagnosis,
    claims::{Grant, Misfit, Needs, OwnClaims, Verdict},
    ledger::{Ledger, NodeView},
    model::{Allocation, Cause, Kind, Name, NodeName, ObjectKey, PodKey, Reason, Source},
    scheduler::{
        Assignment, Candidates, Obstacle, PlacementRequest, Query, Ranking, Snapshot, Target, group_rules,
        place_enough,
    },
};

/// Where a pod goes and what it gets there, or why it goes nowhere.
pub struct Decision {
    pub result: Result<Assignment, Failure>,
    /// Every node that was tried, unless one was given.
    pub ranking: Option<Ranking>,
}

#[derive(Clone)]
pub struct Failure {
    /// The node that was given, or that seemed best.
    node: Option<NodeName>,
    verdict: Verdict,
    pub reason: &'static str,
    message: String,
    diagnosis: Option<Box<NodeDiagnosis>>,
}

#[derive(Clone, Serialize)]
pub struct NodeDiagnosis {
    pub node: NodeName,
    #[serde(flatten)]
    pub detail: Box<Diagnosis>,
    pub remedies: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Allocated,
    Unallocatable,
    Error,
    Undecided,
}

#[derive(Serialize)]
pub struct Answer {
    pub namespace: Name,
    pub name: Name,
    pub node: Option<NodeName>,
    pub outcome: Outcome,
    pub reason: &'static str,
    pub message: String,
    pub claims: Vec<GrantedClaim>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diagnosis: Option<NodeDiagnosis>,
    /// The fields of the pod that could rule out a node, and that we do not check.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unchecked: Vec<&'static str>,
}

#[derive(Serialize)]
pub struct GrantedClaim {
    pub name: Name,
    pub allocation: Arc<Allocation>,
}

impl Decision {
    /// On the pod's own node, or on one that the user chose as the caller of a bind would.
    pub fn on(snapshot: &Snapshot, needs: &Needs, node: &NodeName) -> Self {
        let zone =
            if needs.pod.node.is_none() { snapshot.zone(needs, node).unwrap_or_default() } else { None };
        Self { result: in_zone(snapshot, needs, node, zone), ranking: None }
    }

    /// On the best node. If none fits, the diagnosis is of the one that came closest.
    pub fn on_best(snapshot: &Snapshot, needs: &Needs, query: Query) -> Self {
        let obstacle = match solve(needs, Candidates::Best { snapshot, query }) {
            Ok(mut assignment) => {
                let ranking = Some(std::mem::take(&mut assignment.ranking));
                return Self { result: with_classic_claims(needs, assignment), ranking };
            }
            Err(obstacle) => obstacle,
        };
        let summary = obstacle.summary();
        let Obstacle::NoNode(ranking) = obstacle else {
            return Self { result: Err(obstacle.into()), ranking: None };
        };

        let closest =
            ranking.closest().filter(|(_, refusal)| refusal.reason.verdict() == Verdict::Unallocatable);
        let diagnosis = closest.and_then(|(node, refusal)| {
            let failure = in_zone(snapshot, needs, node, None).err()?;
            failure.diagnosis.filter(|_| failure.reason == refusal.reason.as_str())
        });
        let failure = Failure {
            node: None,
            verdict: summary.reason.verdict(),
            reason: summary.reason.as_str(),
            message: summary.message().into(),
            diagnosis,
        };
        Self { result: Err(failure), ranking: Some(ranking) }
    }
}

/// The waiting members of a group that are placed now, from the first on, or why they are not.
pub struct GroupDecision {
    /// How many of the members this is about. The others are decided on afterwards, one by one.
    pub count: usize,
    pub result: Result<Vec<Assignment>, Failure>,
}

impl GroupDecision {
    /// Places all of them if it can, and otherwise as many as the group needs to be whole.
    pub fn new(snapshot: &Snapshot, pods: &[Needs], node: Option<&NodeName>) -> Self {
        let (count, result) = place_enough(
            pods,
            snapshot.ledger(),
            |pods| together(snapshot, pods, node),
            |failure| failure.verdict,
        );
        Self { count, result }
    }
}

fn together(
    snapshot: &Snapshot,
    pods: &[Needs],
    node: Option<&NodeName>,
) -> Result<Vec<Assignment>, Failure> {
    let placed = match node {
        None => {
            PlacementRequest { pods, nodes: Candidates::Best { snapshot, query: Query::default() } }.solve()
        }
        Some(node) => {
            group_rules(pods, snapshot.ledger(), None)
                .map_err(|(pod, cause)| Obstacle::Group { pod, cause })?;
            let view = view_of(snapshot, node)?;
            let chosen: Vec<_> = pods.iter().map(|needs| (needs.clone(), node.clone())).collect();
            let zones = snapshot.zones(&chosen).into_iter();
            let targets: Vec<_> =
                zones.map(|zone| Target { view: view.clone(), zone: zone.unwrap_or_default() }).collect();
            let selectors = &snapshot.scorer().selectors;
            let options = snapshot.options(true);
            PlacementRequest { pods, nodes: Candidates::Given { targets: &targets, options, selectors } }
                .solve()
        }
    };
    let placed =
        placed.placed().map_err(|obstacle| with_running_members(obstacle, pods, snapshot.ledger()))?;
    pods.iter().zip(placed.pods).map(|(needs, assignment)| with_classic_claims(needs, assignment)).collect()
}

/// On a node that the user chose, nothing has yet looked up which holders are in the pods' group.
fn with_running_members(obstacle: Obstacle, asked: &[Needs], ledger: &Ledger) -> Obstacle {
    match obstacle {
        Obstacle::Devices { pods, node, misfit } => Obstacle::Devices {
            pods,
            node,
            misfit: misfit.with_own_claims(&OwnClaims::with_groups(asked, ledger)),
        },
        other => other,
    }
}

fn view_of(snapshot: &Snapshot, node: &NodeName) -> Result<NodeView, Failure> {
    let missing = || {
        Failure::on(node, Cause::new(Reason::NodeNotFound, format!("There is no Node named {node}.")).into())
    };
    Ok(snapshot.ledger().view(snapshot.ledger().node(node).ok_or_else(missing)?))
}

fn solve(needs: &Needs, nodes: Candidates) -> Result<Assignment, Obstacle> {
    let placed = PlacementRequest { pods: std::slice::from_ref(needs), nodes }.solve().placed()?;
    placed.pods.into_iter().next().ok_or(Obstacle::Stopped)
}

fn in_zone(
    snapshot: &Snapshot,
    needs: &Needs,
    node: &NodeName,
    zone: Option<i64>,
) -> Result<Assignment, Failure> {
    let selectors = &snapshot.scorer().selectors;
    let view = view_of(snapshot, node)?;
    let options = snapshot.options(needs.pod.node.is_none());
    let assignment =
        solve(needs, Candidates::Given { targets: &[Target { view, zone }], options, selectors }).map_err(
            |obstacle| with_running_members(obstacle, std::slice::from_ref(needs), snapshot.ledger()),
        )?;
    with_classic_claims(needs, assignment)
}

/// Only its driver can say whether a classic claim fits.
fn with_classic_claims(needs: &Needs, assignment: Assignment) -> Result<Assignment, Failure> {
    let mut ungranted =
        needs.entries.iter().filter(|need| assignment.grants.iter().all(|grant| grant.claim != need.key));
    let Some((driver, claim)) = ungranted.find_map(|need| Some((need.controller()?, &need.key.name))) else {
        return Ok(assignment);
    };
    let message = format!("Driver {driver} has yet to allocate ResourceClaim {claim}.");
    Err(Failure::on(&assignment.node, Cause::new(Reason::WaitingForDriver, message).into()))
}

impl Failure {
    /// Whether other pods could be what is in the way.
    pub fn is_about_room(&self) -> bool {
        let is_about_others = [Reason::GroupIncomplete, Reason::WaitingForDriver]
            .iter()
            .all(|reason| reason.as_str() != self.reason);
        self.verdict == Verdict::Unallocatable && is_about_others
    }

    /// Adds why no eviction helps.
    pub fn add(&mut self, cause: &Cause) {
        self.message += &format!(" {}", cause.message);
        if cause.reason == Reason::SearchBudgetExceeded {
            self.verdict = Verdict::Undecided;
            self.reason = cause.reason.as_str();
        }
    }

    pub fn on(node: &NodeName, Misfit { verdict, cause, diagnosis }: Misfit) -> Self {
        let diagnosis = diagnosis.map(|detail| {
            Box::new(NodeDiagnosis { node: node.clone(), remedies: detail.remedies(None), detail })
        });
        Self {
            node: Some(node.clone()),
            verdict,
            reason: cause.reason.as_str(),
            message: cause.message,
            diagnosis,
        }
    }
}

impl From<Obstacle> for Failure {
    fn from(obstacle: Obstacle) -> Self {
        match obstacle {
            Obstacle::Devices { node, misfit, .. } => Self::on(&node, misfit),
            other => {
                let summary = other.summary();
                let message = summary.message().into();
                Self {
                    node: None,
                    verdict: summary.reason.verdict(),
                    reason: summary.reason.as_str(),
                    message,
                    diagnosis: None,
                }
            }
        }
    }
}

impl Answer {
    pub fn new(needs: &Needs, ledger: &Ledger, result: Result<Assignment, Failure>) -> Self {
        let pod = &needs.pod;
        let (node, outcome, reason, message, grants, diagnosis) = match result {
            Ok(Assignment { node, grants, .. }) => {
                (Some(node), Outcome::Allocated, Reason::Allocated.as_str(), tally(&grants), grants, None)
            }
            Err(Failure { node, verdict, reason, message, diagnosis }) => (
                node,
                verdict.into(),
                reason,
                message + &namesakes(needs, ledger, reason),
                Vec::new(),
                diagnosis.map(|boxed| *boxed),
            ),
        };
        let granted = |grant: Grant| GrantedClaim { name: grant.claim.name, allocation: grant.allocation };
        Self {
            namespace: pod.key.namespace.clone(),
            name: pod.key.name.clone(),
            node,
            outcome,
            reason,
            message,
            claims: grants.into_iter().map(granted).collect(),
            diagnosis,
            unchecked: Vec::new(),
        }
    }

    pub fn pod(&self) -> PodKey {
        PodKey::new(self.namespace.clone(), self.name.clone())
    }
}

/// Says which other namespaces have the template or claim that the pod's own lacks. A pod's condition
/// does not, since the pod's owner may have no right to know.
fn namesakes(needs: &Needs, ledger: &Ledger, reason: &str) -> String {
    let pod = &needs.pod;
    let missing = pod.entries.iter().find_map(|entry| match &entry.source {
        Source::Template(name)
            if reason == Reason::TemplateNotFound.as_str()
                && ledger.template(&pod.template_key(name)).is_none() =>
        {
            Some((Kind::Template, name))
        }
        Source::Claim(name)
            if reason == Reason::ClaimNotFound.as_str() && ledger.claim(&pod.claim_key(name)).is_none() =>
        {
            Some((Kind::Claim, name))
        }
        _ => None,
    });
    let Some((kind, name)) = missing else { return String::new() };
    let keys = ledger.keys(kind);
    let namespaces: Vec<_> =
        keys.iter().map(ObjectKey::path).filter(|path| path.1 == name).filter_map(|path| path.0).collect();
    if namespaces.is_empty() {
        return String::new();
    }
    format!(" There is one in namespace {}, but a pod can use only those of its own.", some_of(namespaces, 3))
}

fn tally(grants: &[Grant]) -> String {
    let devices = grants.iter().map(|grant| grant.allocation.results().len()).sum();
    match grants.len() {
        0 => "The pod needs no claim.".into(),
        claims => format!("The pod has {} in {}.", counted(devices, "device"), counted(claims, "claim")),
    }
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Unallocatable => Self::Unallocatable,
            Verdict::Error => Self::Error,
            Verdict::Undecided => Self::Undecided,
        }
    }
}
