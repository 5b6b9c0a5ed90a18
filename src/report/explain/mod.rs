//! The parts of what `claimant explain` says of a pod: its claims, how it fares on each node, and what holds it
//! back other than a lack of devices.

pub mod causes;
pub mod choice;
pub mod claims;
pub mod eviction;
pub mod judge;
pub mod moves;
pub mod nodes;
pub mod pod;
pub mod summary;
