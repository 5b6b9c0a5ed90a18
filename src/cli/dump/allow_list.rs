//! Keeps of an object only the fields that `fields.txt` names.

use std::{collections::HashMap, sync::LazyLock};

use serde_json::{Map, Value, json};

/// By type and field, the field's type. That is empty for a plain value.
static TYPES: LazyLock<HashMap<&str, HashMap<&str, &str>>> = LazyLock::new(|| {
    let field = |text: &'static str| text.split_once(':').unwrap_or((text, ""));
    let lines = include_str!("fields.txt").lines().filter(|line| !line.starts_with('#'));
    let mut types = HashMap::<_, HashMap<_, _>>::new();
    for (name, fields) in lines.filter_map(|line| line.split_once(' ')) {
        types.entry(name).or_default().extend(fields.split(' ').map(field));
    }
    types
});

/// Strips objects of all that claimant does not read.
pub struct AllowList {
    pub keeps_parameters: bool,
}

impl AllowList {
    /// The value with only the fields that its type may keep. The type of a whole object is its kind.
    pub fn apply(&self, of_type: &str, value: Value) -> Value {
        match (of_type, value) {
            (_, Value::Null) => Value::Null,
            ("parameters", value) if self.keeps_parameters => value,
            ("parameters", _) => json!({"redacted": true}),
            (_, Value::Array(items)) => items.into_iter().map(|item| self.apply(of_type, item)).collect(),
            ("present", Value::String(_)) => "".into(),
            ("present", _) => json!({}),
            (_, Value::Object(fields)) => self.apply_to_fields(of_type, fields).into(),
            (_, plain) => plain,
        }
    }

    fn apply_to_fields(&self, of_type: &str, mut fields: Map<String, Value>) -> Map<String, Value> {
        // Others' messages are free text. Ours names only what the dump has anyway.
        if of_type == "Condition" && fields.get("type").is_none_or(|name| name != crate::model::CONDITION) {
            fields.remove("message");
        }
        let Some(known) = TYPES.get(of_type) else { return Map::new() };
        let kept = |(name, value): (String, Value)| {
            let of_type = known.get(name.as_str()).or(known.get("*"))?;
            Some((name, self.apply(of_type, value)))
        };
        fields.into_iter().filter_map(kept).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_and_every_named_type_is_defined() {
        let named = TYPES.values().flat_map(HashMap::values).copied();
        for name in named.chain(super::super::sources().map(|source| source.kind)) {
            assert!(TYPES.contains_key(name) || matches!(name, "" | "present" | "parameters"), "{name}");
        }
    }

    #[test]
    fn a_field_that_we_do_not_know_leaves_at_most_its_name() {
        let pod = json!({"new": "secret", "spec": {
            "nodeName": {"new": "secret"},
            "volumes": [{"name": "v", "nfs": {"server": "secret"}, "new": "secret"}],
        }});
        let kept = json!({"spec": {"nodeName": {}, "volumes": [{"name": "v", "nfs": {}, "new": ""}]}});
        assert_eq!(AllowList { keeps_parameters: true }.apply("Pod", pod), kept);
    }
}
