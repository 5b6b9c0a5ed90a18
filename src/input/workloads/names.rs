//! Keeps the names `NAME-0`, `NAME-1` and so on apart from those of all other pods.

use std::collections::{HashMap, HashSet};

use smol_str::format_smolstr;

use super::{batch::Batch, existing::Existing};
use crate::{
    model::{Name, PodKey, WorkloadKind},
    wire::Controller,
};

/// The numbers that have been given out.
#[derive(Default)]
pub struct Names {
    /// By namespace and the start of the name. Only pods that agree in both can want the same names.
    given: HashMap<(Name, Name), HashSet<u64>>,
}

impl Names {
    /// Gives each pod its number, or else the next that is free. Returns a warning if another's pod was in the way.
    ///
    /// A StatefulSet's pods have these names in a cluster too, so there a pod of the same name stays in the place of one.
    pub fn give(&mut self, id: &Controller, batches: &mut [Batch], existing: &Existing) -> Option<String> {
        let own: HashSet<_> = existing.pods_of(id).iter().map(|it| &it.pod.key).collect();
        let is_fixed = id.is(WorkloadKind::StatefulSet);
        let mut clash = None;
        let mut next = 0;
        for batch in batches {
            let stem = batch.stem.as_ref().unwrap_or(&id.name);
            let given = self.given.entry((id.namespace.clone(), stem.clone())).or_default();
            let key = |number| PodKey::new(id.namespace.clone(), format_smolstr!("{stem}-{number}"));
            if batch.stem.is_some() {
                next = 0;
            }
            batch.pods.retain_mut(|pod| {
                pod.number = pod.number.max(next);
                while given.contains(&pod.number) || existing.has_pod(&key(pod.number)) {
                    if clash.is_none() && !own.contains(&key(pod.number)) {
                        clash = Some(key(pod.number).name);
                    }
                    if is_fixed {
                        return false;
                    }
                    pod.number += 1;
                }
                next = pod.number + 1;
                given.insert(pod.number)
            });
        }
        let outcome =
            if is_fixed { "it makes no pod of that name" } else { "its pods take the next free numbers" };
        clash.map(|name| format!("{id}: the name {name} belongs to another pod, so {outcome}"))
    }
}
