//! Kubernetes' library of named string formats.

use jiff::civil::Date;

use super::{Call, Library};
use crate::{
    model::{is_label, is_label_value, is_qualified_name, is_subdomain},
    selector::{
        error::Result,
        types::*,
        value::{Format, Url, Value},
    },
};

const FORMAT: Type = Type::plain(Kind::Format);
const NAMESPACE: &str = "format.";

static FORMATS: [Format; 13] = [
    Format { name: "format.dns1123Label", is_valid: is_label },
    Format { name: "format.dns1123Subdomain", is_valid: is_subdomain },
    Format { name: "format.dns1035Label", is_valid: is_lettered_label },
    Format { name: "format.dns1123LabelPrefix", is_valid: |text| is_label(&completed(text)) },
    Format { name: "format.dns1123SubdomainPrefix", is_valid: |text| is_subdomain(&completed(text)) },
    Format { name: "format.dns1035LabelPrefix", is_valid: |text| is_lettered_label(&completed(text)) },
    Format { name: "format.qualifiedName", is_valid: is_qualified_name },
    Format { name: "format.labelValue", is_valid: |text| text.is_empty() || is_label_value(text) },
    Format { name: "format.uri", is_valid: |text| Url::parse(text).is_some() },
    Format { name: "format.uuid", is_valid: is_uuid },
    Format { name: "format.byte", is_valid: is_base64 },
    Format { name: "format.date", is_valid: is_date },
    Format { name: "format.datetime", is_valid: is_datetime },
];

pub fn declare(library: &mut Library) {
    for format in &FORMATS {
        library.function(format.name, &[], FORMAT, |c| {
            Ok(named(&c.overload.name[NAMESPACE.len()..]).unwrap_or(Value::Null))
        });
    }
    library.function("format.named", &[STRING], optional(FORMAT), |c| Ok(Value::optional(named(c.text(0)?))));
    library.method("validate", &[FORMAT, STRING], optional(list(STRING)), validate);
}

fn named(name: &str) -> Option<Value> {
    FORMATS.iter().find(|format| format.name.strip_prefix(NAMESPACE) == Some(name)).map(Value::Format)
}

/// The complaints, if there are any.
fn validate(call: &mut Call) -> Result<Value> {
    let format = call.format(0)?;
    let complaint = || Value::from(format!("not a valid {}", &format.name[NAMESPACE.len()..]).as_str());
    Ok(Value::optional((!(format.is_valid)(call.text(1)?)).then(|| Value::from_iter([complaint()]))))
}

fn is_lettered_label(text: &str) -> bool {
    is_label(text) && text.starts_with(|c: char| c.is_ascii_lowercase())
}

/// A prefix may end in a dash. Kubernetes checks it with its last two bytes replaced by a letter.
fn completed(prefix: &str) -> String {
    let kept = prefix.strip_suffix('-').and_then(|rest| rest.get(..rest.len().checked_sub(1)?));
    kept.map_or_else(|| prefix.into(), |kept| format!("{kept}a"))
}

/// Each dash may be left out.
fn is_uuid(text: &str) -> bool {
    let rest = [8, 4, 4, 4, 12].into_iter().try_fold(text, |rest, length| {
        let rest = if length == 8 { rest } else { rest.strip_prefix('-').unwrap_or(rest) };
        let (group, rest) = rest.split_at_checked(length)?;
        group.bytes().all(|b| b.is_ascii_hexdigit()).then_some(rest)
    });
    rest == Some("")
}

fn is_base64(text: &str) -> bool {
    let digits = text.strip_suffix("==").or(text.strip_suffix('=')).unwrap_or(text);
    !text.is_empty()
        && text.len().is_multiple_of(4)
        && digits.chars().all(|c| c.is_ascii_alphanumeric() || "+/".contains(c))
}

/// Whether it is `shape` with any digit for each zero.
fn has_shape(text: &str, shape: &str) -> bool {
    text.len() == shape.len()
        && text.bytes().zip(shape.bytes()).all(|(a, b)| a == b || b == b'0' && a.is_ascii_digit())
}

fn is_date(text: &str) -> bool {
    has_shape(text, "0000-00-00") && text.parse::<Date>().is_ok()
}

fn is_datetime(text: &str) -> bool {
    let Some((date, rest)) = text.split_once(['T', 't']) else { return false };
    let (time, zone) = rest.split_at(rest.find(['Z', 'z', '+', '-']).unwrap_or(rest.len()));
    let (clock, fraction) = time.split_once('.').unwrap_or((time, "0"));
    is_date(date)
        && has_shape(clock, "00:00:00")
        && clock.split(':').zip(["23", "59", "59"]).all(|(part, most)| part <= most)
        && !fraction.is_empty()
        && fraction.bytes().all(|digit| digit.is_ascii_digit())
        && ["Z", "z", "+00:00", "-00:00"].iter().any(|shape| has_shape(zone, shape))
}
