//! `claimant/mode: check`.

use anyhow::Result;
use claimant_e2e::objects::{gpus, name_of};
use claimant_e2e::{OptIn, OtherWebhook, Sandbox, Scenario, condition, scenarios};
use futures::future::join_all;
use serde_json::{Value, json};

use super::{ABSENT, BLIND, allocated, bind, gpu_pod, node_of, placed};
use crate::stage::claims_of;

pub fn scenarios() -> Vec<Scenario<&'static str>> {
    scenarios![
        a_blind_scheduler_strands_no_pod,
        the_stock_one_is_not_hindered,
        a_burst_of_bindings_strands_none,
        a_failed_binding_is_given_back
    ]
}

async fn a_blind_scheduler_strands_no_pod(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Check).await?;
    for (index, devices) in [4, 1, 0].into_iter().enumerate() {
        s.add_node(&format!("n{index}"), gpus(devices)).await?;
    }
    s.create_all((0..6).map(|i| gpu_pod(s, &format!("p{i}"), BLIND))).await?;
    let was_refused = |pod: &Value| pod["status"]["conditions"].to_string().contains("denied the request");
    let is_through = |pods: &[Value]| {
        pods.len() == 6 && pods.iter().all(|pod| !node_of(pod).is_empty() || was_refused(pod))
    };
    let pods = s.pods().until_all("each pod to be bound or refused", is_through).await?;
    let (bound, refused): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| !node_of(pod).is_empty());
    assert!(!bound.is_empty() && !refused.is_empty());
    for pod in bound {
        assert_eq!(condition(pod)["status"], "True", "{pod}");
        s.served(name_of(pod)).await?;
    }
    Ok(())
}

async fn the_stock_one_is_not_hindered(s: &Sandbox, scheduler: &&str) -> Result<()> {
    s.opt_in(OptIn::Check).await?;
    s.add_node("a", gpus(3)).await?;
    s.add_node("b", Vec::new()).await?;
    s.create_all((0..3).map(|i| gpu_pod(s, &format!("p{i}"), scheduler))).await?;
    let are_bound = |pods: &[Value]| pods.iter().filter(|pod| !node_of(pod).is_empty()).count() == 3;
    let pods = s.pods().until_all("the pods to be bound", are_bound).await?;
    assert_eq!(allocated(s).await?, 3);
    assert!(pods.iter().all(|pod| placed(pod).is_empty()), "a pod was written to");
    Ok(())
}

async fn a_burst_of_bindings_strands_none(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Check).await?;
    let node = s.add_node("a", gpus(3)).await?;
    let names: Vec<_> = (0..10).map(|i| format!("p{i}")).collect();
    s.create_all(names.iter().map(|name| gpu_pod(s, name, ABSENT))).await?;
    bind(s, "p0", &node, "?dryRun=All").await?;
    assert_eq!(allocated(s).await?, 0);

    let results = join_all(names.iter().map(|name| bind(s, name, &node, ""))).await;
    assert_eq!(results.iter().flatten().count(), 3, "{results:?}");
    for (name, result) in names.iter().zip(results) {
        match result {
            Ok(()) => drop(s.served(name).await?),
            Err(error) => assert!(format!("{error:#}").contains("DevicesInUse"), "{error:#}"),
        }
    }
    Ok(())
}

async fn a_failed_binding_is_given_back(s: &Sandbox, _: &&str) -> Result<()> {
    s.opt_in(OptIn::Check).await?;
    let first = s.add_node("a", gpus(1)).await?;
    let second = s.add_node("b", gpus(1)).await?;
    s.create(gpu_pod(s, "p", ABSENT)).await?;
    let mut entry = OtherWebhook::on("CREATE", "pods/binding");
    entry["namespaceSelector"] = json!({"matchLabels": {"kubernetes.io/metadata.name": s.name}});
    let policy = OtherWebhook::start(s, "Validating", entry, async |_| json!({"allowed": false})).await?;
    assert!(bind(s, "p", &first, "").await.is_err());
    s.pods().until("p", "to get its devices", |pod| condition(pod)["status"] == "True").await?;
    policy.remove().await?;

    let pod = s.pods().until("p", "to give its devices back", |pod| placed(pod).is_empty()).await?;
    assert!(condition(&pod).is_null(), "{pod}");
    assert_eq!(claims_of(s, "p").await?[0]["status"], json!({}));
    bind(s, "p", &second, "").await?;
    s.served("p").await.map(drop)
}
