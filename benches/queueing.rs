//! How long jobs wait with and without saving up and backfill, by `claimant replay` on generated workloads.
//!
//! `cargo bench --bench queueing` prints a table. The waits are the same on any machine. `JOBS=N` sets the length of each
//! workload, and `SEEDS=N` how many there are.

use std::{io::Write, process::Command, time::Instant};

use claimant::model::Timestamp;
use fastrand::Rng;
use serde_json::{Value, json};

const NODES: usize = 32;
const GPUS_PER_NODE: usize = 8;
/// The share of the GPUs' time that the jobs ask for.
const LOAD: f64 = 0.8;
/// The GPUs of a job, and how many in a hundred have that size.
const SIZES: [(usize, usize); 7] = [(1, 50), (2, 12), (4, 12), (8, 16), (16, 6), (32, 3), (64, 1)];
/// A job's limit is the next of these above its duration, or the one after that.
const LIMITS: [u32; 6] = [900, 3600, 4 * 3600, 12 * 3600, 24 * 3600, 48 * 3600];
/// Each with its flags, and whether the jobs state their limits.
const POLICIES: [(&str, &str, bool); 3] = [
    ("Default", "--save-up-after=0s", false),
    ("Saving up, no limits", "--save-up-after=5m", false),
    ("Backfill", "--save-up-after=5m", true),
];

struct Job {
    arrival: i64,
    gpus: usize,
    duration: u32,
    limit: u32,
}

/// Durations are log-uniform from a minute to a day, and arrivals are a Poisson process.
fn generate(count: usize, rng: &mut Rng) -> Vec<Job> {
    let sizes: Vec<_> = SIZES.iter().flat_map(|(gpus, share)| [*gpus].repeat(*share)).collect();
    let mut job = || {
        let duration = (60.0 * 1440f64.powf(rng.f64())) as u32;
        let step = LIMITS.partition_point(|limit| *limit < duration) + rng.usize(..2);
        Job { arrival: 0, gpus: sizes[rng.usize(..sizes.len())], duration, limit: LIMITS[step] }
    };
    let mut jobs: Vec<_> = (0..count).map(|_| job()).collect();
    let work: f64 = jobs.iter().map(|job| job.gpus as f64 * f64::from(job.duration)).sum();
    let mean_gap = work / (LOAD * (NODES * GPUS_PER_NODE * count) as f64);
    let mut time = 0.0;
    for job in &mut jobs {
        time -= mean_gap * (1.0 - rng.f64()).ln();
        job.arrival = time as i64;
    }
    jobs
}

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn cluster() -> Vec<Value> {
    let dra = |kind, name: &str, spec| object("resource.k8s.io/v1", kind, name, spec);
    let mut objects = vec![dra("DeviceClass", "gpu", json!({}))];
    for count in 1..=GPUS_PER_NODE {
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}});
        objects.push(dra(
            "ResourceClaimTemplate",
            &format!("gpus-{count}"),
            json!({"spec": {"devices": {"requests": [request]}}}),
        ));
    }
    for name in (0..NODES).map(|index| format!("node-{index}")) {
        let mut node = object("v1", "Node", &name, json!({}));
        node["status"] = json!({"allocatable": {"cpu": 64, "memory": "512Gi", "pods": 110}});
        let devices =
            Value::from_iter((0..GPUS_PER_NODE).map(|index| json!({"name": format!("gpu-{index}")})));
        let pool = json!({"name": name, "generation": 1, "resourceSliceCount": 1});
        let slice = json!({"driver": "gpu.example.com", "nodeName": name, "pool": pool, "devices": devices});
        objects.extend([node, dra("ResourceSlice", &name, slice)]);
    }
    objects
}

fn manifest(index: usize, job: &Job, has_limit: bool) -> Value {
    let pods = job.gpus.div_ceil(GPUS_PER_NODE);
    let mut annotations = json!({"claimant/replay-duration": format!("{}s", job.duration)});
    if pods > 1 {
        annotations["claimant/group-size"] = pods.to_string().into();
    }
    let pod = json!({
        "activeDeadlineSeconds": has_limit.then_some(job.limit),
        "terminationGracePeriodSeconds": 0,
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": format!("gpus-{}", job.gpus / pods)}],
    });
    let template = json!({"metadata": {"annotations": annotations}, "spec": pod});
    let spec = json!({"parallelism": pods, "completions": pods, "template": template});
    let mut manifest = object("batch/v1", "Job", &format!("job-{index}"), spec);
    manifest["metadata"]["creationTimestamp"] =
        json!(Timestamp::from_second(1_800_000_000 + job.arrival).unwrap());
    manifest
}

/// The mean wait, the wait for each GPU and the longest wait in minutes, and the seconds that the replay took.
fn replay(jobs: &[Job], flag: &str, has_limits: bool) -> [f64; 4] {
    let manifests = jobs.iter().enumerate().map(|(index, job)| manifest(index, job, has_limits));
    let items = Value::from_iter(cluster().into_iter().chain(manifests));
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string().as_bytes())
        .unwrap();
    let began = Instant::now();
    let output = Command::new(env!("CARGO_BIN_EXE_claimant"))
        .args(["replay", "-o", "json", flag, "-f"])
        .arg(file.path())
        .output()
        .unwrap();
    let took = began.elapsed().as_secs_f64();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let summary = serde_json::from_slice::<Value>(&output.stdout).unwrap()["summary"].take();
    let minutes = |seconds: &Value| seconds.as_f64().unwrap() / 60.0;
    let all = &summary["allWaits"];
    [
        minutes(&all["meanSeconds"]),
        minutes(&summary["waitPerDeviceSeconds"]),
        minutes(&all["longestSeconds"]),
        took,
    ]
}

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

fn main() {
    let generated = |seed| generate(setting("JOBS", 5000), &mut Rng::with_seed(seed as u64));
    let workloads: Vec<_> = (0..setting("SEEDS", 3)).map(generated).collect();
    println!(
        "| Policy | Mean wait | Wait for each GPU | Longest wait | Replayed in |\n|---|--:|--:|--:|--:|"
    );
    for (name, flag, has_limits) in POLICIES {
        let runs: Vec<_> = workloads.iter().map(|jobs| replay(jobs, flag, has_limits)).collect();
        let [mean, per_gpu, longest, took] =
            std::array::from_fn(|column| runs.iter().map(|run| run[column]).sum::<f64>() / runs.len() as f64);
        println!("| {name} | {mean:.0} min | {per_gpu:.0} min | {longest:.0} min | {took:.1} s |");
    }
}
