//! `--clone-node` and `--drain`: the cluster with more nodes, or fewer.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anyhow::{Result, ensure};
use smol_str::format_smolstr;

use crate::{
    cli::page,
    ledger::{Ledger, Pool},
    model::{
        Claim, CsiNode, HOSTNAME_LABEL, Name, Node, NodeName, NodeSelectorTerm, Object, ObjectKey, Operator,
        Phase, Pod, PodKey, PoolId, Reach, Revision, Slice, Topology, Version, VolumeClaimSource, Zone,
    },
    report::world::World,
    scheduler::after_evicting,
};

const MAX_COPIES: usize = 10_000;
const MAX_COPIED_DEVICES: usize = 1_000_000;
/// Of the taints that say that a node is unwell or cordoned.
const CONDITION_TAINT_PREFIX: &str = "node.kubernetes.io/";

/// The flags that add nodes or take them away.
#[derive(clap::Args)]
pub struct NodeChanges {
    /// Add COUNT empty copies of a node, with its own pools. May be repeated
    #[arg(long, value_name = "NAME=COUNT", value_parser = copies, value_delimiter = ',')]
    clone_node: Vec<(String, usize)>,
    /// Take a node away, and place its pods anew. May be repeated
    #[arg(long, value_name = "NODE", value_delimiter = ',')]
    drain: Vec<String>,
}

fn copies(text: &str) -> Result<(String, usize), &'static str> {
    let parts = text.split_once('=').and_then(|(name, count)| Some((name.to_owned(), count.parse().ok()?)));
    let is_valid = |(name, count): &(String, usize)| !name.is_empty() && *count <= MAX_COPIES;
    parts.filter(is_valid).ok_or("expected NAME=COUNT, with a COUNT of at most 10,000")
}

impl NodeChanges {
    /// Changes the nodes, and returns the node that each moved pod was on. Copies are made first, so that a node
    /// can be drained and replaced by copies of itself.
    pub fn apply(&self, world: &mut World) -> Result<HashMap<PodKey, NodeName>> {
        if self.clone_node.is_empty() && self.drain.is_empty() {
            return Ok(HashMap::new());
        }
        let total: usize = self.clone_node.iter().map(|(_, count)| count).sum();
        ensure!(total <= MAX_COPIES, "--clone-node: {total} copies are over the limit of 10,000");
        let mut ledger = world.ledger().clone();
        let mut devices = 0;
        for (name, count) in &self.clone_node {
            let node = world.node(name)?;
            let (pools, shared) = pools_naming(world.ledger(), node);
            for pool in shared {
                page::complain(
                    "warning",
                    &format!("pool {} spans nodes, so copies of {name} lack its devices", pool.id),
                );
            }
            devices += count
                * pools.iter().flat_map(|pool| &pool.slices).map(|slice| slice.devices.len()).sum::<usize>();
            ensure!(
                devices <= MAX_COPIED_DEVICES,
                "--clone-node: {devices} devices are over the limit of 1,000,000"
            );
            let is_used =
                world.pods.iter().any(|pod| pod.node.as_ref() == Some(&node.name) && !pod.is_done());
            add_copies(&mut ledger, node, &pools, *count, is_used);
        }
        let drained = self.drain.iter().map(|name| world.node(name).cloned()).collect::<Result<Vec<_>>>()?;
        let moved = drain(&mut ledger, &drained, &world.pods);
        ledger.take_effects();
        world.pods = world.pods.iter().filter_map(|pod| ledger.any_pod(&pod.key)).cloned().collect();
        world.snapshot.update(ledger);
        Ok(moved)
    }
}

/// Whether the reach singles out the node, by its name or its hostname label.
fn is_local(reach: &Reach, node: &Node) -> bool {
    let names_host = |term: &NodeSelectorTerm| {
        let mut requirements = term.match_expressions.iter();
        requirements.any(|it| it.key == HOSTNAME_LABEL && it.operator == Operator::In && it.values.len() == 1)
    };
    reach.includes(node)
        && match reach {
            Reach::Selector(selector) => {
                selector.sole_node().is_some()
                    || matches!(&selector.node_selector_terms[..], [only] if names_host(only))
            }
            other => matches!(other, Reach::Node(_)),
        }
}

/// Of the pools with devices that are local to the node: those that have no others, and those that do.
fn pools_naming(ledger: &Ledger, node: &Node) -> (Vec<Arc<Pool>>, Vec<Arc<Pool>>) {
    fn reaches(pool: &Pool) -> impl Iterator<Item = &Reach> {
        let all = pool.slices.iter().flat_map(|slice| slice.reaches());
        all.filter(|reach| !matches!(reach, Reach::PerDevice | Reach::Nowhere))
    }
    let pools = ledger.pools().map(|view| view.pool);
    let naming = pools.filter(|pool| reaches(pool).any(|reach| is_local(reach, node)));
    naming.partition(|pool| reaches(pool).all(|reach| is_local(reach, node)))
}

fn add_copies(ledger: &mut Ledger, node: &Node, pools: &[Arc<Pool>], count: usize, is_used: bool) {
    let topology = ledger.topology(&node.name).map(|topology| emptied(topology, node, is_used));
    let mut made = 0;
    for number in 1.. {
        if made == count {
            break;
        }
        let renamed = |name: &str| format_smolstr!("{name}-copy-{number}");
        let pool_id = |pool: &Pool| PoolId { driver: pool.id.driver.clone(), name: renamed(&pool.id.name) };
        let name = NodeName(renamed(&node.name));
        if ledger.node(&name).is_some() || pools.iter().any(|pool| ledger.pool(&pool_id(pool)).is_some()) {
            continue;
        }
        ledger.apply(Object::Node(copy_of_node(node, &name)));
        for pool in pools {
            for slice in &pool.slices {
                ledger.apply(Object::Slice(copy_of_slice(slice, pool_id(pool), &name)));
            }
        }
        if let Some(drivers) = ledger.storage().nodes.get(&node.name).map(|csi| csi.drivers.clone()) {
            ledger.apply(Object::CsiNode(CsiNode { name: name.clone(), drivers }));
        }
        if let Some(topology) = &topology {
            ledger.apply(Object::Topology(Topology { node: name, ..topology.clone() }));
        }
        made += 1;
    }
}

fn copy_of_node(node: &Node, name: &NodeName) -> Node {
    let label = |(key, value): (&Name, &Name)| {
        (key.clone(), if key == HOSTNAME_LABEL { name.0.clone() } else { value.clone() })
    };
    let mut copy = Node {
        name: name.clone(),
        labels: node.labels.iter().map(label).collect(),
        unschedulable: false,
        not_ready: false,
        ..node.clone()
    };
    copy.taints.retain(|taint| !taint.key.starts_with(CONDITION_TAINT_PREFIX));
    copy
}

fn copy_of_slice(slice: &Slice, pool: PoolId, node: &NodeName) -> Slice {
    // No slice of a cluster has a slash in its name.
    let name = format_smolstr!("{}/{node}", slice.name);
    let mut copy = Slice { name, pool, revision: Revision::default(), ..slice.clone() };
    for reach in copy.devices.iter_mut().map(|device| &mut device.reach).chain([&mut copy.reach]) {
        if matches!(reach, Reach::Node(_) | Reach::Selector(_)) {
            *reach = Reach::Node(node.clone());
        }
    }
    copy
}

/// Zones say only what they have left. Where pods have taken some, each gets at least an even part of the node's.
fn emptied(topology: &Topology, node: &Node, is_used: bool) -> Topology {
    let mut topology = topology.clone();
    if let Ok(layout) = &mut topology.layout
        && is_used
    {
        for (resource, total) in node.allocatable.nonzero() {
            let has_it = |zone: &&mut Zone| zone.available.listed(resource).is_some();
            let zones: Vec<_> = layout.zones.iter_mut().filter(has_it).collect();
            let part = total / zones.len().max(1) as u64;
            for zone in zones {
                zone.available.set(resource, zone.available.get(resource).max(part));
            }
        }
    }
    topology
}

fn drain(ledger: &mut Ledger, nodes: &[Node], pods: &[Arc<Pod>]) -> HashMap<PodKey, NodeName> {
    let names: BTreeSet<_> = nodes.iter().map(|node| &*node.name).collect();
    let on_drained = |pod: &Arc<Pod>| {
        let tied_to = pod.requirements().node_affinity.as_ref().filter(|_| pod.is_node_bound);
        let node = pod.node.as_deref().or(ledger.destination(pod).map(|node| &**node));
        let node = node.or_else(|| tied_to?.sole_node().map(Name::as_str))?;
        names.contains(node).then(|| (pod.clone(), NodeName::from(node)))
    };
    let (leaving, origins): (Vec<_>, Vec<_>) = pods.iter().filter_map(on_drained).unzip();
    let pools: Vec<_> = nodes.iter().flat_map(|node| pools_naming(ledger, node).0).collect();
    *ledger = after_evicting(ledger, &leaving, false);

    // Whoever else has reserved them, the node's own devices go with it.
    let lost: BTreeSet<_> = pools.iter().map(|pool| &pool.id).collect();
    let is_stranded = |claim: &&Arc<Claim>| {
        claim.allocation.iter().flat_map(|it| it.results()).any(|result| lost.contains(&result.pool_id()))
    };
    for claim in ledger.claims().filter(is_stranded).cloned().collect::<Vec<_>>() {
        ledger.apply(Object::Claim(Claim {
            allocation: None,
            reserved_for: Vec::new(),
            ..Claim::clone(&claim)
        }));
    }
    pools
        .iter()
        .flat_map(|pool| &pool.slices)
        .for_each(|slice| ledger.delete(&ObjectKey::Slice(slice.name.clone())));
    nodes.iter().for_each(|node| ledger.delete(&ObjectKey::Node(node.name.clone())));

    let mut moved = HashMap::new();
    for (pod, node) in leaving.iter().zip(origins) {
        if pod.is_live() && !pod.is_node_bound {
            // Its replacement gets new ephemeral volumes.
            for source in &pod.scheduling().volumes.claims {
                if matches!(source, VolumeClaimSource::Ephemeral(_)) {
                    ledger.delete(&ObjectKey::VolumeClaim(source.key(&pod.key)));
                }
            }
            ledger.apply(Object::Pod(unbound(pod)));
            moved.insert(pod.key.clone(), node);
        }
    }
    moved
}

/// The pod as it was before it had a node.
fn unbound(pod: &Pod) -> Pod {
    Pod {
        version: Version::default(),
        node: None,
        phase: Phase::Pending,
        started: false,
        extended_claim: None,
        condition: None,
        bind_token: None,
        unbound: None,
        ..pod.clone()
    }
}
