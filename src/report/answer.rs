//! What becomes of one pod: the record that `simulate` and `explain` both give.

use std::sync::Arc;

use serde::Serialize;

use crate::{
    allocator::Diagnosis,
    claims::{Grant, Needs, Verdict},
    ledger::Ledger,
    model::{Allocation, Kind, Name, NodeName, ObjectKey, PodKey, Reason, Source, counted, some_of},
    reconcile::diagnosis,
    scheduler::{Assignment, Evidence, Snapshot, Unschedulable, victims::Move},
};

#[derive(Clone, Serialize)]
pub struct NodeDiagnosis {
    pub node: NodeName,
    #[serde(flatten)]
    pub detail: Box<Diagnosis>,
    pub remedies: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PodOutcome {
    Allocated,
    Unallocatable,
    Error,
    Undecided,
}

#[derive(Serialize)]
pub struct PodAnswer {
    #[serde(flatten)]
    pub pod: PodKey,
    pub node: Option<NodeName>,
    pub outcome: PodOutcome,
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

impl PodAnswer {
    /// `snapshot` is the cluster as the pod saw it.
    pub fn new(needs: &Needs, snapshot: &Snapshot, result: Result<&Assignment, &Unschedulable>) -> Self {
        let grants = result.map_or(&[][..], |assignment| &assignment.grants);
        let granted = |grant: &Grant| GrantedClaim {
            name: grant.claim.name.clone(),
            allocation: grant.allocation.clone(),
        };
        let allocated = Self {
            pod: needs.pod.key.clone(),
            node: result.ok().map(|assignment| assignment.node.clone()),
            outcome: PodOutcome::Allocated,
            reason: Reason::Allocated.as_str(),
            message: tally(grants),
            claims: grants.iter().map(granted).collect(),
            diagnosis: None,
            unchecked: Vec::new(),
        };
        let Err(why) = result else { return allocated };
        let reason = why.refusal.reason.as_str();
        let with_remedies = |(node, detail): (_, Box<Diagnosis>)| NodeDiagnosis {
            node,
            remedies: detail.remedies(None),
            detail,
        };
        Self {
            node: if let Evidence::OnNode(node, _) = &why.evidence { Some(node.clone()) } else { None },
            outcome: why.verdict().into(),
            reason,
            message: format!("{}{}", why.refusal.message(), namesakes(needs, snapshot.ledger(), reason)),
            diagnosis: diagnosis(why, needs, snapshot).map(with_remedies),
            ..allocated
        }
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
    let devices: usize = grants.iter().map(|grant| grant.allocation.results().len()).sum();
    match grants.len() {
        0 => "The pod needs no claim.".into(),
        claims => format!("The pod has {} in {}.", counted(devices, "device"), counted(claims, "claim")),
    }
}

impl From<Verdict> for PodOutcome {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Unallocatable => Self::Unallocatable,
            Verdict::Error => Self::Error,
            Verdict::Undecided => Self::Undecided,
        }
    }
}

/// A pod that would be moved.
#[derive(Serialize)]
pub struct MovedPod {
    #[serde(flatten)]
    pub pod: PodKey,
    pub from: NodeName,
    pub to: NodeName,
}

impl MovedPod {
    pub fn of(Move { pod, from, to, .. }: &Move) -> Self {
        Self { pod: pod.key.clone(), from: from.clone(), to: to.node.clone() }
    }
}
