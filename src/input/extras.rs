//! What a cluster or its dump has beside the objects that pods are placed by.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::details::Details;
use crate::{
    model::{Fault, Name, Timestamp},
    wire,
};

/// The field of a dump's `List` that holds its [`DumpHeader`].
pub const HEADER_FIELD: &str = "claimant";
/// The header is passed on as an item of this kind, which no object can have.
pub(super) const HEADER_KIND: &str = "the dump's header";
/// Of claimant's Lease and webhook configurations.
const OWN_NAME: &str = "claimant";

/// When a cluster was read, and how much of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DumpHeader {
    /// That of claimant.
    pub version: Name,
    pub taken_at: Timestamp,
    /// The API version of each resource that the cluster serves.
    pub served: BTreeMap<Name, Name>,
    pub unseen: Vec<Unlisted>,
}

/// A resource that the user had no right to list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unlisted {
    pub resource: Name,
    /// The one namespace in which it could be listed.
    pub except: Option<Name>,
}

#[derive(Default)]
pub struct Extras {
    /// None for files that `claimant dump` did not write.
    pub header: Option<DumpHeader>,
    /// Those with claimant's name. Any tenant can make one.
    pub leases: Vec<Value>,
    /// The guard's ValidatingWebhookConfiguration, or null.
    pub guard: Value,
    pub details: Details,
}

impl Extras {
    /// Returns whether the kind is one of those that are kept here.
    pub fn take(&mut self, kind: &str, json: &str) -> Result<bool, Fault> {
        match kind {
            HEADER_KIND => self.header = Some(wire::parse(json, "")?),
            "Lease" | "ValidatingWebhookConfiguration" => match wire::parse::<Value>(json, "")? {
                other if other["metadata"]["name"] != OWN_NAME => {}
                lease if kind == "Lease" => self.leases.push(lease),
                guard => self.guard = guard,
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub fn unseen(&self) -> &[Unlisted] {
        self.header.as_ref().map_or(&[], |header| &header.unseen)
    }
}
