//! Identifiers. All of them are cheap to clone.

use std::{borrow::Borrow, fmt, ops::Deref};

use serde::{Deserialize, Serialize};

use super::abridged;

/// A short immutable string.
pub type Name = smol_str::SmolStr;

macro_rules! name {
    ($(#[$doc:meta])* $type:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $type(pub Name);

        impl From<&str> for $type {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl Deref for $type {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $type {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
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
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $type {
            pub namespace: Name,
            pub name: Name,
        }

        impl $type {
            pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
                Self { namespace: namespace.into(), name: name.into() }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}/{}", self.namespace, self.name)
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PoolId {
    pub driver: Name,
    pub name: Name,
}

impl fmt::Display for PoolId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.driver, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId {
    pub pool: PoolId,
    pub name: Name,
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.pool, self.name)
    }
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
