//! Kubernetes' semver library.

use std::{cmp::Ordering, sync::Arc};

use semver::Version;

use super::{Call, Library};
use crate::selector::{SelectorError, error::Result, types::*, value::Value};

const VERSION: Type = Type::plain(Kind::Version);

pub fn declare(library: &mut Library) {
    for parameters in [&[STRING][..], &[STRING, BOOL]] {
        library.function("semver", parameters, VERSION, |c| Ok(Value::Version(Arc::new(parse(c)?))));
        library.function("isSemver", parameters, BOOL, |c| Ok(parse(c).is_ok().into()));
    }
    library.method("major", &[VERSION], INT, |c| Ok(Value::Int(c.version(0)?.major.cast_signed())));
    library.method("minor", &[VERSION], INT, |c| Ok(Value::Int(c.version(0)?.minor.cast_signed())));
    library.method("patch", &[VERSION], INT, |c| Ok(Value::Int(c.version(0)?.patch.cast_signed())));
    library.method("compareTo", &[VERSION, VERSION], INT, |c| Ok(Value::Int(compare(c)? as i64)));
    library.method("isLessThan", &[VERSION, VERSION], BOOL, |c| Ok(compare(c)?.is_lt().into()));
    library.method("isGreaterThan", &[VERSION, VERSION], BOOL, |c| Ok(compare(c)?.is_gt().into()));
}

fn compare(call: &Call) -> Result<Ordering> {
    Ok(call.version(0)?.cmp_precedence(call.version(1)?))
}

fn parse(call: &Call) -> Result<Version> {
    let text = call.text(0)?;
    let tolerant = matches!(call.arguments.get(1), Some(Value::Bool(true)));
    let parsed = if tolerant { normalized(text).parse() } else { text.parse() };
    parsed.map_err(|cause| SelectorError::new(format_args!("not a semantic version ({cause}): {text:?}")))
}

/// Drops a `v` and leading zeros, and fills in a missing minor or patch number.
fn normalized(text: &str) -> String {
    let tidy = |part: &str| match part.trim_start_matches('0') {
        _ if part.len() < 2 => part.to_owned(),
        rest if rest.starts_with(|c: char| c.is_ascii_digit()) => rest.to_owned(),
        rest => format!("0{rest}"),
    };
    let mut parts: Vec<_> = text.strip_prefix('v').unwrap_or(text).splitn(3, '.').map(tidy).collect();
    parts.resize(3, "0".into());
    parts.join(".")
}
