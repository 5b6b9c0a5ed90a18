//! Judges another scheduler's Binding: it is admitted once the pod has its devices on the node.

use std::time::Duration;

use tokio::time::{Instant, timeout, timeout_at};

use super::Handle;
use crate::{
    allocator::{Budget, Options},
    claims::{Needs, fit, needs_devices},
    cluster::Raw,
    model::{Cause, Kind, NodeName, PodKey, Timestamp, Uid},
    reconcile::{BindRequest, BindingCheck},
    wire::{self, Detail},
};

/// How long the watch gets to show a pod before it is read live.
const WATCH_LAG: Duration = Duration::from_millis(50);

impl Handle {
    /// Answers within `patience`. A refusal leaves the pod free to be bound elsewhere, or here again.
    pub async fn check_binding(
        &self,
        pod: PodKey,
        uid: Option<Uid>,
        node: NodeName,
        dry_run: bool,
        patience: Duration,
    ) -> Result<(), Cause> {
        let started = Instant::now();
        let deadline = started + patience;
        let late = || Cause::unbindable(format!("claimant has not seen pod {pod} yet. Bind it again."));
        let mut has_read_live = false;
        loop {
            let changed = self.changed.notified();
            match self
                .read(|state, now| state.check_binding(&pod, uid.as_ref(), &node, Timestamp::now(), now))
            {
                BindingCheck::Admit => return Ok(()),
                BindingCheck::Allocate(request) if dry_run => {
                    return timeout_at(deadline, self.would_fit(request))
                        .await
                        .unwrap_or_else(|_| Err(late()));
                }
                BindingCheck::Allocate(request) => {
                    let results =
                        self.bind(vec![request], deadline.saturating_duration_since(Instant::now())).await;
                    return results.into_iter().next().unwrap_or_else(|| Err(late()));
                }
                BindingCheck::NotYet(cause) => timeout_at(deadline, changed).await.map_err(|_| cause)?,
                BindingCheck::Unseen if has_read_live => {
                    timeout_at(deadline, changed).await.map_err(|_| late())?
                }
                BindingCheck::Unseen if started.elapsed() < WATCH_LAG => {
                    drop(timeout(WATCH_LAG, changed).await)
                }
                BindingCheck::Unseen => {
                    has_read_live = true;
                    if timeout_at(deadline, self.is_not_ours(&pod, uid.as_ref())).await == Ok(true) {
                        return Ok(());
                    }
                }
            }
        }
    }

    /// Whether a live read shows that the pod needs no devices, or that the API server will refuse the Binding anyway.
    async fn is_not_ours(&self, key: &PodKey, uid: Option<&Uid>) -> bool {
        let path = self.apis.read().of(Kind::Pod).object(Some(&key.namespace), &key.name);
        match self.cluster.get::<Raw>(path).await {
            Ok(raw) => {
                raw.and_then(|raw| wire::decode_pod(raw.json(), Detail::Serving).ok()).is_none_or(|pod| {
                    let is_bindable =
                        pod.node.is_none() && !pod.is_done() && uid.is_none_or(|uid| *uid == pod.uid);
                    !is_bindable || !needs_devices(&pod, &self.ledger())
                })
            }
            Err(_) => false,
        }
    }

    async fn would_fit(&self, request: BindRequest) -> Result<(), Cause> {
        let handle = self.clone();
        let search = move || {
            let ledger = handle.ledger();
            let Some((pod, node)) = ledger.pod(&request.pod).zip(ledger.node(&request.node)) else {
                return Ok(());
            };
            let options = Options { binding: true, budget: Budget::QUICK, ..Options::default() };
            fit(&Needs::of(&ledger, pod), &ledger.view(node), options, &handle.selectors)
                .map(drop)
                .map_err(|misfit| misfit.cause)
        };
        tokio::task::spawn_blocking(search)
            .await
            .unwrap_or_else(|_| Err(Cause::unbindable("claimant is stopping.")))
    }
}
