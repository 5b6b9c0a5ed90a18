//! Gives pods the overhead, tolerations and node selector of their RuntimeClass, as the API server does when it
//! creates them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    model::{Fault, Labels, Name, Pod, Quantity, Resources, RuntimeClassUse, Toleration},
    wire::optional_fields,
};

optional_fields! {
    /// A RuntimeClass as it is written.
    pub struct RuntimeClass { metadata: Metadata, overhead: Overhead, scheduling: Scheduling }
    struct Metadata { name: Name }
    struct Overhead { pod_fixed: BTreeMap<Name, Quantity> }
    struct Scheduling { node_selector: Labels, tolerations: Vec<Toleration> }
}

/// The classes by name.
#[derive(Default)]
pub struct RuntimeClasses(BTreeMap<Name, RuntimeClass>);

impl RuntimeClasses {
    /// Adds a class, unless one of its name has been added.
    pub fn add(&mut self, class: RuntimeClass) {
        self.0.entry(class.metadata.name.clone()).or_insert(class);
    }

    /// Fails where the API server would refuse the pod.
    pub fn admit(
        &self,
        pod: &mut Pod,
        used: &RuntimeClassUse,
        warnings: &mut BTreeSet<String>,
    ) -> Result<(), Fault> {
        let name = &used.name;
        let Some(RuntimeClass { overhead, scheduling, .. }) = self.0.get(name) else {
            warnings.insert(format!(
                "RuntimeClass {name} is not in the input, so its overhead, tolerations and node selector are left out"
            ));
            return Ok(());
        };
        if !pod.entries.is_empty() {
            pod.tolerations.extend(scheduling.tolerations.iter().cloned());
        }
        let own = Arc::make_mut(&mut Arc::make_mut(pod.scheduling.get_or_insert_default()).requirements);
        let differs =
            |(key, value): &(&Name, &Name)| own.node_selector.get(key).is_some_and(|it| it != *value);
        if let Some((key, value)) = scheduling.node_selector.iter().find(differs) {
            let cause = format!("conflicts with RuntimeClass {name}, which selects {value:?}");
            return Err(Fault::new(format!("nodeSelector.{key}"), cause));
        }
        own.node_selector = own.node_selector.with(&scheduling.node_selector);
        own.tolerations.extend(scheduling.tolerations.iter().cloned());
        if !used.states_overhead {
            own.requests.add(&Resources::of(&overhead.pod_fixed));
        }
        Ok(())
    }
}
