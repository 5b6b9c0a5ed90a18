//! claimant's own CA, which the replicas share through one Secret.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde_json::json;
use time::OffsetDateTime;

use crate::{
    cluster::{CallError, Cluster},
    server::Identity,
    wire::{Request, Source},
};

const SECRET: &str = "claimant-ca";
const DAY: Duration = Duration::from_secs(24 * 3600);
const CA_DAYS: u32 = 50 * 365;
const SERVING_DAYS: u32 = 30;
/// How long a replica uses a serving certificate before it makes the next.
pub(super) const RENEW_AFTER: Duration = DAY;

#[derive(Debug, thiserror::Error)]
pub(super) enum AuthorityError {
    #[error("cannot read or create Secret {SECRET}: {0}")]
    Call(#[from] CallError),
    #[error("Secret {SECRET} has no {0} in PEM. Delete it, and a new one is made")]
    Incomplete(&'static str),
    #[error("cannot make a certificate from Secret {SECRET}: {0}")]
    Signing(#[from] rcgen::Error),
}

/// The CA in the Secret. If there is none, `known` is put back, or else a new one is made.
pub(super) async fn load(cluster: &Cluster, known: Option<&Identity>) -> Result<Identity, AuthorityError> {
    let secrets = Source::core("secrets", "Secret").stable();
    let namespace = Some(cluster.namespace());
    let secret: Secret = match cluster.get(secrets.object(namespace, SECRET)).await? {
        Some(secret) => secret,
        None => {
            let Identity { certificate, key } = known.cloned().map_or_else(generate, Ok)?;
            let data = json!({"tls.crt": certificate, "tls.key": key});
            let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "type": "kubernetes.io/tls", "stringData": data});
            match cluster.fetch(Request::create(secrets.collection(namespace), secret)).await {
                // The other replica was first.
                Err(CallError::Conflict(_)) => {
                    cluster.fetch(Request::get(secrets.object(namespace, SECRET))).await?
                }
                created => created?,
            }
        }
    };
    let field = |name| {
        let text = secret.data.as_ref().and_then(|data| String::from_utf8(data.get(name)?.0.clone()).ok());
        text.ok_or(AuthorityError::Incomplete(name))
    };
    Ok(Identity { certificate: field("tls.crt")?, key: field("tls.key")? })
}

fn parameters(name: &str, hosts: Vec<String>, days: u32) -> Result<CertificateParams, rcgen::Error> {
    let mut parameters = CertificateParams::new(hosts)?;
    parameters.distinguished_name.push(DnType::CommonName, name);
    // The API server's clock may be behind ours.
    parameters.not_before = OffsetDateTime::now_utc() - DAY;
    parameters.not_after = OffsetDateTime::now_utc() + DAY * days;
    Ok(parameters)
}

/// In a burst the API server opens many connections, and it verifies P-256 far faster than any larger curve.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

pub(super) fn generate() -> Result<Identity, rcgen::Error> {
    let key = new_key()?;
    let mut parameters = parameters("claimant CA", Vec::new(), CA_DAYS)?;
    parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    Ok(Identity { certificate: parameters.self_signed(&key)?.pem(), key: key.serialize_pem() })
}

/// A serving certificate. Its key never leaves memory.
pub(super) fn issue(authority: &Identity, host: &str) -> Result<Identity, AuthorityError> {
    let issuer = Issuer::from_ca_cert_pem(&authority.certificate, KeyPair::from_pem(&authority.key)?)?;
    let key = new_key()?;
    let mut parameters = parameters("claimant", vec![host.into()], SERVING_DAYS)?;
    parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    parameters.use_authority_key_identifier_extension = true;
    Ok(Identity { certificate: parameters.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
}
