//! A second allocator, which serves pods of its own.

use std::sync::Arc;

use claimant::model::{
    AllocatedDevices, Allocation, Claim, Consumer, DeviceId, DeviceResult, NodeName, NodeSelector, Owner,
    Purpose, Write, generated_claim_name,
};

use crate::{
    hardware::{self, GPUS},
    world::World,
};

impl World<'_> {
    /// One step of a scheduler that sees every stored allocation, but none that is on its way.
    pub fn allocate_as_rival(&mut self) {
        let Some(pod) = self.unbound(true).pop().map(Arc::new) else { return };
        let key = pod.claim_key(&generated_claim_name(&pod.key.name, "a", &pod.uid));
        let claim = self.server.claims.get(&key).cloned().unwrap_or_else(|| {
            let owner = Some(Owner { name: pod.key.name.clone(), uid: pod.uid.clone() });
            let claim = Claim::new(key.clone(), hardware::spec("gpu"));
            let uid = self.server.new_uid();
            self.server.put_claim(Claim { uid, owner, purpose: Purpose::Entry("a".into()), ..claim });
            self.server.claims[&key].clone()
        });
        let node = self.node();
        let stored = self.server.claims.values().flat_map(|claim| &claim.allocation);
        let taken: Vec<_> =
            stored.flat_map(|allocation| allocation.results()).map(DeviceResult::device_id).collect();
        let pool = hardware::pool(&node);
        let free = GPUS
            .into_iter()
            .find(|gpu| !taken.contains(&DeviceId { pool: pool.clone(), name: (*gpu).into() }));
        let write = match (claim.allocation.clone(), free) {
            (Some(allocation), _) => {
                Write::Bind { pod, node: NodeName(allocation.results()[0].pool.clone()) }
            }
            (None, _) if !claim.has_finalizer() => Write::AddFinalizer(claim.into()),
            (None, Some(gpu)) => {
                let result = DeviceResult {
                    driver: pool.driver,
                    pool: pool.name,
                    device: gpu.into(),
                    ..Default::default()
                };
                let devices = AllocatedDevices { results: vec![result], ..Default::default() };
                let allocation = Allocation {
                    devices,
                    node_selector: Some(NodeSelector::only(&node)),
                    ..Default::default()
                };
                Write::Allocate {
                    claim: claim.into(),
                    allocation: allocation.into(),
                    consumer: Consumer::pod(&pod),
                }
            }
            (None, None) => return,
        };
        self.send([write.into()].into(), None);
    }
}
