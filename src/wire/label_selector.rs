//! Label selectors.

use super::json::optional_fields;
use crate::model::{Labels, Name, Operator, Requirement};

optional_fields! {
    /// A label selector as it is written.
    pub struct LabelSelector { match_labels: Labels, match_expressions: Vec<Requirement> }
}

impl LabelSelector {
    /// All that it requires, with each label as a requirement.
    pub fn requirements(&self) -> Vec<Requirement> {
        let labels = self.match_labels.iter().map(|(key, value)| equals(Operator::In, key, value));
        labels.chain(self.match_expressions.iter().cloned()).collect()
    }
}

/// A requirement that has one value.
pub fn equals(operator: Operator, key: &Name, value: &Name) -> Requirement {
    Requirement { key: key.clone(), operator, values: vec![value.clone()] }
}
