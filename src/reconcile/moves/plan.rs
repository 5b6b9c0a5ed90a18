//! Makes the plan that moves pods for one that waits, where that is better than to wait or to preempt.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use crate::{
    model::{
        GroupName, Landing, Means, Nomination, Place, Pod, PodKey, Reservation, Timestamp, Uid, Victim,
        after, whole_seconds,
    },
    reconcile::{
        group::places::place_of,
        nomination::choose::{ChosenPlan, PlanRequest, PlanSearch, choose, granted},
        serve::{set_share_ids, share_ids},
    },
    scheduler::{
        NodeSet, Scenario,
        victims::{Method, Move, MoveRules, Moves, Rules, choose_moves},
    },
};

/// Nobody moves for a pod that would have room within this time anyway.
const SOON_ENOUGH: Duration = Duration::from_secs(600);

/// On what terms pods may be moved.
#[derive(Clone, Debug)]
pub struct MoveRequest {
    pub rules: MoveRules,
    /// False if pods move only where others would be preempted.
    pub is_due: bool,
    /// The pods of the workloads that have lately been moved, and those whose eviction was refused.
    pub spared: Arc<BTreeSet<PodKey>>,
}

/// [`choose`], which tries moves before it evicts or saves up.
pub fn choose_or_move(request: &PlanRequest, moving: Option<&MoveRequest>, cluster: &Scenario) -> ChosenPlan {
    let has_other_means = request.call.is_some() || request.method.is_some() || request.saving.is_some();
    let other = has_other_means.then(|| choose(request, cluster));
    let preempts =
        matches!(&other, Some(Ok(Some(plan))) if plan.means == Means::Evict && !plan.victims.is_empty());
    let is_slow = other.as_ref().is_none_or(|other| match other {
        Ok(plan) => plan.as_ref().is_some_and(Nomination::saves_up),
        Err(_) => true,
    });
    let moving = moving.filter(|moving| preempts || (moving.is_due && is_slow));
    match moving.and_then(|moving| plan_moves(request, moving, preempts, cluster)) {
        Some(nomination) => Ok(Some(nomination)),
        None => other.unwrap_or(Ok(None)),
    }
}

/// None if no moves help, or if the pods start soon without them and are not `urgent`.
pub fn plan_moves(
    request: &PlanRequest,
    moving: &MoveRequest,
    is_urgent: bool,
    cluster: &Scenario,
) -> Option<Nomination> {
    let cluster = &cluster.without_savings_of(&request.pods);
    let request = &request.with_members_to_come(cluster.ledger());
    let search = PlanSearch::new(request, cluster);
    let pods = &request.pods;
    let mut displaced = search.behind(Method::WaitForExit);
    displaced.retain(|(_, other)| other.saves_up() && other.reservation.is_none());
    let scenario = search.without(&displaced);
    let needs = search.needs(pods, scenario.ledger()).ok()?;
    let rules = Rules { spared: &moving.spared, ..search.rules(Method::Move(moving.rules)) };
    let moves = choose_moves(&needs, &scenario, search.query(None), &rules).ok()?;
    let pods = &pods[..moves.placed.pods.len()];
    let starts_soon = || {
        let by = after(request.now, SOON_ENOUGH);
        matches!(search.soonest(pods, NodeSet::All, by, &BTreeSet::new()), Ok(Some(_)))
    };
    if !is_urgent && cluster.ledger().has_time_limits() && starts_soon() {
        return None;
    }
    let places = || moves.placed.pods.iter().chain(moves.all().map(|one| &one.to));
    displaced.retain(|(claim, other)| {
        cluster.ledger().nodes_kept_by(&claim.key).any(|node| places().any(|place| place.node == *node))
            || search.has_devices_that_span_nodes(other)
    });
    let nomination = Nomination {
        victims: victims_of(&moves),
        ..search.nomination(pods, &moves.placed, Means::Move, granted(&moves.placed), &displaced)
    };
    let mut share_ids = share_ids(!request.entropy);
    let landing = |party: &Vec<Move>| reservation_of(party, &nomination, request.now, &mut share_ids);
    let landings = moves.parties.iter().map(landing).collect::<Option<_>>()?;
    Some(Nomination { landings, ..nomination }).filter(|plan| !plan.is_too_large())
}

fn victims_of(moves: &Moves) -> Vec<Victim> {
    let of_party = |(number, party): (usize, &Vec<Move>)| {
        let group = (party.len() > 1).then_some(number);
        Vec::from_iter(party.iter().map(|one| Victim { group, ..Victim::of(&one.pod) }))
    };
    moves.parties.iter().enumerate().flat_map(of_party).collect()
}

/// It has the priority of the pods that the party moves for, so that only a more urgent pod can take it over.
fn reservation_of(
    party: &[Move],
    nomination: &Nomination,
    now: Timestamp,
    share_ids: &mut impl Iterator<Item = Uid>,
) -> Option<Reservation> {
    let first: &Pod = &party.first()?.pod;
    let mut place = |Move { pod, successor, to, .. }: &Move| {
        let mut allocations: Vec<_> = to.grants.iter().map(|grant| (*grant.allocation).clone()).collect();
        allocations.iter_mut().for_each(|allocation| set_share_ids(allocation, share_ids));
        let place = place_of(successor, pod.maker()?, &to.node, allocations.iter());
        Some(Place { uid: pod.uid.clone(), ..place })
    };
    Some(Reservation {
        namespace: first.key.namespace.clone(),
        group: GroupName::Move(first.uid.0.clone()),
        size: party.len(),
        priority: nomination.priority,
        places: party.iter().map(&mut place).collect::<Option<_>>()?,
        landing: Some(Landing { group: first.group_key().map(|key| key.name), since: whole_seconds(now) }),
        ..Reservation::default()
    })
}
