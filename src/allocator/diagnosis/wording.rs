//! Turns a diagnosis into the message of a pod's condition, and into advice.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::report::*;
use crate::{
    allocator::Filter,
    model::{Cause, ClaimKey, Name, Reason, counted},
};

/// A list names this many things and counts the rest.
const LISTED: usize = 3;

impl Diagnosis {
    /// The sentence or two for a pod in `namespace`. Holders elsewhere are counted, never named.
    pub fn cause(&self, namespace: &str) -> Cause {
        self.word(|holders| name_holders(holders, namespace))
    }

    /// Counts the holders, so that it stays true when a device passes from one claim to another.
    pub fn steady_cause(&self) -> Cause {
        self.word(|holders| {
            format!("{} claim{} (see `claimant explain`)", holders.len(), plural(holders.len()))
        })
    }

    fn word(&self, holders_as: impl Fn(&BTreeSet<&ClaimKey>) -> String) -> Cause {
        let (mut reason, mut message) = match &self.conflict {
            Some(conflict) => self.describe(conflict),
            None => self.short().next().map_or((Reason::NoMatchingDevices, String::new()), shortage),
        };
        let lacks_devices = reason == Reason::NoMatchingDevices;
        if !lacks_devices {
            let holders = self.holders();
            if !holders.is_empty() {
                message += &format!(" Held by {}.", holders_as(&holders));
            }
            if self.losses().any(|loss| !loss.placeholders.is_empty()) {
                message += " Some are saved for a pod that waits for them.";
            }
            message += &self.describe_own_holders();
        }
        if self.relevant_pools().next().is_some() {
            message = format!("{} {message}", name_pools(self.relevant_pools()));
            reason = if lacks_devices { Reason::PoolUnavailable } else { reason };
        } else if lacks_devices && !self.unavailable_pools.is_empty() {
            message = format!("{message} {}", name_pools(self.unavailable_pools.iter()));
        }
        Cause::new(reason, message)
    }

    /// A sentence for each way in which holders belong to the pod, with a space before each.
    fn describe_own_holders(&self) -> String {
        let mut own = BTreeMap::<Ownership, BTreeSet<&Name>>::new();
        for (claim, ownership) in self.losses().flat_map(|loss| &loss.own_holders) {
            own.entry(*ownership).or_default().insert(&claim.name);
        }
        let has_all = own.len() == 1 && self.losses().all(|loss| loss.holders.is_empty());
        let those = if has_all { "Those in use" } else { "Some of those in use" };
        let sentence = |(ownership, claims): (&Ownership, &BTreeSet<&Name>)| match ownership {
            Ownership::Pod => {
                format!(
                    " {those} are the pod's own, in claim{} {}.",
                    plural(claims.len()),
                    list(claims.iter())
                )
            }
            Ownership::Group => format!(" {those} go to pods of the same group."),
            Ownership::Placeholder => format!(" {those} are saved for this pod."),
        };
        own.iter().map(sentence).collect()
    }

    /// Changes that would each remove an obstacle, as sentences. They name holders as
    /// [`Self::cause`] does, or all of them without a namespace.
    pub fn remedies(&self, namespace: Option<&str>) -> Vec<String> {
        let mend = |p: &UnavailablePool| format!("Have the driver publish pool {} afresh.", p.pool);
        let mut remedies: Vec<_> = self.relevant_pools().map(mend).collect();
        for funnel in self.short().flat_map(|request| &request.alternatives) {
            remedies.extend(funnel.decisive().map(|loss| remedy(funnel, loss, namespace)));
            if funnel.available > 0 && !funnel.all {
                remedies.push(format!("Lower the count of request {} to {}.", funnel.name, funnel.available));
            }
        }
        if let Some(conflict) = &self.conflict {
            remedies.extend(
                name_constraints(&conflict.constraints).iter().map(|c| format!("Drop or narrow {c}.")),
            );
            remedies.push(format!("Ask for less in {}.", name_requests("request", &conflict.requests)));
            let holders = self.holders();
            if !holders.is_empty() {
                remedies.push(release(&holders, namespace));
            }
        }
        remedies
    }

    fn short(&self) -> impl Iterator<Item = &RequestReport> {
        self.requests.iter().filter(|request| request.is_short())
    }

    fn relevant_pools(&self) -> impl Iterator<Item = &UnavailablePool> {
        self.unavailable_pools.iter().filter(|pool| pool.relevant)
    }

    /// What the conflicting requests lose, or else the first request that is short.
    fn losses(&self) -> impl Iterator<Item = &Loss> {
        let first_short = self.short().next().map(|request| &request.id);
        let blamed = move |request: &&RequestReport| match &self.conflict {
            Some(conflict) => conflict.requests.contains(&request.id),
            None => first_short == Some(&request.id),
        };
        self.requests.iter().filter(blamed).flat_map(|r| &r.alternatives).flat_map(|funnel| &funnel.losses)
    }

    fn holders(&self) -> BTreeSet<&ClaimKey> {
        self.losses().flat_map(Loss::releasable).collect()
    }

    fn describe(&self, conflict: &Conflict) -> (Reason, String) {
        let Conflict { requests, constraints, limits, wanted, available, .. } = conflict;
        let lone = requests.len() == 1;
        let who = name_requests("Request", requests);
        let wanted = counted(wanted, "device");
        let need = if lone { "needs" } else { "together need" };
        let are = if *available == 1 { "is" } else { "are" };
        let mut text = format!("{who} {need} {wanted}, and {available} {are} available");
        if !constraints.is_empty() || !limits.is_empty() || *available as u64 >= conflict.wanted {
            text += ", but no choice of them works";
        }
        if !constraints.is_empty() {
            text += &format!(" under {}", list(name_constraints(constraints).iter()));
        }
        if !limits.is_empty() {
            text += &format!(" within {}", list(limits.iter()));
        }
        let mut others = Vec::new();
        for loss in self.losses().filter(|loss| !loss.filter.is_mismatch() && loss.filter != Filter::InUse) {
            if !others.contains(&&loss.filter) {
                others.push(&loss.filter);
            }
        }
        if !others.is_empty() {
            text += &format!("; other matching devices are {}", list(others.iter()));
        }
        let crowded_out = lone && constraints.is_empty() && self.losses().any(Loss::is_held);
        (if crowded_out { Reason::DevicesInUse } else { Reason::RequestsConflict }, text + ".")
    }
}

fn shortage(request: &RequestReport) -> (Reason, String) {
    let RequestId { claim, request: name } = &request.id;
    let mut reasons = request.alternatives.iter().filter_map(Funnel::decisive).map(|l| l.filter.reason());
    // An alternative that only has to wait says more than one that can never match.
    let reason = reasons.find(|r| *r != Reason::NoMatchingDevices).unwrap_or(Reason::NoMatchingDevices);
    let text = match &request.alternatives[..] {
        [only] => format!("Request {} of claim {} {}.", only.name, claim.name, tally(only)),
        several => {
            let each: Vec<_> = several.iter().map(|f| format!("{} {}", f.name, tally(f))).collect();
            format!("No alternative of request {name} of claim {} fits: {}.", claim.name, each.join("; "))
        }
    };
    (reason, text)
}

/// "needs 2 devices and has 1 (of 8 on the node: 7 in use)"
fn tally(funnel: &Funnel) -> String {
    let Funnel { wanted, reaching, available, .. } = funnel;
    let needs = match (funnel.all, wanted) {
        (true, 1) => "every matching device".into(),
        (true, _) => format!("all {wanted} matching devices"),
        (false, _) => counted(wanted, "device"),
    };
    if *reaching == 0 {
        return format!("needs {needs}, but the node has no usable device");
    }
    let has = if *available == 0 { "none".into() } else { available.to_string() };
    let losses: Vec<_> = funnel.losses.iter().map(|l| format!("{} {}", l.devices, l.filter)).collect();
    let colon = if losses.is_empty() { "" } else { ": " };
    format!("needs {needs} and can have {has} (of {reaching} on the node{colon}{})", losses.join(", "))
}

fn remedy(funnel: &Funnel, loss: &Loss, namespace: Option<&str>) -> String {
    let request = &funnel.name;
    let releasable: BTreeSet<_> = loss.releasable().collect();
    match &loss.filter {
        _ if !releasable.is_empty() => release(&releasable, namespace),
        _ if !loss.placeholders.is_empty() => "Wait for the pod that the devices are saved for.".into(),
        _ if loss.own_holders.values().any(|own| *own == Ownership::Placeholder) => {
            "Wait until the devices that are saved for the pod are given to it.".into()
        }
        _ if loss.is_held() => {
            "Use a node with more devices, since the pod or its group has those in use.".into()
        }
        Filter::Class { class } => format!("Use a node with more devices of class {class}."),
        Filter::Selector { number, .. } => format!("Widen selector {number} of request {request}."),
        Filter::TooSmall { capacity, .. } | Filter::CapacityUsedUp { capacity } => {
            format!("Check the amount and the name of capacity {capacity} in request {request}.")
        }
        Filter::MissingAttribute { attribute } => {
            format!("Replace {attribute} in the constraint by an attribute that {} has.", loss.example)
        }
        Filter::OtherZone { .. } => "Let the pod span NUMA nodes.".into(),
        Filter::NodeFeatureMissing => {
            "Turn on the feature gate DRAOptionalNodeOperations in the node's kubelet.".into()
        }
        Filter::OutOfReach { node } => format!("Place the pods that share the claim without node {node}."),
        Filter::BindingConditions => "Have a scheduler place the pod through claimant's bind call.".into(),
        Filter::Tainted { taint } => format!("Remove taint {taint}, or tolerate it in request {request}."),
        Filter::CountersUnknown { unlisted } => format!("Have the driver list {unlisted} again."),
        Filter::InUse | Filter::CounterUsedUp { .. } | Filter::Incompatible { .. } => {
            format!("Check what the driver publishes for {}.", loss.example)
        }
    }
}

fn release(holders: &BTreeSet<&ClaimKey>, namespace: Option<&str>) -> String {
    let names = namespace.map_or_else(|| list(holders.iter()), |namespace| name_holders(holders, namespace));
    format!("Free devices held by {names}.")
}

fn name_holders(holders: &BTreeSet<&ClaimKey>, namespace: &str) -> String {
    let own: Vec<_> = holders.iter().filter(|key| key.namespace == namespace).map(|key| &key.name).collect();
    let named = format!("claim{} {}", plural(own.len()), list(own.iter()));
    let elsewhere = match holders.len() - own.len() {
        0 => return named,
        1 => "1 claim in another namespace".into(),
        n => format!("{n} claims in other namespaces"),
    };
    if own.is_empty() { elsewhere } else { format!("{named}, and {elsewhere}") }
}

/// Several constraints on one attribute read as one.
fn name_constraints(constraints: &[ConstraintReport]) -> BTreeSet<String> {
    constraints.iter().map(ToString::to_string).collect()
}

fn name_pools<'a>(pools: impl Iterator<Item = &'a UnavailablePool>) -> String {
    let each: Vec<_> = pools.take(LISTED).map(|p| format!("{} {}", p.pool, p.defect)).collect();
    format!("Pool {}.", each.join("; pool "))
}

fn name_requests(noun: &str, requests: &[RequestId]) -> String {
    let s = plural(requests.len());
    match requests {
        [first, rest @ ..] if rest.iter().all(|id| id.claim == first.claim) => {
            let names = list(requests.iter().map(|id| &id.request));
            format!("{noun}{s} {names} of claim {}", first.claim.name)
        }
        _ => {
            let names = requests.iter().map(|id| format!("{} of claim {}", id.request, id.claim.name));
            format!("{noun}{s} {}", list(names))
        }
    }
}

/// "a", "a and b", "a, b, c and 4 more"
fn list(items: impl ExactSizeIterator<Item = impl fmt::Display>) -> String {
    let total = items.len();
    let shown = if total > LISTED + 1 { LISTED } else { total };
    let mut words: Vec<_> = items.take(shown).map(|item| item.to_string()).collect();
    let last = if shown < total { Some(format!("{} more", total - shown)) } else { words.pop() };
    let and = if words.is_empty() { "" } else { " and " };
    format!("{}{and}{}", words.join(", "), last.unwrap_or_default())
}

fn plural(count: usize) -> &'static str {
    if count == 1 { "" } else { "s" }
}

impl Funnel {
    /// The loss after which too few devices are left.
    fn decisive(&self) -> Option<&Loss> {
        let mut left = self.reaching;
        self.losses.iter().find(|loss| {
            left -= loss.devices;
            self.reaching as u64 >= self.wanted && (left as u64) < self.wanted
        })
    }
}

impl Filter {
    fn reason(&self) -> Reason {
        match self {
            Self::Class { .. }
            | Self::Selector { .. }
            | Self::TooSmall { .. }
            | Self::MissingAttribute { .. }
            | Self::NodeFeatureMissing
            | Self::OutOfReach { .. }
            | Self::OtherZone { .. } => Reason::NoMatchingDevices,
            Self::BindingConditions => Reason::BindingRequired,
            Self::Tainted { .. } => Reason::DevicesTainted,
            Self::CountersUnknown { .. } => Reason::PoolUnavailable,
            Self::InUse
            | Self::CapacityUsedUp { .. }
            | Self::CounterUsedUp { .. }
            | Self::Incompatible { .. } => Reason::DevicesInUse,
        }
    }
}
