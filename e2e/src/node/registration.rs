//! The socket on which a plugin introduces itself to the kubelet.
//!
//! The kubelet sends this socket's path as the `:authority`, which `h2` refuses. The two calls differ in
//! their messages, so this speaks HTTP/2 itself and reads no headers.

use anyhow::{Result, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::grpc::Message;

const PREFACE: usize = 24;
// Frame types.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
// Flags.
const ACK: u8 = 1;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
// Header blocks: an index into HPACK's static table, and literals after their lengths.
const STATUS_200_AND_CONTENT_TYPE: &[u8] = b"\x88\x00\x0ccontent-type\x10application/grpc";
const GRPC_STATUS_OK: &[u8] = b"\x00\x0bgrpc-status\x010";

/// Answers `GetInfo` with `info`. Succeeds once `NotifyRegistrationStatus` brings no error.
pub async fn introduce(stream: &mut UnixStream, info: &Message) -> Result<()> {
    stream.read_exact(&mut [0; PREFACE]).await?;
    send(stream, SETTINGS, 0, 0, &[]).await?;
    loop {
        let [length @ .., kind] = stream.read_u32().await?.to_be_bytes();
        let flags = stream.read_u8().await?;
        let id = stream.read_u32().await?;
        let mut payload = vec![0; length.iter().fold(0, |sum, byte| sum << 8 | usize::from(*byte))];
        stream.read_exact(&mut payload).await?;
        match kind {
            SETTINGS if flags != ACK => send(stream, SETTINGS, ACK, 0, &[]).await?,
            PING if flags != ACK => send(stream, PING, ACK, 0, &payload).await?,
            DATA if !payload.is_empty() => {
                let request = Message::from_frame(&payload)?;
                if request == Message::default() {
                    reply(stream, id, info).await?;
                    continue;
                }
                reply(stream, id, &Message::default()).await?;
                let error = request.string(2)?;
                ensure!(error.is_empty(), "the kubelet refused the driver: {error}");
                return Ok(());
            }
            _ => {}
        }
    }
}

async fn reply(stream: &mut UnixStream, id: u32, message: &Message) -> Result<()> {
    send(stream, HEADERS, END_HEADERS, id, STATUS_200_AND_CONTENT_TYPE).await?;
    send(stream, DATA, 0, id, &message.to_frame()).await?;
    send(stream, HEADERS, END_HEADERS | END_STREAM, id, GRPC_STATUS_OK).await
}

async fn send(stream: &mut UnixStream, kind: u8, flags: u8, id: u32, payload: &[u8]) -> Result<()> {
    let length = u32::try_from(payload.len())?.to_be_bytes();
    Ok(stream.write_all(&[&length[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()).await?)
}
