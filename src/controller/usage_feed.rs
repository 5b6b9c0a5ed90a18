//! Tells the usage log what the watches show.

use super::{Handle, device_time::DeviceTime, usage::Seen};
use crate::{
    model::{Object, ObjectKey, Timestamp},
    reconcile::Event,
    report::census::holdings,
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
    pub(super) fn review_usage(&self, were_claims: bool) {
        let seen = self.seen();
        let ledger = self.ledger();
        let mut usage = self.usage.lock();
        usage.has_listed |= were_claims;
        usage.review(&ledger, seen);
    }

    fn note_gone(&self, key: &ObjectKey) {
        if let ObjectKey::Claim(key) = key {
            let seen = self.seen();
            self.usage.lock().end(key, seen);
        }
    }

    fn note_usage_of(&self, object: &Object) {
        let Object::Claim(claim) = object else { return };
        let mut usage = self.usage.lock();
        if usage.knows(claim) {
            return;
        }
        let seen = self.seen();
        usage.end(&claim.key, seen);
        let classes = self.read(|state, _| {
            state.ledger.own_placeholder(claim).is_none().then(|| holdings(claim, &state.ledger))
        });
        usage.begin(claim, classes.into_iter().flatten().collect(), seen);
    }
}
