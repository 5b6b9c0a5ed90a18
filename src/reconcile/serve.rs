//! The steps that get a pod its devices on a node, be it pinned there or about to be bound.
//!
//! Each turn searches afresh, and takes the first step that is still to do: move claims that are allocated for another node,
//! create missing claims, ask classic drivers, add finalizers, and last allocate and reserve.

use std::sync::Arc;

use super::{
    Action, Premise,
    sharers::Sharers,
    step::{Creator, PodInput, Progress, Step},
};
use crate::{
    allocator::Options,
    claims::{Grant, Misfit, Need, Needs, Status, Supply, Target, fit, status},
    ledger::NodeView,
    model::{
        Allocation, Cause, Claim, ClaimOwner, ClaimSource, Consumer, Name, NodeName, ObjectKey, Pod, Reason,
        SchedulingContext, Uid, Write, named, whole_seconds,
    },
    selector::Selectors,
};

/// The node that a pod is to get its devices on, and all else that only serving reads.
#[derive(Clone, Debug)]
pub(super) struct ServeInput {
    pub node: NodeName,
    /// None if there is no such node.
    pub target: Option<Target>,
    pub sharers: Option<Box<Sharers>>,
    pub context: Option<Arc<SchedulingContext>>,
    /// Why no device can be allocated for the time being, if pods should be told.
    pub suspension: Option<Cause>,
    /// Several other pods wait on the same node.
    pub crowded: bool,
    /// The source of share ids.
    pub entropy: u128,
}

impl ServeInput {
    /// The node's devices, if the node exists.
    pub fn view(&self) -> Option<&NodeView> {
        self.target.as_ref().map(|target| &target.view)
    }
}

/// The next writes to the pod's claims and context. The caller decides what the pod itself is told.
pub(super) fn serve(input: &PodInput, on_node: &ServeInput, selectors: &Selectors) -> Step {
    let Some(target @ Target { view, .. }) = &on_node.target else {
        return Step::waiting(Cause::node_not_found(&on_node.node));
    };
    let extended = input.needs.missing_extended(view).filter(|_| !input.needs.leaves_extended_claim);
    let needs = input.needs.distinct().chain(&extended).collect();
    let step = Serving { input, on_node, view, pod: &input.needs.pod, needs, selectors }.next(target);
    match &input.claim_write_failure {
        Some(cause) if !step.actions.is_empty() => Step::waiting(cause.clone()),
        _ => step,
    }
}

struct Serving<'a> {
    input: &'a PodInput,
    on_node: &'a ServeInput,
    view: &'a NodeView,
    pod: &'a Arc<Pod>,
    needs: Vec<&'a Need>,
    selectors: &'a Selectors,
}

impl Serving<'_> {
    fn next(&self, target: &Target) -> Step {
        let Self { input, selectors, .. } = *self;
        let options = Options { mix: input.mix.as_deref(), zone: target.zone, ..input.options };
        let fitted =
            fit(&input.needs, &target.view, options, selectors).map_err(|misfit| self.message_for(misfit));
        let fitted = fitted.and_then(|grants| match &self.on_node.suspension {
            Some(cause) if grants.iter().any(|grant| grant.fresh) => Err(cause.clone()),
            _ => Ok(grants),
        });
        let earmarks = Grant::earmarks(fitted.as_deref().unwrap_or_default());
        let pinned = self.pod.node.is_some();

        if let Some(step) = self.move_misplaced().filter(|_| pinned || fitted.is_ok()) {
            return Step { earmarks, ..step };
        }
        if let Some(cause) = self.awaited_claim().filter(|_| pinned || fitted.is_ok()) {
            let may_be_long = pinned && input.creator == Creator::Stock;
            return Step {
                earmarks: if may_be_long { Vec::new() } else { earmarks },
                ..Step::waiting(cause)
            };
        }
        match fitted {
            Err(cause) if pinned => self.create_claims(false).unwrap_or_else(|| self.wait(cause)),
            Err(cause) => Step::waiting(cause),
            Ok(_) if self.unallocated_classic().next().is_some() => {
                self.create_claims(false).unwrap_or_else(|| self.ask_driver())
            }
            Ok(grants) => match self.prepare(&grants) {
                Some(step) => Step { earmarks, ..step },
                None => Step { earmarks, ..self.allocate(&grants) },
            },
        }
    }

    /// The message for a pod that does not fit. Naming the holders costs a write whenever a device
    /// changes hands, so where many pods wait they are only counted. A message that is still true is kept.
    fn message_for(&self, misfit: Misfit) -> Cause {
        let Some(diagnosis) = misfit.diagnosis.filter(|_| self.pod.node.is_some()) else {
            return misfit.cause;
        };
        let is_said =
            |cause: &Cause| self.pod.condition.as_ref().is_some_and(|said| said.message == cause.message);
        if is_said(&misfit.cause) {
            return misfit.cause;
        }
        Some(diagnosis.steady_cause())
            .filter(|steady| self.on_node.crowded || is_said(steady))
            .unwrap_or(misfit.cause)
    }

    /// Releases claims that are allocated for another node, so that they can be allocated for this one.
    fn move_misplaced(&self) -> Option<Step> {
        let statuses = self.needs.iter().map(|need| {
            (need, status(&self.input.needs, need, self.view, self.input.options.binding, self.selectors))
        });
        let mut movable = Vec::new();
        for (need, status) in statuses {
            match status {
                Status::Stuck(_) => return None,
                Status::Movable => movable.extend(need.claim()),
                Status::Usable | Status::Unallocated => {}
            }
        }
        (!movable.is_empty())
            .then(|| Step::working(movable.into_iter().filter_map(|claim| self.release(claim)).collect()))
    }

    /// A claim that shows that the kubelet cannot have prepared any: it is unallocated, or others
    /// keep the pod from reserving it.
    fn unprepared_claim(&self) -> Option<&Need> {
        let is_taken = |claim: &Arc<Claim>| {
            let elsewhere =
                claim.allocation.as_ref().is_some_and(|allocation| !allocation.admits(&self.view.node));
            let room = if elsewhere { 1 } else { self.input.needs.features.max_consumers };
            !claim.is_reserved_for(self.pod) && claim.reserved_for.len() >= room
        };
        let needs = || self.needs.iter().copied().filter(|_| !self.pod.started);
        needs()
            .find(|need| need.allocation().is_none())
            .or_else(|| needs().find(|need| need.claim().is_some_and(is_taken)))
    }

    fn release(&self, claim: &Arc<Claim>) -> Option<Action> {
        let write = Write::Release { claim: claim.clone(), leaving: claim.reserved_for.clone() };
        if claim.reserved_for.is_empty() {
            // A placed pod may have been bound just before it lost its reservation.
            let premise = self.pod.unbound().placed.as_ref().map(|_| Premise::pod_unchanged(self.pod));
            return Some(Action { write, premise });
        }
        let action =
            match self.input.members.as_ref().filter(|members| members.reservation_in(claim).is_some()) {
                Some(members) if !claim.lists(self.pod) => members.unless_advanced(write, None),
                Some(members) => members.unless_advanced(write, Some(self.nothing_prepared()?)),
                None => Action { write, premise: Some(self.nothing_prepared()?) },
            };
        self.input.fenced.then_some(action)
    }

    /// A pinned pod's reservation may go only while it has an [unprepared claim](Self::unprepared_claim).
    fn nothing_prepared(&self) -> Option<Premise> {
        match self.pod.node {
            Some(_) => self.unprepared_claim().map(|need| self.unchanged(need)),
            None => Some(Premise::pod_unchanged(self.pod)),
        }
    }

    fn unchanged(&self, need: &Need) -> Premise {
        match (need.claim(), &need.unseen) {
            (Some(claim), _) => Premise::Unchanged(ObjectKey::Claim(claim.key.clone()), Some(claim.version)),
            (None, Some(unseen)) => Premise::Unchanged(ObjectKey::Claim(unseen.clone()), None),
            (None, None) => Premise::pod_unchanged(self.pod),
        }
    }

    /// A pod that has only some of its claims gives them back before it waits, or two such pods
    /// could wait for each other. A node's taint takes nothing from a pod, and neither does the loss of
    /// its PodGroup, since the kubelet may have prepared all its claims before that.
    fn wait(&self, cause: Cause) -> Step {
        if matches!(cause.reason, Reason::NodeTainted | Reason::NodeUnschedulable | Reason::PodGroupNotFound)
        {
            return Step::waiting(cause);
        }
        let for_it_alone = |claim: &&Arc<Claim>| {
            claim.has_finalizer() && matches!(&claim.reserved_for[..], [only] if only.uid == self.pod.uid)
        };
        let claims = || self.input.needs.claims();
        let own = claims().filter(for_it_alone).filter_map(|claim| self.release(claim));
        let unreserved = claims().filter_map(|claim| self.give_back_unreserved(claim));
        let releases: Vec<_> = own
            .chain(unreserved)
            .chain(claims().filter_map(|claim| self.give_back_for_group(claim)))
            .collect();
        if releases.is_empty() { Step::waiting(cause) } else { Step::working(releases) }
    }

    /// Likewise a placed pod that was bound when only some of its claims had been deallocated.
    fn give_back_unreserved(&self, claim: &Arc<Claim>) -> Option<Action> {
        let is_left_over = claim.is_owned_by(self.pod)
            && claim.has_finalizer()
            && claim.allocation.is_some()
            && claim.reserved_for.is_empty();
        let premise = self.nothing_prepared().filter(|_| is_left_over && self.input.fenced)?;
        Some(Action {
            write: Write::Release { claim: claim.clone(), leaving: Vec::new() },
            premise: Some(premise),
        })
    }

    /// Likewise a PodGroup that has only some of its claims, if no member can start on those alone.
    fn give_back_for_group(&self, claim: &Arc<Claim>) -> Option<Action> {
        let members = self.input.members.as_ref().filter(|_| self.input.fenced && self.pod.node.is_some())?;
        let leaving = vec![members.reservation_in(claim)?.clone()];
        let holds_all_up = |need: &&&Need| {
            need.for_group
                && need.allocation().is_none()
                && need.entry.as_ref().is_some_and(|entry| members.all_wait_for(entry))
        };
        let lacking = self.needs.iter().find(holds_all_up)?;
        (claim.has_finalizer() && claim.reserved_for == leaving).then(|| {
            members.unless_advanced(
                Write::Release { claim: claim.clone(), leaving },
                Some(self.unchanged(lacking)),
            )
        })
    }

    fn is_blocked(&self) -> bool {
        self.needs.iter().any(|need| matches!(need.supply, Supply::Blocked(_)))
    }

    fn awaited_claim(&self) -> Option<Cause> {
        let missing = self.needs.iter().find(|need| matches!(need.supply, Supply::Template(_)))?;
        let entry =
            missing.entry.as_ref().filter(|_| self.input.creator != Creator::Us && !self.is_blocked())?;
        Some(not_created(entry))
    }

    fn create_claims(&self, finalizer: bool) -> Option<Step> {
        let actions: Vec<_> =
            self.needs.iter().filter_map(|need| creation(&self.input.needs, need, finalizer)).collect();
        (self.input.creator == Creator::Us && !actions.is_empty()).then(|| Step::working(actions))
    }

    fn unallocated_classic(&self) -> impl Iterator<Item = &Need> {
        self.needs.iter().copied().filter(|need| need.controller().is_some() && need.allocation().is_none())
    }

    /// Structured claims are allocated only after the classic ones, so a driver that refuses keeps
    /// no device from other pods.
    fn ask_driver(&self) -> Step {
        let node = &self.view.node.name;
        let context = match self.on_node.context.clone() {
            Some(stale) if stale.owner.as_ref().is_some_and(|owner| *owner != self.pod.uid) => {
                return Step::writing(Write::DeleteContext(stale));
            }
            Some(context) if context.selected_node.as_ref() == Some(node) => context,
            context => {
                return Step::writing(Write::SelectNode {
                    pod: self.pod.clone(),
                    node: node.clone(),
                    context,
                });
            }
        };
        let refuses = |need: &&Need| {
            let unsuitable = need.entry.as_ref().and_then(|entry| named(&context.unsuitable_nodes, entry));
            unsuitable.is_some_and(|nodes| nodes.contains(node))
        };
        let refused = self.unallocated_classic().find(refuses);
        let Some(need) = refused.or_else(|| self.unallocated_classic().next()) else {
            return Step::default();
        };
        let driver = need.controller().cloned().unwrap_or_default();
        let claim = &need.key.name;
        self.wait(match refused {
            Some(_) => Cause::new(
                Reason::UnsuitableNode,
                format!("Driver {driver} lists node {node} as unsuitable for ResourceClaim {claim}."),
            ),
            None => Cause::new(
                Reason::WaitingForDriver,
                format!("Driver {driver} has yet to allocate ResourceClaim {claim} on node {node}."),
            ),
        })
    }

    /// A claim has its finalizer before it is allocated, so that a successor knows which to fence.
    fn prepare(&self, grants: &[Grant]) -> Option<Step> {
        let is_fresh = |need: &&&Need| grants.iter().any(|grant| grant.fresh && grant.claim == need.key);
        let ready = |need: &&Need| match need.claim() {
            Some(claim) => (!claim.has_finalizer()).then(|| Write::AddFinalizer(claim.clone()).into()),
            None => creation(&self.input.needs, need, true),
        };
        let actions: Vec<_> = self.needs.iter().filter(is_fresh).filter_map(ready).collect();
        (!actions.is_empty()).then(|| Step::working(actions))
    }

    fn allocate(&self, grants: &[Grant]) -> Step {
        let mut share_ids = share_ids(self.on_node.entropy);
        let mut stamp = |allocation: &Allocation| {
            let mut allocation = allocation.clone();
            set_share_ids(&mut allocation, &mut share_ids);
            // Without one, kube-scheduler would add it with its next consumer, and be refused.
            allocation.allocation_timestamp = Some(whole_seconds(self.input.now));
            Arc::new(allocation)
        };
        let needs = &self.input.needs;
        let mut unreserved: Vec<_> = needs.claims().filter(|claim| !needs.has_reservation(claim)).collect();
        // Should a write fail, the pod's own claims are the easier to give back.
        unreserved.sort_by_key(|claim| needs.group_for(&claim.key).is_some());
        let writes: Vec<_> = unreserved
            .into_iter()
            .map(|claim| {
                let claim = claim.clone();
                let consumer = needs.consumer(&claim.key);
                match grants.iter().find(|grant| grant.fresh && grant.claim == claim.key) {
                    Some(grant) => Write::Allocate { claim, allocation: stamp(&grant.allocation), consumer },
                    None => Write::Reserve {
                        consumers: [consumer].into_iter().chain(self.sharers(&claim)).collect(),
                        claim,
                    },
                }
            })
            .collect();
        Step::new(if writes.is_empty() { Progress::Served } else { Progress::Working }, writes)
    }

    fn sharers(&self, claim: &Claim) -> impl Iterator<Item = Consumer> {
        self.on_node.sharers.iter().flat_map(|sharers| sharers.consumers(claim, self.pod, self.selectors))
    }
}

/// What a pod is told while a claim is left to the stock controller.
pub(super) fn not_created(entry: &Name) -> Cause {
    let message = format!(
        "kube-controller-manager has not yet created the claim for entry {entry}. See --create-claims."
    );
    Cause::new(Reason::ClaimNotCreated, message)
}

/// The write that creates one of the pod's claims, if that is missing.
pub(super) fn creation(needs: &Needs, need: &Need, finalizer: bool) -> Option<Action> {
    let source = match (&need.supply, &need.entry) {
        (Supply::Template(template), Some(entry)) => {
            ClaimSource::Template { entry: entry.clone(), template: template.clone() }
        }
        (Supply::Extended(spec), _) => ClaimSource::Extended(spec.clone()),
        _ => return None,
    };
    // Under the fixed name, a second creation fails by itself.
    let unseen = need.unseen.clone().filter(|unseen| *unseen != need.key);
    let group = needs.group_for(&need.key).cloned();
    let owner = group.map_or_else(|| ClaimOwner::Pod(needs.pod.clone()), ClaimOwner::Group);
    Some(Action {
        write: Write::CreateClaim { key: need.key.clone(), owner, source, finalizer, dry_run: false },
        premise: unseen.map(|key| Premise::Unchanged(ObjectKey::Claim(key), None)),
    })
}

/// An endless series of UUIDs that depends only on `entropy`.
pub(super) fn share_ids(entropy: u128) -> impl Iterator<Item = Uid> {
    let id = move |i| uuid::Builder::from_random_bytes(entropy.wrapping_add(i).to_be_bytes()).into_uuid();
    (0..).map(move |i| Uid(id(i).to_string().into()))
}

/// Gives each share in the allocation the next id.
pub(super) fn set_share_ids(allocation: &mut Allocation, ids: &mut impl Iterator<Item = Uid>) {
    let shares = allocation.devices.results.iter_mut().filter_map(|result| result.share_id.as_mut());
    shares.zip(ids).for_each(|(share, id)| *share = id);
}
