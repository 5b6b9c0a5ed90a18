//! Groups in `simulate` and `explain`.

use insta::assert_snapshot;

use super::{Ran, Value, claimant, cluster, json, list, node, object, one_gpu, pod, with};

/// Racks `r0`, `r1` and so on, of so many nodes with one GPU. The nodes are named like `r0-1`.
pub fn racks(sizes: &[usize]) -> Vec<Value> {
    let labelled = |(rack, index)| {
        let [node, slice] = node(&format!("r{rack}-{index}"), 1);
        [with(node, "metadata.labels.rack", format!("r{rack}")), slice]
    };
    let places = sizes.iter().enumerate().flat_map(|(rack, size)| (0..*size).map(move |index| (rack, index)));
    cluster(0).into_iter().take(2).chain(places.flat_map(labelled)).collect()
}

pub fn in_one_rack(size: usize) -> Value {
    json!({"claimant/group-size": size.to_string(), "claimant/required-topology": "rack"})
}

/// The pods `NAME-0`, `NAME-1` and so on.
pub fn group(name: &str, count: usize, annotations: Value) -> Vec<Value> {
    let member = |index| {
        let labelled = with(pod(&format!("{name}-{index}")), "metadata.labels.claimant/group", name);
        with(labelled, "metadata.annotations", annotations.clone())
    };
    (0..count).map(member).collect()
}

pub fn whole(name: &str, size: usize) -> Vec<Value> {
    group(name, size, in_one_rack(size))
}

fn run(arguments: &str, parts: &[Vec<Value>]) -> Ran {
    claimant(&format!("{arguments} -f -"), list(parts.concat()))
}

pub fn simulate(parts: &[Vec<Value>]) -> Ran {
    run("simulate -o json", parts)
}

/// Each pod's rack, or the reason why it has none.
pub fn fates(ran: &Ran) -> Vec<String> {
    let fate = |(node, reason): (Value, Value)| match node.as_str().filter(|_| reason == "Allocated") {
        Some(node) => node.split('-').next().unwrap().to_owned(),
        None => reason.as_str().unwrap().to_owned(),
    };
    ran.each("node").into_iter().zip(ran.each("reason")).map(fate).collect()
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "no {word:?} in: {text}");
    }
}

#[track_caller]
fn assert_first_says(ran: &Ran, words: &[&str]) {
    assert_has(ran.each("message")[0].as_str().unwrap(), words);
}

#[test]
fn in_the_example_one_job_lands_and_the_other_is_told_why_not() {
    let ran = claimant("simulate -f examples/racks -o json", "");
    assert_eq!((ran.status, ran.stderr.as_str()), (1, ""));
    assert_eq!(fates(&ran), [&["r1", "r2", "r2"][..], &["DevicesInUse"; 4]].concat());
    let claims = ran.each("claims");
    assert_eq!(claims[1][1], claims[2][1]);
    assert_eq!(claims[1][1]["allocation"]["devices"]["results"][0]["pool"], "r2");
    assert_snapshot!(claimant("explain pretrain-2 -f examples/racks", "").stdout);
}

#[test]
fn a_group_is_placed_whole_or_leaves_its_devices_to_others() {
    let ran = simulate(&[racks(&[2, 3]), whole("large", 4), whole("small", 3), vec![pod("single")]]);
    assert_eq!(fates(&ran), [&["DevicesInUse"; 4][..], &["r1"; 3], &["r0"]].concat());
    assert_eq!(ran.status, 1);
}

#[test]
fn a_group_has_its_lowest_priority_and_its_oldest_pods_age() {
    let stamped = |pod: &Value, year: u32| {
        with(pod.clone(), "metadata.creationTimestamp", format!("{year}-01-01T00:00:00Z"))
    };
    let rival = stamped(&pod("rival"), 2021);
    let members = whole("g", 2);
    let order = |first: Value, second: Value, rival: Value| {
        simulate(&[racks(&[2]), vec![rival, first, second]]).each("name")
    };
    let [young, old] = [2022, 2020].map(|year| stamped(&members[1], year));
    let first = stamped(&members[0], 2022);
    assert_eq!(order(first.clone(), young.clone(), rival.clone()), ["rival", "g-0", "g-1"]);
    assert_eq!(order(first.clone(), old, rival.clone()), ["g-0", "g-1", "rival"]);
    let at = |pod: &Value, priority: i32| with(pod.clone(), "spec.priority", priority);
    assert_eq!(order(at(&first, 4), at(&young, 9), at(&rival, 5)), ["rival", "g-0", "g-1"]);
    assert_eq!(order(at(&first, 6), at(&young, 9), at(&rival, 5)), ["g-0", "g-1", "rival"]);
}

#[test]
fn pods_beyond_the_size_are_placed_as_far_as_the_domain_has_room() {
    let five = group("g", 5, in_one_rack(2));
    assert_eq!(fates(&simulate(&[racks(&[2, 5]), five.clone()])), ["r1"; 5]);
    assert_eq!(
        fates(&simulate(&[racks(&[1, 3]), five.clone()])),
        ["r1", "r1", "r1", "DevicesInUse", "DevicesInUse"]
    );
    assert_eq!(fates(&simulate(&[racks(&[1, 1]), five])), ["DevicesInUse"; 5]);
}

#[test]
fn a_chosen_node_takes_the_whole_group_or_none_of_it() {
    let on_a = |count, size: &str| {
        fates(&run(
            "simulate -o json --node a",
            &[cluster(2), group("g", count, json!({"claimant/group-size": size}))],
        ))
    };
    assert_eq!(on_a(2, "2"), ["a"; 2]);
    assert_eq!(on_a(3, "3"), ["RequestsConflict"; 3]);
    assert_eq!(on_a(2, "3"), ["GroupIncomplete"; 2]);
    assert_eq!(on_a(1, "2"), ["GroupIncomplete"]);
}

#[test]
fn a_placed_member_keeps_its_node_and_the_others_join_its_rack() {
    let mut members = whole("g", 2);
    members[0]["metadata"]["annotations"]["claimant/placed"] = "r1-1@2099-01-01T00:00:00Z".into();
    members[0]["status"] = json!({"conditions": [{"type": "claimant/DevicesAllocated", "status": "True"}]});
    assert_eq!(simulate(&[racks(&[2, 2]), members]).each("node"), ["r1-1", "r1-0"]);
}

#[test]
fn a_members_bound_volume_decides_the_rack() {
    let in_r1 = json!({"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r1"]}]});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "disk"},
                        "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [in_r1]}}}});
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
                       "spec": {"volumeName": "disk"}, "status": {"phase": "Bound"}});
    let mut members = whole("g", 2);
    assert_eq!(fates(&simulate(&[racks(&[2, 3]), members.clone()])), ["r0"; 2]);
    members[1]["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    assert_eq!(fates(&simulate(&[racks(&[2, 3]), vec![volume, claim], members])), ["r1"; 2]);
}

#[test]
fn an_incomplete_group_says_how_many_it_lacks() {
    let parts = [racks(&[5]), group("g", 2, in_one_rack(5))];
    let ran = simulate(&parts);
    assert_eq!(fates(&ran), ["GroupIncomplete"; 2]);
    assert_first_says(&ran, &["2 of its 5 pods", "3 more"]);
    assert_has(
        &run("explain g-1", &parts).stdout,
        &["Pod default/g-1 waits with group g: GroupIncomplete", "3 more"],
    );
}

#[test]
fn bad_annotations_name_the_pod_and_the_key_and_others_go_on() {
    let sizes = ["0", "-2", "two", "2.0", "", "4097"].map(|size| ("claimant/group-size", size));
    let others = [
        ("claimant/group-size", "3"),
        ("claimant/required-topology", "aisle"),
        ("claimant/required-topology", "rack,block"),
        ("claimant/preferred-topology", "rack,aisle"),
    ];
    for (key, value) in sizes.into_iter().chain(others) {
        let mut members = whole("g", 2);
        members[1]["metadata"]["annotations"][key] = value.into();
        let ran = simulate(&[racks(&[2]), members, whole("good", 2)]);
        assert_eq!(fates(&ran), ["InvalidGroup", "InvalidGroup", "r0", "r0"], "{key}: {value}");
        assert_first_says(&ran, &["pod g-1", key]);
    }
    let ran = simulate(&[racks(&[2]), group("g", 1, json!({"claimant/required-topology": "aisle"}))]);
    assert_first_says(&ran, &["pod g-0", "claimant/required-topology", "\"aisle\", which no node has"]);
}

#[test]
fn a_replacement_joins_the_rack_where_its_group_runs() {
    let placed = |pod: &Value, node: &str, phase: &str| {
        with(with(pod.clone(), "spec", json!({"nodeName": node})), "status.phase", phase)
    };
    let members = whole("g", 3);
    let dump = |second: &str| {
        vec![placed(&members[0], "r1-0", "Running"), placed(&members[1], "r1-1", second), members[2].clone()]
    };
    assert_eq!(fates(&simulate(&[racks(&[1, 4]), dump("Running")])), ["r1"]);
    assert_eq!(fates(&simulate(&[racks(&[1, 4]), dump("Succeeded")])), ["r1"]);
    assert_eq!(fates(&simulate(&[racks(&[1, 4]), dump("Failed")])), ["GroupIncomplete"]);
    let others =
        (0..2).map(|index| with(pod(&format!("other-{index}")), "spec.nodeName", format!("r1-{index}")));
    let others = others.map(|other| with(other, "spec.priority", 1));
    let full = simulate(&[racks(&[1, 2]), others.collect(), dump("Running")]);
    assert_eq!(fates(&full), ["r1", "r1", "DevicesInUse"]);
    assert_has(full.each("message")[2].as_str().unwrap(), &["it runs in r1, which has 0"]);
}

#[test]
fn why_not_names_the_best_rack_and_who_holds_the_rest() {
    let stranger = [cluster(0).remove(1), with(pod("secret"), "spec.nodeName", "r1-1")];
    let stranger = stranger.map(|object| with(object, "metadata.namespace", "other"));
    let holders = [with(pod("notebook"), "spec.nodeName", "r1-0")].into_iter().chain(stranger).collect();
    let ran = simulate(&[racks(&[2, 5]), holders, whole("g", 4)]);
    assert_eq!(
        ran.each("message")[2],
        "The group needs 4 nodes with 1 free device of class gpu in one rack; the best, r1, has 3. \
         The other devices there are held by: pod notebook, 1 claim in other namespaces."
    );
}

#[test]
fn the_table_gives_a_large_groups_cause_once() {
    let table = run("simulate", &[racks(&[2]), whole("g", 1000), whole("h", 3)]).stdout;
    assert_eq!(table.matches("The group needs").count(), 2);
    assert_has(&table, &["default/g-0 and 999 more pods: DevicesInUse", "default/h-0 and 2 more pods"]);
    assert!(!table.contains("-o json"));
}

#[test]
fn explain_says_whether_it_tried_the_group_or_the_pod_alone() {
    let parts = [racks(&[2]), whole("g", 2), whole("h", 3)];
    assert_has(&run("explain g-1", &parts).stdout, &["Pod default/g-1 fits on r0-", " with group g\n"]);
    let report = run("explain h-1 -o json", &parts).json();
    assert_eq!(
        [&report["state"], &report["group"], &report["reason"]],
        ["waiting", "group h", "DevicesInUse"]
    );
    assert_has(&run("explain h-1 --node r0-0", &parts).stdout, &["fits on r0-0\n", "for the pod alone"]);
}

fn pod_group(name: &str, min_count: usize) -> Value {
    let spec = json!({
        "schedulingPolicy": {"gang": {"minCount": min_count}},
        "schedulingConstraints": {"topology": [{"key": "rack"}]},
    });
    with(object("PodGroup", name, spec), "apiVersion", "scheduling.k8s.io/v1alpha2")
}

fn members_of(name: &str, count: usize) -> Vec<Value> {
    (0..count)
        .map(|index| with(pod(&format!("{name}-{index}")), "spec.schedulingGroup.podGroupName", name))
        .collect()
}

#[test]
fn a_pod_group_gives_the_size_and_the_topology() {
    let team = |sizes, count| {
        fates(&simulate(&[racks(sizes), vec![pod_group("team", 3)], members_of("team", count)]))
    };
    assert_eq!(team(&[2, 3], 3), ["r1"; 3]);
    assert_eq!(team(&[2, 2], 3), ["DevicesInUse"; 3]);
    assert_eq!(team(&[2, 3], 2), ["GroupIncomplete"; 2]);
}

#[test]
fn members_of_a_missing_pod_group_wait_for_it() {
    let ran =
        simulate(&[racks(&[2]), vec![pod_group("team", 2)], members_of("absent", 2), members_of("team", 2)]);
    assert_eq!(fates(&ran), ["PodGroupNotFound", "PodGroupNotFound", "r0", "r0"]);
    // Files without any PodGroup may be a dump that left the kind out.
    assert_first_says(
        &simulate(&[racks(&[2]), members_of("absent", 2)]),
        &["PodGroup absent", "sees no PodGroups"],
    );
}

#[test]
fn only_a_pod_groups_claim_takes_more_than_256_members() {
    let in_rack = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r1"]}]}]});
    let pool = json!({"name": "links", "generation": 1, "resourceSliceCount": 1});
    let links = json!({"driver": "link.example.com", "nodeSelector": in_rack, "pool": pool, "devices": [{"name": "link"}]});
    let shared = vec![object("ResourceSlice", "links", links), object("ResourceClaim", "link", one_gpu())];
    let sharing =
        |object| with(object, "spec.resourceClaims", json!([{"name": "link", "resourceClaimName": "link"}]));
    let members: Vec<_> = members_of("team", 300).into_iter().map(sharing).collect();
    let with_group = |team| fates(&simulate(&[racks(&[3, 3]), shared.clone(), vec![team], members.clone()]));
    assert_eq!(with_group(sharing(pod_group("team", 300))), ["r1"; 300]);
    assert_eq!(with_group(pod_group("team", 300)), ["TooManyConsumers"; 300]);
}

#[test]
fn a_job_sets_launcher_and_workers_are_one_group() {
    let job = |name: &str, count: usize, spec: Value| {
        let metadata = json!({"labels": {"claimant/group": "train"}, "annotations": in_one_rack(3)});
        let template = json!({"metadata": metadata, "spec": spec});
        json!({"name": name, "template": {"spec": {"parallelism": count, "completions": count, "template": template}}})
    };
    let cpus = |count: u32| json!([{"name": "main", "resources": {"requests": {"cpu": count}}}]);
    let workers = job("workers", 2, with(pod("")["spec"].take(), "containers", cpus(4)));
    let spec = json!({"replicatedJobs": [job("launcher", 1, json!({"containers": cpus(6)})), workers]});
    let set = vec![with(object("JobSet", "train", spec), "apiVersion", "jobset.x-k8s.io/v1alpha2")];
    // The workers alone would fit the smaller rack, but the launcher needs a node of its own.
    assert_eq!(fates(&simulate(&[racks(&[2, 3]), set.clone()])), ["r1"; 3]);
    let cramped = simulate(&[racks(&[2, 2]), set]);
    assert_eq!(cramped.each("outcome"), ["unallocatable"; 3]);
    assert_first_says(&cramped, &["The group needs", "in one rack"]);
}
