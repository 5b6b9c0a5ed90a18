//! `string.format` as Kubernetes pins it. `cel` has a later version, which prints differently.

use super::{Call, delegated};
use crate::selector::{
    error::{Result, fail},
    meter::Meter,
    types::Kind,
    value::{Value, text_weight},
};

const DEFAULT_PRECISION: usize = 6;
const MAX_PRECISION: usize = 100;
/// What it costs to print one number.
const NUMBER_COST: u64 = 20;

pub fn format(call: &mut Call) -> Result<Value> {
    let mut rest = call.text(0)?;
    let mut values = call.list(1)?.iter();
    let mut output = String::new();
    while let Some((before, clause)) = rest.split_once('%') {
        output.push_str(before);
        let (precision, verb);
        (precision, verb, rest) = read_clause(clause)?;
        if verb == '%' {
            output.push(verb);
            continue;
        }
        let Some(value) = values.next() else { return fail!("format has more clauses than values") };
        call.meter.charge(NUMBER_COST)?;
        output.push_str(&print(value, verb, precision, call.meter)?);
    }
    if values.next().is_some() {
        return fail!("format has more values than clauses");
    }
    Ok((output + rest).as_str().into())
}

/// The precision and the verb after a `%`, and the text that follows.
fn read_clause(clause: &str) -> Result<(usize, char, &str)> {
    let (precision, rest) = match clause.strip_prefix('.') {
        Some(digits) => {
            let (digits, rest) = digits.split_at(digits.bytes().take_while(u8::is_ascii_digit).count());
            (digits.parse().ok().filter(|precision| *precision <= MAX_PRECISION), rest)
        }
        None => (Some(DEFAULT_PRECISION), clause),
    };
    let mut rest = rest.chars();
    match (precision, rest.next()) {
        (Some(precision), Some(verb)) => Ok((precision, verb, rest.as_str())),
        (None, _) => fail!("format takes a precision from 0 to {MAX_PRECISION}"),
        (_, None) => fail!("format ends within a clause"),
    }
}

fn print(value: &Value, verb: char, precision: usize, meter: &mut Meter) -> Result<String> {
    let integer = value.integer().filter(|_| value.kind() != Kind::Double);
    let signed = |n: i128, digits: String| if n < 0 { format!("-{digits}") } else { digits };
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect();
    Ok(match (verb, value, integer) {
        ('s', Value::List(_) | Value::Map(_), _) => literal(value, meter)?,
        ('s', ..) => plain(value, meter)?,
        ('d', _, Some(n)) => n.to_string(),
        ('b', _, Some(n)) => signed(n, format!("{:b}", n.abs())),
        ('o', _, Some(n)) => signed(n, format!("{:o}", n.abs())),
        ('x', _, Some(n)) => signed(n, format!("{:x}", n.abs())),
        ('b', Value::Bool(bit), _) => u8::from(*bit).to_string(),
        ('x', Value::String(text), _) => hex(text.as_bytes()),
        ('x', Value::Bytes(bytes), _) => hex(bytes),
        ('X', ..) => print(value, 'x', precision, meter)?.to_ascii_uppercase(),
        ('f' | 'e', Value::Double(x), _) if x.is_infinite() => if *x < 0.0 { "-∞" } else { "∞" }.into(),
        ('f', Value::Double(x), _) => grouped(format!("{x:.precision$}")),
        ('e', Value::Double(x), _) => scientific(*x),
        _ => return fail!("format cannot print a value of type {} with %{verb}", value.kind()),
    })
}

fn plain(value: &Value, meter: &mut Meter) -> Result<String> {
    Ok(match value {
        Value::Null => "null".into(),
        Value::Bool(truth) => truth.to_string(),
        Value::Int(n) => n.to_string(),
        Value::Uint(n) => n.to_string(),
        Value::Double(x) => delegated::shortest(*x),
        Value::String(text) => text.to_string(),
        Value::Type(kind) => kind.to_string(),
        Value::Bytes(_) | Value::Time(_) => {
            plain(&delegated::apply("string", false, std::slice::from_ref(value), meter)?, meter)?
        }
        _ => return fail!("format cannot print a value of type {}", value.kind()),
    })
}

/// A value as it would be written in CEL.
fn literal(value: &Value, meter: &mut Meter) -> Result<String> {
    let mut parts = Vec::new();
    let text = match value {
        Value::List(items) => {
            for item in items.iter() {
                parts.push(literal(item, meter)?);
            }
            format!("[{}]", parts.join(", "))
        }
        Value::Map(entries) => {
            for (key, value) in entries.iter() {
                parts.push(literal(key, meter)? + ":" + &literal(value, meter)?);
            }
            parts.sort();
            format!("{{{}}}", parts.join(", "))
        }
        _ => scalar_literal(value, meter)?,
    };
    meter.charge(NUMBER_COST + text_weight(text.len()))?;
    Ok(text)
}

fn scalar_literal(value: &Value, meter: &mut Meter) -> Result<String> {
    let text = plain(value, meter)?;
    Ok(match (value, value.kind()) {
        (Value::Double(x), _) if x.is_finite() => format!("{x:.DEFAULT_PRECISION$}"),
        (_, Kind::String | Kind::Double) => format!("{text:?}"),
        (_, Kind::Bytes) => format!("b{text:?}"),
        (_, Kind::Duration) => format!("duration({text:?})"),
        (_, Kind::Timestamp) => format!("timestamp({text:?})"),
        _ => text,
    })
}

/// With commas between thousands.
fn grouped(mut number: String) -> String {
    let sign = usize::from(number.starts_with('-'));
    let point = number.find('.').unwrap_or(number.len());
    for position in (sign + 1..=point).rev().step_by(3).skip(1) {
        number.insert(position, ',');
    }
    number
}

/// As in `1.500000 × 10⁰³`, whatever the precision.
fn scientific(number: f64) -> String {
    let text = format!("{number:.DEFAULT_PRECISION$e}");
    let Some((digits, power)) = text.split_once('e') else { return text };
    let sign = if power.starts_with('-') { "⁻" } else { "" };
    let raised = |digit: char| "⁰¹²³⁴⁵⁶⁷⁸⁹".chars().nth(digit.to_digit(10)? as usize);
    let power: String = format!("{:0>2}", power.trim_start_matches('-')).chars().filter_map(raised).collect();
    format!("{digits}\u{202f}×\u{202f}10{sign}{power}")
}
