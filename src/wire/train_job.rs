//! The JobSet that Kubeflow Trainer makes of a TrainJob and its runtime.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    Source,
    json::{optional_fields, parse, required},
    pod_template::{items, merge},
    spec_fields::Count,
};
use crate::model::{Fault, Name, Quantity, WorkloadKind};

/// The API group of TrainJobs and their runtimes.
pub const TRAINER_GROUP: &str = "trainer.kubeflow.org";
/// The kinds of runtime. The first is the default, and has no namespace.
pub const TRAINING_RUNTIMES: [Source; 2] = [
    Source::v1(TRAINER_GROUP, "clustertrainingruntimes", "ClusterTrainingRuntime").at(&["v1alpha1"]),
    Source::v1(TRAINER_GROUP, "trainingruntimes", "TrainingRuntime").at(&["v1alpha1"]),
];
/// Marks the replicated jobs that a TrainJob sets.
const STEP_LABEL: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the container that trains, and under MPI also of the workers' replicated job.
const NODE: &str = "node";

optional_fields! {
    #[serde(expecting = "a mapping")]
    struct Spec { runtime_ref: RuntimeRef, trainer: Trainer }
    #[serde(expecting = "a mapping")]
    struct RuntimeRef { name: Name, kind: Option<Name> }
    #[serde(expecting = "a mapping")]
    struct Trainer { num_nodes: Option<Count>, resources_per_node: Resources }
    #[serde(expecting = "a mapping")]
    struct Resources {
        #[serde(rename = "requests")]
        _requests: BTreeMap<Name, Quantity>,
        #[serde(rename = "limits")]
        _limits: BTreeMap<Name, Quantity>,
    }
}

/// A TrainJob whose own fields have been checked.
pub struct TrainJob {
    /// The kind and name of its runtime.
    pub runtime: (Source, Name),
    nodes: Option<u64>,
    object: Value,
}

impl TrainJob {
    /// Reads a whole object.
    pub fn read(object: &Value) -> Result<Self, Fault> {
        let Spec { runtime_ref, trainer } = parse(&object["spec"].to_string(), "spec")?;
        let is_meant = |source: &Source| runtime_ref.kind.as_ref().is_none_or(|kind| kind == source.kind);
        let source = TRAINING_RUNTIMES.into_iter().find(is_meant).ok_or_else(|| {
            Fault::new("spec.runtimeRef.kind", "must be ClusterTrainingRuntime or TrainingRuntime")
        })?;
        Ok(Self {
            runtime: (source, required("spec.runtimeRef.name", runtime_ref.name)?),
            nodes: trainer.num_nodes.map(|Count(count)| count),
            object: object.clone(),
        })
    }

    /// The JobSet, which has the TrainJob's name.
    pub fn job_set(&self, runtime: &Value) -> Value {
        let spec = &self.object["spec"];
        let own = &self.object["metadata"];
        let mut job_set = runtime["spec"]["template"].clone();
        for patch in items(&spec["runtimePatches"]) {
            merge(&mut job_set, &patch["trainingRuntimeSpec"]["template"]);
        }
        let owner = json!({"kind": WorkloadKind::TrainJob.name(), "name": own["name"], "controller": true});
        let metadata = json!({
            "name": own["name"],
            "namespace": own["namespace"],
            "creationTimestamp": own["creationTimestamp"],
            "annotations": spec["annotations"],
            "ownerReferences": [owner],
        });
        merge(&mut job_set, &json!({"metadata": metadata}));
        if let Some(Value::Array(entries)) = job_set.pointer_mut("/spec/replicatedJobs") {
            for entry in entries {
                self.override_pods(entry);
                self.size(entry, &runtime["spec"]["mlPolicy"]);
            }
        }
        job_set
    }

    /// Applies what releases 2.0 and 2.1 have in place of `runtimePatches`.
    fn override_pods(&self, entry: &mut Value) {
        let spec = &self.object["spec"];
        let of_specs = items(&spec["podSpecOverrides"]).map(|it| (it, json!({"spec": it})));
        for (stated, patch) in of_specs.chain(items(&spec["podTemplateOverrides"]).map(|it| (it, it.clone())))
        {
            if items(&stated["targetJobs"]).any(|target| target["name"] == entry["name"]) {
                merge(entry, &json!({"template": {"spec": {"template": patch}}}));
            }
        }
    }

    /// Gives a replicated job its number of pods, and their resources.
    fn size(&self, entry: &mut Value, policy: &Value) {
        let job = &entry["template"];
        let step = &job["metadata"]["labels"][STEP_LABEL];
        let trains = step == "trainer";
        let is_mpi = policy["mpi"].is_object();
        let launcher_trains = policy["mpi"]["runLauncherAsNode"] == true;
        let is_mpi_worker = is_mpi && entry["name"] == NODE;
        let count = match self.nodes {
            Some(nodes) if is_mpi_worker && launcher_trains => nodes.saturating_sub(1).max(1).into(),
            Some(nodes) if is_mpi_worker || (trains && !is_mpi) => nodes.into(),
            _ if trains && policy.is_object() => policy["numNodes"].clone(),
            _ => job["spec"]["parallelism"].clone(),
        };
        let count = if count.is_null() { 1.into() } else { count };
        let has_node = items(&job["spec"]["template"]["spec"]["containers"]).any(|it| it["name"] == NODE);
        let resources = &self.object["spec"]["trainer"]["resourcesPerNode"];
        let pods = (has_node && (trains || (is_mpi_worker && launcher_trains)))
            .then(|| json!({"spec": {"containers": [{"name": NODE, "resources": resources}]}}));
        let job = json!({"spec": {"parallelism": count, "completions": count, "template": pods}});
        let patch = json!({"replicas": step.is_string().then_some(1), "template": job});
        merge(entry, &patch);
    }
}
