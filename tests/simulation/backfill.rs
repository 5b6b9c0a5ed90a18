//! A large pod or group saves up among pods with limits. Others borrow from it, and misbehave. It starts no later than it was told.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use claimant::model::{Loan, NodeName, Nomination, Phase, Pod, PodKey, RunTime, Timestamp, Uid, after};

use crate::{
    blind::ABSENT,
    constraints::gated,
    contests::ROUTES,
    disruptions::A_YEAR,
    hardware::{GPUS, NODES},
    verdict::is_served_on,
    world::World,
};

const ROUND_SECONDS: u64 = 6;
const ROUNDS: usize = 150;
/// The last holder on each node has a deadline in this range. The others end sooner.
const LAST_DEADLINES: std::ops::Range<u32> = 300..500;

/// What a run has seen of its loans.
#[derive(Default)]
pub struct Loans {
    pub made: BTreeSet<Uid>,
    /// The borrowers that were deleted with a year's grace.
    pub outstaying: BTreeSet<Uid>,
}

fn limited(mut pod: Pod, deadline_seconds: Option<u32>, grace_seconds: u32) -> Pod {
    Arc::make_mut(pod.scheduling.get_or_insert_default()).run_time =
        RunTime { deadline_seconds, grace_seconds, in_replay: None };
    Pod { grace_seconds, ..pod }
}

impl World<'_> {
    fn wall(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + Duration::from_secs(self.now.as_secs())
    }

    fn nominations(&self) -> impl Iterator<Item = &Nomination> {
        self.placeholders().filter_map(|claim| claim.placeholder()?.nomination.as_deref())
    }

    /// Kubelets start the pods that have their devices, and stop those that are past their deadlines.
    fn play_kubelets(&mut self) {
        let now = self.wall();
        for pod in self.server.pods.values().filter(|pod| !pod.is_done()).cloned().collect::<Vec<_>>() {
            let limit = pod.scheduling().run_time.until_stopped();
            match (pod.started_at, &pod.node) {
                (Some(start), _)
                    if !pod.deleting && limit.is_some_and(|limit| after(start, limit) <= now) =>
                {
                    self.server.put_pod(Pod { phase: Phase::Finished, ..pod });
                }
                (None, Some(node)) if is_served_on(&self.server, &pod, node) => {
                    self.server.put_pod(Pod {
                        phase: Phase::Running,
                        started: true,
                        started_at: Some(now),
                        ..pod
                    });
                }
                _ => {}
            }
        }
    }

    /// It is pinned, gated, gated for a scheduler that never binds it, or the second allocator's.
    fn submit_would_be_borrower(&mut self) {
        let node = self.node();
        let pod = match self.rng.u8(..4) {
            0 => self.small_pod(None),
            1 => self.small_pod(Some(&node)),
            kind => {
                let mut pod = gated(Pod { node: None, ..self.small_pod(Some(&node)) });
                if kind == 3 {
                    pod.unbound.get_or_insert_default().scheduler = ABSENT.into();
                }
                pod
            }
        };
        let deadline = self.rng.choice([None, Some(20), Some(60), Some(150), Some(3000)]).unwrap();
        let grace = self.rng.choice([0, 10]).unwrap();
        self.submit(Pod { created: self.wall(), ..limited(pod, deadline, grace) });
    }

    /// A tenant deletes a borrower that runs, with a year's grace.
    fn outstay(&mut self, loans: &[Loan]) -> Option<Uid> {
        let loan = self.rng.choice(loans)?;
        let pod =
            self.server.pods.get(&loan.key()).filter(|pod| pod.started && !pod.is_done() && !pod.deleting)?;
        self.terminate(Pod { grace_seconds: A_YEAR, ..pod.clone() });
        Some(loan.uid.clone())
    }

    fn fill_with_limited_pods(&mut self) -> Result<(), String> {
        self.script();
        for (node, gpu) in NODES.into_iter().flat_map(|node| (0..GPUS.len()).map(move |gpu| (node, gpu))) {
            let deadline = self.rng.u32(if gpu == 0 { 30..60 } else { LAST_DEADLINES });
            self.submit(limited(self.small_pod(Some(node)), Some(deadline), 5));
        }
        self.calm(0)?;
        self.play_kubelets();
        self.calm(1)
    }

    fn end_a_holder_early(&mut self, node: &NodeName) {
        let holders: Vec<_> = self.small_pods_on(node).filter(|pod| pod.started).cloned().collect();
        self.rng
            .choice(holders)
            .into_iter()
            .for_each(|pod| _ = self.server.put_pod(Pod { phase: Phase::Finished, ..pod }));
    }

    /// The earliest of the latest starts that the saver has been told is the one that counts.
    pub fn start_as_told(mut self) -> Result<Loans, String> {
        let route = ROUTES[self.seed as usize % 3];
        self.fill_with_limited_pods()?;
        let large: Vec<PodKey> = self.submit_large(route, 0);
        let mut seen = Loans::default();
        let mut told = Timestamp::MAX;
        for _ in 0..ROUNDS {
            let own = self.nominations().find(|it| it.node_of(&self.server.pods[&large[0]]).is_some());
            told = own.and_then(Nomination::latest_start).map_or(told, |latest| latest.min(told));
            let loans = own.map(|own| own.loans.clone()).unwrap_or_default();
            seen.made.extend(loans.iter().map(|loan| loan.uid.clone()));
            let node = self.node();
            match self.rng.u8(..60) {
                _ if told == Timestamp::MAX => {}
                0..16 => self.submit_would_be_borrower(),
                40.. => seen.outstaying.extend(self.outstay(&loans)),
                16 => self.crash(),
                17 => self.change_leader(),
                18 if self.rng.bool() => self.end_a_holder_early(&node),
                _ => {}
            }
            self.storm(20)?;
            (0..4).for_each(|_| self.allocate_as_rival());
            self.play_kubelets();
            self.calm(ROUND_SECONDS)?;
            if self.wall() > told {
                let pods: Vec<_> =
                    self.server.pods.values().filter(|pod| pod.started && !pod.is_done()).collect();
                return Err(format!(
                    "{route:?}: it starts later than {told}, as it was told, beside {pods:?}"
                ));
            }
            if self.are_served(&large) {
                return (told != Timestamp::MAX)
                    .then_some(seen)
                    .ok_or(format!("{route:?}: it was told no start"));
            }
        }
        Err(format!("{route:?}: it never starts"))
    }
}
