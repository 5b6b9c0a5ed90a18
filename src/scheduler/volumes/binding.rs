//! Which volume each unbound claim would get on a node: an existing one, or one that is provisioned there.
//!
//! kube-scheduler takes a pod's claims from the smallest on. Each gets the smallest existing volume that suits it, and
//! is provisioned if there is none. It keeps what it has promised in a cache of its own. [`Bindings`] does the same for
//! the pods that are about to be bound, and also adds up what they take of each CSIStorageCapacity.

use std::{collections::BTreeSet, sync::Arc};

use imbl::{OrdMap, OrdSet};

use super::claims::UnboundClaim;
use crate::{
    ledger::Storage,
    model::{
        Kind, Name, Node, Operator, Reach, Requirement, StorageCapacity, StorageCapacityKey, Volume,
        VolumeClaimKey, ZONE_LABEL,
    },
    scheduler::{Refusal, refusals},
};

refusals! {
    /// The refusal of a node on which a claim gets no volume.
    pub(crate) NO_VOLUME: VolumeBindingConflict as UnsuitableNode =
        "No PersistentVolume that the node reaches is free for a claim of the pod, and none can be provisioned there.";
    NO_CAPACITY: InsufficientStorage as InsufficientResources =
        "No CSIStorageCapacity that the node reaches has room for a claim of the pod.";
    /// The refusal of a node that the volume which a claim is getting does not serve.
    pub(crate) PROMISED_ELSEWHERE: VolumeSelectedElsewhere as UnsuitableNode, by_choice =
        "A claim of the pod is getting its volume for another node.";
}

/// Where a claim gets its volume from.
enum VolumeOrigin<'a> {
    /// Another pod that has the claim is ahead.
    Promised,
    Existing(&'a Arc<Volume>),
    /// With the capacity that it takes from, if the driver publishes any.
    Provisioned(Option<&'a Arc<StorageCapacity>>),
}

/// The volumes that have been promised to claims, though no object shows it yet. A clone takes constant time.
#[derive(Clone, Debug)]
pub(crate) struct Bindings {
    pub storage: Arc<Storage>,
    taken: OrdSet<Name>,
    /// In bytes.
    charged: OrdMap<StorageCapacityKey, u64>,
    /// For claims that further pods may have, the nodes that the promised volume can serve.
    reach: OrdMap<VolumeClaimKey, Reach>,
}

impl Bindings {
    /// With nothing promised.
    pub fn new(storage: &Arc<Storage>) -> Self {
        Self { storage: storage.clone(), taken: OrdSet::new(), charged: OrdMap::new(), reach: OrdMap::new() }
    }

    /// Whether what other claims of its class are promised can make a difference to the claim.
    pub fn is_contended(&self, claim: &UnboundClaim) -> bool {
        self.storage.available_volumes(&claim.class.name).is_some()
            || self.storage.tracks_capacity(&claim.class)
    }

    /// Whether no volume is set aside for the claim, promised to it or being provisioned.
    pub fn is_open(&self, claim: &UnboundClaim) -> bool {
        claim.prebound.is_none() && claim.selected_node.is_none() && !self.reach.contains_key(&claim.key)
    }

    /// Whether all of one pod's claims get a volume on the node. They must be sorted by size.
    pub fn check(&self, claims: &[UnboundClaim], node: &Node) -> Result<(), Refusal> {
        self.choose(claims, node, |_, _| {})
    }

    /// Promises one pod's claims their volumes on the node, as far as they get any. `is_shared` says which of them further
    /// pods may have.
    pub fn promise(
        &mut self,
        claims: &[UnboundClaim],
        node: &Node,
        is_shared: impl Fn(&VolumeClaimKey) -> bool,
    ) {
        if claims.is_empty() {
            return;
        }
        let before = self.clone();
        _ = before.choose(claims, node, |claim, origin| {
            match origin {
                VolumeOrigin::Promised => return,
                VolumeOrigin::Existing(volume) => drop(self.taken.insert(volume.name.clone())),
                VolumeOrigin::Provisioned(Some(capacity)) => {
                    let charged = self.charged.entry(capacity.key.clone()).or_default();
                    *charged = charged.saturating_add(claim.request.properties.bytes);
                }
                VolumeOrigin::Provisioned(None) => {}
            }
            if is_shared(&claim.key) && claim.request.properties.access_modes.allow_many_nodes() {
                self.reach.insert(claim.key.clone(), before.reach_of(claim, origin, node));
            }
        });
        // Whichever volume any other claim gets, it cannot serve a second node.
        for claim in claims
            .iter()
            .filter(|it| is_shared(&it.key) && !it.request.properties.access_modes.allow_many_nodes())
        {
            self.reach.entry(claim.key.clone()).or_insert_with(|| Reach::Node(node.name.clone()));
        }
    }

    /// The nodes on which pods can share the claim, if the first of them goes to this one.
    pub fn reach_from(&self, claims: &[UnboundClaim], shared: &VolumeClaimKey, node: &Node) -> Option<Reach> {
        let mut after = self.clone();
        after.promise(claims, node, |key| key == shared);
        after.reach.remove(shared)
    }

    /// At most how many claims like this one get a volume on these nodes. It stops counting at `enough`.
    pub fn supply<'a>(
        &'a self,
        claim: &'a UnboundClaim,
        nodes: impl Iterator<Item = &'a Node>,
        enough: u64,
    ) -> u64 {
        let bytes = claim.request.properties.bytes;
        let mut volumes = BTreeSet::new();
        let mut capacities = BTreeSet::new();
        let mut count = 0u64;
        for node in nodes {
            for volume in self.existing(claim, node).flatten().take(enough as usize) {
                count += u64::from(volumes.insert(&volume.name));
            }
            match self.may_provision(claim, node) {
                true if self.tracks_capacity(claim) => {
                    for capacity in self.capacities(claim, node) {
                        let times = capacity.total.map_or(enough, |total| total / bytes).max(1);
                        if capacities.insert(&capacity.key) {
                            count = count.saturating_add(times);
                        }
                    }
                }
                true => return enough,
                false => {}
            }
            if count >= enough {
                return enough;
            }
        }
        count
    }

    /// The existing volumes on which the claim depends on this node. None if it can do without them.
    pub fn only_options<'a>(
        &'a self,
        claim: &'a UnboundClaim,
        node: &'a Node,
    ) -> Option<Vec<&'a Arc<Volume>>> {
        let has_others = !self.is_open(claim) || self.may_provision(claim, node);
        (!has_others).then(|| self.existing(claim, node).flatten().collect())
    }

    fn choose<'a>(
        &'a self,
        claims: &'a [UnboundClaim],
        node: &'a Node,
        mut take: impl FnMut(&'a UnboundClaim, &VolumeOrigin<'a>),
    ) -> Result<(), Refusal> {
        let mut chosen = Vec::new();
        for claim in claims {
            let origin = match (&claim.selected_node, self.reach.get(&claim.key)) {
                (Some(selected), _) if *selected != node.name => return Err(PROMISED_ELSEWHERE.into()),
                (_, Some(reach)) => {
                    PROMISED_ELSEWHERE.unless(reach.includes(node)).map(|()| VolumeOrigin::Promised)?
                }
                (None, None) if let Some(volume) = self.smallest(claim, node, &chosen) => {
                    chosen.push(&volume.name);
                    VolumeOrigin::Existing(volume)
                }
                _ => self.provision(claim, node)?,
            };
            take(claim, &origin);
        }
        Ok(())
    }

    fn smallest<'a>(
        &'a self,
        claim: &'a UnboundClaim,
        node: &'a Node,
        chosen: &[&Name],
    ) -> Option<&'a Arc<Volume>> {
        if let Some(volume) = &claim.prebound {
            return volume.reach.includes(node).then_some(volume);
        }
        let firsts =
            self.existing(claim, node).filter_map(|mut list| list.find(|it| !chosen.contains(&&it.name)));
        firsts.min_by_key(|volume| volume.properties.bytes)
    }

    /// The free volumes that suit the claim and the node, as some lists that each begin with their smallest.
    fn existing<'a>(
        &'a self,
        claim: &'a UnboundClaim,
        node: &'a Node,
    ) -> impl Iterator<Item = impl Iterator<Item = &'a Arc<Volume>>> {
        let suits = move |volume: &&Arc<Volume>| {
            !self.taken.contains(&volume.name)
                && volume.satisfies(&claim.request)
                && volume.reach.includes(node)
                && !self.storage.is_bound(&volume.name)
        };
        let index = self.storage.available_volumes(&claim.class.name).into_iter();
        index
            .flat_map(|index| index.near(node, claim.request.properties.bytes))
            .map(move |list| list.filter(suits))
    }

    fn provision<'a>(&'a self, claim: &'a UnboundClaim, node: &'a Node) -> Result<VolumeOrigin<'a>, Refusal> {
        NO_VOLUME.unless(self.may_provision(claim, node))?;
        if !self.tracks_capacity(claim) {
            return Ok(VolumeOrigin::Provisioned(None));
        }
        let capacity = self.capacities(claim, node).next().ok_or(NO_CAPACITY)?;
        Ok(VolumeOrigin::Provisioned(Some(capacity)))
    }

    fn may_provision(&self, UnboundClaim { class, .. }: &UnboundClaim, node: &Node) -> bool {
        class.provisioner.is_some()
            && class.allowed_topologies.as_ref().is_none_or(|allowed| allowed.matches(node))
    }

    fn tracks_capacity(&self, claim: &UnboundClaim) -> bool {
        claim.request.properties.bytes > 0
            && self.storage.tracks_capacity(&claim.class)
            && !self.storage.unlisted.contains(&Kind::StorageCapacity)
    }

    /// Those that reach the node and have room for the claim.
    fn capacities<'a>(
        &'a self,
        claim: &'a UnboundClaim,
        node: &'a Node,
    ) -> impl Iterator<Item = &'a Arc<StorageCapacity>> {
        let bytes = claim.request.properties.bytes;
        let has_room = move |capacity: &StorageCapacity| {
            let charged = self.charged.get(&capacity.key).zip(capacity.total);
            charged.is_none_or(|(charged, total)| charged.saturating_add(bytes) <= total)
        };
        let index = self.storage.capacities_of(&claim.class.name).into_iter();
        let near = index.flat_map(move |index| index.near(node, bytes)).flatten();
        near.filter(move |capacity| capacity.reach.includes(node) && has_room(capacity))
    }

    /// A new volume serves the nodes that agree with this one in the driver's topology keys. If the node does not say
    /// which those are, it is taken to serve the zone.
    fn reach_of(&self, claim: &UnboundClaim, origin: &VolumeOrigin, node: &Node) -> Reach {
        if let VolumeOrigin::Existing(volume) = origin {
            return volume.reach.clone();
        }
        let csi_node = self.storage.nodes.get(&node.name);
        let driver = csi_node.zip(claim.class.provisioner.as_ref()).and_then(|(it, name)| it.driver(name));
        let zone = [Name::new_static(ZONE_LABEL)];
        let same_value = |key: &Name| {
            let values = vec![node.labels.get(key)?.clone()];
            Some(Requirement { key: key.clone(), operator: Operator::In, values })
        };
        let keys = driver.map_or(&zone[..], |driver| &driver.topology_keys);
        Reach::by_labels(keys.iter().filter_map(same_value).collect())
    }
}
