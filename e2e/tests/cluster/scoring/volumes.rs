//! The volume filters against the real kube-scheduler.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use claimant_e2e::objects::name_of;
use claimant_e2e::{Api, Launch, Release, Setup};
use serde_json::json;

use super::oracle::{Oracle, PODS_PER_CLUSTER};
use super::random::rarely;
use super::random_volumes::{Generator, NAMESPACE, drivers};
use crate::api::{Client, control_plane};

/// `VolumeDriverMissing` takes a later release than the tests run.
const FILTERS: [&str; 10] = [
    "VolumeClaimNotFound",
    "VolumeClaimNotBound",
    "VolumeNodeAffinityConflict",
    "VolumeZoneConflict",
    "VolumeBindingConflict",
    "VolumeSelectedElsewhere",
    "InsufficientStorage",
    "VolumeClaimInUse",
    "TooManyVolumes",
    "DiskConflict",
];

#[tokio::test]
async fn volume_filters_agree_with_kube_scheduler() -> Result<()> {
    let plane = control_plane(Setup::of(Release::V1_34)).await?;
    let (launch, client) = Client::of(Launch::solo(&plane).await?)?;
    let _claimant = launch.start().await?;
    let api = plane.api.namespaced(NAMESPACE);
    api.create_all(drivers()).await?;
    let mut oracle = Oracle::start().await?;
    // The second cluster is the first with more of everything.
    for (seed, nodes) in [(1, 12), (2, 30)] {
        let mut generator =
            Generator { rng: fastrand::Rng::with_seed(seed), name: format!("c{seed}"), nodes };
        create(&api, &mut generator).await?;
        oracle.compare(&plane, &client, &generator.name).await?;
    }
    assert_eq!(oracle.reasons, BTreeSet::from(FILTERS.map(str::to_owned)));
    ensure!(oracle.feasible > PODS_PER_CLUSTER, "only {} pods fit anywhere", oracle.feasible);
    Ok(())
}

/// No controller runs, so this also does their part.
async fn create(api: &Api, generator: &mut Generator) -> Result<()> {
    let objects = generator.cluster();
    api.create_all(objects.clone()).await?;
    for volume in objects.iter().filter(|object| name_of(object).contains("-free-")) {
        if !rarely(&mut generator.rng, 8) {
            let volumes = api.collection("v1", "persistentvolumes");
            volumes.patch_status(name_of(volume), json!({"phase": "Available"})).await?;
        }
    }
    for claim in generator.doomed_claims() {
        api.collection("v1", "persistentvolumeclaims").delete(&claim).await?;
    }
    api.create_all(Vec::from_iter((0..PODS_PER_CLUSTER).map(|n| generator.candidate(n)))).await?;
    let mut pods = api.pods().list().await?;
    pods.retain(|pod| pod["spec"]["schedulerName"] == generator.name);
    api.create_all(Vec::from_iter(pods.iter().flat_map(|pod| generator.ephemeral_claims(pod)))).await
}
