//! Certificates as PEM, and the TLS configuration that can be swapped under a running server.

use std::{path::Path, sync::Arc};

use parking_lot::RwLock;
use tokio_rustls::rustls::{
    self, RootCertStore, ServerConfig,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::danger::ClientCertVerifier,
};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: String, cause: std::io::Error },
    #[error("the {0} is not valid PEM: {1}")]
    Pem(&'static str, rustls::pki_types::pem::Error),
    #[error("the certificate or its key cannot be used: {0}")]
    Unusable(#[from] rustls::Error),
}

/// The configuration for new connections. While it is empty they are closed.
#[derive(Clone, Default)]
pub struct TlsSlot(Arc<RwLock<Option<Arc<ServerConfig>>>>);

impl TlsSlot {
    pub fn set(&self, config: ServerConfig) {
        *self.0.write() = Some(Arc::new(config));
    }

    pub fn is_set(&self) -> bool {
        self.0.read().is_some()
    }

    pub(super) fn get(&self) -> Option<Arc<ServerConfig>> {
        self.0.read().clone()
    }
}

/// A certificate chain with its key.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Identity {
    /// From `tls.crt` and `tls.key`, as a mounted Secret has them.
    pub fn read(folder: &Path) -> Result<Self, TlsError> {
        Ok(Self { certificate: read_pem(&folder.join("tls.crt"))?, key: read_pem(&folder.join("tls.key"))? })
    }

    pub fn server_config(&self, clients: Arc<dyn ClientCertVerifier>) -> Result<ServerConfig, TlsError> {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes())
            .map_err(|error| TlsError::Pem("key", error))?;
        let builder =
            ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        Ok(builder
            .with_client_cert_verifier(clients)
            .with_single_cert(certificates(&self.certificate)?, key)?)
    }
}

#[expect(deprecated, reason = "kube is on ring too, and a second provider would double the cryptography")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

pub fn read_pem(path: &Path) -> Result<String, TlsError> {
    std::fs::read_to_string(path)
        .map_err(|cause| TlsError::Unreadable { path: path.display().to_string(), cause })
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let some = |found: Vec<_>| {
        if found.is_empty() { Err(rustls::pki_types::pem::Error::NoItemsFound) } else { Ok(found) }
    };
    found.and_then(some).map_err(|error| TlsError::Pem("certificate", error))
}

/// The authorities in a PEM bundle.
pub fn trust(bundle: &str) -> Result<RootCertStore, TlsError> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(bundle)? {
        roots.add(certificate)?;
    }
    Ok(roots)
}
