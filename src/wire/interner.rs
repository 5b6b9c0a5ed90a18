//! Lets the pods of one template share one copy of what they have in common.

use std::{hash::Hash, num::NonZeroUsize, sync::Arc};

use lru::LruCache;

use crate::model::{NodeRequirements, Object, Pod, Scheduling};

const RECENT_TEMPLATES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

pub struct Interner {
    scheduling: LruCache<Arc<Scheduling>, ()>,
    requirements: LruCache<Arc<NodeRequirements>, ()>,
}

impl Default for Interner {
    fn default() -> Self {
        Self { scheduling: LruCache::new(RECENT_TEMPLATES), requirements: LruCache::new(RECENT_TEMPLATES) }
    }
}

impl Interner {
    pub fn intern(&mut self, object: &mut Object) {
        let Object::Pod(Pod { scheduling: Some(scheduling), .. }) = object else { return };
        // The pods that a workload stands for share theirs already.
        let Some(own) = Arc::get_mut(scheduling) else { return };
        intern(&mut self.requirements, &mut own.requirements);
        intern(&mut self.scheduling, scheduling);
    }
}

fn intern<T: Eq + Hash>(recent: &mut LruCache<Arc<T>, ()>, value: &mut Arc<T>) {
    match recent.get_key_value(value) {
        Some((known, ())) => *value = known.clone(),
        None => drop(recent.put(value.clone(), ())),
    }
}
