//! Equality, order, arithmetic and membership, and what applies to any type.

use std::{cmp::Ordering, sync::Arc};

use cel::common::ast::operators::*;

use super::{Call, Library, Run, delegated};
use crate::selector::{
    error::{Result, fail},
    types::*,
    value::Value,
};

const NUMBERS: [Type; 3] = [INT, UINT, DOUBLE];

pub fn declare(library: &mut Library) {
    library.function(EQUALS, &[T, T], BOOL, equals);
    library.function(NOT_EQUALS, &[T, T], BOOL, |c| Ok((!c.arguments[0].is(&c.arguments[1])).into()));
    library.function(LOGICAL_NOT, &[BOOL], BOOL, |c| Ok((!c.bool(0)?).into()));
    library.function(IN, &[T, list(T)], BOOL, has_element);
    library.function(IN, &[T, map(T, DYN)], BOOL, has_key).without_walk();
    library.function("dyn", &[T], DYN, |c| Ok(c.arguments[0].clone())).without_walk();
    library
        .function("type", &[T], Type::plain(Kind::Type), |c| Ok(Value::Type(c.arguments[0].kind())))
        .without_walk();
    declare_order(library);
    declare_arithmetic(library);
    for declare in [Library::function, Library::method] {
        declare(library, "size", &[STRING], INT, |c| Ok(c.text(0)?.chars().count().into()));
        declare(library, "size", &[BYTES], INT, |c| Ok(c.bytes(0)?.len().into())).without_walk();
        declare(library, "size", &[list(T)], INT, |c| Ok(c.list(0)?.len().into())).without_walk();
        declare(library, "size", &[map(T, DYN)], INT, |c| Ok(c.map(0)?.len().into())).without_walk();
    }
}

fn declare_order(library: &mut Library) {
    let comparisons: [(_, Run); 4] = [
        (LESS, |c| compare(c, Ordering::is_lt)),
        (LESS_EQUALS, |c| compare(c, Ordering::is_le)),
        (GREATER, |c| compare(c, Ordering::is_gt)),
        (GREATER_EQUALS, |c| compare(c, Ordering::is_ge)),
    ];
    for (name, run) in comparisons {
        for left in &ORDERED {
            for right in
                ORDERED.iter().filter(|t| *t == left || NUMBERS.contains(t) && NUMBERS.contains(left))
            {
                library.function(name, &[left.clone(), right.clone()], BOOL, run);
            }
        }
    }
}

fn declare_arithmetic(library: &mut Library) {
    for whole in [INT, UINT] {
        let both = [whole.clone(), whole.clone()];
        library.function(ADD, &both, whole.clone(), |c| integers(c, i128::checked_add));
        library.function(SUBSTRACT, &both, whole.clone(), |c| integers(c, i128::checked_sub));
        library.function(MULTIPLY, &both, whole.clone(), |c| integers(c, i128::checked_mul));
        library.function(DIVIDE, &both, whole.clone(), |c| divide(c, i128::checked_div));
        library.function(MODULO, &both, whole, |c| divide(c, i128::checked_rem));
    }
    library.function(ADD, &[DOUBLE, DOUBLE], DOUBLE, |c| Ok(Value::Double(c.double(0)? + c.double(1)?)));
    library
        .function(SUBSTRACT, &[DOUBLE, DOUBLE], DOUBLE, |c| Ok(Value::Double(c.double(0)? - c.double(1)?)));
    library.function(MULTIPLY, &[DOUBLE, DOUBLE], DOUBLE, |c| Ok(Value::Double(c.double(0)? * c.double(1)?)));
    library.function(DIVIDE, &[DOUBLE, DOUBLE], DOUBLE, |c| Ok(Value::Double(c.double(0)? / c.double(1)?)));
    library.function(NEGATE, &[INT], INT, |c| narrow(&c.arguments[0], Some(-i128::from(c.int(0)?))));
    library.function(NEGATE, &[DOUBLE], DOUBLE, |c| Ok(Value::Double(-c.double(0)?)));
    library
        .function(ADD, &[STRING, STRING], STRING, |c| Ok([c.text(0)?, c.text(1)?].concat().as_str().into()));
    library.function(ADD, &[BYTES, BYTES], BYTES, |c| {
        Ok(Value::Bytes(Arc::new([c.bytes(0)?, c.bytes(1)?].concat())))
    });
    library.function(ADD, &[list(T), list(T)], list(T), |c| {
        Ok(c.list(0)?.iter().chain(c.list(1)?).cloned().collect())
    });
    for (name, parameters, result) in [
        (ADD, [DURATION, DURATION], DURATION),
        (ADD, [TIMESTAMP, DURATION], TIMESTAMP),
        (ADD, [DURATION, TIMESTAMP], TIMESTAMP),
        (SUBSTRACT, [DURATION, DURATION], DURATION),
        (SUBSTRACT, [TIMESTAMP, DURATION], TIMESTAMP),
        (SUBSTRACT, [TIMESTAMP, TIMESTAMP], DURATION),
    ] {
        library.function(name, &parameters, result, delegated::run);
    }
}

fn equals(call: &mut Call) -> Result<Value> {
    let left = &call.arguments[0];
    let right = &call.arguments[1];
    if left.refuses_equality_with(right) {
        return fail!("no such overload: {} == {}", left.kind(), right.kind());
    }
    Ok(left.is(right).into())
}

fn compare(call: &mut Call, holds: fn(Ordering) -> bool) -> Result<Value> {
    Ok(holds(call.arguments[0].compare(&call.arguments[1])?).into())
}

fn has_element(call: &mut Call) -> Result<Value> {
    match (&call.arguments[0], call.list(1)?) {
        // Kubernetes fails here too, which is more use than a selector that never matches.
        (Value::Version(_), [Value::String(_), ..]) => fail!("no such overload: semver in list(string)"),
        (wanted, items) => Ok(items.iter().any(|item| item.is(wanted)).into()),
    }
}

fn has_key(call: &mut Call) -> Result<Value> {
    call.meter.charge(call.arguments[0].weight())?;
    Ok(call.map(1)?.get(&call.arguments[0]).is_some().into())
}

fn divide(call: &mut Call, operation: fn(i128, i128) -> Option<i128>) -> Result<Value> {
    match (call.arguments[0].integer(), call.arguments[1].integer()) {
        (_, Some(0)) => fail!("division by zero"),
        // The quotient overflows, and CEL then refuses the remainder too.
        (Some(dividend), Some(-1)) if dividend == i64::MIN.into() => narrow(&call.arguments[0], None),
        _ => integers(call, operation),
    }
}

fn integers(call: &mut Call, operation: fn(i128, i128) -> Option<i128>) -> Result<Value> {
    let operands = call.arguments[0].integer().zip(call.arguments[1].integer());
    narrow(&call.arguments[0], operands.and_then(|(a, b)| operation(a, b)))
}

/// `result` as an integer of the same type as `like`.
pub fn narrow(like: &Value, result: Option<i128>) -> Result<Value> {
    let narrowed = result.and_then(|result| match like {
        Value::Uint(_) => result.try_into().ok().map(Value::Uint),
        _ => result.try_into().ok().map(Value::Int),
    });
    narrowed.map_or_else(|| fail!("integer overflow"), Ok)
}
