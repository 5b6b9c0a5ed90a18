//! Reads Volcano's `prioritize` call as it arrives. It has every node with all its pods, which is hundreds
//! of megabytes on a large cluster, and we need only the names.

use std::{
    cell::Cell,
    fmt,
    io::{self, BufReader, Read},
    marker::PhantomData,
    sync::Arc,
    time::Duration,
};

use axum::body::Body;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use tokio::sync::Semaphore;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::failure::{Failure, MAX_NODE_NAME_BYTES, MAX_NODES};
use crate::{
    model::{Name, NodeName},
    server::BodyError,
};

const MAX_BYTES: u64 = 2 << 30;
/// For the task, or for one node. The parser holds at most that much at a time.
const MAX_PART_BYTES: usize = 16 << 20;

#[derive(Deserialize, Serialize)]
struct Task {
    #[serde(rename = "Pod")]
    pod: Box<RawValue>,
}

/// Volcano's description of a node, of which only the name is read.
#[derive(Deserialize, Serialize)]
pub(super) struct NodeInfo {
    #[serde(rename = "Name")]
    pub name: NodeName,
}

#[derive(Default, Serialize)]
struct Condensed {
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<Task>,
    nodes: Vec<NodeInfo>,
}

/// The same call, with nothing of a node but its name. `readers` has a permit for each body that may be
/// read at once.
pub(super) async fn condense(
    body: Body,
    readers: Arc<Semaphore>,
    patience: Duration,
) -> Result<Bytes, Failure> {
    let deadline = tokio::time::sleep(patience);
    let turn = tokio::time::timeout(patience, readers.acquire_owned()).await.map_err(|_| BodyError::Busy)?;
    let chunks = body.into_data_stream().map_err(io::Error::other).take_until(deadline);
    let reader = SyncIoBridge::new(StreamReader::new(Box::pin(chunks)));
    let read = tokio::task::spawn_blocking(move || (parse(reader), turn).0).await;
    let malformed = |error| Failure::malformed(format!("Cannot read the request: {error}"));
    read.map_err(|_| Failure::unavailable("claimant is stopping."))?.map(Bytes::from).map_err(malformed)
}

fn parse(reader: impl Read) -> Result<Vec<u8>, serde_json::Error> {
    let allowance = Cell::new(MAX_PART_BYTES);
    let metered = Metered { reader: reader.take(MAX_BYTES), allowance: &allowance };
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(metered));
    let call = json.deserialize_map(Parts::<Condensed>(&allowance, PhantomData))?;
    json.end().and_then(|()| serde_json::to_vec(&call))
}

/// Fails once the allowance is used up. Each part of the call renews it.
struct Metered<'a, R> {
    reader: R,
    allowance: &'a Cell<usize>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        let left = self.allowance.get().checked_sub(count);
        self.allowance.set(left.ok_or_else(|| io::Error::other("a task or node is larger than 16 MiB"))?);
        Ok(count)
    }
}

/// Reads a `T`, and renews the allowance for each of its parts.
struct Parts<'a, T>(&'a Cell<usize>, PhantomData<T>);

impl<'de> Visitor<'de> for Parts<'_, Condensed> {
    type Value = Condensed;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with task and nodes")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Condensed, A::Error> {
        let mut call = Condensed::default();
        while let Some(key) = fields.next_key::<Name>()? {
            self.0.set(MAX_PART_BYTES);
            match key.as_str() {
                "task" => call.task = Some(fields.next_value()?),
                "nodes" => {
                    call.nodes = fields.next_value_seed(Parts::<Vec<NodeInfo>>(self.0, PhantomData))?
                }
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(call)
    }
}

impl<'de> DeserializeSeed<'de> for Parts<'_, Vec<NodeInfo>> {
    type Value = Vec<NodeInfo>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Parts<'_, Vec<NodeInfo>> {
    type Value = Vec<NodeInfo>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of nodes")
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(Vec::new())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let mut nodes = Vec::new();
        let mut name_bytes = 0;
        while let Some(node) = list.next_element::<NodeInfo>()? {
            self.0.set(MAX_PART_BYTES);
            name_bytes += node.name.len();
            if nodes.len() == MAX_NODES || name_bytes > MAX_NODE_NAME_BYTES {
                return Err(de::Error::custom(format_args!(
                    "there are more than {MAX_NODES} nodes, or 8 MiB of names"
                )));
            }
            nodes.push(node);
        }
        Ok(nodes)
    }
}
