//! Finds the cluster as kubectl does.

use std::{path::PathBuf, time::Duration};

use http::{HeaderValue, header::USER_AGENT};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::{Cluster, proxy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("cannot use the kubeconfig: {0}")]
    Kubeconfig(String),
    #[error("found no cluster: set KUBECONFIG or pass --kubeconfig ({0})")]
    NotFound(String),
    #[error("cannot set up a client for {server}: {cause}")]
    Client { server: String, cause: String },
}

impl Connection {
    /// Makes no request yet.
    pub async fn connect(&self) -> Result<Cluster, ConnectError> {
        let mut config = self.config().await?;
        // It would repeat a write after a 504, and so hide that the first may have landed.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config
            .headers
            .push((USER_AGENT, HeaderValue::from_static(concat!("claimant/", env!("CARGO_PKG_VERSION")))));
        let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
        Cluster::new(&server, move || kube::Client::try_from(with_token_read(config.clone())))
            .map_err(|error| ConnectError::Client { server, cause: error.to_string() })
    }

    async fn config(&self) -> Result<kube::Config, ConnectError> {
        match self.config_from_file().await {
            Err(no_file) if self.kubeconfig.is_none() && self.context.is_none() => kube::Config::incluster()
                .map_err(|no_pod| {
                    ConnectError::NotFound(format!("kubeconfig: {no_file}; in-cluster: {no_pod}"))
                }),
            config => config.map_err(|error| ConnectError::Kubeconfig(error.to_string())),
        }
    }

    async fn config_from_file(&self) -> Result<kube::Config, KubeconfigError> {
        let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
        let stated = proxy::stated(&file, self.context.as_ref());
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let mut config = kube::Config::from_custom_kubeconfig(file, &options).await?;
        config.proxy_url = proxy::choose(stated, &config).map_err(KubeconfigError::ParseProxyUrl)?;
        Ok(config)
    }
}

/// kube would send a token file's final newline, which no header can hold. Any other file is left to
/// kube, which reads it again every minute, or says why it cannot.
fn with_token_read(mut config: kube::Config) -> kube::Config {
    let text = config.auth_info.token_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
    if let Some(text) = text.filter(|text| text.trim() != text) {
        config.auth_info.token = Some(text.trim().into());
    }
    config
}
