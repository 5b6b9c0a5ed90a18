//! Names the cause where a file is refused for something that looks right: a no-break space, or a `//` comment.
//!
//! Either is harmless inside a text, and a parser trips over it only some way further on. So it is blamed only if the
//! file reads otherwise without it.

use super::InputError;

/// As web pages and word processors have them.
const NO_BREAK_SPACES: [char; 3] = ['\u{a0}', '\u{2007}', '\u{202f}'];

struct Slip {
    /// The byte at which a line has it.
    find: fn(&str) -> Option<usize>,
    /// The line without it.
    mend: fn(&str, usize) -> String,
    cause: &'static str,
}

const SLIPS: [Slip; 2] = [
    Slip {
        find: |line| line.find(NO_BREAK_SPACES).filter(|at| !line[..*at].contains('#')),
        mend: |line, _| line.replace(NO_BREAK_SPACES, " "),
        cause: "has a no-break space, which YAML and JSON do not take for a space: replace it with a plain one",
    },
    Slip {
        find: find_comment,
        mend: |line, at| line[..at].into(),
        cause: "has a // comment: JSON has no comments, and those of YAML begin with #",
    },
];

fn find_comment(line: &str) -> Option<usize> {
    let is_comment = |at: &usize| {
        let before = &line[..*at];
        (before.is_empty() || before.ends_with([' ', '\t', ',', '{', '[']))
            && before.replace("\\\"", "").matches('"').count().is_multiple_of(2)
    };
    line.find("//").into_iter().chain(line.rfind("//")).find(is_comment)
}

/// The slip behind an error in this text, or else the error. `read` gives the error, if any, of a text by itself.
pub fn blame(error: InputError, text: &str, read: impl Fn(&str) -> Option<InputError>) -> InputError {
    for Slip { find, mend, cause } in SLIPS {
        let places = (1..)
            .zip(text.lines())
            .filter_map(|(number, line): (usize, _)| Some((number, line, find(line)?)));
        let nearest = places.min_by_key(|(number, ..)| number.abs_diff(error.line.unwrap_or(0)));
        let Some((number, line, at)) = nearest else { continue };
        let mended = text.lines().map(|line| find(line).map_or_else(|| line.into(), |at| mend(line, at)));
        if read(&Vec::from_iter(mended).join("\n")) != read(text) {
            let column = line[..at].chars().count() + 1;
            return InputError::new(&error.file, Some(number), format!("column {column} {cause}"));
        }
    }
    error
}
