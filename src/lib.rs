//! claimant gives pods their DRA devices, whoever put them on a node.
//!
//! The product is the `claimant` binary. The hidden modules are the pure layers, which are visible
//! only so that the project's own tests and benchmarks can drive them: they are not an API.
//! `docs/architecture.md` shows how the layers relate.

#[doc(hidden)]
pub mod allocator;
#[doc(hidden)]
pub mod claims;
#[doc(hidden)]
pub mod fragmentation;
#[doc(hidden)]
pub mod ledger;
#[doc(hidden)]
pub mod model;
#[doc(hidden)]
pub mod reconcile;
#[doc(hidden)]
pub mod replay;
#[doc(hidden)]
pub mod scheduler;
#[doc(hidden)]
pub mod selector;
#[doc(hidden)]
pub mod wire;

mod api;
mod cli;
mod cluster;
mod controller;
mod guard;
mod input;
mod report;
mod server;

pub use cli::main;
