//! Go's regular expressions, on the `regex` crate.

use std::{
    fmt::Write,
    num::NonZeroUsize,
    sync::{Arc, LazyLock},
};

use lru::LruCache;
use parking_lot::Mutex;
use regex::{Regex, RegexBuilder};

use super::{SelectorError, error};
use crate::model::Name;

/// More than one evaluation can pay for.
const MAX_PATTERNS: NonZeroUsize = NonZeroUsize::new(256).unwrap();
const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_AUTOMATON_BYTES: usize = 1 << 17;
const MAX_REPEAT: u64 = 1000;
/// A Unicode class compiles to hundreds of states.
const UNICODE_CLASS_STEPS: u64 = 100;

static CACHE: LazyLock<Mutex<LruCache<Name, Arc<Pattern>>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(MAX_PATTERNS)));

pub struct Pattern {
    pub source: Name,
    pub regex: Regex,
    /// The length with counted repeats written out, which bounds the work for each byte searched.
    pub steps: u64,
}

impl Pattern {
    pub fn compile(source: &str) -> error::Result<Arc<Self>> {
        if let Some(known) = CACHE.lock().get(source) {
            return Ok(known.clone());
        }
        let invalid = |cause: &str| SelectorError::new(format_args!("invalid pattern ({cause}): {source}"));
        let (translated, steps) = Translation::of(source).map_err(invalid)?;
        let regex = RegexBuilder::new(&translated)
            .octal(true)
            .size_limit(MAX_COMPILED_BYTES)
            .dfa_size_limit(MAX_AUTOMATON_BYTES)
            .build()
            // The lines before the last draw the translated pattern.
            .map_err(|e| invalid(e.to_string().lines().last().unwrap_or("").trim_start_matches("error: ")))?;
        let pattern = Arc::new(Self { source: source.into(), regex, steps });
        CACHE.lock().put(pattern.source.clone(), pattern.clone());
        Ok(pattern)
    }
}

type Result<T> = std::result::Result<T, &'static str>;

/// Rewrites what the two syntaxes read differently, and refuses what only `regex` has.
#[derive(Default)]
struct Translation<'a> {
    rest: &'a str,
    output: String,
    steps: u64,
    /// `steps` where the latest item began, and where each open group did.
    item: u64,
    groups: Vec<u64>,
}

impl<'a> Translation<'a> {
    fn of(source: &'a str) -> Result<(String, u64)> {
        let mut this = Self { rest: source, ..Self::default() };
        loop {
            if this.repetition()? {
                continue;
            }
            let Some(c) = this.next() else { return Ok((this.output, this.steps)) };
            this.item = this.steps;
            this.steps += 1;
            match c {
                '\\' => this.escape()?,
                '[' => this.class()?,
                '(' => this.group()?,
                ')' => {
                    this.item = this.groups.pop().ok_or("unopened group")?;
                    this.output.push(c);
                }
                '{' | '}' => this.literal(c),
                _ => this.output.push(c),
            }
        }
    }

    fn next(&mut self) -> Option<char> {
        let c = self.rest.chars().next()?;
        self.rest = &self.rest[c.len_utf8()..];
        Some(c)
    }

    fn skip(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn copy(&mut self, bytes: usize) {
        let (copied, rest) = self.rest.split_at(bytes);
        self.output.push_str(copied);
        self.rest = rest;
    }

    fn literal(&mut self, c: char) {
        let _ = write!(self.output, r"\x{{{:x}}}", u32::from(c));
    }

    fn repetition(&mut self) -> Result<bool> {
        let Some((length, times)) = repetition(self.rest) else { return Ok(false) };
        if times > MAX_REPEAT {
            return Err("a repeat count is over 1000");
        }
        self.steps = self.item + (self.steps - self.item) * times.max(1);
        if self.steps > MAX_COMPILED_BYTES as u64 {
            return Err("too large");
        }
        self.copy(length + usize::from(self.rest[length..].starts_with('?')));
        repetition(self.rest).map_or(Ok(true), |_| Err("a repeat is repeated"))
    }

    fn group(&mut self) -> Result<()> {
        self.groups.push(self.item);
        self.output.push('(');
        if let Some(flags) = self.rest.strip_prefix('?') {
            let after = flags.trim_start_matches(['i', 'm', 's', 'U', '-']);
            if !after.starts_with([':', ')', 'P', '<']) {
                return Err("unsupported group");
            }
            self.copy(self.rest.len() - after.len());
        }
        Ok(())
    }

    /// In Go, classes neither nest nor have set operators.
    fn class(&mut self) -> Result<()> {
        self.output.push('[');
        if self.skip("^") {
            self.output.push('^');
        }
        let mut first = true;
        while first || !self.skip("]") {
            first = false;
            if let Some(name) = self.rest.strip_prefix("[:") {
                let after = name.trim_start_matches(|c: char| c == '^' || c.is_ascii_alphabetic());
                if after.starts_with(":]") {
                    self.copy(self.rest.len() - after.len() + 2);
                    continue;
                }
            }
            let is_set =
                self.rest.strip_prefix('\\').is_some_and(|c| c.starts_with(|c| "dDsSwWpP".contains(c)));
            self.class_member()?;
            if !is_set && self.rest.starts_with('-') && !self.rest.starts_with("-]") {
                self.copy(1);
                self.class_member()?;
            }
        }
        self.output.push(']');
        Ok(())
    }

    fn class_member(&mut self) -> Result<()> {
        match self.next().ok_or("unclosed character class")? {
            '\\' => self.escape()?,
            c => self.literal(c),
        }
        Ok(())
    }

    fn escape(&mut self) -> Result<()> {
        let c = self.next().ok_or("trailing backslash")?;
        if let Some(ascii) = ascii_escape(c) {
            self.output.push_str(ascii);
            return Ok(());
        }
        match c {
            'Q' => {
                let (quoted, rest) = self.rest.split_once(r"\E").unwrap_or((self.rest, ""));
                self.output.push_str(&regex::escape(quoted));
                self.rest = rest;
                self.steps += quoted.len() as u64;
            }
            'p' | 'P' | 'x' => self.escape_with_argument(c)?,
            '1'..='7' if !self.rest.starts_with(|c: char| c.is_digit(8)) => return Err("backreference"),
            '0'..='7' | 'a' | 'f' | 'n' | 'r' | 't' | 'v' | 'A' | 'z' => self.output.extend(['\\', c]),
            _ if c.is_ascii() && !c.is_ascii_alphanumeric() => self.literal(c),
            _ => return Err("unknown escape"),
        }
        Ok(())
    }

    fn escape_with_argument(&mut self, c: char) -> Result<()> {
        self.steps += if c == 'x' { 0 } else { UNICODE_CLASS_STEPS };
        if c != 'x' && self.skip("{^") {
            self.output.push_str(if c == 'p' { r"\P{" } else { r"\p{" });
        } else {
            self.output.extend(['\\', c]);
            if !self.rest.starts_with('{') {
                let digits = self.rest.chars().take(if c == 'x' { 2 } else { 1 });
                self.copy(digits.map(char::len_utf8).sum());
                return Ok(());
            }
        }
        self.copy(self.rest.find('}').ok_or("unclosed escape")? + 1);
        Ok(())
    }
}

/// Escapes that cover all of Unicode in `regex`, but only ASCII in Go.
fn ascii_escape(c: char) -> Option<&'static str> {
    Some(match c {
        'd' => "[0-9]",
        'D' => "[^0-9]",
        'w' => "[0-9A-Za-z_]",
        'W' => "[^0-9A-Za-z_]",
        's' => r"[\t\n\f\r ]",
        'S' => r"[^\t\n\f\r ]",
        'b' => r"(?-u:\b)",
        'B' => r"(?-u:\B)",
        _ => return None,
    })
}

/// The length of the repeat operator that starts `text`, and how many copies it compiles to. A brace
/// that starts no count is an ordinary character.
fn repetition(text: &str) -> Option<(usize, u64)> {
    if text.starts_with(['*', '+', '?']) {
        return Some((1, 1));
    }
    let inside = text.strip_prefix('{')?;
    let after = inside.trim_start_matches(|c: char| c.is_ascii_digit() || c == ',');
    let counts = &inside[..inside.len() - after.len()];
    let (least, most) = counts.split_once(',').unwrap_or((counts, ""));
    if !after.starts_with('}') || least.is_empty() || most.contains(',') {
        return None;
    }
    Some((counts.len() + 2, if most.is_empty() { least } else { most }.parse().unwrap_or(u64::MAX)))
}
