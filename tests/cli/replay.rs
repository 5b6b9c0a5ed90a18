//! `claimant replay`.

use claimant::model::Timestamp;

use super::*;

pub const EPOCH: i64 = 1_800_000_000;

pub fn at(seconds: i64) -> String {
    Timestamp::from_second(EPOCH + seconds).unwrap().to_string()
}

/// Node `a`, and a template `gpus-N` for each number of its GPUs.
pub fn cluster_of(gpus: usize) -> Vec<Value> {
    let template = |count: usize| {
        let request = json!({"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}});
        object(
            "ResourceClaimTemplate",
            &format!("gpus-{count}"),
            json!({"spec": {"devices": {"requests": [request]}}}),
        )
    };
    cluster(gpus).into_iter().chain((1..=gpus + 1).map(template)).collect()
}

/// A pod that comes at a second, and has this limit.
pub fn timed(name: &str, gpus: usize, comes: i64, limit: Option<u32>) -> Value {
    let claims = json!([{"name": "gpu", "resourceClaimTemplateName": format!("gpus-{gpus}")}]);
    let spec =
        json!({"resourceClaims": claims, "activeDeadlineSeconds": limit, "terminationGracePeriodSeconds": 0});
    with(object("Pod", name, spec), "metadata.creationTimestamp", at(comes))
}

fn lasting(pod: Value, duration: &str) -> Value {
    with(pod, "metadata.annotations", json!({"claimant/replay-duration": duration}))
}

fn job_of(pod: Value, pods: usize) -> Value {
    let template = json!({"metadata": {"annotations": pod["metadata"]["annotations"]}, "spec": pod["spec"]});
    let spec = json!({"parallelism": pods, "completions": pods, "template": template});
    let metadata = with(pod["metadata"].clone(), "annotations", Value::Null);
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
}

/// The seconds at which each run of the pod started and ended.
fn runs(ran: &Ran, name: &str) -> Vec<[i64; 2]> {
    let report = ran.json();
    let pod = report["pods"].as_array().unwrap().iter().find(|pod| pod["name"] == name).unwrap();
    let second = |time: &Value| time.as_str().unwrap().parse::<Timestamp>().unwrap().as_second() - EPOCH;
    pod["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| [second(&run["startedAt"]), second(&run["endedAt"])])
        .collect()
}

fn replay(flags: &str, objects: impl IntoIterator<Item = Value>) -> Ran {
    claimant(format!("replay -f - -o json {flags}").trim(), list(objects))
}

/// One of two GPUs is taken for an hour. A pod that needs both comes, and then two small ones.
fn large_among_small() -> Vec<Value> {
    let pods = [
        lasting(timed("holder", 1, 0, Some(3600)), "1h"),
        lasting(timed("large", 2, 10, None), "10m"),
        lasting(timed("long", 1, 100, Some(7200)), "2h"),
        lasting(timed("short", 1, 200, Some(900)), "5m"),
    ];
    cluster_of(2).into_iter().chain(pods).collect()
}

#[test]
fn by_default_small_pods_pass_a_large_one() {
    let ran = replay("", large_among_small());
    assert_eq!(
        (ran.status, runs(&ran, "long"), runs(&ran, "large")),
        (0, vec![[100, 7300]], vec![[7300, 7900]])
    );
}

#[test]
fn a_saver_lends_only_to_a_pod_that_ends_first() {
    let ran = replay("--save-up-after=1m", large_among_small());
    let starts = ["short", "large", "long"].map(|name| runs(&ran, name)[0][0]);
    assert_eq!(starts, [200, 3600, 4200]);
    let summary = &ran.json()["summary"];
    assert_eq!((&summary["loans"], &summary["evictions"]), (&json!(1), &json!(0)));
    let idle = summary["devices"]["gpu.example.com"]["hoursSavedIdle"].as_f64().unwrap() * 3600.0;
    assert!((idle - f64::from(3600 - 70 - 300)).abs() < 2.0, "{idle}");
}

#[test]
fn a_saver_moves_to_the_node_that_a_pod_has_left_early() {
    let on = |node: &str, pod| with(pod, "spec.nodeName", node);
    let pods = [
        on("a", lasting(timed("brief", 1, 0, Some(7200)), "2h")),
        on("b", lasting(timed("early", 1, 0, Some(86400)), "10m")),
        on("b", lasting(timed("medium", 1, 0, Some(3600)), "1h")),
        lasting(timed("large", 2, 10, None), "10m"),
        on("b", lasting(timed("late", 1, 700, None), "1d")),
    ];
    let ran = replay("--save-up-after=1m", cluster_of(2).into_iter().chain(node("b", 2)).chain(pods));
    assert_eq!(runs(&ran, "large"), [[3600, 4200]]);
}

#[test]
fn a_limit_of_more_than_three_days_is_none() {
    let mut objects = large_among_small();
    let holder = objects.iter_mut().find(|object| object["metadata"]["name"] == "holder").unwrap();
    holder["spec"]["activeDeadlineSeconds"] = (3 * 86400 + 1).into();
    let [[start, _]] = runs(&replay("--save-up-after=1m", objects), "short")[..] else { panic!() };
    assert!(start > 1800, "it has borrowed at {start}, before the saving timed out");
}

#[test]
fn a_pod_goes_where_it_puts_off_the_last_end_least() {
    let on = |node: &str, pod| with(pod, "spec.nodeName", node);
    for (limit_on_a, limit_on_b, expected) in [(600, 86400, "b"), (86400, 600, "a")] {
        let pods = [
            on("a", timed("first", 1, 0, Some(limit_on_a))),
            on("b", timed("second", 1, 0, Some(limit_on_b))),
            timed("third", 1, 10, Some(80000)),
        ];
        let ran = replay("", cluster_of(2).into_iter().chain(node("b", 2)).chain(pods));
        assert_eq!(ran.each("runs")[2][0]["node"], expected);
    }
}

#[test]
fn a_replacement_runs_what_was_left_and_young_pods_are_spared() {
    let objects = || {
        let urgent = with(lasting(timed("urgent", 1, 100, None), "50s"), "spec.priority", 10);
        cluster_of(1).into_iter().chain([job_of(lasting(timed("victim", 1, 0, None), "1000s"), 1), urgent])
    };
    let ran = replay("--preemption --restart-cost=30s", objects());
    assert_eq!(runs(&ran, "victim-0"), [[0, 100], [150, 1080]]);
    assert_eq!(ran.json()["summary"]["evictions"], 1);
    let [[start, _]] = runs(&replay("--preemption --min-run-time=10m", objects()), "urgent")[..] else {
        panic!()
    };
    assert!((600..620).contains(&start), "{start}");
}

#[test]
fn a_group_starts_whole() {
    let notes = json!({"claimant/replay-duration": "1m", "claimant/group-size": "2"});
    let group = job_of(with(timed("group", 1, 10, None), "metadata.annotations", notes), 2);
    let ran =
        replay("", cluster_of(2).into_iter().chain([lasting(timed("holder", 1, 0, None), "5m"), group]));
    assert_eq!([runs(&ran, "group-0"), runs(&ran, "group-1")], [[[300, 360]], [[300, 360]]]);
    assert_eq!(ran.json()["summary"]["waits"][1]["longestSeconds"], 290.0);
}

#[test]
fn a_pod_that_never_runs_is_named_and_fails_the_replay() {
    let ran = claimant("replay -f -", list(cluster_of(1).into_iter().chain([timed("huge", 2, 0, None)])));
    assert!(ran.status == 1 && ran.stdout.contains("No room ever came for default/huge."), "{}", ran.stdout);
}

#[test]
fn a_duration_that_cannot_be_read_is_refused() {
    let ran = replay("", cluster_of(1).into_iter().chain([lasting(timed("p", 1, 0, None), "soon")]));
    ran.assert_refused(&["default/p", "claimant/replay-duration", "soon"]);
}

#[test]
fn the_page_has_plots_and_loads_nothing() {
    let objects = large_among_small().into_iter().chain([timed("huge", 3, 0, None)]);
    let page = claimant("replay -f - --save-up-after=1m -o html", list(objects)).stdout;
    assert!(page.matches("<svg").count() >= 3 && page.contains("default/huge"), "{page}");
    assert!(["<script", "src=", "href=", "NaN"].iter().all(|text| !page.contains(text)), "{page}");
}
