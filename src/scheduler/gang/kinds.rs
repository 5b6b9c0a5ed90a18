//! Sorts a group's pods into kinds. Pods of one kind can change places, so the search only counts them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    claims::{Need, Needs},
    ledger::Ledger,
    model::{
        Amount, CPU, ClaimKey, MEMORY, Name, Node, NodeRequirements, Pod, Scheduling, counts,
        is_extended_resource,
    },
    scheduler::{
        Checks, Filters, PreferenceScorer, Segment, Snapshot, digest, plain_spec, required_label,
        volumes::{shared_claims, volumes_digest},
    },
};

pub(super) type KindId = usize;

/// The pods of a group that can stand in for each other.
pub(super) struct PodKind<'a> {
    /// Positions in the request.
    pub members: Vec<usize>,
    /// Those of the last member. It is placed last, so its claims hold nothing while it stands for the others.
    pub needs: &'a Needs,
    /// Equal for kinds that ask for the same devices.
    pub claims: u64,
    /// The label of its pods' segments. They go only to nodes that have it.
    pub segment_label: Option<&'a Name>,
    /// The value of that label where the rest of their segments is.
    pub segment_domain: Option<&'a Name>,
    pub local: Filters,
    /// They have taken in the pods that are on nodes already.
    pub cluster_wide: Filters,
    /// So have these.
    pub preferences: Option<PreferenceScorer<'a>>,
}

impl PodKind<'_> {
    /// Whether its pods' segments let them go to the node.
    pub fn admits(&self, node: &Node) -> bool {
        let is_open = |value| self.segment_domain.is_none_or(|own| own == value);
        self.segment_label.is_none_or(|label| node.labels.get(label).is_some_and(is_open))
    }

    /// A copy that has no pods yet.
    pub fn without_members(&self) -> Self {
        Self {
            members: Vec::new(),
            local: self.local.clone(),
            cluster_wide: self.cluster_wide.clone(),
            preferences: self.preferences.clone(),
            ..*self
        }
    }

    /// How many pods are of this kind.
    pub fn count(&self) -> u32 {
        self.members.len() as u32
    }

    /// Roughly what one pod takes, to compare kinds by.
    pub fn bulk(&self) -> [u64; 3] {
        let requests = &self.needs.pod.requirements().requests;
        let specs = self.needs.distinct().filter_map(Need::valid_spec);
        let first_choices =
            specs.flat_map(|spec| &spec.requests).filter_map(|request| request.alternatives.first());
        let claimed = first_choices.map(|alternative| match alternative.amount {
            Amount::Exactly(count) => count,
            Amount::All => u64::from(u32::MAX),
        });
        let extended =
            requests.iter().filter(|(name, _)| is_extended_resource(name)).map(|(_, amount)| amount);
        [claimed.chain(extended).fold(0, u64::saturating_add), requests.get(CPU), requests.get(MEMORY)]
    }
}

/// By claim, how many of the pods use it.
pub(super) fn users(pods: &[Needs]) -> BTreeMap<&ClaimKey, usize> {
    counts(pods.iter().flat_map(Needs::distinct).map(|need| &need.key))
}

/// The bulkiest kind comes first.
pub(super) fn kinds<'a>(
    pods: &'a [Needs],
    segments: &'a [Segment],
    snapshot: &'a Snapshot,
    checks: Checks,
) -> Vec<PodKind<'a>> {
    let segment_of: BTreeMap<_, _> =
        segments.iter().flat_map(|it| it.pods.iter().map(move |pod| (pod, it))).collect();
    let users = users(pods);
    let selected = selected_labels(pods.iter().map(|needs| &*needs.pod), snapshot);
    let shared = Arc::new(shared_claims(pods.iter().map(|needs| &*needs.pod)));
    let mut positions = HashMap::new();
    let mut kinds = Vec::<PodKind>::new();
    for (position, needs) in pods.iter().enumerate() {
        let claims = claims_digest(needs, &users, snapshot.ledger());
        let terms = terms_digest(&needs.pod, &selected, snapshot.ledger());
        let local = Filters::local(&needs.pod, snapshot.ledger(), checks);
        let volumes = volumes_digest(&needs.pod, snapshot.ledger(), &shared);
        let segment = segment_of.get(&needs.pod.key);
        let segment_label = segment.map(|segment| &segment.label);
        let segment_domain = segment.and_then(|segment| segment.domain.as_ref());
        let key = (
            claims,
            (segment_label, segment_domain),
            needs.pod.requirements(),
            local.clone(),
            terms,
            volumes,
            &needs.pod.scheduling().preferences,
        );
        let at = *positions.entry(key).or_insert(kinds.len());
        if at == kinds.len() {
            let cluster_wide = snapshot.cluster_wide(&needs.pod, checks).sharing(&shared);
            let preferences = snapshot.preferences(&needs.pod, checks);
            kinds.push(PodKind {
                members: Vec::new(),
                needs,
                claims,
                segment_label,
                segment_domain,
                local,
                cluster_wide,
                preferences,
            });
        }
        kinds[at].members.push(position);
        kinds[at].needs = needs;
    }
    kinds.sort_by_cached_key(|kind| Reverse(kind.bulk()));
    kinds
}

/// Equal for pods that are the same to each other's affinity and spread, which read only the `selected` labels.
pub(super) fn terms_digest(pod: &Pod, selected: &BTreeSet<&Name>, ledger: &Ledger) -> u64 {
    let Scheduling { requirements, labels, affinity, anti_affinity, spread, .. } = pod.scheduling();
    let labels: Vec<_> = labels.iter().filter(|(key, _)| selected.contains(key)).collect();
    let counted_nodes = spread.first().map(|_| {
        let NodeRequirements { node_selector, node_affinity, tolerations, .. } = &**requirements;
        (node_selector, node_affinity, tolerations, required_label(pod, ledger))
    });
    digest((&pod.key.namespace, labels, affinity, anti_affinity, spread, counted_nodes))
}

/// A claim that is shared, or that has anything to it but its requests, counts by its name.
fn claims_digest(needs: &Needs, users: &BTreeMap<&ClaimKey, usize>, ledger: &Ledger) -> u64 {
    let claim = |need: &Need| match plain_spec(need, ledger).filter(|_| users[&need.key] == 1) {
        Some(spec) => digest((&need.entry, spec)),
        None => digest((&need.entry, &need.key)),
    };
    let claims: Vec<_> = needs.distinct().map(claim).collect();
    let containers: Vec<_> = needs.pod.containers.iter().map(|c| (c.transient, &c.requests)).collect();
    let has_history =
        !needs.earmarked.is_empty() || needs.pod.node.is_some() || needs.pod.extended_claim.is_some();
    digest((claims, containers, has_history.then_some(&needs.pod.key)))
}

/// The keys of the pod labels that some affinity term or spread reads. The others, such as an index, set no pod apart.
pub(super) fn selected_labels<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    snapshot: &'a Snapshot,
) -> BTreeSet<&'a Name> {
    let own = pods.map(Pod::scheduling).flat_map(|pod| {
        let terms = pod.affinity.iter().chain(&pod.anti_affinity).map(|term| &term.pods);
        terms.chain(pod.spread.iter().map(|constraint| &constraint.pods))
    });
    let nodes = snapshot.nodes.with_anti_affinity();
    let others = nodes.flat_map(|info| info.pods()).flat_map(|pod| &pod.scheduling().anti_affinity);
    own.chain(others.map(|term| &term.pods)).flatten().flatten().map(|requirement| &requirement.key).collect()
}
