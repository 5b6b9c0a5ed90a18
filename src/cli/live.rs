//! Reads just the kinds that one question needs, and says what the user's role hides of them.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    lister::{KINDS, Lister},
    options::Tuning,
    page,
    page::Page,
    world::{Objects, World},
};
use crate::{
    cluster::{CallError, Connection},
    input::{Details, Extras, PodDetails, Unlisted},
    ledger::Ledger,
    model::{Kind, Pod, PodKey},
    scheduler::Scorer,
    wire,
    wire::{Detail, Resource, Source},
};

/// Something that could not be read, and how that bends the answer.
#[derive(Clone, Serialize)]
pub struct Gap {
    #[serde(skip)]
    pub kind: Option<Kind>,
    /// The user's own namespace could be read.
    #[serde(skip)]
    pub partial: bool,
    pub what: String,
    pub effect: &'static str,
    cause: String,
}

impl Gap {
    /// What a dump lacks of the kinds that pods are placed by, and of these further resources.
    pub fn all_in(extras: &Extras, further: &[&str]) -> Vec<Self> {
        let gap = |Unlisted { resource, except }: &Unlisted| {
            let kind = KINDS.into_iter().find(|kind| Source::of(*kind).plural == resource);
            let effect = kind
                .map(effect)
                .or(further.contains(&resource.as_str()).then_some("what they say is unknown"))?;
            let scope = except.as_ref().map(|own| format!(" outside namespace {own}")).unwrap_or_default();
            let what = format!("{resource}{scope} (no right to list them)");
            Some(Self { kind, partial: except.is_some(), what, effect, cause: "forbidden".into() })
        };
        extras.unseen().iter().filter_map(gap).collect()
    }

    pub fn undecoded(error: &wire::DecodeError) -> Self {
        let cause = error.fault.to_string();
        Self { kind: None, partial: true, what: error.to_string(), effect: "it is left out", cause }
    }

    /// Whether it is unknown which devices there are, or which are in use.
    pub fn hides_devices(&self) -> bool {
        matches!(self.kind, Some(Kind::Claim | Kind::Slice | Kind::Class))
    }
}

pub fn show_gaps(page: &mut Page, gaps: &[Gap]) {
    if !gaps.is_empty() {
        page.heading("Could not see");
    }
    for Gap { what, effect, .. } in gaps {
        page.line(1, [page::styled(page::WARY, what), page::plain(format!(": {effect}"))]);
    }
}

fn effect(kind: Kind) -> &'static str {
    match kind {
        Kind::Claim => "which devices they hold is unknown",
        Kind::Slice => "their devices are unknown",
        Kind::Class => "what requests match is unknown",
        Kind::Template => "claims that are yet to be created are unknown",
        Kind::Node => "node labels, taints and resources are not checked",
        Kind::Pod => "nodes look emptier than they are",
        Kind::TaintRule => "taints that they add are missing",
        Kind::Context => "which nodes a driver refuses is unknown",
        Kind::PodGroup => "their size, topology and claims are unknown",
        Kind::DisruptionBudget => "they may forbid the evictions that would help",
        Kind::Job => "they may count evictions as failures",
        Kind::Namespace | Kind::Topology | Kind::VolumeClaim | Kind::Volume => {
            "filters that depend on them may pass too many nodes"
        }
    }
}

pub struct Reader {
    lister: Lister,
    /// Where to look when the whole cluster may not be read.
    pub namespace: String,
    /// The pods in question may be in any namespace.
    pub all_namespaces: bool,
    objects: Objects,
    scorer: Scorer,
    gaps: Vec<Gap>,
}

impl Reader {
    pub fn connect(connection: &Connection, namespace: Option<&str>, tuning: &Tuning) -> Result<Self> {
        let scorer = tuning.scorer()?;
        let lister = Lister::connect(connection, namespace)?;
        Ok(Self {
            namespace: lister.namespace().into(),
            lister,
            all_namespaces: false,
            objects: Objects::new(tuning),
            scorer,
            gaps: Vec::new(),
        })
    }

    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.objects.pods()
    }

    /// What has been read so far.
    pub fn ledger(&self) -> &Ledger {
        &self.objects.ledger
    }

    pub fn details(&self) -> &Details {
        &self.objects.extras.details
    }

    /// The namespace of the pods in question, unless they may be in any.
    pub fn scope(&self) -> Option<String> {
        (!self.all_namespaces).then(|| self.namespace.clone())
    }

    pub fn keep_to(&mut self, namespace: &str) {
        self.namespace = namespace.into();
        self.all_namespaces = false;
    }

    /// Whether the kind could be listed, at least in the reader's namespace.
    pub fn sees(&self, kind: Kind) -> bool {
        self.gaps.iter().all(|gap| gap.kind != Some(kind) || gap.partial)
    }

    /// Reads the workloads, quotas or events in scope. Events are selected by their `reason`.
    pub fn add_details(&mut self, source: Source, reason: Option<&str>) -> Result<Option<Gap>> {
        let Some(resource) = self.lister.discover(source)? else { return Ok(None) };
        let scope = self.scope();
        let details = &mut self.objects.extras.details;
        let listed = match reason {
            Some(reason) => self.lister.select(resource, scope.as_deref(), "reason", reason).map(|items| {
                items.into_iter().for_each(|item| details.add(source.kind, item));
            }),
            None => self.lister.list_in(resource, scope.as_deref(), |raw| {
                details.add(source.kind, serde_json::from_str(raw.json()).unwrap_or_default());
            }),
        };
        match listed {
            Err(CallError::Forbidden(cause)) => {
                let what = format!("{} (no right to list them)", source.plural);
                Ok(Some(Gap { kind: None, partial: false, what, effect: "what they say is unknown", cause }))
            }
            other => Ok(other.map(|()| None)?),
        }
    }

    /// Reads claimant's Lease and webhook configurations.
    pub fn add_installation(&mut self) -> Result<()> {
        let extras = &mut self.objects.extras;
        self.lister.installation(|resource, json| drop(extras.take(resource.source.kind, json)))?;
        extras.header = Some(self.lister.header().clone());
        Ok(())
    }

    /// Reads one pod, if it exists. Listing pods takes another right than getting one.
    pub fn pod(&mut self, name: &str) -> Result<()> {
        let pod: Option<Box<RawValue>> =
            self.lister.get(Source::of(Kind::Pod), Some(&self.namespace), name)?;
        let Some(pod) = pod else { return Ok(()) };
        self.objects
            .extras
            .details
            .pods
            .insert(PodKey::new(&self.namespace, name), PodDetails::of(pod.get()));
        self.objects.add(wire::decode(Kind::Pod, pod.get(), Detail::Scoring)?);
        Ok(())
    }

    /// Reads every object of a kind, or fails.
    pub fn require(&mut self, kind: Kind) -> Result<()> {
        let resource = self.discover_dra(kind)?;
        Ok(self.list(resource, None, kind)?)
    }

    /// Reads what it may of a kind, and notes the rest.
    pub fn attempt(&mut self, kind: Kind) -> Result<()> {
        let resource = match kind {
            // Users who have no PodGroups need no right to them.
            Kind::PodGroup
                if self.pods().iter().all(|pod| {
                    pod.group.is_none() || !(self.all_namespaces || pod.key.namespace == self.namespace)
                }) =>
            {
                None
            }
            Kind::TaintRule | Kind::Context | Kind::PodGroup | Kind::Topology | Kind::DisruptionBudget => {
                self.lister.discover(Source::of(kind))?
            }
            _ => Some(self.discover_dra(kind)?),
        };
        let Some(resource) = resource else { return Ok(()) };
        match kind {
            Kind::Claim => self.objects.ledger.features.max_consumers = resource.max_consumers(),
            Kind::Context => self.objects.ledger.features.scheduling_contexts = true,
            _ => {}
        }
        self.list_or_note(resource, kind)?;
        if kind == Kind::PodGroup {
            self.objects.ledger.set_pod_groups_served(self.gaps.iter().all(|gap| gap.kind != Some(kind)));
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<(World, Vec<Gap>)> {
        // Only the installation says in which namespace placeholders count.
        let lacks_installation = self.objects.extras.header.is_none();
        if lacks_installation && self.ledger().claims().any(|claim| claim.placeholder().is_some()) {
            self.add_installation()?;
        }
        if self.gaps.iter().any(|gap| gap.kind == Some(Kind::Node)) {
            self.objects.imply_nodes();
        }
        let mut world = World::new(self.objects, self.scorer);
        // A pod that was read by name takes its place among the listed ones.
        world.pods.sort_by(|a, b| a.key.cmp(&b.key));
        Ok((world, self.gaps))
    }

    fn discover_dra(&self, kind: Kind) -> Result<Resource> {
        match self.lister.discover(Source::of(kind))? {
            Some(resource) => Ok(resource),
            None => bail!(
                "the cluster does not serve {}s: enable the resource.k8s.io API and the \
                 DynamicResourceAllocation feature gate",
                kind.name()
            ),
        }
    }

    fn list_or_note(&mut self, resource: Resource, kind: Kind) -> Result<()> {
        // Of the objects that only a pod's own namespace can concern, no others are needed.
        let own = self.namespace.clone();
        let local = !self.all_namespaces && matches!(kind, Kind::Template | Kind::Context | Kind::PodGroup);
        let cause = match self.list(resource, local.then_some(&own), kind) {
            Err(CallError::Forbidden(cause)) => cause,
            other => return Ok(other?),
        };
        let partial = matches!(kind, Kind::Pod | Kind::Claim | Kind::DisruptionBudget)
            && match self.list(resource, Some(&own), kind) {
                Err(CallError::Forbidden(_)) => false,
                other => other.map(|()| true)?,
            };
        let scope = if partial { format!(" outside namespace {own}") } else { String::new() };
        let what = format!("{}{scope} (no right to list them)", resource.source.plural);
        self.gaps.push(Gap { kind: Some(kind), partial, what, effect: effect(kind), cause });
        Ok(())
    }

    fn list(&mut self, resource: Resource, namespace: Option<&str>, kind: Kind) -> Result<(), CallError> {
        self.lister.list_in(resource, namespace, |raw| {
            if let Err(error) =
                wire::decode(kind, raw.json(), Detail::Scoring).map(|object| self.objects.add(object))
            {
                self.gaps.push(Gap::undecoded(&error));
            }
            if kind == Kind::Pod && (self.all_namespaces || raw.namespace() == self.namespace) {
                let key = PodKey::new(raw.namespace(), raw.name());
                self.objects.extras.details.pods.insert(key, PodDetails::of(raw.json()));
            }
        })
    }
}
