//! Pods that are imagined gone, and those whose eviction would help: what `simulate` and `explain` share of that.

use std::sync::Arc;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    claims::{Misfit, Needs},
    model::{Cause, Name, NodeName, Pod, PodKey, Timestamp},
    report::world::World,
    scheduler::{
        Checks, Query, Snapshot, place_enough,
        victims::{Nodes, Preemption, Rules, after_evicting, choose_victims},
    },
};

#[derive(clap::Args)]
pub struct Without {
    /// Answer as if this pod had gone. May be repeated
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = pod_key, value_delimiter = ',')]
    without: Vec<PodKey>,
}

fn pod_key(text: &str) -> Result<PodKey, &'static str> {
    match text.split_once('/') {
        Some((namespace, name)) if !(namespace.is_empty() || name.is_empty() || name.contains('/')) => {
            Ok(PodKey::new(namespace, name))
        }
        _ => Err("expected NAMESPACE/NAME"),
    }
}

impl Without {
    pub fn contains(&self, pod: &PodKey) -> bool {
        self.without.contains(pod)
    }

    pub fn apply(&self, world: &mut World) -> Result<()> {
        if self.without.is_empty() {
            return Ok(());
        }
        let find = |key| {
            world.ledger().any_pod(key).cloned().with_context(|| format!("--without: no pod {key} was found"))
        };
        let gone = self.without.iter().map(find).collect::<Result<Vec<_>>>()?;
        let mut ledger = after_evicting(world.ledger(), &gone, false);
        ledger.take_effects();
        world.snapshot.update(ledger);
        world.pods.retain(|pod| !self.contains(&pod.key));
        Ok(())
    }
}

#[derive(Serialize)]
pub struct Victim {
    pub namespace: Name,
    pub name: Name,
}

impl Victim {
    pub fn all(pods: &[Arc<Pod>]) -> Vec<Self> {
        pods.iter()
            .map(|pod| Self { namespace: pod.key.namespace.clone(), name: pod.key.name.clone() })
            .collect()
    }

    pub fn pod(&self) -> PodKey {
        PodKey::new(self.namespace.clone(), self.name.clone())
    }
}

/// A pod that was not read may run. Files do not say when they were written, so no pod in them counts as stuck.
pub fn rules(is_live: bool) -> Rules<'static> {
    Rules::what_if(if is_live { Timestamp::now() } else { Timestamp::MIN }, false)
}

/// For one pod, or for as many of a group's waiting members as can be placed. No node filter applies to a given node.
pub fn preempt(
    snapshot: &Snapshot,
    pods: &[Needs],
    node: Option<&NodeName>,
    rules: &Rules,
) -> Result<Preemption, Cause> {
    let own_node = pods.first().and_then(|needs| needs.pod.node.as_ref());
    let nodes = match node.map(std::slice::from_ref) {
        None => Nodes::Best(Query::default()),
        Some(given) if own_node == node => Nodes::Given(given),
        nodes => Nodes::Best(Query {
            nodes,
            checks: Checks::Ours,
            binding: own_node.is_none(),
            ..Query::default()
        }),
    };
    let choose = |pods: &[Needs]| choose_victims(pods, snapshot, nodes, rules);
    place_enough(pods, snapshot.ledger(), choose, |cause| Misfit::from(cause.clone()).verdict).1
}
