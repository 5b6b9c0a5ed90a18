//! Placeholders: claims in claimant's own namespace that keep devices for a pod that waits.
//!
//! A pod or group has one that stores its [`Nomination`] and is never allocated, and any number that are allocated what has
//! been freed so far.

use std::{cmp::Reverse, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Allocation, DeviceResult, End, Loan, Name, NodeName, Pod, PodKey, Reservation, RoomWait, Timestamp, Uid,
    Victim,
};

/// Its value is the UID of the pod, or of a group's first.
pub const SAVED_FOR_LABEL: &str = "claimant/saved-for";
/// That pod's `NAMESPACE/NAME`.
pub const SAVED_FOR_POD_ANNOTATION: &str = "claimant/saved-for-pod";
pub const NOMINATION_ANNOTATION: &str = "claimant/nomination";
/// The only request of a placeholder, and the class that it names. No such class need exist.
pub const PLACEHOLDER_REQUEST: &str = "saved";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placeholder {
    pub uid: Uid,
    pub pod: PodKey,
    pub nomination: Option<Arc<Nomination>>,
}

/// Where a waiting pod or group is to go, which devices are kept for it, and who must leave first. It is stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Nomination {
    pub namespace: Name,
    pub pods: Vec<Nominee>,
    pub priority: i32,
    /// When the oldest of the pods was created.
    pub created: Timestamp,
    pub means: Means,
    /// No other claim is given any of these.
    pub devices: Allocation,
    pub victims: Vec<Victim>,
    /// The UIDs of the placeholders whose nominations give way to this one.
    pub displaces: Vec<Uid>,
    /// For a saver: when the pods that it waits for will have left, if their limits tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub room: Option<End>,
    /// The pods that may use its devices until then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub loans: Vec<Loan>,
    /// For a plan of moves: where the movers go. Each is then stored by itself, by a new leader if need be.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub landings: Vec<Reservation>,
    /// What it was made from, if it is for pods that do not exist yet. That is then what is stored.
    #[serde(skip)]
    pub reservation: Option<Arc<Reservation>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Nominee {
    pub name: Name,
    pub uid: Uid,
    pub node: NodeName,
}

/// How the devices come to be free.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Default)]
#[serde(rename_all = "camelCase")]
pub enum Means {
    /// claimant evicts the victims.
    Evict,
    /// claimant evicts them, and each has a reservation for its successor.
    Move,
    /// Somebody else does, or nobody needs to.
    #[default]
    Await,
    /// Their holders end by themselves. The pods ask for `needed` devices.
    SaveUp { until: Timestamp, needed: usize },
}

impl Means {
    /// Whether claimant evicts the victims.
    pub fn evicts(self) -> bool {
        matches!(self, Self::Evict | Self::Move)
    }
}

impl DeviceResult {
    /// Only what it takes, as a placeholder has it. Binding conditions would make a driver attach the device.
    pub fn as_saved(&self) -> Self {
        let Self { driver, pool, device, share_id, consumed_capacity, .. } = self.clone();
        let request = PLACEHOLDER_REQUEST.into();
        Self { request, driver, pool, device, share_id, consumed_capacity, ..Self::default() }
    }
}

impl Nomination {
    /// The most that an object's annotations may have is 256 KiB.
    pub const MAX_BYTES: usize = 240 << 10;

    pub fn key_of(&self, nominee: &Nominee) -> PodKey {
        PodKey::new(self.namespace.clone(), nominee.name.clone())
    }

    pub fn node_of(&self, pod: &Pod) -> Option<&NodeName> {
        self.pods.iter().find(|nominee| nominee.uid == pod.uid).map(|nominee| &nominee.node)
    }

    /// The node of each nominee or place.
    pub fn nodes(&self) -> impl Iterator<Item = &NodeName> {
        let places = self.reservation.iter().flat_map(|reservation| &reservation.places);
        self.pods.iter().map(|nominee| &nominee.node).chain(places.map(|place| &place.node))
    }

    /// Whether claimant is to evict the pod.
    pub fn evicts(&self, pod: &Pod) -> bool {
        self.means.evicts() && self.victims.iter().any(|victim| victim.uid == pod.uid)
    }

    pub fn saves_up(&self) -> bool {
        matches!(self.means, Means::SaveUp { .. })
    }

    /// The time that a saver is told.
    pub fn latest_start(&self) -> Option<Timestamp> {
        Some(super::after(self.room?.latest?, super::TIME_TO_START))
    }

    /// Whether its JSON is too long for an annotation.
    pub fn is_too_large(&self) -> bool {
        !serde_json::to_string(self).is_ok_and(|json| json.len() <= Self::MAX_BYTES)
    }

    /// The least is first in line.
    pub fn place_in_line(&self) -> (Reverse<i32>, Timestamp) {
        (Reverse(self.priority), self.created)
    }
}

const NAME_PREFIX: &str = "claimant-saved-";

/// Whether this is the name of the placeholder that stores the pod's nomination.
pub fn is_nomination_name(name: &str, pod: &Uid) -> bool {
    name.strip_prefix(NAME_PREFIX) == Some(&pod.0)
}

/// Fixed, so that a leader which does not know of its predecessor's cannot make a second. The nomination has no `serial`.
pub fn placeholder_name(pod: &Uid, serial: Option<usize>) -> Name {
    format!("{NAME_PREFIX}{pod}{}", serial.map(|serial| format!("-{serial}")).unwrap_or_default()).into()
}

impl Reservation {
    /// As the placeholder that stores it.
    pub fn into_placeholder(self) -> Placeholder {
        let victims = self.take_down.iter().flat_map(|take_down| &take_down.victims);
        let first =
            self.places.iter().map(|place| &place.name).chain(victims.map(|victim| &victim.name)).next();
        Placeholder {
            uid: self.group_key().placeholder_uid(),
            pod: PodKey::new(self.namespace.clone(), first.cloned().unwrap_or_default()),
            nomination: Some(Arc::new(self.into())),
        }
    }
}

impl From<Reservation> for Nomination {
    fn from(reservation: Reservation) -> Self {
        let wait = reservation.admission.as_ref().and_then(|plan| plan.wait.clone());
        let mut nomination = Self {
            namespace: reservation.namespace.clone(),
            priority: reservation.priority,
            // Like a replacement, it is ahead of all else of its priority.
            created: Timestamp::MIN,
            means: if reservation.take_down.is_some() { Means::Evict } else { Means::Await },
            devices: reservation.devices(),
            victims: reservation.take_down.iter().flat_map(|take_down| &take_down.victims).cloned().collect(),
            reservation: Some(Arc::new(reservation)),
            ..Self::default()
        };
        if let Some(RoomWait { victims, displaces, saves_for, created, until }) = wait {
            let means = match saves_for {
                Some(needed) => Means::SaveUp { until, needed },
                None if victims.is_empty() => Means::Await,
                None => Means::Evict,
            };
            nomination = Self { means, victims, displaces, created, ..nomination };
        }
        nomination
    }
}
