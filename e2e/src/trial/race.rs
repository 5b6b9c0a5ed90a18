//! kube-scheduler and claimant race for too few devices.

use std::collections::BTreeMap;
use std::ops::AddAssign;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::objects::{With, gpus, name_of, partitioned_gpu, pod, share_of, shared_nic, template};
use crate::{Api, Sandbox, condition, items, text};

/// Each template, with how many pods per node ask for it: pinned, and left to kube-scheduler.
///
/// Pinned pods alone cannot use all three plain GPUs of a node, so both allocators must work.
const DEMAND: [(&str, usize, usize); 4] = [("plain", 2, 3), ("share", 2, 2), ("half", 2, 2), ("whole", 1, 1)];

/// Nodes that each have three plain GPUs, a NIC with room for two shares, and a GPU that halves.
pub struct Race {
    pub sandbox: Sandbox,
    nodes: Vec<String>,
    shuffle: fastrand::Rng,
}

/// Who served the pods of a round.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub pods: usize,
    pub by_claimant: usize,
    pub by_scheduler: usize,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.pods += other.pods;
        self.by_claimant += other.by_claimant;
        self.by_scheduler += other.by_scheduler;
    }
}

impl Race {
    pub async fn prepare(api: &Api, nodes: usize) -> Result<Self> {
        let sandbox = Sandbox::new(api, "race").await?;
        let class = &sandbox.name;
        let profile = |name: &str| sandbox.request_where(&format!("?profile.orValue('') == '{name}'"));
        sandbox.create(template("plain", [sandbox.request_where("?index.hasValue()")])).await?;
        sandbox.create(template("share", [share_of(class, "5G")])).await?;
        sandbox.create(template("half", [profile("half")])).await?;
        sandbox.create(template("whole", [profile("whole")])).await?;
        let mut names = Vec::new();
        for index in 0..nodes {
            let node = sandbox.add_node(&index.to_string(), Vec::new()).await?;
            let others = gpus(3).into_iter().chain([shared_nic()]).collect();
            sandbox.create(partitioned_gpu(&sandbox.driver, &node, others)).await?;
            names.push(node);
        }
        Ok(Self { sandbox, nodes: names, shuffle: fastrand::Rng::with_seed(1) })
    }

    /// The pods of one round, in the order of their arrival.
    pub fn pods(&mut self) -> Vec<Value> {
        let round = self.shuffle.u16(..);
        let mut pods = Vec::new();
        for node in &self.nodes {
            for (kind, pinned, scheduled) in DEMAND {
                let named = |prefix: &str, index| {
                    pod(&format!("{prefix}-{round}-{node}-{kind}-{index}")).template(kind)
                };
                let here = json!({"spec": {"nodeSelector": {"sandbox": self.sandbox.name}}});
                pods.extend((0..pinned).map(|index| named("pinned", index).on(node).into()));
                pods.extend((0..scheduled).map(|index| named("scheduled", index).with(here.clone())));
            }
        }
        self.shuffle.shuffle(&mut pods);
        pods
    }

    /// Plays a round without faults, and leaves its pods in place.
    pub async fn round(&mut self) -> Result<Tally> {
        let pods = self.pods();
        self.sandbox.create_all(pods).await?;
        self.outcome(|| Ok(())).await
    }

    /// Waits until every device is in use, every pod has one claim, and every pinned pod has an answer.
    /// `tend` runs meanwhile.
    pub(super) async fn outcome(&self, mut tend: impl FnMut() -> Result<()>) -> Result<Tally> {
        let settled = async || {
            tend()?;
            let claims = self.sandbox.claims().list().await?;
            self.ensure_full(&claims)?;
            tally(&self.sandbox.pods().list().await?, &claims)
        };
        self.sandbox.until_within(Duration::from_secs(240), "every device to be used", settled).await
    }

    fn ensure_full(&self, claims: &[Value]) -> Result<()> {
        let mut uses = BTreeMap::<_, usize>::new();
        for result in
            claims.iter().flat_map(|claim| items(&claim["status"]["allocation"]["devices"]["results"]))
        {
            *uses.entry((text(&result["pool"]), text(&result["device"]))).or_default() += 1;
        }
        for node in &self.nodes {
            let count = |device| uses.get(&(node.as_str(), device)).copied().unwrap_or_default();
            let all = |devices: &[&'static str]| devices.iter().all(|device| count(*device) > 0);
            let is_full = all(&["gpu-0", "gpu-1", "gpu-2"])
                && count("nic") >= 2
                && (all(&["whole"]) || all(&["left", "right"]));
            let used: Vec<_> = uses.iter().filter(|((pool, _), _)| pool == node).collect();
            ensure!(is_full, "{node} has room: {used:?}");
        }
        Ok(())
    }
}

fn tally(pods: &[Value], claims: &[Value]) -> Result<Tally> {
    ensure!(claims.len() == pods.len(), "{} pods have {} claims", pods.len(), claims.len());
    let mut nodes = BTreeMap::new();
    for status in claims.iter().map(|claim| &claim["status"]) {
        let node = &status["allocation"]["devices"]["results"][0]["pool"];
        nodes.extend(items(&status["reservedFor"]).iter().map(|consumer| (text(&consumer["name"]), node)));
    }
    let mut tally = Tally { pods: pods.len(), ..Tally::default() };
    for pod in pods {
        let name = name_of(pod);
        let condition = condition(pod);
        let is_pinned = name.starts_with("pinned");
        let devices_on = nodes.get(name);
        ensure!(
            devices_on.is_none_or(|node| **node == pod["spec"]["nodeName"]),
            "{name} is not with its devices"
        );
        let reason = if devices_on.is_some() { "Allocated" } else { "DevicesInUse" };
        ensure!(!is_pinned || condition["reason"] == reason, "{name} should say {reason}: {condition}");
        let winner = if is_pinned { &mut tally.by_claimant } else { &mut tally.by_scheduler };
        *winner += usize::from(devices_on.is_some());
    }
    Ok(tally)
}
