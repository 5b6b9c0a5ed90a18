//! Reaching a cluster in the ways that kubectl can: proxies, rate limits, token files and plugins.

use std::{
    fs,
    net::Ipv4Addr,
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use claimant_e2e::{
    ControlPlane, FaultProxy, Launch, Release, SYSTEM_NAMESPACE, Setup, claimant_binary, objects::*,
    process::free_port,
};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

/// An HTTP proxy that connects every tunnel to the API server, whatever name it is asked for.
struct Tunnels {
    address: String,
    opened: Arc<AtomicUsize>,
    _server: JoinSet<()>,
}

impl Tunnels {
    async fn start(plane: &ControlPlane) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, free_port()?)).await?;
        let address = listener.local_addr()?.to_string();
        let upstream = plane.url().replace("https://", "");
        let opened = Arc::new(AtomicUsize::new(0));
        let counter = opened.clone();
        let mut server = JoinSet::new();
        server.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                counter.fetch_add(1, Ordering::Relaxed);
                tokio::spawn(tunnel(client, upstream.clone()));
            }
        });
        Ok(Self { address, opened, _server: server })
    }

    fn take_was_used(&self) -> bool {
        self.opened.swap(0, Ordering::Relaxed) > 0
    }
}

async fn tunnel(client: TcpStream, upstream: String) -> Result<()> {
    let mut client = BufReader::new(client);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0);
    }
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(upstream).await?).await?;
    Ok(())
}

/// The administrator's kubeconfig, with more in its cluster and its user.
fn kubeconfig(plane: &ControlPlane, cluster: Value, user: Value) -> Result<PathBuf> {
    let mut config: Value = serde_json::from_slice(&fs::read(plane.kubeconfig())?)?;
    for (pointer, more) in [("/clusters/0/cluster", cluster), ("/users/0/user", user)] {
        config.pointer_mut(pointer).into_iter().for_each(|part| *part = part.take().with(more.clone()));
    }
    let path = plane.path(&format!("client-{}.kubeconfig", fastrand::u32(..)));
    fs::write(&path, config.to_string())?;
    Ok(path)
}

async fn devices(kubeconfig: &Path, environment: &[(&str, &str)]) -> Result<()> {
    let mut command = Command::new(claimant_binary()?);
    command.env_clear().env("KUBECONFIG", kubeconfig).envs(environment.iter().copied()).arg("devices");
    let output = tokio::process::Command::from(command).output().await?;
    ensure!(output.status.success(), "{environment:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

async fn proxies_are_used_as_kubectl_would(plane: &ControlPlane) -> Result<()> {
    let tunnels = Tunnels::start(plane).await?;
    let url = format!("http://{}", tunnels.address);
    // A connection to the unspecified address arrives at loopback, but is not exempt as loopback is.
    let elsewhere =
        json!({"server": plane.url().replace("127.0.0.1", "0.0.0.0"), "tls-server-name": "127.0.0.1"});
    let remote = kubeconfig(plane, elsewhere, json!({}))?;
    let stated = kubeconfig(plane, json!({"proxy-url": url}), json!({}))?;
    for (config, environment, is_proxied) in [
        (&remote, &[("HTTPS_PROXY", url.as_str())][..], true),
        (&remote, &[("https_proxy", &tunnels.address), ("no_proxy", "example.com,")], true),
        (&remote, &[("HTTPS_PROXY", &url), ("NO_PROXY", "example.com, 0.0.0.0/8,")], false),
        (&plane.kubeconfig(), &[("HTTPS_PROXY", &url)], false),
        (&stated, &[("NO_PROXY", "*")], true),
    ] {
        devices(config, environment).await?;
        assert_eq!(tunnels.take_was_used(), is_proxied, "{environment:?}");
    }
    Ok(())
}

async fn credentials_come_from_files_and_plugins(plane: &ControlPlane) -> Result<()> {
    let token = plane.token(SYSTEM_NAMESPACE, "claimant").await?;
    fs::write(plane.path("token"), format!("{token}\n"))?;
    devices(&kubeconfig(plane, json!({}), json!({"token": null, "tokenFile": plane.path("token")}))?, &[])
        .await?;

    // Its first token has been revoked.
    let version = "client.authentication.k8s.io/v1";
    let credential =
        |token: &str| json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}});
    let asked = plane.path("asked").display().to_string();
    let script = format!(
        "if [ -e {asked} ]; then echo '{}'; else : > {asked}; echo '{}'; fi",
        credential(&token),
        credential("revoked")
    );
    let exec = json!({"apiVersion": version, "command": "/bin/sh", "args": ["-c", script], "interactiveMode": "Never"});
    devices(&kubeconfig(plane, json!({}), json!({"token": null, "exec": exec}))?, &[]).await
}

async fn a_command_waits_as_a_429_asks(plane: &ControlPlane) -> Result<()> {
    let proxy = FaultProxy::start(plane).await?;
    proxy.answer_with(429, &["resourceslices"], 2);
    devices(&proxy.kubeconfig, &[]).await?;
    let lists: Vec<_> =
        proxy.exchanges().into_iter().filter(|sent| sent.path.contains("resourceslices")).collect();
    assert_eq!(Vec::from_iter(lists.iter().map(|sent| sent.status)), [429, 429, 200]);
    ensure!(
        lists.windows(2).all(|pair| pair[1].arrived >= pair[0].answered + Duration::from_secs(1)),
        "{lists:?}"
    );
    Ok(())
}

async fn an_empty_watch_is_not_repeated_at_once(plane: &ControlPlane) -> Result<()> {
    let proxy = FaultProxy::start(plane).await?;
    const WATCH: &[&str] = &["deviceclasses", "watch="];
    proxy.answer_with(200, WATCH, usize::MAX);
    let started = Instant::now();
    let _claimant =
        Launch::with_kubeconfig(plane, proxy.kubeconfig.clone())?.flags(["--leader-elect=false"]).spawn()?;
    let watched_five_times = async || {
        let watches =
            proxy.exchanges().iter().filter(|sent| WATCH.iter().all(|part| sent.path.contains(part))).count();
        ensure!(watches >= 5, "{watches} watches");
        Ok(())
    };
    plane.api.until("the watch to be repeated", watched_five_times).await?;
    ensure!(started.elapsed() > Duration::from_secs(2), "five watches within {:?}", started.elapsed());
    Ok(())
}

#[tokio::test]
async fn reach_a_cluster_as_kubectl_does() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    let outcomes = [
        proxies_are_used_as_kubectl_would(&plane).await,
        credentials_come_from_files_and_plugins(&plane).await,
        a_command_waits_as_a_429_asks(&plane).await,
        an_empty_watch_is_not_repeated_at_once(&plane).await,
    ];
    ensure!(outcomes.iter().all(Result::is_ok), "{outcomes:#?}");
    Ok(())
}
