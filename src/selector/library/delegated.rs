//! Conversions and time, and the bridge to the functions that `cel` provides.

use std::sync::{Arc, LazyLock};

use cel::{
    Context, Env, IdedExpr,
    common::ast::{CallExpr, Expr},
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
        ("string", STRING, &[STRING, INT, UINT, BOOL, BYTES, DURATION]),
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
    library.function("string", &[TIMESTAMP], STRING, timestamp_text);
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
    let Ok(text) = call.text(0) else { return run(call) };
    let name = call.overload.name;
    let converted =
        respelled(name, text).and_then(|text| apply(name, false, &[text.as_str().into()], call.meter).ok());
    converted.map_or_else(|| call.meter.charge(0).and(fail!("not a valid {name}: {text:?}")), Ok)
}

/// Text that `cel` converts as Go would convert `text`, unless Go refuses it and `cel` might not.
fn respelled(conversion: &str, text: &str) -> Option<String> {
    let is_valid = match conversion {
        "bool" if matches!(text, "T" | "F") => return Some(text.to_ascii_lowercase()),
        "uint" => !text.starts_with('+'),
        "double" => !text.parse().is_ok_and(f64::is_infinite) || !text.contains(|c: char| c.is_ascii_digit()),
        "timestamp" => !text.contains([' ', 't', 'z']),
        "duration" => {
            let text = text.replace(['µ', 'μ'], "u");
            let terms = text.strip_prefix(['+', '-']).unwrap_or(&text);
            let mut units = terms.split(|c: char| c.is_ascii_digit() || c == '.');
            let has_units = units.all(|unit| matches!(unit, "" | "ns" | "us" | "ms" | "s" | "m" | "h"));
            return (terms == "0" || has_units && terms.ends_with(['s', 'm', 'h'])).then_some(text);
        }
        _ => true,
    };
    is_valid.then(|| text.into())
}

/// Go's `%g`, whereas `cel` never writes an exponent.
pub fn shortest(number: f64) -> String {
    let scientific = format!("{number:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
        None if number.is_infinite() => format!("{}Inf", if number < 0.0 { '-' } else { '+' }),
        _ => number.to_string(),
    }
}

/// Go drops a fraction's trailing zeros, whereas `cel` writes groups of three digits.
fn timestamp_text(call: &mut Call) -> Result<Value> {
    let written = run(call)?;
    let Value::String(text) = &written else { return Ok(written) };
    let Some(zone) = text.rfind(['Z', '+', '-']).filter(|_| text.contains('.')) else { return Ok(written) };
    Ok([text[..zone].trim_end_matches('0'), &text[zone..]].concat().as_str().into())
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
        Value::Bool(value) => cel::Value::Bool(*value),
        Value::Int(value) => cel::Value::Int(*value),
        Value::Uint(value) => cel::Value::UInt(*value),
        Value::Double(value) => cel::Value::Float(*value),
        Value::String(text) => text.as_str().into(),
        Value::Bytes(bytes) => cel::Value::Bytes(bytes.clone()),
        Value::Time(time) => (**time).clone(),
        Value::List(items) if value.extent().depth <= 1 => {
            items.iter().map(to_cel).collect::<Result<Vec<_>>>()?.into()
        }
        _ => return fail!("unexpected value of type {}", value.kind()),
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
