//! The controller's queue and commit without a cluster: each write counts as stored at once.

mod decide;

pub use decide::{decide, diagnosis, moves_that_help, own_node, preempt, victims_under};

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use self::decide::decide_with;
use super::{
    queue::{Queue, Rank, Work},
    quota::{self, WaitingClaims},
    serve::{set_share_ids, share_ids},
};
use crate::{
    claims::{Needs, QuotaDemand},
    fragmentation::Learner,
    ledger::{AssumedPod, Ledger},
    model::{
        Cause, Claim, ClaimKey, GroupKey, NodeName, Object, ObjectKey, Owner, Pod, PodKey, Purpose, Reason,
        Scheduling, Timestamp, Uid, Version,
    },
    scheduler::{
        Assignment, Explanation, Scenario, Snapshot, Unschedulable, counts_for, gang_of, group_rules,
        kind_of, run_of,
        victims::{KnownBounds, Move, MoveRules, Preemption, Rules},
        with_members_to_come,
    },
};

/// Where a pod stands in the queue, if it was the `position`th to be read. The least goes first.
pub fn serving_order(pod: &Pod, position: usize, ledger: &Ledger) -> impl Ord + use<> {
    Rank::of_pod(pod, Version(position as u64), ledger)
}

/// The same for the waiting members of a group together.
pub fn serving_order_of(pods: &[Arc<Pod>], position: usize, ledger: &Ledger) -> impl Ord + use<> {
    let ranks = pods.iter().map(|pod| Rank::of_pod(pod, Version(position as u64), ledger));
    ranks.reduce(Rank::joined).unwrap_or_default().in_group(pods, ledger)
}

/// Serves pods in the controller's order, by the controller's decisions.
pub struct DryRun {
    cluster: Scenario,
    /// Pods that have no node of their own are tried on this one.
    pub node: Option<NodeName>,
    /// A pod that does not fit evicts others, which are then gone for later pods.
    pub preempts: bool,
    /// With these, it first tries to move others, which are then on their new nodes for later pods.
    pub moves: Option<MoveRules>,
    /// The members that their group's turn has left over. Each gets a turn of its own, and those of other runs one together.
    left_over: VecDeque<Vec<Arc<Pod>>>,
    queue: Queue,
    /// The pods that had their devices from the start, and those that have had their turn.
    seen: Vec<Arc<Pod>>,
    learner: Learner,
    known_bounds: KnownBounds,
    /// By the member that stands for it in the queue, the waiting members of each group in the order of reading.
    groups: BTreeMap<PodKey, Vec<PodKey>>,
}

/// What became of one pod, or of members of one group.
pub struct DryTurn {
    pub pods: Vec<Needs>,
    /// The cluster as the pods saw it.
    pub seen: Scenario,
    /// One for each pod.
    pub result: Result<Vec<Assignment>, Unschedulable>,
    pub victims: Vec<Arc<Pod>>,
    pub moves: Vec<Move>,
    /// No node had to be chosen.
    pub had_node: bool,
}

impl DryRun {
    /// Queues those of the snapshot's pods that are to be decided on. `pods` gives the order of reading.
    pub fn new(snapshot: &Snapshot, pods: &[Arc<Pod>]) -> Self {
        let ledger = snapshot.ledger();
        let has_claims = |pod: &Pod| !pod.entries.is_empty() || pod.extended_claim.is_some();
        // A pod that is being deleted keeps the devices that it has, and gets no others.
        let is_live =
            |pod: &Arc<Pod>| !pod.is_done() && (!pod.deleting || Needs::of(ledger, pod).is_served());
        let mut queue = Queue::default();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (position, pod) in (0..).zip(pods) {
            if !is_live(pod) || (pod.node.is_some() && !has_claims(pod)) {
                continue;
            }
            let rank = Rank::of_pod(pod, Version(position), ledger);
            match gang_to_place(pod, ledger) {
                Some(group) => groups.entry(group).or_default().push((rank, pod.clone())),
                None => queue.push(Work::Pod(pod.key.clone()), rank),
            }
        }
        let mut by_lead = BTreeMap::new();
        for (ranks, members) in
            groups.into_values().map(|members| members.into_iter().unzip::<_, _, Vec<_>, Vec<_>>())
        {
            if let Some(rank) = ranks.into_iter().reduce(Rank::joined) {
                queue.push(Work::Pod(members[0].key.clone()), rank.in_group(&members, ledger));
                by_lead.insert(members[0].key.clone(), members.iter().map(|pod| pod.key.clone()).collect());
            }
        }
        let is_settled = |pod: &&Arc<Pod>| {
            pod.node.is_some() && pod.may_need_devices() && Needs::of(ledger, pod).is_served()
        };
        let seen = pods.iter().filter(is_settled).cloned().collect();
        Self {
            cluster: Scenario::new(snapshot, false),
            node: None,
            preempts: false,
            moves: None,
            left_over: VecDeque::new(),
            queue,
            seen,
            learner: Learner::default(),
            known_bounds: KnownBounds::default(),
            groups: by_lead,
        }
    }

    /// The cluster after the turns so far.
    pub fn snapshot(&self) -> &Snapshot {
        &self.cluster
    }

    /// The pods with devices that had them from the start, or have had their turn.
    pub fn seen(&self) -> &[Arc<Pod>] {
        &self.seen
    }

    /// Decides on the next pod or group, and stores the result. Share ids come from `entropy`.
    pub fn take_turn(&mut self, entropy: u128) -> Option<DryTurn> {
        let is_left_over = !self.left_over.is_empty();
        let pods = self.next_pods()?;
        self.learn_mix();
        let ledger = self.cluster.ledger();
        let node = own_node(pods.first()?, ledger).or(self.node.as_ref()).cloned();
        let pods = if gang_to_place(&pods[0], ledger).is_some() {
            with_members_to_come(&pods, ledger)
        } else {
            pods
        };
        let mut turn = self.make_room(&pods, node.as_ref(), !entropy);
        if is_left_over && turn.result.as_ref().is_err_and(Unschedulable::is_lack_of_room) {
            self.add_alike_left_over(&mut turn);
        }
        let decided: BTreeSet<_> = turn.pods.iter().map(|needs| &needs.pod.key).collect();
        let ledger = self.cluster.ledger();
        let run = turn.pods.iter().find_map(|needs| run_of(&needs.pod, ledger));
        let undecided = pods.iter().filter(|pod| !decided.contains(&pod.key)).cloned();
        let (singles, other_runs): (Vec<_>, Vec<_>) = undecided.partition(|pod| counts_for(run, pod, ledger));
        self.left_over.extend(singles.into_iter().map(|pod| vec![pod]));
        self.left_over.extend(Some(other_runs).filter(|pods| !pods.is_empty()));
        let is_new = |needs: &&Needs| needs.pod.may_need_devices() && !needs.is_served();
        self.seen.extend(turn.pods.iter().filter(is_new).map(|needs| needs.pod.clone()));
        turn.result = turn.result.and_then(|mut assignments| {
            let mut share_ids = share_ids(entropy);
            let mut placed = turn.pods.iter().zip(&mut assignments);
            self.cluster.store(|ledger| {
                charge_quotas(&turn.pods, waiting_claims(&pods), ledger);
                placed.try_for_each(|(needs, it)| commit(ledger, needs, it, &mut share_ids))
            })?;
            Ok(assignments)
        });
        // The members to come are last. What they take is kept for them, and they get no answer.
        turn.pods.retain(|needs| !needs.pod.is_to_come);
        turn.result.iter_mut().for_each(|assignments| assignments.truncate(turn.pods.len()));
        Some(turn)
    }

    /// Decides on the pods, after the moves or evictions that let them fit.
    fn make_room(&mut self, pods: &[Arc<Pod>], node: Option<&NodeName>, entropy: u128) -> DryTurn {
        let explains_later = self.preempts && matches!(pods, [pod] if pod.group_key().is_none());
        let turn =
            self.decide(pods, node, if explains_later { Explanation::None } else { Explanation::Full });
        if !turn.result.as_ref().is_err_and(Unschedulable::is_lack_of_room) {
            return turn;
        }
        let needs = Needs::of_all(self.cluster.ledger(), pods);
        if let Some(found) = self.moves.and_then(|rules| moves_that_help(&needs, &turn.seen, node, rules)) {
            let mut moves: Vec<_> = found.parties.into_iter().flatten().collect();
            self.cluster = after_moves(&self.cluster, &mut moves, entropy);
            return DryTurn { moves, ..self.decide(pods, node, Explanation::Full) };
        }
        if !self.preempts {
            return turn;
        }
        // Files do not say when they were written, so no pod in them counts as stuck.
        let now = Timestamp::MIN;
        let rules = Rules { known_bounds: Some(&self.known_bounds), ..Rules::what_if(now) };
        match victims_under(&rules, &needs, &turn.seen, node) {
            Ok(Preemption { victims, .. }) => {
                self.cluster = self.cluster.after_evicting(&victims).after_leaving(&[], now);
                DryTurn { victims, ..self.decide(pods, node, Explanation::Full) }
            }
            Err(cause) => {
                let mut turn = if explains_later { self.decide(pods, node, Explanation::Full) } else { turn };
                turn.result.as_mut().err().into_iter().for_each(|why| why.add_why_no_victims(&cause));
                turn
            }
        }
    }

    /// The next left-over members that ask for the same as one that lacks room are told what it was, as by the controller.
    fn add_alike_left_over(&mut self, turn: &mut DryTurn) {
        let ledger = turn.seen.ledger();
        let likeness = |needs: &Needs| {
            let pod = &needs.pod;
            let is_in_segment = pod.membership().is_some_and(|it| it.has_segments());
            Some((
                kind_of(needs, ledger).filter(|_| !is_in_segment)?,
                pod.group_key(),
                ledger.priority_of(pod),
            ))
        };
        let [refused] = &turn.pods[..] else { return };
        let Some(refused) = likeness(refused) else { return };
        while let Some([pod]) = self.left_over.front().map(Vec::as_slice)
            && let needs = Needs::of(ledger, pod)
            && likeness(&needs).as_ref() == Some(&refused)
        {
            turn.pods.push(needs);
            self.left_over.pop_front();
        }
    }

    fn decide(&self, pods: &[Arc<Pod>], node: Option<&NodeName>, explanation: Explanation) -> DryTurn {
        let seen = self.cluster.without_savings_of(pods).seen_by(pods);
        let needs = Needs::of_all(seen.ledger(), pods);
        // A group must be whole on a node that the user has chosen, too.
        let is_unplaced_member = |pod: &Arc<Pod>| gang_to_place(pod, seen.ledger()).is_some();
        let needs_check = node.is_some() && pods.iter().any(is_unplaced_member);
        let is_whole = if needs_check { group_rules(&needs, seen.ledger(), None).map(drop) } else { Ok(()) };
        let (decided, result) =
            match is_whole.and_then(|()| quota::admitted(&needs, seen.ledger(), waiting_claims(pods))) {
                Ok(admitted) => decide_with(explanation, admitted, &seen, node),
                Err(cause) => (Vec::from_iter(0..needs.len()), Err(cause.into())),
            };
        DryTurn {
            pods: decided.into_iter().map(|position| needs[position].clone()).collect(),
            seen,
            result,
            victims: Vec::new(),
            moves: Vec::new(),
            had_node: node.is_some(),
        }
    }

    /// From the pods so far, and from none that is still queued.
    fn learn_mix(&mut self) {
        let ledger = self.cluster.ledger();
        let changes = ledger.demand_changes() + self.seen.len() as u64;
        if self.cluster.scorer().config.uses_mix() && self.learner.is_due(changes) {
            self.learner.learn(self.seen.iter(), ledger, changes);
        }
        self.cluster.set_mix(self.learner.mix());
    }

    /// The next pod, or the waiting members of the next group. A pod that was evicted meanwhile is passed over.
    fn next_pods(&mut self) -> Option<Vec<Arc<Pod>>> {
        if let Some(pods) = self.left_over.pop_front() {
            return Some(pods);
        }
        let mut turns = std::iter::from_fn(|| {
            let Work::Pod(key) = self.queue.pop()? else { return None };
            let members = self.groups.remove(&key).unwrap_or_else(|| vec![key]);
            Some(Vec::from_iter(members.iter().filter_map(|key| self.cluster.ledger().any_pod(key)).cloned()))
        });
        turns.find(|pods| !pods.is_empty())
    }
}

/// The pod's group, unless the pod has been placed already.
fn gang_to_place(pod: &Pod, ledger: &Ledger) -> Option<GroupKey> {
    gang_of(pod, ledger).filter(|_| own_node(pod, ledger).is_none())
}

/// The cluster once the movers' successors run. Those do not move again.
fn after_moves(cluster: &Scenario, moves: &mut [Move], entropy: u128) -> Scenario {
    let movers: Vec<_> = moves.iter().map(|one| one.pod.clone()).collect();
    let mut share_ids = share_ids(entropy);
    cluster.after_removing(&movers).after_leaving(&[], Timestamp::MIN).imagining(|ledger| {
        for Move { pod, successor, to, .. } in moves {
            ledger.forget_binding(pod);
            // The search has made sure of the room.
            _ = commit(ledger, successor, to, &mut share_ids);
            let scheduling =
                Some(Arc::new(Scheduling { is_movable: false, ..successor.pod.scheduling().clone() }));
            ledger.apply(Object::Pod(Pod {
                node: Some(to.node.clone()),
                scheduling,
                ..Pod::clone(&successor.pod)
            }));
        }
    })
}

/// Only a pod that claimant places has other pods' claims deleted for it.
fn waiting_claims(pods: &[Arc<Pod>]) -> WaitingClaims {
    if pods.iter().all(|pod| pod.node.is_none()) { WaitingClaims::Deletable } else { WaitingClaims::Kept }
}

/// Deletes the claims that are in the pods' way, and counts what is created for them.
fn charge_quotas(pods: &[Needs], waiting: WaitingClaims, ledger: &mut Ledger) {
    let Some(namespace) = pods.first().map(|first| &first.pod.key.namespace) else { return };
    if ledger.quotas_in(namespace).next().is_none() {
        return;
    }
    let mut change = QuotaDemand::of_missing(pods);
    for claim in quota::make_room(pods, ledger, waiting).into_iter().flatten().flat_map(|it| it.claims) {
        claim.spec.iter().for_each(|spec| change.add(&QuotaDemand::of_claim(spec).negated()));
        ledger.delete(&ObjectKey::Claim(claim.key.clone()));
    }
    change.charge(namespace, ledger);
}

/// Stores what the controller would write, after the check that it makes of its own writes.
fn commit(
    ledger: &mut Ledger,
    needs: &Needs,
    assignment: &mut Assignment,
    share_ids: &mut impl Iterator<Item = Uid>,
) -> Result<(), Unschedulable> {
    if let Some(nomination) = ledger.nomination_for(&needs.pod).map(|(claim, _)| claim.clone()) {
        ledger.drop_nomination(&nomination);
    }
    if ledger.reservation_open_to(&needs.pod).is_some() {
        needs.pod.group_key().iter().for_each(|group| ledger.drop_reservation(group));
    }
    for grant in &mut assignment.grants {
        let stored = ledger.claim(&grant.claim).map(|claim| Claim::clone(claim));
        let mut claim = stored.unwrap_or_else(|| created(needs, &grant.claim));
        if grant.fresh {
            claim.allocation = None;
            claim.reserved_for.clear();
            ledger.apply(Object::Claim(claim.clone()));
            set_share_ids(Arc::make_mut(&mut grant.allocation), share_ids);
            ledger.has_room(&[(&claim, &grant.allocation)]).map_err(|refusal| {
                let message = format!("The devices that were chosen cannot be held: {refusal}.");
                Unschedulable::on_node(&assignment.node, Cause::new(Reason::InternalError, message).into())
            })?;
            claim.allocation = Some(grant.allocation.clone());
        }
        if !needs.has_reservation(&claim) {
            claim.reserved_for.push(needs.consumer(&claim.key));
        }
        ledger.apply(Object::Claim(claim));
    }
    ledger.assume_bound(AssumedPod { pod: needs.pod.clone(), node: assignment.node.clone() });
    Ok(())
}

/// A claim as the controller would create it for the pod or its PodGroup.
fn created(needs: &Needs, key: &ClaimKey) -> Claim {
    let entry = needs.entries.iter().find(|need| need.key == *key).and_then(|need| need.entry.clone());
    let group = needs.group_for(key);
    Claim {
        owner: group
            .is_none()
            .then(|| Owner { name: needs.pod.key.name.clone(), uid: needs.pod.uid.clone() }),
        owning_group: group.map(|group| Owner { name: group.key.name.clone(), uid: group.uid.clone() }),
        purpose: entry.map_or(Purpose::ExtendedResources, Purpose::Entry),
        ..Claim::new(key.clone(), Ok(Arc::default()))
    }
}
