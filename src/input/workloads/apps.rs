//! The missing pods of Deployments, ReplicaSets, StatefulSets and DaemonSets.

use std::{collections::HashSet, sync::Arc};

use smol_str::format_smolstr;

use super::{
    batch::{Batch, Deferred, MissingPod, Role, pods_in_words},
    existing::{Controlled, Existing, ordinal},
    nodes::DaemonNodes,
    spec::{Replicas, StatefulSet},
    template::PodTemplate,
};
use crate::{
    model::{Name, Phase, Pod, TEMPLATE_HASH_LABEL, WorkloadKind, digest},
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
    Batch { controller, labels: vec![(TEMPLATE_HASH_LABEL, hash)], ..replica_set(id, replicas, existing) }
}

/// As many pods as the set lacks of its replicas.
pub fn replica_set(id: &Controller, replicas: &Replicas, existing: &Existing) -> Batch {
    let active = existing.pods_of(id).iter().filter(|it| !it.pod.deleting && !it.pod.is_done()).count();
    let missing = 0..replicas.count.saturating_sub(active as u64);
    batch(id, replicas, missing.map(|number| MissingPod { number, role: Role::Replica }))
}

fn batch(id: &Controller, replicas: &Replicas, pods: impl Iterator<Item = MissingPod>) -> Batch {
    let fact = || format!("{} {} makes {}", id.kind, id.name, pods_in_words(replicas.count));
    Batch::new(&replicas.template, id.clone(), pods).limit(replicas.count, fact, "raise its replicas")
}

/// A pod keeps its ordinal until it is gone, whatever its state.
pub fn stateful_set(id: &Controller, set: &StatefulSet, existing: &Existing) -> Batch {
    let own = existing.pods_of(id);
    let present: HashSet<_> = own.iter().filter_map(|it| ordinal(&it.pod.key.name)).collect();
    let missing =
        (set.first_ordinal..set.first_ordinal + set.replicas.count).filter(|it| !present.contains(it));
    let pods = missing.map(|number| MissingPod { number, role: Role::Ordinal(number) });
    let deferred = set.is_ordered.then(|| Deferred {
        after: own.iter().all(|it| it.pod.phase == Phase::Running).into(),
        why: format_smolstr!(
            "StatefulSet {} makes one pod at a time and waits until it is ready: set its podManagementPolicy to Parallel.",
            id.name
        ),
    });
    Batch { deferred, ..batch(id, &set.replicas, pods) }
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
    let role = if matches!(nodes, DaemonNodes::Given(_)) { Role::Daemon } else { Role::PinnedDaemon };
    let missing = suited.iter().filter(|node| !served.contains(&node.0));
    let pods = (0..).zip(missing).map(|(number, &node)| MissingPod { number, role: role(node.clone()) });
    let count = suited.len() as u64;
    let fact = || format!("DaemonSet {} makes {}", id.name, pods_in_words(count));
    Batch::new(template, id.clone(), pods).limit(count, fact, "let it run on more nodes")
}

/// The node that a DaemonSet's pod is on, or waits for.
fn target(pod: &Pod) -> Option<&Name> {
    pod.node.as_ref().map(|node| &node.0).or_else(|| pod.requirements().node_affinity.as_ref()?.sole_node())
}
