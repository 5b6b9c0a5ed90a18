//! Kubernetes objects from files, folders and standard input, as people have them.
//!
//! ```text
//! source ──text──> document ──items──> intake ──> workloads ──> Contents
//!                                         └─ on a fault: locate, for its line
//! ```

mod aliases;
mod compute_domains;
mod document;
mod formats;
mod intake;
mod locate;
mod priorities;
mod rules;
mod runtime_classes;
mod schema;
mod slips;
mod source;
mod spelling;
mod tree;
mod workloads;

use std::path::PathBuf;

use crate::{
    model::{Cause, Object, abridged},
    wire::{Controller, Extras},
};

pub use intake::Intake;
pub use source::read_text;
pub use spelling::nearest;

const NO_OBJECT: &str = "there is no object in it";

/// What the files hold, in their order.
#[derive(Default)]
pub struct Contents {
    objects: Vec<Object>,
    expansions: Vec<workloads::Expansion>,
    /// What was passed over that the user may have meant to count.
    pub warnings: Vec<String>,
    /// A sentence for each workload whose pods could not be worked out. No answer is complete with one.
    pub not_understood: Vec<String>,
    pub extras: Extras,
}

impl Contents {
    /// Hands over each object in the order of the input. The pods that a workload stands for come in its place,
    /// each with that workload.
    pub fn for_each_with_maker(self, mut take: impl FnMut(Object, Option<&Controller>)) {
        let mut objects = self.objects.into_iter();
        let mut taken = 0;
        for expansion in self.expansions {
            objects.by_ref().take(expansion.position - taken).for_each(|object| take(object, None));
            taken = expansion.position;
            let workload = expansion.id.clone();
            expansion.into_pods().for_each(|pod| take(Object::Pod(pod), Some(&workload)));
        }
        objects.for_each(|object| take(object, None));
    }

    fn has_pods(&self) -> bool {
        !self.expansions.is_empty() || self.objects.iter().any(|object| matches!(object, Object::Pod(_)))
    }
}

/// Why the input is refused, with the file and, if it can be found, the line.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{file}{}: {cause}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct InputError {
    file: String,
    line: Option<usize>,
    cause: String,
}

impl InputError {
    fn new(file: &str, line: Option<usize>, cause: impl ToString) -> Self {
        Self { file: file.into(), line, cause: abridged(&cause.to_string(), Cause::MAX_BYTES) }
    }
}

/// Reads files, folders and `-`. Objects that name no namespace are in `namespace`.
pub fn read(paths: &[PathBuf], namespace: &str) -> Result<Intake, InputError> {
    let mut intake = Intake::new(namespace);
    let mut empty = Vec::new();
    let sources = source::sources(paths)?;
    for source in &sources {
        let text = read_text(&source.path)?;
        let alone = |text: &str| Intake::new(namespace).take_all(source, text).err();
        if intake.take_all(source, &text).map_err(|error| slips::blame(error, &text, alone))? == 0 {
            empty.push(source);
            // A pipe with nothing in it means that the command before it has failed.
            if empty.len() == sources.len() || (source.is_stdin() && text.trim().is_empty()) {
                return Err(InputError::new(&source.name, None, NO_OBJECT));
            }
        }
    }
    empty.iter().filter(|source| !source.incidental).for_each(|source| intake.warn(source, NO_OBJECT));
    Ok(intake)
}
