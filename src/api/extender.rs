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
    desk::{Applicant, Desk},
    failure::{Failure, NodeList, check_name, check_nodes, parse},
    routes::{Answer, Call},
};
use crate::{
    ledger::Ledger,
    model::{ClaimKey, Name, NodeName, Uid},
    scoring::{Refusal, Subject},
    wire::{AtMost, AtMostEntries},
};

/// The scheduler waits five seconds unless it is told otherwise.
const BIND_PATIENCE: Duration = Duration::from_secs(4);

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", expecting = "an object with Pod, and Nodes or NodeNames")]
struct Offer<'a> {
    #[serde(borrow, alias = "pod")]
    pod: &'a RawValue,
    #[serde(borrow, alias = "nodes")]
    nodes: Option<Nodes<'a>>,
    #[serde(alias = "nodenames", alias = "nodeNames")]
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
    failed_nodes: BTreeMap<&'a NodeName, &'a str>,
    /// Unlike `failed_nodes`, these are not searched for victims.
    failed_and_unresolvable_nodes: BTreeMap<&'a NodeName, String>,
    error: &'a str,
}

/// The scheduler tallies nodes by this text, and tries again whenever it changes. So it leaves out
/// what differs from node to node, and from moment to moment.
pub(super) fn steady_text(refusal: &Refusal) -> String {
    let text = refusal.ground.gist().unwrap_or(refusal.message());
    format!("claimant: {}: {}", refusal.ground.as_str(), text.trim_end_matches('.'))
}

pub(super) async fn filter(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    api.at_desk(move |desk| {
        let offer: Offer = parse(&body)?;
        let (subject, names) = (desk.subject(&Applicant::decode(offer.pod.get())?), offer.names()?);
        let ranking = desk.second_opinion(&subject, &names, true);
        let refused: BTreeMap<_, _> =
            ranking.refused.iter().map(|(node, refusal)| (node, steady_text(refusal))).collect();
        let passes = |name: &&NodeName| !refused.contains_key(name);
        desk.note_verdict(&subject, names.iter().any(|name| passes(&name)));
        let whole =
            || offer.items().zip(&names).filter(|(_, name)| passes(name)).map(|(node, _)| node).collect();
        Ok(Answer::ok(&Filtered {
            nodes: offer.node_names.is_none().then(|| Nodes { items: Some(AtMost(whole())) }),
            node_names: offer.node_names.as_ref().map(|_| names.iter().filter(passes).collect()),
            failed_nodes: BTreeMap::new(),
            failed_and_unresolvable_nodes: refused,
            error: "",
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

pub(super) async fn prioritize(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    let scores_plain_pods = api.scores_plain_pods;
    api.at_desk(move |desk| {
        let offer: Offer = parse(&body)?;
        let (applicant, names) = (Applicant::decode(offer.pod.get())?, offer.names()?);
        let mut scores = HashMap::new();
        if scores_plain_pods || applicant.pod.may_need_devices() {
            let (now, subject) = (Instant::now(), desk.subject(&applicant));
            let fits = desk.second_opinion(&subject, &names, true).fits;
            scores.extend(desk.steering.scores(&applicant.pod.key, fits, now));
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
    #[serde(borrow, alias = "pod")]
    pod: &'a RawValue,
    #[serde(alias = "nodeNameToVictims")]
    node_name_to_victims: Option<Proposals<Object<Identity>>>,
    #[serde(alias = "nodeNameToMetaVictims")]
    node_name_to_meta_victims: Option<Proposals<Identity>>,
}

/// kube-scheduler proposes a tenth of the nodes by default, and can evict no more pods than a node runs.
type Proposals<T> = AtMostEntries<NodeName, Victims<T>, 2000>;

#[derive(Deserialize, Serialize)]
struct Victims<T> {
    #[serde(rename = "Pods", alias = "pods")]
    pods: Option<AtMost<T, 512>>,
    #[serde(rename = "NumPDBViolations", alias = "numPDBViolations", default)]
    violations: i64,
}

#[derive(Deserialize, Serialize)]
struct Identity {
    #[serde(rename = "UID", alias = "uid")]
    uid: Uid,
}

pub(super) async fn preempt(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    api.at_desk(move |desk| {
        let request: Preemption = parse(&body)?;
        let subject = desk.subject(&Applicant::decode(request.pod.get())?);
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
            let freed = desk.handle.read(|state, _| freed_claims(state.ledger(), node, &victims));
            desk.fleet.fits_after_eviction(&subject, node, &freed)
        });
        desk.note_verdict(&subject, !proposed.is_empty());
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
struct Binding {
    #[serde(alias = "podName")]
    pod_name: Name,
    #[serde(alias = "podNamespace")]
    pod_namespace: Option<Name>,
    #[serde(rename = "PodUID", alias = "podUID")]
    pod_uid: Option<Uid>,
    #[serde(alias = "node")]
    node: NodeName,
}

pub(super) async fn bind(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    let Binding { pod_name, pod_namespace, pod_uid, node } = api.off_thread(move || parse(&body)).await?;
    let pod = PodName::new(pod_namespace, pod_name, pod_uid);
    pod.check().and(check_name("node", &node))?;
    api.bind(vec![(pod, node)], Terms { patience: BIND_PATIENCE, advised: true })
        .await?
        .into_iter()
        .collect::<Result<(), _>>()?;
    Ok(Answer::ok(&json!({"Error": ""})))
}

/// For the calls whose answer has a place for an error. The scheduler reads it only with status 200.
pub(super) fn error_within(failure: &Failure) -> Answer {
    Answer::new(failure.status_within_protocol(), &json!({"Error": format!("claimant: {failure}")}))
}

pub(super) fn error(failure: &Failure) -> Answer {
    Answer { status: failure.status, ..error_within(failure) }
}

impl Desk {
    fn note_verdict(&mut self, subject: &Subject, has_a_node: bool) {
        if has_a_node { self.waiting.admit(&subject.workload.key) } else { self.waiting.refuse(subject) }
    }
}
