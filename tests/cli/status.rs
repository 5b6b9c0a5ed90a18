//! `status`, and what `devices` shows of time, classes and attributes.

use insta::assert_snapshot;

use super::*;

const NOW: &str = "2030-01-02T12:00:00Z";
const EARLIER: &str = "2030-01-02T08:40:00Z";

/// As `claimant dump` writes it.
fn dump(items: impl IntoIterator<Item = Value>, unseen: Value) -> String {
    json!({"kind": "List", "claimant": {"takenAt": NOW, "unseen": unseen}, "items": Value::from_iter(items)})
        .to_string()
}

pub fn holding(namespace: &str, name: &str, pool: &str, device: &str) -> Value {
    let result = json!({"request": "gpu", "driver": "gpu.example.com", "pool": pool, "device": device});
    let allocation = json!({"devices": {"results": [result]}, "allocationTimestamp": EARLIER});
    with(
        with(object("ResourceClaim", name, one_gpu()), "metadata.namespace", namespace),
        "status.allocation",
        allocation,
    )
}

/// On `a`, one GPU each is held, saved, tainted and free. `b` is free, `c` cordoned, `d` shares a GPU, and `e` has one in halves.
fn hardware() -> Vec<Value> {
    let mut objects = cluster(4);
    objects[3]["spec"]["devices"][2]["taints"] = json!([{"key": "hot", "effect": "NoSchedule"}]);
    objects[3]["spec"]["devices"][3]["attributes"] =
        json!({"model": {"string": "h100"}, "index": {"int": 3}});
    let [b, b_slice] = node("b", 3);
    let [c, c_slice] = node("c", 5);
    objects.extend([
        with(b, "metadata.labels.rack", "7"),
        b_slice,
        with(c, "spec.unschedulable", true),
        c_slice,
    ]);

    let memory = |amount: &str| json!({"memory": {"value": amount}});
    let [d, shared] = node("d", 0);
    let devices = json!([{"name": "gpu-0", "allowMultipleAllocations": true, "capacity": memory("80Gi")}]);
    let [e, cut] = node("e", 0);
    let part = |(name, amount)| json!({"name": name, "consumesCounters": [{"counterSet": "card", "counters": memory(amount)}]});
    let cut = with(
        cut,
        "spec.devices",
        Vec::from([("whole", "80Gi"), ("left", "40Gi"), ("right", "40Gi")].map(part)),
    );
    let cut = with(cut, "spec.sharedCounters", json!([{"name": "card", "counters": memory("80Gi")}]));
    objects.extend([d, with(shared, "spec.devices", devices), e, cut]);

    let mut share = holding("web", "share", "d", "gpu-0");
    let result = &mut share["status"]["allocation"]["devices"]["results"][0];
    *result = with(with(result.take(), "shareID", "1"), "consumedCapacity.memory", "20Gi");
    let saved = holding("claimant-system", "claimant-saved-1-0", "a", "gpu-1");
    let saved = with(saved, "metadata.labels", json!({"claimant/saved-for": "1"}));
    objects.extend([holding("ml", "whole", "a", "gpu-0"), holding("ml", "half", "e", "left"), share, saved]);
    objects
}

fn installation(renewed: &str) -> [Value; 2] {
    let spec = json!({"holderIdentity": "claimant-0_1", "acquireTime": EARLIER, "renewTime": renewed, "leaseDurationSeconds": 15});
    let annotations = json!({"claimant/namespace": "claimant-system", "claimant/in-force-at": "2"});
    [
        json!({"kind": "Lease", "metadata": {"name": "claimant", "namespace": "claimant-system"}, "spec": spec}),
        json!({
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": "claimant", "generation": 2, "annotations": annotations},
            "webhooks": [{"name": "allocation.guard.claimant", "rules": [{}]}],
        }),
    ]
}

fn pods() -> Vec<Value> {
    let said = json!([{"type": "claimant/DevicesAllocated", "status": "False", "reason": "GroupIncomplete"}]);
    let member = |name| {
        with(
            with(pod(name), "status.conditions", said.clone()),
            "metadata.annotations",
            json!({"claimant/group-size": "3"}),
        )
    };
    let member = |name| with(member(name), "metadata.labels", json!({"claimant/group": "run"}));
    let pods = [
        member("member-0"),
        member("member-1"),
        with(pod("cordoned"), "spec.nodeName", "c"),
        with(pod("gated"), "spec.schedulingGates", json!([{"name": "example.com/queue"}])),
        pod("unscheduled"),
        pinned("pinned"),
        object("Pod", "plain", json!({})),
        with(pinned("finished"), "status.phase", "Succeeded"),
    ];
    pods.map(|pod| with(pod, "metadata.creationTimestamp", EARLIER)).into()
}

fn everything() -> Vec<Value> {
    hardware().into_iter().chain(installation(NOW)).chain(pods()).collect()
}

#[track_caller]
fn screen(arguments: &str, input: String) -> String {
    let Ran { status, stdout, stderr } = claimant(arguments, input);
    assert_eq!(status, 0, "{stderr}");
    assert!(
        stdout.lines().count() <= 24 && stdout.lines().all(|line| line.chars().count() <= 80),
        "{stdout}"
    );
    stdout
}

#[test]
fn one_screen() {
    assert_snapshot!(screen("status -f -", dump(everything(), json!([]))));
}

#[test]
fn shares_and_partitions_are_fractions() {
    let status = claimant("status -f - -o json", dump(everything(), json!([]))).json();
    let class = json!({
        "name": "gpu", "total": 14, "free": 9, "partlyFree": 1.25, "allocated": 1.75, "saved": 1, "tainted": 1,
        "unavailable": 0, "wholeNodesFree": 1, "largestPod": 3,
    });
    assert_eq!(status["classes"], json!([class]));
    let held = json!([{"name": "ml", "classes": {"gpu": 1.5}}, {"name": "web", "classes": {"gpu": 0.25}}]);
    assert_eq!(status["namespaces"], held);
    assert_eq!(status["waiting"].as_array().unwrap().len(), 6);
}

#[test]
fn many_long_names_still_fit() {
    let long = |index: usize| format!("{}-{index}", "long".repeat(15));
    let more = (0..9).flat_map(|index| {
        let said = json!([{"type": "claimant/DevicesAllocated", "status": "False", "reason": format!("Reason{index}")}]);
        let holder = holding(&long(index), "claim", "gone", &format!("gpu-{index}"));
        [object("DeviceClass", &long(index), json!({})), holder, with(pod(&long(index)), "status.conditions", said)]
    });
    let input = dump(everything().into_iter().chain(more), json!([]));
    assert!(claimant("status -f - -o wide", &input).stdout.contains(&format!("default/{}", long(8))));
    assert_snapshot!(screen("status -f -", input));
}

#[test]
fn a_lapsed_lease_is_no_leader_and_a_tenants_lease_is_none_at_all() {
    let [forged, _] = installation(NOW);
    let objects = installation(EARLIER).into_iter().chain([with(forged, "metadata.namespace", "tenant")]);
    let status = claimant("status -f - -o json", dump(objects, json!([]))).json();
    assert_eq!([&status["leader"]["state"], &status["guard"]], ["lapsed", "unanswered"]);
}

#[test]
fn a_dump_without_all_claims_calls_nothing_free() {
    let input =
        dump(hardware(), json!([{"resource": "resourceclaims", "except": "ml"}, {"resource": "leases"}]));
    assert_eq!(claimant("devices -f - --state free -o json", &input).json()["nodes"], json!([]));
    assert_snapshot!(screen("status -f -", input));
}

#[test]
fn devices_have_ages_and_attributes() {
    let input = || dump(hardware(), json!([]));
    assert_snapshot!(
        screen("devices -f - --class gpu --state allocated", input())
            + &screen("devices -f - --node a --state free -o wide", input())
    );
    assert_eq!(
        claimant("devices -f - -l rack=7 -o json", input()).json()["nodes"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn without_its_time_an_allocation_is_as_old_as_its_pods_binding() {
    let claim =
        with(holding("default", "old", "a", "gpu-0"), "status.allocation.allocationTimestamp", Value::Null);
    let claim = with(claim, "status.reservedFor", json!([{"resource": "pods", "name": "user"}]));
    let user = object(
        "Pod",
        "user",
        json!({"nodeName": "a", "resourceClaims": [{"name": "gpu", "resourceClaimName": "old"}]}),
    );
    let user = with(
        user,
        "status.conditions",
        json!([{"type": "PodScheduled", "status": "True", "lastTransitionTime": NOW}]),
    );
    let devices = claimant("devices -f - -o json", list(cluster(1).into_iter().chain([claim, user]))).json();
    assert_eq!(devices["nodes"][0]["pools"][0]["devices"][0]["holders"][0]["since"], NOW);
}

#[test]
fn a_mistyped_name_gets_the_nearest() {
    let devices = |flags| claimant(&format!("devices -f examples/gpu-cluster {flags}"), "");
    devices("--class gpu.exmaple.com").assert_refused(&["did you mean gpu.example.com?"]);
    devices("--node nodeb").assert_refused(&["did you mean node-b?"]);
    assert!(devices("--state fre").stderr.contains("did you mean free?"));
}

#[test]
fn a_node_that_is_down_has_no_free_devices() {
    let taint = |name| json!([{"key": format!("node.kubernetes.io/{name}"), "effect": "NoSchedule"}]);
    let ready =
        |status| json!([{"type": "DiskPressure", "status": "False"}, {"type": "Ready", "status": status}]);
    let input = |path, value| {
        let [b, slice] = node("b", 4);
        let more = [with(b, path, value), slice, holding("ml", "held", "b", "gpu-0")];
        dump(cluster(2).into_iter().chain(more), json!([]))
    };
    let figures = |input: &str| {
        let status = claimant("status -f - -o json", input).json();
        ["free", "allocated", "unavailable", "largestPod"].map(|key| status["classes"][0][key].clone())
    };
    for down in [
        input("spec.taints", taint("unreachable")),
        input("spec.taints", taint("not-ready")),
        input("status.conditions", ready("Unknown")),
        input("status.conditions", ready("False")),
    ] {
        assert_eq!(figures(&down), [2, 1, 3, 2]);
        assert!(screen("status -f -", down.clone()).contains("Unavailable: 3 gpu"));
        let devices = screen("devices -f - --state unavailable", down);
        assert!(
            devices.contains("b: 3 devices, 3 unavailable") && devices.contains("its node is down"),
            "{devices}"
        );
    }
    assert_eq!(figures(&input("status.conditions", ready("True"))), [5, 1, 0, 3]);
    assert_eq!(figures(&input("spec.taints", taint("disk-pressure"))), [5, 1, 0, 3]);

    let mut idle = cluster(2);
    idle[2]["status"]["conditions"] = ready("Unknown");
    assert_eq!(claimant("status -f - -o json", list(idle)).json()["classes"][0]["wholeNodesFree"], 0);
}

/// The placeholder that stores a plan to give these devices of a node to pod `default/large`.
pub fn nomination(namespace: &str, node: &str, devices: &[&str]) -> Value {
    let result =
        |device| json!({"request": "saved", "driver": "gpu.example.com", "pool": node, "device": device});
    let plan = json!({
        "namespace": "default", "pods": [{"name": "large", "uid": "7", "node": node}], "priority": 0, "created": EARLIER,
        "means": "await", "devices": {"devices": {"results": Value::from_iter(devices.iter().map(result))}},
        "victims": [], "displaces": [],
    });
    let metadata = json!({
        "name": "claimant-saved-7",
        "namespace": namespace,
        "labels": {"claimant/saved-for": "7"},
        "annotations": {"claimant/saved-for-pod": "default/large", "claimant/nomination": plan.to_string()},
    });
    with(object("ResourceClaim", "", one_gpu()), "metadata", metadata)
}

#[test]
fn a_plan_saves_what_its_victims_do_not_hold() {
    let input = |planned_in, leased_in: &str| {
        let [lease, _] = installation(NOW);
        let more = [
            with(lease, "metadata.namespace", leased_in),
            holding("ml", "victim", "a", "gpu-0"),
            nomination(planned_in, "a", &["gpu-0", "gpu-1", "gpu-2"]),
        ];
        dump(cluster(4).into_iter().chain(more), json!([]))
    };
    let figures = |input: &str| {
        let status = claimant("status -f - -o json", input).json();
        ["allocated", "saved", "free", "largestPod"].map(|key| status["classes"][0][key].clone())
    };
    for own in ["claimant-system", "default"] {
        assert_eq!(figures(&input(own, own)), [1, 2, 1, 1]);
        let devices = claimant("devices -f -", input(own, own)).stdout;
        assert!(devices.contains("1 free, 1 allocated, 2 saved"), "{devices}");
    }
    assert_eq!(figures(&input("tenant", "claimant-system")), [1, 0, 3, 3]);
}

#[test]
fn a_partition_that_a_victim_holds_is_in_use_while_the_whole_device_is_saved() {
    let objects = hardware().into_iter().chain([nomination("claimant-system", "e", &["whole"])]);
    let status = claimant("status -f - -o json", dump(objects, json!([]))).json();
    assert_eq!([&status["classes"][0]["allocated"], &status["classes"][0]["saved"]], [1.75, 1.5]);
}

#[test]
fn a_label_on_claimants_own_namespace_is_said_to_be_ignored() {
    let input = |name: &str| {
        let labels = json!({"claimant/mode": "place", "claimant/defer-pinned": "true"});
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}});
        dump(installation(NOW).into_iter().chain([namespace]), json!([]))
    };
    let ignored = |name| claimant("status -f - -o json", input(name)).json()["ignoredLabels"].take();
    let label = |key, value| json!({"namespace": "claimant-system", "key": key, "value": value});
    assert_eq!(
        ignored("claimant-system"),
        json!([label("claimant/defer-pinned", "true"), label("claimant/mode", "place")])
    );
    assert_eq!(ignored("ml"), json!([]));
    let shown = screen("status -f -", input("claimant-system"));
    assert!(
        shown.contains("Ignored on namespace claimant-system") && shown.contains("claimant/mode=place"),
        "{shown}"
    );
}
