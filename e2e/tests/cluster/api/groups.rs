//! Groups, topology and claims that span nodes, through `fit` and `bind`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use claimant_e2e::hard::{latin_square, transversal};
use claimant_e2e::objects::{With, claim, class, gpus, pod, rack_slice, request, slice};
use claimant_e2e::{Sandbox, Scenario, items, scenarios, text};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::{Client, names, node_of};

pub fn scenarios() -> Vec<Scenario<Client>> {
    scenarios![
        groups_race_for_racks_without_overlap,
        a_shared_claim_reaches_every_node_of_its_call,
        topology_in_a_call_overrides_annotations,
        a_call_takes_4096_pods,
        an_undecided_search_is_no_refusal,
    ]
}

/// What makes a pod a member.
pub fn group(name: &str, size: usize) -> Value {
    json!({"metadata": {"labels": {"claimant/group": name}, "annotations": {"claimant/group-size": size.to_string()}}})
}

fn rack_name(s: &Sandbox, rack: &str) -> String {
    format!("{}-{rack}", s.name)
}

/// Gives the names of its nodes, which have so many GPUs each.
pub async fn add_rack(s: &Sandbox, rack: &str, nodes: usize, each: usize) -> Result<Vec<String>> {
    let add = async |index| {
        let node = s.add_node(&format!("{rack}{index}"), gpus(each)).await?;
        s.nodes().patch(&node, json!({"metadata": {"labels": {"rack": rack_name(s, rack)}}})).await?;
        anyhow::Ok(node)
    };
    try_join_all((0..nodes).map(add)).await
}

fn link_driver(s: &Sandbox) -> String {
    format!("link.{}", s.driver)
}

/// The class of links, and a claim for one of them under each name.
async fn add_link_claims(s: &Sandbox, names: &[&str]) -> Result<()> {
    let links = format!("{}-link", s.name);
    s.create(class(&links, &link_driver(s))).await?;
    s.create_all(names.iter().map(|name| claim(name, [request("link", &links, 1)]))).await
}

fn members(group: &str) -> Vec<String> {
    (0..3).map(|index| format!("{group}-{index}")).collect()
}

fn question(s: &Sandbox, group: &str) -> Value {
    json!({"pods": Value::from_iter(members(group).iter().map(|name| json!({"namespace": s.name, "name": name})))})
}

async fn placement(s: &Sandbox, client: &Client, request: Value) -> Result<Value> {
    let fitting = async || {
        let answer = client.fit(request.clone()).await?;
        ensure!(answer["fits"] == true, "{}", answer["message"]);
        Ok(json!({"pods": answer["pods"]}))
    };
    s.until("the group to fit", fitting).await
}

/// Requires that the group is whole in one rack, with that rack's link, and gives the rack.
async fn rack_of(s: &Sandbox, group: &str) -> Result<String> {
    let mut racks = BTreeSet::new();
    for name in members(group) {
        let served = s.served(&name).await?;
        racks.insert(
            text(&s.nodes().get(node_of(&served.pod)).await?["metadata"]["labels"]["rack"]).to_owned(),
        );
        racks.insert(text(&served.results()[1]["pool"]).to_owned());
    }
    ensure!(racks.len() == 1, "{group} and its link are in {racks:?}");
    Ok(racks.into_iter().collect())
}

/// Each group needs three of a rack's four nodes, and shares a link. Both are sent to the only rack at once.
async fn groups_race_for_racks_without_overlap(s: &Sandbox, client: &Client) -> Result<()> {
    let add = async |rack| {
        add_rack(s, rack, 4, 1).await?;
        s.create(rack_slice(&link_driver(s), &rack_name(s, rack), gpus(2))).await
    };
    add("a").await?;
    let groups = ["x", "y"];
    add_link_claims(s, &groups).await?;
    for name in groups {
        s.create_all(
            members(name).iter().map(|member| pod(member).template("gpu").claim(name).with(group(name, 3))),
        )
        .await?;
    }
    let plans = try_join_all(groups.map(|group| placement(s, client, question(s, group)))).await?;
    let answers = try_join_all(plans.into_iter().map(|plan| client.call("/v1/bind", plan))).await?;
    let [winner, loser] = match [answers[0].0, answers[1].0] {
        [200, 409] => groups,
        [409, 200] => [groups[1], groups[0]],
        _ => anyhow::bail!("not exactly one group is bound: {answers:?}"),
    };
    assert_eq!(rack_of(s, winner).await?, rack_name(s, "a"));
    for name in members(loser) {
        ensure!(node_of(&s.pods().get(&name).await?).is_empty(), "{name} is bound without its group");
    }
    let is_allocated = |claim: &&Value| !claim["status"]["allocation"].is_null();
    s.claims()
        .until_all("only the winner to hold devices", |all| all.iter().filter(is_allocated).count() == 4)
        .await?;
    let refused = client.fit(question(s, loser)).await?;
    ensure!(
        refused["reason"] == "DevicesInUse" && text(&refused["message"]).contains("has 1."),
        "{}",
        refused["message"]
    );

    add("b").await?;
    let (status, answer) = client.call("/v1/bind", placement(s, client, question(s, loser)).await?).await?;
    ensure!(status == 200, "{answer}");
    assert_eq!(rack_of(s, loser).await?, rack_name(s, "b"));
    Ok(())
}

async fn a_shared_claim_reaches_every_node_of_its_call(s: &Sandbox, client: &Client) -> Result<()> {
    let near = add_rack(s, "m", 2, 0).await?;
    let far = add_rack(s, "n", 1, 0).await?;
    // Either node by itself would rather take its own link.
    s.create_all(near.iter().map(|node| slice(&link_driver(s), node, gpus(1)))).await?;
    s.create(rack_slice(&link_driver(s), &rack_name(s, "m"), gpus(4))).await?;
    add_link_claims(s, &["link"]).await?;
    s.create_all(["p", "q"].map(|name| pod(name).claim("link"))).await?;
    let named = ["p", "q"].map(|name| json!({"namespace": s.name, "name": name}));
    for node in &near {
        placement(s, client, json!({"pods": named, "nodes": [node]})).await?;
    }
    let linked = async || {
        let (status, answer) = client.bind(s, &[("p", &near[0]), ("q", &far[0])]).await?;
        ensure!(status == 409, "no link reaches both racks, but: {answer}");
        client.must_bind(s, &[("p", &near[0]), ("q", &near[1])]).await
    };
    s.until("the rack's link to be seen", linked).await?;
    assert_eq!(s.served("q").await?.results()[0]["pool"], rack_name(s, "m"));
    Ok(())
}

async fn topology_in_a_call_overrides_annotations(s: &Sandbox, client: &Client) -> Result<()> {
    let large = add_rack(s, "a", 3, 1).await?;
    let small = add_rack(s, "b", 2, 1).await?;
    let metadata =
        json!({"namespace": s.name, "name": "", "annotations": {"claimant/required-topology": "rack"}});
    let drafts =
        |count| json!({"pods": vec![pod("").template("gpu").with(json!({"metadata": metadata})); count]});
    let with = |count, topology: Value| drafts(count).with(json!({"topology": topology}));
    let nodes = async |request: Value| {
        let answer = client.fit(request).await?;
        anyhow::Ok(BTreeSet::from_iter(names(&answer["pods"]).into_iter().map(str::to_owned)))
    };
    placement(s, client, with(5, json!({}))).await?;
    assert_eq!(nodes(drafts(2)).await?, BTreeSet::from_iter(small));
    assert_eq!(nodes(with(3, json!({"preferred": ["rack"]}))).await?, BTreeSet::from_iter(large));
    assert_eq!(client.fit(with(4, json!({"preferred": ["rack"]}))).await?["fits"], true);
    let refused = client.fit(drafts(4)).await?;
    let words = format!("in one rack; the best, {}, has 3.", rack_name(s, "a"));
    ensure!(text(&refused["message"]).contains(&words), "{refused}");
    assert_eq!(client.fit(with(2, json!({"required": "aisle"}))).await?["reason"], "InvalidGroup");
    for malformed in [json!({"preferred": vec!["rack"; 6]}), json!({"require": "rack"}), json!("rack")] {
        assert_eq!(client.call("/v1/fit", with(2, malformed)).await?.0, 400);
    }
    Ok(())
}

async fn a_call_takes_4096_pods(s: &Sandbox, client: &Client) -> Result<()> {
    add_rack(s, "a", 5, 0).await?;
    let variables =
        Value::from_iter((0..20).map(|index| json!({"name": format!("SETTING_{index}"), "value": "on"})));
    let container = json!({"name": "main", "image": "busybox", "env": variables, "resources": {"requests": {"cpu": "10m"}}});
    let spec = json!({"containers": [container], "nodeSelector": {"sandbox": s.name}});
    let draft = json!({"metadata": {"namespace": s.name}, "spec": spec});
    let placed = placement(s, client, json!({"pods": vec![&draft; 4096]})).await?;
    assert_eq!(items(&placed["pods"]).iter().filter(|pod| pod["node"].is_string()).count(), 4096);
    for (path, entry) in [("/v1/fit", draft), ("/v1/bind", json!({"name": "p", "node": "a"}))] {
        let (status, answer) = client.call(path, json!({"pods": vec![entry; 4097]})).await?;
        ensure!(status == 400 && text(&answer["message"]).contains("4096"), "{status} {answer}");
    }
    Ok(())
}

/// It takes all the memory that calls share, so it runs beside no other.
pub async fn pods_that_never_fit_in_memory_are_not_to_be_sent_again(client: &Client) -> Result<()> {
    let draft = json!({"spec": {"tolerations": vec![json!({}); 400]}});
    let reply = client.endpoint.post("/v1/fit", &json!({"pods": vec![draft; 2000]})).await?;
    ensure!(reply.status == 413 && reply.body.contains("Name the pods"), "{reply:?}");
    Ok(())
}

async fn an_undecided_search_is_no_refusal(s: &Sandbox, client: &Client) -> Result<()> {
    let hard = s.add_node("hard", latin_square()).await?;
    let bare = s.add_node("bare", vec![]).await?;
    s.create(transversal(s, "cells")).await?;
    let stored = s.create(pod("p").claim("cells")).await?;
    let undecided = async || {
        let offer = json!({"Pod": stored, "NodeNames": [hard, bare]});
        let answer = client.endpoint.post("/extender/filter", &offer).await?.json()?;
        ensure!(text(&answer["Error"]).contains("SearchBudgetExceeded"), "{answer}");
        Ok(answer)
    };
    let filtered = s.until("the search to end undecided", undecided).await?;
    let keys =
        |field: &str| Vec::from_iter(filtered[field].as_object().into_iter().flat_map(|nodes| nodes.keys()));
    assert_eq!([keys("FailedNodes"), keys("FailedAndUnresolvableNodes")], [[&hard], [&bare]]);
    assert_eq!(filtered["NodeNames"], json!([]));

    let call = json!({"task": {"Pod": stored}, "node": {"Name": hard}});
    let answer = client.endpoint.post("/volcano/predicate", &call).await?.json()?;
    ensure!(answer["code"] == 1 && text(&answer["status"]).contains("SearchBudgetExceeded"), "{answer}");
    let answer =
        client.fit(json!({"pods": [{"namespace": s.name, "name": "p"}], "nodes": [hard, bare]})).await?;
    assert_eq!(answer["reason"], "SearchBudgetExceeded");
    Ok(())
}
