//! Lets the pods of one template share one copy of what they have in common.

use std::{hash::Hash, num::NonZeroUsize, sync::Arc};

use lru::LruCache;
use smart_default::SmartDefault;

use crate::model::{NodeRequirements, Object, Pod, Scheduling};

const RECENT_TEMPLATES: NonZeroUsize = NonZeroUsize::new(256).unwrap();

#[derive(SmartDefault)]
pub struct Interner {
    #[default(LruCache::new(RECENT_TEMPLATES))]
    scheduling: LruCache<Arc<Scheduling>, ()>,
    #[default(LruCache::new(RECENT_TEMPLATES))]
    requirements: LruCache<Arc<NodeRequirements>, ()>,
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
