//! What waits, in the controller's order, and when it will start. The starts come from a replay of the present, in which every
//! pod runs to its limit and nothing new arrives.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use serde::Serialize;

use super::{gap::Gap, waiting, world::World};
use crate::{
    claims::Needs,
    model::{GroupName, Kind, Name, Pod, PodKey, Timestamp, Version, whole_seconds},
    reconcile::{Unit, own_node, serving_order_of, victims_under},
    replay::{Mode, Replay, Setup, Workloads},
    scheduler::{
        Scenario,
        victims::{Method, Rules},
    },
};

/// A forecast looks no further ahead than this many turns of the controller.
const MAX_TURNS: u64 = 200_000;
/// For so many entries without a start, the pods that they wait for are sought.
const MAX_SEARCHES: usize = 32;

/// All that `queue` says.
#[derive(Serialize)]
pub struct Queue {
    pub waiting: Vec<QueueEntry>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unseen: Vec<Gap>,
}

/// A group that waits, or a single pod.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueEntry {
    pub namespace: Name,
    pub name: Name,
    pub pods: usize,
    pub priority: i32,
    pub reason: Name,
    /// When the oldest of its pods was created.
    pub since: Option<Timestamp>,
    #[serde(flatten)]
    pub outlook: Outlook,
}

/// Where a group or a pod stands in line, and when it starts.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outlook {
    /// From 1, among all that could be read.
    pub position: usize,
    pub expected_start: Option<Timestamp>,
    /// Without a start: the pods that have no limit, and would have to end first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<String>,
}

/// The waiting pods of one [`Unit`].
struct InLine {
    unit: Unit,
    pods: Vec<Arc<Pod>>,
    reason: Name,
}

impl Queue {
    /// The entries of every namespace, or of one.
    pub fn of(world: &World, only: Option<&str>) -> Self {
        let is_asked = |it: &InLine| only.is_none_or(|only| it.unit.namespace() == only);
        let entry = |(it, outlook): (InLine, Outlook)| QueueEntry {
            namespace: it.unit.namespace().clone(),
            name: it.name(),
            pods: it.pods.len(),
            priority: it.pods.iter().map(|pod| world.ledger().priority_of(pod)).min().unwrap_or_default(),
            since: it.pods.iter().map(|pod| pod.created).min().filter(|it| *it != Timestamp::default()),
            reason: it.reason,
            outlook,
        };
        Self {
            waiting: outlooks(world, is_asked).into_iter().map(entry).collect(),
            unseen: world.gaps.clone(),
        }
    }
}

impl Outlook {
    /// Those of the pods among these that wait.
    pub fn of_pods(world: &World, pods: &HashSet<&PodKey>) -> HashMap<PodKey, Self> {
        // Files that people write are at no moment in time.
        if pods.is_empty() || world.pods.iter().all(|pod| pod.version == Version::default()) {
            return HashMap::new();
        }
        let found = outlooks(world, |it| it.pods.iter().any(|pod| pods.contains(&pod.key)));
        let by_pod = |(it, outlook): (InLine, Self)| {
            it.pods.into_iter().map(move |pod| (pod.key.clone(), outlook.clone()))
        };
        found.into_iter().flat_map(by_pod).collect()
    }
}

impl InLine {
    /// A group goes by the name of its outermost workload.
    fn name(&self) -> Name {
        let group = match &self.unit {
            Unit::Pod(key) => return key.name.clone(),
            Unit::Gang(group) => &group.name,
        };
        match group {
            GroupName::Replica { set, index } => format!("{set}-{index}").into(),
            GroupName::Controller { name, .. }
            | GroupName::Pod(name)
            | GroupName::KueueWorkload(name)
            | GroupName::Move(name) => name.clone(),
            GroupName::PodGroup(name) | GroupName::Label(name) => {
                let workload = |pod: &Arc<Pod>| pod.workloads().next().map(|key| key.name);
                let first = self.pods.first().and_then(workload);
                first
                    .clone()
                    .filter(|_| self.pods.iter().all(|pod| workload(pod) == first))
                    .unwrap_or(name.clone())
            }
        }
    }
}

/// All that waits, but for the pods that another controller holds back.
fn line(world: &World) -> Vec<InLine> {
    let ledger = world.ledger();
    let mut units = BTreeMap::<Unit, InLine>::new();
    for found in waiting::pods(world, None) {
        let Some(pod) = ledger.any_pod(&found.pod) else { continue };
        if !pod.unbound().has_other_gates {
            let group = pod.group_key().filter(|_| pod.node.is_none());
            let unit = group.map_or_else(|| Unit::Pod(pod.key.clone()), Unit::Gang);
            let new = || InLine { unit: unit.clone(), pods: Vec::new(), reason: found.reason };
            units.entry(unit.clone()).or_insert_with(new).pods.push(pod.clone());
        }
    }
    let positions: HashMap<_, _> =
        world.pods.iter().enumerate().map(|(position, pod)| (&pod.key, position)).collect();
    let mut line: Vec<_> = units.into_values().collect();
    line.sort_by_cached_key(|it| {
        let position = it.pods.iter().filter_map(|pod| positions.get(&pod.key)).min();
        serving_order_of(&it.pods, position.copied().unwrap_or_default(), ledger)
    });
    line
}

fn outlooks(world: &World, is_asked: impl Fn(&InLine) -> bool) -> Vec<(InLine, Outlook)> {
    let with_position = |(it, position)| (it, Outlook { position, ..Outlook::default() });
    let mut asked: Vec<_> =
        line(world).into_iter().zip(1..).filter(|(it, _)| is_asked(it)).map(with_position).collect();
    let hides_start = |gap: &Gap| gap.hides_devices() || matches!(gap.kind, Some(Kind::Pod | Kind::Node));
    if asked.is_empty() || world.gaps.iter().any(hides_start) {
        return asked;
    }
    let replay = forecast(world, asked.iter().flat_map(|(it, _)| &it.pods));
    let starts: HashMap<_, _> =
        replay.pods().iter().filter_map(|pod| Some((&pod.key, pod.runs.first()?.started))).collect();
    for (it, outlook) in &mut asked {
        let all: Option<Vec<_>> = it.pods.iter().map(|pod| starts.get(&pod.key).copied()).collect();
        outlook.expected_start = all.into_iter().flatten().max().map(whole_seconds);
    }
    if !replay.is_cut_short() {
        let mut in_the_end = world.snapshot.clone();
        in_the_end.update(replay.ledger().clone());
        let in_the_end = Scenario::new(&in_the_end, false);
        let unknown = asked.iter_mut().filter(|(_, outlook)| outlook.expected_start.is_none());
        for (it, outlook) in unknown.take(MAX_SEARCHES) {
            outlook.waits_for = in_the_way(&it.pods, &in_the_end, replay.now());
        }
    }
    asked
}

/// Replays the present until these pods have started, or nothing more happens.
fn forecast<'a>(world: &World, pods: impl Iterator<Item = &'a Arc<Pod>>) -> Replay {
    let mut replay = Replay::new(Setup {
        ledger: world.ledger().clone(),
        arrivals: Vec::new(),
        workloads: Workloads::default(),
        settings: world.settings_for_replay(),
        start: world.now(),
        mode: Mode::Forecast,
        max_turns: MAX_TURNS,
    });
    for pod in pods {
        while replay.is_waiting(&pod.key) && replay.step() {}
    }
    replay
}

/// The pods whose end would let these fit.
fn in_the_way(pods: &[Arc<Pod>], scenario: &Scenario, now: Timestamp) -> Vec<String> {
    let pods: Vec<_> = pods.iter().filter_map(|pod| scenario.ledger().any_pod(&pod.key)).cloned().collect();
    let Some(first) = pods.first() else { return Vec::new() };
    let scenario = scenario.without_savings_of(&pods);
    let rules = Rules { method: Method::WaitForExit, ..Rules::what_if(now) };
    let ledger = scenario.ledger();
    let found = victims_under(&rules, &Needs::of_all(ledger, &pods), &scenario, own_node(first, ledger));
    found.iter().flat_map(|found| &found.victims).map(|victim| victim.key.to_string()).collect()
}
