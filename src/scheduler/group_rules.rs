//! Whether the group of a request's pods is whole, and how close together it must be.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    GroupTerms, Segment, counts_for, finished_members,
    group_terms::{check_labels, quoted, unknown_label},
    live_members, run_of,
    segments::segments_of,
    whole_group_of,
};
use crate::{
    claims::Needs,
    ledger::Ledger,
    model::{
        Cause, GroupKey, GroupName, GroupTopology, MAX_GROUP, Name, Node, NodeName, Pod, PodKey, Reason,
        WorkloadKind,
    },
};

/// How close together a group's pods must be.
#[derive(Clone, Debug, Default)]
pub struct GroupRules {
    pub topology: GroupTopology,
    /// The nodes of the members that run already.
    pub running: Vec<Arc<Node>>,
    /// By role and rank.
    pub segments: Vec<Segment>,
    /// The values of the required label where members run, or to which they were narrowed.
    domains: BTreeSet<Name>,
}

impl GroupRules {
    /// Whether the node is in a required domain that the group may still use.
    pub(crate) fn admits(&self, node: &Node) -> bool {
        self.topology.required.iter().all(|label| node.labels.get(label).is_some_and(|it| self.is_open(it)))
    }

    /// Whether the group may still use this value of its required label.
    pub(crate) fn is_open(&self, value: &Name) -> bool {
        self.domains.is_empty() || self.domains.contains(value)
    }

    /// Whether no member has a node or a domain yet.
    pub(super) fn is_open_to_any_domain(&self) -> bool {
        self.running.is_empty() && self.domains.is_empty()
    }

    /// Whether anything but each pod's own spec bears on its node.
    pub fn limits_nodes(&self) -> bool {
        self.topology.labels().next().is_some() || !self.segments.is_empty()
    }

    /// The labels of which the pod must keep its node's value: that of its segment, and the group's required one.
    pub fn binding_labels(&self, pod: &PodKey) -> impl Iterator<Item = &Name> {
        let segment = self.segments.iter().find(|segment| segment.pods.contains(pod));
        let own = segment.map(|it| &it.label).filter(|label| Some(*label) != self.topology.required.as_ref());
        own.into_iter().chain(&self.topology.required)
    }

    /// Other things being equal, segments share domains.
    fn prefer_labels_of_segments(&mut self) {
        for Segment { label, .. } in &self.segments {
            if self.topology.preferred.len() < GroupTopology::MAX_PREFERRED
                && self.topology.labels().all(|it| it != label)
            {
                self.topology.preferred.push(label.clone());
            }
        }
    }
}

/// The pods of a request that are in one group, with those of its members that the request leaves out.
struct AskedGroup<'a> {
    key: Option<GroupKey>,
    /// Not empty.
    asked: Vec<&'a Pod>,
    others: Vec<&'a Pod>,
    ledger: &'a Ledger,
}

impl<'a> AskedGroup<'a> {
    /// Pods that nothing ties to a group, such as drafts, are in one because they are asked for together.
    fn all_in(pods: impl Iterator<Item = &'a Pod> + Clone, ledger: &'a Ledger) -> Vec<Self> {
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for pod in pods.clone() {
            if let Some(key) = pod.group_key() {
                by_key
                    .entry(Some(key).filter(|key| !matches!(key.name, GroupName::Pod(_))))
                    .or_default()
                    .push(pod);
            }
        }
        let names: BTreeSet<_> = pods.map(|pod| &pod.key).collect();
        let group = |(key, asked): (Option<GroupKey>, _)| {
            let live = key.iter().flat_map(|key| live_members(key, ledger));
            let others = live.map(Arc::as_ref).filter(|pod| !names.contains(&pod.key)).collect();
            Self { key, asked, others, ledger }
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

    /// Whether the pod counts for the run that is asked for first.
    fn is_in_run(&self) -> impl Fn(&Pod) -> bool {
        let run = self.asked.iter().find_map(|pod| run_of(pod, self.ledger));
        move |pod| counts_for(run, pod, self.ledger)
    }

    fn others_in_run(&self) -> impl Iterator<Item = &&'a Pod> {
        let is_in_run = self.is_in_run();
        self.others.iter().filter(move |pod| is_in_run(pod))
    }

    /// How many live members have had their turn. Among gated ones, so have those that are with their scheduler.
    fn placed(&self) -> usize {
        let is_gated = self.is_gated();
        let has_had_turn =
            |pod: &&&Pod| self.node_of(pod).is_some() || (is_gated && !pod.unbound().is_gated());
        self.others_in_run().filter(has_had_turn).count()
    }

    /// How many members count toward this size, beside those that are asked for.
    fn counted(&self, size: usize) -> usize {
        let live: Vec<_> = self.asked.iter().chain(self.others_in_run()).copied().collect();
        self.placed() + self.key.as_ref().map_or(0, |key| finished_members(key, &live, size, self.ledger))
    }

    fn still_needed(&self) -> Option<usize> {
        let size = self.terms(None).ok()?.size.unwrap_or(1);
        Some(size.saturating_sub(self.counted(size)))
    }

    fn running(&self) -> impl Iterator<Item = Arc<Node>> {
        self.others.iter().filter_map(|pod| self.ledger.node(self.node_of(pod)?)).cloned()
    }

    /// The value of the label to which members were narrowed that have no node yet.
    fn narrowed_to(&self, label: &Name) -> Option<Name> {
        self.others.iter().find_map(|pod| pod.narrowed_to(label)).filter(|_| self.is_gated()).cloned()
    }

    fn terms(&self, topology: Option<&GroupTopology>) -> Result<GroupTerms, Cause> {
        GroupTerms::of_group(&[&self.asked[..], &self.others].concat(), topology, self.ledger)
    }

    fn check_whole(&self, size: usize) -> Result<(), Cause> {
        let first = self.asked[0];
        let placed = self.counted(size);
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
        let left_out = self.others_in_run().count() - self.placed();
        if let Some(never) = never {
            message += &format!(" {never}");
        } else if left_out > 0 && self.is_gated() {
            message += &format!(" Of those, {left_out} exist, and have other scheduling gates.");
        } else if left_out > 0 {
            message += &format!(" Of those, {left_out} exist, and must be asked for in the same call.");
        } else if self.asked.len() == 1
            && is_of_stateful_set(first)
            && !(self.is_gated() && first.workloads().any(|key| self.ledger.workload(&key).is_some()))
        {
            message += " They will never come if the StatefulSet makes one pod at a time: set its podManagementPolicy to Parallel.";
        }
        Err(Cause::new(Reason::GroupIncomplete, message))
    }
}

fn is_of_stateful_set(pod: &Pod) -> bool {
    pod.scheduling().labels.contains_key("statefulset.kubernetes.io/pod-name")
        || pod.maker().is_some_and(|maker| maker.is(WorkloadKind::StatefulSet))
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
    let groups = AskedGroup::all_in(pods.iter().map(|needs| &*needs.pod), ledger);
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
        rules.segments.extend(segments_of(&group.asked, &group.others, ledger)?);
    }
    if let Some(label) = topology.and_then(|topology| unknown_label(topology, ledger)) {
        return refuse(format!("The topology names the label {}, which no node has.", quoted(label)));
    }
    if let Some(label) = &rules.topology.required {
        rules.domains.extend(rules.running.iter().filter_map(|node| node.labels.get(label)).cloned());
        rules.domains.extend(groups.iter().filter_map(|group| group.narrowed_to(label)));
    }
    rules.prefer_labels_of_segments();
    check_consumers(pods).map(|()| rules)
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
    let groups = AskedGroup::all_in(pods.iter().map(|needs| &*needs.pod), ledger);
    groups.iter().map(|group| group.still_needed().unwrap_or(pods.len())).sum()
}

/// The first of these waiting pods that make their group whole, which is one at least.
pub fn first_needed<'a>(pods: &'a [Needs], ledger: &Ledger) -> &'a [Needs] {
    &pods[..still_needed(pods, ledger).max(1).min(pods.len())]
}

/// Whether these waiting pods are all that keeps a group which has started from being whole.
pub fn is_replacement(pods: &[Arc<Pod>], ledger: &Ledger) -> bool {
    let runs =
        |pod: &Arc<Pod>| pod.node.is_some() && (pod.has_started() || Needs::of(ledger, pod).is_served());
    let is_short = |group: &AskedGroup| {
        let is_in_run = group.is_in_run();
        group.key.iter().flat_map(|key| live_members(key, ledger)).any(|pod| runs(pod) && is_in_run(pod))
            && group.still_needed() > Some(0)
    };
    AskedGroup::all_in(pods.iter().map(Arc::as_ref), ledger).iter().any(is_short)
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
    members.filter(|pod| pod.is_live()).map(|pod| ledger.priority_of(pod)).fold(lowest, i32::min)
}
