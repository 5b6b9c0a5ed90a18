//! Objects as each API version serves them.

use serde_json::{Value, json};

use super::{Detail, decode, decode_pod};
use crate::model::{
    Amount, Attribute, BIND_TOKEN_ANNOTATION, CONDITION, Capacity, Claim, Device, ENTRY_ANNOTATION, Kind,
    Object, Purpose, Quantity, Reach, Scalar, Slice, Spec, TaintSelector, Version, WAKE_ANNOTATION, named,
};

macro_rules! decoded {
    ($kind:ident, $($json:tt)+) => {
        match decode(Kind::$kind, &json!($($json)+).to_string(), Detail::Scoring).unwrap() {
            Object::$kind(object) => object,
            other => panic!("decoded as {other:?}"),
        }
    };
}

fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

fn claim(devices: Value, status: Value) -> Claim {
    decoded!(Claim, {"metadata": {"name": "c"}, "spec": {"devices": devices}, "status": status})
}

fn requesting(request: Value) -> Spec {
    claim(json!({"requests": [request]}), Value::Null).spec
}

fn holding(request: Value, results: Value) -> Claim {
    claim(json!({"requests": [request]}), json!({"allocation": {"devices": {"results": results}}}))
}

fn slice(device: Value) -> Slice {
    decoded!(Slice, {"metadata": {"name": "s"}, "spec": {
        "driver": "gpu.example.com", "nodeName": "n", "devices": [device], "skipNodeOperations": ["*"],
        "pool": {"name": "p", "generation": 3, "resourceSliceCount": 1},
    }})
}

#[test]
fn a_device_is_the_same_in_every_version() {
    let attributes = json!({"model": {"string": "a100"}, "index": {"int": 0}});
    let expected = Device {
        name: "gpu-0".into(),
        attributes: vec![
            ("index".into(), Attribute::Scalar(Scalar::Int(0))),
            ("model".into(), Attribute::Scalar(Scalar::String("a100".into()))),
        ],
        capacity: vec![("memory".into(), Capacity { value: quantity("1Ki"), ..Default::default() })],
        ..Device::default()
    };
    for device in [
        json!({"name": "gpu-0", "basic": {"attributes": attributes, "capacity": {"memory": "1Ki"}}}),
        json!({"name": "gpu-0", "basic": {"attributes": attributes, "capacity": {"memory": 1024}}}),
        json!({"name": "gpu-0", "basic": {"attributes": attributes, "capacity": {"memory": {"value": "1Ki"}}}}),
        json!({"name": "gpu-0", "attributes": attributes, "capacity": {"memory": {"value": "1Ki"}}, "taints": null}),
    ] {
        let slice = slice(device);
        assert_eq!(slice.devices, std::slice::from_ref(&expected));
        assert_eq!((slice.devices.capacity(), slice.devices[0].attributes.capacity()), (1, 2));
        assert_eq!((slice.generation, slice.reach), (3, Reach::Node("n".into())));
    }
}

#[test]
fn a_request_is_the_same_in_every_version_and_gets_its_defaults() {
    let flat = requesting(json!({"name": "r", "deviceClassName": "gpu", "tolerations": [{"key": "k"}]}));
    let nested = requesting(json!({"name": "r", "firstAvailable": null, "exactly": {
        "deviceClassName": "gpu", "allocationMode": "ExactCount", "count": 1, "adminAccess": null,
        "selectors": null, "tolerations": [{"key": "k", "operator": "Equal"}],
    }}));
    assert_eq!(flat, nested);
    assert_eq!(flat.unwrap().requests[0].alternatives[0].amount, Amount::Exactly(1));
}

#[test]
fn subrequests_are_named_as_results_spell_them() {
    let spec = requesting(json!({"name": "r", "deviceClassName": "", "firstAvailable": [
        {"name": "big", "deviceClassName": "gpu", "allocationMode": "All"},
        {"name": "small", "deviceClassName": "mig", "count": 2},
    ]}));
    let read: Vec<_> = spec.unwrap().alternatives().map(|a| (a.name.to_string(), a.amount)).collect();
    assert_eq!(read, [("r/big".into(), Amount::All), ("r/small".into(), Amount::Exactly(2))]);
}

#[test]
fn fields_of_kubernetes_1_35_to_1_37_are_read() {
    let slice = slice(json!({
        "name": "nic", "allowMultipleAllocations": true, "bindsToNode": true, "bindingConditions": ["Up"],
        "attributes": {"numa": {"ints": [0, 1]}, "novel": {"float": 1.5}},
        "capacity": {"rate": {"value": "10", "requestPolicy": {"default": "1", "validRange": {"min": "500m"}}}},
        "consumesCounters": [{"counterSet": "s", "counters": {"q": {"value": 2}}, "compatibilityGroups": ["vf"]}],
    }));
    let device = &slice.devices[0];
    assert_eq!(slice.skip_node_operations, ["*"]);
    assert_eq!(named(&device.attributes, "numa").unwrap().values(), [Scalar::Int(0), Scalar::Int(1)]);
    assert_eq!(named(&device.attributes, "novel"), Some(&Attribute::Unknown));
    assert_eq!(device.consumes[0].compatibility_groups, ["vf"]);
    assert_eq!(device.capacity[0].1.policy.clone().unwrap().valid_range.unwrap().min, quantity("0.5"));
    assert!(device.shareable && device.binds_to_node && device.binding_conditions == ["Up"]);

    let derived = json!([{"name": "derived/x", "expression": "1"}]);
    let spec =
        requesting(json!({"name": "r", "exactly": {"deviceClassName": "c", "derivedAttributes": derived}}));
    assert_eq!(
        spec.unwrap().requests[0].alternatives[0].derived_attributes,
        [("derived/x".into(), "1".into())]
    );

    let pod = decoded!(Pod, {"metadata": {"name": "p"}, "spec": {"schedulingGroup": {"podGroupName": "g"}}});
    assert_eq!(pod.group.unwrap(), "g");
}

#[test]
fn a_bad_request_names_the_field_the_value_and_the_cause() {
    for (exactly, expected) in [
        (json!({"cuont": 2}), "cuont: unknown field `cuont`"),
        (json!({"count": "2"}), "count: invalid type: string \"2\""),
        (json!({"count": -1}), "count: -1 is negative"),
        (json!({"allocationMode": "Some"}), "allocationMode: unknown mode \"Some\""),
        (json!({"allocationMode": "All", "count": 2}), "count: 2 contradicts allocationMode All"),
        (json!({"selectors": [{"wasm": {}}]}), "selectors[0].wasm: unknown field"),
        (json!({"selectors": [{"cel": [{"expression": "true"}]}]}), "selectors[0].cel"),
        (json!({"selectors": [{}]}), "selectors[0]: unknown kind of selector"),
        (
            json!({"tolerations": [{"value": true}]}),
            "tolerations[0].value: invalid type: boolean `true`, expected a string",
        ),
        (json!({"capacity": {"requests": {"memory": "4GB"}}}), "capacity.requests.memory: \"4GB\" is not a"),
        (json!({"capacity": {"memory": "4Gi"}}), "capacity.memory: unknown field"),
    ] {
        let mut request = json!({"name": "r", "exactly": exactly});
        request["exactly"]["deviceClassName"] = "gpu".into();
        let fault = requesting(request).unwrap_err().to_string();
        assert!(fault.starts_with(&format!("spec.devices.requests[0].exactly.{expected}")), "{fault}");
    }
}

#[test]
fn a_spec_that_a_server_would_refuse_is_a_fault() {
    let request = json!({"name": "r", "exactly": {"deviceClassName": "gpu"}});
    for (devices, field) in [
        (json!({"request": [request]}), "request"),
        (json!({"requests": [request, request]}), "requests[1].name"),
        (json!({"requests": vec![&request; 33]}), "requests"),
        (
            json!({"requests": [{"name": "r", "count": 2, "exactly": request["exactly"]}]}),
            "requests[0].count",
        ),
        (json!({"requests": [request], "constraints": [{}]}), "constraints[0]"),
        (json!({"requests": [request], "constraints": [{"near": "a/b"}]}), "constraints[0].near"),
        (
            json!({"constraints": [{"requests": ["x"], "matchAttribute": "a/b"}]}),
            "constraints[0].requests[0]",
        ),
    ] {
        assert_eq!(claim(devices, Value::Null).spec.unwrap_err().field, format!("spec.devices.{field}"));
    }
    let misplaced = decoded!(Claim, {"metadata": {"name": "c"}, "spec": {"requests": [request]}});
    assert_eq!(misplaced.spec.unwrap_err().field, "spec.requests");
}

#[test]
fn admin_access_on_1_31_comes_from_the_request() {
    let results = json!([{"request": "r", "driver": "d", "pool": "p", "device": "x", "adminAccess": null}]);
    let occupied = |request| holding(request, results.clone()).allocation.unwrap().occupying().count();
    assert_eq!(occupied(json!({"name": "r", "deviceClassName": "c", "adminAccess": true})), 0);
    assert_eq!(occupied(json!({"name": "r", "deviceClassName": "c"})), 1);
    assert_eq!(occupied(json!({"name": "r", "exactly": {"deviceClassName": "c", "adminAccess": true}})), 1);
}

#[test]
fn an_unreadable_claim_still_holds_every_device() {
    let share = |device, amount| json!({"driver": "d", "pool": "p", "device": device, "shareID": "s", "consumedCapacity": {"m": amount}});
    let claim = holding(json!(7), json!([share("a", "1"), share("b", "lots"), share("c", "-1")]));
    assert!(claim.spec.is_err());
    assert_eq!(claim.unreadable.unwrap().field, "status.allocation.devices.results[1].consumedCapacity.m");
    let allocation = claim.allocation.unwrap();
    let held: Vec<_> = allocation.occupying().map(|r| (r.device.as_str(), r.share_id.is_some())).collect();
    assert_eq!(held, [("a", true), ("b", false), ("c", false)]);
}

#[test]
fn an_unreadable_slice_or_class_is_kept_with_its_fault() {
    let slice = slice(json!({"name": "x", "attributes": {"driver": {"version": 1.5}}}));
    assert_eq!((slice.pool.to_string(), slice.generation), ("gpu.example.com/p".into(), 3));
    assert_eq!(slice.reach, Reach::Node("n".into()));
    assert_eq!(
        slice.fault.unwrap().to_string(),
        "spec.devices[0].attributes.driver.version: invalid type: floating point `1.5`, expected a string"
    );
    let class = decoded!(Class, {"metadata": {"name": "c"}, "spec": {"selectors": [{"sql": "1"}]}});
    assert_eq!(class.fault.unwrap().field, "spec.selectors[0].sql");
}

#[test]
fn a_classic_claim_and_its_context_are_read() {
    let metadata = json!({
        "name": "c", "namespace": "ml", "resourceVersion": "12", "annotations": {ENTRY_ANNOTATION: "gpu"},
        "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "u", "controller": true}],
    });
    let claim = decoded!(Claim, {"metadata": metadata, "spec": {"controller": "fpga.example.com"},
        "status": {"allocation": {"controller": "fpga.example.com"}, "deallocationRequested": true}});
    assert!(claim.is_classic() && claim.deallocation_requested && claim.allocation.is_some());
    assert_eq!((claim.version, claim.purpose), (Version(12), Purpose::Entry("gpu".into())));

    let context = decoded!(Context, {"metadata": metadata, "spec": {"selectedNode": "n"},
        "status": {"resourceClaims": [{"name": "gpu", "unsuitableNodes": ["n"]}]}});
    assert_eq!((context.owner, context.selected_node), (Some("u".into()), Some("n".into())));
    assert_eq!(context.unsuitable_nodes, [("gpu".into(), vec!["n".into()])]);
}

#[test]
fn a_template_keeps_its_body_and_opaque_parameters_keep_their_nulls() {
    let config = json!([{"requests": null, "opaque": {"driver": "d", "parameters": {"mode": null}}}]);
    let body = json!({"metadata": {"creationTimestamp": null}, "spec": {"devices": {"config": config}}});
    let template = decoded!(Template, {"metadata": {"name": "t"}, "spec": body});
    assert_eq!(template.body, body);
    assert_eq!(template.spec.unwrap().config[0].opaque.parameters, json!({"mode": null}));
}

#[test]
fn a_pod_is_read() {
    let pod = decoded!(Pod, {
        "metadata": {"name": "p", "annotations": {WAKE_ANNOTATION: "w", BIND_TOKEN_ANNOTATION: "m"}},
        "spec": {
            "nodeName": "n", "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "t"}],
            "initContainers": [{"name": "i"}, {"name": "sidecar", "restartPolicy": "Always"}],
            "containers": [{"name": "c", "resources": {
                "requests": {"cpu": "100m"}, "limits": {"cpu": 4, "acme.com/gpu": 2}}}],
        },
        "status": {
            "conditions": [{"type": CONDITION, "status": "True", "lastProbeTime": null}],
            "initContainerStatuses": [{"state": {"terminated": {}}}],
            "resourceClaimStatuses": [{"name": "gpu"}],
        },
    });
    assert_eq!(pod.key.to_string(), "default/p");
    assert!(pod.started && pod.is_reported(true) && pod.wake.is_some() && pod.bind_token.is_some());
    assert_eq!(pod.recorded, [("gpu".into(), None)]);
    assert_eq!(pod.containers.iter().map(|c| c.transient).collect::<Vec<_>>(), [true, false, false]);
    assert_eq!(pod.containers[2].requests, [("acme.com/gpu".into(), 2), ("cpu".into(), 1)]);
}

#[test]
fn a_heartbeat_does_not_change_a_node() {
    let node = |status: &str, time: &str| {
        let conditions = json!([{"type": "Ready", "status": status, "lastHeartbeatTime": time}]);
        decoded!(Node, {"metadata": {"name": "n"}, "status": {"conditions": conditions}})
    };
    assert_eq!(node("True", "2030-01-02T12:00:00Z"), node("True", "2030-01-02T12:05:00Z"));
    assert!(node("Unknown", "2030-01-02T12:05:00Z").is_down());
}

#[test]
fn a_node_lists_only_the_extended_resources_that_it_has() {
    let allocatable = json!({"cpu": "8", "acme.com/gpu": "0", "acme.com/nic": "2"});
    let node = decoded!(Node, {"metadata": {"name": "n"}, "status": {"allocatable": allocatable}});
    assert_eq!(Vec::from_iter(node.plugin_resources), ["acme.com/nic"]);
}

#[test]
fn a_rule_without_a_selector_differs_from_one_with_an_empty_selector() {
    let rule = |spec: Value| decoded!(TaintRule, {"metadata": {"name": "r"}, "spec": spec}).selector;
    assert_eq!(rule(json!({})), None);
    assert_eq!(rule(json!({"deviceSelector": {}})), Some(TaintSelector::default()));
}

#[test]
fn an_error_names_the_object() {
    let pod = json!({"metadata": {"name": "p", "namespace": "ml"}, "spec": {"nodeName": ["n"]}});
    assert_eq!(
        decode(Kind::Pod, &pod.to_string(), Detail::Scoring).unwrap_err().to_string(),
        "Pod ml/p: spec.nodeName: invalid type: sequence, expected a string"
    );
}

#[test]
fn a_pod_group_has_a_size_only_with_a_gang_policy() {
    let gang = decoded!(PodGroup, {
        "metadata": {"name": "g"},
        "spec": {"schedulingPolicy": {"gang": {"minCount": 4}}, "schedulingConstraints": {"topology": [{"key": "rack"}]}},
        "status": {"resourceClaimStatuses": [{"name": "link", "resourceClaimName": "c"}]},
    });
    assert_eq!((gang.min_count, gang.topology_key), (Some(4), Some("rack".into())));
    assert_eq!(gang.recorded, [("link".into(), Some("c".into()))]);
    let basic = decoded!(PodGroup, {"metadata": {"name": "g"}, "spec": {"schedulingPolicy": {"basic": {}}}});
    assert_eq!((basic.min_count, basic.topology_key), (None, None));
}

#[test]
fn a_gated_pod_has_not_been_tried_by_a_scheduler() {
    let is_unschedulable = |reason: &str| {
        let condition = json!({"type": "PodScheduled", "status": "False", "reason": reason});
        let pod = json!({"metadata": {"name": "p"}, "status": {"conditions": [condition]}});
        decode_pod(&pod.to_string(), Detail::Serving).unwrap().unschedulable
    };
    assert!(is_unschedulable("Unschedulable"));
    assert!(!is_unschedulable("SchedulingGated"));
}

#[test]
fn our_mark_is_not_taken_for_a_schedulers() {
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": super::pod::MARK_MESSAGE});
    let pod = json!({"metadata": {"name": "p"}, "status": {"conditions": [condition]}});
    let pod = decode_pod(&pod.to_string(), Detail::Serving).unwrap();
    assert!(pod.is_marked && !pod.unschedulable);
}
