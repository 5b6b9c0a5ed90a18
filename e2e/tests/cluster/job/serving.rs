//! Pods that fit.

use anyhow::Result;
use claimant_e2e::objects::*;
use claimant_e2e::{Sandbox, Scenario, condition, items, scenarios, text};
use serde_json::{Value, json};

use super::Job;
use crate::stage::*;

pub fn all() -> Vec<Scenario<Job>> {
    scenarios![
        a_template_becomes_a_reserved_claim,
        a_pod_that_fits_costs_three_writes,
        several_claims_get_different_devices,
        selectors_counts_and_constraints_hold,
        all_takes_every_match_and_config_is_passed_on,
        a_named_claim_is_shared_on_its_node,
        a_claim_for_all_nodes_is_shared_across_them,
        an_existing_claim_is_adopted,
        a_long_name_is_cut,
        a_pod_without_a_node_is_left_until_bound,
    ]
}

pub fn smoke() -> Vec<Scenario<Job>> {
    scenarios![
        a_template_becomes_a_reserved_claim,
        selectors_counts_and_constraints_hold,
        all_takes_every_match_and_config_is_passed_on,
        a_named_claim_is_shared_on_its_node,
    ]
}

pub fn admin_access() -> Vec<Scenario<Job>> {
    scenarios![admin_access_takes_nothing]
}

async fn a_template_becomes_a_reserved_claim(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let metadata = json!({"labels": {"team": "vision"}, "annotations": {"note": "kept"}});
    s.create(template("own", [s.request(1)]).with(json!({"spec": {"metadata": metadata}}))).await?;
    let served = s.serve(pod("p").on(&node).template("own")).await?;

    assert_eq!(served.devices(), [format!("{node}/gpu-0")]);
    assert_eq!(served.results()[0]["driver"], *s.driver);
    let claim = &served.claims[0];
    assert!(name_of(claim).starts_with("p-own-"), "{claim}");
    assert_eq!(claim["status"]["allocation"]["nodeSelector"], allocation("", &node, "")["nodeSelector"]);
    assert_eq!(claim["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(claim["metadata"]["labels"]["team"], "vision");
    assert_eq!(claim["metadata"]["annotations"]["note"], "kept");
    assert_eq!(claim["metadata"]["annotations"][ENTRY_ANNOTATION], "own");
    let owner = &claim["metadata"]["ownerReferences"][0];
    assert_eq!((&owner["uid"], &owner["controller"]), (&served.pod["metadata"]["uid"], &json!(true)));
    assert_eq!(condition(&served.pod)["reason"], "Allocated");
    assert!(served.pod["metadata"]["annotations"]["claimant/wake"].is_string(), "{}", served.pod);
    assert_eq!(s.event("p", "Allocated").await?["type"], "Normal");
    s.event(served.claim_name(), "Allocated").await.map(drop)
}

async fn a_pod_that_fits_costs_three_writes(s: &Sandbox, job: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    // The first pod may overtake its node or its template on their way to claimant.
    s.serve(pod("first").on(&node).template("gpu")).await?;
    s.serve(pod("counted").on(&node).template("gpu")).await?;
    barrier(s).await?;

    let mut writes = job.writes(s, "counted")?;
    let first = if job.stock { "patch resourceclaims 200" } else { "create resourceclaims 201" };
    // The stock controller's write to the pod can get in the way, and on 1.31 it leaves a context to delete.
    let is_caused_by_stock =
        |write: &str| write.ends_with("409") || write.starts_with("delete podschedulingcontexts");
    writes.retain(|write| !(job.stock && is_caused_by_stock(write)));
    assert_eq!(writes, [first, "patch resourceclaims/status 200", "patch pods/status 200"]);
    Ok(())
}

async fn several_claims_get_different_devices(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(3)).await?;
    // Only a joint search leaves the first device for the last claim.
    s.create_all([claim("named", [s.request(1)]), template("picky", [s.request_where("index == 0")])])
        .await?;
    let served = s.serve(pod("p").on(&node).template("gpu").claim("named").template("picky")).await?;
    let mut devices = served.devices();
    assert_eq!(devices[2], format!("{node}/gpu-0"));
    devices.sort();
    assert_eq!(devices, [0, 1, 2].map(|index| format!("{node}/gpu-{index}")));
    Ok(())
}

async fn selectors_counts_and_constraints_hold(s: &Sandbox, _: &Job) -> Result<()> {
    let device = |(gpu, (island, memory)): (Value, (u8, &str))| {
        gpu.with(
            json!({"attributes": {"island": {"int": island}}, "capacity": {"memory": {"value": memory}}}),
        )
    };
    let kinds = [(0, "80Gi"), (0, "16Gi"), (1, "80Gi"), (2, "80Gi"), (1, "80Gi")];
    let node = s.add_node("a", gpus(5).into_iter().zip(kinds).map(device).collect()).await?;
    let large = cel(&format!("device.capacity['{}'].memory.compareTo(quantity('40Gi')) > 0", s.driver));
    let request = s.request(2).with(json!({"exactly": {"selectors": [large]}}));
    let together = json!({"constraints": [{"matchAttribute": format!("{}/island", s.driver)}]});
    s.create(claim("pair", [request]).with(json!({"spec": {"devices": together}}))).await?;
    let served = s.serve(pod("p").on(&node).claim("pair")).await?;
    assert_eq!(served.devices(), [format!("{node}/gpu-2"), format!("{node}/gpu-4")]);
    Ok(())
}

async fn all_takes_every_match_and_config_is_passed_on(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(3)).await?;
    let config =
        |from: &str| json!({"config": [{"opaque": {"driver": s.driver, "parameters": {"from": from}}}]});
    let tuned = format!("{}-tuned", s.name);
    s.create(class(&tuned, &s.driver).with(json!({"spec": config("class")}))).await?;
    let every = json!({"name": "gpu", "exactly": {"deviceClassName": tuned, "allocationMode": "All"}});
    s.create(claim("every", [every]).with(json!({"spec": {"devices": config("claim")}}))).await?;

    let served = s.serve(pod("p").on(&node).claim("every")).await?;
    assert_eq!(served.devices().len(), 3);
    let stored = items(&served.claims[0]["status"]["allocation"]["devices"]["config"]).iter();
    let stored: Vec<_> =
        stored.map(|c| (text(&c["source"]), text(&c["opaque"]["parameters"]["from"]))).collect();
    assert_eq!(stored, [("FromClass", "class"), ("FromClaim", "claim")]);
    Ok(())
}

async fn a_named_claim_is_shared_on_its_node(s: &Sandbox, job: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(claim("shared", [s.request(1)])).await?;
    let first = s.serve(pod("one").on(&node).claim("shared")).await?;
    let second = s.serve(pod("two").on(&node).claim("shared")).await?;
    assert_eq!(first.devices(), second.devices());
    assert_eq!(consumers(&second.claims[0]), ["one", "two"]);

    job.leave(s, "one").await?;
    let claim = s.claims().until("shared", "to lose a consumer", |claim| consumers(claim) == ["two"]).await?;
    assert_eq!(claim["status"]["allocation"], first.claims[0]["status"]["allocation"]);
    Ok(())
}

async fn a_claim_for_all_nodes_is_shared_across_them(s: &Sandbox, _: &Job) -> Result<()> {
    let a = s.add_node("a", vec![]).await?;
    let b = s.add_node("b", vec![]).await?;
    let everywhere = json!({"spec": {"nodeName": null, "allNodes": true}});
    s.create_all([slice(&s.driver, "fabric", gpus(1)).with(everywhere), claim("shared", [s.request(1)])])
        .await?;
    s.serve(pod("one").on(&a).claim("shared")).await?;
    let served = s.serve(pod("two").on(&b).claim("shared")).await?;
    assert_eq!(consumers(&served.claims[0]), ["one", "two"]);
    assert_eq!(served.claims[0]["status"]["allocation"]["nodeSelector"], Value::Null);
    Ok(())
}

async fn an_existing_claim_is_adopted(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    // Nobody else can make this claim, since its template does not exist.
    let pod = s.create(pod("p").on(&node).template("absent")).await?;
    s.create(claim("made-earlier", [s.request(1)]).with(generated_for(&pod, "absent"))).await?;
    assert_eq!(s.served("p").await?.claim_name(), "made-earlier");
    Ok(())
}

async fn a_long_name_is_cut(s: &Sandbox, _: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(1)).await?;
    let served = s.serve(pod(&"n".repeat(253)).on(&node).template("gpu")).await?;
    assert!(served.claim_name().len() <= 63, "{}", served.claim_name());
    Ok(())
}

async fn a_pod_without_a_node_is_left_until_bound(s: &Sandbox, job: &Job) -> Result<()> {
    let node = s.add_node("a", gpus(2)).await?;
    s.create(claim("unbound-named", [s.request(1)])).await?;
    s.create(pod("unbound").claim("unbound-named").template("gpu")).await?;
    barrier(s).await?;
    assert_eq!(job.writes(s, "unbound")?, [""; 0]);

    let binding = object("v1", "Binding", "unbound").with(json!({"target": {"kind": "Node", "name": node}}));
    s.pods().post("unbound/binding", binding).await?;
    assert_eq!(s.served("unbound").await?.devices().len(), 2);
    Ok(())
}

async fn admin_access_takes_nothing(s: &Sandbox, job: &Job) -> Result<()> {
    let labels = json!({"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}});
    job.plane.api.collection("v1", "namespaces").patch(&s.name, labels).await?;
    let node = s.add_node("a", gpus(1)).await?;
    s.create(template("admin", [s.request(1).with(json!({"exactly": {"adminAccess": true}}))])).await?;
    let before = s.serve(pod("before").on(&node).template("admin")).await?;
    let user = s.serve(pod("user").on(&node).template("gpu")).await?;
    let after = s.serve(pod("after").on(&node).template("admin")).await?;
    assert_eq!([before.devices(), after.devices()], [user.devices(), user.devices()]);
    Ok(())
}
