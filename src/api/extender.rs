//! kube-scheduler's extender protocol. Its keys are the names of Go fields, and unused ones are null.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use super::{
    Api,
    bind::{PodName, Terms},
    call::{Answer, Call},
    failure::{Failure, NodeList, check_name, check_nodes, parse},
    snapshot::{decode_pod, needs_of, rank_feasible},
};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{ClaimKey, Name, NodeName, PodKey, Uid},
    scheduler::{Refusal, RefusalReason},
    wire::{AtMost, AtMostEntries},
};

/// The scheduler waits five seconds unless it is told otherwise.
const BIND_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", expecting = "an object with Pod, and Nodes or NodeNames")]
struct Offer<'a> {
    #[serde(borrow)]
    pod: &'a RawValue,
    #[serde(borrow)]
    nodes: Option<Nodes<'a>>,
    node_names: Option<NodeList<NodeName>>,
}

#[derive(Deserialize, Serialize)]
struct Nodes<'a> {
    #[serde(borrow)]
    items: Option<NodeList<&'a RawValue>>,
}

#[derive(Deserialize)]
struct Object<T> {
    metadata: T,
}

impl<'a> Offer<'a> {
    fn items(&self) -> impl Iterator<Item = &'a RawValue> {
        self.nodes.iter().flat_map(|list| &list.items).flat_map(|items| &items.0).copied()
    }

    fn names(&self) -> Result<Vec<NodeName>, Failure> {
        #[derive(Deserialize)]
        struct Named {
            name: NodeName,
        }
        let name =
            |node: &RawValue| parse(node.get().as_bytes()).map(|node: Object<Named>| node.metadata.name);
        match (&self.nodes, &self.node_names) {
            (None, None) => Err(Failure::malformed("The request has neither Nodes nor NodeNames.")),
            (_, Some(names)) => check_nodes(names.0.clone()),
            (Some(_), None) => check_nodes(self.items().map(name).collect::<Result<_, _>>()?),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Filtered<'a> {
    nodes: Option<Nodes<'a>>,
    node_names: Option<Vec<&'a NodeName>>,
    failed_nodes: BTreeMap<&'a NodeName, String>,
    /// Unlike `failed_nodes`, these are not searched for victims.
    failed_and_unresolvable_nodes: BTreeMap<&'a NodeName, String>,
    error: String,
}

/// The text of a refusal. The scheduler tallies nodes by it, and tries again whenever it changes. So it leaves out
/// what differs from node to node, and from moment to moment.
pub(super) fn steady_text(refusal: &Refusal) -> String {
    let text = refusal.reason.gist().unwrap_or(refusal.message());
    format!("claimant: {}: {}", refusal.reason.as_str(), text.trim_end_matches('.'))
}

/// Answers `filter` with the offered nodes on which the pod can get its devices.
pub(super) async fn filter(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    api.with_snapshot(move |api, snapshot| {
        let offer: Offer = parse(&body)?;
        let needs = needs_of(snapshot, &decode_pod(offer.pod.get())?);
        let names = offer.names()?;
        let ranking = rank_feasible(snapshot, &needs, &names, true);
        let texts = |undecided: bool| -> BTreeMap<_, _> {
            let refused = ranking
                .refused
                .iter()
                .filter(|(_, refusal)| (refusal.reason == RefusalReason::UNDECIDED) == undecided);
            refused.map(|(node, refusal)| (node, steady_text(refusal))).collect()
        };
        let refused = texts(false);
        let undecided = texts(true);
        let passes = |name: &&NodeName| !refused.contains_key(name) && !undecided.contains_key(name);
        // After an error the scheduler tries again soon, and does not call the pod unschedulable.
        let error = undecided.values().next().filter(|_| !names.iter().any(|name| passes(&name))).cloned();
        api.note_verdict(&needs, names.iter().any(|name| passes(&name)));
        let whole =
            || offer.items().zip(&names).filter(|(_, name)| passes(name)).map(|(node, _)| node).collect();
        Ok(Answer::ok(&Filtered {
            nodes: offer.node_names.is_none().then(|| Nodes { items: Some(AtMost(whole())) }),
            node_names: offer.node_names.as_ref().map(|_| names.iter().filter(passes).collect()),
            failed_nodes: undecided,
            failed_and_unresolvable_nodes: refused,
            error: error.unwrap_or_default(),
        }))
    })
    .await
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Priority<'a> {
    host: &'a NodeName,
    score: u8,
}

/// Answers `prioritize` with a score from 0 to 10 for each offered node.
pub(super) async fn prioritize(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    api.with_snapshot(move |api, snapshot| {
        let offer: Offer = parse(&body)?;
        let pod = decode_pod(offer.pod.get())?;
        let names = offer.names()?;
        let mut scores = HashMap::new();
        if api.scores_plain_pods || pod.may_need_devices() {
            let now = Instant::now();
            let needs = needs_of(snapshot, &pod);
            let fits = rank_feasible(snapshot, &needs, &names, true).fits;
            let ledger = snapshot.ledger();
            let has_devices = |pod: &PodKey| {
                !ledger.earmarks_of(pod).is_empty()
                    || ledger.claims_of(pod).any(|claim| claim.allocation.is_some())
            };
            let mut expected = api.expected.lock();
            expected.prune(now, has_devices);
            scores.extend(expected.scores(&pod.key, fits, now));
        }
        let priority = |host| Priority { host, score: scores.get(host).copied().unwrap_or(0) };
        Ok(Answer::ok(&names.iter().map(priority).collect::<Vec<_>>()))
    })
    .await
}

#[derive(Deserialize)]
#[serde(
    rename_all = "PascalCase",
    expecting = "an object with Pod, and NodeNameToVictims or NodeNameToMetaVictims"
)]
struct Preemption<'a> {
    #[serde(borrow)]
    pod: &'a RawValue,
    node_name_to_victims: Option<Proposals<Object<Identity>>>,
    node_name_to_meta_victims: Option<Proposals<Identity>>,
}

/// kube-scheduler proposes a tenth of the nodes by default, and can evict no more pods than a node runs.
type Proposals<T> = AtMostEntries<NodeName, Victims<T>, 2000>;

#[derive(Deserialize, Serialize)]
struct Victims<T> {
    #[serde(rename = "Pods")]
    pods: Option<AtMost<T, 512>>,
    #[serde(rename = "NumPDBViolations", default)]
    violations: i64,
}

#[derive(Deserialize, Serialize)]
struct Identity {
    /// A MetaPod spells it in capitals, and a pod's metadata does not.
    #[serde(rename = "UID", alias = "uid")]
    uid: Uid,
}

/// Answers `preempt` with the proposed nodes on which the victims would free enough devices.
pub(super) async fn preempt(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    api.with_snapshot(move |api, snapshot| {
        let request: Preemption = parse(&body)?;
        let needs = needs_of(snapshot, &decode_pod(request.pod.get())?);
        let mut proposed: BTreeMap<_, _> =
            request.node_name_to_meta_victims.into_iter().flat_map(|all| all.0).collect();
        for (node, Victims { pods, violations }) in
            request.node_name_to_victims.into_iter().flat_map(|all| all.0)
        {
            let pods = pods.map(|pods| AtMost(pods.0.into_iter().map(|pod| pod.metadata).collect()));
            proposed.insert(node, Victims { pods, violations });
        }
        proposed.retain(|node, victims| {
            let victims = victims.pods.iter().flat_map(|pods| &pods.0).map(|victim| &victim.uid).collect();
            let freed = freed_claims(snapshot.ledger(), node, &victims);
            snapshot.fits_after_eviction(&needs, node, &freed)
        });
        api.note_verdict(&needs, !proposed.is_empty());
        Ok(Answer::ok(&json!({"NodeNameToMetaVictims": proposed})))
    })
    .await
}

/// The claims that are released when these pods go.
fn freed_claims(ledger: &Ledger, node: &NodeName, victims: &BTreeSet<&Uid>) -> BTreeSet<ClaimKey> {
    let view = ledger.node(node).map(|node| ledger.view(node)).unwrap_or_default();
    let claims =
        view.uses().filter_map(|used| ledger.claim(&used.holder)).filter(|claim| claim.has_finalizer());
    let freed = claims
        .filter(|c| !c.reserved_for.is_empty() && c.reserved_for.iter().all(|by| victims.contains(&by.uid)));
    freed.map(|claim| claim.key.clone()).collect()
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", expecting = "an object with PodName, PodNamespace, PodUID and Node")]
struct BindingArgs {
    pod_name: Name,
    pod_namespace: Option<Name>,
    #[serde(rename = "PodUID")]
    pod_uid: Option<Uid>,
    node: NodeName,
}

/// Answers `bind` once the pod has its devices and is bound, or cannot be.
pub(super) async fn bind(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    let BindingArgs { pod_name, pod_namespace, pod_uid, node } = api.off_thread(move || parse(&body)).await?;
    let pod = PodName::new(pod_namespace, pod_name, pod_uid);
    pod.check().and(check_name("node", &node))?;
    api.bind(vec![(pod, node)], Terms { patience: BIND_PATIENCE, advised: true, ..Terms::default() })
        .await?
        .into_iter()
        .collect::<Result<(), _>>()?;
    Ok(Answer::ok(&json!({"Error": ""})))
}

/// A failure of a call whose answer has a place for an error. The scheduler reads it only with status 200.
pub(super) fn error_within(failure: &Failure) -> Answer {
    failure.within_protocol(|text| json!({"Error": text}))
}

/// A failure of any other call, with its HTTP status.
pub(super) fn error(failure: &Failure) -> Answer {
    Answer { status: failure.status, ..error_within(failure) }
}

impl Api {
    fn note_verdict(&self, needs: &Needs, has_a_node: bool) {
        let mut refused = self.refused.lock();
        if has_a_node { refused.remove(&needs.pod.key) } else { refused.add(needs) }
    }
}
