//! A cluster at one moment, in the controller's own ledger.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::Result;

use super::{options::Tuning, page};
use crate::{
    input,
    ledger::Ledger,
    model::{Node, Object, Pod, PodKey, Reach},
    scoring::{Scorer, Snapshot},
    selector::Selectors,
};

pub struct World {
    pub snapshot: Snapshot,
    /// Every pod, in the order of reading.
    pub pods: Vec<Arc<Pod>>,
}

/// What has been read so far.
pub struct Objects {
    pub ledger: Ledger,
    order: Vec<PodKey>,
}

impl Objects {
    pub fn new(tuning: &Tuning) -> Self {
        let mut ledger = Ledger::default();
        ledger.ignores_node_taints = tuning.ignore_node_taints;
        Self { ledger, order: Vec::new() }
    }

    /// Stands in for the nodes that slices and pods name, with nothing but their names.
    pub fn imply_nodes(&mut self) {
        let mut names: BTreeSet<_> = self.pods().iter().filter_map(|pod| pod.node.clone()).collect();
        for view in self.ledger.pools() {
            for reach in view.pool.slices.iter().flat_map(|slice| slice.reaches()) {
                if let Reach::Node(name) = reach {
                    names.insert(name.clone());
                }
            }
        }
        for name in names {
            self.add(Object::Node(Node {
                name,
                implied: true,
                can_skip_node_operations: true,
                ..Node::default()
            }));
        }
    }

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
        let mut contents = input::read(paths, namespace.unwrap_or("default"))?;
        let mut objects = Objects::new(tuning);
        let warnings = std::mem::take(&mut contents.warnings);
        contents.for_each_object(|object| objects.add(object));
        drop(spinner);
        warnings.iter().for_each(|warning| page::complain("warning", warning));
        if objects.ledger.nodes().next().is_none() {
            objects.imply_nodes();
            if objects.ledger.nodes().next().is_some() && objects.ledger.unbound_pods().next().is_some() {
                page::complain(
                    "warning",
                    "the input has no Node, so labels, taints, CPU and memory are not checked",
                );
            }
        }
        Ok(Self::new(objects, scorer))
    }

    pub fn ledger(&self) -> &Ledger {
        self.snapshot.ledger()
    }

    pub fn selectors(&self) -> &Selectors {
        &self.snapshot.scorer().selectors
    }
}
