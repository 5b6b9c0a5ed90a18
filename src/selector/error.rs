//! Why an expression has no value.

use std::{fmt::Display, sync::Arc};

use crate::model::printable;

/// Leaves room in a pod's condition for the claim and the device.
const MAX_CHARS: usize = 300;

/// One short line, safe to print.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SelectorError(Arc<str>);

impl SelectorError {
    pub(super) fn new(cause: impl Display) -> Self {
        let mut line = printable(&cause.to_string());
        if let Some((end, _)) = line.char_indices().nth(MAX_CHARS) {
            line.replace_range(end.., "...");
        }
        Self(line.into())
    }
}

pub(super) type Result<T> = std::result::Result<T, SelectorError>;

/// An `Err` with a formatted cause.
macro_rules! fail {
    ($($cause:tt)*) => {
        Err($crate::selector::SelectorError::new(format_args!($($cause)*)))
    };
}

pub(super) use fail;

/// Kubernetes' limit.
pub const MAX_DEPTH: u16 = 250;

pub fn too_deep() -> SelectorError {
    SelectorError::new(format_args!("the expression is nested more than {MAX_DEPTH} deep"))
}
