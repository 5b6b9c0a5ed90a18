//! What must hold of groups once all is calm, by a search that owes nothing to claimant's.

use claimant::model::{Claim, Pod};

use super::{
    Cluster, NODES,
    scheduler::free_cpus,
    workloads::{Demand, Stage, Workload},
};
use crate::{
    hardware::{Load, rack_of},
    server::Server,
    verdict::{is_served, load_on},
};

/// What a node has left.
#[derive(Clone, Copy)]
struct Room {
    load: Load,
    cpus: u64,
}

/// Tries every node for every pod.
fn fit(demands: &[Demand], rooms: &[Room], one_per_node: bool) -> bool {
    let Some((demand, rest)) = demands.split_first() else { return true };
    (0..rooms.len()).any(|at| {
        let mut rooms = rooms.to_vec();
        let mut room = rooms.remove(at);
        let Some(cpus) = room.cpus.checked_sub(demand.cpus) else { return false };
        demand.template().into_iter().for_each(|template| room.load.add(Load::of_want(template)));
        rooms.extend((!one_per_node).then_some(Room { cpus, ..room }));
        room.load.fits() && fit(rest, &rooms, one_per_node)
    })
}

/// One workload's pods, as they are stored.
struct Group<'a> {
    workload: &'a Workload,
    server: &'a Server,
    running: Vec<&'a Pod>,
}

impl Group<'_> {
    /// Whether the demands fit in one rack with the running members that stay, once the others have left.
    fn has_room(&self, demands: &[Demand], staying: &[&Pod]) -> bool {
        let Self { workload, server, .. } = self;
        let leaving: Vec<_> = self.running.iter().filter(|pod| !staying.contains(pod)).collect();
        let room_on = |node: &str| {
            let is_here = |pod: &Pod| pod.node.as_deref() == Some(node);
            let freed = leaving.iter().filter(|pod| is_here(pod)).map(|pod| workload.demand_of(pod).cpus);
            let load =
                load_on(server, node, |claim: &Claim| leaving.iter().any(|pod| claim.is_owned_by(pod)))?;
            let room = Room { load, cpus: free_cpus(server, node)? + freed.sum::<u64>() };
            (!workload.spec.has_spread || !staying.iter().any(|pod| is_here(pod))).then_some(room)
        };
        let is_open = |rack: &&str| staying.iter().all(|pod| pod.node.as_deref().map(rack_of) == Some(rack));
        NODES.into_iter().map(rack_of).filter(is_open).any(|rack| {
            let rooms = NODES.into_iter().filter(|node| rack_of(node) == rack).filter_map(room_on);
            fit(demands, &Vec::from_iter(rooms), workload.spec.has_spread)
        })
    }

    fn may_be_taken_down(&self) -> bool {
        let charged =
            self.running.iter().filter(|pod| self.workload.spec.is_protected && pod.started).count();
        self.workload.spec.kind.is_some() && charged <= self.server.allowance as usize
    }

    fn problem(&self, has_run_whole: bool) -> Option<&'static str> {
        let Self { workload, server, running } = self;
        let lacking = workload.lacking(server);
        let unbound: Vec<_> = workload.live(server).filter(|pod| pod.node.is_none()).collect();
        if unbound.iter().any(|pod| !pod.entries.is_empty() && is_served(server, pod)) {
            return Some("has an unbound member that keeps its devices");
        }
        if unbound.iter().any(|pod| !pod.unbound().is_gated()) {
            return self
                .may_be_taken_down()
                .then_some("has a member that is never bound, and could be taken down");
        }
        if unbound.iter().any(|pod| !pod.is_reported(false)) {
            return Some("has a member that waits without saying why");
        }
        let mut demands: Vec<_> = unbound.iter().take(lacking).map(|pod| workload.demand_of(pod)).collect();
        if running.is_empty() && workload.current.len() == 1 && workload.succeeded.is_empty() {
            // A leader stands for its workers too.
            demands = workload.spec.slots.to_vec();
        }
        if lacking == 0 || demands.len() < lacking {
            return None;
        }
        if self.has_room(&demands, running) {
            return Some("could be whole where it is");
        }
        if running.is_empty() || !self.may_be_taken_down() {
            return None;
        }
        if !has_run_whole {
            return Some("runs in part, has never been whole, and could be taken down");
        }
        demands.extend(running.iter().map(|pod| workload.demand_of(pod)));
        let restarts = workload.spec.on_member_loss.map_or(workload.has_jobs(), |policy| policy == "restart");
        (restarts && self.has_room(&demands, &[])).then_some("runs in part, and could be whole elsewhere")
    }
}

impl Cluster<'_> {
    pub fn check_settled(&self) -> Result<(), String> {
        let server = &self.world.server;
        for workload in self.workloads.iter().filter(|workload| workload.stage == Stage::Active) {
            let group = Group { workload, server, running: workload.running(server).collect() };
            if let Some(problem) = group.problem(!self.has_missed_its_start(workload)) {
                let pods = workload.live(server).map(|pod| (&pod.key.name, &pod.node, &pod.condition));
                return Err(format!("{} {problem}: {:?}", workload.spec.name, Vec::from_iter(pods)));
            }
        }
        self.world
            .placeholders()
            .next()
            .map_or(Ok(()), |claim| Err(format!("a reservation is left: {claim:?}")))
    }

    /// Whether some of the pods that it was made with have been bound, and the others have always waited. A group that has
    /// lost a member is not among those, however early that was.
    fn has_missed_its_start(&self, workload: &Workload) -> bool {
        let live = Vec::from_iter(workload.live(&self.world.server));
        let are_made_together = live.iter().all(|pod| pod.created == live[0].created);
        let is_first_replica = workload.workers_since.is_some();
        live.len() == workload.size() && (are_made_together || is_first_replica)
    }
}
