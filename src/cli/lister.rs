//! Reads a cluster's objects as JSON, as far as the user's role allows, and notes what it could not.

use std::{panic::resume_unwind, sync::mpsc, thread};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::page;
use crate::{
    cluster::{CallError, Cluster, Connection, GUARD_IN_FORCE_ANNOTATION, LEASE, LEASES, Raw},
    guard::{CONFIGURATIONS, Registration},
    input::{DumpHeader, Unlisted},
    model::{Kind, Timestamp},
    wire::{Request, Resource, Source},
};

/// Where the manifests install claimant.
pub const USUAL_NAMESPACE: &str = "claimant-system";

/// Every kind that pods are placed by. Claims come after slices and pods, so that no device looks free
/// because its claim is newer than our list.
pub const KINDS: [Kind; 14] = [
    Kind::Class,
    Kind::Slice,
    Kind::TaintRule,
    Kind::Node,
    Kind::Topology,
    Kind::Namespace,
    Kind::Volume,
    Kind::VolumeClaim,
    Kind::DisruptionBudget,
    Kind::Template,
    Kind::PodGroup,
    Kind::Context,
    Kind::Pod,
    Kind::Claim,
];

pub struct Lister {
    cluster: Cluster,
    runtime: tokio::runtime::Runtime,
    spinner: ProgressBar,
    /// Where to look when the whole cluster may not be read.
    namespace: String,
    header: DumpHeader,
}

impl Lister {
    pub fn connect(connection: &Connection, namespace: Option<&str>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let cluster = runtime.block_on(connection.connect())?;
        let namespace = namespace.unwrap_or(cluster.namespace()).into();
        let version = env!("CARGO_PKG_VERSION").into();
        let header = DumpHeader { version, taken_at: Timestamp::now(), ..DumpHeader::default() };
        Ok(Self { cluster, runtime, spinner: page::progress("Reading the cluster"), namespace, header })
    }

    /// Hands over each object of a kind, if the cluster serves it. The JSON may lack `kind` and `apiVersion`.
    pub fn list(&mut self, source: Source, mut each: impl FnMut(Resource, &str)) -> Result<()> {
        let resource = self.discover(source)?;
        ensure!(
            resource.is_some() || source != Source::of(Kind::Slice),
            "the cluster does not serve ResourceSlices: enable the resource.k8s.io API and the \
             DynamicResourceAllocation feature gate"
        );
        let Some(resource) = resource else { return Ok(()) };
        self.header.served.insert(source.plural.into(), resource.version.into());
        let mut list = |namespace| self.list_in(resource, namespace, |raw| each(resource, raw.json()));
        if if_allowed(list(None))?.is_none() {
            // A kind that has no namespaces is not served in one.
            let in_own = match list(Some(&self.namespace)) {
                Err(CallError::Unserved(_) | CallError::NotFound(_)) => None,
                listed => if_allowed(listed)?,
            };
            let except = in_own.map(|_| self.namespace.as_str().into());
            self.header.unseen.push(Unlisted { resource: source.plural.into(), except });
        }
        Ok(())
    }

    /// Hands over each object in one namespace or in all, or fails. The next page is fetched meanwhile.
    pub fn list_in(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        mut each: impl FnMut(&Raw),
    ) -> Result<(), CallError> {
        let (sender, pages) = mpsc::sync_channel(0);
        let fetch =
            self.cluster.list_in_large_pages(resource, namespace, move |page| drop(sender.send(page)));
        thread::scope(|scope| {
            let fetching = scope.spawn(|| self.runtime.block_on(fetch));
            let mut count = 0;
            self.spinner.set_message(format!("Reading {}", resource.source.plural));
            for page in pages {
                page.iter().for_each(&mut each);
                count += page.len();
                self.spinner.set_message(format!("Reading {}: {count}", resource.source.plural));
            }
            fetching.join().unwrap_or_else(|panic| resume_unwind(panic)).map(drop)
        })
    }

    /// The objects in one namespace or in all whose `field` has this value.
    pub fn select(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        field: &str,
        value: &str,
    ) -> Result<Vec<Value>, CallError> {
        let path = format!("{}?fieldSelector={field}%3D{value}", resource.collection(namespace));
        let list: Value = self.runtime.block_on(self.cluster.fetch(Request::get(path)))?;
        Ok(list["items"].as_array().cloned().unwrap_or_default())
    }

    pub fn discover(&self, source: Source) -> Result<Option<Resource>, CallError> {
        self.runtime.block_on(self.cluster.discover(source))
    }

    pub fn get<T: DeserializeOwned>(
        &self,
        source: Source,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<T>, CallError> {
        self.runtime.block_on(self.cluster.get(source.stable().object(namespace, name)))
    }

    /// Hands over claimant's webhook configurations, and the Leases that have its name.
    pub fn installation(&mut self, mut each: impl FnMut(Resource, &str)) -> Result<()> {
        let mut home = None;
        for (source, name) in CONFIGURATIONS {
            if let Some(object) = self.get_or_note(source, None, name)? {
                home = home.or(Registration::of(&object).namespace);
                each(source.stable(), &object.to_string());
            }
        }
        let leases = match if_allowed(self.select(LEASES.stable(), None, "metadata.name", LEASE))? {
            Some(leases) => leases,
            None => Vec::from_iter(self.get_or_note(
                LEASES,
                Some(home.as_deref().unwrap_or(USUAL_NAMESPACE)),
                LEASE,
            )?),
        };
        if leases.iter().any(|lease| lease["metadata"]["annotations"][GUARD_IN_FORCE_ANNOTATION].is_string())
        {
            self.header.unseen.retain(|unlisted| {
                CONFIGURATIONS.iter().all(|(source, _)| unlisted.resource != source.plural)
            });
        }
        leases.iter().for_each(|lease| each(LEASES.stable(), &lease.to_string()));
        Ok(())
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn header(&self) -> &DumpHeader {
        &self.header
    }

    pub fn finish(self) -> DumpHeader {
        self.header
    }

    fn get_or_note(&mut self, source: Source, namespace: Option<&str>, name: &str) -> Result<Option<Value>> {
        let found = if_allowed(self.get(source, namespace, name))?;
        self.header
            .unseen
            .extend(found.is_none().then(|| Unlisted { resource: source.plural.into(), except: None }));
        Ok(found.flatten())
    }
}

fn if_allowed<T>(result: Result<T, CallError>) -> Result<Option<T>, CallError> {
    match result {
        Err(CallError::Forbidden(_)) => Ok(None),
        other => other.map(Some),
    }
}
