//! TrainJobs, which stand for a JobSet once their runtime is known. That may be in any file, or in the cluster.

use std::collections::HashMap;

use serde_json::Value;

use crate::{
    model::Name,
    wire::{Controller, TRAINING_RUNTIMES, TrainJob},
};

/// The TrainJobs that have pods to make, and all runtimes.
#[derive(Default)]
pub struct TrainJobs {
    /// Each with its file.
    pub jobs: Vec<(Controller, TrainJob, Name)>,
    runtimes: HashMap<Controller, Value>,
}

impl TrainJobs {
    /// Adds a runtime, unless one of its kind and name has been added.
    pub fn add_runtime(&mut self, kind: &str, runtime: Value) {
        let text = |field| runtime["metadata"][field].as_str().unwrap_or_default();
        self.runtimes.entry(runtime_id(kind, text("namespace"), text("name"))).or_insert(runtime);
    }

    /// The JobSet of a TrainJob, or why it has none.
    pub fn job_set(&self, id: &Controller, job: &TrainJob) -> Result<Value, String> {
        let (source, name) = &job.runtime;
        match self.runtimes.get(&runtime_id(source.kind, &id.namespace, name)) {
            Some(runtime) => Ok(job.job_set(runtime)),
            None => Err(format!("its {} {name} is not in the input", source.kind)),
        }
    }
}

fn runtime_id(kind: &str, namespace: &str, name: &str) -> Controller {
    let namespace = if kind == TRAINING_RUNTIMES[0].kind { "" } else { namespace };
    Controller { namespace: namespace.into(), kind: kind.into(), name: name.into() }
}
