//! The next step for one Workload: its reservation is reviewed and stored, and only then is Kueue told anything.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use super::{
    eviction::{ByWorkload, leaving_pods},
    nodes::{NodeOutlook, NodeWish, ask},
    places::{Found, seen_by},
    round::Misfit,
    stand_ins::{NoStandIns, StandIns},
};
use crate::{
    claims::{Needs, needs_placing},
    ledger::{AssumedPod, Ledger},
    model::{
        AdmissionPlan, Allocation, Cause, CheckState, KueueKey, KueueWorkload, KueueWrite, OptIn, Pod,
        Reason, Reservation, RoomWait, Timestamp, WorkloadStage, Write, printable, sums, time_between,
    },
    reconcile::{
        group::storing::{saving_writes, storing_write},
        nomination::{
            SavingSettings,
            choose::fit_on_their_nodes,
            may_save,
            send_back::{send_back, send_back_victims},
        },
        queue::Rank,
        snapshots::LazyScenario,
    },
    scheduler::{
        Placed, Scenario,
        victims::{Rules, check_victims},
    },
};

/// How long a Workload keeps its quota while the autoscaler has not answered.
const TIME_FOR_AUTOSCALER: Duration = Duration::from_secs(60);

/// What the turn reads.
#[derive(Clone, Debug)]
pub struct WorkloadInput {
    pub key: KueueKey,
    pub cluster: LazyScenario,
    /// What the last round has found, if that was no room.
    pub misfit: Option<Misfit>,
    /// Why nothing can be reserved just now: the guard is missing, or the placeholder takes no write.
    pub obstacle: Option<Cause>,
    /// The reservation was stored a moment ago. Its pods mostly come sooner than placeholders could be allocated.
    pub is_fresh: bool,
    pub outlook: NodeOutlook,
    /// A sentence on its ProvisioningRequest.
    pub request_progress: String,
    /// How long an admitted Workload's places are kept for pods that do not come.
    pub timeout: Duration,
    pub preempts: bool,
    pub saving: Option<SavingSettings>,
    pub quick: bool,
    pub now: Timestamp,
}

/// What the turn has decided.
#[derive(Debug, Default)]
pub struct WorkloadStep {
    /// What is to be kept for the Workload from now on.
    pub reservation: Option<Reservation>,
    pub writes: Vec<Write>,
    /// It waits for a round, and has this rank among the turns of pods.
    pub(in crate::reconcile) waits_as: Option<Rank>,
    /// It waits for something of which no event will tell.
    pub needs_watching: bool,
    pub nodes: NodeWish,
}

/// A search ran out of budget in a quick turn.
#[derive(Debug)]
pub struct Undecided;

impl WorkloadInput {
    /// Plans the step.
    pub fn next(&self) -> Result<WorkloadStep, Undecided> {
        let ledger = &self.cluster.ledger;
        let group = self.key.group_key();
        let turn = ledger.kueue_workload(&self.key).map(|workload| WorkloadTurn {
            input: self,
            ledger,
            workload,
            entries: ledger.own_entries(workload),
            reservation: ledger.reservation(&group),
        });
        let mut step = turn.as_ref().map(WorkloadTurn::step).transpose()?.unwrap_or_default();
        let wait = step.reservation.as_ref().and_then(|it| it.admission.as_ref()?.wait.as_ref());
        // Saving up must not hide it from the autoscaler.
        if let Some(turn) = turn.as_ref().filter(|_| wait.is_some_and(|wait| wait.saves_for.is_some())) {
            step.nodes =
                StandIns::of(turn.workload, ledger).map_or(NodeWish::Keep, |it| ask(turn.workload, &it));
        }
        step.needs_watching |= ledger.has_reservation_for(&group);
        match (storing_write(&group, step.reservation.as_ref(), ledger), turn) {
            (Some(_), Some(turn))
                if let Some(word) = self.obstacle.as_ref().and_then(|cause| turn.pending(cause))
                    && turn.workload.stage() == WorkloadStage::Asking =>
            {
                step.writes = vec![word]
            }
            (Some(storing), _) => step.writes = Vec::from_iter(storing),
            (None, Some(turn)) if step.writes.is_empty() => step.writes = turn.savings(),
            (None, _) => {}
        }
        Ok(step)
    }
}

struct WorkloadTurn<'a> {
    input: &'a WorkloadInput,
    ledger: &'a Ledger,
    workload: &'a Arc<KueueWorkload>,
    /// The positions of our checks among its entries.
    entries: Vec<usize>,
    reservation: Option<Reservation>,
}

fn keeping(reservation: Option<Reservation>, writes: impl IntoIterator<Item = Write>) -> WorkloadStep {
    WorkloadStep { reservation, writes: writes.into_iter().collect(), ..WorkloadStep::default() }
}

impl WorkloadTurn<'_> {
    /// Its writes are sent only once its reservation is stored.
    fn step(&self) -> Result<WorkloadStep, Undecided> {
        let workload = self.workload;
        Ok(match workload.stage() {
            WorkloadStage::Idle => WorkloadStep::default(),
            // Someone else has woken it, and may deactivate it next.
            _ if workload.is_active && workload.deactivation.is_some() => {
                keeping(self.reservation.clone(), [self.wake()])
            }
            WorkloadStage::Deactivated if self.ledger.own_checks().next().is_none() => {
                keeping(None, [self.wake()])
            }
            WorkloadStage::Deactivated => self.deactivated(),
            WorkloadStage::Asking if !self.entries.is_empty() => self.asking()?,
            WorkloadStage::Asking | WorkloadStage::Queued => self.queued(),
            WorkloadStage::Admitted => self.admitted(),
        })
    }

    fn wake(&self) -> Write {
        Write::Kueue(KueueWrite::Wake(self.workload.clone()))
    }

    /// None if our entries have this state and this reason. Kueue looks at the Workload again after each write, so a message
    /// is not merely reworded.
    fn answer(&self, state: CheckState, reason: &str, message: &str) -> Option<Write> {
        let begins = format!("{reason}: ");
        let mut entries = self.entries.iter().map(|position| &self.workload.checks[*position]);
        entries.any(|entry| entry.state != state || !entry.message.starts_with(&begins)).then(|| {
            Write::Kueue(KueueWrite::Answer {
                workload: self.workload.clone(),
                positions: self.entries.clone(),
                state,
                message: printable(&(begins + message)),
                at: self.input.now,
            })
        })
    }

    fn pending(&self, cause: &Cause) -> Option<Write> {
        self.answer(CheckState::Pending, cause.reason.as_str(), &cause.message)
    }

    /// The reservation and its plan, if it is for what the Workload asks for now, and nobody has taken it over.
    fn standing(&self) -> Option<(&Reservation, &AdmissionPlan)> {
        let reservation = self.reservation.as_ref()?;
        let plan = reservation.admission.as_ref().filter(|plan| plan.demand == self.workload.demand())?;
        (!self.ledger.is_displaced(&reservation.group_key())).then_some((reservation, plan))
    }

    fn awaits_quota(&self, plan: &AdmissionPlan) -> bool {
        plan.quota_due.is_some_and(|due| self.input.now < due)
    }

    /// The step of a Workload without places. It joins the line once any earlier reservation is gone.
    fn waiting(&self, stand_ins: &StandIns) -> WorkloadStep {
        let undecided =
            WorkloadStep { needs_watching: true, nodes: NodeWish::Keep, ..WorkloadStep::default() };
        if self.ledger.claim(&self.ledger.reservation_key(&self.input.key.group_key())).is_some() {
            return undecided;
        }
        let rank = |pod: &Arc<Pod>| Rank::of_pod(pod, self.workload.version, self.ledger);
        let waits_as = stand_ins.parts.iter().flatten().map(rank).reduce(Rank::joined);
        let step = match self.input.misfit.as_ref().filter(|misfit| misfit.demand == self.workload.demand()) {
            Some(misfit) => self.without_room(misfit, stand_ins),
            None => {
                let word = self.input.obstacle.as_ref().and_then(|cause| self.pending(cause));
                WorkloadStep { writes: Vec::from_iter(word), ..undecided }
            }
        };
        WorkloadStep { waits_as, ..step }
    }

    /// It says why, and then gives its quota back, unless nodes may be coming: from the autoscaler, or through another check.
    fn without_room(&self, misfit: &Misfit, stand_ins: &StandIns) -> WorkloadStep {
        let WorkloadInput { outlook, request_progress, now, .. } = self.input;
        let workload = self.workload;
        let unready = workload.checks.iter().filter(|check| check.state != CheckState::Ready);
        if workload.is_active && unready.count() > self.entries.len() {
            return keeping(None, self.pending(&misfit.cause));
        }
        let is_recent =
            workload.quota_since.is_some_and(|since| time_between(since, *now) < TIME_FOR_AUTOSCALER);
        let may_come = *outlook == NodeOutlook::Granted || (*outlook == NodeOutlook::Unanswered && is_recent);
        let awaits_nodes = workload.is_active && misfit.wants_nodes && may_come;
        let Cause { reason, message } = &misfit.cause;
        let word = if awaits_nodes {
            self.answer(
                CheckState::Pending,
                "WaitingForNodes",
                &format!("It asks the autoscaler for nodes. {message}"),
            )
        } else {
            let progress = if misfit.wants_nodes { request_progress.as_str() } else { "" };
            let cause = Cause::new(*reason, format!("{message} {progress}").trim_end());
            let told = self.pending(&cause);
            let deactivation =
                Write::Kueue(KueueWrite::Deactivate { workload: workload.clone(), cause, at: *now });
            told.or(workload.is_active.then_some(deactivation))
        };
        let nodes = if misfit.wants_nodes { ask(workload, stand_ins) } else { NodeWish::Withdraw };
        WorkloadStep { needs_watching: awaits_nodes, nodes, ..keeping(None, word) }
    }

    /// Kueue preempts for a Workload before it asks, so one is woken only once it has places.
    fn deactivated(&self) -> WorkloadStep {
        match (StandIns::of(self.workload, self.ledger), self.standing()) {
            (Err(NoStandIns::Unchecked(_)), _) => keeping(None, [self.wake()]),
            (Err(NoStandIns::NotYet(_)), _) => {
                WorkloadStep { needs_watching: true, ..WorkloadStep::default() }
            }
            (Ok(_), Some((reservation, plan))) if self.awaits_quota(plan) => {
                keeping(Some(reservation.clone()), [self.wake()])
            }
            (Ok(stand_ins), _) => self.waiting(&stand_ins),
        }
    }

    /// A woken Workload keeps its places for a short while.
    fn queued(&self) -> WorkloadStep {
        let plan = self.reservation.as_ref().and_then(|reservation| reservation.admission.as_ref());
        let was_woken =
            plan.is_some_and(|plan| plan.quota_due.is_some()) && self.workload.quota_since.is_none();
        let message =
            "It was woken since it fits, and has got no quota in time. It is checked again once it has some.";
        match self.answer(CheckState::Pending, "WaitingForQuota", message).filter(|_| was_woken) {
            _ if plan.is_some_and(|plan| self.awaits_quota(plan)) => keeping(self.reservation.clone(), []),
            Some(word) => keeping(self.reservation.clone(), [word]),
            None => WorkloadStep::default(),
        }
    }

    fn asking(&self) -> Result<WorkloadStep, Undecided> {
        let stand_ins = match StandIns::of(self.workload, self.ledger) {
            Ok(stand_ins) => stand_ins,
            Err(NoStandIns::Unchecked(why)) => {
                return Ok(keeping(None, self.answer(CheckState::Ready, "NotChecked", &why)));
            }
            Err(NoStandIns::NotYet(why)) => {
                let word = self.answer(CheckState::Pending, "NotSeenYet", &why);
                return Ok(WorkloadStep { needs_watching: true, ..keeping(None, word) });
            }
        };
        let reviewed = self.standing().map(|(reservation, plan)| self.review(reservation, plan, &stand_ins));
        Ok(reviewed.transpose()?.flatten().unwrap_or_else(|| self.waiting(&stand_ins)))
    }

    fn fit(&self, pods: &[AssumedPod], scenario: &Scenario) -> Result<Option<Placed>, Undecided> {
        match fit_on_their_nodes(pods, scenario, self.input.quick) {
            Err(cause) if self.input.quick && cause.reason == Reason::SearchBudgetExceeded => Err(Undecided),
            fitted => Ok(fitted.ok()),
        }
    }

    /// Says `Ready` if the pods would fit on their places now. None if the reservation has to go.
    fn review(
        &self,
        reservation: &Reservation,
        plan: &AdmissionPlan,
        stand_ins: &StandIns,
    ) -> Result<Option<WorkloadStep>, Undecided> {
        let nodes: BTreeMap<_, _> =
            reservation.places.iter().map(|place| (&place.uid, &place.node)).collect();
        let pods = stand_ins.pods();
        let on_its_node =
            |pod: &Arc<Pod>| Some(AssumedPod { node: (*nodes.get(&pod.uid)?).clone(), pod: pod.clone() });
        let Some(on_nodes) = pods.iter().map(on_its_node).collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let seen = seen_by(self.workload, stand_ins, self.input.cluster.get());
        let Some(placed) = self.fit(&on_nodes, &seen)? else {
            let Some(wait) = &plan.wait else { return Ok(None) };
            let writes = self.make_room(reservation, wait, stand_ins, &on_nodes)?;
            return Ok(writes.map(|writes| keeping(Some(reservation.clone()), writes)));
        };
        let key = self.ledger.reservation_key(&reservation.group_key());
        let is_intact = self.ledger.could_save(&key, &Allocation::of(self.ledger.yet_to_save(&key).to_vec()));
        let kept = match plan.wait.is_none() && is_intact {
            true => reservation.clone(),
            false => {
                let settled = AdmissionPlan { wait: None, ..plan.clone() };
                Found::of(&pods, placed).into_reservation(self.workload, settled, self.ledger)
            }
        };
        let message =
            format!("A place is reserved for each of its pods that claimant places, {} in all.", pods.len());
        let ready = self.answer(CheckState::Ready, "Reserved", &message).filter(|_| is_intact);
        Ok(Some(keeping(Some(kept), ready)))
    }

    /// The writes of a Workload whose places are still in use. None if they will not come to be free.
    fn make_room(
        &self,
        reservation: &Reservation,
        wait: &RoomWait,
        stand_ins: &StandIns,
        on_nodes: &[AssumedPod],
    ) -> Result<Option<Vec<Write>>, Undecided> {
        let WorkloadInput { now, saving, .. } = *self.input;
        if wait.until <= now {
            return Ok(None);
        }
        if let Some(needed) = wait.saves_for {
            let key = self.ledger.reservation_key(&reservation.group_key());
            let place = (Reverse(reservation.priority), wait.created);
            let goes_on =
                saving.is_some_and(|saving| may_save(place, &key, needed, saving.limit, self.ledger));
            let message =
                format!("Devices are saved for it as they are freed, until {} at the latest.", wait.until);
            return Ok(goes_on.then(|| Vec::from_iter(self.pending(&Cause::new(Reason::SavingUp, message)))));
        }
        let displaced =
            self.ledger.nominations().map(|(claim, _)| claim).filter(|it| wait.displaces.contains(&it.uid));
        let seen =
            seen_by(self.workload, stand_ins, &self.input.cluster.get().without_nominations(displaced));
        let victims: Vec<_> =
            wait.victims.iter().filter_map(|victim| self.ledger.victim(victim)).cloned().collect();
        let mut leaving = leaving_pods(self.ledger, now);
        victims.iter().for_each(|victim| _ = leaving.remove(&victim.key));
        let rules = Rules { leaving: &leaving, ..Rules::what_if(now) };
        if self.fit(on_nodes, &rules.after_leaving(&seen, &victims))?.is_none() {
            return Ok(None);
        }
        let is_staying = |pod: &&Arc<Pod>| {
            !pod.deleting
                && self.ledger.kueue_workload_of(pod).is_some_and(|it| it.stage() == WorkloadStage::Admitted)
        };
        let staying: Vec<_> = victims.iter().filter(is_staying).cloned().collect();
        let message = "Its places are reserved, and it waits for the pods that have them to leave.";
        let word = self.pending(&Cause::new(Reason::WaitingForVictims, message));
        if staying.is_empty() || self.input.obstacle.is_some() {
            return Ok(Some(Vec::from_iter(word)));
        }
        let may_stop = self.input.preempts && self.may_stop(&staying, stand_ins, &seen, rules);
        Ok(may_stop.then(|| send_back_victims(&staying, &victims, self.ledger, now)))
    }

    /// Whether priorities and budgets still allow it.
    fn may_stop(&self, victims: &[Arc<Pod>], stand_ins: &StandIns, seen: &Scenario, rules: Rules) -> bool {
        let ByWorkload { scenario, stand_ins, spared } = ByWorkload::new(self.workload, stand_ins, seen);
        let ledger = scenario.ledger();
        let victims: Vec<_> = victims.iter().filter_map(|pod| ledger.latest(pod)).cloned().collect();
        let needs = Needs::of_all(ledger, &stand_ins.pods());
        check_victims(&needs, &victims, &scenario, &Rules { spared: &spared, ..rules }).is_ok()
    }

    /// The places on a node go once as many of the Workload's pods are bound there, since any of those may take any of them.
    fn admitted(&self) -> WorkloadStep {
        let Self { workload, ledger, .. } = *self;
        let was_skipped = self.entries.iter().any(|at| workload.checks[*at].state == CheckState::Pending);
        if was_skipped {
            return keeping(
                None,
                self.answer(CheckState::Ready, "NotChecked", "It was admitted before it had this check."),
            );
        }
        let is_current = |reservation: &Reservation| {
            let answered = workload.checks.iter().map(|check| check.last_transition_time).max();
            let since = workload.admitted_since.max(answered).unwrap_or_default();
            reservation
                .admission
                .as_ref()
                .is_some_and(|plan| plan.demand == workload.demand() && plan.wait.is_none())
                && time_between(since, self.input.now) < self.input.timeout
                && ledger.has_opted_in(&workload.key.namespace, OptIn::Place)
        };
        let Some(mut kept) = self.reservation.clone().filter(is_current) else {
            return WorkloadStep::default();
        };
        let is_of_this_run = |pod: &&Arc<Pod>| {
            !pod.deleting
                && (!pod.is_done() || pod.scheduled >= workload.quota_since)
                && needs_placing(pod, ledger)
        };
        let pods: Vec<_> = ledger.pods_of_workload(workload).filter(is_of_this_run).collect();
        let mut lacking = sums(kept.places.iter().map(|place| (place.node.clone(), 1_isize)));
        let bound: Vec<_> = pods.iter().filter_map(|pod| pod.node.clone()).collect();
        let has_all = bound.len() >= kept.size;
        bound.into_iter().for_each(|node| *lacking.entry(node).or_default() -= 1);
        kept.places.retain(|place| !has_all && lacking[&place.node] > 0);
        if self.standing().is_some() && kept.places.iter().all(|place| ledger.node(&place.node).is_some()) {
            return keeping(Some(kept).filter(|kept| !kept.is_empty()), []);
        }
        let has_begun =
            pods.iter().any(|pod| !pod.unbound().is_gated() || ledger.binding(&pod.key).is_some());
        if has_begun || workload.is_of_plain_pods() || self.entries.is_empty() {
            return WorkloadStep::default();
        }
        let message = "PlacesLost: Its places were lost before its pods had taken them.";
        keeping(self.reservation.clone(), [send_back(workload, message, ledger, self.input.now)])
    }

    /// No device goes into a placeholder while the Workload's pods are about to take it.
    fn savings(&self) -> Vec<Write> {
        let Some((claim, stored)) = self.ledger.stored_reservation(&self.input.key.group_key()) else {
            return Vec::new();
        };
        let is_waiting = stored.admission.as_ref().is_some_and(|plan| plan.wait.is_some());
        let takes_a_place =
            |pod: &Arc<Pod>| pod.node.is_none() && !pod.is_done() && !pod.unbound().has_other_gates;
        let is_being_taken =
            self.input.is_fresh || self.ledger.pods_of_workload(self.workload).any(takes_a_place);
        saving_writes(claim, stored, is_waiting || !is_being_taken, self.ledger)
    }
}
