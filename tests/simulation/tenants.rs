//! Tenants that get in each other's way: by patching their own pods, or by sheer numbers.

use std::{sync::Arc, time::Duration};

use claimant::model::{NodeName, Phase, PlacedOn, Pod, PodKey, Timestamp, Unbound};

use crate::{
    blind::ABSENT,
    constraints::gated,
    contests::pod,
    hardware::{GPUS, Hardware, NODES},
    replica::PLACEMENT_TIMEOUT,
    verdict::is_served,
    world::{World, is_foreign},
};

impl World<'_> {
    /// Forges, changes or removes the `claimant/placed` of a pod that has no node.
    pub fn tamper(&mut self) {
        let is_open =
            |pod: &&Pod| pod.node.is_none() && !is_foreign(pod) && pod.unbound().deferred_to.is_none();
        let pods: Vec<_> = self.server.pods.values().filter(is_open).cloned().collect();
        self.rng.choice(pods).into_iter().for_each(|pod| self.tamper_with(pod));
    }

    fn tamper_with(&mut self, mut pod: Pod) {
        let until = Timestamp::UNIX_EPOCH + (self.now + Duration::from_secs(self.rng.u64(5..40)));
        let node = self.node();
        pod.unbound.get_or_insert_default().placed =
            (self.rng.u8(..4) > 0).then_some(PlacedOn { node, until });
        self.safety.placements.tampered.insert(pod.uid.clone());
        self.server.put_pod(pod);
    }

    /// One pod is placed and never bound, and another was never placed. Their tenant patches both every second.
    pub fn patch_own_placement(mut self) -> Result<(), String> {
        self.script();
        let placed = self.submit(gated(pod("placed", "gpu")));
        let unbound = Unbound { scheduler: ABSENT.into(), ..Unbound::default() };
        let forged = self.submit(Pod { unbound: Some(unbound.into()), ..pod("forged", "gpu") });
        self.calm(0)?;
        let node_of =
            |world: &Self, pod| world.replicas[0].state.ledger.binding(pod).map(|it| it.node.clone());
        let node = node_of(&self, &placed).ok_or("the pod was not placed")?;
        for second in 1..2 * PLACEMENT_TIMEOUT.as_secs() {
            [&placed, &forged].into_iter().for_each(|key| self.tamper_with(self.server.pods[key].clone()));
            self.calm(1)?;
            let has_devices = is_served(&self.server, &self.server.pods[&placed]);
            if has_devices != (second <= PLACEMENT_TIMEOUT.as_secs()) {
                return Err(format!("after {second} s, having devices is {has_devices}"));
            }
            if node_of(&self, &forged).is_some()
                || node_of(&self, &placed) != has_devices.then(|| node.clone())
            {
                return Err(format!("after {second} s, a pod counts on a node that it was not placed on"));
            }
        }
        self.settle_down()
    }

    /// Many unlike pods that need two GPUs are ahead of an older pod and a newcomer, which need one. The older gets it.
    pub fn keep_order_in_a_crowd(mut self) -> Result<(), String> {
        self.script();
        let on = |node: &str, name: String| Pod { node: Some(NodeName::from(node)), ..pod(&name, "gpu") };
        let holders = NODES.into_iter().flat_map(|node| GPUS.map(|gpu| on(node, format!("{node}-{gpu}"))));
        let holders: Vec<PodKey> = holders.map(|pod| self.submit(pod)).collect();
        self.calm(0)?;
        let unlike = |name: String, want| {
            let mut pod = gated(pod(&name, want));
            Arc::make_mut(pod.scheduling.get_or_insert_default()).labels =
                [("name".into(), name.into())].into_iter().collect();
            pod
        };
        (0..60).for_each(|i| _ = self.submit(unlike(format!("crowd-{i}"), "two-gpus")));
        let older = self.submit(Pod { priority: -(self.seed as i32 % 2), ..unlike("older".into(), "gpu") });
        self.calm(0)?;
        self.calm(1)?;
        // This starts a round that serves nobody, so that the next is paced.
        self.server.set_hardware(&NODES[1].into(), Hardware::Whole);
        self.calm(0)?;
        let holder = self.server.pods[&holders[0]].clone();
        self.server.put_pod(Pod { phase: Phase::Finished, ..holder });
        self.calm(0)?;
        let newcomer = self
            .submit(Pod { priority: -(self.seed as i32 / 2 % 2) - 1, ..unlike("newcomer".into(), "gpu") });
        self.calm(0)?;
        match [&older, &newcomer].map(|key| is_served(&self.server, &self.server.pods[key])) {
            [true, false] => Ok(()),
            served => Err(format!("the older pod and the newcomer are served: {served:?}")),
        }
    }
}
