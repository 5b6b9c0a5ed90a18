//! What the commands and the metrics show, as data. Nothing here reads a cluster or draws a table.
//!
//! A command reads files or a cluster into a [`world::World`], has one of these modules work out a view of it, and
//! prints that view as JSON, as YAML or as a table. The names of the fields are therefore part of the interface.

pub mod answer;
pub mod census;
pub mod devices;
pub mod explain;
pub mod gap;
pub mod ignored_labels;
pub mod installation;
pub mod inventory;
pub mod map;
pub mod queue;
pub mod remainder;
pub mod replay;
pub mod settings;
pub mod status;
pub mod waiting;
pub mod world;
