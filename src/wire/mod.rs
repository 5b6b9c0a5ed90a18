//! Kubernetes' JSON, in every API version that has DRA. No other layer knows of versions.
//!
//! The items of a list carry no `apiVersion`, so a version is told by the object's shape.

mod call;
mod claim;
mod class;
mod fact;
mod json;
mod limits;
mod meta;
mod node;
mod pod;
mod protobuf;
mod request;
mod resource;
mod review;
mod slice;
#[cfg(test)]
mod tests;
mod write;

pub use call::{FIELD_MANAGER, Request};
pub use fact::{decode_fact, decode_pod, decode_workload, wake};
pub use limits::{AtMost, AtMostEntries, decoded_size};
pub use protobuf::{ProtobufError, ProtobufWrite};
pub use resource::{Apis, Resource, Source, escape};
pub use review::{Review, ReviewError, ReviewId, Update};
pub use write::{binding, encode};

use crate::{
    ledger::{Kind, Object},
    model::{Fault, printable},
};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", printable(&format!("{object}: {fault}")))]
pub struct DecodeError {
    /// The kind and, as far as it can be read, the name: `Pod default/trainer`.
    pub object: String,
    pub fault: Fault,
}

/// Reads one object and applies the API's defaults.
///
/// A claim, template, slice or class whose metadata is readable always decodes, and carries its
/// fault: dropping it could make a held device look free, or leave its users without a reason.
pub fn decode(kind: Kind, json: &str) -> Result<Object, DecodeError> {
    let object = match kind {
        Kind::Pod => pod::pod(json).map(Object::Pod),
        Kind::Claim => claim::claim(json).map(Object::Claim),
        Kind::Template => claim::template(json).map(Object::Template),
        Kind::Slice => slice::slice(json).map(Object::Slice),
        Kind::Class => class::class(json).map(Object::Class),
        Kind::Node => node::node(json).map(Object::Node),
        Kind::TaintRule => slice::taint_rule(json).map(Object::TaintRule),
        Kind::Context => claim::context(json).map(Object::Context),
    };
    object.map_err(|fault| DecodeError { object: meta::describe(kind.name(), json), fault })
}
