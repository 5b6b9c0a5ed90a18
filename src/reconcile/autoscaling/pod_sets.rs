//! Describes pods to an autoscaler, in at most [`MAX_POD_SETS`] pod sets.
//!
//! All pods of a set name the same claims, so a pod with claims of its own needs a set of its own. Where there are too many
//! for that, or a quota leaves no room for the claims, one pod without claims stands for all the pods of one node.

use super::{
    domains::Domains,
    room::{Room, are_alike, sorted_by_likeness},
};
use crate::{
    claims::{Need, Needs, Supply},
    model::{
        Confinement, HOSTNAME_LABEL, MAX_POD_SETS, Name, Node, Operator, RequestedClaim, RequestedPods,
        Requirement, Source, VolumeClaimSource,
    },
    scheduler::Scenario,
};

const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

/// The pod sets of one request.
pub(super) struct PodSets {
    pub sets: Vec<RequestedPods>,
    /// Some pods are left out, until the first new nodes show how many of them one takes.
    pub is_partial: bool,
}

/// Pods that ask the same of a node, and may go to the same ones.
struct Alike<'a> {
    /// Not empty.
    pods: Vec<&'a Needs>,
    confinement: Confinement,
}

impl PodSets {
    /// For these pods in these domains.
    pub fn of(pods: &[Needs], domains: &Domains, scenario: &Scenario) -> Self {
        let confinement = |needs: &Needs| domains.confinements.get(&needs.pod.key);
        let kinds = sorted_by_likeness(pods, |a, b| are_alike(a, b) && confinement(a) == confinement(b));
        let kinds: Vec<_> = kinds
            .into_iter()
            .map(|pods| Alike { confinement: confinement(pods[0]).cloned().unwrap_or_default(), pods })
            .collect();
        // A claim that is made for the request would take the quota that its pod needs.
        let has_claims = |needs: &Needs| {
            needs.uncreated().next().is_none()
                || !scenario.ledger().limits_claims_in(&needs.pod.key.namespace)
        };
        let can_name_claims = pods.iter().all(has_claims);
        let mut sets: Vec<_> = kinds.iter().flat_map(Alike::exactly).collect();
        let mut is_partial = false;
        if sets.len() > MAX_POD_SETS || !can_name_claims {
            let by_nodes =
                kinds.iter().take(MAX_POD_SETS).map(|kind| kind.by_nodes(can_name_claims, scenario));
            match by_nodes.collect::<Option<Vec<_>>>() {
                Some(by_nodes) => sets = by_nodes.concat(),
                None => is_partial = true,
            }
        }
        sets.truncate(MAX_POD_SETS);
        Self { sets, is_partial }
    }
}

impl Alike<'_> {
    fn has_own_claims(&self) -> bool {
        self.pods[0].entries.iter().any(|need| is_own(need, self.pods[0]))
    }

    fn exactly(&self) -> Vec<RequestedPods> {
        let size = if self.has_own_claims() { 1 } else { self.pods.len() };
        self.pods.chunks(size).map(|pods| self.set_of(pods, |_| true)).collect()
    }

    /// A pod for each node that they need. None if no node shows how many that is, and a request with claims could find out.
    fn by_nodes(&self, can_name_claims: bool, scenario: &Scenario) -> Option<Vec<RequestedPods>> {
        if !self.has_own_claims() {
            return Some(self.exactly());
        }
        let room = Room::new(self.pods.iter().copied(), scenario);
        let is_eligible = |node: &Node| node.labels.satisfy(&self.confinement.nodes);
        let sample = room.on_empty_node(is_eligible).or_else(|| room.on_empty_node(|_| true));
        let per_node = sample.map(|(_, count)| count).or((!can_name_claims).then_some(1))?;
        let mut set = RequestedPods {
            count: self.pods.len().div_ceil(per_node),
            takes_whole_node: true,
            ..self.set_of(&self.pods, |need| need.claim().is_some() && !is_own(need, self.pods[0]))
        };
        // Without claims, the pods would seem to fit nodes whose devices are in use, or that have none.
        let free = room.by_node();
        let is_too_full = |node: &Node| free.get(&node.name).is_none_or(|count| *count < per_node);
        let too_full = scenario.ledger().nodes().filter(|node| is_eligible(node) && is_too_full(node));
        let values: Vec<_> = too_full.filter_map(|node| node.labels.get(HOSTNAME_LABEL)).cloned().collect();
        if !values.is_empty() {
            set.confinement.nodes.push(Requirement {
                key: HOSTNAME_LABEL.into(),
                operator: Operator::NotIn,
                values,
            });
        }
        if !can_name_claims {
            let instance_type = sample.and_then(|(node, _)| node.labels.get(INSTANCE_TYPE_LABEL));
            set.confinement
                .nodes
                .extend(instance_type.map(|value| Requirement::equals(INSTANCE_TYPE_LABEL, value)));
            return Some(vec![set]);
        }
        // One node group is grown for all that find no room. The last pod is among them, and its claims rule out the wrong ones.
        let last = RequestedPods { count: 1, claims: claims_of(self.pods[0], |_| true), ..set.clone() };
        set.count -= 1;
        Some([set, last].into_iter().filter(|set| set.count > 0).collect())
    }

    fn set_of(&self, pods: &[&Needs], is_named: impl Fn(&Need) -> bool) -> RequestedPods {
        let first = pods[0];
        let is_common = |source: &&VolumeClaimSource| {
            pods.iter().all(|it| it.pod.scheduling().volumes.claims.contains(source))
        };
        let name = |source: &VolumeClaimSource| match source {
            VolumeClaimSource::Named(name) => Some(name.clone()),
            VolumeClaimSource::Ephemeral(_) | VolumeClaimSource::StatefulSet(_) => None,
        };
        RequestedPods {
            like: first.pod.clone(),
            count: pods.len(),
            claims: claims_of(first, is_named),
            volumes: first
                .pod
                .scheduling()
                .volumes
                .claims
                .iter()
                .filter(is_common)
                .filter_map(name)
                .collect(),
            confinement: self.confinement.clone(),
            takes_whole_node: false,
        }
    }
}

/// Whether each pod of the kind gets another claim for this entry.
fn is_own(need: &Need, needs: &Needs) -> bool {
    let entry = needs.pod.entries.iter().find(|entry| need.entry.as_ref() == Some(&entry.name));
    !need.for_group && entry.is_some_and(|entry| matches!(entry.source, Source::Template(_)))
}

fn claims_of(needs: &Needs, is_named: impl Fn(&Need) -> bool) -> Vec<(Name, RequestedClaim)> {
    let claim = |need: &Need| {
        let claim = match &need.supply {
            Supply::Template(template) => RequestedClaim::From(template.clone()),
            _ => RequestedClaim::Existing(need.key.name.clone()),
        };
        Some((need.entry.clone()?, claim))
    };
    needs.entries.iter().filter(|need| is_named(need)).filter_map(claim).collect()
}
