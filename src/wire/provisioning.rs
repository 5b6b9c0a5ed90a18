//! ProvisioningRequests, with the PodTemplates and claims that they refer to.
//!
//! A template has only what bears on the choice of a node, so nothing else of a tenant's pod is copied.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Apis, Request, Resource, Source, escape,
    json::{optional_fields, parse},
    meta::BareCondition,
    write::{claims_like_templates, create},
};
use crate::model::{
    AffinityTerm, Fault, HOSTNAME_LABEL, Kind, Name, NewProvisioning, NodeSelector, NodeSelectorTerm,
    PROVISIONING_ANNOTATION, PROVISIONING_LABEL, ProvisioningAnswer, ProvisioningKey, RequestedClaim,
    RequestedPods, Requirement, Resources, SpreadConstraint, StoredProvisioning, Timestamp,
};

/// Where ProvisioningRequests are served, if their CRD is installed.
pub const PROVISIONING_REQUESTS: Source =
    Source::v1("autoscaling.x-k8s.io", "provisioningrequests", "ProvisioningRequest");
/// Where PodTemplates are served.
pub const POD_TEMPLATES: Source = Source::core("podtemplates", "PodTemplate");

/// Labels of the pods that an autoscaler imagines from a template. No real pod has them.
const TOGETHER_LABEL: &str = "claimant/provisioning-together";
const WHOLE_NODE_LABEL: &str = "claimant/provisioning-whole-node";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

optional_fields! {
    struct RawList { items: Vec<RawObject> }
    struct RawObject { metadata: RawMetadata, status: RawStatus }
    struct RawMetadata {
        namespace: Name,
        name: Name,
        creation_timestamp: Timestamp,
        labels: BTreeMap<Name, Name>,
        annotations: BTreeMap<Name, String>,
    }
    struct RawStatus { conditions: Vec<BareCondition> }
}

/// Lists those objects of a kind that claimant has made to ask for nodes.
pub fn list_provisioning(source: Source, namespace: Option<&str>) -> Request {
    let collection = source.stable().collection(namespace);
    Request::get(format!("{collection}?labelSelector={}", escape(PROVISIONING_LABEL)))
}

/// Reads such a list. Of a PodTemplate, only the key and the name mean anything.
pub fn decode_provisioning(json: &str) -> Result<Vec<StoredProvisioning>, Fault> {
    let list: RawList = parse(json, "")?;
    Ok(list.items.into_iter().filter_map(stored).collect())
}

fn stored(RawObject { metadata, status }: RawObject) -> Option<StoredProvisioning> {
    let is =
        |kind: &str, value: &str| status.conditions.iter().any(|it| it.r#type == kind && it.status == value);
    let answer = if is("Failed", "True") || is("BookingExpired", "True") {
        ProvisioningAnswer::Ended
    } else if is("Provisioned", "True") {
        ProvisioningAnswer::Provisioned
    } else if status
        .conditions
        .iter()
        .any(|it| it.r#type == "Provisioned" && it.reason == "CapacityIsNotFound")
    {
        ProvisioningAnswer::NoCapacity
    } else {
        ProvisioningAnswer::Pending
    };
    let attempt =
        metadata.annotations.get(PROVISIONING_ANNOTATION).and_then(|it| serde_json::from_str(it).ok());
    Some(StoredProvisioning {
        key: ProvisioningKey {
            id: metadata.labels.get(PROVISIONING_LABEL)?.clone(),
            namespace: metadata.namespace,
        },
        name: metadata.name,
        created: metadata.creation_timestamp,
        attempt: attempt.unwrap_or_default(),
        answer,
    })
}

/// Deletes all that was made under the key, in this order. The templates go last, so that they show what a crash has left.
pub fn delete_provisioning(key: &ProvisioningKey, apis: &Apis) -> [Request; 3] {
    let selector = escape(&format!("{PROVISIONING_LABEL}={}", key.id));
    let delete = |resource: Resource| {
        Request::delete(
            format!("{}?labelSelector={selector}", resource.collection(Some(&key.namespace))),
            json!({}),
        )
    };
    [PROVISIONING_REQUESTS.stable(), apis.of(Kind::Claim), POD_TEMPLATES.stable()].map(delete)
}

/// Creates the templates, the claims and the request, in this order. cluster-autoscaler fails a request that lacks a part.
pub fn create_provisioning(new: &NewProvisioning, apis: &Apis) -> Vec<Request> {
    let namespace = &new.key.namespace;
    let metadata = |name: &str| json!({"name": name, "labels": {PROVISIONING_LABEL: new.key.id}, "ownerReferences": [new.owner]});
    let mut requests = Vec::new();
    let mut claims = Vec::new();
    let mut pod_sets = Vec::new();
    for (position, set) in new.pod_sets.iter().enumerate() {
        let name = format!("{}-{position}", new.name);
        let mut entries = Vec::new();
        for (number, (entry, claim)) in set.claims.iter().enumerate() {
            let claim = match claim {
                RequestedClaim::Existing(claim) => claim.to_string(),
                RequestedClaim::From(template) => {
                    let claim = format!("{name}-{number}");
                    claims.push(create(
                        claims_like_templates(apis),
                        namespace,
                        metadata(&claim),
                        template.body["spec"].clone(),
                    ));
                    claim
                }
            };
            entries.push(json!({"name": entry, "resourceClaimName": claim}));
        }
        let template = pod_template(set, &new.key, entries);
        requests.push(Request::create(
            POD_TEMPLATES.stable().collection(Some(namespace)),
            json!({"apiVersion": "v1", "kind": POD_TEMPLATES.kind, "metadata": metadata(&name), "template": template}),
        ));
        pod_sets.push(json!({"count": set.count, "podTemplateRef": {"name": name}}));
    }
    let mut metadata = metadata(&new.name);
    metadata["annotations"] = json!({PROVISIONING_ANNOTATION: json!(new.attempt).to_string()});
    let spec = json!({"provisioningClassName": new.class, "podSets": pod_sets});
    requests.extend(claims);
    requests.push(create(PROVISIONING_REQUESTS.stable(), namespace, metadata, spec));
    requests
}

fn pod_template(set: &RequestedPods, key: &ProvisioningKey, claims: Vec<Value>) -> Value {
    let scheduling = set.like.scheduling();
    let mut labels: BTreeMap<_, _> =
        scheduling.labels.iter().map(|(key, value)| (key.as_str(), value.to_string())).collect();
    let mut affinity = scheduling.affinity.clone();
    let mut anti_affinity = scheduling.anti_affinity.clone();
    let mut select = |label: &'static str, value: String, topology_key: &str| {
        let selector = Requirement::equals(label, &value);
        labels.insert(label, value);
        AffinityTerm {
            pods: Some(vec![selector]),
            topology_key: topology_key.into(),
            ..AffinityTerm::default()
        }
    };
    // One pod must match all the terms of an affinity, so ours cannot stand beside a pod's own.
    if let Some((number, label)) = set.confinement.together.as_ref().filter(|_| affinity.is_empty()) {
        affinity.push(select(TOGETHER_LABEL, format!("{}-{number}", key.id), label));
    }
    if set.takes_whole_node {
        let term = select(WHOLE_NODE_LABEL, "true".into(), HOSTNAME_LABEL);
        anti_affinity.push(AffinityTerm { namespace_selector: Some(Vec::new()), ..term });
    }
    let terms = |terms: &[AffinityTerm]| json!({REQUIRED: Vec::from_iter(terms.iter().map(affinity_term))});
    let volume = |(number, claim)| json!({"name": format!("volume-{number}"), "persistentVolumeClaim": {"claimName": claim}});
    let spec = json!({
        "containers": [container(set)],
        "resourceClaims": claims,
        "volumes": Vec::from_iter(set.volumes.iter().enumerate().map(volume)),
        "priority": set.like.priority,
        "tolerations": scheduling.requirements.tolerations,
        "nodeSelector": BTreeMap::from_iter(scheduling.requirements.node_selector.iter()),
        "topologySpreadConstraints": Vec::from_iter(scheduling.spread.iter().map(spread)),
        "affinity": {
            "nodeAffinity": {REQUIRED: node_affinity(set)},
            "podAffinity": terms(&affinity),
            "podAntiAffinity": terms(&anti_affinity),
        },
    });
    json!({"metadata": {"labels": labels}, "spec": spec})
}

/// One container with the requests of the whole pod. Extended resources and huge pages need limits too.
fn container(set: &RequestedPods) -> Value {
    let requirements = set.like.requirements();
    let amount = |(name, amount): (&Name, u64)| (name.clone(), Resources::quantity(name, amount).to_string());
    let amounts: BTreeMap<_, _> = requirements.requests.nonzero().map(amount).collect();
    let claims: Vec<_> = set.claims.iter().map(|(entry, _)| json!({"name": entry})).collect();
    let ports = requirements.ports.iter().map(
        |it| json!({"containerPort": it.port, "hostPort": it.port, "hostIP": it.address, "protocol": it.protocol}),
    );
    json!({
        "name": "main",
        "image": "registry.k8s.io/pause:3.10",
        "ports": Vec::from_iter(ports),
        "resources": {"requests": amounts, "limits": amounts, "claims": claims},
    })
}

fn node_affinity(set: &RequestedPods) -> Option<NodeSelector> {
    let own = set.like.requirements().node_affinity.as_ref();
    let term =
        NodeSelectorTerm { match_expressions: set.confinement.nodes.clone(), ..NodeSelectorTerm::default() };
    if term.is_empty() {
        return own.cloned();
    }
    let added = NodeSelector { node_selector_terms: vec![term] };
    Some(own.map_or_else(|| added.clone(), |own| own.and(&added)))
}

fn label_selector(requirements: &Option<Vec<Requirement>>) -> Option<Value> {
    requirements.as_ref().map(|requirements| json!({"matchExpressions": requirements}))
}

fn affinity_term(term: &AffinityTerm) -> Value {
    json!({
        "labelSelector": label_selector(&term.pods),
        "namespaces": term.namespaces,
        "namespaceSelector": label_selector(&term.namespace_selector),
        "topologyKey": term.topology_key,
    })
}

fn spread(constraint: &SpreadConstraint) -> Value {
    let policy = |is_honored| if is_honored { "Honor" } else { "Ignore" };
    json!({
        "labelSelector": label_selector(&constraint.pods),
        "topologyKey": constraint.topology_key,
        "maxSkew": constraint.max_skew,
        "minDomains": constraint.min_domains,
        "whenUnsatisfiable": "DoNotSchedule",
        "nodeAffinityPolicy": policy(constraint.honors_node_affinity),
        "nodeTaintsPolicy": policy(constraint.honors_taints),
    })
}
