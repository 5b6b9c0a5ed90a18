//! What a turn takes from the outside world.

use crate::model::{Moment, Timestamp};

/// The monotonic time, the wall time and the randomness of one turn.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: Moment,
    pub wall: Timestamp,
    pub entropy: u128,
}
