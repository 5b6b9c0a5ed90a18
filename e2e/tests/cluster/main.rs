//! Tests on real Kubernetes binaries. They are one program, so that they are linked once.

mod api;
mod commands;
mod extender;
mod harness;
mod scoring;
