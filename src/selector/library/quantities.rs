//! Kubernetes' quantity library.

use std::cmp::Ordering;

use super::{Call, Library};
use crate::{
    model::{Notation, Quantity, QuantityError},
    selector::{
        SelectorError,
        error::{Result, fail},
        types::*,
        value::{Amount, Value},
    },
};

const NANOS: i128 = 1_000_000_000;
/// The finest scale, in which Kubernetes holds whatever has too many digits for 64 bits.
const NANO: i32 = -9;
/// Reading a quantity takes as long as this many steps.
const PARSING_COST: u64 = 10;

pub fn declare(library: &mut Library) {
    library.function("quantity", &[STRING], QUANTITY, |c| Ok(read(c)??.into()));
    library.function("isQuantity", &[STRING], BOOL, |c| Ok(read(c)?.is_ok().into()));
    library.function("sign", &[QUANTITY], INT, |c| {
        Ok(Value::Int(c.quantity(0)?.compare(&Amount::whole(0)) as i64))
    });
    library.method("isInteger", &[QUANTITY], BOOL, |c| Ok(c.quantity(0)?.integer().is_some().into()));
    library.method("asInteger", &[QUANTITY], INT, |c| match c.quantity(0)?.integer() {
        Some(integer) => Ok(Value::Int(integer)),
        None => fail!("the quantity is not an integer, or is written with a fraction or too many digits"),
    });
    library.method("asApproximateFloat", &[QUANTITY], DOUBLE, |c| {
        Ok(Value::Double(c.quantity(0)?.approximate()))
    });
    library.method("compareTo", &[QUANTITY, QUANTITY], INT, |c| Ok(Value::Int(compare(c)? as i64)));
    library.method("isLessThan", &[QUANTITY, QUANTITY], BOOL, |c| Ok(compare(c)?.is_lt().into()));
    library.method("isGreaterThan", &[QUANTITY, QUANTITY], BOOL, |c| Ok(compare(c)?.is_gt().into()));
    for other in [QUANTITY, INT] {
        library.method("add", &[QUANTITY, other.clone()], QUANTITY, |c| add(c, 1));
        library.method("sub", &[QUANTITY, other], QUANTITY, |c| add(c, -1));
    }
}

/// The outer error is the cost limit, which `isQuantity` must not take for an answer.
fn read(call: &mut Call) -> Result<Result<Amount>> {
    call.meter.charge(PARSING_COST + call.arguments[0].weight())?;
    Ok(Amount::parse(call.text(0)?))
}

fn compare(call: &Call) -> Result<Ordering> {
    Ok(call.quantity(0)?.compare(call.quantity(1)?))
}

fn add(call: &mut Call, sign: i8) -> Result<Value> {
    let left = call.quantity(0)?;
    let right =
        if let Value::Int(units) = call.arguments[1] { Amount::whole(units) } else { *call.quantity(1)? };
    let sum =
        right.exact.nanos().checked_mul(sign.into()).and_then(|right| left.exact.nanos().checked_add(right));
    let Some(nanos) = sum.filter(|_| left.excess == 0.0 && right.excess == 0.0) else {
        call.meter.charge(PARSING_COST)?;
        return Ok(Amount::parse(&format!(
            "{:e}",
            left.approximate() + f64::from(sign) * right.approximate()
        ))?
        .into());
    };
    let scale = [left, &right]
        .iter()
        .filter(|term| term.exact != Quantity::ZERO)
        .map(|term| term.scale)
        .min()
        .unwrap_or(0);
    Ok(Amount { exact: Quantity::from_nanos(nanos, Notation::Decimal), excess: 0.0, scale }.into())
}

impl Amount {
    /// A quantity from an object, which the API server writes in canonical form.
    pub fn stored(exact: Quantity) -> Self {
        Self { exact, excess: 0.0, scale: scale_as_written(&exact.to_string()) }
    }

    fn whole(units: i64) -> Self {
        Self { exact: units.into(), excess: 0.0, scale: 0 }
    }

    fn parse(text: &str) -> Result<Self> {
        let (number, suffix) = split(text);
        match text.parse() {
            Ok(exact) => Ok(Self { exact, excess: 0.0, scale: scale_as_written(text) }),
            Err(QuantityError::TooLarge(_)) => {
                let unit = || format!("1{suffix}").parse().ok().map(|unit| Self::stored(unit).approximate());
                let excess = text.parse().ok().or_else(|| Some(number.parse::<f64>().ok()? * unit()?));
                let excess =
                    excess.unwrap_or(f64::INFINITY).copysign(if text.starts_with('-') { -1.0 } else { 1.0 });
                Ok(Self { exact: Quantity::ZERO, excess, scale: NANO })
            }
            // Kubernetes reads a suffix or a sign without digits as zero.
            Err(error) if matches!(number, "" | ".") && !text.is_empty() => {
                Self::parse(&format!("0{suffix}"))
                    .ok()
                    .filter(|zero| zero.exact == Quantity::ZERO && !matches!(suffix, "Pi" | "Ei"))
                    .ok_or_else(|| SelectorError::new(error))
            }
            Err(error) => Err(SelectorError::new(error)),
        }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.excess.total_cmp(&other.excess).then(self.exact.cmp(&other.exact))
    }

    fn integer(&self) -> Option<i64> {
        (self.exact.nanos() / NANOS).try_into().ok().filter(|_| self.scale >= 0)
    }

    /// Rounds twice, as Kubernetes does.
    fn approximate(&self) -> f64 {
        let scale = self.scale.clamp(NANO, 29);
        let units = (self.exact.nanos() / 10i128.pow((scale - NANO).unsigned_abs())) as f64;
        let power = 10i128.pow(scale.unsigned_abs()) as f64;
        self.excess + units * if scale < 0 { 1.0 / power } else { power }
    }
}

/// The unsigned number and the suffix.
fn split(text: &str) -> (&str, &str) {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()))
}

/// Kubernetes decides by counting digits whether a valid quantity fits 64 bits at its own scale.
fn scale_as_written(text: &str) -> i32 {
    let (number, suffix) = split(text);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = whole.trim_start_matches('0').len().max(1);
    if let Some(power) = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().position(|binary| *binary == suffix) {
        return if fraction.is_empty() && digits + 3 * power <= 11 { 0 } else { NANO };
    }
    let exponent = match ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|s| *s == suffix) {
        Some(power) => 3 * power as i64 - 9,
        None => suffix[1..].parse().unwrap_or(0),
    };
    let scale = i32::try_from(exponent.saturating_sub(fraction.len() as i64)).unwrap_or(NANO);
    if digits + fraction.len() <= 18 { scale.max(NANO) } else { NANO }
}
