//! Tells the usage log what the watches show.

use super::{Handle, device_time::DeviceTime, usage::Seen};
use crate::{
    model::{Claim, Kind, Object, ObjectKey, Pod, Timestamp},
    reconcile::Event,
    report::census::{holdings, plugin_holdings},
};

impl Handle {
    pub fn measure_device_time(&self) {
        self.usage.lock().device_time = Some(DeviceTime::default());
    }

    fn seen(&self) -> Seen {
        self.read(|state, moment| Seen {
            time: Timestamp::now(),
            moment,
            leads: state.permission.leads(moment),
        })
    }

    pub(super) fn note_usage(&self, event: &Event) {
        match event {
            Event::Applied(object) => self.note_usage_of(object),
            Event::Deleted(key, _) => self.note_gone(key),
            Event::Listed { changed, gone, .. } => {
                gone.iter().for_each(|key| self.note_gone(key));
                changed.iter().for_each(|object| self.note_usage_of(object));
            }
            _ => {}
        }
    }

    /// After a list has been applied.
    pub(super) fn review_usage(&self, kind: Kind) {
        let seen = self.seen();
        let ledger = self.ledger();
        let mut usage = self.usage.lock();
        usage.listed.insert(kind);
        usage.review(&ledger, seen);
    }

    fn note_gone(&self, key: &ObjectKey) {
        self.usage.lock().end(key, || self.seen());
    }

    fn note_usage_of(&self, object: &Object) {
        match object {
            Object::Claim(claim) => self.note_claim(claim),
            Object::Pod(pod) => self.note_pod(pod),
            _ => {}
        }
    }

    fn note_pod(&self, pod: &Pod) {
        let held = pod.may_need_devices().then(|| self.read(|state, _| plugin_holdings(pod, &state.ledger)));
        let classes: Box<[_]> = held.into_iter().flatten().collect();
        let mut usage = self.usage.lock();
        if !usage.knows_pod(pod, &classes) {
            let seen = self.seen();
            usage.end(&ObjectKey::Pod(pod.key.clone()), || seen);
            usage.begin_pod(pod, classes, seen);
        }
    }

    fn note_claim(&self, claim: &Claim) {
        let mut usage = self.usage.lock();
        if usage.knows(claim) {
            return;
        }
        let seen = self.seen();
        usage.end(&ObjectKey::Claim(claim.key.clone()), || seen);
        let classes = self.read(|state, _| {
            state.ledger.own_placeholder(claim).is_none().then(|| holdings(claim, &state.ledger))
        });
        usage.begin(claim, classes.into_iter().flatten().collect(), seen);
    }
}
