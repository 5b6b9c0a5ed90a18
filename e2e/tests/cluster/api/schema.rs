//! Holds exchanges against `docs/openapi.json`, in the part of JSON Schema that it uses.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use claimant_e2e::{items, text};
use serde_json::Value;

pub static DOCUMENT: LazyLock<Value> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../../docs/openapi.json")).expect("it is JSON")
});

/// The answer must be described, and the request must be valid exactly if it was accepted.
pub fn check(path: &str, request: &Value, status: u16, answer: &Value) -> Result<()> {
    let operation = &DOCUMENT["paths"][path]["post"];
    let schema_of = |part: &Value| resolve(part)["content"]["application/json"]["schema"].clone();
    let response = operation["responses"]
        .get(status.to_string())
        .with_context(|| format!("{path} has no {status}: {answer}"))?;
    validate(&schema_of(response), answer).with_context(|| format!("the answer {answer}"))?;
    match validate(&schema_of(&operation["requestBody"]), request) {
        Ok(()) if status == 400 => bail!("the document allows {request}, but: {answer}"),
        Err(error) if status != 400 => Err(error.context(format!("the accepted request {request}"))),
        _ => Ok(()),
    }
}

fn resolve(part: &Value) -> &Value {
    part["$ref"].as_str().and_then(|target| DOCUMENT.pointer(&target[1..])).unwrap_or(part)
}

fn validate(schema: &Value, value: &Value) -> Result<()> {
    let schema = resolve(schema);
    if let Some(choices) = schema["anyOf"].as_array() {
        ensure!(
            choices.iter().any(|choice| validate(choice, value).is_ok()),
            "{value} is none of {choices:?}"
        );
        return Ok(());
    }
    let within = |n: f64, least: &str, most: &str| {
        schema[least].as_f64().is_none_or(|least| n >= least)
            && schema[most].as_f64().is_none_or(|most| n <= most)
    };
    match (text(&schema["type"]), value) {
        ("string", Value::String(_)) | ("boolean", Value::Bool(_)) => {}
        (kind @ ("number" | "integer"), Value::Number(n)) if kind == "number" || !n.is_f64() => {
            ensure!(within(n.as_f64().unwrap_or_default(), "minimum", "maximum"), "{n} is out of range");
        }
        ("array", Value::Array(list)) => {
            ensure!(within(list.len() as f64, "minItems", "maxItems"), "{} items", list.len());
            list.iter().try_for_each(|item| validate(&schema["items"], item))?;
        }
        ("object", Value::Object(fields)) => {
            for name in items(&schema["required"]) {
                ensure!(fields.contains_key(text(name)), "{name} is missing");
            }
            for (name, field) in fields {
                match schema["properties"].get(name) {
                    Some(property) => validate(property, field).with_context(|| name.clone())?,
                    None => ensure!(schema["additionalProperties"] == true, "{name} is not described"),
                }
            }
        }
        (kind, _) => bail!("{value} is not of type {kind:?}"),
    }
    Ok(())
}
