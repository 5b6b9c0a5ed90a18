//! Who may move, with whom, and at what cost.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    claims::{Needs, needs_placing},
    ledger::{Ledger, Use},
    model::{
        Claim, Entry, Maker, Name, Narrowing, NodeName, Object, OptIn, Pod, Source, Timestamp, WorkloadKind,
    },
    scheduler::{
        NodeSet, Snapshot, live_members, reachable, required_label, segments::whole_segments,
        victims::device_bounds::fewest_claimed, whole_group_of,
    },
};

/// What is asked of a pod that is to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MoveRules {
    /// The pod must have the annotation, and its namespace the label. False for advice on what moves could do.
    pub needs_consent: bool,
    /// False for files, which need not have the pod's namespace, workload or templates.
    pub is_in_cluster: bool,
    /// How many pods may move.
    pub most: usize,
}

/// Why a pod does not move. Each reads on from the pod's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Immovable {
    #[error("lacks the annotation claimant/movable")]
    NoConsent,
    #[error("is in a namespace where claimant does not place pods")]
    NotPlaced,
    #[error("has no controller that is known to make it again")]
    NotMadeAgain,
    #[error("needs no devices, or is tied to its node")]
    NotLed,
    #[error("shares a claim with other pods")]
    SharesClaim,
    #[error("is starting, or its group is being repaired")]
    Unsettled,
}

impl MoveRules {
    /// The most pods that are being moved at any time.
    pub const MAX_UNDER_WAY: usize = 128;

    /// With consent, and with no other move under way.
    pub fn new(is_in_cluster: bool) -> Self {
        Self { needs_consent: true, is_in_cluster, most: Self::MAX_UNDER_WAY }
    }

    /// Whether the pod's successor would come, and could be led to another place.
    pub fn check(self, pod: &Pod, ledger: &Ledger) -> Result<(), Immovable> {
        let is_its_alone = |claim: &Arc<Claim>| claim.reserved_for.iter().all(|it| it.uid == pod.uid);
        let is_settled = || {
            !pod.deleting
                && (pod.node.is_some() || (!self.is_in_cluster && node_of(pod, ledger).is_some()))
                && ledger.any_pod(&pod.key).is_some()
                && pod.group_key().is_none_or(|group| !ledger.has_reservation_for(&group))
        };
        let is_pinned = || ledger.workloads_above(pod).any(|workload| workload.pins_pods);
        match () {
            () if self.needs_consent && !pod.scheduling().is_movable => Err(Immovable::NoConsent),
            () if pod.maker().is_none() || (self.is_in_cluster && !ledger.will_make_again(pod)) => {
                Err(Immovable::NotMadeAgain)
            }
            () if pod.is_node_bound || !needs_placing(pod, ledger) || (self.is_in_cluster && is_pinned()) => {
                Err(Immovable::NotLed)
            }
            () if self.needs_consent
                && self.is_in_cluster
                && !ledger.has_opted_in(&pod.key.namespace, OptIn::Place) =>
            {
                Err(Immovable::NotPlaced)
            }
            () if !ledger.claims_of(&pod.key).all(is_its_alone) => Err(Immovable::SharesClaim),
            () if !is_settled() => Err(Immovable::Unsettled),
            () => Ok(()),
        }
    }

    /// Stands in for the pod that the controller would make. A claim that this would have again is added to `imagined` as
    /// it will be once released, under another name.
    pub(super) fn successor(self, pod: &Arc<Pod>, ledger: &Ledger, imagined: &mut Vec<Object>) -> Arc<Pod> {
        let node = node_of(pod, ledger).and_then(|node| ledger.node(node));
        let of_segment =
            pod.membership().and_then(|it| Some(Name::from(it.segment_topology.as_ref()?.trim())));
        let required = required_label(pod, ledger);
        let narrowing = node.map(|node| Narrowing::to(node, of_segment.iter().chain(&required)));
        let mut successor = pod
            .successor(narrowing.unwrap_or_default().removed_from(pod.requirements().node_affinity.as_ref()));
        let needs = Needs::of(ledger, pod);
        for Entry { name, source } in &mut successor.entries {
            let is_made_anew = matches!(source, Source::Template(template)
                if self.is_in_cluster || ledger.template(&pod.template_key(template)).is_some());
            let claim = needs.entries.iter().find(|need| need.entry.as_ref() == Some(name));
            if let Some(claim) = claim.and_then(|need| need.claim()).filter(|_| !is_made_anew) {
                let key = pod.claim_key(&format!("{} again", claim.key.name).into());
                *source = Source::Claim(key.name.clone());
                imagined.push(Object::Claim(Claim::new(key, claim.spec.clone())));
            }
        }
        Arc::new(successor)
    }
}

/// The node that the pod is on, or that a dry run has given it.
pub fn node_of<'a>(pod: &'a Pod, ledger: &'a Ledger) -> Option<&'a NodeName> {
    ledger.node_of(pod)
}

/// Those that move if the pod does: its segment if its workload replaces pods singly, its group, or else only the pod.
pub(in crate::scheduler::victims) fn party_of<'a>(
    pod: &'a Arc<Pod>,
    ledger: &'a Ledger,
) -> Vec<&'a Arc<Pod>> {
    let Some(group) = whole_group_of(pod, ledger) else { return vec![pod] };
    let mut members = live_members(&group, ledger);
    let is_replaced_singly = |maker: &Maker| !maker.is(WorkloadKind::LeaderWorkerSet);
    if pod.maker().is_some_and(is_replaced_singly) {
        let segments = whole_segments(&Vec::from_iter(members.iter().map(|pod| &***pod)), ledger);
        if let Some(own) = segments.into_iter().find(|segment| segment.contains(&pod.key)) {
            members.retain(|member| own.contains(&member.key));
        }
    }
    members
}

/// How many devices the pod has, which is one at least.
pub(super) fn devices_held(pod: &Pod, ledger: &Ledger) -> u64 {
    let claimed = ledger.claims_of(&pod.key).flat_map(|claim| &claim.allocation).map(|it| it.results().len());
    let counted = ledger.extended_resources.requests_of(pod).map(|(_, count)| count);
    counted.fold(0, u64::saturating_add).max(claimed.sum::<usize>() as u64).max(1)
}

/// In device-seconds, were the pod to start from the beginning.
pub(in crate::scheduler::victims) fn work_lost(pod: &Pod, ledger: &Ledger, now: Timestamp) -> u64 {
    (pod.run_for(now).as_secs() + 1).saturating_mul(devices_held(pod, ledger))
}

/// Whether the successors of both fit the same nodes.
pub(super) fn is_alike(pod: &Pod, other: &Pod) -> bool {
    let is_plain = |pod: &Pod| {
        let scheduling = pod.scheduling();
        scheduling.volumes.is_empty()
            && scheduling.membership.is_none()
            && (scheduling.affinity.is_empty() && scheduling.anti_affinity.is_empty())
            && scheduling.spread.is_empty()
            && pod.entries.iter().all(|entry| matches!(entry.source, Source::Template(_)))
    };
    pod.entries == other.entries
        && pod.requirements() == other.requirements()
        && is_plain(pod)
        && is_plain(other)
}

/// The fewest devices that the pods need.
pub fn devices_wanted(pods: &[Needs], ledger: &Ledger) -> u64 {
    let unbound = pods.iter().filter(|needs| needs.pod.node.is_none());
    let counted = unbound.flat_map(|needs| ledger.extended_resources.requests_of(&needs.pod));
    counted.map(|(_, count)| count).fold(0, u64::saturating_add).max(fewest_claimed(pods) as u64)
}

/// How many devices nobody has whole, but for the uses that are `open`. Without end if one of them can be shared.
pub fn idle_devices(snapshot: &Snapshot, open: impl Fn(&Use) -> bool) -> u64 {
    let mut seen = BTreeSet::new();
    let mut idle = 0u64;
    for info in snapshot.nodes_in(NodeSet::All) {
        idle = info.device_resources().iter().map(|name| info.free(name)).fold(idle, u64::saturating_add);
        for pool in info.view().into_iter().flat_map(|view| &view.pools) {
            for (_, _, device) in reachable(pool, &info.node) {
                let is_taken = pool.usage.of(&device.name).iter().any(|it| it.share.is_none() && !open(it));
                if !is_taken && (!pool.pool.spans_nodes() || seen.insert((&pool.pool.id, &device.name))) {
                    idle = idle.saturating_add(if device.shareable { u64::MAX } else { 1 });
                }
            }
        }
    }
    idle
}
