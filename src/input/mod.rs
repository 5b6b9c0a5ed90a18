//! Kubernetes objects from files, folders and standard input, as people have them.
//!
//! ```text
//! source ──text──> document ──items──> intake ──> Contents
//!                                         └─ on a fault: locate, for its line
//! ```

mod aliases;
mod document;
mod intake;
mod locate;
mod source;
mod spelling;
mod tree;

use std::path::PathBuf;

use crate::model::Object;

pub use source::read_text;

/// What the files hold, in their order.
#[derive(Default)]
pub struct Contents {
    pub objects: Vec<Object>,
    /// What was passed over that the user may have meant to count.
    pub warnings: Vec<String>,
}

#[derive(Debug, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct InputError {
    file: String,
    line: Option<usize>,
    cause: String,
}

impl InputError {
    fn new(file: &str, line: Option<usize>, cause: impl ToString) -> Self {
        Self { file: file.into(), line, cause: cause.to_string() }
    }
}

/// Reads files, folders and `-`. Objects that name no namespace are in `namespace`.
pub fn read(paths: &[PathBuf], namespace: &str) -> Result<Contents, InputError> {
    let mut intake = intake::Intake::new(namespace);
    for source in source::sources(paths)? {
        let text = read_text(&source.path)?;
        let items = document::items(&source.name, &text)?;
        if items.is_empty() && !source.incidental {
            intake.warn(&source, "there is no object in it");
        }
        for item in items {
            intake.take(&source, &text, item)?;
        }
    }
    Ok(intake.finish())
}
