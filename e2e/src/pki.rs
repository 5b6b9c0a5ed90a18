//! Throw-away certificates.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

/// A certificate and its key, in PEM.
pub struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, format!("test authority {}", fastrand::u32(..)));
        Ok(Self(CertifiedIssuer::self_signed(
            params,
            KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?,
        )?))
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// An identity that serves 127.0.0.1, and is `name` as a client.
    pub fn issue(&self, name: &str) -> Result<Identity> {
        let mut params = CertificateParams::new(["127.0.0.1".to_owned(), "localhost".to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, name);
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Identity { certificate: params.signed_by(&key, &self.0)?.pem(), key: key.serialize_pem() })
    }

    /// Fills `folder` like a mounted TLS Secret: `tls.crt`, `tls.key` and `ca.crt`.
    pub fn issue_into(&self, name: &str, folder: &Path) -> Result<()> {
        let identity = self.issue(name)?;
        fs::create_dir_all(folder)?;
        fs::write(folder.join("tls.crt"), identity.certificate)?;
        fs::write(folder.join("tls.key"), identity.key)?;
        Ok(fs::write(folder.join("ca.crt"), self.pem())?)
    }
}
