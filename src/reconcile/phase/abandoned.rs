//! The next step for a pod whose bind call has failed, was given up by its caller, or was cut short by a crash.
//!
//! A Binding of ours carries the pod's version. So changing the bind token on a version that shows the pod unbound makes
//! every such Binding that is still under way fail, and only then are the devices given back.

use crate::{
    model::{Name, Write},
    reconcile::{
        pod_status,
        step::{PodInput, Progress, Step},
        undo::{self, LateBinding},
    },
};

/// The bind token of a pod whose reservations are being released.
pub(super) const ABANDONED: &str = "abandoned";

/// Changes the token, gives the devices back, clears the condition and removes the token, each in a turn of its own.
pub(super) fn next(input: &PodInput) -> Step {
    let pod = &input.needs.pod;
    let set_token =
        |token: Option<&str>| Write::SetBindToken { pod: pod.clone(), bind_token: token.map(Name::from) };
    if !input.fenced {
        return Step::default();
    }
    if pod.bind_token.as_deref() != Some(ABANDONED) {
        return Step::new(Progress::Idle, [set_token(Some(ABANDONED))]);
    }
    let mut actions = undo::next(input, LateBinding::Fenced);
    if actions.is_empty() {
        // A deferred pod's condition is what shows that we deferred it.
        let clear = pod_status::clear_condition(input).filter(|_| pod.unbound().deferred_to.is_none());
        actions.push(clear.unwrap_or_else(|| set_token(None)).into());
    }
    Step { actions, ..Step::default() }
}
