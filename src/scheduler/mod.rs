//! These pods, these nodes: where do they go, or why not?
//!
//! [`schedule`] is the one answer, for the controller, the scheduler API and the commands. It holds nothing: whoever acts
//! on the answer commits it to the ledger. It works on a [`Snapshot`], which is the ledger at one moment arranged by node,
//! or on a [`Scenario`], which is a snapshot with imagined changes.
//!
//! ```text
//! victims ──> schedule ──> gang ──> rank ──> filter     whether a node takes the pod
//!                 └────────────────────┘ └─> score      and how well
//! ```

mod filter;
mod gang;
mod given_nodes;
mod placed;
mod query;
mod rank;
mod refusal;
mod schedule;
mod score;
mod snapshot;
mod unschedulable;
pub mod victims;

pub use filter::{Checks, check_node};
pub use gang::{
    Shortage,
    rules::{
        fewest_running, gang_of, group_priority, group_rules, required_label, still_needed, whole_group_of,
    },
};
pub use placed::{Assignment, Placed};
pub use query::{Candidate, NodeSet, Query};
pub use rank::{
    Ranking,
    cache::{fingerprint, kind_of},
};
pub use refusal::{Refusal, RefusalReason};
pub use schedule::{schedule, schedule_enough};
pub use score::{
    class_usage::reachable,
    config::{Config, ConfigError},
    numa::TOPOLOGY_MISMATCH,
};
pub use snapshot::{
    Remainder, Scorer, Snapshot,
    leaving::{SOON, after_evicting, is_slow, is_stuck},
    node_info::Generation,
    scenario::{ExpectedPod, Scenario, nominees},
};
pub use unschedulable::{Evidence, Unschedulable, is_lack_of_room};

// What the folders of this layer share.
use self::{
    filter::{
        Filters, Obstruction,
        pod_affinity::{POD_AFFINITY_MISMATCH, attracts, avoided_keys},
        resources::{INSUFFICIENT_RESOURCES, has_resources},
    },
    gang::{kinds::GroupFilters, rules::GroupRules},
    given_nodes::on_given_nodes,
    query::rounded,
    rank::{
        cache::{CachedVerdicts, VerdictCache, plain_spec, plain_specs},
        evaluate::{Evaluator, choices},
        signature::{DeviceDigests, UseDigest, digest},
        tainted::{TolerantJudge, taints_and_cordon},
    },
    refusal::FilterReason,
    score::{
        class_usage::ClassUsage,
        fragmentation::{NodeStock, Valuation},
        load::{ClassWithPod, NodeWithPod, RESERVED_FOR_DEVICES},
        numa::{TOPOLOGY_INVALID, ZoneUsage},
    },
    snapshot::{
        device_load::has_such_devices,
        leaving::{holders, released},
        node_info::NodeInfo,
        trial::{PlacedPod, Trial},
    },
};
