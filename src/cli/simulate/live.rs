//! `--live`: the cluster, with the files laid over it.

use std::{collections::HashSet, path::PathBuf, sync::Arc};

use anyhow::Result;

use crate::{
    cli::{
        lister::{KINDS, Lister},
        live::Gap,
        options::Tuning,
        page,
        world::{Objects, World},
    },
    cluster::Connection,
    input::{Overlay, PRIORITY_CLASSES},
    model::{Kind, Object, PodKey},
    scheduler::after_evicting,
    wire,
    wire::{Detail, Source},
};

pub struct Live {
    pub world: World,
    pub unseen: Vec<Gap>,
    /// Every other pod is the files'.
    pub cluster_pods: HashSet<PodKey>,
}

pub fn read(
    files: &[PathBuf],
    connection: &Connection,
    namespace: Option<&str>,
    tuning: &Tuning,
) -> Result<Live> {
    let scorer = tuning.scorer()?;
    let mut lister = Lister::connect(connection, namespace)?;
    let mut overlay = Overlay::of(files, lister.namespace())?;
    let mut installation = Vec::new();
    let mut undecoded = Vec::new();
    let mut cluster_pods = HashSet::new();
    let mut replaced = Vec::new();
    lister.installation(|resource, json| installation.push((resource.source.kind, json.to_owned())))?;
    lister.list(PRIORITY_CLASSES, |_, json| overlay.add_priority_class(json))?;
    for kind in KINDS.into_iter().filter(|kind| !Kind::FOR_PLACING.contains(kind)) {
        lister.list(Source::of(kind), |_, json| match wire::decode(kind, json, Detail::Scoring) {
            Ok(Object::Pod(pod)) if overlay.has_pod(&pod.key) => replaced.push(Arc::new(pod)),
            Ok(object) => {
                if let Object::Pod(pod) = &object {
                    cluster_pods.insert(pod.key.clone());
                }
                overlay.add(object, json);
            }
            Err(error) => undecoded.push(Gap::undecoded(&error)),
        })?;
    }
    let mut objects = Objects::new(tuning);
    objects.extras.header = Some(lister.finish());
    objects.follow_header();
    for (kind, json) in installation {
        objects.extras.take(kind, &json)?;
    }
    let mut contents = overlay.finish()?;
    std::mem::take(&mut contents.warnings).iter().for_each(|warning| page::complain("warning", warning));
    contents.for_each_object(|object| objects.add(object));
    if objects.ledger.nodes().next().is_none() {
        objects.imply_nodes();
    }
    // A pod of the files takes the place of its namesake, whose devices are then free.
    replaced.retain(|old| objects.ledger.any_pod(&old.key).is_some_and(|new| new.uid != old.uid));
    objects.ledger = after_evicting(&objects.ledger, &replaced, true);
    let mut unseen = Gap::all_in(&objects.extras, &[PRIORITY_CLASSES.plural]);
    unseen.extend(undecoded);
    let mut world = World::new(objects, scorer);
    // A pod that another controller holds back takes nothing now.
    world.pods.retain(|pod| !(pod.unbound().has_other_gates && cluster_pods.contains(&pod.key)));
    if !files.is_empty() && world.pods.iter().all(|pod| cluster_pods.contains(&pod.key)) {
        page::complain("warning", "the files add no pod to those that the cluster has");
    }
    Ok(Live { world, unseen, cluster_pods })
}
