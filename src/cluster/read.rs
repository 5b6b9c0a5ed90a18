//! Discovery and lists.

use std::ops::RangeInclusive;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResourceList, ListMeta};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::{CallError, Cluster};
use crate::{
    model::{Name, Version},
    wire::{Request, Resource, Source, escape},
};

/// Objects per page of a list. Several kinds are listed at once, and their pages set the peak of memory.
const PAGE_SIZE: RangeInclusive<usize> = 250..=250;
/// For a command, which lists one kind at a time. etcd counts the rest of the list for every page, so pages of one
/// size take quadratic time. These grow with what has been read.
const LARGE_PAGE_SIZE: RangeInclusive<usize> = 1000..=5000;

/// An object as text, so that one that cannot be decoded does not end its list or watch.
#[derive(Clone, Debug)]
pub struct Raw {
    meta: Identity,
    json: Box<RawValue>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Identity {
    namespace: Option<Name>,
    name: Option<Name>,
    resource_version: Option<Name>,
}

impl Raw {
    pub fn json(&self) -> &str {
        self.json.get()
    }

    /// Empty for a kind that has none.
    pub fn namespace(&self) -> &str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    pub fn version(&self) -> Option<Version> {
        self.meta.resource_version.as_ref()?.parse().ok().map(Version)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Head {
            metadata: Identity,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(json.get()).map_err(de::Error::custom)?;
        Ok(Self { meta: head.metadata, json })
    }
}

/// One page of a list.
#[derive(Deserialize)]
pub(super) struct Page {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<Raw>>,
}

impl Page {
    pub fn items(&self) -> &[Raw] {
        self.items.as_deref().unwrap_or_default()
    }

    pub fn version(&self) -> Version {
        self.metadata
            .resource_version
            .as_ref()
            .and_then(|text| text.parse().ok())
            .map(Version)
            .unwrap_or_default()
    }
}

impl Cluster {
    /// The best version at which the cluster serves this kind.
    pub async fn discover(&self, source: Source) -> Result<Option<Resource>, CallError> {
        if source.group.is_empty() {
            return Ok(Some(source.stable()));
        }
        for resource in source.candidates() {
            match self.fetch::<APIResourceList>(Request::get(resource.root())).await {
                Ok(list) if list.resources.iter().any(|served| served.name == source.plural) => {
                    return Ok(Some(resource));
                }
                Ok(_) | Err(CallError::Unserved(_) | CallError::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Hands over each object of one namespace or of all, a page at a time, and returns the list's version.
    /// It is never a cached list: that could be older than what we have seen, and make a used device look free.
    pub async fn list(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        mut each: impl FnMut(&Raw),
    ) -> Result<Version, CallError> {
        self.list_by(PAGE_SIZE, resource, namespace, |page| page.iter().for_each(&mut each)).await
    }

    /// Like [`Self::list`], in less time and more memory. It hands over whole pages.
    pub async fn list_in_large_pages(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        each: impl FnMut(Vec<Raw>),
    ) -> Result<Version, CallError> {
        self.list_by(LARGE_PAGE_SIZE, resource, namespace, each).await
    }

    async fn list_by(
        &self,
        page_sizes: RangeInclusive<usize>,
        resource: Resource,
        namespace: Option<&str>,
        mut each: impl FnMut(Vec<Raw>),
    ) -> Result<Version, CallError> {
        let mut next = String::new();
        let mut read: usize = 0;
        loop {
            let page_size = read.clamp(*page_sizes.start(), *page_sizes.end());
            let path =
                format!("{}?limit={page_size}&continue={}", resource.collection(namespace), escape(&next));
            let mut page: Page = self.fetch(Request::get(path)).await?;
            read += page.items().len();
            each(page.items.take().unwrap_or_default());
            next = page.metadata.continue_.take().unwrap_or_default();
            if next.is_empty() {
                return Ok(page.version());
            }
        }
    }
}
