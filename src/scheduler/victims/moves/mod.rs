//! Which pods to move so that others fit: the search for victims, with the further rule that each has a place to land.
//!
//! The cheapest victims are tried first. If one of them cannot land, it is spared and the search is repeated. On few nodes,
//! all sets are then tried in the order of their cost, since a larger set may leave room that a smaller one takes.

mod all_sets;
mod freeable;
mod landing;

use std::{collections::BTreeSet, sync::Arc};

use self::landing::{LandingSearch, Stuck};
use super::{
    Method, Rules, VictimSet,
    candidates::pods_of,
    choose,
    eligibility::Eligibility,
    movers::{devices_wanted, idle_devices, is_alike},
    one_pod::SearchTerms,
    situation::Situation,
    steps::StepBudget,
};
use crate::{
    claims::Needs,
    model::{NodeName, Pod, PodKey},
    scheduler::{
        Assignment, Explanation, GroupRules, NodeSet, Placed, Query, Scenario, first_needed, first_run,
        group_rules, schedule,
    },
};

pub use freeable::{FreeableNodes, freeable_nodes};
pub use landing::can_land;

/// Up to so many nodes, the search is exact.
const FEW_NODES: usize = 16;
/// How many sets of victims are tried, each without a pod of the last.
const MAX_PROPOSALS: usize = 64;

/// One pod that moves.
#[derive(Debug)]
pub struct Move {
    pub pod: Arc<Pod>,
    pub from: NodeName,
    /// It stands in for the pod that the controller will make.
    pub successor: Needs,
    pub to: Assignment,
}

/// Who moves where, and where the waiting pods then fit.
#[derive(Debug)]
pub struct Moves {
    /// Each party is a single pod, or the members of one group, which go together.
    pub parties: Vec<Vec<Move>>,
    pub placed: Placed,
}

impl Moves {
    /// The moves of all parties.
    pub fn all(&self) -> impl Iterator<Item = &Move> {
        self.parties.iter().flatten()
    }
}

/// Why there are no moves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoMoves {
    /// The pods fit as things are, or once the leaving pods have gone.
    NotNeeded,
    NoneHelp,
    /// The search ran out of budget.
    Undecided,
}

/// The fewest pods, and of those the ones that lose the least work, for as many of the first `pods` as make their group
/// whole. `rules.method` must be [`Method::Move`].
pub fn choose_moves(
    pods: &[Needs],
    scenario: &Scenario,
    query: Query,
    rules: &Rules,
) -> Result<Moves, NoMoves> {
    let Method::Move(move_rules) = rules.method else { return Err(NoMoves::NoneHelp) };
    let ledger = scenario.ledger();
    let pods = first_needed(first_run(pods, ledger), ledger);
    let query = Query { explanation: Explanation::None, ..query };
    let situation = Situation { scenario: scenario.clone(), pods: pods.to_vec() }
        .moved_to(rules.after_leaving(scenario, &[]));
    // A move frees no more devices than it takes.
    let own: BTreeSet<_> = pods.iter().flat_map(|needs| needs.keys().chain(&needs.earmarked)).collect();
    if devices_wanted(pods, ledger) > idle_devices(&situation.scenario, |used| own.contains(&used.holder)) {
        return Err(NoMoves::NoneHelp);
    }
    match schedule(&situation.pods, &situation.scenario, query) {
        Ok(_) => return Err(NoMoves::NotNeeded),
        Err(why) if !why.is_lack_of_room() => return Err(NoMoves::NoneHelp),
        Err(_) => {}
    }
    let group = match query.nodes {
        NodeSet::OnePerPod(_) => GroupRules::default(),
        _ => group_rules(pods, situation.ledger(), query.topology).map_err(|_| NoMoves::NoneHelp)?,
    };
    let steps = &StepBudget::new(query, pods.len());
    let is_small = ledger.node_count() <= FEW_NODES;
    let search = LandingSearch { now: scenario, situation: &situation, query, move_rules, steps, is_small };
    let mut spared = rules.spared.clone();
    let mut fewest = None;
    let mut best = None;
    for _ in 0..MAX_PROPOSALS {
        let eligibility = &Eligibility::new(pods, scenario, Rules { spared: &spared, ..*rules });
        let terms = SearchTerms { query, eligibility, steps, takes_any: false };
        let Some(VictimSet { victims, cost, nodes }) = choose(&situation, terms, &group) else { break };
        let is_cheapest = fewest.is_none();
        fewest.get_or_insert(cost.pods);
        match search.land(&pods_of(&victims), if is_small { query } else { query.among(&nodes) }) {
            Ok(moves) if is_cheapest || !is_small => return Ok(moves),
            Ok(moves) => {
                best = Some((cost, moves));
                break;
            }
            Err(stuck) => spared.extend(to_spare(&stuck, scenario)),
        }
    }
    if let Some(fewest) = fewest.filter(|_| is_small) {
        best = all_sets::cheapest(&search, &Eligibility::new(pods, scenario, *rules), fewest, best);
    }
    let why = if steps.is_inexact.get() { NoMoves::Undecided } else { NoMoves::NoneHelp };
    best.map(|(_, moves)| moves).ok_or(why)
}

/// If a pod fits no node at all, neither does any that asks for the same.
fn to_spare(stuck: &Stuck, scenario: &Scenario) -> Vec<PodKey> {
    let mut spared: Vec<_> = stuck.party.iter().map(|pod| pod.key.clone()).collect();
    if let [pod] = &stuck.party[..]
        && stuck.fits_nowhere
    {
        let alike = scenario.ledger().pods_in(&pod.key.namespace).filter(|other| is_alike(pod, other));
        spared.extend(alike.map(|other| other.key.clone()));
    }
    spared
}
