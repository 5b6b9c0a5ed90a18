//! Runs claimant against real Kubernetes binaries.
//!
//! A test starts a [`ControlPlane`], [`Launch`]es claimant beside it, and plays in a [`Sandbox`] with
//! the [`objects`] builders. Nothing here links the product: it is seen only from outside.

mod api;
mod audit;
pub mod bench;
pub mod browser;
mod claimant;
mod classic;
mod dialect;
mod endpoint;
pub mod hard;
mod killer;
pub mod node;
pub mod objects;
mod opt_in;
mod overlap;
pub mod packaged;
mod pki;
mod plane;
pub mod process;
mod proxy;
mod replicas;
mod sandbox;
mod service;
mod setup;
pub mod tools;
pub mod trial;
mod wait;
mod watch;
mod webhook;

use std::path::{Path, PathBuf};

pub use api::{Api, Collection, Refusal, items, text};
pub use audit::Write;
pub use claimant::{Claimant, Launch, claimant_binary};
pub use classic::ClassicDriver;
pub use endpoint::{Endpoint, Reply};
pub use killer::Killer;
pub use opt_in::{OptIn, is_gated};
pub use overlap::{Findings, OverlapWatcher};
pub use pki::{Authority, Identity};
pub use plane::ControlPlane;
pub use proxy::{Exchange, FaultProxy, Injected, Network};
pub use replicas::{Replica, Replicas};
pub use sandbox::{Sandbox, Scenario, Served, condition, run_in_turn, run_scenarios};
pub use service::Service;
pub use setup::{Release, Setup};
pub use watch::Change;
pub use webhook::OtherWebhook;

/// The namespace that `manifests/` installs into.
pub const SYSTEM_NAMESPACE: &str = "claimant-system";

/// A path inside the checkout.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}
