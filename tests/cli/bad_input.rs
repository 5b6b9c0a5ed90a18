//! Bad input is refused with its file, place, value and cause.

use super::*;

const SLICE: &str = "\
---
kind: Node
metadata: {name: a}
---
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: s}
spec:
  driver: gpu.example.com
  nodeName: a
  pool: {name: a, resourceSliceCount: 1}
  devices:
    - name: gpu-0
    - name: gpu-1
      attributes:
        gpu.example.com/driver: {version: 1.10.0}
      capacity:
        memory: {value: 80Gi}
";

fn read(input: impl AsRef<[u8]>) -> Ran {
    claimant("simulate -f - -o json", input)
}

#[test]
fn a_bad_field_is_found_in_its_file() {
    assert_eq!(read(SLICE).status, 0);
    for (right, wrong, words) in [
        (
            "1.10.0",
            "1.10",
            &["line 17", "ResourceSlice s", "driver.version", "1.10", "expected a string"][..],
        ),
        ("80Gi", "80 GB", &["line 19", "spec.devices[1].capacity.memory.value", "80 GB", "not a quantity"]),
        ("80Gi", "1e400", &["line 19", "memory.value"]),
        ("attributes", "atributes", &["line 16", "did you mean attributes?"]),
        ("nodeName", "nodename", &["line 11", "did you mean nodeName?"]),
        ("  nodeName: a", "", &["line 9", "needs exactly one of nodeName"]),
        ("name: gpu-0", "name: true", &["line 14", "boolean `true`"]),
        (", resourceSliceCount: 1", "", &["line 12", "resourceSliceCount: is required"]),
        ("{name: a}", "{name: a, labels: {rack: 12}}", &["line 3", "Node a", "labels.rack", "12"]),
        ("{name: s}", "{}", &["line 8", "metadata.name: is required"]),
        ("kind: Node", "kind: node", &["line 2", "did you mean Node?"]),
        ("kind: Node", "kind: Ｎｏｄｅ", &["line 2", "ASCII"]),
        ("{name: s}", "[{name: s}]", &["line 8", "metadata", "invalid type"]),
        ("{name: s}", "{name: s, creationTimestamp: 2025-01-01}", &["line 8", "2025-01-01"]),
        ("kind: Node", "", &["line 3", "kind: is required"]),
        ("io/v1", "io/v1alpha2", &["line 6", "v1alpha2", "not supported"]),
        ("  nodeName: a", "  driver: again", &["line 11", "driver"]),
        ("  nodeName: a", "\tnodeName: a", &["line 10", "found a tab"]),
        ("80Gi}", "*memory}", &["line 19", "*memory"]),
    ] {
        read(SLICE.replace(right, wrong)).assert_refused(&[words, &["standard input"]].concat());
    }
}

#[test]
fn json_has_lines_too() {
    let second = serde_json::to_string_pretty(&json!({"items": [with(pod("p"), "spec.priority", "high")]}));
    let input = format!("{}\n{}", pod("fine"), second.unwrap());
    let line = format!("line {}:", input.lines().position(|line| line.contains("high")).unwrap() + 1);
    read(&input).assert_refused(&[&line, "Pod default/p", "spec.priority", "\"high\""]);
    read("{\"kind\": \"Pod\",\n \"spec\": {").assert_refused(&["line 2", "EOF"]);
    read("{\"kind\": \"Pod\",\n \"kind\": \"Node\"}").assert_refused(&["line 2", "\"kind\" appears twice"]);
}

#[test]
fn two_objects_with_one_name_are_refused() {
    read(list([pod("p"), pinned("p")])).assert_refused(&["Pod default/p", "a different object"]);
}

#[test]
fn a_misspelt_field_of_a_request_is_the_error_of_its_pod_alone() {
    let request = json!([{"name": "gpu", "exactly": {"deviceClassName": "gpu", "cont": 2}}]);
    let claim = object("ResourceClaim", "typo", json!({"devices": {"requests": request}}));
    let user =
        with(pinned("user"), "spec.resourceClaims", json!([{"name": "c", "resourceClaimName": "typo"}]));
    let ran = read(list(cluster(1).into_iter().chain([claim, user, pinned("other")])));
    assert_eq!((ran.status, ran.each("outcome")), (1, vec!["error".into(), "allocated".into()]));
    let message = ran.each("message")[0].to_string();
    assert!(message.contains("typo") && message.contains("exactly.cont: unknown field"), "{message}");
}

#[test]
fn what_is_no_manifest_is_refused() {
    claimant("simulate -f missing.yaml", "").assert_refused(&["missing.yaml", "No such file"]);
    claimant("simulate -f src", "").assert_refused(&["src", "no .yaml"]);
    read("NAME   READY\nweb    1/1\n").assert_refused(&["expected a Kubernetes object", "NAME"]);
    read(b"kind: Pod\n# caf\xe9\n").assert_refused(&["line 2", "not UTF-8"]);
    read(b"k\0i\0n\0d\0").assert_refused(&["line 1", "unexpected character"]);
}

#[test]
fn what_has_no_effect_gets_a_warning() {
    let beside_others = claimant("simulate -f - -f examples/shares.yaml", "# nothing");
    assert!(beside_others.stderr.contains("warning: standard input: there is no object in it"));
    assert!(
        read(SLICE.replace("resource.k8s", "resources.k8s")).stderr.contains("ignored kind ResourceSlice")
    );
}

#[test]
fn limits_are_enforced_and_named() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(","));
    let bomb: String = (1..30).map(level).collect();
    read(format!("a0: &a0 {}\n{bomb}", "x".repeat(1000))).assert_refused(&["aliases", "limit"]);

    let merge = |n: usize| format!("a{n}: &a{n} {{<<: [{}]}}\n", vec![format!("*a{}", n - 1); 9].join(","));
    read(format!("a0: &a0 {{x: 1}}\n{}", String::from_iter((1..30).map(merge)))).assert_refused(&["4 MiB"]);
    let repeats = format!("- &a {{kind: Other, spec: {}}}\n{}", "x".repeat(100_000), "- *a\n".repeat(1000));
    read(repeats).assert_refused(&["aliases", "64 MiB"]);
    read(format!("{{\"spec\": \"{}\"}}", "x".repeat(5 << 20))).assert_refused(&["one object", "4 MiB"]);

    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(read(format!("kind: Other\nspec: {}", nested(90))).status, 0);
    read(format!("kind: Other\nspec: {}", nested(200))).assert_refused(&["limit of 100"]);
    read(format!("{{\"spec\": {}}}", nested(100_000))).assert_refused(&["limit of 100"]);
    read(format!("spec: {}", nested(100_000))).assert_refused(&["limit of 100"]);
    read(nested(100_000)).assert_refused(&["limit of 8"]);

    let sparse = tempfile::NamedTempFile::new().unwrap();
    sparse.as_file().set_len(2 << 30).unwrap();
    claimant(&format!("simulate -f {}", sparse.path().display()), "").assert_refused(&["limit of 1 GiB"]);
}
