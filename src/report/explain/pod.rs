//! What there is to say of one pod, as data.

use std::sync::Arc;

use serde::Serialize;

use super::{
    causes::OutsideCause,
    choice::why_best,
    claims::{self, ClaimSummary},
    eviction::Eviction,
    moves::MoveAdvice,
    nodes::{self, OtherNodes},
};
use crate::{
    claims::Needs,
    model::{Condition, GroupKey, Kind, Name, NodeName, Phase, Pod, PodKey, some_of},
    reconcile::{decide, own_node, serving_order},
    report::{
        answer::{GrantedClaim, NodeDiagnosis, PodAnswer, PodOutcome},
        gap::Gap,
        queue::Outlook,
        world::World,
    },
    scheduler::{
        Assignment, Evidence, Query, Unschedulable, gang_of, schedule, unchecked_fields, with_members_to_come,
    },
};

/// All that `explain` says of one pod.
#[derive(Serialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct PodExplanation {
    #[serde(flatten)]
    pub pod: PodKey,
    /// The node that was tried, or the best one for a pod that has none.
    pub node: Option<NodeName>,
    /// The group that the verdict is about, if the pod was tried together with one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    pub state: PodState,
    pub reason: Option<Name>,
    pub message: String,
    /// What holds it back, whether or not it fits.
    pub causes: Vec<OutsideCause>,
    /// What the controller last wrote in the pod's condition.
    pub reported: Option<Reported>,
    pub claims: Vec<ClaimSummary>,
    /// The devices that the pod has, or would get.
    pub allocations: Vec<GrantedClaim>,
    /// What has become of devices that its claims have.
    pub broken: Vec<String>,
    pub diagnosis: Option<NodeDiagnosis>,
    /// How the pod fares on the nodes that it is not on.
    pub nodes: Option<OtherNodes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction: Option<Eviction>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moving: Option<MoveAdvice>,
    /// Its place in line and its start, if it waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<Outlook>,
    pub unchecked: Vec<&'static str>,
    pub unseen: Vec<Gap>,
}

/// Whether the pod has room. What else holds it back is among its causes.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Default, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum PodState {
    /// Every claim is allocated and reserved.
    Served,
    /// It could be served now.
    Fits,
    Waiting,
    /// It is finished, is being deleted, or is on a node and has no claims.
    #[default]
    Idle,
    /// Too little could be read to tell.
    Unknown,
}

/// The reason and message of the pod's condition.
#[derive(Serialize)]
pub struct Reported {
    pub reason: Name,
    pub message: String,
}

impl PodExplanation {
    /// Tries the pod on `node`, or else on its own node, or else on every node. Causes, evictions and moves are left empty.
    pub fn new(world: &World, pod: &Arc<Pod>, node: Option<NodeName>, unseen: Vec<Gap>) -> Self {
        let needs = Needs::of(world.ledger(), pod);
        let hidden = |kind| unseen.iter().any(|gap| gap.kind == Some(kind) && !gap.partial);
        let blind = [Kind::Claim, Kind::Slice, Kind::Class].into_iter().any(hidden)
            || (hidden(Kind::Template) && needs.entries.iter().any(|need| need.spec().is_none()));

        let own = own_node(pod, world.ledger());
        let node = node.or(own.cloned());
        let reported = |c: &Condition| Reported { reason: c.reason.clone(), message: c.message.clone() };
        let mut report = Self {
            pod: pod.key.clone(),
            reported: pod.condition.as_deref().map(reported),
            claims: needs.entries.iter().map(|need| claims::describe(&needs, need, blind)).collect(),
            broken: claims::broken(world, &needs),
            node,
            unseen,
            ..Self::default()
        };
        let served = report.node == pod.node && needs.is_served();
        if let Some(why) = idle(&needs, served) {
            report.message = why.into();
        } else if blind && !served {
            report.state = PodState::Unknown;
            report.message = "Too little of the cluster can be read to tell whether the pod fits.".into();
        } else {
            report.judge(world, &needs, served);
        }
        if matches!(report.state, PodState::Fits | PodState::Waiting | PodState::Unknown)
            && !report.unseen.is_empty()
        {
            report.allow_for_gaps(pod, own);
        }
        report
    }

    /// What we could not see may be what keeps the pod waiting. The controller sees everything.
    fn allow_for_gaps(&mut self, pod: &Pod, own: Option<&NodeName>) {
        let misses_claims = self.unseen.iter().any(|gap| gap.kind == Some(Kind::Claim));
        if let Some(nodes) = self.nodes.as_mut().filter(|_| misses_claims) {
            nodes.fitting.clear();
            nodes.why = None;
        }
        match pod.condition.as_deref().filter(|said| {
            !said.status && (own.is_none() && pod.unbound().has_our_gate || self.node.as_ref() == own)
        }) {
            Some(said) if misses_claims || self.state != PodState::Waiting => {
                self.state = PodState::Waiting;
                self.reason = Some(said.reason.clone());
                self.message = format!("The controller reports: {}", said.message);
            }
            None if misses_claims && self.state == PodState::Fits => {
                self.state = PodState::Unknown;
                self.message =
                    "Claims that cannot be read may hold its devices, so whether the pod fits is not known."
                        .into();
            }
            _ => return,
        }
        self.allocations.clear();
        self.diagnosis = None;
        self.node = self.node.take().filter(|_| own.is_some());
    }

    fn judge(&mut self, world: &World, needs: &Needs, served: bool) {
        let pod = &needs.pod;
        let query = Query { binding: pod.node.is_none(), ..Query::default() };
        let snapshot = &world.snapshot;
        let result = match gang_of(pod, world.ledger()).filter(|_| self.node.is_none()) {
            Some(group) => with_group(world, needs, &group),
            None => decide(std::slice::from_ref(needs), snapshot, self.node.as_ref())
                .1
                .map(|mut all| all.swap_remove(0)),
        };
        let answer = PodAnswer::new(needs, snapshot, result.as_ref());
        (self.state, self.message) = match (answer.outcome, &answer.node) {
            (PodOutcome::Allocated, _) if served => (PodState::Served, answer.message),
            (PodOutcome::Allocated, Some(node)) => (PodState::Fits, prospect(world, pod, node)),
            _ => (PodState::Waiting, answer.message),
        };
        // How a member would fare on a node by itself says nothing of its group.
        let group = gang_of(pod, world.ledger()).map(|group| group.name.to_string());
        if let Some(group) = group.as_ref().filter(|_| self.node.is_some() && pod.unbound().placed.is_none())
        {
            self.message += &format!(" That is for the pod alone: without --node, all of {group} is tried.");
        }
        self.group = group.filter(|_| self.node.is_none());
        if self.group.is_some() {
            self.unchecked = unchecked_fields(pod, world.ledger());
        } else if self.state == PodState::Waiting || self.node.is_none() || self.node != pod.node {
            let mut ranking = match result {
                Err(Unschedulable { evidence: Evidence::NoNode(ranking), .. }) => ranking,
                _ => snapshot.rank(needs, query),
            };
            snapshot.diagnose(needs, query, &mut ranking);
            let why = self.node.is_none().then(|| why_best(snapshot, needs, query, &ranking)).flatten();
            self.nodes = Some(OtherNodes { why, ..nodes::summarize(ranking, pod.node.as_ref()) });
            self.unchecked = unchecked_fields(pod, world.ledger());
        }
        self.reason = Some(answer.reason.into()).filter(|_| self.state != PodState::Fits);
        self.node = answer.node;
        self.allocations = answer.claims;
        self.diagnosis = answer.diagnosis;
    }
}

/// Decides on the pod together with the other waiting members of its group.
fn with_group(world: &World, needs: &Needs, group: &GroupKey) -> Result<Assignment, Unschedulable> {
    let ledger = world.ledger();
    let members = world.pods.iter().filter(|pod| gang_of(pod, ledger).as_ref() == Some(group));
    let mut members = Needs::of_all(ledger, &with_members_to_come(&Vec::from_iter(members.cloned()), ledger));
    let own = members.iter().position(|member| member.pod.key == needs.pod.key).unwrap_or(0);
    let (decided, result) = decide(&members, &world.snapshot, None);
    if let Some(at) = decided.iter().position(|position| *position == own) {
        return result.map(|mut all| all.swap_remove(at));
    }
    // Only some of the members fit, so the question is whether this one fits beside them.
    let beside: Vec<_> =
        decided.iter().filter(|_| result.is_ok()).map(|position| members[*position].clone()).collect();
    members = [vec![needs.clone()], beside].concat();
    schedule(&members, &world.snapshot, Query::default()).map(|mut placed| placed.pods.swap_remove(0))
}

fn idle(needs: &Needs, served: bool) -> Option<&'static str> {
    let pod = &needs.pod;
    if pod.phase == Phase::Finished {
        Some("The pod has finished, and needs no devices.")
    } else if pod.node.is_some() && needs.entries.is_empty() {
        Some("The pod is on a node and has no ResourceClaims, so DRA gives it no devices.")
    } else if pod.deleting && !served {
        Some("The pod is being deleted, and gets no devices.")
    } else {
        None
    }
}

/// What stands between a pod that fits and its devices.
fn prospect(world: &World, pod: &Arc<Pod>, node: &NodeName) -> String {
    let mut text = match &pod.node {
        Some(own) if own == node => "Its devices are available, and a running claimant would reserve them.",
        Some(_) => "Its devices are available there, but a pod cannot move: it would have to be re-created.",
        None if pod.unbound().placed.is_some() && world.ledger().destination(pod) == Some(node) => {
            "Its devices are kept for it there."
        }
        None if pod.unbound().concerns_us() || pod.unbound().is_gated() => "Its devices are available there.",
        None => "Its devices are available there. No scheduler has placed the pod yet.",
    }
    .to_owned();
    let order = |pod: &Pod| {
        serving_order(
            pod,
            world.pods.iter().position(|other| other.key == pod.key).unwrap_or_default(),
            world.ledger(),
        )
    };
    let is_ahead = |other: &&Arc<Pod>| {
        other.node.as_ref() == Some(node)
            && other.is_live()
            && !other.is_reported(false)
            && order(other) < order(pod)
            && !Needs::of(world.ledger(), other).is_served()
    };
    let ahead: Vec<_> = world.pods.iter().filter(is_ahead).map(|other| &other.key).collect();
    if !ahead.is_empty() {
        text += &format!(" Ahead of it, and not counted here: {}.", some_of(ahead, 3));
    }
    text
}
