//! Discovery and lists.

use std::borrow::Cow;

use kube::core::{ApiResource, DynamicResourceScope, ObjectMeta};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::{CallError, Cluster};
use crate::{
    model::Version,
    wire::{Request, Resource, Source, escape},
};

/// Objects per page of a list: it bounds the memory that a large one takes on its way in.
pub(super) const PAGE_SIZE: u32 = 500;

/// An object as text, so that one that cannot be decoded does not end its list or watch.
#[derive(Clone, Debug)]
pub struct Raw {
    meta: ObjectMeta,
    json: Box<RawValue>,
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
        #[serde(default, rename_all = "camelCase")]
        struct Identity {
            namespace: Option<String>,
            name: Option<String>,
            resource_version: Option<String>,
        }
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Head {
            metadata: Identity,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let head: Head = serde_json::from_str(json.get()).map_err(de::Error::custom)?;
        let Identity { namespace, name, resource_version } = head.metadata;
        Ok(Self { meta: ObjectMeta { namespace, name, resource_version, ..Default::default() }, json })
    }
}

impl kube::Resource for Raw {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }
    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }
    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }
    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

impl Cluster {
    /// The best version at which the cluster serves this kind.
    pub async fn discover(&self, source: Source) -> Result<Option<Resource>, CallError> {
        use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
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

    /// Hands over each object of one namespace or of all, a page at a time.
    pub async fn list(
        &self,
        resource: Resource,
        namespace: Option<&str>,
        mut each: impl FnMut(&Raw),
    ) -> Result<(), CallError> {
        let mut next = String::new();
        loop {
            let path =
                format!("{}?limit={PAGE_SIZE}&continue={}", resource.collection(namespace), escape(&next));
            let page: kube::core::ObjectList<Raw> = self.fetch(Request::get(path)).await?;
            page.items.iter().for_each(&mut each);
            next = page.metadata.continue_.unwrap_or_default();
            if next.is_empty() {
                return Ok(());
            }
        }
    }
}
