//! These pods, these nodes: where do they go, or why not?
//!
//! [`schedule`] is the one answer, for the controller, the scheduler API and the commands. It holds nothing: whoever acts
//! on the answer commits it to the ledger. It works on a [`Snapshot`], which is the ledger at one moment arranged by node,
//! or on a [`Scenario`], which is a snapshot with imagined changes.
//!
//! ```text
//! victims ──> schedule ──> gang ──> rank ──> snapshot ──> filter ──> node
//!                 └──────────────────┘           └──────> score ───────┘
//! ```

mod filter;
mod gang;
mod given_nodes;
mod group_members;
mod group_rules;
mod group_runs;
mod group_terms;
mod members_to_come;
mod node;
mod partition;
mod placed;
mod query;
mod rank;
mod refusal;
mod schedule;
mod score;
mod segments;
mod shortage;
mod snapshot;
mod unchecked;
mod unschedulable;
pub mod victims;
mod volumes;
mod workload_size;

pub use filter::{Checks, check_node};
pub use gang::prerequisites::prerequisites;
pub use group_members::{finished_members, group_age, live_members};
pub use group_rules::{GroupRules, first_needed, group_priority, group_rules, is_replacement, still_needed};
pub use group_runs::{counts_for, first_run, run_of};
pub use group_terms::{GroupTerms, fewest_running, gang_of, required_label, topology_labels, whole_group_of};
pub use members_to_come::{LONE_LEADER, members_to_come, with_members_to_come};
pub use node::{
    Generation,
    class_usage::{reachable, whole_devices},
    zones::TOPOLOGY_MISMATCH,
};
pub use placed::{Assignment, Placed};
pub use query::{Candidate, Explanation, NodeSet, Query};
pub use rank::Ranking;
pub use refusal::{Refusal, RefusalReason};
pub use schedule::{schedule, schedule_enough};
pub use score::config::{Config, ConfigError};
pub use segments::{Segment, rest_of_segments};
pub use shortage::Shortage;
pub use snapshot::{
    Remainder, Scorer, Snapshot,
    cache::{fingerprint, kind_of, kind_of_group},
    leaving::{SOON, after_evicting, is_slow, is_stuck},
    scenario::{ExpectedPod, Scenario, nominees},
};
pub use unchecked::{VOLUMES_FIELD, unchecked_fields};
pub use unschedulable::{Evidence, Unschedulable, is_lack_of_room};
pub use volumes::{has_volumes_to_bind, unseen_for_volumes};

// What the folders of this layer share.
use self::{
    filter::{
        Filters, Obstruction, Surplus,
        pod_affinity::{attracts, avoided_keys, selects},
        resources::{INSUFFICIENT_RESOURCES, has_resources},
        spread_counts::SpreadCounts,
        topology_spread::spreads_against,
        volume_use::VolumeUse,
    },
    gang::{group_filters::GroupFilters, sequence::NoOrder},
    given_nodes::on_given_nodes,
    node::{
        NodeInfo,
        class_usage::{ClassUsage, backed_classes, choices},
        device_load::has_such_devices,
        infos::{NodeInfos, Revisions},
        signature::{Signer, UseDigest},
        stock::{NodeStock, stock_after},
        zones::{AlignedUnit, Spread, TOPOLOGY_INVALID, spread},
    },
    partition::Partition,
    query::{EQUAL_RANKS, SIMILAR_WASTE, rank_of},
    rank::{
        evaluate::Evaluator,
        tainted::{TolerantJudge, taints_and_cordon},
    },
    refusal::{FilterReason, refusals},
    score::{
        ends,
        load::{ClassWithPod, NodeWithPod, RESERVED_FOR_DEVICES},
        preferences::{Liking, PreferenceScorer},
        rounded,
    },
    snapshot::{
        cache::{CacheKey, CachedSearch, CachedVerdicts, DeviceSummary, Recent, plain_spec, plain_specs},
        leaving::{holders, released},
        node_classes::{NodeClass, NodeClasses},
        trial::{PlacedPod, Trial},
    },
};
use crate::model::hashing::digest;
