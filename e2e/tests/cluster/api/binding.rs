//! `bind`: groups, binding conditions, extended resources and what is left after a failure.

use anyhow::{Context, Result, ensure};
use claimant_e2e::{
    Claimant, ControlPlane, Launch, Sandbox, Scenario, items,
    objects::{FINALIZER, With, allocation, claim, gpus, object, pod},
    scenarios, text,
};
use serde_json::{Value, json};

use super::{Client, binding, node_of, released, report, reserved_claim, slow_gpu};

pub fn scenarios() -> Vec<Scenario<Client>> {
    scenarios![
        bind_is_repeatable_and_says_when_devices_are_gone,
        a_group_gets_all_its_devices_or_none,
        a_refused_binding_releases_its_pod_alone,
        a_ready_device_lets_the_bind_finish,
        a_failed_device_is_released,
        a_silent_device_times_out,
        an_extended_resource_gets_a_claim,
        a_record_that_cannot_be_cleared_blocks_no_bind,
        a_bind_call_may_choose_a_tainted_node,
        an_unused_claim_moves_to_the_chosen_node,
    ]
}

async fn bind_is_repeatable_and_says_when_devices_are_gone(s: &Sandbox, client: &Client) -> Result<()> {
    let a = s.add_node("a", gpus(1)).await?;
    let b = s.add_node("b", gpus(1)).await?;
    s.create_all(["p", "q"].map(|name| pod(name).template("gpu"))).await?;
    client.until_fits(s, "q", &[&a, &b]).await?;
    client.must_bind(s, &[("p", &a)]).await?;
    let claims = s.claims().list().await?;
    assert_eq!(claims[0]["status"]["reservedFor"][0]["name"], "p");
    client.must_bind(s, &[("p", &a)]).await?;
    assert_eq!(s.claims().list().await?, claims);

    let (status, answer) = client.bind(s, &[("q", &a)]).await?;
    assert_eq!((status, text(&answer["reason"])), (409, "DevicesInUse"));
    released(s, "q").await?;
    client.must_bind(s, &[("q", &b)]).await?;
    s.served("q").await.map(drop)
}

async fn a_group_gets_all_its_devices_or_none(s: &Sandbox, client: &Client) -> Result<()> {
    let a = s.add_node("a", gpus(1)).await?;
    let b = s.add_node("b", gpus(1)).await?;
    s.create_all([pod("p").template("gpu"), pod("q").template("gpu"), pod("plain")]).await?;
    client.until_fits(s, "q", &[&a, &b]).await?;
    let (status, answer) = client.bind(s, &[("plain", &a), ("p", &a), ("q", &a)]).await?;
    ensure!(status == 409 && items(&answer["pods"]).iter().all(|pod| pod["bound"] == false), "{answer}");
    assert_eq!(answer["pods"][0]["reason"], "GroupFailed");
    for name in ["plain", "p", "q"] {
        released(s, name).await?;
    }
    client.must_bind(s, &[("plain", &a), ("p", &a), ("q", &b)]).await
}

async fn a_refused_binding_releases_its_pod_alone(s: &Sandbox, client: &Client) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create_all(["allowed", "denied"].map(|name| pod(name).template("gpu"))).await?;
    let admission =
        |kind, spec| object("admissionregistration.k8s.io/v1", kind, &s.name).with(json!({"spec": spec}));
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "request.name != 'denied'"}]});
    s.create(admission("ValidatingAdmissionPolicy", policy)).await?;
    s.create(admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": s.name, "validationActions": ["Deny"]}),
    ))
    .await?;
    let target = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "denied"}, "target": {"name": node}});
    let in_force = async || {
        ensure!(s.pods().post("denied/binding?dryRun=All", target.clone()).await.is_err(), "it is allowed");
        Ok(())
    };
    s.until("the policy", in_force).await?;

    let (status, answer) = client.bind(s, &[("allowed", &node), ("denied", &node)]).await?;
    ensure!(
        status == 409 && answer["pods"][0]["bound"] == true && answer["pods"][1]["bound"] == false,
        "{answer}"
    );
    released(s, "denied").await?;
    s.served("allowed").await.map(drop)
}

async fn slow_node(s: &Sandbox, client: &Client) -> Result<String> {
    let node = s.add_node("a", slow_gpu()).await?;
    s.create(pod("p").template("gpu")).await?;
    client.until_fits(s, "p", &[&node]).await?;
    Ok(node)
}

/// Starts a bind that cannot finish, and gives the claim that it has reserved.
async fn begin(s: &Sandbox, client: &Client, node: &str) -> Result<Value> {
    let (status, answer) =
        client.call("/v1/bind", binding(s, &[("p", node)]).with(json!({"timeoutSeconds": 1}))).await?;
    assert_eq!((status, text(&answer["reason"])), (504, "DevicesNotReady"));
    let claim = reserved_claim(s).await?;
    ensure!(node_of(&s.pods().get("p").await?).is_empty(), "bound before its device was ready");
    Ok(claim)
}

async fn a_ready_device_lets_the_bind_finish(s: &Sandbox, client: &Client) -> Result<()> {
    let node = slow_node(s, client).await?;
    let claim = begin(s, client, &node).await?;
    ensure!(claim["status"]["allocation"]["allocationTimestamp"].is_string(), "{claim}");
    report(s, &claim, "Attached").await?;
    client.must_bind(s, &[("p", &node)]).await?;
    s.served("p").await.map(drop)
}

async fn a_failed_device_is_released(s: &Sandbox, client: &Client) -> Result<()> {
    let node = slow_node(s, client).await?;
    let pods = [("p", &*node)];
    let driver = async { report(s, &reserved_claim(s).await?, "Broken").await };
    let ((status, answer), ()) = tokio::try_join!(client.bind(s, &pods), driver)?;
    ensure!(
        status == 409
            && answer["reason"] == "DeviceBindingFailed"
            && text(&answer["message"]).contains("Broken"),
        "{answer}"
    );
    released(s, "p").await
}

async fn a_silent_device_times_out(s: &Sandbox, client: &Client) -> Result<()> {
    let node = slow_node(s, client).await?;
    let (status, answer) = client.bind(s, &[("p", &node)]).await?;
    ensure!(
        status == 409
            && answer["reason"] == "DeviceBindingFailed"
            && text(&answer["message"]).contains("Attached"),
        "{answer}"
    );
    released(s, "p").await
}

async fn an_extended_resource_gets_a_claim(s: &Sandbox, client: &Client) -> Result<()> {
    let resource = format!("{}/gpu", s.driver);
    s.dra("deviceclasses").patch(&s.name, json!({"spec": {"extendedResourceName": resource}})).await?;
    let node = s.add_node("a", gpus(3)).await?;
    let spec = json!({"spec": {"containers": [{"name": "main", "image": "busybox", "resources": {"limits": {&resource: 2}}}]}});
    s.create_all(["p", "q"].map(|name| pod(name).with(spec.clone()))).await?;
    client.until_fits(s, "p", &[&node]).await?;
    client.must_bind(s, &[("p", &node)]).await?;

    let status = &s.pods().get("p").await?["status"]["extendedResourceClaimStatus"];
    let mapping =
        json!({"containerName": "main", "resourceName": resource, "requestName": "container-0-request-0"});
    assert_eq!(status["requestMappings"], json!([mapping]));
    let claim = s.claims().get(text(&status["resourceClaimName"])).await?;
    assert_eq!(items(&claim["status"]["allocation"]["devices"]["results"]).len(), 2);
    assert_eq!(claim["status"]["reservedFor"][0]["name"], "p");
    assert_eq!(client.bind(s, &[("q", &node)]).await?.1["reason"], "DevicesInUse");

    s.create(pod("pinned").on(&node).with(spec)).await?;
    s.event("pinned", "ExtendedResourceUnserved").await.map(drop)
}

/// Kubernetes 1.37 refuses to clear the record, as the policy here does.
async fn a_record_that_cannot_be_cleared_blocks_no_bind(s: &Sandbox, client: &Client) -> Result<()> {
    let kept = "!has(oldObject.status.extendedResourceClaimStatus) || has(object.status.extendedResourceClaimStatus)";
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["pods/status"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": s.name}});
    let admission =
        |kind, spec| object("admissionregistration.k8s.io/v1", kind, &s.name).with(json!({"spec": spec}));
    let policy = json!({"matchConstraints": {"resourceRules": [rule], "namespaceSelector": here}, "validations": [{"expression": kept}]});
    s.create(admission("ValidatingAdmissionPolicy", policy)).await?;
    s.create(admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": s.name, "validationActions": ["Deny"]}),
    ))
    .await?;

    let resource = format!("{}/gpu", s.driver);
    s.dra("deviceclasses").patch(&s.name, json!({"spec": {"extendedResourceName": resource}})).await?;
    let node = s.add_node("plugin", vec![]).await?;
    s.nodes().patch_status(&node, json!({"allocatable": {&resource: 1}, "capacity": {&resource: 1}})).await?;
    let container = json!({"name": "main", "image": "busybox", "resources": {"limits": {&resource: 1}}});
    s.create(pod("p").with(json!({"spec": {"containers": [container]}}))).await?;
    let mapping =
        json!({"containerName": "main", "resourceName": resource, "requestName": "container-0-request-0"});
    let stale =
        json!({"extendedResourceClaimStatus": {"resourceClaimName": "gone", "requestMappings": [mapping]}});
    s.pods().patch_status("p", stale).await?;
    let clearing = json!({"status": {"extendedResourceClaimStatus": null}});
    s.until("the policy", async || {
        s.pods().patch("p/status?dryRun=All", clearing.clone()).await.err().context("not in force")
    })
    .await?;

    // As a crash in the middle of a bind leaves it.
    s.pods().patch("p", json!({"metadata": {"annotations": {"claimant/binding": "elsewhere@1"}}})).await?;
    released(s, "p").await?;
    client.must_bind(s, &[("p", &node)]).await?;
    let status = &s.pods().get("p").await?["status"]["extendedResourceClaimStatus"];
    let claim = s.claims().get(text(&status["resourceClaimName"])).await?;
    assert_eq!(claim["status"]["reservedFor"][0]["name"], "p");
    Ok(())
}

async fn a_bind_call_may_choose_a_tainted_node(s: &Sandbox, client: &Client) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    s.nodes()
        .patch(
            &node,
            json!({"spec": {"unschedulable": true, "taints": [{"key": "team", "effect": "NoSchedule"}]}}),
        )
        .await?;
    crate::stage::barrier(s).await?;
    s.create(pod("p").template("gpu")).await?;
    client.must_bind(s, &[("p", &node)]).await?;
    s.served("p").await.map(drop)
}

async fn an_unused_claim_moves_to_the_chosen_node(s: &Sandbox, client: &Client) -> Result<()> {
    let old = s.add_node("a", gpus(1)).await?;
    let new = s.add_node("b", gpus(1)).await?;
    s.create(claim("own", [s.request(1)]).with(json!({"metadata": {"finalizers": [FINALIZER]}}))).await?;
    s.claims().patch_status("own", json!({"allocation": allocation(&s.driver, &old, "gpu-0")})).await?;
    s.nodes().patch(&old, json!({"spec": {"unschedulable": true}})).await?;
    s.create(pod("p").claim("own")).await?;
    client.until_fits(s, "p", &[&new]).await?;
    client.must_bind(s, &[("p", &new)]).await?;
    assert_eq!(s.served("p").await?.devices(), [format!("{new}/gpu-0")]);
    Ok(())
}

/// A binding condition holds the bind between its two writes.
pub async fn a_crash_in_mid_bind_leaks_nothing(
    plane: &ControlPlane,
    claimant: Claimant,
    launch: &Launch,
    client: &Client,
) -> Result<()> {
    let s = &Sandbox::new(&plane.api, "crash").await?;
    let node = slow_node(s, client).await?;
    begin(s, client, &node).await?;
    claimant.kill();
    let marked = s.pods().get("p").await?;
    ensure!(marked["metadata"]["annotations"]["claimant/binding"].is_string(), "{marked}");
    reserved_claim(s).await?;

    let successor = launch.start().await?;
    released(s, "p").await?;
    let late = json!({"apiVersion": "v1", "kind": "Binding", "target": {"name": node},
                      "metadata": {"name": "p", "resourceVersion": marked["metadata"]["resourceVersion"]}});
    ensure!(s.pods().post("p/binding", late).await.is_err(), "a Binding from before the crash still lands");
    successor.stop().await
}
