//! Filters, scores and caches, driven by objects as the API server would send them.

mod cache;
mod filters;
mod groups;
mod load;
mod topology;
mod world;
