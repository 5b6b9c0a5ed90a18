//! A cluster at one moment, in the controller's own ledger.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc};

use anyhow::Result;

use super::{lister::USUAL_NAMESPACE, options::Tuning, page, status::installation::own_namespace};
use crate::{
    input,
    input::{Extras, PodDetails, Unlisted},
    ledger::Ledger,
    model::{Kind, Node, Object, POD_GROUP_RESOURCE, Pod, PodKey, Reach, Timestamp},
    scheduler::{Scorer, Snapshot},
    selector::Selectors,
    wire::{Interner, Source},
};

pub struct World {
    pub snapshot: Snapshot,
    /// Every pod, in the order of reading.
    pub pods: Vec<Arc<Pod>>,
    pub extras: Extras,
}

/// What has been read so far.
pub struct Objects {
    pub ledger: Ledger,
    pub extras: Extras,
    order: Vec<PodKey>,
    interner: Interner,
}

impl Objects {
    pub fn new(tuning: &Tuning) -> Self {
        let mut ledger = Ledger::default();
        ledger.ignores_node_taints = tuning.ignore_node_taints;
        Self { ledger, extras: Extras::default(), order: Vec::new(), interner: Interner::default() }
    }

    /// Takes over what the cluster's API has, which the objects alone do not show.
    pub fn follow_header(&mut self) {
        let Some(header) = &self.extras.header else { return };
        let served = |kind| {
            let source = Source::of(kind);
            source
                .candidates()
                .find(|resource| header.served.get(source.plural).is_some_and(|at| at == resource.version))
        };
        if let Some(claims) = served(Kind::Claim) {
            self.ledger.features.max_consumers = claims.max_consumers();
        }
        self.ledger.features.scheduling_contexts = served(Kind::Context).is_some();
        let sees_groups = header.unseen.iter().all(|unlisted| unlisted.resource != POD_GROUP_RESOURCE);
        if served(Kind::PodGroup).is_some() && sees_groups {
            self.ledger.set_pod_groups_served(true);
        }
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

    pub fn add(&mut self, mut object: Object) {
        self.interner.intern(&mut object);
        if let Object::Pod(pod) = &object
            && self.ledger.any_pod(&pod.key).is_none()
        {
            self.order.push(pod.key.clone());
        }
        self.ledger.apply(object);
    }

    /// Tells the ledger claimant's namespace, so that it counts what placeholders save as the controller's does.
    /// That namespace is known only once everything is read, so the placeholders are taken in again.
    fn recognize_placeholders(&mut self) {
        let namespace = own_namespace(&self.extras);
        let placeholders = self.ledger.claims().filter(|claim| claim.placeholder().is_some());
        let placeholders: Vec<_> = placeholders.map(|claim| Object::Claim(claim.as_ref().clone())).collect();
        placeholders.iter().for_each(|object| self.ledger.delete(&object.key()));
        self.ledger.set_own_namespace(namespace.as_deref().unwrap_or(USUAL_NAMESPACE).into());
        placeholders.into_iter().for_each(|object| self.ledger.apply(object));
    }

    /// In the order in which they were first read.
    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.order.iter().filter_map(|key| self.ledger.any_pod(key)).cloned().collect()
    }
}

impl World {
    pub fn new(mut objects: Objects, scorer: Scorer) -> Self {
        objects.recognize_placeholders();
        // This also looks for overlaps.
        objects.ledger.take_effects();
        let pods = objects.pods();
        let mut snapshot = Snapshot::new(scorer);
        snapshot.update(objects.ledger);
        Self { snapshot, pods, extras: objects.extras }
    }

    pub fn from_files(paths: &[PathBuf], namespace: Option<&str>, tuning: &Tuning) -> Result<Self> {
        let scorer = tuning.scorer()?;
        let spinner = page::progress("Reading files");
        let mut contents = input::read(paths, namespace.unwrap_or("default"))?;
        let mut objects = Objects::new(tuning);
        let warnings = std::mem::take(&mut contents.warnings);
        objects.extras = std::mem::take(&mut contents.extras);
        objects.follow_header();
        contents.for_each_with_maker(|object, maker| {
            if let (Object::Pod(pod), Some(maker)) = (&object, maker) {
                let details = PodDetails { controller: Some(maker.clone()), ..PodDetails::default() };
                objects.extras.details.pods.insert(pod.key.clone(), details);
            }
            objects.add(object);
        });
        drop(spinner);
        warnings.iter().for_each(|warning| page::complain("warning", warning));
        if let Some(Unlisted { resource, .. }) = objects.extras.unseen().iter().find(|unlisted| {
            [Kind::Claim, Kind::TaintRule].iter().any(|kind| Source::of(*kind).plural == unlisted.resource)
        }) {
            page::complain(
                "warning",
                &format!("the dump lacks {resource}, so devices that seem free may not be"),
            );
        }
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

    /// The time that ages are counted to: that of the dump, if this is one.
    pub fn now(&self) -> Timestamp {
        self.extras.header.as_ref().map_or_else(Timestamp::now, |header| header.taken_at)
    }

    /// The node that the user has named.
    pub fn node(&self, name: &str) -> Result<&Node> {
        let names = self.ledger().nodes().map(|node| &*node.name);
        self.ledger().node(name).map(Arc::as_ref).ok_or_else(|| page::no_such("node", name, names))
    }

    pub fn ledger(&self) -> &Ledger {
        self.snapshot.ledger()
    }

    pub fn selectors(&self) -> &Selectors {
        &self.snapshot.scorer().selectors
    }
}
