//! AdmissionReviews of ResourceClaims.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::claim::claim;
use crate::model::{Claim, Name, Owner, Purpose, generated_claim_name};

/// The API server stores no more, so a review with more is not from it.
const MAX_RESULTS: usize = 32;

#[derive(Debug, thiserror::Error)]
#[error("malformed AdmissionReview: {0}")]
pub struct ReviewError(String);

impl ReviewError {
    fn of(cause: impl ToString) -> Self {
        Self(crate::model::printable(&cause.to_string()))
    }
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Review<'a> {
    uid: String,
    #[serde(default)]
    dry_run: Option<bool>,
    #[serde(borrow)]
    object: &'a RawValue,
    #[serde(borrow, default)]
    old_object: Option<&'a RawValue>,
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
        serde_json::from_slice::<Envelope>(body).map(|envelope| envelope.request).map_err(ReviewError::of)
    }

    pub fn update(&self) -> Result<Update, ReviewError> {
        let old = self.old_object.ok_or_else(|| ReviewError::of("request.oldObject is missing"))?;
        let decode = |field, raw: &RawValue| {
            claim(raw.get()).map_err(|fault| ReviewError::of(format!("request.{field}: {fault}")))
        };
        let (old, new) = (decode("oldObject", old)?, decode("object", self.object)?);
        if old.key != new.key {
            return Err(ReviewError::of("request.object and request.oldObject are different claims"));
        }
        if new.allocation.as_ref().is_some_and(|allocation| allocation.results().len() > MAX_RESULTS) {
            return Err(ReviewError::of(format!("request.object has more than {MAX_RESULTS} results")));
        }
        Ok(Update { old, new, dry_run: self.dry_run.unwrap_or_default() })
    }

    /// The fixed name for a claim that is being generated for a pod and has none yet.
    pub fn fixed_name(&self) -> Result<Option<Name>, ReviewError> {
        let mut object: Value = serde_json::from_str(self.object.get()).map_err(ReviewError::of)?;
        let metadata = object.get_mut("metadata").and_then(Value::as_object_mut);
        let metadata = metadata.ok_or_else(|| ReviewError::of("request.object has no metadata"))?;
        if metadata
            .insert("name".into(), "unnamed".into())
            .is_some_and(|name| name.as_str().is_some_and(|name| !name.is_empty()))
        {
            return Ok(None);
        }
        Ok(match claim(&object.to_string()).map_err(ReviewError::of)? {
            Claim { purpose: Purpose::Entry(entry), owner: Some(Owner { name, uid }), .. } => {
                Some(generated_claim_name(&name, &entry, &uid))
            }
            _ => None,
        })
    }

    pub fn admit(&self) -> Value {
        reply(json!({"uid": self.uid, "allowed": true}))
    }

    pub fn admit_as(&self, name: &str) -> Value {
        let patch = BASE64_STANDARD
            .encode(json!([{"op": "add", "path": "/metadata/name", "value": name}]).to_string());
        reply(json!({"uid": self.uid, "allowed": true, "patchType": "JSONPatch", "patch": patch}))
    }

    /// With 403: after a 409, kube-scheduler would send the same allocation five more times.
    pub fn deny(&self, message: &str) -> Value {
        reply(
            json!({"uid": self.uid, "allowed": false, "status": {"code": 403, "reason": "Forbidden", "message": message}}),
        )
    }
}

fn reply(response: Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}
