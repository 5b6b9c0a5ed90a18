//! Turns a ranking into an extender's scores, and keeps a burst of pods off one device.
//!
//! kube-scheduler scores the next pod before the last one's bind has reached us, so preferring the
//! fuller node would send both to its last device. We remember where each pod is expected. That is
//! advice for scores, and never keeps a device from anyone.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use crate::{
    model::{NodeName, PodKey, sums},
    scheduler::Candidate,
};

/// A bind follows its scores within milliseconds, or not at all.
const PATIENCE: Duration = Duration::from_secs(1);

/// The node that each recently scored pod is expected to be bound to.
#[derive(Default)]
pub(super) struct ExpectedPods {
    expected: BTreeMap<PodKey, (NodeName, Instant)>,
    /// Without recent binds, nothing says that anybody acts on our scores.
    last_bind: Option<Instant>,
}

/// Spreads the merits of candidates, which are given best first, from `top` down to zero.
pub(super) fn spread(fits: &[Candidate], top: f64) -> impl Iterator<Item = (&Candidate, f64)> {
    let [best, worst] = [fits.first(), fits.last()].map(|fit| fit.map_or(0.0, Candidate::merit));
    fits.iter()
        .map(move |fit| (fit, if best > worst { top * (fit.merit() - worst) / (best - worst) } else { top }))
}

impl ExpectedPods {
    /// Notes the node that the scheduler has really chosen.
    pub fn bind_arrived(&mut self, pod: &PodKey, node: &NodeName, now: Instant) {
        self.last_bind = Some(now);
        self.expected.insert(pod.clone(), (node.clone(), now));
    }

    /// Forgets the pod, since its bind call has been answered.
    pub fn bind_ended(&mut self, pod: &PodKey) {
        self.expected.remove(pod);
    }

    /// Forgets the pods that are overdue, and those whose devices count as used by now.
    pub fn prune(&mut self, now: Instant, is_counted: impl Fn(&PodKey) -> bool) {
        self.expected.retain(|pod, (_, since)| now.duration_since(*since) < PATIENCE && !is_counted(pod));
    }

    /// Scores from 0 to 10. Nodes that other pods are about to fill are left out.
    pub fn scores(&mut self, pod: &PodKey, mut fits: Vec<Candidate>, now: Instant) -> Vec<(NodeName, u8)> {
        self.expected.remove(pod);
        let active = self.last_bind.is_some_and(|at| now.duration_since(at) < PATIENCE);
        let coming = sums(self.expected.values().map(|(node, _)| (node, 1)));
        let room =
            |fit: &Candidate| fit.spare.map(|spare| i64::from(spare) - coming.get(&fit.node).unwrap_or(&0));
        fits.retain(|fit| room(fit).is_none_or(|room| room >= 0));
        let mut scores: Vec<_> =
            spread(&fits, 10.0).map(|(fit, score)| (fit.node.clone(), score as u8)).collect();
        let Some(best) = fits.first().filter(|best| active && best.spare.is_some()) else { return scores };
        // Among equals the scheduler picks at random. Where a collision would cost, we pick.
        let alone = scores.get(1).is_none_or(|(_, score)| *score < 10);
        if alone || room(best) == Some(0) {
            scores.iter_mut().skip(1).for_each(|(_, score)| *score = (*score).min(9));
            self.expected.insert(pod.clone(), (best.node.clone(), now));
        }
        scores
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a` and `b` have one device left, and `c` has two.
    fn scores(expected: &mut ExpectedPods, pod: &str, now: Instant) -> String {
        let fit = |(node, load, spare): (&str, f64, u32)| Candidate {
            node: node.into(),
            load,
            spare: Some(spare),
            ..Candidate::default()
        };
        expected.prune(now, |_| false);
        let scores = expected.scores(
            &PodKey::new("", pod),
            [("a", 100.0, 0), ("b", 100.0, 0), ("c", 50.0, 1)].map(fit).into(),
            now,
        );
        scores.iter().map(|(node, score)| format!("{node}{score}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn scores_hold_still_while_nobody_binds() {
        let mut expected = ExpectedPods::default();
        let now = Instant::now();
        assert_eq!(["p", "q"].map(|pod| scores(&mut expected, pod, now)), ["a10 b10 c0"; 2]);
    }

    #[test]
    fn a_burst_is_spread_to_different_devices_for_a_moment() {
        let mut expected = ExpectedPods::default();
        let now = Instant::now();
        expected.bind_arrived(&PodKey::new("", "earlier"), &"elsewhere".into(), now);
        let burst = ["p", "p", "q", "r", "s", "t"].map(|pod| scores(&mut expected, pod, now));
        assert_eq!(burst, ["a10 b9 c0", "a10 b9 c0", "b10 c0", "c10", "c10", ""]);
        assert_eq!(scores(&mut expected, "t", now + PATIENCE), "a10 b10 c0");
    }
}
