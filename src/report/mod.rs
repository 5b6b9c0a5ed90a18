//! What the commands and the metrics show, as data. Nothing here reads a cluster or draws a table.

pub mod census;
