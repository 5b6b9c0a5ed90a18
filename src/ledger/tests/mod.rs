//! The ledger's rules, one at a time. `tests/simulation` tries them together.

mod pending;
mod pools;

use super::*;
use crate::model::{AllocatedDevices, Claim, ClaimKey, Device, DeviceResult, Pod, Reach};
