//! Kubernetes objects from files, folders and standard input, as people have them.
//!
//! ```text
//! source ──text──> document ──items──> intake ──> workloads ──> Contents
//!                                         └─ on a fault: locate, for its line
//! ```

mod aliases;
mod details;
mod document;
mod extras;
mod formats;
mod intake;
mod locate;
mod priorities;
mod rules;
mod schema;
mod source;
mod spelling;
mod tree;
mod workloads;

use std::path::PathBuf;

use crate::model::{Cause, Object, ObjectKey, PodKey, abridged};

pub use details::{Details, FAILED_CREATE, FAILED_PREPARE, PodDetails};
pub use extras::{DumpHeader, Extras, HEADER_FIELD, Unlisted};
pub use priorities::PRIORITY_CLASSES;
pub use source::read_text;
pub use spelling::nearest;
pub use workloads::{Controller, WorkloadKind};

const NO_OBJECT: &str = "there is no object in it";

/// What the files hold, in their order.
#[derive(Default)]
pub struct Contents {
    objects: Vec<Object>,
    expansions: Vec<workloads::Expansion>,
    /// What was passed over that the user may have meant to count.
    pub warnings: Vec<String>,
    pub extras: Extras,
}

impl Contents {
    /// With the pods of each workload in its place.
    pub fn for_each_object(self, mut take: impl FnMut(Object)) {
        self.for_each_with_maker(|object, _| take(object));
    }

    /// A pod that stands in for one of a workload comes with that workload.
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

#[derive(Debug, thiserror::Error)]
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
pub fn read(paths: &[PathBuf], namespace: &str) -> Result<Contents, InputError> {
    take_in(paths, namespace)?.finish()
}

/// Files that a cluster's objects are added to. Of two with one name, that of the files counts.
pub struct Overlay(intake::Intake);

impl Overlay {
    pub fn of(paths: &[PathBuf], namespace: &str) -> Result<Self, InputError> {
        take_in(paths, namespace).map(Self)
    }

    pub fn has_pod(&self, pod: &PodKey) -> bool {
        self.0.has(&ObjectKey::Pod(pod.clone()))
    }

    /// `json` is what the object was decoded from.
    pub fn add(&mut self, object: Object, json: &str) {
        self.0.take_stored(object, json);
    }

    pub fn add_priority_class(&mut self, json: &str) {
        self.0.take_stored_priority_class(json);
    }

    pub fn finish(self) -> Result<Contents, InputError> {
        self.0.finish()
    }
}

fn take_in(paths: &[PathBuf], namespace: &str) -> Result<intake::Intake, InputError> {
    let mut intake = intake::Intake::new(namespace);
    let mut empty = Vec::new();
    let sources = source::sources(paths)?;
    for source in &sources {
        let text = read_text(&source.path)?;
        let items = document::items(&source.name, &text)?;
        if items.is_empty() {
            empty.push(source);
            // A pipe with nothing in it means that the command before it has failed.
            if empty.len() == sources.len() || (source.is_stdin() && text.trim().is_empty()) {
                return Err(InputError::new(&source.name, None, NO_OBJECT));
            }
        }
        for item in items {
            intake.take(source, &text, item)?;
        }
    }
    empty.iter().filter(|source| !source.incidental).for_each(|source| intake.warn(source, NO_OBJECT));
    Ok(intake)
}
