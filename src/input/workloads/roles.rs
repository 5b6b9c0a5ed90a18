//! The missing pods of Kubeflow's and Ray's workloads.

use smol_str::format_smolstr;

use super::{
    batch::{Batch, MissingPod},
    existing::Existing,
};
use crate::{
    model::{Phase, Pod, Role, counted},
    wire::Controller,
};

/// A Job or RayCluster that is in the input makes its own pods.
pub fn roles(id: &Controller, roles: &[Role], existing: &Existing) -> Vec<Batch> {
    let members = roles.iter().filter(|role| role.set.template.group().is_some());
    let most = members.map(|role| role.indexes.end - role.indexes.start).fold(0, u64::saturating_add);
    let batch = |role: &Role| {
        let controller = id.of_maker(&role.set.controller);
        if controller != *id && existing.has(&controller) {
            return None;
        }
        let holds_index = |pod: &&Pod| {
            pod.scheduling().labels.get(role.told_by) == role.set.label(role.told_by)
                && (pod.succeeded || (pod.phase != Phase::Finished && !pod.deleting))
        };
        let present = existing.pods_of(&controller).iter().map(|it| it.pod).filter(holds_index);
        let pod = |index| MissingPod { number: index - role.indexes.start, ..MissingPod::at(index) };
        let pods = role.set.missing(role.indexes.clone(), present).map(pod);
        let deferred = role.comes_last.then(|| {
            format_smolstr!(
                "{} {} makes its {} only once its other pods are ready: leave that out of the group.",
                id.kind,
                id.name,
                role.name
            )
        });
        let stem = Some(format_smolstr!("{}-{}", id.name, role.name));
        let fact =
            || format!("{} {} makes {} with a group's annotations", id.kind, id.name, counted(most, "pod"));
        let remedy = "raise its replicas, annotate each of its templates";
        Some(Batch { stem, deferred, ..Batch::new(role.set.clone(), pods) }.limit(most, fact, remedy))
    };
    roles.iter().filter_map(batch).collect()
}
