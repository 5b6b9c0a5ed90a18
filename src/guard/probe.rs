//! Dry runs that show whether the API server really calls the webhooks. They store nothing.

use serde_json::{Value, json};

use crate::{controller::Handle, ledger::Kind, model::*, wire::Request};

const PROBE_LABEL: &str = "claimant/guard-probe";
pub(super) const ANSWER: &str = "claimant's guard is in force";

pub(super) fn is_probe(allocation: &Allocation) -> bool {
    let terms = allocation.node_selector.iter().flat_map(|selector| &selector.node_selector_terms);
    terms.flat_map(|term| &term.match_expressions).any(|requirement| requirement.key == PROBE_LABEL)
}

/// A claim on which an allocation can be tried. Until there is one, nobody needs the guard.
/// It is drawn at random, since a policy may refuse every write to some.
pub(super) fn subject(handle: &Handle) -> Option<ClaimKey> {
    let suits =
        |claim: &&std::sync::Arc<Claim>| claim.allocation.is_none() && !claim.deleting && !claim.is_classic();
    handle.read(|state, _| {
        let claims: Vec<_> = state.ledger().claims().filter(suits).collect();
        fastrand::choice(claims).map(|claim| claim.key.clone())
    })
}

/// Tries an empty allocation that only the guard would refuse.
pub(super) async fn allocation(handle: &Handle, claim: &ClaimKey) -> Result<(), String> {
    let path = handle.apis.read().of(Kind::Claim).object(Some(&claim.namespace), &claim.name);
    let marker =
        json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": PROBE_LABEL, "operator": "Exists"}]}]});
    let patch = json!({"status": {"allocation": {"nodeSelector": marker}}});
    match handle.cluster.call(Request::merge(format!("{path}/status"), patch).dry_run()).await {
        Err(error) if error.to_string().contains(ANSWER) => Ok(()),
        Err(error) => Err(error.to_string()),
        Ok(_) => Err("the API server admits an allocation without asking it".into()),
    }
}

/// Whether a claim made as the stock controller makes them gets its fixed name.
pub(super) async fn naming(handle: &Handle) -> bool {
    let (claims, pod, entry, uid) =
        (handle.apis.read().of(Kind::Claim), "claimant", "probe", Uid::from("probe"));
    let metadata = json!({
        "generateName": format!("{pod}-{entry}-"),
        "annotations": {ENTRY_ANNOTATION: entry},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": pod, "uid": uid, "controller": true}],
    });
    let claim = json!({"apiVersion": claims.api_version(), "kind": claims.source.kind, "metadata": metadata, "spec": {}});
    let request = Request::create(claims.collection(Some(handle.cluster.namespace())), claim).dry_run();
    let created = handle.cluster.fetch::<Value>(request).await;
    created.is_ok_and(|claim| claim["metadata"]["name"] == generated_claim_name(pod, entry, &uid).as_str())
}
