//! `explain`, `devices` and `simulate` on what a real API server holds.

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

use anyhow::Result;
use claimant_e2e::{
    ControlPlane, Launch, Release, Sandbox, Setup, claimant_binary,
    objects::{With, claim, gpus, object, pod},
    process,
};
use serde_json::{Value, json};

pub fn claimant(kubeconfig: &Path, arguments: &str) -> Result<Command> {
    let mut command = Command::new(claimant_binary()?);
    command.env("KUBECONFIG", kubeconfig).env_remove("COLUMNS").args(arguments.split(' '));
    Ok(command)
}

pub fn ask(kubeconfig: &Path, arguments: &str) -> Result<Value> {
    Ok(serde_json::from_str(&process::run(claimant(kubeconfig, &format!("{arguments} -o json"))?)?)?)
}

#[track_caller]
pub fn assert_says(output: &str, words: &[&str]) {
    words.iter().for_each(|word| assert!(output.contains(word), "no {word:?} in:\n{output}"));
}

fn assert_refused(kubeconfig: &Path, arguments: &str, words: &[&str]) -> Result<()> {
    let output = claimant(kubeconfig, arguments)?.output()?;
    let message = String::from_utf8(output.stderr)?;
    assert_eq!((output.status.code(), message.lines().count()), (Some(2), 1), "{message}");
    assert_says(&message, words);
    Ok(())
}

/// Two nodes with a GPU each. `holder` has that of the first, for which `waiter` waits.
async fn contention(plane: &ControlPlane) -> Result<Sandbox> {
    let controller = Launch::solo(plane).await?.start().await?;
    let sandbox = Sandbox::new(&plane.api, "team").await?;
    let node = sandbox.add_node("a", gpus(1)).await?;
    sandbox.add_node("b", gpus(1)).await?;
    sandbox.serve(pod("holder").on(&node).template("gpu")).await?;
    sandbox.create(pod("waiter").on(&node).template("gpu")).await?;
    sandbox.waiting("waiter", "DevicesInUse", &[]).await?;
    controller.stop().await?;
    Ok(sandbox)
}

/// The kubeconfig of an account that may only read these resources, in its own namespace or in all.
pub async fn reader(
    plane: &ControlPlane,
    name: &str,
    scope: &str,
    resources: &[&str],
) -> Result<std::path::PathBuf> {
    let mut create = plane.kubectl()?;
    create.args(["-n", "team", "apply", "-f"]).arg(plane.path("role.json"));
    let rbac = |kind: &str| object("rbac.authorization.k8s.io/v1", kind, name);
    let rule =
        json!({"apiGroups": ["", "resource.k8s.io"], "resources": resources, "verbs": ["get", "list"]});
    let binding = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": scope, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "team"}],
    });
    let items = [
        object("v1", "ServiceAccount", name),
        rbac(scope).with(json!({"rules": [rule]})),
        rbac(&format!("{scope}Binding")).with(binding),
    ];
    fs::write(
        plane.path("role.json"),
        json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string(),
    )?;
    process::run(create)?;
    let kubeconfig = plane.kubeconfig_of("team", name).await?;
    let in_force = async || {
        let mut can = plane.kubectl()?;
        can.env("KUBECONFIG", &kubeconfig).args(["auth", "can-i", "list", resources[0]]);
        process::run(can)
    };
    plane.api.until("the role to take effect", in_force).await?;
    Ok(kubeconfig)
}

fn an_administrator_sees_everything(admin: &Path) -> Result<()> {
    let holder = ask(admin, "explain holder -n team")?;
    assert_eq!(holder["state"], "served");
    assert_eq!(holder["allocations"][0]["allocation"]["devices"]["results"][0]["device"], "gpu-0");

    let waiter = ask(admin, "explain waiter -A")?;
    assert_eq!((&waiter["reason"], &waiter["unseen"]), (&json!("DevicesInUse"), &json!([])));
    assert_eq!(waiter["message"], waiter["reported"]["message"]);
    assert_eq!(waiter["nodes"]["fitting"][0]["node"], "team-b");

    let nodes = &ask(admin, "devices")?["nodes"];
    let device = |node: usize| &nodes[node]["pools"][0]["devices"][0];
    assert_eq!(device(0)["holders"][0]["consumers"], json!(["holder"]));
    assert_eq!((&device(0)["state"], &device(1)["state"]), (&json!("allocated"), &json!("free")));
    assert_refused(admin, "explain nobody -n team", &["no pod nobody in namespace team"])
}

fn a_dump_tells_the_same(plane: &ControlPlane) -> Result<()> {
    let admin = plane.kubeconfig();
    for format in ["yaml", "json"] {
        let mut get = plane.kubectl()?;
        get.args(["get", "-A", "--show-managed-fields", "-o", format]);
        get.arg("nodes,pods,deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates");
        let dump = plane.path("dump");
        fs::write(&dump, process::run(get)?)?;
        for command in ["devices", "explain team/waiter"] {
            assert_eq!(ask(&admin, &format!("{command} -f {}", dump.display()))?, ask(&admin, command)?);
        }
        let simulated = claimant(&admin, &format!("simulate -f {}", dump.display()))?.output()?;
        assert_says(&String::from_utf8(simulated.stdout)?, &["team/waiter: DevicesInUse", "1 of 2 pods"]);
    }
    Ok(())
}

fn kubectl_finds_the_plugin(plane: &ControlPlane) -> Result<()> {
    let folder = plane.path("plugins");
    fs::create_dir(&folder)?;
    symlink(claimant_binary()?, folder.join("kubectl-claimant"))?;
    let path = env::var_os("PATH").unwrap_or_default();
    let mut kubectl = plane.kubectl()?;
    kubectl.env("PATH", env::join_paths([folder].into_iter().chain(env::split_paths(&path)))?);
    kubectl.args(["claimant", "explain", "pending", "-n", "team"]);
    assert_says(&process::run(kubectl)?, &["fits on team-b", "DevicesInUse on 1 node: team-a"]);
    Ok(())
}

async fn lesser_roles_are_told_what_they_miss(plane: &ControlPlane) -> Result<()> {
    let tenant = reader(plane, "tenant", "Role", &["pods", "resourceclaims"]).await?;
    assert_eq!(ask(&tenant, "explain holder")?["state"], "served");
    assert_eq!(ask(&tenant, "explain waiter")?["state"], "waiting");
    let words =
        ["DevicesInUse", "The controller reports", "resourceslices", "resourceclaims outside namespace team"];
    assert_says(&process::run(claimant(&tenant, "explain waiter")?)?, &words);
    assert_refused(&tenant, "devices", &["forbidden", "resourceslices"])?;
    assert_refused(&tenant, "explain waiter -n default", &["forbidden", "pods"])?;

    // Without the claims, a held device must not pass for a free one.
    let surveyor = reader(plane, "surveyor", "ClusterRole", &["resourceslices"]).await?;
    let seen = ask(&surveyor, "devices --node team-a")?;
    assert_eq!(seen["nodes"][0]["pools"][0]["devices"][0]["state"], "unknown");
    assert_says(&seen["unseen"].to_string(), &["resourceclaims", "nodes"]);
    Ok(())
}

/// The neighbour may read the hardware, but not the claim in another namespace that holds it.
async fn a_neighbour_is_not_told_that_a_held_device_fits(plane: &ControlPlane) -> Result<()> {
    let s = Sandbox::existing(&plane.api, "team", "team.example.com");
    let controller = Launch::solo(plane).await?.start().await?;
    let other = Sandbox::new(&plane.api, "other").await?;
    other.create(claim("hidden", [s.request(1)])).await?;
    other.serve(pod("hidden").on("team-b").claim("hidden")).await?;
    s.create_all([pod("pinned").on("team-b").template("gpu"), pod("unbound").template("gpu")]).await?;
    s.waiting("pinned", "DevicesInUse", &[]).await?;
    controller.stop().await?;
    reader(plane, "neighbour", "Role", &["pods", "resourceclaims", "resourceclaimtemplates"]).await?;
    let neighbour = reader(
        plane,
        "neighbour",
        "ClusterRole",
        &["resourceslices", "deviceclasses", "devicetaintrules", "nodes"],
    )
    .await?;

    let pinned = ask(&neighbour, "explain pinned")?;
    assert_eq!(
        [&pinned["state"], &pinned["reason"], &pinned["allocations"]],
        [&json!("waiting"), &json!("DevicesInUse"), &json!([])]
    );
    let unbound = ask(&neighbour, "explain unbound")?;
    assert_eq!([&unbound["state"], &unbound["nodes"]["fitting"]], [&json!("unknown"), &json!([])]);
    assert_says(
        &process::run(claimant(&neighbour, "devices --node team-b")?)?,
        &["unknown", "claims that cannot be read may hold it"],
    );
    Ok(())
}

#[tokio::test]
async fn the_commands_read_a_cluster() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    contention(&plane).await?.create(pod("pending").template("gpu")).await?;
    kubectl_finds_the_plugin(&plane)?;
    plane.api.namespaced("team").pods().delete("pending").await?;
    an_administrator_sees_everything(&plane.kubeconfig())?;
    a_dump_tells_the_same(&plane)?;
    lesser_roles_are_told_what_they_miss(&plane).await?;
    a_neighbour_is_not_told_that_a_held_device_fits(&plane).await
}

#[tokio::test]
async fn the_commands_read_the_oldest_api() -> Result<()> {
    let plane = ControlPlane::start(Setup::of(Release::V1_31)).await?;
    contention(&plane).await?;
    an_administrator_sees_everything(&plane.kubeconfig())?;
    a_dump_tells_the_same(&plane)
}
