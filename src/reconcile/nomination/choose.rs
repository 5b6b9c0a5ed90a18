//! Makes the nomination for a pod or group that waits for room.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc, time::Duration};

use super::{
    SavingSettings, may_save,
    saving::{alternatives, saving_ends},
    victims::{being_evicted, listed},
};
use crate::{
    claims::Needs,
    ledger::{AssumedPod, Ledger},
    model::{
        Allocation, Cause, Claim, ClaimKey, Consumer, DeviceResult, End, Means, NodeName, Nomination,
        Nominee, Pod, PodKey, Reason, Timestamp, after, whole_seconds,
    },
    reconcile::{
        node_choice::unchecked,
        serve::{set_share_ids, share_ids},
    },
    scheduler::{
        Assignment, Checks, NodeSet, Placed, Query, Scenario, Snapshot, first_needed, first_run, group_age,
        group_priority, members_to_come, nominees, schedule,
        victims::{
            Method, Preemption, Room, RoomTerms, Rules, check_victims, choose_victims_for_enough,
            could_have_devices, soonest_room,
        },
    },
};

/// What a bind call says of its pods' victims.
#[derive(Clone, Debug)]
pub struct VictimCall {
    pub pods: Vec<AssumedPod>,
    pub victims: Vec<Arc<Pod>>,
    pub evict: bool,
}

#[derive(Clone, Debug, Default)]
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

impl PlanRequest {
    /// One that allows no means of making room.
    pub fn new(pods: Vec<Arc<Pod>>, now: Timestamp, entropy: u128) -> Self {
        Self { pods, now, entropy, ..Self::default() }
    }

    /// With stand-ins for the members that the workload of gated pods makes later.
    pub fn with_members_to_come(&self, ledger: &Ledger) -> Self {
        let is_gated = self.call.is_none() && self.pods[0].unbound().has_our_gate;
        let to_come = if is_gated { members_to_come(&self.pods, ledger, self.now) } else { Vec::new() };
        Self { pods: [&self.pods[..], &to_come].concat(), ..self.clone() }
    }
}

/// None if the pods fit as things are.
pub type ChosenPlan = Result<Option<Nomination>, Cause>;

pub fn place_in_line(pods: &[Arc<Pod>], ledger: &Ledger) -> (Reverse<i32>, Timestamp) {
    let priority = group_priority(pods.iter().map(Arc::as_ref), ledger);
    (Reverse(priority), group_age(pods, ledger).unwrap_or_default())
}

/// How many of the first pods make their group whole.
pub fn enough_of(pods: &[Arc<Pod>], ledger: &Ledger) -> usize {
    first_needed(first_run(&Needs::of_all(ledger, pods), ledger), ledger).len()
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
        let nominees = nominees(nomination, ledger);
        could_have_devices_on_their_nodes(&nominees, claim, cluster)
            && fit_on_their_nodes(&nominees, &cluster.without_savings_of(pods).seen_by(pods), quick).is_ok()
    };
    ledger.abandoned_claims().any(is_unreleased)
        || (ledger.savings(claim).any(|it| it.allocation.is_some()) && fits())
}

/// False if counting shows that the nominees lack devices, beside those that are saved for them.
pub(super) fn could_have_devices_on_their_nodes(
    nominees: &[AssumedPod],
    nomination: &Arc<Claim>,
    cluster: &Scenario,
) -> bool {
    let ledger = cluster.ledger();
    let needs = Needs::of_all(ledger, nominees.iter().map(|nominee| &nominee.pod));
    let own = ledger.placeholders_of([nomination]);
    let nodes = Vec::from_iter(BTreeSet::from_iter(nominees.iter().map(|nominee| nominee.node.clone())));
    could_have_devices(&needs, NodeSet::Among(&nodes), &own, cluster)
}

/// Evicts if that helps, and otherwise saves up if the request allows it.
pub fn choose(request: &PlanRequest, cluster: &Scenario) -> ChosenPlan {
    // A nomination that the pods have already is slow, and a quick one would replace it.
    let cluster = &cluster.without_savings_of(&request.pods);
    let request = &request.with_members_to_come(cluster.ledger());
    let search = PlanSearch::new(request, cluster);
    let chosen = match (&request.call, request.method, request.saving) {
        (Some(call), ..) => search.for_call(call),
        _ if request.is_foreign => search.for_another_scheduler(),
        (None, Some(method), None) => search.by(method),
        (None, Some(method), Some(_)) => {
            search.by(method).or_else(|cause| search.save_up().map_err(|_| cause))
        }
        (None, None, _) => search.save_up(),
    };
    match chosen? {
        Some(nomination) if nomination.is_too_large() => {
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

/// For a saver, the nomination on these nodes whose room comes soonest and no later than `by`. `claim` stores its present one.
pub(super) fn choose_again(
    request: &PlanRequest,
    claim: &Claim,
    cluster: &Scenario,
    nodes: NodeSet,
    by: Timestamp,
) -> Option<Nomination> {
    let own: BTreeSet<_> = cluster.ledger().nodes_kept_by(&claim.key).collect();
    let cluster = &cluster.imagining(|ledger| ledger.keep_only_loans(claim));
    let search = PlanSearch {
        request,
        cluster,
        ledger: cluster.ledger(),
        leaving: BTreeSet::new(),
        key: claim.key.clone(),
    };
    let (room, displaced) = search.soonest(&request.pods, nodes, by, &own).ok()??;
    search
        .saving(&request.pods, Some(room.end.unwrap_or(End::at(request.now))), &room.placed, &displaced)
        .ok()
}

/// A nomination, with the claim that stores it.
type Stored<'a> = (&'a Arc<Claim>, &'a Arc<Nomination>);

/// One search for a plan, on a cluster in which nothing is saved for the pods.
pub(in crate::reconcile) struct PlanSearch<'a> {
    request: &'a PlanRequest,
    cluster: &'a Scenario,
    ledger: &'a Ledger,
    leaving: BTreeSet<PodKey>,
    /// Of the nomination that is being made.
    key: ClaimKey,
}

impl<'a> PlanSearch<'a> {
    pub fn new(request: &'a PlanRequest, cluster: &'a Scenario) -> Self {
        let ledger = cluster.ledger();
        let key = ledger.placeholder_key(&request.pods[0].uid, None);
        Self { request, cluster, ledger, leaving: being_evicted(ledger, request.now), key }
    }

    pub fn rules(&self, method: Method) -> Rules<'_> {
        let PlanRequest { now, spared, .. } = self.request;
        Rules { now: *now, leaving: &self.leaving, spared, method, known_bounds: None }
    }

    /// The nominations whose devices the pods may take over, the first in line first.
    pub fn behind(&self, method: Method) -> Vec<Stored<'_>> {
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
    pub fn without(&self, displaced: &[Stored]) -> Scenario {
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

    /// Where room comes soonest by the limits of the pods in the way. Failing that, where the fewest more devices are needed.
    fn save_up(&self) -> ChosenPlan {
        if self.ledger.has_time_limits() {
            let pods = &self.request.pods[..enough_of(&self.request.pods, self.ledger)];
            match self.soonest(pods, NodeSet::All, Timestamp::MAX, &BTreeSet::new())? {
                Some((Room { end: None, .. }, displaced)) if displaced.is_empty() => return Ok(None),
                Some((Room { end, placed }, displaced)) => {
                    // Nothing is promised before the nomination is stored, and so keeps its devices.
                    let room =
                        End { expected: end.map_or(self.request.now, |end| end.expected), latest: None };
                    return self.saving(pods, Some(room), &placed, &displaced).map(Some);
                }
                None => {}
            }
        }
        self.by(Method::WaitForExit)
    }

    /// Also gives the nominations that are taken over for that room.
    pub fn soonest(
        &self,
        pods: &[Arc<Pod>],
        nodes: NodeSet,
        by: Timestamp,
        preferred: &BTreeSet<&NodeName>,
    ) -> Result<Option<(Room, Vec<Stored<'_>>)>, Cause> {
        let asked = nodes.names().or(pinned_to(&pods[0]).map(std::slice::from_ref));
        let is_asked = |node: &NodeName| asked.is_none_or(|names| names.contains(node));
        let mut behind = self.behind(Method::WaitForExit);
        behind.retain(|(_, other)| other.nodes().any(is_asked) || self.has_devices_that_span_nodes(other));
        let scenario =
            self.cluster.without_nominations(behind.iter().map(|(claim, _)| *claim)).seen_on(pods, is_asked);
        let needs = self.needs(pods, scenario.ledger())?;
        let open = self.open_nodes(Method::WaitForExit, asked, scenario.ledger())?;
        let query = match nodes {
            NodeSet::OnePerPod(nodes) => Query::on(nodes, Checks::for_pod(&pods[0])),
            _ => self.query(open.as_deref().or(asked)),
        };
        let Some(room) = soonest_room(&needs, &scenario, RoomTerms { query, by, preferred }) else {
            return Ok(None);
        };
        let devices: BTreeSet<_> = granted(&room.placed).iter().map(DeviceResult::pool_id).collect();
        behind.retain(|(claim, other)| {
            self.ledger
                .nodes_kept_by(&claim.key)
                .any(|node| room.placed.pods.iter().any(|pod| pod.node == *node))
                || other.devices.results().iter().any(|result| devices.contains(&result.pool_id()))
        });
        Ok(Some((room, behind)))
    }

    fn by(&self, method: Method) -> ChosenPlan {
        let scenario = self.without(&self.behind(method));
        let pods = &self.request.pods;
        let needs = self.needs(pods, scenario.ledger())?;
        let open = self.open_nodes(method, None, scenario.ledger())?;
        let (chosen, Preemption { victims, placed, .. }) =
            choose_victims_for_enough(&needs, &scenario, self.query(open.as_deref()), &self.rules(method))?;
        let bindings: Vec<_> = chosen
            .into_iter()
            .zip(placed.pods)
            .map(|(position, assignment)| AssumedPod { pod: pods[position].clone(), node: assignment.node })
            .collect();
        self.nominate(&bindings, &victims, method)
    }

    /// A pinned or deferred pod needs only room on its own node.
    pub fn query<'q>(&'q self, open: Option<&'q [NodeName]>) -> Query<'q> {
        match pinned_to(&self.request.pods[0]) {
            Some(node) => Query::on(std::slice::from_ref(node), Checks::Room),
            None => Query { nodes: NodeSet::new(open), ..Query::default() },
        }
    }

    /// A node saves for one at a time, so these are the nodes that no other saver has. None if that leaves out none.
    fn open_nodes(
        &self,
        method: Method,
        among: Option<&[NodeName]>,
        ledger: &Ledger,
    ) -> Result<Option<Vec<NodeName>>, Cause> {
        let savers = ledger.savers().filter(|_| method == Method::WaitForExit);
        let taken: BTreeSet<_> = savers.flat_map(|(claim, _)| ledger.nodes_kept_by(&claim.key)).collect();
        let obstacle = match pinned_to(&self.request.pods[0]) {
            Some(node) if taken.contains(node) => {
                format!("Devices on node {node} are being saved for another pod.")
            }
            Some(node) if ledger.node(node).is_some_and(|node| node.is_down()) => {
                format!("Node {node} is down, so no devices are freed or saved there.")
            }
            _ if taken.is_empty() => return Ok(None),
            _ => {
                let all = || ledger.nodes().map(|node| node.name.clone()).collect();
                let mut names = among.map_or_else(all, <[_]>::to_vec);
                names.retain(|name| !taken.contains(name));
                return Ok(Some(names));
            }
        };
        Err(Cause::new(Reason::DevicesInUse, obstacle))
    }

    pub fn has_devices_that_span_nodes(&self, nomination: &Nomination) -> bool {
        let pools: BTreeSet<_> = nomination.devices.results().iter().map(DeviceResult::pool_id).collect();
        pools.iter().filter_map(|id| self.ledger.pool(id)).any(|pool| pool.spans_nodes())
    }

    /// Nothing is done for pods that their scheduler may not take where we would put them.
    pub fn needs(&self, pods: &[Arc<Pod>], ledger: &Ledger) -> Result<Vec<Needs>, Cause> {
        let needs = Needs::of_all(ledger, pods);
        match needs.iter().find_map(|needs| unchecked(needs, ledger)) {
            _ if pinned_to(&pods[0]).is_some() => Ok(needs),
            _ if self.request.is_foreign => Ok(needs.iter().map(Needs::alone).collect()),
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
        let fit_without = |displaced: &[Stored]| {
            fit_on_their_nodes(
                pods,
                &self.rules(method).after_leaving(&self.without(displaced), victims),
                false,
            )
        };
        let shares_a_node =
            |other: &Nomination| other.nodes().any(|node| pods.iter().any(|own| own.node == *node));
        let mut displaced = self.behind(method);
        displaced.retain(|(_, other)| shares_a_node(other) || self.has_devices_that_span_nodes(other));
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

        let pods: Vec<_> = pods.iter().map(|binding| binding.pod.clone()).collect();
        let means = match (method, self.request.saving) {
            (Method::WaitForExit, Some(_)) => return self.saving(&pods, None, &placed, &displaced).map(Some),
            (Method::Evict, _) => Means::Evict,
            _ => Means::Await,
        };
        let victims = if method == Method::WaitForExit {
            Vec::new()
        } else {
            listed(victims, self.ledger, &self.leaving)
        };
        Ok(Some(Nomination {
            victims,
            ..self.nomination(&pods, &placed, means, granted(&placed), &displaced)
        }))
    }

    /// The nomination that saves up for the pods where they are placed, if that is within the limit.
    fn saving(
        &self,
        pods: &[Arc<Pod>],
        room: Option<End>,
        placed: &Placed,
        displaced: &[Stored],
    ) -> Result<Nomination, Cause> {
        let mut devices = granted(placed);
        let needed = devices.len().saturating_add(plugin_devices_for(pods, placed, self.ledger));
        let mut ledger = self.ledger.clone();
        displaced.iter().for_each(|(claim, _)| ledger.drop_nomination(claim));
        let place = place_in_line(&self.request.pods, self.ledger);
        let saving = self
            .request
            .saving
            .filter(|it| needed > 0 && may_save(place, &self.key, needed, it.limit, &ledger));
        let saving = saving.ok_or_else(|| {
            Cause::new(Reason::DevicesInUse, "Devices are being saved for pods that are ahead in line.")
        })?;
        self.add_alternatives(&mut devices, pods, placed, &ledger);
        let rounded_up = |time| whole_seconds(after(time, Duration::from_secs(1) - Duration::from_nanos(1)));
        let room =
            room.map(|end| End { expected: rounded_up(end.expected), latest: end.latest.map(rounded_up) });
        let means =
            Means::SaveUp { until: saving_ends(after(self.request.now, saving.timeout), room), needed };
        Ok(Nomination { room, ..self.nomination(pods, placed, means, devices, displaced) })
    }

    /// One without victims.
    pub fn nomination(
        &self,
        pods: &[Arc<Pod>],
        placed: &Placed,
        means: Means,
        devices: Vec<DeviceResult>,
        displaced: &[Stored],
    ) -> Nomination {
        let (Reverse(priority), created) = place_in_line(&self.request.pods, self.ledger);
        let mut devices = Allocation::of(devices);
        set_share_ids(&mut devices, &mut share_ids(self.request.entropy));
        let nominee = |(pod, assignment): (&Arc<Pod>, &Assignment)| Nominee {
            name: pod.key.name.clone(),
            uid: pod.uid.clone(),
            node: assignment.node.clone(),
        };
        Nomination {
            namespace: self.request.pods[0].key.namespace.clone(),
            pods: pods.iter().zip(&placed.pods).map(nominee).collect(),
            priority,
            created,
            means,
            devices,
            displaces: displaced.iter().map(|(claim, _)| claim.uid.clone()).collect(),
            ..Nomination::default()
        }
    }

    fn add_alternatives(
        &self,
        devices: &mut Vec<DeviceResult>,
        pods: &[Arc<Pod>],
        placed: &Placed,
        ledger: &Ledger,
    ) {
        let mut known: BTreeSet<_> = devices.iter().map(DeviceResult::device_id).collect();
        for (pod, assignment) in pods.iter().zip(&placed.pods) {
            let needs = Needs::of(ledger, pod);
            for grant in assignment.grants.iter().filter(|grant| grant.fresh) {
                let found = alternatives(&needs, grant, &self.key, ledger, &self.cluster.scorer().selectors);
                devices.extend(found.into_iter().filter(|result| known.insert(result.device_id())));
            }
        }
    }
}

/// How many devices the pods get from their nodes' device plugins. No placeholder can have those: they are kept as part
/// of the nominees' room.
fn plugin_devices_for(pods: &[Arc<Pod>], placed: &Placed, ledger: &Ledger) -> usize {
    let on_nodes = pods.iter().zip(&placed.pods).filter_map(|(pod, it)| Some((pod, ledger.node(&it.node)?)));
    let requests = on_nodes.flat_map(|(pod, node)| ledger.extended_resources.requests_on(pod, node));
    // Sums over all savers must not overflow.
    requests.map(|(_, count)| count.min(u16::MAX.into()) as usize).sum()
}

/// The node of a pinned or deferred pod.
pub(in crate::reconcile) fn pinned_to(pod: &Pod) -> Option<&NodeName> {
    pod.node.as_ref().or(pod.unbound().deferred_to.as_ref())
}

/// The devices that the pods would be given, as a placeholder has them.
pub(in crate::reconcile) fn granted(placed: &Placed) -> Vec<DeviceResult> {
    let grants = placed.pods.iter().flat_map(|pod| &pod.grants).filter(|grant| grant.fresh);
    grants.flat_map(|grant| grant.allocation.occupying()).map(DeviceResult::as_saved).collect()
}
