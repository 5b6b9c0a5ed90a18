//! Passes a review from the standby to the leader.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use serde_json::Value;
use tokio_rustls::rustls::{self, ClientConfig, pki_types::ServerName};

use crate::server::{TlsError, provider, trust};

/// Marks a review that is not to be passed on again.
pub(super) const FORWARDED: &str = "claimant-forwarded";
/// What the way there and back may add to the leader's own wait.
const ROUND_TRIP: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(super) struct Forwarder(Client<HttpsConnector<HttpConnector>, Full<Bytes>>);

impl Forwarder {
    /// The leader is reached by address, and must show a certificate for `host`.
    pub fn new(bundle: &str, host: &str) -> Result<Self, TlsError> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|error| rustls::Error::General(format!("{host}: {error}")))?;
        let tls = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let tls = tls.with_root_certificates(trust(bundle)?).with_no_client_auth();
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_only();
        let connector =
            connector.with_server_name_resolver(FixedServerNameResolver::new(name)).enable_http1().build();
        Ok(Self(Client::builder(TokioExecutor::new()).build(connector)))
    }

    /// `patience` is how long the leader may take to judge.
    pub async fn ask(
        &self,
        leader: SocketAddr,
        path: &str,
        review: Bytes,
        patience: Duration,
    ) -> Result<Value, Box<dyn std::error::Error + Send + Sync>> {
        let request = http::Request::post(format!("https://{leader}{path}"))
            .header(FORWARDED, "true")
            .body(Full::new(review))?;
        let exchange = async {
            let body = self.0.request(request).await?.into_body().collect().await?;
            Ok(serde_json::from_slice(&body.to_bytes())?)
        };
        tokio::time::timeout(patience + ROUND_TRIP, exchange).await?
    }
}
