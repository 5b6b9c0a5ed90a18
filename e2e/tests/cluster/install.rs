//! The manifests and the Helm chart.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use claimant_e2e::objects::{With, consumer, name_of, object, pod};
use claimant_e2e::process::{free_port, run};
use claimant_e2e::tools::{Download, Package, Tool, go_arch};
use claimant_e2e::{
    Authority, ControlPlane, Launch, Release, SYSTEM_NAMESPACE, Sandbox, Setup, claimant_binary, is_gated,
    items, repository, text,
};
use serde_json::{Value, json};

use crate::pod_webhooks::release::placeholders;
use crate::stage::{allocated_claim, is_allocated};

/// Each kustomization, and the chart's values that say the same.
const INSTALLS: [(&str, &str); 13] = [
    ("manifests/overlays/moves", "podWebhooks.enabled=true,moves.enabled=true"),
    (
        "manifests/overlays/provisioning",
        "podWebhooks.enabled=true,provisioning.class=best-effort-atomic-scale-up.autoscaling.x-k8s.io",
    ),
    ("manifests/overlays/kueue", "podWebhooks.enabled=true,kueue.enabled=true"),
    ("manifests/overlays/preemption", "preemption.enabled=true"),
    ("manifests/overlays/save-up", "saveUp.after=10m"),
    ("manifests/overlays/guard-port", "guard.port=10250"),
    ("manifests/overlays/host-network", "hostNetwork=true"),
    ("manifests", ""),
    ("manifests/overlays/no-webhooks", "guard.enabled=false,serveNodes=claimant/serve=true"),
    ("manifests/overlays/pod-webhooks", "podWebhooks.enabled=true"),
    (
        "manifests/overlays/scheduler-api-and-pod-webhooks",
        "schedulerApi.enabled=true,podWebhooks.enabled=true",
    ),
    ("manifests/overlays/scheduler-api", "schedulerApi.enabled=true"),
    ("manifests/overlays/supplied-certificate", "guard.certificateSecret=claimant-guard"),
];
const EVERY_OPTION: &str = "schedulerApi.enabled=true,schedulerApi.anonymousReads=true,\
    schedulerApi.config.scoring.strategy=LeastAllocated,guard.certificateSecret=mine,serveNodes=a=b,\
    bindAddress=0.0.0.0,extraArgs={--log-format=json},imagePullSecrets[0].name=pull,tolerations[0].operator=Exists,\
    guard.port=443,guard.onFailure=allow,metricsPort=9090,schedulerApi.port=9444,podLabels.team=gpu,\
    extraEnv[0].name=RUST_LOG,extraEnv[0].value=debug,priorityClassName=system-cluster-critical,\
    kueue.enabled=true,podWebhooks.enabled=true,podWebhooks.draSchedulers={default-scheduler,volcano},\
    extendedResources={example.com/tpu},preemption.enabled=true,saveUp.after=1h30m,saveUp.timeout=2h,saveUp.limit=0,\
    networkPolicy.enabled=true,networkPolicy.apiServerFrom[0].ipBlock.cidr=192.0.2.0/24,provisioning.class=atomic";
/// These need the Prometheus Operator's kinds.
const MONITORING: &str =
    "podMonitor.enabled=true,podMonitor.labels.release=prometheus,prometheusRule.enabled=true";
const HELM_LABELS: [&str; 4] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "app.kubernetes.io/version",
    "helm.sh/chart",
];

/// Helm without a cluster, not even the developer's.
fn helm() -> Result<Command> {
    helm_for(Path::new("/dev/null"))
}

fn helm_for(kubeconfig: &Path) -> Result<Command> {
    let version = "4.2.0";
    let folder = format!("linux-{}", go_arch());
    let url = format!("https://get.helm.sh/helm-v{version}-{folder}.tar.gz");
    let official =
        Download { checksum_url: format!("{url}.sha256sum"), url, member: Some(format!("{folder}/helm")) };
    let package = Package::CondaForge("kubernetes-helm");
    let mut helm = Tool { program: "helm", version, package, official }.command()?;
    helm.env("KUBECONFIG", kubeconfig).args(["--namespace", SYSTEM_NAMESPACE]);
    Ok(helm)
}

fn in_checkout(mut command: Command, arguments: &[&str]) -> Result<String> {
    command.current_dir(repository("")).args(arguments);
    run(command)
}

/// Objects by "Kind/name".
fn objects(yaml: &str) -> Result<BTreeMap<String, Value>> {
    let named = |object: Value| (format!("{}/{}", text(&object["kind"]), name_of(&object)), object);
    Ok(serde_saphyr::from_multiple(yaml)?.into_iter().map(named).collect())
}

fn kustomized(folder: &str) -> Result<BTreeMap<String, Value>> {
    objects(&in_checkout(Release::V1_34.tool("kubectl").command()?, &["kustomize", folder])?)
}

fn templated(values: &str) -> Result<BTreeMap<String, Value>> {
    objects(&in_checkout(
        helm()?,
        &["template", "claimant", "charts/claimant", "--no-hooks", "--set", values],
    )?)
}

fn container(objects: &BTreeMap<String, Value>) -> &Value {
    &objects["Deployment/claimant"]["spec"]["template"]["spec"]["containers"][0]
}

#[test]
fn the_chart_gives_the_same_objects_as_the_manifests() -> Result<()> {
    for (folder, values) in INSTALLS {
        let mut manifests = kustomized(folder)?;
        let chart = templated(values)?;
        // A release lives in its namespace, so Helm creates that apart from the chart.
        manifests.remove("Namespace/claimant-system");
        assert_eq!(Vec::from_iter(manifests.keys()), Vec::from_iter(chart.keys()), "{folder}");
        for (name, object) in &manifests {
            assert_eq!(object, &without_helms_labels(chart[name].clone()), "{folder}: {name}");
        }
    }
    Ok(())
}

/// Requires that the object has them. A selector must not, or an upgrade would have to change it.
fn without_helms_labels(mut object: Value) -> Value {
    for path in ["/metadata/labels", "/spec/template/metadata/labels"] {
        if let Some(labels) = object.pointer_mut(path).and_then(Value::as_object_mut) {
            HELM_LABELS.iter().for_each(|label| assert!(labels.remove(*label).is_some(), "no {label}"));
        }
    }
    object
}

#[test]
fn the_charts_options_reach_their_objects() -> Result<()> {
    let objects =
        templated(&format!("{EVERY_OPTION},{MONITORING},podLabels.app\\.kubernetes\\.io/name=other"))?;
    let pod = &objects["Deployment/claimant"]["spec"]["template"];
    assert_eq!(pod["metadata"]["labels"]["team"], "gpu");
    assert_eq!(pod["metadata"]["labels"]["app.kubernetes.io/name"], "claimant");
    assert_eq!(pod["metadata"]["annotations"]["prometheus.io/port"], "9090");
    assert_eq!(pod["spec"]["priorityClassName"], "system-cluster-critical");
    assert_eq!(pod["spec"]["securityContext"]["sysctls"][0]["name"], "net.ipv4.ip_unprivileged_port_start");
    assert!(!objects.contains_key("PriorityClass/claimant"));
    assert!(items(&container(&objects)["env"]).contains(&json!({"name": "RUST_LOG", "value": "debug"})));
    assert!(items(&container(&objects)["args"]).contains(&json!("--guard-on-failure=allow")));
    assert!(
        items(&container(&objects)["args"]).contains(&json!("--dra-schedulers=default-scheduler,volcano"))
    );
    assert!(items(&container(&objects)["args"]).contains(&json!("--extended-resources=example.com/tpu")));
    for flag in ["--preemption", "--save-up-after=1h30m", "--save-up-timeout=2h", "--save-up-limit=0"] {
        assert!(items(&container(&objects)["args"]).contains(&json!(flag)), "no {flag}");
    }
    let to_guard = json!({"ports": [{"port": "guard"}], "from": [{"ipBlock": {"cidr": "192.0.2.0/24"}}]});
    assert!(items(&objects["NetworkPolicy/claimant"]["spec"]["ingress"]).contains(&to_guard));
    assert_eq!(objects["PodMonitor/claimant"]["metadata"]["labels"]["release"], "prometheus");
    let alerts: Value =
        serde_saphyr::from_str(&std::fs::read_to_string(repository("manifests/monitoring/alerts.yaml"))?)?;
    assert_eq!(objects["PrometheusRule/claimant"]["spec"], alerts, "the chart's copy of the alerts differs");
    Ok(())
}

#[test]
fn the_chart_passes_lint_and_names_a_bad_value() -> Result<()> {
    for values in ["", EVERY_OPTION, MONITORING] {
        in_checkout(helm()?, &["lint", "--strict", "charts/claimant", "--set", values])?;
    }
    for (values, word) in [
        ("guard.enabled=false", "serveNodes"),
        ("guard.enabled=false,serveNodes=a=b,podWebhooks.enabled=true", "guard.enabled"),
        ("guard.enabled=false,serveNodes=a=b,preemption.enabled=true", "guard.enabled"),
        ("kueue.enabled=true", "podWebhooks.enabled"),
        ("moves.enabled=true", "podWebhooks.enabled"),
        ("saveUp.after=soon", "after"),
        ("provisioning.class=atomic", "podWebhooks.enabled"),
        ("replica=3", "replica"),
        ("replicas=0", "replicas"),
    ] {
        let error = templated(values).unwrap_err().to_string();
        assert!(error.split_once('\n').is_some_and(|(_, stderr)| stderr.contains(word)), "{error}");
    }
    Ok(())
}

#[test]
fn the_installs_match_the_binarys_version_and_flags() -> Result<()> {
    let version = in_checkout(Command::new(claimant_binary()?), &["--version"])?;
    for objects in [templated("")?, templated(EVERY_OPTION)?] {
        let container = container(&objects);
        assert_eq!(text(&container["image"]), version.trim().replace(' ', ":"));
        let address = text(&container["env"][0]["value"]);
        let mut claimant = Command::new(claimant_binary()?);
        claimant.args(
            items(&container["args"]).iter().map(|flag| text(flag).replace("$(BIND_ADDRESS)", address)),
        );
        // Flags are checked in order, so this fails on a bad one and starts nothing.
        in_checkout(claimant, &["--help"])?;
    }
    Ok(())
}

#[test]
fn either_way_to_save_devices_brings_the_uninstall_hook() -> Result<()> {
    for (values, has_hook) in [("", false), ("preemption.enabled=true", true), ("saveUp.after=5m", true)] {
        let all =
            objects(&in_checkout(helm()?, &["template", "claimant", "charts/claimant", "--set", values])?)?;
        assert_eq!(all.contains_key("Job/claimant-release"), has_hook, "{values}");
    }
    Ok(())
}

#[test]
fn neither_preemption_nor_moves_start_without_the_guard() -> Result<()> {
    let others = [&[][..], &["--sole-allocator"], &["--node-selector=a=b"]];
    for (flag, others) in ["--preemption", "--moves"].into_iter().flat_map(|flag| others.map(|it| (flag, it)))
    {
        let mut claimant = Command::new(claimant_binary()?);
        claimant.args(["run", "--kubeconfig=/dev/null", flag]).args(others);
        let output = claimant.output()?;
        let errors = String::from_utf8(output.stderr)?;
        assert!(!output.status.success() && errors.contains(&format!("{flag} needs the guard")), "{errors}");
        assert!(errors.contains("--guard-listen"), "{errors}");
    }
    Ok(())
}

#[tokio::test]
async fn the_api_server_accepts_every_install_and_uninstall() -> Result<()> {
    let plane = ControlPlane::start_bare(Setup::of(Release::V1_34)).await?;
    for (folder, _) in INSTALLS {
        in_checkout(plane.kubectl()?, &["apply", "--warnings-as-errors", "-k", folder])?;
        if !folder.ends_with("host-network") {
            the_pod_meets_the_restricted_level(&plane, &deployment(&plane).await?).await?;
        }
        the_role_allows_no_more_than_it_needs(&plane, folder).await?;
        // The Namespace stays for the next install: no controller here would finish deleting it.
        let mut objects = kustomized(folder)?;
        objects.remove("Namespace/claimant-system");
        let file = plane.path("uninstall.json");
        std::fs::write(&file, objects.values().map(Value::to_string).collect::<String>())?;
        in_checkout(plane.kubectl()?, &["delete", "-f", &file.to_string_lossy()])?;
        nothing_is_left(&plane)?;
    }
    let helm = || helm_for(&plane.kubeconfig());
    for values in ["", EVERY_OPTION] {
        in_checkout(helm()?, &["upgrade", "--install", "claimant", "charts/claimant", "--set", values])?;
        the_pod_meets_the_restricted_level(&plane, &deployment(&plane).await?).await?;
    }
    no_field_is_fought_over(&plane, || {
        in_checkout(helm()?, &["upgrade", "claimant", "charts/claimant", "--set", EVERY_OPTION])
    })
    .await?;
    uninstalling_frees_pods(&plane).await?;
    nothing_is_left(&plane)?;
    for side in ["--server-side=true", "--server-side=false"] {
        let apply = || {
            in_checkout(
                plane.kubectl()?,
                &[
                    "apply",
                    side,
                    "--filename=manifests/base/rbac.yaml,manifests/base/guard.yaml,manifests/components/pod-webhooks/rbac.yaml",
                ],
            )
        };
        apply()?;
        no_field_is_fought_over(&plane, apply).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_manifests_apply_over_what_guard_url_has_registered() -> Result<()> {
    let plane = ControlPlane::start_bare(Setup::of(Release::V1_34)).await?;
    let port = free_port()?;
    let launch =
        Launch::with_kubeconfig(&plane, plane.kubeconfig())?.guard(port, port).flags(["--pod-webhooks"]);
    let claimant = launch.start().await?;
    let configurations = [plane.api.validating_webhooks(), plane.api.mutating_webhooks()];
    for stored in &configurations {
        stored.until("claimant", "to be armed", |it| it["webhooks"][0]["rules"].is_array()).await?;
    }
    claimant.kill();
    in_checkout(plane.kubectl()?, &["apply", "-k", "manifests/"])?;
    for stored in &configurations {
        let client = stored.get("claimant").await?["webhooks"][0]["clientConfig"].take();
        assert!(client["url"].is_null() && client["service"]["name"] == "claimant", "{client}");
    }

    // The first replica's namespace must not take the installed webhooks with it. The Service leads nowhere here.
    let _installed = Launch::solo(&plane).await?.guard(port, port).start().await?;
    for stored in &configurations {
        stored
            .until("claimant", "to be taken over", |it| it["metadata"]["ownerReferences"].is_null())
            .await?;
    }
    Ok(())
}

/// Requires that `apply` neither fails on what claimant has written, nor takes it back.
async fn no_field_is_fought_over(plane: &ControlPlane, apply: impl Fn() -> Result<String>) -> Result<()> {
    let folder = plane.path("guard");
    Authority::new()?.issue_into("claimant", &folder)?;
    let flags = [
        format!("--guard-listen=127.0.0.1:{}", free_port()?),
        format!("--guard-cert-dir={}", folder.display()),
    ];
    let configurations = plane.api.validating_webhooks();
    let before = configurations.get("claimant").await?;
    // The Service's name leads nowhere here, so the guard gets as far as its probe.
    let claimant = Launch::solo(plane)
        .await?
        .flags(flags)
        .flags(["--guard-on-failure=allow", "--pod-webhooks"])
        .start()
        .await?;
    let written = configurations
        .until("claimant", "to be filled in", |now| now["webhooks"] != before["webhooks"])
        .await?;
    claimant.kill();
    apply()?;
    assert_eq!(configurations.get("claimant").await?["webhooks"], written["webhooks"]);
    Ok(())
}

/// Plays the Job controller and the kubelet for the chart's hook, with the hook's own rights.
async fn uninstalling_frees_pods(plane: &ControlPlane) -> Result<()> {
    let s = Sandbox::new(&plane.api, "held").await?;
    s.label("claimant/defer-pinned", Some("true")).await?;
    let gates = json!({"spec": {"schedulingGates": [{"name": "claimant/placement"}]}});
    let gated = s.create(pod("gated").claim("gpu").with(gates)).await?;
    allocated_claim(&s, "gpu", "a", &[consumer(&gated)]).await?;
    s.pods()
        .patch_status(
            "gated",
            json!({"conditions": [{"type": "claimant/DevicesAllocated", "status": "True"}]}),
        )
        .await?;
    let deferral = json!({"metadata": {"annotations": {"claimant/pinned-node": "a"}}, "spec": {"schedulerName": "claimant"}});
    s.create(pod("deferred").with(deferral)).await?;

    let left = json!({"metadata": {"labels": {"claimant/provisioning": "a"}}, "template": {"spec": Value::from(pod("a"))["spec"]}});
    s.create(object("v1", "PodTemplate", "left").with(left)).await?;

    let home = Sandbox::existing(&plane.api, SYSTEM_NAMESPACE, &s.driver);
    placeholders(&home, &gated).await?;

    let helm = helm_for(&plane.kubeconfig())?;
    let uninstall =
        tokio::task::spawn_blocking(|| in_checkout(helm, &["uninstall", "claimant", "--timeout=90s"]));
    let jobs = plane.api.namespaced(SYSTEM_NAMESPACE).collection("batch/v1", "jobs");
    let job = jobs.until("claimant-release", "to exist", |_| true).await?;
    assert_eq!(plane.api.mutating_webhooks().find("claimant").await?, None, "pods could still be gated");
    the_pod_meets_the_restricted_level(plane, &job).await?;
    let spec = &job["spec"]["template"]["spec"];
    let mut release = Command::new(claimant_binary()?);
    release
        .env("KUBECONFIG", plane.kubeconfig_of(SYSTEM_NAMESPACE, text(&spec["serviceAccountName"])).await?);
    in_checkout(release, &Vec::from_iter(items(&spec["containers"][0]["args"]).iter().map(text)))?;
    let now = &job["metadata"]["creationTimestamp"];
    let conditions = ["SuccessCriteriaMet", "Complete"].map(|kind| json!({"type": kind, "status": "True"}));
    let complete = json!({"succeeded": 1, "startTime": now, "completionTime": now, "conditions": conditions});
    jobs.patch_status("claimant-release", complete).await?;
    uninstall.await??;

    assert!(!is_gated(&s.pods().get("gated").await?) && !is_allocated(&s.claims().get("gpu").await?));
    assert_eq!(home.claims().list().await?, [Value::Null; 0]);
    assert_eq!(s.collection("v1", "podtemplates").list().await?, [Value::Null; 0]);
    assert_eq!(s.pods().get("deferred").await?["spec"]["nodeName"], "a");
    Ok(())
}

async fn deployment(plane: &ControlPlane) -> Result<Value> {
    plane.api.namespaced(SYSTEM_NAMESPACE).collection("apps/v1", "deployments").get("claimant").await
}

async fn the_pod_meets_the_restricted_level(plane: &ControlPlane, workload: &Value) -> Result<()> {
    let api = plane.api.namespaced(SYSTEM_NAMESPACE);
    let pod = object("v1", "Pod", "claimant").with(workload["spec"]["template"].clone());
    // Admission learns of the PriorityClass by a watch.
    api.until("the pod to be admitted", async || api.create(pod.clone()).await).await?;
    api.pods().delete("claimant").await?;

    let as_root = pod.with(json!({"spec": {"securityContext": {"runAsNonRoot": false}}}));
    let refusal = format!("{:#}", api.create(as_root).await.unwrap_err());
    ensure!(refusal.contains("PodSecurity \"restricted"), "{refusal}");
    Ok(())
}

async fn the_role_allows_no_more_than_it_needs(plane: &ControlPlane, folder: &str) -> Result<()> {
    let allows = async |attributes: &Value| {
        let spec = json!({"user": "system:serviceaccount:claimant-system:claimant", "resourceAttributes": attributes});
        let review =
            json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
        let path = "/apis/authorization.k8s.io/v1/subjectaccessreviews";
        anyhow::Ok(plane.api.request(http::Method::POST, path, &review).await?["status"]["allowed"] == true)
    };
    let listing = json!({"verb": "list", "resource": "pods"});
    let in_force = async || allows(&listing).await?.then_some(()).context("it is not in force");
    plane.api.until("the role", in_force).await?;
    let installed = kustomized(folder)?;
    let has_flag =
        |flag: &&str| items(&container(&installed)["args"]).iter().any(|it| text(it).starts_with(flag));
    for (attributes, flags) in [
        (json!({"verb": "patch", "resource": "pods", "namespace": "default"}), &["--pod-webhooks"][..]),
        (
            json!({"verb": "create", "resource": "pods", "subresource": "eviction", "namespace": "default"}),
            &["--preemption", "--pod-webhooks"],
        ),
        (json!({"verb": "delete", "resource": "pods", "namespace": "default"}), &["--save-up-after"]),
        (
            json!({"verb": "create", "resource": "podtemplates", "namespace": "default"}),
            &["--provisioning-class"],
        ),
    ] {
        let is_as_needed = async || {
            (allows(&attributes).await? == flags.iter().any(has_flag)).then_some(()).context("it does not")
        };
        plane.api.until(&format!("the right to {attributes} to go with {flags:?}"), is_as_needed).await?;
    }
    let webhooks =
        json!({"group": "admissionregistration.k8s.io", "resource": "validatingwebhookconfigurations"});
    for attributes in [
        json!({"verb": "list", "resource": "secrets", "namespace": SYSTEM_NAMESPACE}),
        json!({"verb": "get", "resource": "secrets", "namespace": SYSTEM_NAMESPACE, "name": "other"}),
        json!({"verb": "get", "resource": "secrets", "namespace": "default", "name": "claimant-ca"}),
        json!({"verb": "create", "resource": "pods", "namespace": SYSTEM_NAMESPACE}),
        webhooks.clone().with(json!({"verb": "create"})),
        webhooks.with(json!({"verb": "patch", "name": "other"})),
    ] {
        ensure!(!allows(&attributes).await?, "claimant may {attributes}");
    }
    Ok(())
}

fn nothing_is_left(plane: &ControlPlane) -> Result<()> {
    let kinds = "validatingwebhookconfigurations,mutatingwebhookconfigurations,clusterroles,clusterrolebindings,\
        flowschemas,priorityclasses,deployments,poddisruptionbudgets";
    let left = in_checkout(plane.kubectl()?, &["get", kinds, "--all-namespaces", "--output=name"])?;
    ensure!(!left.contains("claimant"), "left behind:\n{left}");
    Ok(())
}
