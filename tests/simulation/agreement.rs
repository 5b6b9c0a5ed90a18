//! The controller does what `simulate` says that it will.

use std::{collections::BTreeSet, sync::Arc};

use claimant::{
    ledger::Ledger,
    model::{Name, NodeName, Pod, PodKey},
    reconcile::DryRun,
    scheduler::Snapshot,
};

use crate::{verdict::is_served, world::World};

/// What becomes of one pod or group.
#[derive(Debug, Default, PartialEq)]
pub struct Fate {
    /// One for each pod. Empty if the pods wait.
    pub nodes: Vec<NodeName>,
    /// Each with its node. Members that share a node may deal its devices out among themselves in any way.
    pub devices: BTreeSet<(Name, Name)>,
    pub victims: BTreeSet<PodKey>,
}

impl World<'_> {
    /// Submits pods and groups one after the other, and gives the fate of each if both agree on it.
    pub fn agree_with_simulate(mut self) -> Result<Vec<Fate>, String> {
        self.constrain_cluster()?;
        let mut fates = Vec::new();
        for round in 0..5 {
            let priority = self.rng.i32(0..4);
            let pods = self.submit_constrained(round, priority);
            let simulated = self.simulate(&pods);
            let real = self.serve(&pods)?;
            if real != simulated {
                return Err(format!(
                    "for {pods:?}, simulate says {simulated:?}, and the controller does {real:?}"
                ));
            }
            fates.push(real);
        }
        Ok(fates)
    }

    fn simulate(&self, keys: &[PodKey]) -> Fate {
        let mut ledger = Ledger::default();
        self.setup.kinds().flat_map(|kind| self.server.list(kind)).for_each(|object| ledger.apply(object));
        let pods: Vec<Arc<Pod>> = keys.iter().map(|key| ledger.any_pod(key).unwrap().clone()).collect();
        let mut snapshot = Snapshot::new(self.replicas[0].state.settings.scorer());
        snapshot.update(ledger);
        let mut run = DryRun::new(&snapshot, &pods);
        run.preempts = true;
        let Some(turn) = run.take_turn(0) else { return Fate::default() };
        let assignments = turn.result.unwrap_or_default();
        let results =
            assignments.iter().flat_map(|pod| &pod.grants).flat_map(|grant| grant.allocation.results());
        Fate {
            nodes: assignments.iter().map(|pod| pod.node.clone()).collect(),
            devices: results.map(|result| (result.pool.clone(), result.device.clone())).collect(),
            victims: turn.victims.iter().map(|pod| pod.key.clone()).collect(),
        }
    }

    /// Binds the pods that the controller places, and deletes those that it does not.
    fn serve(&mut self, keys: &[PodKey]) -> Result<Fate, String> {
        (0..5).try_for_each(|_| self.calm(1))?;
        let mut fate = Fate { victims: self.disruptions.evicted.drain(..).collect(), ..Fate::default() };
        for key in keys {
            let pod = self.server.pods[key].clone();
            match pod.unbound().placed.clone().filter(|_| is_served(&self.server, &pod)) {
                Some(placed) => {
                    fate.nodes.push(placed.node.clone());
                    fate.devices.extend(
                        self.devices_of(&pod).into_iter().map(|device| (placed.node.0.clone(), device)),
                    );
                    self.server.put_pod(Pod { node: Some(placed.node), unbound: None, ..pod });
                }
                None => self.server.delete_pod(key),
            }
        }
        self.calm(1)?;
        // No node here publishes its zones anew. A restart makes the controller forget what it has placed in them.
        self.crash();
        self.calm(1)?;
        Ok(fate)
    }
}
