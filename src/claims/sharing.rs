//! Claims that pods on several nodes share. Such a claim is allocated once, for all of those nodes.

use std::{collections::BTreeMap, sync::Arc};

use super::Needs;
use crate::model::{ClaimKey, Node};

/// Each claim that is used from more than one node, with those nodes.
#[derive(Clone, Debug, Default)]
pub struct SpanningClaims(BTreeMap<ClaimKey, Arc<[Arc<Node>]>>);

impl SpanningClaims {
    /// Finds them among these pods, each with its node.
    pub fn among<'a>(pods: impl Iterator<Item = (&'a Needs, &'a Arc<Node>)>) -> Self {
        let mut nodes = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (needs, node) in pods {
            for need in &needs.entries {
                nodes.entry(&need.key).or_default().insert(&node.name, node);
            }
        }
        let spanning = nodes.into_iter().filter(|(_, nodes)| nodes.len() > 1);
        Self(spanning.map(|(claim, nodes)| (claim.clone(), nodes.into_values().cloned().collect())).collect())
    }

    /// Has the pod's claims take only devices that reach every node on which they are used.
    pub fn confine(&self, needs: &mut Needs) {
        for need in &mut needs.entries {
            need.also_on = self.0.get(&need.key).cloned().unwrap_or_default();
        }
    }
}
