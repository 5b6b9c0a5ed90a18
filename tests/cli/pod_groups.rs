//! Kubernetes' own PodGroup, and the claims that its members share.

use super::*;

const SIMULATE: &str = "simulate -o json -f -";

fn entry(name: &str) -> Value {
    json!({"name": name, "resourceClaimTemplateName": "gpu"})
}

/// The group `team`, whose entry `gpu` is that of [`pod`].
fn group() -> Value {
    let spec = json!({"schedulingPolicy": {"basic": {}}, "resourceClaims": [entry("gpu")]});
    with(object("PodGroup", "team", spec), "apiVersion", "scheduling.k8s.io/v1alpha2")
}

fn member(pod: Value) -> Value {
    with(pod, "spec.schedulingGroup.podGroupName", "team")
}

fn simulate(gpus: usize, objects: impl IntoIterator<Item = Value>) -> Ran {
    claimant(SIMULATE, list(cluster(gpus).into_iter().chain(objects)))
}

/// The name of each pod's claim at this position.
fn claim_names(ran: &Ran, position: usize) -> Vec<Value> {
    ran.each("claims").iter().map(|claims| claims[position]["name"].clone()).collect()
}

/// The claim `held`, which has the GPU of node `a` and the reservation of a group `team` with this UID.
fn held(uid: &str) -> Value {
    let on_a = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["a"]}]});
    let result = json!({"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": "gpu-0"});
    let status = json!({
        "allocation": {"devices": {"results": [result]}, "nodeSelector": {"nodeSelectorTerms": [on_a]}},
        "reservedFor": [{"apiGroup": "scheduling.k8s.io", "resource": "podgroups", "name": "team", "uid": uid}],
    });
    let claim = with(object("ResourceClaim", "held", one_gpu()), "status", status);
    with(claim, "metadata.finalizers", json!(["resource.kubernetes.io/delete-protection"]))
}

fn naming_held(object: Value) -> Value {
    with(object, "spec.resourceClaims", json!([{"name": "gpu", "resourceClaimName": "held"}]))
}

#[test]
fn members_share_the_groups_entry_and_not_their_others() {
    for version in ["v1alpha2", "v1alpha3", "v1beta1"] {
        let group = with(group(), "apiVersion", format!("scheduling.k8s.io/{version}"));
        let entries = json!([entry("gpu"), entry("own")]);
        let members =
            ["p", "q"].map(|name| with(member(pinned(name)), "spec.resourceClaims", entries.clone()));
        let ran = simulate(3, members.into_iter().chain([group, pinned("outsider")]));
        assert_eq!(ran.each("reason"), ["Allocated", "Allocated", "DevicesInUse"]);
        let shared = claim_names(&ran, 0);
        assert!(shared[0] == shared[1] && shared[0].as_str().unwrap().starts_with("team-gpu-"), "{shared:?}");
        assert!(claim_names(&ran, 1)[1].as_str().unwrap().starts_with("q-own-"));
    }
}

#[test]
fn an_entry_of_the_same_name_with_another_template_is_the_pods_own() {
    let other = object("ResourceClaimTemplate", "other", json!({"spec": one_gpu()}));
    let entries = json!([{"name": "gpu", "resourceClaimTemplateName": "other"}]);
    let ran = simulate(1, [group(), other, with(member(pinned("p")), "spec.resourceClaims", entries)]);
    assert!(claim_names(&ran, 0)[0].as_str().unwrap().starts_with("p-gpu-"));
}

#[test]
fn a_groups_claim_has_no_limit_on_consumers() {
    let members = (0..300).map(|index| member(pinned(&format!("p{index}"))));
    assert_eq!(simulate(1, members.chain([group()])).each("reason"), ["Allocated"; 300]);
}

#[test]
fn members_without_a_node_follow_the_claim() {
    let members = ["p", "q", "r"].map(|name| member(pod(name)));
    let nodes = simulate(1, node("b", 1).into_iter().chain(members).chain([group()])).each("node");
    assert!(nodes[0].is_string() && nodes.iter().all(|node| *node == nodes[0]), "{nodes:?}");
}

#[test]
fn a_missing_group_blocks_its_members_alone() {
    let stray = with(pinned("stray"), "spec.schedulingGroup.podGroupName", "absent");
    let ran = simulate(1, [group(), stray, pinned("p")]);
    assert_eq!(ran.each("reason"), ["PodGroupNotFound", "Allocated"]);
    assert_eq!(ran.each("message")[0], "PodGroup absent does not exist in namespace default.");
}

#[test]
fn a_reserved_claim_moves_only_if_no_member_uses_it_and_the_group_is_the_same() {
    let on_b = naming_held(with(member(pod("p")), "spec.nodeName", "b"));
    let user = naming_held(member(pinned("user")));
    let finished = with(user.clone(), "status.phase", "Succeeded");
    for (uid, other, reason, words) in [
        ("now", finished.clone(), "Allocated", "1 device"),
        ("now", user, "ClaimInUse", "pod user of PodGroup team uses it there"),
        ("earlier", finished, "ClaimInUse", "another consumer holds it (podgroups/team)"),
    ] {
        let group = with(naming_held(group()), "metadata.uid", "now");
        let objects =
            cluster(1).into_iter().chain(node("b", 1)).chain([group, held(uid), on_b.clone(), other]);
        let input = list(objects);
        let ran = claimant(SIMULATE, &input);
        assert_eq!(ran.each("reason")[0], reason);
        assert!(ran.each("message")[0].as_str().unwrap().contains(words), "{}", ran.stdout);
        let state = if reason == "Allocated" { "fits" } else { "waiting" };
        assert_eq!(claimant("explain p -o json -f -", &input).json()["state"], state);
    }
}

#[test]
fn a_new_member_does_not_join_a_lost_device() {
    let lost = with(
        held(""),
        "status.allocation.devices.results",
        json!([{"request": "gpu", "driver": "gpu.example.com", "pool": "a", "device": "lost"}]),
    );
    let running = with(naming_held(member(pinned("old"))), "status.phase", "Running");
    let objects = [naming_held(group()), lost, naming_held(member(pod("new")))];
    let alone = simulate(1, objects.clone());
    assert_eq!(alone.each("claims")[0][0]["allocation"]["devices"]["results"][0]["device"], "gpu-0");
    assert_eq!(
        simulate(1, objects.into_iter().chain([running])).each("reason"),
        ["ClaimUnusable", "Allocated"]
    );
}

#[test]
fn a_new_member_does_not_join_a_claim_that_is_being_deleted() {
    let deleting = with(held(""), "metadata.deletionTimestamp", "2026-01-01T00:00:00Z");
    let ran = simulate(1, [naming_held(group()), deleting, naming_held(member(pod("new")))]);
    assert_eq!(ran.each("reason"), ["ClaimDeleting"]);
}

#[test]
fn volcanos_pod_group_is_not_taken_for_ours() {
    let volcanos = with(group(), "apiVersion", "scheduling.volcano.sh/v1beta1");
    let ran = simulate(1, [volcanos, member(pinned("p")), pinned("q")]);
    assert_eq!(ran.each("reason"), ["ClaimNotCreated", "Allocated"]);
    assert_eq!(ran.stderr, "");
}

#[test]
fn a_malformed_group_is_refused() {
    for (path, value, field) in [
        ("spec.schedulingPolicy", json!({"gang": {"minCount": 0}}), "gang.minCount"),
        ("spec.schedulingPolicy", json!({"gang": {"minCount": "two"}}), "gang.minCount"),
        ("spec.schedulingConstraints.topology", json!([{}]), "topology[0].key"),
        ("spec.schedulingConstraints.topology", json!([{"key": "a"}, {"key": "b"}]), "the limit is 1"),
        ("spec.resourceClaims", json!([{"name": "gpu"}]), "resourceClaims[0]"),
    ] {
        simulate(1, [with(group(), path, value)]).assert_refused(&["PodGroup default/team", field]);
    }
}
