//! `--live`: the cluster, with the files laid over it.

use std::{
    collections::{BTreeSet, HashSet},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;

use crate::{
    cli::{
        options::Tuning,
        page,
        read::{self, Reader},
    },
    cluster::Connection,
    input,
    model::{Kind, Object, ObjectKey, PodKey},
    report::{gap::Gap, world::World},
    scheduler::after_evicting,
    wire::{PRIORITY_CLASSES, RUNTIME_CLASSES, Source, TRAINING_RUNTIMES},
};

/// Reads both, and also returns the pods that are the cluster's. Every other pod is the files'.
pub fn read(
    files: &[PathBuf],
    connection: &Connection,
    namespace: Option<&str>,
    tuning: &Tuning,
) -> Result<(World, HashSet<PodKey>)> {
    let mut reader = Reader::connect(connection, namespace)?;
    let mut intake = input::read(files, &reader.namespace)?;
    let mut cluster_pods = HashSet::new();
    let mut replaced = Vec::new();
    let mut kinds_of_workloads = BTreeSet::new();
    reader.list(PRIORITY_CLASSES, |_, _, raw| intake.take_stored_priority_class(raw.json()))?;
    if intake.names_runtime_classes() {
        reader.list(RUNTIME_CLASSES, |_, _, raw| intake.take_stored_runtime_class(raw.json()))?;
    }
    if intake.has_train_jobs() {
        for source in TRAINING_RUNTIMES {
            reader.list(source, |_, _, raw| intake.take_stored_training_runtime(source.kind, raw.json()))?;
        }
    }
    for kind in Kind::FOR_QUEUEING.into_iter().chain(Kind::FOR_ANSWERING) {
        reader.list(Source::of(kind), |objects, _, raw| match objects.decode(kind, raw.json()) {
            Some(Object::Pod(pod)) if intake.has(&ObjectKey::Pod(pod.key.clone())) => {
                replaced.push(Arc::new(pod))
            }
            Some(object) => {
                if let Object::Pod(pod) = &object {
                    cluster_pods.insert(pod.key.clone());
                    kinds_of_workloads.extend(Reader::kinds_of_groups([pod].into_iter()));
                    kinds_of_workloads.extend(Reader::labelled_kinds([pod].into_iter()));
                }
                intake.take_stored(object, raw.json());
            }
            None => {}
        })?;
    }
    for kind in kinds_of_workloads {
        reader.list(Source::of(kind), |objects, _, raw| {
            objects
                .decode(kind, raw.json())
                .into_iter()
                .for_each(|object| intake.take_stored(object, raw.json()));
        })?;
    }
    let mut objects = reader.into_objects();
    let mut contents = intake.finish()?;
    let not_understood = std::mem::take(&mut contents.not_understood);
    contents.warnings.iter().for_each(|warning| page::complain("warning", warning));
    contents.for_each_with_maker(|object, _| objects.add(object));
    // A pod of the files takes the place of its namesake, whose devices are then free.
    replaced.retain(|old| objects.ledger.any_pod(&old.key).is_some_and(|new| new.uid != old.uid));
    objects.ledger = after_evicting(&objects.ledger, &replaced, true);
    let mut world = read::finish(objects, tuning)?;
    world.note_not_understood(not_understood);
    world.gaps.extend(Gap::in_sources(&world.extras, &Kind::FOR_QUEUEING.map(Source::of)));
    // A pod that another controller holds back takes nothing now.
    world.pods.retain(|pod| !(pod.unbound().has_other_gates && cluster_pods.contains(&pod.key)));
    if !files.is_empty() && world.pods.iter().all(|pod| cluster_pods.contains(&pod.key)) {
        page::complain("warning", "the files add no pod to those that the cluster has");
    }
    Ok((world, cluster_pods))
}
