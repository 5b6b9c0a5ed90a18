//! Whom devices belong to on the map: a group, a workload, or else a single pod or claim.

use std::collections::HashMap;

use serde::Serialize;

use super::MapNode;
use crate::{
    ledger::Ledger,
    model::{ClaimKey, GroupName, Name, Placeholder, Pod},
    report::census::DeviceCount,
};

/// A position in the list of jobs.
pub type JobId = usize;

/// One job, with what it has on the map.
#[derive(Default, Serialize)]
pub struct MapJob {
    pub namespace: Name,
    pub name: Name,
    pub allocated: DeviceCount,
    pub saved: DeviceCount,
    pub nodes: usize,
    /// How many of the narrowest domains those are in.
    pub domains: usize,
}

/// Numbers the jobs as they are met.
pub(super) struct Jobs<'a> {
    ledger: &'a Ledger,
    list: Vec<MapJob>,
    ids: HashMap<(Name, Name), JobId>,
}

impl<'a> Jobs<'a> {
    pub fn new(ledger: &'a Ledger) -> Self {
        Self { ledger, list: Vec::new(), ids: HashMap::new() }
    }

    fn named(&mut self, namespace: &Name, name: &Name) -> JobId {
        *self.ids.entry((namespace.clone(), name.clone())).or_insert_with(|| {
            self.list.push(MapJob { namespace: namespace.clone(), name: name.clone(), ..MapJob::default() });
            self.list.len() - 1
        })
    }

    pub fn of_pod(&mut self, pod: &Pod) -> JobId {
        let workload =
            || pod.workloads().next().map(|key| key.name).or_else(|| Some(pod.maker()?.name.clone()));
        let name = pod.membership().and_then(|it| own_name(&it.name)).or_else(workload);
        self.named(&pod.key.namespace, name.as_ref().unwrap_or(&pod.key.name))
    }

    /// That of the claim's first pod, or of those that a placeholder saves for.
    pub fn of_claim(&mut self, key: &ClaimKey) -> JobId {
        let ledger = self.ledger;
        let claim = ledger.claim(key);
        if let Some(placeholder) = claim.and_then(|claim| ledger.own_placeholder(claim)) {
            return self.of_placeholder(placeholder);
        }
        let consumers =
            claim.into_iter().flat_map(|claim| claim.pods()).filter_map(|pod| ledger.any_pod(&pod));
        match consumers.chain(ledger.pods_naming(key)).next() {
            Some(pod) => self.of_pod(pod),
            None => self.named(&key.namespace, &key.name),
        }
    }

    fn of_placeholder(&mut self, Placeholder { uid, pod, .. }: &Placeholder) -> JobId {
        let ledger = self.ledger;
        let nomination = ledger.nomination(&ledger.placeholder_key(uid, None));
        match (nomination.and_then(|(_, nomination)| nomination.reservation.as_ref()), ledger.any_pod(pod)) {
            (Some(reservation), _) => {
                let workload =
                    reservation.places.first().map(|it| it.job_set.as_ref().unwrap_or(&it.maker.name));
                let name = own_name(&reservation.group).or(workload.cloned());
                self.named(&reservation.namespace, name.as_ref().unwrap_or(&pod.name))
            }
            (None, Some(pod)) => self.of_pod(pod),
            (None, None) => self.named(&pod.namespace, &pod.name),
        }
    }

    /// The nodes must be in the order of their domains.
    pub fn with_holdings(mut self, nodes: &[MapNode]) -> Vec<MapJob> {
        let mut last_nodes: Vec<Option<&MapNode>> = vec![None; self.list.len()];
        for node in nodes {
            for part in node.devices.iter().flat_map(|device| &device.parts) {
                let job = &mut self.list[part.job];
                *if part.is_saved { &mut job.saved } else { &mut job.allocated } += part.size;
                let last = last_nodes[part.job].replace(node);
                job.nodes += usize::from(last.is_none_or(|last| last.name != node.name));
                job.domains += usize::from(last.is_none_or(|last| last.domain != node.domain));
            }
        }
        self.list
    }
}

/// None for a group that goes by the name of its workload.
fn own_name(group: &GroupName) -> Option<Name> {
    match group {
        GroupName::Label(name) | GroupName::PodGroup(name) => Some(name.clone()),
        GroupName::Replica { set, index } => Some(format!("{set}-{index}").into()),
        _ => None,
    }
}
