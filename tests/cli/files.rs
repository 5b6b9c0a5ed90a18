//! Files as people have them give the same result as clean ones.

use std::fs;

use super::*;

const TYPED: &str = "\
# As someone would type it.
---
kind: Node
metadata: {name: n}
---
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu}
spec:
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: &n {name: n}
spec:
  driver: gpu.example.com
  allNodes: yes
  pool: {<<: *n, resourceSliceCount: 1.0}
  devices:
    - {name: no, capacity: {memory: {value: 1.5e3}}}
";

fn objects() -> Vec<Value> {
    cluster(1).into_iter().chain([pinned("first"), pinned("second")]).collect()
}

fn yaml() -> String {
    objects().iter().map(|object| format!("---\n{}", serde_saphyr::to_string(object).unwrap())).collect()
}

#[track_caller]
fn assert_reads_as_clean(arguments: &str, input: impl AsRef<[u8]>) -> Ran {
    let clean = claimant("simulate -f -", list(objects()));
    let ran = claimant(arguments, input);
    assert!(clean.stdout.contains("1 of 2 pods allocated"), "{}", clean.stdout);
    assert_eq!((ran.status, &ran.stdout), (1, &clean.stdout), "{}", ran.stderr);
    ran
}

#[test]
fn encodings_and_line_ends() {
    for text in [yaml(), serde_json::to_string_pretty(&objects()).unwrap()] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        assert_reads_as_clean("simulate -f -", &text);
        assert_reads_as_clean("simulate -f -", &windows);
        for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            assert_reads_as_clean("simulate -f -", Vec::from_iter(windows.encode_utf16().flat_map(bytes)));
        }
    }
}

#[test]
fn lists_and_streams() {
    let joined = |separator| Vec::from_iter(objects().iter().map(Value::to_string)).join(separator);
    let typed = |mut item: Value| {
        let fields = item.as_object_mut().unwrap();
        let kind = fields.remove("kind").unwrap();
        let version = fields.remove("apiVersion");
        json!({"apiVersion": version, "items": [item], "kind": format!("{}List", kind.as_str().unwrap())})
    };
    let nothing = json!({"apiVersion": "v1", "kind": "List", "items": null});
    for input in [
        joined("\n"),
        joined("\n---\n\u{feff}"),
        joined("\n---\n"),
        list(objects().into_iter().map(typed).chain([nothing])),
    ] {
        assert_reads_as_clean("simulate -f -", input);
    }
}

#[test]
fn the_same_object_twice_and_other_kinds() {
    let served = |object| {
        let object = with(object, "metadata.managedFields", json!([{"manager": "kubectl"}]));
        if object["kind"] == "Pod" { with(object, "metadata.namespace", "default") } else { object }
    };
    let foreign = json!({"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "a"}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": 1}});
    let again = objects().into_iter().map(served).chain([foreign, secret]);
    assert_reads_as_clean("simulate -f -", list(objects().into_iter().chain(again)));
}

#[test]
fn a_folder_is_read_in_name_order_without_what_is_no_manifest() {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in [
        ("c.YML", list([pinned("second")])),
        ("b.json", list([pinned("first")])),
        ("a.yaml", list(cluster(1))),
        ("empty.yaml", String::new()),
        ("values.yaml", "replicas: 2".into()),
        ("README.md", "{".into()),
        ("._a.yaml", "\0\u{5}".into()),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let ran = assert_reads_as_clean(&format!("simulate -f {}", folder.path().display()), "");
    assert!(ran.stderr.contains("values.yaml: ignored a document that has no kind"), "{}", ran.stderr);
}

#[test]
fn anchors_bare_numbers_and_words_that_yaml_could_take_for_booleans() {
    let request =
        json!([{"name": "gpu", "deviceClassName": "gpu", "capacity": {"requests": {"memory": 1500}}}]);
    let template =
        object("ResourceClaimTemplate", "gpu", json!({"spec": {"devices": {"requests": request}}}));
    let template = with(template, "apiVersion", "resource.k8s.io/v1beta1");
    let generated = with(with(pod(""), "metadata.generateName", "job-"), "spec.nodeName", "n");
    let ran = claimant("simulate -f - -o json", format!("{TYPED}---\n{}", list([template, generated])));
    assert_eq!(ran.each("claims")[0][0]["allocation"]["devices"]["results"][0]["device"], "no");
    assert!(ran.each("name")[0].as_str().unwrap().starts_with("job-"));
}
