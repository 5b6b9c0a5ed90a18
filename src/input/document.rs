//! Splits YAML or JSON into objects.
//!
//! A list is never held as a tree: each item is packed into compact JSON as soon as it is read, so
//! the dump of a large cluster needs little more memory than its text.

use std::fmt;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_saphyr::{NonFiniteFloatPolicy, UserMessageFormatter};

use super::{
    InputError, aliases,
    locate::ItemOrigin,
    tree::{Builder, MAX_DEPTH},
};
use crate::{
    model::Name,
    wire::{HEADER_FIELD, HEADER_KIND},
};

/// The parser keeps these in memory for the length of a document.
const MAX_ANCHORED_VALUES: usize = 2_000_000;
const MAX_NESTED_LISTS: usize = 8;

/// One object. Its kind and API version may come from the list that it is in, and are empty if missing.
pub struct Item {
    pub kind: Name,
    pub api_version: Name,
    pub json: Box<str>,
    pub origin: ItemOrigin,
}

impl Item {
    /// Whether it is of this API group, or states none.
    pub fn may_be_in(&self, group: &str) -> bool {
        self.api_version.is_empty() || self.api_version.split('/').next() == Some(group)
    }
}

/// JSON cannot be left to the YAML parser. That refuses objects which follow each other without `---`,
/// as `kubectl` and `jq` print them, and is several times slower on a large dump.
pub fn items(file: &str, text: &str) -> Result<Vec<Item>, InputError> {
    let Some(inner) = text.trim_start().strip_prefix(['{', '[']) else { return yaml(file, text) };
    json(text).or_else(|error| {
        let message = error.to_string();
        let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
        let cause = format!("{cause} (column {})", error.column());
        let as_json = InputError::new(file, Some(error.line()), cause);
        if !error.is_syntax() {
            return Err(as_json);
        }
        // YAML's flow style begins as JSON does.
        let quotes_keys = inner.trim_start_matches(|c: char| c == '{' || c.is_whitespace()).starts_with('"');
        yaml(file, text).map_err(|as_yaml| if quotes_keys { as_json } else { as_yaml })
    })
}

fn json(text: &str) -> Result<Vec<Item>, serde_json::Error> {
    let mut documents = serde_json::Deserializer::from_str(text).into_iter::<Document>();
    let mut items = Vec::new();
    let mut offset = 0;
    while let Some(Document(mut found)) = documents.next().transpose()? {
        found.iter_mut().for_each(|item| item.origin.offset = offset);
        items.append(&mut found);
        offset = documents.byte_offset();
    }
    Ok(items)
}

fn yaml(file: &str, text: &str) -> Result<Vec<Item>, InputError> {
    aliases::check(file, text)?;
    let documents: Vec<Document> = serde_saphyr::from_str_multiple_with_options(text, yaml_options())
        .map_err(|error| {
            let message = error.render_with_formatter(&UserMessageFormatter);
            let cause = message.split_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
            let cause = match cause.trim_end_matches(" (defined") {
                "recursion limit exceeded" => {
                    &format!("nesting is deeper than the limit of {MAX_DEPTH} levels")
                }
                cause => cause,
            };
            match error.location() {
                Some(place) => {
                    let line = place.line() as usize;
                    InputError::new(
                        file,
                        Some(line),
                        format!("{cause}{}", excerpt(text, line, place.column())),
                    )
                }
                None => InputError::new(file, None, message),
            }
        })?;
    let numbered = |(number, Document(mut items))| {
        items.iter_mut().for_each(|item| item.origin.document = number);
        items
    };
    Ok(documents.into_iter().enumerate().flat_map(numbered).collect())
}

fn excerpt(text: &str, line: usize, column: u64) -> String {
    let content = text.lines().nth(line.saturating_sub(1)).unwrap_or_default().trim();
    match content.floor_char_boundary(80) {
        0 => String::new(),
        end => format!(" (column {column} of `{}`)", &content[..end]),
    }
}

/// The parser's own limits suit small files. Ours are on the file, its aliases and each object.
fn yaml_options() -> serde_saphyr::Options {
    let mut budget = serde_saphyr::Budget::default();
    budget.max_depth = MAX_DEPTH + 2 * MAX_NESTED_LISTS;
    budget.max_total_scalar_bytes = usize::MAX;
    budget.max_recorded_anchor_events = MAX_ANCHORED_VALUES;
    budget.max_recorded_anchor_bytes = usize::MAX;
    budget.enforce_alias_anchor_ratio = false;
    budget.max_events = usize::MAX;
    budget.max_nodes = usize::MAX;
    budget.max_documents = usize::MAX;
    budget.max_aliases = usize::MAX;
    budget.max_anchors = usize::MAX;
    budget.max_merge_keys = usize::MAX;
    let mut options = serde_saphyr::Options::default();
    options.budget = Some(budget);
    options.alias_limits.max_total_replayed_events = usize::MAX;
    options.emit_comments = false;
    options.with_snippet = false;
    options.strict_booleans = true;
    options.legacy_octal_numbers = true;
    options.null_as_string = true;
    options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    options
}

struct Document(Vec<Item>);

impl<'de> Deserialize<'de> for Document {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Objects { path: String::new(), lists: 0 }.deserialize(deserializer).map(Self)
    }
}

/// Reads an object, a `List` or a bare list of objects.
struct Objects {
    path: String,
    /// How many lists lie around it.
    lists: usize,
}

impl<'de> DeserializeSeed<'de> for Objects {
    type Value = Vec<Item>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Vec<Item>, D::Error> {
        if self.lists > 2 * MAX_NESTED_LISTS {
            let cause = format!("lists of objects are nested deeper than the limit of {MAX_NESTED_LISTS}");
            return Err(de::Error::custom(cause));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Objects {
    type Value = Vec<Item>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a Kubernetes object or a list of them")
    }

    fn visit_unit<E>(self) -> Result<Vec<Item>, E> {
        Ok(Vec::new())
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<Item>, E> {
        let start = &text[..text.floor_char_boundary(60)];
        Err(E::custom(format!("expected a Kubernetes object in YAML or JSON, found the text {start:?}")))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Vec<Item>, A::Error> {
        let mut items = Vec::new();
        for index in 0.. {
            let element = Self { path: format!("{}[{index}]", self.path), lists: self.lists + 1 };
            let Some(found) = list.next_element_seed(element)? else { break };
            items.extend(found);
        }
        Ok(items)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Vec<Item>, A::Error> {
        let mut builder = Builder::default();
        let mut fields = Map::new();
        let mut listed = None;
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "items" if listed.is_some() => {
                    return Err(de::Error::custom("the key \"items\" appears twice"));
                }
                "items" => {
                    let inner = Self { path: format!("{}.items", self.path), lists: self.lists + 1 };
                    listed = Some(map.next_value_seed(inner)?);
                }
                _ => builder.field(&mut fields, key, &mut map)?,
            }
        }
        let text = |field| Name::from(fields.get(field).and_then(Value::as_str).unwrap_or_default());
        let kind = text("kind");
        let api_version = text("apiVersion");
        let Some(mut items) = listed else {
            let origin = ItemOrigin { path: self.path, ..ItemOrigin::default() };
            return Ok(Vec::from_iter(pack(fields).map(|json| Item { kind, api_version, json, origin })));
        };
        // A server leaves both fields out of the items of a typed list.
        for item in items.iter_mut().filter(|item| item.kind.is_empty()) {
            item.kind = kind.strip_suffix("List").unwrap_or_default().into();
            item.api_version = api_version.clone();
        }
        if let Some(header) = fields.get(HEADER_FIELD).filter(|header| header.is_object()) {
            let origin =
                ItemOrigin { path: format!("{}.{HEADER_FIELD}", self.path), ..ItemOrigin::default() };
            items.insert(
                0,
                Item { kind: HEADER_KIND.into(), api_version, json: header.to_string().into(), origin },
            );
        }
        Ok(items)
    }
}

/// Drops the bookkeeping that is most of what kubectl prints. An empty mapping is no object.
fn pack(mut fields: Map<String, Value>) -> Option<Box<str>> {
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.remove("managedFields");
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
    }
    (!fields.is_empty()).then(|| Value::Object(fields).to_string().into())
}
