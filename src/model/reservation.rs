//! Reservations: places that are kept for the pods which a group's workload will make.
//!
//! A group has at most one, and so have a Workload of Kueue and a party of pods that move. It is stored as JSON on a placeholder, and keeps its devices as a nomination does.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    Allocation, DeviceResult, GroupKey, GroupName, Maker, Name, NodeName, NodeRequirements, Pod, PodKey,
    Quantity, Scheduling, Timestamp, Uid, Victim, WorkloadKind, long_digest,
};

pub const RESERVATION_ANNOTATION: &str = "claimant/reservation";

/// What is kept for one group, and which of its pods are being taken down.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Reservation {
    pub namespace: Name,
    pub group: GroupName,
    pub size: usize,
    pub priority: i32,
    pub places: Vec<Place>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub take_down: Option<TakeDown>,
    /// Only for a Workload of Kueue.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admission: Option<AdmissionPlan>,
    /// Only for pods that move.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landing: Option<Landing>,
}

/// What tells the successors of pods that move from their workloads' other pods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Landing {
    pub group: Option<GroupName>,
    /// When the move was planned.
    pub since: Timestamp,
}

/// The pod that has been given a mover's place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Successor {
    pub name: Name,
    pub uid: Uid,
}

/// The room of one pod that does not exist yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Default)]
#[serde(rename_all = "camelCase")]
pub struct Place {
    /// The name and UID of the pod whose successor it is for, or of a stand-in.
    pub name: Name,
    pub uid: Uid,
    pub maker: Maker,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job_set: Option<Name>,
    /// The pod's number in its Job, if that is a JobSet's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    pub node: NodeName,
    /// In the units of [`Resources`](super::Resources).
    pub requests: BTreeMap<Name, u64>,
    pub devices: Vec<DeviceResult>,
    /// What the pod's claims count for in a ResourceQuota.
    pub quota: BTreeMap<Name, Quantity>,
    /// When it lapses. None until the group's next turn has read the clock.
    pub until: Option<Timestamp>,
    /// It is for the pod of this name, which its workload makes only once other members run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_to_come: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub successor: Option<Successor>,
}

/// What the places of a Workload of Kueue are for, and what they still wait for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AdmissionPlan {
    /// A digest of the Workload's UID, its pod sets and their quota.
    pub demand: Name,
    /// For a Workload that is woken: when the places lapse, if it has no quota by then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota_due: Option<Timestamp>,
    /// None once the places are free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait: Option<RoomWait>,
}

/// How places that are in use come to be free.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RoomWait {
    /// The pods of the Workloads that are sent back.
    pub victims: Vec<Victim>,
    /// The UIDs of the placeholders that give way to this one.
    pub displaces: Vec<Uid>,
    /// How many devices it asks for, if it saves up.
    pub saves_for: Option<usize>,
    /// Its age among those that save up.
    pub created: Timestamp,
    /// When it is given up.
    pub until: Timestamp,
}

/// Members that are evicted so that their controller makes them anew.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TakeDown {
    pub purpose: TakeDownPurpose,
    pub victims: Vec<Victim>,
    /// When it is given up, if some have not gone by then.
    pub until: Timestamp,
}

/// Why members are taken down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum TakeDownPurpose {
    /// The group has never run whole, since a member was not bound.
    StartAgain,
    /// The group has run whole, and only these members were not bound.
    ReplaceUnbound,
    /// A replacement finds no place beside the others, and the whole group or its segment has one elsewhere.
    Move,
}

impl TakeDownPurpose {
    /// What each of the pods is told.
    pub fn message(self) -> &'static str {
        match self {
            Self::StartAgain => {
                "Evicted because a pod of its group was not bound in time. The group is placed anew, and starts whole."
            }
            Self::ReplaceUnbound => {
                "Evicted because it was not bound in time. The pod that replaces it is placed anew."
            }
            Self::Move => {
                "Evicted because its group has lost a member that has no place beside it. The pods that must be together start again where there is room for all."
            }
        }
    }
}

impl GroupKey {
    /// Stands in for a pod's UID in the names of the group's placeholders. It must never change.
    pub fn placeholder_uid(&self) -> Uid {
        let (kind, name) = match &self.name {
            GroupName::PodGroup(name) => ("PodGroup", name),
            GroupName::Label(name) => ("", name),
            GroupName::Replica { set, index } => (index.as_str(), set),
            GroupName::Controller { kind, name } => (kind.as_str(), name),
            GroupName::Pod(name) => ("Pod", name),
            GroupName::KueueWorkload(name) => ("KueueWorkload", name),
            GroupName::Move(uid) => ("Move", uid),
        };
        Uid(long_digest([self.namespace.as_str(), kind, name]))
    }
}

impl Reservation {
    /// Whose it is.
    pub fn group_key(&self) -> GroupKey {
        GroupKey { namespace: self.namespace.clone(), name: self.group.clone() }
    }

    /// Whether it keeps nothing, and takes nobody down.
    pub fn is_empty(&self) -> bool {
        self.places.is_empty() && self.take_down.is_none()
    }

    /// The pod whose successor a place is for.
    pub fn predecessor(&self, place: &Place) -> PodKey {
        PodKey::new(self.namespace.clone(), place.name.clone())
    }

    /// Whether the pod may be the successor that a mover's place is for. One that has waited since before the plan is none.
    pub fn is_for(&self, place: &Place, pod: &Pod) -> bool {
        let keeps_its_name =
            place.maker.is(WorkloadKind::StatefulSet) || place.maker.is(WorkloadKind::LeaderWorkerSet);
        self.landing.as_ref().is_some_and(|landing| {
            !pod.is_done()
                && pod.maker().is_some_and(|maker| maker.is_same(&place.maker))
                && pod.membership().map(|it| &it.name) == landing.group.as_ref()
                && (!keeps_its_name || pod.key.name == place.name)
                && (pod.condition.is_none() || pod.created >= landing.since)
        })
    }

    /// The devices of all its places.
    pub fn devices(&self) -> Allocation {
        Allocation::of(self.places.iter().flat_map(|place| &place.devices).cloned().collect())
    }

    /// A pod that takes a place's CPU and memory, and nothing else.
    pub fn stand_in(&self, place: &Place) -> Arc<Pod> {
        let requirements = NodeRequirements {
            requests: place.requests.clone().into_iter().collect(),
            ..NodeRequirements::default()
        };
        Arc::new(Pod {
            // No real pod can have this name.
            key: PodKey::new(self.namespace.clone(), format!("successor of {}", place.uid)),
            priority: self.priority,
            scheduling: Some(Arc::new(Scheduling {
                requirements: requirements.into(),
                ..Scheduling::default()
            })),
            ..Pod::default()
        })
    }
}
