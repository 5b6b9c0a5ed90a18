//! What becomes of one pod: the record that `simulate` and `explain` both give.

use std::sync::Arc;

use serde::Serialize;

use super::{page::counted, world::World};
use crate::{
    allocator::Diagnosis,
    model::*,
    plan::{Grant, Misfit, Verdict},
    scoring::{Query, Ranking, Subject},
};

/// Where a pod goes, and what it finds there.
pub struct Decision {
    pub node: Option<NodeName>,
    pub zone: Option<i64>,
    pub result: Result<Vec<Grant>, Obstacle>,
}

pub struct Obstacle {
    verdict: Verdict,
    reason: &'static str,
    message: String,
    diagnosis: Option<NodeDiagnosis>,
}

#[derive(Serialize)]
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
    pub fn on(world: &mut World, subject: &Subject, node: &NodeName) -> Self {
        let unbound = subject.needs.pod.node.is_none();
        let zone = if unbound { world.fleet.zone(subject, node).unwrap_or_default() } else { None };
        Self::in_zone(world, subject, node, zone)
    }

    /// On the best node of a ranking. If none fits, the diagnosis is of the one that came closest.
    pub fn best_of(world: &World, subject: &Subject, query: Query, ranking: &mut Ranking) -> Self {
        if let Some(best) = ranking.fits.first() {
            return Self::in_zone(world, subject, &best.node, best.zone);
        }
        world.fleet.diagnose(subject, query, ranking);
        let summary = ranking.summary();
        let closest =
            ranking.closest().filter(|(_, refusal)| refusal.ground.verdict() == Verdict::Unallocatable);
        let diagnosis = closest.and_then(|(node, refusal)| {
            let obstacle = Self::in_zone(world, subject, node, None).result.err()?;
            obstacle.diagnosis.filter(|_| obstacle.reason == refusal.ground.as_str())
        });
        let (verdict, reason) = (summary.ground.verdict(), summary.ground.as_str());
        let obstacle = Obstacle { verdict, reason, message: summary.message().into(), diagnosis };
        Self { node: None, zone: None, result: Err(obstacle) }
    }

    fn in_zone(world: &World, subject: &Subject, node: &NodeName, zone: Option<i64>) -> Self {
        let obstacle = |Misfit { verdict, cause, diagnosis }| Obstacle {
            verdict,
            reason: cause.reason.as_str(),
            message: cause.message,
            diagnosis: diagnosis.map(|detail| NodeDiagnosis {
                node: node.clone(),
                remedies: detail.remedies(None),
                detail,
            }),
        };
        Self { node: Some(node.clone()), zone, result: world.fit(subject, node, zone).map_err(obstacle) }
    }
}

impl Answer {
    pub fn new(pod: &Pod, decision: Decision) -> Self {
        let (outcome, reason, message, grants, diagnosis) = match decision.result {
            Ok(grants) => (Outcome::Allocated, Reason::Allocated.as_str(), tally(&grants), grants, None),
            Err(Obstacle { verdict, reason, message, diagnosis }) => {
                (verdict.into(), reason, message, Vec::new(), diagnosis)
            }
        };
        let granted = |grant: Grant| GrantedClaim { name: grant.claim.name, allocation: grant.allocation };
        Self {
            namespace: pod.key.namespace.clone(),
            name: pod.key.name.clone(),
            node: decision.node,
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
