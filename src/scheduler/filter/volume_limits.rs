//! Keeps a pod off a node that cannot attach its volumes, by what the node's CSINode says.

use std::{collections::BTreeSet, sync::Arc};

use educe::Educe;

use super::{Filter, Obstruction};
use crate::{
    ledger::{Ledger, Storage, volume_claims_of},
    model::{CsiVolume, Name, Pod},
    scheduler::{NodeInfo, Refusal, refusals, volumes::check_attachments},
};

refusals! {
    DRIVER_MISSING: VolumeDriverMissing as UnsuitableNode =
        "The CSI driver of a volume of the pod is not installed on the node.";
}

/// The volumes of the pod that a CSI driver attaches.
#[derive(Clone, Debug, Educe)]
#[educe(PartialEq, Eq, Hash)]
pub(crate) struct VolumeLimits {
    /// Without their handles unless some node may have one already, so that pods with volumes of their own are alike.
    volumes: Vec<CsiVolume>,
    /// Those of their drivers that keep a pod off nodes where they are not installed.
    required_drivers: BTreeSet<Name>,
    /// It is no part of the key: a node's generation moves whenever what it has attached changes.
    #[educe(PartialEq(ignore), Hash(ignore))]
    storage: Arc<Storage>,
}

impl VolumeLimits {
    fn has_drivers(&self, node: &NodeInfo) -> bool {
        let is_installed =
            |driver: &Name| node.volumes.csi.as_ref().is_some_and(|it| it.driver(driver).is_some());
        self.required_drivers.iter().all(is_installed)
    }
}

impl Filter for VolumeLimits {
    const IS_CURABLE: bool = true;

    /// No kubelet checks this, so a deferred pod is not held to it.
    fn prepare(pod: &Pod, ledger: &Ledger) -> Option<Self> {
        let storage = ledger.storage();
        let mut volumes: Vec<_> = storage.csi_volumes(pod).collect();
        if volumes.is_empty() || pod.unbound().deferred_to.is_some() {
            return None;
        }
        let has_other_users = |claim| ledger.has_other_users(&claim, &pod.key);
        if pod.scheduling().volumes.disks.is_empty() && !volume_claims_of(pod).any(has_other_users) {
            volumes.iter_mut().for_each(|volume| volume.handle = Name::default());
        }
        let is_required = |volume: &&CsiVolume| {
            storage.drivers.get(&volume.driver).is_some_and(|it| it.is_required_on_node)
        };
        let required_drivers =
            volumes.iter().filter(is_required).map(|volume| volume.driver.clone()).collect();
        Some(Self { volumes, required_drivers, storage: storage.clone() })
    }

    fn check(&self, pod: &Pod, node: &NodeInfo) -> Result<(), Refusal> {
        DRIVER_MISSING.unless(self.has_drivers(node))?;
        check_attachments(&[pod], node, &self.storage)
    }

    /// Which pods must go for the node to attach more is left to the test of each set of victims.
    fn add_obstruction(&self, _: &Pod, node: &NodeInfo, _: &mut Obstruction) -> bool {
        self.has_drivers(node)
    }
}
