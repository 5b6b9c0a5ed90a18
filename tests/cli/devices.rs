use insta::assert_snapshot;

use super::*;

fn holding(name: &str, device: &str, share: Option<&str>) -> Value {
    let mut result =
        json!({"request": "gpu", "driver": "gpu.example.com", "pool": "node-a", "device": device});
    if let Some(memory) = share {
        result = with(with(result, "shareID", name), "consumedCapacity.memory", memory);
    }
    let claim =
        with(object("ResourceClaim", name, one_gpu()), "status.allocation.devices.results", vec![result]);
    with(claim, "status.reservedFor", json!([{"resource": "pods", "name": format!("{name}-pod")}]))
}

#[test]
fn states_holders_and_taints() {
    assert_snapshot!(claimant("devices -f examples/gpu-cluster", "").stdout);
}

#[test]
fn shares_have_bars() {
    let claims = list([holding("small", "gpu-0", Some("8Gi")), holding("large", "gpu-0", Some("40Gi"))]);
    assert_snapshot!(claimant("devices -f examples/shares.yaml -", claims).stdout);
}

#[test]
fn counters_have_bars() {
    let claims = list([holding("half", "gpu-0-left", None)]);
    assert_snapshot!(claimant("devices -f examples/partitions.yaml -f -", claims).stdout);
}

#[test]
fn trouble_is_shown() {
    let [_, slice] = node("node-a", 2);
    let slice = with(with(slice, "spec.nodeName", Value::Null), "spec.allNodes", true);
    let claims =
        [holding("one", "gpu-0", None), holding("two", "gpu-0", None), holding("old", "gpu-9", None)];
    let input = list(claims.into_iter().chain([with(slice, "spec.pool.resourceSliceCount", 2)]));
    assert_snapshot!(claimant("devices -f -", input).stdout);
}

#[test]
fn flags_narrow_the_nodes_and_the_holders() {
    let nodes = |flags| {
        claimant(&format!("devices -f examples/gpu-cluster -o json {flags}"), "").json()["nodes"].take()
    };
    assert_eq!(nodes("--node node-b").as_array().unwrap().len(), 1);
    assert_eq!(nodes("--node node-b")[0]["node"], "node-b");

    let taken = |flags| nodes(flags)[0]["pools"][0]["devices"][0].take();
    assert_eq!(taken("-A -n ml")["holders"][0]["claim"], "notebook-gpu");
    assert_eq!((&taken("-n ml")["state"], &taken("-n ml")["holders"]), (&json!("allocated"), &json!([])));
    claimant("devices -f examples/gpu-cluster --node x", "").assert_refused(&["no node x"]);
}

#[test]
fn a_saved_device_says_for_whom() {
    let metadata = json!({
        "name": "claimant-saved-1234-1",
        "namespace": "claimant-system",
        "labels": {"claimant/saved-for": "1234"},
        "annotations": {"claimant/saved-for-pod": "ml/large"},
    });
    let placeholder =
        with(with(holding("", "gpu-1", None), "metadata", metadata), "status.reservedFor", json!([]));
    let input = list(node("node-a", 3).into_iter().chain([holding("small", "gpu-0", None), placeholder]));
    assert_snapshot!(claimant("devices -f -", &input).stdout);

    let holders = |flags| {
        let mut report = claimant(&format!("devices -f - -o json {flags}"), &input).json();
        report["nodes"][0]["pools"][0]["devices"][1]["holders"].take()
    };
    assert_eq!(holders("-n ml")[0]["savedFor"], "ml/large");
    assert_eq!(holders("-n other"), json!([]));
}

#[test]
fn a_tenant_cannot_pass_its_claim_off_as_a_placeholder() {
    let named = json!({"name": "claimant-saved-1234-1"});
    let labelled = json!({
        "name": "claimant-saved-1234-2",
        "labels": {"claimant/saved-for": "1234"},
        "annotations": {"claimant/saved-for-pod": "ml/large"},
    });
    let unreserved =
        with(with(holding("", "gpu-0", None), "metadata", named), "status.reservedFor", json!([]));
    let in_use = with(holding("user", "gpu-1", None), "metadata", labelled);
    let waiting = with(pod("p"), "spec.nodeName", "node-a");
    let input = list(cluster(0).into_iter().chain(node("node-a", 2)).chain([unreserved, in_use, waiting]));

    let devices = claimant("devices -f - -o json --node node-a", &input).json();
    let states = [0, 1].map(|index| &devices["nodes"][0]["pools"][0]["devices"][index]["state"]);
    assert_eq!(states, ["allocated", "allocated"]);
    assert_eq!(claimant("status -f - -o json", &input).json()["classes"][0]["saved"], 0);
    let message = claimant("explain p -f - -o json", &input).json()["message"].to_string();
    assert!(message.contains("claimant-saved-1234-1") && !message.contains("are saved"), "{message}");
}
