//! Decides the next writes for each pod and claim, as pure functions of a snapshot.
//!
//! The planners turn the result of a placement into [`Action`]s. [`State`] decides whose turn it is and
//! tracks the writes that are under way, so the controller has only to carry actions out and report
//! what came of them. [`DryRun`] does the same without a cluster.

mod action;
mod autoscaling;
mod dry_run;
mod group;
mod kueue;
mod members;
mod moves;
mod node_choice;
mod nomination;
mod phase;
mod pod_status;
mod precedence;
mod queue;
mod quota;
mod release;

mod round_robin;
mod serve;
mod sharers;
mod snapshots;
mod state;
mod step;
mod treatment;
pub mod undo;
mod useful_pools;
mod volume_wait;
mod wait_list;

pub use action::{Action, Premise, Reply};
pub use autoscaling::{NodeAsk, RequestInput};
pub use dry_run::{
    DryRun, DryTurn, decide, diagnosis, moves_that_help, own_node, preempt, serving_order, serving_order_of,
    victims_under,
};
pub use group::{GroupPhase, Roster, place_elsewhere};
pub use nomination::{SavingSettings, choose::VictimCall};
pub use queue::{AttemptId, Unit};
pub use round_robin::RoundRobin;
pub use state::*;
pub use step::Goal;
