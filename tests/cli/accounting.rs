//! What devices and their uses take, with the fields of Kubernetes 1.35 and later.

use super::*;

/// A card of 40Gi with these devices, beside `more`. A pinned pod wants one device.
fn on_card(devices: Value, more: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut objects = cluster(0);
    objects[3]["spec"]["devices"] = devices;
    objects[3]["spec"]["sharedCounters"] =
        json!(["card", "other"].map(|name| json!({"name": name, "counters": {"memory": {"value": "40Gi"}}})));
    objects.into_iter().chain(more).chain([pinned("p")]).collect()
}

fn part(name: &str, set: &str, amount: &str) -> Value {
    json!({"name": name, "consumesCounters": [{"counterSet": set, "counters": {"memory": {"value": amount}}}]})
}

fn holder(device: &str, field: &str, value: Value) -> Value {
    let result =
        json!({"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": device, field: value});
    with(object("ResourceClaim", "holder", one_gpu()), "status.allocation.devices.results", json!([result]))
}

fn simulate(objects: Vec<Value>) -> Ran {
    claimant("simulate -f - -o json", list(objects))
}

fn devices(ran: &Ran) -> Vec<Value> {
    let claims = ran.each("claims")[0].as_array().cloned().unwrap();
    let results =
        claims.iter().flat_map(|claim| claim["allocation"]["devices"]["results"].as_array().unwrap());
    results.map(|result| result["device"].clone()).collect()
}

#[test]
fn the_counters_that_a_result_stores_count() {
    let drawn = json!([{"counterSet": "card", "counters": {"memory": "30Gi"}}]);
    for (amount, reason) in [("10Gi", "Allocated"), ("20Gi", "DevicesInUse")] {
        let ran = simulate(on_card(
            json!([{"name": "dynamic"}, part("fixed", "card", amount)]),
            [holder("dynamic", "consumedCounters", drawn.clone())],
        ));
        assert_eq!(ran.each("reason"), [reason]);
    }
}

#[test]
fn a_pool_whose_accounting_has_an_unknown_field_supplies_nothing() {
    let two = json!([{"name": "used"}, {"name": "free"}]);
    let mut in_slice = on_card(
        json!([{"name": "d", "consumesCounters": [{"counterSet": "card", "counters": {"memory": {"valueFrom": {}}}}]}]),
        [],
    );
    in_slice[3]["metadata"]["resourceVersion"] = "7".into();
    for (objects, field) in [
        (on_card(two.clone(), [holder("used", "consumedWatts", json!(5))]), "consumedWatts"),
        (on_card(two, [holder("used", "consumedCounters", json!({"card": 5}))]), "consumedCounters"),
        (in_slice, "valueFrom"),
    ] {
        let ran = simulate(objects);
        assert_eq!(ran.each("reason"), ["PoolUnavailable"]);
        assert!(ran.each("message")[0].to_string().contains(field), "{}", ran.stdout);
    }
}

#[test]
fn admin_access_takes_nothing_and_needs_nothing() {
    let full = json!({"name": "nic", "allowMultipleAllocations": true, "capacity": {"slots": {"value": 1}}});
    let mut share = holder("nic", "consumedCapacity", json!({"slots": 1}));
    share["status"]["allocation"]["devices"]["results"][0]["shareID"] = "1".into();
    let all = json!([{"name": "all", "exactly": {"deviceClassName": "gpu", "allocationMode": "All", "adminAccess": true}}]);
    let monitor = object("ResourceClaim", "monitor", json!({"devices": {"requests": all}}));
    let mut objects =
        on_card(json!([part("whole", "card", "40Gi"), part("half", "card", "20Gi"), full]), [share, monitor]);
    let entries = objects.last_mut().unwrap()["spec"]["resourceClaims"].as_array_mut().unwrap();
    entries.insert(0, json!({"name": "monitor", "resourceClaimName": "monitor"}));
    assert_eq!(devices(&simulate(objects)), ["whole", "half", "nic", "whole"]);
}

#[test]
fn best_fit_avoids_a_card_with_a_tainted_partition() {
    let hot = with(part("hot", "card", "20Gi"), "taints", json!([{"key": "xid", "effect": "NoSchedule"}]));
    let beside = part("beside", "card", "20Gi");
    assert_eq!(
        devices(&simulate(on_card(json!([hot, beside, part("apart", "other", "40Gi")]), []))),
        ["apart"]
    );
    assert_eq!(devices(&simulate(on_card(json!([hot, beside]), []))), ["beside"]);
}

#[test]
fn a_device_that_skips_node_operations_needs_a_node_that_can() {
    for (features, reason) in
        [(json!([]), "NoMatchingDevices"), (json!(["DRAOptionalNodeOperations"]), "Allocated")]
    {
        let mut objects = on_card(json!([{"name": "d"}]), []);
        objects[2]["status"]["declaredFeatures"] = features;
        objects[3]["spec"]["skipNodeOperations"] = json!(["*"]);
        assert_eq!(simulate(objects).each("reason"), [reason]);
    }
}

#[test]
fn devices_that_are_cpus_count_against_the_node() {
    let container = json!([{"name": "main", "resources": {"claims": [{"name": "gpu"}]}}]);
    for (field, cost) in [
        ("nodeAllocatableResources", json!({"mapping": {"deviceMultiplier": 3}})),
        (
            "nodeAllocatableResources",
            json!({"mapping": {"capacityKey": "gpu.example.com/cores", "capacityMultiplier": "1500m"}}),
        ),
        ("nodeAllocatableResources", json!({"overhead": {"perPod": 1, "perContainer": 2}})),
        ("nodeAllocatableResourceMappings", json!({"allocationMultiplier": 3})),
    ] {
        let device = |name| json!({"name": name, "capacity": {"cores": {"value": 2}}, field: {"cpu": cost}});
        let mut objects = cluster(0);
        objects[3]["spec"]["devices"] = json!(["a", "b", "c"].map(device));
        objects.extend(["p", "q", "r"].map(|name| with(pod(name), "spec.containers", container.clone())));
        let ran = simulate(objects);
        assert_eq!(ran.each("reason"), ["Allocated", "Allocated", "InsufficientResources"], "{cost}");
        assert_eq!(ran.json()["nodes"][0]["resources"]["cpu"]["free"], "2", "{cost}");
    }
}

#[test]
fn explain_and_devices_show_a_broken_device_in_use() {
    let mut claim = holder("d", "adminAccess", json!(false));
    claim["status"]["reservedFor"] = json!([{"resource": "pods", "name": "user"}]);
    let user =
        with(pinned("user"), "spec.resourceClaims", json!([{"name": "gpu", "resourceClaimName": "holder"}]));
    for (device, in_explain, in_devices) in [
        (
            json!({"name": "d", "taints": [{"key": "xid", "effect": "NoSchedule"}]}),
            "has the taint xid",
            "tainted while in use",
        ),
        (json!({"name": "other"}), "no longer published", "no longer in its pool"),
    ] {
        let input = list(on_card(json!([device]), [claim.clone(), user.clone()]));
        let explained = claimant("explain user -f -", &input).stdout;
        assert!(explained.contains("has a broken device") && explained.contains(in_explain), "{explained}");
        assert!(claimant("devices -f -", &input).stdout.contains(in_devices));
    }
}
