//! Makes the nomination for a pod or group that waits for room.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use super::{
    SavingSettings, may_save,
    saving::alternatives,
    victims::{being_evicted, listed},
};
use crate::{
    claims::Needs,
    ledger::{AssumedPod, Ledger},
    model::{
        Allocation, Cause, Claim, ClaimKey, Consumer, DeviceResult, Means, NodeName, Nomination, Nominee,
        Pod, PodKey, Reason, Timestamp, whole_seconds,
    },
    reconcile::{
        node_choice::unchecked,
        serve::{set_share_ids, share_ids},
    },
    scheduler::{
        Checks, NodeSet, Placed, Query, Scenario, Snapshot, group_age, group_priority, members_to_come,
        nominees, schedule,
        victims::{Method, Preemption, Rules, check_victims, choose_victims_for_enough},
    },
};

/// What a bind call says of its pods' victims.
#[derive(Clone, Debug)]
pub struct VictimCall {
    pub pods: Vec<AssumedPod>,
    pub victims: Vec<Arc<Pod>>,
    pub evict: bool,
}

#[derive(Clone, Debug)]
pub struct PlanRequest {
    /// A pinned or deferred pod, or the gated members of a group. Not empty.
    pub pods: Vec<Arc<Pod>>,
    pub call: Option<VictimCall>,
    /// Another scheduler places the pod, so it only takes over what is saved for a lower priority.
    pub is_foreign: bool,
    /// None if neither evicting nor taking over a nomination can help.
    pub method: Option<Method>,
    /// None unless the pods have waited long enough.
    pub saving: Option<SavingSettings>,
    pub spared: BTreeSet<PodKey>,
    pub now: Timestamp,
    pub entropy: u128,
}

/// None if the pods fit as things are.
pub type ChosenPlan = Result<Option<Nomination>, Cause>;

pub fn place_in_line(pods: &[Arc<Pod>], ledger: &Ledger) -> (Reverse<i32>, Timestamp) {
    let priority = group_priority(pods.iter().map(Arc::as_ref), ledger);
    (Reverse(priority), group_age(pods, ledger).unwrap_or_default())
}

/// Whether each pod would get its devices on its node, and be taken there if it is not on it yet.
pub(in crate::reconcile) fn fit_on_their_nodes(
    pods: &[AssumedPod],
    snapshot: &Snapshot,
    quick: bool,
) -> Result<Placed, Cause> {
    let needs = Needs::of_all(snapshot.ledger(), pods.iter().map(|binding| &binding.pod));
    let nodes: Vec<_> = pods.iter().map(|binding| binding.node.clone()).collect();
    let checks = pods.first().map_or(Checks::Room, |first| Checks::for_pod(&first.pod));
    schedule(&needs, snapshot, Query { quick, ..Query::on(&nodes, checks) }).map_err(|why| why.cause())
}

/// Whether the pods' plan is done but for a few writes: the release of its victims' claims, or the deletion of its
/// placeholders. A search before those would miss the very devices that were freed, and settle for worse nodes.
pub fn is_handing_over(pods: &[Arc<Pod>], cluster: &Scenario, quick: bool) -> bool {
    let ledger = cluster.ledger();
    let Some((claim, nomination)) = pods.iter().find_map(|pod| ledger.nomination_for(pod)) else {
        return false;
    };
    let is_victim = |consumer: &Consumer| nomination.victims.iter().any(|victim| victim.uid == consumer.uid);
    let is_unreleased =
        |claim: &Arc<Claim>| claim.has_finalizer() && claim.reserved_for.iter().any(is_victim);
    let fits = || {
        fit_on_their_nodes(
            &nominees(nomination, ledger),
            &cluster.without_savings_of(pods).seen_by(pods),
            quick,
        )
        .is_ok()
    };
    ledger.abandoned_claims().any(is_unreleased)
        || (ledger.savings(claim).any(|it| it.allocation.is_some()) && fits())
}

/// Evicts if that helps, and otherwise saves up if the request allows it.
pub fn choose(request: &PlanRequest, cluster: &Scenario) -> ChosenPlan {
    // A nomination that the pods have already is slow, and a quick one would replace it.
    let cluster = &cluster.without_savings_of(&request.pods);
    let ledger = cluster.ledger();
    let is_gated = request.call.is_none() && request.pods[0].unbound().has_our_gate;
    let to_come = if is_gated { members_to_come(&request.pods, ledger, request.now) } else { Vec::new() };
    let request = &PlanRequest { pods: [&request.pods[..], &to_come].concat(), ..request.clone() };
    let key = ledger.placeholder_key(&request.pods[0].uid, None);
    let search = PlanSearch { request, cluster, ledger, leaving: being_evicted(ledger, request.now), key };
    let chosen = match (&request.call, request.method, request.saving) {
        (Some(call), ..) => search.for_call(call),
        _ if request.is_foreign => search.for_another_scheduler(),
        (None, Some(method), None) => search.by(method),
        (None, Some(method), Some(_)) => {
            search.by(method).or_else(|cause| search.by(Method::WaitForExit).map_err(|_| cause))
        }
        (None, None, _) => search.by(Method::WaitForExit),
    };
    match chosen? {
        Some(nomination) if serde_json::json!(nomination).to_string().len() > Nomination::MAX_BYTES => {
            let message = format!(
                "A plan for {} devices and {} victims is too large to store.",
                nomination.devices.results().len(),
                nomination.victims.len()
            );
            Err(Cause::new(Reason::DevicesInUse, message))
        }
        chosen => Ok(chosen),
    }
}

struct PlanSearch<'a> {
    request: &'a PlanRequest,
    cluster: &'a Scenario,
    ledger: &'a Ledger,
    leaving: BTreeSet<PodKey>,
    /// Of the nomination that is being made.
    key: ClaimKey,
}

impl PlanSearch<'_> {
    fn rules(&self, method: Method) -> Rules<'_> {
        let PlanRequest { now, spared, .. } = self.request;
        Rules { now: *now, leaving: &self.leaving, spared, method }
    }

    /// The nominations whose devices the pods may take over, the first in line first.
    fn behind(&self, method: Method) -> Vec<(&Arc<Claim>, &Arc<Nomination>)> {
        let place = place_in_line(&self.request.pods, self.ledger);
        let is_behind = |other: &Nomination| match method {
            Method::WaitForExit if other.saves_up() => place < other.place_in_line(),
            _ => place.0 < other.place_in_line().0,
        };
        let mut behind: Vec<_> = self.ledger.nominations().filter(|(_, other)| is_behind(other)).collect();
        behind.sort_by_key(|(_, other)| other.place_in_line());
        behind
    }

    /// The cluster as the pods see it once they have taken over these nominations.
    fn without(&self, displaced: &[(&Arc<Claim>, &Arc<Nomination>)]) -> Scenario {
        self.cluster
            .without_nominations(displaced.iter().map(|(claim, _)| *claim))
            .seen_by(&self.request.pods)
    }

    fn for_call(&self, call: &VictimCall) -> ChosenPlan {
        let method = if call.evict { Method::Evict } else { Method::Await };
        if call.evict && fit_on_their_nodes(&call.pods, self.cluster, false).is_err() {
            let needs = Needs::of_all(self.ledger, &self.request.pods);
            let staying: Vec<_> = call.victims.iter().filter(|pod| !pod.deleting).cloned().collect();
            check_victims(&needs, &staying, self.cluster, &self.rules(method))?;
        }
        self.nominate(&call.pods, &call.victims, method)
    }

    /// Only if saved devices are all that keeps the pod from starting.
    fn for_another_scheduler(&self) -> ChosenPlan {
        let needs = Needs::of_all(self.ledger, &self.request.pods);
        if needs.iter().any(|needs| !self.cluster.rank(&needs.alone(), Query::default()).fits.is_empty()) {
            return Ok(None);
        }
        Ok(self.by(Method::Await)?.filter(|nomination| !nomination.displaces.is_empty()))
    }

    fn by(&self, method: Method) -> ChosenPlan {
        let scenario = self.without(&self.behind(method));
        let ledger = scenario.ledger();
        let pods = &self.request.pods;
        let pinned_to = pods[0].node.as_ref().or(pods[0].unbound().deferred_to.as_ref());
        let needs = match pinned_to {
            Some(_) => vec![Needs::of(ledger, &pods[0])],
            None if self.request.is_foreign => Needs::of_all(ledger, pods).iter().map(Needs::alone).collect(),
            None => self.gated(ledger)?,
        };
        let savers =
            ledger.nominations().filter(|(_, other)| method == Method::WaitForExit && other.saves_up());
        let taken: BTreeSet<&NodeName> = savers.flat_map(|(_, other)| other.nodes()).collect();
        let open: Option<Vec<_>> = (!taken.is_empty()).then(|| {
            ledger.nodes().map(|node| node.name.clone()).filter(|name| !taken.contains(name)).collect()
        });
        let query = match pinned_to {
            Some(node) if taken.contains(node) => {
                return Err(Cause::new(
                    Reason::DevicesInUse,
                    format!("Devices on node {node} are being saved for another pod."),
                ));
            }
            Some(node) if ledger.node(node).is_some_and(|node| node.is_down()) => {
                let message = format!("Node {node} is down, so no devices are freed or saved there.");
                return Err(Cause::new(Reason::DevicesInUse, message));
            }
            Some(node) => Query::on(std::slice::from_ref(node), Checks::Room),
            None => Query { nodes: NodeSet::new(open.as_deref()), ..Query::default() },
        };
        let (chosen, Preemption { victims, placed }) =
            choose_victims_for_enough(&needs, &scenario, query, &self.rules(method))?;
        let bindings: Vec<_> = chosen
            .into_iter()
            .zip(placed.pods)
            .map(|(position, assignment)| AssumedPod { pod: pods[position].clone(), node: assignment.node })
            .collect();
        self.nominate(&bindings, &victims, method)
    }

    /// Nothing is done for pods that their scheduler may not take where we would put them.
    fn gated(&self, ledger: &Ledger) -> Result<Vec<Needs>, Cause> {
        let needs = Needs::of_all(ledger, &self.request.pods);
        match needs.iter().find_map(|needs| unchecked(needs, ledger)) {
            Some(why) => Err(Cause::new(
                Reason::LeftToScheduler,
                format!("{why} So no devices are freed or saved for it."),
            )),
            None => Ok(needs),
        }
    }

    /// Chooses the devices, and displaces no more nominations than it must.
    fn nominate(&self, pods: &[AssumedPod], victims: &[Arc<Pod>], method: Method) -> ChosenPlan {
        if fit_on_their_nodes(pods, &self.without(&[]), false).is_ok() {
            return Ok(None);
        }
        let fit_without = |displaced: &[(&Arc<Claim>, &Arc<Nomination>)]| {
            fit_on_their_nodes(
                pods,
                &self.rules(method).after_leaving(&self.without(displaced), victims),
                false,
            )
        };
        let shares_a_node =
            |other: &Nomination| other.nodes().any(|node| pods.iter().any(|own| own.node == *node));
        let spans_nodes = |result: &DeviceResult| {
            self.ledger.pool(&result.pool_id()).is_some_and(|pool| pool.spans_nodes())
        };
        let mut displaced = self.behind(method);
        displaced
            .retain(|(_, other)| shares_a_node(other) || other.devices.results().iter().any(spans_nodes));
        let mut placed = fit_without(&displaced)?;
        for (claim, other) in displaced.clone() {
            let is_second_saver = method == Method::WaitForExit && other.saves_up() && shares_a_node(other);
            let rest: Vec<_> =
                displaced.iter().copied().filter(|(known, _)| known.key != claim.key).collect();
            if !is_second_saver && let Ok(beside_it) = fit_without(&rest) {
                placed = beside_it;
                displaced = rest;
            }
        }

        let (Reverse(priority), created) = place_in_line(&self.request.pods, self.ledger);
        let mut devices = granted(&placed);
        let means = match (method, self.request.saving) {
            (Method::WaitForExit, Some(saving)) => {
                let needed = devices.len().saturating_add(plugin_devices_for(pods, self.ledger));
                let scenario = self.without(&displaced);
                let ledger = scenario.ledger();
                if needed == 0
                    || !may_save((Reverse(priority), created), &self.key, needed, saving.limit, ledger)
                {
                    return Err(Cause::new(
                        Reason::DevicesInUse,
                        "Devices are being saved for pods that are ahead in line.",
                    ));
                }
                self.add_alternatives(&mut devices, pods, &placed, ledger);
                Means::SaveUp {
                    until: whole_seconds(
                        self.request.now.saturating_add(saving.timeout).unwrap_or(Timestamp::MAX),
                    ),
                    needed,
                }
            }
            (Method::Evict, _) => Means::Evict,
            _ => Means::Await,
        };
        let mut devices = Allocation::of(devices);
        set_share_ids(&mut devices, &mut share_ids(self.request.entropy));
        let nominee = |AssumedPod { pod, node }: &AssumedPod| Nominee {
            name: pod.key.name.clone(),
            uid: pod.uid.clone(),
            node: node.clone(),
        };
        Ok(Some(Nomination {
            namespace: self.request.pods[0].key.namespace.clone(),
            pods: pods.iter().map(nominee).collect(),
            priority,
            created,
            means,
            devices,
            victims: if method == Method::WaitForExit {
                Vec::new()
            } else {
                listed(victims, self.ledger, &self.leaving)
            },
            displaces: displaced.iter().map(|(claim, _)| claim.uid.clone()).collect(),
            reservation: None,
        }))
    }

    fn add_alternatives(
        &self,
        devices: &mut Vec<DeviceResult>,
        pods: &[AssumedPod],
        placed: &Placed,
        ledger: &Ledger,
    ) {
        let mut known: BTreeSet<_> = devices.iter().map(DeviceResult::device_id).collect();
        for (binding, assignment) in pods.iter().zip(&placed.pods) {
            let needs = Needs::of(ledger, &binding.pod);
            for grant in assignment.grants.iter().filter(|grant| grant.fresh) {
                let found = alternatives(&needs, grant, &self.key, ledger, &self.cluster.scorer().selectors);
                devices.extend(found.into_iter().filter(|result| known.insert(result.device_id())));
            }
        }
    }
}

/// How many devices the pods get from their nodes' device plugins. No placeholder can have those: they are kept as part
/// of the nominees' room.
fn plugin_devices_for(pods: &[AssumedPod], ledger: &Ledger) -> usize {
    let on_nodes = pods.iter().filter_map(|binding| Some((&binding.pod, ledger.node(&binding.node)?)));
    let requests = on_nodes.flat_map(|(pod, node)| ledger.extended_resources.requests_on(pod, node));
    // Sums over all savers must not overflow.
    requests.map(|(_, count)| count.min(u16::MAX.into()) as usize).sum()
}

fn granted(placed: &Placed) -> Vec<DeviceResult> {
    let grants = placed.pods.iter().flat_map(|pod| &pod.grants).filter(|grant| grant.fresh);
    grants.flat_map(|grant| grant.allocation.occupying()).map(DeviceResult::as_saved).collect()
}
