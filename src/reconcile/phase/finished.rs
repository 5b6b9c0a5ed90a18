//! The next step for a pod that has succeeded or failed. Its claims are released in their own turns.

use crate::{
    model::{Entry, Pod, Source, Write, named},
    reconcile::step::{PodInput, Progress, Step},
};

/// Takes the generated claims out of the pod's status, or kube-controller-manager would make them again.
pub(super) fn next(input: &PodInput) -> Step {
    let pod = &input.needs.pod;
    let generated = pod.entries.iter().filter(|entry| matches!(entry.source, Source::Template(_)));
    let entries = generated.map(|entry| entry.name.clone()).collect();
    let is_due = input.all_claims().any(|claim| claim.is_owned_by(pod)) && !has_forgotten(pod);
    Step::new(Progress::Idle, is_due.then(|| Write::ForgetClaims { pod: pod.clone(), entries }))
}

/// Whether kube-controller-manager will make no new claims when the pod's are deleted.
pub fn has_forgotten(pod: &Pod) -> bool {
    let forgotten = |entry: &Entry| {
        matches!(entry.source, Source::Claim(_)) || named(&pod.recorded, &entry.name) == Some(&None)
    };
    pod.deleting || pod.entries.iter().all(forgotten)
}
