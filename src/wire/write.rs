//! Each [`Write`] as a request. Objects are patched, never replaced, so unknown fields survive.

use serde_json::{Value, json};

use super::{Apis, Request, Resource, Source, kueue, pod::MARK_MESSAGE};
use crate::model::{
    Alternative, Amount, BIND_TOKEN_ANNOTATION, CONDITION, Claim, ClaimKey, ClaimOwner, ClaimSource,
    Condition, Consumer, ENTRY_ANNOTATION, EXTENDED_ANNOTATION, Ending, FINALIZER, FIRST_START_ANNOTATION,
    GIVEN_BACK_ANNOTATION, JOB_TRACKING_FINALIZER, Kind, NOMINATION_ANNOTATION, Name, NodeName, NodeSelector,
    PLACED_ANNOTATION, PLACEHOLDER_REQUEST, PLACEMENT_GATE, PlacedOn, Placeholder, Pod, PodKey,
    RESERVATION_ANNOTATION, Report, SAVED_FOR_LABEL, SAVED_FOR_POD_ANNOTATION, Timestamp,
    UNTRACKED_ANNOTATION, Uid, Version, WAKE_ANNOTATION, Write,
};

/// Holds the version that a fence put an end to.
pub(super) const FENCE_ANNOTATION: &str = "claimant/fence";

/// The request that makes a write, at the API versions in `apis`.
pub fn encode(write: &Write, apis: &Apis) -> Request {
    let target = write.target().0;
    let resource = apis.of(target.kind());
    let (namespace, name) = target.path();
    let object = resource.object(namespace, name);
    let status = || format!("{object}/status");
    let patch = |metadata: Value, status: Value| json!({"metadata": metadata, "status": status});
    let merge_status = |metadata, fields| Request::merge(status(), patch(metadata, fields));
    let merge_status_lists = |metadata, fields| Request::merge_lists(status(), patch(metadata, fields));
    let of_claim = |claim: &Claim| precondition(&claim.uid, claim.version);
    let of_pod = |pod: &Pod| precondition(&pod.uid, pod.version);
    let merge_metadata = |claim: &Claim, field, value: Value| {
        Request::merge(object.clone(), json!({"metadata": with(of_claim(claim), field, value)}))
    };
    let annotate = |claim: &Claim, annotations| merge_metadata(claim, "annotations", annotations);
    match write {
        Write::CreateClaim { key, owner, source, finalizer, dry_run } => {
            let request = create_claim(key, owner, source, *finalizer, apis);
            if *dry_run { request.dry_run() } else { request }
        }
        Write::AddFinalizer(claim) | Write::RemoveFinalizer(claim) => {
            let others = claim.finalizers.iter().map(Name::as_str).filter(|name| *name != FINALIZER);
            let finalizers: Vec<_> =
                others.chain(matches!(write, Write::AddFinalizer(_)).then_some(FINALIZER)).collect();
            merge_metadata(claim, "finalizers", json!(finalizers))
        }
        Write::Allocate { claim, allocation, consumer } => {
            merge_status(of_claim(claim), json!({"allocation": allocation, "reservedFor": [consumer]}))
        }
        Write::Reserve { claim, consumers } => {
            merge_status_lists(of_claim(claim), json!({"reservedFor": consumers}))
        }
        Write::Release { claim, leaving } => merge_status_lists(of_claim(claim), release(claim, leaving)),
        Write::Unreserve { claim, consumer } => {
            merge_status_lists(of_claim(claim), without(std::slice::from_ref(consumer)))
        }
        Write::DeleteClaim(claim) => Request::delete(object, json!({"preconditions": of_claim(claim)})),
        Write::Fence(claim) => annotate(claim, json!({FENCE_ANNOTATION: claim.version.to_string()})),
        Write::MarkGivenBack(claim) => annotate(claim, json!({GIVEN_BACK_ANNOTATION: "true"})),
        Write::UpdatePlaceholder { claim, placeholder } => {
            annotate(claim, placeholder_annotations(placeholder))
        }
        Write::SelectNode { node, context: Some(context), .. } => Request::merge(
            object,
            json!({"metadata": precondition(&context.uid, context.version), "spec": {"selectedNode": node}}),
        ),
        Write::SelectNode { pod, node, context: None } => {
            let metadata = json!({"name": name, "ownerReferences": [owner_reference(pod)]});
            create(resource, &pod.key.namespace, metadata, json!({"selectedNode": node}))
        }
        Write::DeleteContext(context) => {
            Request::delete(object, json!({"preconditions": precondition(&context.uid, context.version)}))
        }
        Write::RecordGroupClaims { group, recorded } => merge_status(
            precondition(&group.uid, group.version),
            json!({"resourceClaimStatuses": records(recorded)}),
        ),
        // The stock controller applies one entry at a time, which drops the others unless we own them too.
        Write::Report { pod, report } if pod.templates().count() > 1 && report.marked.is_none() => {
            Request::apply(status(), pod_status(pod, report))
        }
        // This takes the API server about half the time.
        Write::Report { pod, report } => Request::merge_lists(status(), pod_status_patch(pod, report)),
        Write::ForgetClaims { pod, entries } => {
            let entries: Vec<_> = entries.iter().map(|name| json!({"name": name})).collect();
            merge_status(of_pod(pod), json!({"resourceClaimStatuses": entries}))
        }
        Write::GiveUp { pod, cause, at } => {
            // In the same write, so that no Job sees the failure without the condition that excuses it.
            let disrupted = json!({"type": "DisruptionTarget", "status": "True", "reason": "TerminationByClaimant", "message": cause.message, "lastTransitionTime": at});
            let failed = json!({"phase": "Failed", "reason": cause.reason, "message": cause.message, "conditions": [disrupted]});
            merge_status_lists(of_pod(pod), failed)
        }
        Write::SetBindToken { pod, bind_token } => Request::merge_lists(
            status(),
            json!({"metadata": with(of_pod(pod), "annotations", json!({BIND_TOKEN_ANNOTATION: bind_token}))}),
        ),
        Write::Place { pod, placed } => {
            Request::merge_lists(status(), json!({"metadata": placed_metadata(pod, placed)}))
        }
        Write::Ungate { pod, placed, affinity, is_first_start } => {
            let mut metadata = placed_metadata(pod, placed);
            metadata["annotations"][FIRST_START_ANNOTATION] = json!(is_first_start.then_some("true"));
            Request::merge_lists(object, json!({"metadata": metadata, "spec": ungated_spec(affinity)}))
        }
        Write::RecordExtended { pod, claim } => {
            let record = claim.as_ref().map(|(name, mappings)| match mappings.is_empty() {
                // The API server takes no record without a mapping, so the old ones stay.
                true => json!({"resourceClaimName": name}),
                false => json!({"resourceClaimName": name, "requestMappings": mappings}),
            });
            merge_status(of_pod(pod), json!({"extendedResourceClaimStatus": record}))
        }
        Write::CreatePlaceholder { key, placeholder } => create_placeholder(key, placeholder, resource),
        Write::AllocatePlaceholder { claim, allocation } => {
            merge_status(of_claim(claim), json!({"allocation": allocation}))
        }
        Write::Nominate { pod, node } => {
            merge_status(json!({"uid": pod.uid}), json!({"nominatedNodeName": node}))
        }
        Write::Untrack(pod) | Write::Track(pod) => {
            let (change, note) = match write {
                Write::Untrack(_) => ("$deleteFromPrimitiveList/finalizers", Some("true")),
                _ => ("finalizers", None),
            };
            let metadata = with(of_pod(pod), "annotations", json!({UNTRACKED_ANNOTATION: note}));
            let metadata = with(metadata, change, json!([JOB_TRACKING_FINALIZER]));
            Request::merge_lists(status(), json!({"metadata": metadata}))
        }
        Write::Evict { pod, dry_run, .. } => {
            let options = json!({"preconditions": {"uid": pod.uid}});
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
            let request = Request::create(format!("{object}/eviction"), eviction);
            if *dry_run { request.dry_run() } else { request }
        }
        Write::EndLoan { pod, dry_run } => {
            let grace = pod.scheduling().run_time.grace_seconds;
            // With a body, the API server reads no option from the query.
            let dry_run = Vec::from_iter(dry_run.then_some("All"));
            Request::delete(
                object,
                json!({"preconditions": {"uid": pod.uid}, "gracePeriodSeconds": grace, "dryRun": dry_run}),
            )
        }
        Write::Bind { pod, node } => binding(&pod.key, of_pod(pod), node),
        Write::Kueue(write) => kueue::request(write, object),
    }
}

/// Binds a pod if its UID, and its version if given, are as in `precondition`.
pub fn binding(pod: &PodKey, precondition: Value, node: &NodeName) -> Request {
    let path = Source::of(Kind::Pod).stable().object(Some(&pod.namespace), &pod.name);
    let metadata = with(precondition, "name", json!(pod.name));
    let target = json!({"kind": "Node", "name": node});
    Request::create(
        format!("{path}/binding"),
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}),
    )
}

/// Changes an annotation, which makes kube-scheduler try the pod again.
pub fn wake(pod: &PodKey, uid: &Uid, now: Timestamp) -> Request {
    let path = Source::of(Kind::Pod).stable().object(Some(&pod.namespace), &pod.name);
    let patch = json!({"metadata": {"uid": uid, "annotations": {WAKE_ANNOTATION: now}}});
    Request::merge(format!("{path}/status"), patch)
}

fn precondition(uid: &Uid, version: Version) -> Value {
    // The API server takes version zero for no condition at all. It has never stored an object at one.
    json!({"uid": uid, "resourceVersion": version.max(Version(1)).to_string()})
}

/// Sets a field. What is not an object counts as an empty one.
fn with(object: Value, field: &str, value: Value) -> Value {
    let mut fields = if let Value::Object(fields) = object { fields } else { Default::default() };
    fields.insert(field.into(), value);
    fields.into()
}

/// Without `blockOwnerDeletion`, which would need a right to pods' finalizers.
fn owner_reference(pod: &Pod) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "name": pod.key.name, "uid": pod.uid, "controller": true})
}

/// Where a claim is created whose spec is that of a template, which has the shape of the version at which it was read.
pub(super) fn claims_like_templates(apis: &Apis) -> Resource {
    Resource { source: Source::of(Kind::Claim), ..apis.of(Kind::Template) }
}

/// Creates an object that has a `spec`.
pub(super) fn create(resource: Resource, namespace: &str, metadata: Value, spec: Value) -> Request {
    let object = json!({"apiVersion": resource.api_version(), "kind": resource.source.kind, "metadata": metadata, "spec": spec});
    Request::create(resource.collection(Some(namespace)), object)
}

fn create_claim(
    key: &ClaimKey,
    owner: &ClaimOwner,
    source: &ClaimSource,
    finalizer: bool,
    apis: &Apis,
) -> Request {
    let finalizers = Vec::from_iter(finalizer.then_some(FINALIZER));
    let owner = match owner {
        ClaimOwner::Pod(pod) => owner_reference(pod),
        ClaimOwner::Group(group) => {
            let api_version = apis.of(Kind::PodGroup).api_version();
            json!({"apiVersion": api_version, "kind": "PodGroup", "name": group.key.name, "uid": group.uid, "controller": true})
        }
    };
    let metadata = json!({"name": key.name, "ownerReferences": [owner], "finalizers": finalizers});
    match source {
        ClaimSource::Template { entry, template } => {
            let given = &template.body["metadata"];
            let annotations = with(given["annotations"].clone(), ENTRY_ANNOTATION, json!(entry));
            let metadata =
                with(with(metadata, "labels", given["labels"].clone()), "annotations", annotations);
            create(claims_like_templates(apis), &key.namespace, metadata, template.body["spec"].clone())
        }
        ClaimSource::Extended(spec) => {
            let resource = apis.of(Kind::Claim);
            let requests: Vec<_> =
                spec.alternatives().map(|request| plain_request(request, resource)).collect();
            let metadata = with(metadata, "annotations", json!({EXTENDED_ANNOTATION: "true"}));
            create(resource, &key.namespace, metadata, json!({"devices": {"requests": requests}}))
        }
    }
}

fn placeholder_annotations(Placeholder { pod, nomination, .. }: &Placeholder) -> Value {
    let annotations = json!({SAVED_FOR_POD_ANNOTATION: pod.to_string()});
    let Some(nomination) = nomination else { return annotations };
    match &nomination.reservation {
        Some(reservation) => with(annotations, RESERVATION_ANNOTATION, json!(reservation).to_string().into()),
        None => with(annotations, NOMINATION_ANNOTATION, json!(nomination).to_string().into()),
    }
}

/// One that is to be allocated has the finalizer from the start, so that a successor knows to fence it.
fn create_placeholder(key: &ClaimKey, placeholder: &Placeholder, resource: Resource) -> Request {
    let Placeholder { uid, nomination, .. } = placeholder;
    let annotations = placeholder_annotations(placeholder);
    let finalizers = Vec::from_iter(nomination.is_none().then_some(FINALIZER));
    let metadata = json!({"name": key.name, "labels": {SAVED_FOR_LABEL: uid}, "annotations": annotations, "finalizers": finalizers});
    let request = Alternative {
        name: PLACEHOLDER_REQUEST.into(),
        class: PLACEHOLDER_REQUEST.into(),
        amount: Amount::All,
        ..Alternative::default()
    };
    create(
        resource,
        &key.namespace,
        metadata,
        json!({"devices": {"requests": [plain_request(&request, resource)]}}),
    )
}

/// A request for some devices of a class.
fn plain_request(request: &Alternative, resource: Resource) -> Value {
    let fields = match request.amount {
        Amount::Exactly(count) => {
            json!({"deviceClassName": request.class, "allocationMode": "ExactCount", "count": count})
        }
        Amount::All => json!({"deviceClassName": request.class, "allocationMode": "All"}),
    };
    let flat = matches!(resource.version, "v1alpha3" | "v1beta1");
    with(if flat { fields } else { json!({"exactly": fields}) }, "name", json!(request.name))
}

fn release(claim: &Claim, leaving: &[Consumer]) -> Value {
    match Ending::of(claim, leaving) {
        Ending::Deallocate => json!({"reservedFor": null, "allocation": null, "devices": null}),
        Ending::AskDriver => json!({"reservedFor": null, "deallocationRequested": true}),
        Ending::Keep => without(leaving),
    }
}

fn without(consumers: &[Consumer]) -> Value {
    let removals: Vec<_> = consumers.iter().map(|c| json!({"$patch": "delete", "uid": c.uid})).collect();
    json!({"reservedFor": removals})
}

fn placed_metadata(pod: &Pod, placed: &Option<PlacedOn>) -> Value {
    let annotations = json!({PLACED_ANNOTATION: placed.as_ref().map(PlacedOn::to_string)});
    with(precondition(&pod.uid, pod.version), "annotations", annotations)
}

fn ungated_spec(affinity: &Option<NodeSelector>) -> Value {
    let spec = json!({"schedulingGates": [{"$patch": "delete", "name": PLACEMENT_GATE}]});
    let Some(affinity) = affinity else { return spec };
    with(
        spec,
        "affinity",
        json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": affinity}}),
    )
}

fn records(recorded: &[(Name, Option<Name>)]) -> Value {
    let record = |(entry, claim): &(Name, Option<Name>)| match claim {
        Some(claim) => json!({"name": entry, "resourceClaimName": claim}),
        None => json!({"name": entry}),
    };
    recorded.iter().map(record).collect()
}

fn pod_status(pod: &Pod, report: &Report) -> Value {
    let mut metadata = json!({"name": pod.key.name, "namespace": pod.key.namespace, "uid": pod.uid});
    if let Some(wake) = &report.wake {
        metadata = with(metadata, "annotations", json!({WAKE_ANNOTATION: wake}));
    }
    let mut status = json!({});
    if let Some(Condition { status: holds, reason, message, since }) = &report.condition {
        let holds = if *holds { "True" } else { "False" };
        let condition = json!({"type": CONDITION, "status": holds, "reason": reason, "message": message, "lastTransitionTime": since});
        status = with(status, "conditions", json!([condition]));
    }
    if let Some(node) = &report.nominated {
        status = with(status, "nominatedNodeName", json!(node));
    }
    if !report.recorded.is_empty() {
        status = with(status, "resourceClaimStatuses", records(&report.recorded));
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": status})
}

/// A patch has to name what it removes.
fn pod_status_patch(pod: &Pod, report: &Report) -> Value {
    let mut patch = pod_status(pod, report);
    if report.wake.is_none() && pod.wake.is_some() {
        patch["metadata"]["annotations"] = json!({WAKE_ANNOTATION: null});
    }
    if report.condition.is_none() && pod.condition.is_some() {
        patch["status"]["conditions"] = json!([{"$patch": "delete", "type": CONDITION}]);
    }
    if let Some(marked) = report.marked {
        let mut conditions = patch["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.push(pod_scheduled(marked));
        patch["status"]["conditions"] = conditions.into();
        patch["metadata"]["resourceVersion"] = precondition(&pod.uid, pod.version)["resourceVersion"].take();
    }
    patch
}

/// Our mark, or else what the API server says of a gated pod. It is never applied, or a later apply would remove it.
fn pod_scheduled(marked: bool) -> Value {
    let (reason, message) = match marked {
        true => ("Unschedulable", MARK_MESSAGE),
        false => ("SchedulingGated", "Scheduling is blocked due to non-empty scheduling gates"),
    };
    json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message})
}
