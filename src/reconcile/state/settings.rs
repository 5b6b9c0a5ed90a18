//! The flags of `claimant run` that bear on planning.

use std::{sync::Arc, time::Duration};

use smart_default::SmartDefault;

use crate::{
    allocator::Placement,
    ledger::Ledger,
    model::{Claim, ExtendedResources, Name, Pod, Requirement},
    reconcile::SavingSettings,
    scheduler::{Config, Scorer},
};

/// How the controller was told to plan.
#[derive(Clone, Debug, SmartDefault)]
pub struct Settings {
    pub placement: Placement,
    /// How nodes are chosen.
    pub config: Config,
    pub creation: Creation,
    /// Only pods on nodes that meet all of these are served.
    pub node_selector: Vec<Requirement>,
    /// Neither the guard nor the operator's word rules out a second allocator.
    pub dedicated_nodes_only: bool,
    pub ignore_node_taints: bool,
    pub extended_resources: ExtendedResources,
    pub give_up_after: Option<Duration>,
    /// How long a bind waits for drivers.
    #[default(Duration::from_secs(600))]
    pub binding_timeout: Duration,
    /// None without `--pod-webhooks`.
    pub placing: Option<PlacingSettings>,
    pub preemption: bool,
    pub moves: bool,
    pub min_run_time: Duration,
    pub saving: Option<SavingSettings>,
    /// Our own, where placeholders live.
    pub namespace: Name,
}

/// How gated pods are handed to their schedulers.
#[derive(Clone, Debug, SmartDefault)]
pub struct PlacingSettings {
    /// The schedulers that follow an allocated claim to its node.
    pub dra_schedulers: Vec<Name>,
    /// How long a scheduler has to bind a placed pod.
    #[default(Duration::from_secs(60))]
    pub timeout: Duration,
    /// How long a lost member's place is kept, and how long a group is short before it may be moved.
    #[default(Duration::from_secs(300))]
    pub repair_timeout: Duration,
    /// No scheduler evicts for the pods that are left to it, no autoscaler adds nodes, and nobody reads the pods' messages.
    pub is_replay: bool,
    /// `--kueue`.
    pub kueue: bool,
    pub ungate_after: Option<Duration>,
    /// The class of the ProvisioningRequests through which groups ask for nodes.
    pub provisioning_class: Option<Name>,
}

impl PlacingSettings {
    /// With the default of every other flag.
    pub fn with_defaults(dra_schedulers: Vec<Name>) -> Self {
        Self { dra_schedulers, ..Self::default() }
    }
}

impl Settings {
    /// A scorer with selectors of its own, so that no ranking waits on, or evicts from, the caches of pinned pods.
    pub fn scorer(&self) -> Scorer {
        Scorer {
            config: self.config.clone(),
            placement: self.placement,
            node_selector: self.node_selector.clone(),
            min_run_time: self.min_run_time,
            selectors: Arc::default(),
        }
    }

    /// Whether the pod's scheduler is in `--dra-schedulers`.
    pub fn scheduler_knows_dra(&self, pod: &Pod) -> bool {
        self.placing.as_ref().is_some_and(|placing| placing.dra_schedulers.contains(&pod.unbound().scheduler))
    }

    /// False if the claim is for a node, or a pod on a node, that `--node-selector` leaves out.
    pub fn serves_claim(&self, claim: &Claim, ledger: &Ledger) -> bool {
        let allocated_for = claim.allocation.iter().filter_map(|a| a.node_selector.as_ref()?.sole_node());
        let pods_on = claim.pods().filter_map(|pod| Some(&ledger.pod(&pod)?.node.as_ref()?.0));
        allocated_for.chain(pods_on).all(|node| ledger.node(node).is_none() || self.serves(node, ledger))
    }

    /// Whether `--node-selector` takes in this node.
    pub fn serves(&self, node: &str, ledger: &Ledger) -> bool {
        self.node_selector.is_empty()
            || ledger.node(node).is_some_and(|node| node.labels.satisfy(&self.node_selector))
    }
}

/// Who creates claims from templates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Default, clap::ValueEnum)]
pub enum Creation {
    /// Where that cannot give a pod two claims; otherwise leave it to kube-controller-manager
    #[default]
    Auto,
    Always,
    Never,
}
