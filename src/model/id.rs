//! Identifiers. All of them are cheap to clone.

use std::{borrow::Borrow, fmt, ops::Deref};

use derive_more::{Display, From};
use serde::{Deserialize, Serialize};

use super::abridged;

/// A short immutable string.
pub type Name = smol_str::SmolStr;

/// What names an object among those of its kind.
pub trait Key {
    fn from_path(namespace: &str, name: &str) -> Self;

    /// The namespace, if the kind has one, and the name.
    fn path(&self) -> (Option<&str>, &str);
}

/// A name is the key of a kind that has no namespace.
impl<T: Deref<Target = str> + for<'a> From<&'a str>> Key for T {
    fn from_path(_: &str, name: &str) -> Self {
        name.into()
    }

    fn path(&self) -> (Option<&str>, &str) {
        (None, self)
    }
}

macro_rules! name {
    ($(#[$doc:meta])* $type:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[derive(derive_more::Deref, Display, From)]
        #[serde(transparent)]
        #[deref(forward)]
        #[from(&str)]
        pub struct $type(pub Name);

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }
    };
}

name!(NodeName);
name!(ClassName);
name!(
    /// Tells an object from an earlier one of the same name.
    Uid
);

macro_rules! key {
    ($type:ident) => {
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize)]
        #[display("{}/{}", self.namespace, self.name)]
        pub struct $type {
            pub namespace: Name,
            pub name: Name,
        }

        impl $type {
            pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
                Self { namespace: namespace.into(), name: name.into() }
            }
        }

        impl Key for $type {
            fn from_path(namespace: &str, name: &str) -> Self {
                Self::new(namespace, name)
            }

            fn path(&self) -> (Option<&str>, &str) {
                (Some(&self.namespace), &self.name)
            }
        }
    };
}

key!(PodKey);
key!(ClaimKey);
key!(TemplateKey);
key!(PodGroupKey);
key!(VolumeClaimKey);
key!(StorageCapacityKey);
key!(DisruptionBudgetKey);
key!(QuotaKey);

/// The object that controls another.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Owner {
    pub name: Name,
    pub uid: Uid,
}

/// A `resourceVersion`. The API server counts it up, so versions of one resource compare.
/// Objects from files may have none, which is zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
pub struct Version(pub u64);

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{driver}/{name}")]
pub struct PoolId {
    pub driver: Name,
    pub name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{pool}/{name}")]
pub struct DeviceId {
    pub pool: PoolId,
    pub name: Name,
}

/// What is wrong with an object that is kept all the same, so that its users can be told.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Fault {
    /// A path such as `spec.devices.requests[0].exactly.count`.
    pub field: String,
    pub cause: String,
}

impl Fault {
    const MAX_BYTES: usize = 400;

    /// Either part may quote input of any length.
    pub fn new(field: impl AsRef<str>, cause: impl AsRef<str>) -> Self {
        Self {
            field: abridged(field.as_ref(), Self::MAX_BYTES),
            cause: abridged(cause.as_ref(), Self::MAX_BYTES),
        }
    }

    /// Places a fault of some part under the path of that part.
    pub fn within(self, parent: impl fmt::Display) -> Self {
        let parent = parent.to_string();
        let joined = parent.is_empty() || self.field.is_empty() || self.field.starts_with('[');
        Self::new(format!("{parent}{}{}", if joined { "" } else { "." }, self.field), self.cause)
    }
}
