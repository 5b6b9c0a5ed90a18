//! Refuses the fields and values of a hand-written object that `kubectl apply` would, on every release.
//!
//! Decoding passes over fields that it does not know, since a newer server may add some. In a file that
//! no server has seen, such a field is a mistake, and the answer would be about something else than the
//! user wrote. The types of k8s-openapi cannot serve here: they are of one release, and drop such fields too.

use std::{collections::HashMap, sync::LazyLock};

use serde_json::{Map, Value};

use super::{formats, rules, spelling::intended};
use crate::{model::Fault, wire};

struct Field {
    name: &'static str,
    /// Empty if the value is not looked into.
    of_type: &'static str,
    shape: Shape,
    most: Option<usize>,
    /// Empty for all.
    versions: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    Single,
    List,
    Mapping,
}

static TYPES: LazyLock<HashMap<&str, Vec<Field>>> = LazyLock::new(|| {
    let lines = include_str!("schema.txt").lines().filter(|line| !line.starts_with('#'));
    let types = lines.filter_map(|line| line.split_once(' '));
    types.map(|(name, fields)| (name, fields.split(' ').map(Field::parse).collect())).collect()
});

impl Field {
    fn parse(text: &'static str) -> Self {
        let (text, versions) = text.split_once('@').unwrap_or((text, ""));
        let (name, written) = text.split_once(':').unwrap_or((text, ""));
        let shape = match written.chars().next() {
            Some('[') => Shape::List,
            Some('{') => Shape::Mapping,
            _ => Shape::Single,
        };
        let inner = written.trim_start_matches(['[', '{']);
        let (of_type, most) = inner.split_once([']', '}']).unwrap_or((inner, ""));
        Self { name, of_type, shape, most: most.parse().ok(), versions }
    }

    /// An object without an API version may be of any.
    fn is_in(&self, version: &str) -> bool {
        self.versions.is_empty()
            || version.is_empty()
            || self.versions.split(',').any(|known| known == version)
    }

    fn check(&self, value: &Value, version: &str) -> Result<(), Fault> {
        let within_limit = |count| wire::at_most("", count, self.most.unwrap_or(usize::MAX));
        match (self.shape, value) {
            (Shape::Single, _) => check(self.of_type, value, version),
            (Shape::List, Value::Array(items)) => {
                within_limit(items.len())?;
                let item = |(index, item)| {
                    check(self.of_type, item, version)
                        .map_err(|fault| fault.within(format_args!("[{index}]")))
                };
                items.iter().enumerate().try_for_each(item)
            }
            (Shape::Mapping, Value::Object(entries)) => {
                within_limit(entries.len())?;
                entries.iter().try_for_each(|(key, entry)| {
                    formats::check("attribute", key)
                        .and_then(|()| check(self.of_type, entry, version))
                        .map_err(|fault| fault.within(key))
                })
            }
            _ => Ok(()),
        }
    }
}

/// A value of the wrong JSON type passes: decoding reports that.
pub fn check(of_type: &str, value: &Value, version: &str) -> Result<(), Fault> {
    match (TYPES.get(of_type), value) {
        (Some(known), Value::Object(fields)) => {
            check_fields(of_type, known, fields, version)?;
            rules::check(of_type, value)
        }
        // Only Kubernetes 1.31 takes a bare quantity, but decoding does in every version.
        (Some(_), Value::String(_) | Value::Number(_))
            if of_type == "Capacity" && !matches!(version, "" | "v1alpha3") =>
        {
            Err(Fault::new("", "must be a mapping, as in {value: 80Gi}"))
        }
        (None, Value::String(text)) if !text.is_empty() => formats::check(of_type, text),
        _ => Ok(()),
    }
}

fn check_fields(
    of_type: &str,
    known: &[Field],
    fields: &Map<String, Value>,
    version: &str,
) -> Result<(), Fault> {
    let names = || known.iter().filter(|field| field.is_in(version)).map(|field| field.name);
    for (key, value) in fields {
        let cause = match (known.iter().find(|field| field.name == key), intended(key, names())) {
            (Some(field), _) if field.is_in(version) => {
                field.check(value, version).map_err(|fault| fault.within(key))?;
                continue;
            }
            (Some(_), _) => format!("unknown field in {version}{}", place_in(of_type, key, version)),
            (None, Some(meant)) => format!("unknown field; did you mean {meant}?"),
            (None, None) if names().any(|name| name == "...") => continue,
            (None, None) if known.len() > 10 => "unknown field".into(),
            (None, None) => format!("unknown field; expected {}", Vec::from_iter(names()).join(", ")),
        };
        return Err(Fault::new(key, cause));
    }
    Ok(())
}

/// Where this API version has a field that another has here.
fn place_in(of_type: &str, field: &str, version: &str) -> &'static str {
    match (of_type, field) {
        ("Request", "exactly") | ("Device", "basic") => "; its fields stand one level higher there",
        ("Request", _) if matches!(version, "v1" | "v1beta2") => "; it belongs under `exactly`",
        ("Device", _) => "; it belongs under `basic`",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_that_a_field_names_is_defined() {
        for field in TYPES.values().flatten().filter(|field| !matches!(field.of_type, "" | "any")) {
            let is_format = formats::check(field.of_type, &"!".repeat(400)).is_err();
            assert!(TYPES.contains_key(field.of_type) || is_format, "{}", field.of_type);
        }
    }
}
