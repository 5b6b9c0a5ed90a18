//! One side's turn on the stage.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::side::{Running, Side};
use super::stage::Stage;
use super::{Bench, floor};
use crate::objects::{name_of, pod};
use crate::{Change, OverlapWatcher, items, text};

/// No step of any side takes nearly this long.
const LIMIT: Duration = Duration::from_secs(300);

pub struct Round<'a> {
    bench: &'a Bench,
    stage: &'a Stage,
    side: Side,
    pub running: Running,
    /// How many claims the pods have between them, if they share any.
    pub distinct_claims: usize,
    created: AtomicUsize,
    pods: watch::Receiver<Pods>,
    watcher: Option<OverlapWatcher>,
    _watch: JoinSet<()>,
}

/// What the watch has shown of the round's pods.
#[derive(Default)]
pub struct Pods {
    /// Names and nodes, in the order of being served.
    pub served: Vec<(String, String)>,
    /// Pods that were served (true), or told that they wait.
    pub answered: HashMap<String, bool>,
}

/// How fast some pods were served, and the milliseconds of CPU that each took.
pub struct Cost {
    pub rate: f64,
    pub cpu: f64,
    pub scheduler_cpu: f64,
    /// Only until the clock stopped.
    pub profile: Profile,
}

/// Where the CPU goes, in milliseconds.
#[derive(Clone, Copy)]
pub struct Profile {
    /// The API server and etcd.
    pub server: f64,
    /// kube-scheduler and the claim controller.
    pub stock: f64,
    pub claimant: f64,
}

impl<'a> Round<'a> {
    pub async fn begin(bench: &'a Bench, stage: &'a Stage, side: Side) -> Result<Self> {
        Self::begin_with(bench, stage, side, Running::start(&stage.plane, side).await?).await
    }

    pub async fn begin_with(
        bench: &'a Bench,
        stage: &'a Stage,
        side: Side,
        running: Running,
    ) -> Result<Self> {
        let (sender, pods) = watch::channel(Pods::default());
        let mut watch = JoinSet::new();
        watch.spawn(stage.sandbox.pods().follow(move |change| match change {
            Change::Listed(all) => sender.send_modify(|pods| all.iter().for_each(|pod| pods.note(side, pod))),
            Change::Applied(pod) => sender.send_modify(|pods| pods.note(side, &pod)),
            Change::Deleted(_) => {}
        }));
        let round = Self {
            bench,
            stage,
            side,
            running,
            distinct_claims: usize::MAX,
            created: 0.into(),
            pods,
            watcher: None,
            _watch: watch,
        };
        if side != Side::Floor {
            round.warm_up().await?;
        }
        round.settle().await?;
        Ok(round)
    }

    async fn warm_up(&self) -> Result<()> {
        let pods = self.stage.warm_up.pods();
        self.stage.warm_up.create(self.pod_named("warm-up", &self.stage.warm_up_node, "gpu")).await?;
        pods.until("warm-up", "to be served", |pod| self.side.has_served(pod)).await.map(drop)
    }

    /// Records every version of every claim. Where nothing is released, the final state tells as much.
    pub async fn watch_claims(&mut self) -> Result<()> {
        self.watcher = Some(OverlapWatcher::start(&self.stage.sandbox).await?);
        Ok(())
    }

    /// The next pod. `node` counts only for a side that does not choose nodes.
    pub fn pod(&self, node: &str, template: &str) -> Value {
        self.pod_named(&format!("pod-{}", self.created.fetch_add(1, Ordering::Relaxed)), node, template)
    }

    fn pod_named(&self, name: &str, node: &str, template: &str) -> Value {
        let pod = pod(name).template(template);
        if self.side.schedules() { pod.into() } else { pod.on(node).into() }
    }

    /// `count` pods that each want a GPU, dealt out over the first `nodes` nodes.
    pub fn pods(&self, count: usize, nodes: usize) -> Vec<Value> {
        (0..count).map(|_| self.pod(&Stage::node(self.created() % nodes), "gpu")).collect()
    }

    /// Creates the pods, and waits until every pod of the round is served.
    pub async fn burst(&self, pods: Vec<Value>) -> Result<Cost> {
        let count = pods.len();
        let serve = async {
            match self.side {
                Side::Floor => floor::serve(&self.stage.sandbox, pods).await?,
                _ => self.stage.sandbox.create_all(pods).await?,
            }
            self.until(|pods| pods.served.len() == self.created()).await
        };
        self.cost(count, serve).await
    }

    /// The clock stops when `work` does. CPU counts until its trailing writes, such as events, are done too.
    pub async fn cost(&self, count: usize, work: impl Future<Output = Result<()>>) -> Result<Cost> {
        let cpu = self.running.cpu()?;
        let scheduler_cpu = self.running.scheduler_cpu()?;
        let start = Instant::now();
        let before = self.profile()?;
        work.await?;
        let rate = count as f64 / start.elapsed().as_secs_f64();
        let after = self.profile()?;
        let spent = |part: fn(Profile) -> f64| (part(after) - part(before)) / count as f64;
        let profile = Profile {
            server: spent(|p| p.server),
            stock: spent(|p| p.stock),
            claimant: spent(|p| p.claimant),
        };
        // At its default rate limit, the claim controller is behind for long after.
        if !self.side.is_rate_limited() {
            self.settle().await?;
        }
        let each = |total: Duration| total.as_secs_f64() * 1000.0 / count as f64;
        let scheduler_cpu = each(self.running.scheduler_cpu()? - scheduler_cpu);
        Ok(Cost { rate, cpu: each(self.running.cpu()? - cpu), scheduler_cpu, profile })
    }

    fn profile(&self) -> Result<Profile> {
        let [server, stock, claimant] =
            [self.stage.plane.cpu()?, self.running.stock_cpu()?, self.running.claimant_cpu()?]
                .map(|cpu| cpu.as_secs_f64() * 1000.0);
        Ok(Profile { server, stock, claimant })
    }

    pub fn created(&self) -> usize {
        self.created.load(Ordering::Relaxed)
    }

    pub fn count_served(&self) -> usize {
        self.pods.borrow().served.len()
    }

    /// The name and node of the pod that was served `index`th.
    pub fn served(&self, index: usize) -> Result<(String, String)> {
        self.pods.borrow().served.get(index).cloned().context("too few pods are served")
    }

    pub async fn until(&self, test: impl FnMut(&Pods) -> bool) -> Result<()> {
        let mut pods = self.pods.clone();
        let passed = matches!(tokio::time::timeout(LIMIT, pods.wait_for(test)).await, Ok(Ok(_)));
        let side = self.side;
        let served = self.pods.borrow().served.len();
        ensure!(
            passed,
            "{side} stalled with {served} of {} served\n{}",
            self.created(),
            self.stage.sandbox.log_excerpt()
        );
        Ok(())
    }

    /// Waits until the side neither computes nor writes. One that never rests shows it in its figures.
    pub async fn settle(&self) -> Result<()> {
        let window = self.bench.span(Duration::from_millis(250));
        let deadline = Instant::now() + self.bench.span(Duration::from_secs(40));
        while Instant::now() < deadline {
            let cpu = self.running.cpu()?;
            let revision = self.stage.revision().await?;
            tokio::time::sleep(window).await;
            if self.running.cpu()? - cpu < window / 20 && self.stage.revision().await? == revision {
                break;
            }
        }
        Ok(())
    }

    /// Checks the allocations, stops the side and clears the stage.
    pub async fn finish(self) -> Result<()> {
        let watcher = match self.watcher {
            Some(watcher) => watcher,
            None => OverlapWatcher::start(&self.stage.sandbox).await?,
        };
        let findings = watcher.findings().await?;
        let side = self.side;
        let served = self.pods.borrow().served.len();
        ensure!(
            findings.allocations >= served.min(self.distinct_claims),
            "{side} served {served} pods with {} allocations",
            findings.allocations
        );
        if side.is_stock() {
            let mut figures = self.bench.figures.lock();
            figures.stock_overlaps += findings.overlaps.len();
            figures.stock_allocations += findings.allocations;
        } else {
            findings.ensure_clean(0).with_context(|| side.to_string())?;
        }
        drop((watcher, self.running, self._watch));
        self.stage.reset().await
    }
}

impl Pods {
    fn note(&mut self, side: Side, pod: &Value) {
        let name = name_of(pod).to_owned();
        if side.has_served(pod) {
            if self.answered.insert(name.clone(), true) != Some(true) {
                self.served.push((name, text(&pod["spec"]["nodeName"]).to_owned()));
            }
        } else if items(&pod["status"]["conditions"]).iter().any(|condition| condition["status"] == "False") {
            self.answered.entry(name).or_default();
        }
    }
}
