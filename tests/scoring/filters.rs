use claimant::scheduler::{Checks, Query};
use serde_json::{Value, json};

use crate::world::*;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

fn requesting(name: &str, cpu: &str) -> Value {
    json!({"name": name, "resources": {"requests": {"cpu": cpu}}})
}

#[test]
fn what_a_node_is() {
    let taint = |effect| json!({"spec": {"taints": [{"key": "k", "value": "v", "effect": effect}]}});
    let cordon = || json!({"spec": {"unschedulable": true}});
    let affinity = |terms| json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}});
    let host_is = |name| json!({"matchExpressions": [{"key": "host", "operator": "In", "values": [name]}]});
    let cases = [
        (cordon(), json!({"tolerations": null}), "NodeUnschedulable"),
        (cordon(), json!({"tolerations": [{"operator": "Exists"}]}), "fits"),
        (taint("NoExecute"), json!({}), "NodeTainted"),
        (taint("PreferNoSchedule"), json!({}), "fits"),
        (taint("NoSchedule"), json!({"tolerations": [{"key": "k", "value": "v"}]}), "fits"),
        (taint("NoSchedule"), json!({"tolerations": [{"key": "k", "value": "w"}]}), "NodeTainted"),
        (json!({}), json!({"nodeSelector": {"host": "b"}}), "NodeSelectorMismatch"),
        (json!({}), affinity(json!([host_is("b"), host_is("a")])), "fits"),
        (json!({}), affinity(json!([host_is("b"), {}])), "NodeAffinityMismatch"),
        (json!({"status": {"allocatable": {"pods": "0"}}}), json!({}), "TooManyPods"),
    ];
    for (patch, spec, expected) in cases {
        let verdict = World::new("").add(with(node("a"), patch.clone())).verdict(&pod("p", spec.clone()));
        assert_eq!(verdict, expected, "{patch} {spec}");
    }
}

#[test]
fn requests_add_up_as_the_containers_run() {
    let sidecar = |cpu| with(requesting("side", cpu), json!({"restartPolicy": "Always"}));
    let main = || json!([requesting("a", "1"), requesting("b", "1500m")]);
    let cases = [
        (json!({"containers": main()}), 2500),
        (json!({"containers": main(), "initContainers": [requesting("init", "4")]}), 4000),
        (json!({"containers": main(), "initContainers": [sidecar("1"), requesting("init", "4")]}), 5000),
        (json!({"containers": main(), "initContainers": [requesting("init", "4"), sidecar("2")]}), 4500),
        (json!({"containers": main(), "overhead": {"cpu": "250m"}}), 2750),
        (json!({"containers": main(), "resources": {"requests": {"cpu": 6}}, "overhead": {"cpu": 1}}), 7000),
        (json!({"containers": main(), "resources": {"limits": {"cpu": 6}}}), 2500),
        (json!({"resources": {"limits": {"cpu": 6}}}), 6000),
        (sized(3, 1), 3000),
    ];
    for (spec, millis) in cases {
        for (allocatable, expected) in [(millis, "fits"), (millis - 1, "InsufficientResources")] {
            let node =
                with(node("a"), json!({"status": {"allocatable": {"cpu": format!("{allocatable}m")}}}));
            assert_eq!(World::new("").add(node).verdict(&pod("p", spec.clone())), expected, "{spec}");
        }
    }
}

#[test]
fn a_pod_counts_until_it_finishes_and_at_the_size_that_it_runs_with() {
    let mut world = World::new("");
    let resident = pod("old", on("a", sized(2, 1)));
    let newcomer = pod("p", sized(4, 1));
    assert_eq!(world.add(node("a")).add(resident.clone()).verdict(&newcomer), "fits");
    let shrinking = json!({"containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": 5}}}]});
    let resident = with(resident, json!({"status": shrinking}));
    let ranking = world.add(resident.clone()).rank(&newcomer);
    assert_eq!(ranking.refused[0].1.message(), "The pod requests 4 of cpu, and 3 of the node's 8 is free.");
    assert_eq!(world.verdict(&resident), "fits", "a pod is not in its own way");
    assert_eq!(world.add(with(resident, json!({"status": {"phase": "Failed"}}))).verdict(&newcomer), "fits");
}

#[test]
fn an_assumed_pod_counts_at_once_and_only_once() {
    let mut world = World::new("");
    let first = pod("first", sized(4, 1));
    let small = pod("p", sized(4, 1));
    let large = pod("q", sized(5, 1));
    let bound = world.add(node("a")).assume_bound(&first, "a");
    assert_eq!(world.add(first.clone()).verdict(&large), "InsufficientResources");
    world.ledger.forget_binding(&bound);
    assert_eq!(world.verdict(&large), "fits");
    world.assume_bound(&first, "a");
    world.add(with(first, json!({"spec": {"nodeName": "a"}}))).ledger.forget_binding(&bound);
    assert_eq!((world.verdict(&small), world.verdict(&large)), ("fits", "InsufficientResources"));
}

#[test]
fn host_ports_collide_by_protocol_and_address() {
    let using = |port| json!({"containers": [{"name": "main", "ports": [port]}]});
    let mut world = World::new("");
    world.add(node("a")).add(pod("old", on("a", using(json!({"hostPort": 80, "hostIP": "10.0.0.1"})))));
    let cases = [
        (using(json!({"hostPort": 80})), "HostPortInUse"),
        (using(json!({"hostPort": 80, "hostIP": "10.0.0.2"})), "fits"),
        (using(json!({"hostPort": 80, "protocol": "UDP"})), "fits"),
        (using(json!({"containerPort": 80})), "fits"),
        (with(using(json!({"containerPort": 80})), json!({"hostNetwork": true})), "HostPortInUse"),
    ];
    for (spec, expected) in cases {
        assert_eq!(world.verdict(&pod("p", spec.clone())), expected, "{spec}");
    }
}

#[test]
fn affinity_goes_both_ways_and_across_namespaces() {
    let term = |kind: &str, app, more| {
        let term = with(json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "rack"}), more);
        json!({"affinity": {kind: {REQUIRED: [term]}}})
    };
    let labelled = |app, spec| with(pod("p", spec), json!({"metadata": {"labels": {"app": app}}}));
    let mut world = World::new("");
    for (name, rack) in [("a", "1"), ("b", "1"), ("c", "2")] {
        world.add(with(node(name), json!({"metadata": {"labels": {"rack": rack}}})));
    }
    world
        .add(node("rackless"))
        .add(json!({"kind": "Namespace", "metadata": {"name": "data", "labels": {"team": "x"}}}));
    let database =
        labelled("db", on("a", term("podAntiAffinity", "noisy", json!({"namespaces": ["default"]}))));
    world.add(with(database, json!({"metadata": {"name": "db", "namespace": "data"}})));
    let team = || json!({"namespaceSelector": {"matchLabels": {"team": "x"}}});
    let cases: [(_, &[&str]); 5] = [
        (labelled("web", term("podAffinity", "db", team())), &["a", "b"]),
        (labelled("web", term("podAffinity", "db", json!({}))), &[]),
        (labelled("web", term("podAffinity", "web", json!({}))), &["a", "b", "c"]),
        (labelled("web", term("podAntiAffinity", "db", team())), &["c", "rackless"]),
        (labelled("noisy", json!({})), &["c", "rackless"]),
    ];
    for (pod, expected) in cases {
        assert_eq!(world.order(&pod), expected, "{pod}");
    }
}

#[test]
fn an_extender_skips_what_its_scheduler_has_checked() {
    let mut world = World::new("");
    world.add(with(node("a"), json!({"spec": {"unschedulable": true}}))).add(node("b"));
    let needs = world.needs(&pod("p", sized(9, 1)));
    let mut fits = |checks| world.snapshot.rank(&needs, Query { checks, ..Query::default() }).fits.len();
    assert_eq!([Checks::All, Checks::Lasting, Checks::DevicesOnly].map(&mut fits), [0, 1, 2]);
}

#[test]
fn what_is_not_checked_is_listed() {
    let unchecked = |spec| {
        let mut world = World::new("");
        world.ledger.set_unlisted(claimant::model::Kind::VolumeClaim, true);
        claimant::scheduler::unchecked_fields(&world.needs(&pod("p", spec)).pod, &world.ledger)
    };
    assert_eq!(unchecked(json!({"volumes": [{"name": "v", "emptyDir": {}, "csi": null}]})), [""; 0]);
    let spec =
        json!({"volumes": [{"name": "v", "persistentVolumeClaim": {}}], "topologySpreadConstraints": [{}]});
    assert_eq!(unchecked(spec), ["spec.volumes", "spec.topologySpreadConstraints"]);
}

#[test]
fn an_extended_resource_comes_from_the_node_or_else_from_its_class() {
    let mut world = World::new(MOST_ALLOCATED);
    world.add(with(class("gpu", "true"), json!({"spec": {"extendedResourceName": "example.com/gpu"}})));
    world
        .add(with(node("plugin"), json!({"status": {"allocatable": {"example.com/gpu": 1}}})))
        .add(gpus("plugin", 4));
    world.add(node("dra")).add(gpus("dra", 2)).add(node("bare"));
    let asking = |n| {
        pod("p", json!({"containers": [{"name": "main", "resources": {"limits": {"example.com/gpu": n}}}]}))
    };
    assert_eq!(world.order(&asking(1)), ["dra", "plugin"]);
    let refused = world.rank(&asking(2)).refused;
    let reasons: Vec<_> = refused.iter().map(|(node, refusal)| (&**node, refusal.reason.as_str())).collect();
    assert_eq!(reasons, [("bare", "NoMatchingDevices"), ("plugin", "InsufficientResources")]);
}

#[test]
fn a_bound_volume_keeps_a_pod_to_the_nodes_that_it_reaches() {
    let mut world = World::new("");
    world.add(node("a")).add(node("b"));
    let with_volume = |name: &str| {
        pod("p", json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}))
    };
    for name in ["a", "b"] {
        let here = json!({"matchExpressions": [{"key": "host", "operator": "In", "values": [name]}]});
        world.add(json!({"kind": "PersistentVolume", "metadata": {"name": name},
                         "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [here]}}}}));
        world
            .add(json!({"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "default"},
                         "spec": {"volumeName": name}, "status": {"phase": "Bound"}}));
    }
    // The pods differ in nothing else, so a verdict that was cached for one must not serve the other.
    assert_eq!(["a", "b", "missing"].map(|name| world.order(&with_volume(name)).join(" ")), ["a", "b", ""]);
    assert_eq!(world.rank(&with_volume("a")).refused[0].1.reason.as_str(), "VolumeNodeAffinityConflict");
}

#[test]
fn a_toleration_can_compare_numbers() {
    for (operator, bound, taint, fits) in [
        ("Gt", "900", "950", true),
        ("Gt", "950", "950", false),
        ("Lt", "5", "-3", true),
        ("Lt", "5", "03", false),
        ("Gt", "a", "1", false),
    ] {
        let tainted = with(
            node("a"),
            json!({"spec": {"taints": [{"key": "sla", "value": taint, "effect": "NoSchedule"}]}}),
        );
        let tolerant =
            pod("p", json!({"tolerations": [{"key": "sla", "operator": operator, "value": bound}]}));
        assert_eq!(
            World::new("").add(tainted).verdict(&tolerant) == "fits",
            fits,
            "{taint} {operator} {bound}"
        );
    }
}

#[test]
fn a_resize_counts_at_pod_level_too_unless_it_is_infeasible() {
    let infeasible = json!([{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]);
    let in_container = json!({"containers": [requesting("main", "100")]});
    let at_pod_level = |cpu| json!({"resources": {"requests": {"cpu": cpu}}});
    let held = json!([{"name": "main", "allocatedResources": {"cpu": 6}}]);
    for (spec, status) in [
        (at_pod_level(1), json!({"allocatedResources": {"cpu": 6}})),
        (at_pod_level(1), at_pod_level(6)),
        (at_pod_level(100), json!({"allocatedResources": {"cpu": 6}, "conditions": infeasible})),
        (in_container, json!({"containerStatuses": held, "conditions": infeasible})),
    ] {
        let mut world = World::new("");
        world.add(node("a")).add(with(pod("resized", on("a", spec)), json!({"status": status})));
        assert_eq!(
            [2, 3].map(|cpu| world.verdict(&pod("p", sized(cpu, 1)))),
            ["fits", "InsufficientResources"],
            "{status}"
        );
    }
}
