//! What a run has in it.

use claimant::model::Kind;

#[derive(Clone, Copy)]
pub struct Setup {
    pub guarded: bool,
    /// A second allocator serves pods of its own.
    pub rival: bool,
    /// claimant runs with `--pod-webhooks`, beside a scheduler that knows nothing of devices.
    pub placing: bool,
    /// With any, pods have grace periods, Jobs, a budget and a quota, and bind calls name victims.
    pub flags: Option<Flags>,
    /// The text of the `--config` file.
    pub config: &'static str,
    pub sabotage: Option<Sabotage>,
}

/// `--preemption`, `--save-up-after` and `--moves`.
#[derive(Clone, Copy)]
pub struct Flags {
    pub preemption: bool,
    pub saving: bool,
    pub moves: bool,
}

impl Flags {
    pub const BOTH: Self = Self { saving: true, ..Self::PREEMPTION };
    pub const PREEMPTION: Self = Self { preemption: true, ..Self::NEITHER };
    pub const NEITHER: Self = Self { preemption: false, saving: false, moves: false };
}

impl Setup {
    /// What claimant watches.
    pub fn kinds(self) -> impl Iterator<Item = Kind> {
        let for_placing = Kind::FOR_SCORING
            .into_iter()
            .chain(Kind::FOR_VOLUMES)
            .chain(Kind::FOR_QUEUEING)
            .chain(Kind::FOR_GROUPS);
        let for_preempting =
            Kind::FOR_PREEMPTING.into_iter().chain(Kind::FOR_EVICTING).filter(move |_| self.flags.is_some());
        Kind::FOR_SERVING.into_iter().chain(for_placing.filter(move |_| self.placing)).chain(for_preempting)
    }
}

/// Breaks a rule of the ledger from outside, to show that the simulation would notice.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    /// A hold ends with its write's success, not when the watch shows it.
    RetireOnReply,
    RetireOnTimeout,
    NoFences,
    /// claimant is shown every priority with the opposite sign.
    ReversePriorities,
    /// The API server reports a Binding as written, and drops it.
    LoseBindings,
    /// The API server passes the dry run of a borrower's deletion, and then refuses it.
    RefuseDeletions,
    /// A placed pod's devices are given back in one write.
    DeallocateAtOnce,
    /// claimant is shown no group's size.
    HideGroupSize,
    /// claimant is shown no group's required topology.
    HideTopology,
    /// claimant is shown a budget that allows more than it does.
    InflateBudget,
    /// claimant is shown no device's taints.
    HideTaints,
    /// claimant is shown no pod's grace period.
    HideGrace,
    /// claimant is shown no pod's Job.
    HideJobs,
    /// claimant is shown no volume's node affinity.
    HideVolumes,
    /// claimant is shown no pod's anti-affinity.
    HideAffinity,
    /// claimant is shown no device's NUMA zone.
    HideZones,
    /// A restart loses what the placeholders store.
    ForgetNominations,
    /// claimant is shown no member's controller.
    HideControllers,
    /// claimant is shown a controller for bare pods.
    InventControllers,
    /// claimant is shown each member without devices as one that its scheduler has failed to bind.
    HideLaunchersNodes,
    /// claimant is shown no Job as suspended or ended.
    HideRest,
    /// claimant runs with ten times the repair timeout.
    LongRepairTimeout,
    /// claimant is shown a further GPU in each claim that is reserved for a pod.
    WidenPlaces,
}
