//! Filters, scores and caches, driven by objects as the API server would send them.

mod cache;
mod classes;
mod extended;
mod filters;
mod fragmentation;
mod group_devices;
mod group_model;
mod group_properties;
mod group_topology;
mod groups;
mod load;
mod move_properties;
mod preferences;
mod segments;
mod spread;
mod spread_model;
mod spread_properties;
mod topology;
mod victim_properties;
mod victims;
mod volumes;
mod world;
