//! An independent witness that no device is ever given twice.
//!
//! It records every version of every claim and judges that history against the slices, with
//! arithmetic of its own.

mod judge;

use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;

pub use judge::Findings;
use judge::{Inventory, Step};

use crate::{Api, Change, text};

#[derive(Default)]
struct Record {
    history: Vec<Step>,
    inventory: Inventory,
    /// The newest versions seen of a claim and of a slice, once each has been listed.
    claims_at: Option<u64>,
    slices_at: Option<u64>,
}

pub struct OverlapWatcher {
    api: Api,
    record: Arc<Mutex<Record>>,
    _watches: JoinSet<()>,
}

impl OverlapWatcher {
    /// Watches the claims that `api` spans, from now on.
    pub async fn start(api: &Api) -> Result<Self> {
        let record = Arc::<Mutex<Record>>::default();
        let claims = record.clone();
        let slices = record.clone();
        let mut watches = JoinSet::new();
        watches.spawn(api.claims().follow(move |change| claims.lock().claim_changed(&change)));
        watches.spawn(api.slices().follow(move |change| slices.lock().slice_changed(&change)));
        let watcher = Self { api: api.clone(), record, _watches: watches };
        watcher.catch_up().await?;
        Ok(watcher)
    }

    /// What has happened up to this call.
    pub async fn findings(&self) -> Result<Findings> {
        self.catch_up().await?;
        let record = self.record.lock();
        judge::judge(&record.history, &record.inventory)
    }

    /// Requires that the watch had no gap and saw no overlap. It is all that holds once claimant has been stopped beside the
    /// stock controller, which can then make a second claim for an entry.
    pub async fn ensure_safe(&self) -> Result<()> {
        self.findings().await?.ensure_safe(0)
    }

    /// Requires as well that no pod had two claims for one entry, unless a call to the naming webhook has failed.
    pub async fn ensure_clean(&self) -> Result<Findings> {
        let findings = self.findings().await?;
        match self.failed_namings().await?.is_empty() {
            true => findings.ensure_clean(0)?,
            false => findings.ensure_safe(0)?,
        }
        Ok(findings)
    }

    /// The API server's counts of the claims that it admitted without an answer from the naming webhook.
    pub(crate) async fn failed_namings(&self) -> Result<Vec<String>> {
        let page = self.api.metrics().await?;
        let counts =
            page.lines().filter(|line| line.starts_with("apiserver_admission_webhook_fail_open_count"));
        Ok(counts.filter(|line| line.contains("name.guard.claimant")).map(String::from).collect())
    }

    async fn catch_up(&self) -> Result<()> {
        let claims = Some(newest(&self.api.claims().list().await?));
        let slices = Some(newest(&self.api.slices().list().await?));
        let caught_up = async || {
            let record = self.record.lock();
            ensure!(record.claims_at >= claims && record.slices_at >= slices, "it is behind");
            Ok(())
        };
        self.api.until("the overlap watcher", caught_up).await
    }
}

impl Record {
    fn claim_changed(&mut self, change: &Change) {
        self.claims_at = self.claims_at.max(Some(newest(objects(change))));
        match change {
            Change::Listed(claims) => {
                self.history.push(Step::Listed);
                self.history.extend(claims.iter().map(Step::applied));
            }
            Change::Applied(claim) => self.history.push(Step::applied(claim)),
            Change::Deleted(claim) => self.history.push(Step::deleted(claim)),
        }
    }

    fn slice_changed(&mut self, change: &Change) {
        self.slices_at = self.slices_at.max(Some(newest(objects(change))));
        objects(change).iter().for_each(|slice| self.inventory.learn(slice));
    }
}

fn objects(change: &Change) -> &[Value] {
    match change {
        Change::Listed(objects) => objects,
        Change::Applied(object) | Change::Deleted(object) => std::slice::from_ref(object),
    }
}

/// On etcd, versions are numbers that grow.
fn newest(objects: &[Value]) -> u64 {
    let versions =
        objects.iter().filter_map(|object| text(&object["metadata"]["resourceVersion"]).parse().ok());
    versions.max().unwrap_or_default()
}
