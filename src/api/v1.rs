//! claimant's own protocol, which `docs/openapi.json` describes. `fit` only reads, and `bind` allocates and binds.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use http::StatusCode;
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{
    Api, MEMORY_BYTES,
    bind::{PodName, Terms},
    call::{Answer, Call},
    failure::{Failure, NodeList, check_name, check_nodes, parse, pod_size},
    snapshot::{decode_pod, needs_of},
    what_if::{Fitted, MAX_ABSENT, Sight, Victim, WhatIf},
};
use crate::{
    model::{GroupTopology, Kind, MAX_GROUP, Name, NodeName, Pod, Uid},
    scheduler::{
        Evidence, NodeSet, Query, Ranking, Refusal, Snapshot, Unschedulable, VOLUMES_FIELD,
        has_volumes_to_bind, unchecked_fields,
    },
    server::{Charge, MemoryBudget},
    wire::AtMost,
};

/// The document that `/v1/openapi.json` serves.
pub(super) const OPENAPI: &str = include_str!("../../docs/openapi.json");

/// What a pod that a call only names is taken to need once it is looked up.
const NAMED_POD_BYTES: usize = 8 << 10;
/// After this long a `fit` call is answered with what is known by then.
const FIT_DEADLINE: Duration = Duration::from_secs(10);
/// A prefix of 253 bytes, a slash and a name of 63.
const MAX_LABEL_BYTES: usize = 317;
const DEFAULT_TIMEOUT_SECONDS: u64 = 30;
const MAX_TIMEOUT_SECONDS: u64 = 3600;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with pods")]
struct FitBody<'a> {
    #[serde(borrow)]
    pods: AtMost<&'a RawValue, MAX_GROUP>,
    nodes: Option<NodeList<NodeName>>,
    limit: Option<usize>,
    topology: Option<TopologyRequest>,
    without: Option<AtMost<PodName, MAX_ABSENT>>,
    preempt: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with required, preferred or both")]
struct TopologyRequest {
    required: Option<Name>,
    preferred: Option<AtMost<Name, { GroupTopology::MAX_PREFERRED }>>,
}

impl TopologyRequest {
    fn checked(self) -> Result<GroupTopology, Failure> {
        let required = self.required.filter(|label| !label.is_empty());
        let topology =
            GroupTopology { required, preferred: self.preferred.map(|labels| labels.0).unwrap_or_default() };
        if topology.labels().any(|label| label.len() > MAX_LABEL_BYTES) {
            return Err(Failure::malformed(format!(
                "topology has a label of more than {MAX_LABEL_BYTES} bytes."
            )));
        }
        Ok(topology)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a pod's namespace and name, or a Pod with a spec")]
struct Reference {
    namespace: Option<Name>,
    name: Name,
    uid: Option<Uid>,
}

#[derive(Serialize)]
struct Fit<'a> {
    fits: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    victims: Option<Vec<Victim>>,
    pods: Vec<PodFit<'a>>,
}

#[derive(Serialize)]
struct PodFit<'a> {
    namespace: &'a str,
    name: &'a str,
    uid: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<&'a str>,
    nodes: Vec<RankedNode<'a>>,
    refused: Vec<RefusedNode<'a>>,
    unchecked: Vec<&'static str>,
}

#[derive(Serialize)]
struct RankedNode<'a> {
    node: &'a str,
    score: f64,
    load: f64,
    topology: f64,
    preference: u32,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    misaligned: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    zone: Option<i64>,
}

#[derive(Serialize)]
struct RefusedNode<'a> {
    node: &'a str,
    reason: &'a str,
    message: &'a str,
}

fn check_not_empty<T>(pods: &[T]) -> Result<(), Failure> {
    match pods {
        [] => Err(Failure::malformed(format!("pods has 0 entries, and must have 1 to {MAX_GROUP}."))),
        _ => Ok(()),
    }
}

enum GivenPod {
    Inline(Arc<Pod>),
    Named(PodName),
}

fn entry(json: &RawValue, position: usize) -> Result<GivenPod, Failure> {
    let mut entry: Value = parse(json.get().as_bytes())?;
    if entry.get("spec").is_none() {
        let Reference { namespace, name, uid } =
            Reference::deserialize(entry).map_err(|error| Failure::malformed(error.to_string()))?;
        let name = PodName::new(namespace, name, uid);
        name.check()?;
        return Ok(GivenPod::Named(name));
    }
    // A draft may have no name yet.
    let name = &entry["metadata"]["name"];
    let metadata = &entry["metadata"];
    if (name.is_null() || name == "") && (metadata.is_object() || metadata.is_null()) {
        entry["metadata"]["name"] = format!("unnamed-{position}").into();
    }
    decode_pod(&entry.to_string()).map(GivenPod::Inline)
}

/// A `fit` call, decoded.
struct FitCall {
    entries: Vec<GivenPod>,
    nodes: Option<Vec<NodeName>>,
    limit: Option<usize>,
    topology: Option<GroupTopology>,
    what_if: WhatIf,
    /// For the memory that the rest takes.
    charge: Charge,
}

/// Repeating such a call would not help, however idle we are.
fn never_enough_memory() -> Failure {
    let message = format!(
        "The body and its decoded pods take more than {} MiB. Name the pods, or leave out the fields that do not bear on their nodes.",
        MEMORY_BYTES >> 20
    );
    Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "RequestTooLarge", message)
}

fn read_fit(body: &[u8], memory: &MemoryBudget) -> Result<FitCall, Failure> {
    let FitBody { pods: AtMost(pods), nodes, limit, topology, without, preempt } = parse(body)?;
    let what_if = WhatIf::new(without.map(|pods| pods.0).unwrap_or_default(), preempt.unwrap_or(false))?;
    let topology = topology.map(TopologyRequest::checked).transpose()?;
    check_not_empty(&pods)?;
    let nodes = nodes.map(|nodes| check_nodes(nodes.0)).transpose()?;
    let mut size =
        nodes.iter().flatten().map(|name| size_of::<NodeName>() + name.len()).sum::<usize>() + what_if.size();
    let mut charge = memory.charge(size)?;
    let mut entries = Vec::new();
    for (position, json) in pods.into_iter().enumerate() {
        let placed = |failure: Failure| Failure::malformed(format!("pods[{position}]: {}", failure.message));
        size += pod_size(json.get()).map_err(placed)?.max(NAMED_POD_BYTES);
        if size + body.len() > MEMORY_BYTES {
            return Err(never_enough_memory());
        }
        memory.raise(&mut charge, size)?;
        entries.push(entry(json, position).map_err(placed)?);
    }
    Ok(FitCall { entries, nodes, limit, topology, what_if, charge })
}

/// Answers where the pods fit, or why they do not. Nothing is held for them.
pub(super) async fn fit(api: Api, Call { body, anonymous }: Call) -> Result<Answer, Failure> {
    let memory = api.memory.clone();
    let FitCall { entries, nodes, limit, topology, what_if, charge } =
        api.off_thread(move || read_fit(&body, &memory)).await?;
    let names = entries
        .iter()
        .filter_map(|entry| if let GivenPod::Named(name) = entry { Some(name.clone()) } else { None });
    let mut found = api.look_up(names.collect()).await.into_iter();
    let resolve = |entry| if let GivenPod::Inline(pod) = entry { Some(Ok(pod)) } else { found.next() };
    let pods: Vec<_> = entries.into_iter().filter_map(resolve).collect::<Result<_, _>>()?;
    let mut keys = BTreeSet::new();
    if let Some(twice) = pods.iter().find(|pod| !keys.insert(&pod.key)) {
        return Err(Failure::unbindable(format!("Pod {} is named twice.", twice.key)));
    }
    let knows_budgets = api.handle.read(|state, _| state.listed.include(&Kind::FOR_PREEMPTING));
    let stop = StopOnDrop::default();
    let stopped = stop.0.clone();
    let answer = async {
        let turn = match pods.len() {
            1 if !what_if.preempt => None,
            _ => api.group_searches.clone().acquire_owned().await.ok(),
        };
        api.with_snapshot(move |_, snapshot| {
            // Both last as long as the work does, even if the caller hangs up.
            let _held = (charge, turn);
            let query = Query {
                nodes: NodeSet::new(nodes.as_deref()),
                topology: topology.as_ref(),
                stop: Some(&stopped),
                ..Query::default()
            };
            let sight = Sight { anonymous, knows_budgets };
            answer_fit(snapshot, &pods, query, &what_if, limit.unwrap_or(usize::MAX), sight)
        })
        .await
    };
    let mut answer = std::pin::pin!(answer);
    if let Ok(answer) = tokio::time::timeout(FIT_DEADLINE, &mut answer).await {
        return Ok(answer);
    }
    drop(stop);
    Ok(answer.await)
}

/// Ends a search when it is dropped, as it is when the caller hangs up.
#[derive(Default)]
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn answer_fit(
    snapshot: &Snapshot,
    pods: &[Arc<Pod>],
    query: Query,
    what_if: &WhatIf,
    limit: usize,
    sight: Sight,
) -> Answer {
    let snapshot = &what_if.scenario(snapshot, pods);
    let needs: Vec<_> = pods.iter().map(|pod| needs_of(snapshot, pod)).collect();
    let query = Query { ranks_all: pods.len() == 1, ..query };
    let Fitted { result, victims, note } = what_if.place(&needs, snapshot, query, sight);
    let mut rankings = vec![Ranking::default(); pods.len()];
    let outcome = match result {
        Ok(placed) => {
            for ((ranking, assignment), needs) in rankings.iter_mut().zip(placed.pods).zip(&needs) {
                *ranking = assignment.ranking;
                ranking.refused.truncate(limit);
                snapshot.diagnose(needs, query, ranking);
                if sight.anonymous {
                    ranking.hide_holders();
                }
            }
            Ok(placed.score)
        }
        Err(Unschedulable { refusal, evidence }) => {
            match evidence {
                Evidence::NoNode(ranking) => rankings[0] = ranking,
                Evidence::NoRoom(shortage) => rankings[shortage.pod] = shortage.ranking,
                Evidence::OnNode(..) | Evidence::None => {}
            }
            Err(refusal)
        }
    };
    let refusal = outcome.as_ref().err();
    let pods =
        pods.iter().zip(&rankings).map(|(pod, ranking)| pod_fit(pod, ranking, limit, snapshot)).collect();
    Answer::ok(&Fit {
        fits: outcome.is_ok(),
        score: outcome.as_ref().ok().copied().flatten(),
        reason: refusal.map(|refusal| refusal.reason.as_str()),
        message: refusal.map_or(note, Refusal::message).into(),
        victims,
        pods,
    })
}

fn pod_fit<'a>(pod: &'a Pod, ranking: &'a Ranking, limit: usize, snapshot: &Snapshot) -> PodFit<'a> {
    let ranked = ranking.fits.iter().take(limit).map(|fit| RankedNode {
        node: &fit.node,
        score: fit.score(),
        load: fit.load,
        topology: fit.topology,
        preference: fit.preference,
        misaligned: fit.misaligned,
        zone: fit.zone.filter(|zone| *zone >= 0),
    });
    let refused = |(node, refusal): &'a (NodeName, Refusal)| RefusedNode {
        node,
        reason: refusal.reason.as_str(),
        message: refusal.message(),
    };
    let mut unchecked = unchecked_fields(pod, snapshot.ledger());
    // `bind` binds no volume, so such a pod would never start unless the caller sees to that.
    if has_volumes_to_bind(pod, snapshot.ledger()) && !unchecked.contains(&VOLUMES_FIELD) {
        unchecked.insert(0, VOLUMES_FIELD);
    }
    PodFit {
        namespace: &pod.key.namespace,
        name: &pod.key.name,
        uid: &pod.uid,
        node: ranking.fits.first().map(|best| &*best.node),
        nodes: ranked.collect(),
        refused: ranking.refused.iter().take(limit).map(refused).collect(),
        unchecked,
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", expecting = "an object with pods")]
struct BindBody {
    pods: AtMost<PodOnNode, MAX_GROUP>,
    timeout_seconds: Option<u64>,
    victims: Option<AtMost<PodName, MAX_GROUP>>,
    evict: Option<bool>,
}

#[derive(Deserialize)]
#[serde(expecting = "a pod's namespace, name and node")]
struct PodOnNode {
    namespace: Option<Name>,
    name: Name,
    uid: Option<Uid>,
    node: NodeName,
}

#[derive(Serialize)]
struct Bind<'a> {
    bound: bool,
    #[serde(flatten)]
    why: Option<&'a Failure>,
    pods: Vec<PodBind<'a>>,
}

#[derive(Serialize)]
struct PodBind<'a> {
    namespace: &'a str,
    name: &'a str,
    node: &'a str,
    bound: bool,
    #[serde(flatten)]
    why: Option<&'a Failure>,
}

/// Binds the pods to the given nodes with their devices, and answers with the result of each.
pub(super) async fn bind(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    let BindBody { pods: AtMost(pods), timeout_seconds, victims, evict } =
        api.off_thread(move || parse(&body)).await?;
    check_not_empty(&pods)?;
    let _charge = api.memory.charge(pods.len() * NAMED_POD_BYTES)?;
    let seconds = timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    if !(1..=MAX_TIMEOUT_SECONDS).contains(&seconds) {
        return Err(Failure::malformed(format!(
            "timeoutSeconds must be between 1 and {MAX_TIMEOUT_SECONDS}."
        )));
    }
    let wanted: Vec<_> =
        pods.into_iter().map(|pod| (PodName::new(pod.namespace, pod.name, pod.uid), pod.node)).collect();
    for (pod, node) in &wanted {
        pod.check().and(check_name("node", node))?;
    }
    let victims = victims.map(|victims| victims.0).unwrap_or_default();
    victims.iter().try_for_each(PodName::check)?;
    let patience = Duration::from_secs(seconds);
    let terms = Terms { patience, advised: false, victims, evict: evict.unwrap_or_default() };
    let outcomes = api.bind(wanted.clone(), terms).await?;
    let failures = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
    let cause = failures.min_by_key(|failure| failure.is_secondary());
    let pods = wanted.iter().zip(&outcomes).map(|((PodName { key, .. }, node), outcome)| PodBind {
        namespace: &key.namespace,
        name: &key.name,
        node,
        bound: outcome.is_ok(),
        why: outcome.as_ref().err(),
    });
    let status = cause.map_or(StatusCode::OK, |failure| failure.status);
    Ok(Answer::new(status, &Bind { bound: cause.is_none(), why: cause, pods: pods.collect() }))
}

/// The answer to a call that has failed as a whole.
pub(super) fn error(failure: &Failure) -> Answer {
    Answer::new(failure.status, failure)
}
