//! Keeps a pod that needs a feature of the kubelet to the nodes that declare it.

use super::Filter;
use crate::ledger::Ledger;
use crate::model::Pod;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::refusals;

refusals! {
    MISSING: NodeFeatureMissing as UnsuitableNode, by_choice =
        "The node does not declare a feature that the pod needs.";
}

/// Applies to a pod that needs one, once some node declares any. Until then the cluster is taken to run without
/// `NodeDeclaredFeatures`, and so kube-scheduler does not check them either.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct DeclaredFeatures;

impl Filter for DeclaredFeatures {
    const IS_CURABLE: bool = false;

    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self> {
        let applies = !pod.requirements().features.is_empty()
            && ledger.nodes().any(|node| node.declared_features.is_some());
        applies.then_some(Self)
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        let declared = node.node.declared_features.as_deref().unwrap_or_default();
        let missing = pod.requirements().features.iter().find(|feature| !declared.contains(feature));
        missing.map_or(Ok(()), |feature| {
            Err(Refusal::new(MISSING, format!("The node does not declare the feature {feature}.")))
        })
    }
}
