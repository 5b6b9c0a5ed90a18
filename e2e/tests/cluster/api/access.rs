//! TLS, client certificates and the standby replica.

use anyhow::{Result, ensure};
use claimant_e2e::objects::{With, gpus, pod};
use claimant_e2e::process::free_port;
use claimant_e2e::{Authority, ControlPlane, Endpoint, Launch, Sandbox};
use serde_json::{Value, json};

use super::{Client, binding, node_of};

pub async fn certificates_hold_through_a_standby(plane: &ControlPlane) -> Result<()> {
    let s = &Sandbox::new(&plane.api, "access").await?;
    let node = s.add_node("a", gpus(2)).await?;
    s.create_all(["p", "q"].map(|name| pod(name).template("gpu"))).await?;
    let authority = Authority::new()?;
    let folder = plane.path("api");
    authority.issue_into("claimant", &folder)?;
    let trusted = authority.issue("scheduler")?;
    let stranger = Authority::new()?.issue("scheduler")?;
    let replica = async |more: &[&str]| {
        let port = free_port()?;
        let flags = [
            format!("--api-listen=127.0.0.1:{port}"),
            format!("--api-cert-dir={}", folder.display()),
            format!("--api-client-ca={}", folder.join("ca.crt").display()),
            "--create-claims=always".into(),
        ];
        anyhow::Ok((Launch::new(plane).await?.flags(flags).flags(more.iter().copied()).start().await?, port))
    };
    let client = |port, identity| {
        anyhow::Ok(Client { endpoint: Endpoint::tls(port, &authority.pem(), identity)?, port })
    };
    let fit = json!({"pods": [{"namespace": s.name, "name": "p"}]});

    let (leader, leader_port) = replica(&[]).await?;
    leader.until_metric("claimant_leader", &[], |leads| leads == 1.0).await?;
    let (standby, port) = replica(&["--api-anonymous-reads"]).await?;
    for identity in [None, Some(&stranger)] {
        ensure!(
            client(leader_port, identity)?.endpoint.post("/v1/fit", &fit).await.is_err(),
            "the handshake succeeded"
        );
    }
    client(port, Some(&trusted))?.must_bind(s, &[("p", &node)]).await?;

    leader.stop().await?;
    standby.until_metric("claimant_leader", &[], |leads| leads == 1.0).await?;
    let anonymous = client(port, None)?;
    assert_eq!(anonymous.fit(fit.clone()).await?["fits"], true);
    assert_eq!(anonymous.call("/v1/bind", binding(s, &[("q", &node)])).await?.0, 403);
    let request = json!({"PodNamespace": s.name, "PodName": "q", "Node": node});
    assert_eq!(anonymous.endpoint.post("/extender/bind", &request).await?.status, 403);
    ensure!(
        client(port, Some(&stranger))?.endpoint.post("/v1/fit", &fit).await.is_err(),
        "a stranger's certificate passed"
    );
    assert_eq!(node_of(&s.pods().get("q").await?), "");
    client(port, Some(&trusted))?.must_bind(s, &[("q", &node)]).await?;

    let holder = s.served("q").await?.claim_name().to_owned();
    for count in [1, 2] {
        let draft = |index| {
            pod(&format!("r{index}")).template("gpu").with(json!({"metadata": {"namespace": s.name}}))
        };
        let fit = json!({"pods": Value::from_iter((0..count).map(draft)), "nodes": [node]});
        let told = client(port, Some(&trusted))?.fit(fit.clone()).await?;
        let guessed = anonymous.fit(fit).await?;
        ensure!(told.to_string().contains(&holder), "{told}");
        ensure!(guessed["reason"] == "DevicesInUse" && !guessed.to_string().contains(&holder), "{guessed}");
    }

    let urgent = pod("urgent")
        .template("gpu")
        .with(json!({"metadata": {"namespace": s.name}, "spec": {"priority": 1}}));
    let preempting = json!({"pods": [urgent], "nodes": [node], "preempt": true});
    assert_eq!(
        client(port, Some(&trusted))?.fit(preempting.clone()).await?["victims"][0]["namespace"],
        s.name
    );
    assert_eq!(anonymous.fit(preempting).await?["victims"], json!([{"node": node}]));

    let successor = Authority::new()?;
    successor.issue_into("claimant", &folder)?;
    let renewed = Endpoint::tls(port, &successor.pem(), Some(&successor.issue("scheduler")?))?;
    s.until("the new certificates", async || renewed.post("/v1/fit", &fit).await).await?;
    let with_the_old_client = Endpoint::tls(port, &successor.pem(), Some(&trusted))?;
    ensure!(with_the_old_client.post("/v1/fit", &fit).await.is_err(), "the old authority is still trusted");
    Ok(())
}
