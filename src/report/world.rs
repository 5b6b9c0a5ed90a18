//! A cluster at one moment, in the controller's own ledger and under the controller's settings. Every view is made
//! from one, whether the objects came from files or from an API server.

use std::{collections::BTreeSet, mem, sync::Arc};

use super::{gap::Gap, installation::Installation, settings::AnswerSettings};
use crate::{
    ledger::Ledger,
    model::{Kind, Node, Object, POD_GROUP_RESOURCE, Pod, PodKey, Reach, Timestamp},
    reconcile::{Creation, PlacingSettings, Settings},
    replay::SCHEDULER,
    scheduler::{Snapshot, victims::MoveRules},
    selector::Selectors,
    wire::{self, Detail, Extras, Interner, Source, USUAL_NAMESPACE},
};

/// All that a command has read.
pub struct World {
    pub snapshot: Snapshot,
    /// Every pod, in the order of reading.
    pub pods: Vec<Arc<Pod>>,
    pub extras: Extras,
    pub installation: Installation,
    /// The leader's, with the command's flags laid over them.
    pub settings: AnswerSettings,
    /// What is missing of the kinds that pods are placed by.
    pub gaps: Vec<Gap>,
    /// A sentence for each workload in the files whose pods are left out.
    pub not_understood: Vec<String>,
}

/// What has been read so far.
#[derive(Default)]
pub struct WorldBuilder {
    pub ledger: Ledger,
    pub extras: Extras,
    undecoded: Vec<Gap>,
    order: Vec<PodKey>,
    interner: Interner,
}

impl WorldBuilder {
    /// `extras` must have claimant's own objects already: placeholders count only in claimant's namespace, and the
    /// ledger has to know that before it sees a claim.
    pub fn new(extras: Extras) -> Self {
        let namespace = Installation::of(&extras).namespace;
        let mut builder = Self { extras, ..Self::default() };
        builder.ledger.set_own_namespace(namespace.as_deref().unwrap_or(USUAL_NAMESPACE).into());
        builder.follow_header();
        builder
    }

    /// Tells the ledger which APIs the cluster serves, which the objects alone do not show.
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

    /// Adds an object, or replaces the one of its name.
    pub fn add(&mut self, mut object: Object) {
        self.interner.intern(&mut object);
        if let Object::Pod(pod) = &object
            && self.ledger.any_pod(&pod.key).is_none()
        {
            self.order.push(pod.key.clone());
        }
        self.ledger.apply(object);
    }

    /// Decodes an object of a cluster. One that cannot be decoded becomes a gap.
    pub fn decode(&mut self, kind: Kind, json: &str) -> Option<Object> {
        wire::decode(kind, json, Detail::Scoring)
            .map_err(|error| self.undecoded.push(Gap::undecoded(&error)))
            .ok()
    }

    /// The pods, in the order in which they were first read.
    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.order.iter().filter_map(|key| self.ledger.any_pod(key)).cloned().collect()
    }

    /// Ends the reading. If no node was read, those that slices and pods name stand in for them.
    pub fn finish(mut self, mut settings: AnswerSettings) -> World {
        if self.ledger.nodes().next().is_none() {
            self.imply_nodes();
            // They have no labels to select by.
            settings.node_selector.clear();
        } else if settings.dedicated_nodes_only {
            self.ledger.keep_to_dedicated_nodes(settings.node_selector.clone());
        }
        self.ledger.ignores_node_taints = settings.ignore_node_taints;
        self.ledger.extended_resources = settings.extended_resources.clone();
        self.note_unlisted_storage();
        // This also looks for overlaps.
        self.ledger.take_effects();
        let pods = self.pods();
        let mut gaps = Gap::in_kinds(&self.extras);
        if !pods.iter().any(|pod| needs_volumes(pod)) {
            gaps.retain(|gap| !gap.kind.is_some_and(Kind::is_for_volumes));
        }
        gaps.extend(self.undecoded);
        let mut snapshot = Snapshot::new(settings.for_controller("").scorer());
        snapshot.update(self.ledger);
        World {
            snapshot,
            pods,
            installation: Installation::of(&self.extras),
            extras: self.extras,
            settings,
            gaps,
            not_understood: Vec::new(),
        }
    }

    /// Tells the ledger what was not read of volumes, as by a dump of an earlier release.
    fn note_unlisted_storage(&mut self) {
        let Some(header) = &self.extras.header else { return self.ledger.take_storage_as_excerpt() };
        for kind in Kind::FOR_VOLUMES {
            let plural = Source::of(kind).plural;
            let is_refused = header.unseen.iter().any(|unlisted| unlisted.resource == plural);
            self.ledger.set_unlisted(kind, is_refused || !header.served.contains_key(plural));
        }
    }

    /// Stands in for the nodes that slices and pods name, with nothing but their names.
    fn imply_nodes(&mut self) {
        let mut names: BTreeSet<_> = self.pods().iter().filter_map(|pod| pod.node.clone()).collect();
        for view in self.ledger.pools() {
            for reach in view.pool.slices.iter().flat_map(|slice| slice.reaches()) {
                if let Reach::Node(name) = reach {
                    names.insert(name.clone());
                }
            }
        }
        for name in names {
            let node = Node { name, implied: true, can_skip_node_operations: true, ..Node::default() };
            self.add(Object::Node(node));
        }
    }
}

/// Whether PersistentVolumes bear on where the pod can be.
pub fn needs_volumes(pod: &Pod) -> bool {
    !pod.is_done() && !pod.scheduling().volumes.is_empty()
}

impl World {
    /// The objects, and which devices are in use.
    pub fn ledger(&self) -> &Ledger {
        self.snapshot.ledger()
    }

    /// The time that ages are counted to: that of the dump, if this is one.
    pub fn now(&self) -> Timestamp {
        self.snapshot.now
    }

    /// The settings under which a replay runs the leader.
    pub fn settings_for_replay(&self) -> Settings {
        let placing = PlacingSettings::with_defaults(vec![SCHEDULER.into()]);
        Settings {
            creation: Creation::Always,
            placing: Some(PlacingSettings { is_replay: true, ..placing }),
            ..self.settings.for_controller(self.installation.namespace.as_deref().unwrap_or(USUAL_NAMESPACE))
        }
    }

    /// What is asked of a pod that moves. Only a cluster or its dump shows all that the controller would ask.
    pub fn move_rules(&self) -> MoveRules {
        MoveRules::new(self.extras.header.is_some() && self.sees(Kind::Namespace))
    }

    /// The compiled CEL selectors.
    pub fn selectors(&self) -> &Selectors {
        &self.snapshot.scorer().selectors
    }

    /// Whether every object of this kind could be read.
    pub fn sees(&self, kind: Kind) -> bool {
        self.gaps.iter().all(|gap| gap.kind != Some(kind))
    }

    /// The gaps in the kinds and in these further resources, in the order of reading.
    pub fn gaps_with(&self, sources: &[Source]) -> Vec<Gap> {
        let mut gaps = [Gap::in_sources(&self.extras, sources), self.gaps.clone()].concat();
        let position = |gap: &Gap| self.extras.unseen().iter().position(|it| it.resource == gap.resource);
        gaps.sort_by_key(|gap| position(gap).unwrap_or(usize::MAX));
        gaps
    }

    /// Whether the leader's `--node-selector` leaves this node out.
    pub fn leaves_out(&self, node: &str) -> bool {
        self.ledger().node(node).is_some_and(|node| !node.labels.satisfy(&self.settings.node_selector))
    }
}

/// A command exits once it has answered, and freeing a large cluster piece by piece would only delay that.
impl Drop for World {
    fn drop(&mut self) {
        mem::forget((self.snapshot.clone(), mem::take(&mut self.pods), mem::take(&mut self.extras)));
    }
}
