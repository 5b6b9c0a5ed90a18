//! What `fit` and Volcano's calls answer, and what bad input gets.

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, gpus, pod};
use claimant_e2e::{Sandbox, Scenario, scenarios, text};
use http::Method;
use serde_json::{Value, json};

use super::{Client, binding, names, node_of, schema};

pub fn scenarios() -> Vec<Scenario<Client>> {
    scenarios![
        fit_ranks_explains_and_holds_nothing,
        a_bound_pod_counts_at_once,
        bad_calls_change_nothing,
        malformed_bodies_get_each_protocols_error,
        volcano_is_answered_in_its_format,
    ]
}

async fn fit_ranks_explains_and_holds_nothing(s: &Sandbox, client: &Client) -> Result<()> {
    let large = s.add_node("a", gpus(4)).await?;
    let small = s.add_node("b", gpus(1)).await?;
    let bare = s.add_node("c", vec![]).await?;
    s.create(pod("p").template("gpu")).await?;
    client.until_fits(s, "p", &[&small, &large]).await?;

    let volume = json!({"name": "data", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}});
    let inline = pod("draft")
        .template("gpu")
        .with(json!({"metadata": {"namespace": s.name}, "spec": {"volumes": [volume]}}));
    let answer = client.fit(json!({"pods": [inline], "nodes": [large, bare, "absent"]})).await?;
    let found = &answer["pods"][0];
    assert_eq!((&found["node"], &found["unchecked"]), (&json!(large), &json!(["spec.volumes"])));
    assert_eq!(names(&found["refused"]), ["absent", &bare]);
    assert_eq!(
        [&found["refused"][0]["reason"], &found["refused"][1]["reason"]],
        ["NodeNotFound", "NoMatchingDevices"]
    );

    let group = |size| json!({"pods": vec![inline.clone().with(json!({"metadata": {"name": ""}})); size]});
    assert_eq!(client.fit(group(5)).await?["fits"], true);
    assert_eq!(client.fit(group(6)).await?["reason"], "DevicesInUse");
    assert_eq!(s.claims().list().await?, [Value::Null; 0]);
    Ok(())
}

async fn a_bound_pod_counts_at_once(s: &Sandbox, client: &Client) -> Result<()> {
    let node = s.add_node("a", vec![]).await?;
    let container = json!({"name": "main", "image": "busybox", "resources": {"requests": {"cpu": "40"}}});
    let spec = json!({"spec": {"containers": [container], "nodeSelector": {"sandbox": s.name}}});
    s.create_all(["first", "second"].map(|name| pod(name).with(spec.clone()))).await?;
    client.until_fits(s, "second", &[&node]).await?;
    ensure!(client.bind(s, &[("first", &node)]).await?.0 == 200);
    let answer =
        client.fit(json!({"pods": [{"namespace": s.name, "name": "second"}], "nodes": [node]})).await?;
    assert_eq!(answer["reason"], "InsufficientResources");
    client.must_bind(s, &[("first", &node)]).await
}

async fn bad_calls_change_nothing(s: &Sandbox, client: &Client) -> Result<()> {
    let a = s.add_node("a", gpus(2)).await?;
    let b = s.add_node("b", gpus(2)).await?;
    s.serve(pod("placed").on(&a).template("gpu")).await?;
    s.create(pod("plain").on(&a)).await?;
    s.create(pod("gated").with(json!({"spec": {"schedulingGates": [{"name": "example.com/wait"}]}}))).await?;
    let before = s.create(pod("p").template("gpu")).await?;
    let mut wrong_uid = binding(s, &[("p", &b)]);
    wrong_uid["pods"][0]["uid"] = "another".into();
    let cases = [
        ("/v1/fit", json!({"pods": [{"namespace": s.name, "name": "absent"}]}), 404, "absent does not exist"),
        (
            "/v1/fit",
            json!({"pods": [{"namespace": s.name, "name": "../../secrets/x"}]}),
            404,
            "does not exist",
        ),
        ("/v1/fit", json!({"pods": []}), 400, "pods"),
        ("/v1/fit", json!({"pods": [{"name": "p"}], "node": [a]}), 400, "unknown field `node`"),
        ("/v1/fit", json!({"pods": [{"spec": 7}]}), 400, "pods[0]"),
        ("/v1/bind", json!({"pods": [{"name": "p"}]}), 400, "missing field `node`"),
        ("/v1/bind", binding(s, &[("p", &b)]).with(json!({"timeoutSeconds": 0})), 400, "timeoutSeconds"),
        ("/v1/bind", binding(s, &[("p", &b), ("absent", &b)]), 404, "absent does not exist"),
        ("/v1/bind", binding(s, &[("p", "nowhere")]), 404, "Node nowhere does not exist"),
        ("/v1/bind", wrong_uid, 409, "not another"),
        ("/v1/bind", binding(s, &[("p", &a), ("p", &b)]), 409, "named twice"),
        ("/v1/bind", binding(s, &[("placed", &b)]), 409, "already bound"),
        ("/v1/bind", binding(s, &[("p", &b), ("plain", &b)]), 409, "already bound"),
        ("/v1/bind", binding(s, &[("p", &b), ("gated", &b)]), 409, "scheduling gates"),
    ];
    for (path, request, expected, words) in cases {
        let (status, answer) = client.call(path, request.clone()).await?;
        ensure!(
            status == expected && text(&answer["message"]).contains(words),
            "{request}: {status} {answer}"
        );
    }
    assert_eq!(s.pods().get("p").await?, before);
    assert_eq!(s.claims().list().await?.len(), 1);
    Ok(())
}

async fn malformed_bodies_get_each_protocols_error(_: &Sandbox, client: &Client) -> Result<()> {
    let send =
        async |path: &str, body| client.endpoint.send(Method::POST, path, "application/json", body).await;
    let protocols = [
        ("/v1/fit", 400, "message"),
        ("/v1/bind", 400, "message"),
        ("/extender/filter", 200, "Error"),
        ("/extender/bind", 200, "Error"),
        ("/extender/prioritize", 400, "Error"),
        ("/extender/preempt", 400, "Error"),
        ("/volcano/predicate", 200, "status"),
        ("/volcano/prioritize", 200, "errorMessage"),
    ];
    for (path, status, field) in protocols {
        for body in [&b"{\"pods\": "[..], b"{}", b"\xff", &[b'['; 100_000]] {
            let reply = send(path, body.to_vec()).await?;
            ensure!(reply.status == status && !text(&reply.json()?[field]).is_empty(), "{path}: {reply:?}");
        }
    }
    assert_eq!(send("/v1/fit", vec![b' '; (64 << 20) + 1]).await?.status, 413);
    assert_eq!(client.endpoint.get("/v1/fit").await?.status, 405);
    assert_eq!(client.endpoint.get("/v1/absent").await?.json()?["reason"], "NotFound");
    assert_eq!(client.endpoint.get("/v1/openapi.json").await?.json()?, *schema::DOCUMENT);
    Ok(())
}

async fn volcano_is_answered_in_its_format(s: &Sandbox, client: &Client) -> Result<()> {
    let large = s.add_node("a", gpus(4)).await?;
    let small = s.add_node("b", gpus(1)).await?;
    let bare = s.add_node("c", vec![]).await?;
    let stored = s.create(pod("p").template("gpu")).await?;
    client.until_fits(s, "p", &[&small, &large]).await?;
    let task = |pod: &Value| json!({"UID": pod["metadata"]["uid"], "Job": "job", "Resreq": {"MilliCPU": 0}, "Pod": pod});
    let node =
        |name: &str| json!({"Name": name, "Node": {"metadata": {"name": name}}, "Idle": null, "Tasks": {}});
    let predicate = async |pod: &Value, name: &str| {
        client
            .endpoint
            .post("/volcano/predicate", &json!({"task": task(pod), "node": node(name)}))
            .await?
            .json()
    };
    assert_eq!(predicate(&stored, &small).await?, json!({"status": "", "code": 0}));
    assert_eq!(predicate(&stored, &bare).await?["code"], 3);
    assert_eq!(predicate(&pod("plain").into(), &bare).await?["status"], "");
    // On a large cluster the nodes' pods make the body larger than any that we keep whole.
    let crowded =
        |index| node(&format!("crowded-{index}")).with(json!({"Tasks": {"t": "x".repeat(1 << 20)}}));
    let nodes: Vec<_> = (0..70).map(crowded).chain([node(&large), node(&small)]).collect();
    let request = json!({"task": task(&stored), "nodes": nodes});
    let scores = client.endpoint.post("/volcano/prioritize", &request).await?.json()?;
    ensure!(
        scores["nodeScore"][&small].as_f64() > scores["nodeScore"][&large].as_f64()
            && scores["errorMessage"] == "",
        "{scores}"
    );

    let target =
        json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "p"}, "target": {"name": small}});
    s.pods().post("p/binding", target).await?;
    assert_eq!(node_of(&s.served("p").await?.pod), small);
    let refused = predicate(&s.create(pod("q").template("gpu")).await?, &small).await?;
    ensure!(refused["code"] == 2 && text(&refused["status"]).contains("DevicesInUse"), "{refused}");
    Ok(())
}
