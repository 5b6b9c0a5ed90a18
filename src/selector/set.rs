//! Several selectors that a device must all pass. Unlike in a search, one that fails gives no error.

use std::sync::Arc;

use super::{Selector, Selectors};
use crate::model::{Class, Name, Slice};

#[derive(Clone)]
pub struct SelectorSet(Vec<Option<Arc<Selector>>>);

impl SelectorSet {
    pub fn of<'a>(texts: impl IntoIterator<Item = &'a Name>, selectors: &Selectors) -> Self {
        Self(texts.into_iter().map(|text| selectors.compile(text).ok()).collect())
    }

    /// The selectors of a class, which may be missing, and then `more`.
    pub fn new<'a>(class: Option<&'a Arc<Class>>, more: &'a [Name], selectors: &Selectors) -> Self {
        let Some(class) = class.filter(|class| class.fault.is_none()) else { return Self(vec![None]) };
        Self::of(class.selectors.iter().chain(more), selectors)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if the class is unusable or a selector fails.
    pub fn passes(&self, slice: &Slice, index: usize) -> Option<bool> {
        for selector in &self.0 {
            if !selector.as_ref()?.matches(slice, index).ok()? {
                return Some(false);
            }
        }
        Some(true)
    }
}
