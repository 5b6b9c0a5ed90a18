//! Whether one node takes several of the group's pods together, and putting them there.

use super::{
    kinds::{KindId, PodKind},
    search::{GangSearch, NodeId, SEARCH_STEPS},
};
use crate::{
    allocator::{Budget, Exhausted, Options},
    claims::{Grant, Needs, SpanningClaims, fit_together},
    scheduler::{Candidate, Evaluator, NodeInfo, Trial, digest},
};

/// What one more device adds to the search for one pod.
const DEVICE_STEPS: u64 = 100;

/// How many pods of each kind go on one node. It lists no kind that has none.
pub(super) type Load = [(KindId, u32)];

/// A pod of the request, by its position, with its kind.
pub(super) type Member = (KindId, usize);

impl<'a> GangSearch<'a> {
    /// Whether the node takes these pods, given that their sums fit. It has its pools to itself here.
    pub fn takes(&self, node: NodeId, load: &Load) -> Result<bool, Exhausted> {
        if matches!(load, [] | [(_, 1)]) {
            return Ok(true);
        }
        if self.has_clash(node, load) || !self.has_volumes_for(node, load)? {
            return Ok(false);
        }
        let weight = |(kind, count): &(KindId, u32)| {
            self.fit(node, *kind).map_or(0, |fit| fit.devices.wrapping_mul(u64::from(*count)))
        };
        let devices = load.iter().map(weight).fold(0, u64::wrapping_add);
        if devices != 0 && !self.remembered(devices, || self.has_devices(node, load))? {
            return Ok(false);
        }
        if !self.depends_on_order(node) {
            return Ok(true);
        }
        self.remembered(digest((node, load)), || {
            let mut trial = Trial::new(self.snapshot);
            let members = self.first_members(load);
            let fits = self.place_in_turn(&mut trial, node, &members, &SpanningClaims::default())?;
            // Another order of the kinds might have worked, or other devices for the earlier pods.
            if let Some((_, stuck)) = members.get(trial.placed.len())
                && (load.len() > 1 || self.lacks_devices(&trial, node, *stuck)?)
            {
                self.is_inexact.set(true);
            }
            Ok(fits)
        })
    }

    fn lacks_devices(&self, trial: &Trial, node: NodeId, pod: usize) -> Result<bool, Exhausted> {
        let Some(info) = trial.node(&self.node(node).name) else { return Ok(false) };
        Ok(self.devices_together(&info, &[&trial.needs(&self.pods[pod])], Budget::QUICK)?.is_none())
    }

    fn remembered(
        &self,
        key: u64,
        find: impl FnOnce() -> Result<bool, Exhausted>,
    ) -> Result<bool, Exhausted> {
        if let Some(known) = self.known_loads.borrow().get(&key) {
            return Ok(*known);
        }
        let found = find()?;
        self.known_loads.borrow_mut().insert(key, found);
        Ok(found)
    }

    /// NUMA zones, the proportional reserve and the CPU that devices take are checked one pod at a time.
    pub fn depends_on_order(&self, node: NodeId) -> bool {
        self.snapshot.depends_on_order(self.nodes[node].info)
    }

    /// Whether a filter keeps two of the pods from being on the node together.
    pub fn has_clash(&self, node: NodeId, load: &Load) -> bool {
        let clash = |kind: KindId, other: KindId| {
            let PodKind { needs, local, cluster_wide, .. } = &self.kinds[kind];
            let other = &self.kinds[other].needs.pod;
            [local, cluster_wide]
                .iter()
                .any(|filters| filters.clash(&needs.pod, other, self.node(node), self.snapshot.ledger()))
        };
        self.may_clash
            && load.iter().any(|(kind, count)| {
                load.iter().any(|(other, _)| (other != kind || *count > 1) && clash(*kind, *other))
            })
    }

    fn first_members(&self, load: &Load) -> Vec<Member> {
        let of_kind = |&(kind, count): &(KindId, u32)| {
            self.kinds[kind].members.iter().take(count as usize).map(move |pod| (kind, *pod))
        };
        load.iter().flat_map(of_kind).collect()
    }

    fn has_devices(&self, node: NodeId, load: &Load) -> Result<bool, Exhausted> {
        let pods: Vec<_> = self.first_members(load).into_iter().map(|(_, pod)| &self.pods[pod]).collect();
        Ok(self.devices_together(self.nodes[node].info, &pods, Budget::QUICK)?.is_some())
    }

    fn devices_together(
        &self,
        info: &NodeInfo,
        pods: &[&Needs],
        budget: Budget,
    ) -> Result<Option<Vec<Vec<Grant>>>, Exhausted> {
        let Some(view) = info.view() else { return Ok(Some(vec![Vec::new(); pods.len()])) };
        let slices = view.pools.iter().flat_map(|pool| &pool.pool.slices);
        let devices: u64 = slices.map(|slice| slice.devices.len() as u64).sum();
        self.spend(SEARCH_STEPS + (DEVICE_STEPS * devices).min(SEARCH_STEPS) * pods.len() as u64)?;
        let scorer = self.snapshot.scorer();
        let options = Options { budget, ..self.snapshot.options(self.query.binding) };
        match fit_together(pods, view, options, &scorer.selectors) {
            Ok(grants) => Ok(Some(grants)),
            Err(misfit) => self.note_refusal(misfit.verdict, budget).map(|()| None),
        }
    }

    /// The verdict on a node as it is in a trial.
    pub fn judge(
        &self,
        evaluator: &mut Evaluator,
        kind: KindId,
        info: &NodeInfo,
    ) -> Result<Option<Candidate>, Exhausted> {
        self.spend(SEARCH_STEPS / 10)?;
        match evaluator.judge(info, &mut self.known_searches[kind].borrow_mut()) {
            Ok(candidate) => Ok(Some(candidate)),
            Err(refusal) => self.note_refusal(refusal.reason.verdict(), Budget::QUICK).map(|()| None),
        }
    }

    /// Puts the pod on the candidate's node. False if it does not get its devices there.
    pub fn place_one(
        &self,
        trial: &mut Trial,
        pod: usize,
        needs: &Needs,
        candidate: Candidate,
    ) -> Result<bool, Exhausted> {
        self.spend(SEARCH_STEPS)?;
        match trial.place(pod, needs, candidate, self.query.binding) {
            Ok(()) => Ok(true),
            Err(misfit) => self.note_refusal(misfit.verdict, Budget::FULL).map(|()| false),
        }
    }

    fn needs_in(&self, trial: &Trial, pod: usize, spanning: &SpanningClaims) -> Needs {
        let mut needs = trial.needs(&self.pods[pod]).into_owned();
        spanning.confine(&mut needs);
        needs
    }

    fn place_in_turn(
        &self,
        trial: &mut Trial,
        node: NodeId,
        members: &[Member],
        spanning: &SpanningClaims,
    ) -> Result<bool, Exhausted> {
        for &(kind, pod) in members {
            let needs = self.needs_in(trial, pod, spanning);
            let Some(info) = trial.node(&self.node(node).name) else { return Ok(false) };
            let mut evaluator = Evaluator::new(self.snapshot, &needs, self.query, false);
            let Some(candidate) = self.judge(&mut evaluator, kind, &info)? else { return Ok(false) };
            if !self.place_one(trial, pod, &needs, candidate)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Puts pods that the node [takes](Self::takes) on it, unless other nodes' pods have left too little.
    pub fn place_together(
        &self,
        trial: &mut Trial,
        node: NodeId,
        members: &[Member],
        spanning: &SpanningClaims,
    ) -> Result<bool, Exhausted> {
        if self.depends_on_order(node) {
            return self.place_in_turn(trial, node, members, spanning);
        }
        let Some(info) = trial.node(&self.node(node).name) else { return Ok(false) };
        let pods: Vec<_> = members.iter().map(|(_, pod)| self.needs_in(trial, *pod, spanning)).collect();
        let Some(grants) = self.devices_together(&info, &Vec::from_iter(&pods), Budget::FULL)? else {
            return Ok(false);
        };
        for ((&(kind, pod), needs), grants) in members.iter().zip(&pods).zip(grants) {
            let mut evaluator = Evaluator::new(self.snapshot, self.kinds[kind].needs, self.query, false);
            let Some(candidate) = self.judge(&mut evaluator, kind, self.nodes[node].info)? else {
                return Ok(false);
            };
            trial.add(pod, needs, candidate, grants);
        }
        Ok(true)
    }
}
