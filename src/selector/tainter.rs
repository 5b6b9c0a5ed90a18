//! The taints of a device. They take CEL, since a DeviceTaintRule can select by class and expression.

use std::{collections::BTreeMap, sync::Arc};

use super::{SelectorSet, Selectors};
use crate::model::{Class, ClassName, Device, Name, Slice, Taint, TaintRule};

pub struct Tainter<'a>(Vec<(&'a TaintRule, SelectorSet)>);

impl<'a> Tainter<'a> {
    pub fn new(
        rules: &'a BTreeMap<Name, TaintRule>,
        classes: &BTreeMap<ClassName, Arc<Class>>,
        selectors: &Selectors,
    ) -> Self {
        let with_selectors = |rule: &'a TaintRule| {
            let selector = rule.selector.as_ref()?;
            let selector_set = match &selector.class {
                Some(class) => SelectorSet::new(classes.get(class), &selector.expressions, selectors),
                None => SelectorSet::of(&selector.expressions, selectors),
            };
            Some((rule, selector_set))
        };
        Self(rules.values().filter_map(with_selectors).collect())
    }

    /// The taints of one of the slice's devices: its own, then those that rules add. As in
    /// Kubernetes, a rule whose class is missing or whose expression fails adds none.
    pub fn taints<'d>(&'d self, slice: &'d Slice, device: &'d Device) -> impl Iterator<Item = &'d Taint> {
        let passes = move |selector_set: &SelectorSet| {
            let index = slice.devices.iter().position(|listed| listed.name == device.name);
            index.and_then(|index| selector_set.passes(slice, index)) == Some(true)
        };
        let rules = self.0.iter().filter(move |(rule, selector_set)| {
            rule.names(&slice.pool, &device.name) && (selector_set.is_empty() || passes(selector_set))
        });
        device.taints.iter().chain(rules.map(|(rule, _)| &rule.taint))
    }
}
