//! Finds the cluster as kubectl does.

use std::{path::PathBuf, time::Duration};

use http::{HeaderValue, header::USER_AGENT};
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::Cluster;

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
        Cluster::new(&server, move || kube::Client::try_from(config.clone()))
            .map_err(|error| ConnectError::Client { server, cause: error.to_string() })
    }

    async fn config(&self) -> Result<kube::Config, ConnectError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let unusable = |error: kube::config::KubeconfigError| ConnectError::Kubeconfig(error.to_string());
        match (&self.kubeconfig, &self.context) {
            (Some(path), _) => {
                let file = Kubeconfig::read_from(path).map_err(unusable)?;
                kube::Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)
            }
            (None, Some(_)) => kube::Config::from_kubeconfig(&options).await.map_err(unusable),
            (None, None) => {
                kube::Config::infer().await.map_err(|error| ConnectError::NotFound(error.to_string()))
            }
        }
    }
}
