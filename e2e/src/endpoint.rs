//! An HTTP client for one server on 127.0.0.1.

use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, Request, Response, header::CONTENT_TYPE};
use kube::client::Body;
use kube::config::AuthInfo;
use serde_json::Value;
use tokio_rustls::rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::Identity;

/// A client that never repeats a request by itself.
#[derive(Clone)]
pub struct Endpoint(kube::Client);

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Reply {
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| format!("not JSON: {self:?}"))
    }
}

impl Endpoint {
    pub fn plain(port: u16) -> Result<Self> {
        Self::new(&format!("http://127.0.0.1:{port}"), "", AuthInfo::default())
    }

    /// Trusts the PEM certificates in `authority`, and presents `client` if there is one.
    pub fn tls(port: u16, authority: &str, client: Option<&Identity>) -> Result<Self> {
        use base64::prelude::{BASE64_STANDARD, Engine};
        let credentials = AuthInfo {
            client_certificate_data: client.map(|client| BASE64_STANDARD.encode(&client.certificate)),
            client_key_data: client.map(|client| BASE64_STANDARD.encode(&client.key).into()),
            ..AuthInfo::default()
        };
        Self::new(&format!("https://127.0.0.1:{port}"), authority, credentials)
    }

    pub(crate) fn with_token(url: &str, authority: &str, token: &str) -> Result<Self> {
        Self::new(url, authority, AuthInfo { token: Some(token.to_owned().into()), ..AuthInfo::default() })
    }

    fn new(url: &str, authority: &str, auth_info: AuthInfo) -> Result<Self> {
        let roots = CertificateDer::pem_slice_iter(authority.as_bytes()).map(|der| Ok(der?.to_vec()));
        let mut config = kube::Config::new(url.parse()?);
        config.root_cert = Some(roots.collect::<Result<_>>()?);
        config.auth_info = auth_info;
        config.default_retry = false;
        Ok(Self(config.try_into()?))
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.send(Method::GET, path, "application/json", Vec::new()).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Reply> {
        self.send(Method::POST, path, "application/json", serde_json::to_vec(body)?).await
    }

    pub async fn send(&self, method: Method, path: &str, content_type: &str, body: Vec<u8>) -> Result<Reply> {
        let request = Request::builder().method(method).uri(path).header(CONTENT_TYPE, content_type);
        let exchange = async {
            let (head, body) = self.open(request.body(body)?).await?.into_parts();
            let body = String::from_utf8_lossy(&body.collect_bytes().await?).into_owned();
            Ok(Reply { status: head.status.as_u16(), body })
        };
        let reply = tokio::time::timeout(Duration::from_secs(90), exchange).await;
        reply.with_context(|| format!("no answer from {path}"))?
    }

    /// Sends `request`, and leaves the reply's body to be streamed.
    pub(crate) async fn open(&self, request: Request<Vec<u8>>) -> Result<Response<Body>> {
        Ok(self.0.send(request.map(Body::from)).await?)
    }
}
