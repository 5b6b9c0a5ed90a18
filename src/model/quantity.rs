//! Exact Kubernetes quantities.

use std::{fmt, iter, ops, str::FromStr};

use educe::Educe;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_untagged::UntaggedEnumVisitor;

const NANOS: i128 = 1_000_000_000;
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// A whole number of billionths, up to about 1.7e29 units. Notation affects printing only, and
/// arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, Educe)]
#[educe(PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity {
    nanos: i128,
    #[educe(PartialEq(ignore), Ord(ignore), Hash(ignore))]
    notation: Notation,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum QuantityError {
    #[error("{0:?} is not a quantity such as 2, 500m or 80Gi")]
    Malformed(String),
    #[error("the quantity {0:?} is too large")]
    TooLarge(String),
}

impl Quantity {
    pub const ZERO: Self = Self::from_nanos(0, Notation::Decimal);

    pub const fn from_nanos(nanos: i128, notation: Notation) -> Self {
        // With a symmetric range, every quantity can be negated and read back from its text.
        Self { nanos: if nanos == i128::MIN { -i128::MAX } else { nanos }, notation }
    }

    pub const fn nanos(self) -> i128 {
        self.nanos
    }

    /// The product, rounded up to a billionth.
    pub fn times(self, factor: Self) -> Self {
        let whole = (self.nanos / NANOS).saturating_mul(factor.nanos);
        let rest = (self.nanos % NANOS).saturating_mul(factor.nanos).saturating_add(NANOS - 1) / NANOS;
        Self::from_nanos(whole.saturating_add(rest), self.notation)
    }

    pub const fn notation(self) -> Notation {
        self.notation
    }
}

/// How much of the whole the part is, from 0 to 1.
pub fn ratio(part: Quantity, whole: Quantity) -> f64 {
    if whole <= Quantity::ZERO { 0.0 } else { (part.nanos as f64 / whole.nanos as f64).clamp(0.0, 1.0) }
}

impl From<i64> for Quantity {
    fn from(units: i64) -> Self {
        Self::from_nanos(i128::from(units) * NANOS, Notation::Decimal)
    }
}

impl FromStr for Quantity {
    type Err = QuantityError;

    /// As in Kubernetes, finer fractions round away from zero and binary amounts stop at 2^63-1.
    fn from_str(text: &str) -> Result<Self, QuantityError> {
        let malformed = || QuantityError::Malformed(text.into());
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(malformed());
        }
        let (notation, factor, exponent) = scale(suffix).ok_or_else(malformed)?;
        let digits = whole.bytes().chain(fraction.bytes()).map(|b| b - b'0');
        let shift = i64::from(exponent) + 9 - fraction.len() as i64;
        let nanos = match (scaled(digits, factor, shift), notation) {
            (nanos, Notation::Binary) => nanos.unwrap_or(i128::MAX).min(Self::from(i64::MAX).nanos),
            (nanos, _) => nanos.ok_or_else(|| QuantityError::TooLarge(text.into()))?,
        };
        Ok(Self::from_nanos(if text.starts_with('-') { -nanos } else { nanos }, notation))
    }
}

/// A suffix as a notation, a factor and a power of ten.
fn scale(suffix: &str) -> Option<(Notation, u64, i32)> {
    if let Some(i) = DECIMAL_SUFFIXES.iter().position(|s| *s == suffix) {
        return Some((Notation::Decimal, 1, 3 * i as i32 - 9));
    }
    if let Some(i) = BINARY_SUFFIXES.iter().position(|s| *s == suffix) {
        return Some((Notation::Binary, 1 << (10 * i), 0));
    }
    Some((Notation::Exponent, 1, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

/// `digits * factor * 10^shift`, rounded up. Long multiplication keeps any number of digits exact.
fn scaled(digits: impl DoubleEndedIterator<Item = u8>, factor: u64, shift: i64) -> Option<i128> {
    let mut total = 0i128;
    let mut carry = 0u128;
    let mut inexact = false;
    // Nineteen leading zeros give the last carry room.
    for (digit, place) in digits.rev().chain(iter::repeat_n(0, 19)).zip(shift..) {
        carry += u128::from(digit) * u128::from(factor);
        let digit = (carry % 10) as i128;
        carry /= 10;
        if digit != 0 && place < 0 {
            inexact = true;
        } else if digit != 0 {
            let weight = 10i128.checked_pow(place.try_into().ok()?)?;
            total = total.checked_add(weight.checked_mul(digit)?)?;
        }
    }
    total.checked_add(inexact.into())
}

/// Divides by `base` as often as that is exact, at most `most` times.
fn reduce(mut value: i128, base: i128, most: usize) -> (i128, usize) {
    let mut times = 0;
    while times < most && value % base == 0 {
        value /= base;
        times += 1;
    }
    (value, times)
}

impl fmt::Display for Quantity {
    /// Kubernetes' canonical form: no fraction, and the largest suffix that loses nothing.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        let units = self.nanos / NANOS;
        let binary = self.nanos % NANOS == 0 && (1024..=i64::MAX.into()).contains(&units.abs());
        if self.notation == Notation::Binary && binary {
            let (value, i) = reduce(units, 1024, BINARY_SUFFIXES.len() - 1);
            return write!(f, "{value}{}", BINARY_SUFFIXES[i]);
        }
        let most = if self.notation == Notation::Exponent { usize::MAX } else { DECIMAL_SUFFIXES.len() - 1 };
        match (self.notation, reduce(self.nanos, 1000, most)) {
            (Notation::Exponent, (value, i)) if i != 3 => write!(f, "{value}e{}", 3 * i as i32 - 9),
            (_, (value, i)) => write!(f, "{value}{}", DECIMAL_SUFFIXES[i]),
        }
    }
}

impl ops::Add for Quantity {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        let notation = if self.nanos == 0 { other.notation } else { self.notation };
        Self::from_nanos(self.nanos.saturating_add(other.nanos), notation)
    }
}

impl ops::Sub for Quantity {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        ops::Add::add(self, Self::from_nanos(-other.nanos, other.notation))
    }
}

impl ops::AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl iter::Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, ops::Add::add)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::visitor(|quantity| quantity)
            .expecting("a quantity such as 2, 500m or 80Gi")
            .deserialize(deserializer)
    }
}

impl Quantity {
    /// Reads a text or a number, and passes it through `wrap`.
    pub fn visitor<'de, T: 'static>(wrap: fn(Self) -> T) -> UntaggedEnumVisitor<'static, 'de, T> {
        let parse = move |text: &str| text.trim().parse().map(wrap).map_err(de::Error::custom);
        UntaggedEnumVisitor::new()
            .string(parse)
            .i64(move |units| Ok(wrap(units.into())))
            .u64(move |units| parse(&units.to_string()))
            .f64(move |units| parse(&units.to_string()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        sample::select,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn quantity(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn prints_in_canonical_form() {
        for (text, canonical) in [
            ("-0Gi", "0"),
            ("+01000", "1k"),
            ("1024", "1024"),
            ("1.5", "1500m"),
            (".5Ki", "512"),
            ("1.5Gi", "1536Mi"),
            ("-2048Mi", "-2Gi"),
            ("1.0001Ki", "1024102400u"),
            ("0.1n", "1n"),
            ("-1e-2147483648", "-1e-9"),
            ("12E2", "1200"),
            ("1e4", "10e3"),
            ("1e21", "1e21"),
            ("1000E", "1000E"),
            ("0e2147483647", "0"),
            ("9Ei", "9223372036854775807"),
        ] {
            assert_eq!(quantity(text).to_string(), canonical, "{text}");
        }
    }

    #[test]
    fn refuses_what_is_malformed_or_too_large() {
        for text in ["", "-", ".", "Gi", "1K", "1GB", "1 Gi", "1e", "1e1.5", "1.2.3", "--1", "0x10", "１"] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::Malformed(text.into())));
        }
        for text in ["2e29", "-1e2147483647", &"9".repeat(1000)] {
            assert_eq!(text.parse::<Quantity>(), Err(QuantityError::TooLarge(text.into())));
        }
    }

    #[test]
    fn reads_bare_numbers() {
        let read: Vec<Quantity> =
            serde_json::from_str(r#"[-2, 0.1, 1e3, 18446744073709551615, " 1Ki "]"#).unwrap();
        assert_eq!(read, ["-2", "100m", "1k", "18446744073709551615", "1024"].map(quantity));
    }

    fn any_quantity() -> impl Strategy<Value = Quantity> {
        let round =
            (any::<i16>(), 0..6u32).prop_map(|(n, power)| i128::from(n) * 1024i128.pow(power) * NANOS);
        let nanos = prop_oneof![any::<i128>(), round, select(&[i128::MIN, i128::MAX, 0])];
        let notation = select(&[Notation::Decimal, Notation::Binary, Notation::Exponent]);
        (nanos, notation).prop_map(|(nanos, notation)| Quantity::from_nanos(nanos, notation))
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

        #[test]
        fn parsing_is_exact(whole in 0..8000i128, millionths in 0..1_000_000i128, power in 0..6usize) {
            let number = format!("{whole}.{millionths:06}");
            let nanos = whole * NANOS + millionths * 1000;
            let binary = quantity(&format!("{number}{}", BINARY_SUFFIXES[power]));
            prop_assert_eq!(binary.nanos(), nanos << (10 * power));
            let decimal = quantity(&format!("-{number}{}", DECIMAL_SUFFIXES[power + 3]));
            prop_assert_eq!(decimal.nanos(), -nanos * 1000i128.pow(power as u32));
            prop_assert_eq!(quantity(&format!("{number}n")).nanos(), whole + i128::from(millionths > 0));
        }

        #[test]
        fn printing_loses_nothing(amount in any_quantity()) {
            prop_assert_eq!(quantity(&amount.to_string()), amount);
        }

        #[test]
        fn any_text_is_read_or_named(text in "[-+]?[0-9.]{0,45}([eE][-+]?[0-9]{0,11}|[KMEmn]i?|.)?") {
            match text.parse::<Quantity>() {
                Ok(amount) => prop_assert_eq!(quantity(&amount.to_string()), amount),
                Err(QuantityError::Malformed(named) | QuantityError::TooLarge(named)) => prop_assert_eq!(named, text),
            }
        }

        #[test]
        fn arithmetic_is_exact_or_saturates(a in any_quantity(), b in any_quantity()) {
            let clamped = |nanos: i128| nanos.max(-i128::MAX);
            prop_assert_eq!((a + b).nanos(), clamped(a.nanos().saturating_add(b.nanos())));
            prop_assert_eq!((a - b).nanos(), clamped(a.nanos().saturating_sub(b.nanos())));
            prop_assert_eq!((a - b).cmp(&Quantity::ZERO), a.cmp(&b));
        }
    }
}
