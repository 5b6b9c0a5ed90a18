//! Rewriting `resource.k8s.io/v1` objects for older servers.

use serde_json::{Value, json};

use crate::text;

pub(crate) fn translate(mut object: Value, version: &str) -> Value {
    if object["apiVersion"] != "resource.k8s.io/v1" {
        return object;
    }
    object["apiVersion"] = json!(format!("resource.k8s.io/{version}"));
    if matches!(version, "v1" | "v1beta2") {
        return object;
    }
    match text(&object["kind"]) {
        "ResourceClaim" => each(&mut object, "/spec/devices/requests", flatten_request),
        "ResourceClaimTemplate" => each(&mut object, "/spec/spec/devices/requests", flatten_request),
        "ResourceSlice" => each(&mut object, "/spec/devices", |device| nest_device(device, version)),
        _ => {}
    }
    object
}

fn each(object: &mut Value, pointer: &str, change: impl FnMut(&mut Value)) {
    object.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten().for_each(change);
}

fn flatten_request(request: &mut Value) {
    if let Some(request) = request.as_object_mut()
        && let Some(Value::Object(exactly)) = request.remove("exactly")
    {
        request.extend(exactly);
    }
}

fn nest_device(device: &mut Value, version: &str) {
    let name = device.as_object_mut().and_then(|fields| fields.remove("name"));
    if version == "v1alpha3" {
        for capacity in device.get_mut("capacity").and_then(Value::as_object_mut).into_iter().flatten() {
            *capacity.1 = capacity.1["value"].take();
        }
    }
    *device = json!({"name": name, "basic": device.take()});
}
