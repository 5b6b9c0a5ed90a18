//! The rules that keep a pod off a node, whatever devices the node has.
//!
//! Each rule is a [`Filter`] in a file of its own, with one line in the list below. Ranking, the searches for groups and
//! for victims, nominations and the check at commit all go through [`Filters`], so they cannot disagree.
//!
//! A filter is prepared once for a pod, and then checks any number of nodes. What a prepared filter of one node holds is
//! part of the key of cached verdicts, so it must hold all that it reads beyond the pod's `NodeRequirements`.

pub(super) mod spread_counts;

use std::{collections::BTreeSet, sync::Arc};

use self::spread_counts::SpreadCounts;
use super::{NodeInfo, NodeInfos, Refusal, digest};
use crate::{
    ledger::Ledger,
    model::{Name, Node, Pod, PodKey, Resources, VolumeClaimKey},
};

/// One rule, prepared for one pod. Every method gets that pod again.
pub(super) trait Filter: Sized {
    /// Whether the verdict on a node depends on that node alone. Only then is it cached.
    const IS_LOCAL: bool = true;
    /// Whether the eviction of other pods can cure a refusal.
    const IS_CURABLE: bool;

    /// None if the rule cannot refuse this pod.
    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self>;

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal>;

    /// Adds what others must give up for the node to pass. False if no eviction can make it pass.
    fn add_obstruction(&self, pod: &Pod, node: &NodeInfo, _: &mut Obstruction) -> bool {
        self.check(pod, node).is_ok()
    }

    /// Whether [`Self::clashes`] can be true. Most groups skip that check for every pair of their pods.
    fn may_clash(&self, _pod: &Pod) -> bool {
        false
    }

    /// Whether the rule keeps the pod from being on this node together with `other`.
    fn clashes(&self, _pod: &Pod, _other: &Pod, _node: &Node, _: &Ledger) -> bool {
        false
    }

    /// For a filter that is not local: whether the pod has a rule of its own about other pods. If no member of a group
    /// has, the search does not show its members to each other.
    fn has_terms(&self, _pod: &Pod) -> bool {
        true
    }

    /// For a filter that is not local: takes in the pods that are on nodes.
    fn survey(&mut self, _pod: &Pod, _: &NodeInfos, _: &Ledger) {}

    /// For a filter that is not local: takes in that `other` has been put on a node.
    fn add_pod(&mut self, _pod: &Pod, _other: &Pod, _node: &Node, _: &Ledger) {}

    /// For a filter that is not local: takes in that `other` is still to come, and may go to any node.
    fn expect_pod(&mut self, _pod: &Pod, _other: &Pod, _: &Ledger) {}

    /// For a filter that is not local: equal for two nodes that both pass now, if their pods could change places without
    /// the filter noticing. `is_alone` says of a label whether no other node in question shares this node's value.
    fn likeness(&self, _pod: &Pod, node: &Node, _is_alone: &dyn Fn(&Name) -> bool) -> u64 {
        digest(&node.name)
    }

    /// For a filter that is not local: whether pods like this one, which pass on `nodes` now, still do when any others of
    /// the batch come first. The batch has them too.
    fn passes_in_any_order(
        &self,
        _pod: &Pod,
        _nodes: &[&Node],
        _batch: &[(&Pod, &Node)],
        _: &Ledger,
    ) -> bool {
        true
    }
}

/// Declares the listed files, and defines [`AnyFilter`] over their filters, which are checked in this order.
macro_rules! filters {
    ($($file:ident::$name:ident,)*) => {
        $(pub(super) mod $file;)*

        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        enum AnyFilter {
            $($name($file::$name),)*
        }

        fn prepare_all(pod: &Pod, ledger: &Ledger, checks: Checks, is_local: bool) -> Vec<AnyFilter> {
            let mut prepared = Vec::new();
            $(if $file::$name::IS_LOCAL == is_local && checks.include::<$file::$name>() {
                prepared.extend($file::$name::prepare(pod, ledger).map(AnyFilter::$name));
            })*
            prepared
        }

        /// Evaluates an expression on whichever filter an [`AnyFilter`] holds.
        macro_rules! dispatch {
            ($any:expr, $filter:ident => $call:expr) => {
                match $any {
                    $(AnyFilter::$name($filter) => $call,)*
                }
            };
        }
    };
}

filters! {
    volume_claims::VolumeClaims,
    cordon::Cordon,
    taints::Taints,
    node_selector::NodeLabels,
    node_affinity::NodeAffinity,
    declared_features::DeclaredFeatures,
    volume_affinity::VolumeAffinity,
    volume_zone::VolumeZone,
    volume_use::VolumeUse,
    volume_limits::VolumeLimits,
    inline_disks::InlineDisks,
    pod_limit::PodLimit,
    host_ports::HostPorts,
    resources::ResourceFit,
    topology_spread::TopologySpread,
    pod_affinity::PodAffinity,
}

/// Which filters apply. Devices, NUMA zones and the proportional reserve are no filters, and are checked after them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Checks {
    #[default]
    All,
    /// The local filters that no eviction can cure.
    Lasting,
    /// The local filters that an eviction can cure: room on the node, as its kubelet checks it.
    Room,
    /// None, because a scheduler or a user has chosen the node.
    DevicesOnly,
}

impl Checks {
    /// For a pod that claimant gets onto a node: only a gated one has left the choice of that node to claimant.
    pub fn for_pod(pod: &Pod) -> Self {
        if pod.unbound().has_our_gate { Self::All } else { Self::Room }
    }

    fn include<F: Filter>(self) -> bool {
        match self {
            Self::All => true,
            Self::Lasting => F::IS_LOCAL && !F::IS_CURABLE,
            Self::Room => F::IS_LOCAL && F::IS_CURABLE,
            Self::DevicesOnly => false,
        }
    }
}

/// What other pods must give up for a pod to pass the filters on one node.
#[derive(Debug, Default)]
pub(crate) struct Obstruction {
    /// How much of each resource, places for pods included.
    pub lacking: Resources,
    /// These must all go. Some may be on other nodes.
    pub conflicts: Vec<PodKey>,
    pub surpluses: Vec<Surplus>,
}

/// Any `count` of these pods must go. Some may be on other nodes.
#[derive(Debug)]
pub(crate) struct Surplus {
    pub count: u64,
    pub among: Arc<[PodKey]>,
}

/// Some filters, prepared for one pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Filters(Vec<AnyFilter>);

impl Filters {
    /// Those that look at one node only.
    pub fn local(pod: &Pod, ledger: &Ledger, checks: Checks) -> Self {
        Self(prepare_all(pod, ledger, checks, true))
    }

    /// Those that look at many nodes, with the pods on these taken in.
    pub fn cluster_wide(pod: &Pod, nodes: &NodeInfos, ledger: &Ledger, checks: Checks) -> Self {
        let mut filters = prepare_all(pod, ledger, checks, false);
        filters.iter_mut().for_each(|any| dispatch!(any, filter => filter.survey(pod, nodes, ledger)));
        Self(filters)
    }

    /// As if the pod tolerated every taint and cordon.
    pub fn without_taints(mut self) -> Self {
        self.0.retain(|any| !matches!(any, AnyFilter::Cordon(_) | AnyFilter::Taints(_)));
        self
    }

    /// The first refusal, if any.
    pub fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        self.on(node).try_for_each(|any| dispatch!(any, filter => filter.check(pod, node)))
    }

    /// [`Self::check`], as if the pod requested no resource.
    pub fn check_but_requests(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        let mut others = self.on(node).filter(|any| !matches!(any, AnyFilter::ResourceFit(_)));
        others.try_for_each(|any| dispatch!(any, filter => filter.check(pod, node)))
    }

    /// For cluster-wide filters: false if no other pod, on whichever node, bears on this one.
    pub fn can_refuse(&self, pod: &Pod) -> bool {
        !self.0.iter().all(|any| matches!(any, AnyFilter::PodAffinity(filter) if filter.is_idle(pod)))
    }

    /// See [`Filter::add_obstruction`].
    pub fn add_obstruction(&self, pod: &Pod, node: &NodeInfo, sum: &mut Obstruction) -> bool {
        self.on(node).all(|any| dispatch!(any, filter => filter.add_obstruction(pod, node, sum)))
    }

    /// See [`Filter::may_clash`].
    pub fn may_clash(&self, pod: &Pod) -> bool {
        self.0.iter().any(|any| dispatch!(any, filter => filter.may_clash(pod)))
    }

    /// See [`Filter::clashes`].
    pub fn clash(&self, pod: &Pod, other: &Pod, node: &Node, ledger: &Ledger) -> bool {
        self.0.iter().any(|any| dispatch!(any, filter => filter.clashes(pod, other, node, ledger)))
    }

    /// See [`Filter::has_terms`].
    pub fn has_terms(&self, pod: &Pod) -> bool {
        self.0.iter().any(|any| dispatch!(any, filter => filter.has_terms(pod)))
    }

    /// See [`Filter::add_pod`].
    pub fn add_pod(&mut self, pod: &Pod, other: &Pod, node: &Node, ledger: &Ledger) {
        self.0.iter_mut().for_each(|any| dispatch!(any, filter => filter.add_pod(pod, other, node, ledger)));
    }

    /// The filters as they are if each of `others` may still come to any node.
    pub fn expecting<'a>(&self, pod: &Pod, others: impl Iterator<Item = &'a Pod>, ledger: &Ledger) -> Self {
        let mut filters = self.clone();
        for other in others {
            filters
                .0
                .iter_mut()
                .for_each(|any| dispatch!(any, filter => filter.expect_pod(pod, other, ledger)));
        }
        filters
    }

    /// See [`Filter::likeness`].
    pub fn likeness(&self, pod: &Pod, node: &Node, is_alone: &dyn Fn(&Name) -> bool) -> u64 {
        let each = self.0.iter().map(|any| dispatch!(any, filter => filter.likeness(pod, node, is_alone)));
        each.fold(u64::from(node.implied), |sum, next| digest((sum, next)))
    }

    /// See [`Filter::passes_in_any_order`].
    pub fn passes_in_any_order(
        &self,
        pod: &Pod,
        nodes: &[&Node],
        batch: &[(&Pod, &Node)],
        ledger: &Ledger,
    ) -> bool {
        self.0
            .iter()
            .all(|any| dispatch!(any, filter => filter.passes_in_any_order(pod, nodes, batch, ledger)))
    }

    /// The counts of each of the pod's topology spread constraints.
    pub fn spread(&self) -> &[SpreadCounts] {
        let mut all = self.0.iter();
        let found = all.find_map(|any| if let AnyFilter::TopologySpread(it) = any { Some(it) } else { None });
        found.map_or(&[], |filter| &filter.counts)
    }

    /// Whether the pod must be near pods like itself, of which none is on a node yet.
    pub fn is_first_of_its_set(&self) -> bool {
        self.0.iter().any(|any| matches!(any, AnyFilter::PodAffinity(filter) if filter.is_first))
    }

    /// The filter for unbound and `ReadWriteOncePod` claims, if the pod has any.
    pub fn volume_use(&self) -> Option<&volume_use::VolumeUse> {
        self.0.iter().find_map(|any| if let AnyFilter::VolumeUse(it) = any { Some(it) } else { None })
    }

    /// For a member of a group, whose members have these PersistentVolumeClaims in common.
    pub fn sharing(mut self, claims: &Arc<BTreeSet<VolumeClaimKey>>) -> Self {
        for any in &mut self.0 {
            if let AnyFilter::VolumeUse(filter) = any {
                filter.share(claims);
            }
        }
        self
    }

    /// Nothing is known of a node that files only imply, so no filter refuses it.
    fn on(&self, node: &NodeInfo) -> impl Iterator<Item = &AnyFilter> {
        self.0.iter().take(if node.node.implied { 0 } else { usize::MAX })
    }
}

/// Runs the local filters on a node as the ledger has it now, and looks whether another pod has got the pod's volumes. It
/// needs no snapshot, and so can run under the state's lock.
pub fn check_node(pod: &Pod, node: &Arc<Node>, ledger: &Ledger, checks: Checks) -> Result<(), Refusal> {
    let mut info = NodeInfo::default();
    info.update(ledger, node, Some(ledger.view(node)));
    info.remove_pod(&pod.key);
    Filters::local(pod, ledger, checks).check(pod, &info)?;
    if checks == Checks::All { volume_use::VolumeUse::recheck(pod, &info, ledger) } else { Ok(()) }
}
