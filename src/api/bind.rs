//! Binds a group of pods. The controller binds those that may need devices, and this module binds the rest.
//!
//! Every pod is checked before anything is written for any. Pods without devices are bound last, and only if all others were.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{
    Api,
    failure::{Failure, check_name, check_pod_key},
    snapshot::{decode_pod, needs_of},
};
use crate::{
    cluster::{CallError, Leader},
    ledger::{AssumedPod, Ledger},
    model::{Cause, Kind, Name, NodeName, Pod, PodKey, Reason, Uid, is_label, is_subdomain},
    reconcile::{BindRequest, Goal, VictimCall},
    scheduler::TOPOLOGY_MISMATCH,
    wire::{self, Source},
};

/// How long our watches may take to show a pod or node that the caller has seen.
const WATCH_LAG: Duration = Duration::from_secs(2);
const CONCURRENT_REQUESTS: usize = 8;

/// A pod as a caller names it.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "RawPodName")]
pub(super) struct PodName {
    pub key: PodKey,
    pub uid: Option<Uid>,
}

/// Other fields are ignored, so that an entry of the `victims` of `fit` will do.
#[derive(Deserialize)]
#[serde(expecting = "a pod's namespace and name")]
struct RawPodName {
    namespace: Option<Name>,
    name: Name,
    uid: Option<Uid>,
}

impl From<RawPodName> for PodName {
    fn from(raw: RawPodName) -> Self {
        Self::new(raw.namespace, raw.name, raw.uid)
    }
}

impl PodName {
    /// The pod, unless it is gone or replaced.
    pub fn find_in<'a>(&self, ledger: &'a Ledger) -> Option<&'a Arc<Pod>> {
        ledger.any_pod(&self.key).filter(|pod| self.uid.as_ref().is_none_or(|uid| *uid == pod.uid))
    }
    /// Fills in the default namespace, and takes an empty UID for none.
    pub fn new(namespace: Option<Name>, name: Name, uid: Option<Uid>) -> Self {
        let namespace = namespace.filter(|namespace| !namespace.is_empty()).unwrap_or("default".into());
        Self { key: PodKey::new(namespace, name), uid: uid.filter(|uid| !uid.is_empty()) }
    }

    /// Refuses names that are too long.
    pub fn check(&self) -> Result<(), Failure> {
        check_pod_key(&self.key).and(check_name("UID", self.uid.as_deref().unwrap_or_default()))
    }
}

/// What a bind call asks for, apart from its pods and nodes.
#[derive(Clone, Default)]
pub(super) struct Terms {
    pub patience: Duration,
    /// What these pods free goes to those of the call.
    pub victims: Vec<PodName>,
    /// We are to evict them.
    pub evict: bool,
    /// The node was chosen by our filter and scores. If its NUMA zone has been taken since, refuse.
    pub advised: bool,
}

/// Whether one pod of a call was bound.
pub(super) type PodResult = Result<(), Failure>;

#[derive(Clone)]
struct CallPod {
    pod: Arc<Pod>,
    node: NodeName,
    zone: Option<i64>,
    /// This call has made it count as load.
    assumed: bool,
}

/// The position of the pod for which a whole group is refused, and why.
type Objection = (usize, Failure);

impl Api {
    /// The pods, from our cache if they wait there, else from the API server.
    pub(super) async fn look_up(&self, names: Vec<PodName>) -> Vec<Result<Arc<Pod>, Failure>> {
        let ledger = self.handle.ledger();
        let cached = |name: PodName| {
            let is_it = |pod: &&Arc<Pod>| {
                pod.node.is_none() && pod.scheduling.is_some() && name.uid.as_ref() == Some(&pod.uid)
            };
            (ledger.any_pod(&name.key).filter(is_it).cloned(), name)
        };
        let known: Vec<_> = names.into_iter().map(cached).collect();
        drop(ledger);
        let complete = |(known, name): (Option<Arc<Pod>>, PodName)| async move {
            let found = match known {
                Some(known) => known,
                None => self.fetch(&name.key).await?,
            };
            match name.uid.filter(|uid| *uid != found.uid) {
                Some(uid) => {
                    Err(Failure::unbindable(format!("Pod {} has UID {}, not {uid}.", name.key, found.uid)))
                }
                None => Ok(found),
            }
        };
        stream::iter(known).map(complete).buffered(CONCURRENT_REQUESTS).collect().await
    }

    async fn fetch(&self, pod: &PodKey) -> Result<Arc<Pod>, Failure> {
        if !(is_label(&pod.namespace) && is_subdomain(&pod.name)) {
            return Err(Failure::no_such_pod(pod));
        }
        let path = Source::of(Kind::Pod).stable().object(Some(&pod.namespace), &pod.name);
        let found = self.handle.cluster.get::<Box<RawValue>>(path).await;
        let json = found.map_err(|error| Failure::unavailable(format!("Cannot read pod {pod}: {error}")))?;
        decode_pod(json.ok_or_else(|| Failure::no_such_pod(pod))?.get())
    }

    /// Binds the pods, and returns the result of each. The work is a task of its own, so that it also ends tidily when the
    /// caller hangs up.
    pub(super) async fn bind(
        &self,
        wanted: Vec<(PodName, NodeName)>,
        terms: Terms,
    ) -> Result<Vec<PodResult>, Failure> {
        if self.handle.known_leader(WATCH_LAG).await != Leader::Us {
            return Err(Failure::unavailable(
                "This replica does not lead, and could not reach one that does. Repeat the call.",
            ));
        }
        let api = self.clone();
        let keys = wanted.iter().map(|(name, _)| name.key.clone()).collect::<Vec<_>>();
        let work = tokio::spawn(async move {
            let deadline = Instant::now() + terms.patience;
            let members = api.prepare(wanted, terms, deadline).await?;
            let outcomes = api.carry_out(&members, deadline).await;
            for (member, outcome) in members.iter().zip(&outcomes) {
                api.expected.lock().bind_ended(&member.pod.key);
                if member.assumed && outcome.is_err() {
                    api.handle.update(|state, _| state.ledger.forget_binding(&member.pod));
                }
            }
            Ok(outcomes)
        });
        let refuse_all = |(at, failure): Objection| {
            let outcome = |i| Err(if i == at { failure.clone() } else { for_the_group(&keys[at], &failure) });
            (0..keys.len()).map(outcome).collect()
        };
        Ok(work.await.map_err(|_| Failure::unavailable("claimant is stopping."))?.unwrap_or_else(refuse_all))
    }

    /// Checks every pod before anything is written for any, and has them count as load.
    async fn prepare(
        &self,
        wanted: Vec<(PodName, NodeName)>,
        terms: Terms,
        deadline: Instant,
    ) -> Result<Vec<CallPod>, Objection> {
        let (names, nodes): (Vec<_>, Vec<_>) = wanted.into_iter().unzip();
        let mut members = Vec::new();
        let mut named = BTreeSet::new();
        for (i, (found, node)) in self.look_up(names).await.into_iter().zip(nodes).enumerate() {
            let member =
                CallPod { pod: found.map_err(|failure| (i, failure))?, node, zone: None, assumed: false };
            member.check(&mut named).map_err(|failure| (i, failure))?;
            members.push(member);
        }
        let started = Instant::now();
        while !self.has_seen(&members) && started.elapsed() <= WATCH_LAG {
            tokio::time::sleep(Duration::from_millis(5).max(started.elapsed() / 4)).await;
        }
        if !terms.victims.is_empty() {
            self.await_victims(&members, &terms, deadline).await.map_err(|failure| (0, failure))?;
        }
        let api = self.clone();
        self.off_thread(move || api.assume_bound(members, terms)).await
    }

    /// A victim that is gone or replaced has left already.
    async fn await_victims(&self, members: &[CallPod], terms: &Terms, deadline: Instant) -> PodResult {
        if !self.handle.read(|state, _| state.settings.preemption) {
            return Err(Failure::malformed("victims needs claimant to run with --preemption."));
        }
        let unbound = members.iter().filter(|member| member.pod.node.is_none());
        let pods: Vec<_> =
            unbound.map(|member| AssumedPod { pod: member.pod.clone(), node: member.node.clone() }).collect();
        if pods.iter().any(|binding| binding.pod.key.namespace != pods[0].pod.key.namespace) {
            return Err(Failure::malformed("The pods of a call with victims must be in one namespace."));
        }
        let ledger = self.handle.ledger();
        let running =
            terms.victims.iter().filter_map(|name| name.find_in(&ledger)).filter(|pod| !pod.is_done());
        let victims: BTreeMap<_, _> = running.map(|pod| (&pod.key, pod)).collect();
        let call = VictimCall { pods, victims: victims.into_values().cloned().collect(), evict: terms.evict };
        drop(ledger);
        Ok(self.handle.await_victims(call, deadline.saturating_duration_since(Instant::now())).await?)
    }

    async fn carry_out(&self, members: &[CallPod], deadline: Instant) -> Vec<PodResult> {
        let with_devices = || members.iter().filter(|member| member.pod.may_need_devices());
        let request = |it: &CallPod| BindRequest::new(&it.pod, &it.node, it.zone, Goal::Bind);
        let patience = deadline.saturating_duration_since(Instant::now()).max(Duration::from_secs(1));
        let results = self.handle.bind(with_devices().map(request).collect(), patience).await;
        let outcomes: Vec<PodResult> =
            results.into_iter().map(|result| result.map_err(Failure::from)).collect();
        let failures = with_devices()
            .zip(&outcomes)
            .filter_map(|(member, outcome)| Some((member, outcome.as_ref().err()?)));
        let culprit = failures.min_by_key(|(_, failure)| failure.is_secondary());
        let blocked = culprit.map(|(member, failure)| for_the_group(&member.pod.key, failure));

        let mut outcomes = outcomes.into_iter();
        let mut all = Vec::new();
        for CallPod { pod, node, .. } in members {
            let known = match &blocked {
                _ if pod.may_need_devices() => {
                    Some(outcomes.next().unwrap_or(Err(Failure::unavailable("Repeat the call."))))
                }
                _ if pod.node.is_some() => Some(Ok(())),
                blocked => blocked.clone().map(Err),
            };
            all.push(async move {
                match known {
                    Some(outcome) => outcome,
                    None => self.bind_plain(pod, node).await,
                }
            });
        }
        stream::iter(all).buffered(CONCURRENT_REQUESTS).collect().await
    }

    async fn bind_plain(&self, pod: &Pod, node: &NodeName) -> PodResult {
        self.handle.cluster.hold_off().await;
        match self.handle.cluster.call(wire::binding(&pod.key, json!({"uid": pod.uid}), node)).await {
            Ok(_) => Ok(()),
            Err(CallError::NotFound(_)) => Err(Failure::no_such_pod(&pod.key)),
            // An earlier call may have got there first, or this one may have landed after all.
            Err(error) => {
                let now = self.fetch(&pod.key).await?;
                match &now.node {
                    Some(bound) if now.uid == pod.uid && bound == node => Ok(()),
                    Some(other) => Err(bound_elsewhere(&pod.key, other)),
                    None => Err(error.into()),
                }
            }
        }
    }
}

fn bound_elsewhere(pod: &PodKey, node: &NodeName) -> Failure {
    Failure::unbindable(format!("Pod {pod} is already bound to node {node}."))
}

fn for_the_group(culprit: &PodKey, failure: &Failure) -> Failure {
    let message = format!("Pod {culprit} of the same group is not bound: {}", failure.message);
    Failure::new(failure.status, Reason::GroupFailed.as_str(), message)
}

impl CallPod {
    fn check(&self, named: &mut BTreeSet<PodKey>) -> PodResult {
        let pod = &self.pod;
        let problem = match &pod.node {
            Some(other) if *other != self.node => return Err(bound_elsewhere(&pod.key, other)),
            _ if !named.insert(pod.key.clone()) => "is named twice",
            _ if !pod.is_live() => "has ended or is being deleted",
            _ if pod.unbound().is_gated() => "has scheduling gates",
            _ => return Ok(()),
        };
        Err(Failure::unbindable(format!("Pod {} {problem}.", pod.key)))
    }
}

impl Api {
    fn has_seen(&self, members: &[CallPod]) -> bool {
        let ledger = self.handle.ledger();
        members.iter().all(|CallPod { pod, node, .. }| {
            (!pod.may_need_devices() || ledger.latest_taking_turns(pod).is_some())
                && ledger.node(node).is_some()
        })
    }

    /// Chooses each pod's NUMA zone, and has it count as load on its node.
    fn assume_bound(&self, mut members: Vec<CallPod>, terms: Terms) -> Result<Vec<CallPod>, Objection> {
        let choosing = self.choosing_zones.lock();
        let snapshot = self.snapshot();
        if let Some(i) = members.iter().position(|member| snapshot.ledger().node(&member.node).is_none()) {
            return Err((i, Cause::node_not_found(&members[i].node).into()));
        }
        let unbound = |member: &&mut CallPod| member.pod.node.is_none();
        let wanted: Vec<_> =
            members.iter().map(|member| (needs_of(&snapshot, &member.pod), member.node.clone())).collect();
        for (i, (member, zone)) in members.iter_mut().zip(snapshot.zones(&wanted)).enumerate() {
            match zone {
                Err(refusal) if terms.advised && unbound(&member) && refusal.reason == TOPOLOGY_MISMATCH => {
                    let reason = refusal.reason.as_str();
                    return Err((i, Failure::new(http::StatusCode::CONFLICT, reason, refusal.message())));
                }
                zone => member.zone = zone.unwrap_or_default(),
            }
        }
        for CallPod { pod, node, assumed, .. } in members.iter_mut().filter(unbound) {
            let binding = AssumedPod { pod: pod.clone(), node: node.clone() };
            *assumed = self.handle.update(|state, _| state.ledger.assume_bound(binding));
            if terms.advised {
                self.expected.lock().bind_arrived(&pod.key, node, Instant::now());
            }
        }
        // A snapshot learns what a pod takes of a zone from its binding, which may be over before the next call comes.
        if snapshot.ledger().has_topologies() {
            self.snapshot();
        }
        drop(choosing);
        members.iter().for_each(|member| self.refused.lock().remove(&member.pod.key));
        Ok(members)
    }
}
