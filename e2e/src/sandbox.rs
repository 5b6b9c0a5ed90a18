//! A corner of a cluster, so that many scenarios can share one control plane.

use std::ops::Deref;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use futures::future::LocalBoxFuture;
use futures::{FutureExt, StreamExt, stream};
use serde_json::{Value, json};

use crate::objects::{self, With, consumer, name_of};
use crate::{Api, items, text};

/// A namespace, with a driver and a device class that nobody else uses.
///
/// It starts with the template `gpu`, which asks for one device of the class.
pub struct Sandbox {
    api: Api,
    /// Also the name of the namespace and of the class.
    pub name: String,
    pub driver: String,
}

impl Deref for Sandbox {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// A pod whose claims are all allocated and reserved for it.
#[derive(Debug)]
pub struct Served {
    pub pod: Value,
    /// In the order of the pod's entries.
    pub claims: Vec<Value>,
}

impl Served {
    pub fn results(&self) -> Vec<&Value> {
        self.claims
            .iter()
            .flat_map(|claim| items(&claim["status"]["allocation"]["devices"]["results"]))
            .collect()
    }

    /// Each device as `POOL/DEVICE`.
    pub fn devices(&self) -> Vec<String> {
        self.results()
            .iter()
            .map(|result| format!("{}/{}", text(&result["pool"]), text(&result["device"])))
            .collect()
    }

    /// The name of the first claim.
    pub fn claim_name(&self) -> &str {
        self.claims.first().map_or("", name_of)
    }
}

/// claimant's condition on a pod, or null.
pub fn condition(pod: &Value) -> &Value {
    let ours = |condition: &&Value| condition["type"] == "claimant/DevicesAllocated";
    items(&pod["status"]["conditions"]).iter().find(ours).unwrap_or(&Value::Null)
}

impl Sandbox {
    pub async fn new(api: &Api, name: &str) -> Result<Self> {
        let sandbox = Self::existing(api, name, &format!("{name}.example.com"));
        api.create(objects::object("v1", "Namespace", name)).await?;
        sandbox.create(objects::class(name, &sandbox.driver)).await?;
        sandbox.create(objects::template("gpu", [sandbox.request(1)])).await?;
        Ok(sandbox)
    }

    /// A namespace that is there already. Nothing is created.
    pub fn existing(api: &Api, name: &str, driver: &str) -> Self {
        Self { api: api.namespaced(name), name: name.to_owned(), driver: driver.to_owned() }
    }

    /// The request `gpu`, for one device whose attributes pass `test`, as in `index == 1`.
    pub fn request_where(&self, test: &str) -> Value {
        objects::request_where("gpu", &self.name, &format!("device.attributes['{}'].{test}", self.driver))
    }

    /// The request `gpu`, for `count` devices of this sandbox's class.
    pub fn request(&self, count: usize) -> Value {
        objects::request("gpu", &self.name, count)
    }

    /// Creates a node labelled `sandbox=NAME` with a pool of `devices`, and returns the name of both.
    pub async fn add_node(&self, suffix: &str, devices: Vec<Value>) -> Result<String> {
        let name = format!("{}-{suffix}", self.name);
        self.create(objects::node(&name).with(json!({"metadata": {"labels": {"sandbox": self.name}}})))
            .await?;
        if !devices.is_empty() {
            self.create(objects::slice(&self.driver, &name, devices)).await?;
        }
        Ok(name)
    }

    /// Creates a pod, and waits until it is [served](Self::served).
    pub async fn serve(&self, pod: impl Into<Value>) -> Result<Served> {
        self.served(name_of(&self.create(pod).await?)).await
    }

    /// Waits for the pod's condition to be true, and requires its claims to bear that out.
    pub async fn served(&self, name: &str) -> Result<Served> {
        let pod = self.pods().until(name, "to be served", |pod| condition(pod)["status"] == "True").await?;
        let mut claims = Vec::new();
        for entry in items(&pod["spec"]["resourceClaims"]) {
            let recorded = items(&pod["status"]["resourceClaimStatuses"]).iter();
            let mut sources =
                [entry].into_iter().chain(recorded.filter(|status| status["name"] == entry["name"]));
            let claim = sources.find_map(|source| source["resourceClaimName"].as_str());
            let claim =
                self.claims().get(claim.with_context(|| format!("no claim for {entry}: {pod}"))?).await?;
            let status = &claim["status"];
            ensure!(
                items(&status["reservedFor"]).contains(&consumer(&pod)),
                "not reserved for {name}: {claim}"
            );
            let node = status.pointer("/allocation/nodeSelector/nodeSelectorTerms/0/matchFields/0/values/0");
            ensure!(
                node.is_none_or(|node| *node == pod["spec"]["nodeName"]),
                "not on {name}'s node: {claim}"
            );
            claims.push(claim);
        }
        Ok(Served { pod, claims })
    }

    /// Waits until the pod waits for `reason`, with a message that has all of `words`, and returns that.
    pub async fn waiting(&self, name: &str, reason: &str, words: &[&str]) -> Result<String> {
        let says_so = |pod: &Value| {
            let condition = condition(pod);
            let has_words = words.iter().all(|word| text(&condition["message"]).contains(word));
            condition["status"] == "False" && condition["reason"] == reason && has_words
        };
        let pod = self.pods().until(name, &format!("to wait with {reason} {words:?}"), says_so).await?;
        Ok(text(&condition(&pod)["message"]).to_owned())
    }

    /// Ends a pod as the kubelet would.
    pub async fn finish(&self, pod: &str) -> Result<()> {
        self.pods().patch_status(pod, json!({"phase": "Succeeded"})).await.map(drop)
    }

    /// Deletes every pod, and waits until the claims have followed. That takes the garbage collector.
    pub async fn clear(&self) -> Result<()> {
        self.api.request(http::Method::DELETE, &self.pods().path, &json!({"gracePeriodSeconds": 0})).await?;
        self.claims().until_all("every claim to go", <[Value]>::is_empty).await.map(drop)
    }

    /// Waits for an event about the object `name`.
    pub async fn event(&self, name: &str, reason: &str) -> Result<Value> {
        let is_it = |event: &Value| event["involvedObject"]["name"] == name && event["reason"] == reason;
        let what = format!("the event {reason} on {name}");
        let events = self.events().until_all(&what, |events| events.iter().any(is_it)).await?;
        events.into_iter().find(is_it).context(what)
    }
}

/// A named test that runs in a sandbox, given what it needs of the surrounding test.
pub struct Scenario<C> {
    pub name: &'static str,
    pub run: for<'a> fn(&'a Sandbox, &'a C) -> LocalBoxFuture<'a, Result<()>>,
}

/// Lists functions of the form `async fn(&Sandbox, &Context) -> Result<()>` as [`Scenario`]s.
#[macro_export]
macro_rules! scenarios {
    ($($function:ident),* $(,)?) => {
        vec![$($crate::Scenario {
            name: stringify!($function),
            run: |sandbox, context| Box::pin($function(sandbox, context)),
        }),*]
    };
}

/// Runs scenarios side by side, and names each one that fails or panics.
///
/// `CLAIMANT_E2E_SCENARIO` keeps only those whose name contains it.
pub async fn run_scenarios<C>(api: &Api, context: &C, scenarios: Vec<Scenario<C>>) -> Result<()> {
    run_at_most(24, api, context, scenarios).await
}

/// Like [`run_scenarios`], but one after the other: for those that start or disturb claimant.
pub async fn run_in_turn<C>(api: &Api, context: &C, scenarios: Vec<Scenario<C>>) -> Result<()> {
    run_at_most(1, api, context, scenarios).await
}

async fn run_at_most<C>(at_once: usize, api: &Api, context: &C, scenarios: Vec<Scenario<C>>) -> Result<()> {
    // A scenario may run twice on one control plane.
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    let only = std::env::var("CLAIMANT_E2E_SCENARIO").unwrap_or_default();
    let run = async |scenario: Scenario<C>| {
        // Short enough for a driver's name, and leaves room for the suffixes of nodes.
        let name: String = scenario.name.replace('_', "-").chars().take(36).collect();
        let name = &format!("{name}{}", SERIAL.fetch_add(1, Ordering::Relaxed));
        let play = async { (scenario.run)(&Sandbox::new(api, name).await?, context).await };
        let panicked = |_| Err(anyhow!("panicked, as printed above\n{}", api.namespaced(name).log_excerpt()));
        let error = AssertUnwindSafe(play).catch_unwind().await.unwrap_or_else(panicked).err()?;
        Some(format!("FAILED {}: {error:#}", scenario.name))
    };
    let chosen = scenarios.into_iter().filter(|scenario| scenario.name.contains(&only));
    let outcomes: Vec<_> = stream::iter(chosen).map(run).buffer_unordered(at_once).collect().await;
    let failures: Vec<_> = outcomes.iter().flatten().map(String::as_str).collect();
    ensure!(
        failures.is_empty(),
        "{} of {} scenarios failed\n\n{}",
        failures.len(),
        outcomes.len(),
        failures.join("\n\n")
    );
    Ok(())
}
