//! Reading JSON into slim structs, with faults that name the field, the value and the cause.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use serde_json::{Value, value::RawValue};
use serde_path_to_error::Segment;

use crate::model::{Fault, Name};

const MAX_QUOTED_BYTES: usize = 80;

pub fn fault(field: impl Into<String>, cause: impl Into<String>) -> Fault {
    Fault { field: field.into(), cause: cause.into() }
}

/// Places a fault of some part under the path of that part.
pub fn within(parent: impl fmt::Display, inner: Fault) -> Fault {
    let parent = parent.to_string();
    let joined = parent.is_empty() || inner.field.is_empty() || inner.field.starts_with('[');
    fault(format!("{parent}{}{}", if joined { "" } else { "." }, inner.field), inner.cause)
}

/// Reads the part of an object that is found at the path `at`. A null counts as absent.
///
/// Nearly everything that a server sends is read in one pass over the text. Only what that
/// refuses is read again, as a tree.
pub fn parse<T: DeserializeOwned>(json: &str, at: &str) -> Result<T, Fault> {
    serde_json::from_str(json).or_else(|_| {
        let tree = serde_json::from_str(json).map_err(|error| fault(at, error.to_string()))?;
        parse_tree(&without_nulls(tree)).map_err(|inner| within(at, inner))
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
        let path: Vec<_> = error.path().iter().collect();
        // serde fills a struct from a list, so a list in a mapping's place shows only further in.
        let is_misplaced = |end: &usize| {
            matches!(path[*end], Segment::Seq { .. }) && wants_mapping::<T>(tree, &path[..*end])
        };
        let (path, message) = match (0..path.len()).find(is_misplaced) {
            Some(end) => (&path[..end], "invalid type: sequence, expected a map".into()),
            None => (&path[..], error.inner().to_string()),
        };
        let cause = reword(&message, tree.pointer(&pointer(path)).unwrap_or(&Value::Null));
        path.iter().rev().fold(fault("", cause), |inner, segment| within(segment, inner))
    })
}

/// Finds out by offering a boolean there.
fn wants_mapping<T: DeserializeOwned>(tree: &Value, path: &[&Segment]) -> bool {
    let mut probe = tree.clone();
    probe.pointer_mut(&pointer(path)).into_iter().for_each(|value| *value = true.into());
    T::deserialize(&probe).is_err_and(|error| !error.to_string().ends_with("expected a sequence"))
}

fn pointer(path: &[&Segment]) -> String {
    let step = |segment: &&Segment| match segment {
        Segment::Seq { index } => format!("/{index}"),
        Segment::Map { key } => format!("/{}", key.replace('~', "~0").replace('/', "~1")),
        Segment::Enum { .. } | Segment::Unknown => String::new(),
    };
    path.iter().map(step).collect()
}

/// Turns serde's words for Rust types into words for someone who writes manifests.
fn reword(message: &str, found: &Value) -> String {
    let expected = message.rsplit_once(", expected ").map_or("", |(_, expected)| expected);
    if message.starts_with("unknown field") {
        return format!("unknown field (set to {}); expected {expected}", quote(found));
    }
    if !message.starts_with("invalid type") && !message.starts_with("invalid value") {
        return match found {
            Value::String(text) if !message.contains(text) => format!("{}: {message}", quote(found)),
            _ => message.into(),
        };
    }
    let (expected, advice) = match (expected, found) {
        ("a string", Value::Number(_) | Value::Bool(_)) => ("text", "; put it in quotes"),
        ("a string", _) => ("text", ""),
        ("a boolean", _) => ("true or false", ""),
        ("i64" | "u64", _) => ("a whole number of at most 64 bits", ""),
        ("i32" | "u32", _) => ("a whole number of at most 32 bits", ""),
        ("a sequence", _) => ("a list", ""),
        (other, _) if other.starts_with("struct ") || other == "a map" => ("a mapping", ""),
        (other, _) => (other, ""),
    };
    let sort = match found {
        Value::Null => "",
        Value::Bool(_) => "the boolean ",
        Value::Number(_) => "the number ",
        Value::String(_) => "the text ",
        Value::Array(_) => "the list ",
        Value::Object(_) => "the mapping ",
    };
    format!("expected {expected}, found {sort}{}{advice}", quote(found))
}

/// The start of a value, for a message.
pub fn quote(value: &Value) -> String {
    let text = value.to_string();
    match text.floor_char_boundary(MAX_QUOTED_BYTES) {
        end if end < text.len() => format!("{}…", &text[..end]),
        _ => text,
    }
}

/// Collects without spare capacity, which would stay allocated as long as the object is cached.
pub fn tight<T>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.shrink_to_fit();
    items
}

/// Converts each item of the list in `field`, placing a fault at the item's index.
pub fn each<T, U>(
    field: &str,
    items: Vec<T>,
    mut convert: impl FnMut(T) -> Result<U, Fault>,
) -> Result<Vec<U>, Fault> {
    let mut converted = Vec::with_capacity(items.len());
    for (index, item) in items.into_iter().enumerate() {
        converted.push(convert(item).map_err(|inner| within(format_args!("{field}[{index}]"), inner))?);
    }
    Ok(converted)
}

/// Kubernetes does not tell an empty string from an absent one.
pub fn non_empty(name: Name) -> Option<Name> {
    (!name.is_empty()).then_some(name)
}

pub fn required(field: &str, name: Name) -> Result<Name, Fault> {
    non_empty(name).ok_or_else(|| fault(field, "is required"))
}

/// A mapping, as a list sorted by key.
pub struct Named<T>(pub Vec<(Name, T)>);

impl<T> Named<T> {
    pub fn map<U>(self, convert: impl Fn(T) -> U) -> Vec<(Name, U)> {
        tight(self.0.into_iter().map(|(name, value)| (name, convert(value))))
    }
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Named<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Entries<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Entries<T> {
            type Value = Named<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a mapping")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Named<T>, A::Error> {
                let mut entries: Vec<(Name, T)> = Vec::new();
                while let Some(entry) = map.next_entry()? {
                    entries.push(entry);
                }
                entries.sort_by(|a, b| a.0.cmp(&b.0));
                Ok(Named(entries))
            }
        }

        deserializer.deserialize_map(Entries(PhantomData))
    }
}
