//! The guard's flags.

use std::{net::SocketAddr, path::PathBuf};

use url::{Host, Url};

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
    pub(super) guard_cert_dir: Option<PathBuf>,
    /// What becomes of other allocators' writes while no replica answers. claimant's own always fail
    #[arg(long, value_name = "MODE", default_value = "block")]
    pub(super) guard_on_failure: OnFailure,
    /// Also serve webhooks for pods and Bindings, in namespaces with the label claimant/mode or claimant/defer-pinned
    #[arg(long, requires = "guard_listen")]
    pub pod_webhooks: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum OnFailure {
    /// They wait, and no device is given twice
    Block,
    /// They go through unjudged
    Allow,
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
pub(super) enum Endpoint {
    Url(Url),
    Service { name: String, namespace: String },
}

impl GuardOptions {
    pub(super) fn endpoint(&self, namespace: &str) -> Endpoint {
        match &self.guard_url {
            Some(url) => Endpoint::Url(url.clone()),
            None => Endpoint::Service { name: self.guard_service.clone(), namespace: namespace.into() },
        }
    }
}

impl Endpoint {
    /// The name that our certificate must have.
    pub fn host(&self) -> String {
        match self {
            Self::Url(url) => match url.host() {
                Some(Host::Ipv6(address)) => address.to_string(),
                host => host.map(|host| host.to_string()).unwrap_or_default(),
            },
            Self::Service { name, namespace } => format!("{name}.{namespace}.svc"),
        }
    }
}
