//! As much gRPC as a kubelet plugin needs: unary calls whose messages hold strings and other messages.

use anyhow::{Context, Result, bail};
use bytes::{Buf, Bytes};
use h2::RecvStream;
use h2::server::SendResponse;
use http::{HeaderMap, HeaderValue, Request, Response};
use tokio::net::UnixStream;

const VARINT: u64 = 0;
const LENGTH_DELIMITED: u64 = 2;
/// Before each message come a compression flag and a length.
const FRAME_HEADER: usize = 5;

/// A protocol buffer, as it is on the wire.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message(Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    pub fn from_frame(frame: &[u8]) -> Result<Self> {
        Ok(Self(frame.get(FRAME_HEADER..).context("the call has no message")?.to_vec()))
    }

    pub fn to_frame(&self) -> Vec<u8> {
        [&[0][..], &(self.0.len() as u32).to_be_bytes(), &self.0].concat()
    }

    /// Appends a string or a message as a field.
    pub fn with(mut self, field: u64, value: impl AsRef<[u8]>) -> Self {
        let value = value.as_ref();
        put_varint(&mut self.0, field << 3 | LENGTH_DELIMITED);
        put_varint(&mut self.0, value.len() as u64);
        self.0.extend(value);
        self
    }

    /// The values of a repeated field.
    pub fn messages(&self, field: u64) -> Result<Vec<Self>> {
        let mut rest = self.0.as_slice();
        let mut values = Vec::new();
        while !rest.is_empty() {
            let tag = get_varint(&mut rest)?;
            let length = match (tag & 7, get_varint(&mut rest)?) {
                (VARINT, _) => continue,
                (LENGTH_DELIMITED, length) => usize::try_from(length)?,
                (other, _) => bail!("field {} has wire type {other}", tag >> 3),
            };
            let value = rest.split_off(..length).context("the message is cut short")?;
            if tag >> 3 == field {
                values.push(Self(value.to_vec()));
            }
        }
        Ok(values)
    }

    pub fn string(&self, field: u64) -> Result<String> {
        Ok(String::from_utf8(self.messages(field)?.pop().unwrap_or_default().0)?)
    }
}

fn put_varint(bytes: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

fn get_varint(bytes: &mut &[u8]) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = bytes.try_get_u8()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bail!("a number is longer than 64 bits")
}

pub trait Service: Clone + Send + Sync + 'static {
    fn call(&self, method: &str, request: Message) -> impl Future<Output = Result<Message>> + Send;
}

/// Answers the calls on one connection, until it closes.
pub async fn serve(stream: UnixStream, service: impl Service) {
    let Ok(mut connection) = h2::server::handshake(stream).await else { return };
    while let Some(Ok((request, reply))) = connection.accept().await {
        let service = service.clone();
        tokio::spawn(async move {
            // Dropping the reply resets the stream, which the kubelet takes for a failed call.
            if let Err(error) = answer(request, reply, service).await {
                eprintln!("test driver: {error:#}");
            }
        });
    }
}

async fn answer(
    request: Request<RecvStream>,
    mut reply: SendResponse<Bytes>,
    service: impl Service,
) -> Result<()> {
    let (head, mut body) = request.into_parts();
    let mut frame = Vec::new();
    while let Some(chunk) = body.data().await {
        let chunk = chunk?;
        body.flow_control().release_capacity(chunk.len())?;
        frame.extend(chunk);
    }
    let request = Message::from_frame(&frame)?;
    let method = head.uri.path().rsplit('/').next().unwrap_or_default();
    let response = service.call(method, request).await.with_context(|| method.to_owned())?;

    let head = Response::builder().header("content-type", "application/grpc").body(())?;
    let mut stream = reply.send_response(head, false)?;
    stream.send_data(response.to_frame().into(), false)?;
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("0"));
    Ok(stream.send_trailers(trailers)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fields_are_encoded_as_protobuf_specifies() {
        assert_eq!(Message::default().with(2, "hi").0, [0x12, 2, b'h', b'i']);
        assert_eq!(Message::default().with(1, [0; 300]).0[..3], [0x0a, 0xac, 0x02]);
    }

    #[test]
    fn numbers_and_other_fields_are_passed_over() {
        let message = Message(vec![0x08, 0x96, 0x01]).with(3, "other").with(2, "x".repeat(300));
        assert_eq!(message.string(2).unwrap(), "x".repeat(300));
        assert_eq!(message.string(4).unwrap(), "");
        assert!(Message(vec![0x12, 9, 0]).string(2).is_err());
    }
}
