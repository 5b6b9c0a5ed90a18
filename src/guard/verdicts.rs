//! What the guard says of a write to a claim's status.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use tokio::time::{Instant, timeout, timeout_at};
use tracing::info;

use super::{Guard, configuration::VALIDATING};
use crate::{
    claims::{BrokenDevice, DeviceHealth},
    cluster::{CallError, Raw},
    model::{Allocation, Consumer, Kind, Name, NodeName, printable},
    reconcile::{Admission, Denial},
    wire::{self, Detail, ReviewError, Source, Update},
};

/// How long a review waits for the watch to catch up, or for a takeover to finish.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// Keeps a forged review from causing many reads. Only claimant adds more consumers than this at once.
const MAX_LIVE_READS: usize = 8;

/// Why a write is denied. It becomes the message that the writer sees.
#[derive(Debug, thiserror::Error)]
pub(super) enum WriteDenial {
    #[error(transparent)]
    Ledger(#[from] Denial),
    #[error("the claim takes no new consumer, because {0}")]
    Unusable(BrokenDevice),
    #[error(
        "claimant creates this claim once its pod can start, so that it uses no quota while the pod waits"
    )]
    Postponed,
    #[error("the claim has borrowed devices that are saved for another pod, so it takes no further consumer")]
    Lent,
    #[error("pod {0} has finished")]
    PodFinished(Name),
    #[error("pod {pod} is on node {node}, which the claim's allocation does not admit")]
    WrongNode { pod: Name, node: NodeName },
    #[error("cannot note that a claim without the finalizer is being allocated: {0}")]
    NotNoted(CallError),
    #[error(transparent)]
    Malformed(ReviewError),
}

impl Guard {
    /// Why the write is denied, if it is. One that is admitted is held.
    pub(super) async fn allocation(&self, update: &Update, deadline: Instant) -> Option<WriteDenial> {
        let allocates = update.old.allocation.is_none() && !update.new.is_classic();
        let allocation = update.new.allocation.as_ref().filter(|_| allocates)?;
        let objection = self.admit(update, allocation, deadline).await.err()?;
        info!(
            claim = printable(&update.old.key.to_string()),
            detail = printable(&objection.to_string()),
            "denied an allocation"
        );
        Some(objection)
    }

    async fn admit(
        &self,
        update: &Update,
        allocation: &Arc<Allocation>,
        deadline: Instant,
    ) -> Result<(), WriteDenial> {
        self.wrong_node(update, false).await.map_or(Ok(()), Err)?;
        if !update.dry_run && !update.old.has_finalizer() {
            self.note_unprotected_writes(deadline).await?;
        }
        loop {
            let changed = self.handle.changed.notified();
            match self.handle.review(&update.old, allocation, update.dry_run) {
                Admission::Admit => return Ok(()),
                Admission::Deny(denial) => return Err(denial.into()),
                Admission::NotYet(denial) => {
                    if Instant::now() >= deadline || timeout_at(deadline, changed).await.is_err() {
                        return Err(denial.into());
                    }
                }
            }
        }
    }

    /// Some allocators write without adding the finalizer first. Before the first such write is admitted,
    /// the configuration has to say so, or the next leader would not know to fence every claim.
    async fn note_unprotected_writes(&self, deadline: Instant) -> Result<(), WriteDenial> {
        if !self.unprotected_writes_noted.load(Ordering::Relaxed) {
            let noted = timeout_at(deadline, VALIDATING.note_unprotected_writes(&self.handle.cluster)).await;
            noted
                .unwrap_or_else(|late| Err(CallError::Unknown(late.to_string())))
                .map_err(WriteDenial::NotNoted)?;
            self.unprotected_writes_noted.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// The stock controller also reserves for finished pods, again each time that one is released.
    pub(super) async fn reservation(&self, update: &Update) -> Option<WriteDenial> {
        let Update { old, new, .. } = update;
        if old.allocation.is_some() {
            let broken = DeviceHealth::new(&self.handle.ledger(), &self.handle.selectors).broken(old);
            if let Some(unusable) = broken.into_iter().find(BrokenDevice::is_unusable) {
                return Some(WriteDenial::Unusable(unusable));
            }
        }
        if self.handle.read(|state, _| state.ledger.refuses_consumers(old, &new.reserved_for)) {
            return Some(WriteDenial::Lent);
        }
        let mut added = new.reserved_for.iter().filter(|c| c.is_pod() && !old.reserved_for.contains(c));
        let finished = self.handle.read(|state, _| {
            added.find(|consumer| state.ledger.consuming_pod(new, consumer).is_some_and(|pod| pod.is_done()))
        });
        match finished {
            Some(consumer) => Some(WriteDenial::PodFinished(consumer.name.clone())),
            None => self.wrong_node(update, true).await,
        }
    }

    /// Why a new consumer must not have the claim: the kubelet would run it with another node's devices.
    async fn wrong_node(&self, update: &Update, read_live: bool) -> Option<WriteDenial> {
        let Update { old, new, .. } = update;
        let allocation = new.allocation.as_ref()?;
        let added = new.reserved_for.iter().filter(|c| c.is_pod() && !old.reserved_for.contains(c));
        for (position, consumer) in added.enumerate() {
            let read_live = read_live && position < MAX_LIVE_READS;
            let Some(name) = self.node_of(update, consumer, read_live).await else { continue };
            if self
                .handle
                .read(|state, _| state.ledger.node(&name).is_some_and(|node| !allocation.admits(node)))
            {
                return Some(WriteDenial::WrongNode { pod: consumer.name.clone(), node: name });
            }
        }
        None
    }

    async fn node_of(&self, update: &Update, consumer: &Consumer, read_live: bool) -> Option<NodeName> {
        let key = update.new.pod_key(&consumer.name);
        let cached =
            self.handle.read(|state, _| state.ledger.consuming_pod(&update.new, consumer)?.node.clone());
        if cached.is_some() || !read_live {
            return cached;
        }
        // The stock controller reserves within milliseconds of a pod getting its node.
        let path = Source::of(Kind::Pod).stable().object(Some(&key.namespace), &key.name);
        let raw: Raw = timeout(PATIENCE, self.handle.cluster.get(path)).await.ok()?.ok()??;
        wire::decode_pod(raw.json(), Detail::Serving).ok().filter(|pod| pod.uid == consumer.uid)?.node
    }
}
