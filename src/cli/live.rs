//! Reads a cluster once, as far as the user's role allows.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail};
use indicatif::ProgressBar;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{
    options::Tuning,
    page::{self, Page},
    world::World,
};
use crate::{
    cluster::{CallError, Cluster, Connection},
    ledger::{Kind, Object},
    model::*,
    scoring::{Fact, FactKind},
    wire::{self, DecodeError, Resource, Source},
};

/// Something that could not be read, and how that bends the answer.
#[derive(Serialize)]
pub struct Gap {
    #[serde(skip)]
    pub kind: Option<Kind>,
    /// The user's own namespace could be read.
    #[serde(skip)]
    pub partial: bool,
    what: String,
    effect: &'static str,
    cause: String,
}

pub fn show_gaps(page: &mut Page, gaps: &[Gap]) {
    if !gaps.is_empty() {
        page.heading("Could not see");
    }
    for Gap { what, effect, .. } in gaps {
        page.line(1, [page::styled(page::WARY, what), page::plain(format!(": {effect}"))]);
    }
}

fn effect(kind: Option<Kind>) -> &'static str {
    match kind {
        Some(Kind::Claim) => "devices that they hold look free",
        Some(Kind::Slice) => "their devices are unknown",
        Some(Kind::Class) => "what requests match is unknown",
        Some(Kind::Template) => "claims that are yet to be created are unknown",
        Some(Kind::Node) => "node labels, taints and resources are not checked",
        Some(Kind::Pod) => "nodes look emptier than they are",
        Some(Kind::TaintRule) => "taints that they add are missing",
        Some(Kind::Context) => "which nodes a driver refuses is unknown",
        None => "filters that depend on them may pass too many nodes",
    }
}

pub struct Reader {
    cluster: Cluster,
    runtime: tokio::runtime::Runtime,
    spinner: ProgressBar,
    /// Where to look when the whole cluster may not be read.
    pub namespace: String,
    world: World,
    gaps: Vec<Gap>,
}

impl Reader {
    pub fn connect(connection: &Connection, namespace: Option<&str>, tuning: &Tuning) -> Result<Self> {
        let world = World::new(tuning)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let cluster = runtime.block_on(connection.connect())?;
        let namespace = namespace.unwrap_or(cluster.namespace()).into();
        let spinner = page::progress("Reading the cluster");
        Ok(Self { cluster, runtime, spinner, namespace, world, gaps: Vec::new() })
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    /// Reads one pod. Listing pods takes another right than getting one.
    pub fn pod(&mut self, name: &str) -> Result<()> {
        let path = Source::of(Kind::Pod).stable().object(Some(&self.namespace), name);
        let pod: Option<Box<RawValue>> = self.runtime.block_on(self.cluster.get(path))?;
        let pod = pod.with_context(|| format!("there is no pod {name} in namespace {}", self.namespace))?;
        Ok(take(&mut self.world, Some(Kind::Pod), Some(FactKind::Workload), pod.get())?)
    }

    /// Reads every object of a kind, or fails.
    pub fn require(&mut self, kind: Kind) -> Result<()> {
        let resource = self.discover_dra(kind)?;
        Ok(self.list(resource, None, Some(kind), fact_of(kind))?)
    }

    /// Reads what it may of a kind, and notes the rest.
    pub fn attempt(&mut self, kind: Kind) -> Result<()> {
        let resource = match kind {
            Kind::TaintRule | Kind::Context => self.discover(Source::of(kind))?,
            _ => Some(self.discover_dra(kind)?),
        };
        let Some(resource) = resource else { return Ok(()) };
        match kind {
            Kind::Claim => self.world.ledger.features.max_consumers = resource.max_consumers(),
            Kind::Context => self.world.ledger.features.scheduling_contexts = true,
            _ => {}
        }
        self.list_or_note(resource, Some(kind), fact_of(kind))
    }

    /// Reads what only the node filters need.
    pub fn attempt_surroundings(&mut self) -> Result<()> {
        for kind in [FactKind::Namespace, FactKind::Topology] {
            if let Some(resource) = self.discover(Source::of_fact(kind))? {
                self.list_or_note(resource, None, Some(kind))?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> (World, Vec<Gap>) {
        if self.gaps.iter().any(|gap| gap.kind == Some(Kind::Node)) {
            imply_nodes(&mut self.world);
        }
        // A pod that was read by name may have been listed too. The later reading counts.
        let pods: BTreeMap<_, _> = self.world.pods.drain(..).map(|pod| (pod.key.clone(), pod)).collect();
        self.world.pods.extend(pods.into_values());
        self.world.settle();
        (self.world, self.gaps)
    }

    fn discover(&self, source: Source) -> Result<Option<Resource>> {
        Ok(self.runtime.block_on(self.cluster.discover(source))?)
    }

    fn discover_dra(&self, kind: Kind) -> Result<Resource> {
        match self.discover(Source::of(kind))? {
            Some(resource) => Ok(resource),
            None => bail!(
                "the cluster does not serve {}s: enable the resource.k8s.io API and the \
                 DynamicResourceAllocation feature gate",
                kind.name()
            ),
        }
    }

    fn list_or_note(&mut self, resource: Resource, kind: Option<Kind>, fact: Option<FactKind>) -> Result<()> {
        // Of the objects that only a pod's own namespace can concern, no others are needed.
        let own = self.namespace.clone();
        let local = matches!(kind, Some(Kind::Template | Kind::Context));
        let cause = match self.list(resource, local.then_some(&own), kind, fact) {
            Err(CallError::Forbidden(cause)) => cause,
            other => return Ok(other?),
        };
        let partial = matches!(kind, Some(Kind::Pod | Kind::Claim))
            && match self.list(resource, Some(&own), kind, fact) {
                Err(CallError::Forbidden(_)) => false,
                other => other.map(|()| true)?,
            };
        let scope = if partial { format!(" outside namespace {own}") } else { String::new() };
        let what = format!("{}{scope} (no right to list them)", resource.source.plural);
        self.gaps.push(Gap { kind, partial, what, effect: effect(kind), cause });
        Ok(())
    }

    fn list(
        &mut self,
        resource: Resource,
        namespace: Option<&str>,
        kind: Option<Kind>,
        fact: Option<FactKind>,
    ) -> Result<(), CallError> {
        let mut count = 0;
        self.runtime.block_on(self.cluster.list(resource, namespace, |raw| {
            if let Err(error) = take(&mut self.world, kind, fact, raw.json()) {
                let (what, cause) = (error.to_string(), error.fault.to_string());
                self.gaps.push(Gap { kind: None, partial: true, what, effect: "it is left out", cause });
            }
            count += 1;
            if count % 100 == 1 {
                self.spinner.set_message(format!("Reading {}: {count}", resource.source.plural));
            }
        }))?;
        Ok(())
    }
}

fn fact_of(kind: Kind) -> Option<FactKind> {
    match kind {
        Kind::Pod => Some(FactKind::Workload),
        Kind::Node => Some(FactKind::Host),
        _ => None,
    }
}

fn take(
    world: &mut World,
    kind: Option<Kind>,
    fact: Option<FactKind>,
    json: &str,
) -> Result<(), DecodeError> {
    if let Some(kind) = kind {
        world.add(wire::decode(kind, json)?);
    }
    if let Some(fact) = fact {
        world.add_fact(wire::decode_fact(fact, json)?);
    }
    Ok(())
}

/// Stands in for the nodes that slices and pods name, with nothing but their names.
fn imply_nodes(world: &mut World) {
    let mut names: BTreeSet<_> = world.pods.iter().filter_map(|pod| pod.node.clone()).collect();
    for view in world.ledger.pools() {
        for reach in view.pool.slices.iter().flat_map(|slice| slice.reaches()) {
            if let Reach::Node(name) = reach {
                names.insert(name.clone());
            }
        }
    }
    for name in names {
        let node = Node { name, ..Node::default() };
        world.add_fact(Fact::Host(Host { node: node.clone(), ..Host::default() }));
        world.add(Object::Node(node));
    }
}
