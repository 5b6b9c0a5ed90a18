//! Makes one Job for each of a JobSet's `replicatedJobs`, once those that it depends on are ready.
//!
//! When one fails, all are deleted. Each is made again as soon as its own pods have gone, whatever the others do.

use anyhow::Result;
use claimant_e2e::objects::{With, name_of, object};
use claimant_e2e::{Api, items, text};
use serde_json::{Value, json};

use super::{in_foreground, owned_by};
use crate::group_life::is_deleted;

pub const API: &str = "jobset.x-k8s.io/v1alpha2";
const ATTEMPT_LABEL: &str = "jobset.sigs.k8s.io/restart-attempt";

pub(super) async fn reconcile(api: &Api, set: &Value) -> Result<()> {
    let jobs = api.collection("batch/v1", "jobs");
    let restarts = set["status"]["restarts"].as_u64().unwrap_or(0);
    let attempt = restarts.to_string();
    let suspend = set["spec"]["suspend"] == true;
    for replicated in items(&set["spec"]["replicatedJobs"]) {
        let name = format!("{}-{}-0", name_of(set), text(&replicated["name"]));
        let mut is_due = true;
        for earlier in items(&replicated["dependsOn"]) {
            let job = jobs.find(&format!("{}-{}-0", name_of(set), text(&earlier["name"]))).await?;
            is_due &= job.is_some_and(|job| job["status"]["ready"] == job["spec"]["parallelism"]);
        }
        match jobs.find(&name).await? {
            None if !is_due => {}
            None => {
                let labels = json!({"jobset.sigs.k8s.io/jobset-name": name_of(set), ATTEMPT_LABEL: attempt});
                let template = json!({"metadata": {"labels": labels}});
                let spec = json!({"completionMode": "Indexed", "suspend": suspend, "template": template});
                let job = object("batch/v1", "Job", &name).with(replicated["template"].clone());
                let added = json!({"metadata": {"labels": labels}, "spec": spec});
                api.create(job.with(added).with(owned_by(API, "JobSet", set))).await?;
            }
            Some(job) if is_deleted(&job) => {}
            Some(job) if job["metadata"]["labels"][ATTEMPT_LABEL] != attempt => {
                jobs.delete_with(&name, in_foreground(&job)).await?;
            }
            Some(job) if items(&job["status"]["conditions"]).iter().any(|it| it["type"] == "Failed") => {
                let restarted = json!({"status": {"restarts": restarts + 1}});
                api.collection(API, "jobsets").patch(name_of(set), restarted).await?;
            }
            Some(job) if job["spec"]["suspend"] != suspend => {
                jobs.patch(&name, json!({"spec": {"suspend": suspend}})).await?;
            }
            Some(_) => {}
        }
    }
    Ok(())
}
