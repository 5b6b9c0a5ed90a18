//! When each node comes to have room for some pods, by counting alone. No node has room sooner than this says.

use std::{collections::BTreeMap, sync::Arc};

use super::{device_count::DeviceDemand, occupancy::Occupancy};
use crate::{
    claims::Needs,
    model::{ClaimKey, End, NodeName, Pod, Timestamp},
    scheduler::{Checks, Scenario, holders},
};

/// Of a group's unlike members, so many are counted.
const MAX_KINDS: usize = 4;

/// Counts room for one pod, or for the members of a group.
pub struct Forecast<'a> {
    scenario: &'a Scenario,
    kinds: Vec<PodKind<'a>>,
    /// Each pod is of one of the kinds.
    pub(super) counts_all: bool,
}

/// Pods that ask for the same.
struct PodKind<'a> {
    needs: &'a Needs,
    count: u64,
    occupancy: Occupancy<'a>,
    demand: DeviceDemand<'a>,
}

/// The room that one node has for one kind of pod, as its pods end.
pub(super) struct Timeline<'a> {
    /// The pods in the way that have an end, the soonest first.
    pub leavers: Vec<(End, &'a Arc<Pod>)>,
    /// From the first at which a pod fits.
    pub openings: Vec<Opening>,
}

/// From this time on, so many pods fit.
#[derive(Clone, Copy)]
pub(super) struct Opening {
    pub at: Timestamp,
    pub pods: u64,
    /// How many of the leavers have gone by then.
    pub gone: usize,
}

fn is_alike(own: &Needs, other: &Needs) -> bool {
    own.pod.requirements() == other.pod.requirements()
        && own.entries.iter().map(|need| need.spec()).eq(other.entries.iter().map(|need| need.spec()))
}

impl<'a> Forecast<'a> {
    /// What the claims in `open` have counts as free. None of the pods may count as load in the scenario.
    pub fn new(pods: &'a [Needs], scenario: &'a Scenario, checks: Checks, open: &'a [ClaimKey]) -> Self {
        // A launcher fits nearly anywhere, and says nothing of when its group does.
        let has_devices = pods.iter().any(|needs| needs.pod.may_need_devices());
        let mut forecast = Self { scenario, kinds: Vec::new(), counts_all: true };
        for needs in pods {
            if let Some(kind) = forecast.kinds.iter_mut().find(|kind| is_alike(kind.needs, needs)) {
                kind.count += 1;
            } else if forecast.kinds.len() < MAX_KINDS && needs.pod.may_need_devices() == has_devices {
                forecast.kinds.push(PodKind {
                    needs,
                    count: 1,
                    occupancy: Occupancy::new(scenario, needs, checks),
                    demand: DeviceDemand::new(std::slice::from_ref(needs), scenario).with_free(open),
                });
            } else {
                forecast.counts_all = false;
            }
        }
        forecast
    }

    /// How many pods there are of each kind.
    pub(super) fn counts(&self) -> Vec<u64> {
        self.kinds.iter().map(|kind| kind.count).collect()
    }

    /// When the first of the pods could be on the node.
    pub fn first_room_on(&mut self, node: &NodeName) -> Option<Timestamp> {
        (0..self.kinds.len()).filter_map(|kind| Some(self.timeline(kind, node)?.openings.first()?.at)).min()
    }

    /// When each of the pods could be on its node.
    pub fn room_on<'p>(
        &mut self,
        pods: impl Iterator<Item = (&'p Needs, &'p NodeName)>,
    ) -> Option<Timestamp> {
        let mut wanted = BTreeMap::<_, u64>::new();
        for (needs, node) in pods {
            let kind = self.kinds.iter().position(|kind| is_alike(kind.needs, needs));
            kind.into_iter().for_each(|kind| *wanted.entry((kind, node)).or_default() += 1);
        }
        wanted.into_iter().try_fold(self.scenario.now, |last, ((kind, node), count)| {
            let openings = self.timeline(kind, node)?.openings;
            Some(openings.iter().find(|opening| opening.pods >= count)?.at.max(last))
        })
    }

    /// None if the node would refuse such a pod even when empty.
    pub(super) fn timeline(&mut self, kind: usize, name: &NodeName) -> Option<Timeline<'a>> {
        let scenario = self.scenario;
        let ledger = scenario.ledger();
        let PodKind { needs, occupancy, demand, .. } = &mut self.kinds[kind];
        let node = occupancy.node(name)?;
        let tally = demand.tally(node.view());
        let end_of = |pod: &Pod| ledger.end_of(pod, scenario.now);
        let last_end = |pods: &[&Arc<Pod>]| {
            pods.iter().try_fold(scenario.now, |last, pod| Some(end_of(pod)?.expected.max(last)))
        };
        let no_conflict_from = last_end(&node.conflicts)?;
        let mut in_the_way: Vec<_> = node.pods().chain(node.conflicts.iter().copied()).collect();
        let mut releases = Vec::new();
        for (claim, devices) in &tally.held {
            let pods = ledger.claim(claim).and_then(|claim| holders(claim, ledger, scenario.knows_every_pod));
            if let Some((at, pods)) = pods.and_then(|pods| Some((last_end(&pods)?, pods))) {
                releases.push((at, devices));
                in_the_way.extend(pods);
            }
        }
        in_the_way.sort_unstable_by_key(|pod| &pod.key);
        in_the_way.dedup_by_key(|pod| &pod.key);
        let mut leavers: Vec<_> =
            in_the_way.into_iter().filter_map(|pod| Some((end_of(pod)?, pod))).collect();
        leavers.sort_by_key(|(end, _)| end.expected);

        let mut times: Vec<_> =
            [scenario.now].into_iter().chain(leavers.iter().map(|it| it.0.expected)).collect();
        times.dedup();
        let opening = |at: Timestamp| {
            let gone = leavers.partition_point(|(end, _)| end.expected <= at);
            let freed = releases.iter().filter(|(from, _)| *from <= at).map(|(_, devices)| *devices);
            let by_resources = node.room_by_resources(&needs.pod, leavers[..gone].iter().map(|it| &**it.1));
            Opening { at, pods: tally.room_with(freed).min(by_resources), gone }
        };
        let openings = times.into_iter().filter(|at| *at >= no_conflict_from).map(opening);
        Some(Timeline { openings: openings.filter(|opening| opening.pods > 0).collect(), leavers })
    }
}
