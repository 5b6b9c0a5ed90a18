//! `claimant queue`.

use claimant::model::Timestamp;

use super::{
    replay::{cluster_of, timed},
    *,
};

/// Each row's position, name, and minutes from now until its start.
fn line(ran: &Ran) -> Vec<(u64, String, Option<i64>)> {
    let minutes = |start: &str| {
        (start.parse::<Timestamp>().unwrap().as_second() - Timestamp::now().as_second() + 300) / 600 * 10
    };
    let row = |row: &Value| {
        (
            row["position"].as_u64().unwrap(),
            row["name"].as_str().unwrap().into(),
            row["expectedStart"].as_str().map(minutes),
        )
    };
    ran.json()["waiting"].as_array().unwrap().iter().map(row).collect()
}

/// They were created long ago, in this order.
fn waiting(pods: &[(&str, usize, Option<u32>)]) -> Vec<Value> {
    let pods = pods
        .iter()
        .zip(-100_000_000..)
        .map(|((name, gpus, limit), second)| timed(name, *gpus, second, *limit));
    cluster_of(2).into_iter().chain(pods).collect()
}

#[test]
fn each_starts_when_those_ahead_have_reached_their_limits() {
    let mut objects = waiting(&[("a", 2, Some(3600)), ("b", 2, Some(1800)), ("c", 2, Some(600))]);
    objects.push(with(timed("urgent", 2, -50_000_000, Some(600)), "spec.priority", 5));
    let expected = [(1, "urgent", 0), (2, "a", 10), (3, "b", 70), (4, "c", 100)];
    let expected = expected.map(|(position, name, minutes)| (position, name.into(), Some(minutes)));
    assert_eq!(line(&claimant("queue -f - -o json", list(objects))), expected);
}

#[test]
fn a_start_that_hangs_on_a_pod_without_a_limit_names_it() {
    let objects = list(waiting(&[("endless", 1, None), ("limited", 1, Some(600)), ("large", 2, None)]));
    let row = &claimant("queue -f - -o json", &objects).json()["waiting"][2];
    assert_eq!((&row["expectedStart"], &row["waitsFor"]), (&Value::Null, &json!(["default/endless"])));
    assert!(claimant("queue -f -", &objects).stdout.contains("after default/endless, which has no limit"));
}

#[test]
fn one_namespace_keeps_its_positions_in_the_whole_line() {
    let mut objects = waiting(&[("a", 2, Some(3600))]);
    let template = objects.iter().find(|object| object["metadata"]["name"] == "gpus-2").unwrap().clone();
    objects.iter_mut().filter(|it| it["kind"] == "Pod" || it["kind"] == "ResourceClaimTemplate").for_each(
        |it| {
            it["metadata"]["namespace"] = "other".into();
        },
    );
    objects.extend([template, timed("b", 2, -50_000_000, None)]);
    assert_eq!(line(&claimant("queue -f - -n ml -o json", list(objects))), [(2, "b".into(), Some(60))]);
}

#[test]
fn a_group_that_has_no_condition_yet_is_judged_as_a_whole() {
    let reason = |size: u32| {
        let member = |pod| {
            let pod = with(pod, "metadata.labels", json!({"claimant/group": "train"}));
            with(pod, "metadata.annotations", json!({"claimant/group-size": size.to_string()}))
        };
        let members = ["a", "b"].map(|name| member(timed(name, 2, -100_000_000, None)));
        let objects = cluster_of(2).into_iter().chain(members);
        claimant("queue -f - -o json", list(objects)).json()["waiting"][0]["reason"].clone()
    };
    assert_eq!([reason(2), reason(3)], ["DevicesInUse", "GroupIncomplete"]);
}

/// A pod that has run on one GPU of node `a` for so many minutes, and its claim.
fn running(gpu: usize, minutes: i64, limit: Option<u32>) -> [Value; 2] {
    let name = format!("running-{gpu}");
    let started = Timestamp::from_second(Timestamp::now().as_second() - 60 * minutes).unwrap().to_string();
    let claims = json!([{"name": "gpu", "resourceClaimName": name}]);
    let pod =
        with(with(timed(&name, 1, -100_000_000, limit), "spec.resourceClaims", claims), "spec.nodeName", "a");
    let result =
        json!({"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": format!("gpu-{gpu}")});
    let status = json!({"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"resource": "pods", "name": name}]});
    let claim = with(object("ResourceClaim", &name, one_gpu()), "status", status);
    [
        with(pod, "status", json!({"phase": "Running", "startTime": started})),
        with(claim, "metadata.finalizers", json!(["resource.kubernetes.io/delete-protection"])),
    ]
}

/// With the versions that a server gives. A forecast then takes in a running pod only once it ends or is written to.
fn stored(objects: &[Value]) -> String {
    let with_version =
        |(it, version): (&Value, u32)| with(it.clone(), "metadata.resourceVersion", version.to_string());
    list(objects.iter().zip(1..).map(with_version))
}

#[test]
fn running_pods_of_a_cluster_make_room_as_they_end_finish_or_are_evicted() {
    let start = |flags: &str, second: [Value; 2]| {
        let mut objects = cluster_of(2);
        objects.extend(running(0, 20, Some(3600)).into_iter().chain(second));
        objects.push(with(timed("large", 2, -50_000_000, None), "spec.priority", 5));
        line(&claimant(&format!("queue -f - -o json{flags}"), stored(&objects)))[0].2
    };
    let [pod, claim] = running(1, 0, None);
    assert_eq!(start("", running(1, 10, Some(7200))), Some(110));
    assert_eq!(start("", [with(pod, "status.phase", "Succeeded"), claim]), Some(40));
    assert_eq!(start("", running(1, 0, None)), None);
    assert_eq!(start(" --preemption", running(1, 0, None)), Some(0));
    assert_eq!(start(" --preemption --min-run-time 30m", running(1, 0, None)), Some(30));
}

#[test]
fn taking_in_running_pods_late_changes_no_forecast() {
    let mut rng = fastrand::Rng::with_seed(25);
    let mut later_starts = 0;
    for _ in 0..40 {
        let mut objects = cluster_of(4);
        let limits = [None, Some(3600), Some(7200), Some(10_800)];
        for gpu in 0..4 {
            let [pod, claim] = running(gpu, 10 * rng.i64(0..5), rng.choice(limits).unwrap());
            objects.extend([with(pod, "spec.priority", rng.i32(0..3)), claim]);
        }
        for (name, second) in ["x", "y", "z"].into_iter().zip(-50_000_000..) {
            let pod = timed(name, rng.usize(1..=4), second, rng.choice(limits).unwrap());
            objects.push(with(pod, "spec.priority", rng.i32(0..3)));
        }
        let flags = rng
            .choice(["", " --preemption", " --save-up-after 10m", " --preemption --save-up-after 10m"])
            .unwrap();
        let forecast = |input: String| {
            let ran = claimant(&format!("queue -f - -o json{flags}"), input);
            let rows = ran.json()["waiting"].as_array().unwrap().clone();
            (line(&ran), Vec::from_iter(rows.iter().map(|row| row["waitsFor"].clone())))
        };
        let late = forecast(stored(&objects));
        assert_eq!(late, forecast(list(objects.clone())), "{flags} {}", list(objects));
        later_starts += late.0.iter().filter(|(_, _, minutes)| *minutes > Some(0)).count();
    }
    assert!(later_starts >= 20, "{later_starts}");
}
