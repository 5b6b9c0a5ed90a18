//! Keeps a pod to the zones and regions that the labels of its bound PersistentVolumes name.

use std::collections::BTreeSet;

use super::Filter;
use crate::{
    ledger::Ledger,
    model::{Name, Pod, ZONE_LABELS},
    scheduler::{
        NodeInfo, Refusal, refusals,
        volumes::{ClaimState, claims_of},
    },
};

refusals! {
    CONFLICT: VolumeZoneConflict as UnsuitableNode, by_choice =
        "A PersistentVolume of the pod is labelled with another zone or region than the node.";
}

/// Each label of a volume with its successor, and the label's value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct VolumeZone(BTreeSet<((&'static str, &'static str), Name)>);

/// One label can name several zones.
fn zones(value: &str) -> impl Iterator<Item = &str> {
    value.split("__")
}

impl Filter for VolumeZone {
    const IS_CURABLE: bool = false;

    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self> {
        let mut labels = BTreeSet::new();
        // kube-scheduler passes over ephemeral volumes, and over a label with an empty part.
        for claim in claims_of(pod, ledger.storage()).filter(|claim| !claim.is_ephemeral) {
            let ClaimState::Bound(volume) = claim.state else { continue };
            let stated =
                ZONE_LABELS.into_iter().filter_map(|keys| Some((keys, volume.labels.get(keys.0)?.clone())));
            labels.extend(stated.filter(|(_, value)| zones(value).all(|zone| !zone.is_empty())));
        }
        (!labels.is_empty()).then_some(Self(labels))
    }

    fn check(&self, _: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        let labels = &node.node.labels;
        let is_met = |((key, successor), value): &((&str, &str), Name)| {
            labels.get(key).or(labels.get(successor)).is_some_and(|own| zones(value).any(|zone| zone == own))
        };
        // The nodes of a cluster with one zone may have no such label at all.
        let has_none = !ZONE_LABELS.iter().any(|(key, _)| labels.contains_key(key));
        CONFLICT.unless(has_none || self.0.iter().all(is_met))
    }
}
