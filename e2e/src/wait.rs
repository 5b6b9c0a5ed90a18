//! Waiting for a state, and saying what was seen instead.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use serde_json::Value;

use crate::process::{last_lines, read_log};
use crate::{Api, Collection};

/// Far above what any step needs on a loaded machine, and below the backstop timer.
const PATIENCE: Duration = Duration::from_secs(90);

/// The log files of every claimant started on a control plane.
pub(crate) type Logs = Arc<Mutex<Vec<PathBuf>>>;

impl Api {
    /// Repeats `probe` until it succeeds. Giving up shows its last error and claimant's log.
    pub async fn until<T>(&self, what: &str, probe: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        self.until_within(patience(), what, probe).await
    }

    pub async fn until_within<T>(
        &self,
        limit: Duration,
        what: &str,
        mut probe: impl AsyncFnMut() -> Result<T>,
    ) -> Result<T> {
        let start = Instant::now();
        loop {
            match probe().await {
                Ok(value) => return Ok(value),
                Err(error) if start.elapsed() > limit => {
                    bail!("waited {limit:?} for {what}: {error:#}\n{}", self.log_excerpt())
                }
                Err(_) => {}
            }
            let pause = (start.elapsed() / 4).clamp(Duration::from_millis(25), Duration::from_millis(500));
            tokio::time::sleep(pause).await;
        }
    }

    /// The end of what each claimant has logged about this namespace.
    pub fn log_excerpt(&self) -> String {
        let about = self.namespace.as_deref().unwrap_or_default();
        let excerpt = |path: &PathBuf| {
            let log = read_log(path);
            let lines = log.lines().filter(|line| line.contains(about) || line.contains("panicked"));
            let name = path.file_name()?.display();
            let lines = last_lines(lines);
            (!lines.is_empty()).then(|| format!("--- {name}\n{lines}\n"))
        };
        self.logs.lock().iter().filter_map(excerpt).collect()
    }
}

/// `CLAIMANT_E2E_PATIENCE`, in seconds, shortens the wait for a test that is known to fail.
fn patience() -> Duration {
    let seconds = std::env::var("CLAIMANT_E2E_PATIENCE").ok().and_then(|text| text.parse().ok());
    seconds.map_or(PATIENCE, Duration::from_secs)
}

impl Collection {
    /// Waits until the object exists and passes `test`.
    pub async fn until(&self, name: &str, what: &str, test: impl Fn(&Value) -> bool) -> Result<Value> {
        let probe = async || {
            let object = self.get(name).await?;
            ensure!(test(&object), "{}", brief(object));
            Ok(object)
        };
        self.api.until(&format!("{name} {what}"), probe).await
    }

    pub async fn until_gone(&self, name: &str) -> Result<()> {
        let probe = async || self.find(name).await?.map_or(Ok(()), |object| bail!("{}", brief(object)));
        self.api.until(&format!("{name} to go"), probe).await
    }

    /// Waits until the whole list passes `test`.
    pub async fn until_all(&self, what: &str, test: impl Fn(&[Value]) -> bool) -> Result<Vec<Value>> {
        let probe = async || {
            let objects = self.list().await?;
            let count = objects.len();
            ensure!(
                test(&objects),
                "{count} objects: {}",
                Value::from_iter(objects.into_iter().take(4).map(brief))
            );
            Ok(objects)
        };
        self.api.until(what, probe).await
    }
}

fn brief(mut object: Value) -> Value {
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    // A pod's spec is mostly defaults.
    if object["spec"]["containers"].is_array() {
        object["spec"] = serde_json::json!({"nodeName": object["spec"]["nodeName"], "resourceClaims": object["spec"]["resourceClaims"]});
    }
    object
}
