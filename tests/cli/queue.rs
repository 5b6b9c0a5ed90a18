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
