//! Finds the groups whose workloads will never make all the members.

use std::{collections::BTreeMap, sync::Arc};

use super::batch::Batch;
use crate::model::{GroupKey, Name, Object, Phase, Pod};

/// A group that some workload may keep from being complete.
struct Doubtful {
    size: u64,
    why: Name,
    /// Those that exist, or are made before any has to run.
    members: u64,
}

/// Tells the members of such groups why, and drops the pods that would be made only after they run.
pub fn mark_never_complete(batches: &mut [&mut Batch], objects: &mut [Object]) {
    let mut groups: BTreeMap<_, _> = batches.iter().filter_map(|batch| doubtful(batch)).collect();
    if groups.is_empty() {
        return;
    }
    for batch in batches.iter() {
        if let Some(group) = batch.group().and_then(|key| groups.get_mut(&key)) {
            group.members += made_at_once(batch) as u64;
        }
    }
    for pod in pods(objects).filter(|pod| pod.succeeded || (pod.phase != Phase::Finished && !pod.deleting)) {
        if let Some(group) = pod.group_key().and_then(|key| groups.get_mut(&key)) {
            group.members += 1;
        }
    }
    groups.retain(|_, group| group.members < group.size);

    let why = |key: Option<GroupKey>| Some(groups.get(&key?)?.why.clone());
    for batch in batches {
        batch.never_complete = why(batch.group());
        if batch.never_complete.is_some() {
            batch.pods.truncate(made_at_once(batch));
        }
    }
    for pod in pods(objects) {
        if let Some((why, scheduling)) = why(pod.group_key()).zip(pod.scheduling.as_mut())
            && let Some(membership) = &mut Arc::make_mut(scheduling).membership
        {
            membership.never_complete = Some(why);
        }
    }
}

fn doubtful(batch: &Batch) -> Option<(GroupKey, Doubtful)> {
    let why = batch.too_few.as_ref().or(batch.deferred.as_ref().filter(|_| !batch.pods.is_empty()))?.clone();
    Some((batch.group()?, Doubtful { size: batch.set.template.group_size()?, why, members: 0 }))
}

fn made_at_once(batch: &Batch) -> usize {
    if batch.deferred.is_some() { 0 } else { batch.pods.len() }
}

fn pods(objects: &mut [Object]) -> impl Iterator<Item = &mut Pod> {
    objects.iter_mut().filter_map(|object| match object {
        Object::Pod(pod) => Some(pod),
        _ => None,
    })
}
