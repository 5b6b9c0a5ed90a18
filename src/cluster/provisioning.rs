//! Finds and deletes what claimant has made to ask for nodes.

use super::{CallError, Cluster};
use crate::{
    model::StoredProvisioning,
    wire::{self, Request, Source},
};

impl Cluster {
    /// claimant's ProvisioningRequests or PodTemplates, in one namespace or in all.
    pub async fn list_provisioning(
        &self,
        source: Source,
        namespace: Option<&str>,
    ) -> Result<Vec<StoredProvisioning>, CallError> {
        let list = self.call(wire::list_provisioning(source, namespace)).await?;
        wire::decode_provisioning(&String::from_utf8_lossy(&list)).map_err(|fault| {
            CallError::Unknown(format!("cannot decode the list of {}: {fault}", source.plural))
        })
    }

    /// Sends deletions in order. A kind that is not served has nothing to delete.
    pub async fn delete_all(&self, deletions: impl IntoIterator<Item = Request>) -> Result<(), CallError> {
        for deletion in deletions {
            self.hold_off().await;
            match self.call(deletion).await {
                Ok(_) | Err(CallError::Unserved(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
