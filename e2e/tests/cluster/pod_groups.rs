//! The claims of a PodGroup. No server that we can run has the kind, so a CRD stands in for it. A proxy
//! shows claimant that CRD as `scheduling.k8s.io`, and a pod's `hostname` as its `schedulingGroup`.

use std::process::Command;

use anyhow::{Result, ensure};
use claimant_e2e::objects::*;
use claimant_e2e::*;
use serde_json::{Value, json};

use crate::{
    api::{Client, control_plane, report, reserved_claim, slow_gpu},
    stage::*,
};

const REAL_API: &str = "scheduling.k8s.io/v1beta1";
/// A CRD cannot join a built-in API group.
const GROUP: &str = "stand-in.example.com";
const API: &str = "stand-in.example.com/v1beta1";

#[tokio::test]
async fn with_a_stand_in_for_the_kind() -> Result<()> {
    let plane = control_plane(Setup::all_features()).await?;
    install_kind(&plane).await?;
    grant_rights(&plane).await?;
    let _collector = plane.controller_manager(&["--controllers=garbage-collector-controller"]).await?;
    let overlaps = OverlapWatcher::start(&plane.api).await?;
    let (launch, proxy) = behind_proxy(&plane).await?;
    let (launch, client) = Client::of(launch)?;
    let _claimant = launch.start().await?;
    let scenarios = scenarios![
        pinned_members_share_one_claim,
        a_claim_made_by_another_is_adopted,
        a_missing_group_blocks_its_members,
        a_replaced_group_starts_afresh,
        a_bind_call_reserves_for_the_group,
        a_failed_bind_call_leaves_nothing,
        an_idle_claim_follows_new_members,
    ];
    run_scenarios(&plane.api, &client, scenarios).await?;
    explain_reads_the_group(&plane, &proxy).await?;
    overlaps.ensure_clean().await.map(drop)
}

#[tokio::test]
async fn without_the_right_to_read_them_other_pods_are_served() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    install_kind(&plane).await?;
    let (launch, _proxy) = behind_proxy(&plane).await?;
    let claimant = launch.start().await?;

    let s = &Sandbox::new(&plane.api, "older-role").await?;
    let node = s.add_node("a", gpus(3)).await?;
    let team = s.create(group(from_template())).await?;
    let held = allocated_claim(s, "held", &node, &[reservation(&team)]).await?;
    s.serve(pod("other").on(&node).template("gpu")).await?;
    s.create(member(pod("p").on(&node))).await?;
    stays_untouched(s, &held).await?;
    let ready = claimant.get("/readyz").await?;
    ensure!(ready.status == 200 && ready.body.contains("cannot watch podgroups"), "{ready:?}");

    grant_rights(&plane).await?;
    assert_eq!(served(s, "p").await?["status"]["reservedFor"], json!([reservation(&team)]));
    claimant.until_gauge("claimant_degraded", 0).await
}

#[tokio::test]
async fn the_webhook_gives_a_groups_claim_the_name_that_we_would() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    install_kind(&plane).await?;
    grant_rights(&plane).await?;
    plane.install_guard().await?;
    let (launch, _proxy) = behind_proxy(&plane).await?;
    let port = process::free_port()?;
    let _claimant = launch.guard(port, port).start().await?;
    let s = &Sandbox::new(&plane.api, "guarded").await?;
    let node = s.add_node("a", gpus(1)).await?;
    let team = s.create(group(from_template())).await?;
    s.create(member(pod("p").on(&node))).await?;
    served(s, "p").await?;

    let unnamed = json!({"metadata": {"name": null, "generateName": "team-gpu-"}});
    let mut second = claim("", [s.request(1)]).with(owned_by(&team)).with(unnamed);
    // Reviews do not pass the proxy.
    second["metadata"]["ownerReferences"][0]["apiVersion"] = REAL_API.into();
    let is_refused = async || {
        let path = format!("/apis/resource.k8s.io/v1/namespaces/{}/resourceclaims?dryRun=All", s.name);
        let outcome = plane.api.request(http::Method::POST, &path, &second).await;
        ensure!(outcome.as_ref().err().and_then(Refusal::status_of) == Some(409), "{outcome:?}");
        Ok(())
    };
    s.until("a second claim to be refused", is_refused).await
}

async fn install_kind(plane: &ControlPlane) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1beta1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let definition =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("podgroups.{GROUP}"));
    let fields = json!({
        "spec": {"group": GROUP, "scope": "Namespaced", "versions": [version],
                 "names": {"kind": "PodGroup", "plural": "podgroups"}},
    });
    plane.api.create(definition.with(fields)).await?;
    let discovery = format!("/apis/{API}");
    plane
        .api
        .until("PodGroups", async || plane.api.request(http::Method::GET, &discovery, &Value::Null).await)
        .await
        .map(drop)
}

/// Gives claimant those rights to the stand-in that its role has to the real kind.
async fn grant_rights(plane: &ControlPlane) -> Result<()> {
    let roles = plane.api.collection("rbac.authorization.k8s.io/v1", "clusterroles");
    let rules = roles.get("claimant").await?["rules"].to_string().replace("scheduling.k8s.io", GROUP);
    roles.patch("claimant", json!({"rules": serde_json::from_str::<Value>(&rules)?})).await.map(drop)
}

async fn behind_proxy(plane: &ControlPlane) -> Result<(Launch, FaultProxy)> {
    let proxy = FaultProxy::start(plane).await?;
    proxy.rewrite(r#""hostname":"team""#, r#""schedulingGroup":{"podGroupName":"team"}"#);
    proxy.disguise_api(API, REAL_API);
    let flags = ["--leader-elect=false", "--create-claims=always", "--backstop-interval=0s"];
    Ok((Launch::with_kubeconfig(plane, proxy.kubeconfig.clone())?.flags(flags), proxy))
}

fn groups(s: &Sandbox) -> Collection {
    s.collection(API, "podgroups")
}

fn from_template() -> Value {
    json!({"name": "gpu", "resourceClaimTemplateName": "gpu"})
}

fn group(entry: Value) -> Value {
    let spec = json!({"schedulingPolicy": {"basic": {}}, "resourceClaims": [entry]});
    object(API, "PodGroup", "team").with(json!({"spec": spec}))
}

fn in_group(pod: Pod) -> Value {
    pod.with(json!({"spec": {"hostname": "team"}}))
}

/// In the group, with the entry [`from_template`] last.
fn member(pod: Pod) -> Value {
    in_group(pod.template("gpu"))
}

fn reservation(group: &Value) -> Value {
    json!({"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "team", "uid": group["metadata"]["uid"]})
}

fn owned_by(group: &Value) -> Value {
    let owner = json!({"apiVersion": API, "kind": "PodGroup", "name": "team", "uid": group["metadata"]["uid"], "controller": true});
    json!({"metadata": {"annotations": {ENTRY_ANNOTATION: "gpu"}, "ownerReferences": [owner]}})
}

fn is_served(pod: &Value) -> bool {
    condition(pod)["status"] == "True"
}

/// Waits until the member is served, and gives the claim that its status names for the entry `gpu`.
async fn served(s: &Sandbox, name: &str) -> Result<Value> {
    let pod = s.pods().until(name, "to be served", is_served).await?;
    let record = items(&pod["status"]["resourceClaimStatuses"]).iter().find(|record| record["name"] == "gpu");
    s.claims().get(record.map_or("unrecorded", |record| text(&record["resourceClaimName"]))).await
}

async fn until_recorded(s: &Sandbox, claim: &Value) -> Result<()> {
    let records = json!([{"name": "gpu", "resourceClaimName": name_of(claim)}]);
    groups(s)
        .until("team", "to name its claim", |group| group["status"]["resourceClaimStatuses"] == records)
        .await
        .map(drop)
}

/// Waits until claimant's watches have caught up so far that the pod fits the node.
async fn until_known(s: &Sandbox, client: &Client, pod: &str, node: &str) -> Result<()> {
    let fits = async || {
        let answer = client.fit(json!({"pods": [{"namespace": s.name, "name": pod}]})).await?;
        ensure!(crate::api::names(&answer["pods"][0]["nodes"]).contains(&node), "{answer}");
        Ok(())
    };
    s.until(&format!("{pod} to fit {node}"), fits).await
}

async fn pinned_members_share_one_claim(s: &Sandbox, _: &Client) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(template("own", [s.request(1)])).await?;
    let team = s.create(group(from_template())).await?;
    s.create_all([member(pod("p").on(&node)), member(pod("q").on(&node).template("own"))]).await?;
    let shared = served(s, "p").await?;
    assert_eq!(served(s, "q").await?, shared);
    assert_eq!(shared["status"]["reservedFor"], json!([reservation(&team)]));
    assert_eq!(shared["metadata"]["ownerReferences"], owned_by(&team)["metadata"]["ownerReferences"]);
    assert_eq!(consumers(&claims_of(s, "q").await?[0]), ["q"]);
    assert_eq!(s.claims().list().await?.len(), 2);
    until_recorded(s, &shared).await?;

    s.finish("p").await?;
    s.finish("q").await?;
    s.claims().until_all("the pod's own claim to go", |claims| claims.len() == 1).await?;
    stays_untouched(s, &shared).await?;
    groups(s).delete("team").await?;
    s.claims().until_gone(name_of(&shared)).await
}

async fn a_claim_made_by_another_is_adopted(s: &Sandbox, _: &Client) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    let team = s.create(group(from_template())).await?;
    let made = s.create(claim("team-gpu-random", [s.request(1)]).with(owned_by(&team))).await?;
    until_recorded(s, &made).await?;
    s.create(member(pod("p").on(&node))).await?;
    assert_eq!(name_of(&served(s, "p").await?), name_of(&made));
    Ok(())
}

async fn a_missing_group_blocks_its_members(s: &Sandbox, _: &Client) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.create(member(pod("p").on(&node))).await?;
    s.waiting("p", "PodGroupNotFound", &["team"]).await?;
    assert!(s.claims().list().await?.is_empty());
    s.create(group(from_template())).await?;
    served(s, "p").await.map(drop)
}

async fn a_replaced_group_starts_afresh(s: &Sandbox, _: &Client) -> Result<()> {
    let a = s.add_node("a", gpus(1)).await?;
    let b = s.add_node("b", gpus(1)).await?;
    let named = || group(json!({"name": "named", "resourceClaimName": "named"}));
    s.create(claim("named", [s.request(1)])).await?;
    let first = s.create(named()).await?;
    s.create(in_group(pod("old").on(&a).claim("named"))).await?;
    s.pods().until("old", "to be served", is_served).await?;
    s.pods().patch_status("old", json!({"phase": "Running"})).await?;
    barrier(s).await?;

    groups(s).delete("team").await?;
    let second = s.create(named()).await?;
    s.create(in_group(pod("new").on(&b).claim("named"))).await?;
    s.waiting("new", "ClaimInUse", &["podgroups/team"]).await?;
    assert_eq!(s.claims().get("named").await?["status"]["reservedFor"], json!([reservation(&first)]));

    s.finish("old").await?;
    s.pods().until("new", "to be served", is_served).await?;
    let claim = s.claims().get("named").await?;
    assert_eq!((&claim["status"]["reservedFor"], pool_of(&claim)), (&json!([reservation(&second)]), &*b));
    groups(s).delete("team").await?;
    s.claims().until("named", "to be released", |claim| !is_allocated(claim)).await.map(drop)
}

async fn a_bind_call_reserves_for_the_group(s: &Sandbox, client: &Client) -> Result<()> {
    let a = s.add_node("a", Vec::new()).await?;
    let b = s.add_node("b", Vec::new()).await?;
    let in_rack = json!({"matchExpressions": [{"key": "sandbox", "operator": "In", "values": [s.name]}]});
    let reach = json!({"spec": {"nodeName": null, "nodeSelector": {"nodeSelectorTerms": [in_rack]}}});
    s.create(slice(&s.driver, "rack", gpus(1)).with(reach)).await?;
    let team = s.create(group(from_template())).await?;
    s.create_all(["p", "q"].map(|name| member(pod(name)))).await?;
    until_known(s, client, "p", &a).await?;
    until_known(s, client, "q", &b).await?;
    client.must_bind(s, &[("p", &a), ("q", &b)]).await?;
    let shared = served(s, "p").await?;
    assert_eq!(served(s, "q").await?, shared);
    assert_eq!(shared["status"]["reservedFor"], json!([reservation(&team)]));
    until_recorded(s, &shared).await
}

async fn a_failed_bind_call_leaves_nothing(s: &Sandbox, client: &Client) -> Result<()> {
    let a = s.add_node("a", slow_gpu()).await?;
    s.create(group(from_template())).await?;
    s.create_all(["p", "q"].map(|name| member(pod(name)))).await?;
    until_known(s, client, "p", &a).await?;
    until_known(s, client, "q", &a).await?;
    let pods = [("p", &*a), ("q", &*a)];
    let fail = async { report(s, &reserved_claim(s).await?, "Broken").await };
    let ((status, answer), ()) = tokio::try_join!(client.bind(s, &pods), fail)?;
    ensure!(status == 409, "{answer}");
    s.claims().until_all("the claim to be released", |claims| !claims.iter().any(is_allocated)).await?;
    let is_unmarked = |pod: &Value| pod["metadata"]["annotations"]["claimant/binding"].is_null();
    s.pods().until_all("the marks to go", |pods| pods.iter().all(is_unmarked)).await.map(drop)
}

async fn an_idle_claim_follows_new_members(s: &Sandbox, client: &Client) -> Result<()> {
    let a = s.add_node("a", gpus(1)).await?;
    let b = s.add_node("b", gpus(1)).await?;
    s.create(group(from_template())).await?;
    s.create(member(pod("first").on(&a))).await?;
    served(s, "first").await?;
    s.create(member(pod("pinned").on(&b))).await?;
    s.waiting("pinned", "ClaimInUse", &["pod first of PodGroup team"]).await?;
    s.finish("first").await?;
    assert_eq!(pool_of(&served(s, "pinned").await?), b);

    s.create(member(pod("bound"))).await?;
    client.until_fits(s, "bound", &[&b]).await?;
    s.finish("pinned").await?;
    until_known(s, client, "bound", &a).await?;
    client.must_bind(s, &[("bound", &a)]).await?;
    assert_eq!(pool_of(&served(s, "bound").await?), a);
    Ok(())
}

async fn explain_reads_the_group(plane: &ControlPlane, proxy: &FaultProxy) -> Result<()> {
    let s = &Sandbox::new(&plane.api, "explained").await?;
    s.add_node("a", gpus(1)).await?;
    s.create(member(pod("p"))).await?;
    let explain = async || {
        let mut command = Command::new(claimant_binary()?);
        command.args(["explain", "explained/p", "-o", "json", "--kubeconfig"]).arg(&proxy.kubeconfig);
        let output = tokio::task::spawn_blocking(move || command.output()).await??;
        anyhow::Ok(serde_json::from_slice::<Value>(&output.stdout)?)
    };
    assert_eq!(explain().await?["reason"], "PodGroupNotFound");
    s.create(group(from_template())).await?;
    assert_eq!(explain().await?["state"], "fits");
    Ok(())
}
