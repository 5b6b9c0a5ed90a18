//! The commands' one reader of a cluster. It reads as far as the user's role allows, and notes the rest in the
//! header that a dump would have, from which the views take their gaps.

use std::{collections::BTreeSet, mem, panic::resume_unwind, sync::mpsc, thread};

use anyhow::{Result, bail, ensure};
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{
    cli::page,
    cluster::{CallError, Cluster, Connection, Raw},
    model::{Kind, Pod, PodKey, Timestamp},
    report::world::{WorldBuilder, needs_volumes},
    server::malloc,
    wire::{
        self, Detail, DumpHeader, GUARD_IN_FORCE_ANNOTATION, LEASES, MUTATING_WEBHOOKS, OWN_NAME, PodDetails,
        Resource, Source, USUAL_NAMESPACE, Unlisted, VALIDATING_WEBHOOKS,
    },
};

/// A command lists one kind at a time, so it can afford larger pages than the controller.
const LARGEST_PAGE: usize = 5000;

/// A connection, and what has been read through it.
pub struct Reader {
    cluster: Cluster,
    runtime: tokio::runtime::Runtime,
    spinner: ProgressBar,
    /// The namespace of the pods in question, and where to look when the whole cluster may not be read.
    pub namespace: String,
    /// The pods in question may be in any namespace.
    pub all_namespaces: bool,
    /// claimant's webhook configurations, and the Leases that have its name.
    pub installation: Vec<(Source, Value)>,
    pub objects: WorldBuilder,
}

impl Reader {
    /// Connects, and reads claimant's own objects. The namespace defaults to that of the context.
    pub fn connect(connection: &Connection, namespace: Option<&str>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let cluster = runtime.block_on(connection.connect())?;
        let mut reader = Self {
            namespace: namespace.unwrap_or(cluster.namespace()).into(),
            cluster,
            runtime,
            spinner: page::progress("Reading the cluster"),
            all_namespaces: false,
            installation: Vec::new(),
            objects: WorldBuilder::default(),
        };
        reader.header().version = env!("CARGO_PKG_VERSION").into();
        reader.header().taken_at = Timestamp::now();
        reader.read_installation()?;
        reader.objects = WorldBuilder::new(mem::take(&mut reader.objects.extras));
        Ok(reader)
    }

    /// When the cluster was read, and how much of it.
    pub fn header(&mut self) -> &mut DumpHeader {
        self.objects.extras.header.get_or_insert_default()
    }

    /// Closes the connection, takes the spinner off the screen, and gives back the memory of the pages.
    pub fn into_objects(self) -> WorldBuilder {
        malloc::trim();
        self.objects
    }

    /// The namespace of the pods in question, unless they may be in any.
    pub fn scope(&self) -> Option<String> {
        (!self.all_namespaces).then(|| self.namespace.clone())
    }

    /// Narrows the question to the pods of one namespace.
    pub fn keep_to(&mut self, namespace: &str) {
        self.namespace = namespace.into();
        self.all_namespaces = false;
    }

    /// Hands over each object of a kind in the cluster, or else in the user's namespace. What is noted of a refusal
    /// is the same as in a dump. The JSON may lack `kind` and `apiVersion`.
    pub fn list(
        &mut self,
        source: Source,
        each: impl FnMut(&mut WorldBuilder, Resource, &Raw),
    ) -> Result<()> {
        let unlisted = self.list_first_allowed(source, &[None, Some(self.namespace.clone())], "", each)?;
        self.note(unlisted.map(|unlisted| Unlisted { cause: None, ..unlisted }));
        Ok(())
    }

    /// Adds what [`Self::list`] finds of a kind.
    pub fn add_all(&mut self, kind: Kind) -> Result<()> {
        self.list(Source::of(kind), |objects, _, raw| add(objects, kind, raw))
    }

    /// Adds the objects of a kind that bear on the pods in question, as far as that is allowed.
    pub fn attempt(&mut self, kind: Kind) -> Result<()> {
        let unlisted = match kind {
            Kind::Quota | Kind::Template | Kind::Context | Kind::PodGroup => {
                self.add_in(kind, &[self.scope()])
            }
            // Other namespaces' claims count only against the limits of nodes, so it is no gap to lack them.
            Kind::VolumeClaim if self.scope().is_some() => self
                .add_in(kind, &[None, self.scope()])
                .map(|unlisted| unlisted.filter(|it| it.except.is_none())),
            _ => self.add_in(kind, &[None, Some(self.namespace.clone())]),
        };
        self.note(unlisted?);
        Ok(())
    }

    /// The kinds of workload that make the members of groups among these pods, and those that may move.
    pub fn kinds_of_groups<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeSet<Kind> {
        let is_watched = |pod: &&Pod| pod.membership().is_some() || pod.scheduling().is_movable;
        let workloads = pods.filter(is_watched).flat_map(Pod::workloads_above);
        workloads.map(|key| Kind::Workload(key.kind)).filter(|kind| Kind::FOR_GROUPS.contains(kind)).collect()
    }

    /// Adds the workloads of the groups that were read, where that is allowed. Other groups are judged by their pods.
    pub fn add_workloads_of_groups(&mut self) -> Result<()> {
        self.add_where_allowed(Self::kinds_of_groups(self.objects.pods().iter().map(AsRef::as_ref)))
    }

    /// Adds the Jobs and JobSets of the pods that were read, where that is allowed. Their deadlines say when those end.
    pub fn add_labelled_workloads(&mut self) -> Result<()> {
        self.add_where_allowed(Self::labelled_kinds(self.objects.pods().iter().map(AsRef::as_ref)))
    }

    fn add_where_allowed(&mut self, kinds: BTreeSet<Kind>) -> Result<()> {
        let namespaces = [None, Some(self.namespace.clone())];
        kinds.into_iter().try_for_each(|kind| self.add_in(kind, &namespaces).map(drop))
    }

    /// The kinds of workload that the labels of these pods name.
    pub fn labelled_kinds<'a>(pods: impl Iterator<Item = &'a Pod>) -> BTreeSet<Kind> {
        pods.flat_map(Pod::labelled_workloads).map(|key| Kind::Workload(key.kind)).collect()
    }

    /// Adds all that bears on when pods start.
    pub fn add_for_forecast(&mut self) -> Result<()> {
        for kind in
            Kind::FOR_ANSWERING.into_iter().filter(|kind| !kind.is_for_volumes()).chain(Kind::FOR_QUEUEING)
        {
            self.add_all(kind)?;
        }
        if self.objects.ledger.unbound_pods().any(|pod| needs_volumes(pod)) {
            Kind::FOR_VOLUMES.into_iter().try_for_each(|kind| self.add_all(kind))?;
        }
        self.add_workloads_of_groups()?;
        self.add_labelled_workloads()
    }

    /// Adds every object of a kind, or fails.
    pub fn require(&mut self, kind: Kind) -> Result<()> {
        match self.add_in(kind, &[None])?.and_then(|unlisted| unlisted.cause) {
            Some(refusal) => bail!(refusal),
            None => Ok(()),
        }
    }

    /// Adds the workloads or events in scope that pass a field selector, which may be empty.
    pub fn add_details(&mut self, source: Source, selector: &str) -> Result<()> {
        let unlisted = self.list_first_allowed(source, &[self.scope()], selector, |objects, _, raw| {
            objects.extras.details.add(source.kind, &serde_json::from_str(raw.json()).unwrap_or_default());
        })?;
        self.note(unlisted);
        Ok(())
    }

    /// Adds one pod, if it exists. Listing pods takes another right than getting one.
    pub fn add_pod(&mut self, name: &str) -> Result<()> {
        if let Some(raw) = self.get::<Raw>(Source::of(Kind::Pod), Some(&self.namespace), name)? {
            self.objects.add(wire::decode(Kind::Pod, raw.json(), Detail::Scoring)?);
            add_pod_details(&mut self.objects, &raw);
        }
        Ok(())
    }

    fn add_in(&mut self, kind: Kind, namespaces: &[Option<String>]) -> Result<Option<Unlisted>> {
        let scope = self.scope();
        self.list_first_allowed(Source::of(kind), namespaces, "", |objects, _, raw| {
            add(objects, kind, raw);
            if kind == Kind::Pod && scope.as_ref().is_none_or(|only| raw.namespace() == only) {
                add_pod_details(objects, raw);
            }
        })
    }

    /// Lists a kind in the first of the namespaces where that is allowed. None stands for all of them. Returns what
    /// was refused, if the first was.
    fn list_first_allowed(
        &mut self,
        source: Source,
        namespaces: &[Option<String>],
        selector: &str,
        mut each: impl FnMut(&mut WorldBuilder, Resource, &Raw),
    ) -> Result<Option<Unlisted>> {
        let Some(resource) = self.runtime.block_on(self.cluster.discover(source))? else {
            ensure!(
                source != Source::of(Kind::Slice),
                "the cluster does not serve ResourceSlices: enable the resource.k8s.io API and the \
                 DynamicResourceAllocation feature gate"
            );
            return Ok(None);
        };
        self.header().served.insert(source.plural.into(), resource.version.into());
        let mut cause = None;
        let mut except = None;
        for namespace in namespaces.iter().map(Option::as_deref) {
            match self.list_in(resource, namespace, selector, |objects, raw| each(objects, resource, raw)) {
                Ok(()) => {
                    except = namespace.map(Into::into);
                    break;
                }
                Err(CallError::Forbidden(refusal)) => cause = cause.or(Some(refusal)),
                // A kind that has no namespaces is not served in one.
                Err(CallError::Unserved(_) | CallError::NotFound(_)) if cause.is_some() => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(cause.is_some().then(|| Unlisted { resource: source.plural.into(), except, cause }))
    }

    /// The next page is fetched while `each` works on the last.
    fn list_in(
        &mut self,
        resource: Resource,
        namespace: Option<&str>,
        selector: &str,
        mut each: impl FnMut(&mut WorldBuilder, &Raw),
    ) -> Result<(), CallError> {
        let (sender, pages) = mpsc::sync_channel(0);
        let send = move |page| drop(sender.send(page));
        let fetch = self.cluster.list_pages(resource, namespace, selector, LARGEST_PAGE, send);
        thread::scope(|scope| {
            let fetching = scope.spawn(|| self.runtime.block_on(fetch));
            let mut count = 0;
            self.spinner.set_message(format!("Reading {}", resource.source.plural));
            for page in pages {
                page.iter().for_each(|raw| each(&mut self.objects, raw));
                count += page.len();
                self.spinner.set_message(format!("Reading {}: {count}", resource.source.plural));
            }
            fetching.join().unwrap_or_else(|panic| resume_unwind(panic)).map(drop)
        })
    }

    /// Ends the reading of a kind, with what was refused of it.
    fn note(&mut self, unlisted: Option<Unlisted>) {
        if let Some(unlisted) = unlisted {
            self.header().unseen.retain(|earlier| earlier.resource != unlisted.resource);
            self.header().unseen.push(unlisted);
        }
        self.objects.follow_header();
    }

    fn get<T: DeserializeOwned>(
        &self,
        source: Source,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<T>, CallError> {
        self.runtime.block_on(self.cluster.get(source.stable().object(namespace, name)))
    }

    fn read_installation(&mut self) -> Result<()> {
        self.get_own(VALIDATING_WEBHOOKS, None)?;
        self.get_own(MUTATING_WEBHOOKS, None)?;
        let mut leases = Vec::new();
        let selector = format!("metadata.name={OWN_NAME}");
        match self.list_in(LEASES.stable(), None, &selector, |_, raw| leases.push(raw.clone())) {
            Err(CallError::Forbidden(_)) => {
                let home = self.objects.extras.guard.namespace().unwrap_or(USUAL_NAMESPACE).to_owned();
                self.get_own(LEASES, Some(&home))?;
            }
            listed => listed?,
        }
        leases.iter().try_for_each(|lease| self.keep_own(LEASES, lease))?;
        // Where the Lease tells of the guard, nothing is lost with the webhook configurations.
        let tells_of_guard =
            |lease: &Value| lease["metadata"]["annotations"][GUARD_IN_FORCE_ANNOTATION].is_string();
        if self.objects.extras.leases.iter().any(tells_of_guard) {
            self.header().unseen.clear();
        }
        Ok(())
    }

    fn get_own(&mut self, source: Source, namespace: Option<&str>) -> Result<()> {
        match self.get(source, namespace, OWN_NAME) {
            Err(CallError::Forbidden(_)) => {
                self.note(Some(Unlisted { resource: source.plural.into(), except: None, cause: None }))
            }
            found => found?.map_or(Ok(()), |raw| self.keep_own(source, &raw))?,
        }
        Ok(())
    }

    fn keep_own(&mut self, source: Source, raw: &Raw) -> Result<()> {
        self.objects.extras.take(source.kind, raw.json())?;
        self.installation.push((source, serde_json::from_str(raw.json())?));
        Ok(())
    }
}

fn add(objects: &mut WorldBuilder, kind: Kind, raw: &Raw) {
    if let Some(object) = objects.decode(kind, raw.json()) {
        objects.add(object);
    }
}

/// A pod that has none takes no memory here.
fn add_pod_details(objects: &mut WorldBuilder, raw: &Raw) {
    let key = PodKey::new(raw.namespace(), raw.name());
    match PodDetails::of(raw.json()) {
        details if details == PodDetails::default() => objects.extras.details.pods.remove(&key),
        details => objects.extras.details.pods.insert(key, details),
    };
}
