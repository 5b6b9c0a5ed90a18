//! Strings, at the version of the extension that Kubernetes pins, and regular expressions.

use std::sync::Arc;

use super::{Call, Library, delegated, printf};
use crate::selector::{
    error::{Result, fail},
    pattern::Pattern,
    types::*,
    value::{Value, text_weight},
};

/// A search pays for the product of the text's weight and the pattern's steps, divided by this.
const STEPS_PER_COST: u64 = 4;

pub fn declare(library: &mut Library) {
    library.method("contains", &[STRING, STRING], BOOL, |c| Ok(c.text(0)?.contains(c.text(1)?).into()));
    library.method("startsWith", &[STRING, STRING], BOOL, |c| Ok(c.text(0)?.starts_with(c.text(1)?).into()));
    library.method("endsWith", &[STRING, STRING], BOOL, |c| Ok(c.text(0)?.ends_with(c.text(1)?).into()));
    library.method("lowerAscii", &[STRING], STRING, |c| Ok(c.text(0)?.to_ascii_lowercase().as_str().into()));
    library.method("upperAscii", &[STRING], STRING, |c| Ok(c.text(0)?.to_ascii_uppercase().as_str().into()));
    library.method("trim", &[STRING], STRING, |c| Ok(c.text(0)?.trim().into()));
    library.method("charAt", &[STRING, INT], STRING, delegated::run);
    library.method("substring", &[STRING, INT], STRING, delegated::run);
    library.method("substring", &[STRING, INT, INT], STRING, delegated::run);
    library.method("format", &[STRING, list(DYN)], STRING, printf::format);
    library.function("strings.quote", &[STRING], STRING, delegated::run);
    library.method("join", &[list(STRING)], STRING, delegated::run);
    library.method("join", &[list(STRING), STRING], STRING, join);
    for last in [&[][..], &[INT]] {
        let with = |first: &[Type]| [first, last].concat();
        library.method("indexOf", &with(&[STRING, STRING]), INT, |c| position(c, false));
        library.method("lastIndexOf", &with(&[STRING, STRING]), INT, |c| position(c, true));
        library.method("split", &with(&[STRING, STRING]), list(STRING), split);
        library.method("replace", &with(&[STRING, STRING, STRING]), STRING, replace);
        library.method("findAll", &with(&[STRING, STRING]), list(STRING), find_all);
    }
    for declare in [Library::function, Library::method] {
        declare(library, "matches", &[STRING, STRING], BOOL, |c| {
            Ok(search(c)?.regex.is_match(c.text(0)?).into())
        });
    }
    library.method("find", &[STRING, STRING], STRING, |c| {
        Ok(search(c)?.regex.find(c.text(0)?).map_or("", |found| found.as_str()).into())
    });
}

/// `indexOf` or `lastIndexOf`, in characters. An offset past the end finds nothing, where `cel` fails.
fn position(call: &Call, last: bool) -> Result<Value> {
    let text = call.text(0)?;
    let wanted = call.text(1)?;
    let start = match call.int(2).ok() {
        None if last => Some(text.len()),
        None => Some(0),
        Some(offset) if wanted.is_empty() => return Ok(Value::Int(offset)),
        Some(offset @ ..0) => return fail!("{}: index out of range: {offset}", call.overload.name),
        Some(offset) => text.char_indices().nth(offset as usize).map(|(start, _)| start),
    };
    let found = start.and_then(|start| match last {
        true => text[..text.floor_char_boundary(start + wanted.len())].rfind(wanted),
        false => Some(start + text[start..].find(wanted)?),
    });
    Ok(found.map_or(Value::Int(-1), |found| text[..found].chars().count().into()))
}

// What can grow faster than its arguments pays before it runs.

fn join(call: &mut Call) -> Result<Value> {
    call.meter.charge(text_weight(call.list(0)?.len().saturating_mul(call.text(1)?.len())))?;
    delegated::run(call)
}

fn split(call: &mut Call) -> Result<Value> {
    call.meter.charge(4 * call.text(0)?.matches(call.text(1)?).count() as u64)?;
    delegated::run(call)
}

fn replace(call: &mut Call) -> Result<Value> {
    let count = call.text(0)?.matches(call.text(1)?).take(most(call, 3)).count();
    call.meter.charge(text_weight(count.saturating_mul(call.text(2)?.len() + 1)))?;
    delegated::run(call)
}

/// A limit, which is none if it is negative or left out.
fn most(call: &Call, position: usize) -> usize {
    call.int(position).ok().and_then(|most| most.try_into().ok()).unwrap_or(usize::MAX)
}

/// The call's pattern, once a search with it is paid for.
fn search(call: &mut Call) -> Result<Arc<Pattern>> {
    let pattern = call.meter.pattern(call.text(1)?)?;
    call.meter.charge((call.arguments[0].weight() + 1) * pattern.steps.div_ceil(STEPS_PER_COST))?;
    Ok(pattern)
}

fn find_all(call: &mut Call) -> Result<Value> {
    let pattern = search(call)?;
    let found = pattern.regex.find_iter(call.text(0)?).take(most(call, 2));
    // The search for each next match may read to the end again.
    found.map(|found| search(call).map(|_| found.as_str().into())).collect()
}
