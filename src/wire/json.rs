//! Reading JSON into slim structs, with faults that name the field, the value and the cause.

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};
use smart_default::SmartDefault;

use super::limits::AtMostEntries;
use crate::model::{Fault, Name};

const MAX_QUOTED_BYTES: usize = 80;

/// Reads the part of an object that is found at the path `at`. A null counts as absent.
///
/// Nearly everything that a server sends is read in one pass over the text. Only what that
/// refuses is read again, as a tree.
pub fn parse<T: DeserializeOwned>(json: &str, at: &str) -> Result<T, Fault> {
    serde_json::from_str(json).or_else(|_| {
        let tree = serde_json::from_str(json).map_err(|error| Fault::new(at, error.to_string()))?;
        parse_tree(&without_nulls(tree)).map_err(|inner| inner.within(at))
    })
}

/// Like [`parse`], for a part that may be missing.
pub fn parse_part<T: DeserializeOwned + Default>(part: Option<&RawValue>, at: &str) -> Result<T, Fault> {
    part.map_or_else(|| Ok(T::default()), |part| parse(part.get(), at))
}

/// A part that [`parse_part`] refused, from which to [`salvage`] what is readable.
pub fn tree(part: Option<&RawValue>) -> Value {
    part.and_then(|part| serde_json::from_str(part.get()).ok()).map(without_nulls).unwrap_or_default()
}

/// The value if it can be read, and else the default.
pub fn salvage<T: DeserializeOwned + Default>(value: &Value) -> T {
    T::deserialize(value).unwrap_or_default()
}

fn without_nulls(mut tree: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(strip),
            Value::Object(fields) => {
                fields.retain(|_, value| !value.is_null());
                // A driver's opaque parameters are passed on as they are.
                fields.iter_mut().filter(|(key, _)| *key != "parameters").for_each(|(_, value)| strip(value));
            }
            _ => {}
        }
    }
    strip(&mut tree);
    tree
}

fn parse_tree<T: DeserializeOwned>(tree: &Value) -> Result<T, Fault> {
    serde_path_to_error::deserialize(tree).map_err(|error| {
        let cause = Fault::new("", error.inner().to_string());
        error.path().iter().rev().fold(cause, |inner, segment| inner.within(segment))
    })
}

/// The start of a value, for a message.
pub fn quote(value: &Value) -> String {
    let text = value.to_string();
    match text.floor_char_boundary(MAX_QUOTED_BYTES) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text,
    }
}

/// Collects without spare capacity, which would stay allocated as long as the object is cached. Shrinking in
/// place would leave a hole behind each list, and scatter what fills those.
pub fn tight<T>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut loose = Vec::from_iter(items);
    let mut exact = Vec::with_capacity(loose.len());
    exact.append(&mut loose);
    exact
}

/// Converts each item of the list in `field`, placing a fault at the item's index.
pub fn each<T, U>(
    field: &str,
    items: Vec<T>,
    mut convert: impl FnMut(T) -> Result<U, Fault>,
) -> Result<Vec<U>, Fault> {
    let mut converted = Vec::with_capacity(items.len());
    for (index, item) in items.into_iter().enumerate() {
        converted.push(convert(item).map_err(|inner| inner.within(format_args!("{field}[{index}]")))?);
    }
    Ok(converted)
}

/// Kubernetes does not tell an empty string from an absent one.
pub fn non_empty(name: Name) -> Option<Name> {
    (!name.is_empty()).then_some(name)
}

/// The name, or a fault if it is empty.
pub fn required(field: &str, name: Name) -> Result<Name, Fault> {
    non_empty(name).ok_or_else(|| Fault::new(field, "is required"))
}

/// A mapping, as a list sorted by key.
#[derive(SmartDefault)]
pub struct Named<T>(pub Vec<(Name, T)>);

impl<T> Named<T> {
    /// Converts each value.
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Vec<(Name, U)> {
        tight(self.0.into_iter().map(|(name, value)| (name, convert(value))))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let AtMostEntries::<Name, T, { usize::MAX }>(mut entries) = Deserialize::deserialize(deserializer)?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Self(entries))
    }
}

/// Declares parts of an object in which every field may be missing, and is written in camelCase.
macro_rules! optional_fields {
    ($($(#[$outer:meta])* $vis:vis struct $name:ident {
        $($(#[$inner:meta])* $field_vis:vis $field:ident: $type:ty),* $(,)?
    })*) => {$(
        #[derive(Default, serde::Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        $(#[$outer])*
        $vis struct $name { $($(#[$inner])* $field_vis $field: $type,)* }
    )*};
}
pub(crate) use optional_fields;
