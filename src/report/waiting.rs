//! The pods that need devices and cannot start yet, each with its reason.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use super::{gap::Gap, status::WaitingPod, world::World};
use crate::{
    claims::{Needs, needs_devices},
    model::{GroupKey, Kind, Name, NodeName, Pod, Timestamp},
    reconcile::decide,
    scheduler::{gang_of, with_members_to_come},
};

/// Trying a pod on every node is dear, so no more kinds of pod than this are tried.
const MAX_KINDS_TRIED: usize = 32;

/// The reason for a pod on a node that the leader's `--node-selector` leaves out.
pub const NODE_NOT_SELECTED: &str = "NodeNotSelected";
const GATED: &str = "SchedulingGated";
const NOT_SCHEDULED: &str = "NotScheduled";
const NOT_SERVED: &str = "NotServedYet";
const UNKNOWN: &str = "Unknown";

/// The waiting pods of every namespace or of one, the longest wait first.
pub fn pods(world: &World, only: Option<&str>) -> Vec<WaitingPod> {
    let ledger = world.ledger();
    let may_wait = |pod: &&Arc<Pod>| {
        only.is_none_or(|only| pod.key.namespace == only)
            && pod.is_live()
            && !pod.has_started()
            && (needs_devices(pod, ledger)
                || pod.unbound().concerns_us()
                || (pod.node.is_none() && ledger.extended_resources.are_wanted_by(pod)))
    };
    let mut pods: Vec<_> = ledger.pods().filter(may_wait).collect();
    pods.sort_by_key(|pod| (pod.created == Timestamp::default(), pod.created));
    let hides_needs =
        |gap: &Gap| gap.hides_devices() || matches!(gap.kind, Some(Kind::Template | Kind::PodGroup));
    let mut finder = ReasonFinder {
        world,
        is_blind: world.gaps.iter().any(hides_needs),
        tried: HashMap::new(),
        groups: BTreeMap::new(),
    };
    let waiting = |pod: &Arc<Pod>| {
        Some(WaitingPod {
            reason: finder.reason(pod)?,
            pod: pod.key.clone(),
            since: Some(pod.created).filter(|created| *created != Timestamp::default()),
            node: pod.node.clone().or(pod.unbound().deferred_to.clone()),
            group: pod.group_key().map(|group| group.name.to_string()),
        })
    };
    pods.into_iter().filter_map(waiting).collect()
}

struct ReasonFinder<'a> {
    world: &'a World,
    is_blind: bool,
    /// By what a pod asks for, why it fits no node, if so.
    tried: HashMap<String, Option<&'static str>>,
    /// The same for groups.
    groups: BTreeMap<GroupKey, Option<&'static str>>,
}

impl ReasonFinder<'_> {
    /// None for a pod that is served.
    fn reason(&mut self, pod: &Arc<Pod>) -> Option<Name> {
        let needs = Needs::of(self.world.ledger(), pod);
        let reported = pod.condition.as_ref().filter(|condition| !condition.status);
        let is_served = needs.is_served() || (self.is_blind && pod.node.is_some() && pod.is_reported(true));
        if is_served && (reported.is_none() || !needs.entries.is_empty()) {
            return None;
        }
        if let Some(condition) = reported {
            return Some(condition.reason.clone());
        }
        let unbound = pod.unbound();
        let reason = match pod.node.as_ref().or(unbound.deferred_to.as_ref()) {
            _ if unbound.has_other_gates => GATED,
            Some(node) if self.world.leaves_out(node) => NODE_NOT_SELECTED,
            _ if self.is_blind => UNKNOWN,
            Some(node) => why_not(self.world, std::slice::from_ref(&needs), Some(node)).unwrap_or(NOT_SERVED),
            None if unbound.has_our_gate => self.misfit(&needs).unwrap_or(NOT_SERVED),
            None => self.misfit(&needs).unwrap_or(NOT_SCHEDULED),
        };
        Some(reason.into())
    }

    /// Why the group's waiting members do not fit together.
    fn misfit_of_group(&mut self, group: GroupKey) -> Option<&'static str> {
        if self.groups.len() >= MAX_KINDS_TRIED && !self.groups.contains_key(&group) {
            return None;
        }
        let ledger = self.world.ledger();
        *self.groups.entry(group).or_insert_with_key(|group| {
            let members =
                ledger.members_of(group).filter(|pod| !pod.deleting && gang_of(pod, ledger).is_some());
            let members = with_members_to_come(&Vec::from_iter(members.cloned()), ledger);
            why_not(self.world, &Needs::of_all(ledger, &members), None)
        })
    }

    /// Why the pod fits no node, by itself or with its group.
    fn misfit(&mut self, needs: &Needs) -> Option<&'static str> {
        let pod = &needs.pod;
        if !needs.entries.is_empty() && needs.are_reserved() {
            return None;
        }
        if let Some(group) = gang_of(pod, self.world.ledger()) {
            return self.misfit_of_group(group);
        }
        let scheduling = pod.scheduling();
        let claims = (&pod.key.namespace, &pod.entries, &pod.containers, &pod.group);
        let kind = format!(
            "{:?}",
            (
                claims,
                &scheduling.requirements,
                &scheduling.affinity,
                &scheduling.anti_affinity,
                &scheduling.spread,
                &scheduling.volumes
            )
        );
        if self.tried.len() >= MAX_KINDS_TRIED && !self.tried.contains_key(&kind) {
            return None;
        }
        *self.tried.entry(kind).or_insert_with(|| why_not(self.world, std::slice::from_ref(needs), None))
    }
}

fn why_not(world: &World, pods: &[Needs], node: Option<&NodeName>) -> Option<&'static str> {
    let (_, result) = decide(pods, &world.snapshot, node);
    result.err().map(|why| why.refusal.reason.as_str())
}
