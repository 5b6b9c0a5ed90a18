//! Counts the pods that exist by what they ask for.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{
    ledger::Ledger,
    model::{
        Amount, CLASS_RESOURCE_PREFIX, CPU, ClaimKey, ClaimSpec, Class, ClassName, Constraint,
        ConstraintKind, Entry, MEMORY, Name, Node, Phase, Pod, Quantity, Source, named,
    },
};

/// Past these a pod is not learned from: it is rare, and its selectors would be run on every device.
const MAX_REQUESTS: usize = 8;
const MAX_SELECTORS: usize = 4;
const MAX_SELECTOR_BYTES: usize = 1024;
const MAX_DEVICES: u64 = 32;

/// The waiting pods of one namespace count for this part of the placed pods' devices at most, or for a few.
const WAITING_SHARE: f64 = 0.25;
const WAITING_DEVICES: f64 = 16.0;

/// Which devices a request may take.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Match {
    /// Those of a class that pass these further selectors.
    Class { class: ClassName, selectors: Vec<Name> },
    /// Those of a device plugin's resource. Such a part is the only one of its shape.
    Plugin(Name),
}

/// What a request wants of one device.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ask {
    pub matching: Match,
    pub capacity: Vec<(Name, Quantity)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Part {
    pub ask: Ask,
    pub count: u32,
    /// The attribute that its devices must share with those of other such parts.
    pub alike_in: Option<Name>,
}

/// The pods that ask for the same devices, and for about the same CPU and memory.
#[derive(Clone, Debug, Default)]
pub(super) struct Tally {
    pub pods: f64,
    /// How many of them have their devices.
    pub placed: f64,
    /// CPU and memory: summed over the pods, and over the placed ones, and the least of any.
    pub requested: [f64; 2],
    pub requested_by_placed: [f64; 2],
    pub least: [u64; 2],
}

impl Tally {
    pub fn add(&mut self, other: &Self, weight: f64) {
        for i in 0..2 {
            self.requested[i] += weight * other.requested[i];
            self.requested_by_placed[i] += other.requested_by_placed[i];
            self.least[i] = if self.pods > 0.0 { self.least[i].min(other.least[i]) } else { other.least[i] };
        }
        self.pods += weight * other.pods;
        self.placed += other.placed;
    }
}

/// By devices, and by the magnitudes of CPU and memory.
pub(super) type Census = BTreeMap<(Vec<Part>, [u16; 2]), Tally>;

pub(super) fn devices(parts: &[Part]) -> f64 {
    parts.iter().map(|part| f64::from(part.count)).sum()
}

/// Equal for amounts that are within a fifth or so of each other.
fn magnitude(amount: u64) -> u16 {
    ((amount as f64).max(1.0).log2() * 4.0) as u16
}

/// What a pod asks of DRA, or of one device plugin.
#[derive(PartialEq, Eq, Hash)]
enum Wanted<'a> {
    /// Its claims, and by class the extended resources that DRA backs.
    Claims(Vec<&'a Arc<ClaimSpec>>, BTreeMap<ClassName, u64>),
    Plugin(&'a Name, u64),
}

impl Wanted<'_> {
    fn parts(self) -> Option<Vec<Part>> {
        match self {
            Self::Claims(specs, backed) => parts(&specs, backed),
            Self::Plugin(resource, count) => {
                let ask = Ask { matching: Match::Plugin(resource.clone()), capacity: Vec::new() };
                (count <= MAX_DEVICES).then(|| vec![Part { ask, count: count as u32, alike_in: None }])
            }
        }
    }
}

pub(super) fn census<'a>(pods: impl Iterator<Item = &'a Arc<Pod>>, ledger: &'a Ledger) -> Census {
    let mut shared = BTreeSet::new();
    // Most pods are like others, so few have their requests looked at closely.
    let mut alike = HashMap::<_, Tally>::new();
    for pod in pods.filter(|pod| !pod.is_done()) {
        let specs: Vec<_> =
            pod.entries.iter().filter_map(|entry| spec(pod, entry, ledger, &mut shared)).collect();
        let least = [CPU, MEMORY].map(|name| pod.requirements().requests.get(name));
        let node = ledger.node_of(pod);
        let (backed, from_plugins) = extended(pod, node.and_then(|name| ledger.node(name)), ledger);
        let claimed = (Wanted::Claims(specs, backed), is_placed(pod, ledger));
        // A kubelet fails a pinned pod that its plugins cannot serve, so there a node is proof enough.
        for (wanted, is_placed) in from_plugins.into_iter().map(|it| (it, node.is_some())).chain([claimed]) {
            let placed = f64::from(u8::from(is_placed));
            let requested = least.map(|amount| amount as f64);
            let key = (wanted, least.map(magnitude), (!is_placed).then_some(&pod.key.namespace));
            let one = Tally {
                pods: 1.0,
                placed,
                requested,
                requested_by_placed: requested.map(|amount| amount * placed),
                least,
            };
            alike.entry(key).or_default().add(&one, 1.0);
        }
    }
    let described = alike.into_iter().filter_map(|((wanted, magnitudes, waiting_in), tally)| {
        Some(((wanted.parts()?, magnitudes), waiting_in, tally))
    });
    let mut described: Vec<_> = described.collect();
    described.sort_by(|a, b| (&a.0, a.1, a.2.least).cmp(&(&b.0, b.1, b.2.least)));
    let mut asked = BTreeMap::<_, f64>::new();
    described.iter().for_each(|((parts, _), waiting_in, tally)| {
        *asked.entry(*waiting_in).or_default() += devices(parts) * tally.pods
    });
    let allowed = WAITING_DEVICES.max(WAITING_SHARE * asked.get(&None).unwrap_or(&0.0));
    let mut census = Census::new();
    for (key, waiting_in, tally) in described {
        let weight = waiting_in.map_or(1.0, |_| (allowed / asked[&waiting_in]).min(1.0));
        census.entry(key).or_default().add(&tally, weight);
    }
    census
}

/// A node alone proves nothing, since anyone can pin a pod that then waits.
fn is_placed(pod: &Pod, ledger: &Ledger) -> bool {
    pod.phase == Phase::Running
        || ledger.binding(&pod.key).is_some()
        || ledger.claims_of(&pod.key).any(|claim| claim.allocation.is_some())
}

/// A claim that several pods name counts for the first.
fn spec<'a>(
    pod: &Pod,
    entry: &Entry,
    ledger: &'a Ledger,
    shared: &mut BTreeSet<&'a ClaimKey>,
) -> Option<&'a Arc<ClaimSpec>> {
    let claim = match &entry.source {
        Source::Template(name) => match ledger.template(&pod.template_key(name)) {
            Some(template) => return template.spec.as_ref().ok(),
            None => named(&pod.recorded, &entry.name)?.as_ref()?,
        },
        Source::Claim(name) => name,
    };
    ledger.claim(&pod.claim_key(claim)).filter(|claim| shared.insert(&claim.key))?.spec.as_ref().ok()
}

/// The pod's extended resources: by class those that DRA backs, and then those of device plugins. Until the pod has a
/// node, one that may be either counts as both.
fn extended<'a>(
    pod: &'a Pod,
    node: Option<&Arc<Node>>,
    ledger: &'a Ledger,
) -> (BTreeMap<ClassName, u64>, Vec<Wanted<'a>>) {
    let is_offered = |resource: &Name| node.map(|node| node.plugin_resources.contains(resource));
    let mut counts = BTreeMap::<_, u64>::new();
    for (resource, count) in pod
        .containers
        .iter()
        .filter(|container| !container.transient)
        .flat_map(|container| &container.requests)
    {
        let backs = |class: &&Arc<Class>| {
            class.extended_resource.as_ref() == Some(resource)
                || resource.strip_prefix(CLASS_RESOURCE_PREFIX) == Some(&class.name)
        };
        if let Some(class) =
            ledger.classes().values().find(backs).filter(|_| *count > 0 && is_offered(resource) != Some(true))
        {
            let sum = counts.entry(class.name.clone()).or_default();
            *sum = sum.saturating_add(*count);
        }
    }
    let requests = ledger.extended_resources.requests_of(pod);
    let from_plugins = requests.filter(|(resource, _)| is_offered(resource) != Some(false));
    (counts, from_plugins.map(|(resource, count)| Wanted::Plugin(resource, count)).collect())
}

/// Each request by its first alternative. Admin access takes nothing, and `All` takes what there is.
fn parts(specs: &[&Arc<ClaimSpec>], extended: BTreeMap<ClassName, u64>) -> Option<Vec<Part>> {
    let mut counts = BTreeMap::<_, u64>::new();
    for (class, count) in extended {
        counts.insert(
            (Ask { matching: Match::Class { class, selectors: Vec::new() }, capacity: Vec::new() }, None),
            count,
        );
    }
    for spec in specs {
        let constraint = spec.constraints.iter().find(|constraint| constraint.kind == ConstraintKind::Match);
        for request in &spec.requests {
            let Some(first) = request.alternatives.first().filter(|first| !first.admin_access) else {
                continue;
            };
            let Amount::Exactly(count) = first.amount else { continue };
            if first.selectors.len() > MAX_SELECTORS
                || first.selectors.iter().any(|text| text.len() > MAX_SELECTOR_BYTES)
            {
                return None;
            }
            let covers = |c: &&Constraint| c.covers(request, first);
            let ask = Ask {
                matching: Match::Class { class: first.class.clone(), selectors: first.selectors.clone() },
                capacity: first.capacity.clone(),
            };
            let sum =
                counts.entry((ask, constraint.filter(covers).map(|c| c.attribute.clone()))).or_default();
            *sum = sum.saturating_add(count);
        }
    }
    let is_ordinary = (1..=MAX_REQUESTS).contains(&counts.len())
        && counts.values().all(|count| (1..=MAX_DEVICES).contains(count));
    is_ordinary.then(|| {
        counts
            .into_iter()
            .map(|((ask, alike_in), count)| Part { ask, count: count as u32, alike_in })
            .collect()
    })
}
