//! AdmissionReviews, and what they say of ResourceClaims.
//!
//! `kube::core::admission` is not used: it decodes both objects whole, with the caller's groups and
//! options, and makes a response only from such a request. A review of a few megabytes can then take
//! gigabytes, and one that cannot be decoded could not be denied.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{claim::claim, decoded_size};
use crate::model::{Cause, Claim, ClaimKey, FINALIZER, Name, Owner, Purpose, generated_claim_name};

/// The API server stores no more, so a review with more is not from it.
const MAX_RESULTS: usize = 32;
const MAX_UID_BYTES: usize = 128;

#[derive(Debug, thiserror::Error)]
#[error("malformed AdmissionReview: {0}")]
pub struct ReviewError(String);

impl ReviewError {
    pub fn of(cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self(crate::model::printable(&cause[..cause.floor_char_boundary(Cause::MAX_BYTES)]))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review<'a> {
    uid: String,
    #[serde(default)]
    pub(super) namespace: Name,
    #[serde(default)]
    pub(super) dry_run: Option<bool>,
    #[serde(borrow)]
    pub(super) object: &'a RawValue,
    #[serde(borrow, default)]
    old_object: Option<&'a RawValue>,
}

/// What it takes to answer a review.
#[derive(Debug)]
pub struct ReviewId(String);

/// Declares the parts of a claim that a verdict rests on. The rest can be megabytes, and is skipped.
macro_rules! parts {
    ($($name:ident { $($(#[$attribute:meta])* $field:ident: $type:ty),* })*) => {$(
        #[derive(Default, Deserialize, Serialize)]
        #[serde(rename_all = "camelCase")]
        struct $name<'a> {
            $(#[serde(borrow, skip_serializing_if = "Option::is_none")] $(#[$attribute])* $field: Option<$type>,)*
        }
    )*};
}

type Json<'a> = &'a RawValue;

parts! {
    ClaimParts { metadata: MetadataParts<'a>, spec: SpecParts<'a>, status: StatusParts<'a> }
    MetadataParts {
        name: Json<'a>, namespace: Json<'a>, uid: Json<'a>, resource_version: Json<'a>, finalizers: Json<'a>,
        owner_references: Json<'a>, annotations: AnnotationParts<'a>
    }
    AnnotationParts {
        #[serde(rename = "resource.kubernetes.io/pod-claim-name")] entry: Json<'a>,
        #[serde(rename = "resource.kubernetes.io/extended-resource-claim")] extended: Json<'a>
    }
    SpecParts { controller: Json<'a>, devices: RequestParts<'a> }
    RequestParts { requests: Json<'a> }
    StatusParts { allocation: AllocationParts<'a>, reserved_for: Json<'a> }
    AllocationParts { devices: ResultParts<'a>, node_selector: Json<'a> }
    ResultParts { results: Json<'a> }
}

impl<'a> ClaimParts<'a> {
    fn of(raw: Json<'a>) -> Result<Self, ReviewError> {
        serde_json::from_str(raw.get()).map_err(ReviewError::of)
    }

    fn decode(&self) -> Result<Claim, ReviewError> {
        let json = serde_json::to_string(self).map_err(ReviewError::of)?;
        decoded_size(&json).map_err(ReviewError::of)?;
        claim(&json).map_err(ReviewError::of)
    }
}

/// A write to a claim's status.
#[derive(Debug)]
pub struct Update {
    pub old: Claim,
    pub new: Claim,
    pub dry_run: bool,
}

impl<'a> Review<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, ReviewError> {
        #[derive(Deserialize)]
        struct Envelope<'a> {
            #[serde(borrow)]
            request: Review<'a>,
        }
        let review = serde_json::from_slice::<Envelope>(body).map_err(ReviewError::of)?.request;
        if review.uid.len() > MAX_UID_BYTES {
            return Err(ReviewError::of(format!("request.uid is longer than {MAX_UID_BYTES} bytes")));
        }
        Ok(review)
    }

    pub fn id(&self) -> ReviewId {
        ReviewId(self.uid.clone())
    }

    pub fn update(&self) -> Result<Update, ReviewError> {
        let old = self.old_object.ok_or_else(|| ReviewError::of("request.oldObject is missing"))?;
        let decode = |field, raw| {
            let claim = ClaimParts::of(raw).and_then(|parts| parts.decode());
            claim.map_err(|ReviewError(cause)| ReviewError(format!("request.{field}: {cause}")))
        };
        let old = decode("oldObject", old)?;
        let new = decode("object", self.object)?;
        if old.key != new.key {
            return Err(ReviewError::of("request.object and request.oldObject are different claims"));
        }
        if new.allocation.as_ref().is_some_and(|allocation| allocation.results().len() > MAX_RESULTS) {
            return Err(ReviewError::of(format!("request.object has more than {MAX_RESULTS} results")));
        }
        Ok(Update { old, new, dry_run: self.dry_run.unwrap_or_default() })
    }

    /// The metadata of a claim that is being generated for a pod or a PodGroup and has no name yet, under its fixed name.
    pub fn generated_claim(&self) -> Result<Option<Claim>, ReviewError> {
        let metadata = ClaimParts::of(self.object)?.metadata;
        let metadata = metadata.ok_or_else(|| ReviewError::of("request.object has no metadata"))?;
        if metadata.name.is_some_and(|name| name.get() != r#""""#) {
            return Ok(None);
        }
        let name = serde_json::value::to_raw_value("unnamed").map_err(ReviewError::of)?;
        let named = ClaimParts {
            metadata: Some(MetadataParts { name: Some(&name), ..metadata }),
            ..Default::default()
        };
        let claim = named.decode()?;
        Ok(match (&claim.purpose, claim.any_owner()) {
            (Purpose::Entry(entry), Some(Owner { name, uid })) => {
                let key = ClaimKey::new(self.namespace.clone(), generated_claim_name(name, entry, uid));
                Some(Claim { key, ..claim })
            }
            _ => None,
        })
    }
}

impl ReviewId {
    pub fn admit(&self) -> Value {
        reply(json!({"uid": self.0, "allowed": true}))
    }

    /// Gives a new claim its name.
    pub fn admit_as(&self, claim: &Claim, with_finalizer: bool) -> Value {
        let mut operations = vec![json!({"op": "add", "path": "/metadata/name", "value": claim.key.name})];
        if with_finalizer && !claim.has_finalizer() {
            let finalizers = Vec::from_iter(claim.finalizers.iter().map(Name::as_str).chain([FINALIZER]));
            operations.push(json!({"op": "add", "path": "/metadata/finalizers", "value": finalizers}));
        }
        self.admit_with(operations)
    }

    /// With the operations of a JSON patch.
    pub fn admit_with(&self, operations: Vec<Value>) -> Value {
        if operations.is_empty() {
            return self.admit();
        }
        let patch = BASE64_STANDARD.encode(Value::from(operations).to_string());
        reply(json!({"uid": self.0, "allowed": true, "patchType": "JSONPatch", "patch": patch}))
    }

    /// With 403: after a 409, kube-scheduler would send the same allocation five more times.
    pub fn deny(&self, message: &str) -> Value {
        reply(
            json!({"uid": self.0, "allowed": false, "status": {"code": 403, "reason": "Forbidden", "message": message}}),
        )
    }
}

fn reply(response: Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
