//! Conversions and time, and the bridge to the functions that `cel` provides.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
};

use cel::{
    Context, Env, IdedExpr,
    common::ast::{CallExpr, Expr},
    objects::Key,
};

use super::{Call, Library};
use crate::selector::{
    SelectorError,
    error::{Result, fail},
    meter::Meter,
    types::*,
    value::Value,
};

/// Crossing the bridge takes as long as this many steps.
const CROSSING_COST: u64 = 20;
/// `cel` needs much stack for each level of a value.
const MAX_DEPTH: usize = 32;

static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.add_extension(cel::extensions::strings).expect("the extension declares only new overloads");
    Arc::new(env)
});

pub fn declare(library: &mut Library) {
    let conversions: [(_, _, &[Type]); 8] = [
        ("bool", BOOL, &[BOOL, STRING]),
        ("int", INT, &[INT, UINT, DOUBLE, STRING, TIMESTAMP]),
        ("uint", UINT, &[UINT, INT, DOUBLE, STRING]),
        ("double", DOUBLE, &[DOUBLE, INT, UINT, STRING]),
        ("string", STRING, &[STRING, INT, UINT, BOOL, BYTES, DURATION, TIMESTAMP]),
        ("bytes", BYTES, &[BYTES, STRING]),
        ("duration", DURATION, &[DURATION, STRING]),
        ("timestamp", TIMESTAMP, &[TIMESTAMP, STRING, INT]),
    ];
    for (name, result, sources) in conversions {
        for source in sources {
            library.function(name, std::slice::from_ref(source), result.clone(), convert);
        }
    }
    library.function("string", &[DOUBLE], STRING, |c| Ok(shortest(c.double(0)?).as_str().into()));
    library.function("int", &[DURATION], INT, nanoseconds);
    let clock = ["getHours", "getMinutes", "getSeconds", "getMilliseconds"];
    let calendar = ["getFullYear", "getMonth", "getDayOfYear", "getDayOfMonth", "getDate", "getDayOfWeek"];
    for name in clock {
        library.method(name, &[DURATION], INT, run);
    }
    for name in clock.into_iter().chain(calendar) {
        // Left to itself, `cel` would use the zone that the timestamp was written in.
        library.method(name, &[TIMESTAMP], INT, |c| {
            apply(c.overload.name, true, &[c.arguments[0].clone(), "UTC".into()], c.meter)
        });
        library.method(name, &[TIMESTAMP, STRING], INT, run);
    }
}

fn convert(call: &mut Call) -> Result<Value> {
    match (run(call), call.text(0)) {
        (Err(_), Ok(text)) if !call.meter.is_exhausted() => {
            fail!("not a valid {}: {text:?}", call.overload.name)
        }
        (result, _) => result,
    }
}

/// Go's `%g`, whereas `cel` never writes an exponent.
fn shortest(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        None if number.is_infinite() => format!("{}Inf", if number < 0.0 { '-' } else { '+' }),
        _ => number.to_string(),
    }
}

fn nanoseconds(call: &mut Call) -> Result<Value> {
    match to_cel(&call.arguments[0])? {
        cel::Value::Duration(duration) if let Some(count) = duration.num_nanoseconds() => {
            Ok(Value::Int(count))
        }
        _ => fail!("integer overflow"),
    }
}

/// Has `cel` make the call.
pub fn run(call: &mut Call) -> Result<Value> {
    apply(call.overload.name, call.overload.is_method, call.arguments, call.meter)
}

pub fn apply(name: &str, is_method: bool, arguments: &[Value], meter: &mut Meter) -> Result<Value> {
    meter.charge(CROSSING_COST)?;
    let mut context = Context::with_env(ENV.clone());
    let mut args = Vec::new();
    for (variable, argument) in ["a", "b", "c", "d"].into_iter().zip(arguments) {
        context.add_variable_from_value(variable, to_cel(argument)?);
        args.push(IdedExpr { id: 0, expr: Expr::Ident(variable.into()) });
    }
    let target = is_method.then(|| Box::new(args.remove(0)));
    let call = IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: name.into(), target, args }) };
    from_cel(&context.resolve(&call).map_err(|error| match error {
        cel::ExecutionError::FunctionError { message, .. } => {
            SelectorError::new(format_args!("{name}: {message}"))
        }
        cel::ExecutionError::Overflow(..) => SelectorError::new("the result is out of range"),
        other => SelectorError::new(other),
    })?)
}

fn to_cel(value: &Value) -> Result<cel::Value> {
    Ok(match value {
        _ if value.extent().depth > MAX_DEPTH => {
            return fail!("the value is nested more than {MAX_DEPTH} deep");
        }
        Value::Null => cel::Value::Null,
        Value::Bool(value) => cel::Value::Bool(*value),
        Value::Int(value) => cel::Value::Int(*value),
        Value::Uint(value) => cel::Value::UInt(*value),
        Value::Double(value) => cel::Value::Float(*value),
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => cel::Value::Bytes(bytes.clone()),
        Value::Time(time) => (**time).clone(),
        Value::Type(kind) => kind.name().into(),
        Value::List(items) => items.iter().map(to_cel).collect::<Result<Vec<_>>>()?.into(),
        Value::Map(entries) => {
            let key = |key| to_cel(key)?.try_into().map_err(|_| SelectorError::new("unsupported map key"));
            let entries = entries.iter().map(|(k, v)| Ok((key(k)?, to_cel(v)?)));
            entries.collect::<Result<HashMap<Key, _>>>()?.into()
        }
        _ => return fail!("a value of type {} cannot be written as text", value.kind()),
    })
}

fn from_cel(value: &cel::Value) -> Result<Value> {
    Ok(match value {
        cel::Value::Bool(value) => Value::Bool(*value),
        cel::Value::Int(value) => Value::Int(*value),
        cel::Value::UInt(value) => Value::Uint(*value),
        cel::Value::Float(value) => Value::Double(*value),
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::Bytes(bytes) => Value::Bytes(bytes.clone()),
        cel::Value::Duration(_) | cel::Value::Timestamp(_) => Value::Time(Arc::new(value.clone())),
        cel::Value::List(items) => items.iter().map(from_cel).collect::<Result<_>>()?,
        other => return fail!("unexpected result of type {}", other.type_of()),
    })
}
