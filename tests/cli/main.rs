//! The `claimant` binary, run on files as a user runs it.

mod accounting;
mod bad_input;
mod devices;
mod explain;
mod extended;
mod files;
mod group_members;
mod groups;
mod habits;
mod hand_written;
mod kubeflow_and_ray;
mod leader_settings;
mod manual;
mod map;
mod messages;
mod moves;
mod node_changes;
mod packing;
mod pod_groups;
mod preemption;
mod queue;
mod quotas;
mod replay;
mod simulate;
mod spellings;
mod status;
mod stuck_workloads;
mod volumes;
mod whole_workloads;
mod workloads;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_claimant");

struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}", self.stderr))
    }

    /// One field of each pod in the output of `simulate`.
    fn each(&self, field: &str) -> Vec<Value> {
        self.json()["pods"].as_array().unwrap().iter().map(|pod| pod[field].clone()).collect()
    }

    /// Checks for exit status 2, no output, and one line that has all the words.
    #[track_caller]
    fn assert_refused(&self, words: &[&str]) {
        let Self { status, stdout, stderr } = self;
        assert_eq!((*status, stdout.as_str(), stderr.lines().count()), (2, "", 1), "{stderr}");
        for word in words {
            assert!(stderr.contains(word), "no {word:?} in: {stderr}");
        }
    }
}

/// Runs in the repository's root, with `input` on standard input.
fn claimant(arguments: &str, input: impl AsRef<[u8]>) -> Ran {
    run(Command::new(BINARY).env_remove("COLUMNS"), arguments, input)
}

/// What a terminal of 80 columns shows. No line may be longer.
#[track_caller]
fn at_80_columns(arguments: &str, input: impl AsRef<[u8]>) -> String {
    let shown = run(Command::new(BINARY).env("COLUMNS", "80"), arguments, input).stdout;
    assert!(shown.lines().all(|line| line.chars().count() <= 80), "{shown}");
    shown
}

fn run(command: &mut Command, arguments: &str, input: impl AsRef<[u8]>) -> Ran {
    command.args(arguments.split(' ')).current_dir(env!("CARGO_MANIFEST_DIR"));
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that does not read its input may be gone already.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

fn list(items: impl IntoIterator<Item = Value>) -> String {
    json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(items)}).to_string()
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    let version = if ["Pod", "Node"].contains(&kind) { "v1" } else { "resource.k8s.io/v1" };
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Sets the field at a path such as `spec.priority`.
fn with(mut object: Value, path: &str, value: impl Into<Value>) -> Value {
    *path.split('.').fold(&mut object, |parent, key| &mut parent[key]) = value.into();
    object
}

/// A node of 8 CPUs with its slice of GPUs.
fn node(name: &str, gpus: usize) -> [Value; 2] {
    let devices = Value::from_iter((0..gpus).map(|index| json!({"name": format!("gpu-{index}")})));
    let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"driver": "gpu.example.com", "nodeName": name, "pool": pool, "devices": devices});
    let room = json!({"cpu": 8, "memory": "32Gi", "pods": 110});
    [with(object("Node", name, json!({})), "status.allocatable", room), object("ResourceSlice", name, slice)]
}

fn one_gpu() -> Value {
    json!({"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}})
}

/// The class `gpu`, a template `gpu` for one device of it, and node `a` with some.
fn cluster(gpus: usize) -> Vec<Value> {
    let template = object("ResourceClaimTemplate", "gpu", json!({"spec": one_gpu()}));
    [object("DeviceClass", "gpu", json!({})), template].into_iter().chain(node("a", gpus)).collect()
}

/// A pod that wants one GPU and has no node.
fn pod(name: &str) -> Value {
    object("Pod", name, json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}))
}

fn pinned(name: &str) -> Value {
    with(pod(name), "spec.nodeName", "a")
}
