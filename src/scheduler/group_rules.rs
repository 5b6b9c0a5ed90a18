//! What the annotations of a request's pods come to: whether their group is whole, and how close it must be.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{
        Cause, DisruptionMode, GROUP_SIZE_ANNOTATION, GroupKey, GroupName, GroupTopology, MAX_GROUP, Means,
        Name, Node, NodeName, Operator, PREFERRED_TOPOLOGY_ANNOTATION, Pod, REQUIRED_TOPOLOGY_ANNOTATION,
        Reason, Uid, abridged,
    },
};

/// How close together a group's pods must be.
#[derive(Clone, Debug, Default)]
pub struct GroupRules {
    pub topology: GroupTopology,
    /// The nodes of the members that run already.
    pub running: Vec<Arc<Node>>,
    /// The values of the required label where members run, or to which they were narrowed.
    domains: BTreeSet<Name>,
}

impl GroupRules {
    /// Whether the node is in a required domain that the group may still use.
    pub(crate) fn admits(&self, node: &Node) -> bool {
        let is_open = |value| self.domains.is_empty() || self.domains.contains(value);
        self.topology.required.iter().all(|label| node.labels.get(label).is_some_and(is_open))
    }
}

/// What every member of a group must say alike.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct GroupTerms {
    size: Option<usize>,
    topology: GroupTopology,
}

fn invalid(pod: &Pod, key: &str, problem: impl std::fmt::Display) -> Cause {
    Cause::new(Reason::InvalidGroup, format!("The annotation {key} of pod {} {problem}.", pod.key.name))
}

fn quoted(text: &str) -> String {
    format!("{:?}", abridged(text, 80))
}

impl GroupTerms {
    /// What a PodGroup says comes before the annotations.
    fn of(pod: &Pod, ledger: &Ledger) -> Result<Self, Cause> {
        let mut terms = Self::annotated(pod)?;
        match (&pod.group, ledger.pod_group_of(pod)) {
            (_, Some(group)) => {
                terms.size = group.min_count.map(|count| count as usize).or(terms.size);
                terms.topology.required = group.topology_key.clone().or(terms.topology.required);
            }
            (Some(name), None) if ledger.features.pod_groups => {
                let message = format!("PodGroup {name} does not exist in namespace {}.", pod.key.namespace);
                return Err(Cause::new(Reason::PodGroupNotFound, message));
            }
            (_, None) => {}
        }
        if let Some(size) = terms.size.filter(|size| *size > MAX_GROUP) {
            let message = format!(
                "The PodGroup of pod {} has a minCount of {size}, and at most {MAX_GROUP} pods are placed together.",
                pod.key.name
            );
            return Err(Cause::new(Reason::InvalidGroup, message));
        }
        Ok(terms)
    }

    fn annotated(pod: &Pod) -> Result<Self, Cause> {
        let Some(membership) = &pod.scheduling().membership else { return Ok(Self::default()) };
        let size = |text: &Name| match text.trim().parse() {
            Ok(size @ 1..=MAX_GROUP) => Ok(size),
            _ => Err(invalid(
                pod,
                GROUP_SIZE_ANNOTATION,
                format!("is {}, which is no number from 1 to {MAX_GROUP}", quoted(text)),
            )),
        };
        let labels = |text: &Option<Name>| -> Vec<Name> {
            text.iter()
                .flat_map(|text| text.split(','))
                .map(str::trim)
                .filter(|label| !label.is_empty())
                .map(Name::from)
                .collect()
        };
        let mut required = labels(&membership.required_topology);
        if required.len() > 1 {
            return Err(invalid(pod, REQUIRED_TOPOLOGY_ANNOTATION, "names several labels, and takes one"));
        }
        let preferred = labels(&membership.preferred_topology);
        if preferred.len() > GroupTopology::MAX_PREFERRED {
            return Err(invalid(
                pod,
                PREFERRED_TOPOLOGY_ANNOTATION,
                format!("names more than {} labels", GroupTopology::MAX_PREFERRED),
            ));
        }
        Ok(Self {
            size: membership.size.as_ref().map(size).transpose()?,
            topology: GroupTopology { required: required.pop(), preferred },
        })
    }

    /// The key on which two pods disagree, with what each says.
    fn difference(&self, other: &Self) -> Option<(&'static str, [String; 2])> {
        let text = |terms: &Self| {
            let GroupTopology { required, preferred } = &terms.topology;
            [
                terms.size.map(|size| size.to_string()).unwrap_or_default(),
                required.as_deref().unwrap_or_default().into(),
                preferred.join(","),
            ]
        };
        let keys = [GROUP_SIZE_ANNOTATION, REQUIRED_TOPOLOGY_ANNOTATION, PREFERRED_TOPOLOGY_ANNOTATION];
        keys.into_iter()
            .zip(text(self).into_iter().zip(text(other)))
            .find(|(_, (a, b))| a != b)
            .map(|(key, (a, b))| (key, [a, b]))
    }
}

/// The pods of a request that are in one group, with those of its members that the request leaves out.
struct AskedGroup<'a> {
    /// Not empty.
    asked: Vec<&'a Pod>,
    others: Vec<&'a Pod>,
    ledger: &'a Ledger,
}

impl<'a> AskedGroup<'a> {
    /// Pods that nothing ties to a group, such as drafts, are in one because they are asked for together.
    fn all_in(pods: &'a [Needs], ledger: &'a Ledger) -> Vec<Self> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for needs in pods {
            if let Some(key) = needs.pod.group_key() {
                by_key
                    .entry(Some(key).filter(|key| !matches!(key.name, GroupName::Pod(_))))
                    .or_default()
                    .push(&*needs.pod);
            }
        }
        let names: BTreeSet<_> = pods.iter().map(|needs| &needs.pod.key).collect();
        let counts =
            |pod: &&Pod| !names.contains(&pod.key) && (pod.succeeded || !(pod.deleting || pod.is_done()));
        let group = |(key, asked): (Option<GroupKey>, _)| {
            let mut others: Vec<_> =
                key.iter().flat_map(|key| ledger.members_of(key)).map(Arc::as_ref).filter(counts).collect();
            let next_to_go = next_to_go(&others, ledger);
            others.retain(|pod| pod.succeeded || !next_to_go.contains(&pod.uid));
            Self { asked, others, ledger }
        };
        by_key.into_iter().map(group).collect()
    }

    fn node_of(&self, pod: &'a Pod) -> Option<&'a NodeName> {
        pod.node.as_ref().or_else(|| self.ledger.binding(&pod.key).map(|binding| &binding.node))
    }

    /// Whether claimant is placing these pods by itself, and no caller has asked for them.
    fn is_gated(&self) -> bool {
        self.asked.iter().all(|pod| pod.unbound().has_our_gate)
    }

    /// How many members have had their turn. Among gated ones, so have those that are with their scheduler.
    fn placed(&self) -> usize {
        let is_gated = self.is_gated();
        let has_had_turn = |pod: &&&Pod| {
            pod.succeeded || self.node_of(pod).is_some() || (is_gated && !pod.unbound().is_gated())
        };
        self.others.iter().filter(has_had_turn).count()
    }

    fn running(&self) -> impl Iterator<Item = Arc<Node>> {
        self.others
            .iter()
            .filter(|pod| !pod.succeeded)
            .filter_map(|pod| self.ledger.node(self.node_of(pod)?))
            .cloned()
    }

    /// The value of the label to which members were narrowed that have no node yet.
    fn narrowed_to(&self, label: &Name) -> Option<Name> {
        let value = |member: &&Pod| {
            let term = member.requirements().node_affinity.as_ref()?.node_selector_terms.first()?;
            let last = term
                .match_expressions
                .last()
                .filter(|last| last.key == *label && last.operator == Operator::In)?;
            if let [value] = &last.values[..] { Some(value.clone()) } else { None }
        };
        let is_with_scheduler =
            |pod: &&&Pod| pod.node.is_none() && !pod.is_done() && !pod.unbound().is_gated();
        self.others.iter().filter(is_with_scheduler).find_map(value).filter(|_| self.is_gated())
    }

    fn terms(&self, topology: Option<&GroupTopology>) -> Result<GroupTerms, Cause> {
        let first = self.asked[0];
        let terms_of = |pod: &Pod| {
            GroupTerms::of(pod, self.ledger)
                .map(|terms| GroupTerms { topology: topology.cloned().unwrap_or(terms.topology), ..terms })
        };
        let terms = terms_of(first)?;
        let live = self.others.iter().filter(|pod| !pod.succeeded);
        let says_otherwise = |pod: &&&Pod| pod.scheduling().membership != first.scheduling().membership;
        for pod in self.asked.iter().chain(live).filter(says_otherwise) {
            if let Some((key, [own, leads])) = terms_of(pod)?.difference(&terms) {
                let problem = format!(
                    "is {}, but that of pod {} in the same group is {}",
                    quoted(&own),
                    first.key.name,
                    quoted(&leads)
                );
                return Err(invalid(pod, key, problem));
            }
        }
        Ok(terms)
    }

    fn check_whole(&self, size: usize) -> Result<(), Cause> {
        let first = self.asked[0];
        let placed = self.placed();
        let present = placed + self.asked.len();
        let membership = first.scheduling().membership.as_deref();
        let never = membership
            .and_then(|membership| membership.never_complete.as_deref())
            .filter(|_| placed + 1 < size || present < size);
        let mut message = match (present < size, never) {
            (false, None) => return Ok(()),
            (false, Some(_)) => format!("The group needs {size} pods at once."),
            (true, _) => {
                format!("The group has {present} of its {size} pods, and waits for {} more.", size - present)
            }
        };
        let left_out = self.others.len() - placed;
        if let Some(never) = never {
            message += &format!(" {never}");
        } else if left_out > 0 && self.is_gated() {
            message += &format!(" Of those, {left_out} exist, and have other scheduling gates.");
        } else if left_out > 0 {
            message += &format!(" Of those, {left_out} exist, and must be asked for in the same call.");
        } else if self.asked.len() == 1 && is_of_stateful_set(first) {
            message += " They will never come if the StatefulSet makes one pod at a time: set its podManagementPolicy to Parallel.";
        }
        Err(Cause::new(Reason::GroupIncomplete, message))
    }
}

/// The victims of each plan that has begun to evict these members' group. A replacement must not count on them.
fn next_to_go<'a>(members: &[&Pod], ledger: &'a Ledger) -> BTreeSet<&'a Uid> {
    let plans: BTreeSet<_> = members.iter().flat_map(|pod| ledger.nominations_naming(&pod.key)).collect();
    let plans = plans.into_iter().filter_map(|key| ledger.nomination(key)).map(|(_, plan)| plan);
    let mut going = BTreeSet::new();
    for plan in plans.filter(|plan| plan.means == Means::Evict) {
        let removed = plan.victims.iter().filter(|victim| ledger.was_removed(victim));
        let begun: BTreeSet<_> = removed.filter_map(|victim| victim.group).collect();
        let following =
            plan.victims.iter().filter(|victim| victim.group.is_some_and(|it| begun.contains(&it)));
        going.extend(following.map(|victim| &victim.uid));
    }
    going
}

fn is_of_stateful_set(pod: &Pod) -> bool {
    pod.scheduling().labels.contains_key("statefulset.kubernetes.io/pod-name")
        || pod.group_key().is_some_and(
            |key| matches!(key.name, GroupName::Controller { kind, .. } if kind == "StatefulSet"),
        )
}

/// The rules for placing these pods together, once their group is whole. `topology` overrides their annotations.
pub fn group_rules(
    pods: &[Needs],
    ledger: &Ledger,
    topology: Option<&GroupTopology>,
) -> Result<GroupRules, Cause> {
    let refuse = |message: String| Err(Cause::new(Reason::InvalidGroup, message));
    if let Some(first) = pods.first().filter(|_| pods.len() > MAX_GROUP) {
        let name = &first.pod.key.name;
        return refuse(format!(
            "The group of pod {name} has {} pods, and at most {MAX_GROUP} are placed together.",
            pods.len()
        ));
    }
    let groups = AskedGroup::all_in(pods, ledger);
    let mut rules = GroupRules { topology: topology.cloned().unwrap_or_default(), ..GroupRules::default() };
    for group in &groups {
        let terms = group.terms(topology)?;
        let first = group.asked[0];
        if topology.is_none() && terms.topology != GroupTopology::default() {
            check_labels(first, &terms.topology, ledger)?;
            if groups.len() > 1 {
                return refuse(format!(
                    "Pod {} has a topology for its own group, so the pods of another cannot be placed in the same call.",
                    first.key.name
                ));
            }
            rules.topology = terms.topology;
        }
        group.check_whole(terms.size.unwrap_or(1))?;
        rules.running.extend(group.running());
    }
    if let Some(label) = topology.and_then(|topology| unknown_label(topology, ledger)) {
        return refuse(format!("The topology names the label {}, which no node has.", quoted(label)));
    }
    if let Some(label) = &rules.topology.required {
        rules.domains.extend(rules.running.iter().filter_map(|node| node.labels.get(label)).cloned());
        rules.domains.extend(groups.iter().filter_map(|group| group.narrowed_to(label)));
    }
    check_consumers(pods).map(|()| rules)
}

/// Fails if no node has one of the labels that the pod, or its PodGroup, names.
fn check_labels(pod: &Pod, topology: &GroupTopology, ledger: &Ledger) -> Result<(), Cause> {
    let Some(label) = unknown_label(topology, ledger) else { return Ok(()) };
    let problem = format!("names the label {}, which no node has", quoted(label));
    Err(match ledger.pod_group_of(pod).filter(|group| group.topology_key.as_ref() == Some(label)) {
        Some(group) => Cause::new(
            Reason::InvalidGroup,
            format!("PodGroup {} of pod {} {problem}.", group.key.name, pod.key.name),
        ),
        None if topology.required.as_ref() == Some(label) => {
            invalid(pod, REQUIRED_TOPOLOGY_ANNOTATION, problem)
        }
        None => invalid(pod, PREFERRED_TOPOLOGY_ANNOTATION, problem),
    })
}

fn unknown_label<'a>(topology: &'a GroupTopology, ledger: &Ledger) -> Option<&'a Name> {
    topology.labels().find(|label| !ledger.nodes().any(|node| node.labels.contains_key(label)))
}

/// A claim that would have too many consumers rules out every placement.
fn check_consumers(pods: &[Needs]) -> Result<(), Cause> {
    let mut consumers = BTreeMap::new();
    for needs in pods {
        let limit = needs.features.max_consumers;
        for need in needs
            .distinct()
            .filter(|need| !need.for_group && need.claim().is_none_or(|claim| !needs.has_reservation(claim)))
        {
            let count = consumers
                .entry(&need.key)
                .or_insert(need.claim().map_or(0, |claim| claim.reserved_for.len()));
            *count += 1;
            if *count > limit && pods.len() > 1 {
                let message = format!(
                    "With this group, ResourceClaim {} would have more than {limit} consumers, the most that it can have. Reserve it for a PodGroup, or spread the pods over more claims.",
                    need.key.name
                );
                return Err(Cause::new(Reason::TooManyConsumers, message));
            }
        }
    }
    Ok(())
}

/// How many of these waiting pods of one group must be placed together for it to be whole.
pub fn still_needed(pods: &[Needs], ledger: &Ledger) -> usize {
    let lacking = |group: &AskedGroup| {
        group.terms(None).map_or(pods.len(), |terms| terms.size.unwrap_or(1).saturating_sub(group.placed()))
    };
    AskedGroup::all_in(pods, ledger).iter().map(lacking).sum()
}

/// The label of which all members of the pod's group must have one value.
pub fn required_label(pod: &Pod, ledger: &Ledger) -> Option<Name> {
    GroupTerms::of(pod, ledger).ok()?.topology.required
}

/// The priority with which these pods preempt: the lowest among them and the live members of their groups.
pub fn group_priority<'a>(pods: impl IntoIterator<Item = &'a Pod>, ledger: &Ledger) -> i32 {
    let mut groups = BTreeSet::new();
    let mut lowest = i32::MAX;
    for pod in pods {
        lowest = lowest.min(ledger.priority_of(pod));
        groups.extend(whole_group_of(pod, ledger));
    }
    let members = groups.iter().flat_map(|group| ledger.members_of(group));
    members
        .filter(|pod| !pod.deleting && !pod.is_done())
        .map(|pod| ledger.priority_of(pod))
        .fold(lowest, i32::min)
}

/// With fewer running members than this, the pod's group is of no use and is evicted whole. A group that cannot be read
/// needs them all.
pub fn fewest_running(pod: &Pod, ledger: &Ledger) -> usize {
    match ledger.pod_group_of(pod).and_then(|group| group.disruption_mode) {
        Some(DisruptionMode::Single) => 1,
        Some(DisruptionMode::All) => usize::MAX,
        None => GroupTerms::of(pod, ledger).map_or(usize::MAX, |terms| terms.size.unwrap_or(1)),
    }
}

/// The group with which the pod must be placed. A pinned pod has its node already, and a PodGroup may ask for nothing.
pub fn gang_of(pod: &Pod, ledger: &Ledger) -> Option<GroupKey> {
    whole_group_of(pod, ledger).filter(|_| pod.node.is_none() && !pod.is_done())
}

/// The pod's group, if that has a size or a topology.
pub fn whole_group_of(pod: &Pod, ledger: &Ledger) -> Option<GroupKey> {
    let key = pod.group_key()?;
    GroupTerms::of(pod, ledger).map_or(true, |terms| terms != GroupTerms::default()).then_some(key)
}
