//! Following a collection without missing a change.

use std::time::Duration;

use anyhow::{Result, ensure};
use http_body_util::BodyExt;
use serde_json::Value;

use crate::{Collection, text};

pub enum Change {
    /// The whole state: first, and again only if the server has forgotten where the watch was.
    Listed(Vec<Value>),
    Applied(Value),
    Deleted(Value),
}

impl Collection {
    /// Reports changes until the future is dropped. A watch that is cut resumes at its last version.
    pub async fn follow(self, mut report: impl FnMut(Change)) {
        let mut version = None;
        loop {
            if self.resume(&mut version, &mut report).await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }

    async fn resume(&self, version: &mut Option<String>, report: &mut impl FnMut(Change)) -> Result<()> {
        let Some(from) = version else {
            let (objects, listed_at) = self.snapshot().await?;
            *version = Some(listed_at);
            report(Change::Listed(objects));
            return Ok(());
        };
        let uri = format!("{}?watch=true&allowWatchBookmarks=true&resourceVersion={from}", self.path);
        let response = self.api.endpoint.open(http::Request::get(uri).body(Vec::new())?).await?;
        ensure!(response.status().is_success(), "the watch was refused");
        let mut body = response.into_body();
        let mut buffer = Vec::new();
        while let Some(frame) = body.frame().await {
            buffer.extend_from_slice(&frame?.into_data().unwrap_or_default());
            let whole = buffer.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            for event in serde_json::Deserializer::from_slice(&buffer[..whole]).into_iter::<Value>() {
                let mut event = event?;
                let object = event["object"].take();
                if event["type"] == "ERROR" {
                    version.take_if(|_| object["code"] == 410);
                    anyhow::bail!("the watch failed: {object}");
                }
                *version = Some(text(&object["metadata"]["resourceVersion"]).to_owned());
                match text(&event["type"]) {
                    "BOOKMARK" => {}
                    "DELETED" => report(Change::Deleted(object)),
                    _ => report(Change::Applied(object)),
                }
            }
            buffer.drain(..whole);
        }
        Ok(())
    }
}
