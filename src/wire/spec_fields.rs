//! The counts and choices that the specs of all workloads have.

use serde::{Deserialize, Deserializer, de};
use serde_untagged::UntaggedEnumVisitor;

use crate::model::Fault;

/// A number of pods or replicas.
#[derive(Clone, Copy)]
pub struct Count(pub u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let whole =
            UntaggedEnumVisitor::new().expecting("a whole number, 0 or more, without quotes").i128(Ok);
        match whole.deserialize(deserializer)? {
            count @ ..0 => Err(de::Error::custom(format!("{count} is negative"))),
            count if count <= i32::MAX.into() => Ok(Self(count as u64)),
            count => Err(de::Error::custom(format!("{count} is more than the API's limit of {}", i32::MAX))),
        }
    }
}

/// Whether a field that has two values, the first by default, has the second.
pub fn is_second(value: &str, [first, second]: [&str; 2], field: &str) -> Result<bool, Fault> {
    if ["", first, second].contains(&value) {
        Ok(value == second)
    } else {
        Err(Fault::new(field, format!("{value:?} must be {first} or {second}")))
    }
}
