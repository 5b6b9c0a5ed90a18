//! How good a node is for a pod that fits there, by the strategies of the `--config` file.

pub(super) mod class_usage;
pub(super) mod config;
pub(super) mod fragmentation;
pub(super) mod load;
pub(super) mod numa;
