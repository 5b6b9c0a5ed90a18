//! Who may call the scheduler API, and which replica answers.
//!
//! Off loopback, binding always needs a client certificate. A standby passes each connection to the leader unopened.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use axum::{Extension, Router};
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_rustls::rustls::{
    ServerConfig,
    server::{VerifierBuilderError, WebPkiClientVerifier},
};
use tracing::{debug, info, warn};

use crate::{
    cluster::{Addresses, Leader},
    controller::{Handle, Stop},
    server::{self, Identity, TlsError, TlsSlot},
};

const RELOAD_INTERVAL: Duration = Duration::from_secs(10);
/// For an election to end, and again for the leader to accept. Then we answer what we can ourselves.
const LEADER_PATIENCE: Duration = Duration::from_secs(2);

// The flags of `claimant run` for the scheduler API.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Scheduler API")]
pub struct ApiOptions {
    /// Serve /v1, /extender and /volcano here. Off loopback, this needs the next two flags
    #[arg(long, value_name = "ADDR")]
    pub api_listen: Option<SocketAddr>,
    /// Serve the API over TLS, with tls.crt and tls.key from this folder. Changes are picked up
    #[arg(long, value_name = "DIR", requires = "api_listen")]
    api_cert_dir: Option<PathBuf>,
    /// Require a client certificate that this CA has signed
    #[arg(long, value_name = "FILE", requires = "api_cert_dir")]
    api_client_ca: Option<PathBuf>,
    /// Let clients without a certificate make every call but bind, as Volcano needs
    #[arg(long, requires = "api_listen")]
    api_anonymous_reads: bool,
}

/// Why the API cannot be served with the given flags.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    #[error(
        "--api-listen {0} is not a loopback address, and whoever reaches it could bind any pod to any node: \
         add --api-cert-dir and --api-client-ca"
    )]
    Exposed(SocketAddr),
    #[error("--api-cert-dir: {0}")]
    Certificate(TlsError),
    #[error("--api-client-ca: {0}")]
    Authority(TlsError),
    #[error("--api-client-ca: {0}")]
    Verifier(#[from] VerifierBuilderError),
}

/// Marks the requests of a listener on which only a client certificate allows binding.
#[derive(Clone, Copy)]
pub(super) struct CertificateRequired;

/// Marks the requests of a listener that answers clients without a certificate.
#[derive(Clone, Copy)]
pub(super) struct AnonymousReads;

/// Options that have been checked, with their files read.
pub struct Access {
    options: ApiOptions,
    tls: Option<(TlsSlot, Files)>,
}

#[derive(PartialEq, Eq)]
struct Files {
    identity: Identity,
    client_ca: Option<String>,
}

impl ApiOptions {
    /// Checks the flags, and reads the certificates that they name.
    pub fn access(&self) -> Result<Access, AccessError> {
        let exposed = self.api_listen.filter(|address| !address.ip().to_canonical().is_loopback());
        if let Some(address) = exposed.filter(|_| self.api_cert_dir.is_none() || self.api_client_ca.is_none())
        {
            return Err(AccessError::Exposed(address));
        }
        let mut tls = None;
        if let Some(folder) = &self.api_cert_dir {
            let slot = TlsSlot::default();
            let files = self.read(folder)?;
            slot.set(self.server_config(&files)?);
            tls = Some((slot, files));
        }
        Ok(Access { options: self.clone(), tls })
    }

    fn read(&self, folder: &Path) -> Result<Files, AccessError> {
        Ok(Files {
            identity: Identity::read(folder).map_err(AccessError::Certificate)?,
            client_ca: self
                .api_client_ca
                .as_deref()
                .map(server::read_pem)
                .transpose()
                .map_err(AccessError::Authority)?,
        })
    }

    fn server_config(&self, files: &Files) -> Result<ServerConfig, AccessError> {
        let clients = match &files.client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(bundle) => {
                let roots = server::trust(bundle).map_err(AccessError::Authority)?;
                let builder = WebPkiClientVerifier::builder_with_provider(roots.into(), server::provider());
                if self.api_anonymous_reads { builder.allow_unauthenticated() } else { builder }.build()?
            }
        };
        files.identity.server_config(clients).map_err(AccessError::Certificate)
    }
}

impl Access {
    /// Accepts connections and reloads certificates for as long as the process runs.
    pub(super) async fn serve(
        self,
        handle: Handle,
        listener: TcpListener,
        own: SocketAddr,
        mut routes: Router,
    ) -> Stop {
        if self.options.api_client_ca.is_some() {
            routes = routes.layer(Extension(CertificateRequired));
        }
        if self.options.api_anonymous_reads {
            routes = routes.layer(Extension(AnonymousReads));
        }
        let tls = self.tls.as_ref().map(|(slot, _)| slot.clone());
        let serving = server::accept(listener, move |mut stream| {
            let handle = handle.clone();
            let tls = tls.clone();
            let routes = routes.clone();
            async move {
                if forward(&handle, own, &mut stream).await.is_none() {
                    server::speak(stream, tls, routes).await;
                }
            }
        });
        tokio::select! {
            never = serving => match never {},
            never = self.reload() => match never {},
        }
    }

    /// While a renewal is half written, the last good files stay in use.
    async fn reload(mut self) -> std::convert::Infallible {
        let (Some((slot, current)), Some(folder)) = (&mut self.tls, &self.options.api_cert_dir) else {
            return std::future::pending().await;
        };
        loop {
            sleep(RELOAD_INTERVAL).await;
            let reloaded = self.options.read(folder).and_then(|files| {
                if files != *current {
                    slot.set(self.options.server_config(&files)?);
                    *current = files;
                    info!("loaded new certificates for the scheduler API");
                }
                Ok(())
            });
            if let Err(error) = reloaded {
                warn!(%error, "keeping the scheduler API's old certificates");
            }
        }
    }
}

/// Passes the connection to the leader unopened, so that the leader sees the client's certificate.
/// Gives `None`, with nothing read, if there is no other replica to pass it to.
async fn forward(handle: &Handle, own: SocketAddr, client: &mut TcpStream) -> Option<()> {
    let leader = handle.known_leader(LEADER_PATIENCE).await;
    let Leader::Other(Addresses { api, .. }) = leader else { return None };
    // After a restart, the Lease may still name our earlier self.
    let address = api.filter(|address| *address != own)?;
    let mut upstream = timeout(LEADER_PATIENCE, TcpStream::connect(address)).await.ok()?.ok()?;
    upstream.set_nodelay(true).ok();
    let mut leaders = handle.leader.subscribe();
    // A leader whose machine is lost never closes its end.
    let replaced = async { leaders.wait_for(|now| *now != leader && *now != Leader::Nobody).await.is_ok() };
    tokio::select! {
        ended = tokio::io::copy_bidirectional(client, &mut upstream) => debug!(?ended, "a forwarded connection ended"),
        _ = replaced => {}
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_may_go_without_client_certificates() {
        let exposed = |address: &str, folder: Option<&str>| {
            let api_listen = address.parse().ok();
            let api_cert_dir = folder.map(PathBuf::from);
            let options =
                ApiOptions { api_listen, api_cert_dir, api_anonymous_reads: true, api_client_ca: None };
            matches!(options.access(), Err(AccessError::Exposed(_)))
        };
        assert!(!exposed("127.0.0.1:1", None) && !exposed("[::1]:1", None));
        assert!(
            exposed("0.0.0.0:1", None)
                && exposed("[::]:1", None)
                && exposed("192.0.2.1:1", Some("certificates"))
        );
    }
}
