//! Refuses a YAML alias bomb by adding up what its aliases stand for, before any is expanded.
//!
//! The parser's own limits act only as it expands. A few lines of nested merge keys then take many
//! seconds and 600 MiB before they are refused, unless the limits are too low for real files.

use std::collections::HashMap;

use serde_saphyr::granit_parser::{Event, Parser};

use super::{
    InputError,
    tree::{MAX_OBJECT_BYTES, VALUE_BYTES},
};

/// How much the aliases of one file may repeat in all.
const MAX_REPEATED_BYTES: usize = 64 << 20;

/// A mapping or list that the parser is inside.
struct Open {
    /// Zero if there is none.
    anchor: usize,
    /// The parser holds an anchored or merged value whole, so it is bounded like an object.
    held: bool,
    /// The size of everything before it.
    start: usize,
}

/// A syntax error ends the count, and is left for the reading proper to report.
pub fn check(file: &str, text: &str) -> Result<(), InputError> {
    if !may_have_anchors(text) {
        return Ok(());
    }
    let mut open = Vec::<Open>::new();
    let mut sizes = HashMap::new();
    let mut total = 0;
    let mut repeated = 0;
    let mut merging = false;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        match &event {
            Event::MappingStart(_, anchor, _) | Event::SequenceStart(_, anchor, _) => {
                open.push(Open { anchor: *anchor, held: *anchor != 0 || merging, start: total });
                total += VALUE_BYTES;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                sizes.extend(open.pop().map(|closed| (closed.anchor, total - closed.start)));
            }
            Event::Scalar(value, _, anchor, _) => {
                sizes.insert(*anchor, VALUE_BYTES + value.len());
                total += VALUE_BYTES + value.len();
            }
            Event::Alias(anchor) => {
                let size = sizes.get(anchor).copied().unwrap_or(0);
                total += size;
                repeated += size;
                let held = open.iter().find(|outer| outer.held).map_or(0, |outer| total - outer.start);
                if held > MAX_OBJECT_BYTES || repeated > MAX_REPEATED_BYTES {
                    let cause = "aliases expand past the limit of 4 MiB for a value or 64 MiB for a file";
                    return Err(InputError::new(file, Some(span.start.line()), cause));
                }
            }
            _ => continue,
        }
        merging = event.scalar().is_some_and(|(key, _)| key == "<<");
    }
    Ok(())
}

/// Spares a dump the second pass: its ampersands are CEL's `&&`, or inside URLs.
fn may_have_anchors(text: &str) -> bool {
    text.contains("*&")
        || text.match_indices('&').any(|(at, _)| {
            let before = &text[..at];
            let after = &text[at + 1..];
            let is_and = after.starts_with("& ") || after.starts_with("&\n") || after.starts_with("&\r");
            !is_and && !before.ends_with(|c: char| c == '&' || c.is_ascii_alphanumeric())
        })
}
