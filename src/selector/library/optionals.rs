//! Optional values. What is lazy about them is in the evaluator.

use super::{Call, Library};
use crate::selector::{
    error::{Result, fail},
    types::*,
    value::Value,
};

pub fn declare(library: &mut Library) {
    library.function("optional.none", &[], optional(T), |_| Ok(Value::Optional(None)));
    library.function("optional.of", &[T], optional(T), |c| wrap(c.arguments.first())).without_walk();
    library
        .function("optional.ofNonZeroValue", &[T], optional(T), |c| {
            wrap(c.arguments.first().filter(|x| !is_zero(x)))
        })
        .without_walk();
    library.method("hasValue", &[optional(T)], BOOL, |c| Ok(c.optional(0)?.is_some().into())).without_walk();
    library.method("value", &[optional(T)], T, value).without_walk();
    library.method("first", &[list(T)], optional(T), |c| wrap(c.list(0)?.first())).without_walk();
    library.method("last", &[list(T)], optional(T), |c| wrap(c.list(0)?.last())).without_walk();
    library.function("optional.unwrap", &[list(optional(T))], list(T), unwrap_all);
    library.method("unwrapOpt", &[list(optional(T))], list(T), unwrap_all);
}

fn wrap(value: Option<&Value>) -> Result<Value> {
    Ok(Value::optional(value.cloned()))
}

fn value(call: &mut Call) -> Result<Value> {
    call.optional(0)?.cloned().map_or_else(|| fail!("value() of an optional that has none"), Ok)
}

fn unwrap_all(call: &mut Call) -> Result<Value> {
    let values = call.list(0)?.iter().filter_map(|item| match item {
        Value::Optional(value) => value.as_deref().cloned().map(Ok),
        other => Some(fail!("expected an optional, found {}", other.kind())),
    });
    values.collect()
}

fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null | Value::Bool(false) => true,
        Value::String(text) => text.is_empty(),
        Value::Bytes(bytes) => bytes.is_empty(),
        Value::List(items) => items.is_empty(),
        Value::Map(entries) => entries.is_empty(),
        Value::Time(time) => matches!(**time, cel::Value::Duration(duration) if duration.is_zero()),
        number => number.integer() == Some(0),
    }
}
