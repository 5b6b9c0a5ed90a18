//! The admission webhooks that make the ledger the arbiter for every allocator in the cluster.

mod authority;
mod certificates;
mod configuration;
mod forward;
mod keeper;
mod probe;
mod webhooks;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use parking_lot::RwLock;
use tokio::net::TcpListener;
use url::{Host, Url};

use crate::{
    controller::{Handle, Tasks},
    server::{self, TlsSlot},
};

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Guard")]
pub struct GuardOptions {
    /// Serve the admission webhooks here, over TLS
    #[arg(long, value_name = "ADDR")]
    pub guard_listen: Option<SocketAddr>,
    /// Outside a cluster: register the webhooks at this base URL, creating their configurations
    #[arg(long, value_name = "URL", requires = "guard_listen", value_parser = base_url)]
    guard_url: Option<Url>,
    /// In a cluster: the Service in our namespace whose port 443 leads to --guard-listen
    #[arg(long, value_name = "NAME", default_value = "claimant")]
    guard_service: String,
    /// Use tls.crt, tls.key and ca.crt from this folder, in place of claimant's own CA
    #[arg(long, value_name = "DIR", requires = "guard_listen")]
    guard_cert_dir: Option<PathBuf>,
}

fn base_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text)
        .map_err(|error| format!("{error}; expected a URL such as https://192.0.2.1:8443"))?;
    let is_plain = url.query().is_none() && url.fragment().is_none() && url.username().is_empty();
    if url.scheme() == "https" && is_plain {
        Ok(url)
    } else {
        Err("the API server calls only https URLs without a user, query or fragment".into())
    }
}

/// How the API server reaches us.
enum Endpoint {
    Url(Url),
    Service { name: String, namespace: String },
}

impl Endpoint {
    /// The name that our certificate must have.
    fn host(&self) -> String {
        match self {
            Self::Url(url) => match url.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                host => host.map(|host| host.to_string()).unwrap_or_default(),
            },
            Self::Service { name, namespace } => format!("{name}.{namespace}.svc"),
        }
    }
}

struct Guard {
    handle: Handle,
    endpoint: Endpoint,
    tls: TlsSlot,
    /// None until the certificates are loaded.
    trust: RwLock<Option<certificates::Trust>>,
}

impl Guard {
    fn trust(&self) -> Option<certificates::Trust> {
        self.trust.read().clone()
    }
}

pub fn start(handle: &Handle, options: GuardOptions, listener: TcpListener, tasks: &mut Tasks) {
    let endpoint = match options.guard_url {
        Some(url) => Endpoint::Url(url),
        None => {
            Endpoint::Service { name: options.guard_service, namespace: handle.cluster.namespace().into() }
        }
    };
    let guard = Arc::new(Guard {
        handle: handle.clone(),
        endpoint,
        tls: TlsSlot::default(),
        trust: RwLock::default(),
    });
    tasks.spawn(certificates::keep(guard.clone(), options.guard_cert_dir));
    tasks.spawn(keeper::keep(guard.clone()));
    tasks.spawn(async move {
        match server::serve(listener, Some(guard.tls.clone()), webhooks::routes(guard)).await {}
    });
}
