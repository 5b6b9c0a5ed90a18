//! A stand-in for a Service: one port in front of several replicas.

use std::net::Ipv4Addr;

use anyhow::Result;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::process::free_port;

pub struct Service {
    pub port: u16,
    backends: watch::Sender<Vec<u16>>,
    _server: JoinSet<()>,
}

impl Service {
    pub async fn start(backends: Vec<u16>) -> Result<Self> {
        let port = free_port()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let (backends, routes) = watch::channel(backends);
        let mut server = JoinSet::new();
        server.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, routes.clone()));
            }
        });
        Ok(Self { port, backends, _server: server })
    }

    /// Takes connections and never answers, as behind a firewall, until the listener is dropped.
    pub async fn black_hole(&self) -> Result<TcpListener> {
        let port = free_port()?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        self.route_to(vec![port]);
        Ok(listener)
    }

    /// Uses these backends from now on, and closes the connections to others.
    pub fn route_to(&self, backends: Vec<u16>) {
        self.backends.send_replace(backends);
    }
}

async fn relay(mut client: TcpStream, mut routes: watch::Receiver<Vec<u16>>) -> Result<()> {
    let mut ports = routes.borrow().clone();
    fastrand::shuffle(&mut ports);
    for port in ports {
        let Ok(mut backend) = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await else { continue };
        client.set_nodelay(true)?;
        backend.set_nodelay(true)?;
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut client, &mut backend) => {}
            _ = routes.wait_for(|ports| !ports.contains(&port)) => {}
        }
        break;
    }
    Ok(())
}
