//! How long a placed pod keeps its devices past its deadline, because its scheduler waits for a volume to be made.

use std::time::Duration;

use crate::{
    ledger::{Ledger, volume_claims_of},
    model::{Pod, Timestamp, VolumeClaim, time_between},
};

/// From the pod's placement. kube-scheduler waits as long for a volume.
const LONGEST: Duration = Duration::from_secs(600);
/// No change to a claim wakes a placed pod, so it looks again this often.
const RECHECK: Duration = Duration::from_secs(5);

/// When to look again at a pod whose `deadline` has passed. None if no volume extends it.
///
/// Once the volume is there, the scheduler has the usual `timeout` from then on to bind the pod.
pub fn volume_wait(
    pod: &Pod,
    ledger: &Ledger,
    deadline: Timestamp,
    timeout: Duration,
    now: Timestamp,
) -> Option<Duration> {
    let storage = ledger.storage();
    let is_awaited =
        |claim: &VolumeClaim| match claim.bound_volume().and_then(|name| storage.volumes.get(name)) {
            Some(volume) => time_between(volume.created, now) < timeout,
            None => !claim.deleting,
        };
    let claims = volume_claims_of(pod).filter_map(|key| storage.claims.get(&key));
    let mut provisioned = claims.filter(|claim| claim.selected_node.is_some());
    let left = LONGEST.saturating_sub(timeout).saturating_sub(time_between(deadline, now));
    (deadline <= now && !left.is_zero() && provisioned.any(|claim| is_awaited(claim)))
        .then(|| left.min(RECHECK))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{Object, Scheduling, Volume, VolumeClaimKey, VolumeClaimPhase, VolumeClaimSource};

    #[test]
    fn a_volume_that_is_being_made_extends_the_deadline_to_ten_minutes_at_most() {
        let time = |second| Timestamp::from_second(second).unwrap();
        let mut scheduling = Scheduling::default();
        scheduling.volumes.claims.push(VolumeClaimSource::Named("data".into()));
        let pod = Pod { scheduling: Some(Arc::new(scheduling)), ..Pod::default() };
        // The pod was placed at second 0.
        let extends = |ledger: &Ledger, now| {
            volume_wait(&pod, ledger, time(60), Duration::from_secs(60), time(now)).is_some()
        };
        let mut ledger = Ledger::default();
        let mut claim = VolumeClaim { key: VolumeClaimKey::new("", "data"), ..VolumeClaim::default() };
        ledger.apply(Object::VolumeClaim(claim.clone()));
        assert!(!extends(&ledger, 61));

        claim.selected_node = Some("a".into());
        ledger.apply(Object::VolumeClaim(claim.clone()));
        assert_eq!([61, 599, 600].map(|now| extends(&ledger, now)), [true, true, false]);

        ledger.apply(Object::Volume(Volume { name: "made".into(), created: time(200), ..Volume::default() }));
        let volume = Some("made".into());
        ledger.apply(Object::VolumeClaim(VolumeClaim { volume, phase: VolumeClaimPhase::Bound, ..claim }));
        assert_eq!([259, 260].map(|now| extends(&ledger, now)), [true, false]);
    }
}
