//! What the annotations of a group's pods, or their PodGroup, ask for.

use std::collections::BTreeMap;

use super::workload_size::size_of_workloads;
use crate::{
    ledger::Ledger,
    model::{
        Cause, DisruptionMode, GROUP_SIZE_ANNOTATION, GroupKey, GroupName, GroupTopology, MAX_GROUP, Name,
        ON_MEMBER_LOSS_ANNOTATION, OnMemberLoss, PREFERRED_TOPOLOGY_ANNOTATION, Pod,
        REQUIRED_TOPOLOGY_ANNOTATION, Reason, SEGMENT_SIZE_ANNOTATION, SEGMENT_TOPOLOGY_ANNOTATION, abridged,
    },
};

/// A group's size and topology.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupTerms {
    pub size: Option<usize>,
    pub topology: GroupTopology,
}

/// How one role of a group is cut into segments.
#[derive(Clone, Debug)]
pub(super) struct SegmentTerms {
    pub size: usize,
    pub label: Name,
}

impl SegmentTerms {
    /// None if the pod has neither annotation.
    pub fn of(pod: &Pod) -> Result<Option<Self>, Cause> {
        let Some(membership) = pod.membership() else { return Ok(None) };
        let size = membership.segment_size.as_ref().map(|text| pod_count(pod, SEGMENT_SIZE_ANNOTATION, text));
        let label = one_label(pod, SEGMENT_TOPOLOGY_ANNOTATION, &membership.segment_topology)?;
        let needs = |key, other| Err(invalid(pod, key, format!("needs {other} beside it")));
        match (size.transpose()?, label) {
            (Some(size), Some(label)) => Ok(Some(Self { size, label })),
            (Some(_), None) => needs(SEGMENT_SIZE_ANNOTATION, SEGMENT_TOPOLOGY_ANNOTATION),
            (None, Some(_)) => needs(SEGMENT_TOPOLOGY_ANNOTATION, SEGMENT_SIZE_ANNOTATION),
            (None, None) => Ok(None),
        }
    }

    /// Fails if no node has the label, which this pod names.
    pub fn check_label(&self, pod: &Pod, ledger: &Ledger) -> Result<(), Cause> {
        match is_unknown(&self.label, ledger) {
            true => Err(invalid(pod, SEGMENT_TOPOLOGY_ANNOTATION, names_unknown(&self.label))),
            false => Ok(()),
        }
    }
}

fn invalid(pod: &Pod, key: &str, problem: impl std::fmt::Display) -> Cause {
    Cause::new(Reason::InvalidGroup, format!("The annotation {key} of pod {} {problem}.", pod.key.name))
}

fn pod_count(pod: &Pod, key: &str, text: &str) -> Result<usize, Cause> {
    match text.trim().parse() {
        Ok(count @ 1..=MAX_GROUP) => Ok(count),
        _ => Err(invalid(pod, key, format!("is {}, which is no number from 1 to {MAX_GROUP}", quoted(text)))),
    }
}

fn labels(text: &Option<Name>) -> Vec<Name> {
    let parts = text.iter().flat_map(|text| text.split(','));
    parts.map(str::trim).filter(|label| !label.is_empty()).map(Name::from).collect()
}

fn one_label(pod: &Pod, key: &str, text: &Option<Name>) -> Result<Option<Name>, Cause> {
    match &labels(text)[..] {
        [_, _, ..] => Err(invalid(pod, key, "names several labels, and takes one")),
        labels => Ok(labels.first().cloned()),
    }
}

pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", abridged(text, 80))
}

impl GroupTerms {
    /// What these live members come to. Within one workload the newest pod decides, since it has the newest template, and
    /// all workloads must agree. `topology` overrides their annotations.
    pub fn of_group(
        members: &[&Pod],
        topology: Option<&GroupTopology>,
        ledger: &Ledger,
    ) -> Result<Self, Cause> {
        let deciding = newest_of_each_maker(members);
        let is_counted = |pod: &Pod| {
            pod.membership().is_some_and(|it| it.is_sized_by_workload())
                && ledger.pod_group_of(pod).is_none_or(|group| group.min_count.is_none())
        };
        let all = size_of_workloads(
            &Vec::from_iter(deciding.iter().copied().filter(|pod| is_counted(pod))),
            ledger,
        )?;
        let mut deciding = deciding.into_iter();
        let Some(first) = deciding.next() else { return Ok(Self::default()) };
        let terms_of = |pod: &Pod| {
            Self::of(pod, ledger).map(|terms| Self {
                size: if is_counted(pod) { Some(all) } else { terms.size },
                topology: topology.cloned().unwrap_or(terms.topology),
            })
        };
        let mut terms = terms_of(first)?;
        for pod in deciding.filter(|pod| pod.scheduling().membership != first.scheduling().membership) {
            let mut own = terms_of(pod)?;
            if is_in_replica(pod) {
                own.take_missing_topology(&terms);
                terms.take_missing_topology(&own);
            }
            if let Some((key, [own, leads])) = own.difference(&terms) {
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

    /// A topology on either template of a LeaderWorkerSet holds for the whole replica.
    fn take_missing_topology(&mut self, other: &Self) {
        let GroupTopology { required, preferred } = &mut self.topology;
        *required = required.take().or_else(|| other.topology.required.clone());
        if preferred.is_empty() {
            preferred.clone_from(&other.topology.preferred);
        }
    }

    /// What a PodGroup says comes before the annotations.
    fn of(pod: &Pod, ledger: &Ledger) -> Result<Self, Cause> {
        let mut terms = Self::annotated(pod)?;
        // Kueue may have admitted only a part of the pod's Job.
        if let Some(admitted) = ledger.kueue_workload_of(pod).and_then(|workload| workload.partial_count()) {
            terms.size = terms.size.map(|size| size.min(admitted.max(1)));
        }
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
        if let Some(text) =
            membership.on_member_loss.as_ref().filter(|text| OnMemberLoss::parse(text).is_none())
        {
            return Err(invalid(
                pod,
                ON_MEMBER_LOSS_ANNOTATION,
                format!("is {}, and must be restart or wait", quoted(text)),
            ));
        }
        let required = one_label(pod, REQUIRED_TOPOLOGY_ANNOTATION, &membership.required_topology)?;
        let preferred = labels(&membership.preferred_topology);
        if preferred.len() > GroupTopology::MAX_PREFERRED {
            return Err(invalid(
                pod,
                PREFERRED_TOPOLOGY_ANNOTATION,
                format!("names more than {} labels", GroupTopology::MAX_PREFERRED),
            ));
        }
        Ok(Self {
            size: match &membership.size {
                // One pod does not tell how many `all` are, but only that none can be spared.
                Some(_) if membership.is_sized_by_workload() => Some(MAX_GROUP),
                text => text.as_ref().map(|text| pod_count(pod, GROUP_SIZE_ANNOTATION, text)).transpose()?,
            },
            topology: GroupTopology { required, preferred },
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

fn is_in_replica(pod: &Pod) -> bool {
    pod.membership().is_some_and(|membership| matches!(membership.name, GroupName::Replica { .. }))
}

/// In the order given. A pod without a maker stands for itself, and so does each pod of a replica.
fn newest_of_each_maker<'a>(members: &[&'a Pod]) -> Vec<&'a Pod> {
    let age = |pod: &Pod| (pod.node.is_none(), pod.created);
    let mut deciding = Vec::<&Pod>::new();
    let mut positions = BTreeMap::new();
    for pod in members {
        let maker = pod.maker().filter(|_| !is_in_replica(pod));
        let at = maker
            .map_or(deciding.len(), |it| *positions.entry((&it.kind, &it.name)).or_insert(deciding.len()));
        match deciding.get_mut(at) {
            Some(newest) if age(pod) > age(newest) => *newest = pod,
            Some(_) => {}
            None => deciding.push(pod),
        }
    }
    deciding
}

/// Fails if no node has one of the labels that the pod, or its PodGroup, names.
pub(super) fn check_labels(pod: &Pod, topology: &GroupTopology, ledger: &Ledger) -> Result<(), Cause> {
    let Some(label) = unknown_label(topology, ledger) else { return Ok(()) };
    let problem = names_unknown(label);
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

fn names_unknown(label: &Name) -> String {
    format!("names the label {}, which no node has", quoted(label))
}

fn is_unknown(label: &Name, ledger: &Ledger) -> bool {
    !ledger.nodes().any(|node| node.labels.contains_key(label))
}

pub(super) fn unknown_label<'a>(topology: &'a GroupTopology, ledger: &Ledger) -> Option<&'a Name> {
    topology.labels().find(|label| is_unknown(label, ledger))
}

/// The label of which all members of the pod's group must have one value.
pub fn required_label(pod: &Pod, ledger: &Ledger) -> Option<Name> {
    let stated = |pod: &Pod| GroupTerms::of(pod, ledger).ok()?.topology.required;
    let replica = pod.group_key().filter(|_| is_in_replica(pod));
    stated(pod).or_else(|| ledger.members_of(&replica?).filter(|it| !it.deleting).find_map(|it| stated(it)))
}

/// The node labels that the pod or its PodGroup names, for the group or for its segments.
pub fn topology_labels(pod: &Pod, ledger: &Ledger) -> Vec<Name> {
    let topology = GroupTerms::of(pod, ledger).unwrap_or_default().topology;
    topology.labels().cloned().chain(SegmentTerms::of(pod).ok().flatten().map(|terms| terms.label)).collect()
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

/// The pod's group, if that has a size, a topology or segments.
pub fn whole_group_of(pod: &Pod, ledger: &Ledger) -> Option<GroupKey> {
    let key = pod.group_key()?;
    let has_terms = GroupTerms::of(pod, ledger).map_or(true, |terms| terms != GroupTerms::default());
    (has_terms || pod.membership().is_some_and(|it| it.has_segments())).then_some(key)
}
