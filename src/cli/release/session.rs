//! The reads and writes of `claimant release`, which keeps no cache.

use std::sync::Arc;

use anyhow::Result;

use crate::{
    cluster::{CallError, Cluster, Connection, Raw, retry_delays},
    model::{Claim, ClaimKey, Kind, Object, ObjectKey, Pod, ProvisioningKey, Write},
    wire::{self, Apis, Detail, Request, Source},
};

/// How often an object is tried again after a failure that may pass.
const RETRIES: usize = 5;

/// Acts on an object, and again on a fresh copy after a failure that may pass. None if `refresh` finds nothing left to do.
pub async fn with_retries<T, Done>(
    mut object: T,
    act: impl AsyncFn(&T) -> Result<Done>,
    refresh: impl AsyncFn(&T) -> Result<Option<T>>,
) -> Result<Option<Done>> {
    let mut delays = retry_delays().take(RETRIES);
    loop {
        let result = act(&object).await;
        let Some(delay) = delays.next().filter(|_| result.as_ref().is_err_and(may_pass)) else {
            return result.map(Some);
        };
        tokio::time::sleep(delay).await;
        let Some(now) = refresh(&object).await? else { return Ok(None) };
        object = now;
    }
}

fn may_pass(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(CallError::Conflict(_) | CallError::NotFound(_) | CallError::Throttled | CallError::Unknown(_))
    )
}

/// The values of `--dry-run`, as kubectl has them.
#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum DryRun {
    None,
    Client,
    Server,
}

impl DryRun {
    /// What kubectl ends its lines with.
    pub fn suffix(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Client => " (dry run)",
            Self::Server => " (server dry run)",
        }
    }
}

/// A connection to the cluster that honours `--dry-run`.
pub struct Session {
    pub cluster: Cluster,
    apis: Apis,
    serves_claims: bool,
    dry_run: DryRun,
}

impl Session {
    /// Connects, and finds out which version of claims the cluster serves.
    pub async fn open(connection: &Connection, dry_run: DryRun) -> Result<Self> {
        let cluster = connection.connect().await?;
        let claims = cluster.discover(Source::of(Kind::Claim)).await?;
        let mut apis = Apis::default();
        claims.into_iter().for_each(|resource| apis.set(Kind::Claim, resource));
        Ok(Self { cluster, apis, serves_claims: claims.is_some(), dry_run })
    }

    /// Sends a write, or as much of it as a dry run allows.
    pub async fn write(&self, write: Write) -> Result<(), CallError> {
        let Some(request) = self.to_send(wire::encode(&write, &self.apis)) else { return Ok(()) };
        self.cluster.hold_off().await;
        self.cluster.call(request).await.map(drop)
    }

    /// Deletes a ProvisioningRequest and its parts, as far as a dry run allows.
    pub async fn delete_request(&self, key: &ProvisioningKey) -> Result<(), CallError> {
        let deletions = wire::delete_provisioning(key, &self.apis);
        self.cluster.delete_all(deletions.into_iter().filter_map(|request| self.to_send(request))).await
    }

    fn to_send(&self, request: Request) -> Option<Request> {
        match self.dry_run {
            DryRun::None => Some(request),
            DryRun::Client => None,
            DryRun::Server => Some(request.dry_run()),
        }
    }

    /// Hands over each claim. There are none where DRA has been turned off.
    pub async fn each_claim(&self, namespace: Option<&str>, mut each: impl FnMut(Claim)) -> Result<()> {
        let decode = |raw: &Raw| {
            if let Ok(Object::Claim(claim)) = wire::decode(Kind::Claim, raw.json(), Detail::Serving) {
                each(claim);
            }
        };
        if self.serves_claims {
            self.cluster.list(self.apis.of(Kind::Claim), namespace, decode).await?;
        }
        Ok(())
    }

    /// The pod as it is now, unless it is gone or replaced.
    pub async fn refresh(&self, pod: &Pod) -> Result<Option<Arc<Pod>>> {
        let now: Option<Pod> = self.get(ObjectKey::Pod(pod.key.clone())).await?;
        Ok(now.filter(|now| now.uid == pod.uid).map(Arc::new))
    }

    /// Reads a claim, if it exists.
    pub async fn claim(&self, key: &ClaimKey) -> Result<Option<Arc<Claim>>> {
        Ok(self.get(ObjectKey::Claim(key.clone())).await?.map(Arc::new))
    }

    /// Reads an object, if it exists.
    pub async fn get<T: TryFrom<Object>>(&self, key: ObjectKey) -> Result<Option<T>> {
        let Some(raw) = self.cluster.get::<Raw>(self.apis.path(&key)).await? else { return Ok(None) };
        Ok(wire::decode(key.kind(), raw.json(), Detail::Serving)?.downcast())
    }
}
