//! The missing pods of Deployments, ReplicaSets, StatefulSets and DaemonSets.

use std::{collections::HashSet, sync::Arc};

use super::{
    batch::{Batch, Daemon, MissingPod},
    existing::{Controlled, Existing, ordinal},
    nodes::DaemonNodes,
};
use crate::{
    model::{
        Name, Numbering, Phase, Pod, PodSet, PodTemplate, Replicas, StatefulSetSpec, TEMPLATE_HASH_LABEL,
        WorkloadKind, counted, digest,
    },
    wire::Controller,
};

/// The pods of every revision count, so a rollout adds none. Missing ones join the current ReplicaSet.
pub fn deployment(id: &Controller, replicas: &Replicas, existing: &Existing) -> Batch {
    let of_newest_pod =
        || existing.pods_of(id).iter().max_by_key(|it| it.pod.created).map(|it| it.controller);
    let known = existing.current_of(id).map(|current| &current.id).or_else(of_newest_pod).cloned();
    let controller = known.unwrap_or_else(|| {
        id.beside(WorkloadKind::ReplicaSet, format!("{}-{}", id.name, digest([id.name.as_str()])))
    });
    let hash = controller.name.rsplit('-').next().unwrap_or_default().into();
    let set = PodSet::new(&replicas.template, controller.to_maker(), Numbering::None);
    Batch { set: set.labelled([(TEMPLATE_HASH_LABEL, hash)]), ..replica_set(id, replicas, existing) }
}

/// As many pods as the set lacks of its replicas.
pub fn replica_set(id: &Controller, replicas: &Replicas, existing: &Existing) -> Batch {
    let active = existing.pods_of(id).iter().filter(|it| it.pod.is_live()).count();
    let missing = 0..replicas.count.saturating_sub(active as u64);
    batch(id, replicas, PodSet::new(&replicas.template, id.to_maker(), Numbering::None), missing)
}

fn batch(id: &Controller, replicas: &Replicas, set: PodSet, indexes: impl Iterator<Item = u64>) -> Batch {
    let fact = || format!("{} {} makes {}", id.kind, id.name, counted(replicas.count, "pod"));
    Batch::new(set, indexes.map(MissingPod::at)).limit(replicas.count, fact, "raise its replicas")
}

/// A pod keeps its ordinal until it is gone, whatever its state.
pub fn stateful_set(id: &Controller, set: &StatefulSetSpec, existing: &Existing) -> Batch {
    let own = existing.pods_of(id);
    let present: HashSet<_> = own.iter().filter_map(|it| ordinal(&it.pod.key.name)).collect();
    let missing = set.ordinals().filter(|it| !present.contains(it));
    batch(id, &set.replicas, set.pods(&id.name), missing)
}

/// A pod for each suitable node that has none.
pub fn daemon_set(
    id: &Controller,
    template: &Arc<PodTemplate>,
    nodes: &DaemonNodes,
    existing: &Existing,
) -> Batch {
    let unfinished = existing.pods_of(id).iter().filter(|it| it.pod.phase != Phase::Finished);
    let served: HashSet<_> = unfinished.filter_map(|Controlled { pod, .. }| target(pod)).collect();
    let suited = nodes.suited_to(&template.pod);
    let held = if matches!(nodes, DaemonNodes::Given(_)) { Daemon::ByAffinity } else { Daemon::Pinned };
    let missing = suited.iter().filter(|node| !served.contains(&node.0));
    let pods = (0..)
        .zip(missing)
        .map(|(number, &node)| MissingPod { daemon: Some(held(node.clone())), ..MissingPod::at(number) });
    let count = suited.len() as u64;
    let fact = || format!("DaemonSet {} makes {}", id.name, counted(count, "pod"));
    Batch::new(PodSet::new(template, id.to_maker(), Numbering::None), pods).limit(
        count,
        fact,
        "let it run on more nodes",
    )
}

/// The node that a DaemonSet's pod is on, or waits for.
fn target(pod: &Pod) -> Option<&Name> {
    pod.node.as_ref().map(|node| &node.0).or_else(|| pod.requirements().node_affinity.as_ref()?.sole_node())
}
