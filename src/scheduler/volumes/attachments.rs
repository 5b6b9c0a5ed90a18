//! How many volumes a node has of each CSI driver, against the limits of its CSINode.

use std::collections::BTreeSet;

use crate::{
    ledger::Storage,
    model::{CsiNodeDriver, CsiVolume, Name, Pod},
    scheduler::{NodeInfo, Refusal, refusals},
};

refusals! {
    TOO_MANY: TooManyVolumes as InsufficientResources =
        "The node has as many volumes of a CSI driver as it can attach.";
}

/// Whether the node can attach the volumes of all these pods. One that a pod there has already counts once.
pub(crate) fn check_attachments(pods: &[&Pod], node: &NodeInfo, storage: &Storage) -> Result<(), Refusal> {
    let count = || pods.iter().map(|pod| pod.scheduling().volumes.len()).sum();
    if node.volumes.spare_attachments.is_none_or(|spare| spare >= count()) {
        return Ok(());
    }
    for driver in node.volumes.csi.iter().flat_map(|node| &node.drivers) {
        let Some(limit) = driver.limit else { continue };
        let wanted = handles(pods.iter().copied(), driver, storage);
        if wanted.is_empty() {
            continue;
        }
        let mut attached = handles(node.pods(), driver, storage);
        let new = wanted.difference(&attached).count();
        let lingering = node.volumes.attached.iter().filter(|volume| volume.driver == driver.name);
        attached.extend(lingering.map(|volume| volume.handle.clone()));
        if new > 0 && attached.len() + new > limit {
            let message = format!(
                "The node has {} of the {limit} volumes that {} can attach, and the pod needs {new} more.",
                attached.len(),
                driver.name
            );
            return Err(Refusal::new(TOO_MANY, message));
        }
    }
    Ok(())
}

fn handles<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    driver: &CsiNodeDriver,
    storage: &'a Storage,
) -> BTreeSet<Name> {
    let counts = |volume: &CsiVolume| volume.driver == driver.name;
    pods.flat_map(|pod| storage.csi_volumes(pod)).filter(counts).map(|volume| volume.handle).collect()
}
