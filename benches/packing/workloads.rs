//! Clusters and pods of several kinds, each drawn from a seed.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::world::{DRIVER, class, node, slice, template, with};

const NICS: &str = "nic.example.com";
const PCIE_ROOT: &str = "resource.kubernetes.io/pcieRoot";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    WholeGpus,
    Shares,
    TwoCapacities,
    Partitions,
    GpusAndNics,
}

impl Kind {
    pub const ALL: [(Self, &str); 5] = [
        (Self::WholeGpus, "Whole GPUs"),
        (Self::Shares, "Shares"),
        (Self::TwoCapacities, "Shares of two capacities"),
        (Self::Partitions, "MIG partitions"),
        (Self::GpusAndNics, "GPUs and NICs"),
    ];
}

#[derive(Clone)]
pub struct Shape {
    pub template: Option<String>,
    /// How much of the cluster's GPUs one such pod puts to work.
    pub gpus: f64,
    pub millicores: u32,
    pub mebibytes: u32,
}

pub struct Workload {
    pub objects: Vec<Value>,
    pub gpus: f64,
    /// Common ones are listed several times.
    pub shapes: Vec<Shape>,
    /// Asks for all GPUs of the largest node, and for three quarters of its CPU and memory. It is not among the shapes.
    pub whole_node: Shape,
}

/// Each size in memory slices, with the slices at which it may start.
const PROFILES: [(u32, &[u32]); 4] =
    [(1, &[0, 1, 2, 3, 4, 5, 6, 7]), (2, &[0, 2, 4, 6]), (4, &[0, 4]), (8, &[0])];

fn partitions(name: &str, gpus: u32) -> Vec<Value> {
    let counters = |slices: std::ops::Range<u32>| {
        Value::from_iter(slices.map(|i| (format!("slice-{i}"), json!({"value": "1"}))))
    };
    let partition = |gpu: u32, size: u32, start: u32| {
        let consumes =
            json!([{"counterSet": format!("card-{gpu}"), "counters": counters(start..start + size)}]);
        json!({"attributes": {"slices": {"int": size}}, "consumesCounters": consumes})
    };
    let devices = (0..gpus).flat_map(|gpu| {
        PROFILES
            .iter()
            .flat_map(move |(size, starts)| starts.iter().map(move |start| partition(gpu, *size, *start)))
    });
    let sets: Vec<_> =
        (0..gpus).map(|gpu| json!({"name": format!("card-{gpu}"), "counters": counters(0..8)})).collect();
    let of_two = json!({"spec": {"pool": {"resourceSliceCount": 2}}});
    let shared = json!({"metadata": {"name": format!("{name}-counters")}, "spec": {"sharedCounters": sets}});
    vec![with(slice(name, devices), of_two.clone()), with(with(slice(name, []), of_two), shared)]
}

fn slices(kind: Kind, name: &str, gpus: u32) -> Vec<Value> {
    let alike = |device: Value| vec![slice(name, vec![device; gpus as usize])];
    let on_root = |root: u32| json!({"attributes": {PCIE_ROOT: {"string": format!("pci{root}")}}});
    match kind {
        Kind::WholeGpus => alike(json!({})),
        Kind::Shares => {
            alike(json!({"allowMultipleAllocations": true, "capacity": {"compute": {"value": "100"}}}))
        }
        Kind::TwoCapacities => {
            let policy = json!({"default": "80Gi", "validRange": {"min": "5Gi", "step": "5Gi"}});
            alike(
                json!({"allowMultipleAllocations": true, "capacity": {"compute": {"value": "100"}, "memory": {"value": "80Gi", "requestPolicy": policy}}}),
            )
        }
        Kind::Partitions => partitions(name, gpus.min(4)),
        Kind::GpusAndNics => {
            let nics = json!({"metadata": {"name": format!("{name}-nics")}, "spec": {"driver": NICS}});
            vec![slice(name, (0..gpus).map(on_root)), with(slice(name, (0..gpus / 2).map(on_root)), nics)]
        }
    }
}

fn whole_gpus(kind: Kind, count: u32) -> Value {
    let mut request = json!({"deviceClassName": "gpu", "count": count});
    if kind == Kind::Partitions {
        request["selectors"] =
            json!([{"cel": {"expression": format!("device.attributes['{DRIVER}'].slices == 8")}}]);
    }
    json!({"requests": [{"name": "gpu", "exactly": request}]})
}

/// What a claim asks for, and how many GPUs that is.
fn claim(kind: Kind, rng: &mut Rng) -> (Value, f64) {
    let gpu =
        |fields: Value| json!({"name": "gpu", "exactly": with(json!({"deviceClassName": "gpu"}), fields)});
    let one = |fields: Value| json!({"requests": [gpu(fields)]});
    match kind {
        Kind::Shares if rng.u8(..3) > 0 => {
            let percent = 5 * rng.u32(2..=16);
            (one(json!({"capacity": {"requests": {"compute": percent}}})), f64::from(percent) / 100.0)
        }
        Kind::TwoCapacities if rng.u8(..4) > 0 => {
            let percent = 10 * rng.u32(1..=7);
            let gibibytes = rng.u32(3..=55);
            let requests = json!({"compute": percent, "memory": format!("{gibibytes}Gi")});
            (
                one(json!({"capacity": {"requests": requests}})),
                (f64::from(percent) / 100.0 + f64::from(gibibytes.next_multiple_of(5)) / 80.0) / 2.0,
            )
        }
        Kind::Partitions => {
            let size = PROFILES[rng.usize(..PROFILES.len())].0;
            let expression = format!("device.attributes['{DRIVER}'].slices == {size}");
            (one(json!({"selectors": [{"cel": {"expression": expression}}]})), f64::from(size) / 8.0)
        }
        Kind::GpusAndNics if rng.bool() => {
            let nic = json!({"name": "nic", "exactly": {"deviceClassName": "nic"}});
            (json!({"requests": [gpu(json!({})), nic], "constraints": [{"matchAttribute": PCIE_ROOT}]}), 1.0)
        }
        _ => {
            let count = [1, 1, 1, 2, 2, 3, 4, 4, 8][rng.usize(..9)];
            (one(json!({"count": count})), f64::from(count))
        }
    }
}

impl Workload {
    /// Half the seeds give nodes of one size. Pods ask for a quarter of a GPU's CPU and memory, or up to half as much again.
    pub fn new(kind: Kind, nodes: usize, rng: &mut Rng) -> Self {
        let sizes = if rng.bool() { &[8][..] } else { &[2, 4, 8, 8] };
        let millicores = 1000 * rng.u32(8..=16);
        let most_gpus = if kind == Kind::Partitions { 4 } else { 8 };
        let mut workload = Self {
            objects: vec![
                class("nic", &format!("device.driver == '{NICS}'")),
                template("whole", whole_gpus(kind, most_gpus)),
            ],
            gpus: 0.0,
            shapes: Vec::new(),
            whole_node: Shape {
                template: Some("whole".into()),
                gpus: most_gpus.into(),
                millicores: most_gpus * millicores * 3 / 4,
                mebibytes: 8 * most_gpus * millicores * 3 / 4,
            },
        };
        for i in 0..nodes {
            let name = format!("n{i:03}");
            let gpus = sizes[rng.usize(..sizes.len())].min(most_gpus);
            let allocatable = json!({"cpu": format!("{}m", gpus * millicores), "memory": format!("{}Mi", 8 * gpus * millicores)});
            workload.objects.push(with(node(&name), json!({"status": {"allocatable": allocatable}})));
            workload.objects.extend(slices(kind, &name, gpus));
            workload.gpus += f64::from(gpus);
        }
        for i in 0..rng.usize(8..=16) {
            let (devices, gpus) = claim(kind, rng);
            workload.objects.push(template(&format!("t{i}"), devices));
            let mut amount = || (f64::from(millicores) * (gpus * (0.25 + 1.25 * rng.f64())).min(8.0)) as u32;
            let shape = Shape {
                template: Some(format!("t{i}")),
                gpus,
                millicores: amount(),
                mebibytes: 8 * amount(),
            };
            workload.shapes.extend(vec![shape; rng.usize(1..=8)]);
        }
        for _ in 0..rng.usize(..=workload.shapes.len() / 8) {
            let millicores = 500 * rng.u32(1..=8);
            workload.shapes.push(Shape { template: None, gpus: 0.0, millicores, mebibytes: 4 * millicores });
        }
        workload
    }
}
