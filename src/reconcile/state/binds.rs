//! Attempts to get pods their devices before they are bound: for a bind call, for another scheduler's Binding, or
//! for gated or deferred pods. An attempt is for a group of pods, which may be a group of one.
//!
//! An attempt outlives a caller that cannot wait for a driver, and the caller's retry takes it up.
//! Bindings are made only while a caller waits, because its other reasons for the choice may lapse.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::Settings;
use crate::{
    claims::{Needs, SpanningClaims},
    ledger::Ledger,
    model::{Cause, Moment, Name, NodeName, Pod, PodKey, Reason, Uid},
    reconcile::{
        AttemptId, Goal,
        queue::Work,
        step::{BindTurn, Progress},
        unbound::is_passing,
    },
    scheduler::{Checks, check_node},
};

/// How long devices are kept for a retry. kube-scheduler's comes within 11 s.
const RETRY_GRACE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindRequest {
    pub pod: PodKey,
    pub uid: Uid,
    pub node: NodeName,
    /// The NUMA zone whose devices the pod should get.
    pub zone: Option<i64>,
    pub goal: Goal,
}

impl BindRequest {
    pub(super) fn check(&self, ledger: &Ledger, settings: &Settings) -> BindResult {
        let BindRequest { pod: key, uid, node, .. } = self;
        let pod = ledger.pod(key).ok_or_else(|| Cause::unbindable(format!("Pod {key} does not exist.")))?;
        match &pod.node {
            _ if pod.uid != *uid => {
                Err(Cause::unbindable(format!("Pod {key} has UID {}, not {uid}.", pod.uid)))
            }
            Some(other) if other != node => {
                Err(Cause::unbindable(format!("Pod {key} is already bound to node {other}.")))
            }
            _ if pod.deleting || pod.is_done() => {
                Err(Cause::unbindable(format!("Pod {key} has ended or is being deleted.")))
            }
            _ if ledger.node(node).is_none() => Err(Cause::node_not_found(node)),
            _ if !settings.serves(node, ledger) => {
                Err(Cause::unbindable(format!("--node-selector leaves out node {node}.")))
            }
            _ => match (&self.goal, ledger.node(node)) {
                // Its scheduler knew nothing of this pod, and may have filled the node since.
                (Goal::BindDeferred, Some(node)) if pod.node.is_none() => {
                    check_node(pod, node, ledger, Checks::Room).map_err(|refusal| refusal.cause())
                }
                _ => Ok(()),
            },
        }
    }
}

/// `Ok` once the pod is bound with its devices.
pub type BindResult = Result<(), Cause>;

#[derive(Debug, Default)]
pub struct Binds {
    attempts: BTreeMap<AttemptId, Attempt>,
    /// Pods that have no result yet.
    by_pod: BTreeMap<PodKey, AttemptId>,
    last: AttemptId,
    /// Calls that have ended, with each pod's result, for the shell to pass on.
    pub results: Vec<(AttemptId, Vec<BindResult>)>,
    pub(super) changes: Changes,
}

#[derive(Debug, Default)]
pub(super) struct Changes {
    pub woken: Vec<Work>,
    /// Pods that have got their result, and so lose their earmarks.
    pub ended: Vec<(BindRequest, BindResult)>,
}

#[derive(Debug)]
struct Attempt {
    members: Vec<Member>,
    stage: Stage,
    started: Moment,
    caller_until: Moment,
    /// When the last pod got its devices.
    ready_at: Moment,
    spanning: SpanningClaims,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Queued,
    /// Devices are earmarked for every pod. From here to the first Binding, all fail together.
    Earmarked,
    Binding,
}

#[derive(Debug)]
struct Member {
    request: BindRequest,
    mark: Name,
    progress: Progress,
    result: Option<BindResult>,
}

impl Attempt {
    fn is_ready(&self) -> bool {
        self.members.iter().all(|member| member.progress == Progress::Served || member.result.is_some())
    }

    fn pods(&self) -> Vec<PodKey> {
        self.members.iter().filter(|m| m.result.is_none()).map(|m| m.request.pod.clone()).collect()
    }

    fn awaited(&self) -> Option<&Cause> {
        self.members.iter().find_map(|member| match &member.progress {
            Progress::Waiting(cause) if member.result.is_none() => Some(cause),
            _ => None,
        })
    }

    fn is_for(&self, requests: &[BindRequest]) -> bool {
        let same = |(m, r): (&Member, &BindRequest)| {
            (&m.request.uid, &m.request.node, &m.request.goal) == (&r.uid, &r.node, &r.goal)
        };
        self.members.len() == requests.len() && self.members.iter().zip(requests).all(same)
    }

    /// Why the attempt is over, if it is.
    fn expiry(&self, timeout: Duration, now: Moment) -> Option<Cause> {
        match self.awaited().filter(|cause| cause.reason != Reason::ClaimNotCreated) {
            Some(cause) => (now >= self.started.saturating_add(timeout)).then(|| {
                let message = format!("Timed out after {} s. {}", timeout.as_secs(), cause.message);
                Cause::new(Reason::DeviceBindingFailed, message)
            }),
            None => (now >= self.caller_until.max(self.ready_at) + RETRY_GRACE).then(|| {
                match self.members.iter().any(|member| member.request.goal.is_our_own()) {
                    true => self.awaited().cloned().unwrap_or_else(|| {
                        Cause::new(Reason::WriteRefused, "The writes for the pod's devices took too long.")
                    }),
                    false => Cause::unbindable("The bind call was not repeated in time."),
                }
            }),
        }
    }
}

impl Binds {
    pub(super) fn requests(&self, id: AttemptId) -> impl Iterator<Item = &BindRequest> {
        self.queued(id).map(|(request, _)| request)
    }

    /// The requests that have no result yet, each with its mark, if the attempt is still queued.
    pub(super) fn queued(&self, id: AttemptId) -> impl Iterator<Item = (&BindRequest, &Name)> {
        let attempt = self.attempts.get(&id).filter(|attempt| attempt.stage == Stage::Queued);
        attempt
            .into_iter()
            .flat_map(|a| &a.members)
            .filter(|m| m.result.is_none())
            .map(|m| (&m.request, &m.mark))
    }

    fn attempt_mut(&mut self, pod: &PodKey) -> Option<&mut Attempt> {
        self.attempts.get_mut(self.by_pod.get(pod)?)
    }

    pub(super) fn turn(&self, pod: &PodKey, now: Moment) -> Option<(&BindRequest, BindTurn)> {
        let attempt = self.attempts.get(self.by_pod.get(pod)?).filter(|a| a.stage != Stage::Queued)?;
        let member = attempt.members.iter().find(|member| member.request.pod == *pod)?;
        let is_ready =
            |m: &Member| m.request.pod == *pod || m.progress == Progress::Served || m.result.is_some();
        let BindRequest { node, goal, .. } = member.request.clone();
        let is_awaited = goal.is_our_own() || now < attempt.caller_until;
        let go = attempt.stage == Stage::Binding || (is_awaited && attempt.members.iter().all(is_ready));
        Some((&member.request, BindTurn { node, mark: member.mark.clone(), go, goal }))
    }

    /// Of the attempt that the pod is in, queued or not.
    pub(super) fn request_for(&self, pod: &PodKey) -> Option<&BindRequest> {
        let attempt = self.attempts.get(self.by_pod.get(pod)?)?;
        attempt.members.iter().map(|member| &member.request).find(|request| request.pod == *pod)
    }

    pub(super) fn is_earmarked(&self, pod: &PodKey) -> bool {
        self.by_pod
            .get(pod)
            .and_then(|id| self.attempts.get(id))
            .is_some_and(|attempt| attempt.stage != Stage::Queued)
    }

    pub(super) fn has(&self, pod: &PodKey) -> bool {
        self.by_pod.contains_key(pod)
    }

    pub(super) fn note_spanning(&mut self, id: AttemptId, spanning: SpanningClaims) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            attempt.spanning = spanning;
        }
    }

    /// Whichever pod of a call comes to allocate a shared claim does it for the nodes of all.
    pub(super) fn confine(&self, needs: &mut Needs) {
        if let Some(attempt) = self.by_pod.get(&needs.pod.key).and_then(|id| self.attempts.get(id)) {
            attempt.spanning.confine(needs);
        }
    }

    pub(super) fn note_binding(&mut self, pod: &PodKey) {
        if let Some(attempt) = self.attempt_mut(pod).filter(|attempt| attempt.stage != Stage::Binding) {
            attempt.stage = Stage::Binding;
            let pods = attempt.pods();
            self.changes.woken.extend(pods.into_iter().map(Work::pod));
        }
    }

    /// Starts an attempt, or takes up the same one again. Its end shows in `results`. The caller
    /// waits `until` then.
    pub fn start(
        &mut self,
        requests: Vec<BindRequest>,
        ledger: &Ledger,
        settings: &Settings,
        until: Moment,
        now: Moment,
    ) -> Result<AttemptId, Cause> {
        let mut rivals = Vec::new();
        let mut named = BTreeSet::new();
        for request in &requests {
            request.check(ledger, settings)?;
            if !named.insert(&request.pod) {
                return Err(Cause::unbindable(format!("Pod {} is named twice.", request.pod)));
            }
            let Some(id) = self.by_pod.get(&request.pod).copied() else { continue };
            let Some(attempt) = self.attempts.get_mut(&id) else { continue };
            if attempt.is_for(&requests) {
                attempt.caller_until = attempt.caller_until.max(until);
                let pods = attempt.pods();
                self.changes.woken.extend(pods.into_iter().map(Work::pod));
                return Ok(id);
            }
            if now < attempt.caller_until {
                return Err(Cause::unbindable(format!("Another call is binding pod {}.", request.pod)));
            }
            rivals.push(&request.pod);
        }
        for pod in rivals {
            self.end(pod, Err(Cause::unbindable(format!("A later call has taken over pod {pod}."))));
        }
        Ok(self.start_attempt(requests, ledger, until, now))
    }

    fn start_attempt(
        &mut self,
        requests: Vec<BindRequest>,
        ledger: &Ledger,
        until: Moment,
        now: Moment,
    ) -> AttemptId {
        let id = AttemptId(self.last.0 + 1);
        self.last = id;
        self.by_pod.extend(requests.iter().map(|request| (request.pod.clone(), id)));
        let member = |request: BindRequest| {
            let version = ledger.pod(&request.pod).map(|pod| pod.version).unwrap_or_default();
            Member {
                mark: match request.goal {
                    Goal::Bind => format!("{}@{version}", request.node).into(),
                    Goal::BindDeferred | Goal::Admit | Goal::Ungate(_) => request.node.0.clone(),
                },
                request,
                progress: Progress::Working,
                result: None,
            }
        };
        let members: Vec<_> = requests.into_iter().map(member).collect();
        self.attempts.insert(
            id,
            Attempt {
                members,
                stage: Stage::Queued,
                started: now,
                caller_until: until,
                ready_at: now,
                spanning: SpanningClaims::default(),
            },
        );
        self.changes.woken.push(Work::bind_call(id));
        id
    }

    /// What each pod of an attempt that has not ended would be told now.
    pub fn results_so_far(&self, id: AttemptId) -> Option<Vec<BindResult>> {
        let attempt = self.attempts.get(&id)?;
        let unfinished =
            || Cause::new(Reason::DevicesNotReady, "The bind is still under way. Repeat the call.");
        let pending = attempt.awaited().cloned().unwrap_or_else(unfinished);
        Some(
            attempt
                .members
                .iter()
                .map(|m| m.result.clone().unwrap_or_else(|| Err(pending.clone())))
                .collect(),
        )
    }

    pub(super) fn note_earmarked(&mut self, id: AttemptId) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            attempt.stage = Stage::Earmarked;
            let pods = attempt.pods();
            self.changes.woken.extend(pods.into_iter().map(Work::pod));
        }
    }

    /// Takes in how far a pod of an attempt has come.
    pub(super) fn note_progress(&mut self, pod: &Pod, progress: &Progress, now: Moment) {
        match progress {
            Progress::Waiting(cause) if !is_passing(cause) => {
                return self.end(&pod.key, Err(cause.clone()));
            }
            Progress::Served | Progress::Idle if pod.node.is_some() => {
                return self.end(&pod.key, Ok(()));
            }
            Progress::Served
                if self.request_for(&pod.key).is_some_and(|request| request.goal == Goal::Admit) =>
            {
                return self.end(&pod.key, Ok(()));
            }
            _ => {}
        }
        let Some(attempt) = self.attempt_mut(&pod.key) else { return };
        let was_ready = attempt.is_ready();
        for member in attempt.members.iter_mut().filter(|member| member.request.pod == pod.key) {
            if matches!(std::mem::replace(&mut member.progress, progress.clone()), Progress::Waiting(_)) {
                attempt.ready_at = now;
            }
        }
        if !was_ready && attempt.is_ready() {
            let others = attempt.pods().into_iter().filter(|other| *other != pod.key);
            self.changes.woken.extend(others.map(Work::pod));
        }
    }

    /// Gives a pod its result. What was reserved for a pod that failed is released in its next turn.
    pub(super) fn end(&mut self, pod: &PodKey, result: BindResult) {
        let Some(id) = self.by_pod.get(pod).copied() else { return };
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let pods = attempt.pods();
        let is_binding = attempt.stage == Stage::Binding;
        let for_others = result.as_ref().err().filter(|_| !is_binding).map(|cause| {
            Err(Cause::new(
                Reason::GroupFailed,
                format!("Pod {pod} of the same group cannot be bound: {}", cause.message),
            ))
        });
        let mut ended = Vec::new();
        for member in attempt.members.iter_mut().filter(|member| member.result.is_none()) {
            member.result =
                if member.request.pod == *pod { Some(result.clone()) } else { for_others.clone() };
            ended.extend(member.result.clone().map(|result| (member.request.clone(), result)));
        }
        if ended.len() == pods.len()
            && let Some(attempt) = self.attempts.remove(&id)
            && attempt.members.iter().all(|member| !member.request.goal.is_our_own())
        {
            self.results.push((id, attempt.members.into_iter().filter_map(|member| member.result).collect()));
        }
        for (request, _) in &ended {
            self.by_pod.remove(&request.pod);
        }
        // Once the last writes are being sent, no pod waits for another.
        let woken = if is_binding { vec![pod.clone()] } else { pods };
        self.changes.ended.extend(ended);
        self.changes.woken.extend(woken.into_iter().map(Work::pod));
    }

    pub(super) fn expire(&mut self, timeout: Duration, now: Moment) {
        let expired = |attempt: &Attempt| Some((attempt.expiry(timeout, now)?, attempt.pods()));
        for (cause, pods) in self.attempts.values().filter_map(expired).collect::<Vec<_>>() {
            pods.iter().for_each(|pod| self.end(pod, Err(cause.clone())));
        }
    }
}
