//! Runs claimant against real Kubernetes binaries.
