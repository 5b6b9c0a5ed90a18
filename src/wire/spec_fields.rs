//! The counts and choices that the specs of all workloads have.

use std::fmt;

use serde::{Deserialize, Deserializer, de};

use crate::model::Fault;

/// A number of pods or replicas.
#[derive(Clone, Copy)]
pub struct Count(pub u64);

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Whole;

        impl de::Visitor<'_> for Whole {
            type Value = Count;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a whole number, 0 or more, without quotes")
            }

            fn visit_u64<E: de::Error>(self, count: u64) -> Result<Count, E> {
                i32::try_from(count)
                    .map(|_| Count(count))
                    .map_err(|_| E::custom(format!("{count} is more than the API's limit of {}", i32::MAX)))
            }

            fn visit_i64<E: de::Error>(self, count: i64) -> Result<Count, E> {
                let whole = u64::try_from(count).map_err(|_| E::custom(format!("{count} is negative")))?;
                self.visit_u64(whole)
            }
        }

        deserializer.deserialize_any(Whole)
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
