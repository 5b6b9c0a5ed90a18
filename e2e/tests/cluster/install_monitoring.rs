//! The alert rules and the dashboard.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::Result;
use claimant_e2e::objects::{gpus, pod};
use claimant_e2e::process::{free_port, run};
use claimant_e2e::{ControlPlane, Launch, Release, Sandbox, Setup, items, repository, text, tools};
use serde_json::{Value, json};

fn promtool(arguments: &[&str]) -> Result<String> {
    let mut promtool = Command::new(tools::promtool()?);
    promtool.current_dir(repository("manifests/monitoring")).args(arguments);
    run(promtool)
}

fn read(file: &str) -> Result<String> {
    Ok(fs::read_to_string(repository(file))?)
}

fn alerts() -> Result<Vec<Value>> {
    let file: Value = serde_saphyr::from_str(&read("manifests/monitoring/alerts.yaml")?)?;
    Ok(items(&file["groups"][0]["rules"]).to_vec())
}

fn dashboard_queries() -> Result<Vec<Value>> {
    let dashboard: Value = serde_json::from_str(&read("manifests/monitoring/dashboard.json")?)?;
    Ok(items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"]).to_vec()).collect())
}

/// The names of claimant's metrics in `text`. A histogram counts as one.
fn metrics_in(text: &str) -> BTreeSet<&str> {
    let words = text
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("claimant_"));
    words
        .map(|name| {
            ["_bucket", "_sum", "_count"].iter().find_map(|part| name.strip_suffix(part)).unwrap_or(name)
        })
        .collect()
}

#[test]
fn every_alert_is_valid_tested_and_documented() -> Result<()> {
    promtool(&["check", "rules", "alerts.yaml"])?;
    promtool(&["test", "rules", "alerts.test.yaml"])?;
    for file in ["manifests/monitoring/alerts.test.yaml", "docs/operations.md"] {
        for alert in alerts()? {
            assert!(read(file)?.contains(text(&alert["alert"])), "{file} lacks {}", alert["alert"]);
        }
    }
    Ok(())
}

#[test]
fn the_dashboards_queries_are_valid() -> Result<()> {
    let rule = |(index, query): (usize, &Value)| json!({"record": format!("query_{index}"), "expr": text(&query["expr"]).replace("$__rate_interval", "5m")});
    let rules: Vec<_> = dashboard_queries()?.iter().enumerate().map(rule).collect();
    assert!(!rules.is_empty());
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, json!({"groups": [{"name": "dashboard", "rules": rules}]}).to_string())?;
    promtool(&["check", "rules", &file.path().to_string_lossy()]).map(drop)
}

#[tokio::test]
async fn the_dashboard_the_alerts_and_the_docs_name_the_metrics_that_claimant_has() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_34)).await?;
    plane.install_guard().await?;
    let port = free_port()?;
    let claimant = Launch::solo(&plane).await?.guard(port, port).flags(["--usage-metric"]).start().await?;
    let sandbox = Sandbox::new(&plane.api, "metrics").await?;
    let node = sandbox.add_node("a", gpus(1)).await?;
    sandbox.serve(pod("served").on(&node).template("gpu")).await?;
    sandbox.create(pod("waits").on(&node).template("gpu")).await?;
    claimant
        .until_metric("claimant_waiting_pods", &[("reason", "DevicesInUse")], |count| count == 1.0)
        .await?;
    let page = claimant.get("/metrics").await?.body;
    let samples: String = page.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
    let exported = metrics_in(&samples);

    let expressions =
        |rules: Vec<Value>| rules.iter().map(|rule| format!("{} ", text(&rule["expr"]))).collect::<String>();
    let dashboard = expressions(dashboard_queries()?);
    let alerts = expressions(alerts()?);
    assert_eq!(metrics_in(&dashboard), exported);
    assert_eq!(metrics_in(&read("docs/operations.md")?), exported);
    assert!(metrics_in(&alerts).is_subset(&exported), "{alerts}");

    let queries = dashboard + &alerts;
    let groupings = queries.split(" by (").skip(1).filter_map(|rest| rest.split(')').next());
    for label in groupings.flat_map(|labels| labels.split(", ")) {
        assert!(samples.contains(&format!("{label}=\"")), "no metric has the label {label}");
    }
    Ok(())
}
