//! Chooses a proxy as kubectl does, where kube would choose otherwise.

#![expect(unsafe_code, reason = "kube reads NO_PROXY from the environment alone")]

use std::{env, net::IpAddr};

use http::{Uri, uri::InvalidUri};
use kube::config::Kubeconfig;

/// kube refuses a `NO_PROXY` that has an empty entry, as after a final comma. Call this before any
/// other thread is started.
pub fn drop_empty_no_proxy_entries() {
    for variable in ["NO_PROXY", "no_proxy"] {
        let Ok(list) = env::var(variable) else { continue };
        let entries: Vec<_> = list.split(',').map(str::trim).filter(|entry| !entry.is_empty()).collect();
        // SAFETY: there is no other thread that could read the environment.
        unsafe { env::set_var(variable, entries.join(",")) };
    }
}

/// The `proxy-url` of the context's cluster.
pub(super) fn stated(file: &Kubeconfig, context: Option<&String>) -> Option<String> {
    let name = context.or(file.current_context.as_ref())?;
    let context = file.contexts.iter().find(|context| context.name == *name)?.context.as_ref()?;
    let cluster = file.clusters.iter().find(|cluster| cluster.name == context.cluster)?;
    cluster.cluster.as_ref()?.proxy_url.clone().filter(|url| !url.is_empty())
}

/// A stated proxy is always used. `HTTPS_PROXY`, which `config` has unless `NO_PROXY` covers the server,
/// is not used for loopback or plain HTTP.
pub(super) fn choose(stated: Option<String>, config: &kube::Config) -> Result<Option<Uri>, InvalidUri> {
    let host = config.cluster_url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let applies = config.cluster_url.scheme_str() == Some("https") && !is_loopback;
    let proxy = stated.or(config.proxy_url.as_ref().filter(|_| applies).map(Uri::to_string));
    proxy
        .map(|url| if url.contains("://") { url.parse() } else { format!("http://{url}").parse() })
        .transpose()
}
