//! What stands between a pod and its node: gates, a placement of ours, or a deferred `nodeName`.

use derive_more::Display;

use super::{Labels, Name, Node, NodeName, NodeSelector, NodeSelectorTerm, PodKey, Requirement, Timestamp};

pub const MODE_LABEL: &str = "claimant/mode";
pub const DEFER_LABEL: &str = "claimant/defer-pinned";
pub const PLACEMENT_GATE: &str = "claimant/placement";
/// Volcano lifts it only once it is a pod's last gate.
pub const VOLCANO_QUEUE_GATE: &str = "scheduling.volcano.sh/queue-allocation-gate";
pub const PLACED_ANNOTATION: &str = "claimant/placed";
/// On each pod of a group that is placed whole, as against a replacement that joins a running one.
pub const FIRST_START_ANNOTATION: &str = "claimant/first-start";
/// Holds the `nodeName` of a deferred pod.
pub const PINNED_NODE_ANNOTATION: &str = "claimant/pinned-node";
/// The `schedulerName` of a deferred pod.
pub const SCHEDULER_NAME: &str = "claimant";

/// What matters of a pod only while it has no node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unbound {
    pub scheduler: Name,
    /// It has [`PLACEMENT_GATE`].
    pub has_our_gate: bool,
    pub has_other_gates: bool,
    /// One of those is [`VOLCANO_QUEUE_GATE`].
    pub has_volcano_gate: bool,
    pub placed: Option<PlacedOn>,
    /// It has [`FIRST_START_ANNOTATION`], so its group has not run whole.
    pub is_first_start: bool,
    /// Any tenant can write this, so it counts only where the operator has [opted in](OptIn).
    pub deferred_to: Option<NodeName>,
    /// `status.nominatedNodeName`.
    pub nominated: Option<NodeName>,
}

impl Unbound {
    /// The API server would refuse to bind the pod.
    pub fn is_gated(&self) -> bool {
        self.has_our_gate || self.has_other_gates
    }

    /// The node to which the pod is nominated, unless claimant is placing it.
    pub fn foreign_nomination(&self) -> Option<&NodeName> {
        self.nominated.as_ref().filter(|_| !self.concerns_us())
    }

    /// Whether claimant has something to do before, or because, the pod is bound.
    pub fn concerns_us(&self) -> bool {
        self.has_our_gate || self.placed.is_some() || self.deferred_to.is_some()
    }
}

/// The value of [`PLACED_ANNOTATION`]: the pod has its devices on this node, and keeps them if it is bound in time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Display)]
#[display("{node}@{until}")]
pub struct PlacedOn {
    pub node: NodeName,
    pub until: Timestamp,
}

impl PlacedOn {
    /// A value that we did not write has long expired, so that it is removed.
    pub fn parse(text: &str) -> Self {
        let parts = || {
            let (node, until) = text.split_once('@')?;
            Some(Self { node: node.into(), until: until.parse().ok()? })
        };
        parts().unwrap_or_default()
    }
}

/// A namespace label under which pods are held back for claimant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OptIn {
    Place,
    DeferPinned,
}

impl OptIn {
    /// The label's key and value.
    pub fn label(self) -> (&'static str, &'static str) {
        match self {
            Self::Place => (MODE_LABEL, "place"),
            Self::DeferPinned => (DEFER_LABEL, "true"),
        }
    }

    pub fn is_in(self, labels: &Labels) -> bool {
        let (key, value) = self.label();
        labels.get(key).is_some_and(|found| found == value)
    }
}

/// One value of a node label.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Domain {
    pub label: Name,
    pub value: Name,
}

/// What is added to a pod's required node affinity as its gate is lifted. It cannot be taken back.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Narrowing {
    pub node: Option<NodeName>,
    /// That of the pod's segment, and the one that its group requires.
    pub domains: Vec<Domain>,
}

/// How a placed pod is passed to its scheduler.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HandOver {
    pub narrowing: Narrowing,
    /// The pods that must be bound first, since a spread or an affinity ties this one to them.
    pub after: Vec<PodKey>,
    /// See [`FIRST_START_ANNOTATION`].
    pub is_first_start: bool,
}

impl Narrowing {
    /// To this node, and to its value of each label.
    pub fn to<'a>(node: &Node, labels: impl Iterator<Item = &'a Name>) -> Self {
        let domain =
            |label: &Name| Some(Domain { label: label.clone(), value: node.labels.get(label)?.clone() });
        Self { node: Some(node.name.clone()), domains: labels.filter_map(domain).collect() }
    }

    /// The affinity without whichever parts of this narrowing end its terms.
    pub fn removed_from(&self, affinity: Option<&NodeSelector>) -> Option<NodeSelector> {
        let added = self.term();
        let mut affinity = affinity?.clone();
        for term in &mut affinity.node_selector_terms {
            for requirement in added.match_expressions.iter().rev() {
                term.match_expressions.pop_if(|last| last == requirement);
            }
            term.match_fields.pop_if(|last| added.match_fields.contains(last));
        }
        Some(affinity).filter(|affinity| !affinity.node_selector_terms.iter().all(NodeSelectorTerm::is_empty))
    }

    /// None if there is nothing to add.
    pub fn applied_to(&self, affinity: Option<&NodeSelector>) -> Option<NodeSelector> {
        let added = Some(self.term()).filter(|term| !term.is_empty())?;
        let added = NodeSelector { node_selector_terms: vec![added] };
        Some(affinity.map_or_else(|| added.clone(), |own| own.and(&added)))
    }

    fn term(&self) -> NodeSelectorTerm {
        let in_domain = |Domain { label, value }: &Domain| Requirement::equals(label, value);
        NodeSelectorTerm {
            match_expressions: self.domains.iter().map(in_domain).collect(),
            match_fields: self.node.iter().map(Requirement::node_named).collect(),
        }
    }
}
