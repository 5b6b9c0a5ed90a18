//! Where one claim stands for one pod on one node.

use super::{
    GroupUse, Need, Needs, Supply,
    health::{BrokenDevice, tainted},
};
use crate::{
    ledger::NodeView,
    model::{Allocation, Cause, Claim, ClaimSpec, FINALIZER, Name, Node, NodeName, NodeSelector, Reason},
    selector::{Selectors, Tainter},
};

/// Where one claim stands for a pod on a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    /// Allocated, and the pod has or can have a reservation.
    Usable,
    Unallocated,
    /// Allocated to no use of this pod, and safe to release.
    Movable,
    Stuck(Cause),
}

fn stuck(reason: Reason, message: String) -> Status {
    Status::Stuck(Cause::new(reason, message))
}

/// `unbound` says that the pod is not on the node yet.
pub fn status(needs: &Needs, need: &Need, view: &NodeView, unbound: bool, selectors: &Selectors) -> Status {
    match claim_status(needs, need, view, unbound, selectors) {
        Status::Unallocated | Status::Movable if let Some(cause) = exclusion(needs, &view.node) => {
            Status::Stuck(cause)
        }
        status => status,
    }
}

/// Why a pod that is pinned to this node gets no new devices there. Anyone who can create a pod can set
/// its `nodeName`, and no scheduler has then checked the node's taints.
fn exclusion(needs: &Needs, node: &Node) -> Option<Cause> {
    let pod = &needs.pod;
    let pinned_to = pod.node.as_ref().or(pod.unbound().deferred_to.as_ref());
    let name = pinned_to.filter(|name| **name == node.name && !needs.ignores_node_taints)?;
    if node.is_cordoned_for(&pod.tolerations) {
        return Some(Cause::new(
            Reason::NodeUnschedulable,
            format!("Node {name} is cordoned, so the pod gets no new devices there."),
        ));
    }
    let taint = node.dedicating_taint(&pod.tolerations)?;
    let message = format!(
        "The pod does not tolerate the taint {taint} of node {name}, so it gets no new devices there."
    );
    Some(Cause::new(Reason::NodeTainted, message))
}

/// A device for which the claim takes no new consumer.
fn unusable_device(need: &Need, view: &NodeView, selectors: &Selectors) -> Option<BrokenDevice> {
    let tainter = Tainter::new(&view.taint_rules, &view.classes, selectors);
    let results = need.allocation()?.results().iter();
    let tainted = results.filter_map(|result| tainted(result, &view.pool(&result.pool_id())?.pool, &tainter));
    need.lost.clone().into_iter().chain(tainted).find(BrokenDevice::is_unusable)
}

fn claim_status(needs: &Needs, need: &Need, view: &NodeView, unbound: bool, selectors: &Selectors) -> Status {
    let name = &need.key.name;
    let claim = match &need.supply {
        Supply::Blocked(cause) => return Status::Stuck(cause.clone()),
        Supply::Template(_) | Supply::Extended(_) => return unallocated(needs, need, view),
        Supply::Claim(claim) => claim,
    };
    let pod = &needs.pod;
    let reserved = needs.has_reservation(claim);
    // Its group's reservation does not make a new member a consumer yet.
    let is_new = !reserved || (need.group_use.is_some() && !pod.has_started() && !pod.is_reported(true));
    if let Some(fault) = &claim.unreadable {
        return stuck(Reason::InvalidClaim, format!("ResourceClaim {name} cannot be read: {fault}"));
    }
    if claim.deleting && is_new {
        return stuck(Reason::ClaimDeleting, format!("ResourceClaim {name} is being deleted."));
    }
    let Some(allocation) = &claim.allocation else { return unallocated(needs, need, view) };
    if claim.deallocation_requested {
        return stuck(
            Reason::WaitingForDriver,
            format!("The driver has yet to deallocate ResourceClaim {name}."),
        );
    }
    if !allocation.admits(&view.node) {
        return misplaced(needs, need, claim, allocation, &view.node.name);
    }
    if is_new && let Some(broken) = unusable_device(need, view, selectors) {
        if is_unused(need, claim) {
            return Status::Movable;
        }
        let until = match need.group_use {
            Some(_) => "no member of its PodGroup is on a node that it reaches",
            None => "its consumers have gone",
        };
        let message = format!(
            "ResourceClaim {name} takes no new consumer, because {broken}. It is allocated anew once {until}."
        );
        return stuck(Reason::ClaimUnusable, message);
    }
    let limit = needs.features.max_consumers;
    match readiness(claim) {
        Err(cause) if unbound && cause.reason == Reason::DevicesNotReady => {}
        // A bind call that has marked its pod fails, and takes back the group's reservation.
        Err(_)
            if unbound
                && is_unused(need, claim)
                && (need.group_use.is_none() || pod.bind_token.is_none()) =>
        {
            return Status::Movable;
        }
        Err(cause) => return Status::Stuck(cause),
        Ok(()) => {}
    }
    if !reserved && claim.reserved_for.len() >= limit {
        let message =
            format!("ResourceClaim {name} already has {limit} consumers, the most that it can have.");
        return stuck(Reason::TooManyConsumers, message);
    }
    Status::Usable
}

/// Whether the allocation is ours to clear, and no kubelet can have prepared it.
fn is_unused(need: &Need, claim: &Claim) -> bool {
    let unused_reservations =
        usize::from(matches!(need.group_use, Some(GroupUse::Idle | GroupUse::Awaited(_))));
    claim.has_finalizer() && claim.reserved_for.len() == unused_reservations
}

fn unallocated(needs: &Needs, need: &Need, view: &NodeView) -> Status {
    let Some(driver) = need.controller() else { return Status::Unallocated };
    let name = &need.key.name;
    if !needs.features.scheduling_contexts {
        let message = format!(
            "ResourceClaim {name} names controller {driver}, which must be asked through a PodSchedulingContext. \
             That API is not available: only Kubernetes 1.31 serves it, with the DRAControlPlaneController feature gate."
        );
        return stuck(Reason::ClassicClaimUnsupported, message);
    }
    for request in need.spec().into_iter().flatten().flat_map(ClaimSpec::alternatives) {
        let class = &request.class;
        let node = &view.node;
        match view.classes.get(class).map(|class| &class.suitable_nodes) {
            None => {
                return stuck(
                    Reason::DeviceClassNotFound,
                    format!("DeviceClass {class} of ResourceClaim {name} does not exist."),
                );
            }
            Some(Some(suitable)) if !suitable.matches(node) => {
                let message =
                    format!("The suitableNodes of DeviceClass {class} leave out node {}.", node.name);
                return stuck(Reason::UnsuitableNode, message);
            }
            Some(_) => {}
        }
    }
    Status::Unallocated
}

fn misplaced(needs: &Needs, need: &Need, claim: &Claim, allocation: &Allocation, node: &NodeName) -> Status {
    let pod = &needs.pod;
    let place = match allocation.node_selector.as_ref().and_then(NodeSelector::sole_node) {
        Some(other) => format!("node {other}"),
        None => "other nodes".into(),
    };
    let problem = format!("ResourceClaim {} is allocated for {place}, not for {node}", claim.key.name);
    let of_group = needs.group.as_ref().and_then(|group| group.reservation_in(claim));
    let mut others =
        claim.reserved_for.iter().filter(|consumer| consumer.uid != pod.uid && Some(*consumer) != of_group);
    let is_its_own = match of_group {
        Some(_) => claim.lists(pod) || pod.has_started(),
        None => needs.has_reservation(claim),
    };
    if is_its_own && needs.committed {
        let advice = match pod.node {
            Some(_) => "The kubelet may have prepared it, so it cannot be moved: the pod must be re-created.",
            None => "The pod is being bound there.",
        };
        stuck(Reason::WrongNode, format!("{problem}, and is already reserved for this pod. {advice}"))
    } else if let Some((group, member)) = of_group.zip(need.group_use.as_ref().and_then(GroupUse::member)) {
        let who = if member.is_empty() { "another pod".into() } else { format!("pod {member}") };
        stuck(Reason::ClaimInUse, format!("{problem}, and {who} of PodGroup {} uses it there.", group.name))
    } else if let Some(other) = others.next() {
        let more = if others.next().is_some() { " and others" } else { "" };
        let who = if other.name.is_empty() {
            String::new()
        } else {
            format!(" ({}/{}{more})", other.resource, other.name)
        };
        stuck(Reason::ClaimInUse, format!("{problem}, and another consumer holds it{who}."))
    } else if let Some(next_user) = &need.next_user {
        stuck(Reason::ClaimInUse, format!("{problem}, and pod {} is about to use it there.", next_user.name))
    } else if !claim.is_classic() && !claim.has_finalizer() {
        stuck(
            Reason::WrongNode,
            format!(
                "{problem}. It lacks the finalizer {FINALIZER}, so whoever allocated it must release it."
            ),
        )
    } else {
        Status::Movable
    }
}

/// Whether the drivers report every binding condition true, and no failure.
pub fn readiness(claim: &Claim) -> Result<(), Cause> {
    let mut verdict = Ok(());
    for result in claim.allocation.iter().flat_map(|allocation| allocation.results()) {
        if result.binding_conditions.is_empty() && result.binding_failure_conditions.is_empty() {
            continue;
        }
        let device = result.device_id();
        let name = &claim.key.name;
        let reports =
            || claim.device_status.iter().filter(|s| s.device == device && s.share_id == result.share_id);
        let is_true = |condition: &&Name| reports().any(|status| status.true_conditions.contains(condition));
        if let Some(failure) = result.binding_failure_conditions.iter().find(is_true) {
            let message =
                format!("Device {device} of ResourceClaim {name} reports the failure condition {failure}.");
            return Err(Cause::new(Reason::DeviceBindingFailed, message));
        }
        if let Some(pending) = result.binding_conditions.iter().find(|condition| !is_true(condition)) {
            let message = format!(
                "Device {device} of ResourceClaim {name} is waiting for its binding condition {pending}."
            );
            verdict = verdict.and(Err(Cause::new(Reason::DevicesNotReady, message)));
        }
    }
    verdict
}
