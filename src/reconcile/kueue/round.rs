//! One pass through the Workloads that wait for room, by priority and then age.
//!
//! All are tried on one snapshot, each beside the places of those before it. So no two get the same devices, and none gets
//! what one ahead of it could use. One that does not fit holds up no other.

use std::{cmp::Reverse, collections::BTreeSet, iter::zip, sync::Arc, time::Duration};

use super::{
    eviction::{ByWorkload, leaving_pods, outranked_by},
    nodes::wants_nodes,
    places::{Found, seen_by},
    stand_ins::StandIns,
};
use crate::{
    claims::Needs,
    ledger::{AssumedPod, Ledger},
    model::{
        AdmissionPlan, Cause, Claim, KueueKey, KueueWorkload, Means, Name, Nomination, PodKey, Reason,
        Reservation, RoomWait, Timestamp, Victim, WorkloadStage, after, time_between, whole_seconds,
    },
    reconcile::{
        nomination::{
            SavingSettings,
            choose::{PlanRequest, choose},
        },
        quota::{self, WaitingClaims},
        snapshots::LazyScenario,
    },
    scheduler::{
        Query, SOON, Scenario, is_lack_of_room, schedule,
        victims::{Method, Preemption, Rules, choose_victims},
    },
};

/// A round with more Workloads, or with a larger one, runs beside the other turns.
const FEW_WORKLOADS: usize = 16;
const FEW_PODS: usize = 16;
/// How long a woken Workload's places are kept while Kueue gives it no quota.
const TIME_FOR_QUOTA: Duration = Duration::from_secs(15);

/// What a round reads.
#[derive(Clone, Debug)]
pub struct RoundInput {
    /// Those that wait, and might fare otherwise than when they were last tried.
    pub due: Vec<KueueKey>,
    pub cluster: LazyScenario,
    pub preempts: bool,
    pub saving: Option<SavingSettings>,
    /// `--provisioning-class` is set.
    pub asks_for_nodes: bool,
    pub(in crate::reconcile) waiting_claims: WaitingClaims,
    pub now: Timestamp,
}

/// Why a Workload has no places.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Misfit {
    /// The [demand](KueueWorkload::demand) that was tried.
    pub demand: Name,
    pub cause: Cause,
    /// New nodes would help, and can be asked for.
    pub wants_nodes: bool,
}

/// What a round has found for one Workload.
#[derive(Debug)]
pub enum Finding {
    Places(Box<Reservation>),
    Misfit(Misfit),
    /// It has changed, and waits for no search any more.
    NothingToDo,
}

/// The search needs more than a quick turn.
struct TooSlow;

fn place_in_line(workload: &KueueWorkload) -> (Reverse<i32>, Timestamp, &KueueKey) {
    (Reverse(workload.priority), workload.created, &workload.key)
}

impl RoundInput {
    /// The findings, the first in line first. None if the round is not `quick` after all.
    pub fn plan(&self, quick: bool) -> Option<Vec<(KueueKey, Finding)>> {
        if quick && self.due.len() > FEW_WORKLOADS {
            return None;
        }
        let ledger = &self.cluster.ledger;
        let mut line = self.due.clone();
        line.sort_by_key(|key| ledger.kueue_workload(key).map(|workload| place_in_line(workload)));
        let mut cluster = self.cluster.get().clone();
        let mut findings = Vec::new();
        let mut leaving = leaving_pods(ledger, self.now);
        for key in line {
            let finding = self.find(&key, &cluster, &leaving, quick).ok()?;
            if let Finding::Places(reservation) = &finding {
                let waits = reservation.admission.iter().flat_map(|plan| &plan.wait);
                leaving.extend(waits.flat_map(|wait| &wait.victims).map(Victim::key));
                cluster = cluster.imagining(|ledger| ledger.keep_places(Reservation::clone(reservation)));
            }
            findings.push((key, finding));
        }
        Some(findings)
    }

    fn find(
        &self,
        key: &KueueKey,
        cluster: &Scenario,
        leaving: &BTreeSet<PodKey>,
        quick: bool,
    ) -> Result<Finding, TooSlow> {
        let ledger = cluster.ledger();
        let waits = |it: &&Arc<KueueWorkload>| {
            matches!(it.stage(), WorkloadStage::Asking | WorkloadStage::Deactivated)
        };
        let Some(workload) = ledger.kueue_workload(key).filter(waits) else {
            return Ok(Finding::NothingToDo);
        };
        let Ok(stand_ins) = StandIns::of(workload, ledger) else { return Ok(Finding::NothingToDo) };
        if quick && stand_ins.parts.iter().map(Vec::len).sum::<usize>() > FEW_PODS {
            return Err(TooSlow);
        }
        let search = WorkloadSearch { input: self, workload, stand_ins, cluster, leaving, quick };
        match search.run() {
            Ok(reservation) => Ok(Finding::Places(reservation.into())),
            Err(cause) if quick && cause.reason == Reason::SearchBudgetExceeded => Err(TooSlow),
            Err(cause) => {
                let wants_nodes =
                    self.asks_for_nodes && wants_nodes(&search.stand_ins, &cause, cluster, self.now);
                Ok(Finding::Misfit(Misfit { demand: workload.demand(), cause, wants_nodes }))
            }
        }
    }
}

struct WorkloadSearch<'a> {
    input: &'a RoundInput,
    workload: &'a KueueWorkload,
    stand_ins: StandIns,
    cluster: &'a Scenario,
    leaving: &'a BTreeSet<PodKey>,
    quick: bool,
}

impl WorkloadSearch<'_> {
    fn ledger(&self) -> &Ledger {
        self.cluster.ledger()
    }

    fn after(&self, time: Duration) -> Timestamp {
        whole_seconds(after(self.input.now, time))
    }

    fn reservation(&self, found: Found, wait: Option<RoomWait>) -> Reservation {
        let quota_due = (!self.workload.is_active).then(|| self.after(TIME_FOR_QUOTA));
        let plan = AdmissionPlan { demand: self.workload.demand(), quota_due, wait };
        found.into_reservation(self.workload, plan, self.ledger())
    }

    /// Takes what is free. Failing that, what is being freed or can be, and failing that, saves up.
    fn run(&self) -> Result<Reservation, Cause> {
        let seen = seen_by(self.workload, &self.stand_ins, self.cluster);
        let needs = Needs::of_all(seen.ledger(), &self.stand_ins.pods());
        quota::make_room(&needs, seen.ledger(), self.input.waiting_claims)?;
        let query = Query { quick: self.quick, ..Query::default() };
        let free = Found::part_by_part(&self.stand_ins, &seen, |needs, scenario| {
            let placed = schedule(needs, scenario, query).map_err(|why| why.cause())?;
            Ok(Preemption { victims: Vec::new(), placed, awaits_leaving: false })
        });
        let misfit = match free {
            Ok(found) => return Ok(self.reservation(found, None)),
            Err(cause) if is_lack_of_room(cause.reason) => cause,
            Err(cause) => return Err(cause),
        };
        let may_evict = self.input.preempts && outranked_by(self.workload, self.ledger()).next().is_some();
        let saving = self.saving();
        if self.quick && (may_evict || saving.is_some()) {
            return Err(Cause::new(
                Reason::SearchBudgetExceeded,
                "Victims are looked for beside the other turns.",
            ));
        }
        match self.make_room(may_evict).or_else(|why| saving.and_then(|it| self.save_up(it)).ok_or(why)) {
            Ok(reservation) => Ok(reservation),
            Err(Some(why)) if self.quick && why.reason == Reason::SearchBudgetExceeded => Err(why),
            Err(Some(why)) if may_evict && why.reason == Reason::SearchBudgetExceeded => {
                Err(Cause::new(misfit.reason, format!("{} {}", misfit.message, why.message)))
            }
            Err(_) if may_evict => {
                let why =
                    "Stopping the Workloads of lower priority that may be stopped would not free enough.";
                Err(Cause::new(misfit.reason, format!("{} {why}", misfit.message)))
            }
            Err(_) => Err(misfit),
        }
    }

    /// The stored reservations of Workloads of lower priority that are not admitted yet.
    fn behind(&self) -> Vec<(&Arc<Claim>, &Arc<Nomination>)> {
        let ledger = self.ledger();
        let is_behind = |(_, other): &(_, &Arc<Nomination>)| {
            let key = other.reservation.as_ref().and_then(|it| KueueKey::reserved_as(&it.group_key()));
            key.and_then(|key| ledger.kueue_workload(&key)).is_some_and(|it| {
                it.priority < self.workload.priority && it.stage() != WorkloadStage::Admitted
            })
        };
        ledger.nominations().filter(is_behind).collect()
    }

    /// The error is None if there was nothing to search for.
    fn make_room(&self, may_evict: bool) -> Result<Reservation, Option<Cause>> {
        let ledger = self.ledger();
        let mut behind = self.behind();
        let is_any_leaving = !self.leaving.is_empty()
            || ledger.terminating_pods().next().is_some()
            || ledger.abandoned_claims().next().is_some();
        if !may_evict && !is_any_leaving && behind.is_empty() {
            return Err(None);
        }
        let cluster = self.cluster.without_nominations(behind.iter().map(|(claim, _)| *claim));
        let seen = seen_by(self.workload, &self.stand_ins, &cluster);
        let awaiting =
            Rules { leaving: self.leaving, method: Method::Await, ..Rules::what_if(self.input.now) };
        let query = Query { quick: self.quick, ..Query::default() };
        let search = |stand_ins, seen, rules: Rules| {
            Found::part_by_part(stand_ins, seen, |needs, scenario| {
                choose_victims(needs, scenario, query, &rules)
            })
        };
        let by_workload = may_evict.then(|| ByWorkload::new(self.workload, &self.stand_ins, &seen));
        let mut found = match &by_workload {
            Some(ByWorkload { scenario, stand_ins, spared }) => {
                search(stand_ins, scenario, Rules { spared, method: Method::Evict, ..awaiting })?
            }
            None => search(&self.stand_ins, &seen, awaiting)?,
        };
        // The places have the pods' own priority.
        found.pods.iter_mut().zip(self.stand_ins.pods()).for_each(|((assumed, _), pod)| assumed.pod = pod);
        let nodes: BTreeSet<_> = found.nodes().collect();
        let results = found.pods.iter().flat_map(|(_, earmarks)| earmarks).flat_map(|(_, it)| it.occupying());
        let devices: BTreeSet<_> = results.map(|result| result.device_id()).collect();
        behind.retain(|(_, other)| {
            other.nodes().any(|node| nodes.contains(node))
                || other.devices.results().iter().any(|result| devices.contains(&result.device_id()))
        });
        let slowest = found.victims.iter().map(|pod| pod.time_to_stop(self.input.now)).max();

        let wait = RoomWait {
            victims: found.victims.iter().map(|pod| Victim::of(pod)).collect(),
            displaces: behind.iter().map(|(claim, _)| claim.uid.clone()).collect(),
            saves_for: None,
            created: self.workload.created,
            until: self.after(SOON.saturating_add(slowest.unwrap_or_default())),
        };
        let can_be_stored = serde_json::json!(wait).to_string().len() <= Nomination::MAX_BYTES / 2;
        can_be_stored.then(|| self.reservation(found, Some(wait))).ok_or(None)
    }

    /// None unless the Workload has been deactivated for long enough, and is searched for in one part.
    fn saving(&self) -> Option<SavingSettings> {
        let since = self.workload.deactivation.as_ref().filter(|_| !self.workload.is_active)?.since;
        let saving = self.input.saving.filter(|_| self.stand_ins.parts.len() == 1)?;
        (time_between(since, self.input.now) >= saving.after).then_some(saving)
    }

    /// It saves up as its pods would. Until there is room, no device belongs to any one place.
    fn save_up(&self, saving: SavingSettings) -> Option<Reservation> {
        let request = PlanRequest {
            saving: Some(saving),
            ..PlanRequest::new(self.stand_ins.pods(), self.input.now, 0)
        };
        let Nomination { pods, means, devices, displaces, created, .. } =
            choose(&request, self.cluster).ok()??;
        let Means::SaveUp { until, needed } = means else { return None };
        // Nothing looks again whether the limits still hold, so they do not extend its saving.
        let until = until.min(self.after(saving.timeout));
        let on_nodes =
            zip(request.pods, pods).map(|(pod, it)| (AssumedPod { pod, node: it.node }, Vec::new()));
        let mut found = Found { pods: on_nodes.collect(), victims: Vec::new() };
        let (first, earmarks) = found.pods.first_mut()?;
        earmarks.push((first.pod.claim_key(&first.pod.key.name), Arc::new(devices)));
        let wait = RoomWait { victims: Vec::new(), displaces, saves_for: Some(needed), created, until };
        Some(self.reservation(found, Some(wait)))
    }
}
