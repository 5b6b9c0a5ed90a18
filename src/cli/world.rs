//! A cluster at one moment, in the controller's own ledger.

use std::{path::PathBuf, sync::Arc};

use anyhow::Result;

use super::{options::Tuning, page};
use crate::{
    input,
    ledger::Ledger,
    model::{Object, Pod, PodKey},
    scoring::{Scorer, Snapshot},
    selector::Selectors,
};

pub struct World {
    pub snapshot: Snapshot,
    /// Every pod, in the order of reading.
    pub pods: Vec<Arc<Pod>>,
}

/// What has been read so far.
#[derive(Default)]
pub struct Objects {
    pub ledger: Ledger,
    order: Vec<PodKey>,
}

impl Objects {
    pub fn add(&mut self, object: Object) {
        if let Object::Pod(pod) = &object
            && self.ledger.any_pod(&pod.key).is_none()
        {
            self.order.push(pod.key.clone());
        }
        self.ledger.apply(object);
    }

    /// In the order in which they were first read.
    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.order.iter().filter_map(|key| self.ledger.any_pod(key)).cloned().collect()
    }
}

impl World {
    pub fn new(mut objects: Objects, scorer: Scorer) -> Self {
        // This also looks for overlaps.
        objects.ledger.take_effects();
        let pods = objects.pods();
        let mut snapshot = Snapshot::new(scorer);
        snapshot.update(objects.ledger);
        Self { snapshot, pods }
    }

    pub fn from_files(paths: &[PathBuf], namespace: Option<&str>, tuning: &Tuning) -> Result<Self> {
        let scorer = tuning.scorer()?;
        let spinner = page::progress("Reading files");
        let contents = input::read(paths, namespace.unwrap_or("default"))?;
        let mut objects = Objects::default();
        contents.objects.into_iter().for_each(|object| objects.add(object));
        drop(spinner);
        contents.warnings.iter().for_each(|warning| page::complain("warning", warning));
        Ok(Self::new(objects, scorer))
    }

    pub fn ledger(&self) -> &Ledger {
        self.snapshot.ledger()
    }

    pub fn selectors(&self) -> &Selectors {
        &self.snapshot.scorer().selectors
    }
}
