//! Explains why claims do not fit.

mod report;
mod wording;

pub use report::*;
