//! The parts of a pod that bear on the choice of its node, and on the load of the node that it is on.

use std::sync::Arc;

use super::{
    KueueLink, Labels, Maker, Membership, Name, NodeFeature, NodeSelector, NodeSelectorTerm, PodVolumes,
    Requirement, Resources, RunTime, Toleration,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scheduling {
    pub labels: Labels,
    /// For a pod that has one of our group annotations, or is in a PodGroup.
    pub membership: Option<Box<Membership>>,
    /// What makes the pod, if it has a controller.
    pub maker: Option<Box<Maker>>,
    /// It has the annotation `claimant/movable: "true"`.
    pub is_movable: bool,
    /// For a pod that Kueue manages.
    pub kueue: Option<Box<KueueLink>>,
    /// The pod's number in its Job, its StatefulSet or its replica.
    pub index: Option<u32>,
    pub requirements: Arc<NodeRequirements>,
    /// Required inter-pod affinity.
    pub affinity: Vec<AffinityTerm>,
    /// Required inter-pod anti-affinity.
    pub anti_affinity: Vec<AffinityTerm>,
    /// The topology spread constraints with `DoNotSchedule`.
    pub spread: Vec<SpreadConstraint>,
    /// None if it has none.
    pub preferences: Option<Box<Preferences>>,
    /// The fields that bear on the choice of a node, and that no filter or score of ours reads.
    pub unchecked: Vec<&'static str>,
    pub volumes: PodVolumes,
    pub run_time: RunTime,
}

impl Scheduling {
    /// Each selector by which the pod refers to other pods.
    pub fn pod_selectors_mut(&mut self) -> impl Iterator<Item = &mut Vec<Requirement>> {
        let terms = self.affinity.iter_mut().chain(&mut self.anti_affinity).map(|term| &mut term.pods);
        let preferred = self.preferences.iter_mut().flat_map(|preferences| {
            let Preferences { pods, spread, .. } = &mut **preferences;
            pods.iter_mut().map(|(_, term)| &mut term.pods).chain(spread.iter_mut().map(|it| &mut it.pods))
        });
        terms.chain(self.spread.iter_mut().map(|it| &mut it.pods)).chain(preferred).flatten()
    }
}

/// What a pod would like of its node, and can do without.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Preferences {
    /// Preferred node affinity, each term with its weight.
    pub nodes: Vec<(i32, NodeSelectorTerm)>,
    /// Preferred inter-pod affinity, and with a weight below zero, anti-affinity.
    pub pods: Vec<(i32, AffinityTerm)>,
    /// The topology spread constraints with `ScheduleAnyway`.
    pub spread: Vec<SpreadConstraint>,
}

/// All that the verdict on one node, taken alone, depends on. Pods that are equal in it share verdicts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NodeRequirements {
    pub node_selector: Labels,
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Vec<Toleration>,
    pub features: Vec<NodeFeature>,
    pub ports: Vec<HostPort>,
    /// The most that the pod asks for at any one time, overhead included.
    pub requests: Resources,
    /// Init containers, then regular ones.
    pub containers: Vec<ContainerLoad>,
    pub qos: Qos,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ContainerLoad {
    /// An init container that is not a sidecar.
    pub transient: bool,
    /// The entries of the pod's claims that it names.
    pub claims: Vec<Name>,
    pub requests: Resources,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Qos {
    #[default]
    BestEffort,
    Burstable,
    Guaranteed,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    /// Without one, the port is taken on every address.
    pub address: Option<Name>,
    pub protocol: Name,
    pub port: u16,
}

impl HostPort {
    pub fn collides_with(&self, other: &Self) -> bool {
        let apart = matches!((&self.address, &other.address), (Some(a), Some(b)) if a != b);
        self.port == other.port && self.protocol == other.protocol && !apart
    }
}

/// Selects pods of its own pod's namespace, which are to be even over the values of a node label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SpreadConstraint {
    /// With its `matchLabelKeys` merged in. Without a selector, the constraint selects no pod.
    pub pods: Option<Vec<Requirement>>,
    pub topology_key: Name,
    pub max_skew: u32,
    pub min_domains: u32,
    /// Only the nodes count that match the pod's `nodeSelector` and required node affinity.
    pub honors_node_affinity: bool,
    /// Only the nodes count whose taints the pod tolerates.
    pub honors_taints: bool,
}

impl SpreadConstraint {
    /// Whether it selects a pod of its namespace that has these labels.
    pub fn selects(&self, labels: &Labels) -> bool {
        self.pods.as_ref().is_some_and(|selector| labels.satisfy(selector))
    }
}

/// Selects pods, and names the node label whose value makes a topology domain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct AffinityTerm {
    /// Without a selector, the term selects no pod.
    pub pods: Option<Vec<Requirement>>,
    pub namespaces: Vec<Name>,
    /// Selects further namespaces.
    pub namespace_selector: Option<Vec<Requirement>>,
    pub topology_key: Name,
}
