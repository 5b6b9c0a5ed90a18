//! Somebody else's admission webhook.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};

use crate::objects::{With, object};
use crate::process::free_port;
use crate::{Api, Authority, Collection};

pub struct OtherWebhook {
    configurations: Collection,
    name: String,
    calls: watch::Receiver<usize>,
    _server: JoinSet<()>,
}

impl OtherWebhook {
    /// A validating webhook for updates of `resource`, which hangs until the API server gives up on it
    /// after `seconds` and goes on. `more` is merged into its entry.
    pub async fn hanging(api: &Api, resource: &str, seconds: u32, more: Value) -> Result<Self> {
        let entry = Self::on("UPDATE", resource).with(json!({"timeoutSeconds": seconds})).with(more);
        Self::start(api, "Validating", entry, |_| std::future::pending()).await
    }

    /// Like [`Self::hanging`], but admits everything once the sender is dropped.
    pub async fn holding(api: &Api, resource: &str, more: Value) -> Result<(Self, watch::Sender<()>)> {
        let (sender, receiver) = watch::channel(());
        let answer = move |_| {
            let mut receiver = receiver.clone();
            async move {
                receiver.changed().await.ok();
                json!({})
            }
        };
        Ok((Self::start(api, "Validating", Self::on("UPDATE", resource).with(more), answer).await?, sender))
    }

    /// The part of an entry that says what it is called for.
    pub fn on(operation: &str, resource: &str) -> Value {
        json!({"rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]}]})
    }

    /// `kind` is `Validating` or `Mutating`. What `answer` makes of a request is merged into a response
    /// that admits it.
    pub async fn start<F: Future<Output = Value> + Send + 'static>(
        api: &Api,
        kind: &str,
        entry: Value,
        answer: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
    ) -> Result<Self> {
        let (counter, calls) = watch::channel(0);
        let routes = Router::new().fallback(async move |Json(review): Json<Value>| {
            counter.send_modify(|calls| *calls += 1);
            let admitted = json!({"uid": review["request"]["uid"], "allowed": true});
            let response = admitted.with(answer(review["request"].clone()).await);
            Json(
                json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
            )
        });
        let authority = Authority::new()?;
        let port = free_port()?;
        let mut server = JoinSet::new();
        server.spawn(serve(
            TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?,
            acceptor(&authority)?,
            routes,
        ));

        let name = format!("other-{port}");
        let defaults = json!({
            "name": "other.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": "Ignore", "timeoutSeconds": 30,
            "clientConfig": {"url": format!("https://127.0.0.1:{port}"), "caBundle": BASE64_STANDARD.encode(authority.pem())},
        });
        let configuration =
            object("admissionregistration.k8s.io/v1", &format!("{kind}WebhookConfiguration"), &name);
        api.create(configuration.with(json!({"webhooks": [defaults.with(entry)]}))).await?;
        // Nothing shows when the API server has loaded it, so tests check that it was called.
        tokio::time::sleep(Duration::from_millis(500)).await;
        let configurations =
            if kind == "Mutating" { api.mutating_webhooks() } else { api.validating_webhooks() };
        Ok(Self { configurations, name, calls, _server: server })
    }

    pub async fn until_called(&self, times: usize) -> Result<()> {
        let called = async || {
            let calls = *self.calls.borrow();
            anyhow::ensure!(calls >= times, "it was called {calls} times");
            Ok(())
        };
        self.configurations.api.until("the other webhook to be called", called).await
    }

    pub async fn remove(self) -> Result<()> {
        self.configurations.delete(&self.name).await
    }
}

#[expect(deprecated, reason = "kube is on ring too")]
fn acceptor(authority: &Authority) -> Result<TlsAcceptor> {
    let identity = authority.issue("other")?;
    let chain = vec![CertificateDer::from_pem_slice(identity.certificate.as_bytes())?];
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes())?;
    let builder = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()?;
    Ok(Arc::new(builder.with_no_client_auth().with_single_cert(chain, key)?).into())
}

async fn serve(listener: TcpListener, tls: TlsAcceptor, routes: Router) {
    let mut connections = JoinSet::new();
    while let Ok((socket, _)) = listener.accept().await {
        let handshake = tls.accept(socket);
        let service = TowerToHyperService::new(routes.clone());
        connections.spawn(async move {
            anyhow::Ok(http1::Builder::new().serve_connection(TokioIo::new(handshake.await?), service).await?)
        });
    }
}
