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
    reconcile::{AttemptId, Goal, phase::attempt::ends_by_itself, queue::Work, step::Progress},
    scheduler::{Checks, check_node},
};

/// How long devices are kept for a retry. kube-scheduler's comes within 11 s.
const RETRY_GRACE: Duration = Duration::from_secs(30);

/// One pod that is to get its devices on a node.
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
    /// For this very pod.
    pub fn new(pod: &Pod, node: &NodeName, zone: Option<i64>, goal: Goal) -> Self {
        Self { pod: pod.key.clone(), uid: pod.uid.clone(), node: node.clone(), zone, goal }
    }

    /// Whether the request can still be carried out, as far as the cache shows.
    pub(super) fn check(&self, ledger: &Ledger, settings: &Settings) -> BindResult {
        let BindRequest { pod: key, uid, node, .. } = self;
        let pod = ledger.pod(key).ok_or_else(|| Cause::unbindable(format!("Pod {key} does not exist.")))?;
        let found = ledger.node(node);
        // A pod that needs no claim can be placed on any node.
        let may_go_anywhere = matches!(self.goal, Goal::Ungate(_)) && pod.entries.is_empty();
        let problem = match (&pod.node, found) {
            _ if pod.uid != *uid => format!("Pod {key} has UID {}, not {uid}.", pod.uid),
            (Some(other), _) if other != node => format!("Pod {key} is already bound to node {other}."),
            _ if !pod.is_live() => format!("Pod {key} has ended or is being deleted."),
            (_, None) => return Err(Cause::node_not_found(node)),
            _ if !(settings.serves(node, ledger) || may_go_anywhere) => {
                format!("--node-selector leaves out node {node}.")
            }
            // Its scheduler knew nothing of this pod, and may have filled the node since.
            (None, Some(node)) if self.goal == Goal::BindDeferred => {
                return check_node(pod, node, ledger, Checks::Room).map_err(|refusal| refusal.cause());
            }
            _ => return Ok(()),
        };
        Err(Cause::unbindable(problem))
    }
}

/// `Ok` once the pod is bound with its devices.
pub type BindResult = Result<(), Cause>;

/// The attempts that are under way. A pod is in at most one.
#[derive(Debug, Default)]
pub struct Binds {
    attempts: BTreeMap<AttemptId, Attempt>,
    /// The attempt of each pod that has no result yet, and its position there.
    by_pod: BTreeMap<PodKey, (AttemptId, usize)>,
    /// By each pod that must be bound first, those that wait for it.
    followers: BTreeMap<PodKey, Vec<PodKey>>,
    last: AttemptId,
    /// Calls that have ended, with each pod's result, for the shell to pass on.
    pub results: Vec<(AttemptId, Vec<BindResult>)>,
    pub(super) changes: AttemptChanges,
}

/// What has happened to attempts since the state last passed that on.
#[derive(Debug, Default)]
pub(super) struct AttemptChanges {
    pub woken: Vec<Work>,
    /// Pods that have got their result, and so lose their earmarks.
    pub ended: Vec<(BindRequest, BindResult)>,
}

#[derive(Debug)]
struct Attempt {
    members: Vec<AttemptMember>,
    /// How many members have no result. With `unready`, it keeps a member's turn from looking at the others.
    open: usize,
    /// How many of those do not have their devices.
    unready: usize,
    stage: AttemptStage,
    started: Moment,
    caller_until: Moment,
    /// When the last pod got its devices.
    ready_at: Moment,
    spanning: SpanningClaims,
}

/// How far an attempt has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AttemptStage {
    /// Its devices have yet to be chosen.
    Queued,
    /// Devices are earmarked for every pod. From here to the first Binding, all fail together.
    Earmarked,
    /// The last write of some pod has been sent, so each pod now ends by itself.
    Binding,
}

/// One pod of an attempt.
#[derive(Debug)]
pub(super) struct AttemptMember {
    pub request: BindRequest,
    pub bind_token: Name,
    progress: Progress,
    result: Option<BindResult>,
}

impl AttemptMember {
    fn new(request: BindRequest, ledger: &Ledger) -> Self {
        let version = ledger.pod(&request.pod).map(|pod| pod.version).unwrap_or_default();
        let bind_token = match request.goal {
            Goal::Bind => format!("{}@{version}", request.node).into(),
            Goal::BindDeferred | Goal::Admit | Goal::Ungate(_) => request.node.0.clone(),
        };
        Self { request, bind_token, progress: Progress::Working, result: None }
    }

    /// Whether a pod that must be bound first is still on its way.
    pub fn awaits_prerequisite(&self, ledger: &Ledger) -> bool {
        self.request.goal.prerequisites().iter().any(|pod| ledger.binding(pod).is_some())
    }

    fn is_unready(&self) -> bool {
        self.progress != Progress::Served && self.result.is_none()
    }
}

impl Attempt {
    fn open_members(&self) -> impl Iterator<Item = &AttemptMember> {
        self.members.iter().filter(|member| member.result.is_none())
    }

    fn turns(&self) -> impl Iterator<Item = Work> {
        self.open_members().map(|member| Work::Pod(member.request.pod.clone()))
    }

    fn awaited(&self) -> Option<&Cause> {
        self.open_members().find_map(|member| match &member.progress {
            Progress::Waiting(cause) => Some(cause),
            _ => None,
        })
    }

    fn is_for(&self, requests: &[BindRequest]) -> bool {
        let same = |(m, r): (&AttemptMember, &BindRequest)| {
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
    /// The requests that have no result yet, if the attempt is still queued.
    pub(super) fn requests(&self, id: AttemptId) -> impl Iterator<Item = &BindRequest> {
        self.queued(id).map(|(request, _)| request)
    }

    /// The requests that have no result yet, each with its bind token, if the attempt is still queued.
    pub(super) fn queued(&self, id: AttemptId) -> impl Iterator<Item = (&BindRequest, &Name)> {
        let attempt = self.attempts.get(&id).filter(|attempt| attempt.stage == AttemptStage::Queued);
        attempt
            .into_iter()
            .flat_map(Attempt::open_members)
            .map(|member| (&member.request, &member.bind_token))
    }

    fn find(&self, pod: &PodKey) -> Option<(&Attempt, &AttemptMember)> {
        let (id, position) = self.by_pod.get(pod)?;
        let attempt = self.attempts.get(id)?;
        Some((attempt, attempt.members.get(*position)?))
    }

    /// The pod's part in its attempt, once devices are earmarked for that.
    pub(super) fn member(&self, pod: &PodKey) -> Option<&AttemptMember> {
        self.find(pod).filter(|(attempt, _)| attempt.stage != AttemptStage::Queued).map(|(_, member)| member)
    }

    /// Whether the pod's last write may be sent as soon as it has its devices.
    pub(super) fn may_finish(&self, pod: &PodKey, now: Moment) -> bool {
        let Some((attempt, member)) = self.find(pod) else { return false };
        let is_awaited = member.request.goal.is_our_own() || now < attempt.caller_until;
        attempt.stage == AttemptStage::Binding
            || (is_awaited && attempt.unready == usize::from(member.is_unready()))
    }

    /// What the pod's attempt, queued or not, is to do for it.
    pub(super) fn request_for(&self, pod: &PodKey) -> Option<&BindRequest> {
        self.find(pod).map(|(_, member)| &member.request)
    }

    /// Whether the pod is in an attempt, queued or not.
    pub(super) fn has(&self, pod: &PodKey) -> bool {
        self.by_pod.contains_key(pod)
    }

    /// Remembers which claims the attempt's pods share across nodes.
    pub(super) fn note_spanning(&mut self, id: AttemptId, spanning: SpanningClaims) {
        if let Some(attempt) = self.attempts.get_mut(&id) {
            attempt.spanning = spanning;
        }
    }

    /// Makes the pod's shared claims suit the nodes of all the attempt's pods, since any of them may come to allocate one.
    pub(super) fn confine(&self, needs: &mut Needs) {
        if let Some((attempt, _)) = self.find(&needs.pod.key) {
            attempt.spanning.confine(needs);
        }
    }

    /// Before the first gate of the pod's attempt is lifted: a member whose node no longer takes it, with the cause.
    /// Other schedulers keep a member's room only from when it is nominated.
    pub(super) fn member_without_room(&self, pod: &PodKey, ledger: &Ledger) -> Option<(PodKey, Cause)> {
        let (attempt, _) = self.find(pod).filter(|(attempt, _)| attempt.stage != AttemptStage::Binding)?;
        attempt.open_members().find_map(|AttemptMember { request, .. }| {
            let refusal =
                check_node(ledger.pod(&request.pod)?, ledger.node(&request.node)?, ledger, Checks::All)
                    .err()?;
            Some((request.pod.clone(), refusal.cause()))
        })
    }

    /// The last write for one of the attempt's pods has been sent, so those for the others follow.
    pub(super) fn note_binding(&mut self, pod: &PodKey) {
        if let Some(&(id, _)) = self.by_pod.get(pod) {
            self.enter(id, AttemptStage::Binding);
        }
    }

    /// Takes the attempt to a stage that it is not in yet, and wakes its pods.
    pub(super) fn enter(&mut self, id: AttemptId, stage: AttemptStage) {
        if let Some(attempt) = self.attempts.get_mut(&id).filter(|attempt| attempt.stage != stage) {
            attempt.stage = stage;
            self.changes.woken.extend(attempt.turns());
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
            let Some(&(id, _)) = self.by_pod.get(&request.pod) else { continue };
            let Some(attempt) = self.attempts.get_mut(&id) else { continue };
            if attempt.is_for(&requests) {
                attempt.caller_until = attempt.caller_until.max(until);
                self.changes.woken.extend(attempt.turns());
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

        let id = AttemptId(self.last.0 + 1);
        self.last = id;
        self.by_pod.extend(requests.iter().enumerate().map(|(i, request)| (request.pod.clone(), (id, i))));
        for request in &requests {
            for first in request.goal.prerequisites().iter().filter(|pod| ledger.binding(pod).is_some()) {
                self.followers.entry(first.clone()).or_default().push(request.pod.clone());
            }
        }
        let attempt = Attempt {
            open: requests.len(),
            unready: requests.len(),
            members: requests.into_iter().map(|request| AttemptMember::new(request, ledger)).collect(),
            stage: AttemptStage::Queued,
            started: now,
            caller_until: until,
            ready_at: now,
            spanning: SpanningClaims::default(),
        };
        self.attempts.insert(id, attempt);
        self.changes.woken.push(Work::Attempt(id));
        Ok(id)
    }

    /// What each pod of an attempt that has not ended would be told now.
    pub fn results_so_far(&self, id: AttemptId) -> Option<Vec<BindResult>> {
        let attempt = self.attempts.get(&id)?;
        let unfinished =
            || Cause::new(Reason::DevicesNotReady, "The bind is still under way. Repeat the call.");
        let pending = attempt.awaited().cloned().unwrap_or_else(unfinished);
        let results = attempt.members.iter().map(|member| member.result.clone());
        Some(results.map(|result| result.unwrap_or_else(|| Err(pending.clone()))).collect())
    }

    /// Takes in how far a pod of an attempt has come.
    pub(super) fn note_progress(&mut self, pod: &Pod, progress: &Progress, now: Moment) {
        let Some(&(id, position)) = self.by_pod.get(&pod.key) else { return };
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        let member = &mut attempt.members[position];
        match progress {
            Progress::Waiting(cause) if !ends_by_itself(cause) => {
                return self.end(&pod.key, Err(cause.clone()));
            }
            Progress::Served | Progress::Idle if pod.node.is_some() => return self.end(&pod.key, Ok(())),
            Progress::Served if member.request.goal == Goal::Admit => return self.end(&pod.key, Ok(())),
            _ => {}
        }
        let was_unready = member.is_unready();
        if matches!(std::mem::replace(&mut member.progress, progress.clone()), Progress::Waiting(_)) {
            attempt.ready_at = now;
        }
        attempt.unready = attempt.unready + usize::from(member.is_unready()) - usize::from(was_unready);
        if was_unready && attempt.unready == 0 {
            let own = Work::Pod(pod.key.clone());
            self.changes.woken.extend(attempt.turns().filter(|other| *other != own));
        }
    }

    /// Gives a pod its result. Before the first Binding, a failure ends the attempt for all its pods. What was reserved
    /// for a pod that failed is released in its next turn.
    pub(super) fn end(&mut self, pod: &PodKey, result: BindResult) {
        let Some(&(id, position)) = self.by_pod.get(pod) else { return };
        let Some(attempt) = self.attempts.get_mut(&id) else { return };
        // Once the last writes are being sent, no pod waits for another.
        let is_binding = attempt.stage == AttemptStage::Binding;
        match is_binding {
            true => self.changes.woken.push(Work::Pod(pod.clone())),
            false => self.changes.woken.extend(attempt.turns()),
        }
        let for_others = result.as_ref().err().filter(|_| !is_binding).map(|cause| {
            let message = format!("Pod {pod} of the same group cannot be bound: {}", cause.message);
            Err(Cause::new(Reason::GroupFailed, message))
        });
        let ending = if for_others.is_some() {
            &mut attempt.members[..]
        } else {
            &mut attempt.members[position..=position]
        };
        for member in ending.iter_mut().filter(|member| member.result.is_none()) {
            let result = for_others.as_ref().filter(|_| member.request.pod != *pod).unwrap_or(&result);
            attempt.open -= 1;
            attempt.unready -= usize::from(member.is_unready());
            member.result = Some(result.clone());
            self.by_pod.remove(&member.request.pod);
            self.changes.ended.push((member.request.clone(), result.clone()));
        }
        if attempt.open == 0
            && let Some(attempt) = self.attempts.remove(&id)
            && attempt.members.iter().all(|member| !member.request.goal.is_our_own())
        {
            self.results.push((id, attempt.members.into_iter().filter_map(|member| member.result).collect()));
        }
    }

    /// A pod is no longer on its way to a node. Those that wait for it go on if it is bound, and are otherwise placed anew.
    pub(super) fn note_arrival(&mut self, first: &PodKey, ledger: &Ledger) {
        if ledger.binding(first).is_some() {
            return;
        }
        let is_bound = ledger.any_pod(first).is_some_and(|pod| pod.node.is_some());
        for pod in self.followers.remove(first).into_iter().flatten() {
            if is_bound {
                self.changes.woken.push(Work::Pod(pod));
            } else if self
                .request_for(&pod)
                .is_some_and(|request| request.goal.prerequisites().contains(first))
            {
                let message = "A pod that its topology spread or affinity counts on was not bound.";
                self.end(&pod, Err(Cause::new(Reason::GroupFailed, message)));
            }
        }
    }

    /// Whether [`Self::changes`] has anything.
    pub(super) fn has_changes(&self) -> bool {
        !(self.changes.woken.is_empty() && self.changes.ended.is_empty())
    }

    /// Fails the attempts that have waited for a driver for `timeout`, and those whose caller has not come back.
    pub(super) fn expire(&mut self, timeout: Duration, ledger: &Ledger, now: Moment) {
        let mut expired = Vec::new();
        for attempt in self.attempts.values_mut() {
            // The pods that it waits for have deadlines of their own.
            let is_held_up = |member: &AttemptMember| {
                member.request.goal.prerequisites().iter().any(|pod| {
                    ledger.binding(pod).is_some_and(|binding| binding.pod.unbound().placed.is_some())
                })
            };
            if attempt.open_members().any(is_held_up) {
                attempt.ready_at = now;
            }
            let Some(cause) = attempt.expiry(timeout, now) else { continue };
            expired.extend(attempt.open_members().map(|member| (member.request.pod.clone(), cause.clone())));
        }
        expired.into_iter().for_each(|(pod, cause)| self.end(&pod, Err(cause)));
    }
}
