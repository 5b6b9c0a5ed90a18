//! What users, drivers and the garbage collector do to the cluster.

use claimant::model::{Claim, Entry, NodeName, Phase, Pod, PodKey, Source};

use crate::{
    hardware::{Hardware, WANTS},
    world::{SHARED_CLAIMS, World, is_foreign},
};

impl World<'_> {
    /// Creates, finishes or deletes a pod. Few names are in use, so pods are often replaced.
    pub fn use_cluster(&mut self) {
        let foreign = self.setup.rival && self.rng.u8(..3) == 0;
        let key =
            PodKey::new("ns", format!("{}-{}", if foreign { "foreign" } else { "pod" }, self.rng.u8(..9)));
        match self.server.pods.get(&key).cloned() {
            Some(pod) if !pod.is_done() && self.rng.bool() => {
                _ = self.server.put_pod(Pod { phase: Phase::Finished, ..pod })
            }
            Some(_) => self.server.delete_pod(&key),
            None => {
                let mut pod =
                    Pod { key, uid: self.server.new_uid(), priority: self.rng.i32(0..3), ..Pod::default() };
                let mut sources = if foreign { vec![Source::Template("gpu".into())] } else { self.sources() };
                self.rng.shuffle(&mut sources);
                pod.entries = sources
                    .into_iter()
                    .zip(["a", "b"])
                    .map(|(source, name)| Entry { name: name.into(), source })
                    .collect();
                let unpinned_in_four = if self.setup.placing { 2 } else { 1 };
                pod.node = (!foreign && self.rng.u8(..4) >= unpinned_in_four).then(|| self.node());
                self.create_pod(pod);
            }
        }
        if self.rng.u8(..4) == 0 {
            self.collect_garbage();
        }
    }

    fn sources(&mut self) -> Vec<Source> {
        let shared = SHARED_CLAIMS.map(|name| Source::Claim(name.into()));
        let [a, b] = [(); 2].map(|()| Source::Template(self.rng.choice(WANTS).unwrap().into()));
        match self.rng.u8(..8) {
            0 => shared.into(),
            1 => vec![self.rng.choice(shared).unwrap(), a],
            2..5 => vec![a, b],
            _ => vec![a],
        }
    }

    pub fn node(&mut self) -> NodeName {
        self.rng.choice(self.server.hardware.keys()).unwrap().clone()
    }

    pub fn collect_garbage(&mut self) {
        let is_orphan = |claim: &&Claim| {
            claim.owner.is_some()
                && !claim.deleting
                && !self.server.pods.values().any(|pod| claim.is_owned_by(pod))
        };
        for claim in self.server.claims.values().filter(is_orphan).cloned().collect::<Vec<_>>() {
            self.server.put_claim(Claim { deleting: true, ..claim });
        }
    }

    /// A kubelet reports that it has started a pod.
    pub fn start_pod(&mut self) {
        let is_prepared =
            |pod: &&Pod| pod.phase == Phase::Pending && self.safety.served_on(&pod.uid).is_some();
        if let Some(pod) =
            self.rng.choice(self.server.pods.values().filter(is_prepared).collect::<Vec<_>>()).cloned()
        {
            self.server.put_pod(Pod { phase: Phase::Running, started: true, ..pod });
        }
    }

    /// Somebody labels a claim, so that a write to it conflicts.
    pub fn touch_claim(&mut self) {
        if let Some(claim) = self.rng.choice(self.server.claims.values()).cloned() {
            self.server.put_claim(claim);
        }
    }

    /// The pods that the second allocator, or else a bind call, may be asked to bind.
    pub fn unbound(&mut self, foreign: bool) -> Vec<Pod> {
        let mut pods: Vec<_> = self
            .server
            .pods
            .values()
            .filter(|pod| pod.node.is_none() && !pod.is_done() && is_foreign(pod) == foreign)
            .filter(|pod| pod.unbound().scheduler.is_empty() && !pod.unbound().is_gated())
            .cloned()
            .collect();
        self.rng.shuffle(&mut pods);
        pods
    }

    /// A driver withdraws a node's slice, publishes it again, or taints a device in it.
    pub fn change_hardware(&mut self) {
        let node = self.node();
        let hardware = match self.rng.u8(..6) {
            0 => Hardware::Withdrawn,
            1 | 2 => Hardware::OneGpuTainted,
            _ => Hardware::Whole,
        };
        self.server.set_hardware(&node, hardware);
    }
}
