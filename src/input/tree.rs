//! Builds the tree of one object within fixed bounds, however often aliases repeat its parts.
//!
//! The YAML parser has limits only for a whole file, and the JSON parser none on size, so neither would
//! keep one object of a large dump from taking all memory as a tree.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub const MAX_DEPTH: usize = 100;
/// An API server takes 3 MiB at most.
pub const MAX_OBJECT_BYTES: usize = 4 << 20;
/// What each value counts for beyond its text.
pub const VALUE_BYTES: usize = 16;

/// Up to here a float holds every whole number.
const MAX_EXACT: f64 = (1u64 << 53) as f64;

/// In these fields `yes` and `off` are booleans, as they are to kubectl. Elsewhere they stay text,
/// so that a node may be called `n` and a region `no`.
const BOOLEAN_FIELDS: [&str; 9] = [
    "adminAccess",
    "allNodes",
    "allowMultipleAllocations",
    "bindsToNode",
    "bool",
    "hostNetwork",
    "perDeviceNodeSelection",
    "suspend",
    "unschedulable",
];

#[derive(Default)]
pub struct Builder {
    bytes: usize,
    depth: usize,
}

impl Builder {
    /// Reads the value of `key` into `fields`.
    pub fn field<'de, A: MapAccess<'de>>(
        &mut self,
        fields: &mut Map<String, Value>,
        key: String,
        map: &mut A,
    ) -> Result<(), A::Error> {
        self.charge(key.len())?;
        if fields.contains_key(&key) {
            return Err(de::Error::custom(format!("the key {key:?} appears twice")));
        }
        let value = map.next_value_seed(&mut *self)?;
        let word = value.as_str().filter(|_| BOOLEAN_FIELDS.contains(&key.as_str()));
        let value = match word.map(str::to_ascii_lowercase).as_deref() {
            Some("y" | "yes" | "on") => true.into(),
            Some("n" | "no" | "off") => false.into(),
            _ => value,
        };
        fields.insert(key, value);
        Ok(())
    }

    fn charge<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        self.bytes += bytes;
        if self.bytes > MAX_OBJECT_BYTES {
            return Err(E::custom(
                "one object, with its aliases expanded, is larger than the limit of 4 MiB",
            ));
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Builder {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.charge(VALUE_BYTES)?;
        if self.depth >= MAX_DEPTH {
            return Err(de::Error::custom(format!("nesting is deeper than the limit of {MAX_DEPTH} levels")));
        }
        self.depth += 1;
        let value = deserializer.deserialize_any(&mut *self);
        self.depth -= 1;
        value
    }
}

impl<'de> Visitor<'de> for &mut Builder {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    /// Some tools write every number with a point.
    fn visit_f64<E>(self, value: f64) -> Result<Value, E> {
        let is_whole = value.fract() == 0.0 && value.abs() < MAX_EXACT;
        Ok(if is_whole { (value as i64).into() } else { value.into() })
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        self.charge(text.len())?;
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(&mut *self)? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(key) = map.next_key()? {
            self.field(&mut fields, key, &mut map)?;
        }
        Ok(fields.into())
    }
}
