//! Opens the page of `claimant map` in Chromium, and points at a job.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::{Value, json};

use crate::objects::{With, class, gpus, node, pod, running, slice};
use crate::process::{self, Process, free_port};
use crate::{Endpoint, claimant_binary, text};

const DRIVER: &str = "gpu.example.com";
/// A name that would run a script, were it not kept as text.
const HOSTILE: &str = "</td><img src=x onerror=\"document.title='run'\">";

/// A session of WebDriver.
struct Browser {
    driver: Endpoint,
    session: String,
}

/// Needs `chromedriver` on the `PATH`, with its browser.
pub async fn run() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let input = folder.path().join("cluster.json");
    fs::write(&input, json!({"apiVersion": "v1", "kind": "List", "items": cluster()}).to_string())?;
    let mut map = Command::new(claimant_binary()?);
    map.args(["map", "--by=rack", "--output=html", "--filename"]).arg(&input);
    let page = folder.path().join("map.html");
    fs::write(&page, process::run(map)?)?;

    let port = free_port()?;
    let mut command = Command::new("chromedriver");
    command.arg(format!("--port={port}"));
    let _driver = Process::start(command, &folder.path().join("driver.log"))?;
    let browser = Browser::open(port, &folder.path().join("profile").to_string_lossy()).await?;
    let outcome = check(&browser, &format!("file://{}", page.display())).await;
    browser.driver.send(Method::DELETE, &browser.session, "application/json", Vec::new()).await?;
    outcome?;
    println!("ok: the map lights a job's devices, keeps text as text, and loads nothing");
    Ok(())
}

/// Two racks of one node. Job `split` has two GPUs in each, and another job has one.
fn cluster() -> Vec<Value> {
    let in_rack = |name: &str| node(name).with(json!({"metadata": {"labels": {"rack": name}}}));
    let member = |name: &str, job: &str| {
        let owner =
            json!({"apiVersion": "batch/v1", "kind": "Job", "name": job, "uid": job, "controller": true});
        pod(name).with(json!({"metadata": {"resourceVersion": "1", "ownerReferences": [owner]}}))
    };
    let pods = [
        running(member("split-0", "split"), DRIVER, "a", 0..2),
        running(member("split-1", "split"), DRIVER, "b", 0..2),
        running(member("other", HOSTILE), DRIVER, "a", 2..3),
    ];
    let nodes = ["a", "b"].map(|name| [in_rack(name), slice(DRIVER, name, gpus(4))]);
    nodes.into_iter().chain(pods).flatten().chain([class(DRIVER, DRIVER)]).collect()
}

async fn check(browser: &Browser, url: &str) -> Result<()> {
    browser.call("url", json!({"url": url})).await?;
    let lit = "document.querySelectorAll('#map .lit').length";
    let colours = "new Set([...document.querySelectorAll('#map .held')].map(it => getComputedStyle(it).backgroundColor)).size";
    browser.expect(colours, json!(2)).await?;
    browser.expect(lit, json!(0)).await?;

    let device = browser.evaluate("document.querySelector('#map .held')").await?;
    let movement = json!({"type": "pointerMove", "origin": device, "x": 0, "y": 0});
    browser
        .call("actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": [movement]}]}))
        .await?;
    browser.expect(lit, json!(4)).await?;
    let caption = "default/split · devices: 4 · nodes: 2 · racks: 2";
    browser.expect("document.getElementById('pointed').textContent", json!(caption)).await?;

    browser.evaluate("document.getElementById('by-namespace').click()").await?;
    browser.expect(colours, json!(1)).await?;
    browser.expect(&format!("document.body.textContent.includes({})", json!(HOSTILE)), json!(true)).await?;
    let traces = "[document.title, document.images.length, performance.getEntriesByType('resource').length]";
    browser.expect(traces, json!(["claimant map", 0, 0])).await
}

impl Browser {
    async fn open(port: u16, profile: &str) -> Result<Self> {
        let driver = Endpoint::plain(port)?;
        let listening = async {
            while driver.get("/status").await.is_err() {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), listening)
            .await
            .context("chromedriver does not listen")?;
        let quiet =
            ["headless", "disable-gpu", "no-first-run", "disable-background-networking", "disable-sync"];
        let mut flags = Vec::from(quiet.map(String::from));
        flags.extend(["disable-component-update".into(), format!("user-data-dir={profile}")]);
        // Chromium does not start as root with its sandbox.
        flags.extend(rustix::process::geteuid().is_root().then(|| "no-sandbox".into()));
        let capabilities = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        let reply = driver.post("/session", &capabilities).await?;
        ensure!(reply.status == 200, "cannot start the browser: {}", reply.body);
        Ok(Self { session: format!("/session/{}", text(&reply.json()?["value"]["sessionId"])), driver })
    }

    async fn call(&self, command: &str, body: Value) -> Result<Value> {
        let reply = self.driver.post(&format!("{}/{command}", self.session), &body).await?;
        ensure!(reply.status == 200, "{command}: {}", reply.body);
        Ok(reply.json()?["value"].take())
    }

    async fn evaluate(&self, expression: &str) -> Result<Value> {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    async fn expect(&self, expression: &str, expected: Value) -> Result<()> {
        let found = self.evaluate(expression).await?;
        ensure!(found == expected, "{expression} is {found}, not {expected}");
        Ok(())
    }
}
