//! Tests on real Kubernetes binaries. They are one program, so that they are linked once.

mod api;
mod broken_devices;
mod clients;
mod commands;
mod contest;
mod extender;
mod features;
mod guard;
mod harness;
mod install;
mod install_monitoring;
mod job;
mod on_call;
mod operation;
mod packing;
mod placing;
mod pod_groups;
mod pod_webhooks;
mod preemption;
mod questions;
mod recovery;
mod scoring;
mod stage;
mod tenants;
mod upgrade;
mod validation;
