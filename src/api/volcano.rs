//! Volcano's extender protocol. Volcano binds by itself, so pods are judged as if they were pinned.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{
    Api,
    call::{Answer, Call},
    expected_pods::spread,
    extender::steady_text,
    failure::{Failure, NodeList, check_nodes, parse},
    snapshot::{decode_pod, needs_of, rank_feasible},
    volcano_body::NodeInfo,
};
use crate::model::Reason;

const ERROR: u8 = 1;
const UNSCHEDULABLE: u8 = 2;
const UNRESOLVABLE: u8 = 3;

#[derive(Deserialize)]
struct Task<'a> {
    #[serde(borrow, rename = "Pod")]
    pod: &'a RawValue,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with task and node")]
struct Predicate<'a> {
    #[serde(borrow)]
    task: Task<'a>,
    node: NodeInfo,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with task and nodes")]
struct Prioritize<'a> {
    #[serde(borrow)]
    task: Task<'a>,
    nodes: Option<NodeList<NodeInfo>>,
}

/// Answers whether the pod can get its devices on one node.
pub(super) async fn predicate(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    api.with_snapshot(move |_, snapshot| {
        let Predicate { task, node } = parse(&body)?;
        let needs = needs_of(snapshot, &decode_pod(task.pod.get())?);
        let (status, code) = match rank_feasible(snapshot, &needs, &[node.name], false).refused.first() {
            None => (String::new(), 0),
            Some((_, refusal)) => match refusal.reason.in_condition() {
                Reason::SearchBudgetExceeded => (steady_text(refusal), ERROR),
                Reason::DevicesInUse | Reason::InsufficientResources => (steady_text(refusal), UNSCHEDULABLE),
                _ => (steady_text(refusal), UNRESOLVABLE),
            },
        };
        Ok(Answer::ok(&json!({"status": status, "code": code})))
    })
    .await
}

/// Answers with a score from 0 to 100 for each node.
pub(super) async fn prioritize(api: Api, Call { body, .. }: Call) -> Result<Answer, Failure> {
    api.with_snapshot(move |api, snapshot| {
        let Prioritize { task, nodes } = parse(&body)?;
        let pod = decode_pod(task.pod.get())?;
        let names = check_nodes(nodes.into_iter().flat_map(|nodes| nodes.0).map(|node| node.name).collect())?;
        let mut scores: BTreeMap<_, _> = names.iter().map(|name| (name.clone(), 0.0)).collect();
        if api.scores_plain_pods || pod.may_need_devices() {
            let fits = rank_feasible(snapshot, &needs_of(snapshot, &pod), &names, false).fits;
            scores.extend(spread(&fits, 100.0).map(|(fit, score)| (fit.node.clone(), score)));
        }
        Ok(Answer::ok(&json!({"nodeScore": scores, "errorMessage": ""})))
    })
    .await
}

/// A failure, in the shape of an answer to `predicate`.
pub(super) fn predicate_error(failure: &Failure) -> Answer {
    failure.within_protocol(|text| json!({"status": text, "code": ERROR}))
}

/// A failure, in the shape of an answer to `prioritize`.
pub(super) fn prioritize_error(failure: &Failure) -> Answer {
    failure.within_protocol(|text| json!({"nodeScore": {}, "errorMessage": text}))
}
