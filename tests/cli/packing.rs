//! How the default strategy shows in `simulate` and `explain`.

use serde_json::{Value, json};

use crate::{claimant, cluster, list, node, object, one_gpu, pinned, pod, with};

/// Node `a` has three shared GPUs, and there is a template `share-N` for each of the shares.
fn shared_gpus(shares: &[u32]) -> Vec<Value> {
    let device = |i| json!({"name": format!("gpu-{i}"), "allowMultipleAllocations": true, "capacity": {"compute": {"value": "100"}}});
    let mut objects = cluster(0);
    objects[3]["spec"]["devices"] = json!([0, 1, 2].map(device));
    for share in shares {
        let mut spec = one_gpu();
        spec["devices"]["requests"][0]["exactly"]["capacity"] =
            json!({"requests": {"compute": share.to_string()}});
        objects.push(object("ResourceClaimTemplate", &format!("share-{share}"), json!({"spec": spec})));
    }
    objects
}

/// The device of each pod, which come in this order.
fn devices(flags: &str, make: fn(&str) -> Value, shares: &[u32]) -> Vec<String> {
    let asking = |(i, share): (usize, &u32)| {
        let claims = json!([{"name": "gpu", "resourceClaimTemplateName": format!("share-{share}")}]);
        with(make(&format!("p{i}")), "spec.resourceClaims", claims)
    };
    let input = list(shared_gpus(shares).into_iter().chain(shares.iter().enumerate().map(asking)));
    let claims = claimant(&format!("simulate -f - -o json{flags}"), input).each("claims");
    claims
        .iter()
        .map(|claims| {
            claims[0]["allocation"]["devices"]["results"][0]["device"].as_str().unwrap_or("none").into()
        })
        .collect()
}

#[test]
fn pinned_pods_choose_as_others_do_and_first_fit_stays_in_order() {
    // The GPUs are left with 0, 40 and 45. A pod like the second could use those 40, so the last spares them.
    let shares = [60, 40, 60, 55, 5];
    for make in [pod, pinned] {
        assert_eq!(devices("", make, &shares), ["gpu-0", "gpu-0", "gpu-1", "gpu-2", "gpu-2"]);
        assert_eq!(devices(" --placement first-fit", make, &shares)[4], "gpu-1");
    }
}

#[test]
fn small_pods_that_come_first_leave_whole_nodes_for_large_ones() {
    let mut four_gpus = one_gpu();
    four_gpus["devices"]["requests"][0]["exactly"]["count"] = json!(4);
    let template = object("ResourceClaimTemplate", "four", json!({"spec": four_gpus}));
    let claims = json!([{"name": "gpu", "resourceClaimTemplateName": "four"}]);
    // A node has two CPUs for each GPU, so at 2500m it takes only three small pods.
    for (cpu, count) in [("100m", 4), ("1500m", 4), ("2", 4), ("2500m", 3)] {
        let containers = json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
        let small =
            (0..count).map(|i| with(pod(&format!("small-{i}")), "spec.containers", containers.clone()));
        let large = (0..2).map(|i| with(pod(&format!("large-{i}")), "spec.resourceClaims", claims.clone()));
        let nodes = cluster(4).into_iter().chain(node("b", 4)).chain(node("c", 4));
        let input = list(nodes.chain([template.clone()]).chain(small).chain(large));
        let expected = [vec!["a"; count], vec!["b", "c"]].concat();
        assert_eq!(claimant("simulate -f - -o json", input).each("node"), expected, "{cpu}");
    }
}

#[test]
fn later_pods_change_nothing_for_earlier_ones() {
    let shares = [60, 50, 10, 40, 40, 40, 50, 50];
    let all = devices("", pod, &shares);
    for count in 1..shares.len() {
        assert_eq!(devices("", pod, &shares[..count]), all[..count]);
    }
}

#[test]
fn simulate_ends_with_what_is_free_and_of_no_use() {
    let hungry =
        with(pod("p"), "spec.containers", json!([{"name": "main", "resources": {"requests": {"cpu": "6"}}}]));
    let input = list(cluster(4).into_iter().chain([hungry]));
    let capacity = &claimant("simulate -f - -o json", &input).json()["capacity"]["gpu.example.com"];
    assert_eq!([&capacity["total"], &capacity["allocated"], &capacity["shortOfCpu"]], [4.0, 1.0, 3.0]);
    let table = claimant("simulate -f -", &input).stdout;
    assert!(table.contains("1 of 4 (25.0%)") && table.contains("3 short of CPU"), "{table}");
}

#[test]
fn explain_says_why_the_best_node_won() {
    let input = list(cluster(4).into_iter().chain(node("b", 1)).chain([pod("p")]));
    let report = claimant("explain p -f - -o json", &input).json();
    let why = report["nodes"]["why"].as_str().unwrap();
    assert!(why.starts_with("b comes before a: it keeps more room"), "{why}");
    assert!(claimant("explain p -f -", &input).stdout.contains("b comes before a"));
}
