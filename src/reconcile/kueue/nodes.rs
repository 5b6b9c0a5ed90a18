//! How a Workload that lacks room asks an autoscaler for nodes. It has no pods that one could see.

use std::sync::Arc;

use smol_str::format_smolstr;

use super::stand_ins::StandIns;
use crate::{
    model::{
        Cause, KUEUE_API_VERSION, Kind, KueueKey, KueueWorkload, Pod, PodKey, ProvisioningKey,
        ProvisioningOwner, Timestamp, Uid, Version,
    },
    reconcile::{NodeAsk, autoscaling::Demand, quota::WaitingClaims},
    scheduler::Snapshot,
};

/// What is to become of a Workload's ProvisioningRequests.
#[derive(Debug, Default)]
pub enum NodeWish {
    /// One for each part of its stand-ins.
    Ask(Vec<NodeAsk>),
    /// They stay as they are, until it is known whether the Workload fits.
    Keep,
    #[default]
    Withdraw,
}

/// How far those have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeOutlook {
    /// Some request is refused or cannot be made, or `--provisioning-class` is off.
    None,
    Unanswered,
    Granted,
}

/// The key of the request for one part. It is known also once the Workload is gone.
pub fn request_key(workload: &KueueKey, part: usize) -> ProvisioningKey {
    let uid = Uid(format_smolstr!("{}-{part}", workload.group_key().placeholder_uid()));
    ProvisioningKey::new(&workload.namespace, &uid)
}

/// Whether new nodes would help, as they would gated pods that wait for this cause.
pub(super) fn wants_nodes(stand_ins: &StandIns, cause: &Cause, seen: &Snapshot, now: Timestamp) -> bool {
    stand_ins.parts.iter().all(|pods| {
        let waiting: Vec<_> = pods.iter().map(|pod| (pod.clone(), cause.clone())).collect();
        let demand = Demand::of(pods, &waiting, seen, WaitingClaims::Kept, now);
        !demand.marked.is_empty() || !demand.together.is_empty()
    })
}

/// A plain pod lacks its flavor's labels until it is admitted, so no request may go by the pod itself. The UIDs change with
/// the Workload's demand, and a request is replaced when they do.
pub(super) fn ask(workload: &KueueWorkload, stand_ins: &StandIns) -> NodeWish {
    let demand = workload.demand();
    let imagined = |pod: &Arc<Pod>| {
        Arc::new(Pod {
            key: PodKey::new(pod.key.namespace.clone(), format_smolstr!("{} as admitted", pod.key.name)),
            uid: Uid(format_smolstr!("{}-{demand}", pod.uid)),
            version: Version::default(),
            unbound: pod.unbound.clone(),
            is_to_come: true,
            ..Pod::clone(pod).made_again()
        })
    };
    let owner = ProvisioningOwner {
        api_version: KUEUE_API_VERSION.into(),
        kind: Kind::Kueue(workload.key.kind).name().into(),
        name: workload.key.name.clone(),
        uid: workload.uid.clone(),
    };
    let of_part = |pods: &Vec<_>| NodeAsk { owner: owner.clone(), pods: pods.iter().map(imagined).collect() };
    NodeWish::Ask(stand_ins.parts.iter().map(of_part).collect())
}
