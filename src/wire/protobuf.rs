//! Writes to a claim that refuses JSON.
//!
//! The API server stores opaque `parameters` byte for byte, and encodes them anew on every JSON write.
//! If a client sent them with spaces or unsorted keys, as the Python client does, the spec or the
//! allocation then counts as changed, and both are immutable. So such a claim is read as protobuf,
//! edited field by field, and put back. The field numbers are the same in every API version.

use super::{Apis, Request, write::FENCE_ANNOTATION};
use crate::model::{Claim, Consumer, Ending, FINALIZER, Kind, Write};

/// What stands before the envelope that holds an object.
const MAGIC: &[u8] = b"k8s\0";

const ENVELOPE_OBJECT: u64 = 2;
const CLAIM_METADATA: u64 = 1;
const CLAIM_STATUS: u64 = 3;
const METADATA_UID: u64 = 5;
const METADATA_VERSION: u64 = 6;
const METADATA_ANNOTATION: u64 = 12;
const METADATA_FINALIZER: u64 = 14;
const STATUS_CONSUMER: u64 = 2;
const STATUS_DEALLOCATION_REQUESTED: u64 = 3;
const CONSUMER_GROUP: u64 = 1;
const CONSUMER_RESOURCE: u64 = 3;
const CONSUMER_NAME: u64 = 4;
const CONSUMER_UID: u64 = 5;
const MAP_KEY: u64 = 1;
const MAP_VALUE: u64 = 2;

/// A reply that cannot be edited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the API server's reply is not a ResourceClaim in protobuf")]
pub struct ProtobufError;

/// A [`Write`] that can be made on a claim's protobuf.
pub struct ProtobufWrite<'a> {
    write: &'a Write,
    claim: &'a Claim,
    path: String,
}

impl<'a> ProtobufWrite<'a> {
    /// None for the writes that opaque parameters cannot get in the way of.
    pub fn of(write: &'a Write, apis: &Apis) -> Option<Self> {
        let claim = match write {
            Write::Release { claim, leaving } if Ending::of(claim, leaving) == Ending::Deallocate => {
                return None;
            }
            Write::AddFinalizer(claim)
            | Write::RemoveFinalizer(claim)
            | Write::Fence(claim)
            | Write::Reserve { claim, .. }
            | Write::Unreserve { claim, .. }
            | Write::Release { claim, .. } => claim,
            _ => return None,
        };
        let path = apis.of(Kind::Claim).object(Some(&claim.key.namespace), &claim.key.name);
        Some(Self { write, claim, path })
    }

    /// The request for the claim as protobuf.
    pub fn read(&self) -> Request {
        Request::get_protobuf(self.path.clone())
    }

    /// Puts back what [`Self::read`] gave. It is conditional on the planned version, not on the one read.
    pub fn replace(&self, stored: &[u8]) -> Result<Request, ProtobufError> {
        let mut envelope = Message::parse(stored.strip_prefix(MAGIC).ok_or(ProtobufError)?)?;
        let mut object = envelope.message(ENVELOPE_OBJECT)?;
        let mut metadata = object.message(CLAIM_METADATA)?;
        let mut status = object.message(CLAIM_STATUS)?;
        metadata.set(METADATA_UID, self.claim.uid.as_bytes());
        metadata.set(METADATA_VERSION, self.claim.version.0.max(1).to_string());
        let subresource = self.edit(&mut metadata, &mut status);
        object.set(CLAIM_METADATA, metadata.encode());
        object.set(CLAIM_STATUS, status.encode());
        envelope.set(ENVELOPE_OBJECT, object.encode());
        Ok(Request::replace_protobuf(
            format!("{}{subresource}", self.path),
            [MAGIC, &envelope.encode()].concat(),
        ))
    }

    /// Returns the subresource to write to.
    fn edit(&self, metadata: &mut Message, status: &mut Message) -> &'static str {
        match self.write {
            Write::AddFinalizer(_) => metadata.push(METADATA_FINALIZER, FINALIZER),
            Write::RemoveFinalizer(_) => {
                metadata.remove(METADATA_FINALIZER, |name| name == FINALIZER.as_bytes())
            }
            // Of two entries of a map that have one key, the later counts.
            Write::Fence(claim) => {
                let version = claim.version.to_string();
                metadata
                    .push(METADATA_ANNOTATION, strings([(MAP_KEY, FENCE_ANNOTATION), (MAP_VALUE, &version)]));
            }
            Write::Reserve { consumers, .. } => {
                for Consumer { api_group, resource, name, uid } in consumers {
                    let fields = [
                        (CONSUMER_GROUP, api_group.as_str()),
                        (CONSUMER_RESOURCE, resource),
                        (CONSUMER_NAME, name),
                        (CONSUMER_UID, uid),
                    ];
                    status.push(STATUS_CONSUMER, strings(fields));
                }
                return "/status";
            }
            Write::Unreserve { consumer, .. } => {
                remove_consumers(status, std::slice::from_ref(consumer));
                return "/status";
            }
            Write::Release { claim, leaving } => {
                remove_consumers(status, leaving);
                if Ending::of(claim, leaving) == Ending::AskDriver {
                    status.0.push((STATUS_DEALLOCATION_REQUESTED, Payload::Varint(1)));
                }
                return "/status";
            }
            _ => {}
        }
        ""
    }
}

fn remove_consumers(status: &mut Message, leaving: &[Consumer]) {
    let is_leaving = |uid: &[u8]| leaving.iter().any(|consumer| consumer.uid.as_bytes() == uid);
    status.remove(STATUS_CONSUMER, |entry| {
        Message::parse(entry).is_ok_and(|entry| entry.bytes(CONSUMER_UID).is_some_and(is_leaving))
    });
}

fn strings<'a>(fields: impl IntoIterator<Item = (u64, &'a str)>) -> Vec<u8> {
    Message(fields.into_iter().map(|(number, text)| (number, Payload::Bytes(text.into()))).collect()).encode()
}

/// Fields by number, with no schema. Generated types would drop the fields of later releases.
#[derive(Debug, Default, PartialEq, Eq)]
struct Message(Vec<(u64, Payload)>);

/// Kubernetes uses no other wire types.
#[derive(Debug, PartialEq, Eq)]
enum Payload {
    Varint(u64),
    Bytes(Vec<u8>),
}

const WIRE_VARINT: u64 = 0;
const WIRE_BYTES: u64 = 2;

impl Message {
    fn parse(mut rest: &[u8]) -> Result<Self, ProtobufError> {
        let mut fields = Vec::new();
        while !rest.is_empty() {
            let tag = take_varint(&mut rest)?;
            let value = take_varint(&mut rest)?;
            let payload = match tag & 7 {
                WIRE_VARINT => Payload::Varint(value),
                WIRE_BYTES => {
                    let length = usize::try_from(value).map_err(|_| ProtobufError)?;
                    Payload::Bytes(rest.split_off(..length).ok_or(ProtobufError)?.to_vec())
                }
                _ => return Err(ProtobufError),
            };
            fields.push((tag >> 3, payload));
        }
        Ok(Self(fields))
    }

    fn encode(&self) -> Vec<u8> {
        let mut encoded = Vec::new();
        for (number, payload) in &self.0 {
            let (wire_type, value, bytes) = match payload {
                Payload::Varint(value) => (WIRE_VARINT, *value, &[][..]),
                Payload::Bytes(bytes) => (WIRE_BYTES, bytes.len() as u64, &bytes[..]),
            };
            put_varint(&mut encoded, number << 3 | wire_type);
            put_varint(&mut encoded, value);
            encoded.extend_from_slice(bytes);
        }
        encoded
    }

    fn bytes(&self, number: u64) -> Option<&[u8]> {
        self.0.iter().rev().find_map(|field| match field {
            (found, Payload::Bytes(bytes)) if *found == number => Some(&bytes[..]),
            _ => None,
        })
    }

    fn message(&self, number: u64) -> Result<Self, ProtobufError> {
        Self::parse(self.bytes(number).ok_or(ProtobufError)?)
    }

    fn push(&mut self, number: u64, bytes: impl Into<Vec<u8>>) {
        self.0.push((number, Payload::Bytes(bytes.into())));
    }

    fn remove(&mut self, number: u64, unwanted: impl Fn(&[u8]) -> bool) {
        self.0.retain(
            |field| !matches!(field, (found, Payload::Bytes(bytes)) if *found == number && unwanted(bytes)),
        );
    }

    fn set(&mut self, number: u64, bytes: impl Into<Vec<u8>>) {
        self.remove(number, |_| true);
        self.push(number, bytes);
    }
}

fn take_varint(rest: &mut &[u8]) -> Result<u64, ProtobufError> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = rest.split_off_first().ok_or(ProtobufError)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Ok(value);
        }
    }
    Err(ProtobufError)
}

fn put_varint(encoded: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        encoded.push(value as u8 | 0x80);
        value >>= 7;
    }
    encoded.push(value as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_written_back_as_it_was_read_and_a_cut_one_is_refused() {
        let message = Message(vec![(1, Payload::Varint(u64::MAX)), (300, Payload::Bytes(vec![7; 200]))]);
        let encoded = message.encode();
        assert_eq!(encoded[..2], [0x08, 0xff]);
        assert_eq!(Message::parse(&encoded), Ok(message));
        let after_first_field = 11;
        for end in (1..encoded.len()).filter(|end| *end != after_first_field) {
            assert_eq!(Message::parse(&encoded[..end]), Err(ProtobufError), "{end}");
        }
    }
}
