//! The flag `--without` of `simulate` and `explain`.

use anyhow::{Context, Result};

use crate::{
    model::PodKey,
    report::world::World,
    scheduler::{Scenario, Snapshot},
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
        world.snapshot = Snapshot::clone(&Scenario::new(&world.snapshot, false).after_evicting(&gone));
        world.pods.retain(|pod| !self.contains(&pod.key));
        Ok(())
    }
}
