//! The allocator against a brute-force oracle, on shapes that defeat blind search, and in words.

mod agreement;
mod brute;
mod budget;
mod hard;
mod messages;
mod placement;
mod random;
mod results;
mod world;
