//! Limits on JSON from callers. Three bytes of text can decode to a hundred, so counts are checked
//! before anything is built.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};

/// Several times what the API server lets a claim's requests have, or a real pod has.
const MAX_VALUES: usize = 100_000;
/// About what a decoded scalar and a decoded list or mapping take.
const SCALAR_BYTES: usize = 32;
const COLLECTION_BYTES: usize = 128;
/// The long lists and mappings of a pod that we read past.
const NOT_KEPT: [&str; 7] =
    ["annotations", "args", "command", "env", "envFrom", "managedFields", "volumeMounts"];

/// Estimates the bytes that an object takes once it is decoded. Fails past [`MAX_VALUES`].
pub fn decoded_size(json: &str) -> Result<usize, serde_json::Error> {
    let mut values = 0;
    Measure { values: &mut values, kept: true }.deserialize(&mut serde_json::Deserializer::from_str(json))
}

struct Measure<'a> {
    values: &'a mut usize,
    /// False for a value that, if it is a list or mapping, is not decoded.
    kept: bool,
}

impl<'de> DeserializeSeed<'de> for Measure<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<usize, D::Error> {
        *self.values += 1;
        if *self.values > MAX_VALUES {
            return Err(D::Error::custom(format_args!("it has more than {MAX_VALUES} values")));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident($($type:ty)?))*) => {$(
        fn $method<E>(self $(, _: $type)?) -> Result<usize, E> {
            Ok(SCALAR_BYTES)
        }
    )*};
}

impl<'de> Visitor<'de> for Measure<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("JSON")
    }

    scalars! { visit_unit() visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) }

    fn visit_str<E>(self, text: &str) -> Result<usize, E> {
        Ok(SCALAR_BYTES + text.len())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<usize, A::Error> {
        let mut size = COLLECTION_BYTES;
        while let Some(item) = items.next_element_seed(Measure { values: self.values, kept: true })? {
            size += item;
        }
        Ok(if self.kept { size } else { 0 })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<usize, A::Error> {
        let mut size = COLLECTION_BYTES;
        while let Some(key) = fields.next_key::<crate::model::Name>()? {
            let kept = !NOT_KEPT.contains(&key.as_str());
            size += key.len() + fields.next_value_seed(Measure { values: self.values, kept })?;
        }
        Ok(if self.kept { size } else { 0 })
    }
}

/// A list, or the entries of a mapping, that fails to decode at its entry number `N + 1`.
#[derive(Debug, PartialEq, Eq, serde::Serialize)]
#[serde(transparent)]
pub struct AtMost<T, const N: usize>(pub Vec<T>);

/// Like [`AtMost`], for a mapping.
pub struct AtMostEntries<K, V, const N: usize>(pub Vec<(K, V)>);

fn collect<T, E: de::Error>(
    limit: usize,
    mut next: impl FnMut() -> Result<Option<T>, E>,
) -> Result<Vec<T>, E> {
    let mut items = Vec::new();
    while let Some(item) = next()? {
        if items.len() == limit {
            return Err(E::custom(format_args!("there are more than {limit} entries")));
        }
        items.push(item);
    }
    Ok(items)
}

struct Bounded<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const N: usize> Visitor<'de> for Bounded<AtMost<T, N>> {
    type Value = AtMost<T, N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
        collect(N, || items.next_element()).map(AtMost)
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>, const N: usize> Visitor<'de>
    for Bounded<AtMostEntries<K, V, N>>
{
    type Value = AtMostEntries<K, V, N>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a mapping")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
        collect(N, || entries.next_entry()).map(AtMostEntries)
    }
}

impl<'de, T: Deserialize<'de>, const N: usize> Deserialize<'de> for AtMost<T, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Bounded::<Self>(PhantomData))
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>, const N: usize> Deserialize<'de>
    for AtMostEntries<K, V, N>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Bounded::<Self>(PhantomData))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_value_counts_toward_the_limit_but_only_what_is_kept_toward_the_size() {
        let size = |field: &str, count| decoded_size(&json!({field: vec![json!({}); count]}).to_string());
        assert!(size("tolerations", 1000).unwrap() > 1000 * size_of::<crate::model::Toleration>());
        assert_eq!(size("env", 1000).unwrap(), size("env", 1).unwrap());
        assert!(size("env", MAX_VALUES - 2).is_ok() && size("env", MAX_VALUES - 1).is_err());
        assert!(
            decoded_size(&json!({"nodeSelector": {"env": "x".repeat(5000)}}).to_string()).unwrap() > 5000
        );
    }

    #[test]
    fn a_list_or_mapping_ends_at_its_limit() {
        assert_eq!(serde_json::from_str::<AtMost<u8, 2>>("[1, 2]").unwrap(), AtMost(vec![1, 2]));
        assert!(serde_json::from_str::<AtMost<u8, 2>>("[1, 2, 3]").is_err());
        let entries =
            |json| serde_json::from_str::<AtMostEntries<String, u8, 1>>(json).map(|map| map.0.len());
        assert!(matches!((entries(r#"{"a": 1}"#), entries(r#"{"a": 1, "b": 2}"#)), (Ok(1), Err(_))));
    }
}
