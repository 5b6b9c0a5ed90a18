//! Finds each mover a place on devices that are free now, beside the pods that it makes room for.
//!
//! No party counts on what another leaves, so the parties may go in any order, and one at a time.

use std::{cell::RefCell, cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::{Move, Moves};
use crate::{
    claims::{Grant, Needs},
    ledger::{AssumedPod, Ledger},
    model::{NodeName, Object, ObjectKey, Pod, PodKey, Scheduling, grouped},
    scheduler::{
        Assignment, Checks, Explanation, Placed, Query, Scenario, schedule, unseen_for_volumes,
        victims::{
            movers::{MoveRules, devices_held, node_of},
            situation::Situation,
            steps::StepBudget,
        },
        whole_group_of,
    },
};

/// What all tries for one request have in common.
pub(super) struct LandingSearch<'a> {
    /// The cluster before anybody has left.
    pub now: &'a Scenario,
    /// The waiting pods, once those have gone that go anyway.
    pub situation: &'a Situation,
    pub query: Query<'a>,
    pub move_rules: MoveRules,
    pub steps: &'a StepBudget<'a>,
    /// Every node is tried for a mover, and not only the best.
    pub is_small: bool,
}

/// The party at which a try has failed.
#[derive(Default)]
pub(super) struct Stuck {
    pub party: Vec<Arc<Pod>>,
    /// Not even without the waiting pods and the other movers.
    pub fits_nowhere: bool,
}

/// Pods that move together, and their successors.
pub(super) struct Party {
    pub pods: Vec<Arc<Pod>>,
    successors: Vec<Arc<Pod>>,
    claims: Vec<Object>,
    is_group: bool,
}

/// The cluster once some parties have their places.
struct Progress {
    /// With every mover still where it is.
    before: Scenario,
    /// With every mover gone.
    after: Situation,
}

impl Party {
    /// The movers by group, the largest first.
    pub fn all(movers: &[Arc<Pod>], rules: MoveRules, ledger: &Ledger) -> Vec<Self> {
        let by_group =
            grouped(movers.iter().map(|pod| (whole_group_of(pod, ledger).ok_or(&pod.key), pod.clone())));
        let party = |(group, mut pods): (Result<_, _>, Vec<Arc<Pod>>)| {
            pods.sort_by(|a, b| a.scheduling().rank().cmp(&b.scheduling().rank()));
            let mut claims = Vec::new();
            let successors = pods.iter().map(|pod| rules.successor(pod, ledger, &mut claims)).collect();
            Self { pods, successors, claims, is_group: group.is_ok() }
        };
        let mut parties: Vec<_> = by_group.into_iter().map(party).collect();
        let size = |party: &Self| party.pods.iter().map(|pod| devices_held(pod, ledger)).max();
        parties.sort_by_cached_key(|party| Reverse(size(party)));
        parties
    }

    /// Takes the pods out, and leaves their devices in use.
    pub fn make_way(&self, ledger: &mut Ledger) {
        for pod in &self.pods {
            ledger.forget_binding(pod);
            ledger.delete(&ObjectKey::Pod(pod.key.clone()));
        }
        self.claims.iter().for_each(|claim| ledger.apply(claim.clone()));
    }

    /// Places the successors. Nobody moves whose new place claimant could not check.
    pub fn place(&self, scenario: &Scenario, query: Query) -> Option<Vec<Assignment>> {
        let ledger = scenario.ledger();
        let needs = Needs::of_all(ledger, &self.successors);
        let is_checked = |needs: &Needs| {
            unseen_for_volumes(&needs.pod, ledger).is_none()
                && needs.entries.iter().all(|need| need.controller().is_none())
        };
        let query = Query { explanation: Explanation::None, ..query };
        needs.iter().all(is_checked).then(|| schedule(&needs, scenario, query).ok())?.map(|it| it.pods)
    }

    /// Has the successors take their places.
    pub fn assume(&self, places: &[Assignment], ledger: &mut Ledger) {
        self.claims.iter().for_each(|claim| ledger.apply(claim.clone()));
        assume_all(self.successors.iter(), places, ledger);
    }

    /// Has the pods that change nodes count as load on their old ones, under other names.
    fn linger(&self, places: &[Assignment], now: &Ledger, ledger: &mut Ledger) {
        for (pod, place) in self.pods.iter().zip(places) {
            let Some(node) = node_of(pod, now).filter(|node| **node != place.node) else { continue };
            let key = PodKey::new(pod.key.namespace.clone(), format!("predecessor of {}", pod.key.name));
            let scheduling = Some(Arc::new(Scheduling { membership: None, ..pod.scheduling().clone() }));
            let pod = Arc::new(Pod { key, node: None, scheduling, ..Pod::clone(pod) });
            ledger.assume_bound(AssumedPod { pod, node: node.clone() });
        }
    }

    /// Whether other pods' going can rule a node out.
    fn depends_on_others(&self) -> bool {
        self.pods
            .iter()
            .map(|pod| pod.scheduling())
            .any(|it| !(it.affinity.is_empty() && it.spread.is_empty()))
    }

    fn moves(&self, places: Vec<Assignment>, now: &Ledger, imagined: &Ledger) -> Vec<Move> {
        let pods = self.pods.iter().zip(Needs::of_all(imagined, &self.successors)).zip(places);
        let one = |((pod, successor), to): ((&Arc<Pod>, _), _)| Move {
            pod: pod.clone(),
            from: node_of(pod, now).cloned().unwrap_or_default(),
            successor,
            to,
        };
        pods.map(one).collect()
    }
}

fn assume_all<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>, places: &[Assignment], ledger: &mut Ledger) {
    for (pod, Assignment { node, grants, .. }) in pods.zip(places) {
        ledger.earmark(&pod.key, Grant::earmarks(grants));
        ledger.assume_bound(AssumedPod { pod: pod.clone(), node: node.clone() });
    }
}

/// Whether the successors of these pods, which are one party, would fit on these nodes now.
pub fn can_land(pods: &[(Arc<Pod>, NodeName)], scenario: &Scenario, rules: MoveRules) -> bool {
    let movers: Vec<_> = pods.iter().map(|(pod, _)| pod.clone()).collect();
    let planned: BTreeMap<_, _> = pods.iter().map(|(pod, node)| (&pod.key, node)).collect();
    Party::all(&movers, rules, scenario.ledger()).iter().all(|party| {
        let nodes: Vec<_> = party.pods.iter().map(|pod| planned[&pod.key].clone()).collect();
        let seen = scenario.seen_on(&party.pods, |node| nodes.contains(node));
        party
            .place(&seen.imagining(|ledger| party.make_way(ledger)), Query::on(&nodes, Checks::All))
            .is_some()
    })
}

impl LandingSearch<'_> {
    /// Places for all the movers, and for the waiting pods among the nodes of `query`.
    pub fn land(&self, movers: &[Arc<Pod>], query: Query) -> Result<Moves, Stuck> {
        let parties = Party::all(movers, self.move_rules, self.now.ledger());
        let start = Progress { before: self.now.seen_by(movers), after: self.situation.without(movers) };
        let deepest = RefCell::new(0);
        let placed = self.place_waiting(&start.after, query).filter(|_| movers.len() <= self.move_rules.most);
        let found = placed.and_then(|placed| {
            let (mut parties, other) = self.extend(&parties, &start, &placed, query, (0, &deepest))?;
            parties.reverse();
            Some(Moves { parties, placed: other.unwrap_or(placed) })
        });
        found.ok_or_else(|| match parties.into_iter().nth(deepest.into_inner()) {
            Some(party) => Stuck { fits_nowhere: !self.could_land(&party), party: party.pods },
            None => Stuck::default(),
        })
    }

    /// Whether the party has any place, if nobody else wants one.
    pub fn could_land(&self, party: &Party) -> bool {
        let scenario = self.now.imagining(|ledger| party.make_way(ledger));
        party.place(&scenario, self.anywhere()).is_some()
    }

    fn anywhere(&self) -> Query<'_> {
        self.steps.spend(100 + self.now.ledger().node_count() / 4);
        Query { quick: self.query.quick, stop: self.query.stop, ..Query::default() }
    }

    fn place_waiting(&self, after: &Situation, query: Query) -> Option<Placed> {
        self.steps.spend(100 * after.pods.len());
        schedule(&after.pods, &after.scenario, query).ok()
    }

    /// Lands the parties from `next` on, and gives their moves with the last first. If the waiting pods had to give way,
    /// also gives where they fit in place of `placed`.
    fn extend(
        &self,
        parties: &[Party],
        progress: &Progress,
        placed: &Placed,
        query: Query,
        (next, deepest): (usize, &RefCell<usize>),
    ) -> Option<(Vec<Vec<Move>>, Option<Placed>)> {
        let Some(party) = parties.get(next) else { return Some((Vec::new(), None)) };
        deepest.replace_with(|known| next.max(*known));
        let now = self.now.ledger();
        let alone = progress.before.imagining(|ledger| party.make_way(ledger));
        let waiting = self.situation.pods.iter().map(|needs| &needs.pod);
        let beside = alone.imagining(|ledger| assume_all(waiting, &placed.pods, ledger));
        let mut tried = Vec::new();
        for (scenario, has_priority) in [(&beside, false), (&alone, true)] {
            for node in self.destinations(party, scenario) {
                self.steps.check().ok()?;
                if node.is_some() && tried.contains(&node) {
                    continue;
                }
                let Some(places) = self.place_on(party, node.as_ref(), scenario, progress) else { continue };
                tried.push(node);
                let before = alone.imagining(|ledger| {
                    party.linger(&places, now, ledger);
                    party.assume(&places, ledger);
                });
                let after = progress.after.scenario.imagining(|ledger| party.assume(&places, ledger));
                let further = Progress { before, after: progress.after.moved_to(after) };
                let other = match has_priority.then(|| self.place_waiting(&further.after, query)) {
                    Some(None) => continue,
                    other => other.flatten(),
                };
                let kept = other.as_ref().unwrap_or(placed);
                if let Some((mut moves, later)) =
                    self.extend(parties, &further, kept, query, (next + 1, deepest))
                {
                    moves.push(party.moves(places, now, alone.ledger()));
                    return Some((moves, later.or(other)));
                }
            }
        }
        None
    }

    /// The nodes to try, the best first. None stands for wherever the party fits best.
    fn destinations(&self, party: &Party, scenario: &Scenario) -> Vec<Option<NodeName>> {
        match &party.successors[..] {
            [pod] if self.is_small && !party.is_group => {
                let ranking = scenario.rank(&Needs::of(scenario.ledger(), pod), self.anywhere());
                ranking.fits.into_iter().map(|fit| Some(fit.node)).collect()
            }
            _ => vec![None],
        }
    }

    fn place_on(
        &self,
        party: &Party,
        node: Option<&NodeName>,
        scenario: &Scenario,
        progress: &Progress,
    ) -> Option<Vec<Assignment>> {
        let query = self.anywhere();
        let places =
            party.place(scenario, node.map_or(query, |node| query.among(std::slice::from_ref(node))))?;
        let holds_in_the_end = || {
            let nodes: Vec<_> = places.iter().map(|place| place.node.clone()).collect();
            let end = progress.after.scenario.imagining(|ledger| party.make_way(ledger));
            party.place(&end, Query::on(&nodes, Checks::All)).is_some()
        };
        (!party.depends_on_others() || holds_in_the_end()).then_some(places)
    }
}
