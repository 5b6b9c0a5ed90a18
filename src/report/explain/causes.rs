//! What holds a pod or workload back, other than a lack of devices.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    claims::{Needs, QuotaDemand, needs_devices},
    model::{
        Name, ON_MEMBER_LOSS_ANNOTATION, PLACEMENT_GATE, Pod, Reason, Version, WorkloadKind, WorkloadSpec,
        counted, some_of, sums,
    },
    reconcile::{Roster, place_elsewhere},
    report::{
        installation::{GuardState, LeaderState},
        waiting::NODE_NOT_SELECTED,
        world::World,
    },
    scheduler::Scenario,
    wire::{self, Controller, Detail, FAILED_CREATE, FAILED_PREPARE, run_policy},
};

/// What the controller knows and a look at the devices cannot show.
const REPORTED_ONLY: [Reason; 11] = [
    Reason::GroupBackOff,
    Reason::WaitingForVictims,
    Reason::SavingUp,
    Reason::EvictionRefused,
    Reason::GuardMissing,
    Reason::NodeTaintMissing,
    Reason::ClaimCreationFailed,
    Reason::ClaimNotCreated,
    Reason::WriteRefused,
    Reason::NotBoundInTime,
    Reason::LeftToScheduler,
];

/// One thing that holds a pod or workload back, whether or not it fits.
#[derive(Clone, Serialize)]
pub struct OutsideCause {
    pub reason: &'static str,
    pub message: String,
}

fn cause(reason: &'static str, message: impl Into<String>) -> OutsideCause {
    OutsideCause { reason, message: message.into() }
}

/// A pod's causes, the first to mend first. What could not be read gives none. With `lacks_room`, a pinned pod is not also told that claimant is down.
pub fn of_pod(world: &World, needs: &Needs, lacks_room: bool) -> Vec<OutsideCause> {
    let pod = &needs.pod;
    let details = &world.extras.details;
    if !pod.is_live() || pod.has_started() {
        return Vec::new();
    }
    if needs.is_served() {
        let event = details.event(FAILED_PREPARE, &pod.uid);
        let told =
            |said| cause(FAILED_PREPARE, format!("It has not started, and the kubelet last said: {said}"));
        return Vec::from_iter(event.map(told));
    }
    let mut causes = Vec::from_iter(foreign_gates(world, pod));
    let is_stored = pod.version != Version::default();
    let demand = QuotaDemand::of_missing(std::slice::from_ref(needs));
    let mut full = shortages(
        world,
        &pod.key.namespace,
        &demand,
        if is_stored { "its claims need" } else { "the pod needs" },
    );
    // The pod's own claims may fit, and those of its group not.
    if full.is_empty() && pod.waits_with(Reason::QuotaExceeded) {
        full.extend(pod.condition.iter().map(|said| said.message.clone()));
    }
    causes.extend(full.into_iter().map(|sentence| cause(Reason::QuotaExceeded.as_str(), sentence)));
    let node = pod.node.as_ref().filter(|_| needs_devices(pod, world.ledger()));
    if let Some(node) = node.filter(|node| world.leaves_out(node)) {
        let message = format!("claimant serves no pod on {node}, which its --node-selector leaves out.");
        causes.push(cause(NODE_NOT_SELECTED, message));
    } else if !pod.unbound().has_other_gates {
        causes.extend(outage(world, needs, lacks_room));
    }
    if let Some(said) = pod.condition.as_deref().filter(|said| !said.status) {
        let known = REPORTED_ONLY.iter().find(|reason| pod.waits_with(**reason));
        causes.extend(known.map(|reason| cause(reason.as_str(), &said.message)));
    }
    causes.extend(short_group(world, pod).filter(|_| lacks_room));
    causes.extend(scheduling(world, pod, is_stored));
    causes
}

fn outage(world: &World, needs: &Needs, lacks_room: bool) -> Option<OutsideCause> {
    let pod = &needs.pod;
    let lacks_devices = needs_devices(pod, world.ledger()) && !needs.are_reserved();
    let is_held = pod.unbound().has_our_gate || pod.unbound().deferred_to.is_some();
    let waits_for_us = is_held || (pod.node.is_some() && lacks_devices);
    let leader = world.installation.leader.state;
    let is_leaderless = matches!(leader, LeaderState::Lapsed | LeaderState::Vacant);
    match world.installation.guard {
        GuardState::Unanswered if lacks_devices || is_held => Some(cause(
            "GuardDown",
            "The guard is armed and no replica of claimant leads. Unless it fails open, nothing can allocate.",
        )),
        _ if !waits_for_us || (lacks_room && !is_held) => None,
        _ if is_leaderless => Some(cause("NoLeader", "It waits for claimant, and no replica leads.")),
        GuardState::Disarmed | GuardState::Unconfirmed | GuardState::NotInForce
            if !pod.waits_with(Reason::GuardMissing) =>
        {
            let message = "The guard is not in force, and claimant allocates nothing until it is.";
            Some(cause(Reason::GuardMissing.as_str(), message))
        }
        _ if leader == LeaderState::NoLease && pod.condition.is_none() => Some(cause(
            "NoLeader",
            "It waits for claimant, which has no Lease and has not reported on it. Check that claimant runs.",
        )),
        _ => None,
    }
}

/// What would help a replacement that has no place beside the rest of its group.
fn short_group(world: &World, pod: &Pod) -> Option<OutsideCause> {
    let group = pod.group_key().filter(|_| pod.unbound().has_our_gate)?;
    let roster = Some(Roster::of(&group, world.ledger())).filter(Roster::awaits_replacements)?;
    let help = match place_elsewhere(&roster, &Scenario::new(&world.snapshot, false), false) {
        Ok(_) if roster.may_be_moved() => {
            "It would fit whole elsewhere, so claimant restarts it after --group-repair-timeout.".into()
        }
        Ok(_) => format!(
            "It would fit whole elsewhere. Delete its pods, or set {ON_MEMBER_LOSS_ANNOTATION}: restart on them."
        ),
        Err(why) if why.reason == Reason::SearchBudgetExceeded => {
            "Whether it would fit whole elsewhere is not known.".into()
        }
        Err(_) => "It would not fit whole elsewhere either, so only more room helps.".to_owned(),
    };
    let running = counted(roster.bound().count(), "member");
    Some(cause(
        "GroupShort",
        format!("Its group has {running} on nodes, and lacks {}. {help}", roster.lacking()),
    ))
}

fn foreign_gates(world: &World, pod: &Pod) -> Option<OutsideCause> {
    let gates = world.extras.details.pods.get(&pod.key).into_iter().flat_map(|details| &details.gates);
    let named = match some_of(gates.filter(|gate| *gate != PLACEMENT_GATE), 8) {
        names if names.is_empty() => names,
        names => format!(" ({names})"),
    };
    let message =
        format!("It gets no node or devices until another controller lifts its scheduling gate{named}.");
    pod.unbound().has_other_gates.then(|| cause("SchedulingGated", message))
}

/// Whose turn it is to bring an unbound pod to a node.
fn scheduling(world: &World, pod: &Pod, is_stored: bool) -> Option<OutsideCause> {
    let unbound = pod.unbound();
    let scheduler = if unbound.scheduler.is_empty() { "default-scheduler" } else { &unbound.scheduler };
    let said = world.extras.details.pods.get(&pod.key).and_then(|details| details.scheduler_message.as_ref());
    let refusal = said.map(|said| format!(" It says: {said}")).unwrap_or_default();
    if pod.node.is_some() || unbound.has_other_gates {
        None
    } else if unbound.has_our_gate {
        let message =
            format!("It has the gate {PLACEMENT_GATE}, which claimant lifts once the pod has its devices.");
        Some(cause("SchedulingGated", message))
    } else if let Some(placed) = &unbound.placed {
        let message = format!(
            "claimant placed it on {}, where scheduler {scheduler} must bind it by {}.",
            placed.node, placed.until
        );
        Some(cause("NotBoundYet", message))
    } else if let Some(node) = world.ledger().destination(pod) {
        Some(cause("Deferred", format!("claimant binds it to {node} once it has its devices.")))
    } else if pod.unschedulable {
        Some(cause(
            "Unschedulable",
            format!("Scheduler {scheduler} has tried it, and found no node.{refusal}"),
        ))
    } else {
        let message =
            format!("Scheduler {scheduler} has not tried it yet. If that lasts, check that it runs.");
        is_stored.then(|| cause("NotScheduled", message))
    }
}

/// Why the workload, or one that it controls, does not make its pods.
pub fn of_workload(world: &World, id: &Controller) -> Vec<OutsideCause> {
    let details = &world.extras.details;
    let mut family: Vec<_> = details
        .workloads()
        .filter(|it| details.is_under(it, id))
        .filter_map(|it| Some((it, details.workload(it)?)))
        .collect();
    family.sort_by_key(|(it, _)| (*it != id, &it.kind, &it.name));
    let stored = world.pods.iter().filter(|pod| !pod.is_done() && pod.version != Version::default());
    let present = sums(stored.map(|pod| (details.controller_of(&pod.key), 1)));
    let mut causes = Vec::new();
    for (member, object) in &family {
        let name = format!("{} {}", member.kind, member.name);
        let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
        let has_ended = |it: &&Value| {
            it["status"] == "True"
                && ["Complete", "Completed", "Succeeded", "Failed"].iter().any(|end| it["type"] == *end)
        };
        if let Some(end) = conditions.find(has_ended) {
            let (reason, verb) =
                if end["type"] == "Failed" { ("Failed", "failed") } else { ("Complete", "completed") };
            let why = end["reason"].as_str().map(|why| format!(" ({why})")).unwrap_or_default();
            causes.extend((*member == id).then(|| cause(reason, format!("{name} has {verb}{why}."))));
        } else if let (policy, at) = run_policy(object)
            && policy["suspend"] == true
        {
            let message = format!("{name} makes no pods until its owner or a queue unsets {at}.suspend.");
            causes.push(cause("Suspended", message));
            if *member == id && !id.is(WorkloadKind::CronJob) {
                break;
            }
        } else if object["metadata"]["resourceVersion"].is_string()
            && object["metadata"]["deletionTimestamp"].is_null()
        {
            let has_pods = || present.keys().flatten().any(|it| it != member && details.is_under(it, member));
            let delegates = member.is(WorkloadKind::Deployment) && (family.len() > 1 || has_pods());
            let missing =
                wanted(member, object).saturating_sub(present.get(&Some(*member)).copied().unwrap_or(0));
            if missing > 0 && !delegates {
                causes.extend(missing_pods(world, member, object, missing));
            }
        }
    }
    causes
}

/// How many pods the workload itself runs at once.
fn wanted(id: &Controller, object: &Value) -> u64 {
    let spec = &object["spec"];
    if id.is(WorkloadKind::Job) {
        let succeeded = object["status"]["succeeded"].as_u64().unwrap_or(0);
        let left = match spec["completions"].as_u64() {
            Some(completions) => completions.saturating_sub(succeeded),
            None if succeeded > 0 => 0,
            None => u64::MAX,
        };
        spec["parallelism"].as_u64().unwrap_or(1).min(left)
    } else if id.is(WorkloadKind::DaemonSet) {
        object["status"]["desiredNumberScheduled"].as_u64().unwrap_or(0)
    } else if spec["template"].is_object() {
        spec["replicas"].as_u64().unwrap_or(1)
    } else if let Some(kind) = id.kind.parse().ok()
        && let Ok(WorkloadSpec::Roles(roles)) = WorkloadSpec::read(kind, object)
    {
        let own = roles.iter().filter(|role| role.set.controller.is(kind));
        own.map(|role| role.indexes.end - role.indexes.start).fold(0, u64::saturating_add)
    } else {
        0
    }
}

/// A sentence for each limit of the namespace's quotas that the demand would pass.
fn shortages(world: &World, namespace: &Name, demand: &QuotaDemand, who_needs: &str) -> Vec<String> {
    let shortages = demand.shortages(&QuotaDemand::default(), namespace, world.ledger());
    shortages.iter().map(|shortage| shortage.describe(who_needs)).collect()
}

/// A pod is charged when it is created, so groups that lack pods can keep a quota from each other.
fn half_made_groups(world: &World, namespace: &Name) -> Option<String> {
    let incomplete =
        world.ledger().unbound_pods_in(namespace).filter(|pod| pod.waits_with(Reason::GroupIncomplete));
    let groups: BTreeSet<_> = incomplete.filter_map(|pod| Some(pod.group_key()?.name)).collect();
    (groups.len() > 1).then(|| {
        format!(
            "Groups that are half made use that quota and wait for each other: {}. Delete or suspend one, or have a queue such as Kueue admit whole jobs.",
            some_of(groups, 4)
        )
    })
}

fn missing_pods(world: &World, id: &Controller, object: &Value, missing: u64) -> Vec<OutsideCause> {
    let details = &world.extras.details;
    let lack = format!("{} {} lacks {}.", id.kind, id.name, counted(missing, "pod"));
    let metadata = json!({"namespace": id.namespace, "name": id.name});
    let next = json!({"metadata": metadata, "spec": object["spec"]["template"]["spec"]});
    let pod = wire::decode_pod(&next.to_string(), Detail::Scoring).unwrap_or_default();
    let mut full = shortages(world, &id.namespace, &QuotaDemand::of_pod(&pod), "each needs");
    if !full.is_empty() {
        full.extend(half_made_groups(world, &id.namespace));
        return vec![cause(Reason::QuotaExceeded.as_str(), format!("{lack} {}", full.join(" ")))];
    }
    vec![match details.event(FAILED_CREATE, object["metadata"]["uid"].as_str().unwrap_or_default()) {
        Some(said) => cause(FAILED_CREATE, format!("{lack} Its controller last said: {said}")),
        None => cause(
            "PodsNotCreated",
            format!("{lack} Its controller is backing off, waits for other pods, or is down."),
        ),
    }]
}
