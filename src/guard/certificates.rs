//! Keeps the serving certificate current, whether it is made from our own CA or supplied.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tracing::{info, warn};

use super::{
    Guard,
    authority::{self, AuthorityError, RENEW_AFTER},
    forward::Forwarder,
};
use crate::{
    cluster::retry_delays,
    controller::Stop,
    server::{Identity, TlsError, read_pem},
};

pub(super) const TOPIC: &str = "certificate";
/// Longer than the leader takes to put a new CA into the webhook configurations.
const INTERVAL: Duration = Duration::from_secs(4);

/// Whom the API server, and we ourselves, accept as a replica.
#[derive(Clone)]
pub(super) struct Trust {
    pub bundle: String,
    pub forwarder: Forwarder,
}

#[derive(Debug, thiserror::Error)]
enum CertificateError {
    #[error(transparent)]
    Authority(#[from] AuthorityError),
    #[error(transparent)]
    Tls(#[from] TlsError),
}

#[derive(Clone, PartialEq, Eq)]
enum Material {
    Authority(Identity),
    Supplied { identity: Identity, authority: String },
}

impl Material {
    fn authority(&self) -> &str {
        match self {
            Self::Authority(identity) => &identity.certificate,
            Self::Supplied { authority, .. } => authority,
        }
    }
}

/// What is being served and trusted.
#[derive(Default)]
struct Rotation {
    serving: Option<(Material, SystemTime)>,
    trusted: Option<String>,
}

#[derive(Debug, PartialEq, Eq)]
enum Next {
    /// Trust this bundle, and leave the API server time to follow before serving under it.
    Trust(String),
    Serve,
    Keep,
}

impl Rotation {
    fn next(&self, material: &Material, now: SystemTime) -> Next {
        let is_due = |since: &SystemTime| now.duration_since(*since).map_or(true, |age| age >= RENEW_AFTER);
        match &self.serving {
            serving if self.trusted.as_deref() != Some(material.authority()) => {
                let outgoing = serving.as_ref().map(|(old, _)| format!("\n{}", old.authority()));
                Next::Trust(format!("{}{}", material.authority(), outgoing.unwrap_or_default()))
            }
            Some((serving, since)) if serving == material && !is_due(since) => Next::Keep,
            _ => Next::Serve,
        }
    }
}

pub(super) fn keep(guard: Arc<Guard>) -> impl Future<Output = Stop> {
    guard.handle.health.starting(TOPIC, "the guard has no certificate yet");
    async move {
        let mut rotation = Rotation::default();
        let mut delays = retry_delays();
        loop {
            let pause = match (refresh(&guard, &mut rotation).await, &rotation.serving) {
                (Ok(()), Some(_)) => INTERVAL,
                (Ok(()), None) => Duration::ZERO,
                (Err(error), Some(_)) => {
                    warn!(%error, "keeping the guard's last certificate");
                    INTERVAL
                }
                (Err(error), None) => {
                    guard.handle.health.set(TOPIC, format!("the guard has no certificate: {error}"));
                    delays.next().unwrap_or(INTERVAL)
                }
            };
            tokio::time::sleep(pause).await;
        }
    }
}

async fn refresh(guard: &Guard, rotation: &mut Rotation) -> Result<(), CertificateError> {
    let known = match &rotation.serving {
        Some((Material::Authority(identity), _)) => Some(identity),
        _ => None,
    };
    let material = match &guard.options.guard_cert_dir {
        Some(folder) => Material::Supplied {
            identity: Identity::read(folder)?,
            authority: read_pem(&folder.join("ca.crt"))?,
        },
        None => Material::Authority(authority::load(&guard.handle.cluster, known).await?),
    };
    let host = guard.endpoint.host();
    let now = SystemTime::now();
    match rotation.next(&material, now) {
        Next::Keep => {}
        Next::Trust(bundle) => {
            *guard.trust.write() = Some(Trust { forwarder: Forwarder::new(&bundle, &host)?, bundle });
            rotation.trusted = Some(material.authority().into());
        }
        Next::Serve => {
            let identity = match &material {
                Material::Authority(own) => &authority::issue(own, &host)?,
                Material::Supplied { identity, .. } => identity,
            };
            guard.tls.set(identity.server_config(WebPkiClientVerifier::no_client_auth())?);
            rotation.serving = Some((material, now));
            guard.handle.health.clear(TOPIC);
            info!(host, "the guard has a new certificate");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio_rustls::rustls::{
        client::{WebPkiServerVerifier, danger::ServerCertVerifier},
        pki_types::{CertificateDer, UnixTime, pem::PemObject},
    };

    use super::*;

    fn serving(material: &Material, since: SystemTime) -> Rotation {
        Rotation { serving: Some((material.clone(), since)), trusted: Some(material.authority().into()) }
    }

    #[test]
    fn a_certificate_is_renewed_under_the_same_ca_while_it_is_still_valid() {
        let ca = authority::generate().unwrap();
        let now = SystemTime::now();
        let material = Material::Authority(ca.clone());
        assert_eq!(serving(&material, now).next(&material, now + RENEW_AFTER / 2), Next::Keep);
        assert_eq!(serving(&material, now).next(&material, now + RENEW_AFTER), Next::Serve);

        let issued = authority::issue(&ca, "claimant.example.svc").unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(
            crate::server::trust(&ca.certificate).unwrap().into(),
            crate::server::provider(),
        )
        .build()
        .unwrap();
        let is_valid_after = |age| {
            let at = UnixTime::since_unix_epoch(now.duration_since(SystemTime::UNIX_EPOCH).unwrap() + age);
            let certificate = CertificateDer::from_pem_slice(issued.certificate.as_bytes()).unwrap();
            verifier
                .verify_server_cert(&certificate, &[], &"claimant.example.svc".try_into().unwrap(), &[], at)
                .is_ok()
        };
        assert!(is_valid_after(Duration::ZERO) && is_valid_after(RENEW_AFTER * 20));
        assert!(!is_valid_after(RENEW_AFTER * 40));
    }

    #[test]
    fn a_new_ca_is_trusted_beside_the_old_before_it_is_served() {
        let [old, new] = [(); 2].map(|()| Material::Authority(authority::generate().unwrap()));
        let mut rotation = serving(&old, SystemTime::now());
        let now = SystemTime::now();
        let Next::Trust(bundle) = rotation.next(&new, now) else { panic!("served too early") };
        assert_eq!(crate::server::trust(&bundle).unwrap().len(), 2);
        rotation.trusted = Some(new.authority().into());
        assert_eq!(rotation.next(&new, now), Next::Serve);
    }
}
