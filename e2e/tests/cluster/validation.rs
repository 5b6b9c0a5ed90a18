//! `simulate` and a real API server, given the same objects and expressions.

use std::{fs, process::Command};

use anyhow::{Context, Result, ensure};
use claimant_e2e::{Api, ControlPlane, Refusal, Setup, claimant_binary, items, objects::*, repository, text};
use http::Method;
use serde_json::{Value, json};

const DRIVER: &str = "gpu.example.com";

/// A valid object of each kind, by its plural. Together they allocate.
fn valid() -> Vec<(&'static str, Value)> {
    vec![
        ("deviceclasses", class("gpu", DRIVER)),
        ("resourceslices", slice(DRIVER, "a", gpus(4))),
        ("resourceclaims", claim("named", [request("gpu", "gpu", 1)])),
        ("resourceclaimtemplates", template("made", [request("gpu", "gpu", 1)])),
        ("pods", pod("p").on("a").claim("named").template("made").into()),
    ]
}

/// A plural, a JSON pointer, and the value to put there. Some of these are harmless.
fn changes() -> Vec<(&'static str, String, Value)> {
    let mut changes = Vec::new();
    let mut add = |plural, base: &str, cases: Value| {
        changes.extend(
            items(&cases).iter().map(|case| (plural, format!("{base}{}", text(&case[0])), case[1].clone())),
        );
    };
    let exists = json!({"key": "example.com/hot", "operator": "Exists"});
    for (plural, base) in [("resourceclaims", "/spec"), ("resourceclaimtemplates", "/spec/spec")] {
        add(
            plural,
            base,
            json!([
                ["/tolerations", [exists]],
                ["/requests", []],
                ["/controller", DRIVER],
                ["/devices/request", []],
                ["/devices/requests/0", {"name": "gpu", "deviceClassName": "gpu"}],
                ["/devices/requests/0/count", 1],
                ["/devices/requests/0/name", "My_GPU"],
                ["/devices/requests/0/exactly/count", 2],
                ["/devices/requests/0/exactly/count", -1],
                ["/devices/requests/0/exactly/allocationMode", "Exact"],
                ["/devices/requests/0/exactly/selector", [cel("true")]],
                ["/devices/requests/0/exactly/selectors", [cel("true")]],
                ["/devices/requests/0/exactly/selectors", [cel("device.drivr == ''")]],
                ["/devices/requests/0/exactly/selectors", [{"expression": "true"}]],
                ["/devices/requests/0/exactly/tolerations", [exists]],
                ["/devices/requests/0/exactly/tolerations", [{"key": "a", "operator": "exists"}]],
                ["/devices/requests/0/exactly/tolerations", [{"key": "a", "operator": "Exists", "value": "b"}]],
                ["/devices/requests/0/exactly/tolerations", [{"key": "a", "effect": "PreferNoSchedule"}]],
                ["/devices/constraints", [{"matchAttribute": "gpu.example.com/index"}]],
                ["/devices/constraints", [{"matchAttribute": "index"}]],
                ["/devices/constraints", [{"matchAttribute": "gpu.example.com/index", "requests": ["other"]}]],
                ["/devices/config", [{"opaque": {"driver": DRIVER, "parameters": {"anything": 1}}}]],
                ["/devices/config", [{"opaque": {"driver": DRIVER, "parameters": {}}, "request": ["gpu"]}]],
            ]),
        );
    }
    add(
        "resourceclaimtemplates",
        "",
        json!([["/spec/devices", {}], ["/spec/metadata", {"labels": {"a": "b"}}]]),
    );
    add(
        "deviceclasses",
        "",
        json!([
            ["/selectors", [cel("true")]],
            ["/spec/driverName", DRIVER],
            ["/spec/suitableNodes", {}],
            ["/metadata/lables", {}],
            ["/spec/extendedResourceName", "example.com/gpu"],
        ]),
    );
    let policy = json!({"default": "1Gi", "validValues": ["1Gi"]});
    add(
        "resourceslices",
        "/spec",
        json!([
            ["/nodeName", null],
            ["/allNodes", true],
            ["/driver", "not a driver"],
            ["/pool/name", "Pool_A"],
            ["/pool/name", "rack/a"],
            ["/devices", gpus(128)],
            ["/devices", gpus(129)],
            ["/taints", []],
            ["/devices/3/name", "gpu-0"],
            ["/devices/3/name", "GPU-3"],
            ["/devices/3/basic", {}],
            ["/devices/3/nodeName", "a"],
            ["/devices/3/attributes/firmware", {"version": "6.10.5.1"}],
            ["/devices/3/attributes/firmware", {"version": "v6.10.5"}],
            ["/devices/3/attributes/firmware", {"version": "6.10.5-rc.1+b"}],
            ["/devices/3/attributes/index/string", "3"],
            ["/devices/3/attributes/pci-id", {"int": 1}],
            ["/devices/3/attributes/model", {"string": "x".repeat(64)}],
            ["/devices/3/attributes/model", {"string": "x".repeat(65)}],
            ["/devices/3/capacity/memory", "80Gi"],
            ["/devices/3/capacity/memory/requestPolicy", policy],
            ["/devices/3/taints", [{"key": "a", "effect": "NoExecute"}]],
            ["/devices/3/taints", [{"key": "a"}]],
            ["/devices/3/taints", [{"key": "a", "effect": "Noschedule"}]],
        ]),
    );
    add(
        "pods",
        "/spec",
        json!([
            ["/containers/0/resources/claims/0/name", "undeclared"],
            ["/containers/0/resourceClaims", []],
            ["/containers/0/claims", [{"name": "named"}]],
            ["/containers/0/workingDir", "/"],
            ["/resourceClaims/0/source", {"resourceClaimName": "named"}],
            ["/nodeSelecter", {}],
            ["/hostname", "p"],
        ]),
    );
    changes
}

fn changed(mut object: Value, pointer: &str, value: &Value) -> Value {
    fn step<'a>(parent: &'a mut Value, key: &str) -> &'a mut Value {
        match key.parse::<usize>() {
            Ok(index) => &mut parent[index],
            Err(_) => &mut parent[key],
        }
    }
    *pointer.split('/').skip(1).fold(&mut object, step) = value.clone();
    object
}

async fn server_takes(api: &Api, plural: &str, object: &Value) -> Result<bool> {
    let path = match plural {
        "pods" => "/api/v1/namespaces/default",
        "resourceclaims" | "resourceclaimtemplates" => "/apis/resource.k8s.io/v1/namespaces/default",
        _ => "/apis/resource.k8s.io/v1",
    };
    match api
        .request(Method::POST, &format!("{path}/{plural}?dryRun=All&fieldValidation=Strict"), object)
        .await
    {
        Err(error) if matches!(Refusal::status_of(&error), Some(400 | 422)) => Ok(false),
        result => result.map(|_| true),
    }
}

fn simulate_takes(plane: &ControlPlane, objects: Vec<Value>) -> Result<bool> {
    let file = plane.path("objects.json");
    fs::write(&file, Value::from(objects).to_string())?;
    Ok(Command::new(claimant_binary()?).arg("simulate").arg("-f").arg(file).output()?.status.success())
}

async fn they_refuse_the_same_objects(plane: &ControlPlane) -> Result<()> {
    let mut verdicts = Vec::new();
    let mut differences = Vec::new();
    for (plural, pointer, value) in changes() {
        let mut objects = valid();
        let mut is_taken = false;
        for (_, object) in objects.iter_mut().filter(|(of, _)| *of == plural) {
            *object = changed(object.take(), &pointer, &value);
            is_taken = server_takes(&plane.api, plural, object).await?;
        }
        if simulate_takes(plane, objects.into_iter().map(|(_, object)| object).collect())? != is_taken {
            differences.push(format!(
                "{plural} {pointer} {:.80}: taken by the server: {is_taken}",
                value.to_string()
            ));
        }
        verdicts.push(is_taken);
    }
    ensure!(differences.is_empty(), "{differences:#?}");
    ensure!(verdicts.iter().filter(|is_taken| **is_taken).count() >= 15 && verdicts.contains(&false));
    Ok(())
}

/// An admission policy has the same CEL libraries as a selector, and says which expression is false.
async fn the_server_finds_the_same_oddities_true(api: &Api) -> Result<()> {
    let table = fs::read_to_string(repository("src/selector/tests/true.cel"))?;
    let oddities: Vec<_> = table.lines().skip_while(|line| !line.contains("by accident")).skip(1).collect();
    ensure!(oddities.len() >= 9);
    let validations = oddities
        .iter()
        .map(|text| json!({"expression": text}))
        .chain([json!({"expression": "false", "message": "all hold"})]);
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]});
    let admission =
        |kind, spec| object("admissionregistration.k8s.io/v1", kind, "oddities").with(json!({"spec": spec}));
    let policy =
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": Value::from_iter(validations)});
    api.create(admission("ValidatingAdmissionPolicy", policy)).await?;
    api.create(admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": "oddities", "validationActions": ["Deny"]}),
    ))
    .await?;
    let denial = async || {
        let created = api.create(object("v1", "ConfigMap", &format!("probe-{}", fastrand::u32(..)))).await;
        Ok(format!("{:#}", created.err().context("the policy is not in force")?))
    };
    let message = api.until("the policy", denial).await?;
    ensure!(message.contains("all hold"), "{message}");
    Ok(())
}

#[tokio::test]
async fn agrees_with_the_api_server() -> Result<()> {
    let plane = ControlPlane::start(Setup::all_features()).await?;
    they_refuse_the_same_objects(&plane).await?;
    the_server_finds_the_same_oddities_true(&plane.api).await
}
