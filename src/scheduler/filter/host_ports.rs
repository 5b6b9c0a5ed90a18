//! Keeps two pods that need the same host port off one node.

use super::Filter;
use super::Obstruction;
use crate::ledger::Ledger;
use crate::model::HostPort;
use crate::model::Node;
use crate::model::Pod;
use crate::scheduler::NodeInfo;
use crate::scheduler::Refusal;
use crate::scheduler::refusals;

refusals! {
    IN_USE: HostPortInUse as InsufficientResources = "A host port of the pod is taken.";
}

/// Applies to a pod that has any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct HostPorts;

impl Filter for HostPorts {
    const IS_CURABLE: bool = true;

    fn prepare(pod: &Pod, _: &Ledger) -> Option<Self> {
        pod.requirements().ports.first().map(|_| Self)
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        let Some(HostPort { port, protocol, .. }) = node.pods().find_map(|other| common_port(pod, other))
        else {
            return Ok(());
        };
        Err(Refusal::new(IN_USE, format!("Host port {port}/{protocol} is taken.")))
    }

    fn add_obstruction(&self, pod: &Pod, node: &NodeInfo, sum: &mut Obstruction) -> bool {
        let holders = node.pods().filter(|other| common_port(pod, other).is_some());
        sum.conflicts.extend(holders.map(|other| other.key.clone()));
        true
    }

    fn may_clash(&self, _: &Pod) -> bool {
        true
    }

    fn clashes(&self, pod: &Pod, other: &Pod, _: &Node, _: &Ledger) -> bool {
        common_port(pod, other).is_some()
    }
}

fn common_port<'a>(pod: &'a Pod, other: &Pod) -> Option<&'a HostPort> {
    let is_taken =
        |port: &&HostPort| other.requirements().ports.iter().any(|taken| port.collides_with(taken));
    pod.requirements().ports.iter().find(is_taken)
}
