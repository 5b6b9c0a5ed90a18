use insta::assert_snapshot;

use super::*;

fn explain(arguments: &str) -> String {
    let ran = claimant(&format!("explain {arguments} -f examples/gpu-cluster"), "");
    assert_eq!((ran.status, ran.stderr.as_str()), (0, ""));
    ran.stdout
}

#[test]
fn a_served_pod_shows_its_devices() {
    assert_snapshot!(explain("pod/notebook -n research"));
}

#[test]
fn a_conflict_shows_its_parts() {
    assert_snapshot!(explain("ml/trainer"));
}

#[test]
fn an_unscheduled_pod_shows_where_it_fits() {
    assert_snapshot!(explain("inference -A"));
}

#[test]
fn a_pod_that_fits_nowhere_sums_up_the_nodes() {
    let [cordoned, its_slice] = node("d", 1);
    let nodes = [node("b", 0), node("c", 0), [with(cordoned, "spec.unschedulable", true), its_slice]];
    let taint = json!({"deviceSelector": {"pool": "a"}, "taint": {"key": "repair", "effect": "NoSchedule"}});
    let more = nodes.into_iter().flatten().chain([object("DeviceTaintRule", "repair", taint), pod("p")]);
    assert_snapshot!(claimant("explain p -f -", list(cluster(2).into_iter().chain(more))).stdout);
}

#[test]
fn a_pinned_pod_is_told_of_other_nodes() {
    let input = list(cluster(0).into_iter().chain(node("b", 1)).chain([pinned("p")]));
    let report = claimant("explain p -f - -o json", &input).json();
    assert_eq!((&report["state"], &report["reason"]), (&"waiting".into(), &"NoMatchingDevices".into()));
    assert_eq!(report["nodes"]["fitting"][0]["node"], "b");

    let report = claimant("explain p -f - -o json --node b", &input).json();
    assert_eq!(report["state"], "fits");
    assert_eq!(report["allocations"][0]["allocation"]["devices"]["results"][0]["pool"], "b");
}

#[test]
fn a_pod_that_fits_is_told_who_is_ahead_of_it() {
    let input = list(cluster(1).into_iter().chain([pinned("first"), pinned("second")]));
    assert!(claimant("explain second -f -", &input).stdout.contains("not counted here: default/first."));
    assert!(!claimant("explain first -f -", &input).stdout.contains("Ahead"));
}

#[test]
fn an_unknown_or_ambiguous_name_is_refused() {
    let twin = |namespace| with(pod("p"), "metadata.namespace", namespace);
    let input = list([twin("x"), twin("y")]);
    claimant("explain q -f - -n x", &input).assert_refused(&["no pod q in namespace x"]);
    claimant("explain p -f -", &input).assert_refused(&["x, y", "-n"]);
    claimant("explain x/p -f - --node b", &input).assert_refused(&["no node b"]);
}
