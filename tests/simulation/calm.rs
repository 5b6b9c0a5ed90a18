//! Experiments on a cluster that has settled. Without faults, each has only one right outcome.

use claimant::{
    model::{Phase, Pod, Source},
    reconcile::{BindRequest, Goal},
};

use crate::{
    verdict::{fits, is_served},
    world::{World, is_foreign},
};

fn has_only_its_own_claims(pod: &Pod) -> bool {
    pod.entries.iter().all(|entry| matches!(entry.source, Source::Template(_)))
}

impl World<'_> {
    fn pinned(&self, served: bool) -> Vec<Pod> {
        let is_pinned = |pod: &&Pod| pod.node.is_some() && !pod.is_done() && !is_foreign(pod);
        self.server
            .pods
            .values()
            .filter(is_pinned)
            .filter(|pod| is_served(&self.server, pod) == served)
            .cloned()
            .collect()
    }

    /// Frees one claim's devices. No pod may get them that a pod of higher priority could have used.
    pub fn check_priorities(&mut self) -> Result<(), String> {
        let holders = self
            .pinned(true)
            .into_iter()
            .filter(|pod| pod.entries.len() == 1 && has_only_its_own_claims(pod));
        let Some(holder) = self.rng.choice(holders.collect::<Vec<_>>()) else { return Ok(()) };
        let waited = self.pinned(false);
        self.server.put_pod(Pod { phase: Phase::Finished, ..holder });
        self.drain()?;
        for urgent in self.pinned(false) {
            let has_passed = |pod: &&Pod| pod.priority < urgent.priority && is_served(&self.server, pod);
            let passed: Vec<_> = waited.iter().filter(has_passed).collect();
            let node = urgent.node.as_deref().unwrap();
            if fits(&self.server, &urgent, node, |claim| passed.iter().any(|pod| claim.is_owned_by(pod))) {
                return Err(format!("{} has a higher priority than {passed:?}, and fitted", urgent.key));
            }
        }
        Ok(())
    }

    /// A bind call for one pod succeeds exactly if the pod fits, and a failure leaves it unbound.
    pub fn check_a_bind_call(&mut self) -> Result<(), String> {
        let Some(pod) = self.unbound(false).into_iter().find(has_only_its_own_claims) else { return Ok(()) };
        let node = self.node();
        let expected = fits(&self.server, &pod, &node, |_| false);
        let id = self.bind(vec![BindRequest {
            pod: pod.key.clone(),
            uid: pod.uid,
            node,
            zone: None,
            goal: Goal::Bind,
        }]);
        self.drain()?;
        let results = self.check_bind_results()?.into_iter().find(|(ended, _)| Some(*ended) == id);
        let succeeded = results.as_ref().map(|(_, results)| results[0].is_ok());
        if succeeded != Some(expected) || self.server.pods[&pod.key].node.is_some() != expected {
            return Err(format!("binding {} gave {results:?}, though fitting is {expected}", pod.key));
        }
        Ok(())
    }
}
