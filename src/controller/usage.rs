//! Logs each allocation and release that the watch shows, whoever wrote it, and adds up the time held.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tracing::info;

use super::device_time::DeviceTime;
use crate::{
    ledger::Ledger,
    model::{
        Allocation, Claim, ClaimKey, ClassName, Kind, Moment, ObjectKey, Pod, PodKey, Timestamp, Uid,
        printable, whole_seconds,
    },
    report::census::{DeviceCount, Holding, held_since, holdings},
};

/// Every replica keeps it, so that a new leader knows when an allocation began. Only the leader logs.
#[derive(Default)]
pub(super) struct Usage {
    claims: HashMap<ClaimKey, (Arc<Allocation>, Held)>,
    /// Those that have devices from a device plugin.
    pods: HashMap<PodKey, Held>,
    /// The kinds that have been listed. What a first list has was allocated before we looked.
    pub listed: BTreeSet<Kind>,
    /// None without `--usage-metric`.
    pub device_time: Option<DeviceTime>,
}

struct Held {
    uid: Uid,
    classes: Box<[(ClassName, Holding)]>,
    since: Timestamp,
    /// It was in the first list, so its start and its size are told from objects that may be listed later.
    is_inherited: bool,
}

/// When a change is seen.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    pub time: Timestamp,
    pub moment: Moment,
    pub leads: bool,
}

impl Usage {
    /// Whether the claim holds what it held when it was last seen.
    pub fn knows(&self, claim: &Claim) -> bool {
        match (self.claims.get(&claim.key), &claim.allocation) {
            (Some((known, held)), Some(allocation)) => {
                held.uid == claim.uid && known.occupies_same(allocation)
            }
            (held, allocation) => held.is_none() && allocation.is_none(),
        }
    }

    /// Whether the pod holds what it held when it was last seen.
    pub fn knows_pod(&self, pod: &Pod, classes: &[(ClassName, Holding)]) -> bool {
        self.pods
            .get(&pod.key)
            .map_or(classes.is_empty(), |held| held.uid == pod.uid && *held.classes == *classes)
    }

    pub fn begin(&mut self, claim: &Claim, classes: Box<[(ClassName, Holding)]>, seen: Seen) {
        let Some(allocation) = claim.allocation.clone() else { return };
        let holder = ObjectKey::Claim(claim.key.clone());
        let held = self.start(&holder, &claim.uid, classes, allocation.allocation_timestamp, seen);
        self.claims.insert(claim.key.clone(), (allocation, held));
    }

    /// Starts to count what the pod has from device plugins, if anything.
    pub fn begin_pod(&mut self, pod: &Pod, classes: Box<[(ClassName, Holding)]>, seen: Seen) {
        if !classes.is_empty() {
            let held = self.start(&ObjectKey::Pod(pod.key.clone()), &pod.uid, classes, pod.scheduled, seen);
            self.pods.insert(pod.key.clone(), held);
        }
    }

    /// `stored` is when the object says that it got its devices.
    fn start(
        &mut self,
        holder: &ObjectKey,
        uid: &Uid,
        classes: Box<[(ClassName, Holding)]>,
        stored: Option<Timestamp>,
        seen: Seen,
    ) -> Held {
        let is_inherited = !self.listed.contains(&holder.kind());
        let since = stored.filter(|_| is_inherited).unwrap_or(seen.time);
        let held = Held { uid: uid.clone(), classes, since, is_inherited };
        if seen.leads && !is_inherited {
            held.log(holder, "allocation", Duration::ZERO);
        }
        held.meter(holder.path().0.unwrap_or_default(), &mut self.device_time, seen, true);
        held
    }

    /// Ends what the claim or pod holds. `seen` is called only if that is anything.
    pub fn end(&mut self, holder: &ObjectKey, seen: impl FnOnce() -> Seen) {
        let held = match holder {
            ObjectKey::Claim(key) => self.claims.remove(key).map(|(_, held)| held),
            ObjectKey::Pod(key) => self.pods.remove(key),
            _ => None,
        };
        let Some(held) = held else { return };
        let seen = seen();
        if seen.leads {
            held.log(holder, "release", seen.time.duration_since(held.since).try_into().unwrap_or_default());
        }
        held.meter(holder.path().0.unwrap_or_default(), &mut self.device_time, seen, false);
    }

    pub fn review(&mut self, ledger: &Ledger, seen: Seen) {
        for (key, (_, held)) in
            self.claims.iter_mut().filter(|(_, (_, held))| held.is_inherited && !held.classes.is_empty())
        {
            let Some(claim) = ledger.claim(key) else { continue };
            held.meter(&key.namespace, &mut self.device_time, seen, false);
            held.classes = holdings(claim, ledger).into_iter().collect();
            held.since = held_since(claim, ledger).map_or(held.since, |since| since.min(held.since));
            held.meter(&key.namespace, &mut self.device_time, seen, true);
        }
    }
}

impl Held {
    /// A line for each class, so that lines can be summed by class.
    fn log(&self, holder: &ObjectKey, event: &'static str, held: Duration) {
        let (namespace, name) = holder.path();
        let name_of = |kind| (holder.kind() == kind).then(|| printable(name));
        let seconds = held.as_millis() as f64 / 1e3;
        for (class, Holding { count, devices }) in &self.classes {
            info!(
                event,
                namespace = printable(namespace.unwrap_or_default()),
                claim = name_of(Kind::Claim),
                pod = name_of(Kind::Pod),
                uid = printable(&self.uid),
                class = printable(class),
                devices = printable(&Vec::from_iter(devices.iter().map(ToString::to_string)).join(",")),
                count = DeviceCount::as_f64(*count),
                since = %whole_seconds(self.since),
                held_seconds = seconds,
                "usage"
            );
        }
    }

    fn meter(&self, namespace: &str, device_time: &mut Option<DeviceTime>, seen: Seen, begins: bool) {
        let Some(device_time) = device_time else { return };
        device_time.note_role(seen.leads, seen.moment);
        for (class, holding) in &self.classes {
            match begins {
                true => device_time.add(&namespace.into(), class, holding.count, seen.moment),
                false => device_time.remove(&namespace.into(), class, holding.count, seen.moment),
            }
        }
    }
}
