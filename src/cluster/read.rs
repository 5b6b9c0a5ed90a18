//! Discovery and lists.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResourceList, ListMeta};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::{CallError, Cluster};
use crate::{
    model::{Name, Version},
    wire::{Request, Resource, Source, escape},
};

/// Objects per page of the controller's lists. Several kinds are listed at once, and their pages set the peak of memory.
const PAGE_SIZE: usize = 250;
/// The most objects on the first page of any list.
const FIRST_PAGE_SIZE: usize = 1000;

/// An object as text, so that one that cannot be decoded does not end its list or watch.
#[derive(Clone, Debug)]
pub struct Raw {
    meta: RawIdentity,
    json: Box<RawValue>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RawIdentity {
    namespace: Option<Name>,
    name: Option<Name>,
    resource_version: Option<Name>,
}

impl Raw {
    /// The whole object.
    pub fn json(&self) -> &str {
        self.json.get()
    }

    /// Empty for a kind that has none.
    pub fn namespace(&self) -> &str {
        self.meta.namespace.as_deref().unwrap_or_default()
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        self.meta.name.as_deref().unwrap_or_default()
    }

    /// The object's `resourceVersion`, if that is a number.
    pub fn version(&self) -> Option<Version> {
        self.meta.resource_version.as_ref()?.parse().ok().map(Version)
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Head {
            metadata: RawIdentity,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(json.get()).map_err(de::Error::custom)?;
        Ok(Self { meta: head.metadata, json })
    }
}

/// One page of a list.
#[derive(Deserialize)]
pub(super) struct ListPage {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<Raw>>,
}

impl ListPage {
    /// The objects on the page.
    pub fn items(&self) -> &[Raw] {
        self.items.as_deref().unwrap_or_default()
    }

    /// The version of the whole list.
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
        self.list_pages(resource, namespace, "", PAGE_SIZE, |page| page.iter().for_each(&mut each)).await
    }

    /// Like [`Self::list`], for the objects that pass a field selector, which may be empty. etcd counts the rest of
    /// the list for every page, so pages of one size take quadratic time. These grow up to `largest_page`.
    pub async fn list_pages(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        selector: &str,
        largest_page: usize,
        mut each: impl FnMut(Vec<Raw>),
    ) -> Result<Version, CallError> {
        let collection = format!("{}?fieldSelector={}", resource.collection(namespace), escape(selector));
        let mut next = String::new();
        let mut read: usize = 0;
        loop {
            let page_size = read.max(FIRST_PAGE_SIZE).min(largest_page);
            let path = format!("{collection}&limit={page_size}&continue={}", escape(&next));
            let mut page: ListPage = self.fetch(Request::get(path)).await?;
            read += page.items().len();
            each(page.items.take().unwrap_or_default());
            next = page.metadata.continue_.take().unwrap_or_default();
            if next.is_empty() {
                return Ok(page.version());
            }
        }
    }
}
