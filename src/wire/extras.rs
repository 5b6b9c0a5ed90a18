//! What a cluster or its dump has beside the objects that pods are placed by.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    details::Details,
    installation::{OWN_NAME, WebhookConfiguration},
    json::parse,
};
use crate::model::{Fault, Name, Timestamp};

/// The field of a dump's `List` that holds its [`DumpHeader`].
pub const HEADER_FIELD: &str = "claimant";
/// The header is passed on as an item of this kind, which no object can have.
pub const HEADER_KIND: &str = "the dump's header";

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
    /// The refusal in the API server's words. It names the user, so no dump has it.
    #[serde(skip)]
    pub cause: Option<String>,
}

/// The dump's header, claimant's own objects, and the details for `explain`.
#[derive(Default)]
pub struct Extras {
    /// None for files that `claimant dump` did not write.
    pub header: Option<DumpHeader>,
    /// Those with claimant's name. Any tenant can make one.
    pub leases: Vec<Value>,
    /// The guard's ValidatingWebhookConfiguration.
    pub guard: WebhookConfiguration,
    pub details: Details,
}

impl Extras {
    /// Keeps a header, a Lease or a validating webhook configuration. Returns false for any other kind.
    pub fn take(&mut self, kind: &str, json: &str) -> Result<bool, Fault> {
        match kind {
            HEADER_KIND => self.header = Some(parse(json, "")?),
            "Lease" | "ValidatingWebhookConfiguration" => match parse::<Value>(json, "")? {
                other if other["metadata"]["name"] != OWN_NAME => {}
                lease if kind == "Lease" => self.leases.push(lease),
                guard => self.guard = WebhookConfiguration(guard),
            },
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The resources that could not be listed in full.
    pub fn unseen(&self) -> &[Unlisted] {
        self.header.as_ref().map_or(&[], |header| &header.unseen)
    }
}
