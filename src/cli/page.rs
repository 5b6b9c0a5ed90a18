//! Writing to a terminal or a pipe. All text passes through here, and is made printable.

use std::{
    env,
    fmt::Write as _,
    io::{self, Write as _},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use terminal_size::terminal_size_of;
use textwrap::{Options, WordSplitter};
use unicode_width::UnicodeWidthStr;

use crate::{
    model::{Cause, Timestamp, abridged, printable},
    report::gap::Gap,
};

/// For ordinary text.
pub const PLAIN: Style = Style::new();
/// For headings and subjects.
pub const STRONG: Style = Style::new().bold();
/// For titles of columns, and asides.
pub const FAINT: Style = Style::new().dimmed();
/// For what is free or works.
pub const GOOD: Style = AnsiColor::Green.on_default();
/// For what is in use.
pub const BUSY: Style = AnsiColor::Cyan.on_default();
/// For what is unknown or needs a look.
pub const WARY: Style = AnsiColor::Yellow.on_default();
/// For what fails.
pub const BAD: Style = AnsiColor::Red.on_default();

/// One long cell is not worth pushing the rest of every row off the screen.
const MAX_COLUMN_WIDTH: usize = 64;

/// Printable text in one style.
#[derive(Clone, Default)]
pub struct Cell {
    text: String,
    style: Style,
}

/// A cell of this style.
pub fn styled(style: Style, text: impl ToString) -> Cell {
    Cell { text: printable(&text.to_string()), style }
}

/// A cell of ordinary text.
pub fn plain(text: impl ToString) -> Cell {
    styled(PLAIN, text)
}

/// Text for people. It always has its colours, which are taken out in printing unless a terminal wants them.
pub struct Page {
    text: String,
    /// Where sentences are wrapped. In a pipe they stay whole, for `grep`.
    width: usize,
}

impl Page {
    /// An empty page, as wide as `COLUMNS` or the terminal.
    pub fn new() -> Self {
        let stated =
            env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok()).filter(|columns| *columns > 0);
        let width = stated.or_else(|| terminal_size_of(io::stdout()).map(|(width, _)| width.0.into()));
        Self { text: String::new(), width: width.unwrap_or(usize::MAX) }
    }

    /// None in a pipe.
    pub fn width(&self) -> Option<usize> {
        Some(self.width).filter(|width| *width < usize::MAX)
    }

    /// Leaves one empty line after what came before.
    pub fn gap(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Starts a section.
    pub fn heading(&mut self, text: impl ToString) {
        self.gap();
        self.line(0, [styled(STRONG, text)]);
    }

    /// Adds a sentence, indented by `depth` steps.
    pub fn say(&mut self, depth: usize, text: impl ToString) {
        self.line(depth, [plain(text)]);
    }

    /// Adds a sentence of several styles, wrapped if it is too long.
    pub fn line(&mut self, depth: usize, cells: impl IntoIterator<Item = Cell>) {
        let line = joined(depth, cells);
        let further = "  ".repeat(depth + 1);
        let options = Options::new(self.width)
            .subsequent_indent(&further)
            .break_words(false)
            .word_splitter(WordSplitter::NoHyphenation);
        self.text += &if line.len() <= self.width { line } else { textwrap::fill(&line, options) };
        self.text.push('\n');
    }

    /// Aligns the rows as kubectl does, and leaves out a column that is empty in all of them.
    pub fn table(&mut self, depth: usize, header: &[&str], rows: Vec<Vec<Cell>>) {
        let width = |column: usize, rows: &[Vec<Cell>]| {
            rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.text.width()).max().unwrap_or(0)
        };
        let title = |column: usize| header.get(column).map_or(0, |title| title.len());
        let columns = 0..rows.iter().map(Vec::len).max().unwrap_or(0);
        let widths: Vec<_> = columns
            .map(|column| (column, width(column, &rows)))
            .filter(|(_, width)| *width > 0)
            .map(|(column, width)| (column, width.clamp(title(column), MAX_COLUMN_WIDTH)))
            .collect();
        let titles = header.iter().map(|title| styled(FAINT, title)).collect();
        for mut row in (!header.is_empty() && !rows.is_empty()).then_some(titles).into_iter().chain(rows) {
            let padded = |(column, width): &(usize, usize)| {
                let cell = row.get_mut(*column).map(std::mem::take).unwrap_or_default();
                let padding = " ".repeat(width.saturating_sub(cell.text.width()) + 2);
                [cell, plain(padding)]
            };
            self.text += &joined(depth, widths.iter().flat_map(padded));
            self.text.push('\n');
        }
    }

    /// Ends the page with what could not be read, if anything.
    pub fn gaps(&mut self, gaps: &[Gap]) {
        if !gaps.is_empty() {
            self.heading("Could not see");
        }
        for Gap { what, effect, .. } in gaps {
            self.line(1, [styled(WARY, what), plain(format!(": {effect}"))]);
        }
    }

    /// Writes the page to standard output.
    pub fn print(self) -> Result<()> {
        emit(self.text.as_bytes())
    }
}

fn joined(depth: usize, cells: impl IntoIterator<Item = Cell>) -> String {
    let mut line = "  ".repeat(depth);
    for Cell { text, style } in cells {
        let style = if text.is_empty() { PLAIN } else { style };
        let _ = write!(line, "{style}{text}{style:#}");
    }
    line.trim_end_matches(' ').into()
}

/// Writes a value to standard output as indented JSON.
pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    emit(printable_json(&(serde_json::to_string_pretty(value)? + "\n")).as_bytes())
}

/// Escapes the characters that steer a terminal. JSON escapes only the first 32 control codes by itself.
pub fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if c < '\x7f' || is_printable(c) {
            safe.push(c);
        } else {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        }
    }
    safe
}

/// Replaces the characters that steer a terminal.
pub fn without_controls(text: &str) -> String {
    text.chars().map(|c| if is_printable(c) { c } else { char::REPLACEMENT_CHARACTER }).collect()
}

fn is_printable(c: char) -> bool {
    (' '..='~').contains(&c) || printable(c.encode_utf8(&mut [0; 4])).starts_with(c)
}

/// Writes a value to standard output as YAML, with sorted keys as kubectl has them.
pub fn print_yaml(value: &impl serde::Serialize) -> Result<()> {
    let mut options = serde_saphyr::SerializerOptions::default();
    options.prefer_block_scalars = false;
    let yaml = serde_saphyr::to_string_with_options(&serde_json::to_value(value)?, options)?;
    // The library leaves some characters that steer a terminal unescaped. JSON is YAML too.
    if yaml.chars().all(|c| c == '\n' || is_printable(c)) { emit(yaml.as_bytes()) } else { print_json(value) }
}

/// Writes to standard output. It is no error if the reader has seen enough, as `head` may.
pub fn emit(bytes: &[u8]) -> Result<()> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write the output"),
    }
}

/// One line on standard error.
pub fn complain(level: &str, message: &str) {
    let _ = writeln!(io::stderr(), "{level}: {}", printable(&abridged(message, 2 * Cause::MAX_BYTES)));
}

/// A spinner on standard error, if that is a terminal. It vanishes when dropped.
pub fn progress(message: &'static str) -> ProgressBar {
    let spinner = ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}

/// Like [`progress`], for work of a known length.
pub fn progress_bar(message: &'static str, length: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length as u64)
        .with_style(style)
        .with_message(message)
        .with_finish(ProgressFinish::AndClear)
}

/// The time since then, as a [`span`].
pub fn age(since: Timestamp, now: Timestamp) -> String {
    span((now.as_second() - since.as_second()).max(0))
}

/// A length of time as kubectl writes an age: "45s", "12m", "3h20m", "5d2h".
pub fn span(seconds: i64) -> String {
    let two = |large: i64, unit: &str, small: i64, rest: &str| match small {
        0 => format!("{large}{unit}"),
        _ => format!("{large}{unit}{small}{rest}"),
    };
    match (seconds / 60, seconds / 3600) {
        (..2, _) => format!("{seconds}s"),
        (minutes @ ..10, _) => two(minutes, "m", seconds % 60, "s"),
        (minutes, ..3) => format!("{minutes}m"),
        (minutes, hours @ ..8) => two(hours, "h", minutes % 60, "m"),
        (_, hours @ ..48) => format!("{hours}h"),
        (_, hours @ ..192) => two(hours / 24, "d", hours % 24, "h"),
        (_, hours) => format!("{}d", hours / 24),
    }
}

/// The error for a name that is not known: "there is no node gpu7; did you mean gpu-7?"
pub fn no_such<'a>(noun: &str, name: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
    let hint = crate::input::nearest(name, known).map(|meant| format!("; did you mean {meant}?"));
    anyhow::anyhow!("there is no {noun} {name}{}", hint.unwrap_or_default())
}
