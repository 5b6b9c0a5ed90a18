//! How a pod fares on the nodes that it is not on, with the nodes that refuse it summed up by reason.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use crate::{model::NodeName, scheduler::Ranking};

/// The nodes that would take the pod, and those that would not.
#[derive(Serialize)]
pub struct OtherNodes {
    /// The best first.
    pub fitting: Vec<Fitting>,
    /// Why the best of them won, for a pod that has no node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    /// The most common cause first.
    pub refused: Vec<Refused>,
}

/// A node that would take the pod.
#[derive(Serialize)]
pub struct Fitting {
    pub node: NodeName,
    /// How many `firstAvailable` alternatives are passed over. Fewer outranks any score.
    pub fallbacks: u32,
    pub score: f64,
}

/// The nodes that refuse the pod for one reason.
#[derive(Serialize)]
pub struct Refused {
    pub reason: &'static str,
    /// That of the first node.
    pub message: String,
    pub nodes: Vec<NodeName>,
}

/// Sums up a ranking, without the pod's own node.
pub fn summarize(ranking: Ranking, own: Option<&NodeName>) -> OtherNodes {
    let mut refused = BTreeMap::new();
    for (node, refusal) in ranking.refused.into_iter().filter(|(node, _)| Some(node) != own) {
        let reason = refusal.reason.as_str();
        let first = || Refused { reason, message: refusal.message().into(), nodes: Vec::new() };
        refused.entry(reason).or_insert_with(first).nodes.push(node);
    }
    let mut refused: Vec<_> = refused.into_values().collect();
    refused.sort_by_key(|group| Reverse(group.nodes.len()));
    let others = ranking.fits.into_iter().filter(|candidate| Some(&candidate.node) != own);
    OtherNodes {
        fitting: others
            .map(|fit| Fitting { fallbacks: fit.preference, score: fit.score(), node: fit.node })
            .collect(),
        why: None,
        refused,
    }
}
