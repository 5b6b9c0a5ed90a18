//! Steps that scenarios share: playing another allocator, and showing that something does not happen.

use anyhow::Result;
use claimant_e2e::objects::{FINALIZER, allocation, claim, gpus, name_of, pod};
use claimant_e2e::{Sandbox, items, text};
use serde_json::{Value, json};

/// Returns once claimant has seen what was written before, and has had time to act on it.
///
/// It serves a pod on a new node, which takes its watches of nodes, slices, pods and claims.
pub async fn barrier(s: &Sandbox) -> Result<()> {
    let name = format!("barrier{}", fastrand::u16(..));
    let node = s.add_node(&name, gpus(1)).await?;
    s.create(claim(&name, [s.request(1)])).await?;
    s.serve(pod(&name).on(&node).claim(&name)).await.map(drop)
}

/// Creates a claim that is allocated `gpu-0` of `node` and reserved for `consumers`, without the finalizer.
pub async fn foreign_claim(s: &Sandbox, name: &str, node: &str, consumers: &[Value]) -> Result<Value> {
    s.create(claim(name, [s.request(1)])).await?;
    allocate(s, name, node, consumers).await
}

/// The same with the finalizer, as kube-scheduler leaves a claim.
pub async fn allocated_claim(s: &Sandbox, name: &str, node: &str, consumers: &[Value]) -> Result<Value> {
    foreign_claim(s, name, node, consumers).await?;
    // Last, because claimant takes it off an unallocated claim that no pod wants.
    s.claims().patch(name, protected()).await
}

pub async fn allocate(s: &Sandbox, claim: &str, node: &str, consumers: &[Value]) -> Result<Value> {
    let status = json!({"allocation": allocation(&s.driver, node, "gpu-0"), "reservedFor": consumers});
    s.claims().patch_status(claim, status).await
}

pub fn protected() -> Value {
    json!({"metadata": {"finalizers": [FINALIZER]}})
}

pub fn is_allocated(claim: &Value) -> bool {
    claim["status"]["allocation"].is_object()
}

/// Neither allocated nor protected any more.
pub fn is_released(claim: &Value) -> bool {
    !is_allocated(claim) && items(&claim["metadata"]["finalizers"]).is_empty()
}

/// Sorted, since their order means nothing.
pub fn consumers(claim: &Value) -> Vec<&str> {
    let mut names: Vec<_> = items(&claim["status"]["reservedFor"]).iter().map(|c| text(&c["name"])).collect();
    names.sort_unstable();
    names
}

pub fn pool_of(claim: &Value) -> &str {
    text(&claim["status"]["allocation"]["devices"]["results"][0]["pool"])
}

/// The claims that a pod of this name owns.
pub async fn claims_of(s: &Sandbox, pod: &str) -> Result<Vec<Value>> {
    let mut claims = s.claims().list().await?;
    claims.retain(|claim| claim["metadata"]["ownerReferences"][0]["name"] == pod);
    Ok(claims)
}

/// Requires that the claim keeps its status and finalizers, even after a [`barrier`].
pub async fn stays_untouched(s: &Sandbox, claim: &Value) -> Result<()> {
    barrier(s).await?;
    let now = s.claims().get(name_of(claim)).await?;
    assert_eq!(
        (&now["status"], &now["metadata"]["finalizers"]),
        (&claim["status"], &claim["metadata"]["finalizers"])
    );
    Ok(())
}
